"""A success means that every effect of the handler took place."""

import asyncio

import pytest

from nonstick import Context
from tests.harness.replicas import reason

from .outcomes import ORDER, assert_stalled, is_error, words

STAFF = ["ann", "ben", "cat"]


class Bank:
    """It pays once for each key."""

    def __init__(self):
        self.paid = {}

    async def transfer(self, who: str, key: str) -> None:
        self.paid.setdefault(key, who)


@pytest.mark.parametrize("hoisted", [False, True], ids=["in the loop", "before the loop"])
async def test_one_key_for_different_calls_of_one_function_is_refused(pair, caplog, hoisted):
    bank = Bank()

    @pair.tool(once="order")
    async def payroll(order: int, ctx: Context) -> str:
        key = ctx.key("pay")
        for who in STAFF:
            if not hoisted:
                key = ctx.key("pay")
            await ctx.step(f"pay {who}", bank.transfer, who, key)
        return "Paid all."

    for wire in (pair.a, pair.b):
        result = (await wire.call("payroll", ORDER)).result
        assert list(bank.paid.values()) == ["ann"]
        await assert_stalled(pair.servers[0], "payroll", result, "pay ann")
    assert "ctx.key" in caplog.text


async def test_one_key_for_steps_that_are_awaited_together_is_refused(pair):
    bank = Bank()

    @pair.tool(once="order")
    async def payroll(order: int, ctx: Context) -> str:
        await asyncio.gather(*(ctx.step(f"pay {who}", bank.transfer, who, key=ctx.key("pay")) for who in STAFF))
        return "Paid all."

    assert is_error((await pair.a.call("payroll", ORDER)).result)
    assert len(bank.paid) <= 1


@pytest.fixture
def send(pair, provider):
    @pair.tool(once="request_id")
    async def send(text: str, ctx: Context, request_id: str | None = None) -> str:
        return await ctx.step("send", provider.charge, text)


@pytest.mark.parametrize("left_out", [{}, {"request_id": None}], ids=["absent", "null"])
async def test_without_the_argument_that_once_names_the_clients_key_counts(pair, send, provider, left_out):
    calls = [(pair.a, "k1"), (pair.b, "k2"), (pair.a, "k2")]
    texts = [(await wire.call("send", {"text": "hi"} | left_out, idempotencyKey=key)).text for wire, key in calls]
    assert texts == ["receipt-1", "receipt-2", "receipt-2"]
    assert provider.calls == ["hi", "hi"]


async def test_without_that_argument_or_a_key_all_arguments_count(pair, send, provider):
    calls = [(pair.a, "hi"), (pair.b, "bye"), (pair.a, "bye")]
    _, second, repeat = [(await wire.call("send", {"text": text})).result for wire, text in calls]
    assert provider.calls == ["hi", "bye"]
    assert words(second) == "receipt-2"
    assert "receipt-2" in words(repeat) and "not done again" in words(repeat)


def left_in_a_task(notify):
    async def order(order: int, ctx: Context) -> str:
        asyncio.create_task(ctx.step("notify", notify, order))  # noqa: RUF006
        return "Ordered."

    return order


def not_awaited(notify):
    async def order(order: int, ctx: Context) -> str:
        ctx.step("notify", notify, order)
        return "Ordered."

    return order


def in_a_plain_def(notify):
    def order(order: int, ctx: Context) -> str:
        ctx.step("notify", notify, order)
        return "Ordered."

    return order


@pytest.mark.usefixtures("unawaited_steps")
@pytest.mark.parametrize("once", ["order", False])
@pytest.mark.parametrize("handler", [left_in_a_task, not_awaited, in_a_plain_def])
async def test_a_step_that_nobody_awaits_runs_or_the_call_fails_with_a_lesson(pair, provider, caplog, handler, once):
    pair.tool(handler(provider.charge), once=once)
    result = (await pair.a.call("order", ORDER)).result
    if is_error(result):
        assert "await" in caplog.text + words(result)
        assert provider.calls == [] and reason(result) is None
    else:
        assert provider.calls == [1]
