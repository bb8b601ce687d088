"""Which replica holds each live object.

An object has one row, which lasts as long as its handle and is never renewed: the holder's presence stands for all of
them. Whoever finds that a holder has stopped marks the row as lost. That is final, even if the holder was only frozen.
"""

import asyncio

import msgspec

from .._cluster.relay import Relay
from .._protocol.messages import Caller
from .._runtime.runtime import Runtime
from .._store.base import StoreFullError
from .._store.rows import ABSENT, KEEP, NewValue, Row, Write
from .._values.owners import owner_of
from .handle import Kind

_LOST = b"null"
_TIME_TO_MAKE = 3600


class Directory:
    """An object's key begins with its owner's tag, by which the owner's objects are counted. A lost one has no tag."""

    def __init__(self, runtime: Runtime, relay: Relay) -> None:
        self._runtime = runtime
        self._relay = relay
        self._ours = msgspec.json.encode(relay.id)

    def key(self, kind: Kind, caller: Caller, id: str) -> str:
        """The owner is a part of it, so someone else's object is simply not there."""
        tag = self._runtime.key("live", kind.name, owner_of(kind.owner, caller))
        return self._runtime.key(tag, id)

    async def reserve(self, kind: Kind, key: str) -> Write:
        """Take one of the owner's places, or raise `StoreFullError`. Gives the write that starts the handle's time."""
        await self._relay.join()
        store, tag = self._runtime.store, _tag(key)
        insert = Write(key, ABSENT, self._ours, _TIME_TO_MAKE, tag=tag, limit=self._runtime.limits.live_objects)
        try:
            await store.write(insert)
        except StoreFullError:
            await asyncio.gather(*map(self.is_lost, await store.scan(tag, self._runtime.limits.live_objects)))
            await store.write(insert)
        return Write(key, insert.version, self._ours, kind.ttl, tag=tag)

    async def holder(self, kind: Kind, key: str) -> str:
        """The other replica that holds an object, which this one does not. Raises `HandleGoneError` if none does."""
        row = await self._runtime.store.get(key)
        if row is None or row.value == self._ours:
            raise kind.unknown()
        if row.value == _LOST:
            raise kind.lost()
        return _holder(row)

    async def is_lost(self, key: str) -> bool:
        """Find out whether an object's holder has stopped, and if so mark it."""
        await self._relay.join()
        while (row := await self._runtime.store.get(key)) is not None and row.value != _LOST:
            if not await self._relay.presence.has_stopped(_holder(row)):
                return False
            await self._runtime.store.write(Write(key, row.version, _LOST, KEEP))
        return row is not None

    async def is_marked_lost(self, key: str) -> bool:
        row = await self._runtime.store.get(key)
        return row is not None and row.value == _LOST

    async def confirm(self, key: str) -> bool:
        """For a holder that was away: False if the object has been marked as lost. If not, no mark under way lands."""
        row = await self._rewrite_unless_lost(key, NewValue(self._ours, KEEP, _tag(key)))
        return row is None or row.value != _LOST

    async def mark_lost(self, key: str) -> None:
        await self._rewrite_unless_lost(key, NewValue(_LOST, KEEP))

    async def _rewrite_unless_lost(self, key: str, new: NewValue) -> Row | None:
        return await self._runtime.store.update(key, lambda row: new if row and row.value != _LOST else None)


def _tag(key: str) -> str:
    return key.rpartition("/")[0]


def _holder(row: Row) -> str:
    return msgspec.json.decode(row.value, type=str)
