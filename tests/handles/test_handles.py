"""Handles: typed, owned, expiring, and edited by one call at a time."""

import asyncio
import re
import sqlite3
from dataclasses import make_dataclass
from typing import NamedTuple, NewType

import pytest
from pydantic import BaseModel, SecretStr, create_model
from typing_extensions import TypeAliasType, TypedDict

from nonstick import Context, Handle, Server, ToolError
from tests.harness.processes import eventually
from tests.harness.replicas import Basket, agreed, hosted, new_server
from tests.harness.wire import Wire


class Note(BaseModel):
    text: str = ""


def notes(pair, **options):
    pair.handle(**{"ttl": 3600} | options)(Note)

    @pair.tool
    async def write(ctx: Context, text: str = "hello") -> str:
        return (await ctx.create(Note(text=text))).id

    @pair.tool
    async def read(note: Handle[Note]) -> str:
        return note.value.text

    @pair.tool
    async def close(note: Handle[Note], fail: bool = False) -> None:
        await note.close()
        if fail:
            raise ToolError("Changed my mind.")


async def test_a_handle_is_short_and_typed(pair, basket):
    notes(pair)
    assert re.fullmatch("basket_[0-9A-Za-z]{22}", basket["basket"])
    assert "No such Note" in (await pair.b.call("read", {"note": basket["basket"]})).text


async def test_handles_are_loaded_at_any_depth(pair, basket):
    @pair.tool
    async def both(baskets: list[Handle[Basket]], extra: Handle[Basket] | None = None) -> int:
        return sum(sum(each.value.cents) for each in [*baskets, *filter(None, [extra])])

    id = basket["basket"]
    assert (await pair.b.call("both", {"baskets": [id, id], "extra": id})).text == "30"
    assert "No such Basket" in (await pair.b.call("both", {"baskets": [id, "basket_0"]})).text


@pytest.mark.parametrize("sealed", [False, True])
@pytest.mark.parametrize(("owner", "readers"), [("caller", 1), ("claim:team", 2), ("server", 4)])
async def test_an_owner_is_a_caller_a_tenant_or_the_server(pair, owner, readers, sealed):
    notes(pair, owner=owner, sealed=sealed)
    note = {"note": (await pair.a.call("write")).text}
    texts = [(await pair.user(name).call("read", note)).text for name in ("alice", "bob", "carol", "teamless")]
    assert [text == "hello" for text in texts] == [n < readers for n in range(4)]


async def test_those_who_share_a_handle_share_the_operation_that_it_names(pair, provider):
    notes(pair, owner="claim:team")

    @pair.tool(once="note")
    async def send(note: Handle[Note]) -> str:
        return await provider.charge()

    note = {"note": (await pair.a.call("write")).text}
    assert (await pair.a.call("send", note)).text == (await pair.user("bob").call("send", note)).text == "receipt-1"
    assert "No such Note" in (await pair.user("carol").call("send", note)).text


async def test_an_edit_commits_only_on_a_clean_exit(pair, basket, provider):
    @pair.tool
    async def spoil(basket: Handle[Basket], how: str, ctx: Context) -> None:
        basket.value.cents.append(500)
        async with basket.edit() as value:
            value.cents.append(1000)
            if how == "ask":
                await ctx.confirm("Sure?")
            elif how == "wait":
                await provider.charge()
            else:
                raise ToolError("No.")

    await pair.a.call("spoil", basket | {"how": "raise"})
    await pair.a.call("spoil", basket | {"how": "ask"})
    (await provider.held(pair.a.call("spoil", basket | {"how": "wait"}))).cancel()
    assert (await pair.b.call("add", basket | {"cents": 1})).text == "11"
    await agreed(pair.a, "spoil", basket | {"how": "ask"})
    assert (await pair.b.call("total", basket)).text == "1011"


@pytest.mark.parametrize("limits", [{"wait": 0.2}])
async def test_an_edit_holds_up_other_edits_but_not_reads(pair, basket, provider):
    @pair.tool
    async def slow(basket: Handle[Basket]) -> None:
        async with basket.edit() as value:
            value.cents.append(1)
            await provider.charge()

    editing = await provider.held(pair.a.call("slow", basket))
    for wire in (pair.a, pair.b):
        refused = (await wire.call("add", basket | {"cents": 100})).text
        assert "held by another edit" in refused and "Limits(wait=)" in refused
        assert (await wire.call("total", basket)).text == "10"
    provider.gate.set()
    await editing
    assert (await pair.b.call("total", basket)).text == "11"


@pytest.mark.parametrize("limits", [{"handles": 3}])
async def test_each_owner_has_a_cap_which_closing_frees(pair):
    notes(pair)
    texts = [each.text for each in await asyncio.gather(*(wire.call("write") for wire in [pair.a, pair.b] * 4))]
    made = [text for text in texts if text.startswith("note_")]
    assert len(made) == 3 and sum("3 live Note handles" in text for text in texts) == 5
    assert (await pair.user("bob").call("write")).text.startswith("note_")
    await pair.a.call("close", {"note": made[0], "fail": True})
    assert (await pair.b.call("read", {"note": made[0]})).text == "hello"
    await pair.a.call("close", {"note": made[0]})
    assert "No such Note" in (await pair.b.call("read", {"note": made[0]})).text
    assert (await pair.b.call("write")).text.startswith("note_")


@pytest.mark.parametrize("limits", [{"handle_bytes": 30}])
async def test_a_value_has_a_cap_in_bytes(pair, basket):
    notes(pair)
    assert "limit of 30 bytes" in (await pair.a.call("write", {"text": "é" * 10})).text
    assert "limit of 30 bytes" in (await pair.a.call("add", basket | {"cents": 10**17})).text
    assert (await pair.b.call("add", basket | {"cents": 1})).text == "11"


async def test_a_value_stored_before_its_model_grew_still_loads(pair, basket):
    server = new_server(pair.servers[0].name, pair.store)

    @server.handle(ttl=60, name="Basket")
    class Cart(BaseModel):
        cents: list[int]
        coupon: str | None = None

    @server.tool
    async def show(basket: Handle[Cart]) -> str:
        return str(basket.value)

    async with hosted(server) as url:
        assert (await Wire(url, "alice").call("show", basket)).text == "cents=[10] coupon=None"


async def test_a_sealed_handle_needs_no_store_and_is_small_immutable_and_expiring(tmp_path, caplog):
    server = new_server("notes", f"sqlite:///{tmp_path}/store.db", keys="k" * 32)
    notes(server, sealed=True, ttl=2)
    async with hosted(server) as url:
        wire = Wire(url, "alice")
        id = (await wire.call("write")).text
        assert (await wire.call("read", {"note": id})).text == "hello"
        assert (await wire.call("close", {"note": id})).result["isError"]
        assert "cannot be edited or closed" in caplog.text
        assert "No such Note" in (await wire.call("read", {"note": id[:-2]})).text
        assert "limit of 2048 bytes" in (await wire.call("write", {"text": "x" * 2048})).text

        async def expired():
            return "No such Note" in (await wire.call("read", {"note": id})).text

        await eventually(expired)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "secret",
    [
        SecretStr,
        list[SecretStr] | None,
        NewType("Password", SecretStr),
        TypeAliasType("Password", SecretStr),
        TypedDict("Account", {"password": SecretStr}),
        NamedTuple("Account", [("password", SecretStr)]),
        make_dataclass("Account", [("password", SecretStr)]),
    ],
)
def test_a_secret_at_any_depth_is_refused_when_declared(secret):
    with pytest.raises(TypeError, match="secret field"):
        Server("shop").handle(ttl=60)(create_model("Login", secret=(secret, ...)))


def test_a_model_that_cannot_be_stored_is_refused_when_declared():
    with pytest.raises(TypeError, match="cannot be stored as JSON"):
        Server("shop").handle(ttl=60)(sqlite3.Connection)
