"""What an upstream offers. A list is asked for anew for each caller; routing goes by the latest one."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from ..._outbound.errors import InvalidReply, RemoteError
from ..._outbound.link import member
from ..._outbound.listing import objects, pages
from ..._protocol.errors import ERROR_KEY, INTERNAL_ERROR, METHOD_NOT_FOUND, ProtocolError, quoted
from ..._protocol.messages import ANONYMOUS, Json, Request
from ..._runtime.pacing import paced
from ..._values.cache import BoundedCache
from ..._values.digest import digest
from ..._values.single_flight import SingleFlight
from ..config import schema
from ..routed import DISCOVER, LISTEN, Forward, identity, subrequest, warn
from .definitions import repaired_items
from .errors import NotConnectedError
from .last_known import LastKnown
from .listing import BORROWED, LISTS, Admit, Listing
from .stand_in import stand_in_listing, stand_in_tool

if TYPE_CHECKING:
    from .pinning import Pins

_LONGEST_WAIT = 20  # for a list, unless the config has a `listTimeout`
_MANY_TOOLS = 500
_KEPT_FOR = 3600  # how long a list is routed by while its upstream is down
_SECOND_CHANCE = 1  # how long to wait for an upstream whose last failure took longer than this

log = logging.getLogger("nonstick")


class NotAnsweredError(ProtocolError):
    """The wait for a list is over, though the attempt goes on."""

    def __init__(self, upstream: str, method: str) -> None:
        message = f"The upstream {upstream} has not answered {method} yet. Try again shortly."
        super().__init__(INTERNAL_ERROR, message, {ERROR_KEY: "upstream_unavailable", "retryable": True}, status=503)


class Offerings:
    """One upstream's lists and capabilities. They are kept for each caller if the upstream is `personal`."""

    def __init__(
        self,
        name: str,
        spec: schema.UpstreamConfig,
        call: Forward,
        admit: Admit,
        personal: Callable[[], bool],
        last_known: LastKnown,
        pins: "Pins | None",
    ) -> None:
        self.last_known = last_known
        self.longest_wait = spec.list_timeout or _LONGEST_WAIT
        self.failing: set[str] = set()  # the methods whose last answer was an error
        self.stand_in = stand_in_tool(name, spec)
        self._needs_connection = spec.needs_connection
        self._sees_headers = isinstance(spec, schema.AppConfig)
        self._name = name
        self._call = call
        self._admit = admit
        self._personal = personal
        self._pins = pins
        self._has_catalogue = spec.has_catalogue
        self._pins_changed_at = -math.inf
        self._differs_by_caller = (
            spec.lists_per_caller or spec.needs_connection or spec.exchanges_tokens or self._sees_headers
        )
        self._anybodys_tools: Listing | None = None  # to compare a caller's first list with
        self._latest = BoundedCache[str, Listing]()
        self._failed_slowly = BoundedCache[str, bool]()
        self._asked_at: dict[tuple[str, str], float] = {}  # by method and caller, while there is no answer
        self._answered_at: dict[str, float] = {}  # by method
        self._fetches = SingleFlight[Listing]()

    async def capabilities(self, request: Request) -> Json:
        return capabilities_in(await self.known(DISCOVER, request))

    async def known(self, method: str, request: Request, patience: float = math.inf) -> Listing:
        """A recent list. While the upstream is down its last one stands, so that no name is routed elsewhere."""
        listing = self._latest.get(self._key(method, request))
        if listing is not None and listing.borrowed and method != DISCOVER and not self._is_browsing(request):
            listing = None
        if listing is not None and listing.is_fresh and not self._is_outdated(method, listing):
            return listing
        try:
            return await self.fetch(method, request, patience=patience)
        except ProtocolError:
            if listing is None:
                raise
            return listing

    async def fetch(self, method: str, request: Request, *, fresh: bool = False, patience: float = math.inf) -> Listing:
        """Requests share one attempt and its deadline. Past that it goes on, but holds up nobody."""
        if method in LISTS:
            discovered = await self.known(DISCOVER, request, patience)
            if foregone := self._foregone(method, request, discovered):
                return foregone
        wait = min(self.longest_wait, patience)
        if self._failed_slowly.get(self._key(method, request)):
            wait = min(wait, _SECOND_CHANCE)
        now = time.monotonic()
        asked_at = self._asked_at.get((method, identity(request.caller)), now)
        try:
            async with asyncio.timeout(asked_at + wait - now):
                return await self._join(method, request, fresh)
        except TimeoutError:
            raise NotAnsweredError(self._name, method) from None

    async def fetch_without_deadline(self, method: str, request: Request, *, fresh: bool = False) -> Listing:
        discovered = await self._join(DISCOVER, request, fresh)
        if method == DISCOVER:
            return discovered
        return self._foregone(method, request, discovered) or await self._join(method, request, fresh)

    def waiting_since(self, method: str, request: Request) -> float:
        """When the upstream was asked what this caller's list still waits for; or now, if it owes no answer."""
        now, caller = time.monotonic(), identity(request.caller)
        return min(self._asked_at.get((DISCOVER, caller), now), self._asked_at.get((method, caller), now))

    def silent_for(self) -> float:
        """For how many seconds it has owed somebody a list that it has given to nobody since."""
        now = time.monotonic()
        owed = [at for (method, _), at in self._asked_at.items() if at > self._answered_at.get(method, -math.inf)]
        return now - min(owed, default=now)

    def inherit(self, former: "Offerings") -> None:
        """Take over the lists that all callers had before a reload, under today's rules, in case it is down or slow."""
        for method in (DISCOVER, *LISTS):
            if (kept := former._latest.get(method)) is None:
                continue
            listing = replace(kept, at=-math.inf, withheld=frozenset())
            if method == "tools/list":
                listing.tools = self._admit(listing.items)
                if self._pins is not None:
                    self._pins.withhold(listing)
            self._latest.put(method, listing, until=time.time() + _KEPT_FOR)
            if listing.public and not self._personal():
                self.last_known.remember(method, ANONYMOUS, listing)

    def pins_changed(self) -> None:
        """Some replica has seen other tools, or an operator has accepted one. The lists in hand are fetched again."""
        self._pins_changed_at = time.monotonic()

    def _is_outdated(self, method: str, listing: Listing | None) -> bool:
        return method == "tools/list" and listing is not None and listing.at <= self._pins_changed_at

    def _is_browsing(self, request: Request) -> bool:
        """Whether the catalogue will do for the client's request, since that only looks at what is offered."""
        return self._has_catalogue and (request.method in LISTS or request.method in (DISCOVER, LISTEN))

    def _key(self, method: str, request: Request) -> str:
        return method + identity(request.caller) if self._personal() else method

    async def _join(self, method: str, request: Request, fresh: bool) -> Listing:
        fresh = fresh or self._is_outdated(method, self._latest.get(self._key(method, request)))
        flight = f"{method} {fresh} {self._is_browsing(request)} {identity(request.caller)}"
        if self._sees_headers:  # so each request may get another list
            flight += str(id(request._headers))
        return await self._fetches.join(flight, lambda: self._attempt(method, request, fresh))

    async def _attempt(self, method: str, request: Request, fresh: bool) -> Listing:
        began, key, asking = time.monotonic(), self._key(method, request), (method, identity(request.caller))
        self._asked_at.setdefault(asking, began)
        try:
            listing = await self._receive(method, request, fresh)
        except NotConnectedError as error:
            return self._not_connected(method, request, error)
        except ProtocolError:
            if time.monotonic() > began + _SECOND_CHANCE:
                self._failed_slowly.put(key, True, until=time.time() + _KEPT_FOR)
            self.last_known.forget(method, request.caller)
            raise
        finally:
            self._asked_at.pop(asking, None)
        self._answered_at[method] = time.monotonic()
        self._failed_slowly.drop(key)
        return await self._keep(method, request, listing)

    async def _receive(self, method: str, request: Request, fresh: bool) -> Listing:
        """A failure to reach the upstream is logged by its pool, and an answer that is no list is logged here."""
        try:
            listing = await self._all_pages(method, request, fresh)
        except InvalidReply as error:
            self._note_failure(method, error.cause)
            raise ProtocolError(INTERNAL_ERROR, f"{self._name} failed: {error.cause}", status=502) from None
        except ProtocolError as error:
            lacks_it = error.code == METHOD_NOT_FOUND and method != DISCOVER
            if not lacks_it:
                if isinstance(error, RemoteError):
                    self._note_failure(method, f"error {error.code}, {quoted(error.message)}.")
                raise
            if method == "tools/list" and "tools" in await self.capabilities(request):
                self._note_failure(method, "it declares tools, but does not know that method.")
                return Listing(offered=False)
            listing = Listing(offered=False)
        self.failing.discard(method)
        return listing

    def _note_failure(self, method: str, cause: str) -> None:
        if self._needs_connection:  # it may concern one user alone, and says nothing of the upstream's health
            warn(f"A user's list goes on without {self._name}, which fails {method}: {cause}")
        elif method not in self.failing:
            self.failing.add(method)
            log.warning("Lists go on without %s, which fails %s: %s", self._name, method, cause)

    async def _keep(self, method: str, request: Request, listing: Listing) -> Listing:
        former = self._latest.get(self._key(method, request))
        if former is not None and former.received == listing.received and not self._needs_review(method, former):
            listing.received, listing.items, listing.tools = former.received, former.items, former.tools
        else:
            listing.items = {}
            async for item in paced(listing.received):
                listing.items |= repaired_items(self._name, method, [item])
            if method == "tools/list":
                await self._admit_tools(request, listing, former)
        return self._remember(method, request, listing)

    def _needs_review(self, method: str, former: Listing) -> bool:
        if self._pins is None or method != "tools/list":
            return False
        return bool(former.withheld) or self._pins.has_changes or self._is_outdated(method, former)

    async def _admit_tools(self, request: Request, listing: Listing, former: Listing | None) -> None:
        if len(listing.items) > _MANY_TOOLS:  # the rules need the whole list, so they cannot be paced
            listing.tools = await asyncio.to_thread(self._admit, listing.items)
        else:
            listing.tools = self._admit(listing.items)
        earlier = former or self._anybodys_tools
        if not listing.is_overtaken_by(earlier):  # or it would seem to take a change back
            await self._note_changes(request, listing, earlier)
        if self._pins is not None:
            self._pins.withhold(listing)

    async def _note_changes(self, request: Request, listing: Listing, earlier: Listing | None) -> None:
        if self._pins is not None:
            await self._pins.review(listing, self._key("tools/list", request))
            return
        if earlier is not None:
            _log_changes(self._name, earlier.items, listing.items)
        if not self._differs_by_caller:
            self._anybodys_tools = listing

    def _remember(self, method: str, request: Request, listing: Listing) -> Listing:
        key = self._key(method, request)
        if not listing.is_overtaken_by(self._latest.get(key)):
            self._latest.put(key, listing, until=time.time() + _KEPT_FOR)
            self.last_known.remember(method, request.caller, listing)
        return listing

    def _foregone(self, method: str, request: Request, discovered: Listing) -> Listing | None:
        """The list, if discovery shows that the upstream need not be asked for it."""
        if discovered.not_connected:
            return self._not_connected(method, request, discovered.not_connected)
        if not _may_have(method, capabilities_in(discovered)):
            return self._remember(method, request, Listing(offered=False, borrowed=discovered.borrowed))
        return None

    def _not_connected(self, method: str, request: Request, why: NotConnectedError) -> Listing:
        """A stand-in is never kept, since the user may connect at any moment, on any replica."""
        for each in (DISCOVER, *LISTS):
            self._latest.drop(self._key(each, request))
        self.last_known.forget(DISCOVER, request.caller)
        return stand_in_listing(method, self.stand_in, why)

    async def _all_pages(self, method: str, request: Request, fresh: bool) -> Listing:
        async def get_page(params: Json) -> Json:
            own = subrequest(request, method, params)
            return await self._call(replace(own, fresh=fresh, browsing=self._is_browsing(request)))

        listing, ttls = Listing(), []
        async for page in pages(self._name, get_page):
            if method == DISCOVER:
                listing.received = [{name: page.get(name) for name in ("capabilities", "instructions")}]
            else:
                listing.received += objects(page, LISTS[method][0])
            listing.borrowed = listing.borrowed or BORROWED in page
            ttls.append(ttl if type(ttl := page.get("ttlMs")) is int else 0)
            listing.public = listing.public and page.get("cacheScope") == "public"
        listing.ttl = min(ttls)
        return listing


def _log_changes(upstream: str, before: dict[str, Json], after: dict[str, Json]) -> None:
    for name, definition in after.items():
        if before.get(name) != definition:
            how = "has changed" if name in before else "is new"
            what = f"The tool {quoted(name)} of {upstream} {how} (version {digest(definition)[:8]})."
            warn(f'{what} With "pin": true, it would wait for an operator to accept that.')


def _may_have(method: str, offers: Json) -> bool:
    """Some servers die of a method that they do not know. Others have tools and forget to say so."""
    family = method.partition("/")[0]
    return family == "tools" or family in offers or f"io.modelcontextprotocol/{family}" in member(offers, "extensions")


def capabilities_in(discovered: Listing) -> Json:
    return member(discovered.items[DISCOVER], "capabilities")
