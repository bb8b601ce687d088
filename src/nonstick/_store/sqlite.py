"""The embedded store: one SQLite file that the processes of a machine share."""

import asyncio
import json
from collections.abc import Sequence
from pathlib import Path

from . import sqlite_audit
from . import sqlite_reads as reads
from . import sqlite_writes as writes
from .audit import AuditRow, AuditSelection
from .base import BACKLOG, NEWEST, QUEUED, UNFINISHED, Place, Span, Store
from .batch import SHORT_BYTES
from .groups import Group
from .rows import Approver, HistoryEntry, OperationRow, Renewal, Row, Selection, StatusCount
from .sqlite_connection import SQLiteConnection
from .sqlite_files import SQLiteFiles

_POLL = 0.02


class SQLiteStore(Store):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._files = SQLiteFiles(path)
        # Reads go on while a write waits for another process, and short ones while a listing or a long value is read.
        self._reader = SQLiteConnection(self._files)
        self._slow_reader = SQLiteConnection(self._files)
        # Each lane has one batch at a time on this thread, so none waits for more than one of each of the others.
        self._writer = SQLiteConnection(self._files)

    @property
    def lost(self) -> bool:
        return self._files.lost is not None

    async def _get(self, wanted: Sequence[tuple[str, int]]) -> Sequence[Row | int | None]:
        return await self._reader_for(wanted).read(lambda db, now: reads.rows(db, now, wanted))

    async def _value(self, wanted: Sequence[tuple[Place, int]]) -> Sequence[bytes | int | None]:
        return await self._reader_for(wanted).read(lambda db, _: [reads.value(db, *each) for each in wanted])

    def _reader_for(self, wanted: Sequence[tuple[object, int]]) -> SQLiteConnection:
        if any(room > SHORT_BYTES for _, room in wanted):
            return self._slow_reader
        return self._reader

    async def _operation(self, ids: Sequence[str]) -> Sequence[OperationRow | None]:
        return await self._reader.read(lambda db, now: reads.operations(db, now, ids))

    async def _history(self, spans: Sequence[Span]) -> Sequence[list[HistoryEntry]]:
        return await self._reader.read(lambda db, _: [reads.history(db, span) for span in spans])

    async def _find(self, tags: Sequence[str]) -> Sequence[HistoryEntry | None]:
        return await self._reader.read(lambda db, _: [reads.find(db, tag) for tag in tags])

    async def _write(self, groups: Sequence[Group]) -> Sequence[int]:
        return await self._writer.write(lambda db, now: writes.write(db, now, groups))

    async def _renew(self, renewals: Sequence[Renewal]) -> Sequence[bool]:
        return await self._writer.write(lambda db, now: [writes.renew(db, now, renewal) for renewal in renewals])

    async def _publish(self, topics: Sequence[str]) -> Sequence[None]:
        insert = "INSERT INTO nonstick_notifications (topic, at) VALUES (?, ?)"
        await self._writer.write(lambda db, now: db.executemany(insert, [(topic, now) for topic in topics]).close())
        return [None] * len(topics)

    async def due(self, server: str, limit: int) -> list[OperationRow]:
        return await self._reader.read(lambda db, now: reads.due(db, now, server, limit))

    async def _backlog(self, server: str, limit: int, tools: Sequence[str], ids: Sequence[str]) -> list[str]:
        wanted = """server = :server AND wake <= :now AND lease <= :now
            AND tool NOT IN (SELECT value FROM json_each(:tools)) AND id NOT IN (SELECT value FROM json_each(:ids))"""
        values = {"server": server, "limit": limit, "tools": json.dumps(tools), "ids": json.dumps(ids)}
        return [id for (id,) in await self._slow_reader.fetch(BACKLOG.format(wanted, ":limit"), **values)]

    async def queued(self, server: str, caller: str, most: int) -> int:
        query = QUEUED.format("INDEXED BY nonstick_operations_queued", ":server", ":caller", ":most")
        return int((await self._slow_reader.fetch(query, server=server, caller=caller, most=most))[0][0])

    async def operations(self, selection: Selection) -> list[OperationRow]:
        return await self._slow_reader.read(lambda db, now: reads.select(db, now, selection))

    async def counts(self, server: str | None, approver: Approver | None = None) -> dict[str, StatusCount]:
        return await self._slow_reader.read(lambda db, now: reads.counts(db, now, server, approver))

    async def append_audit(self, rows: Sequence[AuditRow]) -> None:
        await self._writer.write(lambda db, _: sqlite_audit.append(db, rows))

    async def _audit_page(self, column: str, selection: AuditSelection) -> list[AuditRow]:
        return await self._slow_reader.read(lambda db, _: sqlite_audit.page(db, column, selection))

    async def _audit_names(self, column: str, text: str, selection: AuditSelection) -> Sequence[tuple[str, str]]:
        return await self._slow_reader.read(lambda db, _: sqlite_audit.names(db, column, text, selection))

    async def newest(self, tag: str) -> str | None:
        return next((id for (id,) in await self._reader.fetch(NEWEST.format(":tag"), tag=tag)), None)

    async def unfinished(self, tag: str) -> list[str]:
        return [id for (id,) in await self._reader.fetch(UNFINISHED.format(":tag"), tag=tag)]

    async def scan(self, tag: str, limit: int) -> list[str]:
        query = f"""SELECT key FROM nonstick_values WHERE tag = :tag AND lease <= :now AND {reads.LIVE}
            ORDER BY expires NULLS LAST LIMIT :n"""
        return [key for (key,) in await self._reader.fetch(query, tag=tag, n=limit)]

    async def head(self) -> int:
        return int((await self._reader.fetch("SELECT coalesce(max(position), 0) FROM nonstick_notifications"))[0][0])

    async def notifications(self, after: int, limit: int) -> list[tuple[int, str]]:
        query = "SELECT position, topic FROM nonstick_notifications WHERE position > :after ORDER BY position LIMIT :n"
        return await self._reader.fetch(query, after=after, n=limit)

    async def pause(self) -> None:
        await asyncio.sleep(_POLL)

    async def sweep(self) -> int:
        await self._writer.write(writes.sweep_notifications)
        parts = (writes.sweep_values, writes.sweep_operations, writes.sweep_history, sqlite_audit.sweep)
        return sum([await self._writer.write(part) for part in parts])

    async def close(self) -> None:
        for connection in (self._reader, self._slow_reader, self._writer):
            await connection.close()
