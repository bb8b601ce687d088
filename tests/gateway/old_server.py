"""A server that keeps state and asks questions, on the official SDK 1.x. With a port it serves HTTP, else stdio."""

import asyncio
import json
import os
import sys
from collections import defaultdict
from pathlib import Path

from mcp.server.fastmcp import Context, FastMCP
from mcp.types import SamplingMessage, TextContent
from pydantic import BaseModel

server = FastMCP("old", port=int(sys.argv[1]) if sys.argv[1:] else 0, log_level="WARNING")
notes = defaultdict(list)


class Name(BaseModel):
    name: str


def record(ledger, line):
    with Path(ledger).open("a") as file:
        print(line, file=file)


@server.tool()
def note(text: str, ctx: Context) -> str:
    notes[ctx.session].append(text)
    return ",".join(notes[ctx.session])


@server.tool()
def pid() -> str:
    return str(os.getpid())


@server.tool()
def environment() -> str:
    return json.dumps(dict(os.environ))


@server.tool()
async def greet(ctx: Context, question: str = "Who?") -> str:
    return f"{question} {(await ctx.elicit(question, Name)).data.name}"


@server.tool()
async def interview(ctx: Context) -> str:
    message = SamplingMessage(role="user", content=TextContent(type="text", text="Say a word."))
    word = await ctx.session.create_message([message], max_tokens=5)
    return f"{word.content.text} {(await ctx.session.list_roots()).roots[0].uri}"


@server.tool()
async def pay(order: str, ledger: str, ctx: Context) -> str:
    record(ledger, "reserved")
    record(ledger, f"paid by {(await ctx.elicit('Who pays?', Name)).data.name}")
    return f"Paid {order}."


@server.tool()
async def linger(ledger: str, ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    record(ledger, "began")
    try:
        await asyncio.sleep(90)
    finally:
        record(ledger, "ended")


@server.tool()
def crash(ledger: str) -> str:
    record(ledger, "ran")
    os._exit(3)


server.run("streamable-http" if sys.argv[1:] else "stdio")
