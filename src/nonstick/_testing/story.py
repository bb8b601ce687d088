"""What happened in one history, in words and in counts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec

from .._client.results import ToolResult
from .._operations.record import BODY
from .._protocol.messages import Json
from .._store.rows import NewEntry, OperationWrite
from .store import Writes
from .trial import Counts

_ENTRIES = {
    "called": "the call",
    "call_kept": "the call",
    "taken_up": "that a worker has taken it up",
    "lapsed": "that the lease has lapsed",
    "stopped": "that the round has stopped",
    "deferred": "that a worker is to go on later",
    "step_begun": "the start of {step}",
    "step_finished": "the end of {step}",
    "step_failed": "the failure of {step}",
    "step_withdrawn": "that {step} had no effect",
    "step_rolled_back": "that {step} was rolled back",
    "check_failed": "that the check of {step} has failed",
    "undo_begun": "the start of undoing",
    "handle_changed": "a change of a handle",
    "asked": "a question",
    "answered": "an answer",
    "wait_begun": "the start of a wait",
    "suspended": "that the call is waiting",
    "wait_ended": "the end of a wait",
    "approval_decided": "the decision on an approval",
    "succeeded": "the result",
    "attempt_failed": "the error",
    "collected": "that the caller has the outcome",
    "task_started": "the start of the task",
    "task_asked": "the task's question",
    "task_released": "that the worker has let go",
    "task_ended": "the end of the task",
}
_STEP_ENDS = ("step_finished", "step_failed", "step_withdrawn")
_QUOTED = 300  # characters of a reply

log = logging.getLogger("nonstick")


@dataclass(frozen=True, slots=True)
class Occurrence:
    """A change of one count. `steps` were running then, and are none if it came outside any step."""

    effect: str
    change: int
    steps: tuple[str, ...]


class Story:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.counts: dict[str, int] = {}  # since the call began
        self.ranges: dict[str, range] = {}  # from the least to the most that each count has been
        self.occurrences: list[Occurrence] = []
        self.steps: dict[str, Json] = {}  # the facts with which each step last began
        self.reruns: list[str] = []  # the steps that began again without having ended
        self.checked: list[str] = []  # the steps that their check took to have happened
        self.running: list[str] = []
        self._unended: set[str] = set()
        self._baseline: Counts = {}
        self._closed = False

    def begin(self, baseline: Counts) -> None:
        self._baseline = baseline

    def close(self) -> None:
        """What is said after this is only about tearing the replicas down."""
        self._closed = True

    def say(self, who: str, what: str) -> None:
        if not self._closed:
            self.lines.append(f"{who:<8}{what}")

    def note_counts(self, totals: Counts) -> None:
        for name in {**self._baseline, **totals}:
            count = totals.get(name, 0) - self._baseline.get(name, 0)
            if change := count - self.counts.get(name, 0):
                self.occurrences.append(Occurrence(name, change, tuple(self.running)))
                where = " or ".join(self.running) or "no step"
                self.say("EFFECT", f"{name} {change:+}, in {where}")
            self.counts[name] = count
            seen = self.ranges.get(name, range(1))
            self.ranges[name] = range(min(seen.start, count), max(seen.stop, count + 1))

    def note_write(self, replica: str, writes: Writes) -> None:
        self.say(replica, f"records {describe_writes(writes)}")
        for write in writes:
            if isinstance(write, OperationWrite):
                for entry in write.entries:
                    self._follow_step(entry.type, msgspec.json.decode(entry.facts))

    @contextmanager
    def taking_the_log(self) -> Iterator[None]:
        """Every crash would be logged as a warning. Only errors are kept, in the history that they belong to."""

        def divert(record: logging.LogRecord) -> bool:
            if record.levelno >= logging.ERROR:
                cause = repr(record.exc_info[1]) if record.exc_info else ""
                self.say("log", f"{record.getMessage()} {cause}".strip())
            return False

        log.addFilter(divert)
        try:
            yield
        finally:
            log.removeFilter(divert)

    def _follow_step(self, kind: str, facts: Json) -> None:
        step = _step(facts)
        if kind == "step_begun":
            if step in self._unended:
                self.reruns.append(step)
            self._unended.add(step)
            self.steps[step] = facts
            self.running.append(step)
        elif kind in _STEP_ENDS:
            self._unended.discard(step)
            self.running = [each for each in self.running if each != step]
            if kind == "step_finished" and facts.get("checked"):
                self.checked.append(step)


def describe_writes(writes: Writes) -> str:
    """Empty for a write that only reports a task's progress, which happens at no fixed point."""
    entries = [entry for write in writes if isinstance(write, OperationWrite) for entry in write.entries]
    phrases = [_describe_entry(entry) for entry in entries if not _is_about_the_body(entry)]
    if not phrases:
        phrases = [f"a {write.key.partition('/')[0]}" for write in writes if not isinstance(write, OperationWrite)]
    return " and ".join(dict.fromkeys(phrases))


def describe_reply(reply: Json) -> str:
    if reply.get("resultType") == "task":
        return "a task"
    if reply.get("resultType") == "input_required":
        questions = reply.get("inputRequests", {}).values()
        asked = [repr(each.get("params", {}).get("message", each["method"])) for each in questions]
        return f"a question: {', '.join(asked)}"
    result = ToolResult(reply)
    text = " ".join(result.text.split())[:_QUOTED]
    if result.is_error:
        return f"{result.reason or 'an error'}: {text}"
    return f"success: {text}"


def _describe_entry(entry: NewEntry) -> str:
    facts = msgspec.json.decode(entry.facts)
    phrase = _ENTRIES.get(entry.type, repr(entry.type)).format(step=_step(facts))
    if facts.get("checked"):
        return f"{phrase}, as its check says"
    return phrase


def _is_about_the_body(entry: NewEntry) -> bool:
    """An author has not written a step of that name."""
    return bool(msgspec.json.decode(entry.facts).get("step") == BODY)


def _step(facts: Json) -> str:
    return f"step {facts.get('step', '').removesuffix('#1')!r}"
