"""Checks the four promises of docs/guarantees.md against the plain records of a history.

It imports nothing of Nonstick, and never sees the store. Records are dicts in the order in which things happened,
and `n` is a record's place. "Operation" is the name that the documented rules give to calls that belong together.
Each order is judged by its own records and by what befell the replicas, so that no order excuses another.
"""

import re
from typing import NamedTuple

from . import audit, consent, live, once, scripts, tokens, truth, way_out
from .reading import Told, orders

__all__ = ["Told", "Violation", "judge"]

_CHECKS = {"once": once.CHECKS, "consent": consent.CHECKS, "truth": truth.CHECKS, "a way out": way_out.CHECKS}
# The engine survives these as it does any exception, so that they would pass for one of the simulation's faults.
_BUG = re.compile(r"(Assertion|Attribute|Index|Name|Type|UnboundLocal)Error|KeyError(?!\('bug'\))")


class Violation(NamedTuple):
    promise: str
    n: int  # the record that shows it
    text: str
    order: int | None


def judge(records):
    found = [
        Violation("none: there is a bug", record["n"], f"{record['text']} {record['cause']}", None)
        for record in records
        if record["type"] == "log" and _BUG.match(record["cause"] or "")
    ]
    by_promise = scripts.CHECKS if "script" in records[0]["features"] else _CHECKS
    for order in orders(records):
        for operation in order.operations:
            end = operation.mixed_up_at()
            for promise, checks in by_promise.items():
                for check in checks:
                    for n, text in check(operation):
                        if n < end:
                            found.append(Violation(promise, n, text, order.number))
        for promise, checks in (*tokens.CHECKS.items(), *live.CHECKS.items()):
            found += [Violation(promise, n, text, order.number) for check in checks for n, text in check(order)]
        found += [Violation("truth", n, text, order.number) for n, text in audit.the_log_is_true(order)]
    return sorted(found, key=lambda violation: violation.n)
