"""Without its store, a server goes on with plain calls and refuses the others before any effect."""

import asyncio
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

from nonstick import Context, Handle, ToolError, step
from nonstick._runtime.runtime import Runtime
from nonstick._store.location import sqlite_path
from tests.harness.processes import eventually
from tests.harness.traffic import Traffic
from tests.harness.wire import Wire

from ..harness.replicas import Basket, hosted, new_server, reason


@pytest.fixture
def outage(pair, request):
    """PostgreSQL crashes. Another program takes the SQLite file's write lock."""

    @contextmanager
    def locked():
        with closing(sqlite3.connect(sqlite_path(pair.store), timeout=30, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            yield

    return locked if sqlite_path(pair.store) else request.getfixturevalue("postgres").stopped


@pytest.mark.parametrize("limits", [{"lease": 1}])
@pytest.mark.slow
async def test_an_outage_refuses_new_effects_and_loses_no_begun_one(pair, basket, provider, outage):
    async def buy(order: int, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge, order)

    pair.tool(buy, once="order")
    pair.tool(buy, name="unnamed")
    pair.tool(lambda: "pong", name="ping")

    begun = [await provider.held(pair.a.call(tool, {"order": 1})) for tool in ("buy", "unnamed")]
    with outage():
        provider.gate.set()
        began = time.monotonic()
        refused = await asyncio.gather(
            pair.b.call("buy", {"order": 2}),
            pair.b.call("unnamed", {"order": 2}),
            pair.b.call("add", basket | {"cents": 1}),
            pair.b.call("create"),
        )
        assert time.monotonic() - began < 15
        assert (await pair.a.call("ping")).text == "pong"
        for reply in [*refused, await begun[0]]:
            assert reply.error["data"] == {"nonstick/error": "store_unavailable", "retryable": True}
        # A repeat of this one could not be recognised, so it must not be called safe.
        assert reason((await begun[1]).result) == "outcome_unknown"
        assert provider.calls == [1, 1]

    async def receipt(order):
        reply = await pair.b.call("buy", {"order": order})
        return "result" in reply.messages[-1] and not reason(reply.result) and reply.text

    assert await eventually(lambda: receipt(1)) == "receipt-1"
    assert await eventually(lambda: receipt(2)) == "receipt-3"
    assert (await pair.a.call("add", basket | {"cents": 1})).text == "11"


async def test_plain_calls_never_touch_the_store():
    visits = []

    def visit(_, writer):
        visits.append(writer.close())

    async with await asyncio.start_server(visit, "127.0.0.1", 0) as database:
        server = new_server("shop", f"postgresql://user@127.0.0.1:{database.sockets[0].getsockname()[1]}/db")
        server.handle(ttl=60)(Basket)
        server.resource("news://today")(lambda: "none")
        server.prompt(lambda: "Hello", name="greet")
        server.tool(lambda: "pong", name="ping")

        @server.tool
        async def whoami(ctx: Context) -> str:
            await ctx.progress(1)
            return ctx.caller.subject

        @server.tool
        async def checkout(basket: Handle[Basket]) -> None: ...

        async with hosted(server) as url:
            wire = Wire(url, "alice")
            replies = [await wire.request(each) for each in ("server/discover", "tools/list", "resources/list")]
            replies += [await wire.call("ping"), await wire.call("whoami")]
            replies += [await wire.request("resources/read", uri="news://today")]
            replies += [await wire.request("prompts/get", name="greet")]
            hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
            old = await wire.send({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
            session = {"Mcp-Session-Id": old.headers["Mcp-Session-Id"], "MCP-Protocol-Version": "2025-11-25"}
            for method, params in [("tools/list", {}), ("tools/call", {"name": "whoami"})]:
                replies.append(
                    await wire.send({"jsonrpc": "2.0", "id": 2, "method": method, "params": params}, session)
                )
            assert not any(reply.result.get("isError") for reply in replies)
            assert visits == []
            assert (await wire.call("checkout", {"basket": "basket_0"})).error["data"]["retryable"]
            assert visits


async def test_the_default_store_is_warned_of_once_where_other_machines_may_be_served(caplog):
    server = new_server("mounted", None)

    @server.tool
    async def ask(ctx: Context) -> bool:
        return await ctx.confirm("Sure?")

    async with hosted(server) as url:
        for _ in range(2):
            await Wire(url, "alice").call("ask")
    assert caplog.text.count("NONSTICK_STORE") == 1


async def test_without_once_a_step_that_may_be_recorded_as_begun_invites_no_repeat(pair, provider, monkeypatch):
    """An operator who finds it in doubt may have it carried out, while its client has started over."""

    @pair.tool
    async def buy(ctx: Context) -> str:
        return await ctx.step("charge", provider.charge)

    Traffic(monkeypatch).mishaps["step_begun"] = ["no reply"]
    assert reason((await pair.a.call("buy")).result) == "outcome_unknown"
    await eventually(lambda: pair.servers[0].operations.list(status="failed"))
    assert provider.calls == []


async def test_a_shutdown_between_the_tries_of_an_undo_tells_of_its_doubt(pair, provider, monkeypatch):
    refunds = []
    monkeypatch.setattr(Runtime, "closing_soon", property(lambda _: bool(refunds)))

    @step(tries=2)
    async def refund(receipt: str) -> None:
        refunds.append(receipt)
        raise TimeoutError

    @step(undo=refund)
    async def charge() -> str:
        return await provider.charge()

    @pair.tool(once=True)
    async def buy(ctx: Context) -> str:
        await ctx.step("charge", charge)
        raise ToolError("Out of stock.")

    reply = await pair.a.call("buy")
    assert reason(reply.result) == "outcome_unknown" and "'undo charge' is unknown" in reply.text


@pytest.mark.parametrize("limits", [{"wait": 0.01}])
async def test_a_worker_that_cannot_tell_whether_it_has_begun_a_handler_leaves_it_to_go_on(pair, provider, monkeypatch):
    @pair.tool(once=True)
    async def buy(ctx: Context) -> str:
        await ctx.wait_for("go")
        return await provider.charge()

    traffic = Traffic(monkeypatch)
    traffic.mishaps["step_begun"] = ["no reply"]
    traffic.mishaps["step_withdrawn"] = [None, "lost"]  # the first is at the wait
    assert reason((await pair.a.call("buy")).result) == "pending"
    await pair.servers[0].signal("go")
    await eventually(lambda: pair.servers[0].operations.list(status="done"))
    assert len(provider.calls) == 1
