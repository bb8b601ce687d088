"""What an operator can see of operations, and do about them."""

import asyncio
import builtins
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import UTC, datetime
from typing import Any, get_args

import msgspec
from pydantic_core import PydanticSerializationError, to_json

from .._protocol.envelope import encode
from .._protocol.errors import quoted
from .._protocol.messages import Json, structured_result, text_result
from .._runtime.runtime import Runtime
from .._store.base import StoreError
from .._store.rows import HistoryEntry, OperationRow, Selection
from . import events, machine
from .machine import Status
from .operation import Operation
from .record import BODY, Record, step_name

_MAX_PAGE = 10_000
_AT_ONCE = 4  # histories that are read side by side
# The facts that mean something to a person. Tokens and digests do not, and a task's id may be a bearer secret.
_SHOWN = ("caller", "step", "key", "verdict", "cause", "status", "happened", "name")
_EVENTS_WITH_CLAIMS = (events.TaskStarted, events.TaskPassed)


class OperationError(Exception):
    """What was asked of `server.operations` could not be done, and nothing was changed. The text says why."""


class NoSuchOperationError(OperationError):
    pass


class Operations:
    """A server's operations, as `server.operations`. It needs only the store, so the server need not be running.

    Each method raises `OperationError` for a mistake, or if the store is unavailable.
    """

    def __init__(self, _runtime: Callable[[], AbstractAsyncContextManager[Runtime]], _server: str | None) -> None:
        self._open = _runtime
        self._server = _server  # None for every server of the store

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
                found += await asyncio.gather(*(_describe(runtime, row) for row in rows[first : first + _AT_ONCE]))
        return [each for each in found if each is not None]

    async def show(self, id: str) -> Json:
        """Describe one operation.

        Args:
            id: The operation's id, as `list` gives it.

        Returns:
            A dict of its `id`, `status`, `kind`, `server`, `tool`, `owner`, `caller`, `created`, `since` (its last
            change), `arguments` and `steps`, and as `history` all that has happened to it.
        """
        async with self._runtime() as runtime:
            row = await self._row(runtime, id)
            described, entries = await _describe(runtime, row), await runtime.store.history(id, 0, row.length)
        if described is None:
            raise _unknown(id)
        return described | {"history": _timeline(entries)}

    async def resolve(self, id: str, *, happened: bool, value: Any = None, step: str | None = None) -> str:
        """Record whether a step that is in doubt took effect. This runs nothing: the next call goes on from there.

        Args:
            id: The operation's id, as `list` gives it.
            happened: Whether the step took effect. If it did not, the next call may run it, under the same key.
            value: What the step returned, if it happened. For a handler without steps, this is the tool's result.
            step: Which step is meant, if several are in doubt: "charge", or "charge#2" for its second occurrence.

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
            return machine.resolve(record, slot, _encode_value(value, slot) if happened else None)

        await self._commit(id, resolve)
        return slot

    async def abandon(self, id: str) -> None:
        """Close an operation that is waiting, stalled or in doubt. Nothing is undone.

        The same call is then a new operation, which runs every step again under new keys.

        Args:
            id: The operation's id, as `list` gives it.
        """

        def abandon(record: Record) -> builtins.list[events.Event]:
            _check_unheld(id, record)
            if decided := machine.abandon(record):
                return decided
            status = machine.status(record)
            raise OperationError(f"Operation {id} is {status}. Only a waiting, stalled or in_doubt one is abandoned.")

        await self._commit(id, abandon)

    async def _commit(self, id: str, decision: Callable[[Record], builtins.list[events.Event]]) -> None:
        async with self._runtime() as runtime:
            await self._row(runtime, id)
            operation = Operation(runtime, id)
            await operation.load()
            if not await operation.commit(operation.expire, decision):
                raise _unknown(id)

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


async def _describe(runtime: Runtime, row: OperationRow) -> Json | None:
    operation = Operation(runtime, row.id)
    await operation.load()
    if (record := operation.record) is None:
        return None
    steps = sorted((record.ended | record.begun).items(), key=lambda item: item[1].position)
    arguments = await operation.read(record.preview) or b'""'
    return {
        "id": row.id,
        "status": row.status,
        "kind": row.kind,
        "server": row.server,
        "tool": row.tool,
        "name": row.tool,
        "owner": row.owner,
        "caller": row.caller,
        "created": _time(row.created),
        "since": _time(row.updated),
        "arguments": msgspec.json.decode(arguments) if arguments.startswith(b'"') else arguments.decode(),
        "steps": [
            {
                "step": slot,
                "status": _step_status(begun=slot in record.begun, failed=bool(step.failed), leased=row.lease > 0),
                "key": None if slot == BODY else record.key(slot),
            }
            for slot, step in steps
        ],
    }


def _step_status(*, begun: bool, failed: bool, leased: bool) -> str:
    if begun:
        return "running" if leased else "in doubt"
    return "failed" if failed else "done"


def _timeline(entries: list[HistoryEntry]) -> list[Json]:
    """Describe a history, which includes earlier operations with the same id.

    A value is left out if it is long, or is not to be kept.
    """
    timeline, with_values = [], False
    for entry in entries:
        event = events.event_of(entry)
        if isinstance(event, events.Called) and event.opens is not None:
            with_values = event.opens.values
        shown = {name: getattr(event, name) for name in _SHOWN if getattr(event, name, None) not in (None, "")}
        if with_values and event.value is not None and not isinstance(event, _EVENTS_WITH_CLAIMS):
            shown["value"] = msgspec.json.decode(event.value)
        timeline.append({"at": _time(entry.at, "milliseconds"), "event": entry.type} | shown)
    return timeline


def _time(at: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec=precision)
