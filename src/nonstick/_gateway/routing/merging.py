"""The lists and capabilities of several upstreams as those of one server."""

from collections.abc import Collection, Iterator

from ..._inbound.service import revisions
from ..._outbound.link import member
from ..._protocol.errors import quoted, unknown_cursor, unknown_method
from ..._protocol.messages import Json, Request
from ..._protocol.methods import LIST_KINDS
from ..._protocol.request_extensions import LockedTools
from ..config import schema
from ..policies import access
from ..routed import warn
from ..upstreams.offerings import DISCOVER, LISTS, Listing
from ..upstreams.upstream import Upstream
from .table import Table, each

_LONGEST_NAME = 64  # the model APIs behind most hosts refuse a whole request over one longer name
_SHORT_TTL = 5000
_UNKNOWN_OFFERS: Json = {kind: {"listChanged": True} for kind in LIST_KINDS}


class Merger:
    def __init__(self, table: Table, policy: schema.Policy, page_size: int, old_clients: bool) -> None:
        self._table = table
        self._policy = policy
        self._page_size = page_size
        self._versions = list(revisions(old_clients))

    async def discover(self, request: Request) -> Json:
        listings, hints, whole = await self._gather(request)
        # An old client asks only once, and an upstream that is down now may be back by the time it lists.
        offers = {} if whole else dict(_UNKNOWN_OFFERS)
        notes = [self._policy.instructions]
        for upstream, listing in listings.items():
            found = listing.items[DISCOVER]
            offers = _united(offers, member(found, "capabilities"))
            if type(text := found.get("instructions")) is str and text:
                prefix = self._table.prefixes[upstream]
                notes.append(
                    f"About the tools and prompts whose names begin with {prefix}:\n{text}" if prefix else text
                )
        instructions = "\n\n".join(filter(None, notes))
        about = {"instructions": instructions} if instructions else {}
        return {"supportedVersions": self._versions, "capabilities": offers, **about, **hints}

    async def list(self, request: Request) -> Json:
        cursor = request.params.get("cursor") or "0"
        if not (type(cursor) is str and cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
            raise unknown_cursor()
        listings, hints, whole = await self._gather(request)
        if whole and not any(listing.offered for listing in listings.values()):
            raise unknown_method(request.method)
        items, end = list(self._items(request, listings)), int(cursor) + self._page_size
        more = {"nextCursor": str(end)} if end < len(items) else {}
        return {LISTS[request.method][0]: items[int(cursor) : end], **more, **hints}

    async def _gather(self, request: Request) -> tuple[dict[Upstream, Listing], Json, bool]:
        upstreams = self._table.open_to(request)
        listings, failures = await each(upstreams, lambda upstream: upstream.catalogue.fetch(request.method, request))
        if failures and not listings and request.method != DISCOVER:
            raise failures[0]
        return listings, self._hints(request, listings.values(), bool(failures)), not failures

    def _hints(self, request: Request, listings: Collection[Listing], partial: bool) -> Json:
        ttl = min([listing.ttl for listing in listings if listing.offered] + [_SHORT_TTL] * partial, default=0)
        alike = self._policy.auth is None and not access.narrows(request)
        return {"ttlMs": ttl, "cacheScope": "public" if alike and all(each.public for each in listings) else "private"}

    def _items(self, request: Request, listings: dict[Upstream, Listing]) -> Iterator[Json]:
        (noun, key), shows = LISTS[request.method], access.view(self._policy, request)
        owners: dict[str, Upstream] = {}
        for upstream, listing in listings.items():
            prefix = self._table.prefixes[upstream] if key == "name" else ""
            for own in listing.tools if noun == "tools" else listing.items:
                name, tool = prefix + own, listing.tools.get(own)
                if (owner := owners.setdefault(name, upstream)) is not upstream:
                    fix = 'Give one of them another "prefix".' if key == "name" else f"It is at /mcp/{upstream.name}."
                    warn(f"Both {owner.name} and {upstream.name} have {quoted(name)}, so the second is left out. {fix}")
                elif prefix and len(name) > _LONGEST_NAME:
                    fix = f'Give {upstream.name} a shorter "prefix".'
                    warn(f"{quoted(name)} is over {_LONGEST_NAME} characters, so it is left out. {fix}")
                elif tool is None:
                    yield listing.items[own] | {key: name}
                elif shows(tool):
                    if (
                        locked := request.extensions.get(LockedTools)
                    ) is not None and not tool.scopes <= request.caller.scopes:
                        locked.add(name)
                    yield tool.prefixed if prefix else tool.listing


def _united(ours: Json, theirs: Json) -> Json:
    united = dict(ours)
    for name, value in theirs.items():
        both = type(value) is dict and type(ours.get(name)) is dict
        united[name] = _united(ours[name], value) if both else ours.get(name) or value
    return united
