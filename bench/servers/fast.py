from fastmcp import FastMCP

from bench.servers.catalogue import TOOLS

server = FastMCP("bench")
for tool in TOOLS:
    server.tool(tool)
app = server.http_app(json_response=True, stateless_http=True)
