import asyncio
import base64
import gc
import json
from typing import Annotated
from urllib.parse import urlsplit

import pytest
from pydantic import BaseModel

from nonstick import Header, Limits, Server, StaticTokens
from nonstick._inbound.exchange import HttpExchange
from tests.harness.hosted import hosted
from tests.harness.processes import eventually
from tests.harness.wire import PREFIX, Wire

VERSION = PREFIX + "protocolVersion"


class Place(BaseModel):
    rack: Annotated[int, Header("Rack")]


def echoing(**options):
    server = Server("test", **options)
    server.running = set()

    @server.tool
    async def echo(text: str = "", seconds: float = 0):
        server.running.add(task := asyncio.current_task())
        try:
            await asyncio.sleep(seconds)
        finally:
            server.running.discard(task)
        return text

    @server.tool
    def route(zone: Annotated[str | None, Header("Zone")] = None):
        return "routed"

    return server


def routing():
    server = echoing()

    @server.tool
    def locate(place: Place):
        return "routed"

    return server


@pytest.fixture
async def wire():
    async with hosted(routing()) as wire:
        yield wire


async def test_overlapping_requests_may_share_an_id(wire):
    requests = [
        wire.build("tools/call", {"name": "echo", "arguments": {"text": str(n), "seconds": n % 3 / 50}})
        for n in range(20)
    ]
    replies = await asyncio.gather(*(wire.send(body | {"id": 1}, headers) for body, headers in requests))
    assert [reply.text for reply in replies] == [str(n) for n in range(20)]


@pytest.mark.parametrize("accept", ["*/*", None, "application/json"])
async def test_a_client_that_names_no_stream_gets_json(accept):
    async with hosted(echoing(limits=Limits(keep_alive=0.01)), path="/mcp/") as wire:
        reply = await wire.call("echo", {"text": "hi", "seconds": 0.2}, headers={"Accept": accept})
    assert (reply.status, reply.headers["Content-Type"], reply.text) == (200, "application/json", "hi")


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -32700),
        (b"{", -32700),
        (b'{"a":"\xff"}', -32700),
        (b"[" * 200_000, -32600),
        (b'{"a":' * 200 + b"1" + b"}" * 200, -32600),
        (b"7", -32600),
        (b"[]", -32600),
        (b'{"id":1,"method":"tools/list"}', -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"tools/list"}', -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":7}', -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/list","params":7}', -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/list"}', -32602),
    ],
    ids=range(12),
)
async def test_bad_messages_are_refused_and_the_server_goes_on(wire, body, code):
    reply = await wire.send(body, {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/list"})
    assert (reply.status, reply.error["code"]) == (400, code)
    assert (await wire.call("echo", {"text": "still here"})).text == "still here"


async def test_a_byte_order_mark_and_notifications_are_accepted(wire):
    body, headers = wire.build("tools/call", {"name": "echo", "arguments": {"text": "é"}})
    assert (await wire.send(json.dumps(body, indent=1).replace("\n", "\r\n").encode("utf-8-sig"), headers)).text == "é"
    reply = await wire.send({"jsonrpc": "2.0", "method": "notifications/anything"})
    assert (reply.status, reply.messages) == (202, [])


async def test_versions(wire):
    unknown = await wire.request(
        "tools/list", meta={VERSION: "2099-01-01"}, headers={"MCP-Protocol-Version": "2099-01-01"}
    )
    assert (unknown.status, unknown.error["code"]) == (400, -32022)
    assert unknown.error["data"]["supported"][0] == "2026-07-28"
    mixed = await wire.request("tools/list", headers={"MCP-Protocol-Version": "2025-11-25"})
    assert (mixed.status, mixed.error["code"]) == (400, -32020)
    assert "2025-11-25" in mixed.error["message"]
    assert "2026-07-28" in mixed.error["message"]


def encoded(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


@pytest.mark.parametrize(
    ("tool", "arguments", "headers", "served"),
    [
        ("route", {}, {}, True),
        ("route", {"zone": None}, {}, True),
        ("route", {"zone": "eu"}, {"mcp-param-zone": "eu"}, True),
        ("route", {"zone": " 東京 "}, {"Mcp-Param-Zone": encoded(" 東京 "), "Mcp-Name": encoded("route")}, True),
        ("locate", {"place": {"rack": 7}}, {"Mcp-Param-Rack": "7.0"}, True),
        ("locate", {"place": {"rack": 7}}, {"Mcp-Param-Rack": "8"}, False),
        ("route", {"zone": "eu"}, {}, False),
        ("route", {"zone": "eu"}, {"Mcp-Param-Zone": "us"}, False),
        ("route", {}, {"Mcp-Param-Zone": "us"}, False),
        ("route", {"zone": "eu"}, {"Mcp-Param-Zone": "=?base64?ZXU?="}, False),
        ("route", {}, {"Mcp-Name": "echo"}, False),
        ("route", {}, {"Mcp-Name": None}, False),
        ("route", {}, {"Mcp-Method": "tools/list"}, False),
        ("route", {}, {"MCP-Protocol-Version": None}, False),
    ],
)
async def test_headers_must_agree_with_the_body(wire, tool, arguments, headers, served):
    reply = await wire.call(tool, arguments, headers=headers)
    assert reply.text == "routed" if served else (reply.status, reply.error["code"]) == (400, -32020)


async def test_json_text_does_not_slip_past_a_header(wire):
    assert (await wire.call("locate", {"place": '{"rack": 7}'})).result["isError"]


async def raw(wire, head, body=b""):
    """The status line of the reply to a request written by hand."""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(wire.url).port)
    writer.write(f"POST /mcp HTTP/1.1\r\nHost: localhost\r\n{head}\r\n\r\n".encode() + body)
    try:
        return await asyncio.wait_for(reader.readline(), 30)
    finally:
        writer.close()


async def test_a_repeated_header_is_a_mismatch(wire):
    body = json.dumps(wire.build("tools/list", {})[0]).encode()
    head = f"Content-Length: {len(body)}\r\nMCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/list"
    assert b"200" in await raw(wire, head, body)
    assert b"400" in await raw(wire, f"Mcp-Method: tools/call\r\n{head}", body)


async def test_large_and_slow_bodies_are_refused(wire):
    assert b"413" in await raw(wire, f"Content-Length: {16 * 2**20 + 1}")
    assert len((await wire.call("echo", {"text": "x" * 15 * 2**20})).text) == 15 * 2**20
    async with hosted(echoing(limits=Limits(body_bytes=1000, upload=0.1))) as small:
        assert b"413" in await raw(small, "Transfer-Encoding: chunked", b"800\r\n" + b" " * 0x800 + b"\r\n")
        assert b"408" in await raw(small, "Content-Length: 500", b"{")


async def test_past_its_capacity_it_sheds_load():
    async with hosted(server := echoing(limits=Limits(calls=2, buffered_bytes=2000))) as wire:
        assert (await wire.call("echo", {"text": "x" * 3000})).status == 200, "one body alone always gets in"
        slow = [asyncio.create_task(wire.call("echo", {"seconds": 60})) for _ in range(2)]
        await eventually(lambda: len(server.running) == 2)
        shed = await wire.call("echo")
        assert (shed.status, shed.headers["Retry-After"], shed.error["data"]["retryable"]) == (503, "1", True)
        for call in slow:
            call.cancel()
        await eventually(lambda: not server.running)
        assert (await wire.call("echo")).status == 200


async def test_abandoned_calls_are_cancelled_and_leave_nothing():
    async with hosted(server := echoing()) as wire:
        await wire.call("echo")
        before = len(asyncio.all_tasks())
        calls = [asyncio.create_task(wire.call("echo", {"seconds": 600})) for _ in range(300)]
        await eventually(lambda: len(server.running) == 300)
        for call in calls:
            call.cancel()
        await eventually(lambda: len(asyncio.all_tasks()) <= before)
        gc.collect()
        host = wire.url.split("/")[2].encode()
        left = [each for each in gc.get_objects() if type(each) is HttpExchange and each.cancellation.abandoned]
        assert not [each for each in left if each.headers[b"host"] == host]


async def test_a_slow_call_is_freed_without_a_collection():
    async with hosted(echoing()) as wire:
        gc.disable()
        try:
            assert (await wire.call("echo", {"seconds": 0.3})).status == 200
            host = wire.url.split("/")[2].encode()

            def exchanges():
                return [each for each in gc.get_objects() if type(each) is HttpExchange]

            await eventually(lambda: not any(each.headers.get(b"host") == host for each in exchanges()))
        finally:
            gc.enable()


@pytest.mark.parametrize(
    ("options", "host", "served"),
    [
        ({}, "notes-svc:9100", False),
        ({}, "localhost.example.com", False),
        ({}, "[::1]:9", True),
        ({}, "0.0.0.0:8000", True),
        ({}, "10.0.0.5.example.com", False),
        ({"public_url": "http://notes-svc:9100"}, "notes-svc:9100", True),
        ({"allowed_hosts": ["notes-svc"]}, "Notes-SVC:9100", True),
        ({"allowed_hosts": "a, notes-svc:9100"}, "notes-svc:9101", False),
        ({"allowed_hosts": "*.example.com"}, "a.example.com", True),
        ({"allowed_hosts": "*.example.com"}, "badexample.com", False),
        ({"allowed_hosts": "*"}, "anything", True),
    ],
)
async def test_hosts(options, host, served):
    async with hosted(echoing(**options)) as wire:
        reply = await wire.call("echo", headers={"Host": host})
        probe = await Wire(wire.url.replace("/mcp", "/readyz")).send(None, {"Host": host}, "GET")
    assert (reply.status, probe.status) == (200 if served else 403, 200)
    assert served or (host in reply.error["message"] and "NONSTICK_ALLOWED_HOSTS" in reply.error["message"])


async def test_one_origin_list_drives_cors_and_the_origin_check():
    origin = {"Origin": "https://app.example.com"}
    async with hosted(echoing(allowed_origins="https://app.example.com/", auth=StaticTokens({"t": "alice"}))) as wire:
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "mcp-param-zone"}
        allowed = await wire.send(None, origin | asking, "OPTIONS")
        assert (allowed.status, allowed.headers["Access-Control-Allow-Headers"]) == (204, "mcp-param-zone")
        challenged = await wire.call("echo", headers=origin)
        assert (challenged.status, challenged.headers["Access-Control-Allow-Origin"]) == (401, origin["Origin"])
        for other in ("https://app.example.com.evil.test", "null", "http://localhost:3000"):
            refused = await Wire(wire.url, "t").call("echo", headers={"Origin": other})
            assert (refused.status, "Access-Control-Allow-Origin" in refused.headers) == (403, False)


@pytest.mark.parametrize(
    "setting",
    [
        {"public_url": "example.com"},
        {"allowed_hosts": "https://a"},
        {"allowed_origins": "a.com"},
        {"allowed_origins": "https://*.a.com"},
        {"store": "x"},
    ],
)
def test_a_bad_setting_says_what_a_good_one_looks_like(setting):
    with pytest.raises(ValueError, match=r"must (look like|be)"):
        Server("test", **setting)
