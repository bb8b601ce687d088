"""Headers that mirror the body. A proxy may route on them, so a server must prove that they agree."""

import base64
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from .errors import HEADER_MISMATCH, ProtocolError, quoted
from .messages import Headers, Json

MARK = "x-mcp-header"
NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VISIBLE = re.compile(rb"[\t\x20-\x7e]*")
_NUMBER = re.compile(r"-?[0-9]{1,40}(\.[0-9]{1,40})?")
_SAFE_INTEGER = 2**53 - 1
DATA_KEYWORDS = {"const", "default", "enum", "examples"}
SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}


class Mirror(NamedTuple):
    """A tool argument that clients copy into a header."""

    header: str
    path: tuple[str, ...]


def find_mirrors(schema: Json, *, own: bool = False) -> tuple[Mirror, ...]:
    """The marked properties of an input schema. ValueError if a mark breaks the specification's rules.

    The specification merely advises against marking a secret, so that is an error in our `own` tools alone.
    """
    found: dict[str, Mirror] = {}
    for path, marked in _marks(schema, ()):
        name = marked[MARK]
        if not path:
            raise ValueError(f"header {name!r} is inside a list, union or reference; mark a plain parameter or field")
        where = ".".join(path)
        if not isinstance(name, str) or not HEADER_NAME.fullmatch(name):
            raise ValueError(f"{name!r} on {where} is not an HTTP header name; use letters, digits and hyphens")
        if own and (marked.get("format") == "password" or marked.get("writeOnly")):
            raise ValueError(f"{where} is a secret, and proxies log headers; take the header mark off it")
        if marked.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"{where} cannot be a header; only a string, an integer or a boolean can")
        if name.lower() in found:
            raise ValueError(f"header {name!r} is used twice, ignoring case; rename one")
        found[name.lower()] = Mirror(f"Mcp-Param-{name}", path)
    return tuple(found.values())


def _marks(schema: Any, path: tuple[str, ...] | None) -> Iterator[tuple[tuple[str, ...] | None, Json]]:
    """Every marked subschema, with its path if `properties` alone lead to it."""
    if isinstance(schema, list):
        for item in schema:
            yield from _marks(item, None)
    elif isinstance(schema, dict):
        if MARK in schema:
            yield path, schema
        for keyword, value in schema.items():
            if keyword in SCHEMA_MAPS and isinstance(value, dict):
                for name, child in value.items():
                    yield from _marks(child, (*path, name) if keyword == "properties" and path is not None else None)
            elif keyword not in DATA_KEYWORDS:
                yield from _marks(value, None)


def check_version(headers: Headers, version: str) -> None:
    sent = headers.get(b"mcp-protocol-version")
    if sent != version.encode():
        raise _mismatch("MCP-Protocol-Version", sent and sent.decode("latin-1"), version)


def check_route(headers: Headers, method: str, params: Json, *, required: bool) -> None:
    """Check Mcp-Method and Mcp-Name. Old clients need not send them, but may not send false ones."""
    sent = headers.get(b"mcp-method")
    if sent != method.encode() and (required or sent is not None):
        raise _mismatch("Mcp-Method", sent and sent.decode("latin-1"), method)
    if method in NAMED_BY and type(name := params.get(NAMED_BY[method])) is str:
        sent = headers.get(b"mcp-name")
        if name.isidentifier() and name.isascii() and sent == name.encode():  # as most are, and needs no decoding
            return
        text = None if sent is None else header_text("Mcp-Name", sent)
        if text != name and (required or sent is not None):
            raise _mismatch("Mcp-Name", text, name)


def check_mirrors(headers: Headers, mirrors: Sequence[Mirror], arguments: Any, *, required: bool) -> None:
    for header, path in mirrors:
        value = arguments
        for name in path:
            value = value.get(name) if type(value) is dict else None
        sent = headers.get(header.lower().encode())
        if sent is None and (value is None or not required):
            continue
        if sent is None or not _agrees(header_text(header, sent), value):
            problem = "is missing" if sent is None else "does not match"
            raise ProtocolError(HEADER_MISMATCH, f"The {header} header {problem}: it must repeat {'.'.join(path)}.")


def _agrees(text: str, value: object) -> bool:
    if isinstance(value, bool):
        return text == str(value).lower()
    if isinstance(value, int | float):
        return abs(value) <= _SAFE_INTEGER and bool(_NUMBER.fullmatch(text)) and Decimal(text) == Decimal(str(value))
    return text == value


def header_text(header: str, value: bytes) -> str:
    if not _VISIBLE.fullmatch(value):
        raise ProtocolError(HEADER_MISMATCH, f"The {header} header is not visible ASCII. Send it as =?base64?...?=.")
    if not (value.startswith(b"=?base64?") and value.endswith(b"?=", 9)):
        return value.decode()
    try:
        return base64.b64decode(value[9:-2], validate=True).decode()
    except ValueError:
        raise ProtocolError(HEADER_MISMATCH, f"The {header} header is not padded Base64 of UTF-8 text.") from None


def _mismatch(header: str, sent: object, expected: str) -> ProtocolError:
    found = "is missing" if sent is None else f"says {quoted(sent)}"
    return ProtocolError(HEADER_MISMATCH, f"The {header} header {found}, but the body says {quoted(expected)}.")
