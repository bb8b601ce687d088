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
_CROWDED_UPLOAD = 1
_VALUE_BYTES = 64  # about what one decoded value takes
_SMALL_BODY = 1024
_SMALL_STREAM = 16 * 1024
_JSON = (b"content-type", b"application/json")
_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


class Traffic:
    """The exchanges of one event loop. One timer finds the slow ones, so that a quick one costs no task or timer."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.calls: set[Exchange] = set()
        self.buffered = 0
        self.lingering = 0  # the part of `buffered` that streams hold
        self.crowded = False  # something was refused since the last tick
        self._unwatched: set[Exchange] = set()
        self._ticking = False
        self._loop = asyncio.get_running_loop()

    def enter(self, exchange: "Exchange") -> None:
        if len(self.calls) >= self.limits.calls:
            raise self.shed()
        self.calls.add(exchange)
        self._unwatched.add(exchange)
        if not self._ticking:
            self._ticking = True
            self._loop.call_later(_TICK, self._tick)

    def leave(self, exchange: "Exchange") -> None:
        self.calls.discard(exchange)
        self._unwatched.discard(exchange)
        self.buffered -= exchange.buffered
        self.lingering -= exchange.lingering
        exchange.buffered = exchange.lingering = 0

    def hold(self, exchange: "Exchange", size: int) -> None:
        exchange.buffered += size
        self.buffered += size
        if self.buffered > self.limits.buffered_bytes:
            raise self.shed()

    def shed(self) -> ProtocolError:
        self.crowded = True
        return unavailable("overloaded", "This replica is at capacity, and did nothing. Try again shortly.")

    def _tick(self) -> None:
        self._unwatched = {exchange for exchange in self._unwatched if not exchange.tick(self._loop.time())}
        self.crowded = False
        self._ticking = bool(self._unwatched)
        if self._ticking:
            self._loop.call_later(_TICK, self._tick)


class Exchange(Peer):
    headers: Headers
    buffered = lingering = 0
    reading = True
    streaming = False
    _uploading = False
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
        chunks, self._uploading = [], True
        while self.reading:
            event = await self.receive()
            if event["type"] != "http.request":
                raise ProtocolError(INVALID_REQUEST, "The request was cut short.")
            chunks.append(chunk := event.get("body", b""))
            self.reading = event.get("more_body", False)
            if self.buffered + len(chunk) > limit:
                raise too_large(limit)
            self._traffic.hold(self, len(chunk))
        body = b"".join(chunks)
        if len(body) > _SMALL_BODY:
            # Decoding `[{},{},...]` takes 25 times its size. The estimate is capped, so that any one body can get in.
            decoded = _VALUE_BYTES * (body.count(b",") + body.count(b"[") + body.count(b"{"))
            self._traffic.hold(self, max(0, min(decoded, self._traffic.limits.buffered_bytes * 3 // 4 - len(body))))
        return body

    def linger(self) -> None:
        """A stream never gives its request back. Small ones are bounded by their number; large ones get an eighth."""
        traffic = self._traffic
        if self.buffered <= _SMALL_STREAM:
            traffic.buffered -= self.buffered
            self.buffered = 0
        elif self.buffered > (most := traffic.limits.buffered_bytes // 8):
            message = f"A listen request may take {most} bytes when decoded. Follow less in one stream."
            raise ProtocolError(INVALID_REQUEST, message, status=413)
        elif traffic.lingering + self.buffered > most:
            raise unavailable("overloaded", "This replica takes no more large streams. Try again shortly.")
        self.lingering = self.buffered
        traffic.lingering += self.lingering

    def tick(self, now: float) -> bool:
        """Called while the exchange is suspended. True once it needs no more of these calls."""
        if self._first_seen is None:
            self._first_seen = now
        elif not self.reading:
            self._watcher = asyncio.create_task(self._watch())
        elif now - self._first_seen > (_CROWDED_UPLOAD if self._in_the_way() else self._traffic.limits.upload):
            self.abandon()
        return self._watcher is not None or self.abandoned

    def _in_the_way(self) -> bool:
        return self._traffic.crowded and self._uploading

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
