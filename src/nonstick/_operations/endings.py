"""The ways in which a round can end. `machine.conclude` says what each makes of the record."""

from enum import IntEnum, auto

from msgspec import Struct

from .._protocol.errors import ToolError
from .._protocol.messages import Json
from .._store.base import StoreError


class No(Struct, frozen=True):
    """The user's last word before an ending was No."""

    key: str  # of the first No since the last yes
    answers: str  # a digest of all the answers that the handler was given


class Ending(Struct, frozen=True):
    pass


class Returned(Ending, frozen=True):
    result: Json
    encoded: bytes
    keep: float
    revisions: dict[str, int]
    no: No | None


class Raised(Ending, frozen=True):
    """The author's own `ToolError`, which says that the work that failed had no effect."""

    error: ToolError
    no: No | None = None


class Crashed(Ending, frozen=True):
    """Any other exception, Nonstick's own errors included. It says nothing about effects."""

    error: Exception


class NeedsInput(Ending, frozen=True):
    """It has questions. Without any, the client is only to send its answers again."""


class Detached(Ending, frozen=True):
    """It is to go on as a task."""


class Waiting(Ending, frozen=True):
    """It has come to a wait that is not over."""


class Deferred(Ending, frozen=True):
    """A worker is to go on with it after a pause."""

    seconds: float


class ReplayedForUndo(Ending, frozen=True):
    """It was replayed only to find the steps that are to be undone, and is to go no further."""


class Undone(Ending, frozen=True):
    """Its attempt failed with this text, and all that could be undone has been."""

    text: str
    cancelled: bool


class UndoFailed(Ending, frozen=True):
    cause: str


class Diverged(Ending, frozen=True):
    """It did not do what its record says that it did before."""

    cause: str


class Doubted(Ending, frozen=True):
    """A step ended with no word on whether it happened."""

    remark: str = ""  # for the caller
    crashed: bool = True  # it raised in this round
    hopeful: bool = True  # nothing suggests that a repeat would end the same way


class Repeated(Ending, frozen=True):
    """It turned out to have its reply already."""

    reply: Json


class Cancelled(Ending, frozen=True):
    """By `tasks/cancel`."""


class Interrupted(Ending, frozen=True):
    """Its client has left, or its replica is shutting down."""


class OutOfTime(Ending, frozen=True):
    """Its replica is shutting down, too soon to begin a step."""


class Superseded(Ending, frozen=True):
    """Somebody else has taken the operation."""


class Outage(Ending, frozen=True):
    error: StoreError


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
