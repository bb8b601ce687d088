"""The versions of an upstream's tools that are accepted, and the changes that wait for an operator.

One row holds them for all the replicas of a gateway, and never expires. A version that was accepted stays so, since
old and new ones run side by side during a deploy. So a replica's old copy of the row can only withhold too much.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping

import msgspec

from .._protocol.errors import quoted
from .._protocol.messages import Json
from .._store.base import Store
from .._store.rows import NewValue, Row
from .._values.digest import digest

_TAG = "pins"
_MOST_ROWS = 10_000
_MOST_ACCEPTED = 100  # versions of one tool
_MOST_CHANGES = 5  # of one tool
_UNSEEN_FOR = 600  # seconds after which anybody's list can show that a change is gone


class NotAcceptedError(Exception):
    """Nothing was accepted. The text says why."""


class Acceptance(msgspec.Struct):
    by: str | None  # None for a version of the first list
    at: float


class PinnedTool(msgspec.Struct):
    definition: Json  # the one that was accepted last
    accepted: dict[str, Acceptance]  # by digest, oldest first


class ToolChange(msgspec.Struct):
    tool: str
    digest: str
    definition: Json
    since: float
    seen: float
    source: str  # whose list showed it


class PinRecord(msgspec.Struct):
    server: str
    upstream: str
    tools: dict[str, PinnedTool] | None = None  # None until a list has been seen
    changes: list[ToolChange] = []

    def accepts(self, tool: str, version: str) -> bool:
        return self.tools is not None and tool in self.tools and version in self.tools[tool].accepted

    def observe(
        self, listed: Mapping[str, Json], exposed: Collection[str], source: str | None, asked_at: float
    ) -> list[ToolChange]:
        """Take note of a list, and give the changes that nobody had seen. The first list is accepted as it is.

        Only tools that are `exposed` to callers need an operator. A list does not show that a change is gone if it may
        be out of date: it has no `source`, or was asked for before the change was found.
        """
        now = time.time()
        versions = {name: digest(definition) for name, definition in listed.items()}
        if self.tools is None:
            self.tools = {name: PinnedTool(listed[name], {versions[name]: Acceptance(None, now)}) for name in listed}
        waiting = {name: versions[name] for name in exposed if not self.accepts(name, versions[name])}
        for change in list(self.changes):
            if waiting.get(change.tool) == change.digest:
                del waiting[change.tool]
                if source is not None and now > change.seen + _UNSEEN_FOR / 2:
                    change.seen, change.source = now, source
            elif source is None or asked_at < change.since:
                continue
            elif source == change.source or now > change.seen + _UNSEEN_FOR:
                self.changes.remove(change)
        found = [ToolChange(name, version, listed[name], now, now, source or "") for name, version in waiting.items()]
        for change in found:
            if len(others := self._changes_of(change.tool)) >= _MOST_CHANGES:
                self.changes.remove(others[0])
            self.changes.append(change)
        return found

    def accept(self, tool: str, version: str, by: str) -> None:
        what = f"{quoted(tool)} of {self.upstream}"
        if self.tools is not None and self.accepts(tool, version):
            who = self.tools[tool].accepted[version].by
            how = f"{who} has already accepted" if who else "The first list already had"
            raise NotAcceptedError(f"{how} this version of {what}. Nothing was changed.")
        waiting = {change.digest: change for change in self._changes_of(tool)}
        if self.tools is None or not waiting:
            raise NotAcceptedError(f"No change of {what} is waiting. The upstream may have taken it back.")
        if version not in waiting:
            problem = f"The version of {what} that is waiting does not have that digest, so nothing was accepted."
            raise NotAcceptedError(f"{problem} It may have changed again: look at the difference once more.")
        earlier = list(self.tools[tool].accepted.items()) if tool in self.tools else []
        accepted = dict([*earlier, (version, Acceptance(by, time.time()))][-_MOST_ACCEPTED:])
        self.tools[tool] = PinnedTool(waiting[version].definition, accepted)
        self.changes.remove(waiting[version])

    def _changes_of(self, tool: str) -> list[ToolChange]:
        return [change for change in self.changes if change.tool == tool]


def pins_topic(upstream: str) -> str:
    """What is published when a change is found or accepted."""
    return f"pins of {upstream}"


async def update_pins(store: Store, server: str, upstream: str, change: Callable[[PinRecord], object]) -> PinRecord:
    """Have `change` edit the record, again if somebody else wrote first. An unedited record is not written."""
    record = PinRecord(server, upstream)

    def edit(row: Row | None) -> NewValue | None:
        nonlocal record
        record = msgspec.json.decode(row.value, type=PinRecord) if row else PinRecord(server, upstream)
        before = msgspec.json.encode(record)
        change(record)
        after = msgspec.json.encode(record)
        return None if after == before else NewValue(after, tag=_TAG)

    await store.update(f"pins/{digest(server, upstream)}", edit)
    return record


async def all_pins(store: Store) -> list[PinRecord]:
    rows = await asyncio.gather(*map(store.get, await store.scan(_TAG, _MOST_ROWS)))
    return [msgspec.json.decode(row.value, type=PinRecord) for row in rows if row]
