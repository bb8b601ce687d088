"""One HTTP/1.1 connection, from llhttp's events to an ASGI app. Uvicorn accepts it, and says when to shut down.

Uvicorn's own class costs as much as the rest of a call: it writes twice and sets a timer for each response. Nor
does it bound a request's head, in size or in time. This one serves only our own app, which follows the head of a
response with its body at once, and gives a length unless it streams.
"""

import asyncio
import contextvars
import logging
from collections import deque
from http import HTTPStatus
from itertools import chain
from typing import Any
from urllib.parse import unquote

import httptools

from .crowd import Crowd
from .exchange import Event, Scope

_HEAD_BYTES = 64 * 1024
_HEADERS = 256
_PIPELINED = 64
_UNREAD_BYTES = 64 * 1024
_ASGI = {"version": "3.0", "spec_version": "2.3"}
_STATUS = {status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus}

log = logging.getLogger("nonstick")


class Connection(asyncio.Protocol):
    def __init__(self, crowd: Crowd, config: Any, server_state: Any, **_: Any) -> None:
        self.app = config.loaded_app
        self.server = server_state
        self.loop = asyncio.get_running_loop()
        self.turns: deque[_Turn] = deque()  # the first is being answered, and the rest were pipelined
        self.last = server_state.lame_duck  # the next response closes the connection
        self.writable = asyncio.Event()
        self.writable.set()
        self.withheld = 0  # bytes of a response that waits until the client has read the one before
        self._crowd = crowd
        self._patience = config.timeout_keep_alive
        self._context = contextvars.copy_context()
        self._parser = self._new_parser()
        self._incoming: _Turn | None = None  # whose body is arriving
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._head_bytes = self._last_read = 0

    def _new_parser(self) -> Any:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # what follows `close` is dropped
        return parser

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport
        self.idle_since = self.loop.time()
        self._timer = self.loop.call_later(self._patience, self._expire)
        transport.set_write_buffer_limits(_UNREAD_BYTES, 0)
        if self._crowd.admits(self.server.connections):
            self.server.connections.add(self)
        else:
            self._refuse(503, b"retry-after: 1\r\n")

    def connection_lost(self, exc: Exception | None) -> None:
        self.server.connections.discard(self)
        self._crowd.hold(self, 0)
        self._timer.cancel()
        self._parser = None  # it refers back to this object
        self.writable.set()
        if self.turns:
            self.turns[0].end()
        self.turns.clear()  # and so do they
        self._incoming = None

    def pause_writing(self) -> None:
        self.writable.clear()
        self.weigh()

    def resume_writing(self) -> None:
        self.writable.set()
        self.weigh()

    def weigh(self) -> None:
        """Tell the crowd what is kept for this client outside any call: unread responses, and early requests."""
        if self._parser is not None:
            early = self._last_read + self._head_bytes if self._url or len(self.turns) > 1 else 0
            self._crowd.hold(self, self.transport.get_write_buffer_size() + self.withheld + early)

    def retire(self, within: float) -> None:
        self.last = True

    def shutdown(self) -> None:
        self.last = True
        if self.turns:
            self.turns[0].keep_alive = False
        else:
            self.transport.close()

    def _expire(self) -> None:
        """Only a whole head ends idleness, so one that trickles in is cut off too."""
        left = self._patience if self.turns else self.idle_since + self._patience - self.loop.time()
        if left > 0:
            self._timer = self.loop.call_later(left, self._expire)
        else:
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)  # until a callback shows that the parser has kept none of it
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if len(self.turns) < _PIPELINED:
                self._refuse(431 if isinstance(error.__context__, OverflowError) else 400)
        else:
            if self._head_bytes > _HEAD_BYTES:
                self._refuse(431)
        if self._url or len(self.turns) > 1 or self in self._crowd.holding:
            self._last_read = len(data)
            self.weigh()

    def _decline(self, rest: bytes) -> None:
        """Some clients offer HTTP/2 with a request. The parser then skips its body, so parse it without the offer."""
        if (method := self._parser.get_method()) == b"CONNECT":
            return self._refuse(400)
        kept = [b"%b: %b\r\n" % pair for pair in self._headers if pair[0] not in (b"connection", b"upgrade")]
        head = b"%b %b HTTP/1.1\r\n%bconnection: close\r\n\r\n" % (method, self._url, b"".join(kept))
        self._parser, self._url, self._headers = self._new_parser(), b"", []
        return self.data_received(head + rest)

    def _refuse(self, status: int, headers: bytes = b"") -> None:
        if not self.turns or not self.turns[0].started:
            self.transport.write(b"%b\r\n%bcontent-length: 0\r\nconnection: close\r\n\r\n" % (_STATUS[status], headers))
        self.transport.close()

    def on_url(self, url: bytes) -> None:
        self._url += url
        if len(self.turns) >= _PIPELINED:  # the client sends the rest again, on another connection
            self.turns[-1].keep_alive = False
            raise OverflowError

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._incoming is None:  # or else it is a trailer
            self._headers.append((name.lower(), value.rstrip(b" \t")))
            if len(self._headers) > _HEADERS:
                raise OverflowError

    def on_headers_complete(self) -> None:
        if (parser := self._parser).should_upgrade():
            return
        if self._head_bytes > _HEAD_BYTES and sum(map(len, [self._url, *chain(*self._headers)])) > _HEAD_BYTES:
            raise OverflowError
        url = httptools.parse_url(self._url)
        scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": parser.get_http_version(),
            "method": parser.get_method().decode(),
            "path": unquote(url.path.decode()),
            "query_string": url.query or b"",
            "headers": self._headers,
        }
        self._url, self._headers, self._head_bytes = b"", [], 0
        self._incoming = _Turn(self, scope, parser.should_keep_alive() and scope["http_version"] == "1.1")
        self.turns.append(self._incoming)
        if len(self.turns) == 1:
            self._start()
        else:
            self.transport.pause_reading()

    def on_body(self, chunk: bytes) -> None:
        self._head_bytes = 0
        if (turn := self._incoming) and not turn.ended:
            turn.unread += chunk
            turn.wake()
            if len(turn.unread) > _UNREAD_BYTES:
                self.transport.pause_reading()

    def on_message_complete(self) -> None:
        turn, self._incoming = self._incoming, None
        if turn is not None:
            turn.whole = True
            turn.wake()

    def _start(self) -> None:
        self.server.tasks.add(self.loop.create_task(self.turns[0].run(), context=self._context.copy()))

    def answered(self) -> None:
        if not self.turns.popleft().keep_alive:
            self.transport.close()
        elif self.turns:
            self._start()
        else:
            self.idle_since = self.loop.time()
            self.transport.resume_reading()
        if self in self._crowd.holding:
            self.weigh()


class _Turn:
    """One request and its response."""

    whole = started = ended = _delivered = _chunked = _waited = False
    _head = b""
    _waiter: asyncio.Future[None] | None = None

    def __init__(self, connection: Connection, scope: Scope, keep_alive: bool) -> None:
        self.unread = bytearray()
        self.keep_alive = keep_alive
        self._connection = connection
        self._scope = scope

    async def run(self) -> None:
        connection = self._connection
        try:
            await connection.app(self._scope, self._receive, self._send)
        except Exception:
            log.exception("A request failed.")
        finally:
            connection.server.tasks.discard(asyncio.current_task(connection.loop))
            if not self.ended:
                connection.transport.close()

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def end(self) -> None:
        self.ended = True
        self.wake()

    async def _receive(self) -> Event:
        while not self.ended:
            if self.unread or (self.whole and not self._delivered):
                body, self._delivered = bytes(self.unread), self.whole
                self.unread.clear()
                return {"type": "http.request", "body": body, "more_body": not self.whole}
            transport = self._connection.transport
            if not (self.whole or self._waited or self.started or transport.is_closing()):
                self._waited = True
                if any(name == b"expect" for name, _ in self._scope["headers"]):
                    transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            if len(self._connection.turns) == 1:
                transport.resume_reading()
            self._waiter = self._connection.loop.create_future()
            await self._waiter
        return {"type": "http.disconnect"}

    async def _send(self, event: Event) -> None:
        connection = self._connection
        if event["type"] == "http.response.start":
            self._head = self._begin(event["status"], event["headers"])
            return
        if not connection.writable.is_set():
            connection.withheld = len(event["body"])
            connection.weigh()
            try:
                await connection.writable.wait()
            finally:
                connection.withheld = 0
                connection.weigh()
        if self.ended or connection.transport.is_closing():
            return
        body, more = event["body"], event.get("more_body")
        if self._scope["method"] == "HEAD":
            body = b""
        elif self._chunked:
            body = (body and b"%x\r\n%b\r\n" % (len(body), body)) + (b"" if more else b"0\r\n\r\n")
        connection.transport.write(self._head + body)
        self._head, self.started = b"", True
        if not more:
            self.end()
            connection.answered()

    def _begin(self, status: int, headers: list[tuple[bytes, bytes]]) -> bytes:
        lines = [_STATUS[status], *map(b": ".join, self._connection.server.default_headers + headers)]
        if self._connection.last or not self.keep_alive:
            self.keep_alive = False
            lines.append(b"connection: close")
        if status != 204 and b"content-length" not in dict(headers) and self._scope["http_version"] == "1.1":
            self._chunked = True
            lines.append(b"transfer-encoding: chunked")
        head = b"\r\n".join(lines) + b"\r\n\r\n"
        if not head.count(b"\r") == head.count(b"\n") == len(lines) + 1:
            raise ValueError("A response header holds a line break.")
        return head
