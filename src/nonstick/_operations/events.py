"""Everything that can happen to an operation. Its history is a list of these, and its record is what they add up to.

This is the stored format: an entry's type is the class's name in snake case, and its facts are the fields. What may
hold a user's data is never a fact. It is the event's `value`, JSON that is stored beside the facts and can be erased.
"""

import re
from typing import Any, Literal

import msgspec

from .._store.rows import HistoryEntry

Kind = Literal["tool", "prompt", "resource", "script", "upstream", "middleware"]
TaskEnd = Literal["completed", "failed", "cancelled"]
WaitKind = Literal["signal", "approval", "sleep"]
UndoCause = Literal["error", "cancelled", "abandoned"]


class Facts(msgspec.Struct, kw_only=True, omit_defaults=True, frozen=True):
    pass


class Event(Facts, kw_only=True, frozen=True):
    value: bytes | None = None


class Alias(Facts, kw_only=True, frozen=True):
    """What an operation's id would be without the defaults among its arguments, and a digest of their schema."""

    id: str
    schema: str


class Opening(Facts, kw_only=True, frozen=True):
    """What is fixed for the life of an operation."""

    nonce: str  # tells it from an earlier operation with the same id
    kind: Kind
    server: str
    tool: str
    owner: str
    once: bool  # whether a call that starts afresh can be known as a repeat
    history: float  # seconds for which it is kept after it has ended
    values: bool = True  # whether its values stay in its history
    attempt: int = 0


class Fingerprint(Facts, kw_only=True, frozen=True):
    """How a step was called, for telling whether a replay calls it the same way. See `fingerprints`."""

    arguments: str
    function: str = ""
    likeness: str = ""  # a digest of the function and its inputs, without the step's name or idempotency keys
    site: str = ""
    traits: dict[str, str] = {}


# Who holds it.


class Called(Event, kw_only=True, frozen=True):
    """A request took the operation. The value is the start of its arguments, if they are new."""

    holder: str
    caller: str
    issuer: str | None  # None if it is not known
    arguments: str = ""  # their digest, for a `once` call
    sent: str = ""  # the same without their defaults, if that differs
    alias: Alias | None = None
    keep: float
    body: bool = False  # its handler is about to run, and counts as one step
    opens: Opening | None = None


class CallKept(Event, kw_only=True, frozen=True):
    """The value is what a worker needs to go on without the client: the call, and its caller's claims."""


class TakenUp(Event, kw_only=True, frozen=True):
    """A worker took it, to run its task or its kept call."""

    holder: str


class HolderStopping(Event, frozen=True):
    """Its worker's replica is shutting down. If the lease now lapses, the operation is not to blame."""


class Lapsed(Event, frozen=True):
    """Its holder's lease ran out."""


class Regained(Event, frozen=True):
    """That holder was only slow, and nobody else had taken it."""


class Stopped(Event, kw_only=True, frozen=True):
    """A round ended without a result, a question or the author's error. The value says more."""

    cause: Literal["crashed", "diverged", "doubt", "interrupted", "outage", "repeated", "undo_failed"]


class Postponed(Event, kw_only=True, frozen=True):
    """A round ended, and a worker is to go on after a pause."""

    seconds: float


# Steps.


class StepBegun(Event, kw_only=True, frozen=True):
    step: str
    holder: str
    attempt: int  # that its key belongs to
    fingerprint: Fingerprint
    borrowed: dict[str, int] = {}  # the idempotency keys of other steps that it is given, as slots and attempts
    retry: bool = False
    effect: bool = True
    tries: int | None = None  # how often it may run, if its author has said
    check: bool = False  # whether there is a way to ask if it happened
    undo: bool = False  # whether there is a way to take it back
    undoes: str | None = None  # the slot of the step that it takes back
    answers: tuple[str, ...] = ()  # the question keys of the answers that it is the first to rely on
    failures: int = -1  # the position of the last failure that the handler had seen
    varying: tuple[str, ...] = ()  # the traits in which it differs from the step before it in its series


class StepFinished(Event, kw_only=True, frozen=True):
    """The value is what the step returned."""

    step: str
    effect: bool = True
    closes: tuple[str, ...] = ()  # store keys of the handles that it closed
    edits: tuple[str, ...] = ()  # and of those that it edited
    keys: tuple[str, ...] = ()  # the idempotency keys of other steps that it asked for
    checked: bool = False  # the value is from its check


class StepFailed(Event, kw_only=True, frozen=True):
    """Its author, or its check, said that nothing happened. The value is the error: see `tool_errors`."""

    step: str
    checked: bool = False
    keeps_key: bool = False  # one of its requests may still be on its way


class CheckFailed(Event, kw_only=True, frozen=True):
    """A step's check could not say whether it happened."""

    step: str


class StepRolledBack(Event, kw_only=True, frozen=True):
    """The step had returned, and then the transaction that it wrote in was rolled back."""

    step: str


class UndoBegun(Event, kw_only=True, frozen=True):
    """The attempt is over, and ends once its steps are undone. The value is the text of its error."""

    cause: UndoCause
    no: str | None = None
    by: str = ""  # who abandoned it


class StepWithdrawn(Event, kw_only=True, frozen=True):
    """The step was recorded as begun, and certainly had no effect. So is a body that stops at a question."""

    step: str


class HandleChanged(Event, kw_only=True, frozen=True):
    """A handle was made, and the value is its id; or edited, and the value is what the edit saw."""

    id: str
    name: str  # "create" and its type, or "edit" and its store key
    revision: int | None = None  # that an edit saw
    path: str | None = ""  # a digest of the answers and failures that led to it. None if some came inside its block
    site: str = ""
    outcome: str = ""  # a digest of the value that it saved
    before: str = ""  # and of the one that it saw
    difference: dict[str, str] = {}  # see `_handles.differences`
    reverses: tuple[str, ...] = ()  # the ids of the earlier edits that it takes back
    replaces: str | None = None  # the id of one that was made for other arguments
    answers: tuple[str, ...] = ()
    failures: int = -1
    aside: bool = False


# Questions.


class Asked(Event, kw_only=True, frozen=True):
    """The value is the questions, by key."""

    ttl: float


class Answered(Event, kw_only=True, frozen=True):
    """The value is the client's response."""

    key: str  # the question's key in `inputRequests`
    question: str  # the question's digest
    response: str  # likewise
    caller: str
    issuer: str | None
    verdict: Literal["yes", "no"] | None = None  # None when no person was asked, as for sampling


class LinkGiven(Event, kw_only=True, frozen=True):
    """As `Asked`, for one yes-or-no question that its caller is to answer on a page."""

    key: str
    question: str  # its digest
    ttl: float
    answers: tuple[str, ...] = ()  # the question keys of the answers that led to it


class LinkAnswered(Event, kw_only=True, frozen=True):
    """The `Answered` that follows was given on this link's page."""

    link: str
    verdict: Literal["yes", "no"]


class QuestionExpired(Event, frozen=True):
    pass


# Waits.


class WaitBegun(Event, kw_only=True, frozen=True):
    """For an approval, the value is its message."""

    wait: str  # its slot
    kind: WaitKind
    name: str = ""  # of a signal
    scope: str = ""  # that an approver needs
    seconds: float | None = None
    answers: tuple[str, ...] = ()


class ArgumentsShown(Event, frozen=True):
    """The value is the call's arguments in full, for an approver, where `Called` has only their start or nothing."""


class HandlePinned(Event, kw_only=True, frozen=True):
    """The value is a handle argument as the handler was given it. Replays get that, however long the wait."""

    handle: str  # its store key


class Suspended(Event, kw_only=True, frozen=True):
    """A round ended at these waits. A worker goes on when any of them is over."""

    waits: tuple[str, ...]


class Parked(Event, kw_only=True, frozen=True):
    """A script has stopped at a tool that waits. It goes on when its caller sends it again."""

    ttl: float


class WaitEnded(Event, kw_only=True, frozen=True):
    """Its time was up, or else a signal came, and the value is that signal's."""

    wait: str
    signal: str | None = None  # its store key


class WaitDropped(Event, kw_only=True, frozen=True):
    """The handler cancelled it, as when another was over first. So it is not over in a replay either."""

    wait: str


class ApprovalDecided(Event, kw_only=True, frozen=True):
    wait: str
    verdict: Literal["yes", "no"]
    by: str  # a caller's subject, an operator, or "timeout"
    issuer: str | None = None  # None unless a caller decided


# Endings.


class Succeeded(Event, kw_only=True, frozen=True):
    """The value is the result."""

    keep: float
    revisions: dict[str, int] = {}  # of the handles that the result was computed from
    no: str | None = None  # the question key of the No that led to it
    answers: str = ""  # with a No, a digest of all the answers that led to it


class AttemptFailed(Event, kw_only=True, frozen=True):
    """The value is the error's text."""

    no: str | None = None


class Collected(Event, frozen=True):
    """A caller was given the outcome that a worker had reached without one."""


class WantedAgain(Event, frozen=True):
    """Called again, after a No with steps before and after it. That cannot be rerun, so it is shown as stalled."""


# Tasks.


class TaskStarted(Event, kw_only=True, frozen=True):
    """The value is the call: its params, trace context and capabilities, and the caller's claims."""

    id: str
    rule: str  # the tool's `owner=`
    owner: str
    ttl: float
    created: float
    scopes: frozenset[str] = frozenset()
    answers: tuple[str, ...] = ()  # the question keys of the answers that its call had been given
    round: int = 0
    lapses: int = 0


class TaskAsked(Event, kw_only=True, frozen=True):
    """The value is the questions, as its client is to see them."""

    questions: dict[str, str]  # their digests, by key


class TaskPassed(Event, kw_only=True, frozen=True):
    """Another of its owners said yes, so it goes on as their call. The value is their claims."""

    caller: str
    issuer: str


class TaskRepeated(Event, frozen=True):
    """It was also given to a call that may have been meant as a new one."""


class CancelRequested(Event, kw_only=True, frozen=True):
    caller: str = ""


class TaskReleased(Event, kw_only=True, frozen=True):
    """Its worker let it go unfinished, for any replica to take."""

    outage: bool = False


class TaskEnded(Event, kw_only=True, frozen=True):
    """The value has its "result" or "error", and its "statusMessage"."""

    status: TaskEnd
    succeeded: bool = False  # its result is that of the operation
    in_doubt: bool = False
    task: dict[str, Any] = {}  # as it then stood, for when the operation has gone on under another


# Operators.


class Resolved(Event, kw_only=True, frozen=True):
    """The value is what the step returned, if it happened."""

    step: str
    happened: bool
    resume: bool = False
    by: str = ""  # a caller's subject, or an operator


class Resumed(Event, kw_only=True, frozen=True):
    by: str = ""


class Abandoned(Event, kw_only=True, frozen=True):
    by: str = ""


WITH_CLAIMS = (CallKept, TaskStarted, TaskPassed)  # whose values are never shown
TYPES = {kind: re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower() for kind in Event.__subclasses__()}
_KINDS = {name: kind for kind, name in TYPES.items()}


def facts_of(event: Event) -> bytes:
    return msgspec.json.encode(event if event.value is None else msgspec.structs.replace(event, value=None))


def event_of(entry: HistoryEntry) -> Event:
    event = msgspec.json.decode(entry.facts, type=_KINDS[entry.type])
    return event if entry.value is None else msgspec.structs.replace(event, value=entry.value)


def text_value(text: str) -> bytes:
    """Half a surrogate pair, which has no JSON form, becomes a question mark."""
    return msgspec.json.encode(text.encode(errors="replace").decode())
