"""An operation in the store: meeting an earlier request for it, taking it, and writing it down."""

import asyncio
import time
from dataclasses import dataclass
from functools import cached_property

import msgspec

from .._limits import Limits
from .._protocol.errors import ToolError
from .._protocol.messages import Json
from .._store.base import ABSENT, StoreError, Write
from . import tasks
from .digest import digest
from .journal import Journal, read_record
from .lease import Lease
from .record import BEGUN_TAG, Change, Record, conflict, decode_record, in_progress, outcome_unknown
from .state import State
from .stored import revision_of
from .waiting import Backoff

_REPEAT_NOTE = "This repeats an identical call from the last few minutes. It was not done again; above is its result."


@dataclass(slots=True)
class Identity:
    """Which operation a call belongs to, and on what terms."""

    id: str
    keep: float
    arguments: str = ""
    preview: str = ""
    inferred: bool = False  # from the arguments alone, so a repeat may have been meant as a new call


def operation_key(id: str) -> str:
    return f"operation/{id}"


def step_key(record: Record, slot: str) -> str:
    step = record.steps.get(slot)
    attempt = record.attempt if step is None else step.attempt
    # Without `once`, a handler may ask for a key before its record has been read.
    return digest(record.nonce, slot, attempt if record.arguments else 0)


def retention(record: Record, limits: Limits) -> tuple[float | None, str | None]:
    """The time to live and the tag of a record's row."""
    if record.begun():
        return None, BEGUN_TAG
    if record.result is not None:
        return record.keep, None
    # An open record must outlive its lease, and any state or task that refers to it.
    longest = max(record.keep, limits.retention, limits.lease, limits.task_ttl if record.task else 0)
    return longest + limits.question_ttl, None


def _gets_further(record: Record, task: tasks.Task) -> bool:
    """Whether a new task could do more than this one did, which ended in doubt or failed between its steps."""
    if task.active or not record.may_resume():
        return False
    return task.status == "failed" or task.in_doubt or bool(record.begun())


class Operation:
    def __init__(self, state: State, identity: Identity, blank: Record) -> None:
        self.id = identity.id
        self.identity = identity
        self.record = self._blank = blank
        self.version = ABSENT
        self.lease: Lease | None = None
        self._state = state
        self._key = operation_key(identity.id)
        self._saving = asyncio.Lock()

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self._state.store, self._key)

    async def look(self, *, wants_task: bool = False, as_task: str | None = None) -> Json | None:
        """Wait out a running attempt. Gives the reply that is already settled, or None if this call should run."""
        backoff = Backoff(self._state.limits.wait)
        watched = None
        while True:
            row = await self._state.store.get(self._key)
            if row is None:
                self.record, self.version = msgspec.structs.replace(self._blank), ABSENT
                if as_task:  # it finished, and was forgotten before any replica could tell the task
                    raise outcome_unknown(self.id, self.record, repeatable=False)
                return None
            busy = row.lease > 0
            record = self.record = decode_record(row.value) if busy else await read_record(self._state.store, row)
            self.version = row.version
            same = record.arguments == self.identity.arguments
            if as_task and record.task != as_task:
                raise ToolError(record.error) if record.error else outcome_unknown(self.id, record, repeatable=False)
            task = await tasks.read(self._state, record.task) if record.task and not as_task else None
            if record.result is not None:
                result = record.result if as_task else await self._repeat(record.result, same)
                return await self._same_task(task) if task and wants_task and task.will_give(record.result) else result
            if task and task.status == "cancelled":
                record.next_attempt(tasks.CANCELLED_TEXT)
            elif task and wants_task and same and not _gets_further(record, task):
                return await self._same_task(task)
            if not busy and not (task and task.active):
                if same and watched == record.attempt - 1:
                    raise ToolError(record.error)
                if not record.may_resume():
                    raise outcome_unknown(self.id, record, repeatable=False)
                if not record.accepts(self.identity.arguments):
                    raise conflict(self.id, record, "with other arguments")
                record.task = as_task
                return None
            watched = record.attempt
            if not await backoff.pause():
                raise in_progress(self.id)

    async def _repeat(self, result: Json, same: bool) -> Json:
        if not same:
            raise conflict(self.id, self.record, "with other arguments")
        for key, revision in self.record.revisions.items():
            row = await self._state.store.get(key)
            if row is not None and revision_of(row.value) != revision:
                raise conflict(self.id, self.record, "before its handle was last edited")
        if self.identity.inferred:
            return result | {"content": [*result["content"], {"type": "text", "text": _REPEAT_NOTE}]}
        return result

    async def _same_task(self, task: tasks.Task) -> Json:
        if self.identity.inferred and not task.repeated:
            await tasks.mark_repeated(self._state, task.id)
        return task.created()

    async def changed(self) -> bool:
        row = await self._state.store.get(self._key)
        return (row.version if row else ABSENT) != self.version

    async def claim(self, *, body: bool = False) -> bool:
        """Take the record as `look` saw it. False if somebody else wrote it first."""
        record = self.record
        record.arguments, record.preview = self.identity.arguments, self.identity.preview
        record.caller, record.began = self._blank.caller, time.time()
        record.keep = max(record.keep, self.identity.keep)
        record.body = body and not record.steps
        self.lease = Lease(self._state, self._key, self.version)
        if await self.save():
            return True
        self.lease = None
        return False

    async def save(self, *also: Write, hold: bool = True) -> bool:
        """Write the whole record, together with `also`. False if either was refused."""
        async with self._saving:
            self._journal.drop_pages()
            return await self._write(*also, hold=hold)

    async def save_step(self, slot: str) -> bool:
        self._journal.note(slot)
        async with self._saving:
            await self._journal.make_room(self.record)
            return await self._write(hold=True)

    def withdraw_step(self, slot: str) -> None:
        """Remove a step whose `save_step` has just failed, so that it never began."""
        del self.record.steps[slot]
        self._journal.drop_pages()

    def stop_renewing(self) -> None:
        if self.lease is not None:
            self.lease.drop()

    async def enter(self, slot: str, change: Change, write: Write) -> bool:
        """Make a write to a handle and enter it in the record, in one transaction."""
        async with self._saving:
            await self._journal.make_room(self.record)
            self.record.changes[slot] = change
            self._journal.note(slot)
            entered = False
            try:
                entered = await self._write(write, hold=True)
            except StoreError:
                # The stored record may or may not have the entry now, so ours must never overwrite it.
                self.stop_renewing()
                self.lease = None
                raise
            finally:
                if not entered:
                    del self.record.changes[slot]
            return entered

    async def _write(self, *also: Write, hold: bool) -> bool:
        if self.lease is None:
            return False
        value = await self._journal.encode(self.record)
        ttl, tag = retention(self.record, self._state.limits)
        return await self.lease.write(value, ttl, tag, *also, hold=hold)
