"""`@step(transaction=)`: a step's SQL and its receipt commit together, or neither does.

The receipt is inserted last. So on PostgreSQL a replica that freezes in a step does not block the key, and loses when
it wakes. SQLite has one writer at a time, and there the others wait for it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncEngine

from .._runtime.runtime import Runtime
from .._runtime.threads import Thread, call_async
from . import makers, outer, receipts
from .receipts import DDL, Receipt, ReceiptError
from .upkeep import Upkeep

__all__ = ["DDL", "Receipt", "ReceiptError", "Transactions"]


class Transactions:
    """Its methods raise `TypeError` for an engine that will never do, and `ReceiptError` if the database fails."""

    def __init__(self, sessions: object, *, is_async: bool) -> None:
        self._sessions = makers.check_maker(sessions, is_async=is_async)

    async def prepare(self, runtime: Runtime, keep: float) -> None:
        """Check the engine, make the table if it is missing, and start to sweep it. Cheap after the first success."""
        await self._upkeep(runtime).prepare(keep)

    async def run(
        self, runtime: Runtime, key: str, work: Callable[[Any], Any], keep: float, thread: Thread | None
    ) -> Receipt:
        """Commit `work(session)` with a receipt of the JSON that it gives, unless the key has a receipt.

        The errors of `work`, of its flush and of the commit propagate unchanged. Neither an error nor a cancellation
        proves that nothing was committed: the reply to the commit may be lost, a thread runs on, and another
        transaction may have won. Only `close` does.
        """
        engine = makers.engine_of(self._sessions)
        if isinstance(engine, AsyncEngine):
            return await self._run_async(engine, key, work, keep)
        thread = thread or await runtime.threads.reserve()
        receipt: Receipt = await thread.run(self._run_sync, engine, key, work, keep)
        return receipt

    async def find(self, runtime: Runtime, key: str) -> Receipt | None:
        """None says only that nothing has committed so far, or that its receipt has been swept."""
        return await self._upkeep(runtime).call(partial(receipts.find, key=key))

    async def close(self, runtime: Runtime, key: str, error: str, keep: float) -> Receipt:
        """Insert a receipt of failure, so that a frozen replica cannot commit later. Gives the one that stands."""

        def fence(connection: Connection) -> Receipt:
            return _begin(connection, key) or receipts.commit(connection, key, Receipt(None, error), keep)

        return await self._upkeep(runtime).call(fence)

    def _upkeep(self, runtime: Runtime) -> Upkeep:
        engine = makers.engine_of(self._sessions)
        return runtime.local((Upkeep, engine), partial(Upkeep, runtime, engine))

    def _run_sync(self, engine: Engine, key: str, work: Callable[[Any], Any], keep: float) -> Receipt:
        with engine.connect() as connection:
            if earlier := _begin(connection, key):
                return earlier
            with self._session(connection) as session, outer.confined(session, connection):
                value = work(session)
                outer.flush(session)
            return receipts.commit(connection, key, Receipt(value, None), keep)

    async def _run_async(self, engine: AsyncEngine, key: str, work: Callable[[Any], Any], keep: float) -> Receipt:
        async with engine.connect() as connection:
            if earlier := await connection.run_sync(_begin, key):
                return earlier
            assert connection.sync_connection is not None
            async with self._session(connection) as session:
                with outer.confined(session.sync_session, connection.sync_connection):
                    value = await call_async(partial(work, session))
                    await session.run_sync(outer.flush)
            return await connection.run_sync(receipts.commit, key, Receipt(value, None), keep)

    def _session(self, connection: object) -> Any:
        return self._sessions(bind=connection, join_transaction_mode="create_savepoint")


def _begin(connection: Connection, key: str) -> Receipt | None:
    """Open the outer transaction, unless the key has a receipt."""
    if earlier := receipts.find(connection, key):
        return earlier
    outer.begin(connection)
    return None
