"""A task of format 1, which was a row of its own, as events in its operation's history."""

from .format_1 import Answer, Json, OldRecord, OldTask, digest
from .history import HOLDER, History, encode

_CANCELLED = "The task was cancelled."
_NAMED = 20


def owner_of(task: OldTask | None) -> str:
    """Empty if it is not known, which it is only from a task's call."""
    if task is None:
        return ""
    if task.rule == "server":
        return task.rule
    if task.caller is None:
        return ""
    name = task.caller.get("subject")
    if task.rule != "caller":
        name = task.caller.get("claims", {}).get(task.rule.removeprefix("claim:"))
    return " ".join(str(part) for part in (task.rule, task.caller.get("issuer"), name) if part)


def start_task(history: History, record: OldRecord, task: OldTask, tag: str) -> Json:
    """Add its events up to its last round, and give the task as the operation's row holds it."""
    answers = _answers(task)
    # An answer that led to a step outranks any other answer to the same question.
    recorded = {(key, question) for key, (question, _) in record.answers.items()}
    history.add_answers((key, answer) for key, answer in answers.items() if (key, answer[0]) not in recorded)

    created, updated = task.created_at.timestamp(), task.updated_at.timestamp()
    asking = task.status == "input_required"
    terms = {"id": task.id, "rule": task.rule, "owner": task.owner, "scopes": task.scopes, "ttl": task.ttl}
    terms |= {"created": created, "round": task.round - asking, "lapses": task.lapses}
    call = {"params": task.params, "meta": task.meta, "capabilities": task.capabilities, "caller": task.caller}
    history.add("task_started", encode(call) if task.active else None, tag, **terms, answers=list(answers))
    stored = terms | {"caller": record.caller, "issuer": None, "attempt": record.attempt}
    stored |= {"updated": updated, "until": created + task.ttl, "cancel": task.cancel, "repeated": task.repeated}

    history.at = updated
    if task.repeated:
        history.add("task_repeated")
    if asking:
        asked = task.ticket.asked if task.ticket else {}
        questions = {key: asked.get(key) or digest(each) for key, each in task.questions.items()}
        shown = history.add("task_asked", encode(task.questions), questions=questions)
        stored |= {"status": task.status, "round": task.round, "questions": questions, "shown": shown}
    elif task.active and updated != created:
        history.add("task_released")
    if task.running and task.active:
        history.add("taken_up", holder=HOLDER)
    if task.cancel:
        history.add("cancel_requested")
    return stored


def leave_task(history: History, record: OldRecord, task: OldTask, tag: str, stored: Json) -> Json:
    """Add how its last round ended, and give the task as it then stands."""
    history.at = stored["updated"]
    if task.active:
        if task.running:
            history.add("lapsed")
        return stored | {"lapses": task.lapses + task.running}
    # Format 1 left it to the next call to end the attempt of a task that was cancelled between its rounds.
    if task.status == "cancelled" and record.task is not None and record.result is None and not history.doubts:
        history.add("attempt_failed", encode(_CANCELLED))
    result = task.outcome.get("result", {})
    ending = {
        "status": task.status,
        "succeeded": record.result is not None and result.get("content") == record.result.get("content"),
        "in_doubt": bool(history.doubts) or result.get("_meta", {}).get("nonstick/error") == "outcome_unknown",
    }
    stored = stored | ending | {"shown": len(history.entries), "finished": _names(history.finished)}
    shown = task.outcome | ({"statusMessage": task.message} if task.message else {})
    history.add("task_ended", encode(shown) if shown else None, tag, **ending, task=stored)
    return stored


def end_stranded(task: OldTask, operation: str, error: str | None) -> None:
    """End a task whose attempt is over or whose operation is gone, as its next worker would have."""
    result: Json = {"resultType": "complete", "isError": True}
    if not error:
        error = (
            "The outcome of this task is unknown: it was interrupted and may have happened. "
            f"Do not try to get it done another way. Tell the user to have operation {operation} checked."
        )
        result["_meta"] = {"nonstick/error": "outcome_unknown", "nonstick/operation": operation}
    task.status, task.message, task.ticket = "completed", None, None
    task.outcome = {"result": result | {"content": [{"type": "text", "text": error}]}}


def _answers(task: OldTask) -> dict[str, Answer]:
    """Those of its earlier rounds, and the responses to its last questions."""
    if task.ticket is None:
        return {}
    responses = {key: response for key, response in task.responses.items() if isinstance(response, dict)}
    answered = {key: (question, responses[key]) for key, question in task.ticket.asked.items() if key in responses}
    return task.ticket.answers | answered


def _names(slots: list[str]) -> list[str]:
    names = list(dict.fromkeys(slot.rpartition("#")[0] for slot in slots))
    return names if len(names) <= _NAMED else [*names[:_NAMED], "..."]
