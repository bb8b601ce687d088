"""Handles: short names for typed values that any replica can load.

The owner is part of a handle's store key, so someone else's handle is simply not there.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import msgspec

from .._cluster.lease import Lease
from .._operations import endings
from .._operations.errors import HandleGoneError, OwnError
from .._operations.events import HandleChanged
from .._operations.round import Round
from .._runtime.backoff import OUTAGE_SECONDS, Backoff, retry_store
from .._store.base import StoreFullError
from .._store.rows import ABSENT, KEEP, Row, Write
from .._values.digest import digest_of, random_id
from .._values.owners import owner_of
from .._values.revisions import pack, unpack
from .changes import ChangePoint, Changes
from .differences import difference
from .handle import Handle, Kind
from .unknown import UnknownFields

if TYPE_CHECKING:
    from .live_call import LiveCall

T = TypeVar("T")

_SEALED_BYTES = 2048

# Edits from one process queue here, so that only one of them at a time polls the store.
_edit_locks: WeakValueDictionary[tuple[int, str], asyncio.Lock] = WeakValueDictionary()


@dataclass(slots=True)
class _HeldRow:
    """A handle's row while an edit holds it."""

    revision: int
    text: bytes
    lease: Lease
    saved: bool = False


class Handles:
    """Loads, creates, edits and closes handles for one round of a call."""

    def __init__(self, round: Round, kinds: dict[type, Kind]) -> None:
        self._round = round
        self._runtime = round.runtime
        self.kinds = kinds
        self.changes = Changes(round)
        self.live: LiveCall | None = None  # on a server that has live types

    def _kind(self, model: type) -> Kind:
        if model not in self.kinds:
            raise TypeError(f"{model.__name__} is not a handle type. Declare it with @server.handle(ttl=...).")
        return self.kinds[model]

    def _live_kind(self, value: object) -> Kind | None:
        """A live object may be of a subclass, since nothing has to rebuild it."""
        if isinstance(value, type) and value in self.kinds:
            raise TypeError(f"ctx.create was given the class {value.__name__} alone. Pass an object, or add a factory.")
        nearest = next((self.kinds[base] for base in type(value).__mro__ if base in self.kinds), None)
        return nearest if nearest is not None and nearest.live else None

    def _scope(self, kind: Kind, *id: str) -> str:
        return self._runtime.key("handle", kind.name, owner_of(kind.owner, self._round.request.caller), *id)

    def _live(self, kind: Kind) -> "LiveCall":
        if self.live is None:
            raise TypeError(
                f"A live {kind.name} is only for a tool, resource or prompt, and its type must be declared before the "
                "server starts."
            )
        return self.live

    async def load(self, handle: Handle[T], *, argument: bool = False) -> None:
        kind = self._kind(handle._model)
        if kind.live:
            self._live(kind).load(kind, handle)
            return
        handle._key = self._scope(kind, handle.id)
        text: bytes | None = None
        lifetime = 0.0
        if kind.sealed and handle.id.startswith(kind.prefix):
            opened = (await self._runtime.sealer()).open(handle.id.removeprefix(kind.prefix), self._scope(kind), str)
            text = None if opened is None else opened.encode()
            lifetime = kind.ttl
        elif not kind.sealed and (row := await self._runtime.store.get(handle._key)) is not None:
            revision, text = unpack(row.value)
            lifetime = row.ttl or 0
            handle._ahead = self.changes.ahead(f"edit {handle._key}", revision)
            if argument:
                self._round.revisions[handle._key] = revision
        if argument and (pinned := self._round.pinned.get(handle._key)) is not None:
            text, handle._ahead, handle._pinned = await self._round.operation.require(pinned), {}, True
        if text is None:
            raise kind.unknown()
        self._round.outlive(lifetime)
        handle._latest = text
        if handle._ahead:
            text = await self._round.operation.require(handle._ahead[min(handle._ahead)].value)
        if argument and not kind.sealed:
            self._round.given[handle._key] = text
        handle._value, handle._handles = kind.codec.load(text), self

    async def create_with(self, model: type[T], factory: Callable[[], Any]) -> Handle[T]:
        if not isinstance(model, type) or not callable(factory):
            raise TypeError("Pass the class and then a function that makes one, as in ctx.create(Browser, launch).")
        kind = self._kind(model)
        if not kind.live:
            raise TypeError(f"Only a live type takes a factory. Pass the {kind.name} itself: ctx.create(value).")
        return await self._live(kind).create(kind, factory=factory)

    async def create(self, value: T) -> Handle[T]:
        if (kind := self._live_kind(value)) is not None:
            return await self._live(kind).create(kind, value)
        round, kind = self._round, self._kind(type(value))
        text, value = self._dump(kind, value)
        handle = Handle(type(value), kind.prefix + random_id())
        if kind.sealed:
            sealer = await round.guard(self._runtime.sealer())
            handle.id = kind.prefix + sealer.seal(text.decode(), self._scope(kind), kind.ttl)
        else:
            point = await self.changes.reach(f"create {kind.name}")
            if point is not None and (made := await self._made_earlier(point, type(value), text)):
                return made
            handle._key, most = self._scope(kind, handle.id), self._runtime.limits.handles
            write = Write(handle._key, ABSENT, pack(0, text), kind.ttl, tag=self._scope(kind), limit=most)
            id = msgspec.json.encode(handle.id)
            event = HandleChanged(id=handle._key, name=f"create {kind.name}", outcome=digest_of(text), value=id)
            try:
                if not await self.changes.commit(write, point, event):
                    await round.halter.halt(endings.Superseded())
            except StoreFullError:
                cause = f"You have {most} live {kind.name} handles, the limit that Limits(handles=) sets."
                raise OwnError(f"{cause} Close one, or wait until one expires.") from None
        handle._value, handle._handles = value, self
        return handle

    async def _made_earlier(self, point: ChangePoint, model: type[T], text: bytes) -> Handle[T] | None:
        """The handle that an earlier round made here. Until a step depends on it, it can be made afresh instead."""
        if point.earlier is None:
            return None
        needed = self._round.held.has_effect
        if point.for_other_arguments and point.earlier.made.outcome != digest_of(text):
            if needed:
                await self._round.halter.halt(endings.Diverged("it made a handle for other arguments"))
            return None
        made = Handle(model, msgspec.json.decode(await self.changes.text(point.earlier)))
        try:
            await self._round.guard(self.load(made))
        except HandleGoneError:
            if needed:
                raise
            return None
        return made

    @asynccontextmanager
    async def edit(self, handle: Handle[T]) -> AsyncIterator[T]:
        kind = self._stored_kind(handle)
        if kind.live:
            raise TypeError(
                f"A live {kind.name} has no stored value to edit. Calls take turns already: use handle.value."
            )
        point = await self.changes.reach(f"edit {handle._key}")
        if point is None or point.earlier is None:
            async with self._locked_row(kind, handle) as held:
                value = kind.codec.load(held.text)
                unknown = UnknownFields(kind.codec, value, held.text)
                yield value
                await self._save(handle, point, held, held.text, value, unknown)
            return
        # The block runs on what it first saw, and its changes are dropped.
        before = await self.changes.text(point.earlier)
        value = kind.codec.load(before)
        unknown = UnknownFields(kind.codec, value, before)
        yield value
        if point.for_other_arguments and digest_of(kind.codec.text(value)) != point.earlier.made.outcome:
            await self._redo(handle, point, before, value, unknown)
        elif handle._pinned:
            handle._value = value
        elif (revision := point.earlier.made.revision) is not None and revision in handle._ahead:
            following = handle._ahead.get(revision + 1)
            after = await self.changes.text(following) if following else handle._latest
            handle._value = kind.codec.load(after)

    async def _redo(
        self, handle: Handle[T], point: ChangePoint, before: bytes, value: T, unknown: UnknownFields
    ) -> None:
        """Replace an earlier attempt's edit, which other arguments have changed. Halt if another edit has followed."""
        assert point.earlier is not None
        kind = self._stored_kind(handle)
        async with self._locked_row(kind, handle) as held:
            if held.revision - 1 != point.earlier.made.revision:
                cause = f"it has edited the {kind.name} for other arguments, and other edits have followed"
                await self._round.halter.halt(endings.Diverged(cause))
            await self._save(handle, point, held, before, value, unknown)

    @asynccontextmanager
    async def _locked_row(self, kind: Kind, handle: Handle[Any]) -> AsyncIterator[_HeldRow]:
        """Hold a handle's row during the block, first against this process's edits, then against other replicas'."""
        lock = _edit_locks.setdefault((id(self._runtime), handle._key), asyncio.Lock())
        try:
            async with asyncio.timeout(self._runtime.limits.wait):
                await self._round.guard(lock.acquire())
        except TimeoutError:
            raise _busy(kind, self._runtime.limits.wait) from None
        try:
            row, lease = await self._round.guard(self._acquire(kind, handle._key))
            held = _HeldRow(*unpack(row.value), lease)
            try:
                yield held
            finally:
                if not held.saved:
                    self._release(kind, lease, row)
        finally:
            lock.release()

    async def _save(
        self,
        handle: Handle[T],
        point: ChangePoint | None,
        held: _HeldRow,
        before: bytes,
        value: T,
        unknown: UnknownFields,
    ) -> None:
        kind = self._stored_kind(handle)
        text, saved = self._dump(kind, value)
        whole = unknown.restore(value, text)
        event = HandleChanged(
            id=f"{handle._key}@{held.revision}",
            name=f"edit {handle._key}",
            revision=held.revision,
            before=digest_of(before),
            outcome=digest_of(text),
            difference=difference(before, whole),
            value=before,
        )
        write = await held.lease.final(pack(held.revision + 1, whole), KEEP, self._scope(kind))
        held.saved = await self.changes.commit(write, point, event)
        if not held.saved:
            raise OwnError(f"The {kind.name} expired, or was changed elsewhere, during this edit.", "Try again.")
        handle._value, handle._ahead = saved, {}
        if self._round.in_step:
            self._round.steps.note_edit(handle._key)
        if handle._key in self._round.revisions:
            self._round.revisions[handle._key] = held.revision + 1

    def close(self, handle: Handle[Any]) -> None:
        self._stored_kind(handle)
        self._round.steps.close_later(handle._key)
        self._round.closing.add(handle._key)

    def _stored_kind(self, handle: Handle[Any]) -> Kind:
        kind = self._kind(handle._model)
        if kind.sealed:
            raise TypeError(f"A sealed {kind.name} cannot be edited or closed. Create a new one, or drop sealed=True.")
        return kind

    def _dump(self, kind: Kind, value: T) -> tuple[bytes, T]:
        text, value = kind.codec.dump(value)
        most = _SEALED_BYTES if kind.sealed else self._runtime.limits.handle_bytes
        if len(text) > most:
            setting = "fixed for sealed handles" if kind.sealed else "set by Limits(handle_bytes=)"
            limit = f"its limit of {most} bytes, {setting}"
            raise OwnError(f"The {kind.name} would be larger than {limit}, so it was not saved.")
        return text, value

    async def _acquire(self, kind: Kind, key: str) -> tuple[Row, Lease]:
        backoff = Backoff(self._runtime.limits.wait)
        while (row := await self._runtime.store.get(key)) is not None:
            lease = Lease(self._runtime, key, row.version)
            try:
                if row.lease <= 0 and await lease.write(row.value, KEEP, self._scope(kind), hold=True):
                    return row, lease
            except BaseException:
                self._release(kind, lease, row)
                raise
            if not await backoff.pause():
                raise _busy(kind, self._runtime.limits.wait)
        raise kind.unknown()

    def _release(self, kind: Kind, lease: Lease, row: Row) -> None:
        """Release an edit unsaved. If its commit is still in flight, whichever write comes second is refused."""
        self._runtime.spawn(
            retry_store(lambda: lease.write(row.value, KEEP, self._scope(kind), hold=False), OUTAGE_SECONDS)
        )


def _busy(kind: Kind, wait: float) -> OwnError:
    cause = f"The {kind.name} is held by another edit that has not finished in {wait:g} s, set by Limits(wait=)."
    return OwnError(cause, "Try again shortly.")
