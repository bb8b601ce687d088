"""A server whose memory, open files and `Limits` are set by the environment."""

import asyncio
import gc
import json
import os
import resource
import secrets
import time
from typing import Any

from pydantic import BaseModel

from nonstick import Auth, Caller, Context, Limits, Server

for kind, most in json.loads(os.environ["RLIMITS"]).items():
    resource.setrlimit(getattr(resource, kind), (most, most))


async def verify(token):
    await asyncio.sleep(600 if token == "slow" else 0)
    return Caller(token)


limits = Limits(**json.loads(os.environ["LIMITS"]))
server = Server(f"limits-{secrets.token_hex(4)}", auth=Auth(verify, issuer="test"), changing_lists=True, limits=limits)
started = []


@server.tool
async def make(size: int = 1) -> str:
    started.append("make")
    return "x" * size


@server.tool
async def keep(value: Any = None) -> str:
    started.append("keep")
    await asyncio.sleep(600)


@server.tool
async def chatter(ctx: Context) -> str:
    try:
        for step in range(1_000_000):
            await ctx.progress(step, message="x" * 100_000)
    finally:
        started.append("silence")
    return "done"


@server.handle(ttl=600)
class Note(BaseModel):
    text: str


@server.tool
async def create(size: int, ctx: Context) -> str:
    return (await ctx.create(Note(text="x" * size))).id


@server.tool(task=True)
async def later() -> str:
    started.append("later")
    await asyncio.sleep(600)


@server.tool
def block() -> str:
    started.append("block")
    time.sleep(600)


@server.tool
async def stop_collecting(value: Any = None) -> str:
    gc.disable()
    return "done"


@server.tool
async def litter(value: Any) -> str:
    cycle = [value]
    cycle.append(cycle)
    return "done"


@server.tool
async def count(name: str) -> str:
    return str(started.count(name))
