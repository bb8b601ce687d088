"""Stopping a handler part-way, so that it can be replayed later.

The handler is cancelled, not sent an exception: `except Exception`, `gather(return_exceptions=True)`
and task groups all let a cancellation through, so none can mistake an open question for an answer.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from .._runtime.runtime import Runtime
from .endings import Ending, severity

T = TypeVar("T")

# Turns of the event loop in which sibling branches may reach their own questions.
_TURNS = 8


class Halter:
    def __init__(self, runtime: Runtime) -> None:
        self.verdict: Ending | None = None  # why it stops
        self.interrupted = False
        self.stopping = False
        self.busy: set[asyncio.Task[Any]] = set()
        self._runtime = runtime
        self._parked: list[asyncio.Future[None]] = []
        self._task: asyncio.Task[Any] | None = None
        self._stopper: asyncio.Task[None] | None = None

    async def run(self, body: Callable[[], Awaitable[T]]) -> T | BaseException:
        """What the handler returned or raised. A `CancelledError` came from outside, unless `interrupted` is set."""
        task = self._task = asyncio.current_task()
        assert task is not None
        cancelling = task.cancelling()
        outcome: T | BaseException
        try:
            outcome = await body()
        except (Exception, asyncio.CancelledError) as error:
            outcome = error
        self._task, self.stopping = None, True
        for waiting in (*self._parked, self._stopper):
            if waiting is not None:
                waiting.cancel()
        if self.interrupted:
            task.uncancel()
        if isinstance(outcome, asyncio.CancelledError):
            if task.cancelling() > cancelling:
                self.interrupted = False
            elif not self.interrupted:
                return RuntimeError("The handler awaited something that was cancelled.").with_traceback(
                    outcome.__traceback__
                )
        return outcome

    @property
    def in_handler_task(self) -> bool:
        return asyncio.current_task() is self._task

    def stop(self, verdict: Ending | None = None) -> None:
        """Cancel the handler, once its begun effects have finished."""
        if verdict is not None and (self.verdict is None or severity(verdict) > severity(self.verdict)):
            self.verdict = verdict
        self.stopping = True
        if self._stopper is None and self._task is not None:
            self._stopper = asyncio.create_task(self._stop(self._task))

    async def halt(self, verdict: Ending | None = None) -> NoReturn:
        """Stop the handler, and hold the calling branch here until then."""
        self.stop(verdict)
        if self._task is not None and not self.interrupted:
            self._parked.append(asyncio.get_running_loop().create_future())
            await self._parked[-1]
        raise asyncio.CancelledError

    async def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work that runs to its end even if the awaiting branch is cancelled."""
        return await self._runtime.shield(self.start(work))

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._runtime.spawn(work)
        self.busy.add(task)
        task.add_done_callback(self.busy.discard)
        return task

    async def wait_for_work(self) -> None:
        while self.busy:
            await asyncio.wait(self.busy)

    async def _stop(self, task: asyncio.Task[Any]) -> None:
        parked = -1
        while parked != len(self._parked) or self.busy:
            await self.wait_for_work()
            parked = len(self._parked)
            for _ in range(_TURNS):
                await asyncio.sleep(0)
        self.interrupted = True
        task.cancel()
