"""Fetches lists and resources, through the cache."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial

from .._outbound.errors import RemoteError
from .._outbound.listing import objects, pages
from .._protocol.errors import METHOD_NOT_FOUND
from .._protocol.messages import Json
from .calls import ClientCall
from .requester import Requester
from .tracing import span


@dataclass(frozen=True, slots=True)
class CachedReader:
    requester: Requester
    retries: int
    timeout: float | None
    auth_headers: Callable[[], Awaitable[dict[str, str]]] | None

    async def read_list(self, method: str, member: str, fresh: bool) -> list[Json]:
        """The items under `member` of every page. A server that lacks the method has an empty list."""
        items: list[Json] = []
        try:
            async for page in pages(self.requester.connection.name, partial(self.read, method, fresh)):
                items += objects(page, member)
        except RemoteError as error:
            if items and not fresh:
                # The cursor of a cached page may have lapsed.
                return await self.read_list(method, member, fresh=True)
            if items or error.code != METHOD_NOT_FOUND:
                raise
        return _distinct(items)

    async def read(self, method: str, fresh: bool, params: Json) -> Json:
        """One page or one resource. `params` holds at most one value, the cursor or the URI."""
        cache, subject = self.requester.cache, next(iter(params.values()), None)
        identity, generation = await self._identity(), cache.generation
        if not fresh and (cached := cache.get(method, subject, identity)) is not None:
            return cached
        call = ClientCall(self.requester, self.retries, self.timeout)
        with span(method, params):
            result = await call.rounds(method, params)
        if call.asked:  # the result depends on the user's answers
            return result
        same_identity = identity == await self._identity()
        if same_identity and generation == cache.generation:
            cache.put(method, subject, identity, result)
        return result

    async def _identity(self) -> dict[str, str]:
        """What a private result is cached under."""
        return dict(await self.auth_headers()) if self.auth_headers else {}


def _distinct(items: Iterable[Json]) -> list[Json]:
    """Drops repeats. Pages may overlap when a list changes between them, or a cursor repeats."""
    return list({repr((item.get("uri"), item.get("uriTemplate"), item.get("name"))): item for item in items}.values())
