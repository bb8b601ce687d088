"""Group commit: work that queues up behind a running batch forms the next one."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from .errors import RejectedError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

BATCH_ITEMS = 256
BATCH_BYTES = 4 * 2**20
_WORTH_SPLITTING = 16
SHORT_BYTES = BATCH_BYTES // BATCH_ITEMS


class Batcher(Generic[Item, Outcome]):
    """One lane: its batches run one after another. `run` gives an outcome for each item, or rejects one or all."""

    def __init__(self, run: Callable[[Sequence[Item]], Awaitable[Sequence[Outcome | RejectedError]]]) -> None:
        self._run = run
        self._queue: deque[tuple[Item, int, asyncio.Future[Outcome]]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._answered = 0  # by the last batch, if this one follows it at once

    def submit(self, item: Item, size: int = 0) -> asyncio.Future[Outcome]:
        """Queue an item of `size` bytes. It is carried out, in order, even if its future is cancelled."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Outcome] = loop.create_future()
        self._queue.append((item, size, future))
        if self._task is None:
            self._task = loop.create_task(self._drain(), context=contextvars.Context())
        return future

    async def _drain(self) -> None:
        try:
            while self._queue:
                await self._carry_out(self._next_batch())
        except Exception as error:
            # Those behind the failed batch fail with it, or each would wait out a timeout of its own.
            while self._queue:
                self._settle(error)
        finally:
            self._task, self._answered = None, 0

    def _next_batch(self) -> list[Item]:
        """It takes about half of those that are going round, so that the others keep this process busy meanwhile."""
        batch: list[Item] = []
        total, most = 0, min(max((len(self._queue) + self._answered + 1) // 2, _WORTH_SPLITTING), BATCH_ITEMS)
        for item, size, _ in self._queue:
            total += size
            if batch and (total > BATCH_BYTES or len(batch) == most):
                break
            batch.append(item)
        self._answered = len(batch)
        return batch

    async def _carry_out(self, batch: Sequence[Item]) -> None:
        try:
            outcomes = await self._run(batch)
        except RejectedError as error:
            if len(batch) == 1:
                self._settle(error)
                return
            for item in batch:
                await self._carry_out([item])
        else:
            for _, outcome in zip(batch, outcomes, strict=True):
                self._settle(outcome)

    def _settle(self, outcome: Outcome | Exception) -> None:
        """Answer the item at the head of the queue."""
        _, _, future = self._queue.popleft()
        if future.done():
            return
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


class Reader(Generic[Item, Outcome]):
    """Batches reads whose sizes are not known beforehand.

    `run` gets each item with the bytes that it has room for, and gives the size in place of whatever does not fit.
    Those are read again in a second lane, so that a batch stays bounded and long values hold up no short ones.
    """

    def __init__(self, run: Callable[[Sequence[tuple[Item, int]]], Awaitable[Sequence[Outcome | int]]]) -> None:
        self._short: Batcher[tuple[Item, int], Outcome | int] = Batcher(run)
        self._long: Batcher[tuple[Item, int], Outcome | int] = Batcher(run)

    async def read(self, item: Item) -> Outcome:
        found = await self._short.submit((item, SHORT_BYTES))
        while isinstance(found, int):
            room = found + found // 4  # it may have grown meanwhile
            found = await self._long.submit((item, room), room)
        return found
