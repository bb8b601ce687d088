"""The difference between two listings of a tool, by line and within a line by word."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from .._protocol.messages import Json
from .._values.comparing import runs
from .text import as_json, counted

_CONTEXT = 3
_WORDS = re.compile(r"\w+|\W")


class DiffLine(NamedTuple):
    kind: Literal["same", "removed", "added", "skipped"]
    parts: list[tuple[str, bool]]  # its text in pieces, each with whether to stress it


def difference(before: Json | None, after: Json) -> list[DiffLine]:
    old, new = list(_lines(before or {})), list(_lines(after))
    shown: list[DiffLine] = []
    for same, removed, added in runs(old, new):
        if same:
            shown += _context(added)
        elif len(removed) == len(added):
            pairs = [_by_word(*pair) for pair in zip(removed, added, strict=True)]
            shown += [pair[0] for pair in pairs] + [pair[1] for pair in pairs]
        else:
            shown += [DiffLine("removed", [(line, False)]) for line in removed]
            shown += [DiffLine("added", [(line, False)]) for line in added]
    return shown


def _lines(listing: Json) -> Iterator[str]:
    """A value's lines are indented, so that none can pass for the name of a field."""
    for field in sorted(listing, key=lambda field: (field != "name", field != "description", field)):
        value = listing[field]
        text = value if isinstance(value, str) else as_json(value)
        yield f"{as_json(field)[1:-1]}:"
        yield from (f"  {line}" for line in text.split("\n"))


def _context(lines: list[str]) -> list[DiffLine]:
    same = [DiffLine("same", [(line, False)]) for line in lines]
    if (skipped := len(same) - 2 * _CONTEXT) < 2:
        return same
    gap = DiffLine("skipped", [(counted(skipped, "unchanged line"), False)])
    return [*same[:_CONTEXT], gap, *same[-_CONTEXT:]]


def _by_word(old: str, new: str) -> tuple[DiffLine, DiffLine]:
    removed, added = DiffLine("removed", []), DiffLine("added", [])
    for same, old_words, new_words in runs(_WORDS.findall(old), _WORDS.findall(new)):
        if old_words:
            removed.parts.append(("".join(old_words), not same))
        if new_words:
            added.parts.append(("".join(new_words), not same))
    return removed, added
