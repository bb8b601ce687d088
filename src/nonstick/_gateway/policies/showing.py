"""A call as the person who must agree to it is shown it: whole, and with nothing that could mislead the eye."""

import json
import re
import unicodedata

from ..._protocol.errors import ToolError
from ..._protocol.messages import Json
from ..._values.invisible import BLANK

_BEYOND_ASCII = re.compile(r"[^\n -~]")


def shown(upstream: str, tool: str, arguments: Json, limit: int) -> str:
    """The same for equal calls, and different for any others. Raises `ToolError` if it would be over `limit` bytes."""
    too_large = ToolError(
        f"Nothing was done: a person must read this call in full before it runs, and it is over {limit} bytes. "
        "Send less in one call, or have the gateway's operator raise limits.shownBytes."
    )
    try:
        if len(json.dumps(arguments, ensure_ascii=False)) > limit:  # indenting can multiply the size
            raise too_large
        exact = f"{_json(tool)} of the server {_json(upstream)}, with exactly these arguments:\n{_json(arguments)}"
    except RecursionError:
        raise too_large from None
    text = _BEYOND_ASCII.sub(_escaped_if_invisible, exact)
    if len(text.encode()) > limit:
        raise too_large
    if text.isascii():
        return text
    # Letters of two alphabets may look the same, and those that are written leftwards move their neighbours.
    return f"{text}\n\nThe same, with a code for each character beyond ASCII:\n{_BEYOND_ASCII.sub(_escaped, exact)}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True)


def _escaped(found: re.Match[str]) -> str:
    return json.dumps(found[0])[1:-1]


def _escaped_if_invisible(found: re.Match[str]) -> str:
    """Unicode 3.2 is the one table that every Python has, and replicas must agree on the text."""
    if unicodedata.ucd_3_2_0.category(found[0])[0] in "CZ" or BLANK.match(found[0]):
        return _escaped(found)
    return found[0]
