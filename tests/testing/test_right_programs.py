"""`check_effects` passes a program that keeps the rules, and has tried what it says that it tries."""

import asyncio
from dataclasses import dataclass, field

import pytest

from nonstick import Client, Context, Handle, Server, StaticTokens, ToolError
from nonstick.testing import EffectError, check_effects

from .shop import UNREACHABLE, Provider, yes

pytest_plugins = ["nonstick.testing"]

ORDER = {"order": "17"}


@pytest.fixture
def server():
    return Server("shop", store=UNREACHABLE)


async def test_every_fault_is_tried_at_every_point(server):
    provider = Provider("reserve", "charge", "ship", "mail")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await ctx.step("reserve", provider.do, "reserve")
        if not await ctx.confirm("Pay?"):
            raise ToolError("Not paid.")
        for effect in ("charge", "ship", "mail"):
            await ctx.step(effect, provider.do, effect)
        return "Bought."

    histories = await check_effects(server, "buy", ORDER, on_question=yes, **provider.counting)

    assert len(set(histories)) == len(histories)
    for effect in provider.effects:
        for moment in ("before", "after"):
            for edge in ("start", "end"):
                there = [
                    each for each in histories if f"just {moment}" in each and f"{edge} of step {effect!r}" in each
                ]
                assert [each.partition(" just")[0] for each in there] == [
                    "the replica dies",
                    "a duplicate reaches another replica",
                ]
    for request in ("request 1", "request 2"):
        assert len([each for each in histories if request in each]) == 4


async def test_the_same_histories_are_run_each_time(server):
    provider = Provider("charge")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        return await ctx.step("charge", provider.do, "charge")

    first = await check_effects(server, "buy", ORDER, **provider.counting)
    assert await check_effects(server, "buy", ORDER, **provider.counting) == first


async def test_a_plain_step_may_end_unknown_unless_that_is_forbidden(server):
    provider = Provider("charge")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        return await ctx.step("charge", provider.do, "charge")

    with pytest.raises(EffectError, match="left an operation in_doubt") as caught:
        await check_effects(server, "buy", ORDER, allow_unknown=False, **provider.counting)
    assert caught.value.history.startswith("the replica dies")


async def test_a_tool_without_steps_and_one_on_a_thread(server):
    charges = []

    @server.tool(once=True)
    def charge(cents: int) -> str:
        charges.append(cents)
        return "Charged."

    await check_effects(server, "charge", {"cents": 5}, effects=lambda: {"charge": len(charges)})
    assert len(charges) > 5  # no reset is needed, since only the change counts


@pytest.mark.parametrize("tasks", [False, True])
async def test_retries_under_a_key_and_steps_side_by_side(server, tasks):
    provider = Provider("charge", "ship")

    @server.tool(once="order", task=True)
    async def buy(order: str, ctx: Context) -> str:
        await ctx.confirm("Pay?")
        await asyncio.gather(
            *(ctx.step(effect, provider.do, effect, ctx.key(effect), retry=True) for effect in provider.effects)
        )
        return "Bought."

    histories = await check_effects(server, "buy", ORDER, on_question=yes, tasks=tasks, **provider.counting)
    assert any("the end of the task" in each for each in histories) == tasks


async def test_calls_that_come_first_with_a_token_and_headers():
    server = Server("shop", store=UNREACHABLE, auth=StaticTokens({"alice-token": "alice"}))
    provider, callers = Provider("charge"), set()

    @server.handle(ttl=3600)
    @dataclass
    class Basket:
        items: list[str] = field(default_factory=list)

    @server.tool
    async def new_basket(ctx: Context) -> str:
        return (await ctx.create(Basket(["tea"]))).id

    @server.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> str:
        callers.add((ctx.caller.subject, ctx.request.header("x-shop")))
        await ctx.step("charge", provider.do, "charge")
        async with basket.edit() as value:
            value.items.append("receipt")
        assert basket.value.items == ["tea", "receipt"]
        return "Paid."

    async def with_a_basket(client):
        return {"basket": (await client.call("new_basket")).text}

    async def count():
        return provider.counts

    await check_effects(server, "checkout", with_a_basket, effects=count, auth="alice-token", headers={"X-Shop": "uk"})
    assert callers == {("alice", "uk")}


async def test_other_counts_can_be_expected(server):
    provider = Provider("mail", "refund", "log")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await provider.do("log")
        for _ in range(2):
            await ctx.step("mail", provider.do, "mail")
        return "Sent."

    await check_effects(server, "buy", ORDER, expect={"mail": 2, "refund": 0, "log": range(1, 9)}, **provider.counting)


async def test_the_cleanup_of_a_dead_replica_does_not_count(server):
    provider = Provider("charge", "refund")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        try:
            return await ctx.step("charge", provider.do, "charge", ctx.key("charge"), retry=True)
        except BaseException:
            await provider.do("refund")
            raise

    await check_effects(server, "buy", ORDER, expect={"refund": 0}, **provider.counting)


async def test_the_locks_of_a_dead_replica_are_freed(server):
    provider, lock = Provider("charge"), asyncio.Lock()

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        async with lock:
            return await ctx.step("charge", provider.do, "charge", ctx.key("charge"), retry=True)

    await check_effects(server, "buy", ORDER, **provider.counting)


async def test_it_leaves_the_server_and_the_store_of_the_test_alone(server, nonstick_store):
    provider, lives = Provider("charge"), []

    @server.lifespan
    async def life():
        lives.append(+1)
        yield
        lives.append(-1)

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        return await ctx.step("charge", provider.do, "charge")

    async with Client(server) as client:
        await client.call("buy", ORDER)
        tasks = asyncio.all_tasks()
        await check_effects(server, "buy", ORDER, **provider.counting)
        assert asyncio.all_tasks() <= tasks
        assert sum(lives) == 1
        provider.reset()
        await client.call("buy", ORDER)
        assert provider.counts == {"charge": 0}
        assert len(await server.operations.list()) == 1
