"""Steps: recorded, pinned, replayed, and in doubt when interrupted."""

import asyncio
import sys
from collections import Counter
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from nonstick import Context, Handle, ToolError
from nonstick._store.base import Store
from tests.harness.processes import eventually
from tests.harness.wire import NO, YES

from ..harness.replicas import Basket, agreed, questions, reason

ORDER = {"order": 1}


class Receipt(BaseModel):
    day: date
    amount: Decimal


async def test_steps_are_told_apart_by_name_and_occurrence(pair, provider):
    @pair.tool
    async def run(ctx: Context) -> str:
        receipts = []
        for name in ("a", "b", "a"):
            receipts.append(await ctx.step(name, provider.charge, ctx.key(name)))
            await ctx.confirm("Go on?")
        receipts += await asyncio.gather(*(ctx.step("a", provider.charge, n) for n in range(3)))
        await ctx.confirm("Finish?")
        return " ".join(sorted(receipts))

    assert (await agreed(pair.a, "run")).text == " ".join(f"receipt-{n}" for n in range(1, 7))
    assert len(provider.counts()) == len(provider.calls) == 6


async def test_a_value_has_one_type_on_the_first_run_and_on_replay(pair):
    seen = []

    def typed() -> Receipt:
        return Receipt(day=date(2026, 7, 28), amount=Decimal("1.10"))

    @pair.tool
    async def run(ctx: Context) -> bool:
        steps = [typed, lambda: (1, date(2026, 7, 28)), lambda: None, lambda: "é" * 100_000]
        seen.append([await ctx.step("step", function) for function in steps])
        return await ctx.confirm("Done?")

    await pair.b.call("run", **(await pair.a.call("run")).answered(YES))
    assert seen == [[typed(), [1, "2026-07-28"], None, "é" * 100_000]] * 2


async def test_a_replay_with_other_arguments_is_a_conflict(pair, provider):
    prices = [10, 1000]

    @pair.tool
    async def buy(ctx: Context) -> bool:
        await ctx.step("charge", provider.charge, what=prices.pop(0))
        return await ctx.confirm("Done?")

    assert reason((await agreed(pair.a, "buy")).result) == "idempotency_key_conflict"
    assert provider.calls == [10]


async def test_creating_and_editing_happen_once_however_many_rounds(pair, basket):
    made = []

    @pair.tool
    async def grow(basket: Handle[Basket], ctx: Context) -> str:
        for _ in range(2):
            made.append((await ctx.create(Basket())).id)
            async with basket.edit() as value:
                value.cents += [1] * 600
            await ctx.confirm("Go on?")
        return "grown"

    second = (await pair.a.call("grow", basket)).answered(YES)
    third = (await asyncio.gather(*(wire.call("grow", basket, **second) for wire in [pair.a, pair.b] * 3)))[0]
    assert (await pair.b.call("grow", basket, **third.answered(YES))).text == "grown"
    assert len(set(made)) == 2
    assert (await pair.a.call("total", basket)).text == "1210"


async def test_a_disconnect_cancels_a_call_only_until_its_first_step(pair, provider):
    ends = []

    @pair.tool
    async def buy(early: bool, ctx: Context) -> None:
        try:
            if early:
                await provider.charge("before any step")
            await ctx.step("charge", provider.charge, "charge")
            await ctx.step("ship", provider.charge, "ship")
            ends.append("finished")
        except asyncio.CancelledError:
            ends.append("cancelled")
            raise

    late = await provider.held(pair.a.call("buy", {"early": False}))
    early = await provider.held(pair.a.call("buy", {"early": True}))
    late.cancel()
    early.cancel()
    await eventually(lambda: ends)
    provider.gate.set()
    await eventually(lambda: len(ends) == 2)
    assert ends == ["cancelled", "finished"]
    assert provider.calls == ["charge", "before any step", "ship"]


async def test_a_body_without_steps_counts_as_one(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        await ctx.confirm("Pay?")
        return await provider.charge(order)

    (await provider.held(agreed(pair.a, "buy", ORDER))).cancel()
    retry = asyncio.create_task(pair.b.call("buy", ORDER))
    await pair.a.request("tools/list")
    provider.gate.set()
    assert (await retry).text == "receipt-1"
    provider.errors.append(OSError())
    for wire in (pair.a, pair.b):
        assert reason((await agreed(wire, "buy", {"order": 2})).result) == "outcome_unknown"
    assert provider.calls == [1, 2]


async def test_a_steps_tool_error_is_replayed_within_the_attempt_and_run_again_in_the_next(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        await ctx.step("reserve", provider.charge, "reserve")
        try:
            return await ctx.step("charge", provider.charge, ctx.key("charge"))
        except ToolError:
            await ctx.confirm("That failed. Seen?")
            raise

    async def decline(what) -> str:
        provider.calls.append(what)
        if len(provider.calls) == 2:
            raise ToolError("Card declined.")
        return "fine"

    provider.charge = decline
    assert (await agreed(pair.a, "buy", ORDER)).text == "Card declined."
    assert len(provider.calls) == 2
    assert (await agreed(pair.b, "buy", ORDER)).text == "fine"
    assert len(provider.counts()) == len(provider.calls) == 3


async def test_a_failure_that_led_to_a_finished_step_stands(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        try:
            receipt = await ctx.step("charge", provider.charge, "card")
        except ToolError:
            receipt = await ctx.step("charge", provider.charge, "bank")
        if not await ctx.confirm("Ship?"):
            raise ToolError("Not shipped.")
        return receipt

    provider.errors.append(ToolError("Card declined."))
    assert (await agreed(pair.a, "buy", ORDER, NO)).text == "Not shipped."
    assert (await agreed(pair.b, "buy", ORDER)).text == "receipt-2"
    assert provider.calls == ["card", "bank"]


async def test_of_steps_awaited_together_only_the_failed_one_runs_again(pair, provider):
    @pair.tool(once="order")
    async def send(order: int, ctx: Context) -> int:
        return len(await asyncio.gather(*(ctx.step("send", provider.charge, name) for name in "abc")))

    provider.errors.append(ToolError("Mailbox full."))
    assert (await pair.a.call("send", ORDER)).text == "Mailbox full."
    assert (await pair.b.call("send", ORDER)).text == "3"
    assert provider.counts() == {"a": 2, "b": 1, "c": 1}


async def test_doubt_cannot_be_caught_and_comes_before_any_question(pair, provider):
    asked = ["Pay?"]

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        await ctx.confirm(asked[-1])
        for _ in range(3):
            try:
                return await ctx.step("charge", provider.charge)
            except Exception:
                continue
        return "gave up"

    provider.errors.append(TimeoutError("card 4242"))
    first = await agreed(pair.a, "buy", ORDER)
    asked.append("Pay more?")
    second = await pair.b.call("buy", ORDER)
    assert reason(first.result) == reason(second.result) == "outcome_unknown"
    assert second.result["isError"] and "'charge'" in second.text and "4242" not in first.text
    assert len(provider.calls) == 1


async def test_with_retry_a_step_in_doubt_runs_again_under_its_key(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        await ctx.confirm("Pay?")
        return await ctx.step("charge", provider.charge, ctx.key("charge"), retry=True)

    # A refusal of the second try says nothing about the first, so it must not free a new key.
    provider.errors += [TimeoutError(), ToolError("Rate limited.")]
    assert "Repeating this same call is safe" in (await agreed(pair.a, "buy", ORDER)).text
    assert reason((await pair.b.call("buy", ORDER)).result) == "outcome_unknown"
    assert (await pair.a.call("buy", ORDER)).text == "receipt-3"
    assert len(provider.counts()) == 1


async def test_a_value_that_cannot_be_stored_is_doubt_not_a_second_run(pair, provider):
    async def charge():
        await provider.charge()
        return object()

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> None:
        await ctx.step("charge", charge)

    for wire in (pair.a, pair.b):
        assert reason((await wire.call("buy", ORDER)).result) == "outcome_unknown"
    assert len(provider.calls) == 1


async def leave():
    sys.exit(1)


@pytest.mark.parametrize("function", [lambda: next(iter([])), sys.exit, leave])
async def test_a_step_that_stops_or_exits_is_doubt_and_the_server_goes_on(pair, function):
    @pair.tool
    async def run(ctx: Context) -> None:
        await ctx.step("work", function)

    assert reason((await pair.a.call("run")).result) == "outcome_unknown"


async def test_a_bug_after_a_step_loses_nothing(pair, provider):
    divisors = [0, 1]

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge) * (1 // divisors.pop(0))

    assert "internal error" in (await pair.a.call("buy", ORDER)).text
    assert (await pair.b.call("buy", ORDER)).text == "receipt-1"


async def test_a_question_waits_for_the_steps_beside_it(pair, provider):
    @pair.tool
    async def buy(ctx: Context) -> str:
        return (await asyncio.gather(ctx.step("charge", provider.charge), asked(ctx)))[0]

    async def asked(ctx):
        await eventually(lambda: provider.calls)
        provider.gate.set()
        return await ctx.confirm("Sure?")

    first = await (await provider.held(pair.a.call("buy")))
    assert questions(first.result) == ["Sure?"]
    assert (await pair.b.call("buy", **first.answered(YES))).text == "receipt-1"


@pytest.mark.parametrize(
    ("misuse", "lesson"),
    [
        (lambda ctx: ctx.step("outer", lambda: ctx.confirm("Sure?")), "A step cannot ask a question"),
        (lambda ctx: ctx.step("outer", lambda: ctx.step("inner", int)), "A step cannot run another step"),
        (lambda ctx: ctx.step("charge", "receipt"), "the function itself"),
    ],
)
async def test_misuse_of_a_step_is_explained_in_the_log(pair, caplog, misuse, lesson):
    @pair.tool
    async def run(ctx: Context) -> None:
        await misuse(ctx)

    assert (await pair.a.call("run")).result["isError"]
    assert lesson in caplog.text


async def test_bytes_and_infinity_are_values_like_any_other(pair):
    seen = []

    def render() -> tuple[bytes, float]:
        return b"%PDF\xff\x00", float("inf")

    @pair.tool
    async def run(ctx: Context) -> bool:
        seen.append(await ctx.step("render", render))
        return await ctx.confirm("Done?")

    await agreed(pair.a, "run")
    assert seen == [render()] * 2


async def test_a_repeat_is_not_advised_when_it_cannot_reach_the_step_in_doubt(pair, provider):
    prices = [10, 1000]

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge, prices.pop(0), retry=True)

    provider.errors.append(TimeoutError())
    first, second = [await wire.call("buy", ORDER) for wire in (pair.a, pair.b)]
    assert reason(first.result) == reason(second.result) == "outcome_unknown"
    assert "Repeating" in first.text and "Repeating" not in second.text


@pytest.mark.parametrize("together", [False, True])
async def test_what_is_written_grows_no_faster_than_the_steps(pair, monkeypatch, together):
    sizes, write = [], Store.write

    async def measured(store, *writes):
        sizes.extend(len(entry.facts) + len(entry.value or b"") for each in writes for entry in each.entries)
        return await write(store, *writes)

    async def echo(n: int) -> int:
        return n

    @pair.tool
    async def run(count: int, ctx: Context) -> int:
        steps = (ctx.step("echo", echo, n) for n in range(count))
        return sum(await asyncio.gather(*steps) if together else [await step for step in steps])

    monkeypatch.setattr(Store, "write", measured)
    written = []
    for count in (30, 120):
        sizes.clear()
        assert (await pair.a.call("run", {"count": count})).text == str(sum(range(count)))
        written.append(sum(sizes))
    assert written[1] < 6 * written[0]


async def test_a_crash_after_any_write_would_leave_doubt_listed_and_unexpiring(pair, monkeypatch):
    checked, write = [], Store.write

    async def inspected(store, first, *others):
        made = await write(store, first, *others)
        entries = await store.history(first.id, 0, first.length)
        types = Counter(entry.type for entry in entries)
        begun = types["step_begun"] > types["step_finished"]
        checked.append(begun == (first.lapsed_status == "in_doubt") and (first.ttl is None or not begun))
        return made

    everyone = asyncio.Barrier(40)

    @pair.tool
    async def run(ctx: Context) -> int:
        return len(await asyncio.gather(*(ctx.step("wait", everyone.wait) for _ in range(everyone.parties))))

    monkeypatch.setattr(Store, "write", inspected)
    assert (await pair.a.call("run")).text == "40"
    assert len(checked) > 80 and all(checked)
