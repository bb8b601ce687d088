"""The connections of one process, and the bytes that they hold outside any call.

When there is too much of either, those that have waited longest go, so that the slow cannot keep the quick out.
"""

import asyncio
import logging
import time
from collections import OrderedDict

_GRACE = 1  # a connection that has been idle for less is probably about to send
_WARN_EVERY = 60

log = logging.getLogger("nonstick")


class ConnectionLimiter:
    def __init__(self, most_connections: int, most_bytes: int) -> None:
        self.idle: OrderedDict[asyncio.Transport, float] = OrderedDict()  # since when, longest first
        self._present: set[asyncio.Transport] = set()
        self._holding: OrderedDict[asyncio.Transport, int] = OrderedDict()  # how much, longest first
        self._most_connections = most_connections
        self._most_bytes = most_bytes
        self._bytes = 0
        self._quiet_until = 0.0

    def admit(self, transport: asyncio.Transport) -> bool:
        """Whether there is room for one more, if need be in place of an idle one."""
        now = time.monotonic()
        if len(self._present) >= self._most_connections:
            longest = next(iter(self.idle), None)
            if longest is None or now - self.idle[longest] < _GRACE:
                self._warn(f"All {self._most_connections} connections are in use. Add replicas, or raise `ulimit -n`.")
                return False
            self._cut(longest)
        self._present.add(transport)
        self.idle[transport] = now
        return True

    def hold(self, transport: asyncio.Transport, size: int) -> None:
        """Set how much a connection holds. One alone may hold any amount."""
        if transport not in self._present:
            return
        self._bytes += size - self._holding.get(transport, 0)
        self._holding[transport] = size
        if not size:
            del self._holding[transport]
        while self._bytes > self._most_bytes and len(self._holding) > 1:
            self._warn("Slow clients were cut off, as they held more than Limits(buffered_bytes=...).")
            self._cut(next(iter(self._holding)))

    def leave(self, transport: asyncio.Transport) -> None:
        self._present.discard(transport)
        self.idle.pop(transport, None)
        self._bytes -= self._holding.pop(transport, 0)

    def _cut(self, transport: asyncio.Transport) -> None:
        self.leave(transport)
        transport.abort()

    def _warn(self, message: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _WARN_EVERY
            log.warning(message)
