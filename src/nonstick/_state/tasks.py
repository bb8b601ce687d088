"""Task records, and the three requests that clients make about them."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Literal

import msgspec

from .._protocol.envelope import mapping, string
from .._protocol.errors import ERROR_KEY, INVALID_PARAMS, ProtocolError, ScopeError, ToolError, missing_capability
from .._protocol.messages import TASKS, Caller, Json, Request, declares
from .._store.base import ABSENT, KEEP, Write
from .answers import Ticket
from .digest import digest, random_id
from .owners import owner_of
from .state import State
from .waiting import OUTAGE, Backoff, patiently

CANCELLED_TEXT = "The task was cancelled."

_REPEAT_NOTE = "An identical call came within a few minutes of this one. It was not done again; both get this result."
_POLL_MS = 500
_CANCEL_WAIT = 0.9

Status = Literal["working", "input_required", "completed", "failed", "cancelled"]


class Task(msgspec.Struct, omit_defaults=True):
    id: str
    rule: str
    owner: str
    created_at: str
    updated_at: str
    ttl: float
    # What is needed to run the call. The caller is an identity and its claims, never a token.
    params: Json
    meta: Json
    capabilities: Json
    caller: Caller | None
    ticket: Ticket | None
    scopes: frozenset[str] = frozenset()  # of its tool
    status: Status = "working"
    message: str | None = None
    round: int = 0
    questions: Json = {}
    responses: Json = {}
    run: int = 0  # rises with every claim, and guards the claimant's writes
    running: bool = False
    lapses: int = 0
    cancel: bool = False
    repeated: bool = False  # it was also given to a call that may have been meant as a new one
    outcome: Json = {}

    @property
    def active(self) -> bool:
        return self.status in ("working", "input_required")

    @property
    def in_doubt(self) -> bool:
        """Whether it ended by saying so. An operator, or a replica that was only slow, may since have settled that."""
        return bool(self.outcome.get("result", {}).get("_meta", {}).get(ERROR_KEY) == "outcome_unknown")

    def belongs_to(self, caller: Caller) -> bool:
        try:
            return self.owner == digest(owner_of(self.rule, caller))
        except ToolError:  # the token lacks the claim
            return False

    def idle_for(self) -> float:
        return (datetime.now(UTC) - datetime.fromisoformat(self.updated_at)).total_seconds()

    def will_give(self, result: Json) -> bool:
        """False for a task that gave up on an operation which succeeded after all."""
        return self.active or self.outcome.get("result", {}).get("content") == result.get("content")

    def move(self, status: Status, message: str | None = None, **outcome: Json) -> None:
        self.status, self.message, self.outcome, self.updated_at = status, message, outcome, _now()
        if not self.active:
            self.params, self.meta, self.questions, self.responses = {}, {}, {}, {}
            self.caller = self.ticket = None

    def summary(self) -> Json:
        return {
            "taskId": self.id,
            "status": self.status,
            "createdAt": self.created_at,
            "lastUpdatedAt": self.updated_at,
            "ttlMs": round(self.ttl * 1000),
            "pollIntervalMs": _POLL_MS,
        } | ({"statusMessage": self.message} if self.message else {})

    def created(self) -> Json:
        return self.summary() | {"resultType": "task"}

    def detailed(self) -> Json:
        asked = {self._wire_key(key): question for key, question in self.questions.items()}
        outcome = self.outcome
        if self.repeated and (result := outcome.get("result")):
            outcome = {"result": result | {"content": [*result["content"], {"type": "text", "text": _REPEAT_NOTE}]}}
        return self.summary() | outcome | ({"inputRequests": asked} if self.status == "input_required" else {})

    def answer(self, responses: Json) -> bool:
        keys = [key for key in self.questions if self._wire_key(key) in responses]
        for key in keys:
            self.responses[key] = responses[self._wire_key(key)]
            del self.questions[key]
        if keys:
            self.move("input_required" if self.questions else "working")
        return bool(keys)

    def _wire_key(self, key: str) -> str:
        """A key is never used twice in the life of a task, even for a question that is asked again."""
        return key if self.round == 1 else f"{key}@{self.round}"


_decode = msgspec.json.Decoder(Task).decode
_encode = msgspec.json.Encoder(enc_hook=str).encode


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def topic(id: str) -> str:
    return f"task {id}"


def runnable_tag(state: State) -> str:
    return state.key("runnable")


def new(state: State, request: Request, rule: str, scopes: frozenset[str], ticket: Ticket) -> tuple[Task, Write]:
    """A task for a call, and the write that queues it."""
    trace = {name: request.meta.get(name) or request.header(name) for name in ("traceparent", "tracestate")}
    task = Task(
        id=f"task_{random_id()}",
        rule=rule,
        owner=digest(owner_of(rule, request.caller)),
        created_at=_now(),
        updated_at=_now(),
        ttl=state.limits.task_ttl,
        params={name: request.params.get(name) for name in ("name", "arguments")},
        meta={name: value for name, value in trace.items() if value},
        capabilities=request.capabilities,
        caller=request.caller,
        ticket=ticket,
        scopes=scopes,
    )
    key, most = state.key("task", task.id), state.limits.queued_tasks
    return task, Write(key, ABSENT, _encode(task), task.ttl, tag=runnable_tag(state), limit=most)


async def read(state: State, id: str) -> Task | None:
    row = await state.store.get(state.key("task", id))
    return None if row is None else _decode(row.value)


async def amend(state: State, key: str, change: Callable[[Task, float], float | None]) -> Task | None:
    """Apply `change` to the current record. It takes the lease left and gives the new one, or None for no change."""
    while (row := await state.store.get(key)) is not None:
        task = _decode(row.value)
        before = task.detailed()
        lease = change(task, row.lease)
        if lease is None:
            return task
        tag = runnable_tag(state) if task.status == "working" else None
        if await state.store.write(Write(key, row.version, _encode(task), KEEP, lease, tag)):
            if task.detailed() != before:
                state.spawn(patiently(partial(state.events.publish, topic(task.id)), OUTAGE))
            return task
    return None


async def mark_repeated(state: State, id: str) -> None:
    def change(task: Task, lease: float) -> float:
        task.repeated = True
        return lease

    await amend(state, state.key("task", id), change)


async def owned(state: State, request: Request, id: str) -> Task:
    """The caller's task. Unknown, expired and someone else's are one and the same error."""
    if not declares(request.capabilities, "extensions", TASKS):
        raise missing_capability("extensions", TASKS)
    task = await read(state, id)
    if task is None or not task.belongs_to(request.caller):
        raise ProtocolError(INVALID_PARAMS, "Task not found: it is unknown, has expired, or is not yours.")
    if not task.scopes <= request.caller.scopes:
        raise ScopeError(task.scopes)
    return task


async def get(state: State, request: Request) -> Json:
    return (await owned(state, request, string(request.params, "taskId"))).detailed()


async def update(state: State, request: Request) -> Json:
    id = (await owned(state, request, string(request.params, "taskId"))).id
    responses = mapping(request.params, "inputResponses")
    await amend(state, state.key("task", id), lambda task, _: 0 if task.answer(responses) else None)
    return {}


async def cancel(state: State, request: Request) -> Json:
    def change(task: Task, lease: float) -> float | None:
        if not task.active:
            return None
        task.cancel = True
        if not task.running:
            task.move("cancelled")
        return lease

    id = (await owned(state, request, string(request.params, "taskId"))).id
    task = await asyncio.shield(state.spawn(amend(state, state.key("task", id), change)))
    # Most tasks stop at once, and then the client's next poll already says so.
    backoff = Backoff(_CANCEL_WAIT)
    while task is not None and task.active and await backoff.pause():
        task = await read(state, id)
    return {}
