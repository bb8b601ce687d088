"""SQLite's tables, and how a file gets them."""

import sqlite3
from contextlib import ExitStack

from .audit import AUDIT_INDEXES
from .base import FORMAT, check_format

# A long value comes last in its row, so that the other columns are read without it. Its `size` is in bytes.
# An operation is in one of the indexes `held` and `listed`. While it is held, its status depends on the time.
_TABLES = [
    """CREATE TABLE nonstick_values (
        key TEXT PRIMARY KEY, version INTEGER NOT NULL, expires REAL, lease REAL NOT NULL, tag TEXT,
        size INTEGER NOT NULL, value TEXT NOT NULL)""",
    "CREATE INDEX nonstick_values_expires ON nonstick_values (expires) WHERE expires IS NOT NULL",
    "CREATE INDEX nonstick_values_tag ON nonstick_values (tag, expires) WHERE tag IS NOT NULL",
    """CREATE TABLE nonstick_operations (
        id TEXT PRIMARY KEY, version INTEGER NOT NULL, kind TEXT NOT NULL, server TEXT NOT NULL, tool TEXT NOT NULL,
        owner TEXT NOT NULL, caller TEXT NOT NULL, status TEXT NOT NULL, lapsed_status TEXT NOT NULL, holder TEXT,
        lease REAL NOT NULL, wake REAL, expires REAL, queued INTEGER NOT NULL, start INTEGER NOT NULL,
        length INTEGER NOT NULL, created REAL NOT NULL, updated REAL NOT NULL, approvals TEXT, task TEXT)""",
    "CREATE INDEX nonstick_operations_held ON nonstick_operations (created, id) WHERE holder IS NOT NULL",
    "CREATE INDEX nonstick_operations_listed ON nonstick_operations (server, status, created, id) WHERE holder IS NULL",
    "CREATE INDEX nonstick_operations_due ON nonstick_operations (server, wake, id) WHERE wake IS NOT NULL",
    "CREATE INDEX nonstick_operations_queued ON nonstick_operations (server) WHERE queued",
    "CREATE INDEX nonstick_operations_expires ON nonstick_operations (expires) WHERE expires IS NOT NULL",
    """CREATE TABLE nonstick_history (
        operation TEXT NOT NULL, position INTEGER NOT NULL, at REAL NOT NULL, type TEXT NOT NULL, tag TEXT,
        value_expires REAL, size INTEGER NOT NULL, facts TEXT NOT NULL, value TEXT,
        PRIMARY KEY (operation, position))""",
    "CREATE INDEX nonstick_history_tag ON nonstick_history (tag, position) WHERE tag IS NOT NULL",
    "CREATE INDEX nonstick_history_expires ON nonstick_history (value_expires) WHERE value_expires IS NOT NULL",
    "CREATE TABLE nonstick_notifications (position INTEGER PRIMARY KEY, topic TEXT NOT NULL, at REAL NOT NULL)",
]
_NEW_IN_FORMAT_3 = [
    """CREATE INDEX nonstick_operations_tool ON nonstick_operations (tool, server, status, created)
        WHERE holder IS NULL""",
    """CREATE INDEX nonstick_operations_caller ON nonstick_operations (caller, server, status, created, tool)
        WHERE holder IS NULL""",
    "CREATE INDEX nonstick_operations_approvals ON nonstick_operations (created, id) WHERE approvals IS NOT NULL",
    """CREATE TABLE nonstick_audit (
        id TEXT PRIMARY KEY, at REAL NOT NULL, expires REAL NOT NULL, server TEXT NOT NULL, action TEXT NOT NULL,
        caller TEXT NOT NULL, tool TEXT NOT NULL, outcome TEXT NOT NULL, approver TEXT, operation TEXT, trace TEXT,
        details TEXT NOT NULL) WITHOUT ROWID""",
    *AUDIT_INDEXES,
]


def read_format(db: sqlite3.Connection) -> int:
    """Zero for an empty store."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'nonstick_format'").fetchall():
        return 0
    found: int = db.execute("SELECT coalesce(max(version), 0) FROM nonstick_format").fetchall()[0][0]
    check_format(found)
    return found


def migrate(db: sqlite3.Connection) -> int:
    """Bring the store to this release's format, in one transaction. Gives the format that it had."""
    if read_format(db) == FORMAT:
        return FORMAT
    with ExitStack() as until_committed, db:
        db.execute("BEGIN IMMEDIATE")
        found = read_format(db)
        if found == FORMAT:
            return FORMAT
        db.execute("CREATE TABLE IF NOT EXISTS nonstick_format (version INTEGER PRIMARY KEY)")
        if found:
            from .upgrade.log import logged

            until_committed.enter_context(logged(found))
        if found == 2:
            from .upgrade.format_2 import convert_sqlite

            convert_sqlite(db)
        elif found < 2:
            for statement in _TABLES:
                db.execute(statement)
        if found < 3:
            for statement in _NEW_IN_FORMAT_3:
                db.execute(statement)
        if found == 1:
            from .upgrade.sqlite import convert_format_1

            convert_format_1(db)
        db.execute("INSERT INTO nonstick_format VALUES (?)", [FORMAT])
    return found
