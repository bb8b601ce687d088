"""Results kept for as long as their `ttlMs` says, and for whom their `cacheScope` says.

A client that hears of a change may fetch again from any replica. So a change is written to the store before it is
passed on, and where an upstream can announce changes, an entry counts only if none has been written since.
"""

import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec

from ..._outbound.link import member
from ..._protocol.messages import Json, Request
from ..._protocol.methods import CACHEABLE, ROUND_PARAMS
from ..._runtime.runtime import Runtime
from ..._store.base import StoreError
from ..._store.rows import ABSENT, Write
from ..._values.digest import digest
from ..routed import Forward, Routed, identity

_MOST_BYTES = 64 * 1024 * 1024
_OVERHEAD = 300
_LONGEST = 24 * 3600


class _CachedReply(NamedTuple):
    result: bytes
    until: float
    generation: int


class Memory:
    """One for all upstreams. The entry that was used longest ago makes room."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, _CachedReply] = OrderedDict()
        self._size = 0

    def get(self, key: str) -> _CachedReply | None:
        if (entry := self._entries.get(key)) is None or time.monotonic() >= entry.until:
            return None
        self._entries.move_to_end(key)
        return entry

    def put(self, key: str, entry: _CachedReply | None) -> None:
        if (former := self._entries.pop(key, None)) is not None:
            self._size -= len(former.result) + _OVERHEAD
        if entry is not None and len(entry.result) <= _MOST_BYTES // 8:
            self._entries[key] = entry
            self._size += len(entry.result) + _OVERHEAD
        while self._size > _MOST_BYTES:
            self.put(next(iter(self._entries)), None)


class UpstreamCache:
    def __init__(
        self,
        name: str,
        runtime: Runtime,
        memory: Memory,
        offers: Callable[[Request], Awaitable[Json]],
        personal: Callable[[], bool],
    ) -> None:
        self._name = name
        self._runtime = runtime
        self._memory = memory
        self._offers = offers
        self._personal = personal
        self._changes = runtime.key("changes", name)

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        if request.method not in CACHEABLE or any(name in request.params for name in ROUND_PARAMS):
            return await call_next(request)
        try:
            generation = await self._generation(request)
        except StoreError:
            return await call_next(request)
        params = {name: value for name, value in request.params.items() if name != "_meta"}
        public = digest(self._name, request.method, params, request.capabilities)
        private, now = public + identity(request.caller), time.monotonic()
        entry = self._memory.get(private) or self._memory.get(public)
        if entry is not None and entry.generation == generation and not request.fresh:
            return msgspec.json.decode(entry.result, type=Json) | {"ttlMs": max(0, int((entry.until - now) * 1000))}
        result = await call_next(request)
        if self._personal() and "cacheScope" in result:
            result["cacheScope"] = "private"
        self._memory.put(private, None)
        self._memory.put(public, None)
        if result.get("resultType") == "complete" and (ttl := min(result.get("ttlMs", 0) / 1000, _LONGEST)) > 0:
            entry = _CachedReply(msgspec.json.encode(result), now + ttl, generation)
            self._memory.put(public if result["cacheScope"] == "public" else private, entry)
        return result

    async def changed(self) -> None:
        """If the write is refused, another has been made since the read, which does as well."""
        row = await self._runtime.store.get(self._changes)
        await self._runtime.store.write(Write(self._changes, row.version if row else ABSENT, b"null"))

    async def _generation(self, request: Routed) -> int:
        if request.method == "server/discover":
            return ABSENT
        offered = member(await self._offers(request), request.method.partition("/")[0])
        if not offered.get("subscribe" if request.method == "resources/read" else "listChanged"):
            return ABSENT
        row = await self._runtime.store.get(self._changes)
        return row.version if row else ABSENT
