"""What happens only after minutes or days, on the movable clock."""

import pytest

from nonstick import Client, Context, Limits, Server, ToolError
from nonstick.extensions import CodeMode
from nonstick.testing import InProcess
from tests.durable.services import ORDER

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
