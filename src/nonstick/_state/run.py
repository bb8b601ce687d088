"""One round of one call, as a running handler sees it: its answers, its operation and its ways to stop."""

import asyncio
import enum
import secrets
from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from .._protocol.envelope import mapping
from .._protocol.errors import missing_capability
from .._protocol.headers import NAMED_BY
from .._protocol.messages import TASKS, Channel, Json, Request, Send, declares
from .._store.base import StoreError
from . import tasks
from .answers import Answers, Question, Ticket
from .digest import canonical, preview
from .halting import Halter
from .operation import Identity, Operation
from .record import Record, Refusal, conflict
from .state import State

T = TypeVar("T")

# The run and slot of the step whose function is executing. It tells apart steps that share a name.
current_step: ContextVar[tuple["Run", str] | None] = ContextVar("nonstick_step", default=None)


class Signal(enum.Enum):
    ASK = "ask"
    DETACH = "detach"
    CANCEL = "cancelled"
    PAUSE = "paused"


class TaskChannel(Channel):
    """The channel of a call that a worker runs as a task."""

    def __init__(self, send: Send, task: tasks.Task) -> None:
        super().__init__(send)
        self.task = task
        self.ticket = task.ticket
        self.run: Run | None = None


@dataclass(slots=True)
class Terms:
    """How a handler is to be run."""

    name: str
    owner: str = "caller"
    identity: Identity | None = None  # set for a `once` call
    keyed: bool = False  # the identity comes from the request, so later rounds keep that of the first
    detach: bool = False
    scopes: frozenset[str] = frozenset()  # what a request about its task needs
    blocking: bool = False  # it runs on a thread, which nothing can interrupt
    arguments: Json | None = None  # shown to an operator, should an operation without an identity end in doubt


class Run:
    def __init__(self, state: State, request: Request, terms: Terms) -> None:
        self.state = state
        self.request = request
        self.terms = terms
        self.halter = Halter(state)
        self.channel = request._channel
        self.task = self.channel.task if isinstance(self.channel, TaskChannel) else None
        self.ticket: Ticket | None = None
        self.acted = False  # an effect has begun in this round
        self.revisions: dict[str, int] = {}  # of the handles among the arguments, by store key
        self.closing: set[str] = set()  # store keys of the handles to delete on success
        self.failures: dict[str, int] = {}  # the failed steps that the handler has seen, and their places in the record

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.ticket, mapping(self.request.params, "inputResponses"))

    @cached_property
    def operation(self) -> Operation:
        identity = self.terms.identity
        if identity is None:
            keep = max(self.state.limits.retention, self.state.limits.question_ttl)
            identity = Identity(self.ticket.operation if self.ticket else secrets.token_hex(16), keep)
            identity.preview = preview(self.terms.arguments) if self.terms.arguments else ""
        elif self.ticket is not None and (self.terms.keyed or self.task):
            identity.inferred = identity.inferred and identity.id == self.ticket.operation
            identity.id = self.ticket.operation
        self.channel.tags["nonstick.operation.id"] = identity.id
        nonce = identity.id if self.terms.identity is None else secrets.token_hex(16)
        blank = Record(nonce, self.state.settings.name, self.terms.name, self.request.caller.subject)
        return Operation(self.state, identity, blank)

    @cached_property
    def _joining(self) -> asyncio.Lock:
        return asyncio.Lock()

    @property
    def private(self) -> bool:
        """Whether no other request can name this operation, so that none can be a repeat of this one."""
        return self.terms.identity is None and self.ticket is None

    @property
    def in_step(self) -> str | None:
        step = current_step.get()
        return step[1] if step is not None and step[0] is self else None

    @property
    def wants_task(self) -> bool:
        return self.task is None and declares(self.request.capabilities, "extensions", TASKS)

    @property
    def last_failure(self) -> int:
        return max(self.failures.values(), default=0)

    @property
    def has_operation(self) -> bool:
        return "operation" in vars(self)

    @property
    def held(self) -> bool:
        return self.has_operation and self.operation.lease is not None

    def binding(self) -> str:
        """What sealed state is tied to: this server, caller, method, name and arguments."""
        request = self.request
        name, arguments = request.params.get(NAMED_BY[request.method]), canonical(mapping(request.params, "arguments"))
        return self.state.key("state", request.caller.issuer, request.caller.subject, request.method, name, arguments)

    async def guard(self, work: Awaitable[T]) -> T:
        """Await the store on the handler's behalf. A refusal or an outage halts it, and cannot be caught."""
        try:
            return await work
        except (Refusal, StoreError) as error:
            if self.in_step:
                raise
            await self.halter.halt(error)

    async def join(self) -> Operation:
        """Hold the operation, before anything is recorded in it."""
        operation = self.operation
        async with self._joining:
            while operation.lease is None and not self.halter.stopping:
                if not self.private:
                    if (settled := await self.guard(operation.look(wants_task=self.wants_task))) is not None:
                        await self.halter.halt(settled)
                    recorded = operation.record.answers
                    if any(recorded.get(key, answer) != answer for key, answer in self.answers.used.items()):
                        await self.halter.halt(conflict(operation.id, operation.record, "with other answers"))
                    self.answers.recall(recorded)
                await self.guard(operation.claim())
        if self.halter.stopping:
            await self.halter.halt()
        return operation

    async def ask(self, question: Question[T]) -> T:
        self.outside_steps("ask a question")
        if self.request.method not in NAMED_BY:
            raise RuntimeError(f"{self.request.method} cannot ask questions; only tools, prompts and resources can.")
        if (found := self.answers.find(question)) is None:
            self._replayable()
            lacking = [path for path in question.capabilities if not declares(self.request.capabilities, *path)]
            await self.halter.halt(missing_capability(*lacking[0]) if lacking else None)
        return found[0]

    async def detach(self, *, required: bool) -> None:
        self.outside_steps("detach")
        if self.request.method != "tools/call":
            raise RuntimeError("Only a tool can become a task.")
        if self.wants_task:
            self._replayable()
            await self.join()
            await self.halter.halt(Signal.DETACH)
        if required and self.task is None:
            self._replayable()
            await self.halter.halt(missing_capability("extensions", TASKS))

    def interrupt(self, signal: Signal) -> None:
        """Stop a task. A body that counts as one step is never paused, and is cancelled only if it can be."""
        if not (self.operation.record.body and (signal is Signal.PAUSE or self.terms.blocking)):
            self.halter.stop(signal)

    def outlive(self, seconds: float) -> None:
        """Keep a `once` operation for at least this long, because a handle could name it until then."""
        if self.terms.identity is not None and not self.terms.identity.inferred:
            self.operation.record.keep = max(self.operation.record.keep, seconds)

    def outside_steps(self, action: str) -> None:
        if self.in_step:
            raise RuntimeError(f"A step cannot {action}, because a replay skips it. Do that in the handler itself.")

    def _replayable(self) -> None:
        if self.held:
            self.operation.record.body = False
