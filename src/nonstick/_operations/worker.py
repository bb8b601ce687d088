"""Looking after operations that no request is attending to.

Every replica runs the tasks that nobody holds, and notices leases that have lapsed and questions that have expired.
"""

import asyncio
import time
from collections.abc import Container
from contextlib import suppress
from functools import partial

import msgspec

from .._protocol.envelope import encode
from .._protocol.errors import ERROR_KEY, INTERNAL_ERROR, ProtocolError, error_object
from .._protocol.messages import REVISION, Caller, Handler, Json, Request
from .._protocol.request_extensions import Extensions
from .._runtime.backoff import OUTAGE_SECONDS, retry_store
from .._runtime.runtime import Runtime
from .._store.base import StoreError
from .._store.rows import OperationRow
from .._values.digest import digest
from . import endings, events, layout, machine, tasks
from .events import Event
from .operation import Operation
from .record import Record, Stored
from .replies import Repeat, Replies
from .round import TaskRun

_SCAN_EVERY = 0.5
_CHECK_EVERY = 0.2
_PROGRESS_EVERY = 0.5
# How long a task of a tool that this replica lacks is left to the others, as during a rolling deploy.
_LEFT_TO_OTHERS = 300


class Worker:
    """It looks for work once it is woken or anything else has used the store, so plain calls open none."""

    def __init__(self, runtime: Runtime, call: Handler, tools: Container[str]) -> None:
        self._runtime = runtime
        self._call = call
        self._tools = tools
        self._tending: set[str] = set()
        self._running: set[Operation] = set()
        self._wake = asyncio.Event()
        runtime.spawn(self._scan(), daemon=True)

    def wake(self) -> None:
        self._runtime.store_wanted.set()
        self._wake.set()

    async def _scan(self) -> None:
        runtime = self._runtime
        await runtime.store_wanted.wait()
        while not runtime.draining.is_set():
            self._wake.clear()
            try:
                for row in await runtime.store.due(runtime.settings.name, max(runtime.limits.running_tasks, 64)):
                    self._attend(row)
            except StoreError as error:
                runtime.outage(error)
            with suppress(TimeoutError):
                async with asyncio.timeout(_SCAN_EVERY):
                    await self._wake.wait()

    def _attend(self, row: OperationRow) -> None:
        if row.id in self._tending or any(each.id == row.id and each.mine for each in self._running):
            return  # if a task of this replica's has lost its lease, it was only slow, and will renew that
        task = layout.task_of(row)
        runnable = task is not None and task.status == "working" and row.now < task.until
        wanted = row.tool in self._tools or row.now > row.updated + _LEFT_TO_OTHERS
        run = runnable and wanted and len(self._running) < self._runtime.limits.running_tasks
        operation = Operation(self._runtime, row.id)
        if run:
            self._running.add(operation)
        if run or not runnable or row.holder is not None:
            self._tending.add(row.id)
            self._runtime.spawn(self._tend(operation, run=run))

    async def _tend(self, operation: Operation, *, run: bool) -> None:
        runtime = self._runtime

        def claim_task(record: Record) -> list[Event]:
            if not run or runtime.draining.is_set():
                return []
            given_up = partial(_given_up, operation.id)
            return machine.claim_task(record, operation.token, runtime.limits.task_attempts, given_up)

        try:
            await operation.load()
            changed = await operation.commit(operation.expire, claim_task)
            self._tending.discard(operation.id)  # if this replica loses it, it may be the one to take it up again
            if operation.mine:
                await _Job(runtime, operation).run(self._call)
            if changed:
                self.wake()
        finally:
            operation.stop_renewing()
            self._tending.discard(operation.id)
            self._running.discard(operation)


class _Job:
    """One round of a task. It goes through the server's middleware, as the call itself did."""

    def __init__(self, runtime: Runtime, operation: Operation) -> None:
        self._runtime = runtime
        self._operation = operation
        self._progress: str | None = None
        self._progress_due = 0.0
        self._task_run = TaskRun(operation)

    async def run(self, call: Handler) -> None:
        operation = self._operation
        job = self._runtime.spawn(self._call(call))
        while not (await asyncio.wait([job], timeout=_CHECK_EVERY))[0]:
            with suppress(StoreError):
                await self._watch()
            if self._runtime.draining.is_set() and self._task_run.round is not None:
                self._task_run.round.interrupt(endings.Interrupted())

        def let_go(record: Record) -> list[Event]:
            return machine.end_task_round(record, operation.token, self._outcome(record, job.result()))

        await retry_store(partial(operation.commit, let_go), OUTAGE_SECONDS)

    async def _call(self, call: Handler) -> Json | ProtocolError:
        try:
            return await call(await self._request())
        except StoreError as error:
            return self._runtime.outage(error)
        except ProtocolError as error:
            return error

    async def _request(self) -> Request:
        operation = self._operation
        assert operation.record is not None and operation.record.task is not None
        task = operation.record.task
        call = msgspec.json.decode(await operation.require(Stored(task.call, None)), type=tasks.TaskCall)
        caller = call.caller
        if task.claims:
            caller = msgspec.json.decode(await operation.require(Stored(task.claims[-1], None)), type=Caller)
        meta = call.meta | {"progressToken": task.id}
        return Request(
            "tools/call",
            call.params,
            task.id,
            meta,
            call.capabilities,
            REVISION,
            caller,
            send=self._hear,
            extensions=Extensions(self._task_run),
        )

    async def _hear(self, message: Json) -> None:
        if message["method"] == "notifications/progress":
            params = message["params"]
            amount = f"{params['progress']:g}" + (f" of {params['total']:g}" if "total" in params else "")
            self._progress = params.get("message") or amount

    async def _watch(self) -> None:
        """Pass on a cancellation or an expiry to the handler, and its progress to the store."""
        operation, round = self._operation, self._task_run.round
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

    def _outcome(self, record: Record, reply: Json | ProtocolError) -> Event:
        """What the reply, as the middleware has left it, makes of the task."""
        round, ending = self._task_run.round, self._task_run.ending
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
        if isinstance(ending, endings.Cancelled):
            return events.TaskEnded(status="cancelled", in_doubt=bool(record.doubts))
        if reply["resultType"] == "input_required":
            asked = round.answers.asked if round else {}
            questions = {key: asked.get(key) or digest(each) for key, each in reply["inputRequests"].items()}
            return events.TaskAsked(questions=questions, value=encode(reply["inputRequests"]))
        return events.TaskReleased()


def _given_up(id: str, record: Record) -> bytes:
    assert record.task is not None
    remark = f"The task was interrupted {record.task.lapses} times."
    refusal = Replies(id, record).unknown(endings.Doubted(remark))
    return _failure(ProtocolError(INTERNAL_ERROR, str(refusal), {ERROR_KEY: refusal.reason} | refusal.details))


def _failure(error: ProtocolError) -> bytes:
    return encode({"error": error_object(error), "statusMessage": error.message})
