"""A replay that goes another way begins nothing new, is never a success, and leaves the operation stalled."""

import asyncio
from contextlib import closing
from datetime import date

import pytest
from mcp_types import CallToolResult, TextContent

from nonstick import Context, ToolError
from tests.harness.replicas import hosted, new_server, polled, reason
from tests.harness.wire import TASKS, YES, Wire

from .outcomes import ORDER, assert_stalled, converse, is_error, meta, task_result, words
from .rows import KINDS, Invoices

PEOPLE = ["ann", "ben", "cat", "dan"]


@pytest.fixture
def releases(provider):
    """One handler before and after a deploy that renames its first step."""

    async def old(order: int, ctx: Context) -> str:
        await ctx.step("charge", provider.charge, "charge")
        await ctx.confirm("Ship?")
        return await ctx.step("ship", provider.charge, "ship")

    async def new(order: int, ctx: Context) -> str:
        await ctx.step("take payment", provider.charge, "charge")
        await ctx.confirm("Ship?")
        return await ctx.step("ship", provider.charge, "ship")

    return old, new


@pytest.mark.parametrize("once", ["order", False])
async def test_a_step_renamed_while_a_call_waits_is_not_run_again(pair, provider, releases, once):
    for server, handler in zip(pair.servers, releases, strict=True):
        server.tool(handler, name="buy", once=once)
    result = await converse([pair.a, pair.b], "buy", ORDER, YES)
    assert provider.calls == ["charge"]
    assert reason(result) == "idempotency_key_conflict" and "start over" in words(result)
    await assert_stalled(pair.servers[0], "buy", result, "charge")


async def test_after_a_rollback_the_stalled_call_goes_on(pair, provider, releases):
    for server, handler in zip(pair.servers, releases, strict=True):
        server.tool(handler, name="buy", once="order")
    await converse([pair.a, pair.b], "buy", ORDER, YES)
    assert words(await converse([pair.a], "buy", ORDER, YES)) == "receipt-2"
    assert provider.calls == ["charge", "ship"]


async def test_a_step_renamed_while_a_task_waits_is_not_run_again(module_store_url, provider, releases):
    old, new = servers = [new_server("deployed", module_store_url) for _ in releases]
    for server, handler in zip(servers, releases, strict=True):
        server.tool(handler, name="buy", task=True)
    async with hosted(old) as url:
        wire = Wire(url, "alice", TASKS)
        id = (await wire.call("buy", ORDER)).result["taskId"]
        asked = (await polled(wire, id, "input_required"))["inputRequests"]
    async with hosted(new) as url:
        wire = Wire(url, "alice", TASKS)
        await wire.request("tasks/update", taskId=id, inputResponses=dict.fromkeys(asked, YES))
        result = await task_result(wire, id)
    assert provider.calls == ["charge"]
    await assert_stalled(new, "buy", result, "charge")


@pytest.mark.parametrize("count", [3, 5])
@pytest.mark.parametrize("kind", KINDS)
async def test_a_loop_over_the_unpaid_rows_does_not_take_one_row_for_another(pair, kind, count):
    @pair.tool(once="order")
    async def pay_all(order: int, ctx: Context) -> str:
        for invoice in invoices.unpaid():
            await ctx.step("pay", invoices.pay, invoice)
        return "Paid all."

    with closing(Invoices(kind, count)) as invoices:
        invoices.refusals.append(3)
        assert (await pair.a.call("pay_all", ORDER)).text == "Refused."
        result = (await pair.b.call("pay_all", ORDER)).result
    assert is_error(result) and invoices.payments == [1, 2]
    assert reason(result) == "idempotency_key_conflict"
    await assert_stalled(pair.servers[0], "pay_all", result, "pay")


@pytest.mark.parametrize("kind", KINDS)
async def test_the_last_unpaid_row_is_not_taken_for_the_only_one_that_was_paid(pair, kind):
    """No round sees two rows, so none can tell what varies from one to the next."""
    refusals = [ToolError("Closed for lunch.")]

    @pair.tool(once="order")
    async def pay_all(order: int, ctx: Context) -> str:
        for number, invoice in enumerate(invoices.unpaid()):
            if number and refusals:
                raise refusals.pop()
            await ctx.step("pay", invoices.pay, invoice)
        return "Paid all."

    with closing(Invoices(kind, 2)) as invoices:
        assert (await pair.a.call("pay_all", ORDER)).text == "Closed for lunch."
        result = (await pair.b.call("pay_all", ORDER)).result
    assert reason(result) == "idempotency_key_conflict" and invoices.payments == [1]
    await assert_stalled(pair.servers[0], "pay_all", result, "pay")


def capturing(people, send):
    async def mail_all(ctx: Context) -> str:
        for number, person in enumerate(people):
            if number == 2:
                await ctx.confirm("Go on?")
            await ctx.step("mail", lambda: send(person))  # noqa: B023
        return "Mailed all."

    return mail_all


def binding_a_default(people, send):
    async def mail_all(ctx: Context) -> str:
        for number, person in enumerate(people):
            if number == 2:
                await ctx.confirm("Go on?")
            await ctx.step("mail", lambda person=person: send(person))
        return "Mailed all."

    return mail_all


@pytest.mark.parametrize("handler", [capturing, binding_a_default])
async def test_a_loop_of_closures_in_another_order_mails_nobody_twice(pair, provider, handler):
    # Each process has its own order for a set of strings.
    for server, people in zip(pair.servers, (PEOPLE, PEOPLE[::-1]), strict=True):
        server.tool(handler(people, provider.charge))
    result = await converse([pair.a, pair.b], "mail_all", {}, YES)
    assert provider.calls == ["ann", "ben"]
    assert reason(result) == "idempotency_key_conflict"
    await assert_stalled(pair.servers[0], "mail_all", result, "mail")


@pytest.mark.parametrize("once", ["order", False])
@pytest.mark.parametrize("raises", [True, False], ids=["raised", "returned"])
async def test_a_check_that_fails_on_replay_does_not_hide_the_debit(pair, raises, once):
    balances = {"from": 100, "to": 0}

    async def add(account: str, cents: int) -> None:
        balances[account] += cents

    @pair.tool(once=once)
    async def move(order: int, ctx: Context) -> str:
        if balances["from"] < 80:
            if raises:
                raise ToolError("Too little money. Nothing was moved.")
            return "Too little money. Nothing was moved."
        await ctx.step("debit", add, "from", -80)
        await ctx.confirm("Credit it?")
        await ctx.step("credit", add, "to", 80)
        return "Moved."

    result = await converse([pair.a, pair.b], "move", ORDER, YES)
    assert balances == {"from": 20, "to": 0}
    await assert_stalled(pair.servers[0], "move", result, "debit")


@pytest.mark.parametrize("pause", [0, 0.3], ids=["still running", "finished meanwhile"])
async def test_no_fallback_follows_a_step_that_was_given_up_on(pair, provider, pause):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        try:
            return await asyncio.wait_for(ctx.step("first", provider.charge, "first provider"), 1)
        except TimeoutError:
            provider.gate.set()
            await asyncio.sleep(pause)
            return await ctx.step("fallback", provider.charge, "second provider")

    provider.gate.clear()
    result = (await pair.a.call("buy", ORDER)).result
    assert provider.calls == ["first provider"]
    await assert_stalled(pair.servers[1], "buy", result, "first")
    assert (await pair.b.call("buy", ORDER)).text == "receipt-1"
    assert provider.calls == ["first provider"]


async def test_a_computed_name_outside_a_loop_is_no_loop(pair, provider):
    totals = iter([10, 12])

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        total = next(totals)
        await ctx.step(f"charge {total}", provider.charge, total)
        await ctx.confirm("A receipt?")
        return "Ordered."

    await assert_stalled(pair.servers[0], "buy", await converse([pair.a, pair.b], "buy", ORDER, YES), "charge 10")
    assert provider.calls == [10]


class Private:
    def __init__(self, number):
        self._number = number


@pytest.mark.parametrize("name", ["book", "book {turn}"])
@pytest.mark.parametrize("item", [lambda number: date(2027, 1, number), Private], ids=["dates", "private fields"])
async def test_a_reordered_loop_is_stopped_whatever_it_holds(pair, provider, name, item):
    orders = iter([(1, 2, 3, 4), (4, 3, 2, 1)])

    @pair.tool(once="order")
    async def book(order: int, ctx: Context) -> str:
        for turn, each in enumerate(map(item, next(orders))):
            if turn == 2:
                await ctx.confirm("Go on?")
            await ctx.step(name.format(turn=turn), lambda each=each: provider.charge(type(each).__name__))
        return "Booked all"

    assert is_error(await converse([pair.a, pair.b], "book", ORDER, YES))
    assert len(provider.calls) == 2


async def test_a_closure_over_an_amount_that_has_changed_is_not_skipped(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, amount: float, ctx: Context) -> str:
        await ctx.step("charge", lambda: provider.charge(amount))
        if amount < 100:
            raise ToolError("Too little to ship.")
        return f"Charged {amount}"

    await pair.a.call("buy", ORDER | {"amount": 10.5})
    result = (await pair.b.call("buy", ORDER | {"amount": 999.5})).result
    await assert_stalled(pair.servers[0], "buy", result, "charge")


async def test_no_fallback_begins_right_after_a_step_is_cancelled(pair, provider):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def slow() -> str:
        started.set()
        await cancelled.wait()
        return await provider.charge("first")

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        first = asyncio.create_task(ctx.step("first", slow))
        await started.wait()
        first.cancel()
        cancelled.set()
        return await ctx.step("second", provider.charge, "second")

    await assert_stalled(pair.servers[0], "buy", (await pair.a.call("buy", ORDER)).result, "first")
    assert provider.calls == ["first"]


async def test_a_result_that_is_marked_as_an_error_names_the_finished_steps(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> CallToolResult:
        await ctx.step("charge", provider.charge)
        return CallToolResult(content=[TextContent(type="text", text="Not shipped.")], is_error=True)

    result = (await pair.a.call("buy", ORDER)).result
    assert meta(result, "finished") == ["charge"] and "'charge'" in words(result)
