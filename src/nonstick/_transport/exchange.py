"""One HTTP request and its response: JSON, until there is a reason to stream."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from typing import Any

from .._limits import Limits
from .._protocol.envelope import too_large
from .._protocol.errors import INVALID_REQUEST, ProtocolError, unavailable
from .._protocol.messages import ANONYMOUS, Headers
from .guard import Pairs
from .service import Peer

Scope = MutableMapping[str, Any]
Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Emit = Callable[[Event], Awaitable[None]]

_TICK = 0.025
_JSON = (b"content-type", b"application/json")
_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


class Traffic:
    """The exchanges of one event loop. One timer finds the slow ones, so that a quick one costs no task or timer."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.calls: set[Exchange] = set()
        self.buffered = 0
        self._unwatched: set[Exchange] = set()
        self._ticking = False
        self._loop = asyncio.get_running_loop()

    def enter(self, exchange: "Exchange") -> None:
        if len(self.calls) >= self.limits.calls:
            raise _overloaded()
        self.calls.add(exchange)
        self._unwatched.add(exchange)
        if not self._ticking:
            self._ticking = True
            self._loop.call_later(_TICK, self._tick)

    def leave(self, exchange: "Exchange") -> None:
        self.calls.discard(exchange)
        self._unwatched.discard(exchange)
        self.buffered -= exchange.buffered
        exchange.buffered = 0

    def _tick(self) -> None:
        self._unwatched = {exchange for exchange in self._unwatched if not exchange.tick(self._loop.time())}
        self._ticking = bool(self._unwatched)
        if self._ticking:
            self._loop.call_later(_TICK, self._tick)


class Exchange(Peer):
    headers: Headers
    buffered = 0
    reading = True
    streaming = False
    _first_seen: float | None = None
    _watcher: asyncio.Task[None] | None = None
    _writing: asyncio.Lock | None = None

    def __init__(self, traffic: Traffic, headers: Headers, receive: Receive, emit: Emit) -> None:
        self.caller = ANONYMOUS
        self.tags = {}
        self.headers = headers
        self.extra: Pairs = []
        self.receive = receive
        self.emit = emit
        self._traffic = traffic

    async def read(self) -> bytes:
        limit = self._traffic.limits.body_bytes
        if len(length := self.headers.get(b"content-length", b"")) > 2 and length.isdigit() and float(length) > limit:
            raise too_large(limit)
        chunks = []
        while self.reading:
            event = await self.receive()
            if event["type"] != "http.request":
                raise ProtocolError(INVALID_REQUEST, "The request was cut short.")
            chunks.append(chunk := event.get("body", b""))
            self.reading = event.get("more_body", False)
            self.buffered += len(chunk)
            self._traffic.buffered += len(chunk)
            if self.buffered > limit:
                raise too_large(limit)
            if self._traffic.buffered > self._traffic.limits.buffered_bytes:
                raise _overloaded()
        return b"".join(chunks)

    def tick(self, now: float) -> bool:
        """Called while the exchange is suspended. True once it needs no more of these calls."""
        if self._first_seen is None:
            self._first_seen = now
        elif not self.reading:
            self._watcher = asyncio.create_task(self._watch())
        elif now > self._first_seen + self._traffic.limits.upload:
            self.abandon()
        return self._watcher is not None or self.abandoned

    async def _watch(self) -> None:
        """Notice the client leaving, and keep proxies from timing out."""
        limits = self._traffic.limits
        while not self.abandoned:
            try:
                async with asyncio.timeout(limits.stream_keep_alive if self.subscribed else limits.keep_alive):
                    while (await self.receive())["type"] != "http.disconnect":
                        await asyncio.sleep(_TICK)  # middleware that replays the body may do so for ever, at once
                    self.abandon()
            except TimeoutError:
                if self.can_stream:
                    await self._stream(b":\n\n")

    async def open(self) -> None:
        await self._stream(b":\n\n")

    async def write(self, message: bytes) -> None:
        await self._stream(b"data: %b\n\n" % message)

    async def _stream(self, chunk: bytes, *, more: bool = True) -> None:
        self._writing = self._writing or asyncio.Lock()
        try:
            async with asyncio.timeout(self._traffic.limits.wait), self._writing:
                if not self.streaming:
                    self.streaming = True
                    if self.subscribed:  # streams have a limit of their own
                        self._traffic.calls.discard(self)
                    await self.emit({"type": "http.response.start", "status": 200, "headers": _STREAM + self.extra})
                await self.emit({"type": "http.response.body", "body": chunk, "more_body": more})
        except OSError:  # which a timeout is too: the client has left, or has stopped reading
            self.abandon()

    async def finish(self, status: int, body: bytes) -> None:
        """Send the response, or the last event of the stream."""
        self.close()
        if self.streaming or (status == 200 and not body):
            await self._stream(body and b"data: %b\n\n" % body, more=False)
            return
        length = (b"content-length", b"%d" % len(body))
        headers = [_JSON, length, *self.extra] if body else self.extra if status == 204 else [length, *self.extra]
        with suppress(OSError):
            await self.emit({"type": "http.response.start", "status": status, "headers": headers})
            await self.emit({"type": "http.response.body", "body": body})

    def close(self) -> None:
        self.can_stream = False
        self._traffic.leave(self)
        if self._watcher is not None:
            self._watcher.cancel()


def _overloaded() -> ProtocolError:
    return unavailable("overloaded", "This replica is at capacity, and did nothing. Try again shortly.")
