"""Notifications between replicas. In each process, one reader follows the store's log and fans it out.

A feed delivers every event published after `subscribe` returned, or it ends: none is skipped in silence.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, Self

from .._store.base import Store, StoreError
from .._values.digest import digest

_PAGE = 256


class Notification(NamedTuple):
    topic: str
    position: int


class Feed:
    __slots__ = ("_events", "_queue", "_waiter", "ended", "topics")

    def __init__(self, events: "Notifications", topics: dict[str, str]) -> None:
        self.topics = topics
        self.ended = False
        self._events = events
        self._queue: deque[Notification] = deque()
        self._waiter: asyncio.Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    async def next(self) -> Notification | None:
        """The next event. None once the feed has ended."""
        while not self._queue and not self.ended:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        return self._queue.popleft() if self._queue else None

    def push(self, hashed: str, position: int) -> None:
        if len(self._queue) >= self._events.buffer:
            self._queue.clear()
            self.end()
        elif not self.ended:
            self._queue.append(Notification(self.topics[hashed], position))
            self._wake()

    def end(self) -> None:
        if not self.ended:
            self.ended = True
            self._events.forget(self)
            self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)


class Notifications:
    def __init__(self, store: Store, server: str, buffer: int) -> None:
        self.buffer = buffer
        self._store = store
        self._server = server
        self._feeds: dict[str, set[Feed]] = {}
        self._position: int | None = None  # None while nobody listens
        self._wanted = asyncio.Event()
        self._closed = False

    async def publish(self, topic: str) -> None:
        await self._store.publish(digest(self._server, topic))

    async def subscribe(self, topics: Iterable[str], since: int | None = None) -> Feed:
        """Follow topics from now on, or from the event after `since`."""
        if self._position is None:
            head = await self._store.head()
            self._position = head if self._position is None else self._position
        feed = Feed(self, {digest(self._server, topic): topic for topic in topics})
        for hashed in feed.topics:
            self._feeds.setdefault(hashed, set()).add(feed)
        self._wanted.set()
        if self._closed:
            feed.end()
        elif since is not None:
            try:
                await self._catch_up(feed, since, self._position)
            except BaseException:
                feed.end()
                raise
        return feed

    async def _catch_up(self, feed: Feed, after: int, until: int) -> None:
        while after < until and (page := await self._store.notifications(after, min(_PAGE, until - after))):
            for position, hashed in page:
                if hashed in feed.topics:
                    feed.push(hashed, position)
            after = page[-1][0]

    def forget(self, feed: Feed) -> None:
        for hashed in feed.topics:
            self._feeds[hashed].discard(feed)
            if not self._feeds[hashed]:
                del self._feeds[hashed]

    async def run(self, draining: asyncio.Event) -> None:
        reader = asyncio.create_task(self._read())
        try:
            await draining.wait()
        finally:
            reader.cancel()
            self._closed = True
            self._end_all()

    async def _read(self) -> None:
        while await self._wanted.wait():
            try:
                while self._feeds and self._position is not None:
                    page = await self._store.notifications(self._position, _PAGE)
                    if page and page[0][0] != self._position + 1:
                        break
                    for self._position, hashed in page:
                        for feed in list(self._feeds.get(hashed, ())):
                            feed.push(hashed, self._position)
                    if len(page) < _PAGE:
                        await self._store.pause()
            except StoreError:
                pass
            self._end_all()
            self._position = None
            self._wanted.clear()

    def _end_all(self) -> None:
        for feed in set().union(*self._feeds.values()):
            feed.end()
