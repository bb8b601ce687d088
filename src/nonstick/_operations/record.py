"""What an operation's history adds up to. Anything may read a record; only `machine` makes one."""

import itertools
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from .._values.digest import digest
from .events import Alias, Answered, ApprovalDecided, Fingerprint, HandleChanged, Opening, TaskEnd, UndoCause, WaitKind

BODY = "body"  # a `once` tool or task without any `ctx.step` is treated as one step, which has this slot
APPROVAL = "approval"  # the question of an answer that somebody else gave for the caller

_NAMED = 20
_DIGITS = str.maketrans("", "", "0123456789")


class Stored(msgspec.Struct, frozen=True, gc=False):
    """An event's value. A long one is left in the store until it is needed, and then `text` is None."""

    position: int
    text: bytes | None


class Step(msgspec.Struct, kw_only=True, frozen=True):
    position: int  # at which it first began
    at: float  # and when
    holder: str  # who began it last
    earlier_holders: tuple[str, ...] = ()
    attempt: int
    fingerprint: Fingerprint
    arguments: str  # the digest of the call's own, at that time
    borrowed: dict[str, int] = {}
    retry: bool = False
    effect: bool = True
    last_failure: int = -1  # the position of the last failure that the handler had seen
    tries: int = 1
    most_tries: int | None = None
    check: bool = False
    failed_checks: int = 0
    undo: bool = False
    undoes: str | None = None
    undone: bool = False  # then it has no `effect`, and is kept only for replays of this attempt
    failed: bool = False
    value: Stored | None = None  # what it returned, or its error's text
    keys: tuple[str, ...] = ()  # the idempotency keys of other steps that it asked for
    resolved: bool = False  # its value is an operator's word
    optional: bool = False  # it ran after a No that no longer counts, so a replay may skip it

    @property
    def may_rerun(self) -> bool:
        """Whether, while it has no outcome, there is a safe way to get one."""
        if self.most_tries is None:
            return self.retry
        return self.check or self.tries < self.most_tries


class Wait(msgspec.Struct, kw_only=True, frozen=True):
    position: int
    kind: WaitKind
    name: str
    scope: str
    until: float | None
    message: Stored
    open: bool = True
    signal: str | None = None  # the store key of the one that ended it
    value: Stored | None = None  # and its value


class Undoing(NamedTuple):
    """How an attempt will end, once its steps are undone."""

    cause: UndoCause
    no: str | None
    error: Stored


class Answer(msgspec.Struct, kw_only=True, frozen=True):
    given: Answered
    arguments: str
    value: Stored
    relied_at: int | None = None  # the position of the first step or change that followed it
    timed_out: bool = False  # it is an approval's No, which nobody gave


class PageLink(msgspec.Struct, kw_only=True, frozen=True):
    """A question on a page, for one caller."""

    key: str
    question: str
    value: Stored
    caller: str
    issuer: str | None
    attempt: int
    ttl: float
    until: float
    given: int  # how often
    at: float  # and when last
    verdict: Literal["yes", "no", "withdrawn"] | None = None


class HandleChange(msgspec.Struct, kw_only=True, frozen=True):
    made: HandleChanged
    arguments: str
    value: Stored
    aside: bool  # the answer or failure before it was dropped. Only a replay that takes the same path reuses it


class RecordedResult(msgspec.Struct, kw_only=True, frozen=True):
    value: Stored
    caller: str
    issuer: str | None
    arguments: str
    attempt: int
    until: float
    revisions: dict[str, int]
    # Set if it followed a No: a digest of the answers that led to it.
    declined: str | None = None
    provisional: bool = False  # the user can be asked again
    wanted_again: bool = False


class TaskRecord(msgspec.Struct, kw_only=True, omit_defaults=True, frozen=True):
    """It is also kept in the operation's row, so that a poll reads no history."""

    id: str
    rule: str  # the tool's `owner=`, by which a caller is turned into an owner
    owner: str
    scopes: frozenset[str]
    caller: str
    issuer: str | None
    attempt: int
    created: float
    updated: float
    until: float
    ttl: float
    status: Literal["working", "input_required"] | TaskEnd = "working"
    shown: int | None = None  # the position of its questions or its outcome
    questions: dict[str, str] = {}  # the digests of those that are open, by key
    round: int = 0
    lapses: int = 0
    pause: float = 0  # before a worker takes it again
    waiting_for: tuple[WaitKind, ...] = ()  # meanwhile it takes no place in the queue, and does not expire
    cancel: bool = False
    repeated: bool = False
    outdated: bool = False  # it has ended, and the operation has gone on without it
    succeeded: bool = False
    in_doubt: bool = False
    finished: tuple[str, ...] = ()  # the names of the steps that stood when it ended
    undone: tuple[str, ...] = ()
    progress: str | None = None  # only in the row: it is no part of the history

    @property
    def active(self) -> bool:
        return self.status in ("working", "input_required")

    def expired(self, now: float) -> bool:
        return now >= self.until and not self.waiting_for


class Record(msgspec.Struct):
    opening: Opening
    start: int
    length: int
    attempt: int
    at: float = 0  # the time of the last event
    caller: str = ""
    issuer: str | None = None
    arguments: str = ""
    sent: str = ""  # see `Identity`
    aliases: frozenset[Alias] = frozenset()  # of the calls that have taken it
    preview: Stored | None = None
    whole_arguments: Stored | None = None  # for an approver
    keep: float = 0

    holder: str | None = None  # the fencing token. It outlasts its lease until somebody else acts
    lapsed: bool = False
    by_worker: bool = False  # its last round had no request
    holder_stopping: bool = False

    # What lets it go on without its client.
    call: tuple[int, ...] = ()  # the positions of its kept call, and of each caller that its task has passed to
    unattended: bool = False  # it has been left to workers since the last request took it
    due: float | None = None  # when a worker is to take it
    suspended: bool = False  # until one of its waits is over
    lapses: int = 0  # a task counts its own
    pending: bool = False  # its caller has been told to come back for the outcome
    uncollected: bool = False  # it has an outcome that no caller has been given

    # Each by slot: a step's name and its occurrence, as in "charge#1".
    begun: dict[str, Step] = {}
    ended: dict[str, Step] = {}  # finished or failed
    cleared: dict[str, Step] = {}  # an operator said that these did not happen
    varying: dict[str, frozenset[str]] = {}  # by series
    changes: dict[str, HandleChange] = {}
    closing: tuple[str, ...] = ()
    pinned: dict[
        str, Stored | None
    ] = {}  # by a handle's store key. None once a step has edited it, which no replay does
    waits: dict[str, Wait] = {}
    decision: ApprovalDecided | None = None  # the last, for the audit log
    signals: frozenset[str] = frozenset()  # the store keys of those that it has received
    last_resorts: tuple[str, ...] = ()  # signals right after which an attempt ended, latest first
    dropped: dict[str, int] = {}  # the waits that the handler has cancelled, and at which positions
    undoing: Undoing | None = None
    undone: tuple[str, ...] = ()  # since the last request took it

    answers: dict[str, Answer] = {}
    followed: dict[str, Answer] = {}  # the answers that led to steps, even if another has since replaced them
    declines: dict[tuple[str, str], int] = {}  # the position of the last No, by its question's key and digest
    questions: Stored | None = None  # the last that were asked
    waits_until: float | None = None
    links: dict[str, PageLink] = {}  # all that it has given, by id
    link: str | None = None  # the one that has no answer yet, which a repeat with the same question gives again
    # A call that has given a link has no `requestState`, so the record carries its answers in that one's place.
    carried: frozenset[str] = frozenset()
    carried_until: float = 0

    error: Stored | None = None  # what ended the attempt before this one
    result: RecordedResult | None = None
    abandoned: bool = False
    task: TaskRecord | None = None
    outcomes: tuple[int, ...] = ()  # the positions at which its tasks have ended

    @property
    def held(self) -> bool:
        return self.holder is not None and not self.lapsed

    @property
    def active_task(self) -> TaskRecord | None:
        return self.task if self.task is not None and self.task.active else None

    @property
    def final(self) -> RecordedResult | None:
        return None if self.result is None or self.result.provisional else self.result

    @property
    def doubts(self) -> list[str]:
        """The slots of effects without an outcome. They are running while the operation is held, and then in doubt."""
        return [slot for slot, step in self.begun.items() if step.effect] if self.begun else []

    @property
    def finished(self) -> list[str]:
        """The slots of the effects that stand."""
        return [slot for slot, step in self.ended.items() if step.effect and not step.failed]

    @property
    def has_effect(self) -> bool:
        """Whether any effect has finished."""
        return bool(self.ended and self.finished)

    @property
    def safe_to_rerun(self) -> bool:
        """Whether the handler may run again: no step is in doubt, or each that is can be checked or repeated."""
        return not [step for step in self.begun.values() if step.effect and not step.may_rerun]

    @property
    def settles_itself(self) -> bool:
        """Whether it has steps in doubt, and each of them can be checked."""
        return bool(self.doubts) and all(self.begun[slot].check for slot in self.doubts)

    @property
    def undoable(self) -> list[str]:
        """The slots to undo, last first, up to a step that has no undo. None while a step is in doubt."""
        if any(self.begun[slot].undoes is None for slot in self.doubts):
            return []
        last_first = sorted(self.finished, key=lambda slot: -self.ended[slot].position)
        return list(itertools.takewhile(lambda slot: self.ended[slot].undo, last_first))

    @property
    def shown_arguments(self) -> Stored | None:
        """What operators see of its arguments: all of them, for as long as somebody has to approve."""
        if self.whole_arguments and any(wait.kind == "approval" for wait in self.open_waits.values()):
            return self.whole_arguments
        return self.preview

    @property
    def open_waits(self) -> dict[str, Wait]:
        return {slot: wait for slot, wait in self.waits.items() if wait.open}

    def awaits(self, signal: str) -> list[str]:
        """The slots of the open waits for a signal's name."""
        return [slot for slot, wait in self.open_waits.items() if wait.kind == "signal" and wait.name == signal]

    def step(self, slot: str) -> Step | None:
        return self.begun.get(slot) or self.ended.get(slot)

    def key_attempt(self, slot: str, otherwise: int | None = None) -> int:
        """A step keeps its idempotency key until its author says that it failed: a frozen replica may still use it."""
        if (step := self.step(slot) or self.cleared.get(slot)) is not None:
            return step.attempt
        if self.attempt > 0:
            for step in (*self.begun.values(), *self.cleared.values(), *self.ended.values()):
                if slot in step.borrowed:
                    return step.borrowed[slot]
        return self.attempt if otherwise is None else otherwise

    def key(self, slot: str) -> str:
        """The idempotency key that a step was given: its own, unless that was another step's."""
        step = self.step(slot) or self.cleared.get(slot)
        given = step.borrowed if step is not None and step.borrowed else {slot: self.key_attempt(slot)}
        return step_key(self.opening.nonce, *next(iter(given.items())))


def step_key(nonce: str, slot: str, attempt: int) -> str:
    return digest(nonce, slot, attempt)


def step_name(slot: str) -> str:
    return slot.rpartition("#")[0]


@lru_cache(1024)
def series(slot: str) -> str:
    """What the turns of a loop have in common: their step's name, without any number in it."""
    return step_name(slot).translate(_DIGITS)


def step_names(slots: Iterable[str], body: str = BODY) -> tuple[str, ...]:
    """For a message, so each comes once, and after a few the rest are left out."""
    names = tuple(dict.fromkeys(step_name(slot) or body for slot in slots))
    return names if len(names) <= _NAMED else (*names[:_NAMED], "...")
