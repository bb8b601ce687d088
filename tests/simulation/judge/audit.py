"""The audit log: it has each act of an operator once, and each call that a replica lived to write down."""

from collections import Counter

_ACTIONS = {"resolved": "resolve", "resumed": "resume", "abandoning": "abandon"}


def the_log_is_true(order):
    for log in order.by_type["audit"]:
        acts = Counter({action: len(order.by_type[type]) for type, action in _ACTIONS.items()})
        acts.update("approve" if each["yes"] else "reject" for each in order.by_type["decided"])
        logged = Counter(entry["action"] for entry in log["entries"] if entry["action"] != "call")
        if logged != acts:
            yield log["n"], f"operators did {dict(+acts)}, and the audit log has {dict(logged)}"
        yield from _calls_are_logged(order, log)


def _calls_are_logged(order, log):
    crashed = {record["replica"] for record in order.by_type["crash"]}
    least, most = Counter(), Counter()
    for request in order.by_type["request"]:
        if request["method"] == "tools/call":
            reply = order.replies.get(request["n"])
            outcomes = (True, False) if reply is None else (reply["told"].is_success,)
            most.update((request["caller"], ok) for ok in outcomes)
            if reply is not None and request["replica"] not in crashed:
                least[request["caller"], reply["told"].is_success] += 1
    calls = [entry for entry in log["entries"] if entry["action"] == "call" and entry["via"] is None]
    logged = Counter((entry["caller"], entry["outcome"] == "ok") for entry in calls)
    if not least <= logged <= most:
        yield log["n"], f"by caller and success, the audit log has {dict(logged)}: not {dict(least)} to {dict(most)}"
