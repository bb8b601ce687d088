"""The ways in which a round can end. `machine.conclude` says what each makes of the record."""

from dataclasses import dataclass
from enum import IntEnum, auto

from .._protocol.errors import ToolError
from .._protocol.messages import Json
from .._store.base import StoreError


@dataclass(frozen=True, slots=True)
class No:
    """The user's last word before an ending was No."""

    key: str  # of the first No since the last yes
    answers: str  # a digest of all the answers that the handler was given


@dataclass(frozen=True, slots=True)
class Returned:
    result: Json
    encoded: bytes
    keep: float
    revisions: dict[str, int]
    no: No | None


@dataclass(frozen=True, slots=True)
class Raised:
    """The author's own `ToolError`, which says that the work that failed had no effect."""

    error: ToolError
    no: No | None = None


@dataclass(frozen=True, slots=True)
class Crashed:
    """Any other exception, Nonstick's own errors included. It says nothing about effects."""

    error: Exception


@dataclass(frozen=True, slots=True)
class NeedsInput:
    """It has questions. Without any, the client is only to send its answers again."""


@dataclass(frozen=True, slots=True)
class Detached:
    """It is to go on as a task."""


@dataclass(frozen=True, slots=True)
class Waiting:
    """It has come to a wait that is not over."""


@dataclass(frozen=True, slots=True)
class Deferred:
    """A worker is to go on with it after a pause."""

    seconds: float


@dataclass(frozen=True, slots=True)
class ReplayedForUndo:
    """It was replayed only to find the steps that are to be undone, and is to go no further."""


@dataclass(frozen=True, slots=True)
class Undone:
    """Its attempt failed with this text, and all that could be undone has been."""

    text: str
    cancelled: bool


@dataclass(frozen=True, slots=True)
class UndoFailed:
    cause: str


@dataclass(frozen=True, slots=True)
class Diverged:
    """It did not do what its record says that it did before."""

    cause: str


@dataclass(frozen=True, slots=True)
class Doubted:
    """A step ended with no word on whether it happened."""

    remark: str = ""  # for the caller
    crashed: bool = True  # it raised in this round
    hopeful: bool = True  # nothing suggests that a repeat would end the same way


@dataclass(frozen=True, slots=True)
class Repeated:
    """It turned out to have its reply already."""

    reply: Json


@dataclass(frozen=True, slots=True)
class Cancelled:
    """By `tasks/cancel`."""


@dataclass(frozen=True, slots=True)
class Interrupted:
    """Its client has left, or its replica is shutting down."""


@dataclass(frozen=True, slots=True)
class OutOfTime:
    """Its replica is shutting down, too soon to begin a step."""


@dataclass(frozen=True, slots=True)
class Superseded:
    """Somebody else has taken the operation."""


@dataclass(frozen=True, slots=True)
class Outage:
    error: StoreError


Ending = (
    Returned
    | Raised
    | Crashed
    | NeedsInput
    | Detached
    | Waiting
    | Deferred
    | ReplayedForUndo
    | Undone
    | UndoFailed
    | Diverged
    | Doubted
    | Repeated
    | Cancelled
    | Interrupted
    | OutOfTime
    | Superseded
    | Outage
)


class Severity(IntEnum):
    """Of several reasons to stop a handler, the most severe counts, and of equals the first."""

    WAIT = auto()
    QUESTION = auto()  # it comes before a wait, while the client is there
    PAUSE = auto()
    FAILURE = auto()  # it counts even if the handler ends by itself before it is stopped


def severity(ending: Ending) -> Severity:
    if isinstance(ending, Waiting | ReplayedForUndo):
        return Severity.WAIT
    if isinstance(ending, NeedsInput):
        return Severity.QUESTION
    if isinstance(ending, Detached | Repeated | Cancelled | Interrupted):
        return Severity.PAUSE
    return Severity.FAILURE
