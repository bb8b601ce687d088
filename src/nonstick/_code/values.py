"""Values on their way out of a script, as JSON, and tools' results on their way in."""

import math
from collections import deque
from collections.abc import Callable
from datetime import date, time
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from pydantic_monty import MontyClassProxy

from .._outbound.listing import objects
from .._protocol.messages import Json

_DEPTH = 100
_INTEGER_BITS = 4096


class Exporter:
    """Converts a script's values to JSON values, and raises `exceeded()` once they pass `budget` bytes.

    It counts as it goes: a list that holds another twice, sixty deep, is small in a script and endless as JSON.
    """

    def __init__(self, budget: int, value_cost: int, exceeded: Callable[[], Exception]) -> None:
        self.least_bytes = 0  # the JSON of all that was exported is at least this long
        self._left = budget
        self._value_cost = value_cost
        self._exceeded = exceeded

    def plain(self, value: Any, depth: int = _DEPTH) -> Any:
        """The value as JSON types. Raises TypeError if it has no JSON form."""
        self._count(value)
        if not depth:
            raise TypeError(f"a value is nested more than {_DEPTH} levels deep")
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, dict):
            return {str(self.plain(key, depth - 1)): self.plain(item, depth - 1) for key, item in value.items()}
        if isinstance(value, set | frozenset):  # sorted, as their order differs between replicas
            return sorted((self.plain(item, depth - 1) for item in value), key=repr)
        if isinstance(value, list | tuple | deque):
            return [self.plain(item, depth - 1) for item in value]
        if isinstance(value, MontyClassProxy):
            return self.plain(value.attributes, depth)
        if isinstance(value, date | time | Decimal | PurePath | Exception):
            return self.plain(value.isoformat() if isinstance(value, date | time) else str(value))
        raise TypeError(f"a value of type {type(value).__name__} has no JSON form; use lists, dicts, text and numbers")

    def _count(self, value: Any) -> None:
        """Charge one value to the budget, without what it contains."""
        length = 0
        if isinstance(value, str):
            length = len(value)
        elif isinstance(value, int):
            if value.bit_length() > _INTEGER_BITS:
                raise TypeError("an integer is too large for JSON; make it a string")
            length = value.bit_length() // 4
        self.least_bytes += length + 1
        self._left -= length + self._value_cost
        if self._left < 0:
            raise self._exceeded()


def text_of(result: Json) -> str:
    return "\n".join(str(block.get("text")) for block in objects(result, "content") if block.get("type") == "text")


def value_of(result: Json) -> Any:
    """What a script gets from a call: the structured content, else the text, or the blocks if some are not text."""
    if "structuredContent" in result:
        return result["structuredContent"]
    blocks = objects(result, "content")
    if not blocks:
        return None
    return text_of(result) if all(block.get("type") == "text" for block in blocks) else blocks
