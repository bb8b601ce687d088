"""Looking after operations that no request is attending to.

Every replica runs the tasks and the kept calls that are due, and ends the leases, waits and questions whose time is up.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Container
from contextlib import suppress
from functools import partial

from .._limits import setting_name
from .._protocol.envelope import encode
from .._protocol.errors import ERROR_KEY, INTERNAL_ERROR, ProtocolError, error_object
from .._protocol.messages import Handler, Json, Request
from .._protocol.request_extensions import Extensions
from .._runtime.backoff import OUTAGE_SECONDS, retry_store
from .._runtime.runtime import Runtime
from .._store.base import StoreError
from .._store.rows import OperationRow
from .._values.digest import digest
from . import endings, events, kept_calls, layout, machine
from .due import DueOperations
from .events import Event
from .machine import Status
from .operation import Decision, Operation
from .record import Record
from .replies import Repeat, Replies, text_of
from .run_options import WorkerRun
from .scheduling import Places, Suspects

_SCAN_EVERY = 0.5
_CHECK_EVERY = 0.2
_PROGRESS_EVERY = 0.5


class Worker:
    """It looks for work once it is woken or anything else has used the store, so plain calls open none."""

    def __init__(
        self,
        runtime: Runtime,
        call: Handler,
        tools: Container[str],
        runs_elsewhere: Callable[[Operation], Awaitable[bool]] | None = None,
    ) -> None:
        self._runs_elsewhere = runs_elsewhere  # whether it needs a live object that another replica holds
        self._runtime = runtime
        self._call = call
        self._due = DueOperations(runtime, tools)
        self._places = Places(runtime.limits.running_tasks)
        self._suspects = Suspects(runtime.limits.task_attempts, patience=3 * runtime.limits.lease)
        self._tending: set[str] = set()
        self._running: set[Operation] = set()
        runtime.spawn(self._scan(), daemon=True)

    async def _scan(self) -> None:
        runtime = self._runtime
        await runtime.store_wanted.wait()
        while not runtime.draining.is_set():
            runtime.work_due.clear()
            try:
                await self._attend(await self._due.read())
            except StoreError as error:
                runtime.outage(error)
            with suppress(TimeoutError):
                async with asyncio.timeout(_SCAN_EVERY):
                    await runtime.work_due.wait()

    async def _attend(self, rows: list[OperationRow]) -> None:
        # If a task of this replica's has lost its lease, it was only slow, and will renew that.
        busy = self._tending.union(each.id for each in self._running if each.mine)
        rows = [row for row in rows if row.id not in busy]
        runnable = {row.id: row for row in rows if _is_runnable(row)}
        for row in self._places.fill(await self._due.ours(list(runnable.values()))):
            self._start(row, run=True)
        for row in rows:
            if row.id not in self._tending and (row.id not in runnable or row.holder is not None):
                self._start(row, run=False)

    def _start(self, row: OperationRow, *, run: bool) -> None:
        operation = Operation(self._runtime, row.id)
        if run:
            self._running.add(operation)
        self._tending.add(row.id)
        self._due.forget(row.id)
        self._runtime.spawn(self._tend(operation, row, run=run))

    async def _tend(self, operation: Operation, row: OperationRow, *, run: bool) -> None:
        """End what is overdue, and with `run`, for which a place has been taken, run it."""
        try:
            await operation.load()
            out_of_date = operation.record is None or operation.record.length != row.length
            decisions: list[Decision] = [operation.expire]
            if run and self._runs_elsewhere is not None and await self._runs_elsewhere(operation):
                self._due.set_aside(row.id)
            elif run:
                decisions.append(partial(self._take_up, operation))
            changed = await operation.commit(*decisions)
            self._tending.discard(operation.id)  # if this replica loses it, it may be the one to take it up again
            if operation.mine:
                await _Job(self._runtime, operation).run(self._call)
            if changed or out_of_date:
                self._runtime.wake_worker()
        finally:
            operation.stop_renewing()
            self._tending.discard(operation.id)
            self._running.discard(operation)
            if run:
                self._places.release(row)
            if self._suspects.release(operation):
                self._due.reconsider()

    def _take_up(self, operation: Operation, record: Record) -> list[Event]:
        limits = self._runtime.limits
        if self._runtime.draining.is_set():
            return []
        setting = setting_name(limits, "task_attempts")
        given_up = partial(_given_up, operation.id, setting)
        decided = machine.take_up(record, operation.token, limits.task_attempts, setting, given_up, operation.now)
        taken = any(isinstance(each, events.TakenUp) for each in decided)
        if taken and not self._suspects.admit(operation, record, time.monotonic()):
            self._due.set_aside(operation.id)
            self._runtime.wake_worker()  # for another to have its place
            return []
        return decided


def _is_runnable(row: OperationRow) -> bool:
    task = layout.task_of(row)
    if task is None or not task.active:
        return row.status == Status.RUNNING
    in_time = row.now < task.until or task.cancel  # one that was cancelled may still have steps to undo
    return task.status == "working" and not task.waiting_for and in_time


class _Job:
    """One round of a task or a kept call. It goes through the server's middleware, as the call itself did."""

    def __init__(self, runtime: Runtime, operation: Operation) -> None:
        self._runtime = runtime
        self._operation = operation
        self._progress: str | None = None
        self._progress_due = 0.0
        assert operation.record is not None
        self._task = operation.record.active_task
        self._run = WorkerRun(operation, is_task=self._task is not None)

    async def run(self, call: Handler) -> None:
        operation = self._operation
        job = self._runtime.spawn(self._call(call))
        while not (await asyncio.wait([job], timeout=_CHECK_EVERY))[0]:
            with suppress(StoreError):
                await self._watch()
            if self._runtime.draining.is_set():
                await self._stop()

        def let_go(record: Record) -> list[Event]:
            if self._task is None:
                return machine.let_go(record, operation.token, self._refusal(record, job.result()))
            ended = machine.end_task_round(record, operation.token, self._outcome(record, job.result()))
            if (
                ended
                and self._run.round is None
                and isinstance(failed := self._refusal(record, job.result()), events.AttemptFailed)
            ):
                return [failed, *ended]
            return ended

        await retry_store(partial(operation.commit, let_go), OUTAGE_SECONDS)

    async def _stop(self) -> None:
        operation = self._operation
        if self._run.round is not None:
            self._run.round.interrupt(endings.Interrupted())
        with suppress(StoreError):
            await operation.commit(partial(machine.announce_stopping, token=operation.token))

    async def _call(self, call: Handler) -> Json | ProtocolError:
        try:
            return await call(await self._request())
        except StoreError as error:
            return self._runtime.outage(error)
        except ProtocolError as error:
            return error

    async def _request(self) -> Request:
        call = self._run.call = await kept_calls.load(self._operation)
        id = self._task.id if self._task else self._operation.id
        return kept_calls.request_of(call, id, self._hear, Extensions(self._run))

    async def _hear(self, message: Json) -> None:
        if message["method"] == "notifications/progress":
            params = message["params"]
            amount = f"{params['progress']:g}" + (f" of {params['total']:g}" if "total" in params else "")
            self._progress = params.get("message") or amount

    async def _watch(self) -> None:
        """Pass on a cancellation or an expiry to the handler, and its progress to the store."""
        if self._task is None:
            return
        operation, round = self._operation, self._run.round
        row = await self._runtime.store.operation(operation.id)
        task = layout.task_of(row) if row else None
        if round is None or row is None or task is None:
            return
        if row.holder == operation.token and (task.cancel or row.now >= task.until):
            round.interrupt(endings.Cancelled())
        if self._progress not in (None, task.progress) and time.monotonic() > self._progress_due:
            self._progress_due = time.monotonic() + _PROGRESS_EVERY
            operation.progress = self._progress
            await operation.save_progress()

    def _refusal(self, record: Record, reply: Json | ProtocolError) -> Event:
        """Why a kept call's handler did not run."""
        if isinstance(reply, ProtocolError) and reply.status == 503:
            return events.Stopped(cause="interrupted" if self._runtime.draining.is_set() else "outage")
        text = reply.message if isinstance(reply, ProtocolError) else text_of(reply)
        return machine.refused(record, text)

    def _outcome(self, record: Record, reply: Json | ProtocolError) -> Event:
        """What the reply, as the middleware has left it, makes of the task."""
        round, ending = self._run.round, self._run.ending
        told = round.replies(record) if round else Replies(self._operation.id, record, Repeat.NONE)
        if isinstance(reply, ProtocolError):
            if reply.status == 503:
                return events.TaskReleased(outage=not self._runtime.draining.is_set())
            error = reply if round else told.failure(reply)
            assert isinstance(error, ProtocolError)
            return events.TaskEnded(status="failed", in_doubt=bool(record.doubts), value=_failure(error))
        if reply.get("resultType", "complete") == "complete":
            if round is None and reply.get("isError") and record.has_effect:  # it was refused before its handler
                reply = reply | {"content": [*reply["content"], {"type": "text", "text": told.partial_work()}]}
            value = encode({"result": reply | {"resultType": "complete"}})
            return events.TaskEnded(status="completed", in_doubt=bool(record.doubts), value=value)
        if isinstance(ending, endings.Cancelled | endings.Undone):
            return events.TaskEnded(status="cancelled", in_doubt=bool(record.doubts))
        if reply["resultType"] == "input_required":
            asked = round.answers.asked if round else {}
            questions = {key: asked.get(key) or digest(each) for key, each in reply["inputRequests"].items()}
            return events.TaskAsked(questions=questions, value=encode(reply["inputRequests"]))
        return events.TaskReleased()


def _given_up(id: str, setting: str, record: Record) -> bytes:
    assert record.task is not None
    remark = f"The task was interrupted {record.task.lapses} times, the most that {setting} allows."
    refusal = Replies(id, record).unknown(endings.Doubted(remark))
    return _failure(ProtocolError(INTERNAL_ERROR, str(refusal), {ERROR_KEY: refusal.reason} | refusal.details))


def _failure(error: ProtocolError) -> bytes:
    return encode({"error": error_object(error), "statusMessage": error.message})
