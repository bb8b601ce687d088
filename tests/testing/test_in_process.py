"""Calling a server with headers, and inside its app."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI

from nonstick import Client, Context, Server, StaticTokens
from nonstick.client import AuthError, StatusError
from nonstick.testing import InProcess

from .shop import UNREACHABLE, yes

pytest_plugins = ["nonstick.testing"]
pytestmark = pytest.mark.usefixtures("nonstick_store")


@pytest.fixture
def server():
    server = Server("shop", store=UNREACHABLE, auth=StaticTokens({"alice-token": "alice", "bob-token": "bob"}))

    @server.tool
    async def who(ctx: Context) -> str:
        await ctx.progress(1, 2)
        return f"{ctx.caller.subject} of {ctx.request.header('X-Tenant')}"

    @server.tool
    async def order(ctx: Context) -> bool:
        return await ctx.confirm("Order?")

    @server.tool(task=True)
    async def report() -> str:
        return "Done."

    return server


@pytest.fixture
def app(server):
    @asynccontextmanager
    async def lifespan(app):
        app.state.events.append("startup")
        async with server:
            yield {"region": "eu"}
        app.state.events.append("shutdown")

    app = FastAPI(lifespan=lifespan)
    app.state.events = []

    @app.middleware("http")
    async def add_region(request, call_next):
        tenant = f"{request.headers.get('x-company')} in {request.state.region}"
        request.scope["headers"].append((b"x-tenant", tenant.encode()))
        return await call_next(request)

    app.mount("/ai", server)
    return app


async def test_headers_reach_a_server_in_memory(server):
    async with Client(server, headers={"X-Tenant": "acme", "Authorization": "Bearer bob-token"}) as client:
        assert (await client.call("who")).text == "bob of acme"


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
async def test_a_mounted_server_is_called_through_its_app(app, revision):
    options = {"auth": "alice-token", "headers": {"X-Company": "acme"}, "on_question": yes, "revision": revision}
    progress = []
    async with Client(InProcess(app, "/ai/mcp"), **options) as client:
        assert client.revision == revision
        assert (await client.call("who", on_progress=progress.append)).text == "alice of acme in eu"
        assert (await client.call("order")).text == "true"
    assert len(progress) == 1


async def test_clients_share_one_run_of_the_lifespan(app):
    async with Client(InProcess(app, "/ai/mcp"), auth="alice-token") as alice:
        async with Client(InProcess(app, "/ai/mcp"), auth="bob-token"):
            pass
        assert app.state.events == ["startup"]
        await alice.call("who")
    assert app.state.events == ["startup", "shutdown"]


async def test_a_wrong_token_or_path_is_refused(app):
    with pytest.raises(AuthError):
        await Client(InProcess(app, "/ai/mcp"), auth="eve-token").__aenter__()
    with pytest.raises(StatusError, match="404"):
        await Client(InProcess(app), auth="alice-token").__aenter__()
    assert app.state.events == ["startup", "shutdown"] * 2


async def test_a_startup_that_fails_says_why():
    @asynccontextmanager
    async def lifespan(app):
        raise ConnectionError("no database")
        yield

    with pytest.raises(RuntimeError, match="no database"):
        await Client(InProcess(FastAPI(lifespan=lifespan))).__aenter__()


@pytest.mark.parametrize("tasks", [False, True])
async def test_a_host_may_have_no_tasks(server, tasks):
    async with Client(InProcess(server, tasks=tasks), auth="alice-token") as client:
        assert ((await client.start("report")).id is not None) == tasks


async def test_a_stream_stays_open_and_a_call_can_be_cancelled():
    server, begun, cancelled = Server("notes", store=UNREACHABLE), asyncio.Event(), asyncio.Event()

    @server.resource("notes://today")
    async def today() -> str:
        return "Tea."

    @server.tool
    async def hang() -> None:
        begun.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async with Client(InProcess(server)) as client, client.listen("notes://today") as changes:
        await server.resource_updated("notes://today")
        assert (await anext(changes)).uri == "notes://today"
        call = asyncio.create_task(client.call("hang"))
        await begun.wait()
        call.cancel()
        await cancelled.wait()


def test_mistakes_name_the_fix(app):
    with pytest.raises(TypeError, match=r"InProcess\(app\)"):
        Client(app)
    with pytest.raises(ValueError, match="slash"):
        InProcess(app, "mcp")
    with pytest.raises(TypeError, match="ASGI app"):
        InProcess("http://localhost/mcp")
