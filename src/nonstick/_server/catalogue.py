"""Lists that are the same on every replica, and encoded once."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from .._protocol.errors import unknown_name
from .._protocol.messages import Caller, Json, Prebuilt
from .._protocol.paging import page_after, read_cursor
from .._values.cache import BoundedCache
from .entries import CatalogueEntry

E = TypeVar("E", bound=CatalogueEntry)

_CACHED_PAGES = 256


class Catalogue(Generic[E]):
    """Entries of one kind, sorted by key."""

    def __init__(self, noun: str, member: str, page_size: int) -> None:
        self.entries: dict[str, E] = {}
        self.varies = False
        self._noun = noun
        self._member = member
        self._page_size = page_size
        self._guarded: list[E] = []
        self._scoped: list[E] = []
        self._pages = BoundedCache[tuple[str, frozenset[str]], Prebuilt](_CACHED_PAGES)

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
        after = read_cursor(cursor)
        hidden = frozenset(entry.key for entry in self._guarded if not entry.shown_to(caller))
        if (page := self._pages.get((after, hidden))) is None:
            page = Prebuilt(complete(self._build(after, hidden), self.varies))
            if not after or after in self.entries:  # a client's own text, of any length, is not worth keeping
                self._pages.put((after, hidden), page)
        return page

    def _build(self, after: str, hidden: frozenset[str]) -> Json:
        keys, further = page_after(after, sorted(self.entries.keys() - hidden), str, self._page_size)
        return {self._member: [self.entries[key].listing() for key in keys]} | further
