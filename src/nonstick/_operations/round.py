"""One round of one call, as a running handler sees it: its answers, its operation and its ways to stop."""

import asyncio
import inspect
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import Context, copy_context
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from .._protocol.confirmation import is_yes_or_no
from .._protocol.envelope import mapping
from .._protocol.errors import ToolError, missing_capability
from .._protocol.headers import NAMED_BY
from .._protocol.messages import TASKS, Json, Request, declares
from .._protocol.request_extensions import AuditNote, Cancellation, LinkPrefix, SpanTags
from .._runtime.runtime import Runtime
from .._runtime.threads import Thread, Threads
from .._store.base import StoreError
from .._values.digest import canonical
from .._values.masks import Masks
from . import admission, endings, links, machine, performing, replies
from .activity import Activity
from .answers import Answers, InputRequest, Ticket
from .events import HandleChanged
from .halting import Halter
from .identity import Basis, Identity
from .links import PageQuestion
from .machine import Obstacle
from .operation import Operation
from .record import APPROVAL, BODY, HandleChange, Record, RecordedResult, Stored
from .replay import Replay
from .replies import Repeat, Replies
from .run_options import RunOptions, WorkerRun
from .steps import Steps
from .waits import Waits

if TYPE_CHECKING:
    from .._database.connections import OpenTransaction

T = TypeVar("T")

_BRANCHES_CATCH_UP = 1


class Round(Struct, eq=False, dict=True):
    runtime: Runtime
    request: Request
    options: RunOptions

    ticket: Ticket | None = None
    thread: Thread | None = None  # reserved for a handler that blocks
    on_thread: bool = False  # followed only if it has a timeout
    timed_out: bool = False
    findable: bool = False  # though its tool has no `once`, a repeat leads here, as it has given a link
    _for_page: PageQuestion | None = None

    clean_up: Callable[[bool], Awaitable[Exception | None]] | None = None  # of its dependencies
    left_open: "Callable[[Iterable[object]], OpenTransaction | None] | None" = None  # by a step's inputs
    on_finish: Callable[[endings.Ending | None], Awaitable[None]] | None = None  # after its steps and undos
    on_arrival: Callable[["Round"], Awaitable[None]] | None = None  # with the record read, whether or not it is to run
    ending: endings.Ending | None = None  # as it was recorded

    joined: bool = False  # it has claimed the operation, or may have
    _joining: asyncio.Task[None] | None = None
    since: int = 0  # the length of the history then
    acted: bool = False  # an effect has begun in this round
    withdraw_body: bool = False  # the handler has not started, or has shown that it does not count as one step
    may_miss_token: bool = False
    missed_token: str | None = None  # the service for want of whose token the handler was stopped
    after: Record | None = None  # what its ending will make of the record, while the store is away
    changed_after_no: bool = False  # since a No, it has changed a handle other than to take something back

    recorded_changes: dict[str, HandleChange] = {}  # what earlier rounds did to handles
    pinned: dict[str, Stored | None] = {}  # see `Record.pinned`
    given: dict[str, bytes] = {}  # the handles among the arguments, as the handler got them
    unsaved: list[HandleChanged] = []  # what it did to handles before it had a record
    revisions: dict[str, int] = {}  # of the handles among the arguments, by store key
    closing: set[str] = set()  # store keys of the handles to delete on success
    failures: dict[str, int] = {}  # the failed steps that the handler has seen, and where they failed

    context: Context = field(default_factory=copy_context)  # before the handler has added to it
    masks: Masks = field(default_factory=Masks)  # for the tokens that the handler has been given
    activity: Activity = field(default_factory=Activity)  # followed only while the handler counts as one step
    replay: Replay = field(default_factory=Replay)

    def __post_init__(self) -> None:
        runtime, extensions = self.runtime, self.request.extensions
        self.identity = identity = self.options.identity
        self.halter = Halter(runtime)
        self.cancellation = extensions[Cancellation]
        if identity is not None and identity.basis is not Basis.KEY:
            self.cancellation.repeatable = True
        self.tags = extensions[SpanTags]
        if (note := extensions.get(AuditNote)) is not None:
            note.round = self
        self.worker_run = extensions.get(WorkerRun)
        self.in_worker = self.worker_run is not None
        self.in_task = self.worker_run is not None and self.worker_run.is_task
        self.tool_errors = runtime.settings.tool_errors  # an included server's environment sets its own
        self.link_prefix = extensions.get(LinkPrefix)
        self.keep = identity.keep if identity else max(runtime.limits.retention, runtime.limits.question_ttl)

    def __repr__(self) -> str:
        """Without its fields: error reporters log a frame's variables, and these hold arguments and answers."""
        return f"<Round of {self.options.name!r}>"

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.ticket, mapping(self.request.params, "inputResponses"), self.request.caller)

    @cached_property
    def steps(self) -> Steps:
        return Steps(self)

    @cached_property
    def waits(self) -> Waits:
        return Waits(self)

    @cached_property
    def threads(self) -> Threads:
        """Where its handler and steps run if they block. A live object has its own."""
        return self.runtime.threads

    @cached_property
    def operation(self) -> Operation:
        if self.worker_run is not None:
            operation = self.worker_run.operation
        elif self.identity is None:
            operation = Operation(self.runtime, self.ticket.operation if self.ticket else secrets.token_hex(16))
        else:
            if self.ticket is not None and self.ticket.operation != self.identity.id:
                self.identity = self._continued(self.identity, self.ticket)
            operation = Operation(self.runtime, self.identity.id)
        self.tags["nonstick.operation.id"] = operation.id
        return operation

    def _continued(self, identity: Identity, ticket: Ticket) -> Identity:
        """Later rounds keep the identity of the first, though some clients make a key for each request."""
        if identity.formerly is not None and identity.formerly.id == ticket.operation:
            return identity.formerly
        return identity if identity.basis is Basis.NAMED else replace(identity, id=ticket.operation, basis=Basis.KEY)

    @property
    def record(self) -> Record | None:
        """The record, once this round has joined the operation."""
        return self.operation.record if self.joined else None

    @property
    def held(self) -> Record:
        assert self.operation.record is not None
        return self.operation.record

    @property
    def private(self) -> bool:
        """Whether no other request can name this operation, so that none can be a repeat of this one."""
        return self.identity is None and self.ticket is None and not self.in_worker

    @property
    def inferred(self) -> bool:
        return self.identity is not None and self.identity.basis is Basis.ALL

    @property
    def wants_task(self) -> bool:
        undoing = self.record is not None and self.record.undoing is not None
        return not (self.in_worker or undoing) and declares(self.request.capabilities, "extensions", TASKS)

    @property
    def body_is_step(self) -> bool:
        """Whether the handler, as far as anyone knows yet, counts as one step."""
        return not self.withdraw_body and (record := self.record) is not None and BODY in record.begun

    @property
    def may_have_acted(self) -> bool:
        """Whether a handler without steps has come so far that to stop it for a token leaves it in doubt."""
        return self.body_is_step and not self.options.stepped and self.activity.busy

    @property
    def page_question(self) -> PageQuestion | None:
        """What the caller is to answer on a page. Questions that the host can answer come first."""
        return None if self.answers.requests else self._for_page

    @property
    def in_step(self) -> str | None:
        """The slot of the step whose function is executing."""
        run = performing.current.get()
        return run.slot if run is not None and run.round is self else None

    def replies(self, record: Record) -> Replies:
        repeat = Repeat.SAME_CALL if self.findable else Repeat.NONE
        if self.identity is not None:
            # A worker no longer has the key that its call came with.
            by_key = self.identity.basis is Basis.KEY or (self.in_worker and self.identity.basis is Basis.ALL)
            repeat = Repeat.SAME_KEY if by_key else Repeat.SAME_CALL
        return Replies(self.operation.id, record, repeat)

    def binding(self) -> str:
        """What sealed state is tied to: this server, caller, method, name and arguments."""
        request = self.request
        name, arguments = request.params.get(NAMED_BY[request.method]), canonical(mapping(request.params, "arguments"))
        return self.runtime.key("state", request.caller.issuer, request.caller.subject, request.method, name, arguments)

    def adopt(self) -> None:
        """Start from the record as it is, now that this round holds it."""
        record = self.held
        self.joined, self.since, self.keep = True, record.length, max(self.keep, record.keep)
        self.recorded_changes, self.unsaved = record.changes, []
        self.replay.expect(record)

    def forget_steps(self) -> None:
        """Once it has ended. They refer back to it, so all of it would be left to the garbage collector."""
        vars(self).pop("steps", None)
        self.replay = Replay()  # it has what their functions captured, such as the handler's context

    def own_wait(self) -> AbstractContextManager[None]:
        """For a wait of Nonstick's, which is no work of the step or the handler that it comes in."""
        return (performing.current.get() or self).activity.excused()

    def expect_tokens(self) -> None:
        """From here on, look out for what the handler does before it asks for a token."""
        if self.may_miss_token and self.body_is_step and not self.options.stepped:
            self.activity.watch_calls()

    def obstructed(self, slot: str | None) -> bool:
        """Ask why the machine has refused a step or a change, and stop the handler if it must not go on."""
        record, answers = self.operation.record, self.answers.used.values()
        obstacle = machine.obstacle(record, self.operation.token, slot, answers, self.since) if record else None
        if obstacle is Obstacle.DECLINED:
            self.halter.stop(endings.Raised(ToolError("The user has since said No, so the call was stopped.")))
        elif obstacle is Obstacle.CANCELLED:
            self.halter.stop(endings.Cancelled())
        elif obstacle is Obstacle.UNDOING:
            self.halter.stop(endings.ReplayedForUndo())
        elif obstacle is Obstacle.SUPERSEDED or record is None:
            self.halter.stop(endings.Superseded())
        return self.halter.stopping

    async def invoke(self, function: Callable[..., Any], /, **arguments: Any) -> Any:
        """Call a handler that blocks."""
        thread = self.thread or await self.threads.reserve()
        return await self.call_blocking(thread.run, partial(function, **arguments))

    async def call_blocking(
        self, on_thread: Callable[[Callable[[], Any]], Awaitable[Any]], handler: Callable[[], Any]
    ) -> Any:
        """Have `on_thread` call the handler, and note for how long nothing can stop it."""
        if self.options.timeout is None:
            return await on_thread(handler)

        def call() -> Any:
            value = handler()
            if inspect.isawaitable(value):  # a plain decorator around an async handler, which can be stopped
                self.on_thread = False
            return value

        self.on_thread = True
        try:
            return await on_thread(call)
        finally:
            self.on_thread = False

    async def guard(self, work: Awaitable[T]) -> T:
        """Await the store on the handler's behalf. An outage halts it, and cannot be caught."""
        try:
            with self.activity.excused():
                return await work
        except StoreError as error:
            if self.in_step:
                raise
            await self.halter.halt(endings.Outage(error))

    async def fail(self, error: ToolError) -> NoReturn:
        """End the attempt with an error that the handler cannot catch."""
        await self.halter.halt(endings.Raised(error))

    async def join(self) -> Record:
        """Hold the operation, before anything is recorded in it."""
        if not self.joined and self._joining is None and not self.halter.stopping:
            self._joining = self.halter.start(self._join())
        if self._joining is not None:  # it goes on even if the branch that began it has been cancelled
            await asyncio.shield(self._joining)
            self._joining = None
        if self.halter.stopping:
            await self.halter.halt()
        return self.held

    async def _join(self) -> None:
        try:
            if (ending := await admission.join(self)) is not None:
                self.halter.stop(ending)
        except StoreError as error:
            self.halter.stop(endings.Outage(error))
        except Exception as error:
            self.halter.stop(endings.Crashed(error))

    async def ask(self, question: InputRequest[T]) -> T:
        self.outside_steps("ask a question")
        if self.request.method not in NAMED_BY:
            raise RuntimeError(f"{self.request.method} cannot ask questions; only tools, prompts and resources can.")
        if (found := self.answers.find(question)) is None:
            self.withdraw_body = True
            lacking = [path for path in question.capabilities if not declares(self.request.capabilities, *path)]
            if lacking and not self._move_to_page(question):
                await self.halter.halt(endings.Crashed(missing_capability(*lacking[0])))
            await self.halter.halt(endings.NeedsInput())
        await self.heard_answer()
        return found[0]

    def _move_to_page(self, question: InputRequest[T]) -> bool:
        """For the question that has just been added to those for the host. Of several, a page asks the first."""
        if not is_yes_or_no(question.method, question.params):
            return False
        if self.link_prefix is None:
            if self.options.kind == "tool":
                links.suggest_option(self.runtime, self.request, "Server(confirm_by_link=True)")
            return False
        key, request = self.answers.requests.popitem()
        moved = PageQuestion(key, self.answers.asked.pop(key), request)
        self._for_page = self._for_page or moved
        return True

    async def heard_answer(self) -> None:
        """The same No as before has the same result.

        A handler goes on if it has something to take back, or a rejection, which only the end of its attempt clears.
        """
        self.expect_tokens()  # what comes before a question is there to be replayed
        if not self.joined or (no := self.answers.last_no()) is None:
            return
        rejected = any(each.question == APPROVAL and each.verdict == "no" for each in self.answers.used.values())
        result = None if self.held.undoable or rejected else self.declined_result
        if result is not None and result.declined == no.answers and not self._changed_since(result):
            self.withdraw_body = True
            recorded = msgspec.json.decode(await self.guard(self.operation.require(result.value)), type=Json)
            await self.halter.halt(endings.Repeated(replies.repeated(recorded, result, self.request.caller, None)))
        if self.body_is_step and not self.options.stepped:
            self.activity.watch_after_no()

    async def stop_if_undoing(self) -> None:
        """Before anything new. Other branches get a moment to come to the steps that are to be undone."""
        if self.held.undoing is not None:
            await asyncio.sleep(0 if self.halter.in_handler_task else _BRANCHES_CATCH_UP)
            await self.halter.halt(endings.ReplayedForUndo())

    def _changed_since(self, result: RecordedResult) -> bool:
        return any(change.value.position > result.value.position for change in self.held.changes.values())

    @property
    def declined_result(self) -> RecordedResult | None:
        """The result that the same call had after a No, if the user is now being asked again."""
        record = self.record
        if record is None or record.result is None or self.operation.now >= record.result.until:
            return None
        return record.result if record.result.arguments == record.arguments else None

    async def detach(self, *, required: bool) -> None:
        self.outside_steps("detach")
        if self.request.method != "tools/call":
            raise RuntimeError("Only a tool can become a task.")
        if self.wants_task:
            self.withdraw_body = True
            await self.join()
            await self.halter.halt(endings.Detached())
        if required and not self.in_worker and not declares(self.request.capabilities, "extensions", TASKS):
            self.withdraw_body = True
            await self.halter.halt(endings.Crashed(missing_capability("extensions", TASKS)))

    def interrupt(self, ending: endings.Cancelled | endings.Interrupted) -> None:
        """Stop a worker's round. A body that counts as one step is never paused, and is cancelled only if it can be."""
        if isinstance(ending, endings.Cancelled) and not machine.may_cancel_at_once(self.held):
            return
        if not (self.body_is_step and (isinstance(ending, endings.Interrupted) or self.options.blocking)):
            self.halter.stop(ending)

    def outlive(self, seconds: float) -> None:
        """Keep a `once` operation for at least this long, because a handle could name it until then."""
        if self.identity is not None and not self.inferred:
            self.keep = max(self.keep, seconds)

    def begin_acting(self) -> None:
        """Let the response's headers go. Not a script's: any of its calls may still need a 403 to ask for a scope."""
        self.cancellation.acting = self.options.kind != "script"

    def outside_steps(self, action: str) -> None:
        if self.in_step:
            raise RuntimeError(f"A step cannot {action}, because a replay skips it. Do that in the handler itself.")
