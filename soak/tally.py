"""The rows of the table that show what really happened in a run."""

from collections import Counter

from .audit import NOT_ENDED
from .orders import (
    ACROSS_DEPLOY,
    APPROVED,
    EXPRESS,
    LEAVES,
    NEW,
    PACKED,
    PLAIN,
    REFUSAL,
    REFUSED,
    REJECTED,
    REJECTION,
    USERS,
)


def of_shoppers(shoppers):
    orders = shoppers.orders
    edits = Counter(told for order in orders for told in order.edits.values())
    return _kinds(orders) | {
        "Calls in all, before the audit": shoppers.calls.total(),
        "Calls by the wrong user": shoppers.calls["by the wrong user"],
        "Calls that failed despite the client's retries": sum(len(order.failures) for order in orders),
        "Ended in a receipt": sum(bool(order.receipts) for order in orders),
        "Ended in the carrier's refusal": sum(REFUSAL in order.refusals for order in orders),
        "Ended in a rejection": sum(REJECTION in order.refusals for order in orders),
        "Ended in a reported unknown outcome": sum(bool(order.doubts) for order in orders),
        "Edits acknowledged": edits["done"],
        "Edits refused": edits["refused"],
        "Edits with a reported unknown outcome": edits["unknown"],
    }


def _kinds(orders):
    kinds = Counter()
    for order in orders:
        client = "new client" if order.revision == NEW else "old client"
        kinds[f"{client}, {'through the gateway' if order.gateway else 'direct'}"] += 1
        kinds["of which as a task"] += order.tool == "checkout_task" and order.revision == NEW
        kinds["of which express"] += order.tool == EXPRESS
        kinds["of which needs an approval"] += bool(order.verdict)
        kinds["of which paid from a wallet"] += order.wallet
        if order.habit != PLAIN:
            kinds[f"of which {order.habit}"] += 1
        if order.delivery in (REFUSED, PACKED, *ACROSS_DEPLOY):
            kinds[f"of which {order.delivery}"] += 1
    ordered = sorted(kinds, key=lambda kind: (kind.startswith("of"), kind))
    return {"Checkouts": len(orders)} | {f"Checkouts: {kind}": kinds[kind] for kind in ordered}


def of_effects(books, orders, checks):
    left = [order.basket for order in orders if order.habit == LEAVES]
    editions = [{each["edition"] for each in books.effects(order.basket) if "edition" in each} for order in orders]
    return {
        "Never returned: shipped": sum(bool(books.standing(each)) for each in left),
        "Never returned: undone": sum(bool(books.rows(each)) and not books.standing(each) for each in left),
        "Never returned: left before anything was done": sum(not books.rows(each) for each in left),
        "In the ledger: charges": len(books.all("charge")),
        "In the ledger: refunds": len(books.all("refund")),
        "In the ledger: shipments": len(books.all("shipment")),
        "In the ledger: requests dropped for their key": len(books.repeats),
        "Checks that found an interrupted request": sum(each["found"] for each in checks),
        "Checks that found none": sum(not each["found"] for each in checks),
        "Deploys: orders whose requests came from two editions": sum(len(each) > 1 for each in editions),
        "Deploys: orders stalled by the incompatible change, until its rollback": sum(each.stalled for each in orders),
    }


def of_approvals(books, orders):
    owners = {order.basket: order.user for order in orders}
    taken = Counter(each["verdict"] for each in books.decisions if each["stage"] == "taken")
    refused = [each for each in books.decisions if each["stage"] == "refused"]
    return {
        "Approvals: given": taken[APPROVED],
        "Approvals: rejected": taken[REJECTED],
        "Approvals: refused from the order's own customer": sum(e["by"] == owners[e["basket"]] for e in refused),
        "Approvals: refused for want of the scope": sum(each["by"] not in USERS for each in refused),
    }


def of_tokens(books):
    outcomes = Counter(each["outcome"] for each in books.tokens)
    return {
        "Tokens: refreshes": outcomes["refreshed"],
        "Tokens: different ones in charges": len({each["token"] for each in books.all("charge")} - {None}),
        "Tokens: grants revoked for a second use": outcomes["revoked"],
        "Tokens: times that a user connected a wallet": outcomes["found unconnected"],
    }


def of_tills(books, cashiers):
    lines = [line for line in books.tills if line["item"]]
    told = Counter(each for shift in cashiers.shifts for each in shift.told.values())
    return {
        "Tills: opened": len(cashiers.shifts),
        "Tills: reported lost": sum(bool(shift.lost_at) for shift in cashiers.shifts),
        "Tills: items rung up": len(lines),
        "Tills: of which relayed from another replica": sum(line["relayed"] for line in lines),
        "Tills: items with an unknown outcome": told["unknown"],
        "Tills: calls by the wrong user": cashiers.spied,
    }


def of_operations(unfinished, settled):
    statuses = Counter(each["status"] for each in unfinished)
    left = {f"Left at the end: {status.replace('_', ' ')}": statuses[status] for status in NOT_ENDED}
    return {"Settled by an operator": settled} | left
