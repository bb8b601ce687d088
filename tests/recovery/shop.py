"""A shop whose provider and carrier honour no keys, but can be asked."""

import asyncio
import itertools
import time

from nonstick import Context, Server, ToolError, step
from tests.recovery.outside import LIMITS, come_to, gate_is_open, note, noted

server = Server("shop", limits=LIMITS)


async def effect(order, name):
    await come_to(f"before {name}", order)
    note(order, name)
    await come_to(f"after {name}", order)
    return f"{name} of {order}"


def finding(name):
    async def find(*arguments):
        order = arguments[-1]
        return f"{name} of {order}" if noted(order, name) else None

    return find


def release(_, order: str) -> None:
    note(order, "release")


@step(undo=release)
async def reserve(order: str) -> str:
    return await effect(order, "reserve")


@step(check=finding("refund"))
async def refund(receipt: str, order: str) -> str:
    assert receipt == f"charge of {order}"
    return await effect(order, "refund")


@step(check=finding("charge"), undo=refund)
async def charge(order: str) -> str:
    return await effect(order, "charge")


async def ship(order: str, address: str) -> str:
    if address == "nowhere":
        raise ToolError("The carrier does not go there.")
    return await effect(order, "ship")


@server.tool(once="order", task=True)
async def buy(order: str, ctx: Context, address: str | None = "home") -> str:
    """Without an address, it waits to be sent one."""
    await ctx.step("reserve", reserve, order)
    receipt = await ctx.step("charge", charge, order)
    address = address or await ctx.wait_for(f"address:{order}", str)
    await ctx.step("ship", ship, order, address)
    return f"{receipt}, to {address}"


async def count_shelf(order: str, shelf: int) -> bool:
    note(order, str(shelf))
    await asyncio.sleep(0.1)
    return gate_is_open()


@server.tool(once="order", task=True)
async def take_stock(order: str, ctx: Context) -> int:
    """Short steps, none of which may be repeated, until the gate opens."""
    for shelf in itertools.count(1):
        if await ctx.step("count", count_shelf, order, shelf):
            break
    return shelf


@server.tool
def occupy_a_thread() -> None:
    note("thread", "held")
    while not gate_is_open():
        time.sleep(0.02)
