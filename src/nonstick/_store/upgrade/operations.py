"""An operation of format 1, with its task, as a row and a history of format 2."""

from typing import NamedTuple

from .format_1 import OPERATIONS, TASKS, Json, OldRecord, OldRow, OldTask, task_key
from .history import History, encode
from .rows import EntryColumns, OperationColumns
from .tasks import leave_task, owner_of, start_task

# A store does not know its servers' limits. An unfinished operation gets the default time for its history,
# and a finished one stays no longer than it would have.
_HISTORY = 7 * 24 * 3600


class Converted(NamedTuple):
    operation: OperationColumns
    entries: list[EntryColumns]


def convert_operation(row: OldRow, record: OldRecord, task: OldTask | None, now: float) -> Converted:
    began = record.began if task is None else min(record.began, task.created_at.timestamp())
    history = History(row.key.removeprefix(OPERATIONS), record, began)
    failed = task is None and not row.lease and _has_just_failed(record)
    kept = _HISTORY if record.result is None else 0
    owner = owner_of(task)
    history.open(owner, record.attempt - failed, kept)
    history.add_work()

    tag = "" if task is None else task_key(record.server, task.id)
    stored = None if task is None else start_task(history, record, task, tag)
    history.begin_body()
    # A row lasted `keep` after its result, and at least that long after any question of it had expired.
    deadline = record.began if row.expires is None else row.expires - record.keep
    history.at = min(deadline, now)
    waiting = False
    if record.result is not None:
        keep = deadline + record.keep - history.at
        history.add("succeeded", encode(record.result), keep=keep, revisions=record.revisions)
    elif failed:
        history.stop("attempt_failed", encode(record.error))
    elif task is None:
        waiting = _pause(history, row, record, deadline - now)
    if task is not None and stored is not None:
        stored = leave_task(history, record, task, tag, stored)

    status = _status(history, record, task, waiting=waiting)
    remembered = record.keep + (deadline if waiting or record.result is not None else history.at)
    columns = _columns(history, row, record, owner, status, stored)
    columns = _scheduled(columns, history, task, stored, max(remembered, now + kept), now)
    return Converted(columns._replace(wake=deadline) if waiting else columns, history.entries)


def _scheduled(
    columns: OperationColumns,
    history: History,
    task: OldTask | None,
    stored: Json | None,
    kept_until: float,
    now: float,
) -> OperationColumns:
    """An active task wakes its row. Any other row expires, unless it is unfinished and an effect may stand."""
    task_until = stored["until"] if stored else 0
    if task is not None and task.active:
        queued = task.status == "working"
        return columns._replace(queued=queued, wake=now if queued else task_until)
    if columns.status == "done" or not (history.finished or history.doubts):
        return columns._replace(expires=max(kept_until, task_until))
    return columns


def convert_lone_task(row: OldRow, task: OldTask, now: float) -> Converted:
    """An ended task that no operation names gets one of its own, so that it can be polled. Its server is not known."""
    id = row.key.removeprefix(TASKS)
    record = OldRecord(nonce=id, server="", name="")
    history, owner = History(id, record, task.created_at.timestamp()), owner_of(task)
    history.open(owner, 0, 0)
    stored = start_task(history, record, task, row.key)
    done = task.status == "completed" and not task.outcome["result"].get("isError")
    if done:
        history.add("succeeded", keep=0)
    stored = leave_task(history, record, task, row.key, stored)
    columns = _columns(history, row, record, owner, "done" if done else "failed", stored)
    return Converted(columns._replace(expires=max(stored["until"], now)), history.entries)


def _has_just_failed(record: OldRecord) -> bool:
    """The error stayed in the record through later attempts. After a change, there is no telling whether one began."""
    if record.error is None or record.result is not None or record.body or record.changes:
        return False
    return all(step.status != "begun" and step.attempt < record.attempt for step in record.steps.values())


def _pause(history: History, row: OldRow, record: OldRecord, seconds: float) -> bool:
    """End the last round of an unfinished call. True if a question may be open, for which it then waits."""
    if row.lease:
        history.stop("lapsed")
    elif history.doubts:
        history.stop("stopped", cause="doubt")
    elif seconds <= 0 or row.expires is None or record.task is not None:
        history.stop("stopped", cause="interrupted")
    else:
        history.wait(seconds)
        return True
    return False


def _status(history: History, record: OldRecord, task: OldTask | None, *, waiting: bool) -> str:
    if record.result is not None:
        return "done"
    if task is not None and task.status == "working" and all(history.doubts.values()):
        return "running"
    if history.doubts:
        return "in_doubt"
    if waiting or (task is not None and task.active):
        return "waiting"
    return "stalled" if history.finished else "failed"


def _columns(
    history: History, row: OldRow, record: OldRecord, owner: str, status: str, task: Json | None
) -> OperationColumns:
    """A row that nobody holds, and that neither wakes nor expires."""
    return OperationColumns(
        id=history.id,
        version=row.version,
        kind=history.kind,
        server=record.server,
        tool=record.name,
        owner=owner,
        caller=record.caller,
        status=status,
        lapsed_status=status,
        holder=None,
        lease=0,
        wake=None,
        expires=None,
        queued=False,
        start=0,
        length=len(history.entries),
        created=history.entries[0].at,
        updated=history.at,
        task=None if task is None else encode(task).decode(),
    )
