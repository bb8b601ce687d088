"""Long work on the event loop, cut into slices so that other requests are served between them.

A thread would not do for Python code: it holds the GIL, which the loop must then win back after each system call.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_SLICE = 0.002


async def paced_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    results = []
    pause_at = time.perf_counter() + _SLICE
    for item in items:
        results.append(function(item))
        if time.perf_counter() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.perf_counter() + _SLICE
    return results
