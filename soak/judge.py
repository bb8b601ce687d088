"""Compares what customers were told with what the services and the shop's database hold. It imports no Nonstick."""

import json
from collections import defaultdict

from .orders import LEAVES, PACKED, REFUSED

RULES = (
    DUPLICATE := "baskets charged again without a refund",
    REPEAT := "requests sent twice, other than by a replica that was paused",
    RECEIPT := "receipts lost, changed or not in the ledger",
    HALF_DONE := "orders neither saved, charged and shipped once, nor wholly undone",
    PARCEL := "shipments without their own signal",
    UNKNOWN := "outcomes that the shop reported as unknown",
    UNFINISHED := "operations left running, waiting, stalled or in doubt",
    LOST_EDIT := "acknowledged edits lost",
    EXTRA_EDIT := "edits repeated, or made though refused",
    CONSENT := "charges that the owner did not confirm",
    LEAK := "things seen by the wrong user",
    STUCK := "customers who kept calling and got no outcome",
    ROLLING := "calls failed by the rolling restart",
    CRASH := "tracebacks in the servers' logs",
)


class Books:
    """What has really happened. `rows` are the shop's: each a basket, and how often that row was cancelled."""

    def __init__(self, requests, rows):
        self.repeats = []  # pairs of requests with one key
        self._effects = defaultdict(list)
        self._rows = defaultdict(list)
        first = {}
        for request in requests:
            if first.setdefault(request["id"], request) is request:
                self._effects[request["basket"]].append(request)
            else:
                self.repeats.append((first[request["id"]], request))
        self._all = first
        for basket, cancelled in rows:
            self._rows[basket].append(cancelled)

    @classmethod
    def read(cls, ledger, rows):
        return cls(map(json.loads, ledger.read_text().splitlines()), rows)

    def all(self, kind):
        return [each for each in self._all.values() if each["kind"] == kind]

    def effects(self, basket, kind=None):
        return [each for each in self._effects[basket] if kind in (None, each["kind"])]

    def standing(self, basket):
        """The receipts that have not been refunded."""
        refunded = {each["receipt"] for each in self.effects(basket, "refund")}
        return {each["id"] for each in self.effects(basket, "charge")} - refunded

    def rows(self, basket):
        return self._rows[basket]


def violations(orders, books, questions, paused):
    """Pairs of a rule and its evidence.

    `questions` holds, by user, each [owner, basket, items] that was confirmed. `paused` are the ids of processes.
    """
    owners = {order.basket: order.user for order in orders}
    confirmed = {(user, basket, *items) for user, asked in questions.items() for _, basket, items in asked}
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
            yield rule, f"the rows {books.rows(order.basket)} and {books.effects(order.basket)}, for {order}"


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
    wanted = order.delivery != REFUSED and (order.habit != LEAVES or bool(rows))
    if not len(standing) == len(shipments) == rows.count(0) == wanted or max(rows, default=0) > 1:
        yield HALF_DONE
    if order.receipts != standing and (order.receipts or order.habit != LEAVES):
        yield RECEIPT
    if order.delivery == PACKED and any(
        each["parcel"] not in map("parcel for {}".format, standing) for each in shipments
    ):
        yield PARCEL
