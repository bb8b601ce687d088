"""`@step(check=, tries=)`."""

import asyncio

import pytest

from nonstick import Context, ToolError, step
from nonstick._store.base import Store, StoreError
from nonstick._store.rows import OperationWrite
from tests.durable.services import ORDER, LostReply, history, reaches, reason
from tests.harness.replicas import ops
from tests.promises.outcomes import ended, meta, words


def offer(pair, charge, **options):
    @pair.tool(**{"once": "order"} | options)
    async def pay(order: str, ctx: Context) -> str:
        return await ctx.step("charge", charge, ctx.key("charge"))


@pytest.mark.parametrize("options", [{}, {"task": True}, {"once": False}])
async def test_a_lost_reply_is_settled_by_the_check(pair, shop, options):
    offer(pair, shop.step("charge", check=True), **options)
    shop.faults["charge"] = [LostReply]
    assert words(await ended(pair.task_a, "pay", ORDER)) == "charge-receipt"
    assert len(shop.keys["charge"]) == 1
    finished = [each for each in await history(pair, (await reaches(pair, "done"))["id"]) if "checked" in each]
    assert [each["event"] for each in finished] == ["step_finished"]


@pytest.mark.parametrize("options", [{"check": True}, {"tries": 3}])
async def test_a_step_that_did_not_happen_runs_again_under_its_key(pair, shop, options):
    offer(pair, shop.step("charge", **options))
    shop.faults["charge"] = [TimeoutError, TimeoutError]
    assert (await pair.a.call("pay", ORDER)).text == "charge-receipt"
    assert shop.done == ["charge"]
    assert len(shop.keys["charge"]) == 3 and len(set(shop.keys["charge"])) == 1


async def test_with_its_tries_used_up_a_checked_step_fails_and_keeps_its_key(pair, shop):
    offer(pair, shop.step("charge", check=True, tries=2))
    shop.faults["charge"] = [TimeoutError, TimeoutError]
    result = (await pair.a.call("pay", ORDER)).result
    assert (reason(result), words(result)) == (None, "The step 'charge' could not be carried out, and did not happen.")
    await reaches(pair, "failed")
    assert (await pair.b.call("pay", ORDER)).text == "charge-receipt"
    assert len(shop.keys["charge"]) == 3 and len(set(shop.keys["charge"])) == 1


async def test_with_its_tries_used_up_an_unchecked_step_is_in_doubt_and_never_runs_again(pair, shop):
    offer(pair, shop.step("charge", tries=2))
    shop.faults["charge"] = [TimeoutError, TimeoutError]
    for wire in (pair.a, pair.b):
        result = (await wire.call("pay", ORDER)).result
        assert (reason(result), meta(result, "retry")) == ("outcome_unknown", None)
    assert len(shop.keys["charge"]) == 2


@pytest.mark.parametrize(("first", "text"), [(TimeoutError, "Declined."), (LostReply, "charge-receipt")])
async def test_the_refusal_of_a_later_try_counts_only_if_the_check_agrees(pair, shop, first, text):
    async def find(key):  # its first answer is out of date
        return shop.find("charge") if len(shop.keys["charge"]) > 1 else None

    @step(check=find)
    async def charge(key: str) -> str:
        return shop.act("charge", key)

    offer(pair, charge)
    shop.faults["charge"] = [first, ToolError("Declined.")]
    assert (await pair.a.call("pay", ORDER)).text == text
    assert len(shop.keys["charge"]) == 2


@pytest.mark.parametrize("limits", [{"wait": 0.05}])
async def test_a_check_that_fails_is_asked_again_later_with_no_client(pair, shop):
    offer(pair, shop.step("charge", check=True))
    shop.faults["charge"], shop.faults["find charge"] = [LostReply], [ConnectionError]
    result = (await pair.a.call("pay", ORDER)).result
    assert reason(result) == "pending" and "finding out whether 'charge' happened" in words(result)
    assert await ops("list", "--json", "--store", pair.store, "--server", pair.servers[0].name) == []
    await reaches(pair, "done")
    assert (await pair.b.call("pay", ORDER)).text == "charge-receipt"
    assert len(shop.keys["charge"]) == 1


@pytest.mark.parametrize("limits", [{"lease": 1}])
async def test_a_call_that_was_told_pending_in_an_outage_gets_its_error_once(pair, shop, monkeypatch):
    write, holders = Store.write, []

    async def cut_off(store, *writes):
        """Once the charge has been sent, only a worker that takes over gets through."""
        holders.extend(each.holder for each in writes if isinstance(each, OperationWrite) and each.holder)
        if shop.keys["charge"] and len(set(holders)) == 1:
            raise StoreError("no reply")
        return await write(store, *writes)

    monkeypatch.setattr(Store, "write", cut_off)
    offer(pair, shop.step("charge", check=True, tries=1))
    shop.faults["charge"] = [TimeoutError]
    assert reason((await pair.a.call("pay", ORDER)).result) == "pending"
    await reaches(pair, "failed")
    assert "did not happen" in (await pair.b.call("pay", ORDER)).text
    assert (await pair.b.call("pay", ORDER)).text == "charge-receipt"


@pytest.mark.parametrize("limits", [{"checks": 1}])
async def test_a_check_that_keeps_failing_is_left_to_an_operator_who_can_have_it_asked_again(pair, shop):
    offer(pair, shop.step("charge", check=True))
    shop.faults["charge"], shop.faults["find charge"] = [LostReply], [ConnectionError]
    assert reason((await pair.a.call("pay", ORDER)).result) == "outcome_unknown"
    await pair.servers[1].operations.resume((await reaches(pair, "in_doubt"))["id"])
    await reaches(pair, "done")
    assert shop.done == ["charge"]


@pytest.mark.parametrize("limits", [{"checks": 1}])
@pytest.mark.parametrize("answer", [False, True, 17])
async def test_an_answer_that_is_not_the_steps_value_settles_nothing(pair, shop, answer):
    @step(check=lambda key: answer)
    async def charge(key: str) -> str:
        return shop.act("charge", key)

    offer(pair, charge)
    shop.faults["charge"] = [LostReply]
    assert reason((await pair.a.call("pay", ORDER)).result) == "outcome_unknown"
    assert shop.done == ["charge"]


@pytest.mark.parametrize("fault", [LostReply, TimeoutError])
async def test_the_check_of_a_step_that_returns_nothing_says_true_or_false(pair, shop, fault):
    class Mailer:
        def was_sent(self, to):
            return "send" in shop.done

        @step(check=was_sent)
        def send(self, to: str) -> None:
            shop.act("send")

    @pair.tool(once="order")
    async def mail(order: str, ctx: Context) -> str:
        return repr(await ctx.step("send", Mailer().send, order))

    shop.faults["send"] = [fault]
    assert (await pair.a.call("mail", ORDER)).text == "None"
    assert shop.done == ["send"]


@pytest.mark.parametrize("limits", [{"lease": 0.5}])
async def test_a_replica_that_hears_late_that_its_step_has_begun_does_not_run_it(pair, shop, monkeypatch):
    offer(pair, shop.step("charge", check=True))
    await pair.servers[1].operations.list()  # it started without a `once` tool, so only this sets its worker going
    async with pair.servers[0]._runtime() as runtime:
        store = runtime.store
    write, renew, thawed = store.write, store.renew, asyncio.Event()

    async def freezing_write(*writes):
        made = await write(*writes)
        if any(entry.type == "step_begun" for entry in writes[0].entries):
            await thawed.wait()
        return made

    async def frozen_renew(renewal):
        await thawed.wait()
        return await renew(renewal)

    monkeypatch.setattr(store, "write", freezing_write)
    monkeypatch.setattr(store, "renew", frozen_renew)
    monkeypatch.setattr(store, "due", lambda *_: asyncio.sleep(0, []))
    call = asyncio.create_task(pair.a.call("pay", ORDER))
    await reaches(pair, "done")
    thawed.set()
    await call
    assert shop.done == ["charge"]


async def two(first, second): ...


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"tries": 0}, "1 or more"),
        ({"tries": True}, "1 or more"),
        ({"check": "find"}, "the function itself"),
        ({"check": lambda: None}, r"check\(first, second\)"),
        ({"undo": two}, r"undo\(value, first, second\)"),
        ({"read_only": True, "tries": 2}, "leave its other options out"),
        ({"transaction": object()}, "sessionmaker"),
        ({"transaction": object(), "check": two}, "leave check= out"),
    ],
)
def test_a_misdeclared_step_is_refused_where_it_is_written(options, advice):
    async def charge(first, second): ...

    with pytest.raises(TypeError, match=f"Cannot declare the step 'charge'.*{advice}"):
        step(**options)(charge)


def test_misplaced_decorators_are_refused():
    with pytest.raises(TypeError, match="by keyword"):
        step(two)
    with pytest.raises(TypeError, match="write one that calls this"):
        step(tries=2)([].append)
    with pytest.raises(TypeError, match="all its options in one"):
        step(tries=2)(step(tries=3)(lambda: None))


async def test_an_undo_that_does_not_fit_this_call_stops_the_step_before_it_begins(pair, shop, caplog):
    @step(undo=lambda receipt: None)
    async def charge(key: str = "") -> str:
        return shop.act("charge")

    offer(pair, charge)
    assert (await pair.a.call("pay", ORDER)).result["isError"]
    assert "The undo, which gets the step's value first, of step 'charge' cannot be called" in caplog.text
    assert shop.done == []
    await reaches(pair, "failed")
