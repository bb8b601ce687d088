"""Which calls are one operation, and what a duplicate is told."""

import asyncio

import pytest

from nonstick import Context, Handle, Limits, Server, ToolError
from nonstick._operations import machine
from nonstick._operations.operation import Operation
from nonstick._runtime.runtime import Runtime, Settings
from tests.harness.processes import eventually
from tests.harness.wire import YES

from ..harness.replicas import Basket, agreed, operation, ops, reason

ORDER = {"order": 1}


@pytest.fixture
def buy(provider):
    async def buy(order: int, ctx: Context, line: int = 0, note: str = "") -> str:
        return await ctx.step("charge", provider.charge, order)

    return buy


async def seconds_left(pair, id):
    """For how long a result is given to repeats. None if the operation is kept for ever."""
    state = Runtime(Settings("reader", Limits(), pair.store))
    try:
        await state.store.sweep()
        await (stored := Operation(state, id)).load()
        return machine.lifetime(stored.record, stored.now) and stored.record.result.until - stored.now
    finally:
        await state.close()


async def test_named_arguments_identify_an_operation_within_one_owner_and_tool(pair, buy):
    pair.tool(buy, once=("order", "line"))
    pair.tool(buy, once=("order", "line"), name="gift")
    replies = [
        await pair.a.call("buy", ORDER),
        await pair.b.call("buy", {"line": 0, "order": 1.0}, meta={"nonstick/idempotencyKey": "ignored"}),
        await pair.b.call("buy", ORDER | {"line": 1}),
        await pair.b.call("gift", ORDER),
        await pair.user("bob").call("buy", ORDER),
    ]
    assert [reply.text for reply in replies] == [f"receipt-{n}" for n in (1, 1, 2, 3, 4)]
    assert replies[1].result["_meta"].pop("nonstick/repeat") is True
    assert replies[0].result == replies[1].result


@pytest.mark.parametrize(("owner", "receipts"), [("claim:team", (1, 1, 2)), ("server", (1, 1, 1))])
async def test_an_owner_can_be_a_tenant_or_the_server(pair, buy, owner, receipts):
    pair.tool(buy, once="order", owner=owner)
    texts = [(await pair.user(name).call("buy", ORDER)).text for name in ("alice", "bob", "carol")]
    assert texts == [f"receipt-{n}" for n in receipts]


async def test_a_clients_key_may_come_three_ways(pair, buy):
    pair.tool(buy, once=True)
    ways = [{"meta": {"nonstick/idempotencyKey": "k"}}, {"idempotencyKey": "k"}, {"headers": {"Idempotency-Key": "k"}}]
    for way in ways:
        assert (await pair.a.call("buy", ORDER, **way)).result["content"] == [{"type": "text", "text": "receipt-1"}]
    assert (await pair.b.call("buy", ORDER, idempotencyKey="another")).text == "receipt-2"
    assert reason((await pair.b.call("buy", {"order": 2}, idempotencyKey="k")).result) == "idempotency_key_conflict"
    for key in ("", "k" * 256, 7):
        assert (await pair.b.call("buy", ORDER, idempotencyKey=key)).error["code"] == -32602


async def test_later_rounds_keep_the_key_of_the_first(pair, provider):
    @pair.tool(once=True)
    async def buy(ctx: Context) -> str:
        await ctx.confirm("Pay?")
        return await ctx.step("charge", provider.charge)

    answer = (await pair.a.call("buy", idempotencyKey="k")).answered(YES)
    assert (await pair.b.call("buy", idempotencyKey="one for each request", **answer)).text == "receipt-1"
    assert (await pair.a.call("buy", idempotencyKey="k")).text == "receipt-1"


async def test_without_a_key_all_arguments_count_and_a_repeat_says_so(pair, buy):
    pair.tool(buy, once=True)
    first, repeat = [(await wire.call("buy", ORDER)).result["content"] for wire in (pair.a, pair.b)]
    assert len(first) == 1 and repeat[0] == first[0] and "not done again" in repeat[1]["text"]
    assert (await pair.b.call("buy", ORDER | {"note": "another"})).text == "receipt-2"


async def test_without_once_an_operation_is_one_conversation_and_never_a_request_id(pair, provider):
    @pair.tool
    async def buy(ctx: Context) -> str:
        await ctx.confirm("Pay?")
        return await ctx.step("charge", provider.charge)

    for receipt in ("receipt-1", "receipt-2"):
        body, headers = pair.a.build("tools/call", {"name": "buy"})
        answer = (await pair.a.send(body | {"id": 1}, headers)).answered(YES)
        replies = await asyncio.gather(*(wire.call("buy", **answer) for wire in [pair.a, pair.b] * 5))
        assert {reply.text for reply in replies} == {receipt}


async def test_only_a_once_tool_says_that_it_is_safe_to_retry(pair, buy):
    pair.tool(buy, once=True)
    pair.tool(buy, name="plain")
    tools = (await pair.a.request("tools/list")).result["tools"]
    assert {tool["name"]: tool.get("_meta") for tool in tools} == {"buy": {"nonstick/retrySafe": True}, "plain": None}


async def test_a_duplicate_is_authorized_afresh(pair, buy):
    allowed = {"alice"}
    pair.tool(buy, once="order", owner="server", visible=lambda caller: caller.subject in allowed)
    assert (await pair.a.call("buy", ORDER)).text == "receipt-1"
    allowed.clear()
    assert (await pair.b.call("buy", ORDER)).error["code"] == -32602


@pytest.mark.parametrize("limits", [{"wait": 0.2, "lease": 2}])
@pytest.mark.slow
async def test_the_wait_runs_out_while_a_renewed_lease_does_not(pair, buy, provider):
    pair.tool(buy, once="order")
    first = await provider.held(pair.a.call("buy", ORDER))
    until = asyncio.get_running_loop().time() + 2.3
    while asyncio.get_running_loop().time() < until:
        refused = await pair.b.call("buy", ORDER)
        assert reason(refused.result) == "idempotency_key_in_progress"
        assert "0.2 s for it, as set by Limits(wait=)" in refused.text
    provider.gate.set()
    assert (await first).text == (await pair.b.call("buy", ORDER)).text == "receipt-1"


async def test_duplicates_that_waited_share_the_attempts_error(pair, buy, provider):
    arrived = []
    pair.tool(buy, once="order", visible=lambda caller: not arrived.append(caller))
    provider.errors.append(ToolError("Card declined."))
    first = await provider.held(pair.a.call("buy", ORDER))
    arrived.clear()
    second = asyncio.create_task(pair.b.call("buy", ORDER))
    await eventually(lambda: arrived)
    assert not (await asyncio.wait([second], timeout=0.5))[0]
    provider.gate.set()
    assert (await first).text == (await second).text == "Card declined."
    assert (await pair.b.call("buy", ORDER | {"note": "a new attempt may differ"})).text == "receipt-2"


async def test_other_arguments_or_an_edit_since_are_a_conflict_with_the_original(pair, basket, provider):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context, tip: int = 0) -> str:
        async with basket.edit() as value:
            value.cents.append(tip)
        return await ctx.step("charge", provider.charge)

    assert (await pair.a.call("checkout", basket)).text == (await pair.b.call("checkout", basket)).text == "receipt-1"
    conflicts = [await pair.b.call("checkout", basket | {"tip": 5})]
    await pair.a.call("add", basket | {"cents": 1})
    conflicts.append(await pair.b.call("checkout", basket))
    for reply in conflicts:
        assert reason(reply.result) == "idempotency_key_conflict" and "receipt-1" in reply.text
        assert reply.result["_meta"]["nonstick/originalResult"]["content"][0]["text"] == "receipt-1"
    assert len(provider.calls) == 1


async def test_a_receipt_outlives_its_basket_and_its_state(pair, basket, provider):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> str:
        await basket.close()
        await ctx.confirm("Pay?")
        return await ctx.step("charge", provider.charge)

    assert (await agreed(pair.a, "checkout", basket)).text == "receipt-1"
    assert "No such Basket" in (await pair.b.call("total", basket)).text
    assert (await pair.b.call("checkout", basket, requestState="long expired")).text == "receipt-1"


async def test_without_once_a_repeated_confirmation_still_gets_the_receipt_of_a_closed_basket(pair, basket, provider):
    @pair.tool
    async def checkout(basket: Handle[Basket], ctx: Context) -> str:
        await basket.close()
        await ctx.confirm("Pay?")
        return await ctx.step("charge", provider.charge)

    answer, another = [(await pair.a.call("checkout", basket)).answered(YES) for _ in range(2)]
    for wire in (pair.a, pair.b):
        assert (await wire.call("checkout", basket, **answer)).text == "receipt-1"
    assert "No such Basket" in (await pair.b.call("checkout", basket, **another)).text


async def test_a_half_done_operation_whose_handle_is_gone_says_not_to_start_over(pair, basket, provider):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> bool:
        await ctx.step("charge", provider.charge)
        return await ctx.confirm("Ship?")

    @pair.tool
    async def drop(basket: Handle[Basket]) -> None:
        await basket.close()

    await pair.a.call("checkout", basket)
    await pair.a.call("drop", basket)
    reply = await pair.b.call("checkout", basket)
    assert reason(reply.result) == "idempotency_key_conflict"
    assert "already carried out 'charge'" in reply.text


@pytest.mark.parametrize(("once", "seconds"), [("order", 86400), (True, 300)])
async def test_doubt_is_kept_for_ever_and_success_for_a_day_or_without_a_key_five_minutes(
    pair, buy, provider, once, seconds
):
    pair.tool(buy, once=once)
    provider.errors.append(TimeoutError())
    id = operation((await pair.a.call("buy", ORDER)).result)
    assert await seconds_left(pair, id) is None
    await ops("resolve", id, "--happened", "paid", "--store", pair.store)
    assert await seconds_left(pair, id) is None
    assert (await pair.b.call("buy", ORDER)).text == "paid"
    assert await seconds_left(pair, id) == pytest.approx(seconds, abs=100)


@pytest.mark.parametrize("limits", [{"retention": 0.2}])
async def test_success_is_kept_as_long_as_a_handle_that_names_it_and_then_forgotten(pair, basket, buy, provider):
    pair.tool(buy, once="order")

    @pair.tool(once="basket")
    async def typed(basket: Handle[Basket], tip: int = 0) -> None: ...

    @pair.tool(once="basket")
    async def loaded(basket: str, ctx: Context, tip: int = 0) -> None:
        await ctx.load(Basket, basket)

    for tool in ("typed", "loaded"):
        await pair.a.call(tool, basket)
        conflict = await pair.b.call(tool, basket | {"tip": 1})
        assert await seconds_left(pair, operation(conflict.result)) == pytest.approx(3600, abs=100)

    async def run_again():
        return (await pair.b.call("buy", ORDER)).text == "receipt-2"

    await eventually(run_again)


def test_misuse_fails_at_registration():
    server = Server("shop")

    async def checkout(basket: Handle[Basket]) -> None: ...

    async def bare(basket: Handle) -> None: ...

    with pytest.raises(TypeError, match=r"'checkout'.*Basket is not a handle type.*@server\.handle"):
        server.tool(checkout)
    server.handle(ttl=60)(Basket)
    for once in ("cart", ("basket", "cart"), (), ""):
        with pytest.raises(ValueError, match=r"must name the parameters.*basket"):
            server.tool(checkout, once=once)
    with pytest.raises(TypeError, match=r"Handle\[Basket\]"):
        server.tool(bare)
    with pytest.raises(ValueError, match="claim:tenant"):
        server.tool(checkout, once="basket", owner="tenant")
    with pytest.raises(ValueError, match="required"):
        server.tool(checkout, task="optional")
    with pytest.raises(ValueError, match="ttl"):
        server.handle(ttl=0)
