"""A subscription that reconnects when its stream breaks."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, Self, cast

from .._outbound.errors import ConnectionLost
from .._outbound.link import FAILURES, member
from .._protocol.messages import Json
from .._protocol.methods import ACKNOWLEDGED, LIST_CHANGES, UPDATED
from .requester import Requester
from .results import Change
from .retries import wait_to_retry

_BACKLOG = 10_000
# A stream that lasted this long starts the backoff afresh.
_STEADY_SECONDS = 10


class Subscription(AsyncIterator[Change]):
    """An async iterator of `Change`s, which `Client.listen` returns. Use it in `async with`.

    The block is entered once the server has acknowledged it. A change that is reported again before it was read is
    yielded once. A broken stream is opened again, and then all that is `accepted` is yielded as changed.

    Attributes:
        accepted: What the server agreed to report.
    """

    def __init__(self, _requester: Requester, _wanted: Json, _retries: int, _timeout: float | None) -> None:
        self.accepted: list[Change] = []
        self._requester = _requester
        self._wanted = _wanted
        self._retries = _retries
        self._timeout = _timeout
        self._unread: dict[Change, None] = {}
        self._woken = asyncio.Event()
        self._acknowledged = False
        self._task: asyncio.Task[None]

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._listen())
        self._task.add_done_callback(lambda _: self._woken.set())
        try:
            async with self._requester.timeout(self._timeout):
                while not (self._acknowledged or self._task.done()):
                    self._woken.clear()
                    await self._woken.wait()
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
                if not self._task.cancelled() and (error := self._task.exception()):
                    raise error
                raise StopAsyncIteration
            self._woken.clear()
            await self._woken.wait()
        change = next(iter(self._unread))
        del self._unread[change]
        return change

    async def _listen(self) -> None:
        failures, connection = 0, self._requester.connection
        while not connection.closed:
            began = time.monotonic()
            try:
                await self._requester.send(
                    "subscriptions/listen", {"notifications": self._wanted}, {}, None, self._on_notification
                )
                if self._acknowledged and not self.accepted:
                    return
                raise ConnectionLost(connection.name, "it ended the subscription.")
            except FAILURES as error:
                if time.monotonic() - began > _STEADY_SECONDS:
                    failures = 0
                # A subscription that has worked once is tried again without limit.
                retries = failures + 1 if self._acknowledged else self._retries
                if not await wait_to_retry(error, failures, retries):
                    raise
            failures += 1

    async def _on_notification(self, method: str, params: Json) -> None:
        if method == ACKNOWLEDGED:
            self.accepted = _changes(member(params, "notifications"))
            # Whatever was cached before now may have changed unannounced.
            self._requester.cache.forget()
            if self._acknowledged:  # this is a reconnection, and changes may have been missed
                self._unread |= dict.fromkeys(self.accepted)
            self._acknowledged = True
        elif len(self._unread) >= _BACKLOG + len(self.accepted):
            self._unread = dict.fromkeys(self.accepted)
        elif method == UPDATED:
            self._unread[Change("resource", str(params.get("uri")))] = None
        elif method in LIST_CHANGES:
            self._unread[Change(cast(Any, LIST_CHANGES[method]))] = None
        self._woken.set()


def _changes(notifications: Json) -> list[Change]:
    uris = notifications.get("resourceSubscriptions")
    lists = [Change(cast(Any, kind)) for kind in LIST_CHANGES.values() if notifications.get(f"{kind}ListChanged")]
    if type(uris) is not list:
        return lists
    return lists + [Change("resource", str(uri)) for uri in uris]
