"""A server that both release 0.1.0 and this one can run. Each effect is a line in the file `LEDGER`.

With `GATE`, an effect whose order starts with "lost" loses its reply, one with "declined" is refused, and one with
"slow" lasts until that file exists.
"""

import asyncio
import json
import os
from pathlib import Path

from pydantic import BaseModel

from nonstick import Context, Handle, Server, StaticTokens, ToolError

GATE = os.environ.get("GATE")

server = Server("depot", auth=StaticTokens({"alice": "alice", "bob": "bob"}))


@server.handle(ttl=3600)
class Basket(BaseModel):
    cents: list[int] = []


@server.handle(ttl=3600, sealed=True)
class Cursor(BaseModel):
    offset: int


def note(order: str, step: str, key: str = "") -> str:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print(json.dumps([order, step, key]), file=ledger)
    return f"{step} {order}"


async def charge(order: str, key: str) -> str:
    receipt = note(order, "charge", key)
    if GATE and order.startswith("lost"):
        raise TimeoutError
    if GATE and order.startswith("declined"):
        raise ToolError("Declined.")
    while GATE and order.startswith("slow") and not Path(GATE).exists():
        await asyncio.sleep(0.02)
    return receipt


@server.tool
async def create(ctx: Context) -> dict:
    return {"basket": (await ctx.create(Basket(cents=[10]))).id, "cursor": (await ctx.create(Cursor(offset=7))).id}


@server.tool
async def add(basket: Handle[Basket], cents: int) -> str:
    async with basket.edit() as value:
        value.cents.append(cents)
    return str(value.cents)


@server.tool
async def read(basket: Handle[Basket], cursor: Handle[Cursor]) -> str:
    return f"{basket.value.cents} {cursor.value.offset}"


@server.tool(once="basket")
async def checkout(basket: Handle[Basket], order: str, ctx: Context) -> str:
    async with basket.edit() as value:
        value.cents.append(1)
    await ctx.step("charge", charge, order, ctx.key("charge"))
    return str(value.cents)


async def buy(order: str, ctx: Context, retry: bool = False, ask: bool = False) -> str:
    await ctx.step("reserve", note, order, "reserve")
    if ask and not await ctx.confirm(f"Pay for {order}?"):
        raise ToolError("Not confirmed.")
    receipt = await ctx.step("charge", charge, order, ctx.key("charge"), retry=retry)
    await ctx.step("ship", note, order, "ship")
    return receipt


server.tool(buy, once="order")
server.tool(buy, name="buy_plain")
server.tool(buy, name="buy_later", once="order", task=True)
server.tool(buy, name="buy_plain_later", task=True)


@server.tool(once="order")
async def ask_twice(order: str, ctx: Context) -> str:
    if await ctx.confirm("Really?") and await ctx.confirm("Surely?"):
        return await ctx.step("charge", charge, order, ctx.key("charge"))
    return "Not ordered."


@server.tool(once=True)
async def whole(order: str) -> str:
    return await charge(order, "")
