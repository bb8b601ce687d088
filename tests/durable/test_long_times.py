"""What happens only after minutes or days, on the movable clock."""

import pytest

from nonstick import Client, Context, Handle, Limits, Server, ToolError
from nonstick.extensions import CodeMode
from nonstick.testing import InProcess
from tests.durable.services import ORDER
from tests.harness.replicas import Basket

DAY = 86400


async def test_a_cancelled_task_goes_on_undoing_past_its_time(nonstick_clock, shop):
    server = Server("shop", limits=Limits(task_ttl=60))

    async def was_refunded(receipt, key=None):
        return shop.find("undo charge")

    charge = shop.step("charge", undo={"check": was_refunded})

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        await ctx.step("charge", charge)
        await ctx.wait_for("packed")

    shop.faults["undo charge"], shop.faults["find undo charge"] = [TimeoutError], [ConnectionError] * 8
    async with Client(server) as client:
        task = await client.start("buy", ORDER)
        await nonstick_clock.advance(0)
        await client.cancel(task)
        await nonstick_clock.advance(600)
        assert [each["status"] for each in await server.operations.list()] == ["failed"]
    assert shop.done == ["charge", "undo charge"]


async def test_a_result_that_is_fetched_days_later_says_that_it_is_old(nonstick_clock, shop):
    server = Server("garden")

    @server.tool(once=True)
    async def water(ctx: Context) -> str:
        await ctx.sleep(600)
        return await ctx.step("water", shop.step("water"))

    async with Client(InProcess(server, tasks=False)) as client:
        assert (await client.request("tools/call", {"name": "water"}))["isError"]
        await nonstick_clock.advance(6 * DAY)
        assert "identical, earlier call" in str(await client.request("tools/call", {"name": "water"}))
    assert shop.done == ["water"]


async def test_a_signal_outlasts_a_no(nonstick_clock, shop):
    server, answers = Server("shop"), [False, True]

    @server.tool(once="order")
    async def ship(order: str, ctx: Context) -> str:
        await ctx.wait_for("paid")
        if not await ctx.confirm("Ship now?"):
            raise ToolError("Not yet.")
        return "Shipped."

    async with Client(InProcess(server, tasks=False), on_question=lambda question: answers.pop(0)) as client:
        await server.signal("paid")
        assert (await client.call("ship", ORDER, check=False)).text == "Not yet."
        await nonstick_clock.advance(3600)
        assert (await client.call("ship", ORDER)).text == "Shipped."


@pytest.mark.processes
async def test_a_script_whose_tool_waits_is_pending_and_then_goes_on(nonstick_clock, shop):
    server = Server("shop", limits=Limits(wait=0.05))
    server.middleware(CodeMode())

    @server.tool(once=True)
    async def buy(ctx: Context) -> str:
        await ctx.step("charge", shop.step("charge"))
        return await ctx.wait_for("packed", str)

    async with Client(server) as client:
        script = {"code": "await buy()"}
        assert (await client.call("run_code", script, key="mine", check=False)).reason == "pending"
        await server.signal("packed", "Packed.")
        await nonstick_clock.advance(0)
        assert (await client.call("run_code", script, key="mine")).text == "Packed."
    assert shop.done == ["charge"]


@pytest.mark.parametrize("days", [0, 30])
async def test_a_handle_that_is_edited_or_expires_during_a_wait_is_replayed_as_it_was(nonstick_clock, shop, days):
    server = Server("shop")
    server.handle(ttl=DAY)(Basket)

    @server.tool
    async def create(ctx: Context) -> str:
        return (await ctx.create(Basket(cents=[10]))).id

    @server.tool
    async def add(basket: Handle[Basket]) -> None:
        async with basket.edit() as value:
            value.cents.append(99999)

    @server.tool(once="basket")
    async def buy(basket: Handle[Basket], ctx: Context) -> str:
        await ctx.step("reserve", shop.step("reserve"), str(basket.value.cents))
        async with basket.edit() as value:
            value.cents.append(5)  # postage
        await ctx.step("charge", shop.step("charge"), str(basket.value.cents))
        await ctx.wait_for("packed")
        return await ctx.step("ship", shop.step("ship"), str(basket.value.cents))

    async with Client(InProcess(server, tasks=False)) as client:
        basket = {"basket": (await client.call("create")).text}
        assert (await client.call("buy", basket, check=False)).reason == "pending"
        await client.call("add", basket)
        await nonstick_clock.advance(days * DAY)
        await server.signal("packed")
        await nonstick_clock.advance(0)
        assert (await client.call("buy", basket)).text == "ship-receipt"
    assert dict(shop.keys) == {"reserve": ["[10]"], "charge": ["[10, 5]"], "ship": ["[10, 5]"]}


async def test_a_steps_own_edit_of_a_handle_is_seen_after_a_wait(nonstick_clock):
    server = Server("shop")
    server.handle(ttl=DAY)(Basket)

    @server.tool
    async def create(ctx: Context) -> str:
        return (await ctx.create(Basket())).id

    @server.tool(once="basket")
    async def fill(basket: Handle[Basket], ctx: Context) -> int:
        async def add() -> None:
            async with basket.edit() as value:
                value.cents.append(1)

        for _ in range(2):
            await ctx.sleep(60)
            await ctx.step("add", add)
        await ctx.sleep(60)
        return sum(basket.value.cents)

    async with Client(server) as client:
        task = await client.start("fill", {"basket": (await client.call("create")).text})
        await nonstick_clock.advance(600)
        assert (await client.wait(task)).text == "2"
