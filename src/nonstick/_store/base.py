"""The store's contract: versioned rows with expiry and leases, and a log of events.

Every write is a compare-and-swap, and is durable when it returns. All times come from the
database's clock. Calls that arrive while another is in flight share one round trip and one commit.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .batch import Batcher

FORMAT = 1
ABSENT = 0
KEEP = -1.0
EVENT_TTL = 60
TIMEOUT = 3
SWEEP_ROWS = 1000

# What a backend reports for one group of writes.
WRITTEN, STALE, FULL = range(3)

_versions = random.SystemRandom()


class StoreError(Exception):
    """The store did not answer. A write that fails this way may or may not have been made."""


class StoreFullError(Exception):
    """A write's `limit` was reached."""


class Row(NamedTuple):
    value: bytes
    version: int
    ttl: float | None
    lease: float  # seconds left; zero or less when nobody holds the row


@dataclass(slots=True)
class Write:
    """Replace the row at version `expect`, or insert one if that is `ABSENT`. A `value` of None deletes."""

    key: str
    expect: int
    value: bytes | None
    ttl: float | None = None  # None never expires; `KEEP` leaves the expiry as it is
    lease: float = 0
    tag: str | None = None  # what `scan` and `limit` find the row by
    parent: str | None = None  # on insert: a row whose removal also removes this one
    limit: int | None = None  # on insert: how many live rows may carry the tag
    # Random, so that a row which was deleted and made again never looks unchanged.
    version: int = field(default_factory=lambda: _versions.getrandbits(62) + 1)


class Store(ABC):
    def __init__(self) -> None:
        self._reads = Batcher(self._get)
        self._writes = Batcher(self._write)
        self._publications = Batcher(self._publish)

    async def get(self, key: str) -> Row | None:
        """The row, unless it is absent or expired."""
        return await self._reads.submit(key)

    async def write(self, *writes: Write) -> bool:
        """Make all of the writes or none. False if a row was not at its expected version."""
        outcome = await self._writes.submit(writes)
        if outcome == FULL:
            raise StoreFullError
        return outcome == WRITTEN

    async def publish(self, topic: str) -> None:
        await self._publications.submit(topic)

    @abstractmethod
    async def scan(self, tag: str, limit: int) -> list[str]:
        """Keys of live rows that carry the tag and that nobody holds, soonest to expire first."""

    @abstractmethod
    async def head(self) -> int:
        """The position of the newest event. Positions rise by one, so a gap means that events were swept."""

    @abstractmethod
    async def events(self, after: int, limit: int) -> list[tuple[int, str]]:
        """Positions and topics, oldest first. The newest event is never swept."""

    @abstractmethod
    async def pause(self) -> None:
        """Wait until it is worth calling `events` again."""

    @abstractmethod
    async def sweep(self) -> int:
        """Delete old events and up to `SWEEP_ROWS` expired rows. Returns how many rows went."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def _get(self, keys: Sequence[str]) -> Sequence[Row | None]: ...

    @abstractmethod
    async def _write(self, groups: Sequence[Sequence[Write]]) -> Sequence[int]: ...

    @abstractmethod
    async def _publish(self, topics: Sequence[str]) -> Sequence[None]: ...


def check_format(found: int) -> None:
    if found > FORMAT:
        raise StoreError(f"the store has format {found} and this release reads up to {FORMAT}; upgrade Nonstick")
