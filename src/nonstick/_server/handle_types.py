"""The handle types of one server and of those that it includes, by the names that their values are stored under."""

from collections import Counter
from collections.abc import Container, Iterable
from typing import Generic, TypeVar

from .._handles.handle import Kind
from .entries import CatalogueEntry

Part = TypeVar("Part")


class HandleTypes(Generic[Part]):
    """One class may be a handle type of several parts, under a name for each."""

    def __init__(self, own: Part) -> None:
        self._own = own
        self.declared: dict[str, tuple[Kind, Part]] = {}
        # What the handlers of each part can use. A running server's handlers have these very dicts.
        self.usable: dict[Part, dict[type, Kind]] = {own: {}}

    def check(self, kind: Kind, origin: Part, own_entries: Iterable[CatalogueEntry]) -> None:
        if kind.name in self.declared:
            raise ValueError(f"There is already a handle type named {kind.name}. Give this one another name=.")
        borrowed = self.usable[self._own].get(kind.model)
        if borrowed is None or self._own in (origin, self.declared[borrowed.name][1]):
            return
        for entry in own_entries:
            if kind.model in entry.signature.handles:
                raise ValueError(f"{entry.name!r} takes a handle that could be a {borrowed.name} or a {kind.name}")

    def require(self, model: type) -> None:
        if model in self.usable[self._own]:
            return
        name = getattr(model, "__name__", model)
        if rivals := ", ".join(kind.name for kind, _ in self.declared.values() if kind.model is model):
            raise TypeError(f"{name} could be any of the handle types {rivals}; declare this on the server of one")
        raise TypeError(f"{name} is not a handle type; put @server.handle(ttl=...) on its class, above this")

    def share(self, part: Part, below: Container[Part]) -> None:
        """A part can use its own handle types, and any class that just one of the parts below it declares."""
        within = [(kind, origin) for kind, origin in self.declared.values() if origin in below]
        count = Counter(kind.model for kind, _ in within)
        usable = self.usable.setdefault(part, {})
        usable.clear()
        usable |= {kind.model: kind for kind, origin in within if origin is part or count[kind.model] == 1}
