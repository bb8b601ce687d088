"""Live objects, which stay in the replica that made them. A call that names one runs there, wherever it lands.

live_object       one object: its turn, its thread, making and closing it
live_directory    the rows that say which replica holds each
live_call         one round of a call: finding its objects, taking their turns, creating more
live_relay        sending a request to the holder

This module has the objects that one replica holds, and decides where each call runs.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from .._cluster.relay import MovedError, OutcomeLostError, Relay
from .._operations import engine, machine
from .._operations.admission import Need
from .._operations.errors import CallAgain, HandleGoneError, OwnError, Refusal
from .._operations.record import Record
from .._operations.round import Round
from .._protocol.errors import ToolError, unavailable
from .._protocol.messages import Caller, Handler, Json
from .._runtime.backoff import OUTAGE_SECONDS, retry_store
from .._runtime.runtime import Runtime
from .._runtime.shares import Shares, current_holder
from .._store.base import StoreError
from .handle import Handle, Kind
from .handles import Handles
from .live_call import HeldElsewhere, LiveCall, made_in
from .live_directory import Directory
from .live_object import LiveObject
from .live_relay import CallRelay

T = TypeVar("T")

_LONGEST_LOOK = 1  # seconds, for a store that may be away
_LAST_CLOSES = 3  # seconds, after the calls that outlasted a shutdown have been cancelled

log = logging.getLogger("nonstick")


def _earlier_work(round: Round) -> Record | None:
    """The record that a call was to go on with when it was relayed, if that has finished steps."""
    record = round.operation.record
    if record is None or not record.has_effect or machine.is_forgotten(record, round.operation.now):
        return None
    return record


class LiveObjects:
    """`route` serves a request below the middleware."""

    def __init__(self, runtime: Runtime, route: Handler) -> None:
        relay = Relay(runtime)
        relay.presence.on_return.append(self._confirm_all)
        self.directory = Directory(runtime, relay)
        self._runtime = runtime
        self._presence = relay.presence
        self._calls = CallRelay(runtime, relay, route)
        self._shares = Shares(runtime.limits.replica_objects)
        self._held: dict[str, LiveObject] = {}  # until each has been closed
        self._unconfirmed: set[str] = set()  # the keys of those that may have been reported as lost
        self._lost_at_shutdown: dict[str, Kind] = {}  # the store says so only a moment after they are closed
        self._chores: set[asyncio.Task[Any]] = set()
        self._warned: set[str] = set()

    # Where a call runs

    async def execute(
        self, handles: Handles, named: Sequence[Handle[Any]], round: Round, body: engine.Body, needs: Sequence[Need]
    ) -> Json:
        """As `engine.execute`, on the replica that holds the call's objects. `named` are those among its arguments."""
        call = handles.live = LiveCall(self, handles, round)
        try:
            return await engine.execute(round, partial(call.in_turn, body), [partial(call.arrive, named), *needs])
        except HeldElsewhere as raised:
            elsewhere = raised
        if round.in_worker:  # a middleware has changed which objects the kept call names
            raise unavailable("held_elsewhere", "Another replica holds the live object that this call needs.")
        return await self._relay(round, elsewhere)

    async def _relay(self, round: Round, to: HeldElsewhere) -> Json:
        """The call is sent once. It starts afresh only to meet a lost object, or the record of what it has done."""
        if round.identity is not None:
            round.begin_acting()
        try:
            return await self._calls.call(to.holder, round.request, round.context)
        except MovedError as error:
            if await self.directory.is_lost(to.key):
                raise CallAgain from None
            raise unavailable("held_elsewhere", f"The {to.kind.name} could not be reached: {error}") from None
        except OutcomeLostError as error:
            cause = str(error)
        lost = False
        with suppress(StoreError):
            lost = await self.directory.is_lost(to.key)
        if lost and round.identity is not None:
            raise CallAgain
        fate = str(to.kind.lost()) if lost else f"The {to.kind.name} may still be there."
        if round.options.kind != "tool" or not round.options.effects:
            raise Refusal(None, f"The call got no reply: {cause} {fate}")
        doubt = f"The outcome of {round.options.name!r} is unknown, and it may have happened: {cause}"
        advice, details = "Find out before you call again.", {}
        if (record := _earlier_work(round)) is not None:
            details = round.replies(record).details()
            advice = f"Already carried out: {', '.join(map(repr, details['finished']))}. {advice}"
        raise Refusal("outcome_unknown", f"{doubt} {advice} {fate}", **details)

    def keys(self, handles: Sequence[Handle[Any]], kinds: Mapping[type, Kind], caller: Caller) -> dict[str, Kind]:
        """Those of the live objects among a call's handles, with their types."""
        live = [(kinds[each._model], each.id) for each in handles if each._model in kinds and kinds[each._model].live]
        return {self.directory.key(kind, caller, id): kind for kind, id in live}

    async def locate(self, named: dict[str, Kind], made: dict[str, Kind]) -> dict[str, LiveObject]:
        """The objects that a call names, and those that its earlier rounds made and that are not gone, by their keys.

        Raises `HeldElsewhere`, or an `OwnError` if the call can run nowhere.
        """
        here: dict[str, LiveObject] = {}
        away: list[HeldElsewhere] = []
        for key, kind in (made | named).items():
            try:
                await self._close_if_reported_lost(key)
                if (found := self._find(key)) is not None:
                    here[key] = found
                else:
                    away.append(HeldElsewhere(await self.directory.holder(kind, key), kind, key))
            except HandleGoneError:
                if key in named:
                    raise
        if not away:
            return here
        if not here and len({each.holder for each in away}) == 1:
            raise away[0]
        if any([await self.directory.is_lost(each.key) for each in away]):
            return await self.locate(named, made)
        names = " and ".join(sorted({kind.name for kind in (made | named).values()}))
        raise OwnError(
            f"This call names live objects ({names}) that are held by different replicas, so it can run on none.",
            "Use them in separate calls. An object that is created by a call which names another is held with that.",
        )

    async def is_elsewhere(
        self, handles: Sequence[Handle[Any]], kinds: Mapping[type, Kind], caller: Caller, record: Record
    ) -> bool:
        """Whether a call without its client is to be left to the worker of another replica, which is still there."""
        try:
            await self.locate(self.keys(handles, kinds, caller), made_in(record.changes.values(), kinds.values()))
        except HeldElsewhere as elsewhere:
            return not await self.directory.is_lost(elsewhere.key)
        except ToolError:
            pass  # any worker can tell it so
        return False

    async def _close_if_reported_lost(self, key: str) -> None:
        """A replica that wakes from a freeze finds calls waiting before it has heard what the others made of that."""
        if key in self._held and (key in self._unconfirmed or not self._presence.steady_for):
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(_LONGEST_LOOK):
                    if await self.directory.is_marked_lost(key) and key in self._held:
                        self._close_as_reported(self._held[key])

    def _find(self, key: str) -> LiveObject | None:
        """This needs no store, so an outage does not stop the calls that land on the holder."""
        if key in self._lost_at_shutdown:
            raise self._lost_at_shutdown[key].lost()
        if (found := self._held.get(key)) is not None and time.time() >= found.expires:
            self.close(found)
        if found is not None and found.closing is not None:
            raise found.gone()
        return found

    # What this replica holds

    def holds(self, value: object, but: LiveObject) -> bool:
        return any(each.value is value and each is not but for each in self._held.values())

    def add(self, new: LiveObject) -> None:
        most = self._runtime.limits.replica_objects
        if self._runtime.draining.is_set():
            raise OwnError(f"This replica is stopping, so it takes no new {new.kind.name}.", "Try again.")
        new.holder = current_holder.get()
        if not self._shares.take(new.holder):
            cause = f"This replica holds {most} live objects, as many as Limits(replica_objects=) allows."
            raise OwnError(cause, "Try again, which may reach another replica, or close one first.")
        self._held[new.key] = new

    def warn_of_doubt(self, tool: str, kind: Kind) -> None:
        """Once for each tool, and so long before a limit is met."""
        if tool not in self._warned:
            self._warned.add(tool)
            log.warning(
                "The tool %r has no steps, and calls something before it creates a live %s. If a limit refuses that, "
                "its operation is in doubt. Begin with ctx.create(%s, factory), or put its effects in steps.",
                tool,
                kind.name,
                kind.model.__name__,
            )

    def start_clock(self, held: LiveObject) -> None:
        held.expires = time.time() + held.kind.ttl
        held.timer = asyncio.get_running_loop().call_later(held.kind.ttl, self.close, held)

    def close(self, held: LiveObject, *, lost: bool = False) -> asyncio.Task[None]:
        """Give no call another turn. The task closes the object once no call has it, however often this is called."""
        if held.closing is None:
            held.lost, held.closing = lost, self.chore(self._close(held))
            held.closing.add_done_callback(lambda _: held.give_up())
            if held.timer is not None:
                held.timer.cancel()
            if held.key in self._held and not self._runtime.closed:
                held.forgetting = self._runtime.spawn(self._forget(held))
        return held.closing

    async def _forget(self, held: LiveObject) -> None:
        if held.reserving is not None:  # or the row could be written after its removal
            await asyncio.gather(held.reserving, return_exceptions=True)
        forget = self.directory.mark_lost if held.lost else self._runtime.store.delete
        await retry_store(partial(forget, held.key), OUTAGE_SECONDS)

    async def _close(self, held: LiveObject) -> None:
        try:
            await held.close()
        finally:
            if self._held.pop(held.key, None) is not None:
                self._shares.release(held.holder)

    def chore(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work that neither a request nor the closing of the runtime cancels."""
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    def _confirm_all(self) -> None:
        for held in self._held.values():
            if held.timer is not None and held.closing is None:
                self._unconfirmed.add(held.key)
                self._runtime.spawn(self._confirm(held), daemon=True)

    async def _confirm(self, held: LiveObject) -> None:
        if not await retry_store(partial(self.directory.confirm, held.key), OUTAGE_SECONDS):
            self._close_as_reported(held)
        self._unconfirmed.discard(held.key)

    def _close_as_reported(self, held: LiveObject) -> None:
        if held.closing is None:
            log.warning("A live %s was reported as lost while this replica was away. It is closed.", held.kind.name)
            self.close(held, lost=True)

    # Shutting down

    async def close_with_runtime(self) -> None:
        """Each object is closed as its last call ends. The runtime waits for that, or cancels the call in the end."""
        self._runtime.drain()
        self._lost_at_shutdown = {key: held.kind for key, held in self._held.items() if held.closing is None}
        if closing := [self.close(held, lost=True) for held in list(self._held.values())]:
            self._runtime.spawn(asyncio.wait(closing))
        await self._runtime.close()
        if self._chores:
            await asyncio.wait(self._chores, timeout=_LAST_CLOSES)
        for held in self._held.values():
            log.error(
                "A live %s was not closed: a call on it, or its own closing, did not end in time.", held.kind.name
            )
        for chore in self._chores:
            chore.cancel()
