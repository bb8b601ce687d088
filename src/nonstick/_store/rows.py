"""What goes into a store and what comes out.

A value is UTF-8 JSON. A duration is in seconds from the database's now, and a time is in seconds since the epoch.
"""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import field

from .audit import AuditRow

ABSENT = 0  # the version of a row that does not exist
KEEP = -1.0  # as a duration: leave the stored time as it is


def new_version() -> int:
    """Random, so that a row which was deleted and made again never looks unchanged."""
    return (int.from_bytes(os.urandom(8)) >> 2) + 1


class Row(NamedTuple):
    """A value under a key, such as a handle."""

    value: bytes
    version: int
    ttl: float | None
    lease: float  # seconds left; zero or less when nobody holds the row


class Write(msgspec.Struct):
    """Replace the row at version `expect`, or insert one if that is `ABSENT`. A `value` of None deletes."""

    key: str
    expect: int
    value: bytes | None
    ttl: float | None = None  # None never expires; may be `KEEP`
    lease: float = 0
    tag: str | None = None  # what `scan` and `limit` find the row by
    limit: int | None = None  # on insert: how many live rows may carry the tag
    version: int = field(default_factory=new_version)


class NewValue(NamedTuple):
    """What `Store.update` is to make of a row. The fields are those of a `Write`."""

    value: bytes | None
    ttl: float | None = None
    tag: str | None = None


class OperationRow(NamedTuple):
    """What can be asked about an operation without reading its history."""

    id: str
    version: int
    kind: str
    server: str
    tool: str
    owner: str
    caller: str
    status: str  # as written, or `lapsed_status` if it has a holder whose lease has run out
    holder: str | None  # the fencing token
    lease: float  # seconds left; zero or less when nobody holds it
    start: int  # the position of its first entry. Earlier ones belong to earlier operations with the same id
    length: int  # the position that the next entry gets
    task: bytes | None
    created: float
    updated: float
    now: float  # the database's clock at this read


class HistoryEntry(NamedTuple):
    """One row of an operation's history."""

    operation: str
    position: int
    at: float
    type: str
    facts: bytes
    value: bytes | None  # None if it has none, if that was erased, or if it is longer than `INLINE_BYTES`


class NewEntry(NamedTuple):
    type: str
    facts: bytes
    value: bytes | None = None
    tag: str | None = None  # what `find` and `unfinished` find it by
    value_ttl: float | None = None  # after this, a sweep erases the value and keeps the entry


class Approvals(msgspec.Struct, frozen=True):
    """Who may decide what an operation waits for: anybody with one of the scopes, but its own caller."""

    scopes: tuple[str, ...]
    issuer: str | None  # of its caller. None stands for any


class Approver(NamedTuple):
    subject: str
    issuer: str
    scopes: frozenset[str]


class StatusCount(NamedTuple):
    total: int
    age: float  # since the one that has stood longest was last written, or lost its lease


class OperationWrite(msgspec.Struct, kw_only=True):
    """Replace an operation's row at version `expect`, or insert it if that is `ABSENT`, and append to its history.

    The row's `updated` becomes now. So does its `created`, on insert and whenever `start` changes.
    """

    id: str
    expect: int
    kind: str
    server: str
    tool: str
    owner: str
    caller: str
    status: str
    lapsed_status: str
    start: int
    length: int  # after this write, so `entries` take the positions just below it
    entries: Sequence[NewEntry] = ()
    holder: str | None = None
    lease: float = 0  # may be `KEEP`
    wake: float | None = None  # when `due` is to give it, or None for never. Zero puts it before all others
    ttl: float | None = None  # when a sweep may delete it with its history, or None for never
    task: bytes | None = None
    approvals: Approvals | None = None
    audit: Sequence[AuditRow] = ()  # to append to the audit log with it
    queued: bool = False
    limit: int | None = None  # refuse the write if this many other operations of the server are `queued`
    erase: Sequence[int] = ()  # the positions of earlier entries whose values go now
    trim: float | None = None  # delete the entries before `start` that are older than this
    version: int = field(default_factory=new_version)


class Renewal(NamedTuple):
    """Extend a lease, and change nothing else: not even the version.

    For an operation, `token` is its holder. For any other row it is its version, and `ttl` is as in a `Write`.
    """

    key: str
    token: str | int
    lease: float
    ttl: float = KEEP


class Selection(msgspec.Struct, frozen=True, kw_only=True):
    """Which operations to list. A field that is None does not narrow it."""

    status: str | None = None  # as an `OperationRow` gives it
    kind: str | None = None
    server: str | None = None
    tool: str | None = None
    caller: str | None = None
    approvals: bool = False  # only those that have some
    approver: Approver | None = None  # with `approvals`: only those of which this one may decide some
    newest_first: bool = False
    after: tuple[float, str] | None = None  # only those whose (created, id) comes later in that order
    limit: int = 100

    @property
    def cursor(self) -> tuple[float, str]:
        """`after`, or what comes before all."""
        return self.after or (math.inf if self.newest_first else -math.inf, "")
