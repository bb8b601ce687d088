"""Judges each checkout by the services' ledger and the shop's database."""

from ..orders import EXPRESS, LEAVES, SIGNALLED
from .rules import CONSENT, DUPLICATE, EXTRA_EDIT, HALF_DONE, LEAK, LOST_EDIT, PARCEL, RECEIPT, REPEAT, STUCK, UNKNOWN


def violations(books, orders, questions):
    paused = {stop.pid for stop in books.stops if stop.how == "paused"}
    owners = {order.basket: order.user for order in orders}
    confirmed = {(user, basket, *items) for user, asked in questions.items() for _, basket, items in asked}
    confirmed |= {(each.user, each.basket, *each.arguments["items"]) for each in orders if each.tool == EXPRESS}
    for user, asked in questions.items():
        yield from ((LEAK, f"{user} was asked {each}") for each in asked if not user == each[0] == owners.get(each[1]))
    for charge in books.all("charge"):
        user, basket = charge["user"], charge["basket"]
        if user != owners.get(basket) or (user, basket, *charge["items"]) not in confirmed:
            yield CONSENT, str(charge)
    for first, second in books.repeats:
        if first["pid"] == second["pid"] or paused.isdisjoint([first["pid"], second["pid"]]):
            yield REPEAT, f"{first}, and then {second}"
    for order in orders:
        for rule in _broken(order, books):
            yield rule, books.evidence(order)


def unfinished(operations):
    """Those of `ops list` that have not ended, but for a question whose customer left before anything was done."""
    return [each for each in operations if each["status"] not in ("done", "failed") and not _only_asked(each)]


def _only_asked(operation):
    done = {step["step"] for step in operation["steps"] if step["status"] == "done"}
    return operation["status"] == "waiting" and not operation["waiting_for"] and done <= {"read#1"}


def _broken(order, books):
    if _charged_twice(books.effects(order.basket)):
        yield DUPLICATE
    if order.leaks:
        yield LEAK
    if order.doubts:
        yield UNKNOWN
    if order.stuck:
        yield STUCK
        return
    yield from _broken_by_checkout(order, books)
    charged = [each["items"] for each in books.effects(order.basket, "charge")]
    for item, told in order.edits.items():
        if told == "done" and not all(item in items for items in [order.items, *charged]):
            yield LOST_EDIT
        if order.items.count(item) > (told != "refused"):
            yield EXTRA_EDIT


def _charged_twice(effects):
    standing = set()
    for each in effects:
        if each["kind"] == "charge":
            standing.add(each["id"])
        elif each["kind"] == "refund":
            standing.discard(each["receipt"])
        if len(standing) > 1:
            return True
    return False


def _broken_by_checkout(order, books):
    standing, rows = books.standing(order.basket), books.rows(order.basket)
    shipments = books.effects(order.basket, "shipment")
    # A customer who left may have done so before anything was done. After that, the order has to go through.
    wanted = not order.doomed and (order.habit != LEAVES or bool(rows))
    if not len(standing) == len(shipments) == rows.count(0) == wanted or max(rows, default=0) > 1:
        yield HALF_DONE
    if order.receipts != standing and (order.receipts or order.habit != LEAVES):
        yield RECEIPT
    if order.delivery in SIGNALLED and any(
        each["parcel"] not in map("parcel for {}".format, standing) for each in shipments
    ):
        yield PARCEL
