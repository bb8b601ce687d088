"""Doing once what many concurrent requests need, such as fetching a token."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """Concurrent callers with one key share one run and its outcome. A caller that leaves does not cancel it."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[T]] = {}
        self._mutex = threading.Lock()

    async def join(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        while (task := self._running_task(key, work)).get_loop() is not asyncio.get_running_loop():
            # Blocking clients share credentials, and each has an event loop of its own.
            while not task.done() and task.get_loop().is_running():
                await asyncio.sleep(0.02)
            if task.done() and not task.cancelled():
                return task.result()
        return await asyncio.shield(task)

    def _running_task(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        with self._mutex:
            task = self._running.get(key)
            if task is None or task.done() or not task.get_loop().is_running():
                task = self._running[key] = asyncio.create_task(work())
                task.add_done_callback(lambda done: self._forget(key, done))
            return task

    def _forget(self, key: str, task: asyncio.Task[T]) -> None:
        with self._mutex:
            if self._running.get(key) is task:
                del self._running[key]
        if not task.cancelled():
            task.exception()  # Every caller may have left, and asyncio logs a failure that nobody read.
