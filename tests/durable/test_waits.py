"""`ctx.wait_for`, `server.signal` and `ctx.sleep`."""

import asyncio
from contextlib import suppress

import pytest
from pydantic import BaseModel

from nonstick import Client, Context, Handle, Server, ToolError
from tests.durable.services import ORDER, history, reaches, reason
from tests.harness.processes import eventually
from tests.harness.replicas import Basket, agreed, ops, polled, text
from tests.promises.outcomes import meta, words

briefly_held = pytest.mark.parametrize("limits", [{"wait": 0.05}])


class Parcel(BaseModel):
    grams: int


def offer(pair, shop, timeout=None, **options):
    reserve = shop.step("reserve", undo=True)

    @pair.tool(**{"once": "order"} | options)
    async def buy(order: str, ctx: Context, note: str = "") -> str:
        await ctx.step("reserve", reserve)
        parcel = await ctx.wait_for(f"packed:{order}", Parcel, timeout=timeout)
        if parcel is None:
            raise ToolError("It was not packed in time.")
        await ctx.step("ship", shop.step("ship"))
        return f"{parcel.grams} g"


@briefly_held
async def test_a_host_without_tasks_is_told_pending_and_the_same_call_later_gets_the_result(pair, shop):
    offer(pair, shop)
    for wire in (pair.a, pair.b):
        result = (await wire.call("buy", ORDER)).result
        assert result["isError"] and (reason(result), meta(result, "retry")) == ("pending", "same_call")
        assert "Repeat this same call later" in words(result) and meta(result, "finished") == ["reserve"]
    waiting = await reaches(pair, "waiting")
    assert waiting["id"] == meta(result, "operation")
    assert waiting["waiting_for"] == [{"kind": "signal", "name": "packed:17", "until": None}]
    assert "signal packed:17" in await ops("list", "--status", "waiting", "--store", pair.store)
    assert reason((await pair.a.call("buy", ORDER | {"note": "other"})).result) == "idempotency_key_conflict"

    await pair.servers[0].signal("packed:18", Parcel(grams=1))
    await Server(pair.servers[0].name, store=pair.store).signal("packed:17", {"grams": 900})
    await reaches(pair, "done")
    assert (await pair.b.call("buy", ORDER)).text == "900 g"
    assert shop.done == ["reserve", "ship"]


async def test_a_call_whose_wait_ends_while_it_is_held_gets_its_result_as_new(pair, shop):
    offer(pair, shop)
    call = asyncio.create_task(pair.a.call("buy", ORDER))
    await reaches(pair, "waiting")
    await pair.servers[1].signal("packed:17", Parcel(grams=5))
    result = (await call).result
    assert (words(result), meta(result, "repeat")) == ("5 g", None)


async def test_a_signal_that_comes_first_is_kept_and_one_that_does_not_fit_is_passed_over(pair, shop, caplog):
    offer(pair, shop)
    await pair.servers[0].signal("packed:17", {"grams": "a secret"})
    await pair.servers[0].signal("packed:17", {"grams": 7})
    assert (await pair.b.call("buy", ORDER)).text == "7 g"
    assert "passes over a signal 'packed:17'" in caplog.text and "secret" not in caplog.text


@pytest.mark.parametrize("limits", [{"wait": 0.05, "signal_ttl": 0.01}])
async def test_a_signal_is_kept_only_for_its_time(pair, shop):
    offer(pair, shop)
    await pair.servers[0].signal("packed:17", {"grams": 7})
    await asyncio.sleep(0.02)
    assert reason((await pair.b.call("buy", ORDER)).result) == "pending"


@briefly_held
async def test_every_waiter_gets_each_signal_once_and_in_order(pair):
    @pair.tool(once="order")
    async def follow(order: str, ctx: Context) -> str:
        return "".join([await ctx.wait_for("news", str) for _ in range(3)])

    await pair.servers[0].signal("news", "a")
    for order in "12":
        assert reason((await pair.a.call("follow", {"order": order})).result) == "pending"
    for news in "bc":
        await pair.servers[0].signal("news", news)
    for order in "12":

        async def followed(order=order):
            return (await pair.b.call("follow", {"order": order})).text == "abc"

        await eventually(followed)


@briefly_held
async def test_a_failure_that_nobody_heard_is_told_once_and_then_the_call_starts_clean(pair, shop):
    offer(pair, shop, timeout=0.3)
    assert reason((await pair.a.call("buy", ORDER)).result) == "pending"
    await reaches(pair, "failed")
    assert shop.done == ["reserve", "undo reserve"]
    result = (await pair.b.call("buy", ORDER)).result
    assert words(result).startswith("It was not packed in time.\nCarried out, and then undone: 'reserve'.")
    assert reason((await pair.b.call("buy", ORDER)).result) == "pending"


@pytest.mark.parametrize("limits", [{"wait": 0.05, "retention": 0.01}])
async def test_a_result_that_nobody_heard_outlasts_retention(pair, shop):
    offer(pair, shop)
    await pair.a.call("buy", ORDER)
    await pair.servers[0].signal("packed:17", {"grams": 7})
    await reaches(pair, "done")
    await asyncio.sleep(0.02)
    assert (await pair.b.call("buy", ORDER)).text == "7 g"
    assert shop.done == ["reserve", "ship"]


async def test_a_signal_outlasts_a_step_that_fails_after_it(pair, shop):
    @pair.tool(once="order")
    async def pay(order: str, ctx: Context) -> str:
        await ctx.wait_for("go")
        return await ctx.step("charge", shop.step("charge"))

    shop.faults["charge"] = [ToolError("Declined.")]
    await pair.servers[0].signal("go")
    assert [(await pair.a.call("pay", ORDER)).text for _ in range(2)] == ["Declined.", "charge-receipt"]


@pytest.mark.parametrize("limits", [{"running_tasks": 1, "queued_tasks": 1, "task_ttl": 1}])
@pytest.mark.parametrize("options", [{}, {"task": True, "once": False}])
async def test_waiting_tasks_take_no_worker_or_place_in_the_queue_and_do_not_expire(pair, shop, options):
    offer(pair, shop, **options)
    ids = {}
    for order in "123":
        id = ids[order] = (await pair.task_a.call("buy", {"order": order})).result["taskId"]

        async def waiting(id=id):
            task = (await pair.task_b.request("tasks/get", taskId=id)).result
            return task["ttlMs"] is None and task

        task = await eventually(waiting)
        assert (task["status"], task["statusMessage"]) == ("working", "It is waiting for word from outside.")
    await asyncio.sleep(1)

    await pair.servers[0].signal("packed:1", {"grams": 1})
    assert text(await polled(pair.task_a, ids["1"])) == "1 g"
    await pair.task_a.request("tasks/cancel", taskId=ids["2"])
    assert (await polled(pair.task_a, ids["2"]))["status"] == "cancelled"
    assert shop.done == ["reserve"] * 3 + ["ship", "undo reserve"]


async def test_a_question_after_a_wait_is_put_to_the_held_call(pair, shop):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        assert await ctx.confirm("Start?")
        await ctx.sleep(0.05)
        assert await ctx.confirm("Still?")
        return await ctx.step("charge", shop.step("charge"))

    assert (await agreed(pair.a, "buy", ORDER)).text == "charge-receipt"
    assert shop.done == ["charge"]


async def test_abandoning_a_held_call_ends_it_and_does_not_start_it_again(pair, shop):
    offer(pair, shop)
    call = asyncio.create_task(pair.a.call("buy", ORDER))
    await pair.servers[1].operations.abandon((await reaches(pair, "waiting"))["id"])
    assert "An operator has abandoned this call" in (await call).text
    assert shop.done == ["reserve", "undo reserve"]


async def test_a_branch_beside_a_wait_runs_on_and_the_first_of_two_waits_can_win(pair, shop):
    async def ask() -> None:
        await pair.servers[0].signal("reply", "yes")

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        async def request():
            await ctx.step("draft", shop.step("draft"))
            await asyncio.sleep(0.05)
            await ctx.step("ask", ask)

        reply, _ = await asyncio.gather(ctx.wait_for("reply"), request())
        racing = [asyncio.create_task(each) for each in (ctx.wait_for("never"), ctx.sleep(0.01))]
        _, losers = await asyncio.wait(racing, return_when=asyncio.FIRST_COMPLETED)
        losers.pop().cancel()
        return reply

    assert (await pair.a.call("buy", ORDER)).text == "yes"
    assert (await reaches(pair, "done"))["waiting_for"] == []


@pytest.mark.parametrize("options", [{"once": False}, {"once": False, "task": True}])
async def test_a_wait_that_no_repeat_could_find_is_refused_with_the_fix(pair, shop, options):
    offer(pair, shop, **options)
    result = (await pair.a.call("buy", ORDER)).result
    assert result["isError"] and "cannot wait" in words(result) and 'once="order"' in words(result)


@briefly_held
async def test_the_client_follows_a_pending_call_whose_key_only_it_knows(pair, shop):
    offer(pair, shop, once=True)
    async with Client(pair.urls[0], auth="alice", revision="2025-11-25") as client:
        assert (await client.call("buy", {"order": "1"}, key="mine", check=False)).reason == "pending"
        call = asyncio.create_task(client.call("buy", ORDER))
        await eventually(lambda: len(shop.done) == 2)
        await asyncio.sleep(0.2)
        await pair.servers[0].signal("packed:17", {"grams": 7})
        assert (await call).text == "7 g"
    assert shop.done == ["reserve", "reserve", "ship"]


@pytest.mark.parametrize("limits", [{"wait": 0.05, "signal_bytes": 20}])
async def test_a_bad_signal_is_refused_and_changes_nothing(pair, shop):
    offer(pair, shop)
    await pair.a.call("buy", ORDER)
    server = pair.servers[0]
    with pytest.raises(ValueError, match=r"Limits\(signal_bytes=\) allows 20"):
        await server.signal("packed:17", {"grams": 10**20})
    with pytest.raises(TypeError, match="JSON data"):
        await server.signal("packed:17", object())
    for name in ("", "x" * 256, "a\nb", 17):
        with pytest.raises(ValueError, match="A signal's name"):
            await server.signal(name)
    assert reason((await pair.a.call("buy", ORDER)).result) == "pending"


@pytest.mark.parametrize("limits", [{"steps": 2}])
@pytest.mark.parametrize("seconds", [0, 0.02, "soon"], ids=["limit", "limit in a worker", "mistake"])
async def test_a_handler_cannot_catch_a_waits_error_and_go_on_to_an_effect(pair, seconds, caplog):
    charges = []

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        with suppress(ToolError, TypeError, ValueError):
            for _ in range(3):
                await ctx.sleep(seconds)
        charges.append(order)
        raise ConnectionError

    for wire in (pair.a, pair.b):
        result = (await wire.call("buy", ORDER)).result
        assert result["isError"] and reason(result) is None
    assert charges == []
    assert seconds != "soon" or f"The wait is in {__file__}" in caplog.text


async def test_the_loser_of_a_race_loses_in_every_replay(pair, shop):
    async def close() -> None:
        await pair.servers[0].signal("paid")  # just too late

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        paid, timer = asyncio.create_task(ctx.wait_for("paid")), asyncio.create_task(ctx.sleep(0.05))
        done, _ = await asyncio.wait([paid, timer], return_when=asyncio.FIRST_COMPLETED)
        paid.cancel()
        if paid in done:
            return await ctx.step("ship", shop.step("ship"))
        await ctx.step("close", close)
        await ctx.sleep(0.05)
        return f"Closed, and then paid: {await ctx.wait_for('paid')}"

    assert (await pair.a.call("buy", ORDER)).text == "Closed, and then paid: True"


async def test_the_loser_of_a_race_is_recorded_before_an_edit(pair, basket):
    @pair.tool(once="order")
    async def buy(order: str, basket: Handle[Basket], ctx: Context) -> None:
        waits = [asyncio.ensure_future(each) for each in (ctx.wait_for("packed"), ctx.sleep(0))]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        waits[0].cancel()
        async with basket.edit() as value:
            value.cents.append(5)

    await pair.a.call("buy", ORDER | basket)
    events = [each["event"] for each in await history(pair, (await reaches(pair, "done"))["id"])]
    assert events.index("wait_dropped") < events.index("handle_changed")


async def test_a_wait_that_is_cancelled_from_outside_has_not_lost_a_race(pair, shop):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        request = asyncio.current_task()

        async def charge():
            is_first_run = not shop.done
            await ctx.step("charge", shop.step("charge"))
            if is_first_run:
                request.cancel()  # as a shutdown does when its time is up

        await asyncio.gather(ctx.wait_for("packed"), charge())

    call = asyncio.ensure_future(pair.a.call("buy", ORDER))
    events = [each["event"] for each in await history(pair, (await reaches(pair, "waiting"))["id"])]
    call.cancel()
    await asyncio.gather(call, return_exceptions=True)
    assert "taken_up" in events and "wait_dropped" not in events


async def test_a_task_that_the_handler_has_started_gets_to_ask_for_the_signal(pair):
    async def ask() -> None:
        await pair.servers[0].signal("reply", "yes")

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        async def request():
            await asyncio.sleep(0.05)
            await ctx.step("ask", ask)

        asking = asyncio.create_task(request())
        reply = await ctx.wait_for("reply")
        await asking
        return reply

    assert (await pair.a.call("buy", ORDER)).text == "yes"


async def test_after_a_signal_that_made_the_handler_fail_a_newer_one_counts(pair):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        if (verdict := await ctx.wait_for("inspected")) != "good":
            raise ToolError(verdict)
        return verdict

    told = []
    for verdict in ("bad", "worse", None, "good"):
        if verdict:
            await pair.servers[0].signal("inspected", verdict)
        told.append((await pair.a.call("buy", ORDER)).text)
    assert told == ["bad", "worse", "worse", "good"]


@briefly_held
async def test_a_caller_who_polls_an_abandoned_call_is_told_once_what_stands(pair, shop):
    offer(pair, shop)
    id = meta((await pair.a.call("buy", ORDER)).result, "operation")
    await pair.servers[0].operations.abandon(id, undo=False)
    result = (await pair.b.call("buy", ORDER)).result
    assert "abandoned this call" in words(result) and meta(result, "finished") == ["reserve"]
    assert shop.done == ["reserve"]
    assert reason((await pair.b.call("buy", ORDER)).result) == "pending"


@pytest.mark.parametrize(
    "wait",
    [
        lambda ctx: ctx.sleep(1e300),
        lambda ctx: ctx.sleep(float("nan")),
        lambda ctx: ctx.sleep("1"),
        lambda ctx: ctx.wait_for("paid", 5),
        lambda ctx: ctx.wait_for(""),
        lambda ctx: ctx.approve("Buy?", scope="two scopes"),
    ],
)
async def test_a_misdeclared_wait_changes_nothing(pair, wait):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        await wait(ctx)

    result = (await pair.a.call("buy", ORDER)).result
    assert result["isError"] and reason(result) is None
    await reaches(pair, "failed")
