"""Holding a row. Whoever writes it next takes it, and from then on every write of ours is refused."""

import asyncio
from dataclasses import replace

from .._store.base import Write
from .state import State


class Lease:
    def __init__(self, state: State, key: str, version: int) -> None:
        self._state = state
        self._key = key
        self._version = version
        self._lock = asyncio.Lock()
        self._unconfirmed: set[int] = set()
        self._renewal: asyncio.TimerHandle | None = None
        self._last: Write | None = None

    async def write(self, value: bytes, ttl: float | None, tag: str | None, *also: Write, hold: bool) -> bool:
        """Write the row, together with `also`, and hold it or let it go. False if that was refused."""
        async with self._lock:
            write = Write(self._key, self._version, value, ttl, self._state.limits.lease if hold else 0, tag)
            if not hold:
                self.drop()
            return await self._swap(write, *also)

    async def final(self, value: bytes, ttl: float | None, tag: str | None) -> Write:
        """Stop renewing, and give the write that lets the row go, for the caller to make."""
        async with self._lock:
            self.drop()
            return Write(self._key, self._version, value, ttl, 0, tag)

    def drop(self) -> None:
        """Stop renewing, so that the lease lapses."""
        self._last = None
        if self._renewal is not None:
            self._renewal.cancel()
            self._renewal = None

    async def _swap(self, write: Write, *also: Write) -> bool:
        store = self._state.store
        earlier = set(self._unconfirmed)
        self._unconfirmed.add(write.version)
        if not await store.write(write, *also):
            # A write of ours whose reply was lost may be what changed the row.
            row = await store.get(self._key) if earlier else None
            if row is None or row.version not in earlier:
                return False
            self._version = row.version
            if not await store.write(replace(write, expect=row.version), *also):
                return False
        self._unconfirmed.clear()
        self._version = write.version
        if write.lease:
            self._last = write
            self._schedule()
        return True

    def _schedule(self) -> None:
        if self._renewal is None and self._last is not None:
            self._renewal = asyncio.get_running_loop().call_later(
                self._state.limits.lease / 4, lambda: self._state.spawn(self._renew(), daemon=True)
            )

    async def _renew(self) -> None:
        async with self._lock:
            self._renewal = None
            self._schedule()
            if last := self._last:
                renewal = Write(self._key, self._version, last.value or b"", last.ttl, last.lease, last.tag)
                if not await self._swap(renewal):
                    self.drop()
