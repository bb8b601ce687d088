"""A kept call: what a worker can do with it, and what is kept of it."""

import dataclasses
from contextvars import ContextVar

import pytest

from nonstick import Client, Context, OperationError
from tests.durable.services import ORDER, LostReply, history, reaches
from tests.harness.replicas import Pair, agreed, new_server, ops
from tests.harness.stores import everything_in
from tests.promises.outcomes import ended, meta


def offer(pair, shop, seen=None, **options):
    @pair.tool(**{"once": "order"} | options)
    async def buy(order: str, ctx: Context, ask: bool = False) -> str:
        assert not ask or await ctx.confirm("Buy?")
        await ctx.step("charge", shop.step("charge"), ctx.key("charge"))
        if shop.faults["handler"]:
            raise shop.faults["handler"].pop()
        return await ctx.step("ship", shop.step("ship"), seen and seen(ctx))


@pytest.mark.parametrize("options", [{}, {"task": True}, {"once": False}])
async def test_resume_goes_on_as_the_caller_with_no_client(pair, shop, options):
    offer(pair, shop, lambda ctx: f"{ctx.caller.subject} of {ctx.caller.claims['team']}", **options)
    shop.faults["handler"] = [KeyError]
    id = meta(await ended(pair.task_a, "buy", ORDER), "operation")
    await reaches(pair, "stalled")
    assert "will go on" in await ops("resume", id, "--store", pair.store)
    await reaches(pair, "done")
    assert shop.done == ["charge", "ship"] and shop.keys["ship"] == ["alice of red"]
    assert "is done. Only a stalled one" in await ops("resume", id, "--store", pair.store, status=1)


@pytest.mark.parametrize(("fault", "verdict"), [(LostReply, ["--happened", "r"]), (TimeoutError, ["--did-not-happen"])])
async def test_resolve_with_resume_goes_on_under_the_callers_yes(pair, shop, fault, verdict):
    offer(pair, shop)
    shop.faults["charge"] = [fault]
    id = meta((await agreed(pair.a, "buy", ORDER | {"ask": True})).result, "operation")
    assert "Resolve it" in await ops("resume", id, "--store", pair.store, status=1)
    await ops("resolve", id, *verdict, "--resume", "--store", pair.store)
    await reaches(pair, "done")
    assert shop.done == ["charge", "ship"] and len(set(shop.keys["charge"])) == 1


async def test_resolve_alone_leaves_no_work_for_a_replica(pair, shop):
    offer(pair, shop)
    shop.faults["charge"] = [LostReply]
    id = meta((await pair.a.call("buy", ORDER)).result, "operation")
    await pair.servers[0].operations.resolve(id, happened=True, value="r")
    async with pair.servers[0]._runtime() as runtime:
        assert await runtime.store.due(pair.servers[0].name, 10) == []
    assert (await pair.servers[0].operations.show(id))["status"] == "stalled"


async def test_no_credential_is_kept_and_the_call_is_erased_at_the_end(pair, shop, request):
    offer(pair, shop)
    shop.faults["handler"] = [KeyError]
    wire, mark = pair.user("alice-again"), f"mark of {request.node.name}"
    await wire.call("buy", ORDER, headers={"X-Api-Key": "a-secret-key"}, meta={"note": mark})
    stored = everything_in(pair.store, request)
    assert mark in stored and "alice-again" not in stored and "a-secret-key" not in stored
    await pair.a.call("buy", ORDER, meta={"note": mark})
    assert mark not in everything_in(pair.store, request)


async def test_a_header_that_was_not_kept_is_never_taken_for_one_that_was_not_sent(pair, shop):
    def tenant(ctx):
        return ctx.request.header("x-tenant") or "default"

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await ctx.step("charge", shop.step("charge"))
        if shop.faults["handler"]:
            raise shop.faults["handler"].pop()
        return await ctx.step("ship", lambda: shop.act("ship", tenant(ctx)))

    shop.faults["handler"] = [KeyError]
    id = meta((await pair.a.call("buy", ORDER, headers={"X-Tenant": "acme"})).result, "operation")
    await pair.servers[0].operations.resume(id)
    await reaches(pair, "stalled")
    assert "its code reads the request's headers" in (await history(pair, id))[-1]["value"]
    await pair.a.call("buy", ORDER, headers={"X-Tenant": "acme"})
    assert shop.keys["ship"] == ["acme"]


@pytest.mark.parametrize("wire", ["a", "task_a"])
async def test_a_header_that_is_read_after_a_wait_stops_the_call(pair, shop, caplog, wire):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        tenant = ctx.request.header("x-tenant") or "default"
        await ctx.sleep(0.05)
        return await ctx.step("charge", shop.step("charge"), tenant)

    await getattr(pair, wire).call("buy", ORDER, headers={"X-Tenant": "acme"})
    await reaches(pair, "done" if wire == "a" else "failed")
    assert "The header 'x-tenant' is not kept" in caplog.text
    assert shop.keys["charge"] == (["acme"] if wire == "a" else [])


@pytest.mark.parametrize("declared", [False, True])
async def test_a_context_variable_of_the_app_is_never_missed_in_silence(module_store_url, shop, caplog, declared):
    server, tenant = new_server(f"variables {declared}", module_store_url), ContextVar("tenant", default="public")
    pair, charge = Pair([server], ["unused"] * 2, module_store_url), shop.step("charge", undo=declared)

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await ctx.step("charge", charge)
        if shop.faults["handler"]:
            raise shop.faults["handler"].pop()
        return await ctx.step("ship", shop.step("ship"), tenant.get())

    shop.faults["handler"] = [KeyError]
    tenant.set("acme")
    async with Client(server, auth="alice") as client:
        await server.operations.resume(meta((await client.call("buy", ORDER, check=False)).raw, "operation"))
        await reaches(pair, "done" if declared else "stalled")
        await client.call("buy", ORDER)
    assert ("without its request's context variables 'tenant'" in caplog.text) == declared
    assert declared or shop.keys["ship"] == ["acme"]


async def test_a_context_variable_that_the_handler_sets_is_not_taken_for_the_apps(pair, shop):
    own = ContextVar("own")

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        own.set(order)
        await ctx.step("charge", shop.step("charge"))
        await ctx.sleep(0.05)
        if shop.faults["handler"]:
            raise shop.faults["handler"].pop()
        return await ctx.step("ship", shop.step("ship"))

    shop.faults["handler"] = [KeyError, KeyError]  # for the worker, and then for the request's second run
    await pair.servers[0].operations.resume(meta((await pair.a.call("buy", ORDER)).result, "operation"))
    await reaches(pair, "done")


async def test_a_middleware_that_changes_the_arguments_does_not_change_them_twice(module_store_url, shop):
    shop.faults["handler"] = [KeyError]

    async def prefix(request, call_next):
        if request.method == "tools/call":
            arguments = {"order": "shop-" + request.params["arguments"]["order"]}
            request = dataclasses.replace(request, params=request.params | {"arguments": arguments})
        return await call_next(request)

    server = new_server("changing", module_store_url)
    server.middleware(prefix)
    pair = Pair([server], ["unused"] * 2, module_store_url)
    offer(pair, shop)
    async with Client(server, auth="alice") as client:
        id = meta((await client.call("buy", ORDER, check=False)).raw, "operation")
        await server.operations.resume(id)
        await reaches(pair, "stalled")
    assert (await history(pair, id))[-1]["cause"] == "crashed"
    assert shop.done == ["charge"]


async def test_what_keeps_no_call_cannot_be_resumed(pair, shop):
    async def greet(ctx: Context) -> str:
        await ctx.step("count", shop.step("count"))
        raise KeyError

    pair.servers[0].prompt(greet)
    await pair.a.request("prompts/get", name="greet")
    with pytest.raises(OperationError, match="Have its caller call again"):
        await pair.servers[0].operations.resume((await reaches(pair, "stalled"))["id"])
