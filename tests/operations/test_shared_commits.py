"""A handler that only runs steps needs one commit more than it has steps, and promises the same as any other."""

import asyncio
import logging

import pytest

from nonstick import Context, ToolError
from nonstick._server.only_steps import only_runs_steps
from tests.harness.processes import eventually
from tests.harness.replicas import agreed
from tests.harness.traffic import Traffic
from tests.promises.outcomes import ORDER, meta, statuses

log = logging.getLogger(__name__)
seen = {}


async def charge(cents=0, key=""):
    return "receipt"


async def one_step(ctx):
    return await ctx.step("charge", charge)


async def with_questions_keys_and_loops(ctx, prices):
    if not await ctx.confirm(f"Pay {sum(prices)} for {len(prices)}?"):
        raise ToolError("Not confirmed.")
    for price in prices:
        try:
            receipt = await ctx.step("charge", charge, price * 2, key=ctx.key("charge"))
        except ToolError:
            return None
    return {"receipt": receipt, "by": ctx.caller.subject}


async def logs(ctx):
    log.info("Charging.")
    return await ctx.step("charge", charge)


async def calls_afterwards(ctx):
    return (await ctx.step("charge", charge)).upper()


async def stores(ctx):
    seen["called"] = True
    return await ctx.step("charge", charge)


async def awaits_something_else(ctx, future):
    await future
    return await ctx.step("charge", charge)


async def may_await_something_else(ctx, future):
    return await (future or ctx.step("charge", charge))


async def has_branches(ctx):
    return await asyncio.gather(ctx.step("a", charge), ctx.step("b", charge))


async def holds_a_lock(ctx, lock):
    async with lock:
        return await ctx.step("charge", charge)


async def only_names_a_method(ctx, act):
    step = ctx.step
    act()
    return step


async def has_another_receiver(ctx, other):
    return await (other or ctx).step("charge", charge)


async def rebinds_its_context(ctx, other):
    ctx = other
    return await ctx.step("charge", charge)


async def calls_in_a_comprehension(ctx, acts):
    return await ctx.step("charge", charge, sum([act() for act in acts]))


async def reports_progress(ctx):
    await ctx.progress(1)
    return await ctx.step("charge", charge)


@pytest.mark.parametrize("handler", [one_step, with_questions_keys_and_loops])
def test_a_handler_that_only_runs_steps_is_known(handler):
    assert only_runs_steps(handler, "ctx")


@pytest.mark.parametrize(
    "handler",
    [
        *(logs, calls_afterwards, stores, awaits_something_else, may_await_something_else, has_branches, holds_a_lock),
        *(only_names_a_method, has_another_receiver, rebinds_its_context, calls_in_a_comprehension, reports_progress),
    ],
)
def test_any_other_work_is_seen(handler):
    assert not only_runs_steps(handler, "ctx")


def test_a_function_that_hides_a_built_in_one_is_other_work():
    scope = {"len": print}
    exec("async def handler(ctx): return await ctx.step('count', int, len('ab'))", scope)
    assert not only_runs_steps(scope["handler"], "ctx")


@pytest.fixture
def traffic(monkeypatch):
    return Traffic(monkeypatch)


@pytest.fixture
def shop(pair, provider):
    @pair.tool(once="order")
    async def pay(order: int, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge, order)

    @pair.tool(once="order")
    async def pay_and_ship(order: int, ctx: Context) -> str:
        await ctx.step("charge", provider.charge, "charge")
        return await ctx.step("ship", provider.charge, "ship")

    return pair


async def test_one_step_takes_two_commits_and_no_read(shop, traffic):
    assert (await shop.a.call("pay", ORDER)).text == "receipt-1"
    assert traffic.writes == [["called", "call_kept", "step_begun"], ["step_finished", "succeeded"]]
    assert traffic.reads == 0


async def test_a_step_is_durably_finished_before_the_next_one_runs(shop, traffic):
    await shop.a.call("pay_and_ship", ORDER)
    assert traffic.writes[1:] == [["step_finished", "step_begun"], ["step_finished", "succeeded"]]


async def test_other_code_runs_only_under_a_claim_and_after_its_step_is_recorded(pair, provider, traffic):
    last_writes = []

    @pair.tool(once="order")
    async def pay(order: int, ctx: Context) -> str:
        last_writes.append(traffic.writes[-1])
        receipt = await ctx.step("charge", provider.charge)
        last_writes.append(traffic.writes[-1])
        return receipt

    await pair.a.call("pay", ORDER)
    assert traffic.reads == 0
    assert meta((await pair.b.call("pay", ORDER)).result, "repeat")
    assert last_writes == [["called", "call_kept"], ["step_finished"]]


async def test_duplicates_at_once_and_afterwards_share_one_charge(shop, provider, traffic):
    replies = await asyncio.gather(*(wire.call("pay", ORDER) for wire in (shop.a, shop.b) * 4))
    replies.append(await shop.b.call("pay", ORDER))
    assert {reply.text for reply in replies} == {"receipt-1"}
    assert sum(not meta(reply.result, "repeat") for reply in replies) == 1
    assert provider.calls == [1] and len(traffic.writes) == 2


async def test_what_a_repeat_would_raise_or_ask_before_a_step_gives_way_to_its_receipt(pair, provider):
    rules = {"closed": False}

    @pair.tool(once="order")
    async def pay(order: int, ctx: Context) -> str:
        if rules["closed"]:
            raise ToolError("Closed, so nothing was done.")
        if not await ctx.confirm("Pay?"):
            raise ToolError("Not confirmed.")
        return await ctx.step("charge", provider.charge)

    await agreed(pair.a, "pay", ORDER)
    assert (await pair.b.call("pay", ORDER)).text == "receipt-1"
    rules["closed"] = True
    assert (await pair.b.call("pay", ORDER)).text == "receipt-1"


@pytest.mark.parametrize("mishap", ["lost", "no reply"])
async def test_a_short_outage_after_a_step_is_ridden_out(shop, provider, traffic, mishap, caplog):
    traffic.mishaps["step_finished"] = [mishap, mishap, None, mishap]
    assert (await shop.a.call("pay_and_ship", ORDER)).text == "receipt-2"
    assert provider.calls == ["charge", "ship"]
    assert await statuses(shop.servers[1], "pay_and_ship") == ["done"]
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


@pytest.mark.parametrize("mishap", ["lost", "no reply"])
async def test_an_outage_at_the_claim_leaves_nothing_in_doubt(shop, provider, traffic, mishap):
    traffic.mishaps["called"] = [mishap]
    assert "safe to try again" in (await shop.a.call("pay", ORDER)).error["message"]
    await eventually(lambda: traffic.writes and "stopped" in traffic.writes[-1])
    assert (await shop.b.call("pay", ORDER)).text == "receipt-1"
    assert provider.calls == [1]


@pytest.mark.parametrize("limits", [{"lease": 0.5}])
async def test_success_is_not_reported_while_the_store_does_not_know_of_the_step(shop, provider, traffic):
    traffic.mishaps["step_finished"] = ["lost"] * 1000
    assert "receipt-1" not in str((await shop.a.call("pay", ORDER)).messages)
    traffic.mishaps.clear()
    await eventually(lambda: any("step_finished" in types for types in traffic.writes))
    assert (await shop.b.call("pay", ORDER)).text == "receipt-1"
    assert provider.calls == [1]
