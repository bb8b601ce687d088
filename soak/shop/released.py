"""The shop as it was written for release 0.1.0, which has no `@step`. It leaves some orders unfinished."""

import asyncio
import json
import os
import secrets

from pydantic import BaseModel
from sqlalchemy import create_engine, text

import nonstick
from nonstick import Context, Handle, Limits, Server, StaticTokens, ToolError
from soak.orders import CLOSED, HUNG, NO_REPLY, RELEASED, REPLY_LOST, USERS
from soak.services import Services

assert "step" not in nonstick.__all__, f"{nonstick.__file__} is not release 0.1.0"

services = Services()
database = create_engine(os.environ["SOAK_DATABASE"])
server = Server(
    "shop",
    auth=StaticTokens({user: user for user in USERS}),
    limits=Limits(lease=float(os.environ["SOAK_LEASE"])),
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


async def contents(basket: Handle[Basket]) -> list[str]:
    return basket.value.items


def save(basket: str) -> str:
    id = secrets.token_hex(16)
    with database.begin() as connection:
        connection.execute(text("INSERT INTO orders VALUES (:id, :basket, 0)"), {"id": id, "basket": basket})
    return id


async def charge(key: str, basket: str, user: str, items: list[str], delivery: str) -> str:
    facts = {"basket": basket, "user": user, "items": items, "delivery": delivery, "token": None}
    receipt = await services.request("charge", key, edition=RELEASED, **facts)
    if delivery == REPLY_LOST:
        raise TimeoutError(NO_REPLY)
    if delivery == HUNG:
        await asyncio.Event().wait()
    return receipt


async def ship(key: str, basket: str, delivery: str, parcel: str | None) -> str:
    if delivery == CLOSED:
        raise ToolError("The carrier is closed today.")
    return await services.request("shipment", key, basket=basket, parcel=parcel, edition=RELEASED)


async def checkout(basket: Handle[Basket], delivery: str, ctx: Context) -> str:
    user, items = ctx.caller.subject, await ctx.step("read", contents, basket)
    if not await ctx.confirm(json.dumps([user, basket.id, items])):
        raise ToolError("Not confirmed.")
    await ctx.step("save", save, basket.id)
    receipt = await ctx.step("charge", charge, ctx.key("charge"), basket.id, user, items, delivery, retry=True)
    await ctx.step("ship", ship, ctx.key("ship"), basket.id, delivery, None)
    return receipt


server.tool(once="basket")(checkout)
server.tool(name="checkout_task", once="basket", task=True)(checkout)
