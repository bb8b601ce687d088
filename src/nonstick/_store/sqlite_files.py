"""A SQLite store's three files, and whether their names still lead to them.

SQLite goes on committing to a file that has been deleted, renamed or replaced. A process that came later would not see
those commits, and would repeat the steps that they record.
"""

import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from .base import TIMEOUT
from .errors import StoreError, StoreLostError

_FileId = tuple[int, int]  # its device and inode


class SQLiteFiles:
    """Shared by a store's connections, each on its own thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lost: str | None = None  # why. It stays so, since what the store held may be gone
        self.on_lost: list[Callable[[], None]] = []
        self._lock = threading.RLock()
        self._connections = 0
        self._database: dict[str, _FileId | None] = {}
        self._logs: dict[str, _FileId | None] = {}  # known only while connected: the last to close deletes them

    def prepare(self) -> None:
        """Before a connection is opened."""
        with self._lock:
            self.check()
            if not self._database:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # Only a new file is touched: closing a descriptor would drop this process's locks on an open one.
                with suppress(FileExistsError):
                    self.path.touch(mode=0o600, exist_ok=False)
                self._database = {str(self.path): _file_id(str(self.path))}
            if not self._connections:
                self._await_former_users()

    def connected(self) -> None:
        with self._lock:
            if not self._connections:
                self._logs = {name: _file_id(name) for name in self._log_names()}
            self._connections += 1

    def disconnecting(self) -> None:
        with self._lock:
            self._connections -= 1
            if not self._connections and self.lost is None:
                self._logs = {}

    def check(self) -> None:
        """Raise `StoreLostError` unless another process would find the files that this one has."""
        if self.lost is None:
            for name, known in (self._database | self._logs).items():
                if (found := _file_id(name)) is None or found != known:
                    self._lose(name, "deleted or renamed" if found is None else "replaced")
                    break
        if self.lost is not None:
            raise StoreLostError(self.lost)

    def any_replaced(self) -> bool:
        return any(_file_id(name) not in (None, known) for name, known in (self._database | self._logs).items())

    def _lose(self, name: str, how: str) -> None:
        self.lost = (
            f"SQLite file {name} was {how} while this process had it open. Stop every process that uses the store, "
            "put the file back if you can, and start them again"
        )
        for release in self.on_lost:
            release()

    def _log_names(self) -> list[str]:
        return [os.path.realpath(self.path) + suffix for suffix in ("-wal", "-shm")]

    def _await_former_users(self) -> None:
        """A process that has the database open with a deleted log holds commits that nobody else can see.

        It will notice, copy them into the database and let go. Until then, a new log would fork the store.
        """
        wal, shm = self._log_names()
        deadline = time.monotonic() + TIMEOUT
        while not (self.path.stat().st_size and os.path.exists(wal) and os.path.exists(shm)):
            if self._is_unused(shm):
                return
            if time.monotonic() > deadline:
                raise StoreError(
                    f"SQLite file {self.path} is locked by a process whose -wal or -shm file is missing. "
                    "Stop that process with SIGTERM, so that it saves what it has"
                )
            time.sleep(random.uniform(0.002, 0.02))

    def _is_unused(self, shm: str) -> bool:
        with closing(sqlite3.connect(self.path, timeout=0, isolation_level=None)) as db:
            try:
                db.execute("PRAGMA locking_mode = EXCLUSIVE")
                db.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                return error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY  # opening it will report any other
            if not self.path.stat().st_size:  # SQLite discards a deleted database's log, but would share its index
                Path(shm).unlink(missing_ok=True)
        return True


def _file_id(name: str) -> _FileId | None:
    try:
        found = os.stat(name)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino
