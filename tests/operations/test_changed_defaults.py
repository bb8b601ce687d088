"""A repeat is the same call, though a deploy has changed the defaults that go into it."""

import itertools
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, NamedTuple

import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field, RootModel, model_validator
from typing_extensions import TypedDict

from nonstick import Context, ToolError
from nonstick._operations import identity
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


async def test_an_alias_does_not_make_all_orders_one(pair, provider):
    async def before(order: Annotated[int, Field(alias="orderId")], ctx: Context) -> str:
        return await ctx.step("charge", provider.charge)

    async def after(order: Annotated[int, Field(alias="orderId")], ctx: Context, gift: bool = False) -> str:
        return await ctx.step("charge", provider.charge)

    pair.servers[0].tool(name="pay", once="order")(before)
    pair.servers[1].tool(name="pay", once="order")(after)
    assert (await pair.a.call("pay", {"orderId": 7})).text == "receipt-1"
    assert (await pair.b.call("pay", {"orderId": 8})).text == "receipt-2"
    assert words((await pair.b.call("pay", {"orderId": 7})).result) == "receipt-1"


async def test_an_id_that_is_sent_under_an_alias_is_not_one_made_anew(pair, provider):
    @pair.servers[0].tool(once="ref")
    async def pay(ctx: Context, ref: str = Field(alias="requestId", default_factory=lambda: str(next(days)))) -> str:
        return await ctx.step("charge", provider.charge)

    for ref, receipt in (("a", "receipt-1"), ("b", "receipt-2"), ("a", "receipt-1")):
        assert words((await pair.a.call("pay", {"requestId": ref})).result) == receipt


async def test_what_a_validator_fills_in_tells_calls_apart_across_a_deploy(pair, provider):
    async def before(report: Report, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge)

    async def after(report: Report, ctx: Context, gift: bool = False) -> str:
        return await ctx.step("charge", provider.charge)

    pair.servers[0].tool(name="send", once="report")(before)
    pair.servers[1].tool(name="send", once="report")(after)
    assert (await pair.a.call("send", {"report": {}})).text == "receipt-1"
    assert (await pair.b.call("send", {"report": {}})).text == "receipt-2"


async def test_what_a_validator_fills_in_makes_other_arguments(pair, provider):
    @pair.servers[0].tool(once="order")
    async def send(order: int, report: Report, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge)

    await pair.a.call("send", {"order": 7, "report": {}})
    assert reason((await pair.a.call("send", {"order": 7, "report": {}})).result) == "idempotency_key_conflict"


@dataclass
class Line:
    number: str


@dataclass
class LineWithTags(Line):
    tags: list[str] = field(default_factory=list)
    sizes: list[str] = field(default_factory=lambda: ["small"])


class Point(NamedTuple):
    x: int


class PointWithHeight(NamedTuple):
    x: int
    height: int = 0


class Entry(TypedDict):
    number: str


class EntryWithNote(Entry):
    note: Annotated[str, Field(default="")]


class CardWithFee(Card, validate_default=True):
    fee: Decimal = 0


class FrozenCard(Card, frozen=True):
    pass


class FrozenCardWithHolder(FrozenCard, frozen=True):
    holder: str = ""


@pytest.mark.parametrize(
    ("old", "new", "sent"),
    [
        (RootModel[list[Card]], RootModel[list[CardWithHolder]], [{"number": "1"}]),
        (dict[int, Card], dict[int, CardWithHolder], {"1": {"number": "1"}}),
        (set[FrozenCard], set[FrozenCardWithHolder], [{"number": "2"}, {"number": "1"}]),
        (Card, CardWithHolder, {"number": "1", "holder": "ignored at first"}),
        (Line, LineWithTags, {"number": "1"}),
        (Point, PointWithHeight, [1]),
        (Entry, EntryWithNote, {"number": "1"}),
        (Card, CardWithFee, {"number": "1"}),
    ],
    ids=["root model", "mapping", "set", "extra", "dataclass", "named tuple", "typed dict", "validated default"],
)
async def test_a_new_field_may_be_in_any_kind_of_value(pair, provider, old, new, sent):
    for server, kind in zip(pair.servers, (old, new), strict=True):

        @server.tool(once=True)
        async def pay(what: Annotated[kind, Field(alias="What")], ctx: Context) -> str:
            return await ctx.step("charge", provider.charge)

    for replica in (pair.a, pair.b):
        assert words((await replica.call("pay", {"What": sent})).result).startswith("receipt-1")


@dataclass
class Mail:
    to: str
    subject: str = ""
    id: int = field(default_factory=lambda: next(days))


@pydantic.dataclasses.dataclass
class CheckedMail:
    to: str
    subject: str = ""
    id: int = Field(default_factory=lambda: next(days))


class MailTuple(NamedTuple):
    to: str
    subject: str = ""
    id: int = Field(default_factory=lambda: next(days))


class MailEntry(TypedDict):
    to: str
    subject: Annotated[str, Field(default="")]
    id: Annotated[int, Field(default_factory=lambda: next(days))]


@pytest.mark.parametrize("once", [True, "mails"])
@pytest.mark.parametrize("kind", [Mail, CheckedMail, MailTuple, MailEntry])
async def test_what_a_factory_makes_in_any_kind_of_value_identifies_nothing(pair, provider, kind, once):
    @pair.servers[0].tool(once=once)
    async def send(mails: list[kind], ctx: Context) -> str:
        return await ctx.step("charge", provider.charge)

    for mail, receipt in (
        ({"to": "a"}, "receipt-1"),
        ({"to": "a"}, "receipt-1"),
        ({"to": "a", "subject": ""}, "receipt-1"),
        ({"to": "a", "id": -1}, "receipt-2"),
        ({"to": "a", "id": -2}, "receipt-3"),
        ({"to": "b"}, "receipt-4"),
    ):
        assert words((await pair.a.call("send", {"mails": [mail]})).result).startswith(receipt)


async def test_an_id_under_a_generated_alias_is_not_taken_for_one_that_a_factory_made(pair, provider):
    @pydantic.dataclasses.dataclass(config={"alias_generator": str.upper})
    class Order:
        id: int = field(default_factory=lambda: next(days))

    @pair.servers[0].tool(once=True)
    async def pay(order: Order, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge)

    for id, receipt in ((1, "receipt-1"), (2, "receipt-2"), (1, "receipt-1")):
        assert words((await pair.a.call("pay", {"order": {"ID": id}})).result).startswith(receipt)


async def test_what_a_validator_adds_to_a_dict_is_no_default(pair, provider):
    stamped = Annotated[dict[str, int], AfterValidator(lambda job: job | {"day": next(days)})]
    for copies, server in enumerate(pair.servers):

        @server.tool(once="job")
        async def run(job: stamped, ctx: Context, copies: int = copies) -> str:
            return await ctx.step("charge", provider.charge)

    assert (await pair.a.call("run", {"job": {"number": 1}})).text == "receipt-1"
    assert (await pair.b.call("run", {"job": {"number": 1}})).text == "receipt-2"


@pytest.fixture
def paid(pair):
    """The currencies that were charged. The default is USD on one replica and EUR on the other; the first try fails."""
    tries, paid = itertools.count(), []
    for default, server in zip(("USD", "EUR"), pair.servers, strict=True):

        @server.tool(once=True)
        async def pay(cents: int, currency: str = default) -> str:
            if next(tries) == 0:
                raise ToolError("Declined.")
            paid.append(currency)
            return currency

    return paid


async def test_a_call_that_failed_before_a_deploy_does_not_lend_its_defaults(pair, paid):
    assert (await pair.a.call("pay", {"cents": 2})).text == "Declined."
    assert (await pair.b.call("pay", {"cents": 2})).text == "EUR"
    assert words((await pair.a.call("pay", {"cents": 2})).result).startswith("EUR")
    assert words((await pair.b.call("pay", {"cents": 2, "currency": "EUR"})).result).startswith("EUR")
    assert (await pair.b.call("pay", {"cents": 2, "currency": "USD"})).text == "USD"
    assert paid == ["EUR", "USD"]


async def test_a_second_attempt_is_known_after_a_deploy_by_what_it_sent(pair, paid):
    assert (await pair.a.call("pay", {"cents": 3, "currency": "USD"})).text == "Declined."
    assert (await pair.a.call("pay", {"cents": 3})).text == "USD"
    assert words((await pair.b.call("pay", {"cents": 3})).result).startswith("USD")
    assert paid == ["USD"]


@pytest.fixture
def brief(monkeypatch):
    """Within this, a call without a key is forgotten as soon as it is done."""

    @contextmanager
    def forgetting():
        with monkeypatch.context() as patch:
            patch.setattr(identity, "_WITHOUT_KEY", 0)
            yield

    return forgetting


async def test_a_forgotten_call_does_not_hide_a_later_one(pair, provider, brief):
    deploy(pair, provider, True, "new_default")
    with brief():
        for receipt in ("receipt-1", "receipt-2"):
            assert (await pair.a.call("pay", CALL)).text == receipt
    for replica in (pair.b, pair.a):
        assert words((await replica.call("pay", CALL)).result).startswith("receipt-3")


async def test_a_forgotten_call_does_not_lead_to_one_that_spelled_out_the_old_default(pair, provider, brief):
    deploy(pair, provider, True, "new_default")
    with brief():
        await pair.a.call("pay", CALL)
    assert (await pair.a.call("pay", CALL | {"note": ""})).text == "receipt-2"
    assert (await pair.b.call("pay", CALL)).text == "receipt-3"
