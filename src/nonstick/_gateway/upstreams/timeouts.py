"""An upstream's timeout, kept for all of its calls by one timer. A timer for each was a twelfth of a call's cost."""

import asyncio
import contextvars
from types import TracebackType


class SharedTimeout:
    """`with timeout.start():` acts as `async with asyncio.timeout(seconds):` does."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._running: dict[_Countdown, float] = {}  # when each is due, the earliest first
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> "_Countdown":
        countdown = _Countdown(self._running)
        loop = countdown.task.get_loop()
        due = self._running[countdown] = loop.time() + self._seconds
        if self._timer is None:  # it outlives this call, and so must not keep its context
            self._timer = loop.call_at(due, self._expire, loop, context=contextvars.Context())
        return countdown

    def _expire(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = None
        while self._running:
            countdown, due = next(iter(self._running.items()))
            if due > loop.time():
                self._timer = loop.call_at(due, self._expire, loop)
                return
            del self._running[countdown]
            countdown.task.cancel()


class _Countdown:
    __slots__ = ("_cancellations", "_running", "task")

    def __init__(self, running: "dict[_Countdown, float]") -> None:
        task = asyncio.current_task()
        assert task is not None
        self.task = task
        self._cancellations = task.cancelling()
        self._running = running

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._running.pop(self, None) is not None:
            return
        nobody_else_cancelled = self.task.uncancel() <= self._cancellations
        if nobody_else_cancelled and kind is asyncio.CancelledError:
            raise TimeoutError from error
