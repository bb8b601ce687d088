"""Cases of recovery, undoing and waiting that the simulation found."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from nonstick import Context, step
from nonstick._operations import events, machine
from nonstick._operations.operation import Operation
from nonstick._operations.replies import Replies
from tests.harness.processes import eventually
from tests.harness.wire import NO

from ..harness.replicas import agreed, operation, questions, reason

ORDER = {"order": 1}


@pytest.fixture
def limits():
    return {"wait": 0.2, "lease": 1}


async def listed_as(pair, status):
    (listed,) = await eventually(lambda: pair.servers[1].operations.list(status=status))
    return listed


async def test_a_conflict_with_a_waiting_call_names_its_finished_steps(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, cents: int, ctx: Context) -> str:
        await ctx.step("reserve", provider.charge)
        return await ctx.wait_for("packed")

    assert reason((await pair.a.call("buy", ORDER | {"cents": 1})).result) == "pending"
    other = await pair.b.call("buy", ORDER | {"cents": 2})
    assert reason(other.result) == "idempotency_key_conflict"
    assert "Already carried out for that call: 'reserve'." in other.text


async def test_a_read_only_step_that_lost_its_replica_is_not_listed_as_in_doubt(pair, provider, monkeypatch):
    @step(read_only=True)
    async def look_up() -> str:
        return await provider.charge()

    @pair.tool
    async def quote(ctx: Context) -> str:
        return await ctx.step("look up", look_up)

    monkeypatch.setattr(Operation, "_renew", lambda _: asyncio.sleep(0))
    call = await provider.held(pair.a.call("quote"))
    listed = await listed_as(pair, "failed")
    assert [each["status"] for each in listed["steps"]] == ["interrupted"]
    provider.gate.set()
    await call


async def test_each_rejection_is_told_once_and_the_next_call_asks_again(pair):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        return "Ordered." if await ctx.approve("Buy it?", scope="approve") else "Not ordered."

    operations = pair.servers[1].operations
    for decide, expected in [*[(operations.reject, "Not ordered.")] * 2, (operations.approve, "Ordered.")]:
        asked = (await pair.a.call("buy", ORDER)).result
        assert reason(asked) == "pending"
        await decide(operation(asked))
        await listed_as(pair, "done")
        assert (await pair.a.call("buy", ORDER)).text == expected


def recorded(*history):
    opening = events.Opening(nonce="n", kind="tool", server="shop", tool="buy", owner="alice", once=True, history=60)
    called = events.Called(holder="a", caller="alice", issuer="", keep=60, opens=opening)
    return machine.advance(None, [(event, 0) for event in (called, events.CallKept(), *history)], 0)


def test_a_call_is_said_to_be_pending_only_if_its_error_will_be_kept():
    record = recorded(events.WaitBegun(wait="sleep#1", kind="sleep"), events.Stopped(cause="outage"))
    assert Replies("id", record).in_progress().reason == "idempotency_key_in_progress"


@pytest.mark.parametrize("lost_write_landed", [False, True])
def test_a_call_that_an_outage_left_pending_goes_on_and_keeps_its_error(lost_write_landed):
    fingerprint = events.Fingerprint(arguments="")
    begun = events.StepBegun(step="charge#1", holder="a", attempt=0, fingerprint=fingerprint, tries=1, check=True)
    failed = [events.StepFailed(step="charge#1", checked=True)]
    before, after = (failed, []) if lost_write_landed else ([], failed)
    history = [begun, *before, events.Stopped(cause="outage")]
    assert machine.goes_on(recorded(*history))
    record = recorded(*history, events.TakenUp(holder="b"), *after, events.AttemptFailed())
    assert machine.admit(record, machine.Arrival(""), 0) is machine.Admission.SHARE_ERROR


async def test_no_fallback_follows_a_step_that_was_given_up_between_its_tries(pair, provider):
    @step(tries=2)
    async def charge() -> str:
        return await provider.charge("card")

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        charging = asyncio.create_task(ctx.step("card", charge))
        await eventually(lambda: provider.calls)
        charging.cancel()
        return await ctx.step("invoice", provider.charge, "invoice")

    provider.errors.append(TimeoutError())
    await pair.a.call("buy", ORDER)
    assert "invoice" not in provider.calls


async def test_a_wait_does_not_end_early_on_a_replica_whose_clock_is_behind(pair, monkeypatch):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        await ctx.sleep(60)
        return "Too early."

    monkeypatch.setattr("nonstick._operations.operation.time", SimpleNamespace(time=lambda: time.time() - 100))
    assert reason((await pair.a.call("buy", ORDER)).result) == "pending"
    assert [each["status"] for each in await pair.servers[1].operations.list()] == ["waiting"]


async def test_abandoning_a_call_that_asks_again_after_a_no_undoes_its_steps(pair, provider):
    @step(undo=lambda receipt: provider.calls.append(f"release {receipt}"))
    async def reserve() -> str:
        return await provider.charge("reserve")

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        receipt = await ctx.step("reserve", reserve)
        return "Ordered." if await ctx.confirm("Pay now?") else f"Held under {receipt}."

    assert (await agreed(pair.a, "buy", ORDER, NO)).text == "Held under receipt-1."
    assert questions((await pair.a.call("buy", ORDER)).result) == ["Pay now?"]
    waiting = await listed_as(pair, "waiting")
    assert await pair.servers[1].operations.abandon(waiting["id"]) == ["reserve#1"]
    await listed_as(pair, "abandoned")
    assert provider.calls == ["reserve", "release receipt-1"]


def test_cancelling_a_task_between_two_workers_does_not_stop_its_undoing():
    fingerprint = events.Fingerprint(arguments="")
    record = recorded(
        events.TaskStarted(id="task", rule="caller", owner="alice", ttl=60, created=0),
        events.TakenUp(holder="b"),
        events.StepBegun(step="reserve#1", holder="b", attempt=0, fingerprint=fingerprint, undo=True),
        events.StepFinished(step="reserve#1"),
        events.UndoBegun(cause="error"),
        events.TaskReleased(),
    )
    assert machine.cancel_task(record, "task", "alice") == [events.CancelRequested(caller="alice")]


def test_another_call_is_told_that_an_undo_is_in_doubt():
    begun = {"holder": "a", "attempt": 0, "fingerprint": events.Fingerprint(arguments="")}
    record = recorded(
        events.StepBegun(step="reserve#1", undo=True, **begun),
        events.StepFinished(step="reserve#1"),
        events.UndoBegun(cause="error"),
        events.StepBegun(step="undo reserve#1", undoes="reserve#1", tries=1, check=True, **begun),
        events.Stopped(cause="doubt"),
    )
    assert machine.admit(record, machine.Arrival("", "bob"), 0) is machine.Admission.DOUBT


def test_an_edit_after_a_no_does_not_hide_the_yes_by_which_an_undo_finds_its_step():
    asked = {"key": "pay", "question": "Pay?", "issuer": ""}
    fingerprint = events.Fingerprint(arguments="")
    record = recorded(
        events.Answered(response="yes", verdict="yes", caller="alice", **asked),
        events.StepBegun(step="reserve#1", holder="a", attempt=0, fingerprint=fingerprint, undo=True, answers=("pay",)),
        events.StepFinished(step="reserve#1"),
        events.Answered(response="no", verdict="no", caller="bob", **asked),
        events.HandleChanged(id="edit", name="edit basket", answers=("pay",)),
    )
    assert record.followed["pay"].given.verdict == "yes"


def test_a_call_that_cannot_go_on_is_told_of_its_step_in_doubt():
    fingerprint = events.Fingerprint(arguments="")
    begun = events.StepBegun(step="charge#1", holder="a", attempt=0, fingerprint=fingerprint, tries=1, check=True)
    told = Replies("id", recorded(begun, events.Stopped(cause="doubt"))).stuck("it stopped")
    assert told.reason == "outcome_unknown"
    assert "'charge'" in str(told)
