"""A tool that is called through a dispatcher keeps all its guarantees, on two replicas."""

import asyncio

import pytest

from nonstick import Client, Context, Server
from nonstick.extensions import ToolSearch
from tests.harness.wire import TASKS, YES, Wire
from tests.search.replicas import replicas


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with replicas("search", f"sqlite:///{folder}/store.db", folder) as shop:
        yield shop


def write(process, name, arguments=None, **options):
    return Wire(process.url, "dev-token").call("call_write_tool", {"name": name, "arguments": arguments}, **options)


async def basket_of(shop, cents):
    basket = (await write(shop.a, "create_basket")).text
    assert (await write(shop.b, "add_item", {"basket": basket, "cents": cents})).text == str(cents)
    return {"basket": basket}


async def test_a_question_moves_between_replicas_and_once_holds(shop):
    basket = await basket_of(shop, 101)
    asked = await write(shop.a, "checkout", basket)
    assert [each["params"]["message"] for each in asked.result["inputRequests"].values()] == ["Pay 101?"]
    paid = await asyncio.gather(*(write(each, "checkout", basket, **asked.answered(YES)) for each in (shop.a, shop.b)))
    direct = await Wire(shop.a.url, "dev-token").call("checkout", basket)
    assert paid[0].text == paid[1].text == direct.text and direct.text.startswith("receipt-")
    assert shop.charges(101) == 1


@pytest.mark.parametrize(
    ("cents", "key"),
    [
        (102, {"meta": {"nonstick/idempotencyKey": "one"}}),
        (103, {"headers": {"Idempotency-Key": "two"}}),
        (104, {"idempotencyKey": "three"}),
    ],
)
async def test_the_idempotency_key_reaches_the_tool(shop, cents, key):
    first, again = [await write(each, "tip", {"cents": cents}, **key) for each in (shop.a, shop.b)]
    assert first.result["content"] == again.result["content"] and shop.charges(cents) == 1
    await write(shop.a, "tip", {"cents": cents}, idempotencyKey=f"another {cents}")
    assert shop.charges(cents) == 2


async def test_a_missing_scope_is_a_step_up_challenge(shop):
    reply = await write(shop.a, "refund")
    assert reply.status == 403
    assert "insufficient_scope" in reply.headers["WWW-Authenticate"] and "refunds" in reply.headers["WWW-Authenticate"]


async def test_a_task_is_started_on_one_replica_and_followed_on_another(shop):
    call = {"name": "deliver", "arguments": await basket_of(shop, 105)}
    started = await Wire(shop.a.url, "dev-token", TASKS).call("call_write_tool", call)
    assert started.result["resultType"] == "task"
    async with Client(shop.b.url, auth="dev-token") as client:
        assert (await client.wait(started.result["taskId"])).data[0].startswith("parcel-")


async def test_an_old_client_is_asked_through_the_dispatcher(shop):
    call = {"name": "checkout", "arguments": await basket_of(shop, 106)}
    async with Client(shop.a.url, auth="dev-token", revision="2025-11-25", on_question=lambda _: True) as client:
        assert (await client.call("call_write_tool", call)).text.startswith("receipt-")
    assert shop.charges(106) == 1


async def test_the_read_dispatcher_never_writes(shop):
    wire = Wire(shop.a.url, "dev-token")
    assert (await wire.call("call_read_tool", {"name": "prices"})).result["structuredContent"] == [250, 750]
    refused = await wire.call("call_read_tool", {"name": "fee", "arguments": {"cents": 107}})
    assert refused.result["isError"] and "call_write_tool" in refused.text and shop.charges(107) == 0


async def test_slips_are_repaired_or_explained(shop):
    assert (await write(shop.a, "chekout")).text == "There is no tool 'chekout'. Did you mean 'checkout'?"
    assert (await write(shop.a, "fee", '{"cents": 108}')).text.startswith("receipt-")
    assert "cents" in (await write(shop.a, "fee", {"price": 1})).text
    assert "no tool" in (await write(shop.a, "call_write_tool", {"name": "fee"})).text


async def test_progress_passes_and_a_tool_with_one_of_our_names_is_still_reached():
    server, heard = Server("clash"), []
    server.middleware(ToolSearch())

    @server.tool
    async def count(ctx: Context) -> None:
        await ctx.progress(1, 2)

    @server.tool(task="required")
    async def search_tools() -> str:
        return "the author's"

    async with Client(server) as client:
        await client.call("call_write_tool", {"name": "count"}, on_progress=heard.append)
        assert (await client.call("call_write_tool", {"name": "search_tools"})).text == "the author's"
    assert len(heard) == 1
