"""A session with a server that speaks 2026-07-28. `OldSession` extends it for earlier revisions."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from .._protocol.errors import HEADER_MISMATCH, ProtocolError
from .._protocol.messages import (
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LOG_LEVEL_KEY,
    REVISION,
    SUBSCRIPTION_KEY,
    VERSION_KEY,
    Json,
    Request,
)
from .._protocol.methods import CACHEABLE
from .._protocol.mirroring import mirrored
from .link import Extra, Link, OnStream, log, member
from .listing import KnownTools, pages
from .spans import record_id, record_result

# The method and params of an old server's question, and the request that led to it if that can be told.
Answer = Callable[[str, Json, Request | None], Awaitable[Json]]
Notified = Callable[[str, Json], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Owner:
    """The client side of a connection: what it tells the server of itself, and its callbacks."""

    info: Json
    capabilities: Json = field(default_factory=dict)
    answer: Answer | None = None
    notified: Notified | None = None
    # Whether it passes what it gets on to clients of its own, who must see nothing that their revision forbids.
    relays: bool = True


class ServerSession:
    """Sends requests over one link, adds the revision's metadata and headers, and normalizes results."""

    revision = REVISION

    def __init__(self, link: Link, owner: Owner) -> None:
        self.link = link
        self.owner = owner
        self.discovery: Json = {}
        self.known_tools = KnownTools(link.name)
        link.unrelated = partial(self._receive, None)

    async def __call__(self, request: Request, headers: Extra) -> Json:
        result = await self._call(request, headers)
        record_result(result)
        if result.get("resultType") is None:
            result["resultType"] = "complete"
        if request.method == "tools/list":
            result["tools"] = self.known_tools.learn(result, mirroring=self.link.http and self.revision == REVISION)
        if request.method in CACHEABLE and result["resultType"] == "complete":
            ttl = result.get("ttlMs")
            result["ttlMs"] = max(0, int(ttl)) if isinstance(ttl, int | float) else 0
            result["cacheScope"] = "public" if result.get("cacheScope") == "public" else "private"
        return result

    async def ask(self, method: str, params: Json, headers: Extra, request: Request | None = None) -> Json:
        """Send one request. It gets a new id, which is its progress token too, since callers' ids may collide."""
        id = next(self.link.ids)
        if request is not None:
            record_id(id)
        meta = self._meta(request)
        if meta.get("progressToken") is not None:
            meta["progressToken"] = id
        params = params | {"_meta": meta}
        if not meta:
            del params["_meta"]
        if self.link.http and self.revision == REVISION:
            mirrors = self.known_tools.mirrors(params) if method == "tools/call" else ()
            headers = {**headers, **mirrored(method, params, mirrors)}
        message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        on_stream = request.extensions.get(OnStream) if request else None
        return await self.link.request(message, partial(self._receive, request), headers, on_stream)

    def _meta(self, request: Request | None) -> Json:
        capabilities = request.capabilities if request else self.owner.capabilities
        own = {VERSION_KEY: REVISION, CAPABILITIES_KEY: capabilities, CLIENT_INFO_KEY: self.owner.info}
        return request.meta | own if request else own

    async def _call(self, request: Request, headers: Extra) -> Json:
        try:
            result = await self.ask(request.method, request.params, headers, request)
        except ProtocolError as error:
            if error.code != HEADER_MISMATCH or request.method != "tools/call":
                raise
            known = self.known_tools.mirrors(request.params)
            await self._list_tools(headers)
            mirrors_nothing = not known and not self.known_tools.mirrors(request.params)
            if mirrors_nothing:  # so sending it again would change no header
                raise
            result = await self.ask(request.method, request.params, headers, request)
        if request.method == "subscriptions/listen":
            result["_meta"] = member(result, "_meta") | {SUBSCRIPTION_KEY: request.id}
        return result

    async def _list_tools(self, headers: Extra) -> None:
        async for page in pages(self.link.name, lambda params: self.ask("tools/list", params, headers)):
            self.known_tools.learn(page, mirroring=self.link.http and self.revision == REVISION)

    async def _receive(self, request: Request | None, message: Json) -> None:
        await self._handle(request, message | {"params": self.link.redactor.json(message["params"])})

    async def _handle(self, request: Request | None, message: Json) -> None:
        method, params = message["method"], message["params"]
        if "id" in message:
            self.link.remark(logging.WARNING, f"sent a request, which revision {REVISION} does not allow")
        elif request is None:
            await self._tell_owner(method, params)
        elif method == "notifications/progress":
            if (token := request.meta.get("progressToken")) is not None:
                await request.notify(method, params | {"progressToken": token})
        elif request.method == "subscriptions/listen":
            await request.notify(method, params | {"_meta": member(params, "_meta") | {SUBSCRIPTION_KEY: request.id}})
        elif method != "notifications/message" or request.meta.get(LOG_LEVEL_KEY):
            await request.notify(method, params)

    async def _tell_owner(self, method: str, params: Json) -> None:
        try:
            if self.owner.notified:
                await self.owner.notified(method, params)
        except Exception:
            # This runs in the link's reader, on which every other request depends.
            log.exception("The callback for a notification from %s failed", self.link.name)
