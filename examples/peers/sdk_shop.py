"""The shop on the official Python SDK: `python sdk_shop.py PORT`, or no port for stdio.

It uses what the SDK offers for replicas: stateless HTTP, a shared key for requestState, and a resolver that asks
clients of either era. The SDK has no handles, so baskets are rows with an owner and an expiry.
"""

import json
import secrets
import sys
import time
from typing import Annotated

from ledger import BASKET_TTL, STATE_KEY, STATE_TTL, USERS, charge_card, sql
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.request_state import RequestStateSecurity
from pydantic import BaseModel, Field

PORT = int(sys.argv[1]) if sys.argv[1:] else None


class Tokens:
    async def verify_token(self, token: str) -> AccessToken | None:
        return AccessToken(token=token, client_id="shop", subject=USERS[token], scopes=[]) if token in USERS else None


server = MCPServer(
    "sdk-shop",
    token_verifier=Tokens(),
    auth=AuthSettings(issuer_url="https://login.example.com", resource_server_url=f"http://127.0.0.1:{PORT or 80}/mcp"),
    request_state_security=RequestStateSecurity(keys=[STATE_KEY], ttl=STATE_TTL),
)
sql("CREATE TABLE IF NOT EXISTS baskets (id TEXT PRIMARY KEY, owner TEXT, expires REAL, cents TEXT)")


def caller() -> str:
    return token.subject if (token := get_access_token()) else "local"


def prices(basket: str) -> list[int]:
    if not (
        rows := sql(
            "SELECT cents FROM baskets WHERE id = ? AND owner = ? AND expires > ?", basket, caller(), time.time()
        )
    ):
        raise ToolError("No such basket.")
    return json.loads(rows[0][0])


@server.tool()
def create_basket(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = "eu") -> str:
    """Start an empty basket, and give its handle."""
    basket = f"basket_{secrets.token_hex(16)}"
    sql("INSERT INTO baskets VALUES (?, ?, ?, '[]')", basket, caller(), time.time() + BASKET_TTL)
    return basket


@server.tool()
async def add_item(basket: str, cents: int, ctx: Context) -> int:
    """Add an item at this price, and give the basket's total in cents."""
    total = sum(prices(basket)) + cents
    sql("UPDATE baskets SET cents = json_insert(cents, '$[#]', ?) WHERE id = ?", cents, basket)
    await ctx.notify_resource_updated(f"basket://{basket}")
    return total


@server.resource("basket://{basket}")
def contents(basket: str) -> str:
    """The prices in a basket."""
    return json.dumps({"cents": prices(basket)})


class Confirmation(BaseModel):
    pay: bool


def confirm(basket: str) -> Elicit[Confirmation]:
    return Elicit(f"Pay {sum(prices(basket))}?", Confirmation)


@server.tool()
def checkout(basket: str, answer: Annotated[Confirmation, Resolve(confirm)]) -> str:
    """Ask the user to confirm the total, charge it, and give the receipt."""
    if not answer.pay:
        raise ToolError("Not confirmed.")
    return charge_card(sum(prices(basket)))


if __name__ == "__main__":
    server.run("streamable-http", port=PORT, stateless_http=True) if PORT else server.run()
