"""Taking one value out of a result."""

import json
import re
from contextlib import suppress
from typing import Any

from ..clients.exchange import CheckExchange
from ..scene import NotRun
from .schema import Pick


def pick(exchange: CheckExchange, how: str | Pick) -> Any:
    """A path starts at the result, whose `text` is its text content. It may go on into text that is JSON."""
    how = Pick(how) if isinstance(how, str) else how
    value: Any = {"text": exchange.text} | exchange.result
    for step in how.path.split("."):
        if isinstance(value, str):
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        if not isinstance(value, dict) or step not in value:
            there = f" It has: {', '.join(value)}." if isinstance(value, dict) else ""
            raise NotRun(f"The result has nothing at {how.path!r}.{there}", "Correct the path in the workflow.")
        value = value[step]
    if how.match is None:
        return value
    if not (found := re.search(how.match, str(value))):
        raise NotRun(f"{how.match!r} matches nothing in {exchange.said}.", "Correct `match` in the workflow.")
    return found[1 if found.re.groups else 0]
