"""Tells from its text what a statement does, so that `text()` counts as Core and the ORM do. In doubt, it is a read."""

import re

_COMMENT = r"--[^\n]*|/\*.*?\*/"
_FIRST_WORD = re.compile(rf"(?:\s|{_COMMENT})*+(\w+)", re.DOTALL)
_NOT_CODE = re.compile(
    rf"""{_COMMENT}
    | \bE'(?:\\.|[^'\\])*'
    | '[^']*' | "[^"]*" | `[^`]*`
    | \$([a-z_]\w*|)\$.*?\$\1\$""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
# A write is the body of a WITH query, or follows the last one. FOR UPDATE and replace(...) are neither.
_WRITE_IN_WITH = re.compile(
    r"[()]\s*(?:(?:insert|replace|merge)\s+into|insert\s+or|delete\s+from|update\s[^()]*?\bset)\b", re.IGNORECASE
)
_WRITES = {"insert", "update", "delete", "merge", "replace"}


def is_write(statement: str, *, no_rows: bool) -> bool:
    """`no_rows`: it is known to have affected none. That count leaves out the writes within a WITH."""
    verb = _verb(statement)
    if verb == "with":
        return _WRITE_IN_WITH.search(_NOT_CODE.sub(" ", statement)) is not None
    return verb in _WRITES and not no_rows


def is_commit(statement: str) -> bool:
    return _verb(statement) in ("commit", "end")


def _verb(statement: str) -> str:
    if found := _FIRST_WORD.match(statement):
        return found[1].lower()
    return ""
