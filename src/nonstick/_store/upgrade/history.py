"""The history that stands for an operation of format 1, as far as its steps, answers and handle changes.

Format 1 kept a state and no history, so the events are those that add up to that state, in an order in which they
could have happened. They are spelled out here, so that an upgrade stays the same while the engine changes.
"""

import re
from collections.abc import Iterable

import msgspec

from .format_1 import Answer, Json, OldChange, OldRecord, OldStep, digest, digest_of
from .rows import EntryColumns, is_json, typed_value

HOLDER = "0.1.0"  # the fencing token of every replica of that release

_VERDICTS = {"accept": "yes", "decline": "no", "cancel": "no"}
_SCRIPT_SLOT = re.compile(r"clock#1|.* \(call \d+\)#\d+", re.DOTALL)
_NO_ARGUMENTS = digest([], {})

encode = msgspec.json.Encoder().encode


class History:
    def __init__(self, id: str, record: OldRecord, at: float) -> None:
        self.id = id
        self.kind = _kind(record)
        self.at = at  # of the events that are added next
        self.entries: list[EntryColumns] = []
        self.finished: list[str] = []  # the slots of the effects that stand
        self.doubts: dict[str, bool] = {}  # whether each may be tried again, by slot
        self._record = record
        self._relied = 0  # how many of the record's answers it has so far
        self._failing: dict[int, tuple[str, OldStep]] = {}  # the failed steps that have only begun so far, by number
        self._failed_at = {0: -1}  # and the positions of the other failures
        self._questions: Json = {}  # the last that an upstream asked
        # The gateway reads the last questions after a No, which may be to an attempt whose steps are forgotten.
        self._unasked = self.kind == "upstream" and record.attempt > 0 and not record.steps and record.result is None

    def add(self, type: str, value: bytes | None = None, tag: str | None = None, /, **facts: object) -> int:
        """Append an event, and give its position."""
        position, text = len(self.entries), None if value is None else value.decode()
        self.entries.append(
            EntryColumns(self.id, position, self.at, type, tag, len(value or b""), encode(facts).decode(), text)
        )
        return position

    def open(self, owner: str, attempt: int, kept: float) -> None:
        record = self._record
        opens = {"nonce": record.nonce, "kind": self.kind, "server": record.server, "tool": record.name}
        terms = {"owner": owner, "once": bool(record.arguments), "history": kept, "attempt": attempt}
        self._call(_preview(record.preview), opens | terms)

    def add_work(self) -> None:
        """Each step and change comes after the answers and failures that led to it."""
        record = self._record
        changes = sorted(record.changes.items(), key=lambda item: _occurrence(*item))
        standing: list[tuple[str, OldStep | OldChange]] = [each for each in changes if not _is_aside(*each)]
        standing += record.steps.items()
        standing.sort(key=lambda item: (item[1].answers, item[1].failures))
        done = [slot for slot, step in record.steps.items() if step.status == "done"]
        for slot, entry in standing:
            self._ask_and_resume()
            causes = {"failures": self._fail_through(entry.failures), "answers": self._answer_through(entry.answers)}
            if isinstance(entry, OldStep):
                self._step(slot, entry, causes, record.closing if [slot] == done[-1:] else [])
            else:
                self._change(slot, entry, causes)
        self._fail_through(max(self._failing, default=0))
        self._answer_through(len(record.answers))
        for slot, change in changes:
            if _is_aside(slot, change):
                self._change(slot, change, {"aside": True})

    def add_answers(self, answers: Iterable[tuple[str, Answer]]) -> None:
        for key, (question, response) in answers:
            self.add(
                "answered",
                encode(response),
                key=key,
                question=question,
                response=digest({name: value for name, value in response.items() if value and name != "_meta"}),
                caller=self._record.caller,
                issuer=None,
                verdict=_verdict(response),
            )

    def begin_body(self) -> None:
        if self._record.body:
            self.add(
                "step_begun", step="body", holder=HOLDER, attempt=self._record.attempt, fingerprint={"arguments": ""}
            )
            self.doubts["body"] = False

    def wait(self, seconds: float) -> None:
        """Only the gateway's questions were stored, as the values of steps."""
        self.add("asked", encode(self._questions), ttl=seconds)
        self._unasked = False

    def stop(self, type: str, value: bytes | None = None, /, **facts: object) -> None:
        """End the round without a question."""
        self._ask_and_resume()
        self.add(type, value, **facts)

    def _call(self, preview: bytes | None, opens: Json | None) -> None:
        record = self._record
        who = {"holder": HOLDER, "caller": record.caller, "issuer": None}
        self.add("called", preview, **who, arguments=record.arguments, keep=record.keep, opens=opens)

    def _ask_and_resume(self) -> None:
        if self._unasked:
            self.wait(0)
            self._call(None, None)

    def _answer_through(self, count: int) -> list[str]:
        """Add what is missing of the first `count` answers, and give the keys of those."""
        if count <= self._relied:
            return []
        answers = list(self._record.answers.items())[self._relied : count]
        self._relied = count
        self.add_answers(answers)
        return [key for key, _ in answers]

    def _fail_through(self, last: int) -> int:
        """Add the failures up to a number in their order, and give the position of the last."""
        for number in sorted(each for each in self._failing if each <= last):
            slot, step = self._failing.pop(number)
            self._failed_at[number] = self.add("step_failed", encode(step.value or ""), step=slot)
        return max(position for number, position in self._failed_at.items() if number <= last)

    def _step(self, slot: str, step: OldStep, causes: Json, closes: list[str]) -> None:
        effect = self._is_effect(slot, step)
        self.add(
            "step_begun",
            step=slot,
            holder=HOLDER,
            attempt=step.attempt if self._record.arguments else 0,  # without `once`, keys took no account of it
            fingerprint={"arguments": step.arguments},
            retry=step.retry,
            effect=effect,
            **causes,
        )
        if step.status == "failed":
            self._failing[step.failure] = slot, step
        elif step.status == "done":
            self._finish(slot, step, closes)
            if effect:
                self.finished.append(slot)
        elif effect:
            self.doubts[slot] = step.retry

    def _finish(self, slot: str, step: OldStep, closes: list[str]) -> None:
        value = typed_value((step.value or "null").encode())
        if closes or not step.resolved:
            self.add("step_finished", value, step=slot, closes=closes)
        if step.resolved:
            self.add("resolved", value, step=slot, happened=True)
        if self.kind == "upstream" and (questions := _questions(slot, _result(step))):
            self._questions, self._unasked = questions, True

    def _is_effect(self, slot: str, step: OldStep) -> bool:
        """Where format 1 does not say, as for a tool that only reads, it is one."""
        if self.kind == "script" and step.arguments == _NO_ARGUMENTS:  # its clock, or a sleep
            return False
        if self.kind == "tool" or step.status != "done":
            return True
        result = _result(step)
        if self.kind == "script":
            explained = any(name.startswith("nonstick/") for name in result.get("_meta") or ())
            return not result.get("isError") or bool(result.get("nonstick/unsure")) or explained
        verdicts = {_verdict(response) for _, response in list(self._record.answers.values())[: step.answers]}
        return "yes" in verdicts or (result.get("resultType") != "input_required" and verdicts != {"no"})

    def _change(self, slot: str, change: OldChange, causes: Json) -> None:
        name, text = _slot(slot, change).rpartition("#")[0], change.value or ""
        value, before = encode(text), ""
        if name.startswith("edit "):
            value = typed_value(text.encode())
            before = digest_of(value)
        facts = {"id": slot, "name": name, "revision": change.revision, "path": change.path, "before": before}
        self.add("handle_changed", value, **facts, **causes)


def _kind(record: OldRecord) -> str:
    """Prompts and resources were stored as tools were."""
    if record.arguments and "/" in record.name:
        return "upstream"
    if record.arguments and record.name == "run_code" and all(map(_SCRIPT_SLOT.fullmatch, record.steps)):
        return "script"
    return "tool"


def _preview(text: str) -> bytes | None:
    """Long arguments were cut off, and what is left of them is kept as a string."""
    if not text:
        return None
    return text.encode() if is_json(text.encode()) else encode(text)


def _slot(key: str, change: OldChange) -> str:
    return key.removesuffix(f" after {change.path}")


def _is_aside(key: str, change: OldChange) -> bool:
    return _slot(key, change) != key


def _occurrence(key: str, change: OldChange) -> int:
    return int(_slot(key, change).rpartition("#")[2])


def _verdict(response: Json) -> str | None:
    return _VERDICTS.get(str(response.get("action")))


def _result(step: OldStep) -> Json:
    """The result of the tool that a step called. An operator's word may be any other value."""
    value = msgspec.json.decode(typed_value((step.value or "null").encode()))
    return value if isinstance(value, dict) else {}


def _questions(slot: str, result: Json) -> Json:
    """What an upstream asked in one round, as the gateway put it to its client."""
    asked = result.get("inputRequests")
    if result.get("resultType") != "input_required" or not isinstance(asked, dict):
        return {}
    return {
        f"{key}@{slot.rpartition('#')[2]}": {"method": str(each.get("method")), "params": each.get("params") or {}}
        for key, each in asked.items()
        if isinstance(each, dict)
    }
