"""A yes on a page counts as one in a dialog does: from this caller, for these arguments and this question."""

import asyncio

import pytest
from pydantic import BaseModel

from nonstick import Context, Handle, OperationError, ToolError
from tests.harness.processes import eventually
from tests.harness.replicas import Basket, agreed, operation, questions, reason
from tests.harness.traffic import Traffic
from tests.harness.wire import NO, YES

from .visiting import User, at, link_of

ORDER = {"order": "17", "cents": 900}
ONCE_OR_NOT = pytest.mark.parametrize("options", [{"once": "order"}, {"once": True}, {}], ids=["named", "all", "none"])


@pytest.fixture
def pay(provider):
    async def pay(order: str, cents: int, ctx: Context) -> str:
        if not await ctx.confirm(f"Pay for order {order}?"):
            raise ToolError("Not confirmed.")
        return await ctx.step("charge", provider.charge, cents)

    return pay


@pytest.fixture
def checkout(pair, provider, basket):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> str:
        total = sum(basket.value.cents)
        if not await ctx.confirm(f"Pay {total}?"):
            raise ToolError("Not confirmed.")
        return await ctx.step("charge", provider.charge, total)


async def link_for(wire, tool="pay", arguments=ORDER):
    return link_of((await wire.call(tool, arguments)).result)


@ONCE_OR_NOT
async def test_a_yes_carries_the_call_out_and_a_repeat_gets_its_result(pair, provider, pay, alice, options):
    pair.tool(pay, **options)
    first = await pair.a.call("pay", ORDER)
    link = at(link_of(first.result), pair.urls[1])
    assert (await alice.open(link)).question == "Pay for order 17?"
    [waiting] = await pair.servers[0].operations.list(status="waiting")
    assert (waiting["id"], waiting["waiting_for"][0]["kind"]) == (operation(first.result), "confirmation")
    assert provider.calls == []
    assert (await alice.answer(link)).title == "You said yes"
    await eventually(lambda: provider.calls)
    assert (await pair.b.call("pay", ORDER)).text == "receipt-1"
    used = await alice.open(link)
    assert (used.title, used.question, provider.calls) == ("You said yes", None, [900])


async def test_a_result_is_given_though_the_store_fails_to_confirm_that(pair, provider, pay, alice, monkeypatch):
    """Without `once`, a repeat after "try again" would be a new call, if the write had landed."""
    pair.tool(pay)
    await alice.answer(await link_for(pair.a))
    await eventually(lambda: pair.servers[0].operations.list(status="done"))
    traffic = Traffic(monkeypatch)
    traffic.mishaps["collected"] = ["no reply"]
    assert (await pair.b.call("pay", ORDER)).text == "receipt-1"
    assert (provider.calls, traffic.mishaps) == ([900], {"collected": []})


@ONCE_OR_NOT
async def test_repeats_and_copies_share_one_link(pair, provider, pay, alice, options):
    pair.tool(pay, **options)
    links = await asyncio.gather(*(link_for(wire) for wire in (pair.a, pair.b) * 3))
    links += [await link_for(wire) for wire in (pair.a, pair.b)]
    assert len({at(link, pair.urls[0]) for link in links}) == 1
    operations = pair.servers[0].operations
    [waiting] = await operations.list(status="waiting")
    before = await operations.list(), await operations.show(waiting["id"])
    assert await link_for(pair.a) == at(links[0], pair.urls[0])
    assert (await operations.list(), await operations.show(waiting["id"])) == before
    await alice.answer(links[0])
    assert (await pair.b.call("pay", ORDER)).text == "receipt-1"


@ONCE_OR_NOT
async def test_clicks_on_two_replicas_amid_repeats_cause_one_effect(pair, provider, pay, alice, options):
    pair.tool(pay, **options)
    link = await link_for(pair.a)
    pages = [await alice.open(at(link, url)) for url in pair.urls]
    clicks = [alice.press(page, answer="yes") for page in pages * 2]
    repeat, *shown = await asyncio.gather(pair.b.call("pay", ORDER), *clicks)
    assert {page.title for page in shown} == {"You said yes"}
    if reason(repeat.result) == "pending":
        repeat = await pair.a.call("pay", ORDER)
    assert (repeat.text, provider.calls) == ("receipt-1", [900])


async def test_another_user_is_neither_shown_the_question_nor_heard(pair, provider, pay, alice):
    pair.tool(pay, once="order", owner="server")
    link, bob = await link_for(pair.a), User("bob")
    unknown = await User(None).send(link)
    assert (unknown.title, "order 17" in unknown.html) == ("Who is there?", False)
    refused = await bob.open(link)
    assert (refused.status, "order 17" in refused.html) == (403, False)
    assert (await bob.press(refused, answer="yes")).status == 403
    assert (await alice.open(link)).question == "Pay for order 17?"
    assert provider.calls == []


async def test_only_a_button_of_the_page_answers(pair, provider, pay, alice):
    pair.tool(pay, once="order")
    page = await alice.open(await link_for(pair.a))
    assert (await alice.send(page.url, {"answer": "yes"})).status == 403
    assert (await alice.press(page, answer="perhaps")).status == 400
    assert (await alice.send(f"{page.url}?answer=yes")).question == "Pay for order 17?"
    for wrong in (page.url[:-1], page.url.replace("/confirm/", "/confirm/x")):
        unknown = await alice.open(wrong)
        assert (unknown.status, "try again" in unknown.html) == (404, True)
    assert provider.calls == []


async def test_an_operator_cannot_answer_for_the_user(pair, provider, pay, alice):
    pair.tool(pay, once="order")
    result, operations = (await pair.a.call("pay", ORDER)).result, pair.servers[0].operations
    for stand_in in (operations.approve, operations.resume):
        with pytest.raises(OperationError):
            await stand_in(operation(result))
    page = await alice.open(link_of(result))
    await operations.abandon(operation(result))
    assert (await alice.press(page, answer="yes")).status == 410
    assert provider.calls == []


@ONCE_OR_NOT
async def test_after_a_no_a_later_call_asks_again(pair, provider, pay, alice, options):
    pair.tool(pay, **options)
    page = await alice.open(await link_for(pair.a))
    assert (await alice.press(page, answer="no")).title == "You said No"
    assert (await pair.b.call("pay", ORDER)).text == "Not confirmed."
    again = await link_for(pair.a)
    assert (await alice.press(page, answer="yes")).title == "You said No"
    assert (again != page.url, provider.calls) == (True, [])
    await alice.answer(again)
    assert (await pair.b.call("pay", ORDER)).text == "receipt-1"


@ONCE_OR_NOT
async def test_each_no_that_the_handler_returns_from_is_reported(pair, provider, alice, options):
    @pair.tool(**options)
    async def pay(order: str, cents: int, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge) if await ctx.confirm("Pay?") else "Not paid."

    for answer, expected in [("no", "Not paid."), ("no", "Not paid."), ("no", "Not paid."), ("yes", "receipt-1")]:
        await alice.answer(await link_for(pair.a), answer)
        assert (await pair.b.call("pay", ORDER)).text == expected


async def test_a_no_from_a_second_tab_stops_the_next_step(pair, provider, alice):
    @pair.tool(once="order")
    async def pay(order: str, cents: int, ctx: Context) -> str:
        if not await ctx.confirm("Pay?"):
            raise ToolError("Not confirmed.")
        await ctx.step("reserve", provider.charge, "reserve")
        return await ctx.step("charge", provider.charge, "charge")

    page = await alice.open(await link_for(pair.a))
    await (await provider.held(alice.press(page, answer="yes")))
    assert (await alice.press(page, answer="no")).title == "You said yes, and then No"
    provider.gate.set()
    assert "has since said No" in (await pair.b.call("pay", ORDER)).text
    assert provider.calls == ["reserve"]


async def test_a_dialog_and_a_link_overrule_each_other(pair, provider, pay, alice):
    pair.tool(pay, once="order")
    asking = pair.user("alice")
    dialog = await asking.call("pay", ORDER)
    page = await alice.open(await link_for(pair.a))
    assert (await asking.call("pay", ORDER, **dialog.answered(NO))).text == "Not confirmed."
    assert (await alice.press(page, answer="yes")).status == 410
    dialog = await asking.call("pay", ORDER)
    await alice.answer(await link_for(pair.a), "no")
    assert (await pair.b.call("pay", ORDER)).text == "Not confirmed."
    assert questions((await asking.call("pay", ORDER, **dialog.answered(YES))).result) == ["Pay for order 17?"]
    assert provider.calls == []


async def test_other_arguments_or_another_caller_end_a_link(pair, provider, pay, alice):
    pair.tool(pay, once="order", owner="server")
    page = await alice.open(await link_for(pair.a))
    dearer = await alice.open(await link_for(pair.a, arguments=ORDER | {"cents": 99999}))
    stale = await alice.press(page, answer="yes")
    assert (stale.status, stale.title, "try again" in stale.html) == (410, "This question is out of date", True)
    bobs = await link_for(pair.user("bob", capabilities={}), arguments=ORDER | {"cents": 99999})
    assert (await alice.press(dearer, answer="yes")).status == 410
    assert ((await alice.open(bobs)).status, provider.calls) == (403, [])


async def test_a_yes_to_an_old_total_charges_nothing(pair, provider, basket, checkout, alice):
    page = await alice.open(await link_for(pair.a, "checkout", basket))
    await pair.a.call("add", basket | {"cents": 990})
    await alice.press(page, answer="yes")

    async def changed():
        shown = await alice.open(page.url)
        return shown.title == "The question has changed" and shown

    new = (await eventually(changed)).next
    assert ((await alice.open(new)).question, provider.calls) == ("Pay 1000?", [])
    await pair.a.call("add", basket | {"cents": -990})
    link = await link_for(pair.a, "checkout", basket)  # the yes that was not used is not used now either
    assert ((await alice.open(new)).status, provider.calls) == (410, [])
    await alice.answer(link)
    assert ((await pair.b.call("checkout", basket)).text, provider.calls) == ("receipt-1", [10])


@ONCE_OR_NOT
@pytest.mark.parametrize("limits", [{"question_ttl": 1}])
async def test_a_link_expires(pair, provider, pay, alice, options):
    pair.tool(pay, **options)
    link = await link_for(pair.a)
    await eventually(lambda: pair.servers[0].operations.list(status="failed"))
    expired = await alice.open(link)
    assert (expired.status, expired.title, "try again" in expired.html) == (410, "This link has expired", True)
    assert await link_for(pair.a) != link
    signed_in = await User("bob").open(link)
    assert (signed_in.status, provider.calls) == (403, [])


@ONCE_OR_NOT
async def test_several_confirmations_follow_each_other(pair, provider, alice, options):
    @pair.tool(**options)
    async def pay(order: str, cents: int, ctx: Context) -> str:
        wrap, card = await asyncio.gather(ctx.confirm("Gift wrap it?"), ctx.confirm("Add a card?"))
        await ctx.step("reserve", provider.charge, "reserve")
        if not await ctx.confirm("Pay?"):
            raise ToolError("Not confirmed.")
        return f"{wrap} {card} {await ctx.step('charge', provider.charge, 'charge')}"

    answered = None
    for question, answer in [("Gift wrap it?", "no"), ("Add a card?", "yes"), ("Pay?", "yes")]:
        link = await link_for(pair.a)
        assert (await alice.open(link)).question == question
        assert answered is None or (await alice.open(answered)).next == link
        await alice.answer(answered := link, answer)
    assert (await pair.b.call("pay", ORDER)).text == "False True receipt-2"
    assert provider.calls == ["reserve", "charge"]


async def test_without_once_each_yes_is_one_effect(pair, provider, alice):
    @pair.tool
    async def pay(order: str, cents: int, ctx: Context) -> str:
        return await provider.charge() if await ctx.confirm("Pay?") else "Not paid."

    for receipt in ("receipt-1", "receipt-2"):
        await alice.answer(await link_for(pair.a))
        assert (await pair.b.call("pay", ORDER)).text == receipt
    provider.errors.append(TimeoutError())
    await alice.answer(await link_for(pair.a))
    assert [reason((await wire.call("pay", ORDER)).result) for wire in (pair.a, pair.b)] == ["outcome_unknown"] * 2
    assert len(provider.calls) == 3


async def test_without_once_a_repeat_gets_the_result_though_it_would_no_longer_ask(pair, alice):
    files = {"a.txt"}

    @pair.tool
    async def delete(name: str, ctx: Context) -> str:
        if name not in files or not await ctx.confirm(f"Delete {name}?"):
            raise ToolError("Not deleted.")
        files.remove(name)
        return "Deleted."

    await alice.answer(await link_for(pair.a, "delete", {"name": "a.txt"}))
    assert [(await pair.b.call("delete", {"name": "a.txt"})).text for _ in range(2)] == ["Deleted.", "Not deleted."]


async def test_without_once_a_repeat_that_fails_before_the_question_leaves_no_doubt(pair, provider):
    @pair.tool
    async def pay(order: str, cents: int, ctx: Context) -> bool:
        await provider.charge("look up the price")
        return await ctx.confirm("Pay?")

    await link_for(pair.a)
    provider.errors.append(TimeoutError())
    assert reason((await pair.b.call("pay", ORDER)).result) is None
    await link_for(pair.a)


async def test_a_declined_card_needs_a_new_yes(pair, provider, pay, alice):
    pair.tool(pay, once="order")
    provider.errors.append(ToolError("Declined."))
    await alice.answer(await link_for(pair.a))
    assert (await pair.b.call("pay", ORDER)).text == "Declined."
    await link_for(pair.a)
    assert provider.calls == [900]


async def test_a_yes_is_kept_for_the_repeat_if_no_worker_can_go_on(pair, provider, alice):
    @pair.tool
    async def pay(order: str, cents: int, ctx: Context) -> str:
        kind = ctx.request.header("content-type")
        return await ctx.step("charge", provider.charge, kind) if await ctx.confirm("Pay?") else "Not paid."

    await alice.answer(await link_for(pair.a))
    assert ((await pair.b.call("pay", ORDER)).text, provider.calls) == ("receipt-1", ["application/json"])
    await link_for(pair.a)


async def test_a_confirmation_may_follow_an_approval(pair, provider, alice):
    @pair.tool(once="order")
    async def pay(order: str, cents: int, ctx: Context) -> str:
        if not await ctx.approve("May she?", scope="orders.approve") or not await ctx.confirm("Pay?"):
            raise ToolError("Not paid.")
        await ctx.sleep(0.01)
        return await ctx.step("charge", provider.charge)

    operations, held = pair.servers[0].operations, asyncio.ensure_future(link_for(pair.a))
    [waiting] = await eventually(lambda: operations.list(status="waiting"))
    await operations.approve(waiting["id"])
    await alice.answer(await held)
    assert (await pair.b.call("pay", ORDER)).text == "receipt-1"


async def test_nothing_else_changes(pair, pay):
    class Address(BaseModel):
        city: str

    @pair.tool
    async def ship(ctx: Context) -> str:
        return repr(await ctx.ask("Where to?", Address))

    @pair.tool
    async def can_ask(ctx: Context) -> bool:
        return ctx.supports("elicitation")

    pair.tool(pay)
    assert (await agreed(pair.user("alice"), "pay", ORDER)).text == "receipt-1"
    assert (await pair.a.call("can_ask")).text == "false"
    assert reason((await pair.a.call("ship")).result) == "missing_capability"
    assert await pair.servers[0].operations.list(status="waiting") == []
