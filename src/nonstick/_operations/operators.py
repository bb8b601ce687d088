"""What an operator can see of operations, and do about them."""

import asyncio
import builtins
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime
from typing import Any, Literal, get_args

from msgspec.structs import replace

from .._audit.records import OUTCOMES, describe_record, record_action, storable
from .._protocol.errors import quoted
from .._protocol.messages import Caller, Json
from .._runtime.runtime import Runtime
from .._store.audit import AuditSelection
from .._store.base import COUNTED, StoreError
from .._store.rows import OperationRow, Selection
from . import events, machine
from . import operator_rules as rules
from .descriptions import action_of, approval_id, describe, iso_time, last_change, revision, timeline
from .machine import Status
from .operation import Operation
from .operator_rules import NoSuchOperationError, OperationError, StoreUnavailableError, is_id
from .record import Record

__all__ = ["NoSuchOperationError", "OperationError", "Operations", "StoreUnavailableError", "is_id"]

_AT_ONCE = 16  # histories that are read side by side


class _ChangedError(Exception):
    """The operation is not as the operator saw it."""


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
        approvals: bool = False,
        approver: Caller | None = None,
        newest_first: bool = False,
        after: str | None = None,
        limit: int = 100,
    ) -> builtins.list[Json]:
        """List operations, oldest first.

        Args:
            status: Only those with this status: running, waiting, done, failed, stalled, in_doubt or abandoned.
            tool: Only those of the tool, prompt or resource with this name.
            caller: Only those of the caller with this subject.
            kind: Only those of this kind: tool, prompt, resource, script, upstream or middleware.
            approvals: Only those that wait for an approval.
            approver: Only those with an approval that this caller may decide: they have its scope, and it is not their
                own call. `waiting_for` then has those approvals alone.
            newest_first: List them in the other order.
            after: For the next page, the id of the last operation of this one.
            limit: The size of a page, from 1 to 10,000.

        Returns:
            Each operation as `show` gives it, but without its `history`.
        """
        rules.check_choice("status", status, [each.value for each in Status])
        rules.check_choice("kind", kind, get_args(events.Kind))
        rules.check_name("tool", tool)
        rules.check_name("caller", caller)
        rules.check_limit(limit)
        async with self._runtime() as runtime:
            start = None
            if after is not None:
                last = await self._row(runtime, after)
                start = (last.created, last.id)
            wanted = Selection(
                status=status,
                kind=kind,
                server=self._server,
                tool=tool and self._tool_name(tool),
                caller=caller,
                approvals=approvals or approver is not None,
                approver=rules.as_approver(approver),
                newest_first=newest_first,
                after=start,
                limit=limit,
            )
            rows, found = await runtime.store.operations(wanted), []
            for first in range(0, len(rows), _AT_ONCE):
                found += await asyncio.gather(*(describe(runtime, row) for row in rows[first : first + _AT_ONCE]))
        return [shown for each in found if (shown := rules.as_shown_to(approver, each)) is not None]

    async def counts(self, *, approver: Caller | None = None) -> Json:
        """Count the operations that are unfinished.

        Args:
            approver: Count only the approvals that this caller may decide, and nothing else.

        Returns:
            How many are `running`, `waiting`, `stalled` and `in_doubt`, and how many wait for `approvals`. For the last
            three, `oldest` has the earliest `since` among them, or None.
        """
        async with self._runtime() as runtime:
            counts = await runtime.store.counts(self._server, rules.as_approver(approver))
        oldest: Json = dict.fromkeys(("in_doubt", "stalled", "approvals"))
        totals = dict.fromkeys((*COUNTED, "approvals"), 0)
        for name, count in counts.items():
            if approver is None or name == "approvals":
                totals[name] = count.total
                if name in oldest:
                    oldest[name] = iso_time(time.time() - count.age)
        return totals | {"oldest": oldest}

    async def audit(
        self,
        *,
        caller: str | None = None,
        tool: str | None = None,
        outcome: str | None = None,
        operation: str | None = None,
        search: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> builtins.list[Json]:
        """Read the audit log, newest first.

        Args:
            caller: Only what the caller with this subject, or this operator, did.
            tool: Only the records of the tool with this name.
            outcome: Only those with this outcome, such as "denied" or "approved".
            operation: Only those of the operation with this id.
            search: Any part of a caller, tool or approver, or the whole of an operation id or trace id.
            since: Only those from this time on. It needs a time zone.
            until: Only those before this time.
            before: For the next page, the id of the last record of this one.
            limit: The size of a page, from 1 to 10,000.

        Returns:
            For each record, a dict of its `id`, `at`, `server`, `action`, `caller`, `tool`, `outcome`, `approver`,
            `operation`, `trace` and `details`.
        """
        rules.check_choice("outcome", outcome, OUTCOMES)
        rules.check_limit(limit)
        if before is not None and not re.fullmatch("[0-9a-f]{30}", str(before)):
            raise OperationError(
                f"{quoted(before)} is not the id of an audit record. Give the last of the page before."
            )
        selection = AuditSelection(
            server=self._server and storable(self._server),
            caller=caller and storable(caller),
            tool=tool and storable(self._tool_name(tool)),
            outcome=outcome,
            operation=operation and storable(operation),
            start=rules.id_at("since", since) or "",
            stop=min(rules.id_at("until", until) or "~", before or "~"),
            limit=limit,
        )
        async with self._runtime() as runtime:
            rows = await runtime.store.audit(selection, storable(search) if search else None)
        return [describe_record(row) for row in rows]

    async def show(self, id: str, *, approver: Caller | None = None) -> Json:
        """Describe one operation.

        Args:
            id: The operation's id, as `list` gives it.
            approver: Act as if there were no such operation, unless this caller may decide an approval of it now.

        Returns:
            A dict of its `id`, `status`, `kind`, `server`, `tool`, `owner`, `caller`, `issuer`, `created`, `since` (its
            last change), `arguments`, `steps`, `waiting_for`, `resumable` (its call is kept), `undoable` (what
            `abandon` would undo) and `revision`, and as `history` all that has happened to it.
        """
        async with self._runtime() as runtime:
            row = await self._row(runtime, id)
            described, entries = await describe(runtime, row), await runtime.store.history(id, 0, row.length)
        if (described := rules.as_shown_to(approver, described)) is None:
            raise rules.unknown(id)
        return described | {"history": timeline(entries)}

    async def resolve(
        self,
        id: str,
        *,
        happened: bool,
        value: Any = None,
        step: str | None = None,
        resume: bool = False,
        by: Caller | None = None,
        seen: str | None = None,
    ) -> str:
        """Record whether a step that is in doubt took effect. By itself this runs nothing: the next call goes on.

        Args:
            id: The operation's id, as `list` gives it.
            happened: Whether the step took effect. If it did not, the next call may run it, under the same key.
            value: What the step returned, if it happened. For a handler without steps, this is the tool's result.
            step: Which step is meant, if several are in doubt: "charge", or "charge#2" for its second occurrence.
            resume: Also have a replica go on with the operation at once.
            by: Who does it, for the history and the audit log. Without it, that is an operator.
            seen: The `revision` that `list` or `show` gave. If the operation has changed since, nothing is done.

        Returns:
            The step that was settled, such as "charge#1".
        """
        if not happened and value is not None:
            raise OperationError("A step that did not happen has no value. Leave it out.")
        slot = ""

        def resolve(record: Record) -> builtins.list[events.Event]:
            nonlocal slot
            rules.check_unheld(id, record)
            slot = rules.step_to_resolve(id, record, step)
            if resume and len(record.doubts) > (slot in record.doubts):
                raise OperationError(f"Other steps of operation {id} are in doubt. Resume it with the last of them.")
            return machine.resolve(record, slot, rules.encode_value(value, slot) if happened else None, resume=resume)

        await self._commit(id, resolve, by, seen, needs_call=resume)
        return slot

    async def resume(self, id: str, *, by: Caller | None = None, seen: str | None = None) -> None:
        """Have a replica go on with a stalled operation at once, as its last caller and with no client.

        That also retries an undo that failed, and asks a step's check again.

        Args:
            id: The operation's id, as `list` gives it.
            by: Who does it, for the history and the audit log. Without it, that is an operator.
            seen: The `revision` that `list` or `show` gave. If the operation has changed since, nothing is done.
        """

        def resume(record: Record) -> builtins.list[events.Event]:
            rules.check_unheld(id, record)
            if decided := machine.resume(record):
                return decided
            status = machine.status(record)
            if status is Status.IN_DOUBT:
                raise OperationError(f"Operation {id} is in doubt. Resolve it, with --resume or resume=True.")
            if status is Status.STALLED:
                raise OperationError(f"Operation {id} ran steps both before and after a No. It can only be abandoned.")
            raise OperationError(f"Operation {id} is {status}. Only a stalled one is resumed.")

        await self._commit(id, resume, by, seen, needs_call=True)

    async def abandon(
        self, id: str, *, undo: bool = True, by: Caller | None = None, seen: str | None = None
    ) -> builtins.list[str]:
        """Close an operation that is waiting, stalled or in doubt.

        The same call is then a new operation, which runs every step again under new keys.

        Args:
            id: The operation's id, as `list` gives it.
            undo: Have a replica first undo the steps that can be. One that has tried that is closed as it is.
            by: Who does it, for the history and the audit log. Without it, that is an operator.
            seen: The `revision` that `list` or `show` gave. If the operation has changed since, nothing is done.

        Returns:
            The steps that are to be undone, in that order. Until they are, the operation is running.
        """

        def abandon(record: Record) -> builtins.list[events.Event]:
            rules.check_unheld(id, record)
            if decided := machine.abandon(record, undo=undo):
                return decided
            if machine.is_being_abandoned(record):
                raise OperationError(
                    f"Operation {id} has been abandoned, and a replica is yet to undo its steps. "
                    "To close it without that, use --no-undo, or undo=False."
                )
            status = machine.status(record)
            raise OperationError(f"Operation {id} is {status}. Only a waiting, stalled or in_doubt one is abandoned.")

        record = await self._commit(id, abandon, by, seen, closes=True)
        return [] if record.abandoned else record.undoable

    async def approve(
        self, id: str, *, by: Caller | None = None, approval: str | None = None, seen: str | None = None
    ) -> None:
        """Say yes to a call that waits at `ctx.approve`, or under a gateway's `approve`. A replica then goes on.

        Args:
            id: The operation's id, as `list` gives it.
            by: Who decides, such as `ctx.caller`. They need the approval's scope, and must not be the operation's own
                caller. Without it, the decision is an operator's, and nothing is checked.
            approval: The approval's `name` in `waiting_for`. With it, only what the approver was shown is decided.
            seen: The `revision` that `list` or `show` gave. If the operation has changed since, nothing is done.
        """
        await self._decide(id, "yes", by, approval, seen)

    async def reject(
        self, id: str, *, by: Caller | None = None, approval: str | None = None, seen: str | None = None
    ) -> None:
        """Say no to a call that waits for approval. `ctx.approve` then returns False, and a gateway refuses the call.

        Args:
            id: The operation's id, as `list` gives it.
            by: Who decides, as for `approve`.
            approval: The approval's `name` in `waiting_for`, as for `approve`.
            seen: The operation's `revision`, as for `approve`.
        """
        await self._decide(id, "no", by, approval, seen)

    async def upstreams(self) -> builtins.list[Json]:
        """List gateways' upstreams, with their health and the changes to pinned tools that wait to be accepted.

        Returns:
            For each, a dict of its `server`, `upstream`, `status`, `pinned`, `sessions`, `replicas` (what each last
            reported) and `changes`. A change has its `tool`, `kind` (new or changed), `before`, `after`, `fields`,
            `diff`, `digest` and `since`.
        """
        from .upstreams import describe_upstreams

        async with self._runtime() as runtime:
            return await describe_upstreams(runtime.store, self._server)

    async def accept(
        self, upstream: str, tool: str, *, digest: str, server: str | None = None, by: Caller | None = None
    ) -> None:
        """Accept one version of a pinned upstream's tool. Every replica then offers it.

        Args:
            upstream: The upstream's name in the gateway's config.
            tool: The tool's name there, without the prefix.
            digest: The change's `digest`, as `upstreams` gives it. No other version is accepted.
            server: The gateway's name, if several in the store have such an upstream.
            by: Who accepts it, for the record. Without it, that is an operator.
        """
        from .._cluster.pins import NotAcceptedError
        from .upstreams import accept_change, announce_acceptance

        if server is not None and self._server not in (None, server):
            raise OperationError(f"These are the operations of {self._server}, and not of {quoted(server)}.")
        async with self._runtime() as runtime:
            who = by.subject if by else self._operator
            try:
                server = await accept_change(runtime, server or self._server, upstream, tool, digest, who)
            except NotAcceptedError as error:
                raise OperationError(str(error)) from None
            try:
                name, details = f"{upstream}/{tool}", {"digest": digest}
                await record_action(runtime, "accept", by=by or who, server=server, tool=name, details=details)
                await announce_acceptance(runtime, server, upstream)
            except StoreError as error:
                problem = "The change is accepted, but the audit log may lack that, and clients may not have been told"
                raise StoreUnavailableError(f"{problem}. The store failed: {error}") from None

    def _tool_name(self, tool: str) -> str:
        """The name that the store has for a tool. That of an included server has a prefix."""
        return tool

    async def _decide(
        self, id: str, verdict: Literal["yes", "no"], by: Caller | None, approval: str | None, seen: str | None
    ) -> None:
        def decide(record: Record) -> builtins.list[events.Event]:
            nonlocal approval
            slot = rules.approval_to_decide(id, record, by, approval)
            # If somebody else is faster, this must not go on to decide the next one.
            approval = approval_id(record, record.waits[slot])
            who, issuer = (by.subject, by.issuer) if by else (self._operator, None)
            return [events.ApprovalDecided(wait=slot, verdict=verdict, by=who, issuer=issuer)]

        await self._commit(id, decide, by, seen)

    async def _commit(
        self,
        id: str,
        decision: Callable[[Record], builtins.list[events.Event]],
        by: Caller | None,
        seen: str | None,
        *,
        needs_call: bool = False,
        closes: bool = False,
    ) -> Record:
        """Append what an operator decides, in one write with its record in the audit log."""
        rules.check_caller("by", by)

        def unchanged(record: Record) -> builtins.list[events.Event]:
            if seen not in (None, revision(record)):
                raise _ChangedError
            return []

        def expire(record: Record) -> builtins.list[events.Event]:
            # A task or a wait whose time is up would become work for a replica, and could not be closed until then.
            return [] if closes and not record.held else operation.expire(record)

        def signed(record: Record) -> builtins.list[events.Event]:
            decided = decision(record)
            for n, event in enumerate(decided):
                if action_of(event):
                    decided[n] = replace(event, by=by.subject if by else self._operator)
                    operation.audit = [rules.audit_row(runtime, id, record, event, by or self._operator)]
                    break
            return decided

        async with self._runtime() as runtime:
            await self._row(runtime, id)
            operation = Operation(runtime, id)
            await operation.load()
            try:
                operation.preview(unchanged)
                if needs_call:
                    await rules.check_call_is_kept(operation)
                committed = await operation.commit(unchanged, expire, signed)
            except _ChangedError:
                assert operation.record is not None
                news = await last_change(runtime, id, operation.record, str(seen))
                raise OperationError(
                    f"Operation {id} has changed since you saw it: {news}. Nothing was done."
                ) from None
            if not committed or operation.record is None:
                raise rules.unknown(id)
            return operation.record

    async def _row(self, runtime: Runtime, id: str) -> OperationRow:
        if not is_id(id):
            raise OperationError(f"{quoted(id)} is not an operation id. `nonstick ops list` shows them: 32 hex digits.")
        row = await runtime.store.operation(id)
        if row is None or self._server not in (None, row.server):
            raise rules.unknown(id)
        return row

    @asynccontextmanager
    async def _runtime(self) -> AsyncIterator[Runtime]:
        try:
            async with self._open() as runtime:
                yield runtime
        except StoreError as error:
            raise StoreUnavailableError(f"The store is unavailable: {error}") from None
