"""What an operator may ask of `Operations`, and what they are told when they may not."""

import re
from datetime import datetime
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from .._audit.records import action_row, first_id
from .._protocol.envelope import encode
from .._protocol.errors import quoted
from .._protocol.messages import Caller, Json, structured_result, text_result
from .._runtime.runtime import Runtime
from .._store.audit import AuditRow
from .._store.rows import Approver
from . import events, machine
from .descriptions import action_of, approval_id
from .machine import Status
from .operation import Operation
from .record import BODY, Record, Stored, step_name

_MAX_PAGE = 10_000


class OperationError(Exception):
    """What was asked of `server.operations` could not be done, and nothing was changed. The text says why."""


class NoSuchOperationError(OperationError):
    pass


class StoreUnavailableError(OperationError):
    pass


def is_id(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch("[0-9a-f]{32}", text) is not None


def unknown(id: str) -> NoSuchOperationError:
    return NoSuchOperationError(f"There is no operation {id} here. It has expired, or is in another store.")


def check_choice(name: str, value: str | None, choices: Any) -> None:
    if value is not None and value not in choices:
        raise OperationError(f"There is no {name} {quoted(value)}. Use one of: {', '.join(choices)}.")


def check_name(name: str, value: str | None) -> None:
    """PostgreSQL would refuse it, and that would pass for an outage."""
    if value is not None and any(each == "\0" or "\ud800" <= each <= "\udfff" for each in value):
        raise OperationError(f"The {name} {quoted(value)} has a NUL character, or is not UTF-8 text. Correct it.")


def check_limit(limit: int) -> None:
    if type(limit) is not int or not 0 < limit <= _MAX_PAGE:
        raise OperationError(f"The limit is {quoted(limit)}. Give a whole number from 1 to {_MAX_PAGE}.")


def check_caller(name: str, value: object) -> None:
    if value is not None and not isinstance(value, Caller):
        raise OperationError(f"{name}= takes a Caller, such as ctx.caller, so that its scopes can be checked.")


def id_at(name: str, moment: datetime | None) -> str | None:
    if moment is None:
        return None
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise OperationError(f"{name}= takes a datetime with a time zone, such as datetime.now(UTC).")
    return first_id(moment.timestamp())


def as_approver(caller: Caller | None) -> Approver | None:
    check_caller("approver", caller)
    return None if caller is None else Approver(caller.subject, caller.issuer, caller.scopes)


def as_shown_to(approver: Caller | None, described: Json | None) -> Json | None:
    """With only the approvals that they may decide. None if there is none."""
    check_caller("approver", approver)
    if approver is None or described is None:
        return described
    if described["caller"] == approver.subject and described["issuer"] in (None, approver.issuer):
        return None
    theirs = [wait for wait in described["waiting_for"] if wait.get("scope") in approver.scopes]
    return described | {"waiting_for": theirs} if theirs else None


def audit_row(runtime: Runtime, id: str, record: Record, event: events.Event, by: Caller | str) -> AuditRow:
    details: Json = {"for": record.caller}
    if isinstance(event, events.Resolved):
        details |= {"step": event.step, "happened": event.happened}
    action, opening = action_of(event), record.opening
    assert action is not None
    return action_row(runtime, action, by=by, server=opening.server, tool=opening.tool, operation=id, details=details)


def check_unheld(id: str, record: Record) -> None:
    if record.held:
        raise OperationError(f"Operation {id} is still running. Wait until `nonstick ops list` shows it.")


async def check_call_is_kept(operation: Operation) -> None:
    record = operation.record
    if record is None or record.final is not None or machine.status(record) not in (Status.STALLED, Status.IN_DOUBT):
        return
    if not record.call or await operation.read(Stored(record.call[0], None)) is None:
        raise OperationError(
            f"Operation {operation.id} cannot be resumed from here: only a server's own tools keep their calls, and "
            "a gateway's under approve or confirm, and none from release 0.1.0. Have its caller call again."
        )


def approval_to_decide(id: str, record: Record, by: Caller | None, approval: str | None) -> str:
    asked = {slot: wait for slot, wait in record.open_waits.items() if wait.kind == "approval"}
    asked = {slot: wait for slot, wait in asked.items() if approval in (None, approval_id(record, wait))}
    if not asked:
        which = "an approval" if approval is None else f"the approval {quoted(approval)}"
        raise OperationError(
            f"Operation {id} is not waiting for {which}: it is already decided, or was never asked for."
        )
    if by is not None:
        if machine.same_caller(record, by.subject, by.issuer):
            raise OperationError(f"Operation {id} is your own call. Somebody else has to decide on it.")
        scopes = sorted({wait.scope for wait in asked.values()})
        asked = {slot: wait for slot, wait in asked.items() if wait.scope in by.scopes}
        if not asked:
            raise OperationError(f"Deciding on operation {id} needs the scope {' or '.join(map(repr, scopes))}.")
    if len(asked) > 1:
        names = ", ".join(approval_id(record, wait) for wait in asked.values())
        raise OperationError(
            f"Operation {id} waits for several approvals. Say which with --approval or approval=: {names}."
        )
    return next(iter(asked))


def step_to_resolve(id: str, record: Record, step: str | None) -> str:
    slots = machine.resolvable(record)
    if not slots:
        raise OperationError(f"Operation {id} is not in doubt.")
    named = [slot for slot in slots if step in (None, slot, step_name(slot))]
    matching = [slot for slot in named if slot in record.doubts] or named
    if len(matching) != 1:
        raise OperationError(f"Say which step with --step: {', '.join(slots)}.")
    return matching[0]


def encode_value(value: object, slot: str) -> bytes:
    try:
        text = to_json(value, bytes_mode="base64", inf_nan_mode="null")
    except PydanticSerializationError as error:
        raise OperationError(f"The value cannot be stored as JSON: {error}") from None
    if slot != BODY:
        return text
    return encode(text_result(value) if isinstance(value, str) else structured_result(text))
