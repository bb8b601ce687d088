"""Taking one value out of a result."""

import json
import re
from contextlib import suppress
from typing import Any

from ..clients.exchange import CheckExchange
from ..context import NotRun
from .schema import Extraction


def extract(exchange: CheckExchange, how: str | Extraction) -> Any:
    """Follow a dotted path into a result, then apply the regular expression, if there is one.

    The path `text` is the result's text content. A path may go on into text that is JSON.
    """
    how = Extraction(how) if isinstance(how, str) else how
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
        raise NotRun(f"{how.match!r} matches nothing in {exchange.quoted}.", "Correct `match` in the workflow.")
    return found[1] if found.re.groups else found[0]
