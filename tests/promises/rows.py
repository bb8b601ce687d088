"""A table of invoices, whose rows come as objects that have no JSON form."""

import sqlite3

from nonstick import ToolError


class Plain:
    def __init__(self, row):
        self.id, self.cents, self.paid = row


class Slotted:
    __slots__ = ("cents", "id", "paid")

    def __init__(self, row):
        self.id, self.cents, self.paid = row


class Mapped:
    """As an ORM makes it: the columns, and private state that is new with each query."""

    def __init__(self, row):
        self._sa_instance_state = InstanceState(self)
        self.id, self.cents, self.paid = row


class InstanceState:
    def __init__(self, instance):
        self.instance = instance
        self.session_id = id(self)


def driver_row(row):
    return row


KINDS = [Plain, Slotted, Mapped, driver_row]


class Invoices:
    def __init__(self, kind, count):
        self.payments = []
        self.refusals = []  # the ids that are refused, once each
        self._kind = kind
        self._db = sqlite3.connect(":memory:")
        self._db.row_factory = sqlite3.Row
        self._db.execute("CREATE TABLE invoices (id INTEGER PRIMARY KEY, cents INTEGER, paid INTEGER)")
        self._db.executemany("INSERT INTO invoices (cents, paid) VALUES (?, 0)", [(100,)] * count)

    def close(self):
        self._db.close()

    def all(self):
        return [self._kind(row) for row in self._db.execute("SELECT * FROM invoices ORDER BY id")]

    def unpaid(self):
        return [self._kind(row) for row in self._db.execute("SELECT * FROM invoices WHERE NOT paid ORDER BY id")]

    async def pay(self, invoice) -> None:
        id = invoice["id"] if isinstance(invoice, sqlite3.Row) else invoice.id
        if id in self.refusals:
            self.refusals.remove(id)
            raise ToolError("Refused.")
        self.payments.append(id)
        self._db.execute("UPDATE invoices SET paid = 1 WHERE id = ?", [id])
