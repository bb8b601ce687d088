"""The embedded store: one SQLite file that the processes of a machine share."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from .base import (
    ABSENT,
    EVENT_TTL,
    FORMAT,
    FULL,
    KEEP,
    STALE,
    SWEEP_ROWS,
    TIMEOUT,
    WRITTEN,
    Row,
    Store,
    StoreError,
    Write,
    check_format,
)

T = TypeVar("T")

_POLL = 0.02
_LIVE = "(expires IS NULL OR expires > :now)"
# Entry n takes a store from format n to format n + 1.
_MIGRATIONS = [
    [
        """CREATE TABLE nonstick_rows (
            key TEXT PRIMARY KEY, version INTEGER NOT NULL, value BLOB NOT NULL, expires REAL, lease REAL NOT NULL,
            tag TEXT, parent TEXT REFERENCES nonstick_rows (key) ON DELETE CASCADE)""",
        "CREATE INDEX nonstick_rows_expires ON nonstick_rows (expires) WHERE expires IS NOT NULL",
        "CREATE INDEX nonstick_rows_tag ON nonstick_rows (tag, expires) WHERE tag IS NOT NULL",
        "CREATE INDEX nonstick_rows_parent ON nonstick_rows (parent) WHERE parent IS NOT NULL",
        "CREATE TABLE nonstick_events (position INTEGER PRIMARY KEY, topic TEXT NOT NULL, at REAL NOT NULL)",
    ],
]


class SQLiteStore(Store):
    def __init__(self, path: Path) -> None:
        super().__init__()
        # Reads have their own thread, so that they go on while a write waits for another process.
        self._reader = _Connection(path)
        self._writer = _Connection(path)

    async def _get(self, keys: Sequence[str]) -> Sequence[Row | None]:
        rows = await self._reader.fetch(
            f"SELECT key, value, version, expires - :now, lease - :now FROM nonstick_rows "
            f"WHERE key IN ({','.join(f':{n}' for n in range(len(keys)))}) AND {_LIVE}",
            **{str(n): key for n, key in enumerate(keys)},
        )
        found = {row[0]: Row(*row[1:]) for row in rows}
        return [found.get(key) for key in keys]

    async def _write(self, groups: Sequence[Sequence[Write]]) -> Sequence[int]:
        return await self._writer.transact(lambda db, now: [_apply_group(db, now, group) for group in groups])

    async def _publish(self, topics: Sequence[str]) -> Sequence[None]:
        insert = "INSERT INTO nonstick_events (topic, at) VALUES (?, ?)"
        await self._writer.transact(lambda db, now: db.executemany(insert, [(topic, now) for topic in topics]).close())
        return [None] * len(topics)

    async def scan(self, tag: str, limit: int) -> list[str]:
        query = (
            f"SELECT key FROM nonstick_rows WHERE tag = :tag AND lease <= :now AND {_LIVE} ORDER BY expires LIMIT :n"
        )
        return [key for (key,) in await self._reader.fetch(query, tag=tag, n=limit)]

    async def head(self) -> int:
        return int((await self._reader.fetch("SELECT coalesce(max(position), 0) FROM nonstick_events"))[0][0])

    async def events(self, after: int, limit: int) -> list[tuple[int, str]]:
        query = "SELECT position, topic FROM nonstick_events WHERE position > :after ORDER BY position LIMIT :n"
        return await self._reader.fetch(query, after=after, n=limit)

    async def pause(self) -> None:
        await asyncio.sleep(_POLL)

    async def sweep(self) -> int:
        def delete(db: sqlite3.Connection, now: float) -> int:
            db.execute(
                "DELETE FROM nonstick_events WHERE position < (SELECT max(position) FROM nonstick_events WHERE at < ?)",
                [now - EVENT_TTL],
            )
            return db.execute(
                "DELETE FROM nonstick_rows WHERE rowid IN (SELECT rowid FROM nonstick_rows WHERE expires <= ? LIMIT ?)",
                [now, SWEEP_ROWS],
            ).rowcount

        return await self._writer.transact(delete)

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()


def _apply_group(db: sqlite3.Connection, now: float, group: Sequence[Write]) -> int:
    if len(group) == 1:
        return _apply(db, now, group[0])
    db.execute("SAVEPOINT together")
    outcome = next((outcome for write in group if (outcome := _apply(db, now, write)) != WRITTEN), WRITTEN)
    if outcome != WRITTEN:
        db.execute("ROLLBACK TO together")
    db.execute("RELEASE together")
    return outcome


def _apply(db: sqlite3.Connection, now: float, write: Write) -> int:
    values = {
        "now": now,
        "key": write.key,
        "expect": write.expect,
        "version": write.version,
        "value": write.value,
        "expires": None if write.ttl is None else now + write.ttl,
        "lease": now + write.lease if write.lease > 0 else 0,
        "tag": write.tag,
        "parent": write.parent,
    }
    assign = "version = :version, value = :value, lease = :lease, tag = :tag"
    if write.ttl != KEEP:
        assign += ", expires = :expires"
    if write.value is None:
        statement = "DELETE FROM nonstick_rows WHERE key = :key AND version = :expect"
    elif write.expect != ABSENT:
        statement = f"UPDATE nonstick_rows SET {assign} WHERE key = :key AND version = :expect AND {_LIVE}"
    else:
        count = f"SELECT count(*) FROM nonstick_rows WHERE tag = :tag AND {_LIVE}"
        if write.limit is not None and db.execute(count, values).fetchone()[0] >= write.limit:
            return FULL
        statement = (
            "INSERT INTO nonstick_rows SELECT :key, :version, :value, :expires, :lease, :tag, :parent "
            "WHERE :parent IS NULL OR EXISTS (SELECT 1 FROM nonstick_rows WHERE key = :parent) "
            f"ON CONFLICT (key) DO UPDATE SET {assign} WHERE expires <= :now"
        )
    return WRITTEN if db.execute(statement, values).rowcount else STALE


class _Connection:
    """A connection that lives on a thread of its own, and is opened again after any failure."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "nonstick-sqlite")
        self._db: sqlite3.Connection | None = None

    async def fetch(self, query: str, **values: object) -> list[Any]:
        return await self._run(lambda db: db.execute(query, values | {"now": time.time()}).fetchall())

    async def transact(self, work: Callable[[sqlite3.Connection, float], T]) -> T:
        def commit(db: sqlite3.Connection) -> T:
            with _transaction(db):
                return work(db, time.time())

        return await self._run(commit)

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def guarded() -> T:
            try:
                if self._db is None:
                    self._db = _connect(self._path)
                return work(self._db)
            except (sqlite3.Error, OSError) as error:
                self._disconnect()
                raise StoreError(f"SQLite file {self._path}: {error}") from error

        return await asyncio.get_running_loop().run_in_executor(self._thread, guarded)

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            db.close()


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Only a new file is touched: closing a descriptor would drop this process's locks on an open one.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    db = sqlite3.connect(path, timeout=TIMEOUT, isolation_level=None)
    try:
        # SQLite does not wait for the lock that this switch needs, and replicas may start together.
        _patiently(db, "PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA foreign_keys = ON")
        if _format(db) < FORMAT:
            with _transaction(db):
                db.execute("CREATE TABLE IF NOT EXISTS nonstick_format (version INTEGER PRIMARY KEY)")
                for version in range(_format(db), FORMAT):
                    for statement in _MIGRATIONS[version]:
                        db.execute(statement)
                    db.execute("INSERT INTO nonstick_format VALUES (?)", [version + 1])
    except BaseException:
        db.close()
        raise
    return db


def _format(db: sqlite3.Connection) -> int:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'nonstick_format'").fetchall():
        return 0
    found: int = db.execute("SELECT coalesce(max(version), 0) FROM nonstick_format").fetchall()[0][0]
    check_format(found)
    return found


def _patiently(db: sqlite3.Connection, statement: str) -> None:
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
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
