"""The live objects of one round of a call: finding them, taking their turns, creating more, and letting go."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from .._operations import endings
from .._operations.engine import Body
from .._operations.errors import HandleGoneError, OwnError
from .._operations.events import HandleChanged
from .._operations.record import BODY, HandleChange
from .._operations.round import Round
from .._protocol.messages import Json
from .._store.base import StoreFullError
from .._store.rows import Write
from .._values.digest import random_id
from .changes import ChangePoint
from .handle import Handle, Kind
from .handles import Handles
from .live_object import LiveObject

if TYPE_CHECKING:
    from .live import LiveObjects

# The operation goes on after these, and its replay needs what it has created.
_PAUSES = (endings.NeedsInput, endings.Waiting, endings.Detached, endings.Deferred)
_FAILURES = (endings.Raised, endings.Crashed, endings.Cancelled, endings.Undone)


class HeldElsewhere(Exception):
    """Another replica holds the call's objects. This is raised before the operation is claimed."""

    def __init__(self, holder: str, kind: Kind, key: str) -> None:
        self.holder = holder
        self.kind = kind
        self.key = key


def made_in(changes: Collection[HandleChange], kinds: Collection[Kind]) -> dict[str, Kind]:
    """The live objects that an operation's earlier rounds have created, by their keys."""
    by_change = {_creation(kind): kind for kind in kinds if kind.live}
    return {each.made.id: by_change[each.made.name] for each in changes if each.made.name in by_change}


def _creation(kind: Kind) -> str:
    return f"create live {kind.name}"


class LiveCall:
    def __init__(self, live: "LiveObjects", handles: Handles, round: Round) -> None:
        self._live = live
        self._handles = handles
        self._round = round
        self._named: dict[str, Kind] = {}  # among its arguments
        self._objects: dict[str, LiveObject] = {}  # those, and the ones that this or an earlier round created
        self._created: list[LiveObject] = []  # what `create` has given the handler
        self._turns: list[LiveObject] = []
        self._over = False
        self._harmless: OwnError | None = None  # from `create`. It leaves no doubt, unless the handler has acted
        round.may_miss_token = True  # so that it notes what a handler has done before it may be refused an object

    async def arrive(self, arguments: Sequence[Handle[Any]]) -> None:
        """Find the objects. The operation's record has been read by now, and a repeat has had its reply."""
        round, kinds = self._round, self._handles.kinds
        self._named = self._live.keys(arguments, kinds, round.request.caller)
        self._objects = await self._live.locate(self._named, made_in(round.recorded_changes.values(), kinds.values()))

    def load(self, kind: Kind, handle: Handle[Any]) -> None:
        if (key := self._key(kind, handle.id)) not in self._objects:
            raise TypeError(
                f"ctx.load cannot reach a live {kind.name}, which another replica may hold. "
                f"Declare a parameter of the type Handle[{kind.model.__name__}], so that the call is sent there. "
                "If this call has created it, do that in the handler itself, and not in a step."
            )
        handle._key, handle._value, handle._handles = key, self._objects[key].value, self._handles
        self._round.outlive(kind.ttl)

    def _key(self, kind: Kind, id: str) -> str:
        return self._live.directory.key(kind, self._round.request.caller, id)

    # Turns

    async def in_turn(self, body: Body) -> Json:
        if self._objects:
            round = self._round
            round.on_finish = self._finish
            withdrawn, round.withdraw_body = round.withdraw_body, True  # whatever ends the wait, nothing has been done
            with round.activity.excused():
                await self._take_turns()
            round.withdraw_body = withdrawn
        try:
            return await body()
        except OwnError as error:
            if error is self._harmless and not self._round.may_have_acted:  # it may have caught it, and gone on
                self._round.withdraw_body = True
            raise

    async def _take_turns(self) -> None:
        """In the order of their keys, so that two calls never wait for each other. A worker has no client to tire."""
        round = self._round
        if round.thread is not None:  # one of the shared ones, which this call will not use
            round.thread.release()
            round.thread = None
        try:
            async with asyncio.timeout(None if round.in_worker else round.runtime.limits.wait):
                for _, held in sorted(self._objects.items()):
                    await held.turn.acquire()
                    self._turns.append(held)
        except TimeoutError:
            waited = f"{round.runtime.limits.wait:g} s, set by Limits(wait=)"
            cause = f"The {held.kind.name} is still busy with another call after {waited}."
            raise OwnError(cause, "Try again shortly.") from None
        for held in self._turns:
            if held.closing is not None:
                if held.key in self._named:
                    raise held.gone()
                del self._objects[held.key]
        self._choose_thread()

    def _choose_thread(self) -> None:
        bound = [held for held in self._turns if held.made_on_thread]
        self._round.threads = (bound or self._turns)[0].threads

    async def _finish(self, ending: endings.Ending | None) -> None:
        """The reply waits for what this closes, so that a client who is told of it finds it done."""
        self._over = True
        closed = self._to_close(ending)
        for held in closed:
            self._live.close(held)
        if self._round.halter.busy or any(held.threads.in_use for held in self._turns):
            self._live.chore(self._let_go_when_idle())
        else:
            self._let_go()
            await self._wait_until_closed(closed)

    async def _let_go_when_idle(self) -> None:
        """A thread cannot be interrupted, so it keeps the turn after its call was cancelled or timed out."""
        await self._round.halter.wait_for_work()
        for held in self._turns:
            await held.threads.wait_until_unused()
        self._let_go()

    def _let_go(self) -> None:
        while self._turns:
            self._turns.pop().turn.release()

    def _to_close(self, ending: endings.Ending | None) -> list[LiveObject]:
        """On success, what the handler has closed. After a failure, what it has created and no replay can need."""
        round, record = self._round, self._round.record
        if isinstance(ending, endings.Returned):
            keys = round.closing.union(record.closing if record else ())
            return [held for key, held in self._objects.items() if key in keys]
        if isinstance(ending, _PAUSES):
            return []
        if record is None:
            return self._created
        has_steps = record.has_effect or any(slot != BODY for slot in record.doubts)
        if isinstance(ending, _FAILURES) and not has_steps:
            return self._created
        return []

    async def _wait_until_closed(self, objects: Sequence[LiveObject]) -> None:
        tasks = [task for held in objects for task in (held.closing, held.forgetting) if task is not None]
        if tasks:
            await asyncio.wait(tasks, timeout=self._round.runtime.limits.lease)

    # Creating

    async def create(self, kind: Kind, value: Any = None, *, factory: Callable[[], Any] | None = None) -> Handle[Any]:
        self._over |= self._round.halter.stopping and not self._round.halter.busy  # for a task that it left behind
        self._round.on_finish = self._finish
        id = kind.prefix + random_id()
        new = LiveObject(kind, "", value)
        if value is not None and self._live.holds(value, but=new):
            raise _held_already(kind)
        try:
            new.key = self._key(kind, id)
            point = await self._handles.changes.reach(_creation(kind))
            if (earlier := await self._made_earlier(kind, point)) is None:
                await self._hold(new, id, point, factory)
        except BaseException as error:
            self._live.close(new)
            if isinstance(error, Exception):
                with self._round.activity.excused():
                    await self._wait_until_closed([new])
            raise
        if earlier is not None:
            id = earlier
            self._live.close(new)
            with self._round.activity.excused():
                await self._wait_until_closed([new])
        handle = Handle[Any](kind.model, id)
        self.load(kind, handle)
        self._created.append(self._objects[handle._key])
        return handle

    async def _made_earlier(self, kind: Kind, point: ChangePoint | None) -> str | None:
        """The id of what an earlier round made here. Only a call that starts over with nothing done gets a new one."""
        if point is None or point.earlier is None:
            return None
        round, made = self._round, point.earlier.made
        id = msgspec.json.decode(await self._handles.changes.text(point.earlier), type=str)
        held = self._objects.get(self._key(kind, id))
        if point.for_other_arguments:
            if round.held.has_effect:
                await round.halter.halt(endings.Diverged(f"it made a live {kind.name} for other arguments"))
            if held is not None and held.key not in self._named:
                self._live.close(held)
            return None
        if held is not None:
            return id
        continues = made.outcome == str(round.held.attempt) and (round.ticket is not None or round.in_worker)
        if continues or round.held.has_effect:
            round.expect_tokens()  # what led here came before a question, a wait or a step, to be replayed
            self._harmless = kind.unknown()
            try:
                await round.guard(self._live.directory.holder(kind, made.id))
            except HandleGoneError as error:
                self._harmless = error
            raise self._harmless
        return None

    async def _hold(
        self, new: LiveObject, id: str, point: ChangePoint | None, factory: Callable[[], Any] | None
    ) -> None:
        round, kind = self._round, new.kind
        if round.may_have_acted:
            self._live.warn_of_doubt(round.options.name, kind)
        try:
            write = await self._reserve(new)
        except OwnError as error:
            if not round.options.stepped:
                self._harmless = error
            raise
        if factory is not None and new.closing is None:
            await asyncio.shield(new.start_making(partial(self._make, new, factory), partial(self._live.close, new)))
        if new.closing is not None:
            raise new.gone()
        attempt = round.record.attempt if round.record else 0
        event = HandleChanged(id=new.key, name=_creation(kind), outcome=str(attempt), value=msgspec.json.encode(id))
        self._live.start_clock(new)
        if not await self._handles.changes.commit(write, point, event) or new.closing is not None:
            raise kind.lost()
        self._objects[new.key] = new
        if not self._over:
            await new.turn.acquire()
            self._turns.append(new)
            self._choose_thread()

    async def _reserve(self, new: LiveObject) -> Write:
        self._live.add(new)
        new.reserving = self._live.chore(self._live.directory.reserve(new.kind, new.key))
        try:
            write: Write = await self._round.guard(asyncio.shield(new.reserving))
        except StoreFullError:
            raise _too_many(new.kind, self._round.runtime.limits.live_objects) from None
        return write

    async def _make(self, new: LiveObject, factory: Callable[[], Any]) -> None:
        await new.make(factory)
        if self._live.holds(new.value, but=new) and new.value is not None:
            new.value = None
            raise _held_already(new.kind)
        if not isinstance(new.value, new.kind.model):
            raise TypeError(f"The factory of a {new.kind.name} returned a {type(new.value).__name__}.")


def _held_already(kind: Kind) -> ValueError:
    return ValueError(
        f"This {kind.name} has a handle already, and is closed with that. Make a new one for each handle."
    )


def _too_many(kind: Kind, most: int) -> OwnError:
    cause = f"You have {most} live {kind.name} objects, as many as Limits(live_objects=) allows."
    return OwnError(cause, "Close one, or wait until one expires.")
