"""The connections of one process, and what they hold for clients that send or read slowly.

When there is too much of either, those that have waited longest go, so that the slow cannot keep the quick out.
"""

import asyncio
from collections.abc import Collection, Sized
from typing import Protocol


class Member(Protocol):
    transport: asyncio.Transport
    idle_since: float

    @property
    def turns(self) -> Sized: ...


class Crowd:
    def __init__(self, most_connections: int, most_bytes: int) -> None:
        self.holding: dict[Member, int] = {}  # oldest first
        self._most_connections = most_connections
        self._most_bytes = most_bytes
        self._bytes = 0

    def admits(self, present: Collection[Member]) -> bool:
        """Whether there is room for one more, if need be in place of idle ones."""
        if len(present) < self._most_connections:
            return True
        idle = sorted((each for each in present if not each.turns), key=lambda each: each.idle_since)
        for each in idle[: self._most_connections // 10 + 1]:  # several, as finding them is a pass over all
            each.transport.abort()
        return bool(idle)

    def hold(self, member: Member, size: int) -> None:
        self._bytes += size - self.holding.get(member, 0)
        self.holding[member] = size
        if not size:
            del self.holding[member]
        while self._bytes > self._most_bytes and len(self.holding) > 1:
            oldest = next(iter(self.holding))
            self._bytes -= self.holding.pop(oldest)
            oldest.transport.abort()
