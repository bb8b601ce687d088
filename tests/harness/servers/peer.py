"""One server on three frameworks: peer.py mcp1|mcp2|fastmcp TRANSPORT [PORT]."""

import os
import sys
from typing import Annotated

from pydantic import BaseModel

framework, transport = sys.argv[1:3]
port = int(sys.argv[3]) if transport != "stdio" else 0
charges = []


class Guest(BaseModel):
    name: str


if framework == "mcp1":
    from mcp.server.fastmcp import Context, FastMCP

    server = FastMCP("peer", port=port, log_level="ERROR")

    @server.tool()
    async def ask(ctx: Context) -> str:
        return (await ctx.elicit("Who?", Guest)).data.name

    @server._mcp_server.subscribe_resource()
    async def subscribe(uri):
        pass

    @server.tool()
    async def touch(ctx: Context) -> str:
        await ctx.session.send_resource_updated("peer://news")
        return "touched"

elif framework == "mcp2":
    from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve

    server = MCPServer("peer", log_level="ERROR")

    def who():
        return Elicit("Who?", Guest)

    @server.tool()
    async def ask(guest: Annotated[Guest, Resolve(who)]) -> str:
        return guest.name

    @server.tool()
    async def touch(ctx: Context) -> str:
        await ctx.notify_resource_updated("peer://news")
        return "touched"

else:
    from fastmcp import Context, FastMCP

    server = FastMCP("peer")


@server.tool()
async def add(a: int, b: int, ctx: Context) -> int:
    await ctx.report_progress(1, 1)
    return a + b


@server.tool()
async def charge() -> int:
    charges.append(1)
    return len(charges)


@server.tool()
async def fill(size: int) -> str:
    return "x" * size


@server.tool()
async def die() -> str:
    os._exit(3)


@server.resource("peer://news")
def news() -> str:
    return "news"


@server.prompt()
def greet(name: str) -> str:
    return f"Hello, {name}."


server.run(transport, **({"port": port} if port and framework != "mcp1" else {}))
