"""What a record of the audit log holds, and the record of an operator's action."""

import itertools
import secrets
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

import msgspec

from .._protocol.messages import Caller, Json
from .._runtime.backoff import retry_store
from .._runtime.runtime import Runtime
from .._store.audit import AuditRow

ACTIONS = {
    "resolve": "resolved",
    "resume": "resumed",
    "abandon": "abandoned",
    "approve": "approved",
    "reject": "rejected",
    "accept": "accepted",
    "revoke": "revoked",
}
OUTCOMES = ("ok", "error", "denied", "asked", "pending", "in_doubt", "cancelled", *ACTIONS.values())

NAME_BYTES = 400  # several names must fit in one entry of an index
_ACTIONS_KEPT = 400 * 24 * 3600  # at least. A command does not know the server's own limit
_ACTION_RETRY = 5
_TIME_DIGITS = 14


class RecordIds:
    """Ids that begin with their time. No two of one source are alike, and sources start far apart."""

    def __init__(self) -> None:
        self._serial = itertools.count(secrets.randbits(63))

    def at(self, at: float) -> str:
        """`at` is a clock's reading, so it needs none of `first_id`'s bounds."""
        return (round(at * 1e6) << 64 | next(self._serial)).to_bytes(15).hex()


def first_id(at: float) -> str:
    """What sorts after the ids of earlier times, and before all others."""
    return f"{min(max(round(at * 1e6), 0), 16**_TIME_DIGITS - 1):014x}"


def storable(name: str) -> str:
    """A name as the log keeps it: short, and with escapes for what a database would refuse."""
    if name.isascii() and len(name) <= NAME_BYTES and "\0" not in name:
        return name
    encoded = name[: NAME_BYTES + 1].replace("\0", "\\x00").encode(errors="backslashreplace")
    if len(encoded) <= NAME_BYTES:
        return encoded.decode()
    return encoded[: NAME_BYTES - 3].decode(errors="ignore") + "..."


class EndedCall(msgspec.Struct):
    """What is noted on a request's path. Its row is made with a whole batch, in which that is several times cheaper."""

    began: float
    ended: float
    caller: Caller
    tool: str
    outcome: str
    approver: str | None
    operation: str | None
    trace: str | None
    details: Json


def call_rows(runtime: Runtime, ids: RecordIds, calls: list[EndedCall]) -> Iterator[AuditRow]:
    server, ttl = storable(runtime.settings.name), runtime.limits.audit_ttl
    for call in calls:
        call.details["ms"] = int((call.ended - call.began) * 10_000) / 10
        if call.caller.issuer:
            call.details["issuer"] = storable(call.caller.issuer)
        yield AuditRow(
            ids.at(call.ended),
            call.ended,
            call.ended + ttl,
            server,
            "call",
            storable(call.caller.subject),
            storable(call.tool),
            call.outcome,
            call.approver and storable(call.approver),
            call.operation,
            call.trace,
            msgspec.json.encode(call.details).decode(),
        )


def action_row(
    runtime: Runtime,
    action: str,
    *,
    by: Caller | str,
    server: str,
    tool: str = "",
    operation: str | None = None,
    details: Json | None = None,
) -> AuditRow:
    """`by` is a caller, or the name of an operator who has the store itself."""
    now, details = time.time(), details or {}
    who = storable(by.subject if isinstance(by, Caller) else by)
    if isinstance(by, Caller) and by.issuer:
        details = details | {"issuer": by.issuer}
    details = {name: storable(value) if isinstance(value, str) else value for name, value in details.items()}
    return AuditRow(
        id=RecordIds().at(now),
        at=now,
        expires=now + max(runtime.limits.audit_ttl, _ACTIONS_KEPT),
        server=storable(server),
        action=action,
        caller=who,
        tool=storable(tool),
        outcome=ACTIONS[action],
        approver=who if action == "approve" else None,
        operation=operation,
        trace=None,
        details=msgspec.json.encode(details).decode(),
    )


async def record_action(
    runtime: Runtime, action: str, *, by: Caller | str, server: str, tool: str = "", details: Json | None = None
) -> None:
    """Record an action that is not on an operation, whose own write carries the record. Raises `StoreError`."""
    row = action_row(runtime, action, by=by, server=server, tool=tool, details=details)
    await retry_store(partial(runtime.store.append_audit, [row]), _ACTION_RETRY)


def describe_record(row: AuditRow) -> Json:
    at = datetime.fromtimestamp(round(row.at * 1e6) / 1e6, UTC).isoformat(timespec="microseconds")
    described = row._asdict() | {"at": at, "details": msgspec.json.decode(row.details)}
    del described["expires"]
    return described
