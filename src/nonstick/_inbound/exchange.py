"""One HTTP request and its response: JSON, until there is a reason to stream."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Hashable, Iterable, MutableMapping
from typing import Any

from .._limits import Limits, setting_name
from .._protocol.envelope import check_breadth, too_large
from .._protocol.errors import INVALID_REQUEST, UNAUTHORIZED, ProtocolError
from .._protocol.messages import ANONYMOUS, REVISION, Headers
from .._protocol.request_extensions import Cancellation
from .._protocol.sse import data_event
from .._runtime.shares import Shares
from .guard import Pairs
from .old_resumption import id_field
from .service import Peer, Service, overloaded

Scope = MutableMapping[str, Any]
Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Emit = Callable[[Event], Awaitable[None]]

_TICK = 0.025
_UPLOAD_SECONDS_WHEN_OVERLOADED = 1
_VALUE_BYTES = 64  # about what Python needs for one small value
_SMALL_BODY = 1024  # is not counted, since the number of calls bounds the sum of those
_LARGE_REQUEST = 64 * 1024
JSON_TYPE = (b"content-type", b"application/json")
_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store, no-transform"),  # a proxy that compresses would hold events back
    (b"x-accel-buffering", b"no"),
]


class OwnCycle:
    """What our own connection passes as ASGI's `send`. Unless middleware wraps that, a short call needs no events."""

    async def receive(self) -> Event:
        raise NotImplementedError

    def take_body(self, most: int) -> bytes:
        """All of the request's body. Empty if some of it has not arrived, or it has more than `most` bytes."""
        raise NotImplementedError

    def send_json(self, body: bytes) -> bool:
        """Write a whole response with status 200 and no further headers. False if that takes ASGI's events."""
        raise NotImplementedError


def head_size(headers: Iterable[tuple[bytes, bytes]]) -> int:
    """An estimate of the memory that these headers take, in bytes."""
    return sum(len(name) + len(value) + 2 * _VALUE_BYTES for name, value in headers)


class RequestLimiter:
    """Limits the number and the memory of the requests in progress on one event loop, and shares them among callers.

    One timer finds the slow requests, so that a quick one costs no task or timer.

    Of `buffered_bytes`, one call counts for at most three quarters, and all streams together for at most the rest.
    So there is always a time when a body of any allowed size can get in.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.short_body = min(_SMALL_BODY, limits.body_bytes)  # up to which a body needs no check
        self.calls: set[HttpExchange] = set()
        self.streams: set[HttpExchange] = set()
        self._max_per_call = limits.buffered_bytes * 3 // 4
        self._places = Shares(limits.calls)
        self._bytes = Shares(limits.buffered_bytes)
        self._stream_bytes = Shares(limits.buffered_bytes - self._max_per_call)
        self._refused: dict[Shares, Hashable] = {}  # the lightest holder whom each has refused since the last tick
        self._uncounted: set[HttpExchange] = set()  # calls that are not yet in `_places` or `_unwatched`
        self._unwatched: set[HttpExchange] = set()
        self._ticking = False
        self._uncollected = 0  # bytes of the large requests that have ended since the last collection made here
        self.loop = asyncio.get_running_loop()

    def enter(self, exchange: "HttpExchange", holder: Hashable, *, may_answer: bool = False) -> None:
        """Give a request a place. Its holder is its address at first; enter it again once its caller is known.

        An old client answers a question with a new request, which ends a call. So if its holder has no room, one that
        `may_answer` still gets a place, in a share of its own, and is marked `only_answers`.
        """
        if exchange in self.calls:
            self._vacate(exchange)
            exchange.only_answers = False
        exchange.holder = holder
        if len(self.calls) < self.limits.calls:
            self._uncounted.add(exchange)
        else:
            self._take_place_in_reserve(exchange, may_answer=may_answer)
        self.calls.add(exchange)
        if not self._ticking:
            self._ticking = True
            self.loop.call_later(_TICK, self._tick)

    def _take_place_in_reserve(self, exchange: "HttpExchange", *, may_answer: bool) -> None:
        self._count_new_calls()
        if not self._places.take(exchange.holder):
            answers = (exchange.holder, "answers")
            if not (may_answer and b"mcp-session-id" in exchange.headers and self._places.take(answers)):
                raise self._refuse(self._places, exchange.holder)
            exchange.holder, exchange.only_answers = answers, True
        self._unwatched.add(exchange)

    def _count_new_calls(self) -> None:
        """Each came when there was room for anybody. Most calls end before this, and so cost no accounting."""
        for exchange in self._uncounted:
            self._places.take(exchange.holder)
        self._unwatched |= self._uncounted
        self._uncounted.clear()

    def _vacate(self, exchange: "HttpExchange") -> None:
        """Free its place among the calls, if it has one."""
        if exchange in self._uncounted:
            self._uncounted.remove(exchange)
        elif exchange in self.calls:
            self._places.release(exchange.holder)
        self.calls.discard(exchange)

    def leave(self, exchange: "HttpExchange") -> None:
        self._vacate(exchange)
        self._unwatched.discard(exchange)
        if exchange.buffered:
            self._bytes.release(exchange.holder, exchange.buffered)
            if exchange in self.streams:
                self.streams.remove(exchange)
                self._stream_bytes.release(exchange.holder, exchange.buffered)
            if exchange.buffered > _LARGE_REQUEST:
                self._collect_if_due(exchange.buffered)
            exchange.buffered = 0

    def _collect_if_due(self, ended: int) -> None:
        """An error's traceback often keeps its request in a cycle. Python collects by counts of objects, not bytes."""
        self._uncollected += ended
        if self._uncollected > self.limits.buffered_bytes // 2 and gc.isenabled():
            self._uncollected = 0
            self.loop.call_soon(gc.collect)

    def stream_opened(self, exchange: "HttpExchange") -> None:
        """It is a call no longer, as streams have a limit of their own. It is still to be watched."""
        self._count_new_calls()
        self._vacate(exchange)

    def hold(self, exchange: "HttpExchange", size: int) -> None:
        """Raise the count of the memory that an exchange's request takes."""
        if (more := min(size, self._max_per_call) - exchange.buffered) > 0:
            if not self._bytes.take(exchange.holder, more):
                raise self._refuse(self._bytes, exchange.holder)
            exchange.buffered += more

    def hold_for_stream(self, exchange: "HttpExchange") -> None:
        """Count a stream's request against the streams' share, since it is held for as long as the client likes."""
        self.hold(exchange, exchange.buffered + head_size(exchange.headers.items()))
        if not self._stream_bytes.take(exchange.holder, exchange.buffered):
            raise self.refusal(self._bytes)
        self.streams.add(exchange)

    def refusal(self, full: Shares | None = None) -> ProtocolError:
        if full is self._bytes:
            return overloaded(self.limits, "buffered_bytes", "bytes of requests")
        return overloaded(self.limits, "calls", "calls")

    def _refuse(self, full: Shares, holder: Hashable) -> ProtocolError:
        self._refused[full] = min(holder, self._refused.get(full, holder), key=full.held_by)
        return self.refusal(full)

    def displacement(self, exchange: "HttpExchange") -> ProtocolError | None:
        """Why a slow upload is to give way: somebody who holds no more than its own holder has just been refused."""
        for full, refused in self._refused.items():
            if full.held_by(refused) <= full.held_by(exchange.holder):
                return self.refusal(full)
        return None

    def _tick(self) -> None:
        now = self.loop.time()
        self._count_new_calls()
        self._unwatched = {exchange for exchange in self._unwatched if not exchange.tick(now)}
        self._refused.clear()
        self._ticking = bool(self._unwatched)
        if self._ticking:
            self.loop.call_later(_TICK, self._tick)


class HttpExchange(Peer):
    """The `Peer` of an HTTP request: reads its body, and writes the response as JSON or as an event stream."""

    headers: Headers
    checked_by: Service | None = None  # the endpoint whose verifier was shown its token
    holder: Hashable = None  # whose share it counts toward
    only_answers = False  # it is refused unless it turns out to be an old client's answer
    takes_json = True
    buffered = 0
    reading = True  # the request's body is still arriving
    streaming = False
    displaced: ProtocolError | None = None  # its body was still arriving when other calls needed the room
    _first_seen: float | None = None
    _watcher: asyncio.Task[None] | None = None
    _opener: asyncio.Task[None] | None = None
    _writing: asyncio.Lock | None = None

    def __init__(self, limiter: RequestLimiter, headers: Headers, receive: Receive, emit: Emit) -> None:
        self.caller = ANONYMOUS
        self.cancellation = Cancellation()
        self.headers = headers
        self.extra: Pairs = []  # headers to add to the response
        self.receive = receive
        self.emit = emit
        self._limiter = limiter

    def read_if_short(self) -> bytes:
        """Empty if it takes `read` to get the body."""
        cycle = self.emit
        if not isinstance(cycle, OwnCycle) or self.receive != cycle.receive:
            return b""
        if body := cycle.take_body(self._limiter.short_body):
            self.reading = False
        return body

    async def read(self, fixed_limit: int | None = None) -> bytes:
        limit = fixed_limit or self._limiter.limits.body_bytes
        length = self.headers.get(b"content-length", b"")
        # Short lengths skip the conversion. The loop below enforces the limit in any case.
        if len(length) > 2 and length.isdigit() and float(length) > limit:
            raise self._too_large(fixed_limit)
        chunks = []
        size = 0
        while self.reading:
            event = await self.receive()
            if event["type"] != "http.request":
                raise ProtocolError(INVALID_REQUEST, "The request was cut short.")
            chunks.append(chunk := event.get("body", b""))
            self.reading = event.get("more_body", False)
            if (size := size + len(chunk)) > limit:
                raise self._too_large(fixed_limit)
            if size > _SMALL_BODY:
                self._limiter.hold(self, size)
        body = b"".join(chunks)
        if size > _SMALL_BODY and self.takes_json:
            width = 1 if body.isascii() and b"\\u" not in body else 4  # one wide character widens its whole string
            self._limiter.hold(self, size * width + _VALUE_BYTES * (check_breadth(body) + body.count(b",")))
        return body

    def _too_large(self, fixed_limit: int | None) -> ProtocolError:
        if fixed_limit:
            return too_large(fixed_limit, None)
        limits = self._limiter.limits
        return too_large(limits.body_bytes, setting_name(limits, "body_bytes"))

    def upload_error(self) -> ProtocolError:
        """Why it was abandoned while its body was still arriving."""
        if self.displaced:
            return self.displaced
        if self.revoked:
            return ProtocolError(UNAUTHORIZED, "The access token is no longer accepted.")
        limits = self._limiter.limits
        limit = f"The limit is {limits.upload:g} s, set by {setting_name(limits, 'upload')}."
        return ProtocolError(INVALID_REQUEST, f"The request's body came too slowly. {limit}", status=408)

    def subscribe(self) -> None:
        self._limiter.hold_for_stream(self)
        super().subscribe()

    def tick(self, now: float) -> bool:
        """Time out a slow upload, or start watching a slow call. True once no more ticks are needed."""
        if self._first_seen is None:
            self._first_seen = now
            return False
        age = now - self._first_seen
        if self.reading:
            if age > _UPLOAD_SECONDS_WHEN_OVERLOADED:
                self.displaced = self._limiter.displacement(self)
            if self.displaced or age > self._limiter.limits.upload:
                self.cancellation.abandon()
            return self.cancellation.abandoned
        if self._streams_early():
            self._opener = self._opener or asyncio.create_task(self.open())
            return False  # most such calls end before the next tick, and so need no watcher
        self._watcher = self._watcher or asyncio.create_task(self._watch())
        return self.streaming or age > self._limiter.limits.keep_alive

    def _streams_early(self) -> bool:
        """Whether an effect is under way, and the client takes a cut stream better than no response at all.

        The official Python client closes for good if a connection is cut before a response's headers.
        """
        if self.streaming or not (self.can_stream and self.cancellation.acting):
            return False
        return self.resumable is not None or self.headers.get(b"mcp-protocol-version") == REVISION.encode()

    async def _watch(self) -> None:
        """Notice the client leaving, and keep proxies from timing out."""
        limits = self._limiter.limits
        while not self.cancellation.abandoned:
            try:
                async with asyncio.timeout(limits.stream_keep_alive if self.subscribed else limits.keep_alive):
                    while (await self.receive())["type"] != "http.disconnect":
                        await asyncio.sleep(_TICK)  # middleware that replays the body may do so for ever, at once
                    self.cancellation.abandon()
            except TimeoutError:
                if self.can_stream:
                    await self._stream(b":\n\n")

    async def open(self) -> None:
        await self._stream(b":\n\n")

    async def write(self, message: bytes) -> None:
        await self._stream(data_event(message))
        await asyncio.sleep(0)  # yield, or a handler that only sends would never notice that its client has left

    async def write_event(self, event: bytes) -> None:
        await self._stream(event)

    async def _stream(self, chunk: bytes, *, more: bool = True) -> None:
        self._writing = self._writing or asyncio.Lock()
        try:
            async with asyncio.timeout(self._limiter.limits.wait), self._writing:
                if not self.streaming:
                    self.streaming = True
                    if self.subscribed:
                        self._limiter.stream_opened(self)
                    if self.resumable is not None and (id := id_field(self.resumable, ended=False)):
                        chunk = id + data_event(b"") + chunk
                    await self.emit({"type": "http.response.start", "status": 200, "headers": _STREAM + self.extra})
                await self.emit({"type": "http.response.body", "body": chunk, "more_body": more})
        except OSError:  # which a timeout is too: the client has left, or has stopped reading
            self.cancellation.abandon()

    async def finish(self, status: int, body: bytes) -> None:
        """Send the response, or the last event of the stream."""
        self.close()
        if self.streaming or (status == 200 and not body):
            id = b"" if self.resumable is None else id_field(self.resumable, ended=True)
            await self._stream(id + data_event(body) if id or body else b"", more=False)
            return
        if status == 200 and not self.extra and isinstance(self.emit, OwnCycle) and self.emit.send_json(body):
            return
        length = (b"content-length", b"%d" % len(body))
        if body:
            headers = [JSON_TYPE, length, *self.extra]
        elif status == 204:
            headers = self.extra
        else:
            headers = [length, *self.extra]
        try:
            await self.emit({"type": "http.response.start", "status": status, "headers": headers})
            await self.emit({"type": "http.response.body", "body": body})
        except OSError:
            pass  # the client has left

    def close(self) -> None:
        self.can_stream = False
        self._limiter.leave(self)
        if self._opener is not None:
            self._opener.cancel()
        if self._watcher is not None:
            self._watcher.cancel()
        self._opener = self._watcher = None  # a cancelled task keeps its frames, which would make a cycle with this
