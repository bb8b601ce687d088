"""The shop, and a few more tools, behind the middleware that EXPOSE names."""

import os

from examples.shop import charge_card, server
from nonstick import Context
from nonstick.extensions import CodeMode, ToolSearch

server.middleware({"search": ToolSearch, "code": CodeMode}[os.environ["EXPOSE"]]())


@server.tool(once=True)
def tip(cents: int) -> str:
    return charge_card(cents)


@server.tool
def fee(cents: int) -> str:
    """Nothing protects this one from a repeat."""
    return charge_card(cents)


@server.tool(read_only=True)
def prices() -> list[int]:
    return [250, 750]


@server.tool(scopes="refunds")
def refund() -> str:
    return "refunded"


@server.tool(task=True)
async def run_code(ctx: Context) -> str:
    return f"the server's own: {await ctx.confirm('Sure?')}"
