"""Handles: short names for typed values that any replica can load.

The owner is part of a handle's store key, so someone else's handle is simply not there.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar, get_args
from weakref import WeakValueDictionary

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import core_schema

from .._protocol.errors import ToolError
from .._protocol.messages import Json
from .._store.base import ABSENT, KEEP, Row, StoreFullError, Write
from .changes import Changes
from .codec import Codec, codec_for
from .digest import random_id
from .journal import read_text
from .lease import Lease
from .owners import owner_of
from .record import Change, HandleGoneError, in_progress
from .run import Run
from .stored import pack, unpack
from .waiting import OUTAGE, Backoff, patiently

T = TypeVar("T")

_SEALED_BYTES = 2048

# Edits from one process queue here, so that only one of them at a time polls the store.
_turns: WeakValueDictionary[tuple[int, str], asyncio.Lock] = WeakValueDictionary()


@dataclass
class Kind:
    """A model declared with `@server.handle`."""

    model: type
    name: str
    ttl: float
    owner: str
    sealed: bool

    @cached_property
    def codec(self) -> Codec:
        return codec_for(self.model)

    @cached_property
    def prefix(self) -> str:
        return "".join(letter for letter in self.name.lower() if letter.isascii() and letter.isalnum())[:8] + "_"

    def unknown(self) -> HandleGoneError:
        message = f"No such {self.name}: the handle is unknown, has expired or is not yours. Create a new one."
        return HandleGoneError(message)


class Handle(Generic[T]):
    """A stored value. As a parameter it is a string on the wire, and is loaded before the handler runs."""

    __slots__ = ("_ahead", "_handles", "_key", "_latest", "_model", "_value", "id")

    _handles: "Handles"
    _key: str
    _value: T
    _latest: str | bytes  # as it was loaded

    def __init__(self, _model: type[T], _id: str) -> None:
        self.id = _id
        self._model = _model
        self._ahead: dict[int, Change] = {}  # edits of an earlier round, which `value` is not to show yet

    @property
    def value(self) -> T:
        """The value as this call last loaded or saved it. Only changes made in `edit()` are kept."""
        self._loaded()
        return self._value

    @asynccontextmanager
    async def edit(self) -> AsyncIterator[T]:
        """Change the current value while other edits wait. It is saved only if the block ends without an error."""
        async with self._loaded().edit(self) as value:
            yield value

    async def close(self) -> None:
        """Delete the value when this call succeeds. Until then a replay of the call can still load it."""
        self._loaded().close(self)

    def __str__(self) -> str:
        return self.id

    def __repr__(self) -> str:
        return f"Handle[{self._model.__name__}]"

    def _canonical(self) -> str:
        return self.id

    def _loaded(self) -> "Handles":
        if not hasattr(self, "_handles"):
            raise RuntimeError(f"This handle is only a name. Load it: await ctx.load({self._model.__name__}, id).")
        return self._handles

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, _: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        (model,) = get_args(source)

        def named(id: str, info: core_schema.ValidationInfo) -> Handle[Any]:
            handle = Handle[Any](model, id)
            if info.context is not None:
                info.context.append(handle)
            return handle

        text = core_schema.with_info_after_validator_function(named, core_schema.str_schema())
        return core_schema.json_or_python_schema(
            text,
            core_schema.union_schema([core_schema.is_instance_schema(cls), text]),
            serialization=core_schema.to_string_ser_schema(),
            metadata={"handle": model.__name__},
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: core_schema.CoreSchema, _: GetJsonSchemaHandler) -> Json:
        return {
            "type": "string",
            "description": f"A {schema['metadata']['handle']} handle, as an earlier call gave it.",
        }


class Handles:
    """The handles of one round."""

    def __init__(self, run: Run, kinds: dict[type, Kind]) -> None:
        self._run = run
        self._state = run.state
        self._kinds = kinds
        self._changes = Changes(run)

    def _kind(self, model: type) -> Kind:
        if model not in self._kinds:
            raise TypeError(f"{model.__name__} is not a handle type. Declare it with @server.handle(ttl=...).")
        return self._kinds[model]

    def _scope(self, kind: Kind, *id: str) -> str:
        return self._state.key("handle", kind.name, owner_of(kind.owner, self._run.request.caller), *id)

    async def load(self, handle: Handle[T], *, argument: bool = False) -> None:
        kind = self._kind(handle._model)
        handle._key = self._scope(kind, handle.id)
        text: str | bytes | None = None
        if kind.sealed and handle.id.startswith(kind.prefix):
            text = (await self._state.sealer()).open(handle.id.removeprefix(kind.prefix), self._scope(kind), str)
            lifetime = kind.ttl
        elif not kind.sealed and (row := await self._state.store.get(handle._key)) is not None:
            revision, text = unpack(row.value)
            lifetime = row.ttl or 0
            handle._ahead = self._changes.ahead(f"edit {handle._key}", revision)
            if argument:
                self._run.revisions[handle._key] = revision
        if text is None:
            raise kind.unknown()
        self._run.outlive(lifetime)
        handle._latest = text
        if handle._ahead:
            text = await read_text(self._state.store, handle._ahead[min(handle._ahead)])
        handle._value, handle._handles = kind.codec.load(text), self

    async def create(self, value: T) -> Handle[T]:
        run, kind = self._run, self._kind(type(value))
        text, value = self._dump(kind, value)
        handle = Handle(type(value), kind.prefix + random_id())
        if kind.sealed:
            handle.id = kind.prefix + (await run.guard(self._state.sealer())).seal(text, self._scope(kind), kind.ttl)
        else:
            slot, earlier = await self._changes.recall(f"create {kind.name}")
            if earlier is not None:
                made = Handle(type(value), await self._changes.text(earlier))
                try:
                    await run.guard(self.load(made))
                    return made
                except HandleGoneError:
                    if run.operation.record.finished():  # otherwise nothing depends on it, so it is made again
                        raise
            handle._key, most = self._scope(kind, handle.id), self._state.limits.handles
            write = Write(handle._key, ABSENT, pack(0, text), kind.ttl, tag=self._scope(kind), limit=most)
            try:
                if not await self._changes.commit(write, slot, handle.id):
                    await run.halter.halt(in_progress(run.operation.id))
            except StoreFullError:
                message = f"You have {most} live {kind.name} handles, the limit. Close one, or wait until one expires."
                raise ToolError(message) from None
        handle._value, handle._handles = value, self
        return handle

    @asynccontextmanager
    async def edit(self, handle: Handle[T]) -> AsyncIterator[T]:
        run, kind = self._run, self._stored_kind(handle)
        slot, earlier = await self._changes.recall(f"edit {handle._key}")
        if earlier is not None:
            # The block runs on what it first saw, and its changes are dropped.
            yield kind.codec.load(await self._changes.text(earlier))
            if earlier.revision is not None and earlier.revision in handle._ahead:
                following = handle._ahead.get(earlier.revision + 1)
                handle._value = kind.codec.load(await self._changes.text(following) if following else handle._latest)
            return
        turn = _turns.setdefault((id(self._state), handle._key), asyncio.Lock())
        try:
            async with asyncio.timeout(self._state.limits.wait):
                await turn.acquire()
        except TimeoutError:
            raise _busy(kind) from None
        try:
            row, lease = await run.guard(self._hold(kind, handle._key))
            committed = False
            try:
                revision, before = unpack(row.value)
                value = kind.codec.load(before)
                yield value
                text, saved = self._dump(kind, value)
                write = await lease.final(pack(revision + 1, text), KEEP, self._scope(kind))
                committed = await self._changes.commit(write, slot, before.decode(), revision)
                if not committed:
                    raise ToolError(f"The {kind.name} expired, or was changed elsewhere, during this edit. Try again.")
            finally:
                if not committed:
                    self._let_go(kind, lease, row)
        finally:
            turn.release()
        handle._value, handle._ahead = saved, {}
        if handle._key in run.revisions:
            run.revisions[handle._key] = revision + 1

    def close(self, handle: Handle[Any]) -> None:
        self._stored_kind(handle)
        if self._run.in_step:  # a replay skips the step, so the record has to remember
            self._run.operation.record.closing.append(handle._key)
        self._run.closing.add(handle._key)

    def _stored_kind(self, handle: Handle[Any]) -> Kind:
        kind = self._kind(handle._model)
        if kind.sealed:
            raise TypeError(f"A sealed {kind.name} cannot be edited or closed. Create a new one, or drop sealed=True.")
        return kind

    def _dump(self, kind: Kind, value: T) -> tuple[str, T]:
        text, value = kind.codec.dump(value)
        most = _SEALED_BYTES if kind.sealed else self._state.limits.handle_bytes
        if len(text.encode()) > most:
            raise ToolError(f"The {kind.name} would be larger than its limit of {most} bytes, so it was not saved.")
        return text, value

    async def _hold(self, kind: Kind, key: str) -> tuple[Row, Lease]:
        backoff = Backoff(self._state.limits.wait)
        while (row := await self._state.store.get(key)) is not None:
            lease = Lease(self._state, key, row.version)
            try:
                if row.lease <= 0 and await lease.write(row.value, KEEP, self._scope(kind), hold=True):
                    return row, lease
            except BaseException:
                self._let_go(kind, lease, row)
                raise
            if not await backoff.pause():
                raise _busy(kind)
        raise kind.unknown()

    def _let_go(self, kind: Kind, lease: Lease, row: Row) -> None:
        """Release an edit unsaved. If its commit is still in flight, whichever write comes second is refused."""
        self._state.spawn(patiently(lambda: lease.write(row.value, KEEP, self._scope(kind), hold=False), OUTAGE))


def _busy(kind: Kind) -> ToolError:
    return ToolError(f"The {kind.name} is held by another edit that has not finished. Try again shortly.")
