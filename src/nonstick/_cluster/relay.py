"""Calls from one replica to another, over mailboxes. All their messages are sealed.

A call waits in the other replica's inbox until that replica takes it to run it, or its sender withdraws it. So a
call runs at most once, and its sender knows whether it may have. Its notifications and then its outcome come back
through a mailbox of its own, in numbered slots.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import msgspec

from .._protocol.messages import REVISION, Caller, Json, Request, RequestId, Send
from .._runtime.backoff import retry_store
from .._runtime.runtime import Runtime
from .._store.base import StoreError
from .._store.rows import Write
from .._values.digest import random_id
from .mailbox import Mailbox, UnreadableMessageError, Watch
from .presence import Presence

_RECHECK = 1
_MESSAGE_TTL = 120
_PAGE = 256

log = logging.getLogger("nonstick")


class MovedError(Exception):
    """The replica that was asked has stopped, or no longer has what the call is for. Nothing was done."""


class OutcomeLostError(Exception):
    """A relayed call may have run, and its outcome will not come."""


class ErrorCodec(Protocol):
    """How a procedure's errors travel back to the replica that called it."""

    def encode(self, error: Exception) -> Json | None:
        """None for an error that is not expected. It is logged, and the caller gets `OutcomeLostError`."""

    def decode(self, encoded: Json) -> Exception: ...


@dataclass(frozen=True, slots=True)
class Procedure:
    """What replicas can call on each other. Each registers its own under the same name."""

    name: str
    serve: Callable[[Json, Request], Awaitable[Json]]  # is given the call's argument and its request
    errors: ErrorCodec


class _RelayedRequest(msgspec.Struct, array_like=True):
    """The part of a request that is relayed. Of its caller, that is the identity, and no scopes or claims."""

    method: str
    params: Json
    id: RequestId
    meta: Json
    capabilities: Json
    issuer: str
    subject: str

    @staticmethod
    def of(request: Request) -> "_RelayedRequest":
        caller = request.caller
        return _RelayedRequest(
            request.method,
            request.params,
            request.id,
            request.meta,
            request.capabilities,
            caller.issuer,
            caller.subject,
        )

    def restore(self, send: Send) -> Request:
        caller = Caller(self.subject, issuer=self.issuer)
        return Request(self.method, self.params, self.id, self.meta, self.capabilities, REVISION, caller, send=send)


class _InboxMessage(msgspec.Struct):
    """Starts a call. Without a request, it cancels the call with this id."""

    call_id: str
    sender: str
    procedure: str = ""
    argument: Json = {}
    request: _RelayedRequest | None = None


class _RunningCall(NamedTuple):
    sender: str
    task: asyncio.Task[None]


class Relay:
    """One replica's end of all such calls. `noun` is what its errors call a replica."""

    def __init__(self, runtime: Runtime, noun: str = "replica") -> None:
        self.id = random_id()
        self.presence = Presence(runtime, self.id)
        self._runtime = runtime
        self._noun = noun
        self._procedures: dict[str, Procedure] = {}
        self._running: dict[str, _RunningCall] = {}
        self._joined = False

    def register(self, procedure: Procedure) -> None:
        self._procedures[procedure.name] = procedure

    def unregister(self, procedure: Procedure) -> None:
        """Another that has taken its name stays."""
        if self._procedures.get(procedure.name) is procedure:
            del self._procedures[procedure.name]

    async def join(self) -> None:
        """Become reachable. This comes before anything that names this replica is written or sent."""
        if self._joined:
            return
        await self.presence.renew()
        if not self._joined:  # another request may have joined meanwhile
            self._joined = True
            for duty in (self.presence.keep, self._read_inbox, self._cancel_orphaned_calls):
                self._runtime.spawn(duty(), daemon=True)

    # Calling

    async def call(self, replica: str, procedure: Procedure, argument: Json, request: Request) -> Json:
        """Run a procedure on another replica. Its notifications go to `request.send`, and cancelling this cancels it.

        Raises what the procedure raised, `MovedError` or `OutcomeLostError`. A `StoreError` means that nothing was
        sent.
        """
        await self.join()
        call_id, inbox = random_id(), self._inbox(replica)
        message = _InboxMessage(call_id, self.id, procedure.name, argument, _RelayedRequest.of(request))
        prepared, replies = await inbox.prepare(call_id, message), self._replies(call_id)
        try:
            with replies.watch(self.presence.check_every) as watch:
                await watch.wait()  # this only subscribes, so that no reply comes unnoticed
                await inbox.post(prepared)
                outcome = await self._await_outcome(replica, replies, watch, request.send)
            withdrawn = outcome is None and await inbox.withdraw(prepared)
        except (StoreError, asyncio.CancelledError) as error:
            self._runtime.spawn(self._cancel(inbox, call_id, prepared))
            if isinstance(error, StoreError):
                raise OutcomeLostError("the store failed while the request was being relayed.") from error
            raise
        if withdrawn:
            raise MovedError(f"the {self._noun} that held it has stopped.")
        if outcome is None:
            raise OutcomeLostError(f"the {self._noun} that held it stopped before the reply.")
        return self._result_of(outcome, procedure)

    async def _await_outcome(self, replica: str, replies: Mailbox[Json], watch: Watch, send: Send) -> Json | None:
        """Pass a call's notifications on until its outcome comes. None if the replica stops first."""
        patience = self._runtime.limits.lease
        slot, next_check, stopped = 0, time.monotonic() + self.presence.check_every, False

        async def next_message() -> Json | None:
            try:
                return await replies.collect(str(slot))
            except UnreadableMessageError:
                return {}  # an outcome that says nothing

        while not stopped:
            await retry_store(watch.wait, patience)
            if time.monotonic() >= next_check:
                next_check = time.monotonic() + self.presence.check_every
                stopped = await retry_store(partial(self.presence.has_stopped, replica), patience)
            while (message := await retry_store(next_message, patience)) is not None:
                if "method" not in message:
                    return message
                await send(message)
                slot += 1
        return None

    def _result_of(self, outcome: Json, procedure: Procedure) -> Json:
        if "result" in outcome:
            return dict(outcome["result"])
        if "error" in outcome:
            raise procedure.errors.decode(outcome["error"])
        if "moved" in outcome:
            raise MovedError(outcome["moved"])
        raise OutcomeLostError(f"the {self._noun} that held it failed.")

    async def _cancel(self, inbox: Mailbox[_InboxMessage], call_id: str, prepared: Write) -> None:
        if not await inbox.withdraw(prepared):
            await inbox.post(await inbox.prepare(random_id(), _InboxMessage(call_id, self.id)))

    # Being called

    async def _read_inbox(self) -> None:
        inbox = self._inbox(self.id)
        with inbox.watch(_RECHECK) as watch:
            while True:
                try:
                    slots = await inbox.slots(_PAGE)
                    await asyncio.gather(*(self._accept(inbox, slot) for slot in slots))
                    if len(slots) < _PAGE:
                        await watch.wait()
                except StoreError:
                    await asyncio.sleep(_RECHECK)

    async def _take(self, inbox: Mailbox[_InboxMessage], slot: str) -> _InboxMessage | None:
        """A call's slot is its id, so its sender can be told even if the call itself cannot be had."""
        interrupted = False
        while True:
            try:
                message = await inbox.take(slot)
            except UnreadableMessageError:
                self._refuse(slot, f"the {self._noun} that was asked has other keys.")
                return None
            except StoreError:
                interrupted = True
                await asyncio.sleep(self.presence.check_every)
            else:
                if message is None and interrupted:  # a removal whose reply was lost may have been made
                    self._refuse(slot, "the store failed as the request was being handed over.")
                return message

    def _refuse(self, call_id: str, why: str) -> None:
        self._runtime.spawn(self._reply(call_id, 0, {"moved": why}))

    async def _accept(self, inbox: Mailbox[_InboxMessage], slot: str) -> None:
        if (message := await self._take(inbox, slot)) is None:
            return
        call_id = message.call_id
        if message.request is not None:
            endless = message.request.method == "subscriptions/listen"  # a shutdown must not wait for it
            task = self._runtime.spawn(self._run(message, message.request), daemon=endless)
            self._running[call_id] = _RunningCall(message.sender, task)
            task.add_done_callback(lambda _: self._running.pop(call_id))
        elif call_id in self._running:
            self._running[call_id].task.cancel()

    async def _run(self, call: _InboxMessage, request: _RelayedRequest) -> None:
        slots = itertools.count()

        def post(message: Json) -> asyncio.Task[None]:
            """A slot that was given out and left empty would hide all later ones, so no cancellation stops this."""
            return self._runtime.spawn(self._reply(call.call_id, next(slots), message))

        async def send(message: Json) -> None:
            await asyncio.shield(post(message))

        outcome: Json = {}
        try:
            outcome = await self._outcome_of(call, request.restore(send))
        finally:
            post(outcome)  # a sender that only seemed to have stopped is still waiting

    async def _reply(self, call_id: str, slot: int, message: Json) -> None:
        replies = self._replies(call_id)
        try:
            prepared = await replies.prepare(str(slot), message)
        except (TypeError, ValueError):
            log.exception("The reply to a relayed request is not JSON.")
            prepared = await replies.prepare(str(slot), {})
        await retry_store(partial(replies.post, prepared), _MESSAGE_TTL)

    async def _outcome_of(self, call: _InboxMessage, request: Request) -> Json:
        if (procedure := self._procedures.get(call.procedure)) is None:
            return {"moved": f"the {self._noun} that was asked has another config."}
        try:
            return {"result": await procedure.serve(call.argument, request)}
        except MovedError as error:
            return {"moved": str(error)}
        except Exception as error:
            if (encoded := procedure.errors.encode(error)) is not None:
                return {"error": encoded}
            log.exception("A relayed request failed.")
            return {}

    async def _cancel_orphaned_calls(self) -> None:
        """Cancel the calls whose sender has stopped."""
        while True:
            await asyncio.sleep(self._runtime.limits.lease / 4)
            with suppress(StoreError):
                for sender in sorted({call.sender for call in self._running.values()}):
                    if await self.presence.has_stopped(sender):
                        for call in list(self._running.values()):
                            if call.sender == sender:
                                call.task.cancel()

    def _inbox(self, replica: str) -> Mailbox[_InboxMessage]:
        address = self._runtime.key("inbox", replica)
        return Mailbox(self._runtime, address, _InboxMessage, ttl=_MESSAGE_TTL, sealed=True)

    def _replies(self, call_id: str) -> Mailbox[Json]:
        return Mailbox(self._runtime, f"relay/{call_id}", Json, ttl=_MESSAGE_TTL, sealed=True)
