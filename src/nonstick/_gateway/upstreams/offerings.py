"""What an upstream offers. A list is always fetched for the caller who asks; routing goes by the latest one."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..._outbound.errors import InvalidReply
from ..._outbound.link import member
from ..._outbound.listing import objects, pages
from ..._protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, ProtocolError, unavailable
from ..._protocol.messages import Json, Request
from ..._values.cache import BoundedCache
from ..._values.single_flight import SingleFlight
from ..routed import DISCOVER, Forward, UpstreamTool, identity, subrequest

# For each list: its member in a result, and the member that tells its items apart.
LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
    "skills/list": ("skills", "uri"),
}

_FRESH_FOR = 60  # how long a list is routed by without fetching it again
_KEPT_FOR = 3600  # how long it stands in for an upstream that is down
_SECOND_CHANCE = 1  # how long to wait for an upstream whose last failure took longer than this

# From an upstream's tools by name to those that exist for callers.
Admit = Callable[[dict[str, Json]], dict[str, UpstreamTool]]


@dataclass(slots=True)
class Listing:
    """All pages of one list, or the result of discovery. `tools` are those of `items` that the config admits."""

    items: dict[str, Json] = field(default_factory=dict)
    tools: dict[str, UpstreamTool] = field(default_factory=dict)
    ttl: int = _FRESH_FOR * 1000
    public: bool = True
    offered: bool = True
    at: float = field(default_factory=time.monotonic)


class Offerings:
    """One upstream's lists and capabilities. They are kept for each caller if the upstream is `personal`."""

    def __init__(self, name: str, call: Forward, admit: Admit, personal: Callable[[], bool], wait: float) -> None:
        self._name = name
        self._call = call
        self._admit = admit
        self._personal = personal
        self._wait = wait
        self._latest = BoundedCache[str, Listing]()
        self._failed_slowly = BoundedCache[str, bool]()
        self._deadlines: dict[str, float] = {}
        self._fetches = SingleFlight[Listing]()

    async def capabilities(self, request: Request) -> Json:
        return member((await self.known(DISCOVER, request)).items[DISCOVER], "capabilities")

    async def known(self, method: str, request: Request) -> Listing:
        """A recent list. While the upstream is down its last one stands, so that no name is routed elsewhere."""
        listing = self._latest.get(self._key(method, request))
        if listing is not None and time.monotonic() < listing.at + _FRESH_FOR:
            return listing
        try:
            return await self.fetch(method, request)
        except ProtocolError:
            if listing is None:
                raise
            return listing

    async def fetch(self, method: str, request: Request, *, fresh: bool = False) -> Listing:
        """Requests share one attempt and its deadline. Past that it goes on, but holds up nobody."""
        if method in LISTS and not await self._may_have(method, request):
            return self._keep(method, request, Listing(offered=False))
        flight = f"{method} {fresh} {identity(request.caller)}"
        wait = self._wait
        if self._failed_slowly.get(self._key(method, request)):
            wait = min(wait, _SECOND_CHANCE)
        deadline = self._deadlines.setdefault(flight, time.monotonic() + wait)
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                return await self._fetches.join(flight, lambda: self._attempt(flight, method, request, fresh))
        except TimeoutError:
            message = f"The upstream {self._name} has not answered {method} yet. Try again shortly."
            raise unavailable("upstream_unavailable", message) from None

    def _key(self, method: str, request: Request) -> str:
        return method + identity(request.caller) if self._personal() else method

    async def _attempt(self, flight: str, method: str, request: Request, fresh: bool) -> Listing:
        listing, began, key = Listing(), time.monotonic(), self._key(method, request)
        try:
            await self._fill(listing, method, request, fresh)
        except (ProtocolError, InvalidReply) as error:
            if time.monotonic() > began + _SECOND_CHANCE:
                self._failed_slowly.put(key, True, until=time.time() + _KEPT_FOR)
            if isinstance(error, InvalidReply):
                raise ProtocolError(INTERNAL_ERROR, f"{self._name} failed: {error.cause}", status=502) from None
            if error.code != METHOD_NOT_FOUND or method == DISCOVER:
                raise
            listing.offered = False
        finally:
            del self._deadlines[flight]
        self._failed_slowly.drop(key)
        return self._keep(method, request, listing)

    def _keep(self, method: str, request: Request, listing: Listing) -> Listing:
        key = self._key(method, request)
        if method == "tools/list":
            former = self._latest.get(key)
            if former is not None and list(former.items.items()) == list(listing.items.items()):
                listing.tools = former.tools
            else:
                listing.tools = self._admit(listing.items)
        self._latest.put(key, listing, until=time.time() + _KEPT_FOR)
        return listing

    async def _may_have(self, method: str, request: Request) -> bool:
        """Some servers die of a method that they do not know. Others have tools and forget to say so."""
        offers, family = await self.capabilities(request), method.partition("/")[0]
        return (
            family == "tools" or family in offers or f"io.modelcontextprotocol/{family}" in member(offers, "extensions")
        )

    async def _fill(self, listing: Listing, method: str, request: Request, fresh: bool) -> None:
        async def get_page(params: Json) -> Json:
            return await self._call(replace(subrequest(request, method, params), fresh=fresh))

        ttls = []
        async for page in pages(self._name, get_page):
            if method == DISCOVER:
                declared = member(page, "capabilities").items()
                offers = {name: _without_nulls(each) for name, each in declared if type(each) is dict}
                listing.items[DISCOVER] = page | {"capabilities": offers}
            else:
                held_in, key = LISTS[method]
                items = map(_without_nulls, objects(page, held_in))
                listing.items |= {item[key]: item for item in items if type(item.get(key)) is str}
            ttls.append(ttl if type(ttl := page.get("ttlMs")) is int else 0)
            listing.public = listing.public and page.get("cacheScope") == "public"
        listing.ttl = min(ttls)


def _without_nulls(members: Json) -> Json:
    """Some servers write null for what they leave out. A strict client would refuse a whole merged list over one."""
    return {name: value for name, value in members.items() if value is not None}
