"""Stand-ins for the SDKs of a payment provider and a carrier. Their books are a file, which outlives any replica.

They are harsher than most: a key lets you find an entry, but does not stop a second one.
Run this module to print the books, or to choose a fault.
"""

import argparse
import os
import signal
import sqlite3
from contextlib import closing
from typing import Any, Literal, get_args

from . import settings

Fault = Literal["none", "card-declined", "kill-in-charge", "carrier-500"]

_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, kind TEXT, key TEXT, note TEXT);
CREATE TABLE IF NOT EXISTS fault (id INTEGER PRIMARY KEY, name TEXT);
"""


class CardDeclined(Exception):
    pass


class ServerError(Exception):
    """An HTTP 500, which does not say whether the request took effect."""


def charge(customer: str, cents: int, key: str) -> str:
    if _has_fault("card-declined"):
        raise CardDeclined("The card was declined.")
    charge_id = _enter("charge", key, f"${cents / 100:.2f} from {customer}")
    if _has_fault("kill-in-charge"):  # the money is taken, and the replica never hears so
        set_fault("none")
        os.kill(os.getpid(), signal.SIGKILL)
    return charge_id


def refund(charge_id: str) -> str:
    """A charge can be refunded only once, so asking again is harmless."""
    return find("refund", charge_id) or _enter("refund", charge_id, f"of {charge_id}")


def ship(order_id: int, grams: int, key: str) -> str:
    if _has_fault("carrier-500"):
        raise ServerError("The carrier answered 500.")
    return _enter("parcel", key, f"{grams} g for order {order_id}")


def recall(tracking: str) -> str:
    """Asking again is harmless here too."""
    return find("recall", tracking) or _enter("recall", tracking, f"of {tracking}")


def find(kind: str, key: str) -> str | None:
    found = _sql("SELECT id FROM entries WHERE kind = ? AND key = ?", kind, key)
    return f"{kind}-{found[0][0]}" if found else None


def books() -> list[tuple[int, str, str]]:
    return _sql("SELECT id, kind, note FROM entries ORDER BY id")


def set_fault(fault: Fault) -> None:
    _sql("REPLACE INTO fault VALUES (1, ?)", fault)


def _has_fault(fault: Fault) -> bool:
    return bool(_sql("SELECT 1 FROM fault WHERE name = ?", fault))


def _enter(kind: str, key: str, note: str) -> str:
    [(number,)] = _sql("INSERT INTO entries (kind, key, note) VALUES (?, ?, ?) RETURNING id", kind, key, note)
    return f"{kind}-{number}"


def _sql(statement: str, *parameters: object) -> list[Any]:
    with closing(sqlite3.connect(settings.PROVIDERS_FILE, isolation_level=None)) as connection:
        connection.executescript(_SCHEMA)
        return connection.execute(statement, parameters).fetchall()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print the providers' books, or choose a fault.")
    parser.add_argument("--fault", choices=get_args(Fault))
    if chosen := parser.parse_args().fault:
        set_fault(chosen)
    else:
        for number, kind, note in books():
            print(f"{kind}-{number}: {note}")
