"""One connection to a SQLite file, off the event loop."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from .base import TIMEOUT, log_new_store
from .errors import RejectedError, StoreError
from .sqlite_files import SQLiteFiles
from .sqlite_schema import migrate

T = TypeVar("T")

REJECTIONS = (sqlite3.IntegrityError, sqlite3.DataError, UnicodeEncodeError, OverflowError)


class SQLiteConnection:
    """It lives on a thread of its own, and is opened again after any failure, unless its files are lost."""

    def __init__(self, files: SQLiteFiles) -> None:
        self._files = files
        self._thread = ThreadPoolExecutor(1, "nonstick-sqlite")
        self._db: sqlite3.Connection | None = None
        files.on_lost.append(self._release_soon)

    async def fetch(self, query: str, **values: object) -> list[Any]:
        return await self._run(lambda db: db.execute(query, values | {"now": time.time()}).fetchall())

    async def read(self, work: Callable[[sqlite3.Connection, float], T]) -> T:
        """Do work that sees the store as it was at one moment."""
        return await self._transact("BEGIN", work)

    async def write(self, work: Callable[[sqlite3.Connection, float], T]) -> T:
        return await self._transact("BEGIN IMMEDIATE", work)

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)

    async def _transact(self, begin: str, work: Callable[[sqlite3.Connection, float], T]) -> T:
        def commit(db: sqlite3.Connection) -> T:
            with _transaction(db, begin):
                return work(db, time.time())

        return await self._run(commit)

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        files = self._files

        def guarded() -> T:
            try:
                if self._db is None:
                    files.prepare()
                    self._db = _connect(files.path)
                    files.connected()
                files.check()
                changes = self._db.total_changes
                result = work(self._db)
                if self._db.total_changes != changes:  # an effect may follow only a commit that others can see
                    files.check()
                return result
            except REJECTIONS as error:
                raise RejectedError(f"SQLite file {files.path} rejected a request: {type(error).__name__}") from None
            except (sqlite3.Error, OSError) as error:
                self._disconnect()
                raise StoreError(f"SQLite file {files.path}: {error}") from error

        return await asyncio.get_running_loop().run_in_executor(self._thread, guarded)

    def _release_soon(self) -> None:
        with suppress(RuntimeError):  # it has been closed
            self._thread.submit(self._disconnect)

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db is None:
            return
        with closing(db):
            # While it is still connected, a log that is missing is one that was lost.
            with suppress(StoreError, OSError):
                self._files.check()
            self._files.disconnecting()
            # The commits in a lost log can still be saved, unless another process may have taken over.
            with suppress(sqlite3.Error, OSError):
                if self._files.lost is not None and not self._files.any_replaced():
                    db.execute("PRAGMA wal_checkpoint(FULL)")


def _connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=TIMEOUT, isolation_level=None)
    try:
        # On macOS, a plain fsync leaves a commit in the drive's cache. Other systems ignore this.
        db.execute("PRAGMA fullfsync = ON")
        # SQLite does not wait for the lock that this switch needs, and replicas may start together.
        _retry_while_busy(db, "PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        if not migrate(db):
            log_new_store(f"the SQLite file {path}")
    except BaseException:
        db.close()
        raise
    return db


def _retry_while_busy(db: sqlite3.Connection, statement: str) -> None:
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            db.execute(statement).fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


@contextmanager
def _transaction(db: sqlite3.Connection, begin: str) -> Iterator[None]:
    db.execute(begin)
    with db:
        yield
