"""What a running server does in one of the author's databases, outside any step: it keeps the table of receipts."""

import asyncio
import logging
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncEngine

from .._runtime.runtime import Runtime
from .._runtime.threads import Threads
from . import outer, receipts

T = TypeVar("T")

_FIRST_SWEEP = 1.0
_SWEEP_EVERY = 60.0
_THREADS = 4

log = logging.getLogger("nonstick")


class Upkeep:
    def __init__(self, runtime: Runtime, engine: Engine | AsyncEngine) -> None:
        self._runtime = runtime
        self._engine = engine
        self._threads = Threads(_THREADS)  # not the runtime's, all of which may be reserved by steps that wait for this
        self._preparing = asyncio.Lock()
        self._prepared = False

    async def prepare(self, keep: float) -> None:
        if self._prepared:
            return
        async with self._preparing:
            if not self._prepared:
                await self.call(_prepare)
                self._prepared = True
                every = min(_SWEEP_EVERY, max(keep, _FIRST_SWEEP))
                self._runtime.spawn(self._sweep(every), daemon=True)

    async def call(self, function: Callable[[Connection], T]) -> T:
        """Call it with a connection of its own, without blocking the event loop."""
        with receipts.reporting_failures():
            if isinstance(self._engine, AsyncEngine):
                async with self._engine.connect() as connection:
                    return await connection.run_sync(function)
            thread = await self._threads.reserve()
            value: T = await thread.run(_call, self._engine, function)
            return value

    async def _sweep(self, every: float) -> None:
        await asyncio.sleep(_FIRST_SWEEP)
        while True:
            try:
                while await self.call(receipts.sweep) >= receipts.SWEEP_ROWS:
                    await asyncio.sleep(0.01)
            except receipts.ReceiptError as error:
                log.warning("Expired receipts were not deleted, and will be later. %s", error)
            await asyncio.sleep(every)


def _call(engine: Engine, function: Callable[[Connection], T]) -> T:
    with engine.connect() as connection:
        return function(connection)


def _prepare(connection: Connection) -> None:
    receipts.make_table(connection)
    outer.begin(connection)  # an engine without transactions is refused before any step has begun
