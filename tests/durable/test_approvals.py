"""`ctx.approve`."""

import asyncio
import json

import pytest

from nonstick import Caller, Context, OperationError, ToolError
from nonstick._values.sealing import Sealer
from tests.durable.services import ORDER, history, reaches, reason
from tests.harness.replicas import ops
from tests.harness.wire import NO, YES
from tests.promises.outcomes import meta, words

pytestmark = pytest.mark.parametrize("limits", [{"wait": 0.05}])

SCOPE = "orders.approve"
BOB = Caller("bob", scopes=frozenset({SCOPE}))


def offer(pair, shop, timeout=None, **options):
    @pair.tool(once="order", **options)
    async def buy(order: str, ctx: Context, cents: int = 10) -> str:
        await ctx.step("reserve", shop.step("reserve"))
        if not await ctx.approve("Buy it?", scope=SCOPE, timeout=timeout):
            raise ToolError("Not approved.")
        return await ctx.step("charge", shop.step("charge"), str(cents))


async def pending(wire, arguments=ORDER):
    result = (await wire.call("buy", arguments)).result
    assert reason(result) == "pending" and "somebody else's approval" in words(result), result
    return meta(result, "operation")


async def test_an_approver_is_shown_long_arguments_in_full(pair, shop):
    offer(pair, shop)
    arguments = {"order": "o" * 5000, "cents": 99}
    shown = await pair.servers[1].operations.show(await pending(pair.a, arguments))
    assert json.loads(shown["arguments"]) == arguments


def confirm_first(pair, shop):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        if not (await ctx.confirm("Buy it?") and await ctx.approve("Buy it?", scope=SCOPE)):
            raise ToolError("Not bought.")
        return await ctx.step("charge", shop.step("charge"))


async def expired_dialog(pair, monkeypatch):
    with monkeypatch.context() as patch:
        seal = Sealer.seal
        patch.setattr(Sealer, "seal", lambda self, value, binding, ttl: seal(self, value, binding, -1))
        return await pair.a.call("buy", ORDER)


async def confirmed(pair):
    dialog = await pair.a.call("buy", ORDER)
    waiting = (await pair.b.call("buy", ORDER, **dialog.answered(YES))).result
    assert reason(waiting) == "pending"
    return meta(waiting, "operation")


async def test_a_no_in_a_dialog_that_has_expired_stops_a_call_that_waits(pair, shop, monkeypatch):
    confirm_first(pair, shop)
    expired = await expired_dialog(pair, monkeypatch)
    refused = await pair.b.call("buy", ORDER, **expired.answered(YES))
    assert refused.error["data"]["nonstick/error"] == "invalid_state"
    id = await confirmed(pair)
    await pair.b.call("buy", ORDER, **expired.answered(NO))
    await pair.servers[0].operations.approve(id, by=BOB)
    await reaches(pair, "failed")
    assert shop.done == []


async def test_such_a_no_does_not_reach_a_later_operation(pair, shop, monkeypatch):
    confirm_first(pair, shop)
    expired = await expired_dialog(pair, monkeypatch)
    await pair.servers[0].operations.abandon(await confirmed(pair))
    id = await confirmed(pair)
    await pair.b.call("buy", ORDER, **expired.answered(NO))
    await pair.servers[0].operations.approve(id, by=BOB)
    await reaches(pair, "done")
    assert shop.done == ["charge"]


async def test_without_once_such_a_no_invites_no_repeat_of_finished_steps(pair, shop, monkeypatch):
    @pair.tool
    async def buy(order: str, ctx: Context) -> bool:
        await ctx.step("reserve", shop.step("reserve"))
        return await ctx.confirm("Buy it?")

    expired = await expired_dialog(pair, monkeypatch)
    told = words((await pair.b.call("buy", ORDER, **expired.answered(NO))).result)
    assert "Do not start over." in told and "Call again" not in told


async def test_only_somebody_else_with_the_scope_decides_and_only_once(pair, shop):
    offer(pair, shop)
    operations, id = pair.servers[1].operations, await pending(pair.a)
    [asked] = (await operations.show(id))["waiting_for"]
    assert (asked["kind"], asked["message"], asked["scope"]) == ("approval", "Buy it?", SCOPE)
    for options, advice in [
        ({"by": Caller("alice", scopes=BOB.scopes)}, "your own call"),
        ({"by": Caller("carol")}, f"needs the scope '{SCOPE}'"),
        ({"by": "bob"}, "takes a Caller"),
        ({"by": BOB, "approval": "another"}, "never asked for"),
    ]:
        with pytest.raises(OperationError, match=advice):
            await operations.approve(id, **options)
    with pytest.raises(OperationError, match="There is no operation"):
        await operations.approve("0" * 32)
    assert shop.done == ["reserve"]

    deciding = [operations.approve(id, by=BOB, approval=asked["name"]) for _ in range(5)]
    assert (await asyncio.gather(*deciding, return_exceptions=True)).count(None) == 1
    with pytest.raises(OperationError, match="already decided"):
        await operations.reject(id)
    await reaches(pair, "done")
    [decided] = [each for each in await history(pair, id) if each["event"] == "approval_decided"]
    assert (decided["by"], decided["verdict"]) == ("bob", "yes")
    assert (await pair.b.call("buy", ORDER)).text == "charge-receipt"
    assert shop.done == ["reserve", "charge"]


async def test_an_operator_rejects_and_a_later_call_asks_anew(pair, shop, monkeypatch):
    monkeypatch.setenv("LOGNAME", "dana")
    offer(pair, shop)
    id = await pending(pair.a)
    assert "Buy it?" in await ops("show", id, "--store", pair.store)
    await ops("reject", id, "--store", pair.store)
    await reaches(pair, "stalled")
    assert "verdict=no by=operator dana" in await ops("show", id, "--store", pair.store)
    assert "already decided" in await ops("approve", id, "--store", pair.store, status=1)
    assert (await pair.a.call("buy", ORDER)).text == "Not approved."

    await pending(pair.a)
    await ops("approve", id, "--store", pair.store)
    await reaches(pair, "done")
    assert shop.done == ["reserve", "charge"]


async def test_an_approval_whose_time_is_up_is_a_rejection(pair, shop):
    offer(pair, shop, timeout=0.3)
    id = await pending(pair.a)
    await reaches(pair, "stalled")
    assert [each["by"] for each in await history(pair, id) if "by" in each] == ["timeout"]


@pytest.mark.parametrize(("caller", "cents"), [("alice", 99999), ("bob", 10)])
async def test_an_approval_is_for_one_caller_and_one_set_of_arguments(pair, shop, caller, cents):
    broken = [KeyError]

    @pair.tool(once="order", owner="server")
    async def buy(order: str, ctx: Context, cents: int = 10) -> str:
        assert await ctx.approve("Buy it?", scope=SCOPE)
        await ctx.step("price", shop.step("price", read_only=True))
        if broken:
            raise broken.pop()
        return await ctx.step("charge", shop.step("charge"))

    await pair.servers[0].operations.approve(await pending(pair.a))
    await reaches(pair, "failed")
    await pending(pair.user(caller), ORDER | {"cents": cents})
    assert "charge" not in shop.done


async def test_a_handler_that_returns_after_a_rejection_is_heard_and_undone(pair, shop):
    reserve = shop.step("reserve", undo=True)

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await ctx.step("reserve", reserve)
        return "Bought." if await ctx.approve("Buy it?", scope=SCOPE) else "Not bought."

    await pair.servers[0].operations.reject(await pending(pair.a), by=BOB)
    await reaches(pair, "failed")
    assert (await pair.b.call("buy", ORDER)).text == "Not bought."
    assert shop.done == ["reserve", "undo reserve"]


async def test_of_two_approvals_each_is_decided_by_its_own_approver(pair, shop):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        return str(await asyncio.gather(ctx.approve("Money?", scope=SCOPE), ctx.approve("Legal?", scope="legal")))

    operations, id = pair.servers[0].operations, await pending(pair.a)
    with pytest.raises(OperationError, match="several approvals"):
        await operations.approve(id)
    await operations.approve(id, by=BOB)
    await operations.approve(id, by=Caller("carol", scopes=frozenset({"legal"})))
    await reaches(pair, "done")
    assert (await pair.a.call("buy", ORDER)).text == "[True, True]"


async def test_an_approval_that_is_not_awaited_is_no_yes(pair, shop):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        return shop.act("charge") if ctx.approve("Buy it?", scope=SCOPE) else ""

    assert (await pair.a.call("buy", ORDER)).result["isError"]
    assert shop.done == []


async def test_a_fallback_after_a_rejection_is_final(pair, shop):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        seat = "business" if await ctx.approve("Business class?", scope=SCOPE) else "economy"
        await ctx.step(seat, shop.step(seat))
        return "Booked."

    await pair.servers[0].operations.reject(await pending(pair.a))
    await reaches(pair, "done")
    assert [(await pair.a.call("buy", ORDER)).text for _ in range(2)] == ["Booked."] * 2
    assert shop.done == ["economy"]


async def test_rejecting_the_last_of_several_does_not_undo_those_that_were_approved(pair, shop):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        for payee in "ab":
            if await ctx.approve(f"Pay {payee}?", scope=SCOPE):
                await ctx.step(f"pay {payee}", shop.step(payee, undo=True))
        return "Finished."

    operations, id = pair.servers[0].operations, await pending(pair.a)
    await operations.approve(id)
    await reaches(pair, "waiting")
    await operations.reject(id)
    await reaches(pair, "done")
    assert shop.done == ["a"]


async def test_rewording_an_approval_that_led_to_a_step_stalls_until_that_is_rolled_back(pair, shop):
    message = ["Buy it?"]

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        assert await ctx.approve(message[-1], scope=SCOPE)
        await ctx.step("charge", shop.step("charge"))
        await ctx.wait_for("packed")

    server, id = pair.servers[0], await pending(pair.a)
    await server.operations.approve(id)
    await reaches(pair, "waiting")
    message.append("Buy this?")
    await server.signal("packed")
    assert (await reaches(pair, "stalled"))["waiting_for"] == []
    message.pop()
    await server.operations.resume(id)
    await reaches(pair, "done")
