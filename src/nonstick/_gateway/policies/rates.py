"""Rate limits that hold across replicas. A window is a row that counts calls until it expires."""

import asyncio
import math
import time
from weakref import WeakValueDictionary

from ..._protocol.errors import ERROR_KEY, ProtocolError
from ..._protocol.messages import Caller
from ..._runtime.runtime import Runtime
from ..._store.rows import ABSENT, KEEP, Write
from ..._values.cache import BoundedCache
from ..config.schema import RateLimit
from ..routed import UpstreamTool, identity

RATE_LIMITED = -31429


class Rates:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._spent = BoundedCache[str, float]()  # until when, so that a flood of refusals costs the store nothing
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def charge(self, tool: UpstreamTool, caller: Caller) -> None:
        for index, rate in tool.rates:
            whose = identity(caller) if "caller" in rate.per else None
            key = self._runtime.key("rate", index, rate, whose, tool.public if "tool" in rate.per else None)
            async with self._turns.setdefault(key, asyncio.Lock()):
                until = self._spent.get(key) or await self._count(key, rate)
            if until:
                wait = max(1, math.ceil(until - time.time()))
                message = f"Over the limit of {rate.calls} calls in {rate.seconds:g} s. Try again in {wait} s."
                data = {ERROR_KEY: "rate_limited", "retryable": True, "retryAfter": wait}
                raise ProtocolError(RATE_LIMITED, message, data, status=429)

    async def _count(self, key: str, rate: RateLimit) -> float | None:
        """Count a call, or else give the time at which the window ends."""
        while True:
            row = await self._runtime.store.get(key)
            if row is not None and int(row.value) >= rate.calls:
                self._spent.put(key, until := time.time() + (row.ttl or 0), until=until)
                return until
            count = b"%d" % (int(row.value) + 1 if row else 1)
            if await self._runtime.store.write(
                Write(key, row.version if row else ABSENT, count, KEEP if row else rate.seconds)
            ):
                return None
