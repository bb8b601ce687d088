"""Lifespans, middleware, and life inside another ASGI app."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI

from nonstick import Context, ProtocolError, ToolError
from tests.harness.hosted import hosted
from tests.harness.wire import Wire


@pytest.fixture
def events(server):
    events = []

    @server.lifespan
    async def pool():
        events.append("open")
        try:
            yield "the pool"
        finally:
            events.append("close")

    @server.tool
    def query(ctx: Context):
        return ctx.get(pool)

    return events


async def test_two_lifespans_open_things_once(server, events):
    async with hosted(server) as outer:
        async with hosted(server) as inner:
            assert (await inner.call("query")).text == "the pool"
        assert (await outer.call("query")).text == "the pool"
        assert events == ["open"]
    assert events == ["open", "close"]


def test_without_a_lifespan_it_runs_until_each_event_loop_ends(server, events):
    async def use():
        async with hosted(server, lifespan="off") as wire:
            return [each.text for each in await asyncio.gather(wire.call("query"), wire.call("query"))]

    assert asyncio.run(use()) == asyncio.run(use()) == ["the pool"] * 2
    assert events == ["open", "close"] * 2


@pytest.mark.parametrize(
    ("mount", "path"),
    [("/", "/mcp"), ("/", "/mcp/"), ("/ai", "/ai/mcp"), ("/ai", "/ai/mcp/"), ("/mcp", "/mcp/")],
)
async def test_mounted_in_fastapi(server, events, mount, path):
    @asynccontextmanager
    async def lifespan(app):
        async with server:
            yield

    app = FastAPI(lifespan=lifespan)
    app.get("/hello")(lambda: "hello")
    app.mount(mount, server)
    async with hosted(app, path=path) as wire:
        assert (await wire.call("query")).text == "the pool"
        assert (await Wire(wire.url.removesuffix(path) + "/hello").send(None, method="GET")).messages == ["hello"]
    assert events == ["open", "close"]


async def test_a_failed_start_is_raised_and_can_be_tried_again(server):
    outcomes = [None, OSError("no database")]

    @server.lifespan
    async def pool():
        if error := outcomes.pop():
            raise error
        yield

    with pytest.raises(OSError, match="no database"):
        await server.__aenter__()
    async with server:
        assert not outcomes


async def test_middleware_wraps_in_order_and_may_change_refuse_or_add(server):
    seen = []
    server.tool(lambda: "ran", name="open")
    server.tool(lambda: "ran", name="closed")

    @server.middleware
    async def outer(request, call_next):
        seen.append((request.method, request.header("X-Team")))
        if request.method == "acme/echo":
            return {"echo": request.params["text"]}
        return await call_next(request)

    @server.middleware
    async def inner(request, call_next):
        if request.params.get("name") == "closed":
            raise ToolError("Closed today.")
        if request.method == "prompts/list":
            raise ProtocolError(-31000, "Slow down.", status=429)
        if request.method == "resources/list":
            raise ZeroDivisionError
        result = await call_next(request)
        if request.method == "tools/list":
            result["tools"].pop(0)
        return result

    async with hosted(server) as wire:
        assert (await wire.call("open", headers={"X-Team": "blue"})).text == "ran"
        assert (await wire.call("closed")).text == "Closed today."
        assert (await wire.request("acme/echo", text="hi")).result["echo"] == "hi"
        assert [(await wire.request(method)).status for method in ("prompts/list", "resources/list")] == [429, 500]
        for _ in range(2):
            listed = (await wire.request("tools/list")).result
            assert ([tool["name"] for tool in listed["tools"]], listed["cacheScope"]) == (["open"], "private")
    assert seen[:2] == [("tools/call", "blue"), ("tools/call", None)]


async def test_publishing_opens_no_lifespan_and_works_inside_one(server, events):
    await server.resource_updated("news://today")
    assert events == []

    @server.lifespan
    async def announce():
        await server.resource_updated("news://today")
        yield

    async with asyncio.timeout(30), server:
        assert events == ["open"]


async def test_behind_middleware_that_replays_the_body_for_ever(server):
    @server.tool
    async def slow():
        await asyncio.sleep(0.3)
        return "done"

    async def replaying(scope, receive, send):
        event, replays = await receive(), iter(range(10_000))

        async def replay():
            return event if next(replays, None) is not None else {"type": "http.disconnect"}

        await server(scope, replay, send)

    async with server, hosted(replaying, lifespan="off") as wire:
        assert (await wire.call("slow")).text == "done"
