"""Reading from SQLite. Each function is given a connection inside a transaction."""

import json
from collections.abc import Iterator, Sequence
from operator import attrgetter
from sqlite3 import Connection

from msgspec.structs import asdict

from .base import COUNTED, INLINE_BYTES, Place, Span
from .rows import Approver, HistoryEntry, OperationRow, Row, Selection, StatusCount

LIVE = "(expires IS NULL OR expires > :now)"

_STATUS = "CASE WHEN holder IS NOT NULL AND lease <= :now THEN lapsed_status ELSE status END"
_OPERATIONS = f"""
    SELECT id, version, kind, server, tool, owner, caller, {_STATUS}, holder, lease - :now, start, length,
        CAST(task AS BLOB), created, updated, :now
    FROM nonstick_operations"""
_ENTRIES = f"""
    SELECT operation, position, at, type, CAST(facts AS BLOB),
        CASE WHEN size <= {INLINE_BYTES} THEN CAST(value AS BLOB) END
    FROM nonstick_history"""
_APPROVALS = "INDEXED BY nonstick_operations_approvals WHERE approvals IS NOT NULL"
_DECIDABLE = """(:subject IS NULL OR (
    NOT (caller = :subject AND coalesce(json_extract(approvals, '$.issuer') = :issuer, true))
    AND EXISTS (SELECT 1 FROM json_each(approvals, '$.scopes')
        WHERE value IN (SELECT value FROM json_each(:scopes)))))"""
_HELD = "INDEXED BY nonstick_operations_held WHERE holder IS NOT NULL"
_FREE = "INDEXED BY nonstick_operations_{} WHERE holder IS NULL AND server = :server AND status = :status"
_OF_SERVER = "(:server IS NULL OR server = :server)"


def rows(db: Connection, now: float, wanted: Sequence[tuple[str, int]]) -> list[Row | int | None]:
    """One statement for all of the keys, and so the greatest room for each of them."""
    names, values = _listed([key for key, _ in wanted])
    query = f"""
        SELECT key, size, CASE WHEN size <= :room THEN CAST(value AS BLOB) END, version, expires - :now, lease - :now
        FROM nonstick_values WHERE key IN ({names}) AND {LIVE}"""
    found: dict[str, Row | int] = {}
    for key, size, text, *rest in db.execute(query, values | {"now": now, "room": max(room for _, room in wanted)}):
        found[key] = size if text is None else Row(text, *rest)
    return [found.get(key) for key, _ in wanted]


def value(db: Connection, place: Place, room: int) -> bytes | int | None:
    query = """
        SELECT CASE WHEN size <= ? THEN CAST(value AS BLOB) ELSE size END
        FROM nonstick_history WHERE operation = ? AND position = ?"""
    found = db.execute(query, [room, *place]).fetchone()
    return None if found is None else found[0]


def operations(db: Connection, now: float, ids: Sequence[str]) -> list[OperationRow | None]:
    names, values = _listed(ids)
    cursor = db.execute(f"{_OPERATIONS} WHERE id IN ({names})", values | {"now": now})
    found = {row[0]: OperationRow(*row) for row in cursor}
    return [found.get(id) for id in ids]


def history(db: Connection, span: Span) -> list[HistoryEntry]:
    query = f"{_ENTRIES} WHERE operation = ? AND position >= ? AND position < ? ORDER BY position"
    return [HistoryEntry(*row) for row in db.execute(query, span)]


def find(db: Connection, tag: str) -> HistoryEntry | None:
    found = db.execute(f"{_ENTRIES} WHERE tag = ? ORDER BY position DESC LIMIT 1", [tag]).fetchone()
    return None if found is None else HistoryEntry(*found)


def due(db: Connection, now: float, server: str, limit: int) -> list[OperationRow]:
    query = f"{_OPERATIONS} WHERE server = :server AND wake <= :now AND lease <= :now ORDER BY wake, id LIMIT :limit"
    return [OperationRow(*row) for row in db.execute(query, {"now": now, "server": server, "limit": limit})]


def select(db: Connection, now: float, selection: Selection) -> list[OperationRow]:
    """Merge the first page of those that are held with the first page of each server's each status."""
    created, id = selection.cursor
    values = asdict(selection) | _approver(selection.approver) | {"now": now, "created": created, "id": id}
    page = _page(selection)
    wanted = f"{_OF_SERVER} AND (:status IS NULL OR {_STATUS} = :status) AND {page}"
    if selection.approvals:
        found = db.execute(f"{_OPERATIONS} {_APPROVALS} AND {_DECIDABLE} AND {wanted}", values).fetchall()
        return [OperationRow(*row) for row in found]
    found = db.execute(f"{_OPERATIONS} {_HELD} AND {wanted}", values).fetchall()
    index = next((name for name in ("caller", "tool") if getattr(selection, name) is not None), "listed")
    free = f"{_OPERATIONS} {_FREE.format(index)} AND {page}"
    for server, status in _servers_and_statuses(db):
        if selection.server in (None, server) and selection.status in (None, status):
            found += db.execute(free, values | {"server": server, "status": status})
    merged = sorted(map(OperationRow._make, found), key=attrgetter("created", "id"), reverse=selection.newest_first)
    return merged[: selection.limit]


def _page(selection: Selection) -> str:
    equal = [f"{name} = :{name}" for name in ("tool", "caller", "kind") if getattr(selection, name) is not None]
    later, order = ("<", "DESC") if selection.newest_first else (">", "ASC")
    conditions = " AND ".join([*equal, f"(created, id) {later} (:created, :id)", LIVE])
    return f"{conditions} ORDER BY created {order}, id {order} LIMIT :limit"


def counts(db: Connection, now: float, server: str | None, approver: Approver | None) -> dict[str, StatusCount]:
    values = _approver(approver) | {"now": now, "server": server}
    held = f"""SELECT {_STATUS}, count(*), min(CASE WHEN lease <= :now THEN max(lease, updated) ELSE updated END)
        FROM nonstick_operations {_HELD} AND {_OF_SERVER} AND {LIVE} GROUP BY 1"""
    approvals = f"""SELECT 'approvals', count(*), min(updated)
        FROM nonstick_operations {_APPROVALS} AND {_OF_SERVER} AND {_DECIDABLE} AND {LIVE}"""
    free = f"SELECT :status, count(*), min(updated) FROM nonstick_operations {_FREE.format('listed')} AND {LIVE}"
    parts = [*db.execute(held, values), *db.execute(approvals, values)]
    for each, status in _servers_and_statuses(db):
        if server in (None, each) and status in COUNTED:
            parts += db.execute(free, values | {"server": each, "status": status})
    found: dict[str, StatusCount] = {}
    for name, total, since in parts:
        if total and name in (*COUNTED, "approvals"):
            earlier = found.get(name, StatusCount(0, 0))
            found[name] = StatusCount(earlier.total + total, max(earlier.age, now - since))
    return found


def _approver(approver: Approver | None) -> dict[str, object]:
    if approver is None:
        return {"subject": None, "issuer": None, "scopes": "[]"}
    return approver._asdict() | {"scopes": json.dumps(list(approver.scopes))}


def _servers_and_statuses(db: Connection) -> Iterator[tuple[str, str]]:
    """Jumps through the index from each pair to the next, where DISTINCT would read all of it."""

    def first(condition: str, *values: str) -> tuple[str, str] | None:
        query = f"""SELECT server, status FROM nonstick_operations INDEXED BY nonstick_operations_listed
            WHERE holder IS NULL AND {condition} ORDER BY server, status LIMIT 1"""
        pair: tuple[str, str] | None = db.execute(query, values).fetchone()
        return pair

    pair = first("server >= ''")
    while pair is not None:
        yield pair
        pair = first("server = ? AND status > ?", *pair) or first("server > ?", pair[0])


def _listed(keys: Sequence[str]) -> tuple[str, dict[str, object]]:
    """Placeholders for an IN list, and their values."""
    values: dict[str, object] = {f"k{n}": key for n, key in enumerate(keys)}
    return ",".join(f":{name}" for name in values), values
