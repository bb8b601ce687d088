"""An operation in the store: meeting an earlier request for it, taking it, and writing it down."""

import asyncio
import time
from dataclasses import dataclass

import msgspec

from .._limits import Limits
from .._protocol.errors import ToolError
from .._protocol.messages import Json
from .._store.base import ABSENT, StoreError, Write
from . import tasks
from .digest import digest, random_id
from .lease import Lease
from .record import BEGUN_TAG, Entry, Record, conflict, decode_record, in_progress, outcome_unknown
from .state import State
from .stored import revision_of
from .waiting import Backoff

_INLINE = 1024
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
            record = self.record = decode_record(row.value)
            self.version = row.version
            same = record.arguments == self.identity.arguments
            busy = row.lease > 0
            if as_task and record.task != as_task:
                raise ToolError(record.error) if record.error else outcome_unknown(self.id, record, repeatable=False)
            task = await tasks.read(self._state, record.task) if record.task and not as_task else None
            if record.result is not None:
                result = record.result if as_task else await self._repeat(record.result, same)
                return task.created() if task and wants_task and task.will_give(record.result) else result
            if task and task.status == "cancelled":
                record.next_attempt(tasks.CANCELLED_TEXT)
            elif task and wants_task and same and (task.active or not record.revived()):
                return task.created()
            if not busy and not (task and task.active):
                if same and watched == record.attempt - 1:
                    raise ToolError(record.error)
                if not record.may_resume():
                    raise outcome_unknown(self.id, record, repeatable=False)
                if not record.accepts(self.identity.arguments):
                    raise conflict(self.id, "with other arguments")
                record.task = as_task
                return None
            watched = record.attempt
            if not await backoff.pause():
                raise in_progress(self.id)

    async def _repeat(self, result: Json, same: bool) -> Json:
        if not same:
            raise conflict(self.id, "with other arguments", result)
        for key, revision in self.record.revisions.items():
            row = await self._state.store.get(key)
            if row is not None and revision_of(row.value) != revision:
                raise conflict(self.id, "and its handle has been edited since", result)
        if self.identity.inferred:
            return result | {"content": [*result["content"], {"type": "text", "text": _REPEAT_NOTE}]}
        return result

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
        """Write the record, together with `also`. False if either was refused."""
        async with self._saving:
            return await self._write(*also, hold=hold)

    def stop_renewing(self) -> None:
        if self.lease is not None:
            self.lease.drop()

    async def enter(self, slot: str, entry: Entry, write: Write) -> bool:
        """Make a write to a handle and enter it in the record, in one transaction."""
        async with self._saving:
            self.record.changes[slot] = entry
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
        for entry in (*self.record.steps.values(), *self.record.changes.values()):
            if entry.value is not None and len(entry.value) > _INLINE:
                part = Write(f"{self._key}/{random_id()}", ABSENT, entry.value.encode(), parent=self._key)
                if await self._state.store.write(part):
                    entry.value, entry.row = None, part.key
        ttl, tag = retention(self.record, self._state.limits)
        return await self.lease.write(msgspec.json.encode(self.record), ttl, tag, *also, hold=hold)

    async def text(self, entry: Entry) -> str:
        if entry.row is None:
            return entry.value or ""
        row = await self._state.store.get(entry.row)
        if row is None:
            raise StoreError(f"a value of operation {self.id} is missing")
        return row.value.decode()
