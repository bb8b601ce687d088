"""How a record and its events are laid out in the store: one row that can be searched, and an entry for each event."""

from collections.abc import Sequence

import msgspec

from .._store.rows import ABSENT, Approvals, NewEntry, OperationRow, OperationWrite
from .._values.digest import digest
from . import events, machine
from .events import Event
from .record import Record, TaskRecord

# For duplicates that are waiting, where values are not kept in the history.
_ERROR_KEPT = 300

_decode_task = msgspec.json.Decoder(TaskRecord).decode


def task_tag(server: str, id: str) -> str:
    """What finds the entries at which a task started and ended."""
    return f"task/{digest(server, id)}"


def task_topic(id: str) -> str:
    return f"task {id}"


def signal_tag(server: str, name: str) -> str:
    """What finds the signals that are kept under a name, and the entries at which waits for it began."""
    return f"signal/{digest(server, name)}"


def alias_tag(alias: events.Alias) -> str:
    """What finds the entries at which a call took its operation, whatever a deploy has done to its tool's defaults."""
    return f"alias/{alias.id}"


def task_of(row: OperationRow) -> TaskRecord | None:
    return None if row.task is None else _decode_task(row.task)


def operation_write(
    id: str,
    before: Record | None,
    record: Record,
    appended: Sequence[Event],
    now: float,
    version: int,
    progress: str | None = None,
) -> OperationWrite:
    """The write that appends events, given the record before and after them. It expects no row, and sets no lease."""
    opening, task = record.opening, record.task
    first = record.length - len(appended)
    spent = _spent(before, record, appended)
    entries = [_entry(record, event, now, erased=at in spent) for at, event in enumerate(appended, first)]
    return OperationWrite(
        id=id,
        expect=ABSENT,
        kind=opening.kind,
        server=opening.server,
        tool=opening.tool,
        owner=opening.owner,
        caller=record.caller,
        status=machine.status(record),
        lapsed_status=machine.status_unheld(record),
        start=record.start,
        length=record.length,
        entries=entries,
        holder=record.holder if record.held else None,
        wake=machine.wake(record, now),
        ttl=machine.lifetime(record, now),
        task=None if task is None else msgspec.json.encode(msgspec.structs.replace(task, progress=progress)),
        approvals=_approvals(record),
        queued=task is not None and task.status == "working" and not record.suspended,
        erase=[position for position in sorted(spent) if position < first] if spent else (),
        trim=_trim(before, record),
        version=version,
    )


def _approvals(record: Record) -> Approvals | None:
    if not record.waits:
        return None
    scopes = sorted({wait.scope for wait in record.open_waits.values() if wait.kind == "approval"})
    return Approvals(tuple(scopes), record.issuer) if scopes else None


def _entry(record: Record, event: Event, now: float, *, erased: bool) -> NewEntry:
    tag = None
    if record.task is not None and isinstance(event, events.TaskStarted | events.TaskEnded):
        tag = task_tag(record.opening.server, record.task.id)
        if isinstance(event, events.TaskEnded):
            event = msgspec.structs.replace(event, task=msgspec.to_builtins(record.task))
    elif type(event) is events.WaitBegun and event.kind == "signal":
        tag = signal_tag(record.opening.server, event.name)
    elif type(event) is events.Called and event.alias is not None:
        tag = alias_tag(event.alias)
    value_ttl = None if record.opening.values or event.value is None else _reply_ttl(record, event, now)
    return NewEntry(events.TYPES[type(event)], events.facts_of(event), None if erased else event.value, tag, value_ttl)


def _reply_ttl(record: Record, event: Event, now: float) -> float | None:
    """A reply is kept for those who may yet ask for it, even where the history is to have no values."""
    if isinstance(event, events.Succeeded):
        return max(machine.outcome_kept(record, event.keep), record.task.until - now if record.task else 0)
    if isinstance(event, events.TaskEnded) and record.task is not None:
        return max(record.task.until - now, 0)
    return machine.outcome_kept(record, _ERROR_KEPT) if isinstance(event, events.AttemptFailed) else None


def _spent(before: Record | None, record: Record, appended: Sequence[Event]) -> set[int]:
    """The positions whose values are to go. Raw arguments and claims are kept only while a worker may need them."""
    spent = set(before.call if before else ())
    for position, event in enumerate(appended, record.length - len(appended)):
        if type(event) in events.WITH_CLAIMS:
            spent.add(position)
    spent.difference_update(record.call)
    if not record.opening.values and machine.values_spent(record):
        replies = [stored.position for stored in (record.result and record.result.value, record.error) if stored]
        spent |= set(range(record.start, record.length)).difference(replies, record.outcomes)
    return spent


def _trim(before: Record | None, record: Record) -> float | None:
    """An id that is used again and again would otherwise keep the history of all its operations."""
    if before is None or before.start == record.start:
        return None
    return max(record.opening.history, before.task.ttl if before.task else 0)
