"""The headers in which a client repeats parts of the body. `headers` is the side that checks them."""

import base64
from collections.abc import Sequence
from typing import Any

from .headers import NAMED_BY, Mirror
from .messages import REVISION, Json


def mirrored(method: str, params: Json, mirrors: Sequence[Mirror] = ()) -> dict[str, str]:
    headers = {"MCP-Protocol-Version": REVISION, "Mcp-Method": method}
    if method in NAMED_BY and isinstance(name := params.get(NAMED_BY[method]), str):
        headers["Mcp-Name"] = _encoded(name)
    for header, path in mirrors:
        value: Any = params.get("arguments")
        for step in path:
            value = value.get(step) if isinstance(value, dict) else None
        if isinstance(value, str):
            headers[header] = _encoded(value)
        elif isinstance(value, int | float):
            headers[header] = str(value).lower().removesuffix(".0")
    return headers


def _encoded(text: str) -> str:
    plain = text.isascii() and text.isprintable() and text == text.strip()
    if plain and not (text.startswith("=?base64?") and text.endswith("?=")):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="
