"""Handlers that look like the mistakes which the engine stops, and are right. No check may stop these."""

import asyncio
import itertools
import sqlite3
import time
from contextlib import closing, suppress

import pytest
from pydantic import BaseModel

from nonstick import Context, Handle, ToolError
from tests.harness.replicas import Basket
from tests.harness.wire import NO, YES

from .outcomes import ORDER, converse, ended, is_error, words
from .rows import KINDS, Invoices

PEOPLE = ["ann", "ben", "cat", "dan"]


async def agreed(pair, tool, arguments=ORDER, response=YES):
    """The text of a success, after rounds that alternate between the replicas."""
    result = await converse([pair.a, pair.b], tool, arguments, response)
    assert not is_error(result), words(result)
    return words(result)


# Steps in another order


async def test_branches_may_reach_their_named_steps_in_another_order(pair, provider):
    delays = itertools.cycle([(0, 0.1), (0.1, 0)])

    async def branch(ctx, name, delay):
        await asyncio.sleep(delay)
        return await ctx.step(name, provider.charge, name)

    @pair.tool(once="order")
    async def book(order: int, ctx: Context) -> str:
        flight, hotel = next(delays)
        receipts = await asyncio.gather(branch(ctx, "flight", flight), branch(ctx, "hotel", hotel))
        await ctx.confirm("Mail the receipts?")
        await ctx.step("mail", provider.charge, "mail")
        return " ".join(receipts)

    assert await agreed(pair, "book") == "receipt-1 receipt-2"
    assert provider.calls == ["flight", "hotel", "mail"]


async def test_a_branch_may_reach_a_new_step_before_another_reaches_its_finished_one(pair):
    delays = iter([(0, 0.1), (0.1, 0)])
    booked, errors = [], [ToolError("No seats.")]

    async def book_flight() -> None:
        if errors:
            raise errors.pop()
        booked.append("flight")

    async def hotel(ctx, delay):
        await asyncio.sleep(delay)
        await ctx.step("hotel", booked.append, "hotel")

    async def flight(ctx, delay):
        await asyncio.sleep(delay)
        await ctx.step("flight", book_flight)

    @pair.tool(once="order")
    async def book(order: int, ctx: Context) -> str:
        first, second = next(delays)
        await asyncio.gather(hotel(ctx, first), flight(ctx, second))
        return "Booked."

    assert (await pair.a.call("book", ORDER)).text == "No seats."
    assert (await pair.b.call("book", ORDER)).text == "Booked."
    assert booked == ["hotel", "flight"]


@pytest.mark.parametrize("closure", [False, True], ids=["argument", "closure"])
async def test_a_set_may_come_in_another_order_when_each_step_has_a_name(pair, closure):
    mailed, full = [], ["cat"]
    orders = iter([PEOPLE, PEOPLE[::-1]])  # each process has its own order for a set of strings

    async def send(person: str) -> None:
        if person in full:
            full.clear()
            raise ToolError("Mailbox full.")
        mailed.append(person)

    @pair.tool(once="order")
    async def mail_all(order: int, ctx: Context) -> str:
        for person in next(orders):
            if closure:
                await ctx.step(f"mail {person}", lambda: send(person))  # noqa: B023
            else:
                await ctx.step(f"mail {person}", send, person)
        return "Mailed all."

    assert (await pair.a.call("mail_all", ORDER)).text == "Mailbox full."
    assert (await pair.b.call("mail_all", ORDER)).text == "Mailed all."
    assert sorted(mailed) == PEOPLE


async def test_a_deploy_may_move_code_and_add_a_step_after_the_finished_ones(pair, provider):
    async def old(order: int, ctx: Context) -> str:
        await ctx.step("charge", provider.charge, "charge")
        await ctx.confirm("Ship?")
        return await ctx.step("ship", provider.charge, "ship")

    async def renamed_function(what):
        return await provider.charge(what)

    async def new(order: int, ctx: Context) -> str:
        await ctx.step("charge", renamed_function, "charge")
        await ctx.confirm("Ship?")
        await ctx.step("wrap", provider.charge, "wrap")
        return await ctx.step("ship", provider.charge, "ship")

    for server, handler in zip(pair.servers, (old, new), strict=True):
        server.tool(handler, name="buy", once="order")
    assert await agreed(pair, "buy") == "receipt-3"
    assert provider.calls == ["charge", "wrap", "ship"]


# Arguments that have no JSON form


class Mailer:
    """A service's client, whose attributes differ between connections and change with use."""

    def __init__(self, mailed):
        self.opened_at = time.time()
        self.requests = 0
        self._mailed = mailed

    async def send(self, person: str) -> None:
        self.requests += 1
        self._mailed.append(person)


async def send_with(mailer, person):
    await mailer.send(person)


@pytest.mark.parametrize("fresh", [True, False], ids=["one for each round", "one for the server"])
@pytest.mark.parametrize(
    "mail",
    [
        lambda ctx, mailer, person: ctx.step("mail", send_with, mailer, person),
        lambda ctx, mailer, person: ctx.step("mail", mailer.send, person),
        lambda ctx, mailer, person: ctx.step("mail", lambda: mailer.send(person)),
    ],
    ids=["argument", "method", "closure"],
)
async def test_the_steps_of_a_loop_may_share_a_client(pair, mail, fresh):
    mailed = []
    mailers = itertools.repeat(Mailer(mailed))
    if fresh:
        mailers = (Mailer(mailed) for _ in itertools.count())

    @pair.tool(once="order")
    async def mail_all(order: int, ctx: Context) -> str:
        mailer = next(mailers)
        for person in PEOPLE:
            await mail(ctx, mailer, person)
            await ctx.confirm(f"Mailed {person}. Go on?")
        return "Mailed all."

    assert await agreed(pair, "mail_all") == "Mailed all."
    assert mailed == PEOPLE


async def test_the_steps_of_a_loop_may_differ_in_nothing_but_the_state_of_their_client(pair):
    mailed = []

    @pair.tool(once="order")
    async def remind(order: int, ctx: Context) -> str:
        mailer = Mailer(mailed)
        for _ in range(3):
            await ctx.step("mail", send_with, mailer, "ann")
            await ctx.confirm("Go on?")
        return "Reminded."

    assert await agreed(pair, "remind") == "Reminded."
    assert mailed == ["ann"] * 3


async def test_the_steps_of_a_loop_may_share_a_connection(pair, tmp_path):
    async def insert(db: sqlite3.Connection, person: str) -> None:
        db.execute("INSERT INTO guests VALUES (?)", [person])

    def connect():
        return closing(sqlite3.connect(tmp_path / "guests.db", isolation_level=None))

    @pair.tool(once="order")
    async def invite(order: int, ctx: Context) -> str:
        with connect() as db:
            for person in PEOPLE:
                await ctx.step("insert", insert, db, person)
                await ctx.confirm(f"Invited {person}. Go on?")
        return "Invited all."

    with connect() as db:
        db.execute("CREATE TABLE guests (name TEXT)")
        assert await agreed(pair, "invite") == "Invited all."
        assert [name for (name,) in db.execute("SELECT name FROM guests")] == PEOPLE


@pytest.mark.parametrize("kind", KINDS)
async def test_a_loop_may_meet_the_same_rows_after_its_steps_have_updated_them(pair, kind):
    @pair.tool(once="order")
    async def pay_all(order: int, ctx: Context) -> str:
        for invoice in invoices.all():
            await ctx.step("pay", invoices.pay, invoice)
        return "Paid all."

    with closing(Invoices(kind, 5)) as invoices:
        invoices.refusals.append(3)
        assert (await pair.a.call("pay_all", ORDER)).text == "Refused."
        assert (await pair.b.call("pay_all", ORDER)).text == "Paid all."
    assert invoices.payments == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_loop_of_one_turn_may_meet_its_row_updated_and_have_a_new_client(pair, kind):
    numbers = itertools.count()

    class Client:
        def __init__(self):
            self.id = next(numbers)

    async def pay(client, invoice):
        await invoices.pay(invoice)

    @pair.tool(once="order")
    async def pay_all(order: int, ctx: Context) -> str:
        client = Client()
        for invoice in invoices.all():
            await ctx.step("pay", pay, client, invoice)
        await ctx.confirm("Seen?")
        return "Paid all."

    with closing(Invoices(kind, 1)) as invoices:
        assert await agreed(pair, "pay_all") == "Paid all."
    assert invoices.payments == [1]


async def test_a_single_step_may_capture_the_time(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        now = time.time()
        receipt = await ctx.step("charge", lambda: provider.charge(now))
        await ctx.confirm("Seen?")
        return receipt

    assert await agreed(pair, "buy") == "receipt-1"
    assert len(provider.calls) == 1


async def test_the_steps_of_a_loop_may_capture_a_list_that_grows(pair, provider):
    @pair.tool(once="order")
    async def mail_all(order: int, ctx: Context) -> str:
        log = []

        async def send(person: str) -> None:
            log.append(await provider.charge(person))

        for person in PEOPLE:
            await ctx.step("mail", send, person)
            await ctx.confirm(f"Mailed {person}. Go on?")
        return "Mailed all."

    assert await agreed(pair, "mail_all") == "Mailed all."
    assert provider.calls == PEOPLE


async def test_a_steps_function_may_take_its_arguments_through_a_wrapper(pair, provider):
    def with_currency(function):
        async def wrapper(cents):
            return await function(cents, "EUR")

        wrapper.__wrapped__ = function
        return wrapper

    @with_currency
    async def charge(cents: int, currency: str) -> str:
        return await provider.charge((cents, currency))

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        return await ctx.step("charge", charge, 10)

    assert await agreed(pair, "buy") == "receipt-1"
    assert provider.calls == [(10, "EUR")]


# Keys


async def test_two_functions_may_share_a_key(pair, provider):
    async def charge(cents: int, key: str) -> str:
        return await provider.charge(("charge", key))

    async def book(account: str, key: str) -> str:
        return await provider.charge(("book", key))

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        key = ctx.key("charge")
        await ctx.step("charge", charge, 10, key)
        await ctx.confirm("Book it?")
        return await ctx.step("book", book, "sales", key)

    assert await agreed(pair, "buy") == "receipt-2"
    assert len({key for _, key in provider.calls}) == 1


async def test_a_loop_gets_a_key_for_each_step_with_one_name_or_with_many(pair, provider):
    @pair.tool(once="order")
    async def payroll(order: int, ctx: Context) -> str:
        for who in PEOPLE:
            await ctx.step("pay", provider.charge, ctx.key("pay"))
            await ctx.step(f"tell {who}", provider.charge, ctx.key(f"tell {who}"))
            await ctx.step(f"file {who}", provider.charge, f"{ctx.key('file')}-{who}")
        return "Paid all."

    assert await agreed(pair, "payroll") == "Paid all."
    assert len(provider.counts()) == len(provider.calls) == 12


async def test_a_step_that_was_refused_may_be_tried_again_with_the_same_key(pair, provider):
    async def charge(card: str, key: str) -> str:
        return await provider.charge(card)

    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        key = ctx.key("charge")
        for card in ("first", "second"):
            with suppress(ToolError):
                return await ctx.step("charge", charge, card, key)
        raise ToolError("No card was accepted.")

    provider.errors.append(ToolError("Card declined."))
    assert await agreed(pair, "buy") == "receipt-2"
    assert provider.calls == ["first", "second"]


# Steps that are not awaited at once


@pytest.mark.usefixtures("unawaited_steps")
async def test_a_step_may_be_started_in_a_task_and_awaited_later(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        charging = asyncio.create_task(ctx.step("charge", provider.charge, "charge"))
        shipping = ctx.step("ship", provider.charge, "ship")
        await charging
        await ctx.confirm("Ship?")
        return await shipping

    assert await agreed(pair, "buy") == "receipt-2"
    assert provider.calls == ["charge", "ship"]


async def test_a_timeout_around_a_step_that_does_not_expire_is_harmless(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        await asyncio.wait_for(ctx.step("charge", provider.charge, "charge"), 60)
        await ctx.confirm("Ship?")
        return await ctx.step("ship", provider.charge, "ship")

    assert await agreed(pair, "buy") == "receipt-2"
    assert provider.calls == ["charge", "ship"]


# Answers


@pytest.mark.parametrize("again", [YES, NO], ids=["yes", "no"])
@pytest.mark.parametrize("form", ["argument", "branch", "body"])
async def test_a_no_to_an_optional_question_and_then_a_charge_is_one_charge(pair, provider, form, again):
    async def without_steps(order: int, ctx: Context) -> str:
        return await provider.charge(await ctx.confirm("Gift wrap it?"))

    async def with_steps(order: int, ctx: Context) -> str:
        wrapped = await ctx.confirm("Gift wrap it?")
        if form == "argument":
            return await ctx.step("charge", provider.charge, wrapped)
        if wrapped:
            return await ctx.step("charge with wrapping", provider.charge, True)
        return await ctx.step("charge", provider.charge, False)

    pair.tool(once="order", name="buy")(without_steps if form == "body" else with_steps)
    assert await agreed(pair, "buy", response=NO) == "receipt-1"
    for _ in range(2):
        repeat = await converse([pair.b, pair.a], "buy", ORDER, again)
        assert provider.calls == [False]
        assert words(repeat) == "receipt-1" or is_error(repeat)


async def test_a_no_to_one_question_does_not_void_the_yes_to_another(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        if not await ctx.confirm("Pay?"):
            raise ToolError("Not confirmed.")
        receipt = await ctx.step("charge", provider.charge, "charge")
        if await ctx.confirm("Join the newsletter?"):
            await ctx.step("join", provider.charge, "join")
        await ctx.step("ship", provider.charge, "ship")
        return receipt

    second = await pair.b.call("buy", ORDER, **(await pair.a.call("buy", ORDER)).answered(YES))
    assert (await pair.a.call("buy", ORDER, **second.answered(NO))).text == "receipt-1"
    assert (await pair.b.call("buy", ORDER)).text == "receipt-1"
    assert provider.calls == ["charge", "ship"]


async def test_a_yes_before_a_finished_step_is_not_asked_again_of_the_same_caller(pair, provider):
    @pair.tool(once="order")
    async def buy(order: int, ctx: Context) -> str:
        await ctx.confirm("Pay?")
        await ctx.step("reserve", lambda: None)
        return await ctx.step("charge", provider.charge)

    provider.errors.append(ToolError("Card declined."))
    assert "Card declined." in words(await converse([pair.a, pair.b], "buy", ORDER, YES))
    assert (await pair.a.call("buy", ORDER)).text == "receipt-2"


# Handles


class Log(BaseModel):
    times: list[float] = []


@pytest.mark.parametrize("declines", [0, 1])
async def test_an_edit_that_writes_the_time_counts_once(pair, provider, declines):
    pair.handle(ttl=3600)(Log)

    @pair.tool
    async def create(ctx: Context) -> str:
        return (await ctx.create(Log())).id

    @pair.tool
    async def count(log: Handle[Log]) -> int:
        return len(log.value.times)

    @pair.tool(once="log")
    async def buy(log: Handle[Log], ctx: Context) -> str:
        async with log.edit() as value:
            value.times.append(time.time())
        await ctx.confirm("Pay?")
        return await ctx.step("charge", provider.charge)

    log = {"log": (await pair.a.call("create")).text}
    for _ in range(declines):
        provider.errors.append(ToolError("Card declined."))
        assert is_error(await converse([pair.a, pair.b], "buy", log, YES))
    assert await agreed(pair, "buy", log) == f"receipt-{declines + 1}"
    assert (await pair.b.call("count", log)).text == "1"


async def test_an_edit_may_remove_a_key_of_a_dict(pair):
    @pair.handle(ttl=3600)
    class Cart(BaseModel):
        counts: dict[str, int] = {}

    @pair.tool
    async def create(ctx: Context) -> str:
        return (await ctx.create(Cart(counts={"pan": 1, "lid": 2}))).id

    @pair.tool
    async def remove(cart: Handle[Cart], item: str) -> None:
        async with cart.edit() as value:
            del value.counts[item]

    @pair.tool
    async def items(cart: Handle[Cart]) -> str:
        return " ".join(cart.value.counts)

    cart = {"cart": (await pair.a.call("create")).text}
    await pair.b.call("remove", cart | {"item": "pan"})
    assert (await pair.a.call("items", cart)).text == "lid"


@pytest.mark.parametrize("wire", ["a", "task_a"], ids=["call", "task"])
async def test_a_wrong_id_before_the_first_step_can_be_corrected(pair, basket, provider, wire):
    @pair.tool(once="order", task=True)
    async def checkout(order: int, basket: str, ctx: Context) -> str:
        loaded = await ctx.load(Basket, basket)
        return await ctx.step("charge", provider.charge, sum(loaded.value.cents))

    mistake = await ended(getattr(pair, wire), "checkout", ORDER | {"basket": "basket_0"})
    assert "No such Basket" in words(mistake)
    assert (await pair.b.call("checkout", ORDER | basket)).text == "receipt-1"
    assert provider.calls == [10]


@pytest.mark.parametrize("limits", [{"handle_bytes": 200}])
async def test_a_full_handle_between_two_steps_can_be_tried_again(pair, basket, provider):
    sizes = [1000, 1]

    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> str:
        await ctx.step("charge", provider.charge, "charge")
        async with basket.edit() as value:
            value.cents += [1] * sizes.pop(0)
        return await ctx.step("ship", provider.charge, "ship")

    assert is_error((await pair.a.call("checkout", basket)).result)
    assert (await pair.b.call("checkout", basket)).text == "receipt-2"
    assert provider.calls == ["charge", "ship"]


@pytest.mark.parametrize("in_a_step", [True, False], ids=["step", "body"])
async def test_the_authors_own_error_frees_another_try(pair, provider, in_a_step):
    @pair.tool(once="order")
    async def buy(order: int, card: str, ctx: Context) -> str:
        if in_a_step:
            return await ctx.step("charge", provider.charge, card)
        return await provider.charge(card)

    provider.errors.append(ToolError("Card declined."))
    assert words((await pair.a.call("buy", ORDER | {"card": "old"})).result) == "Card declined."
    assert (await pair.b.call("buy", ORDER | {"card": "new"})).text == "receipt-2"
    assert provider.calls == ["old", "new"]
