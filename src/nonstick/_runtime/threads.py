"""Calling an author's function: on a thread unless it is `async def`, so that it may block."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from .shares import Shares, current_holder

Cleanups = Sequence[Callable[[], object]]

# A future cannot hold the first, and the second would end the event loop.
_UNCONTAINED = (StopIteration, SystemExit)

log = logging.getLogger("nonstick")


class Threads:
    """A thread is reserved first, so that nothing is recorded as begun while it is only waiting for one.

    It counts toward the share of the current holder.
    """

    def __init__(self, count: int, cleanups: Cleanups = ()) -> None:
        self._reserved = Shares(count)
        self._pool = ThreadPoolExecutor(self._reserved.ceiling, "nonstick-handler")
        self._cleanups = cleanups
        # Those that are borrowed are apart from the pool, since a borrower may wait for a step that needs a thread.
        self._lent = Shares(count)
        self._singles: list[ThreadPoolExecutor] = []
        self._idle: list[ThreadPoolExecutor] = []

    @property
    def all_busy(self) -> bool:
        """Whether `reserve` would wait."""
        return not self._reserved.has_room(current_holder.get())

    async def reserve(self) -> "Thread":
        holder = current_holder.get()
        await self._reserved.acquire(holder)
        return Thread(self._pool, partial(self._reserved.release, holder), self._cleanups)

    async def borrow(self) -> "BorrowedThread":
        holder = current_holder.get()
        await self._lent.acquire(holder)
        if not self._idle:
            self._singles.append(ThreadPoolExecutor(1, "nonstick-dependencies"))
            self._idle.append(self._singles[-1])
        single = self._idle.pop()
        return BorrowedThread(single, partial(self._take_back, single, holder), self._cleanups)

    def _take_back(self, single: ThreadPoolExecutor, holder: Hashable) -> None:
        self._idle.append(single)
        self._lent.release(holder)

    def close(self, *, wait: bool = False) -> None:
        for pool in (self._pool, *self._singles):
            pool.shutdown(wait=wait, cancel_futures=True)


class Thread:
    """A reservation, for one call."""

    def __init__(self, pool: ThreadPoolExecutor, free: Callable[[], None], cleanups: Cleanups) -> None:
        self._pool = pool
        self._cleanups = cleanups
        self._free = free
        self._spent = False

    async def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        loop = asyncio.get_running_loop()

        def call() -> Any:
            _clean(self._cleanups)
            try:
                with _contained():
                    return function(*args, **kwargs)
            finally:
                _clean(self._cleanups)

        def free(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._free)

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
            self._free()


class BorrowedThread:
    """One thread, for several calls that share what is bound to it. It is cleaned before the first and after all."""

    def __init__(self, single: ThreadPoolExecutor, take_back: Callable[[], None], cleanups: Cleanups) -> None:
        self._single = single
        self._take_back = take_back
        self._cleanups = cleanups
        self._running: Future[Any] | None = None
        if cleanups:
            single.submit(_clean, cleanups)

    @property
    def busy(self) -> bool:
        return self._running is not None and not self._running.done()

    async def run(self, function: Callable[[], Any], variables: contextvars.Context | None = None) -> Any:
        def call() -> Any:
            with _contained():
                return function()

        if variables is None:
            variables = contextvars.copy_context()
        self._running = self._single.submit(variables.run, call)
        return await asyncio.wrap_future(self._running)

    async def idle(self) -> None:
        await self.run(lambda: None)

    def give_back(self) -> None:
        """Whoever borrows it next is queued behind the cleaning."""
        if self._cleanups:
            with suppress(RuntimeError):  # the server has stopped
                self._single.submit(_clean, self._cleanups)
        self._take_back()


def _clean(cleanups: Cleanups) -> None:
    """A failure says nothing of what the author's function did, so it changes no outcome."""
    for cleanup in cleanups:
        try:
            cleanup()
        except Exception:
            log.exception("A function of server.thread_cleanup failed.")


async def call_async(function: Callable[[], Awaitable[Any]]) -> Any:
    try:
        return await function()
    except _UNCONTAINED as error:
        raise _EscapeError(error) from error


class _EscapeError(Exception):
    """Not a `RuntimeError`, which `contextmanager` would take for the `StopIteration` that caused it."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(f"The function raised {type(error).__name__}.")


@contextmanager
def _contained() -> Iterator[None]:
    try:
        yield
    except _UNCONTAINED as error:
        raise _EscapeError(error) from error
