"""A server whose callers get in each other's way. It writes what it does to a ledger, and waits at gates."""

import asyncio
import ctypes
import json
import os
import resource
from pathlib import Path

from nonstick import Auth, Caller, Context, Limits, Server, step

FOLDER = Path(os.environ["FOLDER"])


async def verify(token):
    return Caller(token)


server = Server("crowd", auth=Auth(verify), limits=Limits(**json.loads(os.environ["LIMITS"])))


def note(name, what):
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write(json.dumps([name, what]) + "\n")


def noted(name, what):
    return json.dumps([name, what]) in (FOLDER / "ledger").read_text().splitlines()


async def pass_gate(gate):
    while gate and not (FOLDER / gate).exists():
        await asyncio.sleep(0.05)


async def act(name, gate):
    note(name, "began")
    await pass_gate(gate)
    return name


@server.tool(task=True)
async def work(name: str, ctx: Context, gate: str = "") -> str:
    return await ctx.step("act", act, name, gate, retry=True)


@server.tool(once="name")
async def later(name: str, ctx: Context, gate: str = "") -> str:
    await ctx.sleep(1)
    return await ctx.step("act", act, name, gate, retry=True)


if os.environ.get("NEWER"):
    server.tool(work, task=True, name="newer")


async def outlast_poison(name):
    """It is running whenever the poison may be."""
    note(name, "began")
    await pass_gate("poison")
    await asyncio.sleep(0.3)
    note(name, "charged")
    return name


async def find_charge(name):
    return name if noted(name, "charged") else None


@step(check=find_charge)
async def checked_charge(name):
    return await outlast_poison(name)


@server.tool(task=True)
async def bystander(name: str, how: str, ctx: Context) -> str:
    if how == "check":
        return await ctx.step("charge", checked_charge, name)
    return await ctx.step("charge", outlast_poison, name, retry=how == "retry")


@server.tool(task=True, read_only=True)
async def poison(name: str) -> str:
    await act(name, "poison")
    await asyncio.sleep(0.1)
    if name == "segfault":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    os._exit(1)


@server.tool(once="name")
async def buy(name: str, ctx: Context, gate: str = "") -> str:
    await ctx.step("reserve", act, name, gate, retry=True)
    await ctx.step("charge", note, name, "charged")
    return name


@server.tool
async def add(a: int, b: int) -> int:
    return a + b
