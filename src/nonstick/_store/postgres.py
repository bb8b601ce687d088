"""The store for many machines.

Each batch of writes is a single statement, so it takes one round trip, and a replica that freezes holds no lock.
`LISTEN` only wakes the reader of the notifications, which also polls.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import compress
from operator import attrgetter
from typing import Any

import msgspec

from .audit import FILTERS, AuditRow, AuditSelection
from .base import (
    BACKLOG,
    ENTRY_BYTES,
    EVENT_TTL,
    INLINE_BYTES,
    NEWEST,
    QUEUED,
    SWEEP_BYTES,
    SWEEP_ROWS,
    UNFINISHED,
    Place,
    Span,
    Store,
)
from .batch import BATCH_BYTES
from .groups import STALE, WRITTEN, Group, is_simple, limit_of, values_of
from .postgres_connections import ConnectionPool, Listener
from .postgres_hosts import Hosts
from .postgres_url import parse_url
from .rows import Approver, HistoryEntry, OperationRow, OperationWrite, Renewal, Row, Selection, StatusCount, Write

_POLL = 0.5
_CONNECTIONS = 8
_BYTES_A_SECOND = 2 * 2**20  # a request has one more second for each of these
_LISTING_EXTRA = 12  # seconds: a filter on kind, tool or caller may pass over many rows

_columns_of = attrgetter(
    *("id", "expect", "version", "kind", "server", "tool", "owner", "caller", "status", "lapsed_status", "start"),
    *("length", "holder", "lease", "wake", "ttl", "task", "queued", "limit", "trim"),
)


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        super().__init__()
        hosts = Hosts(parse_url(url))
        self._pool = ConnectionPool(hosts, _CONNECTIONS)
        self._renewer = ConnectionPool(hosts, 1)
        self._woken = asyncio.Event()
        self._listener = Listener(hosts, "nonstick_notifications", self._woken.set)

    async def _get(self, wanted: Sequence[tuple[str, int]]) -> Sequence[Row | int | None]:
        keys, rooms = _columns(wanted)
        found: list[Row | int | None] = [None] * len(wanted)
        for n, size, value, *rest in await self._fetch("SELECT * FROM nonstick_get($1, $2)", sum(rooms), keys, rooms):
            found[n - 1] = size if value is None else Row(value, *rest)
        return found

    async def _value(self, wanted: Sequence[tuple[Place, int]]) -> Sequence[bytes | int | None]:
        ids, positions, rooms = _columns((*place, room) for place, room in wanted)
        query = "SELECT * FROM nonstick_value($1, $2, $3)"
        found: list[bytes | int | None] = [None] * len(wanted)
        for n, size, value in await self._fetch(query, sum(rooms), ids, positions, rooms):
            found[n - 1] = size if value is None else value
        return found

    async def _operation(self, ids: Sequence[str]) -> Sequence[OperationRow | None]:
        rows = await self._pool.fetch("SELECT * FROM nonstick_operation($1)", list(ids))
        found = {row[0]: OperationRow(*row) for row in rows}
        return [found.get(id) for id in ids]

    async def _history(self, spans: Sequence[Span]) -> Sequence[list[HistoryEntry]]:
        query = """SELECT n, entry.*
            FROM unnest($1::text[], $2::bigint[], $3::bigint[]) WITH ORDINALITY AS span (id, start, stop, n),
                nonstick_entries(id, start, stop) AS entry
            ORDER BY n, position"""
        # A span may reach far beyond the last entry.
        size = min(sum(stop - start for _, start, stop in spans) * INLINE_BYTES, 16 * BATCH_BYTES)
        found: list[list[HistoryEntry]] = [[] for _ in spans]
        for n, *entry in await self._fetch(query, size, *_columns(spans)):
            found[n - 1].append(HistoryEntry(*entry))
        return found

    async def _find(self, tags: Sequence[str]) -> Sequence[HistoryEntry | None]:
        query = "SELECT tag, entry.* FROM unnest($1::text[]) AS tag, nonstick_find(tag) AS entry"
        found = {tag: HistoryEntry(*entry) for tag, *entry in await self._pool.fetch(query, list(tags))}
        return [found.get(tag) for tag in tags]

    async def _write(self, groups: Sequence[Group]) -> Sequence[int]:
        writes = [write for group in groups for write in group]
        size = sum(map(len, values_of(writes)))
        if all(map(is_simple, groups)):
            return await self._write_each(writes, size)
        return await self._write_groups(groups, size)

    async def _write_each(self, writes: Sequence[Write | OperationWrite], size: int) -> list[int]:
        values, operations = _by_table(writes)
        in_order: Group = [*sorted(values, key=attrgetter("key")), *sorted(operations, key=attrgetter("id"))]
        rows = await self._fetch("SELECT nonstick_write_each($1, $2)", size, *_encode(in_order))
        made = set(map(id, compress(in_order, rows[0][0])))
        return [WRITTEN if id(write) in made else STALE for write in writes]

    async def _write_groups(self, groups: Sequence[Group], size: int) -> list[int]:
        values, operations = _by_table([write for group in groups for write in group])
        rows = await self._fetch(
            "SELECT nonstick_write_groups($1, $2, $3, $4, $5)",
            size,
            [_encode(group) for group in groups],
            sorted({write.key for write in values}),
            sorted({write.id for write in operations}),
            list({write.tag for write in values if limit_of(write) is not None}),
            list({write.server for write in operations if write.limit is not None}),
        )
        return list(rows[0][0])

    async def _renew(self, renewals: Sequence[Renewal]) -> Sequence[bool]:
        query = """
            SELECT CASE WHEN holder IS NULL THEN nonstick_renew_value(key, version, lease, ttl)
                ELSE nonstick_renew_operation(key, holder, lease) END
            FROM unnest($1::text[], $2::text[], $3::bigint[], $4::float8[], $5::float8[])
                WITH ORDINALITY AS renewal (key, holder, version, lease, ttl, n)
            ORDER BY n"""
        columns = _columns(map(_encode_renewal, renewals))
        return [held for (held,) in await self._renewer.fetch(query, *columns)]

    async def _publish(self, topics: Sequence[str]) -> Sequence[None]:
        await self._pool.fetch("SELECT nonstick_notify($1)", list(topics))
        return [None] * len(topics)

    async def due(self, server: str, limit: int) -> list[OperationRow]:
        rows = await self._pool.fetch("SELECT * FROM nonstick_due($1, $2)", server, limit)
        return [OperationRow(*row) for row in rows]

    async def _backlog(self, server: str, limit: int, tools: Sequence[str], ids: Sequence[str]) -> list[str]:
        now = "date_part('epoch', statement_timestamp())"
        wanted = f"""server = $1 AND wake <= {now} AND lease <= {now}
            AND tool NOT IN (SELECT unnest($2::text[])) AND id NOT IN (SELECT unnest($3::text[]))"""
        rows = await self._pool.fetch(BACKLOG.format(wanted, "$4"), server, list(tools), list(ids), limit)
        return [id for (id,) in rows]

    async def queued(self, server: str, caller: str, most: int) -> int:
        return int((await self._pool.fetch(QUEUED.format("", "$1", "$2", "$3"), server, caller, most))[0][0])

    async def operations(self, selection: Selection) -> list[OperationRow]:
        function = "nonstick_newest" if selection.newest_first else "nonstick_oldest"
        filters = (selection.status, selection.kind, selection.server, selection.tool, selection.caller)
        approvals = (selection.approvals, *_encode_approver(selection.approver))
        rows = await self._list("*", function, *filters, *selection.cursor, selection.limit, *approvals)
        return [OperationRow(*row) for row in rows]

    async def counts(self, server: str | None, approver: Approver | None = None) -> dict[str, StatusCount]:
        rows = await self._list("*", "nonstick_counts", server, *_encode_approver(approver))
        return {name: StatusCount(total, age) for name, total, age in rows}

    async def append_audit(self, rows: Sequence[AuditRow]) -> None:
        batch = msgspec.json.encode(rows)
        await self._fetch("SELECT nonstick_append_audit($1)", len(batch), batch)

    async def _audit_page(self, column: str, selection: AuditSelection) -> list[AuditRow]:
        columns = ", ".join(AuditRow._fields) + "::text"
        rows = await self._list(columns, f"nonstick_audit_by_{column}", *_encode_audit(selection))
        return [AuditRow(*row) for row in rows]

    async def _audit_names(self, column: str, text: str, selection: AuditSelection) -> Sequence[tuple[str, str]]:
        rows = await self._list("*", f"nonstick_audit_{column}s", text, *_encode_audit(selection))
        return [(newest, name) for newest, name in rows]

    async def newest(self, tag: str) -> str | None:
        return next((id for (id,) in await self._pool.fetch(NEWEST.format("$1"), tag)), None)

    async def unfinished(self, tag: str) -> list[str]:
        return [id for (id,) in await self._pool.fetch(UNFINISHED.format("$1"), tag)]

    async def scan(self, tag: str, limit: int) -> list[str]:
        return [key for (key,) in await self._pool.fetch("SELECT * FROM nonstick_scan($1, $2)", tag, limit)]

    async def head(self) -> int:
        return int((await self._pool.fetch("SELECT coalesce(max(position), 0) FROM nonstick_notifications"))[0][0])

    async def notifications(self, after: int, limit: int) -> list[tuple[int, str]]:
        query = "SELECT position, topic FROM nonstick_notifications WHERE position > $1 ORDER BY position LIMIT $2"
        return [(position, topic) for position, topic in await self._pool.fetch(query, after, limit)]

    async def pause(self) -> None:
        if await self._listener.reconnect():
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL):
                await self._woken.wait()
        self._woken.clear()

    async def sweep(self) -> int:
        await self._pool.fetch(
            "DELETE FROM nonstick_notifications WHERE position < (SELECT max(position) FROM nonstick_notifications "
            f"WHERE at < date_part('epoch', statement_timestamp()) - {EVENT_TTL})"
        )
        count = 0
        for table in ("values", "operations", "history"):
            query = f"SELECT nonstick_sweep_{table}($1, $2, $3)"
            count += (await self._fetch(query, SWEEP_BYTES, SWEEP_ROWS, SWEEP_BYTES, ENTRY_BYTES))[0][0]
        return count + int((await self._fetch("SELECT nonstick_sweep_audit($1)", SWEEP_BYTES, SWEEP_ROWS))[0][0])

    async def close(self) -> None:
        self._listener.close()
        self._pool.close()
        self._renewer.close()

    async def _list(self, columns: str, function: str, *values: object) -> Sequence[Any]:
        marks = ", ".join(f"${n}" for n in range(1, len(values) + 1))
        return await self._pool.fetch(f"SELECT {columns} FROM {function}({marks})", *values, extra=_LISTING_EXTRA)

    async def _fetch(self, query: str, size: int, *values: object) -> Sequence[Any]:
        """Run a statement that moves up to `size` bytes."""
        return await self._pool.fetch(query, *values, extra=size // _BYTES_A_SECOND)


def _columns(rows: Iterable[tuple[Any, ...]]) -> list[list[Any]]:
    return [list(column) for column in zip(*rows, strict=True)]


def _by_table(writes: Group) -> tuple[list[Write], list[OperationWrite]]:
    values = [write for write in writes if isinstance(write, Write)]
    return values, [write for write in writes if isinstance(write, OperationWrite)]


def _encode(writes: Group) -> tuple[list[object], list[object]]:
    """As the fields of a `nonstick_group`."""
    values, operations = _by_table(writes)
    return (
        [(w.key, w.expect, w.version, w.value, w.ttl, w.lease, w.tag, limit_of(w)) for w in values],
        [_encode_operation(write) for write in operations],
    )


def _encode_operation(w: OperationWrite) -> tuple[object, ...]:
    """As the fields of a `nonstick_operation_write`."""
    approvals = None if w.approvals is None else msgspec.json.encode(w.approvals)
    return *_columns_of(w), list(w.entries), list(w.erase), approvals, msgspec.json.encode(w.audit) if w.audit else None


def _encode_approver(approver: Approver | None) -> tuple[object, ...]:
    if approver is None:
        return None, None, []
    return approver.subject, approver.issuer, list(approver.scopes)


def _encode_audit(selection: AuditSelection) -> tuple[object, ...]:
    return *(getattr(selection, column) for column in FILTERS), selection.start, selection.stop, selection.limit


def _encode_renewal(renewal: Renewal) -> tuple[object, ...]:
    if isinstance(renewal.token, str):
        return renewal.key, renewal.token, None, renewal.lease, renewal.ttl
    return renewal.key, None, renewal.token, renewal.lease, renewal.ttl
