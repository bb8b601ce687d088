"""Checks the four promises of docs/guarantees.md against the plain records of a history.

It imports nothing of Nonstick, and never sees the store. Records are dicts in the order in which things happened,
and `n` is a record's place. "Operation" is the name that the documented rules give to calls that belong together.
"""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

UNKNOWN = "outcome_unknown"
IN_PROGRESS = "idempotency_key_in_progress"
STUCK = ("stalled", "in_doubt")


class Violation(NamedTuple):
    promise: str
    n: int  # the record that shows it
    text: str


class Told:
    """What a reply says, whether it is a tool's result, a task's state or a JSON-RPC error."""

    def __init__(self, reply):
        outer = reply.get("result", {})
        self.task_status = outer.get("status") if outer.get("resultType") != "task" else None
        body = outer if self.task_status else reply
        result, error = body.get("result", {}), body.get("error", {})
        facts = result.get("_meta") or error.get("data") or {}
        self.facts = {name.removeprefix("nonstick/"): value for name, value in facts.items()}
        self.reason, self.retry = self.facts.get("error"), self.facts.get("retry")
        self.finished = self.facts.get("finished", [])
        blocks = [block["text"] for block in result.get("content", ())]
        self.text = " ".join([*blocks, error.get("message", ""), outer.get("statusMessage", "")])
        self.is_error = bool(error or result.get("isError") or self.task_status == "cancelled")
        self.is_refusal = "error" in reply  # of the request itself, which says nothing about the operation
        self.is_success = bool(blocks) and not self.is_error
        # What the handler returned: in a success, or quoted in the conflict of a call that came after one.
        source = result if self.is_success else self.facts.get("originalResult")
        self.report = json.loads(source["content"][0]["text"]) if source else {}
        self.says = self.report.get("says")

    @property
    def is_taken(self):
        """Whether the server dealt with the request, and did not just ask for it again."""
        return not self.is_refusal and self.reason != IN_PROGRESS


class Operation:
    """The records about one operation."""

    def __init__(self, name, records, history):
        self.name, self.history = name, history
        self.records = defaultdict(list)
        for record in records:
            self.records[record["type"]].append(record)
        self.effects = [entry for entry in self.records["provider"] if entry["outcome"] == "carried out"]
        self.replies = [each for request in self.records["request"] if (each := history.replies.get(request["n"]))]

    def life(self, n):
        """Abandoning an operation makes the next call a new one. This counts how often that was done before `n`."""
        return sum(record["n"] < n for record in self.records["abandoned"])

    def is_overruled(self, entry):
        """Whether an operator declared the step not to have happened, while its replica could still carry it out."""
        return any(
            entry["run"] < record["n"] < entry["n"] and record["step"] == entry["step"]
            for record in self.records["resolved"]
        )

    def work(self, life):
        """The effects that the server answers for. A log of a No is history, and not part of the work."""
        effects = [entry for entry in self.effects if self.life(entry["n"]) == life]
        return [entry for entry in effects if not entry["refusal"] and not self.is_overruled(entry)]

    def standing(self, n):
        return [entry for entry in self.work(self.life(n)) if entry["n"] < n]

    def call_of(self, reply):
        """The `tools/call` that a reply is the outcome of."""
        request = self.history.records[reply["request"]]
        return request if request["call"] is None else self.history.records[request["call"]]

    def known_to(self, reply):
        """The effects that a reply must own up to."""
        return [entry for entry in self.standing(reply["n"]) if self._precedes(entry, reply)]

    def received_for(self, reply):
        """The receipts that steps had given to the handler, as far as a reply must know."""
        return {each["receipt"] for each in self.records["received"] if self._precedes(each, reply)}

    def _precedes(self, record, reply):
        """Whether something that a run did came before a reply's call, or was done for that call."""
        call = self.call_of(reply)
        own = self.history.call_behind(record["run"]) in self.history.same_task(call)
        return record["n"] < (reply["n"] if own else call["n"])


class History:
    def __init__(self, records):
        self.records = records
        self.program = records[0]
        self.by_type = defaultdict(list)
        by_operation = defaultdict(list)
        for record in records:
            self.by_type[record["type"]].append(record)
            if "operation" in record:
                by_operation[record["operation"]].append(record)
        self.replies = {reply["request"]: reply | {"told": Told(reply)} for reply in self.by_type["reply"]}
        self.operations = [Operation(name, found, self) for name, found in by_operation.items()]

    def call_behind(self, run):
        """The number of the request that a run of the handler served, or the id of its task."""
        return self.records[run]["request"]

    def same_task(self, call):
        reply = self.replies.get(call["n"], {})
        return call["n"], reply.get("result", {}).get("taskId", call["n"])


def judge(records):
    history = History(records)
    found = []
    for operation in history.operations:
        for promise, checks in _CHECKS.items():
            found += [Violation(promise, n, text) for check in checks for n, text in check(operation)]
    return sorted(found, key=lambda violation: violation.n)


# Once: an effect is repeated only where its author said that a repeat is safe.


def effects_happen_once(operation):
    seen = set()
    for entry in operation.effects:
        if (mark := (operation.life(entry["n"]), entry["effect"])) in seen:
            yield entry["n"], f"{entry['effect']!r} was carried out a second time"
        seen.add(mark)


def only_retry_is_sent_again(operation):
    """A provider that recognises a key hides the repeat, but the author did not count on that."""
    for entry in operation.records["provider"]:
        if entry["outcome"] == "recognised" and not entry["retry"]:
            both = [entry, *(each for each in operation.effects if each["key"] == entry["key"])]
            if not any(map(operation.is_overruled, both)):
                yield entry["n"], f"{entry['effect']!r} was sent under a key that had been used, without retry=True"


def alternatives_exclude_each_other(operation):
    for entry in operation.effects:
        if entry["choice"] and not operation.is_overruled(entry):
            for other in operation.standing(entry["n"]):
                if other["choice"] == entry["choice"] and other["effect"] != entry["effect"]:
                    yield entry["n"], f"both {other['effect']!r} and its alternative {entry['effect']!r} happened"


def edits_count_once(operation):
    for record in operation.records["basket"]:
        seats = Counter(seat for seat in record["seats"] if seat.startswith(f"{operation.name},"))
        if any(count > 1 + operation.life(record["n"]) for count in seats.values()):
            yield record["n"], "an edit was made twice"


# Consent: a confirmed effect needs a yes from this caller, for these arguments and this question, with no No since.


def confirmed_effects_have_a_yes(operation):
    for entry in operation.effects:
        run = operation.history.records[entry["run"]]
        for question in entry["questions"]:
            answers = [
                request
                for request in operation.records["request"]
                if request["n"] < entry["n"]
                and (request["caller"], request["cents"]) == (run["caller"], run["cents"])
                and (request["answer"] or {}).get("question") == question
            ]
            yeses = {request["answer"]["dialog"] for request in answers if request["answer"]["yes"]}
            if not yeses:
                yield entry["n"], f"{entry['effect']!r} happened, and {run['caller']} never said yes to {question!r}"
            elif all(_is_withdrawn(operation.history, dialog, answers, entry) for dialog in yeses):
                yield entry["n"], f"{entry['effect']!r} happened after {run['caller']} said No to {question!r}"


def _is_withdrawn(history, dialog, answers, entry):
    """Whether a No came clearly between a yes and the run that had the effect. What overlaps may go either way.

    A yes is given once: a copy of its request that comes after the No is not a new one.
    """
    taken = [(each, reply) for each in answers if (reply := history.replies.get(each["n"])) and reply["told"].is_taken]
    given = [reply["n"] for each, reply in taken if each["answer"]["yes"] and each["answer"]["dialog"] == dialog]
    began = history.call_behind(entry["run"])
    if not isinstance(began, int):
        began = entry["run"]
    return bool(given) and any(
        min(given) < request["n"] and reply["n"] < began and _is_heard(request, reply, answers, entry)
        for request, reply in taken
        if not request["answer"]["yes"]
    )


def _is_heard(no, reply, answers, entry):
    if entry["step"] == "body" and reply["told"].reason == UNKNOWN:
        return False  # the body had begun, on a replica that was paused
    # A task takes only the first answer to each of its questions.
    rivals = [each for each in answers if each is not no and each["answer"]["dialog"] == no["answer"]["dialog"]]
    return no["method"] == "tools/call" or not any(each["n"] < reply["n"] for each in rivals)


# Truth: a reply says success, "nothing was done" or "safe to repeat" only when that is so.
# After partial work it names the finished steps.


def successes_are_true(operation):
    carried_out = {entry["receipt"]: entry for entry in operation.effects}
    for reply in operation.replies:
        told, call = reply["told"], operation.call_of(reply)
        for effect, receipt in told.report.get("receipts", {}).items():
            entry = carried_out.get(receipt)
            if entry is None or entry["effect"] != effect or entry["n"] > reply["n"]:
                yield reply["n"], f"the result claims {effect!r}, which did not happen under {receipt!r}"
        if told.is_success and told.report["cents"] != call["cents"]:
            yield reply["n"], "the success is that of a call with other arguments"


def successes_leave_nothing_out(operation):
    for reply in operation.replies:
        told, life = reply["told"], operation.life(reply["n"])
        if told.is_success and life == operation.life(operation.call_of(reply)["n"]):
            effects = operation.known_to(reply)
            if told.says == "Done":  # and nothing may follow
                effects = operation.work(life)
            for entry in effects:
                if entry["receipt"] not in told.report["receipts"].values():
                    yield reply["n"], f"the result {told.says!r} leaves out {entry['effect']!r}, which happened"


def successes_keep_their_edits(operation):
    for record in operation.records["basket"]:
        seats = {seat for seat in record["seats"] if seat.startswith(f"{operation.name},")}
        done = any(reply["told"].says == "Done" for reply in operation.replies)
        if done and len(seats) < operation.history.program["edits"]:
            yield record["n"], "the call succeeded, and one of its edits is missing"


def repeats_say_so(operation):
    runs = {run["request"] for run in operation.records["run"]}
    for reply in operation.replies:
        told = reply["told"]
        if told.is_success and not told.task_status and reply["request"] not in runs and not told.facts.get("repeat"):
            yield reply["n"], "a recorded result is given as if it were new"


def errors_name_the_finished_steps(operation):
    for reply in operation.replies:
        told = reply["told"]
        if not told.is_error or not told.is_taken or told.report:
            continue
        if operation.life(reply["n"]) != operation.life(operation.call_of(reply)["n"]):
            continue
        effects = operation.known_to(reply)
        if "may have happened" in told.text:  # it can know only the steps whose values had reached the handler
            received = operation.received_for(reply)
            effects = [entry for entry in effects if entry["receipt"] in received and entry["step"] != "body"]
        for entry in effects:
            name = _step_name(entry)
            if name not in told.text or (name not in told.finished and told.task_status != "cancelled"):
                yield reply["n"], f"the error does not name the step {name!r}, which happened"


def errors_name_no_other_steps(operation):
    for reply in operation.replies:
        happened = {_step_name(entry) for entry in operation.records["provider"] if entry["receipt"]}
        for name in reply["told"].finished:
            if name not in happened:
                yield reply["n"], f"the error says that {name!r} is finished, and it never happened"


def advice_to_repeat_is_safe(operation):
    once = operation.history.program["once"]
    for reply in operation.replies:
        told, call = reply["told"], operation.call_of(reply)
        if once == "key" and told.retry == "same_call":
            yield reply["n"], "a repeat is known only by its key, and the advice does not say so"
        invited = told.retry or "safe" in told.text or "again shortly" in told.text
        fresh = not call["continues"] and call["n"] == reply["request"]
        if invited and fresh and once is None and operation.effects:
            yield reply["n"], "it invites a repeat, which would be a new operation with the same effects"


def advice_to_repeat_helps(operation):
    calm, streak = operation.history.by_type["calm"][0]["n"], 0
    by_call = {operation.call_of(reply)["n"]: reply for reply in operation.replies if reply["told"].is_error}
    for call, reply in by_call.items():
        if call > calm:
            streak = streak + 1 if reply["told"].reason == UNKNOWN and reply["told"].retry else 0
            if streak == 4:
                yield reply["n"], "it keeps saying that a repeat will settle the doubt, and none does"


def listings_are_true(operation):
    for listing, row in _rows(operation):
        standing = operation.standing(listing["n"])
        if row["status"] == "failed" and standing:
            yield listing["n"], f"it is listed as failed, and {standing[0]['effect']!r} stands"
        happened = {entry["step"] for entry in operation.records["provider"] if entry["receipt"]}
        for step in row["steps"]:
            if step["status"] == "done" and step["step"] not in happened | {"body"}:
                yield listing["n"], f"{step['step']} is listed as done, and it never happened"


# A way out: an operation that had an effect and did not complete is listed, logged and counted,
# and can be resumed or abandoned.


def unfinished_work_is_listed(operation):
    for listing in operation.history.by_type["listing"]:
        standing = operation.standing(listing["n"])
        if listing["when"] == "meanwhile" or not standing:
            continue
        rows = [row for row in listing["rows"] if row["operation"] == operation.name]
        status = rows[-1]["status"] if rows else "missing"
        if status == "done":
            if not _has_returned(operation, standing, listing["n"]):
                yield listing["n"], "it is listed as done, and no run of the handler returned with all its effects"
        elif status not in ("waiting", *STUCK):
            yield listing["n"], f"{standing[0]['effect']!r} stands, and the operation is {status}"
        else:
            shown = {step["step"] for step in rows[-1]["steps"] if step["status"] in ("done", "in doubt")}
            for entry in standing:
                if entry["step"] not in shown:
                    yield listing["n"], f"{entry['step']} happened, and the listing does not show it"


def _has_returned(operation, standing, n):
    if any(record["step"] == "body" and record["happened"] for record in operation.records["resolved"]):
        return True
    receipts = {entry["receipt"] for entry in standing}
    return any(
        receipts <= {each["receipt"] for each in operation.records["received"] if each["run"] == ending["run"]}
        for ending in operation.records["returned"]
        if ending["n"] < n
    )


def trouble_is_logged_and_counted(operation):
    history = operation.history
    if any(record["writing"] for record in history.by_type["crash"] + history.by_type["stopped"]):
        return  # a replica that dies between a write and its log line takes that line with it
    for listing, row in _rows(operation):
        if listing["when"] == "settled" and row["status"] in STUCK and operation.standing(listing["n"]):
            if not any(row["id"] in record["text"] for record in history.by_type["log"]):
                yield listing["n"], f"it is {row['status']}, and no replica has logged its id"
            if not any(record["what"] in STUCK for record in history.by_type["count"]):
                yield listing["n"], f"it is {row['status']}, and no replica has counted that"


def there_is_a_way_out(operation):
    history, calm = operation.history, operation.history.by_type["calm"][0]["n"]
    for record in operation.records["resumed"]:
        if not record["finished"] and not _may_be_stranded(operation):
            yield record["n"], "nothing changed under it, and it cannot be finished"
    for record in operation.records["restarted"]:
        if not record["finished"] and not history.program["mistaken"]:
            yield record["n"], "it can neither be finished, nor abandoned and done anew"
    for record in operation.records["not abandoned"] + operation.records["not resolved"]:
        if record["n"] > calm:
            yield record["n"], f"the operator is refused: {record['why']}"


def _may_be_stranded(operation):
    """Whether a replay can have gone another way, so that abandoning is the only way out."""
    history = operation.history
    return (
        history.program["mistaken"]
        or history.by_type["deploy"]
        or any(record["name"] != "broken" for record in history.by_type["outside"])
        or operation.records["timed out"]
        or len({request["cents"] for request in operation.records["request"]}) > 1
        or any(entry["refusal"] for entry in operation.effects)
    )


def _rows(operation):
    for listing in operation.history.by_type["listing"]:
        yield from ((listing, row) for row in listing["rows"] if row["operation"] == operation.name)


def _step_name(entry):
    return entry["step"].partition("#")[0]


_CHECKS = {
    "once": (effects_happen_once, only_retry_is_sent_again, alternatives_exclude_each_other, edits_count_once),
    "consent": (confirmed_effects_have_a_yes,),
    "truth": (
        successes_are_true,
        successes_leave_nothing_out,
        successes_keep_their_edits,
        repeats_say_so,
        errors_name_the_finished_steps,
        errors_name_no_other_steps,
        advice_to_repeat_is_safe,
        advice_to_repeat_helps,
        listings_are_true,
    ),
    "a way out": (unfinished_work_is_listed, trouble_is_logged_and_counted, there_is_a_way_out),
}
