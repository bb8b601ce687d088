"""Compares what customers were told with what the payment provider did. It uses nothing of Nonstick's."""

import json
from collections import defaultdict

RULES = (
    DUPLICATE := "baskets charged more than once",
    RECEIPT := "receipts lost, changed or not in the ledger",
    LOST_EDIT := "acknowledged edits lost",
    EXTRA_EDIT := "edits repeated, or made though refused",
    CONSENT := "charges that the owner did not confirm",
    LEAK := "things seen by the wrong user",
    STUCK := "orders with neither a result nor a reported unknown outcome",
    ROLLING := "calls failed by the rolling restart",
    CRASH := "tracebacks in the servers' logs",
)


def read_ledger(path):
    """The charges of each basket, by receipt. The provider answers a repeated key with the same receipt."""
    charges = defaultdict(dict)
    for entry in map(json.loads, path.read_text().splitlines()):
        charges[entry["basket"]].setdefault(entry["receipt"], entry)
    return charges


def violations(orders, charges, questions):
    """Pairs of a rule and its evidence. `questions` holds, by user, each [owner, basket, items] that was confirmed."""
    owners = {order.basket: order.user for order in orders}
    confirmed = {(user, basket, *items) for user, asked in questions.items() for _, basket, items in asked}
    for user, asked in questions.items():
        yield from ((LEAK, f"{user} was asked {each}") for each in asked if not user == each[0] == owners.get(each[1]))
    for basket, made in charges.items():
        for charge in made.values():
            if charge["user"] != owners.get(basket) or (charge["user"], basket, *charge["items"]) not in confirmed:
                yield CONSENT, str(charge)
    for order in orders:
        made = charges.get(order.basket, {})
        yield from ((rule, f"{order}, charged {made}") for rule in _broken(order, made))


def _broken(order, made):
    if len(made) > 1:
        yield DUPLICATE
    if order.leaks:
        yield LEAK
    if order.stuck:
        yield STUCK
        return
    if len(order.receipts) != 1 or order.doubt or not order.receipts <= made.keys():
        yield RECEIPT
    for item, told in order.edits.items():
        if told == "done" and not all(item in items for items in [order.items, *(c["items"] for c in made.values())]):
            yield LOST_EDIT
        if order.items.count(item) > (told != "refused"):
            yield EXTRA_EDIT
