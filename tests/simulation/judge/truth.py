"""Truth: a reply says success, "nothing was done" or "safe to repeat" only when that is so.

After partial work it names the finished steps.
"""

import re
from itertools import combinations

from .reading import PENDING, RELAY_FAILED, UNKNOWN, first_wait, is_refused, may_be_stranded, signals, step_name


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
        if done and len(seats) < operation.order.program["edits"]:
            yield record["n"], "the call succeeded, and one of its edits is missing"


def repeats_say_so(operation):
    features = operation.order.program["features"]
    if "middleware operation" in features:  # it makes its own replies
        return
    if "gateway" in features:  # where a run is a request to the upstream, and not a replay
        successes = [each for each in operation.replies if each["told"].is_success and not each["told"].task_status]
        for first, second in combinations(successes, 2):
            follows = first["n"] < second["request"] and operation.life(first["request"]) == operation.life(second["n"])
            if follows and not second["told"].facts.get("repeat"):
                yield second["n"], "a recorded result is given as if it were new"
        return
    runs = _calls_that_ran(operation)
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
            if RELAY_FAILED in told.text:  # nothing has come back of what this very call has done on the holder
                received = {each["receipt"] for each in operation.between("received", 0, reply["request"])}
            effects = [entry for entry in effects if entry["receipt"] in received and entry["step"] != "body"]
            # Where a step's value waits for the next commit, a handler may have had it while the step is still open.
            # So it is behind a gateway, where the value is seen at the upstream.
            if _may_share_commits(operation.order) or "gateway" in operation.order.program["features"]:
                open_steps = _open_steps(told, effects)
                effects = [entry for entry in effects if step_name(entry) not in open_steps]
        for entry in effects:
            name = step_name(entry)
            if name not in told.text or name not in told.finished:
                yield reply["n"], f"the error does not name the step {name!r}, which happened"


def errors_name_no_other_steps(operation):
    for reply in operation.replies:
        happened = {step_name(entry) for entry in operation.records["provider"] if entry["receipt"]}
        for name in reply["told"].finished:
            if name not in happened:
                yield reply["n"], f"the error says that {name!r} is finished, and it never happened"


def errors_tell_what_was_undone(operation):
    for reply in operation.replies:
        told = reply["told"]
        if not told.is_error or not told.is_taken:
            continue
        undos = [undo for undo in operation.undos if undo["n"] < reply["n"]]
        for name in set(told.undone) - set(map(step_name, undos)):
            yield reply["n"], f"the error says that {name!r} is undone, and it is not"
        if "may have happened" in told.text or told.reason == PENDING:
            continue  # an undo may have had its effect, and not yet its outcome
        known = [undo for undo in undos if operation.precedes(undo, reply) and undo not in operation.overtaking]
        gone = {undo["undoes"] for undo in known}
        effects = [entry for entry in operation.effects if entry["n"] < reply["n"]]
        stood = {step_name(entry) for entry in effects if entry["receipt"] not in gone}
        for name in {step_name(undo) for undo in known}.intersection(told.finished) - stood:
            yield reply["n"], f"the error says that {name!r} stands, and it is undone"
        for undo in known:
            own = operation.order.call_behind(undo["run"]) in operation.order.same_task(operation.call_of(reply))
            if own and step_name(undo) not in told.undone:
                yield reply["n"], f"the error does not say that {step_name(undo)!r} was undone"


def waits_take_their_time(operation):
    for woken in operation.records["woken"]:
        first = first_wait(operation, woken)
        if woken["value"] is None and (first["seconds"] is None or woken["at"] < first["at"] + first["seconds"] - 0.02):
            yield woken["n"], "a wait ended before its time, without a signal"


def pending_calls_get_their_outcome(operation):
    """The first call of the calm, if the last one was left pending and a worker has since come to an end."""
    calls = [request for request in operation.records["request"] if request["method"] == "tools/call"]
    settled = max(each["n"] for each in operation.order.by_type["listing"] if each["when"] == "settled")
    earlier, later = [each for each in calls if each["n"] < settled], [each for each in calls if each["n"] > settled]
    runs = operation.between("run", 0, settled)
    if not (earlier and later and runs) or may_be_stranded(operation) or operation.records["abandoning"]:
        return
    replies = [operation.order.replies.get(each["n"]) for each in earlier]
    if None in replies or replies[-1]["told"].reason != PENDING or not _is_recovery(runs[-1]):
        return
    endings = [
        each for each in operation.records["returned"] + operation.records["raised"] if each.get("refusal", True)
    ]
    ended = any(each["run"] == runs[-1]["n"] and each["n"] > max(one["n"] for one in replies) for each in endings)
    rows = [row for listing, row in operation.rows if listing["n"] == settled]
    ran_anew = later[0]["n"] in _calls_that_ran(operation)
    if (
        ended
        and ran_anew
        and rows[-1]["status"] in ("done", "failed")
        and not operation.between("resolved", 0, settled)
    ):
        yield later[0]["n"], "a worker reached the outcome of a pending call, and the repeat ran anew"


def advice_to_repeat_is_safe(operation):
    once = operation.order.program["once"]
    for reply in operation.replies:
        told, call = reply["told"], operation.call_of(reply)
        if once == "key" and told.retry == "same_call":
            yield reply["n"], "a repeat is known only by its key, and the advice does not say so"
        invited = told.retry or "safe" in told.text or "again shortly" in told.text
        fresh = not call["continues"] and call["n"] == reply["request"]
        if invited and fresh and once is None and operation.effects:
            yield reply["n"], "it invites a repeat, which would be a new operation with the same effects"


def advice_to_repeat_helps(operation):
    calm, streak = operation.order.by_type["calm"][0]["n"], 0
    by_call = {operation.call_of(reply)["n"]: reply for reply in operation.replies if reply["told"].is_error}
    for call, reply in by_call.items():
        if call > calm:
            streak = streak + 1 if reply["told"].reason == UNKNOWN and reply["told"].retry else 0
            if streak == 4:
                yield reply["n"], "it keeps saying that a repeat will settle the doubt, and none does"


def listings_are_true(operation):
    for listing, row in operation.rows:
        standing = operation.standing(listing["n"])
        if row["status"] == "failed" and standing:
            yield listing["n"], f"it is listed as failed, and {standing[0]['effect']!r} stands"
        happened = {entry["step"] for entry in operation.records["provider"] if entry["receipt"]}
        undos = [undo for undo in operation.undos if undo["n"] < listing["n"]]
        for step in row["steps"]:
            if step_name(step) == "read":
                if step["status"] == "in doubt":
                    yield listing["n"], "a step that only reads is listed as in doubt"
            elif step["status"] == "done" and step["step"] not in happened | {"body"}:
                if step["key"] not in {undo["reference"] for undo in undos}:
                    yield listing["n"], f"{step['step']} is listed as done, and it never happened"
            elif step["status"] == "undone" and step_name(step) not in map(step_name, undos):
                yield listing["n"], f"{step['step']} is listed as undone, and it is not"


def races_are_won_fairly(operation):
    for raced in operation.records["raced"]:
        first = next(each for each in operation.records["races"] if each["race"] == raced["race"])
        sent = signals(operation.order, "signal", raced["name"], lambda each, n=raced["n"]: each["n"] < n)
        if raced["value"] is None and raced["at"] < first["at"] + first["seconds"] - 0.02:
            yield raced["n"], "a sleep won a race before its time"
        if raced["value"] is not None and raced["value"] not in sent:
            yield raced["n"], "a signal that nobody had sent won a race"


def signals_expire(operation):
    order, ttl = operation.order, operation.order.program["limits"].get("signal_ttl")
    for woken in operation.records["woken"] if ttl else ():
        sent, accepted = (
            [each for each in order.by_type[type] if each["value"] == woken["value"]]
            for type in ("signal", "signalled")
        )
        # A signal whose sending failed may have landed at any time.
        if sent and len(sent) == len(accepted) and accepted[-1]["at"] + ttl < operation.records["waits"][0]["at"]:
            yield woken["n"], f"the signal {woken['value']!r} was received by a wait that began after it had expired"


def tasks_are_kept(operation):
    """A task that two calls share is as old as the first."""
    ttl = operation.order.program["limits"].get("task_ttl", float("inf"))
    for reply in operation.replies:
        if reply["told"].is_unknown_task and reply["at"] < operation.records["request"][0]["at"] + ttl:
            yield reply["n"], "a task is unknown before its time"


def results_are_kept_for_their_time(operation):
    marks = sorted(operation.records["still kept"] + operation.records["expired"], key=lambda mark: mark["n"])
    for mark, called in zip(marks, operation.records["called again"], strict=True):
        ran = operation.between("returned", mark["n"], called["n"]) or operation.between(
            "provider", mark["n"], called["n"]
        )
        if mark["type"] == "still kept" and ran:
            yield called["n"], "its result should still be kept, and it was carried out again"
        if mark["type"] == "expired" and not (ran and (called["finished"] or operation.order.program["mistaken"])):
            yield called["n"], "its result has expired, and the same call was not carried out as a new one"


def timeouts_are_true(operation):
    for reply in operation.replies:
        if reply["told"].reason == "timeout" and not operation.between("overran", 0, reply["n"]):
            # The wait for a turn on a live object counts too, and comes before the run.
            program, age = operation.order.program, reply["at"] - operation.records["request"][0]["at"]
            if not program["desk ttl"] or age < program["timeout"] - 0.001:
                yield reply["n"], "it is said to have timed out, and no run of the handler had lasted that long"
    if operation.order.program["waits"]:  # which do not count
        return
    for overran in operation.records["overran"]:
        sent = [entry for entry in operation.records["provider"] if entry["run"] == overran["run"]]
        for received in operation.records["received"]:
            if received["run"] == overran["run"] and received["at"] > overran["at"]:
                for entry in [entry for entry in sent if entry["sent"] > received["n"]]:
                    yield entry["n"], f"{entry['step']} began after the time was up"


def missing_tokens_are_missing(operation):
    for reply in operation.replies:
        wanted = operation.between("wants a token", 0, reply["n"])
        is_connected = all(each["connected"] and not is_refused(operation.order, each, reply["n"]) for each in wanted)
        if reply["told"].reason == "not_connected" and is_connected:
            yield reply["n"], "its caller is sent to connect an account that is connected"


def runs_pass_the_middleware(operation):
    """Also those of a worker."""
    order = operation.order
    if "middleware" in order.program["features"]:
        for run in operation.records["run"]:
            if not any(
                each["request"] == run["request"] and each["n"] < run["n"] for each in order.by_type["middleware"]
            ):
                yield run["n"], "the handler ran, and the middleware had not seen its call"


def _is_undone_for(operation, entry, reply):
    """Only a refusal may be followed by an undo, or a success that a late report has reopened."""
    undo = operation.undone_by.get(entry["receipt"])
    if undo is None:
        return False
    reopened = any(operation.is_unknown(each, 0) for each in operation.effects)
    return operation.precedes(undo, reply) or (reply["told"].says == "Done" and not reopened)


def _may_share_commits(order):
    return "unseen_probes" in order.program["features"] and not order.program["waits"]


def _open_steps(told, effects):
    """Those that it names as in doubt, or for a call that is still running, the last."""
    if told.reason == PENDING or RELAY_FAILED in told.text:
        return [step_name(entry) for entry in effects[-1:]]
    return re.findall("'(.*?)'", told.text.partition("may have happened")[0])


def _calls_that_ran(operation):
    """A handler that only runs steps may be started in the hope that its call is new, and stopped at its first step."""
    order = operation.order
    if not _may_share_commits(order):
        return {run["request"] for run in operation.records["run"]}
    types = ("provider", "check", "receipt", "received", "returned", "raised")
    acts = [each for type in types for each in operation.records[type]]
    return {order.call_behind(each["run"]) for each in acts}


def _is_recovery(run):
    return isinstance(run["request"], str) and not run["request"].startswith("task_")


CHECKS = (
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
    races_are_won_fairly,
    signals_expire,
    tasks_are_kept,
    results_are_kept_for_their_time,
    timeouts_are_true,
    missing_tokens_are_missing,
    runs_pass_the_middleware,
)
