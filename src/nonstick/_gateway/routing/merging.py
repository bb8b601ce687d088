"""The lists and capabilities of several upstreams as those of one server."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..._inbound.service import revisions
from ..._outbound.link import member
from ..._protocol.errors import quoted, unknown_method
from ..._protocol.messages import Json, Request
from ..._protocol.methods import LIST_KINDS
from ..._protocol.paging import page_after, read_cursor
from ..._protocol.request_extensions import LockedTools
from ..config import schema
from ..policies import access
from ..routed import DISCOVER, warn
from ..upstreams.offerings import LISTS, Listing
from ..upstreams.upstream import Upstream
from .table import Table, ask_all

_LONGEST_NAME = 64  # the model APIs behind most hosts refuse a whole request over one longer name
_SHORT_TTL = 5000
_UNKNOWN_OFFERS: Json = {kind: {"listChanged": True} for kind in LIST_KINDS}


class _Item(NamedTuple):
    # The upstream's place in the config, then the item's in that upstream's list. It sorts as the items are listed,
    # and depends on no other upstream, so a cursor stays good when one drops out or comes back.
    position: str
    listing: Json


class Merger:
    """Answers discovery and lists. An upstream that fails is left out, and the result then has a short `ttlMs`."""

    def __init__(self, table: Table, top_level: schema.GatewayConfig, page_size: int, old_clients: bool) -> None:
        self._table = table
        self._top_level = top_level
        self._page_size = page_size
        self._places = {upstream: place for place, upstream in enumerate(table.upstreams)}
        self._versions = list(revisions(old_clients))

    async def discover(self, request: Request) -> Json:
        listings, hints, complete = await self._gather(request)
        # An old client asks only once, and an upstream that is down now may be back by the time it lists.
        offers = {} if complete else dict(_UNKNOWN_OFFERS)
        notes = [self._top_level.instructions]
        for upstream, listing in listings.items():
            found = listing.items[DISCOVER]
            offers = _union(offers, member(found, "capabilities"))
            if type(text := found.get("instructions")) is str and text:
                if prefix := self._table.prefixes[upstream]:
                    text = f"About the tools and prompts whose names begin with {prefix}:\n{text}"
                notes.append(text)
        instructions = "\n\n".join(filter(None, notes))
        about = {"instructions": instructions} if instructions else {}
        return {"supportedVersions": self._versions, "capabilities": offers, **about, **hints}

    async def list(self, request: Request) -> Json:
        after = read_cursor(request.params.get("cursor") or None)
        listings, hints, complete = await self._gather(request)
        if complete and not any(listing.offered for listing in listings.values()):
            raise unknown_method(request.method)
        items = list(self._items(request, listings))
        page, next_cursor = page_after(after, items, lambda item: item.position, self._page_size)
        return {LISTS[request.method][0]: [item.listing for item in page], **next_cursor, **hints}

    async def _gather(self, request: Request) -> tuple[dict[Upstream, Listing], Json, bool]:
        """The listings of the upstreams that answered, the cache hints for their merger, and whether all did."""
        upstreams = self._table.open_to(request)
        listings, failures = await ask_all(
            upstreams, lambda upstream: upstream.offerings.fetch(request.method, request)
        )
        if failures and not listings and request.method != DISCOVER:
            raise failures[0]
        return listings, self._hints(request, listings.values(), bool(failures)), not failures

    def _hints(self, request: Request, listings: Collection[Listing], partial: bool) -> Json:
        ttls = [listing.ttl for listing in listings if listing.offered]
        if partial:
            ttls.append(_SHORT_TTL)
        same_for_all = self._top_level.auth is None and not access.narrows(request)
        public = same_for_all and all(listing.public for listing in listings)
        return {"ttlMs": min(ttls, default=0), "cacheScope": "public" if public else "private"}

    def _items(self, request: Request, listings: dict[Upstream, Listing]) -> Iterator[_Item]:
        noun, key = LISTS[request.method]
        shows = access.view(self._top_level, request)
        locked = request.extensions.get(LockedTools)
        owners: dict[str, Upstream] = {}
        for upstream, listing in listings.items():
            prefix = self._table.prefixes[upstream] if key == "name" else ""
            for index, own in enumerate(listing.tools if noun == "tools" else listing.items):
                name, position = prefix + own, f"{self._places[upstream]:06}.{index:09}"
                if (owner := owners.setdefault(name, upstream)) is not upstream:
                    _warn_of_collision(name, key, owner, upstream)
                elif prefix and len(name) > _LONGEST_NAME:
                    fix = f'Give {upstream.name} a shorter "prefix".'
                    warn(f"{quoted(name)} is over {_LONGEST_NAME} characters, so it is left out. {fix}")
                elif noun != "tools":
                    yield _Item(position, listing.items[own] | {key: name})
                elif shows(tool := listing.tools[own]):
                    if locked is not None and not tool.scopes <= request.caller.scopes:
                        locked.add(name)
                    yield _Item(position, tool.prefixed if prefix else tool.listing)


def _warn_of_collision(name: str, key: str, first: Upstream, second: Upstream) -> None:
    fix = 'Give one of them another "prefix".' if key == "name" else f"It is at /mcp/{second.name}."
    warn(f"Both {first.name} and {second.name} have {quoted(name)}, so the second is left out. {fix}")


def _union(ours: Json, theirs: Json) -> Json:
    """The capabilities that either has."""
    union = dict(ours)
    for name, value in theirs.items():
        if type(value) is dict and type(ours.get(name)) is dict:
            union[name] = _union(ours[name], value)
        else:
            union[name] = ours.get(name) or value
    return union
