"""A Nonstick server with one of everything."""

import asyncio
from typing import Annotated, Literal

from pydantic import BaseModel

from nonstick import Context, Header, Server, ToolError

server = Server("desk", version="1.2", instructions="Be kind.", changing_lists=True, client_logs=True)
seen = {"reads": 0, "waiting": 0, "cancelled": 0}


class Guest(BaseModel):
    name: str
    seats: int = 2
    table: Literal["inside", "outside"] = "inside"


@server.tool(read_only=True)
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool
async def echo(
    text: str = "",
    note: str | None = None,
    sizes: list[int] | None = None,
    loud: bool = False,
    guest: Guest | None = None,
) -> dict:
    return {"text": text, "note": note, "sizes": sizes, "loud": loud, "guest": guest}


@server.tool
async def say(text: str) -> str:
    return text


@server.tool
async def refuse() -> str:
    raise ToolError("Not today.")


@server.tool
async def locate(zone: Annotated[str, Header("Zone")], floor: Annotated[int, Header("Floor")] = 0) -> str:
    return f"{zone}|{floor}"


@server.tool
async def book(ctx: Context) -> str:
    guest = await ctx.ask("Who is coming?", Guest)
    if guest is None or not await ctx.confirm(f"Book for {guest.name}?"):
        raise ToolError("Not booked.")
    return f"{guest.name}, {guest.seats}, {guest.table}"


@server.tool
async def agree(ctx: Context) -> str:
    return "agreed" if await ctx.confirm("Sure?") else "declined"


@server.tool
async def consult(ctx: Context) -> str:
    return f"{(await ctx.sample('Name a colour.')).content.text} {(await ctx.roots())[0].uri}"


@server.tool
async def count(ctx: Context) -> str:
    await ctx.log("debug", "hidden")
    await ctx.log("warning", "counting")
    for step in (1, 2):
        await ctx.progress(step, 2, f"step {step}")
    return "counted"


@server.tool
async def hang(ctx: Context, detach: bool = False) -> str:
    if detach:
        await ctx.detach()
    seen["waiting"] += 1
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        seen["cancelled"] += 1
        raise


@server.tool(read_only=True)
async def counters() -> dict:
    return seen


@server.tool(task=True)
async def report(ctx: Context) -> str:
    return "published" if await ctx.confirm("Publish?") else "kept"


@server.tool
async def crash(ctx: Context, detach: bool = False) -> str:
    if detach:
        await ctx.detach()
    return await ctx.step("divide", lambda: 1 / 0)


@server.tool
async def touch(ctx: Context) -> str:
    await ctx.resource_updated("desk://news")
    await server.list_changed("tools")
    return "touched"


@server.resource("desk://news", cache_ttl=3600)
async def news() -> str:
    seen["reads"] += 1
    return f"edition {seen['reads']}"


@server.resource("desk://logo", mime_type="image/png")
async def logo() -> bytes:
    return bytes(range(256))


@server.resource("desk://rooms/{room}", complete={"room": ["attic", "hall"]})
async def room(room: str) -> str:
    return room


@server.prompt(complete={"name": ["Ada", "Alan", "Grace"]})
async def greet(name: str) -> str:
    """Greet somebody."""
    return f"Hello, {name}."
