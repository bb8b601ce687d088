"""A confirmed effect needs a yes from this caller, for these arguments and this question, with no No since."""

import pytest

from nonstick import Context, Handle, ToolError
from tests.harness.replicas import Basket, questions, reason
from tests.harness.wire import NO, YES

from .outcomes import ORDER, assert_stalled, converse, is_error, is_question, meta, statuses, ways, words


class Cards:
    """A provider that declines the first charges."""

    def __init__(self, declines=1):
        self.declines = declines
        self.charged = []

    async def charge(self, what) -> str:
        if self.declines:
            self.declines -= 1
            raise ToolError("Card declined.")
        self.charged.append(what)
        return f"ticket-{len(self.charged)}"


@pytest.fixture
def cards():
    return Cards()


@pytest.fixture
async def shared(pair, provider, cards):
    """The arguments that name a basket of Alice and Bob, who can both `checkout`."""
    pair.handle(ttl=3600, owner="claim:team")(Basket)

    @pair.tool
    async def create(ctx: Context) -> str:
        return (await ctx.create(Basket(cents=[10]))).id

    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> str:
        if not await ctx.confirm(f"Pay {sum(basket.value.cents)}?"):
            raise ToolError("Not confirmed.")
        await ctx.step("reserve", provider.charge, "reserve")
        return await ctx.step("charge", cards.charge, ctx.caller.subject)

    return {"basket": (await pair.a.call("create")).text}


async def test_one_users_yes_does_not_charge_another_who_says_no(pair, shared, provider, cards):
    assert "Card declined." in words(await converse(ways(pair, "alice"), "checkout", shared, YES))
    refused = await converse(ways(pair, "bob"), "checkout", shared, NO)
    assert cards.charged == []
    await assert_stalled(pair.servers[0], "checkout", refused, "reserve")
    assert words(await converse(ways(pair, "bob"), "checkout", shared, YES)) == "ticket-1"
    assert (provider.calls, cards.charged) == (["reserve"], ["bob"])


async def test_a_second_users_no_that_leads_to_a_step_of_its_own_is_not_final(pair, provider, cards):
    @pair.tool(once="order", owner="server")
    async def buy(order: int, ctx: Context) -> str:
        if not await ctx.confirm("Buy?"):
            await ctx.step("log", provider.charge, "log")
            raise ToolError("Not confirmed.")
        await ctx.step("reserve", provider.charge, "reserve")
        return await ctx.step("charge", cards.charge, ctx.caller.subject)

    assert "Card declined." in words(await converse(ways(pair, "alice"), "buy", ORDER, YES))
    refused = await converse(ways(pair, "bob"), "buy", ORDER, NO)
    assert "The answer was No" in words(refused)
    await assert_stalled(pair.servers[0], "buy", refused, "reserve")
    assert words(await converse(ways(pair, "bob"), "buy", ORDER, YES)) == "ticket-1"
    assert (provider.calls, cards.charged) == (["reserve"], ["bob"])


@pytest.mark.parametrize("limits", [{"wait": 0.1}])
async def test_a_second_users_rejection_does_not_keep_the_first_from_asking_again(pair, provider, cards):
    @pair.tool(once="order", owner="server")
    async def buy(order: int, ctx: Context) -> str:
        if not await ctx.approve("Buy?", scope="orders.approve"):
            raise ToolError("Not approved.")
        await ctx.step("reserve", provider.charge, "reserve")
        return await ctx.step("charge", cards.charge, ctx.caller.subject)

    async def decided(caller, decide):
        asked = (await pair.user(caller).call("buy", ORDER)).result
        assert reason(asked) == "pending", asked
        await decide(meta(asked, "operation"))
        await statuses(pair.servers[0], "buy")
        return words((await pair.user(caller).call("buy", ORDER)).result)

    operations = pair.servers[0].operations
    assert "Card declined." in await decided("alice", operations.approve)
    assert "Not approved." in await decided("bob", operations.reject)
    assert "ticket-1" in await decided("alice", operations.approve)
    assert (provider.calls, cards.charged) == (["reserve"], ["alice"])


@pytest.mark.parametrize("second", ["alice", "bob"])
async def test_a_no_in_a_dialog_that_was_open_during_a_yes_charges_nothing(pair, shared, provider, cards, second):
    here, there = ways(pair, second)
    dialog = await here.call("checkout", shared)
    assert "Card declined." in words(await converse(ways(pair, "alice"), "checkout", shared, YES))
    await there.call("checkout", shared, **dialog.answered(NO))
    assert cards.charged == []
    again = await here.call("checkout", shared)
    assert cards.charged == []
    assert questions(again.result) == ["Pay 10?"]
    assert (await there.call("checkout", shared, **again.answered(YES))).text == "ticket-1"
    assert (provider.calls, cards.charged) == (["reserve"], [second])


async def test_a_yes_that_is_sent_again_after_a_no_charges_nothing(pair, shared, cards):
    first, second = [await wire.call("checkout", shared) for wire in (pair.a, pair.b)]
    assert (await pair.b.call("checkout", shared, **first.answered(YES))).text == "Card declined."
    await pair.a.call("checkout", shared, **second.answered(NO))
    await pair.b.call("checkout", shared, **first.answered(YES))
    assert cards.charged == []


async def test_a_yes_does_not_count_for_other_arguments(pair, provider, cards):
    @pair.tool(once="invoice")
    async def pay(invoice: int, cents: int, ctx: Context) -> str:
        if not await ctx.confirm(f"Pay invoice {invoice}?"):
            raise ToolError("Not confirmed.")
        await ctx.step("reserve", provider.charge, invoice)
        return await ctx.step("charge", cards.charge, cents)

    assert "Card declined." in words(await converse([pair.a, pair.b], "pay", {"invoice": 7, "cents": 10}, YES))
    result = (await pair.a.call("pay", {"invoice": 7, "cents": 99999})).result
    assert cards.charged == []
    assert is_question(result) or reason(result) == "idempotency_key_conflict"


async def returning(ctx, provider):
    return "Not ordered."


async def logging_and_returning(ctx, provider):
    await ctx.step("log", provider.charge, "log")
    return "Not ordered."


async def logging_and_raising(ctx, provider):
    await ctx.step("log", provider.charge, "log")
    raise ToolError("Not ordered.")


def declare_buy(pair, provider, refuse, reserve=False):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        if reserve:
            await ctx.step("reserve", provider.charge, "reserve")
        if not await ctx.confirm("Order?"):
            return await refuse(ctx, provider)
        await ctx.step("charge", provider.charge, "charge")
        return "Ordered."


@pytest.mark.parametrize(
    ("refuse", "reserve"),
    [(returning, False), (returning, True), (logging_and_returning, False), (logging_and_raising, False)],
)
async def test_after_a_no_the_user_may_want_it_after_all(pair, provider, refuse, reserve):
    declare_buy(pair, provider, refuse, reserve)
    assert "Not ordered." in words(await converse([pair.a, pair.b], "buy", ORDER, NO))
    again = await pair.a.call("buy", ORDER)
    assert is_question(again.result)
    assert (await pair.b.call("buy", ORDER, **again.answered(YES))).text == "Ordered."
    assert (await pair.a.call("buy", ORDER)).text == "Ordered."
    assert provider.counts()["charge"] == 1 and set(provider.counts().values()) == {1}


async def test_the_same_no_gets_its_result_again_and_a_second_no_runs_nothing_new(pair, provider):
    declare_buy(pair, provider, logging_and_returning)
    no = (await pair.a.call("buy", ORDER)).answered(NO)
    assert [(await wire.call("buy", ORDER, **no)).text for wire in (pair.b, pair.a)] == ["Not ordered."] * 2
    again = await pair.b.call("buy", ORDER)
    assert is_question(again.result)
    assert (await pair.a.call("buy", ORDER, **again.answered(NO))).text == "Not ordered."
    assert provider.calls == ["log"]


@pytest.mark.parametrize("refuse", [logging_and_returning, logging_and_raising])
async def test_with_steps_before_and_after_a_no_the_operation_is_stalled(pair, provider, refuse):
    declare_buy(pair, provider, refuse, reserve=True)
    await converse([pair.a, pair.b], "buy", ORDER, NO)
    assert "Not ordered." in words(await converse([pair.a, pair.b], "buy", ORDER, YES))
    assert provider.calls == ["reserve", "log"]
    assert await statuses(pair.servers[1], "buy") == ["stalled"]


async def test_a_second_user_is_told_whose_call_did_it(pair, shared, cards):
    cards.declines = 0
    first = await converse(ways(pair, "alice"), "checkout", shared, YES)
    bobs, alices = [(await pair.user(name).call("checkout", shared)).result for name in ("bob", "alice")]
    assert cards.charged == ["alice"]
    assert "ticket-1" in words(bobs) and "alice" in words(bobs)
    assert words(first) == words(alices) == "ticket-1"
    assert [meta(result, "repeat") for result in (first, bobs, alices)] == [None, True, True]


@pytest.mark.parametrize(
    ("once", "options"), [("order", {}), (True, {}), (True, {"idempotencyKey": "k"}), (False, {})], ids=str
)
async def test_every_repeat_is_marked(pair, provider, once, options):
    @pair.tool(once=once)
    async def buy(order: int, ctx: Context) -> str:
        await ctx.confirm("Pay?")
        return await ctx.step("charge", provider.charge)

    yes = (await pair.a.call("buy", ORDER, **options)).answered(YES)
    results = [(await wire.call("buy", ORDER, **options, **yes)).result for wire in (pair.b, pair.a, pair.b)]
    assert len(provider.calls) == 1 and not any(map(is_error, results))
    assert [meta(result, "repeat") for result in results] == [None, True, True]
