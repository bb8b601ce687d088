"""Reads one operation's record, appends the machine's decisions to it, and keeps its lease. Nothing else writes one."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat

import msgspec

from .._cluster.lease import Heartbeat
from .._protocol.errors import quoted
from .._runtime.backoff import retry_store
from .._runtime.runtime import Runtime
from .._store.audit import AuditRow
from .._store.base import StoreError
from .._store.rows import ABSENT, KEEP, OperationRow, OperationWrite, Renewal, Write, new_version
from . import events, layout, machine
from .events import Event
from .machine import Status
from .record import Record, Stored, step_names

Decision = Callable[[Record], Sequence[Event]]

_NEEDS_A_PERSON = (Status.STALLED, Status.IN_DOUBT)

log = logging.getLogger("nonstick")


class Operation:
    """One request's or worker's view of an operation. Its `token` is the fencing token with which it holds that.

    Events may be *deferred*: they are in its `record` at once, and go to the store with the next commit.
    """

    def __init__(self, runtime: Runtime, id: str) -> None:
        self.id = id
        self._sent = new_version()  # the version that its latest write would give the row. They count up from here
        self.token = f"{self._sent:016x}"
        self.record: Record | None = None  # as the store is known to have had it, with what has been deferred since
        self.written = False  # a write of its own is known to have been made
        self.overtaken = False  # somebody else's write has left no place for what was deferred
        self.progress: str | None = None  # of its task, for the next write
        self.audit: Sequence[AuditRow] = ()  # likewise: the record of the operator's action that it makes
        self._runtime = runtime
        self._stored: Record | None = None  # `record`, without what has been deferred
        self._deferred: list[Event] = []
        self._deferred_decisions: list[Decision] = []
        self._row: OperationRow | None = None
        self._version = ABSENT
        self._uncertain = False  # a write was refused, or its reply was lost
        self._skew = 0.0
        self._estimated = False  # the record has times by `now`, which a slow read or another clock may have put off
        self._lease_ends = 0.0
        self._turn = asyncio.Lock()
        self._heartbeat: Heartbeat | None = None

    @property
    def mine(self) -> bool:
        return self.record is not None and self.record.holder == self.token

    @property
    def now(self) -> float:
        """By the database's clock, once that has been read."""
        return time.time() + self._skew

    @property
    def has_deferred(self) -> bool:
        return bool(self._deferred)

    @property
    def may_defer(self) -> bool:
        """Whether nothing suggests that its next write will be refused."""
        return self.mine and not (self._uncertain or self._turn.locked() or self._lease_is_old)

    @property
    def _lease_is_old(self) -> bool:
        return self.now > self._lease_ends - self._runtime.limits.lease / 2

    async def load(self) -> bool:
        """Read the record, unless it is unchanged. True if it had changed."""
        async with self._turn:
            return await self._load()

    async def is_held(self) -> bool:
        """Whether somebody's lease is live. This reads no history, so it suits a caller who is waiting."""
        row = await self._runtime.store.operation(self.id)
        return row is not None and row.lease > 0

    async def read(self, stored: Stored | None) -> bytes | None:
        """A value from the history. None if there is none, or it has been erased."""
        if stored is None:
            return None
        return stored.text or await self._runtime.store.value(self.id, stored.position)

    async def require(self, stored: Stored | None) -> bytes:
        if (text := await self.read(stored)) is None:
            raise StoreError(f"a value in the history of operation {self.id} is missing")
        return text

    def expire(self, record: Record) -> list[Event]:
        """The decision to end a lease, wait, task or question whose time is up."""
        return machine.expire(record, self._lease_ends - self.now, self.now)

    def preview(self, *decisions: Decision) -> Record | None:
        """The record as it would be after these decisions."""
        return self._decide((), decisions)[0]

    async def commit(self, *decisions: Decision, also: Sequence[Write] = (), limit: int | None = None) -> bool:
        """Append what the decisions give, each for the record as those before it leave it, and write `also` with it.

        If somebody else wrote first, they decide again. False if they gave nothing, or if `also` was refused.
        What has been deferred is written in either case.
        """
        async with self._turn:
            if self._uncertain:
                await self._load()
            while True:
                record, appended = self._decide((), decisions)
                if record is None or not (appended or self._deferred):
                    return False
                if await self._write(record, appended, also, limit):
                    return bool(appended)
                if not await self._load():
                    return False

    async def claim(self, first: Sequence[Event], *decisions: Decision) -> bool:
        """Append events that were decided for the record as it was last read. False if it has changed since."""
        async with self._turn:
            record, appended = self._decide(first, decisions)
            assert record is not None
            return await self._write(record, appended)

    def defer_claim(self, first: Sequence[Event]) -> None:
        """Open the operation in `record` alone, in the hope that it is new. The next commit finds out."""
        assert self.record is None  # or the commit would replace one that has been read
        self.record, self._deferred = self._decide(first, ())

    def defer(self, decision: Decision) -> None:
        """Decide now, and leave the writing to the next commit. Until then, nothing may be done that rests on it."""
        self.record, decided = self._decide((), [decision])
        self._deferred += decided
        self._deferred_decisions.append(decision)

    async def save_progress(self) -> None:
        async with self._turn:
            if self.record is not None and self.mine and not self._uncertain:
                await self._write(self.record, ())

    async def still_mine(self) -> bool:
        """Right after a write. The store is asked only if that took half a lease, as when this process was frozen."""
        if self.mine and self._lease_is_old:
            await self._renew()
        return self.mine

    def stop_renewing(self) -> None:
        if self._heartbeat is not None:
            self._heartbeat.stop()
            self._heartbeat = None

    def _decide(self, first: Sequence[Event], decisions: Sequence[Decision]) -> tuple[Record | None, list[Event]]:
        record, appended, now = self.record, list(first), self.now
        if first:
            record = machine.advance(record, zip(first, repeat(now)), record.length if record else 0)
        for decision in decisions:
            if record is not None and (decided := decision(record)):
                record = machine.advance(record, zip(decided, repeat(now)), record.length)
                appended += decided
        return record, appended

    async def _load(self) -> bool:
        store = self._runtime.store
        row = await store.operation(self.id)
        changed = (row.version if row else ABSENT) != self._version
        if row is not None and row.version == self._sent and self._uncertain:
            self._deferred, self._deferred_decisions, self.written = [], [], True
        # A wait that began by an estimate must not be ended by a better one.
        retime = self._estimated and self.record is not None and bool(self.record.open_waits)
        if (changed or retime) and row is not None:
            entries = await store.history(self.id, row.start, row.length)
            if len(entries) < row.length - row.start:  # a sweep is deleting it
                row = None
            else:
                self._adopt(machine.advance(None, [(events.event_of(each), each.at) for each in entries], row.start))
                self._estimated = False
        self._row, self._uncertain = row, False
        if row is None:
            if changed or retime:
                self._adopt(None)
            self._version = ABSENT
        else:
            self._version, self._skew, self._lease_ends = row.version, row.now - time.time(), row.now + row.lease
        if not self.mine:
            self.stop_renewing()
        return changed

    def _adopt(self, stored: Record | None) -> None:
        """Take the record as it was read, and make the deferred decisions again."""
        self.record = self._stored = stored
        if self._deferred:
            self.record, self._deferred = self._decide((), self._deferred_decisions)
            if not self._deferred:
                self.overtaken, self._deferred_decisions = True, []

    async def _write(
        self, record: Record, appended: Sequence[Event], also: Sequence[Write] = (), limit: int | None = None
    ) -> bool:
        held = record.held
        mine, lease = held and record.holder == self.token, self._runtime.limits.lease
        before, appended, now = self._stored, [*self._deferred, *appended], self.now
        write = layout.operation_write(self.id, before, record, appended, now, self._sent + 1, self._progress(record))
        write.expect, write.limit, write.audit = self._version, limit, self.audit
        if held:
            write.lease = lease if mine else KEEP
        if self._runtime.settings.webhook is not None:
            from .notices import notice_writes

            also = [*also, *notice_writes(self._runtime, self.id, before, record)]
        self._uncertain, self._sent = True, write.version
        try:
            send = self._insist if self._deferred_decisions else self._runtime.store.write
            if not await send(write, *also):
                return False
        except (StoreError, asyncio.CancelledError):
            # It may have been written, and then nobody else would tell of it. Twice is better than never.
            _announce(self._runtime, write, before, record, appended)
            raise
        self.record = self._stored = record
        self._deferred, self._deferred_decisions = [], []
        self._version, self._uncertain = write.version, False
        self._estimated = self.written = True
        if not mine:
            self.stop_renewing()
        else:
            self._lease_ends = now + lease
            self._heartbeat = self._heartbeat or Heartbeat(self._runtime, self._renew)
        _announce(self._runtime, write, before, record, appended)
        return True

    async def _insist(self, write: OperationWrite, *also: Write) -> bool:
        """Only this write tells that a step has finished, so it is sent again while the store is away, for a lease."""
        store = self._runtime.store
        try:
            return await store.write(write, *also)
        except StoreError:
            return await retry_store(partial(self._write_again, write, also), self._runtime.limits.lease)

    async def _write_again(self, write: OperationWrite, also: Sequence[Write]) -> bool:
        if await self._runtime.store.write(write, *also):
            return True
        row = await self._runtime.store.operation(self.id)
        return row is not None and row.version == write.version  # only its reply was lost

    def _progress(self, record: Record) -> str | None:
        if record.task is None or not record.held or record.task.status != "working":
            return None
        stored = layout.task_of(self._row) if self._row else None
        return self.progress or (stored.progress if stored else None)

    async def _renew(self) -> None:
        renewal = Renewal(self.id, self.token, self._runtime.limits.lease)
        if not await self._runtime.store.renew(renewal) and self.mine:
            await self.load()
            await self.commit(lambda record: machine.regain(record, self.token))


def _announce(
    runtime: Runtime, write: OperationWrite, before: Record | None, after: Record, appended: Sequence[Event]
) -> None:
    """Tell operators and listeners what a write has changed."""
    id, tool, status = write.id, write.tool, write.status
    if events.Lapsed in map(type, appended):
        log.warning("Operation %s of %s has lost its lease: its replica died or paused.", id, quoted(tool))
        runtime.incidents.count("lease_lost", tool)
    if status in _NEEDS_A_PERSON and (before is None or machine.status(before) != status):
        steps = quoted(", ".join(step_names(after.doubts or after.finished)))
        how = "is in doubt at" if status == Status.IN_DOUBT else "is stalled after"
        retry = " The next call will retry it." if status == Status.IN_DOUBT and after.safe_to_rerun else ""
        log.warning("Operation %s of %s %s %s.%s See: nonstick ops show %s", id, quoted(tool), how, steps, retry, id)
        runtime.incidents.count(str(status), tool)
    if after.due is not None and after.due <= after.at and not after.held:
        runtime.work_due.set()
    if after.task is not None and (not appended or _seen(before) != _seen(after)):
        runtime.publish_soon(layout.task_topic(after.task.id))


def _seen(record: Record | None) -> object:
    """What a listener sees of its task."""
    return record and record.task and msgspec.structs.replace(record.task, cancel=False, lapses=0, pause=0)
