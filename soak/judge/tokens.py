"""Judges wallets by the issuer's ledger."""

from .rules import DISCONNECTED, REUSE, TOKEN

_WAKING = 3  # seconds after a pause in which a replica may still send what it was about to
_OLDEST = 30  # seconds past its expiry. A token lives for two, and a fault may come between it and its charge


def violations(books, orders):
    yield from _reuses(books)
    yield from _disconnections(books.tokens)
    issued = {each["token"]: each for each in books.tokens if "token" in each}
    for order in orders:
        if order.wallet:
            for charge in books.effects(order.basket, "charge"):
                token = issued.get(charge["token"])
                if not token or token["user"] != order.user or charge["at"] > token["expires"] + _OLDEST:
                    yield TOKEN, f"{token}, in {charge}"


def _reuses(books):
    """A replica that dies in a refresh takes the only copy of the new token with it. An outage is no such excuse."""
    first_uses = {each["spent"]: each for each in books.tokens if "token" in each}
    for second in books.tokens:
        if second["outcome"] == "revoked":
            first = first_uses[second["spent"]]
            if not any(_explains(stop, first, second) for stop in books.stops):
                yield REUSE, f"{first}, and then {second}"


def _explains(stop, first, second):
    if stop.began > second["at"] or stop.ended + _WAKING < first["at"]:
        return False
    if stop.how == "paused":
        return stop.pid in (first["sender"], second["sender"])
    return stop.how == "killed" and stop.pid == first["sender"]


def _disconnections(entries):
    connected = set()
    for entry in entries:
        if entry["outcome"] == "revoked":
            connected.discard(entry["user"])
        elif entry["outcome"] == "found unconnected":
            if entry["user"] in connected:
                yield DISCONNECTED, str(entry)
            connected.add(entry["user"])
