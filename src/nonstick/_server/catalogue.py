"""Lists that are the same on every replica, and encoded once."""

import base64
import bisect
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from .._protocol.errors import unknown_cursor, unknown_name
from .._protocol.messages import Caller, Json, Prebuilt
from .entries import CatalogueEntry

E = TypeVar("E", bound=CatalogueEntry)

_CACHED_PAGES = 256
_CURSOR = b"after "


class Catalogue(Generic[E]):
    """Entries of one kind, sorted by key. A cursor holds the last key, so it survives a deployment that adds some."""

    def __init__(self, noun: str, member: str, page_size: int) -> None:
        self.entries: dict[str, E] = {}
        self.varies = False
        self._noun = noun
        self._member = member
        self._page_size = page_size
        self._guarded: list[E] = []
        self._scoped: list[E] = []
        self._pages: dict[tuple[str, frozenset[str]], Prebuilt] = {}

    def add(self, entry: E) -> None:
        if entry.key in self.entries:
            raise ValueError(f"the {self._noun} {entry.key!r} is already registered; rename one of them")
        self.entries[entry.key] = entry
        if entry.visible is not None:
            self._guarded.append(entry)
            self.varies = True
        if entry.scopes:
            self._scoped.append(entry)
        self.forget()

    def forget(self) -> None:
        self._pages.clear()

    def shown(self, caller: Caller) -> Iterator[E]:
        return (entry for entry in self.entries.values() if entry.shown_to(caller))

    def locked(self, caller: Caller) -> Iterator[str]:
        """The keys of the entries for which the caller lacks a scope."""
        return (entry.key for entry in self._scoped if not entry.scopes <= caller.scopes)

    def find(self, key: str, caller: Caller) -> E:
        """What is hidden from a caller is unknown to them."""
        entry = self.entries.get(key)
        if entry is None or (entry.visible is not None and not entry.shown_to(caller)):
            raise unknown_name(self._noun, key)
        if entry.scopes:
            entry.authorize(caller)
        return entry

    def page(self, cursor: object, caller: Caller, complete: Callable[[Json, bool], Json]) -> Prebuilt:
        view = _after(cursor), frozenset(entry.key for entry in self._guarded if not entry.shown_to(caller))
        if view[0] and view[0] not in self.entries:  # a client's own text, of any length, is not worth keeping
            return Prebuilt(complete(self._build(*view), self.varies))
        if view not in self._pages:
            if len(self._pages) >= _CACHED_PAGES:
                del self._pages[next(iter(self._pages))]
            self._pages[view] = Prebuilt(complete(self._build(*view), self.varies))
        return self._pages[view]

    def _build(self, after: str, hidden: frozenset[str]) -> Json:
        keys = sorted(self.entries.keys() - hidden)
        start = bisect.bisect_right(keys, after)
        listed = keys[start : start + self._page_size]
        page: Json = {self._member: [self.entries[key].listing() for key in listed]}
        if start + len(listed) < len(keys):
            page["nextCursor"] = base64.urlsafe_b64encode(_CURSOR + listed[-1].encode()).decode()
        return page


def _after(cursor: object) -> str:
    if cursor is None or cursor == "":
        return ""
    try:
        if isinstance(cursor, str) and (raw := base64.urlsafe_b64decode(cursor)).startswith(_CURSOR):
            return raw.removeprefix(_CURSOR).decode()
    except ValueError:
        pass
    raise unknown_cursor()
