"""A user's program, for type checkers alone. They must flag the lines marked as wrong, and no others."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeVar, assert_type

from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session, sessionmaker

from nonstick import BlockingClient, Client, Context, Server, step
from nonstick.client import (
    Change,
    ListedPrompt,
    ListedResource,
    ListedResourceTemplate,
    ListedTool,
    OAuth,
    Task,
    ToolResult,
)

T = TypeVar("T")
URL = "http://127.0.0.1:8000/mcp"
server = Server("shop")


async def charge(cents: int, key: str = "", *, note: str = "") -> str:
    return f"{cents} {key} {note}"


def count(sku: str, least: float = 0) -> int:
    return len(sku)


async def echo(value: T) -> T:
    return value


async def total(*cents: int) -> int:
    return sum(cents)


async def ship(speed: Literal["fast", "slow"], parcel: dict[str, Any], weights: list[float] | None = None) -> None: ...


@step(check=lambda cents: None, undo=lambda receipt, cents: None)
async def checked(cents: int) -> str:
    return str(cents)


@step(transaction=async_sessionmaker())
async def record(session: AsyncSession, sku: str) -> int:
    return len(sku)


@step(transaction=sessionmaker(), tries=5)
def record_blocking(session: Session, sku: str) -> int:
    return len(sku)


async def declared_steps_and_waits(ctx: Context, session: AsyncSession) -> None:
    assert_type(await ctx.step("charge", checked, 900), str)
    assert_type(await ctx.step("record", record, "tea"), int)
    assert_type(await ctx.step("record", record_blocking, sku="tea"), int)
    assert_type(await record(session, "tea"), int)
    assert_type(await ctx.wait_for("packed", int, timeout=60), int | None)
    assert_type(await ctx.approve("Buy?", scope="orders.approve"), bool)
    await ctx.step("charge", checked, "900")  # wrong
    await ctx.step("record", record, 17)  # wrong


async def steps(ctx: Context, unknown: Any, amounts: list[int], sent: list[str], retry: bool) -> None:
    assert_type(await ctx.step("charge", charge, 900), str)
    assert_type(await ctx.step("charge", charge, 900, retry=True), str)
    assert_type(await ctx.step("charge", charge, 900, ctx.key("charge"), retry=retry), str)
    assert_type(await ctx.step("charge", charge, cents=900, key="k"), str)
    assert_type(await ctx.step("charge", charge, cents=900, key="k", retry=True), str)
    assert_type(await ctx.step("charge", charge, 900, note="n", retry=True), str)
    assert_type(await ctx.step("count", count, "tea"), int)
    assert_type(await ctx.step("count", count, "tea", 1, retry=True), int)
    assert_type(await ctx.step("count", count, sku="tea"), int)
    assert_type(await ctx.step("count", count, sku="tea", retry=True), int)
    assert_type(await ctx.step("total", total, *amounts, retry=True), int)
    assert_type(await ctx.step("total", total, 1, 2, retry=True), int)
    await ctx.step("charge", partial(charge, 900), retry=True)
    assert_type(await ctx.step("charge", lambda: charge(900), retry=True), str)
    assert_type(await ctx.step("echo", echo, amounts), list[int])
    assert_type(await ctx.step("echo", echo, amounts, retry=True), list[int])
    await ctx.step("ship", ship, "fast", {"sku": "tea"}, [1])
    await ctx.step("ship", ship, "fast", {"sku": "tea"}, retry=True)
    await ctx.step("ship", ship, "fast", {"sku": "tea"}, weights=[1], retry=True)
    await ctx.step("charge", charge, unknown)
    await ctx.step("charge", charge, unknown, retry=True)
    await ctx.step("charge", unknown, 900, retry=True)
    await ctx.step("send", sent.append, "text", retry=True)
    await ctx.step("sleep", asyncio.sleep, 1)
    await ctx.step("sleep", asyncio.sleep, 1, retry=True)
    await asyncio.gather(ctx.step("charge", charge, 900), ctx.step("count", count, "tea", retry=True))

    await ctx.step("charge", charge, "wrong")  # wrong
    await ctx.step("charge", charge, "wrong", retry=True)  # wrong
    await ctx.step("charge", charge)  # wrong
    await ctx.step("charge", charge, retry=True)  # wrong
    await ctx.step("charge", charge, cents="wrong")  # wrong
    await ctx.step("charge", charge, 900, kye="k")  # wrong
    await ctx.step("charge", charge, 900, retry="yes")  # wrong
    await ctx.step("count", count, 3)  # wrong
    await ctx.step("count", count, 3, retry=True)  # wrong


def names(definitions: Sequence[Mapping[str, Any]]) -> list[str]:
    return [each["name"] for each in definitions]


def extension_of(definition: dict[str, Any]) -> Any:
    return definition["x-extension"]


async def lists(client: Client) -> None:
    tools = assert_type(await client.list_tools(), list[ListedTool])
    assert_type(tools[0]["name"], str)
    assert_type(tools[0].get("description"), str | None)
    assert_type(tools[0]["inputSchema"]["properties"], Any)
    assert_type((await client.list_resources())[0]["uri"], str)
    assert_type((await client.list_resource_templates())[0]["uriTemplate"], str)
    assert_type([each["name"] for each in (await client.list_prompts())[0].get("arguments", [])], list[str])
    names(tools)
    extension_of(dict(tools[0]))

    tools[0]["input_schema"]  # wrong
    Client(URL, timout=3)  # wrong


def blocking(options: dict[str, Any]) -> None:
    BlockingClient(URL, **options)
    BlockingClient(server, on_question=lambda question: question.url is None)
    with BlockingClient(URL, timeout=3, auth=OAuth()) as client:
        assert_type(client.list_tools(fresh=True), list[ListedTool])
        assert_type(client.list_resources(), list[ListedResource])
        assert_type(client.list_resource_templates(), list[ListedResourceTemplate])
        assert_type(client.list_prompts(), list[ListedPrompt])
        assert_type(client.call("order", {"item": "tea"}, check=False), ToolResult)
        assert_type(client.start(name="order"), Task)
        with client.listen(tools=True) as changes:
            assert_type(next(changes), Change)

        client.call("order", chekc=False)  # wrong
        client.read(3)  # wrong
    BlockingClient(URL, timout=3)  # wrong
    BlockingClient(URL, timeout="3")  # wrong


@server.tool(onse="order")  # wrong
def misspelt_option(order: str) -> None: ...
