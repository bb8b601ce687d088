"""Compares what people were told with what the ledgers and the shop's database hold. It imports no Nonstick."""

from . import approvals, checkouts, editions, tills, tokens
from .books import Books
from .checkouts import unfinished

__all__ = ["Books", "unfinished", "violations"]


def violations(books, orders, questions, shifts):
    """Pairs of one of the `rules` and its evidence.

    `questions` holds, by user, each [owner, basket, items] that was confirmed.
    """
    yield from checkouts.violations(books, orders, questions)
    yield from approvals.violations(books, orders)
    yield from editions.violations(books, orders)
    yield from tokens.violations(books, orders)
    yield from tills.violations(books, shifts)
