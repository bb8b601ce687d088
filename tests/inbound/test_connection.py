"""HTTP/1.1 itself, as `nonstick serve` speaks it."""

import asyncio
import json
import socket
import struct
from contextlib import suppress
from functools import partial
from http.client import HTTPResponse
from types import SimpleNamespace

import pytest

from nonstick._inbound.capacity import ConnectionLimiter
from nonstick._inbound.connection import HttpConnection
from tests.harness.processes import PATIENCE, eventually, serve
from tests.harness.wire import Wire

APP = """
import asyncio
from contextvars import ContextVar
from nonstick import Context, Server

server = Server("connection")
seen, waiting = ContextVar("seen", default=""), set()

@server.tool
async def echo(text: str, ctx: Context, pause: float = 0) -> str:
    before = seen.get()
    seen.set(text)
    waiting.add(text)
    try:
        await ctx.progress(1)
        await asyncio.sleep(pause)
    finally:
        waiting.discard(text)
    return before + text

@server.tool
async def is_waiting(text: str) -> str:
    return str(text in waiting)
"""


@pytest.fixture(scope="module")
def server(processes, tmp_path_factory):
    (app := tmp_path_factory.mktemp("connection") / "app.py").write_text(APP)
    with serve(app) as process:
        yield process
        assert [line for line in process.log().splitlines()[1:] if "Refused: " not in line] == []


class Link:
    """A socket whose responses are parsed by the standard library, one after another."""

    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
        self.send, self.file = self.socket.sendall, self.socket.makefile("rb")
        self.readline, self.read, self.flush = self.file.readline, self.file.read, self.file.flush

    def makefile(self, _):
        return self

    def close(self):
        """`HTTPResponse` calls this after each body."""

    def reply(self, method="POST"):
        response = HTTPResponse(self, method=method)
        response.begin()
        response.body = response.read()
        return response

    def text(self):
        return json.loads(self.reply().body.rpartition(b"data: ")[2])["result"]["content"][0]["text"]

    def end(self):
        self.file.close()
        self.socket.close()


@pytest.fixture
def link(server):
    yield (link := Link(server))
    link.end()


def request(text, *extra, version="1.1", meta=None, chunked=False, **arguments):
    wire = Wire("")
    message, mirrored = wire.build("tools/call", {"name": "echo", "arguments": {"text": text} | arguments}, meta)
    body = json.dumps(message).encode()
    length = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {len(body)}"
    headers = [f"{name}: {value}" for name, value in (wire.headers | mirrored).items()]
    head = "\r\n".join([f"POST /mcp HTTP/{version}", "Host: localhost", length, *headers, *extra, "", ""])
    return head.encode(), body


def whole(*arguments, **options):
    return b"".join(request(*arguments, **options))


def test_pipelined_requests_are_answered_in_order_and_share_no_context(link):
    large = "b" * 1_000_000
    link.send(whole("a", pause=0.1) + whole("streamed", meta={"progressToken": 1}) + whole(large) + whole("c"))
    assert [link.text() for _ in range(4)] == ["a", "streamed", large, "c"]


WRAPPED = """
from nonstick import Server

class Changing(Server):
    async def __call__(self, scope, receive, send):
        def changed(event):
            return event | {"body": event["body"].replace(b"abc", b"xyz")} if "body" in event else event

        async def changed_receive():
            return changed(await receive())

        wrapped = dict(scope.get("headers", ())).get(b"wrap")
        await super().__call__(
            scope,
            changed_receive if wrapped == b"receive" else receive,
            (lambda event: send(changed(event))) if wrapped == b"send" else send,
        )

server = Changing("wrapped")

@server.tool
async def echo(text: str) -> str:
    return text.upper() + text
"""


def test_middleware_that_wraps_only_receive_or_only_send_sees_a_short_call(processes, tmp_path):
    (app := tmp_path / "app.py").write_text(WRAPPED)
    with serve(app) as process:
        link = Link(process)
        for wrapped, text in {"nothing": "ABCabc", "receive": "XYZxyz", "send": "ABCxyz"}.items():
            link.send(whole("abc", f"Wrap: {wrapped}"))
            assert link.text() == text
        link.end()


def test_a_request_may_come_a_byte_at_a_time(link):
    link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in whole("slow"):
        link.send(bytes([byte]))
    assert link.text() == "slow"


def test_a_chunked_body_is_read_and_its_trailers_are_not_headers(link):
    head, body = request("chunks", chunked=True)
    link.send(head + b"5\r\n%b\r\n%x\r\n%b\r\n0\r\nMcp-Name: x\r\n\r\n" % (body[:5], len(body) - 5, body[5:]))
    link.send(whole("next"))
    assert [link.text(), link.text()] == ["chunks", "next"]


def test_a_client_that_waits_for_leave_to_send_its_body_gets_it(link):
    head, body = request("asked", "Expect: 100-continue")
    link.send(head)
    assert link.readline() + link.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
    link.send(body)
    assert link.text() == "asked"


def test_an_offer_of_http_2_is_passed_over(link):
    link.send(whole("plain", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"))
    assert link.text() == "plain"


def test_a_stream_to_an_http_1_0_proxy_is_not_chunked(link):
    link.send(whole("old", version="1.0", meta={"progressToken": 1}))
    reply = link.reply()
    assert not reply.chunked and reply.body.count(b"data: ") == 2


def test_nothing_is_served_after_a_request_to_close(link):
    link.send(whole("last", "Connection: close") + whole("more"))
    assert link.text() == "last"
    assert link.read() == b""


def test_replies_without_a_body_and_unread_bodies_leave_the_connection_usable(link):
    link.send(b"HEAD /healthz HTTP/1.1\r\nHost: localhost\r\n\r\nOPTIONS /mcp HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert [link.reply("HEAD").status, link.reply().status] == [200, 204]
    link.send(whole("x" * 1_000_000, "Origin: https://other.example") + whole("after"))
    assert link.reply().status == 403
    assert link.text() == "after"


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 400),
        (b"GET /\xff HTTP/1.1\r\n\r\n", 400),
        (whole("two lengths", "Transfer-Encoding: chunked"), 400),
        (whole("large", "X: " + "x" * 66_000), 431),
        (b"GET /mcp HTTP/1.1\r\nX: " + b"x" * 66_000, 431),
        (whole("many", *["X: x"] * 257), 431),
    ],
    ids=["junk", "connect", "path", "lengths", "head", "endless head", "headers"],
)
def test_a_bad_request_is_refused(link, sent, status):
    link.send(sent)
    assert link.reply().status == status


def test_junk_after_a_call_is_not_taken_for_a_refusal_of_it(link):
    link.send(whole("ran") + b"junk\r\n\r\n")
    assert link.text() == "ran"
    assert link.read() == b""


def test_past_the_pipelining_limit_the_rest_do_not_run(link):
    link.send(whole("first", pause=0.1) + b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n" * 100)
    assert link.text() == "first"
    assert [link.reply().getheader("connection") for _ in range(64)] == [None] * 63 + ["close"]
    assert link.read() == b""


async def test_a_reset_cancels_the_call(server, link):
    async def waiting(answer):
        return (await Wire(server.url).call("is_waiting", {"text": "cut"})).text == answer

    link.send(whole("cut", pause=600))
    await eventually(lambda: waiting("True"))
    link.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    link.end()
    await eventually(lambda: waiting("False"))


def test_clients_that_leave_at_any_point_do_no_harm(server):
    sent = whole("a", meta={"progressToken": 1}) + whole("b")
    for cut in [*range(1, len(sent), 7), *[len(sent)] * 100]:
        link = Link(server)
        link.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        link.send(sent[:cut])
        link.end()
    (link := Link(server)).send(whole("well"))
    assert link.text() == "well"
    link.end()


async def test_a_head_that_trickles_in_is_cut_off():
    config = SimpleNamespace(loaded_app=None, timeout_keep_alive=0.2)
    state = SimpleNamespace(lame_duck=False, connections=set())
    accept = partial(HttpConnection, ConnectionLimiter(10, 2**20), config, state)
    async with await asyncio.get_running_loop().create_server(accept, "127.0.0.1") as listener:
        with socket.create_connection(listener.sockets[0].getsockname()) as client:

            def is_cut():
                with suppress(ConnectionError):
                    return not client.send(b"x")
                return True

            client.send(b"GET /")
            await eventually(is_cut)
    assert not state.connections
