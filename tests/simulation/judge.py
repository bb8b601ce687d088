"""Checks the four promises of docs/guarantees.md against the plain records of a history.

It imports nothing of Nonstick, and never sees the store. Records are dicts in the order in which things happened,
and `n` is a record's place. "Operation" is the name that the documented rules give to calls that belong together.
"""

import json
import re
from collections import Counter, defaultdict
from typing import NamedTuple

UNKNOWN = "outcome_unknown"
IN_PROGRESS = "idempotency_key_in_progress"
PENDING = "pending"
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
        self.finished, self.undone = self.facts.get("finished", []), self.facts.get("undone", [])
        blocks = [block["text"] for block in result.get("content", ())]
        self.text = " ".join([*blocks, error.get("message", ""), outer.get("statusMessage", "")])
        if self.task_status == "cancelled":  # it has only words
            self.finished, self.undone = _named(self.text, "and not undone"), _named(self.text, "and then undone")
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


def _named(text, heading):
    return re.findall("'(.*?)'", text.partition(f"{heading}: ")[2].partition(".")[0])


class Operation:
    """The records about one operation."""

    def __init__(self, name, records, history):
        self.name, self.history = name, history
        self.records = defaultdict(list)
        for record in records:
            self.records[record["type"]].append(record)
        self.effects = [entry for entry in self.records["provider"] if entry["outcome"] == "carried out"]
        self.replies = [each for request in self.records["request"] if (each := history.replies.get(request["n"]))]
        self.undos = [entry for entry in self.records["undo"] if entry["outcome"] == "carried out"]
        self.undone_by = {entry["undoes"]: entry for entry in reversed(self.undos)}
        self.overtaking = [entry for entry in self.effects + self.undos if self._overtakes_a_check(entry)]

    def _overtakes_a_check(self, entry):
        """Whether it happened after a check had said that it did not, and that check was its run's last word on it."""
        requests = self.records["undo" if entry["undoes"] else "provider"]
        return any(
            (check["key"], check["answer"]) == (entry["key"], "no")
            and _was_under_way(entry, check)
            and check["n"] < entry["n"]
            and not any(
                (each["run"], each["key"]) == (check["run"], check["key"]) and each["sent"] > check["n"]
                for each in requests
            )
            for check in self.records["check"]
        )

    def life(self, n):
        """Abandoning an operation makes the next call a new one. This counts how often that was done before `n`."""
        return sum(record["n"] < n for record in self.records["abandoned"])

    def is_overruled(self, entry):
        """Whether an operator declared the step not to have happened, while its replica could still carry it out."""
        return any(
            entry["run"] < record["n"] < entry["n"] and record["step"] == entry["step"]
            for record in self.records["resolved"]
        )

    def is_unknown(self, entry, n):
        """Whether it came after the word that it had not happened, and no handler had been given its receipt by `n`."""
        if entry not in self.overtaking and not self.is_overruled(entry):
            return False
        return not any(each["receipt"] == entry["receipt"] and each["n"] < n for each in self.records["received"])

    def mixed_up_at(self):
        """Where a late effect lost the cover of its key: by a reordered loop, or a deploy that renamed the step."""
        late = [entry for entry in self.effects if entry["key"] and self.is_unknown(entry, entry["n"])]
        places = (
            max(entry["n"], other["n"])
            for entry in late
            for other in self.records["provider"]
            if (other["key"] == entry["key"] and other["effect"] != entry["effect"])
            or (other["effect"] == entry["effect"] and other["step"] != entry["step"] and other["run"] > entry["run"])
        )
        return min(places, default=len(self.history.records))

    def is_undone(self, entry, n):
        return entry["receipt"] in self.undone_by and self.undone_by[entry["receipt"]]["n"] < n

    def work(self, life, n):
        """The effects that the server answers for at `n`. A log of a No is history, and not part of the work."""
        effects = [entry for entry in self.effects if self.life(entry["n"]) == life and not entry["refusal"]]
        return [entry for entry in effects if not self.is_unknown(entry, n) and not self.is_undone(entry, n)]

    def standing(self, n):
        return [entry for entry in self.work(self.life(n), n) if entry["n"] < n]

    def between(self, type, first, last):
        return [record for record in self.records[type] if first < record["n"] < last]

    def born(self, n):
        """Where the life began that `n` is in."""
        return max((record["n"] for record in self.between("abandoned", 0, n)), default=0)

    def call_of(self, reply):
        """The `tools/call` that a reply is the outcome of."""
        request = self.history.records[reply["request"]]
        return request if request["call"] is None else self.history.records[request["call"]]

    def known_to(self, reply):
        """The effects that a reply must own up to."""
        effects = [entry for entry in self.standing(reply["n"]) if self.precedes(entry, reply)]
        received = self.received_for(reply)
        return [entry for entry in effects if entry["receipt"] in received or not self.is_unknown(entry, 0)]

    def received_for(self, reply):
        """The receipts that steps had given to the handler, as far as a reply must know."""
        return {each["receipt"] for each in self.records["received"] if self.precedes(each, reply)}

    def precedes(self, record, reply):
        """Whether something that a run did came before a reply's call, or was done for that call."""
        call = self.call_of(reply)
        own = self.history.call_behind(record["run"]) in self.history.same_task(call)
        return record["n"] < (reply["n"] if own else call["n"])


def _was_under_way(entry, record):
    """Whether a request had been sent by then, or was in the hands of another run, which may have been frozen."""
    return entry["sent"] <= record["n"] or (entry["run"] < record["n"] and entry["run"] != record.get("run"))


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
        """The number of the request that a run of the handler served. For a worker, the id of its task or operation."""
        return self.records[run]["request"]

    def same_task(self, call):
        reply = self.replies.get(call["n"], {})
        return call["n"], reply.get("result", {}).get("taskId", call["n"])


def judge(records):
    history = History(records)
    found = []
    for operation in history.operations:
        end = operation.mixed_up_at()
        for promise, checks in _CHECKS.items():
            found += [Violation(promise, n, text) for check in checks for n, text in check(operation) if n < end]
    return sorted(found, key=lambda violation: violation.n)


# Once: an effect is repeated only where its author said that a repeat is safe.


def effects_happen_once(operation):
    last = {}
    for entry in operation.effects:
        mark = operation.life(entry["n"]), entry["effect"]
        if mark in last and not operation.is_undone(last[mark], entry["n"]):
            yield entry["n"], f"{entry['effect']!r} was carried out a second time"
        last[mark] = entry


def only_retry_is_sent_again(operation):
    """A provider that recognises a key hides the repeat, but the author did not count on that."""
    for entry in operation.records["provider"] + operation.records["undo"]:
        if entry["outcome"] == "recognised" and entry["way"] not in ("retry", "tries"):
            first = next(each for each in operation.effects + operation.undos if each["key"] == entry["key"])
            checks = [each for each in operation.between("check", 0, first["n"]) if each["key"] == entry["key"]]
            overtook = any(
                each["answer"] == "no" and _was_under_way(one, each) for each in checks for one in (first, entry)
            )
            if not (overtook or operation.is_overruled(first) or operation.is_overruled(entry)):
                yield entry["n"], f"{entry['effect']!r} was sent under a key that had been used, and was not safe to"


def tries_are_bounded(operation):
    """A step that a check or an operator has settled may get as many again, in a later run."""
    counts = Counter()
    for entry in operation.records["provider"] + operation.records["undo"]:
        if entry["tries"]:
            across_runs = entry["way"] == "tries" and not operation.records["resolved"]
            counts[mark := (entry["effect"], entry["undoes"], entry["key"], across_runs or entry["run"])] += 1
            if counts[mark] > entry["tries"]:
                yield entry["n"], f"{entry['effect']!r} was sent more than {entry['tries']} times"


def undos_happen_once(operation):
    effects = {entry["receipt"]: entry for entry in operation.effects}
    for undo in operation.undos:
        entry = effects.get(undo["undoes"])
        if entry is None or entry["effect"] != undo["effect"] or entry["n"] > undo["n"]:
            yield undo["n"], f"{undo['effect']!r} was undone, and had not happened under {undo['undoes']!r}"
        elif operation.undone_by[undo["undoes"]] is not undo:
            yield undo["n"], f"{undo['effect']!r} was undone a second time"


def undos_go_last_first(operation):
    """So none passes a step that has no undo."""
    effects = {entry["receipt"]: entry for entry in operation.effects}
    for undo in operation.undos:
        if (entry := effects.get(undo["undoes"])) is None:
            continue
        for later in operation.effects:
            stands = later["n"] < undo["sent"] and not operation.is_undone(later, undo["n"] + 1)
            side_by_side = entry["beside"] and entry["beside"] == later["beside"]
            if (
                stands
                and later["sent"] > entry["n"]
                and not side_by_side
                and not operation.is_unknown(later, undo["run"])
            ):
                yield undo["n"], f"{entry['effect']!r} was undone, while the later {later['effect']!r} stood"


def undos_wait_for_doubts(operation):
    answered = {each["entry"] for each in operation.records["answered"]}
    for undo in operation.undos:
        for entry in operation.between("provider", operation.born(undo["n"]), undo["sent"]):
            if entry["n"] not in answered and not _is_settled(operation, entry, undo["sent"], answered):
                yield undo["n"], f"{undo['effect']!r} was undone, while {entry['effect']!r} was in doubt"


def _is_settled(operation, entry, n, answered):
    """Whether anybody can have learned what became of a request that had no answer."""
    words = [each for each in operation.records["resolved"] if each["step"] == entry["step"]]
    same = [
        each for each in operation.records["check"] + operation.records["provider"] if each["effect"] == entry["effect"]
    ]
    words += [each for each in same if each.get("answer") in ("yes", "no") or each["n"] in answered]
    if entry["way"] == "transaction":
        words += [each for each in same if each.get("outcome") == "carried out"] + operation.records["receipt"]
    return any(each["n"] < n and _was_under_way(entry, each) for each in words)


def signals_are_received_once(operation):
    """A run passes all the waits of its attempt. A later attempt may be given the same signals again."""
    waits = defaultdict(set)
    for woken in operation.records["woken"]:
        if woken["value"] is not None:
            name = next(each["name"] for each in operation.records["waits"] if each["wait"] == woken["wait"])
            sent = _signals(operation.history, "signal", name, lambda each, n=woken["n"]: each["n"] < n)
            receivers = waits[woken["run"], woken["value"]]
            receivers.add(woken["wait"])
            if len(receivers) > sent[woken["value"]]:
                yield woken["n"], f"the signal {woken['value']!r} was received more often than it was sent"


def _signals(history, type, name, wanted):
    return Counter(each["value"] for each in history.by_type[type] if each["name"] == name and wanted(each))


def alternatives_exclude_each_other(operation):
    for entry in operation.effects:
        if entry["choice"] and not operation.is_unknown(entry, entry["n"]):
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


def approved_effects_have_an_approval(operation):
    for entry in operation.effects:
        run = operation.history.records[entry["run"]]
        for message in entry["approvals"]:
            wanted = message, run["caller"], run["cents"]
            decisions = operation.between("decided", operation.born(entry["run"]), entry["sent"])
            decisions = [each for each in decisions if (each["message"], each["caller"], each["cents"]) == wanted]
            before = [each for each in decisions if each["n"] < run["n"]]
            if not any(each["yes"] for each in decisions[max(len(before) - 1, 0) :]):
                yield entry["n"], f"{entry['effect']!r} happened, and {message!r} was not approved for that call"


def approvals_are_decided_once_by_another(operation):
    seen = set()
    for each in operation.records["decided"]:
        if each["by"] == each["caller"] or not each["entitled"]:
            yield each["n"], f"{each['by']} was allowed to decide on a call by {each['caller']}"
        if each["approval"] in seen:
            yield each["n"], "an approval was decided a second time"
        seen.add(each["approval"])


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
            elif told.is_success and _is_undone_for(operation, entry, reply):
                yield reply["n"], f"the result claims {effect!r}, which is undone"
        if told.is_success and told.report["cents"] != call["cents"]:
            yield reply["n"], "the success is that of a call with other arguments"


def _is_undone_for(operation, entry, reply):
    """Only a refusal may be followed by an undo, or a success that a late report has reopened."""
    undo = operation.undone_by.get(entry["receipt"])
    if undo is None:
        return False
    reopened = any(operation.is_unknown(each, 0) for each in operation.effects)
    return operation.precedes(undo, reply) or (reply["told"].says == "Done" and not reopened)


def successes_leave_nothing_out(operation):
    for reply in operation.replies:
        told, life = reply["told"], operation.life(reply["n"])
        if told.is_success and told.says != "Declined" and life == operation.life(operation.call_of(reply)["n"]):
            effects = operation.known_to(reply)
            if told.says == "Done":  # and nothing may follow
                began = operation.call_of(reply)["n"]
                effects = [
                    entry for entry in operation.work(life, reply["n"]) if not operation.is_unknown(entry, began)
                ]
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
        # It can know only the steps whose values had reached the handler.
        if "may have happened" in told.text or told.reason == PENDING:
            received = operation.received_for(reply)
            effects = [entry for entry in effects if entry["receipt"] in received and entry["step"] != "body"]
        for entry in effects:
            name = _step_name(entry)
            if name not in told.text or name not in told.finished:
                yield reply["n"], f"the error does not name the step {name!r}, which happened"


def errors_name_no_other_steps(operation):
    for reply in operation.replies:
        happened = {_step_name(entry) for entry in operation.records["provider"] if entry["receipt"]}
        for name in reply["told"].finished:
            if name not in happened:
                yield reply["n"], f"the error says that {name!r} is finished, and it never happened"


def errors_tell_what_was_undone(operation):
    for reply in operation.replies:
        told = reply["told"]
        if not told.is_error or not told.is_taken:
            continue
        undos = [undo for undo in operation.undos if undo["n"] < reply["n"]]
        for name in set(told.undone) - set(map(_step_name, undos)):
            yield reply["n"], f"the error says that {name!r} is undone, and it is not"
        if "may have happened" in told.text or told.reason == PENDING:
            continue  # an undo may have had its effect, and not yet its outcome
        known = [undo for undo in undos if operation.precedes(undo, reply) and undo not in operation.overtaking]
        gone = {undo["undoes"] for undo in known}
        effects = [entry for entry in operation.effects if entry["n"] < reply["n"]]
        stood = {_step_name(entry) for entry in effects if entry["receipt"] not in gone}
        for name in {_step_name(undo) for undo in known}.intersection(told.finished) - stood:
            yield reply["n"], f"the error says that {name!r} stands, and it is undone"
        for undo in known:
            own = operation.history.call_behind(undo["run"]) in operation.history.same_task(operation.call_of(reply))
            if own and _step_name(undo) not in told.undone:
                yield reply["n"], f"the error does not say that {_step_name(undo)!r} was undone"


def waits_take_their_time(operation):
    for woken in operation.records["woken"]:
        first = _first_wait(operation, woken)
        if woken["value"] is None and (first["seconds"] is None or woken["at"] < first["at"] + first["seconds"] - 0.02):
            yield woken["n"], "a wait ended before its time, without a signal"


def _first_wait(operation, woken):
    waits = operation.between("waits", operation.born(woken["run"]), woken["n"])
    return next(each for each in waits if each["wait"] == woken["wait"])


def pending_calls_get_their_outcome(operation):
    """The first call of the calm, if the last one was left pending and a worker has since come to an end."""
    calls = [request for request in operation.records["request"] if request["method"] == "tools/call"]
    settled = max(each["n"] for each in operation.history.by_type["listing"] if each["when"] == "settled")
    earlier, later = [each for each in calls if each["n"] < settled], [each for each in calls if each["n"] > settled]
    runs = operation.between("run", 0, settled)
    if not (earlier and later and runs) or _may_be_stranded(operation) or operation.records["abandoning"]:
        return
    replies = [operation.history.replies.get(each["n"]) for each in earlier]
    if None in replies or replies[-1]["told"].reason != PENDING or not _is_recovery(runs[-1]):
        return
    endings = [
        each for each in operation.records["returned"] + operation.records["raised"] if each.get("refusal", True)
    ]
    ended = any(each["run"] == runs[-1]["n"] and each["n"] > max(one["n"] for one in replies) for each in endings)
    rows = [row for listing, row in _rows(operation) if listing["n"] == settled]
    ran_anew = any(run["request"] == later[0]["n"] for run in operation.records["run"])
    if (
        ended
        and ran_anew
        and rows[-1]["status"] in ("done", "failed")
        and not operation.between("resolved", 0, settled)
    ):
        yield later[0]["n"], "a worker reached the outcome of a pending call, and the repeat ran anew"


def _is_recovery(run):
    return isinstance(run["request"], str) and not run["request"].startswith("task_")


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
        undos = [undo for undo in operation.undos if undo["n"] < listing["n"]]
        for step in row["steps"]:
            if _step_name(step) == "read":
                if step["status"] == "in doubt":
                    yield listing["n"], "a step that only reads is listed as in doubt"
            elif step["status"] == "done" and step["step"] not in happened | {"body"}:
                if step["key"] not in {undo["reference"] for undo in undos}:
                    yield listing["n"], f"{step['step']} is listed as done, and it never happened"
            elif step["status"] == "undone" and _step_name(step) not in map(_step_name, undos):
                yield listing["n"], f"{step['step']} is listed as undone, and it is not"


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


def late_reports_are_listed(operation):
    """An effect that overtook a check is known after all, if its replica had the answer and lived to pass that on."""
    history = operation.history
    gone = {record["replica"] for record in history.by_type["crash"] + history.by_type["stopped"]}
    reported = {each["entry"] for each in operation.records["answered"] if each["replica"] not in gone}
    for listing, row in _rows(operation):
        for entry in operation.overtaking if listing["when"] == "settled" else ():
            stands = not entry["undoes"] and not operation.is_undone(entry, listing["n"])
            same_life = operation.life(entry["run"]) == operation.life(listing["n"])
            shown = any(step["step"] == entry["step"] and step["status"] != "failed" for step in row["steps"])
            if stands and same_life and entry["n"] in reported and not shown:
                yield listing["n"], f"{entry['step']} was reported late, and the listing does not show it"


def failures_are_undone(operation):
    """Where every effect has an undo, an author's error, a refusal, a cancellation or abandoning leaves none."""
    if any(not entry["undo"] or operation.is_unknown(entry, 0) for entry in operation.effects):
        return
    for reply in operation.replies:
        told = reply["told"]
        # A No is not to steps that had a yes of their own.
        agreed = any(entry["questions"] or entry["approvals"] for entry in operation.known_to(reply))
        ends = (told.says == "Declined" and not agreed) or (told.is_error and told.is_taken and told.reason is None)
        if ends and "may have happened" not in told.text and not operation.records["abandoning"]:
            for entry in operation.known_to(reply):
                if told.finished or told.is_success:
                    yield reply["n"], f"the attempt has ended, and {entry['effect']!r} is not undone"
    for closed in operation.records["abandoned"]:
        born = operation.born(closed["n"])
        first, *more = operation.between("abandoning", born, closed["n"])
        stopped_undoing = operation.between("undo", born, first["n"]) or _may_be_stranded(operation)
        if first["undo"] and first["status"] != "in_doubt" and not (more or stopped_undoing):
            for entry in operation.standing(closed["n"]):
                yield closed["n"], f"it is abandoned, and {entry['effect']!r} is not undone"


def work_goes_on_by_itself(operation):
    """A `once` call that has had an effect, or any that was said to be pending, stops only for a cause."""
    history = operation.history
    for listing, row in _rows(operation):
        if listing["when"] != "settled":
            continue
        born, n = operation.born(listing["n"]), listing["n"]
        pending = any(born < each["request"] < n and each["told"].reason == PENDING for each in operation.replies)
        if row["status"] == "running":
            yield n, "it is still running, long after the last fault"
        promised = pending or (history.program["once"] and operation.standing(n))
        if promised and row["status"] in (*STUCK, "failed") and not _has_cause_to_stop(operation, row, born, n):
            yield n, f"it is {row['status']} for no cause, and should have gone on by itself"


def _has_cause_to_stop(operation, row, born, n):
    history = operation.history
    if row["status"] == "in_doubt":
        doubts = [step for step in row["steps"] if step["status"] == "in doubt"]
        unsettled = _may_be_left_in_doubt(operation, doubts, born, n)
        return unsettled or _may_be_stranded(operation) or _has_ended(operation, born, n)
    since = max((entry["run"] for entry in operation.between("provider", born, n)), default=born)
    stopped_by_hand = any(not each["resume"] for each in operation.between("resolved", since, n))
    doubted = [each for each in history.by_type["log"] if row["id"] in each["text"] and "is in doubt" in each["text"]]
    reported_late = any(since < each["n"] < n for each in doubted) and _may_be_left_in_doubt(
        operation, row["steps"], born, n
    )
    return stopped_by_hand or reported_late or _may_be_stranded(operation) or _has_ended(operation, since, n)


def _may_be_left_in_doubt(operation, steps, born, n):
    program = operation.history.program
    failed = [each for each in operation.between("check", born, n) if each["answer"] == "none"]
    failed += [each for each in operation.between("receipt", born, n) if each["failed"]]
    return len(failed) >= program["checks"] or any(_step_name(step) not in program["checked"] for step in steps)


def _has_ended(operation, since, n):
    """Whether its handler or its caller has ended it."""
    requests = operation.between("request", 0, n)
    if any(each["method"] == "tasks/cancel" or (each["answer"] and not each["answer"]["yes"]) for each in requests):
        return True
    return any(operation.between(type, since, n) for type in ("raised", "returned", "abandoning"))


def no_signal_is_lost(operation):
    """A signal that was accepted in time ends a wait, unless an earlier wait has had it."""
    history, misses = operation.history, []
    for woken in operation.records["woken"]:
        if woken["value"] is None and (first := _first_wait(operation, woken))["name"] and first["seconds"]:
            misses.append((woken["run"], woken["n"], first["name"], first["at"] + first["seconds"]))
    for listing, row in _rows(operation):
        if listing["when"] == "settled" and row["status"] == "waiting":  # a stalled one looks when it is run again
            names = [wait["name"] for wait in row["waiting_for"] if wait["kind"] == "signal"]
            misses += [(listing["n"], listing["n"], name, listing["at"]) for name in names]
    for since, n, name, deadline in misses:
        accepted = _signals(history, "signalled", name, lambda each, deadline=deadline: each["at"] < deadline)
        received = {each["value"] for each in operation.records["woken"] if each["n"] > operation.born(since)}
        for value in accepted:
            if isinstance(value, str) and value not in received:
                yield n, f"the signal {value!r} was accepted in time, and never received"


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
    for record in operation.records["pursued"]:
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
        or operation.overtaking
        or len({request["cents"] for request in operation.records["request"]}) > 1
        or any(entry["refusal"] for entry in operation.effects)
    )


def _rows(operation):
    for listing in operation.history.by_type["listing"]:
        yield from ((listing, row) for row in listing["rows"] if row["operation"] == operation.name)


def _step_name(entry):
    return entry["step"].partition("#")[0]


_CHECKS = {
    "once": (
        effects_happen_once,
        only_retry_is_sent_again,
        tries_are_bounded,
        alternatives_exclude_each_other,
        edits_count_once,
        undos_happen_once,
        signals_are_received_once,
    ),
    "consent": (confirmed_effects_have_a_yes, approved_effects_have_an_approval, approvals_are_decided_once_by_another),
    "truth": (
        successes_are_true,
        successes_leave_nothing_out,
        successes_keep_their_edits,
        repeats_say_so,
        errors_name_the_finished_steps,
        errors_name_no_other_steps,
        errors_tell_what_was_undone,
        waits_take_their_time,
        pending_calls_get_their_outcome,
        advice_to_repeat_is_safe,
        advice_to_repeat_helps,
        listings_are_true,
    ),
    "a way out": (
        unfinished_work_is_listed,
        late_reports_are_listed,
        trouble_is_logged_and_counted,
        there_is_a_way_out,
        work_goes_on_by_itself,
        no_signal_is_lost,
        failures_are_undone,
        undos_go_last_first,
        undos_wait_for_doubts,
    ),
}
