"""`Server(tool_errors=)`."""

import asyncio

import pytest

from nonstick import Client, Context, Server, ToolError
from tests.durable.services import ORDER


class ShopError(Exception):
    pass


class OutOfStock(ShopError):
    def __init__(self, sku, left):
        self.sku, self.left, self.connection = sku, left, object()

    def __str__(self):
        return f"Only {self.left} of {self.sku} are left."


@pytest.fixture
def server(tmp_path):
    return Server("shop", store=f"sqlite:///{tmp_path}/store.db", tool_errors=(ShopError,))


async def reserve() -> str:
    raise OutOfStock("tea", 2)


async def test_they_are_shown_to_the_model_from_every_kind_of_handler(server):
    @server.tool
    async def plain() -> str:
        return await reserve()

    @server.tool
    def blocking() -> str:
        raise OutOfStock("tea", 2)

    @server.tool(once=True)
    async def stepless() -> str:
        return await reserve()

    @server.tool(task=True)
    async def grouped() -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(reserve())

    @server.tool
    async def guarded() -> None: ...

    @server.middleware
    async def guard(request, call_next):
        return await (reserve() if request.params.get("name") == "guarded" else call_next(request))

    async with Client(server) as client:
        for name in ("plain", "blocking", "stepless", "grouped", "guarded"):
            result = await client.call(name, check=False)
            assert (result.is_error, result.reason, result.text) == (True, None, "Only 2 of tea are left."), name
    assert [each["status"] for each in await server.operations.list()] == ["failed", "failed"]


async def test_in_a_step_they_say_that_nothing_happened_and_undo_what_came_before(server, shop):
    charge = shop.step("charge", undo=True)

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await ctx.step("charge", charge)
        return await ctx.step("reserve", reserve)

    async with Client(server) as client:
        assert (await client.call("buy", ORDER, check=False)).text.startswith("Only 2 of tea are left.")
    assert shop.done == ["charge", "undo charge"]


@pytest.mark.parametrize("caught", [OutOfStock, ShopError, ToolError])
async def test_a_handler_catches_the_same_error_in_every_replay(server, caught):
    seen = []

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> bool:
        try:
            await ctx.step("reserve", reserve)
        except caught as error:
            seen.append((str(error), error.sku, error.left, error.args))
        return await ctx.confirm("Order it for later?")

    async with Client(server, on_question=lambda question: True) as client:
        await client.call("buy", ORDER)
    assert seen == [("Only 2 of tea are left.", "tea", 2, ("tea", 2))] * 2


async def test_a_failure_to_store_a_value_is_never_one_of_them(tmp_path):
    server = Server("shop", store=f"sqlite:///{tmp_path}/store.db", tool_errors=(TypeError, ValueError, RuntimeError))

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        await ctx.step("charge", object)

    async with Client(server) as client:
        assert (await client.call("buy", ORDER, check=False)).reason == "outcome_unknown"


@pytest.mark.parametrize("given", [(Exception,), (OSError,), (TimeoutError,), ("OutOfStock",), (ShopError(),), 5])
def test_what_cannot_mean_that_nothing_happened_is_refused(given):
    with pytest.raises(TypeError, match="tool_errors"):
        Server("shop", tool_errors=given)
