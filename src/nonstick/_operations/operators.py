"""What an operator can see of operations, and do about them."""

import asyncio
import builtins
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Literal, get_args

from pydantic_core import PydanticSerializationError, to_json

from .._protocol.envelope import encode
from .._protocol.errors import quoted
from .._protocol.messages import Caller, Json, structured_result, text_result
from .._runtime.runtime import Runtime
from .._store.base import StoreError
from .._store.rows import OperationRow, Selection
from . import events, machine
from .descriptions import approval_id, describe, timeline
from .machine import Status
from .operation import Operation
from .record import BODY, Record, Stored, step_name

_MAX_PAGE = 10_000
_AT_ONCE = 4  # histories that are read side by side


class OperationError(Exception):
    """What was asked of `server.operations` could not be done, and nothing was changed. The text says why."""


class NoSuchOperationError(OperationError):
    pass


class Operations:
    """A server's operations, as `server.operations`. It needs only the store, so the server need not be running.

    Each method raises `OperationError` for a mistake, or if the store is unavailable.
    """

    def __init__(
        self,
        _runtime: Callable[[], AbstractAsyncContextManager[Runtime]],
        _server: str | None,
        _operator: str = "operator",
    ) -> None:
        self._open = _runtime
        self._server = _server  # None for every server of the store
        self._operator = _operator

    async def list(
        self,
        *,
        status: str | None = None,
        tool: str | None = None,
        caller: str | None = None,
        kind: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> builtins.list[Json]:
        """List operations, oldest first.

        Args:
            status: Only those with this status: running, waiting, done, failed, stalled, in_doubt or abandoned.
            tool: Only those of the tool, prompt or resource with this name.
            caller: Only those of the caller with this subject.
            kind: Only those of this kind: tool, prompt, resource, script, upstream or middleware.
            after: For the next page, the id of the last operation of this one.
            limit: The size of a page, from 1 to 10,000.

        Returns:
            Each operation as `show` gives it, but without its `history`.
        """
        _check_choice("status", status, [each.value for each in Status])
        _check_choice("kind", kind, get_args(events.Kind))
        if type(limit) is not int or not 0 < limit <= _MAX_PAGE:
            raise OperationError(f"The limit is {quoted(limit)}. Give a whole number from 1 to {_MAX_PAGE}.")
        async with self._runtime() as runtime:
            start = None
            if after is not None:
                last = await self._row(runtime, after)
                start = (last.created, last.id)
            wanted = Selection(
                status=status, kind=kind, server=self._server, tool=tool, caller=caller, after=start, limit=limit
            )
            rows, found = await runtime.store.operations(wanted), []
            for first in range(0, len(rows), _AT_ONCE):
                found += await asyncio.gather(*(describe(runtime, row) for row in rows[first : first + _AT_ONCE]))
        return [each for each in found if each is not None]

    async def show(self, id: str) -> Json:
        """Describe one operation.

        Args:
            id: The operation's id, as `list` gives it.

        Returns:
            A dict of its `id`, `status`, `kind`, `server`, `tool`, `owner`, `caller`, `created`, `since` (its last
            change), `arguments`, `steps` and `waiting_for`, and as `history` all that has happened to it.
        """
        async with self._runtime() as runtime:
            row = await self._row(runtime, id)
            described, entries = await describe(runtime, row), await runtime.store.history(id, 0, row.length)
        if described is None:
            raise _unknown(id)
        return described | {"history": timeline(entries)}

    async def resolve(
        self, id: str, *, happened: bool, value: Any = None, step: str | None = None, resume: bool = False
    ) -> str:
        """Record whether a step that is in doubt took effect. By itself this runs nothing: the next call goes on.

        Args:
            id: The operation's id, as `list` gives it.
            happened: Whether the step took effect. If it did not, the next call may run it, under the same key.
            value: What the step returned, if it happened. For a handler without steps, this is the tool's result.
            step: Which step is meant, if several are in doubt: "charge", or "charge#2" for its second occurrence.
            resume: Also have a replica go on with the operation at once.

        Returns:
            The step that was settled, such as "charge#1".
        """
        if not happened and value is not None:
            raise OperationError("A step that did not happen has no value. Leave it out.")
        slot = ""

        def resolve(record: Record) -> builtins.list[events.Event]:
            nonlocal slot
            _check_unheld(id, record)
            slot = _step_to_resolve(id, record, step)
            if resume and len(record.doubts) > (slot in record.doubts):
                raise OperationError(f"Other steps of operation {id} are in doubt. Resume it with the last of them.")
            return machine.resolve(record, slot, _encode_value(value, slot) if happened else None, resume=resume)

        await self._commit(id, resolve, needs_call=resume)
        return slot

    async def resume(self, id: str) -> None:
        """Have a replica go on with a stalled operation at once, as its last caller and with no client.

        That also retries an undo that failed, and asks a step's check again.

        Args:
            id: The operation's id, as `list` gives it.
        """

        def resume(record: Record) -> builtins.list[events.Event]:
            _check_unheld(id, record)
            if decided := machine.resume(record):
                return decided
            status = machine.status(record)
            if status is Status.IN_DOUBT:
                raise OperationError(f"Operation {id} is in doubt. Resolve it, with --resume or resume=True.")
            if status is Status.STALLED:
                raise OperationError(f"Operation {id} ran steps both before and after a No. It can only be abandoned.")
            raise OperationError(f"Operation {id} is {status}. Only a stalled one is resumed.")

        await self._commit(id, resume, needs_call=True)

    async def abandon(self, id: str, *, undo: bool = True) -> builtins.list[str]:
        """Close an operation that is waiting, stalled or in doubt.

        The same call is then a new operation, which runs every step again under new keys.

        Args:
            id: The operation's id, as `list` gives it.
            undo: Have a replica first undo the steps that can be. One whose undo has failed is closed as it is.

        Returns:
            The steps that are to be undone, in that order. Until they are, the operation is running.
        """

        def abandon(record: Record) -> builtins.list[events.Event]:
            _check_unheld(id, record)
            if decided := machine.abandon(record, undo=undo):
                return decided
            status = machine.status(record)
            raise OperationError(f"Operation {id} is {status}. Only a waiting, stalled or in_doubt one is abandoned.")

        record = await self._commit(id, abandon)
        return [] if record.abandoned else record.undoable

    async def approve(self, id: str, *, by: Caller | None = None, approval: str | None = None) -> None:
        """Say yes to what an operation has asked with `ctx.approve`. A replica then goes on with it.

        Args:
            id: The operation's id, as `list` gives it.
            by: Who decides, such as `ctx.caller`. They need the approval's scope, and must not be the operation's own
                caller. Without it, the decision is an operator's, and nothing is checked.
            approval: The approval's `name` in `waiting_for`. With it, only what the approver was shown is decided.
        """
        await self._decide(id, "yes", by, approval)

    async def reject(self, id: str, *, by: Caller | None = None, approval: str | None = None) -> None:
        """Say no to what an operation has asked with `ctx.approve`, which then returns False.

        Args:
            id: The operation's id, as `list` gives it.
            by: Who decides, as for `approve`.
            approval: The approval's `name` in `waiting_for`, as for `approve`.
        """
        await self._decide(id, "no", by, approval)

    async def _decide(self, id: str, verdict: Literal["yes", "no"], by: Caller | None, approval: str | None) -> None:
        if by is not None and not isinstance(by, Caller):
            raise OperationError("by= takes a Caller, such as ctx.caller, so that its scopes can be checked.")

        def decide(record: Record) -> builtins.list[events.Event]:
            nonlocal approval
            slot = _approval_to_decide(id, record, by, approval)
            # If somebody else is faster, this must not go on to decide the next one.
            approval = approval_id(record, record.waits[slot])
            who, issuer = (by.subject, by.issuer) if by else (self._operator, None)
            return [events.ApprovalDecided(wait=slot, verdict=verdict, by=who, issuer=issuer)]

        await self._commit(id, decide)

    async def _commit(
        self, id: str, decision: Callable[[Record], builtins.list[events.Event]], *, needs_call: bool = False
    ) -> Record:
        async with self._runtime() as runtime:
            await self._row(runtime, id)
            operation = Operation(runtime, id)
            await operation.load()
            if needs_call:
                await _check_call_is_kept(operation)
            if not await operation.commit(operation.expire, decision) or operation.record is None:
                raise _unknown(id)
            return operation.record

    async def _row(self, runtime: Runtime, id: str) -> OperationRow:
        if not is_id(id):
            raise OperationError(f"{quoted(id)} is not an operation id. `nonstick ops list` shows them: 32 hex digits.")
        row = await runtime.store.operation(id)
        if row is None or self._server not in (None, row.server):
            raise _unknown(id)
        return row

    @asynccontextmanager
    async def _runtime(self) -> AsyncIterator[Runtime]:
        try:
            async with self._open() as runtime:
                yield runtime
        except StoreError as error:
            raise OperationError(f"The store is unavailable: {error}") from None


def is_id(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch("[0-9a-f]{32}", text) is not None


def _unknown(id: str) -> NoSuchOperationError:
    return NoSuchOperationError(f"There is no operation {id} here. It has expired, or is in another store.")


def _check_choice(name: str, value: str | None, choices: Any) -> None:
    if value is not None and value not in choices:
        raise OperationError(f"There is no {name} {quoted(value)}. Use one of: {', '.join(choices)}.")


def _check_unheld(id: str, record: Record) -> None:
    if record.held:
        raise OperationError(f"Operation {id} is still running. Wait until `nonstick ops list` shows it.")


async def _check_call_is_kept(operation: Operation) -> None:
    record = operation.record
    if record is None or record.final is not None or machine.status(record) not in (Status.STALLED, Status.IN_DOUBT):
        return
    if not record.call or await operation.read(Stored(record.call[0], None)) is None:
        raise OperationError(
            f"Operation {operation.id} cannot be resumed from here: only a server's own tools keep their calls, and "
            "not those from release 0.1.0. Have its caller call again."
        )


def _approval_to_decide(id: str, record: Record, by: Caller | None, approval: str | None) -> str:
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


def _step_to_resolve(id: str, record: Record, step: str | None) -> str:
    slots = machine.resolvable(record)
    if not slots:
        raise OperationError(f"Operation {id} is not in doubt.")
    named = [slot for slot in slots if step in (None, slot, step_name(slot))]
    matching = [slot for slot in named if slot in record.doubts] or named
    if len(matching) != 1:
        raise OperationError(f"Say which step with --step: {', '.join(slots)}.")
    return matching[0]


def _encode_value(value: object, slot: str) -> bytes:
    try:
        text = to_json(value, bytes_mode="base64", inf_nan_mode="null")
    except PydanticSerializationError as error:
        raise OperationError(f"The value cannot be stored as JSON: {error}") from None
    if slot != BODY:
        return text
    return encode(text_result(value) if isinstance(value, str) else structured_result(text))
