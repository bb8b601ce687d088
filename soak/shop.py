"""The shop under test. Its payment provider appends to a file that Nonstick never reads: the ledger.

SOAK_LEDGER  that file
SOAK_ONCE    empty to take `once` off the checkouts
SOAK_LEASE   seconds
"""

import asyncio
import json
import os
import secrets

from pydantic import BaseModel

from nonstick import Context, Handle, Limits, Server, StaticTokens, ToolError

ONCE = "basket" if os.environ["SOAK_ONCE"] else False
PROVIDER_SECONDS = float(os.environ["SOAK_PROVIDER_SECONDS"])

ledger = os.open(os.environ["SOAK_LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
server = Server(
    "shop",
    auth=StaticTokens({"alice": "alice", "bob": "bob"}),
    limits=Limits(lease=float(os.environ["SOAK_LEASE"]), handles=10**7),
)


@server.handle(ttl=24 * 3600)
class Basket(BaseModel):
    items: list[str] = []


@server.tool
async def create_basket(ctx: Context) -> str:
    return (await ctx.create(Basket())).id


async def add_item(basket: Handle[Basket], item: str) -> str:
    async with basket.edit() as value:
        value.items.append(item)
    return item


server.tool(add_item)
server.tool(name="add_item_once", once=True)(add_item)


@server.tool(read_only=True)
async def show_basket(basket: Handle[Basket]) -> Basket:
    return basket.value


async def charge(basket: str, user: str, items: list[str], key: str | None) -> str:
    """Each receipt is one charge. The provider acts first and answers later, which is when faults hurt."""
    receipt = f"receipt-{key or secrets.token_hex(16)}"
    os.write(ledger, json.dumps({"basket": basket, "user": user, "items": items, "receipt": receipt}).encode() + b"\n")
    await asyncio.sleep(PROVIDER_SECONDS)
    return receipt


async def pay(basket: Handle[Basket], ctx: Context, *, keyed: bool) -> str:
    user, items = ctx.caller.subject, basket.value.items
    if not await ctx.confirm(json.dumps([user, basket.id, items])):
        raise ToolError("Not confirmed.")
    key = ctx.key("charge") if keyed else None
    return await ctx.step("charge", charge, basket.id, user, items, key, retry=keyed)


@server.tool(once=ONCE)
async def checkout(basket: Handle[Basket], ctx: Context) -> str:
    return await pay(basket, ctx, keyed=False)


@server.tool(once=ONCE)
async def checkout_keyed(basket: Handle[Basket], ctx: Context) -> str:
    return await pay(basket, ctx, keyed=True)


@server.tool(once=ONCE, task=True)
async def checkout_task(basket: Handle[Basket], ctx: Context) -> str:
    return await pay(basket, ctx, keyed=False)
