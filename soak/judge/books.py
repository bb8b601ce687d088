"""What has really happened."""

from collections import defaultdict


class Books:
    """The entries of the ledgers, and the `Stop`s of the run.

    `rows` are the shop's: each a basket, and how often that row was cancelled.
    """

    def __init__(self, requests=(), rows=(), stops=(), decisions=(), tokens=(), tills=()):
        self.stops = stops
        self.decisions = decisions
        self.tokens = tokens
        self.tills = tills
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
    def read(cls, ledgers, rows, stops):
        entries = {name: getattr(ledgers, name).read() for name in ("requests", "decisions", "tokens", "tills")}
        return cls(rows=rows, stops=stops, **entries)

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

    def evidence(self, order):
        return f"the rows {self.rows(order.basket)} and {self.effects(order.basket)}, for {order}"
