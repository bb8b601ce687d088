"""What two versions of a text have in common, in a bounded time."""

from collections.abc import Iterator
from difflib import SequenceMatcher

_MOST_COMPARED = 1000  # lines or words. Comparing takes quadratic time, so more are given as replaced whole


def runs(old: list[str], new: list[str]) -> Iterator[tuple[bool, list[str], list[str]]]:
    """For each stretch: whether it is the same in both, and what each has there."""
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    removed, added = old[head : len(old) - tail], new[head : len(new) - tail]
    if head:
        yield True, old[:head], new[:head]
    if max(len(removed), len(added)) > _MOST_COMPARED:
        yield False, removed, added
    else:
        for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, removed, added).get_opcodes():
            yield tag == "equal", removed[old_start:old_end], added[new_start:new_end]
    if tail:
        yield True, old[-tail:], new[-tail:]


def _shared_start(old: list[str], new: list[str]) -> int:
    differing = (index for index, (ours, theirs) in enumerate(zip(old, new, strict=False)) if ours != theirs)
    return next(differing, min(len(old), len(new)))
