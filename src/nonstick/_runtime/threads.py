"""Calling an author's function: on a thread unless it is `async def`, so that it may block."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any


class Threads:
    """A thread is reserved first, so that nothing is recorded as begun while it is only waiting for one."""

    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, "nonstick-handler")
        self._free = asyncio.Semaphore(count)

    @property
    def all_busy(self) -> bool:
        return self._free.locked()

    async def reserve(self) -> "Thread":
        await self._free.acquire()
        return Thread(self._pool, self._free)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class Thread:
    """A reservation, for one call."""

    def __init__(self, pool: ThreadPoolExecutor, free: asyncio.Semaphore) -> None:
        self._pool = pool
        self._free = free
        self._spent = False

    async def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        loop = asyncio.get_running_loop()

        def call() -> Any:
            with _contained():
                return function(*args, **kwargs)

        def free(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._free.release)

        # A thread cannot be interrupted, so it is free only when its function returns.
        self._spent = True
        future = self._pool.submit(contextvars.copy_context().run, call)
        future.add_done_callback(free)
        value = await asyncio.wrap_future(future)
        return await call_async(lambda: value) if inspect.isawaitable(value) else value

    def release(self) -> None:
        """Give it back, unless it has been used."""
        if not self._spent:
            self._spent = True
            self._free.release()


async def call_async(function: Callable[[], Awaitable[Any]]) -> Any:
    with _contained():
        return await function()


class _EscapeError(Exception):
    """Not a `RuntimeError`, which `contextmanager` would take for the `StopIteration` that caused it."""


@contextmanager
def _contained() -> Iterator[None]:
    """A future cannot hold `StopIteration`, and `SystemExit` would end the event loop."""
    try:
        yield
    except (StopIteration, SystemExit) as error:
        raise _EscapeError(f"The function raised {type(error).__name__}.") from error
