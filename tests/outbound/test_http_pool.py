"""The HTTP/1.1 client against servers that write raw bytes, on both event loops."""

import asyncio
import gzip
import socket
import ssl
import sys
import time
from contextlib import asynccontextmanager, suppress
from functools import wraps

import pytest
from cryptography import x509
from multidict import CIMultiDict
from yarl import URL

from nonstick._outbound import http_pool
from nonstick._outbound.errors import ConnectError, ConnectionLost, InvalidReply
from nonstick._outbound.http_pool import HttpPool
from nonstick._protocol.proxies import Proxy
from tests.harness.processes import PATIENCE, eventually, free_port

from .test_tls import certified

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def on_both_loops(test):
    """The client runs on asyncio's loop, and the gateway on uvloop. Neither may have an error to report."""

    @wraps(test)
    def run(**arguments):
        loops = [asyncio.new_event_loop]
        if sys.platform != "win32":
            loops.append(pytest.importorskip("uvloop").new_event_loop)
        errors = []
        for loop in loops:
            with asyncio.Runner(loop_factory=loop) as runner:
                runner.get_loop().set_exception_handler(lambda _, context: errors.append(context))
                runner.run(asyncio.wait_for(test(**arguments), PATIENCE))
        assert errors == []

    return run


@asynccontextmanager
async def listening(serve, tls=None):
    tasks = []

    async def guarded(reader, writer):
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                await serve(reader, writer)
        finally:
            writer.close()

    def accept(reader, writer):
        tasks.append(asyncio.create_task(guarded(reader, writer)))

    server = await asyncio.start_server(accept, "127.0.0.1", 0, ssl=tls)
    try:
        yield URL(f"{'https' if tls else 'http'}://localhost:{server.sockets[0].getsockname()[1]}/mcp")
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Site:
    """Gives the next of `replies` to each request. A reply in a tuple is followed by hanging up."""

    def __init__(self, *replies):
        self.replies, self.heads, self.connections, self.ended = list(replies), [], 0, 0

    async def serve(self, reader, writer):
        self.connections += 1
        try:
            while True:
                self.heads.append(await reader.readuntil(b"\r\n\r\n"))
                if self.heads[-1].startswith(b"POST"):
                    await reader.readexactly(2)
                reply = self.replies.pop(0)
                if type(reply) is tuple:
                    return writer.write(b"".join(reply))
                writer.write(reply)
        finally:
            self.ended += 1


class Caller:
    def __init__(self, url, proxy=None):
        self.url, self.pool = url, HttpPool("shop", url, proxy or Proxy())

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.pool.close()

    async def open(self, method="POST", body=b"{}", **headers):
        return await self.pool.send(method, self.url, CIMultiDict(headers), body if method == "POST" else None)

    async def fetch(self, method="POST", **options):
        return b"".join(await pieces(await self.open(method, **options)))


async def pieces(response):
    found = []
    while piece := await response.read_some():
        found.append(piece)
    return found


def gzipped(body):
    return b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


@pytest.mark.parametrize(
    ("reply", "connections"),
    [
        (OK, 1),
        (OK.replace(b"\r\n", b"\n"), 1),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nContent-Encoding: gzip\r\n\r\n" + OK, 1),
        (CHUNKED + b"1;a=b\r\no\r\n1 \r\nk\r\n0\r\nLate: yes\r\n\r\n", 1),
        (OK.replace(b"OK\r\n", b"OK\r\nUpgrade: h2\r\nConnection: Upgrade\r\n"), 1),
        (gzipped(gzip.compress(b"o", mtime=0) + gzip.compress(b"k", mtime=0)), 1),
        (OK.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n"), 2),
        (OK.replace(b"1.1", b"1.0"), 2),
        ((b"HTTP/1.1 200 OK\r\n\r\nok",), 2),
        (OK + OK.replace(b"ok", b"no"), 2),
        (OK + b"HTTP/1.1 4", 2),
    ],
)
@on_both_loops
async def test_a_body_is_read_and_its_connection_is_used_again_only_if_that_is_safe(reply, connections):
    site = Site(reply, reply)
    async with listening(site.serve) as url, Caller(url) as caller:
        assert [await caller.fetch(), await caller.fetch()] == [b"ok", b"ok"]
    assert site.connections == connections


@on_both_loops
async def test_a_post_is_never_sent_twice_but_a_get_may_be():
    site = Site(OK, (), OK, (), OK)
    async with listening(site.serve) as url, Caller(url) as caller:
        await caller.fetch()
        with pytest.raises(ConnectionLost) as failure:
            await caller.fetch()
        assert failure.value.sent
        assert len(site.heads) == 2
        assert [await caller.fetch("GET"), await caller.fetch("GET")] == [b"ok", b"ok"]


@on_both_loops
async def test_only_a_failure_to_connect_says_that_nothing_was_sent():
    async with Caller(URL(f"http://127.0.0.1:{free_port()}/")) as caller:
        with pytest.raises(ConnectError, match="refused"):
            await caller.fetch()
    site = Site(b"")
    async with listening(site.serve) as url, Caller(url) as caller:
        call = asyncio.create_task(caller.fetch())
        await eventually(lambda: site.heads)
        await caller.pool.close()
        with pytest.raises(ConnectionLost):
            await call
        with pytest.raises(ConnectError, match="closed"):
            await caller.fetch()


@pytest.mark.parametrize("cut", [OK[:-1], CHUNKED + b"1\r\no\r\n"])
@on_both_loops
async def test_what_came_before_a_cut_is_read_and_then_the_cut_is_told(cut):
    async with listening(Site((cut,)).serve) as url, Caller(url) as caller:
        response = await caller.open()
        assert await response.read_some() == b"o"
        with pytest.raises(ConnectionError):
            await response.read_some()
        assert not response.is_eof()


@pytest.mark.parametrize(
    "reply",
    [
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nEndless: " + b"x" * 200_000,
        b"HTTP/1.1 100 Continue\r\n\r\n" * 10_000,
    ],
    ids=["ssh", "upgrade", "two lengths", "endless header", "endless interim"],
)
@on_both_loops
async def test_what_is_no_response_is_refused(reply):
    async with listening(Site(reply).serve) as url, Caller(url) as caller:
        with pytest.raises(InvalidReply, match="not HTTP"):
            await caller.fetch()


@on_both_loops
async def test_a_header_cannot_add_a_line_or_change_the_framing():
    site = Site(OK)
    async with listening(site.serve) as url, Caller(url) as caller:
        for value in ("a\r\nAdmin: yes", "a\nb", "a\0"):
            with pytest.raises(ValueError, match="line break"):
                await caller.fetch(Name=value)
        await caller.fetch(**{"content-length": "9", "Transfer-Encoding": "chunked", "host": "shop.test"})
    (head,) = site.heads
    lines = head.lower().splitlines()
    framing = [line for line in lines if line.startswith((b"content-length", b"transfer", b"host"))]
    assert framing == [b"content-length: 2", b"host: shop.test"]


@on_both_loops
async def test_a_compressed_body_is_inflated_a_bounded_piece_at_a_time():
    async with listening(Site(gzipped(gzip.compress(bytes(2**23)))).serve) as url, Caller(url) as caller:
        sizes = [len(piece) for piece in await pieces(await caller.open())]
    assert sum(sizes) == 2**23
    assert max(sizes) <= 2**18


@on_both_loops
async def test_a_reader_that_waits_holds_the_server_back():
    size = 2**25
    site = Site(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + bytes(size), OK)
    async with listening(site.serve) as url, Caller(url) as caller:
        response = await caller.open()
        (connection,) = caller.pool._open
        await eventually(lambda: not connection.transport.is_reading())
        sizes = [len(piece) for piece in await pieces(response)]
        assert sum(sizes) == size
        assert sizes[0] < size / 2
        assert await caller.fetch() == b"ok"
        assert connection.transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    assert site.connections == 1


@on_both_loops
async def test_an_upload_waits_for_the_server_and_ends_with_an_early_response():
    given, ended = 0, asyncio.Event()

    async def endless():
        nonlocal given
        try:
            while given < 1000:
                given += 1
                yield bytes(2**20)
        finally:
            ended.set()

    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(OK.replace(b"200", b"413"))
        await asyncio.Event().wait()

    async with listening(refuse) as url, Caller(url) as caller:
        response = await caller.open(body=endless(), **{"Content-Length": str(1000 * 2**20)})
        assert response.status == 413
        await ended.wait()
        assert not caller.pool._open
    assert given < 100


@pytest.mark.parametrize("fails", [False, True])
@on_both_loops
async def test_an_upload_that_falls_short_is_cut(fails):
    async def short():
        yield b"{"
        if fails:
            raise RuntimeError

    async with listening(Site(OK).serve) as url, Caller(url) as caller:
        with pytest.raises(ConnectionLost):
            await caller.open(body=short(), **{"Content-Length": "2"})


@on_both_loops
async def test_an_upload_that_is_too_long_cannot_become_a_second_request():
    received = asyncio.get_running_loop().create_future()

    async def long():
        yield b"{"
        yield b"}GET /admin HTTP/1.1\r\n\r\n"

    async def take(reader, writer):
        received.set_result(await reader.read())

    async with listening(take) as url, Caller(url) as caller:
        with pytest.raises(ConnectionLost):
            await caller.open(body=long(), **{"Content-Length": "2"})
        assert (await received).endswith(b"\r\n\r\n{")


@pytest.mark.parametrize(("given", "sent"), [("identity", b"identity"), ("br", b"gzip")])
@on_both_loops
async def test_compression_can_be_declined_but_no_unknown_kind_is_asked_for(given, sent):
    site = Site(OK)
    async with listening(site.serve) as url, Caller(url) as caller:
        await caller.fetch(**{"Accept-Encoding": given})
    assert b"Accept-Encoding: %s\r\n" % sent in site.heads[0]


@on_both_loops
async def test_a_connection_that_was_closed_while_the_loop_was_blocked_is_not_used():
    site, sockets = Site(OK, OK), []

    async def serve(reader, writer):
        sockets.append(writer.get_extra_info("socket"))
        await site.serve(reader, writer)

    async with listening(serve) as url, Caller(url) as caller:
        await caller.fetch()
        with socket.socket(fileno=socket.dup(sockets[0].fileno())) as same:
            same.shutdown(socket.SHUT_RDWR)
        time.sleep(2 * http_pool._LOOK_AFTER)
        assert await caller.fetch() == b"ok"


@on_both_loops
async def test_a_cancelled_request_takes_its_connection_with_it():
    site = Site(b"", OK)
    async with listening(site.serve) as url, Caller(url) as caller:
        call = asyncio.create_task(caller.fetch())
        await eventually(lambda: site.heads)
        call.cancel()
        await eventually(lambda: site.ended)
        assert await caller.fetch() == b"ok"


@on_both_loops
async def test_an_idle_connection_is_closed_by_either_side(monkeypatch):
    site = Site((OK,), OK)
    async with listening(site.serve) as url, Caller(url) as caller:
        await caller.fetch()
        await eventually(lambda: not caller.pool._open)
    monkeypatch.setattr(http_pool, "_KEEP_ALIVE", 0.01)
    async with listening(site.serve) as url, Caller(url) as caller:
        await caller.fetch()
        await eventually(lambda: site.ended == 2)


async def test_no_call_is_written_to_a_connection_that_a_server_may_be_closing():
    site = Site(OK, OK)
    async with listening(site.serve) as url, Caller(url) as caller:
        await caller.fetch()
        await asyncio.sleep(1.8)  # Gunicorn hangs up at 2 s
        assert (await caller.fetch(), site.connections) == (b"ok", 2)


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context for localhost, which the client trusts."""
    context = certified(tmp_path / "server.pem", x509.DNSName("localhost"))
    monkeypatch.setattr(http_pool, "_tls_context", lambda: ssl.create_default_context(cafile=tmp_path / "server.pem"))
    return context


@on_both_loops
async def test_tls_connections_end_in_every_way(tls):
    site = Site(OK, (OK.replace(b"1.1", b"1.0"),), (b"HTTP/1.1 200 OK\r\n\r\n", bytes(2**21)), (), (b"junk",))
    async with listening(site.serve, tls) as url, Caller(url) as caller:
        assert [await caller.fetch() for _ in range(3)] == [b"ok", b"ok", bytes(2**21)]
        for failure in (ConnectionLost, InvalidReply):
            with pytest.raises(failure):
                await caller.fetch()


@on_both_loops
async def test_a_slow_reader_gets_all_of_a_body_after_which_a_tls_server_has_hung_up(tls):
    more, size = asyncio.Event(), 2**18 + 1

    async def serve(reader, writer):
        await reader.readuntil(b"{}")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (size + 3) + bytes(size))
        await more.wait()
        writer.write(b"end")
        writer.transport.abort()

    async with listening(serve, tls) as url, Caller(url) as caller:
        response = await caller.open()
        (connection,) = caller.pool._open
        await eventually(lambda: connection._paused)
        more.set()
        await asyncio.sleep(0.1)  # in which the end must not overtake the last bytes
        assert b"".join(await pieces(response)) == bytes(size) + b"end"


@pytest.mark.parametrize("secure_proxy", [False, True])
@pytest.mark.parametrize("yes", [b"HTTP/1.1 200 Open\r\n\r\n", b"HTTP/1.0 200 Open\r\nContent-Length: 0\r\n\r\n"])
@on_both_loops
async def test_a_tunnel_is_verified_and_only_the_proxy_sees_its_password(tls, secure_proxy, yes):
    site, asked = Site(OK, OK), []

    async def copy(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", url.port)
        writer.write(yes)
        back = asyncio.create_task(copy(far_reader, writer))
        try:
            await copy(reader, far_writer)
        finally:
            back.cancel()
            far_writer.close()

    async with listening(site.serve, tls) as url, listening(tunnel, tls if secure_proxy else None) as address:
        proxy = Proxy(str(address.origin()), connect_headers=(("Proxy-Authorization", "Basic secret"),))
        async with Caller(url, proxy) as caller:
            assert [await caller.fetch(), await caller.fetch()] == [b"ok", b"ok"]
        assert len(asked) == 1
        if not secure_proxy or sys.version_info >= (3, 11, 8):  # before, asyncio raises TypeError as it gives up
            async with Caller(url.with_host("shop.test"), proxy) as caller:
                with pytest.raises(ConnectError, match=r"TLS failed.*mismatch"):
                    await caller.fetch()
    assert asked[0].startswith(b"CONNECT localhost:%d HTTP/1.1\r\n" % url.port)
    assert b"Basic secret" in asked[0]
    assert [b"secret" in head for head in site.heads] == [False, False]
