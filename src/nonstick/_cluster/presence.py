"""Which replicas are still there. Each keeps renewing a row, and when that lapses the others take it to have stopped.

Every row lapses while the store is away. So a replica judges another only once it has been reaching the store itself
for long enough that the other would have renewed its row too.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from .._runtime.backoff import retry_store
from .._runtime.runtime import Runtime
from .._store.base import StoreError
from .._store.rows import ABSENT, Write

_LONGEST_GRACE = 5


class Presence:
    def __init__(self, runtime: Runtime, id: str) -> None:
        lease = runtime.limits.lease
        self.check_every = min(lease / 10, 1)
        self.on_return: list[Callable[[], object]] = []  # for when the others may have taken this replica as stopped
        self._runtime = runtime
        self._key = runtime.key("replica", id)
        self._ttl = lease - self.check_every  # so that a replica's death is known within a lease
        self._longest_gap = lease / 2
        self._grace = min(lease / 2, _LONGEST_GRACE)
        self._renewed = self._steady_since = float("-inf")

    async def renew(self) -> None:
        store = self._runtime.store
        row = await store.get(self._key)
        write = Write(self._key, row.version if row else ABSENT, b"null", self._ttl, lease=self._ttl)
        began = time.monotonic()  # by the time of a late reply, the row may have lapsed again
        written = await store.write(write)
        was_away = row is None or self._is_away()
        if written:
            self._renewed = max(self._renewed, began)
        if was_away:
            self._steady_since = time.monotonic()
            for callback in self.on_return:
                callback()

    async def keep(self) -> None:
        """Stay present until this is cancelled."""
        lease = self._runtime.limits.lease
        try:
            while True:
                await asyncio.sleep(lease / 4)
                with suppress(StoreError):
                    await retry_store(self.renew, lease)
        finally:
            await self._runtime.store.delete(self._key)

    async def has_stopped(self, replica: str) -> bool:
        """If its row is missing and it is too soon to judge, this waits until it is not."""
        while True:
            asked = time.monotonic()
            if await self._runtime.store.get(self._runtime.key("replica", replica)) is not None:
                return False
            if asked - self._steady_since > self._grace and not self._is_away():
                return True
            await asyncio.sleep(self.check_every)

    @property
    def steady_for(self) -> float:
        """For how many seconds this replica has been reaching the store."""
        return 0 if self._is_away() else time.monotonic() - self._steady_since

    def _is_away(self) -> bool:
        return time.monotonic() - self._renewed > self._longest_gap
