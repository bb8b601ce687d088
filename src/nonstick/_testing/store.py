"""The SQLite store, in memory and without threads, so that it is quick and does things in one order."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypeVar

from .._runtime.runtime import Runtime
from .._store.errors import RejectedError, StoreError
from .._store.rows import KEEP, OperationRow, OperationWrite, Renewal, Write
from .._store.sqlite import SQLiteStore
from .._store.sqlite_connection import REJECTIONS, SQLiteConnection
from .._store.sqlite_schema import migrate

T = TypeVar("T")
Writes = Sequence[Write | OperationWrite]
Observer = Callable[[Writes, bool], Awaitable[None]]  # gets writes, and whether they have landed

# Only a worker asks what is due, and the tasks that it starts inherit this.
_in_worker = ContextVar("nonstick_in_worker", default=False)
last_read: ContextVar[str] = ContextVar("nonstick_last_read")  # the id of the operation that this task last asked for


@dataclass(frozen=True, slots=True)
class TakenLease:
    store: "IsolatedStore"
    renewal: Renewal
    by_worker: bool


class MemoryDatabase(SQLiteConnection):
    """One connection that all replicas share, on whatever threads their event loops run."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.stores: list[IsolatedStore] = []  # those that are open
        self.leases: dict[str, TakenLease] = {}  # by the row's key or id
        self.requests = 0
        self.writes = 0
        self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        migrate(self._db)

    def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with self.lock:
            if self._db is None:
                raise StoreError("the test whose store this was has ended")
            try:
                return work(self._db)
            except REJECTIONS as error:
                raise RejectedError(f"SQLite rejected a request: {type(error).__name__}") from None

    def live_leases(self) -> list[TakenLease]:
        """Those whose replicas are still there to renew them."""
        return [lease for lease in list(self.leases.values()) if lease.store.alive]

    def is_at_rest(self, id: str) -> bool:
        """Whether nothing will happen to an operation until somebody acts, or time passes."""
        query = "SELECT 1 FROM nonstick_operations WHERE id = ? AND holder IS NULL AND (wake IS NULL OR wake > ?)"
        return self.run(lambda db: db.execute(query, [id, time.time()]).fetchone()) is not None

    def discard(self) -> None:
        with self.lock:
            db, self._db = self._db, None
            if db is not None:
                db.close()

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self.requests += 1
        return self.run(work)


class IsolatedStore(SQLiteStore):
    """One replica's way to a `MemoryDatabase`. Once it is no longer `alive`, its writes neither land nor return."""

    def __init__(self, runtime: Runtime, database: MemoryDatabase) -> None:
        super().__init__(Path(":memory:"))
        self.runtime = runtime
        self.loop = asyncio.get_running_loop()
        self.alive = True
        self.unwinding = asyncio.Event()  # once it is dead: the writes that hang are to be cancelled
        self.standby = False  # its worker is shown no work
        self.observer: Observer | None = None
        self._worker_writes = 0  # that are under way
        self.attach(database)

    def attach(self, database: MemoryDatabase) -> None:
        self._database = self._reader = self._slow_reader = self._writer = database
        database.stores.append(self)

    @property
    def worker_is_busy(self) -> bool:
        holds = any(lease.store is self and lease.by_worker for lease in self._database.live_leases())
        return bool(self._worker_writes or (holds and self.runtime._work))

    async def write(self, *writes: Write | OperationWrite) -> bool:
        by_worker = _in_worker.get()
        self._worker_writes += by_worker
        try:
            return await self._observed_write(writes)
        finally:
            self._worker_writes -= by_worker

    async def _observed_write(self, writes: Writes) -> bool:
        await self._pass(writes, landed=False)
        if not await super().write(*writes):
            return False
        self._database.writes += 1
        for write in writes:
            self._note_lease(write)
        await self._pass(writes, landed=True)
        return True

    async def renew(self, renewal: Renewal) -> bool:
        if not self.alive:
            await self._hang()
        return await super().renew(renewal)

    async def operation(self, id: str) -> OperationRow | None:
        last_read.set(id)
        return await super().operation(id)

    async def due(self, server: str, limit: int) -> list[OperationRow]:
        _in_worker.set(True)
        if self.standby or not self.alive:
            return []
        return await super().due(server, limit)

    async def close(self) -> None:
        self.alive = False
        self.unwinding.set()
        if self in self._database.stores:
            self._database.stores.remove(self)

    async def _pass(self, writes: Writes, *, landed: bool) -> None:
        if self.alive and self.observer is not None:
            await self.observer(writes, landed)
        if not self.alive:
            await self._hang()

    async def _hang(self) -> NoReturn:
        await self.unwinding.wait()
        raise asyncio.CancelledError

    def _note_lease(self, write: Write | OperationWrite) -> None:
        if isinstance(write, OperationWrite):
            renewal = Renewal(write.id, write.holder or "", write.lease)
        else:
            renewal = Renewal(write.key, write.version, write.lease, write.ttl or KEEP)
        if write.lease > 0:
            self._database.leases[renewal.key] = TakenLease(self, renewal, _in_worker.get())
        elif write.lease != KEEP:
            self._database.leases.pop(renewal.key, None)
