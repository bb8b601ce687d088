"""The records of a history, sorted by order and by operation, and what its replies say."""

import json
import re
from bisect import bisect_left
from collections import Counter, defaultdict

UNKNOWN = "outcome_unknown"
IN_PROGRESS = "idempotency_key_in_progress"
PENDING = "pending"
STUCK = ("stalled", "in_doubt")
RELAY_FAILED = "is unknown, and it may have happened: the "  # said of a call that was sent to its object's holder

_TROUBLES = ("crash", "stopped", "shutdown", "pause", "cut off", "read", "write")  # that befall a replica
_AFTERMATH = 4  # seconds for which one may show: the longest delay, a lease, and the grace after that


class Told:
    """What a reply says, whether it is a tool's result, a task's state or a JSON-RPC error."""

    def __init__(self, reply, has_report=True):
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
        self.is_unknown_task = self.is_refusal and "task" in self.text.lower() and "unknown" in self.text.lower()
        self.is_success = bool(blocks) and not self.is_error
        # What the handler returned: in a success, or quoted in the conflict of a call that came after one.
        source = result if self.is_success else self.facts.get("originalResult")
        self.report = json.loads(source["content"][0]["text"]) if source and has_report else {}
        self.says = self.report.get("says")

    @property
    def is_taken(self):
        """Whether the server dealt with the request, and did not just ask for it again."""
        return not self.is_refusal and self.reason != IN_PROGRESS


def _named(text, heading):
    return re.findall("'(.*?)'", text.partition(f"{heading}: ")[2].partition(".")[0])


class Operation:
    """The records about one operation."""

    def __init__(self, name, records, order):
        self.name, self.order = name, order
        self.records = defaultdict(list)
        for record in records:
            self.records[record["type"]].append(record)
        self.effects = [entry for entry in self.records["provider"] if entry["outcome"] == "carried out"]
        self.replies = [each for request in self.records["request"] if (each := order.replies.get(request["n"]))]
        self.undos = [entry for entry in self.records["undo"] if entry["outcome"] == "carried out"]
        self.undone_by = {entry["undoes"]: entry for entry in reversed(self.undos)}
        self.deaths = [record["n"] for record in records if record["type"] in ("abandoned", "expired")]
        self.rows = [
            (each, row) for each in order.by_type["listing"] for row in each["rows"] if row["operation"] == name
        ]
        self.overtaking = [entry for entry in self.effects + self.undos if self._overtakes_a_check(entry)]

    def _overtakes_a_check(self, entry):
        """Whether it happened after a check had said that it did not, and that check was its run's last word on it."""
        requests = self.records["undo" if entry["undoes"] else "provider"]
        return any(
            (check["key"], check["answer"]) == (entry["key"], "no")
            and was_under_way(entry, check)
            and check["n"] < entry["n"]
            and not any(
                (each["run"], each["key"]) == (check["run"], check["key"]) and each["sent"] > check["n"]
                for each in requests
            )
            for check in self.records["check"]
        )

    def life(self, n):
        """Once an operation is abandoned or has expired, the next call is a new one. This counts those before `n`."""
        return bisect_left(self.deaths, n)

    def is_overruled(self, entry):
        """Whether an operator declared the step not to have happened, while its replica could still carry it out."""
        return any(
            entry["run"] < record["n"] < entry["n"] and record["step"] == entry["step"]
            for record in self.records["resolved"]
        )

    def is_unknown(self, entry, n):
        """Whether it came after the word that it had not happened, and no handler had been given its receipt by `n`."""
        if not (self.overtaking or self.records["resolved"]):
            return False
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
        return min(places, default=len(self.order.records))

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
        return [0, *self.deaths][self.life(n)]

    def call_of(self, reply):
        """The `tools/call` that a reply is the outcome of."""
        request = self.order.records[reply["request"]]
        return request if request["call"] is None else self.order.records[request["call"]]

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
        own = self.order.call_behind(record["run"]) in self.order.same_task(call)
        return record["n"] < (reply["n"] if own else call["n"])


def was_under_way(entry, record):
    """Whether a request had been sent by then, or was in the hands of another run, which may have been frozen."""
    return entry["sent"] <= record["n"] or (entry["run"] < record["n"] and entry["run"] != record.get("run"))


class Order:
    """The records of one order, and those that all orders share."""

    def __init__(self, number, records, own, shared, logs):
        self.number, self.records, self.program = number, records, records[0]
        self.logs = logs  # by the id of the operation that they name
        self.by_type = defaultdict(list, shared)
        by_operation = defaultdict(list)
        for record in own:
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


def orders(records):
    own, shared, logs = defaultdict(list), {type: [] for type in ("calm", *_TROUBLES)}, defaultdict(list)
    for record in records:
        if "order" in record:
            own[record["order"]].append(record)
        elif record["type"] in shared:
            shared[record["type"]].append(record)
        elif record["type"] == "log" and (id := re.search("[0-9a-f]{32}", record["text"])):
            logs[id[0]].append(record)
    return [Order(number, records, found, shared, logs) for number, found in own.items()]


def had_trouble(order, replica, since, n, types=_TROUBLES):
    """Whether a fault befell a replica before record `n`, and can still have shown at the time `since`."""
    return any(
        each["replica"] == replica and each["n"] < n and each["at"] > since - _AFTERMATH
        for type in types
        for each in order.by_type[type]
    )


def is_refused(order, asked, n):
    """Whether the issuer had by `n` refused the connection that a user had when they `asked`, or a later one."""
    return any(
        (each["caller"], each["answer"]) == (asked["caller"], "refused")
        and each["grant"] >= asked["grant"]
        and each["n"] < n
        for each in order.by_type["refreshed"]
    )


def may_lack_token(operation, asked, n):
    """Whether the user was not connected, or the issuer has left a run without the token that it asked for."""
    if not asked["connected"]:
        return True
    if any(each["run"] == asked["run"] for each in operation.between("token", asked["n"], n)):
        return False
    answers = [each for each in operation.order.by_type["refreshed"] if each["caller"] == asked["caller"]]
    return any(each["answer"] != "a token" and each["n"] < n for each in answers)


def has_expired(order, desk, at):
    return at >= desk["at"] + order.program["desk ttl"] - 0.001


def was_left(order, desk, n):
    """Whether somebody who may close a live object had asked for that."""
    return any(
        (each["tool"], each["desk"]) == ("leave", desk["n"])
        and each["n"] < n
        and (each["caller"] == desk["owner"] or order.program["shared"])
        for each in order.by_type["visit"]
    )


def has_lost_its_object(operation, n):
    """Whether the live object that its last call before `n` named was gone by then."""
    order = operation.order
    named = [each["desk"] for each in operation.between("request", 0, n) if each["desk"]]
    if not named:
        return False
    desk = order.records[named[-1]]
    if has_expired(order, desk, order.records[n]["at"]) or was_left(order, desk, n):
        return True
    # A holder that is taken for lost closes its objects only when it hears of that.
    closed = any(each["desk"] == desk["n"] for each in order.by_type["desk closed"])
    crashed = any(each["replica"] == desk["replica"] and each["n"] < n for each in order.by_type["crash"])
    return crashed or (closed and had_trouble(order, desk["replica"], desk["at"], n))


def may_have_missed_its_turn(operation, since, n):
    """Whether a call of its own can have waited so long for its live object that this ended it."""
    order = operation.order
    calls = [each for each in operation.between("request", 0, n) if each["desk"]]
    replies = [order.replies.get(each["n"]) for each in calls]
    if any(reply is None or "is still busy" in reply["told"].text for reply in replies):
        return True
    if not (calls and order.program["timeout"]):
        return False
    holder = order.records[calls[0]["desk"]]["replica"]
    is_contended = len(calls) > 1 or any(each["n"] < n for each in order.by_type["stamped"])
    return is_contended or had_trouble(order, holder, order.records[since]["at"], n)


def signals(order, type, name, wanted):
    return Counter(each["value"] for each in order.by_type[type] if each["name"] == name and wanted(each))


def first_wait(operation, woken):
    waits = operation.between("waits", operation.born(woken["run"]), woken["n"])
    return next(each for each in waits if each["wait"] == woken["wait"])


def may_be_stranded(operation):
    """Whether a replay can have gone another way, so that abandoning is the only way out."""
    order = operation.order
    return (
        order.program["mistaken"]
        or len({run["deploy"] for run in operation.records["run"]}) > 1
        or len({(each["race"], each["value"] is None) for each in operation.records["raced"]})
        > len({each["race"] for each in operation.records["raced"]})
        or any(record["name"] != "broken" for record in order.by_type["outside"])
        or operation.records["timed out"]
        or operation.overtaking
        or has_lost_its_object(operation, _last_try(operation))
        or len({request["cents"] for request in operation.records["request"]}) > 1
        or any(entry["refusal"] for entry in operation.effects)
    )


def _last_try(operation):
    """Where the calm has finished it or given it up, with the live object that it had from the start."""
    return operation.records["pursued"][0]["n"] if operation.records["pursued"] else 0


def may_have_expired(operation, n):
    """Whether a question or a task of its own can have outlived its limit by `n`."""
    program, requests = operation.order.program, operation.records["request"]
    if not program["limits"]:
        return False
    age = operation.order.records[n]["at"] - requests[0]["at"]
    is_task = any(request["tasks"] for request in requests)
    return (program["asks"] and age >= program["limits"]["question_ttl"]) or (
        is_task and age >= program["limits"]["task_ttl"]
    )


def may_have_ended(operation, n):
    """Whether an attempt can have ended by `n`."""
    requests = operation.between("request", 0, n)
    if any(each["method"] == "tasks/cancel" or (each["answer"] and not each["answer"]["yes"]) for each in requests):
        return True
    if may_have_missed_its_turn(operation, 0, n):
        return True
    endings = ("raised", "returned", "abandoning", "overran", "resolved")
    return any(operation.between(type, 0, n) for type in endings) or may_have_expired(operation, n)


def step_name(entry):
    return entry["step"].partition("#")[0]
