"""A way out: an operation that had an effect and did not complete is listed, logged and counted.

It can be resumed or abandoned.
"""

from .reading import (
    PENDING,
    STUCK,
    first_wait,
    has_lost_its_object,
    may_be_stranded,
    may_have_expired,
    may_have_missed_its_turn,
    may_lack_token,
    signals,
    step_name,
    was_under_way,
)


def unfinished_work_is_listed(operation):
    for listing in operation.order.by_type["listing"]:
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
    order = operation.order
    gone = {record["replica"] for record in order.by_type["crash"] + order.by_type["stopped"]}
    reported = {each["entry"] for each in operation.records["answered"] if each["replica"] not in gone}
    for listing, row in operation.rows:
        for entry in operation.overtaking if listing["when"] == "settled" else ():
            stands = not entry["undoes"] and not operation.is_undone(entry, listing["n"])
            same_life = operation.life(entry["run"]) == operation.life(listing["n"])
            shown = any(step["step"] == entry["step"] and step["status"] != "failed" for step in row["steps"])
            if stands and same_life and entry["n"] in reported and not shown:
                yield listing["n"], f"{entry['step']} was reported late, and the listing does not show it"


def trouble_is_logged_and_counted(operation):
    order = operation.order
    for listing, row in operation.rows:
        if listing["when"] == "settled" and row["status"] in STUCK and operation.standing(listing["n"]):
            if _deaths_while_writing(order, row):
                continue
            if not (lines := order.logs[row["id"]]):
                yield listing["n"], f"it is {row['status']}, and no replica has logged its id"
            if not any(order.records[line["n"] + 1].get("what") in STUCK for line in lines):
                yield listing["n"], f"it is {row['status']}, and no replica has counted that as it logged it"


def _deaths_while_writing(order, row):
    """A replica that dies between a write and its log line takes that line with it."""
    return [each for each in order.by_type["crash"] + order.by_type["stopped"] if row["id"] in each["writing"]]


def there_is_a_way_out(operation):
    order, calm = operation.order, operation.order.by_type["calm"][0]["n"]
    for record in operation.records["pursued"]:
        if not record["finished"] and not may_be_stranded(operation):
            yield record["n"], "nothing changed under it, and it cannot be finished"
    for record in operation.records["restarted"]:
        if not (record["finished"] or order.program["mistaken"] or has_lost_its_object(operation, record["n"])):
            yield record["n"], "it can neither be finished, nor abandoned and done anew"
    for record in operation.records["not abandoned"] + operation.records["not resolved"]:
        if record["n"] > calm:
            yield record["n"], f"the operator is refused: {record['why']}"


def work_goes_on_by_itself(operation):
    """A `once` call that has had an effect, or any that was said to be pending, stops only for a cause."""
    order = operation.order
    for listing, row in operation.rows:
        if listing["when"] != "settled":
            continue
        born, n = operation.born(listing["n"]), listing["n"]
        pending = any(born < each["request"] < n and _promises_to_go_on(operation, each) for each in operation.replies)
        if row["status"] == "running":
            yield n, "it is still running, long after the last fault"
        promised = pending or (order.program["once"] and order.program["keeps calls"] and operation.standing(n))
        if promised and row["status"] in (*STUCK, "failed") and not _has_cause_to_stop(operation, row, born, n):
            yield n, f"it is {row['status']} for no cause, and should have gone on by itself"


def no_signal_is_lost(operation):
    """A signal that was accepted in time ends a wait, unless an earlier wait has had it."""
    order, misses = operation.order, []
    for woken in operation.records["woken"]:
        if woken["value"] is None and (first := first_wait(operation, woken))["name"] and first["seconds"]:
            misses.append((woken["run"], woken["n"], first["name"], first["at"] + first["seconds"]))
    for listing, row in operation.rows:
        if listing["when"] == "settled" and row["status"] == "waiting":  # a stalled one looks when it is run again
            names = [wait["name"] for wait in row["waiting_for"] if wait["kind"] == "signal"]
            misses += [(listing["n"], listing["n"], name, listing["at"]) for name in names]
    for since, n, name, deadline in misses:
        accepted = signals(order, "signalled", name, lambda each, deadline=deadline: each["at"] < deadline)
        oldest = order.records[n]["at"] - order.program["limits"].get("signal_ttl", 7 * 24 * 3600)
        may_be_gone = signals(order, "signal", name, lambda each, oldest=oldest: each["at"] <= oldest)
        received = {each["value"] for each in operation.records["woken"] if each["n"] > operation.born(since)}
        lost = [value for value in accepted if isinstance(value, str) and value not in (*received, *may_be_gone)]
        for undo in _undos_of_open_waits(operation, name, operation.born(since), n):
            sent = signals(order, "signal", name, lambda each, undo=undo: each["n"] < undo["n"])
            if spent := [value for value in lost if value in sent]:
                lost.remove(spent[0])
        for value in lost:
            yield n, f"the signal {value!r} was accepted in time, and never received"


def _undos_of_open_waits(operation, name, born, n):
    """For each wait that was undone with an earlier step before its handler woke, that undo. It may have a signal."""
    effects, found = {entry["receipt"]: entry for entry in operation.effects}, {}
    for waits in operation.between("waits", born, n):
        undos = [
            undo
            for undo in operation.undos
            if undo["undoes"] in effects and effects[undo["undoes"]]["n"] < waits["n"] < undo["n"] < n
        ]
        if waits["name"] == name and undos:
            since = effects[undos[0]["undoes"]]["n"]
            if all(each["wait"] != waits["wait"] for each in operation.between("woken", since, undos[0]["n"])):
                found[waits["wait"], undos[0]["n"]] = undos[0]
    return found.values()


def failures_are_undone(operation):
    """Where every effect has an undo, an author's error, a refusal, a cancellation or abandoning leaves none."""
    if any(not entry["undo"] or operation.is_unknown(entry, 0) for entry in operation.effects):
        return
    for reply in operation.replies:
        told = reply["told"]
        # A No is not to steps that had a yes of their own.
        agreed = any(entry["questions"] or entry["approvals"] for entry in operation.known_to(reply))
        ends = (told.says == "Declined" and not agreed) or (told.is_error and told.is_taken and told.reason is None)
        if "is still busy" in told.text or has_lost_its_object(operation, reply["n"]):
            continue  # an undo needs the live object too
        if ends and "may have happened" not in told.text and not operation.records["abandoning"]:
            for entry in operation.known_to(reply):
                if told.finished or told.is_success:
                    yield reply["n"], f"the attempt has ended, and {entry['effect']!r} is not undone"
    for closed in operation.records["abandoned"]:
        born = operation.born(closed["n"])
        first, *more = operation.between("abandoning", born, closed["n"])
        # A transaction whose replicas all died before its commit is in no ledger.
        listed = [step for each, row in operation.rows if born < each["n"] < first["n"] for step in row["steps"]]
        undo_failed = any(step["step"].startswith("undo ") and step["status"] == "failed" for step in listed)
        stopped_undoing = operation.between("undo", born, first["n"]) or undo_failed or may_be_stranded(operation)
        if (
            operation.order.program["keeps calls"]
            and first["undo"]
            and first["status"] != "in_doubt"
            and not (more or stopped_undoing)
        ):
            for entry in operation.standing(closed["n"]):
                yield closed["n"], f"it is abandoned, and {entry['effect']!r} is not undone"


def undos_go_last_first(operation):
    """So none passes a step that has no undo."""
    effects = {entry["receipt"]: entry for entry in operation.effects}
    for undo in operation.undos:
        if (entry := effects.get(undo["undoes"])) is None:
            continue
        # An effect that landed late takes its place among the steps when a later attempt's request is recognised.
        requests = operation.between("provider", entry["n"], undo["sent"])
        place = max([entry["n"], *(each["n"] for each in requests if each.get("receipt") == entry["receipt"])])
        for later in operation.effects:
            stands = later["n"] < undo["sent"] and not operation.is_undone(later, undo["n"] + 1)
            side_by_side = entry["beside"] and entry["beside"] == later["beside"]
            if stands and later["sent"] > place and not side_by_side and not operation.is_unknown(later, undo["run"]):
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
    return any(each["n"] < n and was_under_way(entry, each) for each in words)


def _promises_to_go_on(operation, reply):
    """A call that has given a link goes on once that is answered."""
    told, request = reply["told"], operation.order.records[reply["request"]]
    if request["method"] == "page":
        return bool(request["answer"]) and told.is_taken
    return told.reason == PENDING and "link" not in told.facts


def _has_cause_to_stop(operation, row, born, n):
    order = operation.order
    if row["status"] == "in_doubt":
        doubts = [step for step in row["steps"] if step["status"] == "in doubt"]
        unsettled = _may_be_left_in_doubt(operation, doubts, born, n)
        return unsettled or may_be_stranded(operation) or _has_ended(operation, born, n)
    since = max((entry["run"] for entry in operation.between("provider", born, n)), default=born)
    stopped_by_hand = any(not each["resume"] for each in operation.between("resolved", since, n))
    doubted = [each for each in order.logs[row["id"]] if "is in doubt" in each["text"]]
    if any(row["id"] in each["ids"] for each in order.by_type["pause"] + order.by_type["cut off"]):
        doubted += _deaths_while_writing(order, row)
    reported_late = any(since < each["n"] < n for each in doubted) and _may_be_left_in_doubt(
        operation, row["steps"], born, n
    )
    return stopped_by_hand or reported_late or may_be_stranded(operation) or _has_ended(operation, since, n)


def _may_be_left_in_doubt(operation, steps, born, n):
    program = operation.order.program
    failed = [each for each in operation.between("check", born, n) if each["answer"] == "none"]
    failed += [each for each in operation.between("receipt", born, n) if each["failed"]]
    return len(failed) >= program["checks"] or any(step_name(step) not in program["checked"] for step in steps)


def _has_ended(operation, since, n):
    """Whether its handler, its caller, a limit or a missing token has ended it."""
    requests = operation.between("request", 0, n)
    if any(each["method"] == "tasks/cancel" or (each["answer"] and not each["answer"]["yes"]) for each in requests):
        return True
    is_gateway = "gateway" in operation.order.program["features"]  # whose policy cannot be seen to refuse
    if is_gateway and any(not each["yes"] for each in operation.between("decided", since, n)):
        return True
    has_link = any("link" in each["told"].facts for each in operation.replies)
    may_wait = operation.order.program["once"] or has_link or any(each["tasks"] for each in requests)
    if not may_wait and (operation.between("waits", since, n) or operation.between("races", since, n)):
        return True  # the wait is refused, since no later call could find the result
    # A handler without steps is not watched as it raises, and passes on the provider's refusal.
    if any((each["step"], each["outcome"]) == ("body", "declined") for each in operation.between("provider", since, n)):
        return True
    if may_have_expired(operation, n) or any(
        may_lack_token(operation, each, n) for each in operation.between("wants a token", since, n)
    ):
        return True
    if may_have_missed_its_turn(operation, since, n):
        return True
    return any(operation.between(type, since, n) for type in ("raised", "returned", "abandoning", "overran"))


def _has_returned(operation, standing, n):
    if any(record["step"] in ("body", "bank/buy#1") and record["happened"] for record in operation.records["resolved"]):
        return True
    receipts = {entry["receipt"] for entry in standing}
    return any(
        receipts <= {each["receipt"] for each in operation.records["received"] if each["run"] == ending["run"]}
        for ending in operation.records["returned"]
        if ending["n"] < n
    )


CHECKS = (
    unfinished_work_is_listed,
    late_reports_are_listed,
    trouble_is_logged_and_counted,
    there_is_a_way_out,
    work_goes_on_by_itself,
    no_signal_is_lost,
    failures_are_undone,
    undos_go_last_first,
    undos_wait_for_doubts,
)
