"""The audit log in SQLite. Each function is given a connection inside a transaction."""

from collections.abc import Sequence
from itertools import chain
from sqlite3 import Connection

from msgspec.structs import asdict

from .audit import PAIR, AuditRow, AuditSelection
from .base import SWEEP_ROWS

# Many rows to a statement, since its thread must take the interpreter's lock again after each.
_AT_ONCE = 80  # an old SQLite takes 999 parameters
_ROW = f"({', '.join('?' * len(AuditRow._fields))})"
_APPEND = f"INSERT OR IGNORE INTO nonstick_audit VALUES {', '.join([_ROW] * _AT_ONCE)}"


def append(db: Connection, rows: Sequence[AuditRow]) -> None:
    """The last statement is filled up with copies of a row, which are ignored. So only one is ever compiled."""
    for first in range(0, len(rows), _AT_ONCE):
        some = list(rows[first : first + _AT_ONCE])
        some += some[-1:] * (_AT_ONCE - len(some))
        db.execute(_APPEND, list(chain.from_iterable(some)))


def page(db: Connection, column: str, selection: AuditSelection) -> list[AuditRow]:
    table = "nonstick_audit" if column == "id" else _best(column, selection)
    query = f"SELECT * FROM {table} WHERE {_selected(selection)} ORDER BY id DESC LIMIT :limit"
    return [AuditRow(*row) for row in db.execute(query, asdict(selection))]


def names(db: Connection, column: str, text: str, selection: AuditSelection) -> list[tuple[str, str]]:
    """Jumps through the index from each name to the next, where DISTINCT would read all of it."""
    others = _selected(selection, without=column)
    query = f"""
        WITH RECURSIVE names (name) AS (
            SELECT (SELECT {column} FROM {_by(column)} WHERE {column} >= '' ORDER BY {column} LIMIT 1)
            UNION ALL
            SELECT (SELECT {column} FROM {_by(column)} WHERE {column} > name ORDER BY {column} LIMIT 1)
            FROM names WHERE name IS NOT NULL)
        SELECT (SELECT id FROM {_best(column, selection)} WHERE {column} = name AND {others} ORDER BY id DESC LIMIT 1)
            AS newest, name
        FROM names WHERE instr(lower(name), lower(:text)) AND coalesce(name = :{column}, true)
        ORDER BY newest DESC LIMIT :limit"""
    return [(newest, name) for newest, name in db.execute(query, asdict(selection) | {"text": text}) if newest]


def sweep(db: Connection, now: float) -> int:
    expired = "SELECT id FROM nonstick_audit WHERE expires <= ? ORDER BY expires LIMIT ?"
    return db.execute(f"DELETE FROM nonstick_audit WHERE id IN ({expired})", [now, SWEEP_ROWS]).rowcount


def _by(column: str) -> str:
    return f"nonstick_audit INDEXED BY nonstick_audit_{column}"


def _best(column: str, selection: AuditSelection) -> str:
    """For the rows that have one value in this column."""
    if column in PAIR and set(PAIR) <= {column, *selection.filters}:
        return _by("pair")
    return _by(column)


def _selected(selection: AuditSelection, without: str = "") -> str:
    equal = [f"{column} = :{column}" for column in selection.filters if column != without]
    return " AND ".join([*equal, "id >= :start AND id < :stop"])
