"""The key that a step was given is the one that an operator is shown, and the one that it is given again."""

import pytest

from nonstick import Context, ToolError

from .outcomes import ORDER, is_error, meta, words


class Bank:
    """It honours keys. `mishaps` say what becomes of its first requests."""

    def __init__(self, *mishaps):
        self.mishaps = list(mishaps)
        self.paid = {}

    async def pay(self, who, key) -> str:
        mishap = self.mishaps.pop(0) if self.mishaps else None
        if mishap == "busy":
            raise ToolError("Busy.")
        self.paid.setdefault(key, who)
        if mishap == "no reply":
            raise TimeoutError
        return "paid"


async def under_another_name(ctx, bank):
    return await ctx.step("pay ann", bank.pay, "ann", ctx.key("pay"))


async def from_before_a_loop(ctx, bank):
    key = ctx.key("pay")
    try:
        return await ctx.step("pay", Bank("busy").pay, "ann", key)
    except ToolError:
        return await ctx.step("pay", bank.pay, "ann", key)


async def asked_for_inside(ctx, bank):
    return await ctx.step("pay ann", lambda: bank.pay("ann", ctx.key("pay")))


def declare(pair, form, bank):
    @pair.tool(once="order")
    async def pay(order: int, ctx: Context) -> str:
        return await form(ctx, bank)


@pytest.mark.parametrize("form", [under_another_name, from_before_a_loop])
async def test_an_operator_is_shown_the_key_that_was_sent(pair, form):
    bank = Bank("no reply")
    declare(pair, form, bank)
    id = meta((await pair.a.call("pay", ORDER)).result, "operation")
    assert [(await pair.servers[1].operations.show(id))["steps"][-1]["key"]] == list(bank.paid)


@pytest.mark.parametrize("form", [under_another_name, asked_for_inside])
async def test_a_wrong_verdict_does_not_change_a_key_of_another_name(pair, form):
    bank = Bank("no reply")
    declare(pair, form, bank)
    id = meta((await pair.a.call("pay", ORDER)).result, "operation")
    await pair.servers[1].operations.resolve(id, happened=False)
    assert (await pair.b.call("pay", ORDER)).text == "paid"
    assert list(bank.paid.values()) == ["ann"]


async def test_a_verdict_that_it_did_not_happen_can_be_corrected(pair):
    bank = Bank("no reply")
    declare(pair, under_another_name, bank)
    id = meta((await pair.a.call("pay", ORDER)).result, "operation")
    await pair.servers[1].operations.resolve(id, happened=False)
    await pair.servers[1].operations.resolve(id, happened=True, value="found")
    assert (await pair.b.call("pay", ORDER)).text == "found"


async def test_one_key_for_closures_over_different_objects_is_refused(pair):
    bank = Bank()

    @pair.tool(once="order")
    async def pay(order: int, ctx: Context) -> str:
        for person in [{"name": "ann"}, {"name": "ben"}]:
            await ctx.step(f"pay {person['name']}", lambda person=person: bank.pay(person["name"], ctx.key("pay")))
        return "Paid all"

    result = (await pair.a.call("pay", ORDER)).result
    assert is_error(result) and "pay ann" in words(result)
