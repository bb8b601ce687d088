import logging

from pydantic import BaseModel

from bench.servers.catalogue import TOOLS
from nonstick import Context, Handle, Server

server = Server("bench")
for tool in TOOLS:
    server.tool(tool)

charges = 0
log = logging.getLogger("bench")


@server.handle(ttl=3600)
class Basket(BaseModel):
    cents: list[int]


@server.tool
async def create_basket(cents: list[int], ctx: Context) -> str:
    return (await ctx.create(Basket(cents=cents))).id


@server.tool
async def basket_total(basket: Handle[Basket]) -> str:
    return f"total {sum(basket.value.cents)}"


async def charge(cents: int) -> str:
    global charges
    charges += 1
    return f"charged {cents}"


@server.tool(once=True)
async def pay(cents: int, ctx: Context) -> str:
    return await ctx.step("charge", charge, cents)


@server.tool(once=True)
async def log_and_pay(cents: int, ctx: Context) -> str:
    log.debug("Paying %d.", cents)
    return await ctx.step("charge", charge, cents)


@server.tool
async def count_charges() -> str:
    return str(charges)


@server.resource("news://{topic}")
async def news(topic: str) -> str:
    return topic


@server.tool
async def announce(uri: str, ctx: Context) -> str:
    await ctx.resource_updated(uri)
    return "announced"
