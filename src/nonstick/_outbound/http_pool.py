"""The connections to one origin: making them, by way of a proxy and TLS, and keeping them for later requests.

Failing to get a connection proves that nothing was sent. Once there is one, no failure does.
"""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

import aiohappyeyeballs
from multidict import CIMultiDict
from yarl import URL

from .._protocol.proxies import Proxy
from .._values.single_flight import SingleFlight
from .errors import ConnectError, ConnectionLost, InvalidReply
from .http_connection import Body, ClientConnection, NotHttp
from .http_response import HttpResponse

# Under Gunicorn's two seconds, and uvicorn's five: a call written just as the server hangs up has an unknown outcome.
_KEEP_ALIVE = 1.5
_LOOK_AFTER = 0.1  # the seconds of idleness after which a server may have hung up while the event loop was blocked
_CONNECT_TIMEOUT = 10
_NEXT_ADDRESS_AFTER = 0.25  # RFC 8305
_ADDRESSES_KEPT_FOR = 10
_CONTROL = bytes([*range(0x09), *range(0x0A, 0x20), 0x7F])  # all but the tab


class HttpPool:
    """Sends requests to the origin of `url`, each on a connection of its own. `name` is for errors."""

    def __init__(self, name: str, url: URL, proxy: Proxy) -> None:
        self._name = name
        self._url = url
        self._proxy = proxy
        self._first_hop = URL(proxy.url) if proxy.url else url
        self._proxy_reads_requests = proxy.url is not None and url.scheme == "http"
        self._defaults = {"Host": url.host_port_subcomponent or "", "User-Agent": _user_agent(), "Accept": "*/*"}
        self._open: set[ClientConnection] = set()
        self._idle: dict[ClientConnection, float] = {}  # until when each may be used, the latest last
        self._sweeper: asyncio.TimerHandle | None = None
        self._addresses: Sequence[Any] = ()
        self._addresses_expire = 0.0
        self._lookups = SingleFlight[Sequence[Any]]()
        self._is_closed = False

    async def send(self, method: str, url: URL, headers: CIMultiDict[str], body: Body) -> HttpResponse:
        """Raises `TransportError`. It adds to `headers`, which must have the length of a body that is streamed."""
        head, length = self._head(method, url, headers, body)
        if self._idle and next(reversed(self._idle.values())) - time.monotonic() < _KEEP_ALIVE - _LOOK_AFTER:
            await asyncio.sleep(0)  # one turn of the loop polls the sockets, and by the next their events are handled
            await asyncio.sleep(0)
        try:
            if (connection := self._take_idle()) is not None:
                try:
                    return await connection.send(url, head, body, length)
                except OSError:
                    if method == "POST":  # a GET or DELETE does no harm twice, and may have met a server hanging up
                        raise
            return await (await self._connect()).send(url, head, body, length)
        except NotHttp:
            raise InvalidReply(self._name, "the reply is not HTTP. Check the scheme and the port.") from None
        except OSError as error:
            raise connection_lost(self._name, error) from None

    async def close(self) -> None:
        self._is_closed = True
        if self._sweeper is not None:
            self._sweeper.cancel()
        for connection in list(self._open):
            connection.abort()
        await asyncio.sleep(0)  # one turn of the loop aborts the transports, and the next closes their sockets
        await asyncio.sleep(0)

    def _head(self, method: str, url: URL, headers: CIMultiDict[str], body: Body) -> tuple[bytes, int]:
        for name, value in self._defaults.items():
            headers.setdefault(name, value)
        # How the bytes are framed and coded is not the caller's to say, but it may decline compression.
        if headers.get("Accept-Encoding") != "identity":
            headers["Accept-Encoding"] = "gzip"
        headers.popall("Transfer-Encoding", None)
        if body is None:
            length = 0
            headers.popall("Content-Length", None)
        else:
            length = len(body) if isinstance(body, bytes) else int(headers["Content-Length"])
            headers["Content-Length"] = str(length)
        target = url.raw_path_qs
        if self._proxy_reads_requests:
            target = str(url.with_fragment(None))
            headers.update(self._proxy.request_headers)
        return _encode_head(method, target, headers.items()), length

    def _take_idle(self) -> ClientConnection | None:
        while self._idle:
            connection, until = self._idle.popitem()
            if time.monotonic() < until and not connection.transport.is_closing():
                return connection
            connection.abort()
        return None

    def _keep(self, connection: ClientConnection) -> None:
        self._idle[connection] = time.monotonic() + _KEEP_ALIVE
        if self._sweeper is None:
            self._sweeper = asyncio.get_running_loop().call_later(_KEEP_ALIVE, self._sweep)

    def _forget(self, connection: ClientConnection) -> None:
        self._open.discard(connection)
        self._idle.pop(connection, None)

    def _sweep(self) -> None:
        now, self._sweeper = time.monotonic(), None
        for connection in [each for each, until in self._idle.items() if until <= now]:
            connection.abort()
        if self._idle:
            self._sweeper = asyncio.get_running_loop().call_later(_KEEP_ALIVE, self._sweep)

    async def _connect(self) -> ClientConnection:
        """Raises nothing but `ConnectError`."""
        if not self._is_closed:
            try:
                addresses = await self._resolve()
                async with asyncio.timeout(_CONNECT_TIMEOUT):
                    connection = await self._dial(addresses)
                    if self._proxy.url and not self._proxy_reads_requests:
                        connection = await self._tunnel(connection)
            except TimeoutError:
                raise ConnectError(self._name, "cannot connect: nothing answered in time.") from None
            except ssl.SSLError as error:
                raise ConnectError(self._name, f"TLS failed: {error}.") from error
            except UnicodeError:
                raise ConnectError(self._name, "cannot connect: the proxy's name is not valid.") from None
            except OSError as error:
                where = f" to the proxy {self._proxy.url}" if self._proxy.url else ""
                cause = f"cannot connect{where}: {_reason(error)}. Is it running there?"
                raise ConnectError(self._name, cause) from error
            if not self._is_closed:
                self._open.add(connection)
                return connection
            connection.abort()
        raise ConnectError(self._name, "the connection has been closed.")

    async def _resolve(self) -> Sequence[Any]:
        host, port = self._first_hop.raw_host, self._first_hop.port
        with suppress(socket.gaierror):  # an address needs no lookup, and so no thread
            return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
        if time.monotonic() >= self._addresses_expire:
            loop = asyncio.get_running_loop()
            self._addresses = await self._lookups.join(
                "", lambda: loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            )
            self._addresses_expire = time.monotonic() + _ADDRESSES_KEPT_FOR
        return self._addresses

    async def _dial(self, addresses: Sequence[Any]) -> ClientConnection:
        sock = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER)
        loop = asyncio.get_running_loop()
        if self._first_hop.scheme == "https":
            tcp, _ = await loop.create_connection(asyncio.Protocol, sock=sock)
            try:
                return await self._start_tls(tcp, tcp, self._first_hop)
            except BaseException:
                tcp.close()
                raise
        _, connection = await loop.create_connection(self._new_connection, sock=sock)
        return connection

    async def _tunnel(self, to_proxy: ClientConnection) -> ClientConnection:
        """A TLS connection to the origin, inside the one to the proxy."""
        authority = f"{self._url.host_subcomponent}:{self._url.port}"
        head = _encode_head("CONNECT", authority, [("Host", authority), *self._proxy.connect_headers])
        to_proxy.is_tunnel = True
        try:
            response = await to_proxy.send(self._url, head, None, 0)
            if response.status >= 300:
                raise proxy_refused(self._name, self._url, response.status)
            return await self._start_tls(to_proxy.transport, to_proxy.tcp, self._url)
        except BaseException:
            to_proxy.abort()
            raise

    async def _start_tls(self, carrier: asyncio.Transport, tcp: asyncio.Transport, peer: URL) -> ClientConnection:
        """`carrier` is `tcp` itself, or else a TLS connection to a proxy over it."""
        if carrier.is_closing():
            raise ConnectionResetError
        connection = self._new_connection()
        transport = await asyncio.get_running_loop().start_tls(
            carrier, connection, _tls_context(), server_hostname=_server_name(peer)
        )
        if transport is None:
            raise ConnectionResetError
        connection.transport, connection.tcp = transport, tcp
        return connection

    def _new_connection(self) -> ClientConnection:
        return ClientConnection(self._keep, self._forget)


def connection_lost(name: str, error: OSError) -> ConnectionLost:
    return ConnectionLost(name, f"the connection was lost before the reply ({type(error).__name__}).")


def proxy_refused(name: str, url: URL, status: int) -> ConnectError:
    advice = f" Check the user and password in {url.scheme.upper()}_PROXY." if status == 407 else ""
    return ConnectError(name, f"cannot connect: the proxy answered HTTP {status}.{advice}")


def _encode_head(method: str, target: str, headers: Iterable[tuple[str, str]]) -> bytes:
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers), ""]
    head = "\r\n".join(lines).encode("utf-8", "surrogateescape") + b"\r\n"
    controls = len(head) - len(head.translate(None, _CONTROL))
    if controls != 2 * len(lines):  # each line ends with two
        raise ValueError("A header has a line break or control character in it.")
    return head


def _server_name(url: URL) -> str:
    return (url.raw_host or "").rstrip(".")


def _reason(error: OSError) -> str:
    if isinstance(error, socket.gaierror) or not error.errno:
        return error.strerror or "no address answered"
    return os.strerror(error.errno)


@cache
def _tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


@cache
def _user_agent() -> str:
    return f"nonstick/{version('nonstick')}"
