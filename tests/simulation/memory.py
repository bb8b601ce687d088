"""A store in memory, for simulations. It has no threads, its clock is `time.time`, and it does nothing at random."""

import asyncio
import operator
import time
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

from nonstick._store.audit import AuditRow
from nonstick._store.base import COUNTED, EVENT_TTL, INLINE_BYTES, SWEEP_ROWS, Store
from nonstick._store.errors import RejectedError
from nonstick._store.groups import FULL, STALE, WRITTEN, limit_of
from nonstick._store.rows import (
    ABSENT,
    KEEP,
    Approvals,
    HistoryEntry,
    OperationRow,
    OperationWrite,
    Row,
    StatusCount,
    Write,
)

POLL = 0.5


@dataclass(slots=True)
class StoredValue:
    value: bytes
    version: int
    expires: float  # like every time here, infinite for never
    lease: float
    tag: str | None


@dataclass(slots=True)
class StoredEntry:
    operation: str
    position: int
    at: float
    type: str
    facts: bytes
    value: bytes | None
    tag: str | None
    value_expires: float

    def read(self):
        value = self.value
        if value is not None and len(value) > INLINE_BYTES:
            value = None
        return HistoryEntry(self.operation, self.position, self.at, self.type, self.facts, value)


@dataclass(slots=True)
class StoredOperation:
    id: str
    version: int = ABSENT
    kind: str = ""
    server: str = ""
    tool: str = ""
    owner: str = ""
    caller: str = ""
    status: str = ""
    lapsed_status: str = ""
    holder: str | None = None
    start: int = -1
    length: int = 0
    task: bytes | None = None
    approvals: Approvals | None = None
    queued: bool = False
    lease: float = 0
    wake: float = inf
    expires: float = inf
    created: float = 0
    updated: float = 0
    history: dict[int, StoredEntry] = field(default_factory=dict)

    def read(self, now):
        status = self.status
        if self.holder is not None and self.lease <= now:
            status = self.lapsed_status
        names = (self.kind, self.server, self.tool, self.owner, self.caller)
        rest = (self.start, self.length, self.task, self.created, self.updated, now)
        return OperationRow(self.id, self.version, *names, status, self.holder, self.lease - now, *rest)

    def awaits(self, approver):
        """Whether it has an approval for this approver, or with None for any."""
        if self.approvals is None or approver is None:
            return self.approvals is not None
        own = self.caller == approver.subject and self.approvals.issuer in (None, approver.issuer)
        return not own and not approver.scopes.isdisjoint(self.approvals.scopes)


def _expiry(now, ttl, stored=inf):
    if ttl is None:
        return inf
    return stored if ttl == KEEP else now + ttl


def _lease(now, seconds, stored=0):
    if seconds == KEEP:
        return stored
    return now + seconds if seconds > 0 else 0


class Database:
    """What the replicas share."""

    def __init__(self):
        self.values: dict[str, StoredValue] = {}
        self.operations: dict[str, StoredOperation] = {}
        self.tagged: dict[str, str] = {}  # the operation whose entries carry a tag
        self.notifications: list[tuple[int, str, float]] = []
        self.audit: dict[str, AuditRow] = {}
        self.listeners: list[asyncio.Event] = []

    def live(self, key, now):
        row = self.values.get(key)
        return row if row is not None and row.expires > now else None

    def entries(self, id):
        """An operation's entries by position."""
        row = self.operations.get(id)
        return {} if row is None else row.history

    def write(self, group, now):
        if not all(self._is_current(write, now) for write in group):
            return STALE
        if any(self._is_full(write, group[:n], now) for n, write in enumerate(group)):
            return FULL
        if any(self._overwrites_history(write) for write in group):
            return RejectedError("an entry's position is taken")
        for write in group:
            if isinstance(write, Write):
                self._put_value(write, now)
            else:
                self._put_operation(write, now)
        return WRITTEN

    def renew(self, renewal, now):
        if isinstance(renewal.token, str):
            row = self.operations.get(renewal.key)
            if row is None or row.holder != renewal.token:
                return False
        else:
            row = self.live(renewal.key, now)
            if row is None or row.version != renewal.token:
                return False
            row.expires = _expiry(now, renewal.ttl, row.expires)
        row.lease = _lease(now, renewal.lease, row.lease)
        return True

    def append_audit(self, rows):
        for row in rows:
            self.audit.setdefault(row.id, row)

    def sweep(self, now):
        old = sum(at < now - EVENT_TTL for _, _, at in self.notifications)
        del self.notifications[: max(old - 1, 0)]
        count = 0
        for table in (self.values, self.operations, self.audit):
            for key in [key for key, row in table.items() if row.expires <= now][:SWEEP_ROWS]:
                del table[key]
                count += 1
        entries = (entry for row in self.operations.values() for entry in row.history.values())
        for entry in [each for each in entries if each.value is not None and each.value_expires <= now][:SWEEP_ROWS]:
            entry.value = None
            count += 1
        return count

    def _is_current(self, write, now):
        if isinstance(write, OperationWrite):
            row = self.operations.get(write.id)
        elif write.value is None:
            return write.key in self.values and self.values[write.key].version == write.expect
        else:
            row = self.live(write.key, now)
        return write.expect == (ABSENT if row is None else row.version)

    def _is_full(self, write, earlier, now):
        """Whether a limit is reached, once the `earlier` writes of the group are made."""
        if limit_of(write) is None:
            return False
        if isinstance(write, Write):
            counted = {key: row.tag == write.tag and row.expires > now for key, row in self.values.items()}
            for each in earlier:
                if isinstance(each, Write):
                    counted[each.key] = each.tag == write.tag and each.value is not None
        else:
            rows = [*self.operations.values(), *(each for each in earlier if isinstance(each, OperationWrite))]
            counted = {row.id: row.queued and row.server == write.server and row.id != write.id for row in rows}
        return sum(counted.values()) >= write.limit

    def _overwrites_history(self, write):
        if isinstance(write, Write):
            return False
        history = self.entries(write.id)
        return any(position in history for position in range(write.length - len(write.entries), write.length))

    def _put_value(self, write, now):
        if write.value is None:
            del self.values[write.key]
            return
        old = self.live(write.key, now) or StoredValue(b"", ABSENT, inf, 0, None)
        expires, lease = _expiry(now, write.ttl, old.expires), _lease(now, write.lease, old.lease)
        self.values[write.key] = StoredValue(write.value, write.version, expires, lease, write.tag)

    def _put_operation(self, write, now):
        if write.expect == ABSENT:
            self.operations[write.id] = StoredOperation(write.id)
        row = self.operations[write.id]
        if row.start != write.start:
            row.created = now
        row.version, row.kind, row.server, row.tool = write.version, write.kind, write.server, write.tool
        row.owner, row.caller, row.holder = write.owner, write.caller, write.holder
        row.status, row.lapsed_status = write.status, write.lapsed_status
        row.start, row.length, row.task, row.queued = write.start, write.length, write.task, write.queued
        row.lease = 0 if write.holder is None else _lease(now, write.lease, row.lease)
        row.expires = _expiry(now, write.ttl, row.expires)
        row.updated, row.approvals = now, write.approvals
        self.append_audit(write.audit)
        if write.wake is None:
            row.wake = inf
        else:
            row.wake = 0 if write.wake == 0 else now + write.wake
        self._put_history(row.history, write, now)

    def _put_history(self, history, write, now):
        for position in write.erase:
            if position in history:
                history[position].value = None
        if write.trim is not None:
            for entry in list(history.values()):
                if entry.position < write.start and entry.at <= now - write.trim:
                    del history[entry.position]
        for position, new in enumerate(write.entries, write.length - len(write.entries)):
            expires = inf if new.value_ttl is None else now + new.value_ttl
            history[position] = StoredEntry(write.id, position, now, new.type, new.facts, new.value, new.tag, expires)
            if new.tag is not None:
                self.tagged[new.tag] = write.id


class MemoryStore(Store):
    """One replica's connection to a `Database`."""

    def __init__(self, database):
        super().__init__()
        self.database = database
        self._woken = asyncio.Event()
        database.listeners.append(self._woken)

    async def _get(self, wanted):
        now = time.time()
        return [self._row(key, now) for key, _ in wanted]

    def _row(self, key, now):
        row = self.database.live(key, now)
        if row is None:
            return None
        return Row(row.value, row.version, None if row.expires == inf else row.expires - now, row.lease - now)

    async def _value(self, wanted):
        entries = [self.database.entries(id).get(position) for (id, position), _ in wanted]
        return [entry and entry.value for entry in entries]

    async def _operation(self, ids):
        now = time.time()
        return [row and row.read(now) for row in map(self.database.operations.get, ids)]

    async def _history(self, spans):
        return [
            [entry.read() for position, entry in sorted(self.database.entries(id).items()) if start <= position < stop]
            for id, start, stop in spans
        ]

    async def _find(self, tags):
        return [self._last_with(tag) for tag in tags]

    def _last_with(self, tag):
        history = self.database.entries(self.database.tagged.get(tag))
        positions = [position for position, entry in history.items() if entry.tag == tag]
        return history[max(positions)].read() if positions else None

    async def _write(self, groups):
        now = time.time()
        return [self.database.write(group, now) for group in groups]

    async def _renew(self, renewals):
        now = time.time()
        return [self.database.renew(renewal, now) for renewal in renewals]

    async def _publish(self, topics):
        for position, topic in enumerate(topics, self._head() + 1):
            self.database.notifications.append((position, topic, time.time()))
        for listener in self.database.listeners:
            listener.set()
        return [None] * len(topics)

    async def due(self, server, limit):
        now = time.time()
        rows = self.database.operations.values()
        due = [row for row in rows if row.server == server and row.wake <= now and row.lease <= now]
        return [row.read(now) for row in sorted(due, key=lambda row: (row.wake, row.id))[:limit]]

    async def _backlog(self, server, limit, tools, ids):
        turns, found = {}, []
        for row in await MemoryStore.due(self, server, None):
            if row.tool not in tools and row.id not in ids:
                line = row.caller, self.database.operations[row.id].status
                turns[line] = turns.get(line, 0) + 1
                found.append((turns[line], len(found), row.id))
        return [id for _, _, id in sorted(found)[:limit]]

    async def queued(self, server, caller, most):
        rows = self.database.operations.values()
        return min(sum(row.queued and (row.server, row.caller) == (server, caller) for row in rows), most)

    async def operations(self, selection):
        now = time.time()
        live = [row for row in self.database.operations.values() if row.expires > now]
        live = [row for row in live if selection.caller in (None, row.caller)]
        rows = [row.read(now) for row in live if not selection.approvals or row.awaits(selection.approver)]
        for name in ("status", "kind", "server", "tool"):
            if (wanted := getattr(selection, name)) is not None:
                rows = [row for row in rows if getattr(row, name) == wanted]
        later = operator.lt if selection.newest_first else operator.gt
        rows = [row for row in rows if later((row.created, row.id), selection.cursor)]
        return sorted(rows, key=lambda row: (row.created, row.id), reverse=selection.newest_first)[: selection.limit]

    async def counts(self, server, approver=None):
        now, times = time.time(), {}
        for row in self.database.operations.values():
            if row.expires > now and server in (None, row.server):
                if (status := row.read(now).status) in COUNTED:
                    times.setdefault(status, []).append(max(row.updated, row.lease if row.lease <= now else 0))
                if row.awaits(approver):
                    times.setdefault("approvals", []).append(row.updated)
        return {name: StatusCount(len(each), now - min(each)) for name, each in times.items()}

    async def append_audit(self, rows):
        self.database.append_audit(rows)

    async def _audit_page(self, column, selection):
        return self._audit_rows(selection)[: selection.limit]

    async def _audit_names(self, column, text, selection):
        newest = {getattr(row, column): row.id for row in reversed(self._audit_rows(selection))}
        return [(id, name) for name, id in newest.items() if name is not None and text.lower() in name.lower()]

    def _audit_rows(self, selection):
        rows = [row for row in self.database.audit.values() if selection.start <= row.id < selection.stop]
        return sorted((row for row in rows if selection.filters.items() <= row._asdict().items()), reverse=True)

    async def unfinished(self, tag):
        rows = [row for row in self.database.operations.values() if row.status not in ("done", "failed", "abandoned")]
        return [row.id for row in rows if any(entry.tag == tag for entry in row.history.values())]

    async def scan(self, tag, limit):
        now = time.time()
        rows = self.database.values.items()
        free = [(row.expires, key) for key, row in rows if row.tag == tag and row.lease <= now < row.expires]
        return [key for _, key in sorted(free)[:limit]]

    async def head(self):
        return self._head()

    def _head(self):
        return self.database.notifications[-1][0] if self.database.notifications else 0

    async def notifications(self, after, limit):
        return [(position, topic) for position, topic, _ in self.database.notifications if position > after][:limit]

    async def pause(self):
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL):
                await self._woken.wait()
        self._woken.clear()

    async def sweep(self):
        return self.database.sweep(time.time())

    async def close(self):
        if self._woken in self.database.listeners:
            self.database.listeners.remove(self._woken)
