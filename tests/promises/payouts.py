"""A server to freeze. A payout is a line in the file LEDGER; with a GATE, it first waits for that file."""

import asyncio
import os
from pathlib import Path

from nonstick import Context, Limits, Server

server = Server("payouts", limits=Limits(lease=1))


async def transfer(key: str) -> str:
    if "GATE" in os.environ:
        gate = Path(os.environ["GATE"])
        gate.with_suffix(".reached").touch()
        while not gate.exists():
            await asyncio.sleep(0.02)
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(key + "\n")
    return f"paid by {os.getpid()}"


@server.tool(once="order", task=True)
async def pay(order: int, ctx: Context) -> str:
    return await ctx.step("transfer", transfer, ctx.key("transfer"))
