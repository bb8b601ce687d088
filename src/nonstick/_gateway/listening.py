"""One `subscriptions/listen` as several. It ends when any of them does, so that the client fetches again."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from .._protocol.envelope import mapping
from .._protocol.errors import INVALID_PARAMS, NotFoundError, ProtocolError
from .._protocol.messages import SUBSCRIPTION_KEY, Channel, Json, Request
from .._server.subscriptions import LISTS, _strings
from .._state.state import State
from .._store.base import StoreError
from .._upstream.link import member
from .._upstream.old_listen import ACKNOWLEDGED, CHANGES, UPDATED
from .routed import Routed, errand, routed
from .table import Table, each, first
from .upstream import Upstream

_URIS = "resourceSubscriptions"

# What to ask of each upstream, and of which group of its URLs.
Plan = dict[tuple[Upstream, str | None], Json]


class _Source:
    def __init__(self, upstream: Upstream, group: str | None, wanted: Json, request: Request, gate: asyncio.Event):
        self.agreed: Json = {}
        self.settled = asyncio.Event()
        self.failure: ProtocolError | None = None
        self._upstream = upstream
        self._request = request
        self._gate = gate
        own = replace(routed(request, {"notifications": wanted}), _channel=Channel(self._hear), group=group)
        self.task = asyncio.create_task(self._run(replace(own, meta=dict(own.meta))))

    async def _run(self, request: Routed) -> None:
        try:
            await self._upstream(request)
        except ProtocolError as error:
            self.failure = error
        except StoreError:
            pass
        finally:
            self.settled.set()

    async def _hear(self, message: Json) -> None:
        if message["method"] == ACKNOWLEDGED:
            self.agreed = {name: value for name, value in member(message["params"], "notifications").items() if value}
            self.settled.set()
            return
        await self._gate.wait()
        if message["method"] in CHANGES and self._upstream.spec.cache:
            await self._upstream.cache.changed()
        await self._request._channel.send(message)


async def listen(state: State, table: Table, request: Request) -> Json:
    mark, gate = {"_meta": {SUBSCRIPTION_KEY: request.id}}, asyncio.Event()
    plan = await _plan(table, request)
    sources = [_Source(upstream, group, wanted, request, gate) for (upstream, group), wanted in plan.items()]
    draining = asyncio.create_task(state.draining.wait())
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(max((upstream.spec.list_timeout for upstream, _ in plan), default=0)):
                await asyncio.gather(*(source.settled.wait() for source in sources))
        live = [source for source in sources if source.agreed]
        for source in set(sources) - set(live):
            source.task.cancel()
            if source.failure and not live:
                raise source.failure
        agreed: Json = {}
        for name, value in (pair for source in live for pair in source.agreed.items()):
            agreed[name] = [*agreed.get(name, ()), *value] if type(value) is list else value
        if request._channel.since is not None and not agreed:  # an old client's stream, which must not end over this
            raise ProtocolError(INVALID_PARAMS, "No upstream announces such changes.")
        await request.notify(ACKNOWLEDGED, {"notifications": agreed} | mark)
        # An old client subscribed a moment ago, and no upstream can replay what has happened since.
        for uri in agreed.get(_URIS, ()) if request._channel.since is not None else ():
            await request.notify(UPDATED, {"uri": uri} | mark)
        gate.set()
        if live:
            expires = request.caller.expires_at
            ends = [draining, *(source.task for source in live)]
            await asyncio.wait(ends, timeout=expires and expires - time.time(), return_when=asyncio.FIRST_COMPLETED)
        return mark
    finally:
        for task in (draining, *(source.task for source in sources)):
            task.cancel()


async def _plan(table: Table, request: Request) -> Plan:
    wanted = mapping(request.params, "notifications")
    plan: Plan = {}
    if kinds := [kind for kind in LISTS if wanted.get(f"{kind}ListChanged") is True]:
        offers, _ = await each(table.open_to(request), lambda upstream: upstream.catalogue.offers(request))
        for upstream, offered in offers.items():
            if lists := {f"{kind}ListChanged": True for kind in kinds if member(offered, kind).get("listChanged")}:
                plan[upstream, None] = dict(lists)
    refusals = []
    for name in (_URIS, "taskIds"):
        for item in _strings(wanted, name):
            try:
                place = (
                    (await _holder(table, request, item), None) if name == _URIS else await table.task(request, item)
                )
                plan.setdefault(place, {}).setdefault(name, []).append(item)
            except ProtocolError as error:
                refusals.append(error)
    if refusals and not plan:
        raise refusals[0]
    return plan


async def _holder(table: Table, request: Request, uri: str) -> Upstream:
    holders = await table.holders(request, uri)
    if len(holders) == 1:
        return holders[0]
    return (await first(holders, errand(request, "resources/read", {"uri": uri}), NotFoundError(uri)))[0]
