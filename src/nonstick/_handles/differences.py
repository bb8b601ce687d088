"""What an edit changed, in digests, so that a later edit can be seen to take it back."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from .._operations.events import HandleChanged
from .._values.digest import digest

_MOST = 64
_ABSENT = object()


def difference(before: bytes, after: bytes) -> dict[str, str]:
    """Each change, by its digest, with the digest of the place where it was made. Empty if there are too many."""
    changes = list(islice(_changes((), json.loads(before), json.loads(after)), _MOST + 1))
    if len(changes) > _MOST:
        return {}
    return {sign + digest(path, what)[:10]: digest(path)[:6] for path, sign, what in changes}


def reversed_by(edit: HandleChanged, earlier: Sequence[HandleChanged]) -> tuple[str, ...]:
    """The ids of those earlier edits of a handle that this one takes back."""
    for index, each in enumerate(earlier):
        if each.before == edit.outcome and edit.before != edit.outcome:
            return tuple(undone.id for undone in earlier[index:])
    return tuple(each.id for each in earlier if _reverses(edit.difference, each.difference))


def _reverses(later: dict[str, str], earlier: dict[str, str]) -> bool:
    """Whether the later edit takes back the earlier one.

    It must restore one field wholly, and change again all else that the earlier changed, as it would a time or a log.
    """
    opposite = {"+": "-", "-": "+"}
    undone = {change for change in earlier if opposite[change[0]] + change[1:] in later}
    places = {earlier[change] for change in undone}
    # A field that goes from A to B and then to C loses B, which is no return to A.
    whole = any(all(change in undone for change, at in earlier.items() if at == place) for place in places)
    return whole and set(earlier.values()) <= set(later.values())


def _changes(path: tuple[str, ...], old: object, new: object) -> Iterator[tuple[tuple[str, ...], str, object]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes((*path, key), old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif isinstance(old, list) and isinstance(new, list):
        was, now = Counter(map(digest, old)), Counter(map(digest, new))
        yield from ((path, "+", (item, count)) for item, count in (now - was).items())
        yield from ((path, "-", (item, count)) for item, count in (was - now).items())
    elif type(old) in (int, float) and type(new) in (int, float):
        assert isinstance(old, int | float) and isinstance(new, int | float)
        yield path, "+" if new > old else "-", abs(new - old)
    else:
        yield from ((path, sign, value) for sign, value in (("-", old), ("+", new)) if value is not _ABSENT)
