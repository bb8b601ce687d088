"""How a record is laid out in rows, so that the cost of a step does not grow with the steps before it.

A record that is let go is written whole. While it is held, its row has only the latest entries, and
names a page that has those before them. Pages and long values are rows that never change, and that
go when the record's row does.
"""

from typing import TypeVar

import msgspec

from .._store.base import ABSENT, Row, Store, StoreError, Write
from .digest import random_id
from .record import Change, Entry, Record, Step, decode_record

E = TypeVar("E", bound=Entry)

_INLINE = 1024
_CHANGES_PER_PAGE = 32


class _Page(msgspec.Struct, omit_defaults=True):
    steps: dict[str, Step] = {}
    changes: dict[str, Change] = {}
    page: str | None = None  # the one before it


class Journal:
    """The writes of one holder of a record."""

    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key
        self._page: str | None = None
        self._changed: list[str] = []  # the slots that have changed since that page

    def note(self, slot: str) -> None:
        """Call this as soon as an entry changes, so that whichever write comes next stores the record as it is."""
        self._changed.append(slot)

    def drop_pages(self) -> None:
        """Store the record whole again: a page cannot say that an entry was removed."""
        self._page = None

    async def make_room(self, record: Record) -> None:
        """Call this before an entry is added that must be stored together with another write, or not at all."""
        if (count := len(self._changed)) >= _CHANGES_PER_PAGE:
            latest = self._latest(record)
            if page := await self._add(msgspec.json.encode(_Page(latest.steps, latest.changes, latest.page))):
                self._page, self._changed = page, self._changed[count:]

    async def encode(self, record: Record) -> bytes:
        """What the record's row is to hold."""
        latest = self._latest(record)
        for entry in (*latest.steps.values(), *latest.changes.values()):
            if entry.value and len(entry.value) > _INLINE and (row := await self._add(entry.value.encode())):
                entry.value, entry.row = None, row
        return msgspec.json.encode(self._latest(record))  # more may have changed meanwhile

    def _latest(self, record: Record) -> Record:
        if self._page is None:
            return record
        steps, changes = self._unpaged(record.steps), self._unpaged(record.changes)
        return msgspec.structs.replace(record, steps=steps, changes=changes, page=self._page)

    def _unpaged(self, entries: dict[str, E]) -> dict[str, E]:
        return {slot: entries[slot] for slot in self._changed if slot in entries}

    async def _add(self, value: bytes) -> str | None:
        part = Write(f"{self._key}/{random_id()}", ABSENT, value, parent=self._key)
        return part.key if await self._store.write(part) else None


async def read_record(store: Store, row: Row) -> Record:
    """The whole record, though its holder may have died while it had pages."""
    record = decode_record(row.value)
    pages = [_Page(record.steps, record.changes, record.page)]
    while earlier := pages[-1].page:
        pages.append(msgspec.json.decode(await _part(store, earlier), type=_Page))
    record.steps = {slot: step for page in reversed(pages) for slot, step in page.steps.items()}
    record.changes = {slot: change for page in reversed(pages) for slot, change in page.changes.items()}
    record.page = None
    return record


async def read_text(store: Store, entry: Entry) -> str:
    return (entry.value or "") if entry.row is None else (await _part(store, entry.row)).decode()


async def _part(store: Store, key: str) -> bytes:
    row = await store.get(key)
    if row is None:
        raise StoreError(f"the row {key} is missing")
    return row.value
