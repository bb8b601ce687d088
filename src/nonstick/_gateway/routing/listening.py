"""One `subscriptions/listen` as several. It ends when any of them does, so that the client fetches again."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..._outbound.link import member
from ..._protocol.envelope import mapping
from ..._protocol.errors import INVALID_PARAMS, NotFoundError, ProtocolError
from ..._protocol.messages import SUBSCRIPTION_KEY, Json, Request
from ..._protocol.methods import ACKNOWLEDGED, CHANGES, LIST_KINDS, UPDATED
from ..._protocol.request_extensions import ResumeAfter
from ..._runtime.runtime import Runtime
from ..._server.subscriptions import strings
from ..routed import Routed, errand, routed
from ..upstreams.offerings import DISCOVER
from ..upstreams.upstream import Upstream
from .table import Table, each, first

_URIS = "resourceSubscriptions"
_LONGEST_PAUSE = 30

# What to ask of each upstream, and of which group of its URLs.
Plan = dict[tuple[Upstream, str | None], Json]


class _Source:
    def __init__(self, upstream: Upstream, group: str | None, wanted: Json, request: Request, gate: asyncio.Event):
        self.agreed: Json = {}
        self.settled = asyncio.Event()
        self.failure: ProtocolError | None = None
        self.upstream = upstream
        self._request = request
        self._gate = gate
        own = replace(
            routed(request, {"notifications": wanted}),
            send=self._hear,
            extensions=request.extensions.inherited(),
            group=group,
        )
        self.task = asyncio.create_task(self._run(replace(own, meta=dict(own.meta))))

    async def _run(self, request: Routed) -> None:
        try:
            await self.upstream(request)
        except ProtocolError as error:
            self.failure = error
        finally:
            self.settled.set()

    async def _hear(self, message: Json) -> None:
        if message["method"] == ACKNOWLEDGED:
            self.agreed = {name: value for name, value in member(message["params"], "notifications").items() if value}
            self.settled.set()
            return
        await self._gate.wait()
        if message["method"] in CHANGES and self.upstream.spec.cache:
            await self.upstream.cache.changed()
        await self._request.send(message)


async def listen(runtime: Runtime, table: Table, request: Request) -> Json:
    mark, gate = {"_meta": {SUBSCRIPTION_KEY: request.id}}, asyncio.Event()
    plan, absent = await _plan(table, request)
    sources = [_Source(upstream, group, wanted, request, gate) for (upstream, group), wanted in plan.items()]
    draining = asyncio.create_task(runtime.draining.wait())
    tasks: list[asyncio.Task[Any]] = [draining, *(source.task for source in sources)]
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(max((upstream.spec.list_timeout for upstream, _ in plan), default=0)):
                await asyncio.gather(*(source.settled.wait() for source in sources))
        live = [source for source in sources if source.agreed]
        for source in set(sources) - set(live):
            source.task.cancel()
            if source.failure and not live:
                raise source.failure
            if _kinds(request) and (not source.settled.is_set() or (source.failure and source.failure.status >= 500)):
                absent.add(source.upstream)
        agreed: Json = {f"{kind}ListChanged": True for kind in _kinds(request) if absent}
        for name, value in (pair for source in live for pair in source.agreed.items()):
            agreed[name] = [*agreed.get(name, ()), *value] if type(value) is list else value
        old_client = request.extensions.get(ResumeAfter) is not None
        if old_client and not agreed:  # its stream must not end over this
            raise ProtocolError(INVALID_PARAMS, "No upstream announces such changes.")
        await request.notify(ACKNOWLEDGED, {"notifications": agreed} | mark)
        # An old client subscribed a moment ago, and no upstream can replay what has happened since.
        for uri in agreed.get(_URIS, ()) if old_client else ():
            await request.notify(UPDATED, {"uri": uri} | mark)
        gate.set()
        if agreed:
            late = [asyncio.create_task(_welcome(upstream, request, gate)) for upstream in absent]
            tasks += late
            expires = request.caller.expires_at
            await asyncio.wait(
                [draining, *late, *(source.task for source in live)],
                timeout=expires and expires - time.time(),
                return_when=asyncio.FIRST_COMPLETED,
            )
        return mark
    finally:
        for task in tasks:
            task.cancel()


async def _welcome(upstream: Upstream, request: Request, gate: asyncio.Event) -> None:
    """Wait for an upstream that lists have gone on without, announce its items, and follow it like the others."""
    pause = 0.5
    while True:
        await asyncio.sleep(pause)
        with suppress(ProtocolError):
            await upstream.catalogue.fetch(DISCOVER, request, fresh=True)
            wanted = _changing(request, await upstream.catalogue.offers(request))
            break
        pause = min(2 * pause, _LONGEST_PAUSE)
    source = _Source(upstream, None, wanted, request, gate) if wanted else None
    try:
        if source:
            await source.settled.wait()
        for kind in _kinds(request):
            await request.notify(f"notifications/{kind}/list_changed", {"_meta": {SUBSCRIPTION_KEY: request.id}})
        await (source.task if source and source.agreed else asyncio.Event().wait())
    finally:
        if source:
            source.task.cancel()


def _kinds(request: Request) -> list[str]:
    return [kind for kind in LIST_KINDS if mapping(request.params, "notifications").get(f"{kind}ListChanged") is True]


def _changing(request: Request, offered: Json) -> Json:
    return {f"{kind}ListChanged": True for kind in _kinds(request) if member(offered, kind).get("listChanged")}


async def _plan(table: Table, request: Request) -> tuple[Plan, set[Upstream]]:
    """Also the upstreams whose lists are wanted, and which do not answer."""
    wanted = mapping(request.params, "notifications")
    upstreams = table.open_to(request) if _kinds(request) else []
    offers, _ = await each(upstreams, lambda upstream: upstream.catalogue.offers(request))
    plan: Plan = {(up, None): lists for up, offered in offers.items() if (lists := _changing(request, offered))}
    refusals = []
    for name in (_URIS, "taskIds"):
        for item in strings(wanted, name):
            try:
                place = (
                    (await _holder(table, request, item), None) if name == _URIS else await table.task(request, item)
                )
                plan.setdefault(place, {}).setdefault(name, []).append(item)
            except ProtocolError as error:
                refusals.append(error)
    if refusals and not plan:
        raise refusals[0]
    return plan, set(upstreams) - offers.keys()


async def _holder(table: Table, request: Request, uri: str) -> Upstream:
    holders = await table.holders(request, uri)
    if len(holders) == 1:
        return holders[0]
    return (await first(holders, errand(request, "resources/read", {"uri": uri}), NotFoundError(uri)))[0]
