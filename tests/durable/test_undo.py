"""`@step(undo=)`."""

import asyncio
import time

import pytest

from nonstick import Context, ToolError, step
from nonstick._operations.due import DueOperations
from nonstick._operations.operation import Operation
from nonstick._store.base import Store, StoreError
from nonstick._store.rows import OperationWrite
from tests.durable.services import ORDER, LostReply, reaches, reason
from tests.harness.replicas import agreed, ops, polled
from tests.harness.wire import NO, YES
from tests.promises.outcomes import ended, meta, words

REFUSED = ToolError("No carrier goes there.")


def offer(pair, shop, *, reserve=None, charge=None, ship=None, **options):
    reserve, charge = reserve or shop.step("reserve", undo=True), charge or shop.step("charge", undo=True)
    ship = ship or shop.step("ship")

    @pair.tool(**{"once": "order"} | options)
    async def buy(order: str, ctx: Context, ask: bool = False) -> str:
        await ctx.step("reserve", reserve, ctx.key("reserve"))
        await ctx.step("charge", charge, ctx.key("charge"))
        if ask and not await ctx.confirm("Ship it?"):
            return "Not ordered."
        if shop.faults["handler"]:
            raise shop.faults["handler"].pop()
        return await ctx.step("ship", ship)


@pytest.mark.parametrize("options", [{}, {"task": True}, {"once": False}])
async def test_a_tool_error_undoes_in_reverse_and_the_next_call_starts_clean(pair, shop, options):
    offer(pair, shop, **options)
    shop.faults["ship"] = [REFUSED]
    result = await ended(pair.task_a, "buy", ORDER)
    assert words(result).startswith("No carrier goes there.\nCarried out, and then undone: 'charge', 'reserve'.")
    assert "calling again would start it afresh" in words(result)
    assert (meta(result, "undone"), meta(result, "finished")) == (["charge", "reserve"], None)
    assert shop.done == ["reserve", "charge", "undo charge", "undo reserve"]
    await reaches(pair, "failed")

    assert words(await ended(pair.task_b, "buy", ORDER)) == "ship-receipt"
    assert shop.done[4:] == ["reserve", "charge", "ship"]
    assert len(set(shop.keys["charge"])) == 2


@pytest.mark.parametrize("undo", [False, True])
async def test_a_success_that_is_not_recorded_is_given_only_if_nothing_can_undo_it(pair, shop, monkeypatch, undo):
    write = Store.write

    async def lose_successes(store, first, *others):
        if isinstance(first, OperationWrite) and first.status == "done":
            raise StoreError("no reply")
        return await write(store, first, *others)

    @pair.tool
    async def buy(order: str, ctx: Context) -> str:
        return await ctx.step("charge", shop.step("charge", undo=undo))

    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", lose_successes)
        result = (await pair.a.call("buy", ORDER)).result
    assert (reason(result), meta(result, "finished")) == (("outcome_unknown", ["charge"]) if undo else (None, None))
    await reaches(pair, "stalled" if undo else "done")


@pytest.mark.parametrize("limits", [{"lease": 1}])
async def test_a_success_is_not_given_after_an_operator_has_undone_it(pair, shop, monkeypatch):
    @pair.tool
    async def buy(order: str, ctx: Context) -> str:
        return await ctx.step("charge", shop.step("charge", undo=True))

    write, thawed = Store.write, asyncio.Event()

    async def freeze_at_success(store, first, *others):
        if isinstance(first, OperationWrite) and first.status == "done":
            await thawed.wait()
        return await write(store, first, *others)

    async def renew_nothing(operation):
        pass

    monkeypatch.setattr(Store, "write", freeze_at_success)
    monkeypatch.setattr(Operation, "_renew", renew_nothing)
    call = asyncio.ensure_future(pair.a.call("buy", ORDER))
    await pair.servers[1].operations.abandon((await reaches(pair, "stalled"))["id"])
    await reaches(pair, "abandoned")
    thawed.set()
    result = (await call).result
    assert result["isError"] and meta(result, "undone") == ["charge"]


async def test_a_task_that_has_expired_unnoticed_can_be_abandoned(pair, shop, monkeypatch):
    offer(pair, shop, task=True)
    await pair.task_a.call("buy", ORDER | {"ask": True})
    id = (await reaches(pair, "waiting"))["id"]

    async def nothing(due):
        return []

    with monkeypatch.context() as patch:
        patch.setattr(DueOperations, "read", nothing)  # as when no replica is running
        patch.setattr(Operation, "now", property(lambda _: time.time() + 2 * 86400))
        assert await pair.servers[0].operations.abandon(id) == ["charge#1", "reserve#1"]
    assert (await pair.servers[0].operations.show(id))["status"] != "waiting"


async def test_a_carrier_that_keeps_failing_gets_the_customer_refunded(pair, shop):
    offer(pair, shop, ship=shop.step("ship", check=True))
    shop.faults["ship"] = [ConnectionError] * 3
    assert meta((await pair.a.call("buy", ORDER)).result, "undone") == ["charge", "reserve"]
    await reaches(pair, "failed")


async def test_a_no_undoes_each_time_though_the_handler_returns(pair, shop):
    offer(pair, shop)
    for _ in range(2):
        result = (await agreed(pair.a, "buy", ORDER | {"ask": True}, NO)).result
        assert result["isError"] and words(result).startswith("Not ordered.\nCarried out, and then undone")
    assert shop.done == ["reserve", "charge", "undo charge", "undo reserve"] * 2
    assert (await agreed(pair.b, "buy", ORDER | {"ask": True}, YES)).text == "ship-receipt"


async def test_a_no_to_something_else_undoes_nothing(pair, shop):
    charge = shop.step("charge", undo=True)

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        receipt = await ctx.step("charge", charge)
        await ctx.confirm("Mail you the receipt?")
        return f"Paid: {receipt}"

    assert (await agreed(pair.a, "buy", ORDER, NO)).text == "Paid: charge-receipt"
    assert shop.done == ["charge"]


async def test_a_no_that_replaces_the_yes_before_a_step_undoes_that_step(pair, shop):
    reserve = shop.step("reserve", undo=True)

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        if not await ctx.confirm("Reserve?"):
            raise ToolError("Not reserved.")
        await ctx.step("reserve", reserve)
        return str(await ctx.confirm("Pay?"))

    first = await pair.a.call("buy", ORDER)
    await pair.a.call("buy", ORDER, **first.answered(YES))
    result = (await pair.b.call("buy", ORDER, **first.answered(NO))).result
    assert words(result).startswith("Not reserved.\nCarried out, and then undone: 'reserve'.")
    assert shop.done == ["reserve", "undo reserve"]


async def test_nothing_is_undone_past_a_step_without_an_undo(pair, shop):
    reserve, mail, charge = shop.step("reserve", undo=True), shop.step("mail"), shop.step("charge", undo=True)

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        for name, function in (("reserve", reserve), ("mail", mail), ("charge", charge)):
            await ctx.step(name, function)
        return await ctx.step("ship", shop.step("ship"))

    shop.faults["ship"] = [REFUSED]
    result = (await pair.a.call("buy", ORDER)).result
    assert (meta(result, "undone"), meta(result, "finished")) == (["charge"], ["reserve", "mail"])
    await reaches(pair, "stalled")
    assert (await pair.b.call("buy", ORDER)).text == "ship-receipt"
    assert shop.done == ["reserve", "mail", "charge", "undo charge", "charge", "ship"]


async def test_a_step_that_only_reads_does_not_stand_in_the_way_and_is_read_again(pair, shop):
    offer(pair, shop, charge=shop.step("price", read_only=True))
    shop.faults["ship"] = [REFUSED]
    await pair.a.call("buy", ORDER)
    await reaches(pair, "failed")
    await pair.a.call("buy", ORDER)
    assert shop.done == ["reserve", "price", "undo reserve", "reserve", "price", "ship"]


async def test_nothing_is_undone_past_a_doubt_even_by_abandon(pair, shop):
    offer(pair, shop)
    shop.faults["ship"] = [TimeoutError]
    result = (await pair.a.call("buy", ORDER)).result
    assert reason(result) == "outcome_unknown"
    assert await pair.servers[0].operations.abandon(meta(result, "operation")) == []
    await reaches(pair, "abandoned")
    assert shop.done == ["reserve", "charge"]


@pytest.mark.parametrize("way", ["resume", "call"])
async def test_an_undo_that_fails_stalls_and_is_tried_again(pair, shop, way):
    offer(pair, shop)
    shop.faults["ship"], shop.faults["undo charge"] = [REFUSED], [ToolError("Refunds are closed.")]
    result = (await pair.a.call("buy", ORDER)).result
    assert (reason(result), meta(result, "finished")) == ("stalled", ["reserve", "charge"])
    assert "Refunds are closed" in words(result)
    id = (await reaches(pair, "stalled"))["id"]
    assert reason((await pair.a.call("buy", ORDER | {"ask": True})).result) == "idempotency_key_conflict"

    if way == "resume":
        await ops("resume", id, "--store", pair.store)
    else:
        assert (await pair.b.call("buy", ORDER)).text == str(REFUSED)
    await reaches(pair, "failed")
    assert shop.done == ["reserve", "charge", "undo charge", "undo reserve"]
    assert (await pair.b.call("buy", ORDER)).text == "ship-receipt"


async def test_an_interrupted_undo_is_in_doubt_like_any_step(pair, shop):
    offer(pair, shop)
    shop.faults["ship"], shop.faults["undo charge"] = [REFUSED], [LostReply]
    for wire in (pair.a, pair.b):
        result = (await wire.call("buy", ORDER)).result
        assert reason(result) == "outcome_unknown" and "'undo charge'" in words(result)
    await ops("resolve", meta(result, "operation"), "--happened", "null", "--resume", "--store", pair.store)
    await reaches(pair, "failed")
    assert shop.done == ["reserve", "charge", "undo charge", "undo reserve"]


async def test_an_undo_may_have_tries_of_its_own(pair, shop):
    offer(pair, shop, charge=shop.step("charge", undo={"tries": 2}))
    shop.faults["ship"], shop.faults["undo charge"] = [REFUSED], [TimeoutError]
    assert meta((await pair.a.call("buy", ORDER)).result, "undone") == ["charge", "reserve"]


async def test_an_undo_has_a_key_of_its_own(pair, shop):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        @step(undo=lambda receipt: shop.act("refund", ctx.key("refund")))
        def charge() -> str:
            return shop.act("charge", ctx.key("charge"))

        await ctx.step("charge", charge)
        raise REFUSED

    for _ in range(2):
        await pair.a.call("buy", ORDER)
    assert len({*shop.keys["charge"], *shop.keys["refund"]}) == 4


@pytest.mark.parametrize(("flags", "undone"), [([], ["undo charge", "undo reserve"]), (["--no-undo"], [])])
async def test_abandon_has_a_replica_undo(pair, shop, flags, undone):
    offer(pair, shop)
    shop.faults["handler"] = [KeyError]
    id = meta((await pair.a.call("buy", ORDER)).result, "operation")
    assert shop.done == ["reserve", "charge"]  # a bug is no reason to undo
    said = await ops("abandon", id, *flags, "--store", pair.store)
    assert ("will undo charge#1, reserve#1" in said) == bool(undone)
    await reaches(pair, "abandoned")
    assert shop.done[2:] == undone


async def test_abandoning_what_cannot_be_replayed_stalls_and_the_second_time_closes_it(pair, shop):
    reserve, gone = shop.step("reserve", undo=True), []

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await ctx.step("renamed" if gone else "reserve", reserve)
        raise KeyError

    operations = pair.servers[0].operations
    id = meta((await pair.a.call("buy", ORDER)).result, "operation")
    gone.append(True)
    assert await operations.abandon(id) == ["reserve#1"]
    await reaches(pair, "stalled")
    assert "no longer comes to step 'reserve'" in (await operations.show(id))["history"][-1]["value"]
    assert await operations.abandon(id) == []
    await reaches(pair, "abandoned")
    assert shop.done == ["reserve"]


async def test_a_second_abandon_does_not_cut_the_undoing_short(pair, shop):
    reserve = shop.step("reserve", undo=True)

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await ctx.step("reserve", reserve)
        raise KeyError

    await pair.a.call("buy", ORDER)
    id = (await reaches(pair, "stalled"))["id"]
    both = await asyncio.gather(*(each.operations.abandon(id) for each in pair.servers), return_exceptions=True)
    assert sorted(type(each).__name__ for each in both) == ["OperationError", "list"]
    await reaches(pair, "abandoned")
    assert shop.done == ["reserve", "undo reserve"]


async def test_abandon_undoes_what_stalled_before_it_came_to_an_undo(pair, shop):
    reserve, bugs = shop.step("reserve", undo=True), []

    @pair.tool(once="order", task=True)
    async def buy(order: str, ctx: Context) -> str:
        if bugs:
            raise bugs.pop()
        await ctx.step("reserve", reserve)
        return str(await ctx.confirm("Sure?"))

    task = (await pair.task_a.call("buy", ORDER)).result["taskId"]
    await polled(pair.task_a, task, "input_required")
    bugs.append(KeyError())
    await pair.task_b.request("tasks/cancel", taskId=task)
    id = (await reaches(pair, "stalled"))["id"]
    assert await pair.servers[0].operations.abandon(id) == ["reserve#1"]
    await reaches(pair, "abandoned")
    assert shop.done == ["reserve", "undo reserve"]


async def test_cancelling_a_task_at_its_question_undoes_before_it_ends(pair, shop):
    offer(pair, shop, task=True)
    id = (await pair.task_a.call("buy", ORDER | {"ask": True})).result["taskId"]
    await polled(pair.task_a, id, "input_required")
    await pair.task_b.request("tasks/cancel", taskId=id)
    task = await polled(pair.task_a, id)
    assert task["status"] == "cancelled"
    assert task["statusMessage"] == "The task was cancelled. Carried out, and then undone: 'charge', 'reserve'."
    assert shop.done == ["reserve", "charge", "undo charge", "undo reserve"]
    await reaches(pair, "failed")


async def test_cancelling_a_task_in_a_step_undoes_that_step_too(pair, shop, provider):
    @step(undo=lambda receipt, key: shop.act("undo charge"))
    async def charge(key: str) -> str:
        return await provider.charge()

    offer(pair, shop, charge=charge, task=True)
    id = (await (await provider.held(pair.task_a.call("buy", ORDER)))).result["taskId"]
    await pair.task_b.request("tasks/cancel", taskId=id)
    provider.gate.set()
    assert (await polled(pair.task_a, id))["status"] == "cancelled"
    assert shop.done == ["reserve", "undo charge", "undo reserve"]


async def test_a_step_that_finishes_after_its_sibling_failed_is_undone(pair, shop):
    @step(undo=lambda receipt: shop.act("undo slow"))
    async def slow() -> str:
        await asyncio.sleep(0.1)
        return shop.act("slow")

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        await asyncio.gather(ctx.step("slow", slow), ctx.step("ship", shop.step("ship")))

    shop.faults["ship"] = [REFUSED]
    assert meta((await pair.a.call("buy", ORDER)).result, "undone") == ["slow"]


async def test_an_undo_gets_its_steps_data_as_it_was_and_a_subclass_can_override_it(pair, shop):
    class Stock:
        def release(self, receipt, line):
            raise NotImplementedError

        @step(undo=release)
        def reserve(self, line) -> str:
            return shop.act(line["sku"])

    class Warehouse(Stock):
        def release(self, receipt, line):
            shop.act(f"undo {line['sku']}")

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        line = {}
        for line["sku"] in ("tea", "jam"):
            await ctx.step("reserve", Warehouse().reserve, line)
        raise REFUSED

    await pair.a.call("buy", ORDER)
    assert shop.done == ["tea", "jam", "undo jam", "undo tea"]


async def test_a_lambda_that_would_hide_an_undo_is_refused(pair, shop, caplog):
    reserve = shop.step("reserve", undo=True)

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        return await ctx.step("reserve", lambda: reserve(order))

    await pair.a.call("buy", ORDER)
    assert "A lambda would hide the @step" in caplog.text and shop.done == []
