"""A script whose calls end badly tells what they did, and can be brought to its end."""

import asyncio

import pytest

from nonstick import Client, Context, ToolError
from nonstick._protocol.errors import unavailable

from .test_scripts import workshop


async def send(server, code, **options):
    """Always under one key, and without the client's own retries."""
    async with Client(server, retries=0, **options) as client:
        return await client.call("run_code", {"code": code}, key="key", check=False)


async def test_a_failure_under_gather_lets_the_other_calls_finish(tmp_path):
    server, has_refused = workshop(tmp_path), asyncio.Event()

    @server.tool
    async def decline() -> str:
        has_refused.set()
        raise ToolError("Out of stock.")

    @server.tool
    async def ship() -> str:
        await has_refused.wait()
        await asyncio.sleep(0.3)
        server.notes.append("shipped")
        return "shipped"

    for _ in range(2):
        result = await send(server, "import asyncio\nawait asyncio.gather(decline(), ship())")
        assert "Out of stock." in result.text and "decline failed, ship succeeded" in result.text
    assert server.notes == ["shipped"]
    assert await server.operations.list(status="stalled") == []


async def test_a_crash_after_a_yes_may_have_had_its_effect(tmp_path):
    server = workshop(tmp_path)

    @server.tool
    async def pay(ctx: Context) -> None:
        if await ctx.confirm("Pay?"):
            server.notes.append("paid")
            raise TimeoutError

    for _ in range(2):
        result = await send(server, "await pay()", on_question=lambda question: True)
        assert "pay failed, perhaps midway" in result.text
    assert server.notes == ["paid"]


def losing_its_first_result(tmp_path):
    server, outages = workshop(tmp_path), [unavailable("store_unavailable", "It is safe to try again shortly.")]

    @server.middleware
    async def lose_a_result(request, call_next):
        result = await call_next(request)
        if request.method == "tools/call" and outages:
            raise outages.pop()
        return result

    return server


async def test_a_503_from_a_once_tool_is_a_doubt_that_the_same_script_settles(tmp_path):
    server = losing_its_first_result(tmp_path)

    @server.tool(once="order")
    async def pay(order: str) -> str:
        server.notes.append("paid")
        return "receipt"

    assert (await send(server, "await pay(order='7')")).reason == "outcome_unknown"
    assert [row["tool"] for row in await server.operations.list(status="in_doubt")] == ["run_code"]
    assert (await send(server, "await pay(order='7')")).text == "receipt" and server.notes == ["paid"]


async def test_an_idempotent_tool_that_refuses_a_later_try_leaves_the_first_in_doubt(tmp_path):
    server = losing_its_first_result(tmp_path)

    @server.tool(idempotent=True)
    async def pay() -> None:
        if server.notes:
            raise ToolError("Declined.")
        server.notes.append("paid")

    await send(server, "await pay()")
    result = await send(server, "await pay()")
    assert result.reason == "outcome_unknown" and "says nothing of the first: Declined." in result.text
    assert [row["tool"] for row in await server.operations.list(status="in_doubt")] == ["run_code"]


@pytest.mark.parametrize("value", ["receipt-17", {"receipt": 17}, None], ids=str)
async def test_an_operator_settles_a_call_with_what_the_tool_would_have_returned(tmp_path, value):
    server, may_end = workshop(tmp_path, wall_time=3), asyncio.Event()

    @server.tool
    async def pay():
        await may_end.wait()

    async with Client(server):  # which keeps the server running between the calls
        assert (await send(server, "[await pay()]")).reason == "outcome_unknown"
        may_end.set()
        [row] = await server.operations.list(status="in_doubt")
        await server.operations.resolve(row["id"], happened=True, value=value)
        assert (await send(server, "[await pay()]")).data == [value]
