"""A server to kill, pause and stop. Each effect is a line in the file LEDGER; a slow one waits for the file GATE."""

import asyncio
import json
import os
from pathlib import Path

from nonstick import Context, Limits, Server

server = Server("bank", limits=Limits(lease=float(os.environ.get("LEASE", 2)), task_attempts=2))


async def effect(order: str, step: str, key: str) -> str:
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(json.dumps([order, step, key]) + "\n")
    while step == "charge" and "GATE" in os.environ and not Path(os.environ["GATE"]).exists():
        await asyncio.sleep(0.02)
    return f"{step} by {os.getpid()}"


@server.tool(once="order", task=True)
async def pay(order: str, ctx: Context, retry: bool = False) -> str:
    await ctx.step("reserve", effect, order, "reserve", ctx.key("reserve"))
    receipt = await ctx.step("charge", effect, order, "charge", ctx.key("charge"), retry=retry)
    await ctx.step("ship", effect, order, "ship", ctx.key("ship"))
    return receipt
