"""Servers that other people's frameworks serve."""

import asyncio
import sys
from contextlib import asynccontextmanager

import pytest

from nonstick import Client, OutcomeUnknown
from nonstick.client import Change
from tests.harness.doubles import Cutter
from tests.harness.processes import PATIENCE, Process
from tests.harness.programs import PEERS, node, old_python
from tests.harness.servers import SERVERS

pytestmark = pytest.mark.processes

EVERYTHING = PEERS / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
# The server takes only a port, and would listen on every interface.
ON_LOOPBACK = (
    "data:text/javascript,import net from 'node:net'; const listen = net.Server.prototype.listen;"
    "net.Server.prototype.listen = function (port, ready) { return listen.call(this, +port, '127.0.0.1', ready) }"
)


def peer(framework, transport):
    return [old_python() if framework == "mcp1" else sys.executable, SERVERS / "peer.py", framework, transport]


@asynccontextmanager
async def connect(command, transport, **options):
    if transport == "stdio":
        async with asyncio.timeout(PATIENCE), Client(command, **options) as client:
            yield client
        return
    with Process("env", "PORT={port}", *command, "{port}") as process:
        url = process.url.replace("/mcp", "/sse") if transport == "sse" else process.url
        async with asyncio.timeout(PATIENCE), Client(url, **options) as client:
            yield client


@pytest.mark.parametrize(
    ("framework", "transport", "revision"),
    [
        ("mcp2", "streamable-http", "2026-07-28"),
        ("mcp2", "stdio", "2026-07-28"),
        ("fastmcp", "http", "2026-07-28"),
        ("mcp1", "streamable-http", "2025-11-25"),
        ("mcp1", "stdio", "2025-11-25"),
        ("mcp1", "sse", "2025-11-25"),
    ],
)
async def test_python_servers(framework, transport, revision):
    async with connect(peer(framework, transport), transport, on_question=lambda _: {"name": "Ada"}) as client:
        assert (client.revision, client.server_info["name"]) == (revision, "peer")
        assert "add" in [tool["name"] for tool in await client.list_tools()]
        progress = []
        assert (await client.call("add", {"a": 1, "b": 2}, on_progress=progress.append)).data == {"result": 3}
        assert [each.done for each in progress] == [1]
        assert len((await client.call("fill", {"size": 3 * 2**20})).text) == 3 * 2**20
        assert (await client.read("peer://news")).text == "news"
        assert (await client.prompt("greet", {"name": "Ada"})).text == "Hello, Ada."
        if framework != "fastmcp":
            assert (await client.call("ask")).text == "Ada"
            async with client.listen("peer://news") as changes:
                await client.call("touch")
                assert await anext(changes) == Change("resource", "peer://news")


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
async def test_server_everything(transport):
    command = [node(), "--import", ON_LOOPBACK, EVERYTHING, transport]
    callbacks = {"on_question": lambda _: {"name": "Ada"}, "on_sample": lambda _: "teal", "roots": ["file:///work"]}
    async with connect(command, transport, **callbacks) as client:
        assert client.revision == "2025-11-25"
        assert "3" in (await client.call("get-sum", {"a": 1, "b": 2})).text
        assert "Ada" in (await client.call("trigger-elicitation-request")).text
        assert "teal" in (await client.call("trigger-sampling-request", {"prompt": "A colour?"})).text
        assert "file:///work" in (await client.call("get-roots-list")).text
        assert await client.complete("department", "E", prompt="completable-prompt") == ["Engineering"]
        uri = (await client.list_resources())[0]["uri"]
        async with client.listen(uri) as changes:
            await client.call("toggle-subscriber-updates")
            assert await anext(changes) == Change("resource", uri)
            await client.call("toggle-subscriber-updates")
        if transport == "stdio":
            assert "Report" in (await client.call("simulate-research-query", {"topic": "tasks"})).text


@pytest.mark.parametrize("framework", ["mcp1", "mcp2"])
async def test_a_server_that_honours_no_key_is_not_charged_twice(framework):
    with Process(*peer(framework, "streamable-http"), "{port}") as process:
        async with Cutter(process.port, lambda data: b'"result":1}' in data) as proxy, Client(proxy.url) as client:
            with pytest.raises(OutcomeUnknown, match="not sent again") as doubt:
                await client.call("charge")
            assert (proxy.cuts, proxy.sent.count(b'"name":"charge"'), doubt.value.key) == (1, 1, None)
            assert (await client.call("charge")).text == "2"


async def test_a_child_that_dies_is_started_again_and_its_call_is_not_replayed():
    async with connect(peer("mcp1", "stdio"), "stdio") as client:
        assert (await client.call("charge")).text == "1"
        with pytest.raises(OutcomeUnknown, match="status 3"):
            await client.call("die")
        assert (await client.call("charge")).text == "1"


async def test_an_old_server_that_restarts_gets_a_new_session_and_its_subscriptions_back():
    command = [*peer("mcp1", "streamable-http"), "{port}"]
    with Process(*command) as first:
        async with asyncio.timeout(PATIENCE), Client(first.url) as client, client.listen("peer://news") as changes:
            first.kill()
            with Process(*command, port=first.port):
                assert await anext(changes) == Change("resource", "peer://news")
                assert (await client.call("charge")).text == "1"
                await client.call("touch")
                assert await anext(changes) == Change("resource", "peer://news")
