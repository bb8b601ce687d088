"""Running tasks. Every replica takes the ones that nobody holds: new, answered, or left by a dead replica."""

import asyncio
import logging
import time
from collections.abc import Container
from contextlib import suppress

from .._protocol.errors import ERROR_KEY, INTERNAL_ERROR, ProtocolError, error_object
from .._protocol.messages import ANONYMOUS, REVISION, Handler, Json, Request
from .._store.base import StoreError
from . import tasks
from .run import Signal, TaskChannel
from .state import State
from .tasks import Task
from .waiting import OUTAGE, patiently

_SCAN_EVERY = 0.5
_CHECK_EVERY = 0.2
# How long a task of a tool that this replica lacks is left to the others, as during a rolling deploy.
_LEFT_TO_OTHERS = 300

log = logging.getLogger("nonstick")


class Worker:
    """It looks for work once it is woken or anything else has used the store, so plain calls open none."""

    def __init__(self, state: State, call: Handler, tools: Container[str]) -> None:
        self._state = state
        self._call = call
        self._tools = tools
        self._running: set[str] = set()
        self._wake = asyncio.Event()
        state.spawn(self._scan(), daemon=True)

    def wake(self) -> None:
        self._state.store_wanted.set()
        self._wake.set()

    async def _scan(self) -> None:
        state = self._state
        await state.store_wanted.wait()
        while not state.draining.is_set():
            self._wake.clear()
            try:
                for key in await state.store.scan(tasks.runnable_tag(state), state.limits.running_tasks):
                    if key not in self._running and len(self._running) < state.limits.running_tasks:
                        self._running.add(key)
                        state.spawn(self._take(key))
            except StoreError as error:
                state.outage(error)
            with suppress(TimeoutError):
                async with asyncio.timeout(_SCAN_EVERY):
                    await self._wake.wait()

    async def _take(self, key: str) -> None:
        limits = self._state.limits
        mine = False

        def claim(task: Task, lease: float) -> float | None:
            nonlocal mine
            mine = False
            # A task with a cancellation pending is taken too: only its operation knows what already happened.
            if task.status != "working" or lease > 0 or self._state.draining.is_set():
                return None
            if task.params["name"] not in self._tools and task.idle_for() < _LEFT_TO_OTHERS:
                return None
            task.lapses += task.running
            task.run += 1
            if task.lapses >= limits.task_attempts:
                _fail(task, _given_up(task))
            task.running = mine = task.active
            return limits.lease if mine else 0

        try:
            task = await tasks.amend(self._state, key, claim)
            if task is not None and mine:
                await _Job(self._state, key, task).run(self._call)
                self.wake()
        finally:
            self._running.discard(key)


class _Job:
    def __init__(self, state: State, key: str, task: Task) -> None:
        self._state = state
        self._key = key
        self._task = task
        self._message: str | None = None
        self._message_due = 0.0
        self._channel = TaskChannel(self._hear, task)

    async def _hear(self, message: Json) -> None:
        if message["method"] == "notifications/progress":
            params = message["params"]
            amount = f"{params['progress']:g}" + (f" of {params['total']:g}" if "total" in params else "")
            self._message = params.get("message") or amount

    async def run(self, call: Handler) -> None:
        task, state = self._task, self._state
        params, meta = task.params | {"inputResponses": task.responses}, task.meta | {"progressToken": task.id}
        caller = task.caller or ANONYMOUS
        request = Request("tools/call", params, task.id, meta, task.capabilities, REVISION, caller, None, self._channel)

        async def attempt() -> Json | ProtocolError:
            try:
                return await call(request)
            except ProtocolError as error:
                return error

        job = state.spawn(attempt())
        while not (await asyncio.wait([job], timeout=_CHECK_EVERY))[0]:
            signal = Signal.PAUSE if state.draining.is_set() else None
            with suppress(StoreError):
                current = await tasks.amend(state, self._key, self._renew)
                if current is None or current.run != task.run:
                    signal = Signal.PAUSE
                elif current.cancel:
                    signal = Signal.CANCEL
            if signal and self._channel.run:
                self._channel.run.interrupt(signal)
        outcome = job.result()
        await patiently(lambda: tasks.amend(state, self._key, lambda task, _: self._finish(task, outcome)), OUTAGE)

    def _renew(self, task: Task, lease: float) -> float | None:
        if task.run != self._task.run:
            return None
        if self._message not in (None, task.message) and time.monotonic() > self._message_due:
            self._message_due = time.monotonic() + 0.5
            task.move("working", self._message)
        elif lease > self._state.limits.lease * 0.75:
            return None
        return self._state.limits.lease

    def _finish(self, task: Task, outcome: Json | ProtocolError) -> float | None:
        if task.run != self._task.run or not task.running:
            return None
        if isinstance(outcome, ProtocolError):
            if outcome.status == 503:
                return 1  # still marked as running, so the next claim counts as an attempt
            _fail(task, outcome)
        elif outcome.get("_meta", {}).get(ERROR_KEY) == "idempotency_key_in_progress":
            return 1
        elif (kind := outcome.get("resultType", "complete")) == "complete":
            task.move("completed", result=outcome | {"resultType": "complete"})
        elif task.cancel:
            task.move("cancelled")
        elif kind == "input_required":
            task.round += 1
            task.ticket, task.questions, task.responses = self._channel.ticket, outcome["inputRequests"], {}
            task.move("input_required")
        task.running = False
        return 0


def _given_up(task: Task) -> ProtocolError:
    assert task.ticket is not None
    operation = task.ticket.operation
    message = (
        f"The task was interrupted {task.lapses} times, and some of its work may have been done. "
        f"Do not try to get it done another way. Tell the user to have operation {operation} checked."
    )
    return ProtocolError(INTERNAL_ERROR, message, {ERROR_KEY: "outcome_unknown", "operation": operation})


def _fail(task: Task, error: ProtocolError) -> None:
    task.move("failed", error.message, error=error_object(error))
