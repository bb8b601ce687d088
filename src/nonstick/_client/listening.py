"""A subscription that outlasts its connections."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, Self, cast

from .._outbound.errors import ConnectionLost
from .._outbound.link import FAILURES, member
from .._protocol.messages import Json
from .._protocol.methods import ACKNOWLEDGED, LIST_CHANGES, UPDATED
from .exchange import Requester
from .results import Change
from .retries import pause

_BACKLOG = 10_000
_STEADY = 10


class Subscription(AsyncIterator[Change]):
    """Changes, as they happen. One that is reported again before it was read is yielded once.

    `accepted` is what the server agreed to report. After a gap in the connection, all of that is yielded as changed.
    """

    def __init__(self, _exchange: Requester, _wanted: Json, _retries: int, _timeout: float | None) -> None:
        self.accepted: list[Change] = []
        self._exchange = _exchange
        self._wanted = _wanted
        self._retries = _retries
        self._timeout = _timeout
        self._unread: dict[Change, None] = {}
        self._news = asyncio.Event()
        self._acknowledged = False
        self._task: asyncio.Task[None]

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._listen())
        self._task.add_done_callback(lambda _: self._news.set())
        try:
            async with self._exchange.clock(self._timeout):
                while not (self._acknowledged or self._task.done()):
                    self._news.clear()
                    await self._news.wait()
            if not self._acknowledged:
                self._task.result()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def __anext__(self) -> Change:
        while not self._unread:
            if self._task.done():
                raise (None if self._task.cancelled() else self._task.exception()) or StopAsyncIteration
            self._news.clear()
            await self._news.wait()
        change = next(iter(self._unread))
        del self._unread[change]
        return change

    async def _listen(self) -> None:
        failures, connection = 0, self._exchange.connection
        while not connection.closed:
            began = time.monotonic()
            try:
                await self._exchange.send("subscriptions/listen", {"notifications": self._wanted}, {}, None, self._hear)
                if self._acknowledged and not self.accepted:
                    return
                raise ConnectionLost(connection.name, "it ended the subscription.")
            except FAILURES as error:
                failures = 0 if time.monotonic() - began > _STEADY else failures
                if not await pause(error, failures, failures + 1 if self._acknowledged else self._retries):
                    raise
            failures += 1

    async def _hear(self, method: str, params: Json) -> None:
        if method == ACKNOWLEDGED:
            self.accepted = _changes(member(params, "notifications"))
            # Whatever was cached before now may have changed unannounced.
            self._exchange.cache.forget()
            self._unread |= dict.fromkeys(self.accepted if self._acknowledged else ())
            self._acknowledged = True
        elif len(self._unread) >= _BACKLOG + len(self.accepted):
            self._unread = dict.fromkeys(self.accepted)
        elif method == UPDATED:
            self._unread[Change("resource", str(params.get("uri")))] = None
        elif method in LIST_CHANGES:
            self._unread[Change(cast(Any, LIST_CHANGES[method]))] = None
        self._news.set()


def _changes(notifications: Json) -> list[Change]:
    uris = notifications.get("resourceSubscriptions")
    lists = [Change(cast(Any, kind)) for kind in LIST_CHANGES.values() if notifications.get(f"{kind}ListChanged")]
    return lists + [Change("resource", str(uri)) for uri in (uris if type(uris) is list else ())]
