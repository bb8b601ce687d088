"""Long work on the event loop, cut into slices so that other requests are served between them.

A thread is second best for Python code: it holds the GIL, which the loop must then win back after each system call.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_SLICE = 0.002


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a turn of the event loop whenever making and using them has taken a slice."""
    pause_at = time.perf_counter() + _SLICE
    for item in items:
        yield item
        if time.perf_counter() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.perf_counter() + _SLICE
