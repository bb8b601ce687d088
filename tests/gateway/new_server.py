"""A 2026-07-28 server with questions, tasks, changing resources and operations of its own."""

import asyncio
import itertools
from pathlib import Path

from nonstick import Context, Server

server = Server("new", instructions="Be brief.")
receipts = itertools.count(1)
board = ["empty"]


@server.tool
async def confirm(ctx: Context, order: str = "") -> str:
    return f"Receipt {next(receipts)}" if await ctx.confirm("Sure?") else "Not confirmed."


@server.tool(once=True)
async def receipt() -> str:
    return f"Receipt {next(receipts)}"


@server.tool(task=True)
async def later(text: str) -> str:
    return text


@server.tool
async def linger(ledger: str, ctx: Context) -> str:
    await ctx.progress(1, 2)
    try:
        await asyncio.sleep(90)
    finally:
        Path(ledger).write_text("ended")


@server.tool
async def count(ctx: Context) -> str:
    for done in (1, 2):
        await ctx.progress(done, 2)
    return "Counted."


@server.tool
async def post(text: str, ctx: Context) -> None:
    board[0] = text
    await ctx.resource_updated("board://today")


@server.resource("board://today", cache_ttl=3600)
def today() -> str:
    return board[0]


@server.resource("cities://{name}", complete={"name": ["paris", "perth", "rome"]})
def city(name: str) -> str:
    return name.title()


@server.prompt(complete={"tone": ["warm", "dry"]})
def letter(tone: str) -> str:
    return f"Write a {tone} letter."
