"""The shop under test.

SOAK_LEDGER            the file of its services
SOAK_PROVIDER_SECONDS  how long they take to answer
SOAK_DATABASE          the SQLAlchemy URL of its own database
SOAK_ONCE              empty to take `once` off the checkouts
SOAK_CHECK             empty if the payment provider cannot be asked about a charge
SOAK_LEASE             seconds
"""

import json
import os
import secrets

from pydantic import BaseModel
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session, sessionmaker

from nonstick import Context, Handle, Limits, Server, StaticTokens, ToolError, step
from soak.orders import PACKED, REFUSAL, REFUSED
from soak.services import Services

ONCE = "basket" if os.environ["SOAK_ONCE"] else False

services = Services(os.environ["SOAK_LEDGER"], float(os.environ["SOAK_PROVIDER_SECONDS"]))
sessions = sessionmaker(create_engine(os.environ["SOAK_DATABASE"], pool_pre_ping=True))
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


@server.tool
async def add_item(basket: Handle[Basket], item: str) -> str:
    async with basket.edit() as value:
        value.items.append(item)
    return item


@step(read_only=True)
async def look_up(item: str) -> str:
    return item


@server.tool(once=True)
async def add_item_once(basket: Handle[Basket], item: str, ctx: Context) -> str:
    """If it named no function with a `@step`, it would count as one step, which a kill leaves in doubt."""
    return await add_item(basket, await ctx.step("look up", look_up, item))


@server.tool(read_only=True)
async def show_basket(basket: Handle[Basket]) -> Basket:
    return basket.value


@step(transaction=sessions)
def cancel(session: Session, id: str, basket: str) -> None:
    session.execute(text("UPDATE orders SET cancelled = cancelled + 1 WHERE id = :id"), {"id": id})


@step(transaction=sessions, undo=cancel)
def save(session: Session, basket: str) -> str:
    id = secrets.token_hex(16)  # so that the database itself would not refuse a second row
    session.execute(text("INSERT INTO orders VALUES (:id, :basket, 0)"), {"id": id, "basket": basket})
    return id


async def find_refund(receipt: str, *_) -> str | None:
    return await services.find("refund", receipt)


@step(check=find_refund)
async def refund(receipt: str, key: str, basket: str, *_) -> str:
    return await services.request("refund", receipt, basket=basket, receipt=receipt)


async def find_charge(key: str, *_) -> str | None:
    return await services.find("charge", key)


@step(check=find_charge if os.environ["SOAK_CHECK"] else None, undo=refund)
async def charge(key: str, basket: str, user: str, items: list[str], delivery: str) -> str:
    return await services.request("charge", key, basket=basket, user=user, items=items, delivery=delivery)


async def find_shipment(key: str, *_) -> str | None:
    return await services.find("shipment", key)


@step(check=find_shipment)
async def ship(key: str, basket: str, delivery: str, parcel: str | None) -> str:
    if delivery == REFUSED:
        raise ToolError(REFUSAL)
    return await services.request("shipment", key, basket=basket, parcel=parcel)


@step(read_only=True)
async def contents(basket: Handle[Basket]) -> list[str]:
    """An edit whose connection was cut may land late, and every replay has to charge for the same items."""
    return basket.value.items


async def checkout(basket: Handle[Basket], delivery: str, ctx: Context) -> str:
    user, items = ctx.caller.subject, await ctx.step("read", contents, basket)
    if not await ctx.confirm(json.dumps([user, basket.id, items])):
        raise ToolError("Not confirmed.")
    await ctx.step("save", save, basket.id)
    receipt = await ctx.step("charge", charge, ctx.key("charge"), basket.id, user, items, delivery)
    parcel = await ctx.wait_for(f"packed:{receipt}", str) if delivery == PACKED and ONCE else None
    await ctx.step("ship", ship, ctx.key("ship"), basket.id, delivery, parcel)
    return receipt


server.tool(once=ONCE)(checkout)
server.tool(name="checkout_task", once=ONCE, task=True)(checkout)
