"""Group commit: work that queues up behind a running batch forms the next one."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MOST = 256


class Batcher(Generic[Item, Outcome]):
    def __init__(self, run: Callable[[Sequence[Item]], Awaitable[Sequence[Outcome]]]) -> None:
        self._run = run
        self._queue: list[tuple[Item, asyncio.Future[Outcome]]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Outcome]:
        """Queue an item. It is carried out, in order, even if its future is cancelled."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Outcome] = loop.create_future()
        self._queue.append((item, future))
        if self._task is None:
            self._task = loop.create_task(self._drain(), context=contextvars.Context())
        return future

    async def _drain(self) -> None:
        try:
            while self._queue:
                batch = self._queue[:_MOST]
                outcomes = await self._run([item for item, _ in batch])
                del self._queue[: len(batch)]
                for (_, future), outcome in zip(batch, outcomes, strict=True):
                    if not future.done():
                        future.set_result(outcome)
        except Exception as error:
            # Those behind the failed batch fail with it, or each would wait out a timeout of its own.
            for _, future in self._queue:
                if not future.done():
                    future.set_exception(error)
            self._queue.clear()
        finally:
            self._task = None
