"""Upgrading from format 2, which had no audit log, and no column by which to find what waits for an approval."""

from collections import defaultdict
from collections.abc import Iterable
from sqlite3 import Connection

import msgspec

from ..postgres_driver import PostgresConnection
from ..rows import Approvals
from .format_3 import drop_functions

# An operation that is running gets the column with its next write.
_ENTRIES = """
    SELECT id, type, CAST(facts AS text) FROM nonstick_operations JOIN nonstick_history ON operation = id
    WHERE holder IS NULL AND status = 'waiting' AND position >= start AND type IN (
        'called', 'task_passed', 'wait_begun', 'suspended', 'approval_decided', 'wait_ended', 'wait_dropped')
    ORDER BY id, position"""
_FUNCTIONS = """json bytes expires lease get value operation entries find due select scan put_value put_operation
    write_each lock add write_groups renew_operation renew_value notify sweep_values sweep_operations sweep_history"""
_TYPES = "value_write new_entry operation_write group operation_row entry"


def convert_sqlite(db: Connection) -> None:
    """Call this in a transaction, and then add what is new in format 3."""
    db.execute("ALTER TABLE nonstick_operations ADD COLUMN approvals TEXT")
    found = _approvals(db.execute(_ENTRIES))
    db.executemany("UPDATE nonstick_operations SET approvals = ? WHERE id = ?", [each[::-1] for each in found.items()])


async def convert_postgres(connection: PostgresConnection) -> None:
    """Call this in a transaction, and then add what is new in format 3, and all functions."""
    await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")
    await connection.execute("ALTER TABLE nonstick_operations ADD COLUMN approvals jsonb")
    await drop_functions(connection, _FUNCTIONS, _TYPES)
    found = _approvals(await connection.fetch(_ENTRIES))
    await connection.fetch(
        """UPDATE nonstick_operations SET approvals = found.approvals::jsonb
        FROM unnest($1::text[], $2::text[]) AS found (id, approvals) WHERE nonstick_operations.id = found.id""",
        list(found),
        list(found.values()),
    )


def _approvals(entries: Iterable[tuple[str, str, str]]) -> dict[str, str]:
    """The column, for each operation whose last round ended at an approval that is still open."""
    issuers: dict[str, str | None] = {}
    scopes: dict[tuple[str, str], str] = {}  # by operation and wait
    open_waits: dict[str, set[str]] = defaultdict(set)
    for id, type, text in entries:
        facts = msgspec.json.decode(text)
        if type in ("called", "task_passed"):
            issuers[id] = facts.get("issuer")
        if type == "called":
            open_waits[id].clear()
        elif type == "suspended":
            open_waits[id] = set(facts["waits"])
        elif type == "wait_begun":
            if facts["kind"] == "approval":
                scopes[id, facts["wait"]] = facts.get("scope", "")
        elif "wait" in facts:
            open_waits[id].discard(facts["wait"])
    found = {}
    for id, waits in open_waits.items():
        if wanted := sorted({scopes[id, wait] for wait in waits if (id, wait) in scopes}):
            found[id] = msgspec.json.encode(Approvals(tuple(wanted), issuers.get(id))).decode()
    return found
