"""Judges the orders that cross the upgrade or a deploy, by which edition of the shop sent each request."""

from ..orders import ASKED, BACKORDER, FINISHED, FIRST, GIFT, LEFT_BY_RELEASE, RELEASED, SECOND
from .rules import COMPATIBLE, INCOMPATIBLE, UPGRADE

# By delivery: the rule, and the editions that must make its one charge and its one shipment.
_EXPECTED = dict.fromkeys(LEFT_BY_RELEASE, (UPGRADE, RELEASED, FIRST)) | {
    FINISHED: (UPGRADE, RELEASED, RELEASED),
    ASKED: (UPGRADE, FIRST, FIRST),
    BACKORDER: (COMPATIBLE, FIRST, SECOND),
    GIFT: (INCOMPATIBLE, FIRST, FIRST),  # it is shipped only after the deploy has been rolled back
}


def violations(books, orders):
    for order in orders:
        if order.delivery in _EXPECTED:
            rule, charging, shipping = _EXPECTED[order.delivery]
            made = [(each["kind"], each.get("edition")) for each in books.effects(order.basket)]
            done_once = made == [("charge", charging), ("shipment", shipping)] and books.rows(order.basket) == [0]
            if not done_once or order.stalled != (order.delivery == GIFT):
                yield rule, books.evidence(order)
