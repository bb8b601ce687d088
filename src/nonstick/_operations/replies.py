"""What a caller is told about an operation. Each sentence is true of the record that it is made from."""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from .._protocol.errors import ProtocolError, ToolError
from .._protocol.messages import REPEAT_KEY, Caller, Json
from . import machine
from .endings import Doubted
from .errors import NeedsUserError, OwnError, ParkedError, Refusal
from .events import WaitKind
from .record import BODY, Record, RecordedResult, TaskRecord, step_names

CONFLICT = "idempotency_key_conflict"
REPLAYED = "This repeats an identical, earlier call. It was not done again; above is its result."

_INFERRED = "This repeats an identical call from the last few minutes. It was not done again; above is its result."
_ONLY_THE_USER = "Only the user may answer there: do not open it yourself, and do not try to get this done another way."
_STILL_RUNNING = "It could not be stopped, and is still running."
_STANDING = "Already carried out, and not undone:"
_UNDONE = "Carried out, and then undone:"
_AWAITED = {"approval": "somebody else's approval", "signal": "word from outside", "sleep": "a set time"}


class Repeat(enum.Enum):
    """Which later call is known as a repeat of this one."""

    SAME_CALL = "same_call"
    SAME_KEY = "same_key"
    NONE = None


_SAFE = {
    Repeat.SAME_CALL: "Repeating this same call is safe",
    Repeat.SAME_KEY: "Repeating this same call is safe only under the same idempotency key",
}


@dataclass(frozen=True, slots=True)
class Replies:
    id: str
    record: Record
    repeat: Repeat = Repeat.NONE

    @property
    def _check(self) -> str:
        return _check(self.id)

    @property
    def _finished(self) -> str:
        return _quoted(step_names(self.record.finished))

    @property
    def _standing(self) -> str:
        return _standing(step_names(self.record.finished))

    @property
    def _under_key(self) -> str:
        return ", under the same idempotency key," if self.repeat is Repeat.SAME_KEY else ""

    @property
    def _undone(self) -> str:
        return _undone(step_names(self.record.undone))

    def details(self, *, retry: bool = False) -> Json:
        details: Json = {"operation": self.id}
        if finished := self.record.finished:
            details["finished"] = list(step_names(finished))
        if undone := self.record.undone:
            details["undone"] = list(step_names(undone))
        if retry and self.repeat is not Repeat.NONE:
            details["retry"] = self.repeat.value
        return details

    def partial_work(self) -> str:
        """For any failure after finished steps."""
        if not self.record.has_effect:
            return f"{self._undone} Nothing of it stands, and calling again would start it afresh."
        return standing_work(self.details(retry=True))

    def with_finished_steps(self, result: Json) -> Json:
        """For a result that its author has marked as an error."""
        meta = result.get("_meta", {}) | as_meta(self.details())
        return result | {"content": [*result["content"], {"type": "text", "text": self._standing}], "_meta": meta}

    def unknown(self, doubt: Doubted) -> Refusal:
        record = self.record
        names = _quoted(step_names(record.doubts or [BODY], record.opening.tool))
        said = [f"The outcome of {names} is unknown: it was interrupted and may have happened.", doubt.remark]
        said.append(self._undone)
        if record.has_effect:
            said.append(f"Already carried out: {self._finished}.")
        steps_may_rerun = bool(record.doubts) and record.safe_to_rerun
        retry = steps_may_rerun and doubt.hopeful and self.repeat is not Repeat.NONE
        if retry:
            said.append(f"{_SAFE[self.repeat]}, and may settle it. Do not try to get it done another way.")
        else:
            said.append(f"Do not try to get it done another way. {self._check}")
        details = self.details(retry=retry)
        return Refusal("outcome_unknown", _sentences(*said), crashed=doubt.crashed, **details)

    def timed_out(self, cause: str, *, running: bool) -> Refusal:
        """`running` says that its handler is still on its thread."""
        if self.record.doubts:
            late = ""
            if running and self.repeat is not Repeat.NONE:
                late = f"If it does finish, this same call{self._under_key} gets its result."
            return self.unknown(Doubted(_sentences(cause, _STILL_RUNNING if running else "", late), hopeful=False))
        if self.record.has_effect:
            return Refusal("stalled", f"{cause} {self.partial_work()}", **self.details(retry=True))
        message = f"{cause} None of its steps had an effect. {_SAFE[self.repeat]}."
        return Refusal("timeout", message, **self.details(retry=True))

    def script_pending(self, tool: str, status: str) -> Refusal:
        message = _sentences(
            f"The script has stopped at {tool}, which is not finished yet.",
            status,
            "Do not try to get it done another way.",
            f"Send the very same script{self._under_key} later, and it goes on from there.",
        )
        return ParkedError("pending", message, **self.details(retry=True))

    def script_at_link(self, tool: str, link: str) -> Refusal:
        message = _sentences(
            f"The script has stopped at {tool}, which needs the user's confirmation. Show them this link, and wait:"
            f"\n{link}\n{_ONLY_THE_USER}",
            f"When they say that they have answered, send the very same script{self._under_key} to go on.",
        )
        return ParkedError("pending", message, link=link, **self.details(retry=True))

    def pending(self) -> Refusal:
        record = self.record
        said = [f"This call is not finished yet: {_doing(record)}.", _goes_on(record)]
        if record.has_effect:
            said.append(f"Already carried out: {self._finished}.")
        said.append("Do not try to get it done another way.")
        if self.repeat is Repeat.NONE:
            said.append(f"A new call would start it a second time. {self._check}")
        else:
            said.append(f"Tell the user that operation {self.id} is pending.")
            said.append(f"Repeat this same call{self._under_key} later to get its result.")
        return Refusal("pending", _sentences(*said), **self.details(retry=True))

    def link(self, prefix: str) -> str:
        return f"{prefix}{self.id}/{self.record.link}"

    def pending_at_link(self, prefix: str) -> Refusal:
        record, link = self.record, self.link(prefix)
        said = [_ONLY_THE_USER]
        if record.has_effect:
            said.append(f"Already carried out: {self._finished}.")
        if self.repeat is Repeat.NONE:
            said.append("A new call would start it a second time.")
        else:
            said.append(
                f"When they say that they have answered, repeat this same call{self._under_key} for its result."
            )
        said.append("It goes on by itself after their answer." if record.call else "It goes on only with that repeat.")
        request = "This call is not finished yet: it needs the user's confirmation. Show them this link, and wait:"
        return Refusal("pending", f"{request}\n{link}\n{_sentences(*said)}", link=link, **self.details(retry=True))

    def waits_for_another(self) -> Refusal:
        message = f"Nothing was done: this operation was started with other arguments, and {_doing(self.record)}."
        advice = f"Repeat that call to get its result. To stop it, have the user get operation {self.id} abandoned."
        done = f"Already carried out for that call: {self._finished}." if self.record.has_effect else ""
        return Refusal(CONFLICT, _sentences(message, done, advice), **self.details())

    def abandoned(self) -> Refusal:
        said = [f"An operator has abandoned this call, which was operation {self.id}. It cannot go on.", self._undone]
        if self.record.has_effect:
            said.append(self._standing)
        if self.record.doubts:
            said.append(f"Its step {_quoted(step_names(self.record.doubts))} was interrupted and may have happened.")
        return Refusal(None, _sentences(*said, "Calling again would start it afresh."), **self.details())

    def undo_failed(self, cause: str) -> Refusal:
        said = [f"This call failed, and could not be taken back: {cause}.", self._undone, self._standing]
        return Refusal("stalled", _sentences(*said, "Do not start over.", self._check), **self.details())

    def in_progress(self, waited: str = "") -> Refusal:
        if machine.comes_back(self.record) and self.record.pending:  # only then is an error kept for the repeat
            return self.pending()
        return self.held_by_another(waited)

    def held_by_another(self, waited: str) -> Refusal:
        advice = f"Repeat the same call{self._under_key} shortly to get its result."
        message = _sentences("This operation is still running for an earlier request.", waited, advice)
        return Refusal("idempotency_key_in_progress", message, operation=self.id)

    def stuck(self, cause: str) -> Refusal:
        """For an operation that cannot go on. A model that started over would have its effects repeated."""
        if self.record.doubts:
            return self.unknown(Doubted(f"The call cannot go on: {cause}.", crashed=False, hopeful=False))
        if self.record.has_effect:
            message = f"This operation already carried out {self._finished}, but the rest cannot be done: {cause}."
            return Refusal(CONFLICT, f"{message} Do not start over. {self._check}", **self.details())
        return Refusal(CONFLICT, f"This call cannot go on: {cause}. {self._check}", **self.details())

    def diverged(self, cause: str) -> Refusal:
        if self.record.has_effect:
            return self.stuck(cause)
        message = f"This call cannot go on: {cause}. None of its steps had an effect, so it is safe to call again."
        return Refusal(CONFLICT, message, **self.details())

    def completed(self, difference: str, original: Json) -> Refusal:
        message = f"Nothing was done: this operation was already completed {difference}."
        message += f" The original result was: {text_of(original)}"
        return Refusal(CONFLICT, message, operation=self.id, originalResult=original)

    def failure(self, error: Exception) -> Exception:
        """An error as it is, unless there are finished steps to tell of."""
        if not (self.record.has_effect or self.record.undone):
            return error
        if isinstance(error, NeedsUserError):
            details = error.details | self.details(retry=True)
            return Refusal(error.reason, error.message, note=self.partial_work(), **details)
        if isinstance(error, Refusal):
            return error
        told: Exception
        if isinstance(error, ProtocolError):
            told = ProtocolError(error.code, f"{error.message} {self.partial_work()}", error.data, status=error.status)
            vars(told).update(vars(error) | {"message": str(told)})
        elif isinstance(error, ToolError):
            cause = error.cause if isinstance(error, OwnError) else str(error)
            told = Refusal(None, cause, note=self.partial_work(), **self.details(retry=True))
        else:
            message = f"The tool failed with an internal error. {self.partial_work()}"
            told = Refusal("stalled", message, crashed=True, **self.details(retry=True))
        told.__cause__ = error
        return told


def as_meta(details: Json) -> Json:
    return {f"nonstick/{name}": value for name, value in details.items()}


def standing_work(details: Json) -> str:
    """What stands, and what to do about it, from the `details` of an operation that has finished steps."""
    if "retry" in details:
        advice = f"Do not start over another way. {_SAFE[Repeat(details['retry'])]}: it does not do that again."
    else:
        advice = f"Do not start over, since a new call would do that again. {_check(details['operation'])}"
    return _sentences(_undone(details.get("undone", ())), _standing(details["finished"]), advice)


def tells_of_steps(message: str) -> bool:
    """Whether a JSON-RPC error has been through `Replies.failure`, which leaves its data as its author gave it."""
    return _STANDING in message or _UNDONE in message


def unsettled(id: str, tool: str, record: Record | None, remark: str) -> Refusal:
    """For a call that no repeat could find, when it is cut short after it has begun an effect."""
    if record is not None:
        return Replies(id, record).unknown(Doubted(remark, crashed=False))
    message = f"The outcome of {tool!r} is unknown: it was interrupted and may have happened. {remark}"
    return Refusal("outcome_unknown", f"{message} Find out before you call again.", operation=id)


def timed_out_unrecorded(cause: str, *, running: bool) -> Refusal:
    """For a call of which nothing says how far it came."""
    state = _STILL_RUNNING if running else "It was stopped."
    advice = "Some or all of its work may have happened. Find out before you call again."
    return Refusal("outcome_unknown", _sentences(cause, state, advice))


def repeated(result: Json, origin: Record | RecordedResult | TaskRecord, caller: Caller, note: str | None) -> Json:
    """A recorded result, marked as one. `note` is for a caller who may have meant a new call."""
    if not machine.same_caller(origin, caller.subject, caller.issuer):
        note = f"A call by {origin.caller!r} did this. It was not done again; above is the result of that call."
    marked = result | {"_meta": result.get("_meta", {}) | {REPEAT_KEY: True}}
    if note is not None and "content" in result:
        marked["content"] = [*result["content"], {"type": "text", "text": note}]
    return marked


def inferred_note(record: Record) -> str:
    """For a call that is taken for a repeat only because its arguments are equal."""
    if not record.uncollected:
        return _INFERRED
    when = datetime.fromtimestamp(record.at, UTC).strftime("%Y-%m-%d %H:%M UTC")
    return f"Above is the result of an identical, earlier call, which ended at {when}. Nothing was done again now."


def text_of(result: Json) -> str:
    return "\n".join(block["text"] for block in result.get("content", ()) if block.get("type") == "text")


def cancelled(id: str, task: TaskRecord) -> str | None:
    """What a cancelled task had done, if anything."""
    said = ["The task was cancelled."]
    if task.undone:
        said.append(_undone(task.undone))
    if task.finished:
        said.append(f"Already carried out, and not undone: {_quoted(task.finished)}. Do not start over another way.")
    if task.in_doubt:
        said.append(f"Its work was interrupted and may have happened. Tell the user to have operation {id} checked.")
    return " ".join(said) if len(said) > 1 else None


def awaited(kinds: Iterable[WaitKind]) -> str:
    return " and ".join(_AWAITED[kind] for kind in sorted(set(kinds)))


def _goes_on(record: Record) -> str:
    if record.suspended and not record.call:
        return "It does not go on by itself: it needs your credentials, so it runs at the first repeat after approval."
    return "It goes on by itself."


def _doing(record: Record) -> str:
    if record.suspended:
        return f"it is waiting for {awaited(wait.kind for wait in record.open_waits.values())}"
    if record.undoing is not None:
        return "it has failed, and its steps are being undone"
    if record.doubts and not record.held:
        return f"it is finding out whether {_quoted(step_names(record.doubts))} happened"
    return "it is running"


def _check(id: str) -> str:
    return f"Tell the user to have operation {id} checked."


def _standing(names: Sequence[str]) -> str:
    return f"{_STANDING} {_quoted(names)}."


def _undone(names: Sequence[str]) -> str:
    return f"{_UNDONE} {_quoted(names)}." if names else ""


def _sentences(*said: str) -> str:
    return " ".join(filter(None, said))


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
