"""Live objects: calls take turns on one, a relayed call runs once, and a caller is told truly what became of both."""

from collections import Counter

from .reading import UNKNOWN, Told, had_trouble, has_expired, was_left

_LAST_CLOSES = 3  # seconds that a shutdown gives them in the end
_TIME_TO_CLOSE = 10  # seconds, in which a call that has the turn ends


def relayed_calls_run_once(order):
    counts = Counter()
    for stamped in order.by_type["stamped"]:
        counts[stamped["request"]] += 1
        if counts[stamped["request"]] > 1:
            yield stamped["n"], "one request was carried out twice"


def calls_take_turns(order):
    """Closing takes a turn too, and is the last."""
    types = ("desk used", "desk left", "desk closed")
    users, closed = {}, set()
    for record in sorted((each for type in types for each in order.by_type[type]), key=lambda each: each["n"]):
        if record["type"] == "desk left":
            del users[record["use"]]
            continue
        if record["desk"] in closed:
            yield record["n"], "an object was used or closed after it had been closed"
        if any(each["desk"] == record["desk"] and each["turn"] != record.get("turn") for each in users.values()):
            yield record["n"], "an object was used or closed while another call was at work on it"
        if record["type"] == "desk used":
            users[record["n"]] = record
        else:
            closed.add(record["desk"])


def objects_are_for_their_owner(order):
    for use in order.by_type["desk used"]:
        owner = order.records[use["desk"]]["owner"]
        if use["caller"] != owner and not order.program["shared"]:
            yield use["n"], f"{use['caller']} used an object of {owner}"


def replies_say_what_was_done(order):
    stamped = {each["request"]: each for each in order.by_type["stamped"]}
    for request, reply, told in _exchanges(order):
        if request.get("tool") != "stamp":
            continue
        effect = stamped.get(request["request"])
        if told.is_success and not (effect and effect["n"] < reply["n"]):
            yield reply["n"], "a call on an object succeeded, and was not carried out"
        if told.is_error and told.reason != UNKNOWN and effect:
            yield reply["n"], "a call on an object was carried out, and its error does not say that it may have been"


def gone_objects_are_gone(order):
    """Or else they are a stranger's. A loss is final, except on a holder that cannot read the store."""
    for request, reply, told in _exchanges(order):
        desk = order.records[request["desk"]]
        if desk["owner"] != request["caller"] and not order.program["shared"]:
            if "was lost" in told.text or told.is_success:
                yield reply["n"], "a stranger learns that an object exists"
        elif "Desk: the handle is unknown" in told.text:
            if not (has_expired(order, desk, reply["at"]) or was_left(order, desk, reply["n"])):
                yield reply["n"], "an object is said to be unknown, and has neither expired nor been closed"
        elif "was lost" in told.text:
            if not had_trouble(order, desk["replica"], desk["at"], reply["n"]):
                yield reply["n"], "an object is said to be lost, and nothing has befallen its holder"
            for use, call in _uses(order, desk):
                is_cut_off = had_trouble(order, desk["replica"], call["at"], use["n"], ("read", "cut off"))
                froze = any(call["n"] < each["n"] < use["n"] for each in _befell(order, desk, "pause"))
                if call["n"] > reply["n"] and not (is_cut_off or froze):
                    yield use["n"], "an object served a call that came after it was said to be lost"


def expired_objects_serve_nobody(order):
    for desk in order.by_type["desk made"]:
        for use, call in _uses(order, desk):
            if has_expired(order, desk, call["at"] - 0.002):
                yield use["n"], "an object served a call that came after it had expired"


def objects_are_closed(order):
    """Only a crash leaves one open, or a shutdown that has run out of time."""
    closed, last = {each["desk"] for each in order.by_type["desk closed"]}, order.records[-1]
    for desk in order.by_type["desk made"]:
        if stopped := _befell(order, desk, "stopped"):
            is_due = stopped[0]["at"] < _befell(order, desk, "shutdown")[0]["at"] + _LAST_CLOSES
        else:
            is_due = has_expired(order, desk, last["at"] - _TIME_TO_CLOSE) and not _befell(order, desk, "crash")
        if is_due and desk["n"] not in closed:
            yield last["n"], "an object has expired or its holder has shut down, and it was never closed"


def _befell(order, desk, type):
    return [each for each in order.by_type[type] if each["replica"] == desk["replica"]]


def _exchanges(order):
    """Each request that names an object and had a reply, with that reply and what it says."""
    visits = {each["request"]: each for each in order.by_type["visit"]}
    for reply in order.by_type["visited"]:
        if visits[reply["request"]]["desk"]:
            yield visits[reply["request"]], reply, Told(reply, has_report=False)
    for reply in order.replies.values():
        if (request := order.records[reply["request"]])["desk"]:
            yield request, reply, reply["told"]


def _uses(order, desk):
    """Those for a client, each with its request."""
    calls = {each["request"]: each for each in order.by_type["visit"]}
    calls |= {each["n"]: each for each in order.by_type["request"]}
    uses = [use for use in order.by_type["desk used"] if use["desk"] == desk["n"] and use["request"] in calls]
    return [(use, calls[use["request"]]) for use in uses]


CHECKS = {
    "once": (relayed_calls_run_once, calls_take_turns),
    "consent": (objects_are_for_their_owner,),
    "truth": (replies_say_what_was_done, gone_objects_are_gone, expired_objects_serve_nobody),
    "a way out": (objects_are_closed,),
}
