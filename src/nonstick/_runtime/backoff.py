"""Bounded waits on the store."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .._store.errors import StoreError, StoreLostError

T = TypeVar("T")

# How long a write that nobody waits for keeps trying: enough to outlast a database restart.
OUTAGE_SECONDS = 300


class Backoff:
    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._delay = 0.002

    async def pause(self) -> bool:
        """Sleep a little longer each time. False once the time is up."""
        if time.monotonic() >= self._deadline:
            return False
        await asyncio.sleep(self._delay * random.uniform(0.5, 1))
        self._delay = min(self._delay * 2, 0.2)
        return True


async def retry_store(attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
    backoff = Backoff(seconds)
    while True:
        try:
            return await attempt()
        except StoreLostError:
            raise
        except StoreError:
            if not await backoff.pause():
                raise
