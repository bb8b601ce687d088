"""Limits the connections of one process, and the bytes that they buffer outside any call.

Over either limit, the connections that have waited longest are closed, so that slow clients cannot keep quick ones out.
"""

import asyncio
import logging
import time
from collections import OrderedDict

_GRACE = 1  # a connection that has been idle for less is probably about to send
_WARN_EVERY = 60

log = logging.getLogger("nonstick")


class ConnectionLimiter:
    """Counts connections and their buffered bytes, and aborts connections to stay within the limits."""

    def __init__(self, max_connections: int, max_bytes: int, bytes_setting: str = "Limits(buffered_bytes=)") -> None:
        self.idle: OrderedDict[asyncio.Transport, float] = OrderedDict()  # since when, longest first
        self._connections: set[asyncio.Transport] = set()
        self._buffering: OrderedDict[asyncio.Transport, int] = OrderedDict()  # how much, longest first
        self._max_connections = max_connections
        self._max_bytes = max_bytes
        self._bytes_setting = bytes_setting
        self._bytes = 0
        self._quiet_until = 0.0

    def admit(self, transport: asyncio.Transport) -> bool:
        """Add a connection, closing the longest idle one if need be. False if there is no room."""
        now = time.monotonic()
        if len(self._connections) >= self._max_connections:
            longest = next(iter(self.idle), None)
            if longest is None or now - self.idle[longest] < _GRACE:
                self._warn(f"All {self._max_connections} connections are in use. Add replicas, or raise `ulimit -n`.")
                return False
            self._abort(longest)
        self._connections.add(transport)
        self.idle[transport] = now
        return True

    def hold(self, transport: asyncio.Transport, size: int) -> None:
        """Set how many bytes a connection buffers. If it is the only one that buffers, it has no limit."""
        if transport not in self._connections:
            return
        self._bytes += size - self._buffering.get(transport, 0)
        self._buffering[transport] = size
        if not size:
            del self._buffering[transport]
        while self._bytes > self._max_bytes and len(self._buffering) > 1:
            self._warn(f"Slow clients were cut off, as they held over {self._max_bytes} bytes: {self._bytes_setting}.")
            self._abort(next(iter(self._buffering)))

    def leave(self, transport: asyncio.Transport) -> None:
        self._connections.discard(transport)
        self.idle.pop(transport, None)
        self._bytes -= self._buffering.pop(transport, 0)

    def _abort(self, transport: asyncio.Transport) -> None:
        self.leave(transport)
        transport.abort()

    def _warn(self, message: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _WARN_EVERY
            log.warning(message)
