"""Withholding the tools that nobody has accepted. `_cluster/pins.py` has the record that the replicas share."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from ..._cluster.pins import PinRecord, ToolChange, pins_topic, update_pins
from ..._protocol.errors import quoted
from ..._protocol.messages import Needs
from ..._runtime.metrics import WITHHELD_TOOLS
from ..._runtime.runtime import Runtime
from ..._store.base import StoreError
from ..._values.digest import digest, random_id
from ..config import schema
from .listing import Listing

_PAUSE = 1

log = logging.getLogger("nonstick")


class Pins:
    """One pinned upstream. Until its record has been read, no tool is accepted."""

    needs = Needs.NAME  # else a withheld tool could be called under the header of another

    def __init__(self, upstream: str, runtime: Runtime) -> None:
        self._has_several_urls = False
        self._own_child: str | None = None
        self._upstream = upstream
        self._runtime = runtime
        self._record = PinRecord(runtime.settings.name, upstream)

    @property
    def has_changes(self) -> bool:
        return bool(self._record.changes)

    def adopt(self, spec: schema.UpstreamConfig) -> None:
        self._has_several_urls = len(schema.words(spec.url)) > 1
        self._own_child = random_id() if spec.command and spec.shared else None

    def withhold(self, listing: Listing) -> None:
        """Take the tools that are not accepted out of a list. It may then not be cached, since they can be any time."""
        accepts = self._record.accepts
        listing.withheld = frozenset(name for name in listing.tools if not accepts(name, digest(listing.items[name])))
        if listing.withheld:
            listing.tools = {name: tool for name, tool in listing.tools.items() if name not in listing.withheld}
            listing.ttl = 0

    async def review(self, listing: Listing, whose: str) -> None:
        """Report a list, and learn what has been accepted. In an outage, what was known before stands."""
        listed, exposed, source = listing.items, listing.tools, self._source(listing, whose)
        asked_at = time.time() - (time.monotonic() - listing.at)
        found: list[ToolChange] = []

        def observe(record: PinRecord) -> None:
            # Else a description that holds the time would have listeners list again, and find a change, for ever.
            waiting = {change.tool for change in record.changes}
            unseen = record.observe(listed, exposed, source, asked_at)
            found[:] = [change for change in unseen if change.tool not in waiting]

        try:
            await self._update(observe)
        except StoreError as error:
            outage = self._runtime.outage(error)
            if self._record.tools is None:
                raise outage from None
            return
        for change in found:
            what = f"The tool {quoted(change.tool)} of {self._upstream} is new or has changed"
            log.warning("%s, and is withheld. Review it with `nonstick upstreams`, or in the console.", what)
        if found:
            self._runtime.publish_soon(pins_topic(self._upstream))

    async def follow(self, changed: Callable[[], None]) -> None:
        """Call `changed` whenever any replica has found a change, or an operator has accepted one."""
        topic = pins_topic(self._upstream)

        async def read() -> None:
            before = self._record
            await self._update(lambda _: None)
            if before.tools is not None and before != self._record:
                changed()

        while not self._runtime.draining.is_set():
            with suppress(StoreError), await self._runtime.notifications.subscribe([topic]) as feed:
                await read()
                while await feed.next() is not None:
                    changed()
                    await read()
            await asyncio.sleep(_PAUSE)

    def _source(self, listing: Listing, whose: str) -> str | None:
        """Lists with one source come from one place, so the later one shows whether a change has been taken back."""
        if listing.borrowed:
            return None
        if self._has_several_urls:
            return random_id()
        return digest(whose, self._own_child)

    async def _update(self, change: Callable[[PinRecord], None]) -> None:
        self._record = await update_pins(self._runtime.store, self._record.server, self._upstream, change)
        withheld = {each.tool for each in self._record.changes}
        self._runtime.metrics.set(WITHHELD_TOOLS, (self._upstream,), len(withheld))
