"""Asking a provider once for what many requests need."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_MOST_ENTRIES = 10_000


class Flights(Generic[T]):
    """Concurrent callers with one key share one run and its outcome. A caller that leaves does not cancel it."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[T]] = {}

    async def join(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = self._running.get(key)
        if task is None or task.done():
            task = self._running[key] = asyncio.create_task(work())
            task.add_done_callback(lambda done: self._land(key, done))
        return await asyncio.shield(task)

    def _land(self, key: str, task: asyncio.Task[T]) -> None:
        if self._running.get(key) is task:
            del self._running[key]
        if not task.cancelled():
            task.exception()  # Every caller may have left, and asyncio logs a failure that nobody read.


class Expiring(Generic[T]):
    """A bounded cache whose oldest entry makes room for a new one."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[float, T]] = OrderedDict()

    def get(self, key: str) -> T | None:
        entry = self._entries.get(key)
        return entry[1] if entry is not None and time.time() < entry[0] else None

    def put(self, key: str, value: T, until: float) -> None:
        self.drop(key)
        self._entries[key] = until, value
        if len(self._entries) > _MOST_ENTRIES:
            self._entries.popitem(last=False)

    def drop(self, key: str) -> None:
        self._entries.pop(key, None)
