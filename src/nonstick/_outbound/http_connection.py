"""One HTTP/1.1 connection to a server, which carries one request at a time. httptools does the parsing."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import httptools
from yarl import URL

from .http_response import HttpResponse

Body = bytes | AsyncIterator[bytes] | None

_BUFFER = 256 * 1024  # with more than this unread, the socket is not read
_LONGEST_HEAD = 128 * 1024  # also bounds trailers, and whatever else is not body
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_COMPRESSED = ("gzip", "x-gzip", "deflate")


class Disconnected(ConnectionError):
    """The connection ended before the response did."""


class NotHttp(ConnectionError):
    """What the server sent cannot be read as a response."""


class SocketResponse(HttpResponse):
    """The connection fills it, and lets go of it as soon as its last byte has come."""

    def __init__(self, url: URL, connection: "ClientConnection") -> None:
        super().__init__(url)
        self._connection: ClientConnection | None = connection
        self._loop = connection.loop
        self._chunks: list[bytes] = []
        self._buffered = 0
        self._error: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._on_eof: Callable[[], None] | None = None
        self._inflater: Any = None
        self._compressed = b""

    def begin(self, status: int) -> None:
        self.status = status
        if self.headers.get("Content-Encoding", "").lower() in _COMPRESSED:
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._wake()

    def feed(self, chunk: bytes) -> int:
        """Gives the number of bytes that wait to be read."""
        self._chunks.append(chunk)
        self._buffered += len(chunk)
        self._wake()
        return self._buffered

    def end(self, error: OSError | None) -> None:
        self._connection, self._error = None, error
        if self._on_eof is not None:
            self._on_eof()
        self._wake()

    async def wait_for_head(self) -> None:
        if self._connection is not None and not self.status:
            await self._change()
        if self._error is not None and not self.status:
            raise self._error

    async def read_some(self) -> bytes:
        if self._inflater is not None:
            return await self._read_inflated()
        return await self._read_raw()

    def is_eof(self) -> bool:
        return self._connection is None and self._error is None

    def on_eof(self, callback: Callable[[], None]) -> None:
        if self._connection is None:
            callback()
        else:
            self._on_eof = callback

    def release(self) -> None:
        if self._connection is not None:
            self._connection.abort()

    async def _read_raw(self) -> bytes:
        while not self._chunks and self._connection is not None:
            self._connection.resume_reading()
            await self._change()
        if not self._chunks and self._error is not None:
            raise self._error
        data = b"".join(self._chunks)
        self._chunks, self._buffered = [], 0
        return data

    async def _read_inflated(self) -> bytes:
        """A bounded piece at a time, so that a small body that inflates hugely neither fills memory nor stalls."""
        while True:
            await asyncio.sleep(0)
            try:
                data: bytes = self._inflater.decompress(self._compressed, _BUFFER)
            except zlib.error:
                raise NotHttp from None
            self._compressed = self._inflater.unconsumed_tail
            if self._inflater.eof:  # another member may follow
                self._compressed, self._inflater = self._inflater.unused_data, zlib.decompressobj(_GZIP_OR_ZLIB)
            if data:
                return data
            self._compressed = self._compressed or await self._read_raw()
            if not self._compressed:
                return b""

    def _change(self) -> asyncio.Future[None]:
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)


class ClientConnection(asyncio.Protocol):
    """It never sends anything twice. The parser calls the `on_*` methods.

    `idle` is told when it can take another request, and `closed` when it never will.
    """

    transport: asyncio.Transport
    # Reading is paused beneath any TLS. Paused itself, uvloop's TLS drops what it holds when the server hangs up.
    tcp: asyncio.Transport
    is_tunnel = False  # then it is left open after its response, whatever that says

    def __init__(
        self, idle: Callable[["ClientConnection"], None], closed: Callable[["ClientConnection"], None]
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self._idle = idle
        self._closed = closed
        self._parser: Any = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(  # the sloppiness of real servers, none of which blurs where a body ends
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._response: SocketResponse | None = None
        self._head_bytes = 0
        self._paused = False
        self._is_lost = False
        self._upload: asyncio.Task[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    async def send(self, url: URL, head: bytes, body: Body, length: int) -> SocketResponse:
        """Write a request, and wait for its response to begin. After an OSError, the server may have acted on it."""
        response = self._response = SocketResponse(url, self)
        self._head_bytes = 0
        try:
            if self._parser is None or self.transport.is_closing():
                raise Disconnected
            if body is None or isinstance(body, bytes):
                self.transport.writelines((head, body) if body else (head,))
            else:
                self.transport.write(head)
                self._upload = asyncio.create_task(self._write_stream(body, length))
            await response.wait_for_head()
        except BaseException:
            response.release()
            raise
        return response

    def abort(self, error: OSError | None = None) -> None:
        """Close at once, without sending what is still buffered."""
        self._end(error or Disconnected())

    def resume_reading(self) -> None:
        if self._paused:
            self._paused = False
            self.tcp.resume_reading()

    async def _write_stream(self, body: AsyncIterator[bytes], length: int) -> None:
        """It is written while the response is awaited, since a server may refuse a request without reading it."""
        try:
            async for chunk in body:
                if (length := length - len(chunk)) < 0:  # the server would read the excess as another request
                    break
                await self._writable.wait()
                self.transport.write(chunk)
        except Exception:  # the body's source has failed, and `send` reports the cut
            length = -1
        self._upload = None
        if length:
            self.abort()

    def _end(self, error: OSError | None) -> None:
        response, self._response, self._parser = self._response, None, None
        self._closed(self)
        if self._upload is not None:
            self._upload.cancel()
            self._upload = None
        if response is not None:
            response.end(error)
        self.loop.call_soon(self._abort_transport)  # a TLS transport must not be aborted from its own callbacks

    def _abort_transport(self) -> None:
        if not self._is_lost:
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = self.tcp = cast(asyncio.Transport, transport)

    def eof_received(self) -> None:
        if self._response is not None and _ends_with_connection(self._response):
            self._end(None)
        else:
            self.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._is_lost = True
        if error is None:
            self.eof_received()
        else:
            self.abort(error if isinstance(error, OSError) else None)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            return
        self._head_bytes += len(data)  # until a callback shows that they have led somewhere
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.abort(NotHttp())
        else:
            if self._head_bytes > _LONGEST_HEAD:
                self.abort(NotHttp())

    def on_message_begin(self) -> None:
        if self._response is None:  # it must not be taken for the response to the next request
            raise NotHttp

    def on_header(self, name: bytes, value: bytes) -> None:
        assert self._response is not None
        if not self._response.status:  # else it is a trailer
            self._response.headers.add(name.decode("latin-1"), value.strip().decode("utf-8", "surrogateescape"))

    def on_headers_complete(self) -> None:
        assert self._response is not None
        status = self._parser.get_status_code()
        if status >= 200:
            self._head_bytes = 0
            self._response.begin(status)
        elif status >= 100:  # the real one follows
            self._response.headers.clear()
        else:
            raise NotHttp

    def on_body(self, chunk: bytes) -> None:
        assert self._response is not None
        if not self._response.status:
            raise NotHttp
        self._head_bytes = 0
        if self._response.feed(chunk) > _BUFFER and not self._paused:
            self._paused = True
            self.tcp.pause_reading()

    def on_message_complete(self) -> None:
        response = self._response
        assert response is not None
        if not response.status or self.is_tunnel:
            return
        self._response = None
        response.end(None)
        was_all_sent = self._upload is None and not self.transport.get_write_buffer_size()
        if was_all_sent and self._parser.should_keep_alive():
            self.resume_reading()
            self._idle(self)
        else:
            self.abort()


def _ends_with_connection(response: HttpResponse) -> bool:
    """Whether a response has begun that says nothing of its length."""
    codings = ",".join(response.headers.getall("Transfer-Encoding", ()))
    is_framed = "Content-Length" in response.headers or codings.lower().endswith("chunked")
    return bool(response.status) and not is_framed
