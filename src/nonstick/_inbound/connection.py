"""One HTTP/1.1 connection, from llhttp's events to an ASGI app. Uvicorn accepts it, and says when to shut down.

Uvicorn's own class costs as much as the rest of a call: it writes twice and sets a timer for each response. Nor
does it bound a request's head, in size or in time. This one writes the head of a response with the
start of its body, unless that has not come by the next turn of the event loop.

A request starts only when the client has taken the response before it. Whatever waits here meanwhile, in either
direction, is reported to the `ConnectionLimiter`, which bounds the sum. A quick client causes no such report.

A client that has only finished sending looks just like one that has left, until something is written to it. So the
end of its input starts a few writes that change no response's meaning. If the client has left, one of them fails.
"""

import asyncio
import contextvars
import logging
import time
from collections import deque
from contextlib import suppress
from functools import cached_property, lru_cache
from http import HTTPStatus
from typing import Any

import httptools

from .capacity import ConnectionLimiter
from .exchange import JSON_TYPE, Event, OwnCycle, Scope, head_size
from .target import BadTarget, check_hosts, split_target

_MAX_HEAD_BYTES = 64 * 1024
_MAX_HEADERS = 256
_MAX_PIPELINED = 64
_UNREAD_BYTES = 64 * 1024
_LINGER_SECONDS = 30
_LINGER_SILENCE = 2
_STATUS_PREFIX = b"HTTP/1.1 "
_PROBE_GAPS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)  # in seconds. There is a probe for each byte of the prefix
_CR, _LF = b"\r\n"
_ASGI = {"version": "3.0", "spec_version": "2.3"}
_STATUS = {status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus}

log = logging.getLogger("nonstick")


class HttpConnection(asyncio.Protocol):
    """Parses a connection's requests and runs them one at a time. The parser calls the `on_*` methods."""

    def __init__(self, limiter: ConnectionLimiter, config: Any, server_state: Any, **_: Any) -> None:
        self.app = config.loaded_app
        self.server = server_state
        self.loop = asyncio.get_running_loop()
        self.closing = server_state.lame_duck  # the next response closes the connection
        self.waiting: deque[_RequestCycle] = deque()
        self.writable = asyncio.Event()
        self.writable.set()
        self.buffered = 0
        self.half_closed = False  # the client will send no more
        self._write_paused = False  # the opposite of `writable`, and cheaper to read
        self._limiter = limiter
        self._idle_timeout = config.timeout_keep_alive
        self._context = contextvars.copy_context()
        self._parser = self._new_parser()  # None once nothing more will be served
        self._running: _RequestCycle | None = None
        self._incoming: _RequestCycle | None = None  # whose body is arriving
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._hosts: list[bytes] = []  # the values of its Host headers
        self._valid_hosts: list[bytes] = []  # those of the request before, which seldom differ
        self._head_bytes = self._last_read = self._unsent = 0

    def _new_parser(self) -> Any:
        parser = httptools.HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # what follows `close` is dropped
        return parser

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport
        self._address = (transport.get_extra_info("sockname") or ("", None))[:2]
        self._client = (transport.get_extra_info("peername") or ("", 0))[:2]
        self.server.connections.add(self)
        self._timer = self.loop.call_later(self._idle_timeout, self._close_if_idle)
        transport.set_write_buffer_limits(_UNREAD_BYTES, 0)
        if not self._limiter.admit(transport):
            self.write(_refusal(503, headers=b"retry-after: 1\r\n"))
            transport.close()  # at once, since no limit counts this connection

    def connection_lost(self, exc: Exception | None) -> None:
        self.server.connections.discard(self)
        self._limiter.leave(self.transport)
        self._timer.cancel()
        self.writable.set()
        if self._running:
            self._running.end()
        self._parser = self._running = self._incoming = None  # they refer back to this object
        self.waiting.clear()

    def eof_received(self) -> bool:
        """Answer the requests that arrived whole, and then close. False closes the connection now."""
        self.half_closed = True
        if not self._stop_parsing():
            return False
        self._probe(0)
        return True

    def _probe(self, earlier: int) -> None:
        self._timer.cancel()
        if self._running and not self.transport.is_closing():
            self._running.probe()
        if earlier < len(_PROBE_GAPS):
            self._timer = self.loop.call_later(_PROBE_GAPS[earlier], self._probe, earlier + 1)
        else:
            self._close_if_idle()

    def resume_reading(self) -> None:
        if not self.half_closed:
            self.transport.resume_reading()

    def write(self, data: bytes) -> None:
        self.transport.write(data)
        if self._write_paused:
            self._unsent += len(data)  # the transport may keep all of it until its last byte has left
            self.report_buffered()

    def pause_writing(self) -> None:
        self._write_paused = True
        self.writable.clear()

    def resume_writing(self) -> None:
        self._write_paused = False
        self.writable.set()
        self._unsent = 0
        self._start_next()
        self.report_buffered()

    def report_buffered(self) -> None:
        """Tell the limiter how many bytes this connection buffers."""
        self.buffered = self._unsent + sum(cycle.head_size + len(cycle.unread) for cycle in self.waiting)
        if self._running:
            self.buffered += len(self._running.unread)
        if self._url:  # a head is arriving, and may have begun anywhere in a read
            self.buffered += len(self._url) + head_size(self._headers) + max(self._head_bytes, self._last_read)
        self._limiter.hold(self.transport, self.buffered)

    def retire(self, within: float) -> None:
        """Called by uvicorn when draining begins: the next response closes the connection."""
        self.closing = True

    def shutdown(self) -> None:
        self.closing = True
        if self._running:
            self._running.keep_alive = False
        else:
            self.transport.close()

    def _close_if_idle(self) -> None:
        """Close the connection if it has been idle too long. A head that is incomplete counts as idle."""
        now = time.monotonic()
        if (left := self._limiter.idle.get(self.transport, now) + self._idle_timeout - now) > 0:
            self._timer = self.loop.call_later(left, self._close_if_idle)
        else:
            self.transport.close()

    def _close_in_stages(self) -> None:
        """Stop writing, and drop what the client still sends (RFC 9112, section 9.6).

        To close with bytes unread would reset the connection, and the client might never see the last response.
        """
        if self.half_closed or self.transport.is_closing():
            return self.transport.close()
        if self._running:
            self._running.end()
        self._parser = self._running = self._incoming = None
        self._forget_head()
        self.waiting.clear()
        self._limiter.idle[self.transport] = now = time.monotonic()
        self.transport.resume_reading()
        with suppress(OSError):  # the client has left
            self.transport.write_eof()
        self._timer.cancel()
        return self._linger(now + _LINGER_SECONDS)

    def _linger(self, deadline: float) -> None:
        if self._last_read and time.monotonic() < deadline:
            self._last_read = 0
            self._timer = self.loop.call_later(_LINGER_SILENCE, self._linger, deadline)
        else:
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        self._last_read = len(data)
        if self._parser is None:
            return
        self._head_bytes += len(data)  # until a callback shows that the parser has kept none of it
        after_upgrade = None
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            after_upgrade = data[upgrade.args[0] :]
        except httptools.HttpParserError as error:
            match error.__context__:
                case OverflowError():
                    self._refuse(431)
                case BadTarget() as problem:
                    self._refuse(400, str(problem))
                case _:
                    self._refuse(400)
        else:
            if self._head_bytes > _MAX_HEAD_BYTES or len(self._headers) > _MAX_HEADERS:
                self._refuse(431)
        if after_upgrade is not None:  # outside `except`, which would replace the context of the next error
            self._decline_upgrade(after_upgrade)
        if self.buffered or self._url or self.waiting or not self.transport.is_reading():
            self.report_buffered()

    def _decline_upgrade(self, rest: bytes) -> None:
        """Parse a request again without its offer of HTTP/2, which makes the parser skip its body."""
        if (method := self._parser.get_method()) == b"CONNECT":
            return self._refuse(400)
        kept = [b"%b: %b\r\n" % pair for pair in self._headers if pair[0] not in (b"connection", b"upgrade")]
        version = self._parser.get_http_version().encode()
        head = b"%b %b HTTP/%b\r\n%bconnection: close\r\n\r\n" % (method, self._url, version, b"".join(kept))
        self._parser = self._new_parser()
        self._forget_head()
        return self.data_received(head + rest)

    def _forget_head(self) -> None:
        self._url = b""
        self._headers, self._hosts = [], []

    def _stop_parsing(self) -> bool:
        """Take no more requests. True if whole ones are still to be answered, of which the last will close."""
        self._parser = None
        self._forget_head()
        if self._incoming in self.waiting:
            self.waiting.pop()
        last = self.waiting[-1] if self.waiting else self._running
        if last is None or not last.request_complete:
            return False
        last.keep_alive = False
        return True

    def _refuse(self, status: int, text: str = "") -> None:
        """Stop serving, and answer with `status`.

        If complete requests came first, they are answered and no status is sent, since it would be taken for theirs.
        """
        if self._stop_parsing():
            self.transport.resume_reading()  # closing with bytes unread would reset the connection
            return
        if not (self._incoming and self._incoming.response_started):
            self.write(_refusal(status, text))
        self._close_in_stages()

    def on_url(self, url: bytes) -> None:
        self._url += url
        if len(self.waiting) >= _MAX_PIPELINED:
            raise OverflowError

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._incoming is None:  # or else it is a trailer
            name, value = name.lower(), value.rstrip(b" \t")
            self._headers.append((name, value))
            if name == b"host":
                self._hosts.append(value)

    def on_headers_complete(self) -> None:
        if len(self._headers) > _MAX_HEADERS:
            raise OverflowError
        if self._head_bytes + self._last_read > _MAX_HEAD_BYTES and self._head_length() > _MAX_HEAD_BYTES:
            raise OverflowError
        if (parser := self._parser).should_upgrade():
            return
        version = parser.get_http_version()
        if not self._hosts or self._hosts != self._valid_hosts:
            check_hosts(self._hosts, version)
        self._valid_hosts, self._hosts = self._hosts, []
        path, query = ("/mcp", b"") if self._url == b"/mcp" else self._resolve_target()
        scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": version,
            "method": parser.get_method().decode(),
            "path": path,
            "query_string": query,
            "headers": self._headers,
            "server": self._address,
            "client": self._client,
        }
        self._url = b""
        self._headers = []
        self._head_bytes = 0
        self._incoming = _RequestCycle(self, scope, parser.should_keep_alive() and version == "1.1")
        self.waiting.append(self._incoming)
        self._start_next()
        if self.waiting:
            self.transport.pause_reading()

    def _resolve_target(self) -> tuple[str, bytes]:
        """The path and the query. The host of a target that is a whole URL replaces the Host header."""
        host, path, query = split_target(self._url)
        if host is not None:
            self._headers = [(b"host", host), *(pair for pair in self._headers if pair[0] != b"host")]
        return path, query

    def _head_length(self) -> int:
        return len(self._url) + sum(len(name) + len(value) for name, value in self._headers)

    def on_body(self, chunk: bytes) -> None:
        self._head_bytes = 0
        if (cycle := self._incoming) and not cycle.ended:
            cycle.unread += chunk
            if cycle.waiter:
                cycle.wake()
            if len(cycle.unread) > _UNREAD_BYTES:
                self.transport.pause_reading()

    def on_message_complete(self) -> None:
        cycle, self._incoming = self._incoming, None
        if cycle is not None:
            cycle.request_complete = True
            if cycle.waiter:
                cycle.wake()

    def on_response_complete(self, cycle: "_RequestCycle") -> None:
        self._running = None
        self._limiter.idle[self.transport] = time.monotonic()
        if not cycle.keep_alive:
            if self._incoming or self.waiting or self._url or self._parser is None:  # more may be on its way
                self._close_in_stages()
            else:
                self.transport.close()
        elif self.waiting:
            self._start_next()
        else:
            self.transport.resume_reading()
        if self.buffered:
            self.report_buffered()

    def _start_next(self) -> None:
        if self.waiting and not self._running and not self._write_paused and not self.transport.is_closing():
            self._running = self.waiting.popleft()
            del self._limiter.idle[self.transport]
            task = self._running.task = self.loop.create_task(self._running.run(), context=self._context.copy())
            self.server.tasks.add(task)


@lru_cache(1)
def _json_response(*default_headers: tuple[bytes, bytes]) -> bytes:
    """A template, with the length and the body left open. The date among the defaults changes each second."""
    lines = b"\r\n".join([_STATUS[200], *map(b": ".join, (*default_headers, JSON_TYPE))])
    return lines.replace(b"%", b"%%") + b"\r\ncontent-length: %d\r\n\r\n%b"


def _refusal(status: int, text: str = "", headers: bytes = b"") -> bytes:
    if text:
        headers += b"content-type: text/plain\r\n"
    head = b"%b\r\n%bcontent-length: %d\r\nconnection: close\r\n\r\n" % (_STATUS[status], headers, len(text))
    return head + text.encode("ascii")


class _RequestCycle(OwnCycle):
    """One request and its response. Calling it is ASGI's `send`."""

    def __init__(self, connection: HttpConnection, scope: Scope, keep_alive: bool) -> None:
        self.unread = bytearray()
        self.keep_alive = keep_alive
        self._connection = connection
        self._scope = scope
        self.request_complete = False  # the whole request has arrived
        self.response_started = False  # some of the response has been written
        self.ended = False  # the response is complete, or the client has left
        self._delivered = False  # the app has been given the end of the body
        self._chunked = False
        self._bodiless = False
        self._owed: int | None = None  # the bytes still to come, if the response gives its length
        self._between_events = False  # it is an event stream, and a comment could be written now
        self._is_event_stream = False
        self._continued = False  # the client has been told to send its body, or did not ask
        self._sent_ahead = 0  # bytes of the status line that probes have written
        self._head = b""
        self.waiter: asyncio.Future[None] | None = None
        self.task: asyncio.Task[None] | None = None

    @cached_property
    def head_size(self) -> int:
        return head_size(self._scope["headers"]) + len(self._scope["path"]) + len(self._scope["query_string"])

    async def run(self) -> None:
        connection = self._connection
        try:
            await connection.app(self._scope, self.receive, self)
        except Exception:
            log.exception("A request failed.")
        finally:
            connection.server.tasks.discard(self.task)
            self.task = None
            if not self.ended:
                connection.transport.close()

    def wake(self) -> None:
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)

    def end(self) -> None:
        self.ended = True
        if self.unread:
            self.unread = bytearray()  # `clear` would shrink it in place, and so fragment the heap
        if self.waiter:
            self.wake()

    def probe(self) -> None:
        """Write something that means nothing: a comment between events, or a byte with which any response begins."""
        if self._between_events:
            self._connection.write(self._framed(b":\n\n", more=True))
        elif not self.response_started:
            self._sent_ahead += 1
            self._connection.write(_STATUS_PREFIX[self._sent_ahead - 1 : self._sent_ahead])

    def _awaits_continue(self) -> bool:
        """Whether the client may be holding back its body until it gets a 100, which HTTP/1.0 does not have."""
        if self._continued or self._scope["http_version"] != "1.1":
            return False
        return any(name == b"expect" and b"100-continue" in value.lower() for name, value in self._scope["headers"])

    def take_body(self, most: int) -> bytes:
        if not (self.request_complete and 0 < len(self.unread) <= most) or self._connection.buffered:
            return b""
        body, self.unread, self._delivered = bytes(self.unread), bytearray(), True
        return body

    async def receive(self) -> Event:
        connection = self._connection
        while not self.ended:
            if self.unread or (self.request_complete and not self._delivered):
                body = bytes(self.unread)
                self._delivered = self.request_complete
                self.unread = bytearray()
                if connection.buffered:
                    connection.report_buffered()
                return {"type": "http.request", "body": body, "more_body": not self.request_complete}
            if not (self.request_complete or self.response_started or connection.transport.is_closing()):
                if self._awaits_continue():
                    connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                self._continued = True
            if not connection.waiting:
                connection.resume_reading()
            self.waiter = connection.loop.create_future()
            await self.waiter
        return {"type": "http.disconnect"}

    async def __call__(self, event: Event) -> None:
        connection = self._connection
        if event["type"] == "http.response.start":
            self._head = self._response_head(event["status"], list(event.get("headers", ())))
            if self._owed is None:
                connection.loop.call_soon(self._flush_head)
            return
        if self.ended or connection.transport.is_closing():
            return
        body, more = event.get("body", b""), event.get("more_body", False)
        if self._bodiless:
            body, more = b"", False
        elif self._owed is not None:
            self._owed -= len(body)
            if self._owed < 0 or (self._owed and not more):  # the client would lose track of where responses begin
                raise ValueError("A response's body does not have the length that its Content-Length gives.")
        self._write(body, more)
        if not more:
            self.end()
            connection.on_response_complete(self)
        else:
            await connection.writable.wait()

    def send_json(self, body: bytes) -> bool:
        connection = self._connection
        if self.ended or self._sent_ahead or connection.closing or connection.transport.is_closing():
            return False
        if not (self.keep_alive and self.request_complete) or self._scope["method"] != "POST":
            return False
        connection.write(_json_response(*connection.server.default_headers) % (len(body), body))
        self.response_started = True
        self.end()
        connection.on_response_complete(self)
        return True

    def _flush_head(self) -> None:
        if self._head and not (self.ended or self._connection.transport.is_closing()):
            self._write(b"", more=True)

    def _write(self, body: bytes, more: bool) -> None:
        if self._is_event_stream and (body or self._head):
            self._between_events = not body or bytes(body[-4:]).endswith((b"\n\n", b"\r\n\r\n"))
        if self._chunked:
            body = self._framed(body, more)
        if self._sent_ahead:
            self._head = self._head[self._sent_ahead :]
        self._connection.write(self._head + body)
        self._head = b""
        self.response_started = True

    def _framed(self, body: bytes, more: bool) -> bytes:
        if self._chunked and body:
            body = b"%x\r\n%b\r\n" % (len(body), body)
        if self._chunked and not more:
            body += b"0\r\n\r\n"
        return body

    def _response_head(self, status: int, headers: list[tuple[bytes, bytes]]) -> bytes:
        named = dict(headers)
        if b"transfer-encoding" in named:  # as when a handler passes on another server's headers
            headers = [pair for pair in headers if pair[0] != b"transfer-encoding"]
        status_line = _STATUS.get(status) or b"%b%d " % (_STATUS_PREFIX, status)
        lines = [status_line, *map(b": ".join, self._connection.server.default_headers + headers)]
        if not self.request_complete and self._awaits_continue():
            self.keep_alive = False  # nobody could tell whether the body or another request comes next
        if named.get(b"connection") == b"close":
            self.keep_alive = False
        elif self._connection.closing or not self.keep_alive:
            self.keep_alive = False
            lines.append(b"connection: close")
        self._bodiless = self._scope["method"] == "HEAD" or status in (204, 304)
        self._owed, self._chunked = None, False
        if b"content-length" in named:
            self._owed = int(named[b"content-length"])
        elif not self._bodiless:
            self._is_event_stream = named.get(b"content-type", b"").startswith(b"text/event-stream")
            if self._scope["http_version"] == "1.1":
                self._chunked = True
                lines.append(b"transfer-encoding: chunked")
        if _CR in (text := b"".join(lines)) or _LF in text:
            raise ValueError("A response header holds a line break.")
        return b"\r\n".join(lines) + b"\r\n\r\n"
