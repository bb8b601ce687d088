"""What a replay or a new attempt makes of the handles that its operation has made, edited and closed."""

import asyncio

import pytest
from pydantic import BaseModel

from nonstick import Context, Handle, ToolError
from tests.harness.wire import NO, YES

from ..harness.replicas import Basket, agreed, questions, reason

ORDER = {"order": 1}


class Price(BaseModel):
    cents: int


def price(cents):
    return {"action": "accept", "content": {"cents": cents}}


async def put(basket, cents):
    async with basket.edit() as value:
        value.cents.append(cents)


@pytest.fixture
def drop(pair, basket):
    @pair.tool
    async def drop(basket: Handle[Basket]) -> None:
        await basket.close()


@pytest.mark.parametrize("once", ["basket", False])
async def test_a_replay_does_not_see_its_own_edits_before_it_reaches_them(pair, basket, provider, once):
    seen = []

    @pair.tool(once=once)
    async def checkout(basket: Handle[Basket], ctx: Context) -> str:
        totals = [sum(basket.value.cents)]
        receipt = await ctx.step("charge", provider.charge, totals[0])
        for cents in (-10, 1):
            await put(basket, cents)
            totals += [sum(basket.value.cents), sum((await ctx.load(Basket, basket.id)).value.cents)]
        seen.append(totals)
        await ctx.confirm("Ship?")
        return receipt

    assert (await agreed(pair.a, "checkout", basket)).text == "receipt-1"
    assert seen == [[10, 0, 0, 1, 1]] * 2


async def test_a_replay_does_see_the_edits_of_others(pair, basket):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> bool:
        total = sum(basket.value.cents)
        await put(basket, 0)
        return await ctx.confirm(f"Pay {total}?")

    first = await pair.a.call("checkout", basket)
    await pair.a.call("add", basket | {"cents": 990})
    assert questions((await pair.b.call("checkout", basket, **first.answered(YES))).result) == ["Pay 1000?"]


async def test_an_edit_after_a_refusal_or_a_failure_does_not_hide_the_edit_after_success(pair, basket, provider):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> str:
        if not await ctx.confirm("Pay?"):
            await put(basket, 100)
            raise ToolError("Not confirmed.")
        try:
            receipt = await ctx.step("charge", provider.charge)
        except ToolError:
            await put(basket, 2000)
            raise
        await put(basket, 30000)
        return receipt

    provider.errors += [ToolError("Card declined."), ToolError("Card declined.")]
    texts = [(await agreed(pair.a, "checkout", basket, answer)).text for answer in (NO, YES, NO, YES, YES)]
    assert texts == ["Not confirmed.", "Card declined."] * 2 + ["receipt-3"]
    assert (await pair.b.call("total", basket)).text == "32110"


async def test_a_new_attempt_with_the_same_answers_repeats_no_edit(pair, basket, provider):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> str:
        await put(basket, 1)
        await ctx.confirm("Pay a fee?")
        await put(basket, 100)
        return await ctx.step("charge", provider.charge)

    provider.errors += [ToolError("Card declined."), ToolError("Card declined.")]
    assert [(await agreed(pair.a, "checkout", basket)).text for _ in range(3)][-1] == "receipt-3"
    assert (await pair.b.call("total", basket)).text == "111"


async def test_an_answer_that_led_to_an_edit_is_not_asked_again_after_a_restart(pair, basket):
    @pair.tool(once="basket")
    async def tip(basket: Handle[Basket], ctx: Context) -> bool:
        cents = (await ctx.ask("How much?", Price)).cents
        await put(basket, cents)
        return await ctx.confirm(f"Tip {cents}?")

    first = await pair.a.call("tip", basket)
    await pair.a.call("tip", basket, **first.answered(price(2)))
    for restart in ({}, first.answered(price(5))):
        assert questions((await pair.b.call("tip", basket, **restart)).result) == ["Tip 2?"]


async def test_a_new_attempt_with_another_answer_gets_a_handle_of_its_own(pair, basket):
    @pair.tool(once="order")
    async def quote(order: int, ctx: Context) -> int:
        made = await ctx.create(Basket(cents=[(await ctx.ask("How much?", Price)).cents]))
        if made.value.cents[0] < 5:
            raise ToolError("Too little.")
        return made.value.cents[0]

    assert [(await agreed(pair.a, "quote", ORDER, price(cents))).text for cents in (2, 5)] == ["Too little.", "5"]


@pytest.mark.parametrize("charged", [False, True])
async def test_a_handle_that_is_gone_is_made_again_unless_a_step_has_finished(pair, drop, provider, charged):
    made = []

    @pair.tool(once="order")
    async def reserve(order: int, ctx: Context) -> str:
        made.append((await ctx.create(Basket())).id)
        if charged:
            await ctx.step("charge", provider.charge)
        await ctx.confirm("Keep it?")
        return made[-1]

    await pair.a.call("reserve", ORDER)
    await pair.a.call("drop", {"basket": made[0]})
    reply = await agreed(pair.b, "reserve", ORDER)
    if charged:
        assert "already carried out 'charge'" in reply.text
    else:
        assert (await pair.b.call("total", {"basket": reply.text})).text == "0"


async def test_a_handle_that_goes_during_a_step_does_not_invite_a_second_charge(pair, basket, drop, provider):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> None:
        await ctx.step("charge", provider.charge)
        await put(basket, 0)

    call = await provider.held(pair.a.call("checkout", basket))
    await pair.b.call("drop", basket)
    provider.gate.set()
    assert "Do not start over" in (await call).text


async def test_a_conflict_names_the_steps_that_were_carried_out(pair, basket, provider):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context, note: str = "") -> bool:
        await ctx.step("charge", provider.charge, sum(basket.value.cents))
        return await ctx.confirm("Ship?")

    await pair.a.call("checkout", basket)
    await pair.a.call("add", basket | {"cents": 1})
    for arguments in (basket, basket | {"note": "other"}):
        reply = await pair.b.call("checkout", arguments)
        assert reason(reply.result) == "idempotency_key_conflict" and "already carried out 'charge'" in reply.text


async def test_a_handle_closed_in_a_step_is_deleted_although_the_replay_skips_the_step(pair, basket):
    @pair.tool
    async def finish(basket: Handle[Basket], ctx: Context) -> bool:
        await ctx.step("close", basket.close)
        return await ctx.confirm("Seen?")

    assert (await agreed(pair.a, "finish", basket)).text == "true"
    assert "No such Basket" in (await pair.b.call("total", basket)).text


async def test_a_tool_error_in_a_task_group_ends_the_attempt(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        async with asyncio.TaskGroup() as group:
            charge = group.create_task(ctx.step("charge", provider.charge))
        return charge.result()

    provider.errors.append(ToolError("Card declined."))
    assert [(await wire.call("buy", ORDER)).text for wire in (pair.a, pair.b)] == ["Card declined.", "receipt-2"]


async def test_an_answer_given_inside_an_edit_stands_with_it(pair, basket, provider):
    @pair.tool(once="basket")
    async def tip(basket: Handle[Basket], ctx: Context) -> str:
        async with basket.edit() as value:
            value.cents.append((await ctx.ask("How much?", Price)).cents)
        return await ctx.step("charge", provider.charge, value.cents[-1])

    provider.errors.append(ToolError("Card declined."))
    assert [(await agreed(pair.a, "tip", basket, price(n))).text for n in (2, 5)] == ["Card declined.", "receipt-2"]
    assert provider.calls == [2, 2] and (await pair.b.call("total", basket)).text == "12"


async def test_a_new_attempt_sees_an_edit_that_it_may_not_reach(pair, basket):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> None:
        if not await ctx.confirm(f"Pay {sum(basket.value.cents)}?"):
            await put(basket, 100)
            raise ToolError("Not confirmed.")

    await agreed(pair.a, "checkout", basket, NO)
    assert questions((await pair.b.call("checkout", basket)).result) == ["Pay 110?"]
