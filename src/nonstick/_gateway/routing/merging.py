"""The lists and capabilities of several upstreams as those of one server."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._inbound.service import revisions
from ..._protocol.errors import quoted, unknown_method
from ..._protocol.messages import APPS, REVISION, TASKS, Json, Request
from ..._protocol.methods import LIST_KINDS
from ..._protocol.paging import page_after, read_cursor
from ..._protocol.request_extensions import LockedTools
from ..._runtime.pacing import paced
from ..._runtime.runtime import Runtime
from ..config import schema
from ..policies import access
from ..routed import DISCOVER, warn
from ..upstreams.listing import LISTS, Listing
from ..upstreams.offerings import capabilities_in
from ..upstreams.upstream import Upstream
from .gathering import Gathered, gather, lists_may_change
from .late import LateLists
from .table import Table

_LONGEST_NAME = 64  # the model APIs behind most hosts refuse a whole request over one longer name
# What an upstream that has not answered may turn out to have.
_UNKNOWN_OFFERS: Json = {
    "tools": {},
    "prompts": {},
    "resources": {"subscribe": True},
    "completions": {},
    "logging": {},
    "extensions": {APPS: {}, TASKS: {}, "io.modelcontextprotocol/skills": {}},
}


class _Item(NamedTuple):
    # The upstream's place in the config, then the item's in that upstream's list. It sorts as the items are listed,
    # and depends on no other upstream, so a cursor stays good when one drops out or comes back.
    position: str
    listing: Json


class Merger:
    """Answers discovery and lists. A result that lacks an upstream's answer may not be cached."""

    def __init__(self, table: Table, top_level: schema.GatewayConfig, runtime: Runtime, old_clients: bool) -> None:
        self._table = table
        self._top_level = top_level
        self._page_size = runtime.limits.page_size
        self._late = LateLists(runtime)
        self._places = {upstream: place for place, upstream in enumerate(table.upstreams)}
        self._versions = list(revisions(old_clients))

    async def discover(self, request: Request) -> Json:
        gathered = await self._gather(request)
        # An old client asks only once, and an upstream that is missing now may be there by the time it is needed.
        unknown = gathered.failures or any(listing.not_connected for listing in gathered.listings.values())
        offers = dict(_UNKNOWN_OFFERS) if unknown else {}
        notes = [self._top_level.instructions]
        for upstream, listing in gathered.listings.items():
            offers = _union(offers, capabilities_in(listing))
            if type(text := listing.items[DISCOVER].get("instructions")) is str and text:
                if prefix := self._table.prefixes[upstream]:
                    text = f"About the tools and prompts whose names begin with {prefix}:\n{text}"
                notes.append(text)
        if gathered.late or any(up.may_be_reloaded or lists_may_change(up, request) for up in gathered.listings):
            offers = _union(offers, {kind: {"listChanged": True} for kind in LIST_KINDS if kind in offers})
        instructions = "\n\n".join(filter(None, notes))
        about = {"instructions": instructions} if instructions else {}
        return {"supportedVersions": self._versions, "capabilities": offers, **about, **self._hints(request, gathered)}

    async def list(self, request: Request) -> Json:
        after = read_cursor(request.params.get("cursor") or None)
        gathered = await self._gather(request)
        for upstream in gathered.late:
            self._late.follow(upstream, request, gathered.listings.get(upstream))
        if gathered.failures and not gathered.listings:
            raise gathered.failures[0]
        # Any other list is empty if nobody has it. Discovery may have promised it, on any replica, and some old hosts
        # take an unknown method for a failed connection.
        must_be_offered = request.method == "tools/list" and request.revision == REVISION
        if must_be_offered and not gathered.late and not any(each.offered for each in gathered.listings.values()):
            raise unknown_method(request.method)
        items = []
        async for item in paced(self._items(request, gathered.listings)):
            if item.position > after:
                items.append(item)
            if len(items) > self._page_size:
                break
        page, next_cursor = page_after(after, items, lambda item: item.position, self._page_size)
        hints = self._hints(request, gathered)
        return {LISTS[request.method][0]: [item.listing for item in page], **next_cursor, **hints}

    async def _gather(self, request: Request) -> Gathered:
        upstreams, method = self._table.open_to(request), request.method
        return await gather(upstreams, method, request, lambda upstream: upstream.offerings.fetch(method, request))

    def _hints(self, request: Request, gathered: Gathered) -> Json:
        if gathered.late:
            return {"ttlMs": 0, "cacheScope": "private"}
        listings = gathered.listings.values()
        ttls = [listing.ttl for listing in listings if listing.offered]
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
                if prefix and noun == "tools":
                    name = listing.tools[own].prefixed["name"]
                if (owner := owners.setdefault(name, upstream)) is not upstream:
                    _warn_of_collision(name, key, owner, upstream)
                elif prefix and len(name) > _LONGEST_NAME:
                    fix = f'Give {upstream.name} a shorter "prefix".'
                    warn(f"{quoted(name)} is over {_LONGEST_NAME} characters, so it is left out. {fix}")
                elif noun != "tools":
                    yield _Item(position, listing.items[own] | {key: name})
                elif shows(tool := listing.tools[own]) or listing.not_connected:
                    if locked is not None and not tool.scopes <= request.caller.scopes:
                        locked.add(name)
                    yield _Item(position, tool.prefixed if prefix else tool.listing)
            for own in listing.withheld:
                owners.setdefault(prefix + own, upstream)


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
