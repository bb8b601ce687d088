"""Nonstick's own tool errors. Unlike an author's `ToolError`, none of them says that nothing happened."""

from typing import Any

from .._protocol.errors import ToolError, error_result
from .._protocol.messages import Json


class OwnError(ToolError):
    """Raised into a handler or a step, as when a handle is busy. Whatever came before it has still happened."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause} {advice}".rstrip())
        self.cause = cause  # without the advice, which holds only if nothing has been done yet


class TooManyStepsError(OwnError, RuntimeError):
    """Programs that were written for release 0.1.0 know it as a `RuntimeError`."""


class HandleGoneError(OwnError):
    """It advises making a new handle, which is wrong once a step has finished."""


class TimedOutError(OwnError):
    """What a round ends with when its tool's `timeout` has stopped it."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"The tool did not finish within its time limit of {seconds:g} s.")
        self.seconds = seconds


class Refusal(OwnError):
    """Why a call was not carried out, or not all of it. `note` is ours, where `message` is the author's."""

    def __init__(
        self, reason: str | None, message: str, *, note: str = "", crashed: bool = False, **details: Any
    ) -> None:
        super().__init__(f"{message} {note}".rstrip())
        self.reason = reason
        self.message = message
        self.note = note
        self.crashed = crashed  # it stands for an unexpected exception, so a task fails with it
        self.details = details

    def result(self) -> Json:
        result = error_result(self.message, self.reason, **self.details)
        if self.note:
            result["content"].append({"type": "text", "text": self.note})
        return result


class NeedsUserError(Refusal):
    """The user has something to do first. Its `note` says to call again then, which holds only if no step stands."""


class ParkedError(Refusal):
    """A script has come to a tool that is not finished yet. Nothing has gone wrong."""


class NeedsClientError(OwnError):
    """A worker will not run a kept call. The text goes into the operation's history."""

    def __init__(self, why: str) -> None:
        super().__init__(f"Only its client can go on with this call, since {why}.")


class CallAgain(Exception):
    """The request starts afresh: it was taken for a first call, or a worker has stopped where only it can go on."""


class UnsettledError(Exception):
    """Raised by a step of Nonstick's own, to leave itself in doubt and to tell the caller why."""
