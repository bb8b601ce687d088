"""Rate limits that hold across replicas. A window is a row that counts calls until it expires.

No call runs before the row has counted it, so a window never admits too many. To spare round trips, calls that wait
together are counted together, and a busy replica counts some ahead. It gives back what it has not used in a second.
"""

import asyncio
import math
import time
from collections.abc import Iterable
from contextlib import suppress

from .._limits import ConfiguredLimits, RateLimit
from .._protocol.errors import ERROR_KEY, ProtocolError
from .._protocol.messages import Caller
from .._store.base import StoreError
from .._store.rows import KEEP, NewValue, Row
from .runtime import Runtime

RATE_LIMITED = -31429

_SETTLE_SECONDS = 1  # for which calls stay counted ahead, and for which a full window is therefore believed
_AHEAD = 10  # a replica counts at most one in so many of a window's free places ahead


def counts_completions(rate: RateLimit) -> bool:
    """A limit does unless it is only for some tools."""
    return "*" in ([rate.tools] if isinstance(rate.tools, str) else rate.tools)


def _per_caller(rate: RateLimit, caller: Caller) -> str | None:
    return repr((caller.issuer, caller.subject)) if "caller" in rate.per else None


class RateLimiter:
    """The windows that one replica is using."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._windows: dict[str, _RateWindow] = {}

    async def charge(self, rates: Iterable[RateLimit], caller: Caller, tool: str) -> None:
        """Count a call against each limit in turn. Raises `ProtocolError` at the first that is full."""
        for rate in rates:
            per_tool = tool if "tool" in rate.per else None
            await self._charge(self._runtime.key("rate", rate, _per_caller(rate, caller), per_tool), rate, "calls")

    async def charge_completion(self, rates: Iterable[RateLimit], caller: Caller) -> None:
        """Completions have windows of their own, so that typing uses up no tool calls."""
        for rate in filter(counts_completions, rates):
            key = self._runtime.key("rate", rate, _per_caller(rate, caller), None, "completions")
            await self._charge(key, rate, "completions")

    async def _charge(self, key: str, rate: RateLimit, counted: str) -> None:
        if (window := self._windows.get(key)) is None:
            window = self._windows[key] = _RateWindow(self._runtime, key, rate)
            self._runtime.spawn(self._keep(key, window), daemon=True)
        if not await window.admit():
            raise self._refusal(rate, counted, window.ends)

    async def _keep(self, key: str, window: "_RateWindow") -> None:
        try:
            await window.count_while_in_use()
        finally:
            del self._windows[key]
            window.cancel_waiting()

    def _refusal(self, rate: RateLimit, counted: str, ends: float) -> ProtocolError:
        wait = max(1, math.ceil(ends - time.monotonic()))
        setting = "rateLimits" if isinstance(self._runtime.limits, ConfiguredLimits) else "Server(rate_limits=)"
        limit = f"{rate.calls} {counted} in {rate.seconds:g} s"
        message = f"Over the limit of {limit}. Try again in {wait} s. The limit is set by {setting}."
        data = {ERROR_KEY: "rate_limited", "retryable": True, "retryAfter": wait}
        return ProtocolError(RATE_LIMITED, message, data, status=429)


class _RateWindow:
    """One replica's side of one row. Times are by `time.monotonic()`."""

    def __init__(self, runtime: Runtime, key: str, rate: RateLimit) -> None:
        self.ends = 0.0  # never later than the row expires
        self._runtime = runtime
        self._key = key
        self._rate = rate
        self._spare = 0  # calls that the row has counted, and that have not come yet
        self._admitted = 0
        self._full_until = 0.0  # so that a flood of refusals costs the store next to nothing
        self._waiting: list[asyncio.Future[bool]] = []
        self._wanted = asyncio.Event()

    async def admit(self) -> bool:
        now = time.monotonic()
        if self._spare and now < self.ends:
            self._spare -= 1
            self._admitted += 1
            return True
        if now < self._full_until:
            return False
        verdict: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append(verdict)
        self._wanted.set()
        return await verdict

    async def count_while_in_use(self) -> None:
        await self._wanted.wait()  # an eager task factory starts this before the first call has come
        while self._waiting:
            await self._count_waiting()
            if not self._waiting:
                self._wanted.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SETTLE_SECONDS):
                        await self._wanted.wait()
            if not self._waiting and self._spare:
                await self._give_back()

    def cancel_waiting(self) -> None:
        for verdict in self._waiting:
            verdict.cancel()

    async def _count_waiting(self) -> None:
        """Decide on those that wait now, and on those that come meanwhile if enough were counted ahead."""
        asked = len(self._waiting)
        try:
            granted = await self._count(asked)
        except Exception as error:
            for verdict in self._take_waiting(asked):
                verdict.set_exception(error)
            return
        # A row that has counted a call admits it, even if the window has ended while the store was answering.
        in_time = time.monotonic() < self.ends
        admitted = self._take_waiting(granted if in_time else min(granted, asked))
        for verdict in admitted:
            verdict.set_result(True)
        self._admitted += len(admitted)
        self._spare = granted - len(admitted)
        if granted < asked:
            self._full_until = min(self.ends, time.monotonic() + _SETTLE_SECONDS)
            for verdict in self._take_waiting(len(self._waiting) if in_time else asked - granted):
                verdict.set_result(False)

    def _take_waiting(self, count: int) -> list[asyncio.Future[bool]]:
        """Remove the first so many whose calls have not been cancelled."""
        waiting = [verdict for verdict in self._waiting if not verdict.cancelled()]
        self._waiting = waiting[count:]
        return waiting[:count]

    async def _count(self, wanted: int) -> int:
        """Add calls to the row, as far as it has room, and say how many."""
        began, granted, self._spare = time.monotonic(), 0, 0

        def counted(row: Row | None) -> NewValue | None:
            nonlocal granted
            used = int(row.value) if row else 0
            free = max(0, self._rate.calls - used)
            granted = min(wanted, free)
            granted += min(self._admitted, (free - granted) // _AHEAD)
            if not granted:
                return None
            return NewValue(b"%d" % (used + granted), KEEP if row else self._rate.seconds)

        before = await self._runtime.store.update(self._key, counted)
        self.ends = began + (self._rate.seconds if before is None else before.ttl or 0)
        return granted

    async def _give_back(self) -> None:
        spare, self._spare, self._admitted = self._spare, 0, 0

        def lowered(row: Row | None) -> NewValue | None:
            if row is None or time.monotonic() >= self.ends:  # it may be the next window's
                return None
            return NewValue(b"%d" % (int(row.value) - spare), KEEP)

        with suppress(StoreError):  # they stay counted until the window ends
            await self._runtime.store.update(self._key, lowered)
