"""A repeat is the same call, though a deploy has changed the defaults that go into it."""

import itertools

import pytest
from pydantic import BaseModel, model_validator

from nonstick import Context
from tests.harness.replicas import reason
from tests.promises.outcomes import words

CALL = {"order": 7, "card": {"number": "4242"}}
days = itertools.count()


class Card(BaseModel):
    number: str


class CardWithHolder(Card):
    holder: str = ""


class Report(BaseModel):
    day: int | None = None

    @model_validator(mode="after")
    def today(self):
        self.day = next(days)
        return self


def editions(provider):
    async def before(order: int, card: Card, ctx: Context, note: str = "") -> str:
        return await ctx.step("charge", provider.charge)

    async def new_parameters(order: int, card: Card, ctx: Context, gift: bool = False, note: str = "") -> str:
        return await ctx.step("charge", provider.charge)

    async def new_default(order: int, card: Card, ctx: Context, note: str = "Thanks") -> str:
        return await ctx.step("charge", provider.charge)

    async def new_field(order: int, card: CardWithHolder, ctx: Context, note: str = "") -> str:
        return await ctx.step("charge", provider.charge)

    return {each.__name__: each for each in (before, new_parameters, new_default, new_field)}


def deploy(pair, provider, once, edition):
    handlers = editions(provider)
    pair.servers[0].tool(name="pay", once=once)(handlers["before"])
    pair.servers[1].tool(name="pay", once=once)(handlers[edition])


@pytest.mark.parametrize("once", [True, "order", "card"])
@pytest.mark.parametrize("edition", ["new_parameters", "new_default", "new_field"])
async def test_a_repeat_on_the_other_edition_gets_the_result(pair, provider, once, edition):
    deploy(pair, provider, once, edition)
    other = {"order": 8, "card": {"number": "5555"}}
    for receipt, call, replicas in (("receipt-1", CALL, (pair.a, pair.b)), ("receipt-2", other, (pair.b, pair.a))):
        for replica in replicas:
            assert words((await replica.call("pay", call)).result).startswith(receipt)
    assert len(provider.calls) == 2


async def test_a_value_for_the_new_parameter_makes_another_call(pair, provider):
    deploy(pair, provider, "order", "new_parameters")
    await pair.a.call("pay", CALL)
    assert reason((await pair.b.call("pay", CALL | {"gift": True})).result) == "idempotency_key_conflict"
    assert len(provider.calls) == 1


async def test_to_spell_out_a_default_is_still_the_same_call(pair, provider):
    deploy(pair, provider, True, "before")
    await pair.a.call("pay", CALL)
    assert words((await pair.b.call("pay", CALL | {"note": ""})).result).startswith("receipt-1")
    assert len(provider.calls) == 1


async def test_what_a_validator_fills_in_still_tells_calls_apart(pair, provider):
    @pair.servers[0].tool(once="report")
    async def send(report: Report, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge)

    for receipt in ("receipt-1", "receipt-2"):
        assert (await pair.a.call("send", {"report": {}})).text == receipt
