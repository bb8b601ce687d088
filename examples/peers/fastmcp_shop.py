"""The shop on FastMCP: `python fastmcp_shop.py PORT`.

It uses what FastMCP offers for replicas: stateless HTTP, a shared key for requestState, and sessions in a shared
store as baskets. A new client is asked by `InputRequiredResult`, and an old one by `ctx.elicit`.
"""

import asyncio
import json
import sys
import time
from typing import Annotated

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier
from fastmcp.server.dependencies import get_session
from fastmcp.server.sessions import create_session
from key_value.aio.stores.filetree import FileTreeStore
from ledger import BASKET_TTL, PATH, STATE_KEY, STATE_TTL, USERS, charge_card
from mcp.server.request_state import RequestStateSecurity
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import Field

server = FastMCP(
    "fastmcp-shop",
    auth=StaticTokenVerifier({token: {"client_id": user, "sub": user} for token, user in USERS.items()}),
    request_state_security=RequestStateSecurity(keys=[STATE_KEY], ttl=STATE_TTL),
    session_state_store=FileTreeStore(data_directory=f"{PATH}.sessions"),
)


async def prices(basket: str) -> list[int]:
    session = await get_session(basket)
    if await session.get("expires") < time.time():
        raise ToolError("No such basket.")
    return await session.get("cents", [])


@server.tool
async def create_basket(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = "eu") -> str:
    """Start an empty basket, and give its handle."""
    basket = await create_session()
    await (await get_session(basket)).set("expires", time.time() + BASKET_TTL)
    return basket


@server.tool
async def add_item(basket: str, cents: int) -> int:
    """Add an item at this price, and give the basket's total in cents."""
    items = [*await prices(basket), cents]
    await (await get_session(basket)).set("cents", items)
    await server.notify_resource_updated(f"basket://{basket}")
    return sum(items)


@server.resource("basket://{basket}")
async def contents(basket: str) -> str:
    """The prices in a basket."""
    return json.dumps({"cents": await prices(basket)})


@server.tool
async def checkout(basket: str, ctx: Context) -> str | InputRequiredResult:
    """Ask the user to confirm the total, charge it, and give the receipt."""
    total = sum(await prices(basket))
    if ctx.request_context.protocol_version < "2026-07-28":
        answer = await ctx.elicit(f"Pay {total}?", bool)
        confirmed = answer.action == "accept" and answer.data
    elif ctx.input_responses and ctx.request_state == str(total):
        confirmed = ctx.input_responses["pay"].action == "accept"
    else:
        form = ElicitRequestFormParams(message=f"Pay {total}?", requested_schema={"type": "object", "properties": {}})
        return InputRequiredResult(input_requests={"pay": ElicitRequest(params=form)}, request_state=str(total))
    if not confirmed:
        raise ToolError("Not confirmed.")
    return await asyncio.to_thread(charge_card, total)


if __name__ == "__main__":
    server.run("http", port=int(sys.argv[1]), stateless_http=True, host_origin_protection=True, show_banner=False)
