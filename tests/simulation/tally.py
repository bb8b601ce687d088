"""What happened in a history, as counts. They show whether the simulation reaches what it is meant to."""

from .judge import History, Told

_EVENTS = ("crash", "pause", "shutdown", "cut off", "disconnect", "timed out")
_ACTS = ("resolved", "not resolved", "abandoned", "not abandoned", "resumed", "not resumed")


def tally(history):
    """A heading and a name for each thing that happened."""
    program = history.program
    yield from (("handlers", kind) for kind in program.kinds)
    yield "once", f"{program.once}{' shared' * program.shared}"
    for record in history.records:
        yield from _of_record(record)
    for operation in History(history.records).operations:
        yield from (("excused", "overtook a check") for _ in operation.overtaking)
    rows = [row for record in history.records if record["type"] == "listing" for row in record["rows"]]
    yield from (("statuses seen", status) for status in sorted({row["status"] for row in rows}))


def _of_record(record):
    match record["type"]:
        case "request":
            yield "requests", record["method"]
            if record["answer"]:
                yield "answers", "yes" if record["answer"]["yes"] else "No"
        case "reply":
            yield "replies", _kind_of_reply(record)
        case "provider":
            yield "provider", record["outcome"]
            if record["outcome"] == "carried out":
                yield "effects by way out of doubt", record["way"] or "none"
        case "undo":
            yield "undos", record["outcome"]
        case "check":
            yield "checks", record["answer"]
        case "receipt":
            yield "transactions", "closed" if record["closing"] else "looked up"
        case "run" if isinstance(record["request"], str):
            yield "runs without a client", "task" if record["request"].startswith("task") else "call"
        case "signal":
            yield "waits", "signals"
        case "woken":
            yield "waits", "woken by a signal" if record["value"] else "woken by the time"
        case "decided":
            yield "approvals", "approved" if record["yes"] else "rejected"
        case "not decided":
            yield "approvals", "refused"
        case "abandoning" if record["steps"]:
            yield "operator", "abandoned with undo"
        case "store" if record["mishap"]:
            yield "store faults", record["mishap"]
        case "deploy":
            yield "deploys", record["change"]
        case "outside":
            yield "outside changes", record["name"]
        case "pursued":
            yield "in the calm", "finished" if record["finished"] else "abandoned"
        case event if event in _EVENTS:
            yield "faults", event
        case act if act in _ACTS:
            yield "operator", act


def _kind_of_reply(reply):
    told, result = Told(reply), reply.get("result", {})
    if told.is_success:
        return told.says + " (a repeat)" * bool(told.facts.get("repeat"))
    if told.is_error and told.task_status != "cancelled":
        return (told.reason or "other error") + " after partial work" * bool(told.finished)
    if told.task_status:
        return f"task {told.task_status}"
    return result["resultType"]
