"""Lists that are the same on every replica, and encoded once."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from .._protocol.errors import unknown_name
from .._protocol.messages import Caller, Json, Prebuilt
from .._protocol.paging import page_after, read_cursor
from .._runtime.pacing import paced
from .._values.cache import BoundedCache
from .entries import CatalogueEntry
from .resources import Resource

E = TypeVar("E", bound=CatalogueEntry)
VisibilityRule = Callable[[Caller, frozenset[str]], bool]  # of a whole server, by the tags of each entry

_CACHED_PAGES = 256
_TOOL_NAME_LENGTH = 128


def prefixed(entry: E, prefix: str) -> E:
    """An entry as a server that includes its own offers it. A resource keeps its URI, since results may link to it."""
    if not prefix or entry.kind == "resource":
        return entry
    name = prefix + entry.name
    if entry.kind == "tool" and len(name) > _TOOL_NAME_LENGTH:
        raise ValueError(f"the name {name!r} is longer than {_TOOL_NAME_LENGTH} characters; shorten it or the prefix")
    renamed = copy.copy(entry)
    renamed.name = renamed.key = name
    renamed._listing = entry._listing | {"name": name}
    return renamed


def check_visibility_rule(rule: VisibilityRule) -> None:
    if not callable(rule) or inspect.iscoroutinefunction(rule):
        raise TypeError("visible must be a plain function of the caller and the tags, not an async one.")
    try:
        inspect.signature(rule).bind("caller", "tags")
    except TypeError:
        raise TypeError("A server's visible takes two arguments, as in visible=lambda caller, tags: ...") from None


def restricted(entry: E, rule: VisibilityRule) -> E:
    """An entry that is visible only where a server's rule and its own agree."""
    if isinstance(entry, Resource) and entry._hints["cacheScope"] == "public":
        raise ValueError(f'the server\'s visible= may hide {entry.key!r}, so drop its cache_scope="public"')
    narrowed = copy.copy(entry)
    narrowed.visible = lambda caller: entry.shown_to(caller) and rule(caller, entry.tags)
    return narrowed


class Catalogue(Generic[E]):
    """Entries of one kind, sorted by key."""

    def __init__(self, noun: str, member: str, page_size: int) -> None:
        self.entries: dict[str, E] = {}
        self.varies = False
        self._noun = noun
        self.member = member
        self._page_size = page_size
        self._guarded: list[E] = []
        self._scoped: list[E] = []
        self._pages = BoundedCache[tuple[str, frozenset[str]], Prebuilt](_CACHED_PAGES)

    def check(self, entry: E) -> None:
        if entry.key in self.entries:
            raise ValueError(f"the {self._noun} {entry.key!r} is already registered; rename one of them")

    def add(self, entry: E) -> None:
        self.entries[entry.key] = entry
        if entry.visible is not None:
            self._guarded.append(entry)
            self.varies = True
        if entry.scopes:
            self._scoped.append(entry)
        self.forget()

    def forget(self) -> None:
        """A page that is being built meanwhile goes to the old cache."""
        self._pages = BoundedCache(_CACHED_PAGES)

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

    async def page(
        self, cursor: object, caller: Caller, complete: Callable[[Json, bool], Json], building: asyncio.Lock
    ) -> Prebuilt:
        """An entry's schemas are made when it is first listed, which takes seconds for thousands.

        So that is paced, and `building` keeps many first requests from each taking a slice of every turn of the loop.
        """
        after = read_cursor(cursor)
        if (page := self._pages.get((after, self._hidden(caller)))) is not None:
            return page
        async with building:
            pages, hidden = self._pages, self._hidden(caller)
            if (page := pages.get((after, hidden))) is None:
                page = Prebuilt(complete(await self._build(after, hidden), self.varies))
                if not after or after in self.entries:  # a client's own text, of any length, is not worth keeping
                    pages.put((after, hidden), page)
        return page

    def _hidden(self, caller: Caller) -> frozenset[str]:
        return frozenset(entry.key for entry in self._guarded if not entry.shown_to(caller))

    async def _build(self, after: str, hidden: frozenset[str]) -> Json:
        keys, further = page_after(after, sorted(self.entries.keys() - hidden), str, self._page_size)
        entries = [self.entries[key] for key in keys]
        return {self.member: [entry.listing() async for entry in paced(entries)]} | further
