"""What happened in a history, as counts. They show whether the simulation reaches what it is meant to."""

from collections import Counter

from nonstick._store.groups import WRITTEN

from .judge.reading import Told, orders

OPERATIONS = "operations", "in all"
FAULTED = "operations", "that met a fault"

_UPSETS = ("crash", "pause", "shutdown", "cut off")
_EVENTS = (*_UPSETS, "disconnect", "timed out")
_ACTS = ("resolved", "not resolved", "abandoned", "not abandoned", "resumed", "not resumed")
_FATES = {
    "Desk was lost": "told lost",
    "Desk: the handle is unknown": "told unknown",
    "a handle that it needs is gone": "told gone after partial work",
    "Desk is still busy": "told busy",
    "Find out before you call again. The Desk": "relayed calls without an outcome",
}
_PLAIN = {
    "signal": ("waits", "signals"),
    "overran": ("timeouts", "runs that overran"),
    "middleware": ("middleware", "calls seen"),
    "group commit": ("store", "group commits"),
    "still kept": ("expiry", "results still kept"),
    "expired": ("expiry", "results"),
    "script": ("scripts", "runs begun"),
    "script ended": ("scripts", "runs to the end"),
    "tool call": ("scripts", "requests to tools"),
    "token": ("tokens", "given"),
    "spent twice": ("refreshes", "of a spent token"),
    "desk made": ("live objects", "made"),
    "desk used": ("live objects", "uses"),
    "desk closed": ("live objects", "closed"),
}


def tally(history):
    """For a heading and a name, how often that happened."""
    program, records = history.program, history.records
    counts = Counter(("handlers", kind) for kind in program.kinds)
    counts.update(("features", name) for name in program.features)
    counts["once", f"{program.once}{' shared' * program.shared}"] += 1
    for record in records:
        if record["type"] in _PLAIN:
            counts[_PLAIN[record["type"]]] += 1
        elif record["type"] in _COUNTERS:
            counts.update(_COUNTERS[record["type"]](record))
    struck = _struck(records)
    for order in orders(records):
        counts.update(_of_order(order, struck))
    counts.update({("operations by feature", name): counts[OPERATIONS] for name in program.features})
    counts["operations by handler", _size(program)] += counts[OPERATIONS]
    return counts


def _size(program):
    if program.length == 2:
        return "one step"
    return "a few steps" if program.length <= 4 else "more steps, or a question, wait or task"


def _struck(records):
    """The ids and the names of the operations that a fault has hit. A provider's refusal is not a fault."""
    struck = set()
    for record in records:
        if record["type"] in ("write", "read"):
            struck.update(record["ids"])
        elif record["type"] in _UPSETS:
            struck.update(record["ids"], (records[n]["operation"] for n in record["requests"]))
        elif record["type"] == "disconnect":
            struck.add(records[record["request"]]["operation"])
        elif record["type"] == "mishap":
            struck.add(record["operation"])
    return struck


def _of_order(order, struck):
    """An operation counts if an operator saw it listed. An id counts once, even if it comes to stand for another."""
    for operation in order.operations:
        for id in {row["id"] for _, row in operation.rows}:
            yield OPERATIONS
            if id in struck or operation.name in struck:
                yield FAULTED
            if order.by_type["order"][0]["restless"]:
                yield "operations", "of restless orders"
        for _ in {row["id"] for _, row in operation.rows if row.get("kind") == "script"}:
            yield "scripts", "that were listed"
        yield from (("statuses seen", status) for status in {row["status"] for _, row in operation.rows})
        yield from (("excused", "overtook a check") for _ in operation.overtaking)
        if ttl := order.program["limits"].get("signal_ttl"):
            for wait in operation.records["waits"][:1]:
                yield from (
                    ("expiry", "signals") for each in order.by_type["signalled"] if each["at"] + ttl < wait["at"]
                )
    for reply in order.replies.values():
        yield _of_reply(order.records[reply["request"]], reply, reply["told"])
    if order.program["desk ttl"]:
        yield from _of_live_objects(order)
    for listing in order.by_type["listing"]:
        if listing["when"] == "after the night":
            yield "expiry", "stuck orders kept"


def _of_live_objects(order):
    for request in order.by_type["request"] + order.by_type["visit"]:
        if request["desk"]:
            is_held_there = order.records[request["desk"]]["replica"] == request["replica"]
            yield "live objects", "calls on the holder" if is_held_there else "calls on another replica"
    texts = [reply["told"].text for reply in order.replies.values()]
    texts += [Told(reply, has_report=False).text for reply in order.by_type["visited"]]
    yield from (("live objects", name) for text in texts for words, name in _FATES.items() if words in text)


def _of_reply(request, reply, told):
    if request["method"] == "page":
        if told.is_refusal:
            return "links", "refused to a stranger" if request["caller"] == "mallory" else "refused"
        return "links", "answered" if request["answer"] else "shown"
    if told.is_unknown_task:
        return "expiry", "tasks"
    if told.is_refusal and request["continues"] and "expired" in told.text:
        return "expiry", "answers refused"
    return "replies", _kind_of_reply(reply, told)


def _kind_of_reply(reply, told):
    if told.is_success:
        return told.says + " (a repeat)" * bool(told.facts.get("repeat"))
    if told.is_error and told.task_status != "cancelled":
        return (told.reason or "other error") + " after partial work" * bool(told.finished)
    if told.task_status:
        return f"task {told.task_status}"
    return reply["result"]["resultType"]


def _of_request(record):
    yield "requests", record["method"]
    if record["answer"]:
        yield "answers", "yes" if record["answer"]["yes"] else "No"


def _of_provider(record):
    yield "provider", record["outcome"]
    if record["outcome"] == "carried out":
        yield "effects by way out of doubt", record["way"] or "none"


def _of_run(record):
    if isinstance(record["request"], str):
        yield "runs without a client", "task" if record["request"].startswith("task") else "call"


def _of_store(record):
    if record["outcome"] == WRITTEN:
        events = record["events"]
        yield from (("events stored", event) for event in events)
        if "called" in events and "step_begun" in events:
            yield "shared commits", "a call with its first step"
        if "step_finished" in events and "step_begun" in events:
            yield "shared commits", "a step's value with the next step"
        if "step_finished" in events and "succeeded" in events:
            yield "shared commits", "a step's value with the result"


_COUNTERS = {
    "request": _of_request,
    "provider": _of_provider,
    "run": _of_run,
    "store": _of_store,
    "tool result": lambda record: [("replies to scripts", record["says"])],
    "undo": lambda record: [("undos", record["outcome"])],
    "check": lambda record: [("checks", record["answer"])],
    "receipt": lambda record: [("transactions", "closed" if record["closing"] else "looked up")],
    "woken": lambda record: [("waits", "woken by a signal" if record["value"] else "woken by the time")],
    "raced": lambda record: [("races", "won by the signal" if record["value"] else "won by the sleep")],
    "wants a token": lambda record: [("tokens", "missing")] * (not record["connected"]),
    "refreshed": lambda record: [("refreshes", f"answer: {record['answer']}")],
    "refresh": lambda record: [("refreshes", "sent"), *[("issuer faults", record["mishap"])] * bool(record["mishap"])],
    "decided": lambda record: [("approvals", "approved" if record["yes"] else "rejected")],
    "not decided": lambda _: [("approvals", "refused")],
    "abandoning": lambda record: [("operator", "abandoned with undo")] * bool(record["steps"]),
    "audit": lambda record: [("audit log", entry["action"]) for entry in record["entries"]],
    "write": lambda record: [("store faults", record["mishap"])],
    "read": lambda record: [("store faults", record["mishap"])],
    "mishap": lambda record: [("provider faults", record["what"])],
    "log": lambda record: [("exceptions logged", record["cause"].partition("(")[0])] if record["cause"] else [],
    "deploy": lambda record: [("deploys", record["change"])],
    "outside": lambda record: [("outside changes", record["name"])],
    "pursued": lambda record: [("in the calm", "finished" if record["finished"] else "abandoned")],
    **dict.fromkeys(_EVENTS, lambda record: [("faults", record["type"])]),
    **dict.fromkeys(_ACTS, lambda record: [("operator", record["type"])]),
}
