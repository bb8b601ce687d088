"""Objects that cannot be stored, such as a child process. Each is held by one replica, and can be called from any.

A row names the holder, who renews a lease on it. The other replicas relay their calls to the holder.

Every lease lapses while the store is away. So the row outlasts its lease, and goes on counting towards the limit, until
a replica that has been reaching the store for long enough finds it still lapsed and deletes it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, Protocol, TypeVar

import msgspec

from .._protocol.messages import Json, Request
from .._runtime.backoff import OUTAGE_SECONDS, Backoff, retry_store
from .._runtime.runtime import Runtime
from .._store.base import StoreError, StoreFullError
from .._store.rows import ABSENT, Row, Write
from .._values.single_flight import SingleFlight
from .lease import Lease
from .relay import ErrorCodec, MovedError, Procedure, Relay

_ROW_TTL = 24 * 3600  # from the last renewal
_MOST_LAPSED = 1000  # rows that are looked at to make room for one more

log = logging.getLogger("nonstick")


class Holdable(Protocol):
    @property
    def idle(self) -> float:
        """For how many seconds it has not been in use."""

    async def aclose(self) -> None: ...


T = TypeVar("T", bound=Holdable)


class NotHeldError(Exception):
    """No replica holds the object: it never existed, was released, or was lost with its replica."""


class TooManyHeldError(Exception):
    """The replicas together hold as many objects of this kind as they may."""


@dataclass(slots=True, eq=False)
class _Holding(Generic[T]):
    value: T
    lease: Lease
    expiry: asyncio.Task[None] = field(init=False)


class HeldObjects(Generic[T]):
    """The objects of one kind, by their keys in the store. Every replica makes one of these with the same `kind`.

    Args:
        kind: Tells these objects from others, in the store and on the relay. It is a `Runtime.key`.
        serve: Runs a call on the holder. It is given the key, the object, the call's argument and its request.
        errors: How the errors of `serve` reach another replica.
        idle_timeout: An object that has been idle for so many seconds is released.
        limit: How many objects all replicas together may hold.
    """

    def __init__(
        self,
        runtime: Runtime,
        relay: Relay,
        kind: str,
        serve: Callable[[str, T, Json, Request], Awaitable[Json]],
        errors: ErrorCodec,
        *,
        idle_timeout: float,
        limit: int | None = None,
    ) -> None:
        self._runtime = runtime
        self._relay = relay
        self._kind = kind
        self._serve = serve
        self._idle_timeout = idle_timeout
        self._limit = limit
        self._held: dict[str, _Holding[T]] = {}
        self._unclosed: set[_Holding[T]] = set()  # also those that are being released
        self._has_peers = False  # whether a call has been relayed, from here or to here
        self._lookups = SingleFlight[str]()
        self._procedure = Procedure(kind, self._serve_relayed, errors)
        relay.register(self._procedure)

    def __len__(self) -> int:
        """How many this replica holds."""
        return len(self._held)

    def get(self, key: str) -> T | None:
        """The object, if this replica holds it."""
        holding = self._held.get(key)
        return None if holding is None else holding.value

    def local(self) -> dict[str, T]:
        """The objects that this replica holds, by key."""
        return {key: holding.value for key, holding in self._held.items()}

    def set_bounds(self, *, idle_timeout: float, limit: int | None) -> None:
        """Change what it was made with. The objects that are held stay, even if they are more than `limit`."""
        self._idle_timeout, self._limit = idle_timeout, limit

    async def exists(self, key: str) -> bool:
        """Whether any replica holds the object. Just after an outage, one that does may not yet have said so."""
        if key in self._held:
            return True
        row = await self._runtime.store.get(key)
        return row is not None and row.lease > 0

    async def call(self, key: str, argument: Json, request: Request, *, make: Callable[[], T] | None = None) -> Json:
        """Run `serve` on the replica that holds the object. A call that may have begun is never sent again.

        If no replica holds it, this one does from now on, and gets it from `make`. Without `make`, that raises
        `NotHeldError`. See also the errors of `claim` and of `Relay.call`.
        """
        backoff = Backoff(2 * self._runtime.limits.lease)  # in which the row of a holder that has died lapses
        while True:
            holder = await self._lookups.join(key, lambda: self._find_holder(key, make))
            try:
                if holder == self._relay.id:
                    return await self._serve_here(key, argument, request)
                self._has_peers = True
                return await self._relay.call(holder, self._procedure, {"key": key, "argument": argument}, request)
            except MovedError:
                if not await backoff.pause():
                    raise

    async def claim(self, key: str, make: Callable[[], T]) -> bool:
        """Become the holder of what `make` gives. False if the key has a holder. Raises `TooManyHeldError`."""
        await self._relay.join()
        try:
            lease = await self._insert_row(key)
        except StoreFullError:
            raise TooManyHeldError from None
        if lease is None:
            return False
        lease.on_loss = lambda: self._runtime.spawn(self._regain(key), daemon=True)
        if (holding := self._held.get(key)) is not None:  # its row was gone, and nobody else has made one
            holding.lease.drop()
            holding.lease = lease
            return True
        try:
            holding = self._held[key] = _Holding(make(), lease)
        except BaseException:
            self._runtime.spawn(self._delete_row(lease))
            raise
        self._unclosed.add(holding)
        holding.expiry = self._runtime.spawn(self._expire_when_idle(key, holding), daemon=True)
        return True

    def release(self, key: str) -> asyncio.Task[None]:
        """Stop serving an object that this replica holds. The task closes it, and only then frees its key."""
        holding = self._held.pop(key)
        holding.expiry.cancel()

        async def close() -> None:
            try:
                await holding.value.aclose()
                self._unclosed.discard(holding)
            finally:
                await self._delete_row(holding.lease)

        return self._runtime.spawn(close())

    async def aclose(self) -> None:
        """Close the objects that are left. Call this after the runtime has closed, which frees their keys."""
        self._relay.unregister(self._procedure)
        left, self._unclosed = self._unclosed, set()
        await asyncio.gather(*(holding.value.aclose() for holding in left))

    async def _insert_row(self, key: str) -> Lease | None:
        """None if there is one already. Raises `StoreFullError`."""
        store, holder = self._runtime.store, msgspec.json.encode(self._relay.id)
        # Until the lease is taken it has the short life of one, in case the reply to this write is lost.
        seconds = self._runtime.limits.lease
        insert = Write(key, ABSENT, holder, seconds, seconds, self._kind, self._limit)
        try:
            inserted = await store.write(insert)
        except StoreFullError:
            await asyncio.gather(*map(self._live_row, await store.scan(self._kind, _MOST_LAPSED)))
            inserted = await store.write(insert)
        lease = Lease(self._runtime, key, insert.version)
        if inserted and await lease.write(holder, _ROW_TTL, self._kind, hold=True):
            return lease
        return None

    async def _live_row(self, key: str) -> Row | None:
        """Read an object's row, and delete it if its holder has stopped or has given it up."""
        while True:
            all_could_renew = self._relay.presence.steady_for > self._runtime.limits.lease
            row = await self._runtime.store.get(key)
            if row is None or row.lease > 0:
                return row
            if _holder(row) == self._relay.id:
                abandoned = key not in self._held
            else:
                await self._relay.join()
                abandoned = all_could_renew or await self._relay.presence.has_stopped(_holder(row))
            if not abandoned:
                return row
            await self._runtime.store.write(Write(key, row.version, None))

    async def _find_holder(self, key: str, make: Callable[[], T] | None) -> str:
        ours = self._held.get(key)
        try:
            while (row := await self._live_row(key)) is None and make is not None:
                if await self.claim(key, make):
                    return self._relay.id
        except StoreError:
            # An outage need not stop the holder's own calls. But if calls also land elsewhere, the store may be away
            # for this replica alone, and after a lease another may have made the object anew.
            if key in self._held and (self._held[key].lease.is_live or not self._has_peers):
                return self._relay.id
            raise
        except TooManyHeldError:
            self._give_up(key, ours)
            raise
        if row is None or _holder(row) != self._relay.id:
            self._give_up(key, ours)
        if row is None:
            raise NotHeldError
        return _holder(row)

    async def _regain(self, key: str) -> None:
        """Its row is gone. Make it again, or close the object if its key or its place under the limit is taken."""

        def gone() -> T:
            raise NotHeldError

        if key in self._held:
            with suppress(NotHeldError, TooManyHeldError):
                await retry_store(partial(self._find_holder, key, gone), OUTAGE_SECONDS)

    def _give_up(self, key: str, holding: _Holding[T] | None) -> None:
        if holding is not None and self._held.get(key) is holding:
            log.warning("A child or session is ended: another replica took its place while this one was away.")
            self.release(key)

    async def _serve_relayed(self, relayed: Json, request: Request) -> Json:
        self._has_peers = True
        return await self._serve_here(relayed["key"], relayed["argument"], request)

    async def _serve_here(self, key: str, argument: Json, request: Request) -> Json:
        if (holding := self._held.get(key)) is None:
            raise MovedError("it is changing hands.")
        return await self._serve(key, holding.value, argument, request)

    async def _expire_when_idle(self, key: str, holding: _Holding[T]) -> None:
        try:
            while (left := self._idle_timeout - holding.value.idle) > 0:
                await asyncio.sleep(left)
        except asyncio.CancelledError:
            if self._held.get(key) is holding:  # this replica is stopping: another need not wait for the lease to lapse
                await self._delete_row(holding.lease)
            raise
        self.release(key)

    async def _delete_row(self, lease: Lease) -> None:
        """Delete the row unless another replica has taken it."""
        last = await lease.final(b"null", None, None)
        await self._runtime.store.write(Write(last.key, last.expect, None))


def _holder(row: Row) -> str:
    return msgspec.json.decode(row.value, type=str)
