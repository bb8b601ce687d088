from mcp.server import MCPServer

from bench.servers.catalogue import TOOLS

server = MCPServer("bench", log_level="WARNING")
for tool in TOOLS:
    server.add_tool(tool)
app = server.streamable_http_app(json_response=True, stateless_http=True)
