"""Holding a row. Whoever writes it next takes it, and from then on every write of ours is refused."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine

from msgspec.structs import replace

from .._runtime.runtime import Runtime
from .._store.rows import KEEP, Renewal, Write


class Heartbeat:
    """Calls `renew` four times in each lease, until it is stopped."""

    def __init__(self, runtime: Runtime, renew: Callable[[], Coroutine[None, None, None]]) -> None:
        self._runtime = runtime
        self._renew = renew
        self._schedule()

    def stop(self) -> None:
        self._timer.cancel()

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._runtime.limits.lease / 4, self._beat)

    def _beat(self) -> None:
        if not self._runtime.closed:
            self._schedule()
            self._runtime.spawn(self._renew(), daemon=True)


class Lease:
    def __init__(self, runtime: Runtime, key: str, version: int) -> None:
        self.on_loss: Callable[[], object] | None = None  # for when a renewal is refused
        self._runtime = runtime
        self._key = key
        self._version = version
        self._lock = asyncio.Lock()
        self._unconfirmed: set[int] = set()
        self._heartbeat: Heartbeat | None = None
        self._ttl = KEEP
        self._renewed = -math.inf

    @property
    def is_live(self) -> bool:
        """Whether it is certain not to have lapsed. This needs no store."""
        return time.monotonic() < self._renewed + self._runtime.limits.lease

    async def write(self, value: bytes, ttl: float | None, tag: str | None, *, hold: bool) -> bool:
        """Write the row, and hold it or let it go. False if that was refused."""
        async with self._lock:
            write = Write(self._key, self._version, value, ttl, self._runtime.limits.lease if hold else 0, tag)
            if not hold:
                self.drop()
            return await self._swap(write)

    async def final(self, value: bytes, ttl: float | None, tag: str | None) -> Write:
        """Stop renewing, and give the write that lets the row go, for the caller to make."""
        async with self._lock:
            self.drop()
            return Write(self._key, self._version, value, ttl, 0, tag)

    def drop(self) -> None:
        """Stop renewing, so that the lease lapses."""
        if self._heartbeat is not None:
            self._heartbeat.stop()
            self._heartbeat = None

    async def _swap(self, write: Write) -> bool:
        store, began = self._runtime.store, time.monotonic()
        earlier = set(self._unconfirmed)
        self._unconfirmed.add(write.version)
        if not await store.write(write):
            # A write of ours whose reply was lost may be what changed the row.
            row = await store.get(self._key) if earlier else None
            if row is None or row.version not in earlier:
                return False
            self._version = row.version
            if not await store.write(replace(write, expect=row.version)):
                return False
        self._unconfirmed.clear()
        self._version = write.version
        if write.lease:
            self._renewed = began
            self._ttl = KEEP if write.ttl is None else write.ttl
            self._heartbeat = self._heartbeat or Heartbeat(self._runtime, self._renew)
        return True

    async def _renew(self) -> None:
        renewal = Renewal(self._key, self._version, self._runtime.limits.lease, self._ttl)
        began = time.monotonic()
        if await self._runtime.store.renew(renewal):
            self._renewed = max(self._renewed, began)
        # While a write of ours is under way, the row may rightly have another version.
        elif renewal.token == self._version and not self._lock.locked():
            self.drop()
            if self.on_loss is not None:
                self.on_loss()
