"""Once: an effect is repeated only where its author said that a repeat is safe."""

from collections import Counter, defaultdict
from itertools import combinations

from .reading import may_have_ended, signals, was_under_way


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
                each["answer"] == "no" and was_under_way(one, each) for each in checks for one in (first, entry)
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


def undos_happen_once(operation):
    effects = {entry["receipt"]: entry for entry in operation.effects}
    for undo in operation.undos:
        entry = effects.get(undo["undoes"])
        if entry is None or entry["effect"] != undo["effect"] or entry["n"] > undo["n"]:
            yield undo["n"], f"{undo['effect']!r} was undone, and had not happened under {undo['undoes']!r}"
        elif operation.undone_by[undo["undoes"]] is not undo:
            yield undo["n"], f"{undo['effect']!r} was undone a second time"


def signals_are_received_once(operation):
    """A run passes all the waits of its attempt. A later attempt may be given the same signals again."""
    waits = defaultdict(set)
    for woken in operation.records["woken"]:
        if woken["value"] is not None:
            name = next(each["name"] for each in operation.records["waits"] if each["wait"] == woken["wait"])
            sent = signals(operation.order, "signal", name, lambda each, n=woken["n"]: each["n"] < n)
            receivers = waits[woken["run"], woken["value"]]
            receivers.add(woken["wait"])
            if len(receivers) > sent[woken["value"]]:
                yield woken["n"], f"the signal {woken['value']!r} was received more often than it was sent"


def races_have_one_winner(operation):
    """Only a later attempt may see another."""
    for first, second in combinations(operation.records["raced"], 2):
        if first["race"] != second["race"] or first["value"] == second["value"]:
            continue
        if any(_came_to_nothing(operation, each, second["n"]) for each in (first, second)):
            continue
        if operation.life(first["run"]) == operation.life(second["n"]) and not may_have_ended(operation, second["n"]):
            yield second["n"], "a replay saw another winner of the race"


def _came_to_nothing(operation, raced, n):
    """Whether a run had lost the operation by `n`, and did nothing after its race. Only a recorded path is binding."""
    order, run = operation.order, operation.order.records[raced["run"]]
    later = [each for type in ("provider", "returned") for each in operation.records[type] if each["n"] > raced["n"]]
    losses = [line for _, row in operation.rows for line in order.logs[row["id"]] if "lost its lease" in line["text"]]
    losses += [each for each in order.by_type["stopped"] + order.by_type["crash"] if each["replica"] == run["replica"]]
    return all(each["run"] != run["n"] for each in later) and any(run["n"] < each["n"] < n for each in losses)


CHECKS = (
    effects_happen_once,
    only_retry_is_sent_again,
    tries_are_bounded,
    alternatives_exclude_each_other,
    edits_count_once,
    undos_happen_once,
    signals_are_received_once,
    races_have_one_winner,
)
