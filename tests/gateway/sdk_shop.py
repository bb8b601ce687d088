"""A server on the official SDK 2.x, which knows nothing of retries: sdk_shop.py PORT."""

import asyncio
import sys
from pathlib import Path

import uvicorn
from mcp.server import MCPServer

server = MCPServer("shop", log_level="WARNING")


@server.tool()
async def charge(order: str, ledger: str, cents: int = 100) -> str:
    """Charges at once, and answers only when a file beside the ledger lets it."""
    with Path(ledger).open("a") as file:
        print(order, file=file)
    while not Path(f"{ledger}.go").exists():
        await asyncio.sleep(0.02)
    return f"Charged {order}."


uvicorn.run(server.streamable_http_app(stateless_http=True), port=int(sys.argv[1]), log_level="warning")
