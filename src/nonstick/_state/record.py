"""The stored record of an operation, and the rules that need nothing else.

Invariant: before an effect may start, the record durably says that it has begun; and while it says
so, the record never expires and the effect is not started again without the author's `retry=True`.
"""

from typing import Any, Literal

import msgspec

from .._protocol.errors import ToolError
from .._protocol.messages import Json

BEGUN_TAG = "begun"
BODY = "body"

_NAMED = 20

# The digest of a question, and the client's response to it.
Answer = tuple[str, Json]


class Refusal(ToolError):
    """Why a call was not carried out. Unlike an author's `ToolError`, it does not end the attempt."""

    def __init__(self, reason: str, message: str, *, crashed: bool = False, **details: Any) -> None:
        super().__init__(message)
        self.reason = reason
        self.crashed = crashed
        self.details = details


class HandleGoneError(ToolError):
    """It advises making a new handle, which is wrong once a step has finished."""


class Entry(msgspec.Struct, omit_defaults=True):
    """JSON text. A long one lives in a row of its own, so that it is not rewritten with every step."""

    value: str | None = None
    row: str | None = None
    answers: int = 0  # how many of the record's answers led to it
    failures: int = 0  # how many of the record's failed steps led to it


class Change(Entry):
    """A handle that was made (the value is its id) or edited (the value is what the edit saw)."""

    revision: int | None = None  # that the edit saw, while every replay is sure to reach the edit
    # A digest of the responses and failures that led to it. None if some came inside the edit's block, and so stand.
    path: str | None = ""


class Step(Entry, kw_only=True):
    status: Literal["begun", "done", "failed"]  # for "failed", the value is the error's text
    arguments: str
    attempt: int
    failure: int = 0  # its place among the record's failed steps
    retry: bool = False
    resolved: bool = False


class Record(msgspec.Struct, omit_defaults=True):
    nonce: str  # tells this operation from an earlier one with the same identity
    server: str
    name: str
    caller: str = ""
    arguments: str = ""  # their digest, for a `once` operation
    preview: str = ""
    began: float = 0
    keep: float = 0
    attempt: int = 0
    body: bool = False  # the handler is running, and counts as one step
    steps: dict[str, Step] = {}
    changes: dict[str, Change] = {}
    page: str | None = None  # only as stored: the row that has earlier steps and changes
    closing: list[str] = []  # store keys of the handles that steps have closed
    answers: dict[str, Answer] = {}
    error: str | None = None  # what ended the previous attempt
    task: str | None = None
    result: Json | None = None
    revisions: dict[str, int] = {}  # of the handles that the result was computed from

    def begun(self) -> list[str]:
        """Steps without an outcome. They are in doubt once nobody holds the record."""
        return [BODY] if self.body else [slot for slot, step in self.steps.items() if step.status == "begun"]

    def finished(self) -> list[str]:
        return [slot for slot, step in self.steps.items() if step.status == "done"]

    def fail(self, step: Step, error: str) -> None:
        step.failure = 1 + max(each.failure for each in self.steps.values())
        step.status, step.value = "failed", error

    def may_resume(self) -> bool:
        return all(slot != BODY and self.steps[slot].retry for slot in self.begun())

    def next_attempt(self, error: str) -> None:
        """Finished steps stand, with the answers and failures that led to them. The rest is forgotten.

        A failure that led to a step has to stand, or a fallback's first choice would be carried out as well.
        A change that followed something forgotten is set aside: the next attempt may take another branch there.
        """
        final: list[Entry] = [change for change in self.changes.values() if change.path is None]
        final += [step for step in self.steps.values() if step.status != "failed"]
        failures = max((entry.failures for entry in final), default=0)
        self.steps = {slot: step for slot, step in self.steps.items() if step.failure <= failures}
        standing = max((entry.answers for entry in (*final, *self.steps.values())), default=0)
        self.answers = dict(list(self.answers.items())[:standing])
        for slot, change in list(self.changes.items()):
            if change.answers > standing or change.failures > failures:
                change.answers, change.failures, change.revision = 0, 0, None
                self.changes[f"{slot} after {change.path}"] = self.changes.pop(slot)
        self.attempt += 1
        self.error = error
        self.task = None

    def take_back(self, slot: str, path: str) -> Change | None:
        """The change that an earlier attempt made here after the same responses and failures. It counts again."""
        if change := self.changes.pop(f"{slot} after {path}", None):
            self.changes[slot] = change
        return change

    def accepts(self, arguments: str) -> bool:
        """Whether an unfinished operation may go on with these arguments. Steps check their own."""
        fresh = not self.steps or (self.error is not None and not self.begun())
        return arguments == self.arguments or (fresh and not self.changes)

    def succeed(self, result: Json, revisions: dict[str, int]) -> None:
        self.result = result
        self.revisions = revisions
        self.body = False
        self.preview = ""
        self.steps, self.changes, self.answers, self.closing = {}, {}, {}, []


decode_record = msgspec.json.Decoder(Record).decode


def step_name(slot: str) -> str:
    """A slot is a step's name and its occurrence, as in "charge#1"."""
    return slot.rpartition("#")[0]


def outcome_unknown(operation: str, record: Record, *, repeatable: bool, crashed: bool = False) -> Refusal:
    names = [step_name(slot) or record.name for slot in record.begun()] or [record.name]
    advice = (
        "Repeating this same call is safe, and will settle it."
        if repeatable and record.begun() and record.may_resume()
        else f"Do not try to get it done another way. Tell the user to have operation {operation} checked."
    )
    message = f"The outcome of {', '.join(map(repr, names))} is unknown: it was interrupted and may have happened."
    return Refusal("outcome_unknown", f"{message} {advice}", crashed=crashed, operation=operation)


def in_progress(operation: str) -> Refusal:
    message = "This operation is still running for an earlier request. Repeat the same call shortly to get its result."
    return Refusal("idempotency_key_in_progress", message, operation=operation)


def stranded(operation: str, record: Record, cause: str = "a handle that it needs is gone") -> Refusal:
    """For a half-done operation that cannot go on. A model that started over would have its effects repeated."""
    names = ", ".join(map(repr, list(dict.fromkeys(map(step_name, record.finished())))[:_NAMED]))
    message = (
        f"This operation already carried out {names}, but the rest cannot be done: {cause}. "
        f"Do not start over. Tell the user to have operation {operation} checked."
    )
    return Refusal("idempotency_key_conflict", message, operation=operation)


def conflict(operation: str, record: Record, difference: str) -> Refusal:
    if record.finished():
        return stranded(operation, record, f"it was started {difference}")
    original = record.result
    message = f"Nothing was done: this operation was already {'completed' if original else 'started'} {difference}."
    if original is None:
        return Refusal("idempotency_key_conflict", message, operation=operation)
    text = "\n".join(block["text"] for block in original.get("content", ()) if block.get("type") == "text")
    message += f" The original result was: {text}"
    return Refusal("idempotency_key_conflict", message, operation=operation, originalResult=original)
