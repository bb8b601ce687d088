"""`subscriptions/listen` for an old server, which has `resources/subscribe` and one standing stream instead."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial

from .._protocol.errors import ProtocolError
from .._protocol.messages import SUBSCRIPTION_KEY, Json, Request
from .._protocol.methods import ACKNOWLEDGED, LIST_CHANGES, LIST_KINDS, UPDATED
from .errors import ConnectionLost
from .link import Extra, member
from .session import ServerSession

_BACKLOG = 10_000

# None ends the listen request: it may have missed something.
_Inbox = asyncio.Queue[tuple[str, Json] | None]


class Listeners:
    """The open listen requests of one old session. They share its subscriptions and its notifications."""

    def __init__(self, session: ServerSession) -> None:
        self._session = session
        self._inboxes: dict[_Inbox, Json] = {}
        self._subscribers: Counter[str] = Counter()
        # Keeps a late `unsubscribe` from undoing the next listener's `subscribe`.
        self._lock = asyncio.Lock()

    async def serve(self, request: Request, headers: Extra) -> Json:
        link = self._session.link
        meta = {"_meta": {SUBSCRIPTION_KEY: request.id}}
        inbox: _Inbox = asyncio.Queue()
        accepted: Json = {}
        ended = link.spawn(link.ended.wait())
        ended.add_done_callback(lambda _: inbox.put_nowait(None))
        try:
            streaming = await link.watch(headers, self.interrupt)
            self._inboxes[inbox] = accepted
            if streaming:
                await self._accept(member(request.params, "notifications"), accepted, headers)
            await request.notify(ACKNOWLEDGED, {"notifications": accepted} | meta)
            while change := await inbox.get():
                await request.notify(change[0], change[1] | meta)
            raise ConnectionLost(link.name, "its stream of notifications was interrupted.")
        finally:
            ended.cancel()
            self._inboxes.pop(inbox, None)
            for uri in accepted.get("resourceSubscriptions", ()):
                self._subscribers[uri] -= 1
                link.run_in_background(partial(self._unsubscribe, uri, headers))

    def publish(self, method: str, params: Json) -> None:
        uri = str(params.get("uri"))
        for inbox, accepted in list(self._inboxes.items()):
            if not _is_subscribed(accepted, method, uri):
                continue
            if inbox.qsize() >= _BACKLOG:
                del self._inboxes[inbox]
                inbox.put_nowait(None)
            else:
                inbox.put_nowait((method, params))

    def interrupt(self) -> None:
        for inbox in self._inboxes:
            inbox.put_nowait(None)

    async def _accept(self, wanted: Json, accepted: Json, headers: Extra) -> None:
        offers = member(self._session.discovery, "capabilities")
        for kind in LIST_KINDS:
            if wanted.get(f"{kind}ListChanged") and member(offers, kind).get("listChanged"):
                accepted[f"{kind}ListChanged"] = True
        # Asked even if it was not offered: mcp 1.x never advertises `subscribe`.
        for uri in dict.fromkeys(map(str, wanted.get("resourceSubscriptions") or ())):
            with suppress(ProtocolError):
                async with self._lock:
                    if not self._subscribers[uri]:
                        await self._session.ask("resources/subscribe", {"uri": uri}, headers)
                    self._subscribers[uri] += 1
                    accepted.setdefault("resourceSubscriptions", []).append(uri)

    async def _unsubscribe(self, uri: str, headers: Extra) -> None:
        async with self._lock:
            if self._subscribers.get(uri) == 0:
                del self._subscribers[uri]
                await self._session.ask("resources/unsubscribe", {"uri": uri}, headers)


def _is_subscribed(accepted: Json, method: str, uri: str) -> bool:
    if method != UPDATED:
        return f"{LIST_CHANGES[method]}ListChanged" in accepted
    # An update may name a part of the resource that was subscribed to.
    uris = accepted.get("resourceSubscriptions", ())
    return any(uri == each or uri.startswith(each.rstrip("/") + "/") for each in uris)
