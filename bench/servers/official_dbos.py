"""What a team would assemble for a durable call: the official SDK, and a DBOS workflow under the client's key."""

import os

from dbos import DBOS, SetWorkflowID
from mcp.server.mcpserver import Context, MCPServer

from bench.servers.catalogue import TOOLS

server = MCPServer("bench", log_level="WARNING")
for tool in TOOLS:
    server.add_tool(tool)
DBOS(config={"name": "bench", "system_database_url": os.environ["DATABASE_URL"], "log_level": "WARNING"})

charges = 0


@DBOS.step()
async def charge(cents: int) -> str:
    global charges
    charges += 1
    return f"charged {cents}"


@DBOS.workflow()
async def payment(cents: int) -> str:
    return await charge(cents)


@server.tool()
async def pay(cents: int, ctx: Context) -> str:
    with SetWorkflowID(ctx.request_context.meta["nonstick/idempotencyKey"]):
        return await payment(cents)


@server.tool()
async def count_charges() -> str:
    return str(charges)


DBOS.launch()
app = server.streamable_http_app(json_response=True, stateless_http=True)
