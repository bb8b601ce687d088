"""The four promises for a script of code mode.

Here an "operation" is one caller's script, together with the calls that it makes. Its listings have a row for the
script and one for each call that keeps a record. An effect is named after its tool or its step, and whom it is for.
"""

import re
from collections import Counter

from . import consent, once, truth, way_out
from .reading import PENDING, STUCK, UNKNOWN

_ENDINGS = ("The script failed", "The script was stopped", "The script passed", "The task ")
_REPORTED = re.compile(r"(\w+) (succeeded|failed, perhaps midway|failed|did not finish)(?: (\d+) times)?")
_OPEN = ("waiting", *STUCK)


def has_ended(told):
    """Whether a reply is the script's own end, and not a word on the request that ran it."""
    return told.is_success or (told.is_error and told.is_taken and told.text.startswith(_ENDINGS))


def effects_happen_once(operation):
    """A script that is told "it did not happen" by a check that was overtaken may make a new call, under a new key."""
    seen, anew = set(), operation.order.program["new with each call"]
    for entry in operation.effects:
        if entry["effect"] in seen and not (_is_overtaken(operation, entry) and _call(entry)[0] in anew):
            yield entry["n"], f"{entry['effect']!r} was carried out a second time"
        seen.add(entry["effect"])


def successes_leave_nothing_out(operation):
    """Each effect is in the result, unless the script caught an error of that call.

    Nothing new may follow, unless it has done nothing: without a key, such a script runs again.
    """
    for reply in operation.replies:
        if (told := reply["told"]).is_success:
            caught = {(tool, who) for tool, who, _ in told.report["errors"]}
            effects = [each for each in _known(operation) if told.report["receipts"] or operation.precedes(each, reply)]
            for entry in effects:
                if entry["receipt"] not in told.report["receipts"].values() and _call(entry) not in caught:
                    yield reply["n"], f"the result leaves out {entry['effect']!r}, which happened"


def caught_errors_own_up(operation):
    """A script that is told only of a refusal takes it that nothing happened. An operator may later resume the call."""
    for reply in operation.replies:
        report = reply["told"].report
        for entry in _known(operation) if report else ():
            if operation.precedes(entry, reply) and not _is_resumed(operation, entry):
                errors = [text for *call, text in report["errors"] if tuple(call) == _call(entry)]
                sign = "internal error" if entry["step"] == "body" else repr(entry["effect"].split()[0])
                if entry["receipt"] not in report["receipts"].values() and all(sign not in text for text in errors):
                    yield reply["n"], f"{entry['effect']!r} happened, and the script was told only {errors}"


def errors_name_what_was_done(operation):
    """For each tool, at least as many calls as have had an effect."""
    for reply in operation.replies:
        told = reply["told"]
        if not told.is_error or not told.is_taken:
            continue
        calls = {_call(entry) for entry in _known(operation) if operation.precedes(entry, reply)}
        for tool, count in Counter(tool for tool, _ in calls).items():
            if has_ended(told):
                is_named = count <= sum(n for (name, how), n in _report(told) if name == tool and how != "failed")
            else:
                is_named = tool in told.text or any(step.startswith(tool) for step in told.finished)
            if not is_named:
                yield reply["n"], f"the error does not own up to {count} calls of {tool!r} that had an effect"


def errors_claim_no_other_successes(operation):
    for reply in operation.replies:
        done = Counter(_call(entry) for entry in operation.effects if entry["n"] < reply["n"])
        for (tool, how), count in _report(reply["told"]):
            effects = operation.order.program["tools"][tool]
            whole = sum(name == tool and n >= len(effects) for (name, _), n in done.items())
            if how == "succeeded" and count > whole:
                yield reply["n"], f"the error says that {count} calls of {tool!r} succeeded, and {whole} did"


def refusals_are_true(operation):
    """What a script is told of a decline, a No or a rejection has happened."""
    for reply in operation.replies:
        n, answers = reply["n"], [each["answer"] for each in operation.between("request", 0, reply["n"])]
        causes = {
            "Declined.": any(each["outcome"] == "declined" for each in operation.between("provider", 0, n)),
            "Not confirmed.": any(each and not each["yes"] for each in answers),
            "Not approved.": any(not each["yes"] for each in operation.between("decided", 0, n)),
            "wall time": "hurried" in operation.order.program["features"],
        }
        for words, has_happened in causes.items():
            if words in reply["told"].text and not has_happened:
                yield n, f"the reply says {words!r}, for no cause"


def repeats_say_so(operation):
    order = operation.order
    for reply in operation.replies:
        if reply["told"].is_success and not reply["told"].facts.get("repeat"):
            request = order.records[reply["request"]]
            ends = [each for each in order.by_type["script ended"] if request["n"] < each["n"] < reply["n"]]
            if all(each["replica"] != request["replica"] for each in ends):
                yield reply["n"], "a recorded result is given as if it were new"


def unfinished_work_is_listed(operation):
    """An effect is shown by its script until that has ended, and by its tool's own row if that is not finished."""
    for listing in operation.order.by_type["listing"]:
        if listing["when"] != "settled":
            continue
        rows = [row for row in listing["rows"] if row["operation"] == operation.name]
        standing = [entry for entry in _known(operation) if entry["n"] < listing["n"]]
        for entry in standing:
            tool, who = _call(entry)
            own = [row for row in rows if (row["tool"], row["who"]) == (tool, who) and row["status"] in _OPEN]
            scripts = [row for row in rows if row["kind"] == "script" and _shows(row, tool)]
            if not own and not any(row["status"] in ("done", *_OPEN) for row in scripts):
                yield listing["n"], f"{entry['effect']!r} stands, and no listed operation shows it"
            is_whole = sum(_call(each) == (tool, who) for each in standing) == len(_effects_of(operation, tool))
            if not own and not is_whole:
                yield listing["n"], f"the call of {tool!r} for {who} is half done, and is not listed"
        if any(row["status"] == "running" for row in rows):
            yield listing["n"], "it is still running, long after the last fault"


def there_is_a_way_out(operation):
    calm = operation.order.by_type["calm"][0]["n"]
    for record in operation.records["pursued"]:
        if not record["finished"]:
            yield record["n"], "the script is sent again and again, and comes to no end"
    for record in operation.records["not abandoned"] + operation.records["not resolved"]:
        if record["n"] > calm and "is still running" not in record["why"]:
            yield record["n"], f"the operator is refused: {record['why']}"
    for listing, row in operation.rows:
        if listing["when"] == "at the end" and row["status"] in ("running", *_OPEN):
            yield listing["n"], f"{row['tool']} is {row['status']} at the end"


def no_ending_hides_a_wait(operation):
    """A tool that is pending is waited for. Only a doubt or a limit ends the script at a call that is not finished."""
    for reply in operation.replies:
        told = reply["told"]
        if has_ended(told) and told.reason not in (UNKNOWN, PENDING) and "is not finished yet" in told.text:
            yield reply["n"], "the script took a pending call for one that had failed"


def _call(entry):
    """The tool that had an effect, and for whom."""
    name, who = entry["effect"].split()
    return name.partition("_")[0], who


def _is_overtaken(operation, entry):
    """Whether an effect of the same call came after a check had said that it did not happen."""
    return any(_call(each) == _call(entry) for each in operation.overtaking)


def _known(operation):
    return [entry for entry in operation.effects if not _is_overtaken(operation, entry)]


def _is_resumed(operation, entry):
    is_workers = isinstance(operation.order.call_behind(entry["run"]), str)
    return is_workers and bool(operation.between("resumed", 0, entry["run"]))


def _effects_of(operation, tool):
    return operation.order.program["tools"][tool]


def _shows(row, tool):
    return any(step["step"].startswith(tool) and step["status"] in ("done", "in doubt") for step in row["steps"])


def _report(told):
    listed = told.text.partition("Calls that may have changed something: ")[2].partition(".")[0]
    return [((tool, how), int(count or 1)) for tool, how, count in _REPORTED.findall(listed)]


CHECKS = {
    "once": (effects_happen_once, once.only_retry_is_sent_again),
    "consent": (
        consent.confirmed_effects_have_a_yes,
        consent.approved_effects_have_an_approval,
        consent.approvals_are_decided_once_by_another,
        consent.links_are_for_their_caller,
    ),
    "truth": (
        truth.successes_are_true,
        successes_leave_nothing_out,
        caught_errors_own_up,
        errors_name_what_was_done,
        errors_claim_no_other_successes,
        refusals_are_true,
        repeats_say_so,
        no_ending_hides_a_wait,
    ),
    "a way out": (unfinished_work_is_listed, way_out.trouble_is_logged_and_counted, there_is_a_way_out),
}
