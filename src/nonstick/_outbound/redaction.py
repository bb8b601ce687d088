"""Taking the secrets that a server was given out of whatever it says."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from .._values.masks import map_strings, pattern_for, spellings

REDACTED = "[REDACTED]"

_MOST_SECRETS = 64  # a long session goes through many tokens, and the oldest have expired


class Redactor:
    """Knows the secrets of one connection. Without any, it changes nothing and costs nothing.

    A user chooses their secret, and could pick words by which a later scan knows somebody else's. So `scan` gets a
    text first, if that is about to be changed.
    """

    def __init__(self, secrets: Iterable[str] = (), scan: Callable[[str], str] = str) -> None:
        self._scan = scan
        self._secrets: list[str] = []
        self._pattern: re.Pattern[str] | None = None
        self.add(secrets)

    @property
    def has_secrets(self) -> bool:
        return self._pattern is not None

    def add(self, secrets: Iterable[str]) -> None:
        given = [secret for secret in secrets if secret]
        if all(secret in self._secrets for secret in given):
            return
        earlier = [secret for secret in self._secrets if secret not in given]
        self._secrets = given + earlier[:_MOST_SECRETS]
        written = {spelling for secret in self._secrets for spelling in spellings(secret)}
        self._pattern = re.compile("|".join(map(pattern_for, sorted(written, key=len, reverse=True))))

    def text(self, text: str) -> str:
        if self._pattern is None or not self._pattern.search(text):
            return text
        return self._pattern.sub(REDACTED, self._scan(text))

    def json(self, value: Any) -> Any:
        if self._pattern is None:
            return value
        return map_strings(self.text, value)
