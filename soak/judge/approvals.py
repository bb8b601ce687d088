"""Judges charges by the approvers' ledger, in which a decision is written before it is sent."""

from collections import defaultdict

from ..orders import APPROVED, REJECTED, REJECTION, USERS
from .rules import FALSE_REJECTION, UNAPPROVED, WRONG_APPROVER


def violations(books, orders):
    owners, rightful = {order.basket: order.user for order in orders}, defaultdict(list)
    for decision in books.decisions:
        if decision["by"] in USERS and decision["by"] != owners[decision["basket"]]:
            rightful[decision["basket"], decision["verdict"]].append(decision)
        elif decision["stage"] == "taken":
            yield WRONG_APPROVER, str(decision)
    for order in orders:
        if REJECTION in order.refusals and not rightful[order.basket, REJECTED]:
            yield FALSE_REJECTION, books.evidence(order)
        if order.verdict:
            approvals = rightful[order.basket, APPROVED]
            for charge in books.effects(order.basket, "charge"):
                if not any(each["at"] < charge["at"] and each["items"] == charge["items"] for each in approvals):
                    yield UNAPPROVED, f"the approvals {approvals}, {books.evidence(order)}"
