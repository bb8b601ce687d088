"""One child process or upstream session for each caller, in the whole cluster.

A row names the replica that holds it, and lapses unless that replica renews it. The others relay to the holder.
"""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from ..._cluster.lease import Lease
from ..._outbound.errors import ConnectError
from ..._outbound.link import Target
from ..._protocol.errors import unavailable
from ..._protocol.messages import Json, Request
from ..._runtime.backoff import Backoff
from ..._runtime.runtime import Runtime
from ..._store.base import StoreError, StoreFullError
from ..._store.rows import ABSENT, Write
from ..._values.digest import digest
from ..._values.single_flight import SingleFlight
from ..config import schema
from ..routed import Routed, identity
from .bridge import Bridge, ParkedCalls
from .relay import Job, Moved, Refused, Relay


@dataclass(slots=True)
class _HeldSession:
    bridge: Bridge
    lease: Lease


class Sessions:
    def __init__(self, name: str, spec: schema.UpstreamConfig, relay: Relay, parking: ParkedCalls, alone: bool) -> None:
        self.held: dict[str, _HeldSession] = {}
        self._name = name
        self._spec = spec
        self._runtime: Runtime = parking.runtime
        self._relay = relay
        self._parking = parking
        self._lookups = SingleFlight[str]()
        self._bridges: set[Bridge] = set()
        # Unrelated gateways on one machine share the default store, and must not share children.
        place = relay.id if alone else None if self._runtime.settings.store else os.getcwd()
        self._kind = digest(name, spec.command, spec.env, spec.cwd, spec.url, spec.headers, place)

    async def call(self, request: Routed, headers: dict[str, str], target: Callable[[], Target]) -> Json:
        """`target` is where a session is made, if the caller has none."""
        key = self._runtime.key("upstream", self._kind, request.group, identity(request.caller))
        backoff = Backoff(2 * self._runtime.limits.lease)
        while True:
            holder = await self._lookups.join(key, lambda: self._holder(key, target))
            try:
                if holder == self._relay.id:
                    return await self.serve(key, request, headers)
                return await self._relay.call(holder, Job(self._name, headers, session=key), request)
            except Moved:
                if not await backoff.pause():
                    raise

    async def serve(self, key: str, request: Request, headers: dict[str, str]) -> Json:
        if (held := self.held.get(key)) is None:
            raise Moved(self._name, "its session is changing hands.")
        try:
            return await held.bridge(request, headers)
        except ConnectError as error:
            elsewhere = self._spec.route or len(schema.words(self._spec.url)) > 1  # the next one can be made there
            if elsewhere and not isinstance(error, Refused) and self.held.get(key) is held:
                await asyncio.shield(self._end(key))
            raise

    async def close(self) -> None:
        await asyncio.gather(*(bridge.connection.close() for bridge in self._bridges))

    async def _holder(self, key: str, target: Callable[[], Target]) -> str:
        try:
            while (row := await self._runtime.store.get(key)) is None:
                if await self._claim(key, target):
                    return self._relay.id
        except StoreError:
            if key in self.held:
                return self._relay.id
            raise
        holder = msgspec.json.decode(row.value, type=str)
        if holder != self._relay.id and key in self.held:
            self._end(key)
        return holder

    async def _claim(self, key: str, target: Callable[[], Target]) -> bool:
        runtime, me = self._runtime, msgspec.json.encode(self._relay.id)
        await self._relay.appear()
        tag, ttl = runtime.key("upstreams", self._kind), runtime.limits.lease
        first = Write(key, ABSENT, me, ttl, tag=tag, limit=self._spec.max_sessions)
        lease = Lease(runtime, key, first.version)
        try:
            if not (await runtime.store.write(first) and await lease.write(me, ttl, tag, hold=True)):
                return False
        except StoreFullError:
            message = f"{self._name} has as many callers as its maxSessions allows. Try again when one has gone idle."
            raise unavailable("overloaded", message) from None
        if key in self.held:  # the lease lapsed, and nobody else took it
            self.held[key].lease.drop()
            self.held[key].lease = lease
        else:
            held = self.held[key] = _HeldSession(Bridge(target(), self._spec, self._parking), lease)
            self._bridges.add(held.bridge)
            runtime.spawn(self._reap(key, held), daemon=True)
        return True

    async def _reap(self, key: str, held: _HeldSession) -> None:
        try:
            while (left := self._spec.idle_timeout - held.bridge.idle) > 0:
                await asyncio.sleep(left)
        except asyncio.CancelledError:  # this replica is stopping: another need not wait for the lease to lapse
            await self._release(held)
            raise
        if self.held.get(key) is held:
            self._end(key)

    def _end(self, key: str) -> asyncio.Task[None]:
        held = self.held.pop(key)

        async def end() -> None:
            try:
                await held.bridge.connection.close()
                self._bridges.discard(held.bridge)
            finally:
                await self._release(held)

        return self._runtime.spawn(end())

    async def _release(self, held: _HeldSession) -> None:
        last = await held.lease.final(b"null", None, None)
        await self._runtime.store.write(Write(last.key, last.expect, None))
