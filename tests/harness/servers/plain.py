"""A server for the tests that need a process."""

import asyncio
import subprocess
import sys
import time

from pydantic import BaseModel

from nonstick import Context, Limits, Server

print("importing")
server = Server("app", changing_lists=True, limits=Limits(body_bytes=100_000, shutdown=5))


class Guest(BaseModel):
    name: str


@server.tool
def add(a: int, b: int) -> int:
    print("adding")
    subprocess.run([sys.executable, "-c", "print('a child')"], check=True) if a < 0 else None
    return a + b


@server.tool
async def greet(ctx: Context):
    return f"Hello, {(await ctx.ask('Who is there?', Guest)).name}!"


@server.tool
async def wait(seconds: float, ctx: Context):
    try:
        await ctx.progress(0)
        await asyncio.sleep(seconds)
    except asyncio.CancelledError:
        print("cancelled", flush=True)
        raise
    return "waited"


@server.tool
def hang():
    print("hanging", flush=True)
    time.sleep(600)


@server.resource("news://today")
def news():
    return "Rain."


@server.tool
async def publish(ctx: Context):
    await ctx.resource_updated("news://today")
