"""Removes secrets and unprintable characters. All that a server said passes through here on its way to a report."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

_SEALED = ("requestState", "mcp-session-id")
_CREDENTIAL = re.compile(r"(?i)authorization|(access|refresh|id)_?token|password|secret|api[-_]?key")
_JWT = r"\beyJ[\w-]{8,}+\.[\w-]++\.[\w-]*+"
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_HIDDEN = "[redacted]"


class Scrubber:
    """Redacts JWTs and the given secrets, whether plain, URL-encoded or JSON-escaped."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for each in secrets if each for form in (each, quote(each, safe=""), json.dumps(each)[1:-1])}
        self._secret = re.compile("|".join([*map(re.escape, sorted(forms, key=len, reverse=True)), _JWT]))

    def text(self, text: str, limit: int = 4000) -> str:
        """Redact, shorten and escape. Redacting comes first, or shortening could leave the start of a secret."""
        text = self._secret.sub(_HIDDEN, text)
        text = text if len(text) <= limit else text[: limit - 1] + "…"
        return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)

    def line(self, text: str, limit: int = 600) -> str:
        return " ".join(self.text(text, limit).split())

    def json(self, value: Any) -> str:
        return self.text(json.dumps(_masked(value), indent=2, ensure_ascii=False))


def _masked(value: Any, name: str = "") -> Any:
    """Replace sealed state with a digest, and hide strings whose key looks like the name of a credential."""
    if isinstance(value, dict):
        return {key: _masked(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, name) for item in value]
    if isinstance(value, str) and name in _SEALED:
        digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:8]
        return f"[{len(value)} characters, digest {digest}]"
    if isinstance(value, str) and _CREDENTIAL.search(name):
        return _HIDDEN
    return value
