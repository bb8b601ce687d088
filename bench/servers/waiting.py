"""A shop that writes a line in the file BENCH_LEDGER for each thing that it does, with the machine's monotonic time.

BENCH_WAIT  `Limits.wait`. Without it, all limits are the defaults
BENCH_HANG  if set, the provider takes a charge and never answers
"""

import asyncio
import os
import sqlite3
import time
from pathlib import Path

from nonstick import Context, Limits, Server, step

LEDGER = Path(os.environ["BENCH_LEDGER"])

server = Server("bench", limits=Limits(wait=float(os.environ["BENCH_WAIT"])) if "BENCH_WAIT" in os.environ else None)
ledger = os.open(LEDGER, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
queries = 0


def count(statement):
    global queries
    queries += not statement.startswith(("BEGIN", "COMMIT"))


class Counted(sqlite3.Connection):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.set_trace_callback(count)


sqlite3.connect = Counted


@server.tool
async def sqlite_queries() -> str:
    return str(queries)


def note(what, order):
    os.write(ledger, f"{what} {order} {time.monotonic()}\n".encode())


async def find_charge(order: str) -> bool:
    return f"charged {order} " in LEDGER.read_text()


@step(check=find_charge)
async def charge(order: str) -> None:
    note("charged", order)
    if "BENCH_HANG" in os.environ:
        await asyncio.Event().wait()


async def ship(order: str) -> None:
    note("shipped", order)


@server.tool(once="order", task=True)
async def buy(order: str, waits: bool, ctx: Context) -> str:
    note("entered", order)
    await ctx.step("charge", charge, order)
    if waits:
        await ctx.wait_for(f"packed:{order}")
    await ctx.step("ship", ship, order)
    return "shipped"
