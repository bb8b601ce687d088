"""The store's contract: versioned values, operations with their history, and logs of notifications and for audit.

Every write is a compare-and-swap, and is durable when it returns. All times come from the database's clock.
Calls that arrive while another is in flight share one round trip and one commit. Calls of different kinds and
sizes travel in different lanes, so two that are in flight together may be carried out in either order.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from .audit import AuditRow, AuditSelection, search
from .batch import Batcher, Reader
from .errors import RejectedError
from .errors import StoreError as StoreError
from .errors import StoreFullError as StoreFullError
from .groups import FULL, WRITTEN, Group, are_json, is_simple, repeats_a_row, values_of
from .rows import (
    ABSENT,
    Approver,
    HistoryEntry,
    NewValue,
    OperationRow,
    OperationWrite,
    Renewal,
    Row,
    Selection,
    StatusCount,
    Write,
)

FORMAT = 4
EVENT_TTL = 60
TIMEOUT = 3
INLINE_BYTES = 2048
LARGE_BYTES = 64 * 2**10

# Each part of a sweep stops at either bound. An entry counts as `ENTRY_BYTES` more than its value.
SWEEP_ROWS = 1000
SWEEP_BYTES = 16 * 2**20
ENTRY_BYTES = 1024

COUNTED = ("running", "waiting", "stalled", "in_doubt")  # the statuses of what is unfinished

# For `unfinished`, with the parameter's name left open.
UNFINISHED = """SELECT id FROM nonstick_operations WHERE status NOT IN ('done', 'failed', 'abandoned')
    AND id IN (SELECT operation FROM nonstick_history WHERE tag = {})"""

# For `newest`, likewise.
NEWEST = "SELECT operation FROM nonstick_history WHERE tag = {} ORDER BY at DESC LIMIT 1"

BACKLOG_ROWS = 100_000
# For `_backlog`, with its condition and its limit left open.
BACKLOG = f"""SELECT id FROM (
        SELECT id, wake, row_number() OVER (PARTITION BY caller, status ORDER BY wake, id) AS turn FROM (
            SELECT id, wake, caller, status FROM nonstick_operations WHERE {{}} ORDER BY wake, id LIMIT {BACKLOG_ROWS}
        ) AS due
    ) AS turns ORDER BY turn, wake, id LIMIT {{}}"""
# For `queued`, with the parameters' names left open.
QUEUED = """SELECT count(*) FROM (
    SELECT 1 FROM nonstick_operations {} WHERE server = {} AND queued AND caller = {} LIMIT {}) AS found"""

_NOT_JSON = "a value for the store is not JSON, or is nested too deeply"

Place = tuple[str, int]  # an operation's id, and a position in its history
Span = tuple[str, int, int]  # an operation's id, a start and a stop


class Store(ABC):
    def __init__(self) -> None:
        self._row_reads: Reader[str, Row | None] = Reader(self._get)
        self._value_reads: Reader[Place, bytes | None] = Reader(self._value)
        self._operation_reads: Batcher[str, OperationRow | None] = Batcher(self._operation)
        self._history_reads: Batcher[Span, list[HistoryEntry]] = Batcher(self._history)
        self._tag_reads: Batcher[str, HistoryEntry | None] = Batcher(self._find)
        self._simple_writes: Batcher[Group, int] = Batcher(self._write)
        self._compound_writes: Batcher[Group, int] = Batcher(self._write)
        self._large_writes: Batcher[Group, int] = Batcher(self._write_large)
        self._renewals: Batcher[Renewal, bool] = Batcher(self._renew)
        self._publications: Batcher[str, None] = Batcher(self._publish)

    @property
    def lost(self) -> bool:
        """Whether every request now raises `StoreLostError`."""
        return False

    async def get(self, key: str) -> Row | None:
        """The row, unless it is absent or expired."""
        return await self._row_reads.read(key)

    async def write(self, *writes: Write | OperationWrite) -> bool:
        """Make all of the writes or none. False if a row was not at its expected version. Raises StoreFullError."""
        if len(writes) > 1 and repeats_a_row(writes):
            raise ValueError("writes that are made together must be of different rows")
        values = values_of(writes)
        if (size := sum(map(len, values))) > LARGE_BYTES:
            lane = self._large_writes
        elif not are_json(values):
            raise RejectedError(_NOT_JSON)
        elif is_simple(writes):
            lane = self._simple_writes
        else:
            lane = self._compound_writes
        outcome = await lane.submit(writes, size)
        if outcome == FULL:
            raise StoreFullError
        return outcome == WRITTEN

    async def update(self, key: str, change: Callable[[Row | None], NewValue | None]) -> Row | None:
        """Read a row, and write what `change` makes of it, unless that is None. Gives the row as it was before.

        If somebody else wrote first, `change` is called again with their row.
        """
        while True:
            row = await self.get(key)
            if (new := change(row)) is None:
                return row
            if await self.write(Write(key, row.version if row else ABSENT, new.value, new.ttl, tag=new.tag)):
                return row

    async def delete(self, key: str) -> None:
        await self.update(key, lambda row: NewValue(None) if row else None)

    async def renew(self, renewal: Renewal) -> bool:
        """False if the token no longer holds the row. A lease that has run out, but that nobody took, is renewed."""
        return await self._renewals.submit(renewal)

    async def operation(self, id: str) -> OperationRow | None:
        """The row, even if its time is up, until a sweep has deleted it."""
        return await self._operation_reads.submit(id)

    async def history(self, id: str, start: int, stop: int) -> list[HistoryEntry]:
        """The entries at positions from `start` up to but without `stop`, in order."""
        if stop <= start:
            return []
        return await self._history_reads.submit((id, start, stop), (stop - start) * INLINE_BYTES)

    async def value(self, id: str, position: int) -> bytes | None:
        """An entry's value, however long: exactly the bytes that were written."""
        return await self._value_reads.read((id, position))

    async def find(self, tag: str) -> HistoryEntry | None:
        """The last entry that carries a tag. If several operations have the tag, it may be that of any."""
        return await self._tag_reads.submit(tag)

    async def newest(self, tag: str) -> str | None:
        """The id of the operation that was the last to get a tag, for a store whose `find` may give another."""
        entry = await self.find(tag)
        return None if entry is None else entry.operation

    async def backlog(self, server: str, limit: int, tools: Sequence[str], ids: Sequence[str]) -> list[OperationRow]:
        """What is `due`, but for these tools and ids: each caller's first of each status, then the second, and so on.

        It reads all that is due, up to `BACKLOG_ROWS`.
        """
        rows = await asyncio.gather(*map(self._operation_reads.submit, await self._backlog(server, limit, tools, ids)))
        return [row for row in rows if row is not None and row.lease <= 0]

    async def publish(self, topic: str) -> None:
        await self._publications.submit(topic)

    async def audit(self, selection: AuditSelection, text: str | None = None) -> list[AuditRow]:
        """Newest first. A `text` is any part of a caller, tool or approver, or the whole of an operation or trace."""
        if text is not None:
            return await search(text, selection, self._audit_page, self._audit_names)
        return await self._audit_page(selection.index, selection)

    @abstractmethod
    async def append_audit(self, rows: Sequence[AuditRow]) -> None:
        """Add all of the rows or none. An id that is there already is skipped, so a batch may be sent again."""

    @abstractmethod
    async def counts(self, server: str | None, approver: Approver | None = None) -> dict[str, StatusCount]:
        """By each `COUNTED` status, and as "approvals" those that have some for `approver`. None is zero."""

    @abstractmethod
    async def due(self, server: str, limit: int) -> list[OperationRow]:
        """A server's operations whose `wake` has come and whose lease is not live, longest due first."""

    @abstractmethod
    async def queued(self, server: str, caller: str, most: int) -> int:
        """How many of a caller's operations are `queued`, counting no further than `most`."""

    @abstractmethod
    async def _backlog(self, server: str, limit: int, tools: Sequence[str], ids: Sequence[str]) -> list[str]: ...

    @abstractmethod
    async def operations(self, selection: Selection) -> list[OperationRow]:
        """In the order of (created, id) or its reverse, leaving out those whose time is up."""

    @abstractmethod
    async def unfinished(self, tag: str) -> list[str]:
        """The ids of the operations that are neither done, failed nor abandoned, and have an entry with the tag."""

    @abstractmethod
    async def scan(self, tag: str, limit: int) -> list[str]:
        """Keys of live rows that carry the tag and that nobody holds, soonest to expire first."""

    @abstractmethod
    async def head(self) -> int:
        """The position of the newest notification. Positions rise by one, so a gap means that some were swept."""

    @abstractmethod
    async def notifications(self, after: int, limit: int) -> list[tuple[int, str]]:
        """Positions and topics, oldest first. The newest notification is never swept."""

    @abstractmethod
    async def pause(self) -> None:
        """Wait until it is worth calling `notifications` again."""

    @abstractmethod
    async def sweep(self) -> int:
        """Delete old notifications, and expired rows, operations and audit rows. Erase the expired values of histories.

        Returns how many rows, operations and values went, but at least `SWEEP_ROWS` while there may be more to do.
        """

    @abstractmethod
    async def close(self) -> None: ...

    async def _write_large(self, groups: Sequence[Group]) -> Sequence[int | RejectedError]:
        """These are checked a batch at a time, so that a burst of them does not hold the event loop."""
        if not all(are_json(values_of(group)) for group in groups):
            raise RejectedError(_NOT_JSON)
        return await self._write(groups)

    @abstractmethod
    async def _get(self, wanted: Sequence[tuple[str, int]]) -> Sequence[Row | int | None]:
        """For each key and its room in bytes: the row, or the size of a value that does not fit."""

    @abstractmethod
    async def _value(self, wanted: Sequence[tuple[Place, int]]) -> Sequence[bytes | int | None]:
        """For each place and its room in bytes: the value, or its size if it does not fit."""

    @abstractmethod
    async def _operation(self, ids: Sequence[str]) -> Sequence[OperationRow | None]: ...

    @abstractmethod
    async def _history(self, spans: Sequence[Span]) -> Sequence[list[HistoryEntry]]: ...

    @abstractmethod
    async def _find(self, tags: Sequence[str]) -> Sequence[HistoryEntry | None]: ...

    @abstractmethod
    async def _audit_page(self, column: str, selection: AuditSelection) -> list[AuditRow]:
        """Newest first. `column` is "id", or the one of its filters whose index is to be read."""

    @abstractmethod
    async def _audit_names(self, column: str, text: str, selection: AuditSelection) -> Sequence[tuple[str, str]]:
        """The column's values that contain the text, in either case of ASCII, each after its newest selected id.

        Only the `limit` with the newest ids are needed.
        """

    @abstractmethod
    async def _write(self, groups: Sequence[Group]) -> Sequence[int | RejectedError]:
        """`WRITTEN`, `STALE` or `FULL` for each group, as if they were made one after another."""

    @abstractmethod
    async def _renew(self, renewals: Sequence[Renewal]) -> Sequence[bool]: ...

    @abstractmethod
    async def _publish(self, topics: Sequence[str]) -> Sequence[None]: ...


def log_new_store(place: str) -> None:
    """Nothing tells a first start from one after a deletion, so this is all that can be said."""
    message = "Made a new, empty store in %s. If there was one before, a repeat of a call that it recorded runs again."
    logging.getLogger("nonstick").info(message, place)


def check_format(found: int) -> None:
    if found > FORMAT:
        raise StoreError(f"the store has format {found} and this release reads up to {FORMAT}; upgrade Nonstick")
