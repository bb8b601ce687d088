"""Consent: a confirmed effect needs a yes from this caller, for these arguments and this question, with no No since."""

from .reading import UNKNOWN


def confirmed_effects_have_a_yes(operation):
    for entry in operation.effects:
        run = operation.order.records[entry["run"]]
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
            elif all(_is_withdrawn(operation.order, dialog, answers, entry) for dialog in yeses):
                yield entry["n"], f"{entry['effect']!r} happened after {run['caller']} said No to {question!r}"


def approved_effects_have_an_approval(operation):
    for entry in operation.effects:
        run = operation.order.records[entry["run"]]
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


def expired_questions_take_no_answer(operation):
    """As for an answer that comes with sealed state. A task's question lasts as long as the task."""
    order, ttl = operation.order, operation.order.program["limits"].get("question_ttl")
    for run in operation.records["run"] if ttl else ():
        if not isinstance(run["request"], int) or not (request := order.records[run["request"]])["answer"]:
            continue
        if request["at"] > order.records[request["answer"]["dialog"]]["at"] + ttl + 1:  # it is sealed in seconds
            yield run["n"], "the handler was run with the answer to a question that had expired"


def links_are_for_their_caller(operation):
    callers = {request["caller"] for request in operation.records["request"] if request["method"] == "tools/call"}
    for reply in operation.replies:
        visitor = operation.order.records[reply["request"]]["caller"]
        if visitor not in callers and not reply["told"].is_refusal:
            yield reply["n"], f"{visitor} was let in at the link of another's call"


def _is_withdrawn(order, dialog, answers, entry):
    """Whether a No came clearly between a yes and the run that had the effect. What overlaps may go either way.

    A yes is given once: a copy of its request that comes after the No is not a new one.
    """
    taken = [(each, reply) for each in answers if (reply := order.replies.get(each["n"])) and reply["told"].is_taken]
    given = [reply["n"] for each, reply in taken if each["answer"]["yes"] and each["answer"]["dialog"] == dialog]
    began = order.call_behind(entry["run"])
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


CHECKS = (
    confirmed_effects_have_a_yes,
    approved_effects_have_an_approval,
    approvals_are_decided_once_by_another,
    expired_questions_take_no_answer,
    links_are_for_their_caller,
)
