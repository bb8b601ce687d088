"""One child process or upstream session for each caller, in the whole cluster. One gateway replica holds it."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary, WeakSet

from ..._cluster.held import HeldObjects, TooManyHeldError
from ..._cluster.relay import MovedError, OutcomeLostError
from ..._outbound.errors import ConnectError, ConnectionLost, RemoteError
from ..._outbound.link import member
from ..._protocol.errors import METHOD_NOT_FOUND, unavailable
from ..._protocol.messages import REVISION, SUBSCRIPTION_KEY, Json, Request
from ..._protocol.methods import ACKNOWLEDGED, LIST_KINDS
from ..._values.digest import digest
from ..apps.callers import credentials_in
from ..apps.forwarding import headers_for_app
from ..config import schema
from ..routed import DISCOVER, LISTEN, Routed, identity
from ..shared import Shared
from .bridge import Bridge
from .catalogue import ChildCatalogue
from .continuity import Continuity
from .errors import CredentialsRefused, UpstreamErrorCodec
from .listing import LISTS

LOST_IN_CALL = " What earlier calls had set up in it is gone, and the next call starts afresh."
_LIST_CHANGES = {f"{kind}ListChanged": f"notifications/{kind}/list_changed" for kind in LIST_KINDS}


class Sessions:
    """The callers' sessions with one upstream."""

    def __init__(self, name: str, spec: schema.UpstreamConfig, shared: Shared) -> None:
        self._name = name
        self._spec = spec
        self._runtime = shared.runtime
        self._deployment = _deployment(shared)
        self._fingerprint = digest(
            name,
            *(spec.command, spec.env, spec.cwd, spec.url, spec.headers, self._deployment),
            *(spec.questions, spec.max_result_bytes, spec.shared, spec.route, spec.credentials, spec.home),
        )
        self._catalogue = ChildCatalogue(name, shared.runtime, self._fingerprint)
        self._continuities = WeakKeyDictionary[Bridge, Continuity]()
        self._owners = WeakKeyDictionary[Bridge, str]()
        self._used = WeakSet[Bridge]()  # those that have been asked for more than lists
        self.held = HeldObjects[Bridge](
            shared.runtime,
            shared.relay,
            shared.runtime.key("upstreams", self._fingerprint),
            self._serve,
            UpstreamErrorCodec(name),
            idle_timeout=spec.idle_timeout,
            limit=spec.max_sessions,
        )

    def adopt(self, spec: schema.UpstreamConfig) -> None:
        self._spec = spec
        self.held.set_bounds(idle_timeout=spec.idle_timeout, limit=spec.max_sessions)

    def key(self, request: Routed) -> str:
        """Names a request's session. One that was opened with a user's former credentials has another name."""
        return self._runtime.key("upstream", self._fingerprint, request.group, self._whose(request))

    async def call(self, request: Routed, headers: dict[str, str], make: Callable[[], Bridge]) -> Json:
        """Send a request in its caller's session. `make` gives one, if the caller has none."""
        key = self.key(request)
        if self._spec.has_catalogue:
            make = partial(self._make_and_announce, key, make)
            if request.browsing and not await self.held.exists(key):
                if (known := await self._catalogue.answer(request)) is not None:
                    return known
            elif _listens_to_lists(request):
                return await self._listen_without_starting(key, request, headers, make)
        return await self._send(key, request, headers, make)

    def _whose(self, request: Routed) -> str:
        whose = identity(request.caller)
        if request.user:
            whose += request.user.version
        if isinstance(self._spec, schema.AppConfig):
            # The SDK 1.x shows tools the token that began their session. And an old client expects its own.
            whose += digest(credentials_in(headers_for_app(request._headers)), request.header("mcp-session-id"))
        return whose

    def _make_and_announce(self, key: str, make: Callable[[], Bridge]) -> Bridge:
        self._runtime.publish_soon(key)
        return make()

    async def _listen_without_starting(
        self, key: str, request: Routed, headers: dict[str, str], make: Callable[[], Bridge]
    ) -> Json:
        """Hosts listen for changes to lists as soon as they connect. There can be none until the caller has a child."""
        wanted, meta = member(request.params, "notifications"), {"_meta": {SUBSCRIPTION_KEY: request.id}}
        with await self._runtime.notifications.subscribe([key]) as feed:
            has_child = await self.held.exists(key)
            if not has_child:
                await request.notify(ACKNOWLEDGED, {"notifications": wanted} | meta)
                if await feed.next() is None:
                    return {"resultType": "complete"} | meta
        if has_child:
            return await self._send(key, request, headers, make)

        async def forward(message: Json) -> None:
            if message["method"] != ACKNOWLEDGED:
                await request.send(message)
                return
            for name in wanted:  # the child's lists may differ from the catalogue, or have changed already
                await request.notify(_LIST_CHANGES[name], meta)

        return await self._send(key, replace(request, send=forward), headers, make)

    async def _send(self, key: str, request: Routed, headers: dict[str, str], make: Callable[[], Bridge]) -> Json:
        argument: Json = {"headers": headers}
        if request.tool is not None and self._spec.reports_loss:
            argument |= {
                # It does not depend on the config, so a child that a reload has replaced counts as lost.
                "state": self._runtime.key("state", self._name, self._deployment, request.group, self._whose(request)),
                "writes": not request.tool.read_only,
                # Else a client or `once` may deal with the call's failure, and no model would read it.
                "failure_is_read": not request.tool.repeatable and request.tool.once is None,
            }
        try:
            return await self._call_held(key, argument, request, make)
        except TooManyHeldError:
            problem = f"{self._name} has {self._spec.max_sessions} sessions, as many as its maxSessions allows."
            raise unavailable("overloaded", f"{problem} Try again when one has gone idle.") from None
        except MovedError as error:
            raise ConnectError(self._name, str(error)) from None
        except OutcomeLostError as error:
            raise ConnectionLost(self._name, str(error)) from error

    async def _call_held(self, key: str, argument: Json, request: Routed, make: Callable[[], Bridge]) -> Json:
        caller = identity(request.caller)

        def make_for_caller() -> Bridge:
            bridge = make()
            self._owners[bridge] = caller
            return bridge

        while True:
            try:
                return await self.held.call(key, argument, request, make=make_for_caller)
            except TooManyHeldError:
                if (spare := self._spare_session(caller)) is None:
                    raise
            await asyncio.shield(self.held.release(spare))

    def _spare_session(self, caller: str) -> str | None:
        """The key of a session that is to make room: the idlest of whoever has most here, and two more than `caller`.

        A caller has several with an app, where each of their old clients and tokens has its own.
        """
        bridges = self.held.local()
        counts = Counter(self._owners[bridge] for bridge in bridges.values())
        spare = [
            (counts[self._owners[bridge]], bridge.idle, key)
            for key, bridge in bridges.items()
            if counts[self._owners[bridge]] > counts[caller] + 1 and not bridge.busy
        ]
        return max(spare)[-1] if spare else None

    # On the replica that holds the session

    async def _serve(self, key: str, bridge: Bridge, argument: Json, request: Request) -> Json:
        try:
            if request.method in LISTS or request.method == DISCOVER:
                return await self._list(bridge, request, argument["headers"])
            if not _listens_to_lists(request):
                self._used.add(bridge)
            if "state" in argument:
                return await self._call_tool(bridge, request, argument)
            return await bridge(request, argument["headers"])
        except CredentialsRefused:
            raise
        except ConnectError:
            has_other_urls = self._spec.route is not None or len(schema.words(self._spec.url)) > 1
            if has_other_urls and self.held.get(key) is bridge:  # the next session can be made at one of them
                await asyncio.shield(self.held.release(key))
            raise

    async def _list(self, bridge: Bridge, request: Request, headers: dict[str, str]) -> Json:
        async def keep(result: Json | None) -> None:
            if self._spec.has_catalogue and bridge not in self._used:
                await self._catalogue.keep(request, result, sees_capabilities=bridge.connection.revision == REVISION)

        try:
            result = await bridge(request, headers)
        except RemoteError as error:
            if error.code == METHOD_NOT_FOUND:
                await keep(None)
            raise
        await keep(result)
        return result

    async def _call_tool(self, bridge: Bridge, request: Request, argument: Json) -> Json:
        if bridge not in self._continuities:
            self._continuities[bridge] = Continuity(self._name, self._runtime, argument["state"])
        continuity = self._continuities[bridge]
        check = partial(continuity.check, request.caller, argument["writes"])
        try:
            return await bridge(request, argument["headers"], check)
        except ConnectionLost as error:
            if argument["failure_is_read"] and await continuity.ended_in_call(request.caller):
                error.cause += LOST_IN_CALL
            raise


def _listens_to_lists(request: Request) -> bool:
    """Whether it names nothing of the caller's, as a subscription to a resource does."""
    return request.method == LISTEN and member(request.params, "notifications").keys() <= _LIST_CHANGES.keys()


def _deployment(shared: Shared) -> str | None:
    """What keeps unrelated gateways from sharing children, although those on one machine share the default store."""
    if shared.alone:
        return shared.relay.id
    if not shared.runtime.settings.store:
        return os.getcwd()
    return None
