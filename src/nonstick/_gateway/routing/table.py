"""Which upstream has a name, a URI or a task. Of two that have the same, the first in the config is meant."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

import msgspec

from ..._outbound.link import member
from ..._protocol.errors import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    NotFoundError,
    ProtocolError,
    ScopeError,
    quoted,
    unknown_name,
)
from ..._protocol.messages import APPS, Json, Request, declares
from ..._runtime.runtime import Runtime
from ..routed import Routed, UpstreamTool
from ..upstreams.offerings import Listing
from ..upstreams.upstream import Upstream, task_key

T = TypeVar("T")


async def each(
    upstreams: Sequence[Upstream], ask: Callable[[Upstream], Awaitable[T]]
) -> tuple[dict[Upstream, T], list[ProtocolError]]:
    """What they all answer, asked together, and the failures of the rest."""

    async def attempt(upstream: Upstream) -> T | ProtocolError:
        try:
            return await ask(upstream)
        except ProtocolError as error:
            return error

    outcomes = dict(zip(upstreams, await asyncio.gather(*map(attempt, upstreams)), strict=True))
    answers = {upstream: found for upstream, found in outcomes.items() if not isinstance(found, ProtocolError)}
    return answers, [found for found in outcomes.values() if isinstance(found, ProtocolError)]


async def first(upstreams: Iterable[Upstream], request: Routed, missing: ProtocolError) -> tuple[Upstream, Json]:
    """Ask one after another until one knows what is meant."""
    failures = []
    for upstream in upstreams:
        try:
            return upstream, await upstream(request)
        except ProtocolError as error:
            if error.code not in (INVALID_PARAMS, METHOD_NOT_FOUND, 0, -32603) or "requestState" in request.params:
                raise
            failures.append(error)
    raise next((error for error in failures if error.status == 503), failures[0] if failures else missing)


class Table:
    def __init__(self, upstreams: Sequence[Upstream], runtime: Runtime, *, prefixed: bool) -> None:
        self.upstreams = upstreams
        self.prefixes = {upstream: (upstream.spec.prefix or "") if prefixed else "" for upstream in upstreams}
        self._runtime = runtime
        self._named = {upstream.name: upstream for upstream in upstreams}
        self._by_prefix: dict[str, list[tuple[int, Upstream]]] = {}
        for place, upstream in enumerate(upstreams):
            self._by_prefix.setdefault(self.prefixes[upstream], []).append((place, upstream))
        self._lengths = {len(prefix) for prefix in self._by_prefix}

    def open_to(self, request: Request) -> list[Upstream]:
        """The upstreams whose scopes the caller has. With none, they are told what the first one needs."""
        if found := [upstream for upstream in self.upstreams if upstream.scopes <= request.caller.scopes]:
            return found
        raise ScopeError(self.upstreams[0].scopes)

    async def tool(self, request: Request, name: str) -> tuple[Upstream, UpstreamTool]:
        try:
            upstream, listing, own = await self._find("tools/list", request, name)
            return upstream, listing.tools[own]
        except ProtocolError as error:
            if error.code != INVALID_PARAMS or not declares(request.capabilities, "extensions", APPS):
                raise
            # An app's view knows its server's tools by their own names.
            listings, _ = await each(self.open_to(request), lambda up: up.catalogue.known("tools/list", request))
            found = [
                (up, listing.tools[name])
                for up, listing in listings.items()
                if name in listing.tools and _has_views(listing)
            ]
            if not found:
                raise
            if len(found) > 1:
                fix = f"Call {' or '.join(tool.public for _, tool in found)}, or connect to /mcp/<name>."
                raise ProtocolError(INVALID_PARAMS, f"Several upstreams have a tool {quoted(name)}. {fix}") from None
            return found[0]

    async def prompt(self, request: Request, name: str) -> tuple[Upstream, str]:
        upstream, _, own = await self._find("prompts/list", request, name)
        return upstream, own

    async def _find(self, method: str, request: Request, name: str) -> tuple[Upstream, Listing, str]:
        """Only upstreams whose prefix fits are looked at, so the cost does not depend on how many there are."""
        fitting = [found for n in self._lengths if n <= len(name) for found in self._by_prefix.get(name[:n], ())]
        fitting.sort()
        failures: dict[Upstream, ProtocolError] = {}
        for again in (False, True):  # it may be new since the last list
            for _, upstream in fitting:
                if upstream in failures:
                    continue
                try:
                    catalogue = upstream.catalogue
                    listing = await (
                        catalogue.fetch(method, request, fresh=True) if again else catalogue.known(method, request)
                    )
                except ProtocolError as error:
                    failures[upstream] = error
                    continue
                own = name[len(self.prefixes[upstream]) :]
                if own in (listing.tools if method == "tools/list" else listing.items):
                    return upstream, listing, own
        raise next(iter(failures.values()), unknown_name(method.partition("s/")[0], name))

    async def holders(self, request: Request, uri: str) -> list[Upstream]:
        """The upstream that lists a URI, or else all that might have it, likeliest first."""
        upstreams = self.open_to(request)
        if len(upstreams) == 1:
            return upstreams

        async def likeness(upstream: Upstream) -> int:
            catalogue = upstream.catalogue
            lists = [
                await catalogue.known(method, request)
                for method in ("resources/list", "resources/templates/list", "skills/list")
            ]
            if any(uri in listing.items for listing in lists):
                return 4
            bases = [key.partition("{")[0] for key in lists[1].items] + [
                key.rpartition("/")[0] + "/" for key in lists[2].items
            ]
            if any(f"{uri}/".startswith(base) for base in bases):
                return 3
            scheme = uri.partition(":")[0] + ":"
            if any(key.startswith(scheme) for listing in lists for key in listing.items):
                return 2
            return int("resources" in await catalogue.offers(request))

        scores, failures = await each(upstreams, likeness)
        found = sorted((upstream for upstream in scores if scores[upstream]), key=lambda upstream: -scores[upstream])
        if not found:
            raise failures[0] if failures else NotFoundError(uri)
        return found[:1] if scores[found[0]] == 4 else found

    async def task(self, request: Request, id: str) -> tuple[Upstream, str | None]:
        """The upstream of one of the caller's tasks, and the group of its URLs that has it."""
        if (row := await self._runtime.store.get(task_key(self._runtime, request, id))) is not None:
            name, group = msgspec.json.decode(row.value)
            if name in self._named and group in self._named[name].pool.groups:
                return self._named[name], group
        raise ProtocolError(INVALID_PARAMS, "There is no such task. It may have expired, or be someone else's.")


def _has_views(listing: Listing) -> bool:
    return any(member(item, "_meta").keys() & {"ui", "ui/resourceUri"} for item in listing.items.values())
