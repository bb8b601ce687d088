"""Edits across attempts, and across releases."""

import pytest
from pydantic import BaseModel

from nonstick import Context, Handle, ToolError
from tests.harness.replicas import Basket
from tests.harness.wire import NO, YES

from .outcomes import converse, is_error, ways, words


class Show(BaseModel):
    seats: int = 1


async def test_after_an_edit_and_a_declined_card_another_card_pays(pair, basket, provider):
    @pair.tool(once="basket")
    async def checkout(basket: Handle[Basket], card: str, ctx: Context) -> str:
        async with basket.edit() as value:
            value.cents.append(5)
        return await ctx.step("charge", provider.charge, (card, sum(value.cents)))

    provider.errors.append(ToolError("Card declined."))
    assert (await pair.a.call("checkout", basket | {"card": "old"})).text == "Card declined."
    assert (await pair.b.call("checkout", basket | {"card": "new"})).text == "receipt-2"
    assert provider.calls == [("old", 15), ("new", 15)]
    assert (await pair.a.call("total", basket)).text == "15"


async def theatre(pair, provider, refusal, gives_back=True):
    """The arguments that name a show with one seat, which `book` takes before it asks."""
    pair.handle(ttl=3600, owner="server")(Show)

    @pair.tool
    async def create(ctx: Context) -> str:
        return (await ctx.create(Show())).id

    @pair.tool
    async def seats(show: Handle[Show]) -> int:
        return show.value.seats

    @pair.tool(once="guest")
    async def book(guest: str, show: Handle[Show], ctx: Context) -> str:
        async with show.edit() as value:
            if not value.seats:
                raise ToolError("Sold out.")
            value.seats -= 1
        if await ctx.confirm("Book it?"):
            return await ctx.step("ticket", provider.charge, guest)
        if gives_back:
            async with show.edit() as value:
                value.seats += 1
        if refusal == "raised":
            raise ToolError("Not booked.")
        return "Not booked."

    return {"show": (await pair.a.call("create")).text}


async def book(pair, show, guest, response):
    return await converse(ways(pair, guest), "book", show | {"guest": guest}, response)


@pytest.mark.parametrize("refusal", ["raised", "returned"])
async def test_a_seat_that_was_given_back_and_sold_is_not_sold_again(pair, provider, refusal):
    show = await theatre(pair, provider, refusal)
    assert words(await book(pair, show, "alice", NO)) == "Not booked."
    assert words(await book(pair, show, "bob", YES)) == "receipt-1"
    late = await book(pair, show, "alice", YES)
    assert provider.calls == ["bob"]
    assert is_error(late) and "Sold out." in words(late)
    assert (await pair.b.call("seats", show)).text == "0"


@pytest.mark.parametrize("refusal", ["raised", "returned"])
@pytest.mark.parametrize("gives_back", [True, False], ids=["given back", "kept"])
async def test_a_seat_is_taken_once_by_a_guest_who_says_no_twice_and_then_yes(pair, provider, refusal, gives_back):
    show = await theatre(pair, provider, refusal, gives_back)
    for _ in range(2):
        assert words(await book(pair, show, "alice", NO)) == "Not booked."
        assert (await pair.b.call("seats", show)).text == str(int(gives_back))
    assert words(await book(pair, show, "alice", YES)) == "receipt-1"
    assert (await pair.b.call("seats", show)).text == "0"


class OldAddress(BaseModel):
    street: str = ""


class OldOrder(BaseModel):
    items: list[str] = []
    address: OldAddress = OldAddress()


class NewAddress(OldAddress):
    floor: int = 0


class NewOrder(BaseModel):
    items: list[str] = []
    address: NewAddress = NewAddress()
    coupon: str = ""


@pytest.mark.parametrize("fields", [{"coupon": "SPRING"}, {"address": NewAddress(floor=3)}], ids=["top", "nested"])
async def test_an_old_replicas_edit_keeps_a_field_that_it_does_not_know(pair, fields):
    old, new = pair.servers
    old.handle(ttl=3600, name="Order")(OldOrder)
    new.handle(ttl=3600, name="Order")(NewOrder)

    @new.tool
    async def create(ctx: Context) -> str:
        return (await ctx.create(NewOrder(**fields))).id

    @new.tool
    async def read(order: Handle[NewOrder]) -> NewOrder:
        return order.value

    @old.tool
    async def add(order: Handle[OldOrder]) -> None:
        async with order.edit() as value:
            value.items.append("pan")

    order = {"order": (await pair.b.call("create")).text}
    await pair.a.call("add", order)
    stored = (await pair.b.call("read", order)).result["structuredContent"]
    assert stored == NewOrder(items=["pan"], **fields).model_dump()
