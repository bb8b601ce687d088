"""After a No, one handler refuses and another goes on. Only the first may be asked again."""

import asyncio
import logging

import pytest

from nonstick import Context, Handle
from tests.harness.replicas import Basket
from tests.harness.wire import NO, YES

from .outcomes import ORDER, converse, is_question, meta, statuses, words


async def assert_final(pair, text, arguments=ORDER):
    repeat = (await pair.a.call("buy", arguments)).result
    assert not is_question(repeat)
    assert (words(repeat), meta(repeat, "repeat")) == (text, True)
    assert await statuses(pair.servers[0], "buy") == ["done"]


@pytest.mark.parametrize("form", ["function", "method", "coroutine"])
async def test_a_handler_without_steps_may_work_without_waiting(pair, form):
    charges = []

    def charge():
        charges.append("charge")

    async def charge_at_once():
        charge()

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        await ctx.confirm("Gift wrap it?")
        if form == "function":
            charge()
        elif form == "method":
            charges.append("charge")
        else:
            await charge_at_once()
        return "Ordered."

    await converse([pair.a, pair.b], "buy", ORDER, NO)
    await assert_final(pair, "Ordered.")
    assert charges == ["charge"]


async def test_a_handler_without_steps_may_log_and_word_its_refusal(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        if not await ctx.confirm("Order?"):
            logging.getLogger("shop").info("refused")
            await ctx.log("info", "refused")
            return " ".join(["Not", "ordered:", repr(order)])
        return await provider.charge()

    assert words(await converse([pair.a, pair.b], "buy", ORDER, NO)) == "Not ordered: 1"
    assert words(await converse([pair.a, pair.b], "buy", ORDER, YES)) == "receipt-1"


async def test_a_handler_with_steps_may_wait_before_it_refuses(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        if not await ctx.confirm("Order?"):
            await asyncio.sleep(0.01)
            return "Not ordered."
        return await ctx.step("charge", provider.charge)

    await converse([pair.a, pair.b], "buy", ORDER, NO)
    assert words(await converse([pair.a, pair.b], "buy", ORDER, YES)) == "receipt-1"


async def test_a_refusal_may_name_an_argument_that_its_log_step_returned(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        if not await ctx.confirm("Order?"):
            await ctx.step("log", lambda: order)
            return f"Order {order} was not placed."
        return await ctx.step("charge", provider.charge)

    await converse([pair.a, pair.b], "buy", ORDER, NO)
    assert words(await converse([pair.a, pair.b], "buy", ORDER, YES)) == "receipt-1"


async def test_a_step_that_a_yes_led_to_is_work_though_a_no_came_between(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        if not await ctx.confirm("Pay?"):
            return "Nothing was charged."
        await ctx.step("charge", provider.charge, await ctx.confirm("Gift wrap it?"))
        return "Ordered."

    asked = await pair.a.call("buy", ORDER)
    asked = await pair.b.call("buy", ORDER, **asked.answered(YES))
    await pair.a.call("buy", ORDER, **asked.answered(NO))
    await assert_final(pair, "Ordered.")


async def test_a_short_value_in_the_result_shows_work(pair):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        way = "card" if await ctx.confirm("By card?") else "credit"
        return f"Payment {await ctx.step(way, lambda: 7)}."

    await converse([pair.a, pair.b], "buy", ORDER, NO)
    await assert_final(pair, "Payment 7.")


async def test_an_edit_that_takes_nothing_back_is_work(pair):
    pair.handle(ttl=3600)(Basket)

    @pair.tool
    async def create(ctx: Context) -> str:
        return (await ctx.create(Basket())).id

    @pair.tool(once="order")
    async def buy(order: int, basket: Handle[Basket], ctx: Context) -> str:
        cents = 15 if await ctx.confirm("With insurance?") else 10
        async with basket.edit() as value:
            value.cents.append(cents)
        return f"Added {value.cents}."

    arguments = ORDER | {"basket": (await pair.a.call("create")).text}
    await converse([pair.a, pair.b], "buy", arguments, NO)
    await assert_final(pair, "Added [10].", arguments)
