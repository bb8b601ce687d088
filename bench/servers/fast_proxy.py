"""FastMCP's proxy under the prefix "up": fast_proxy.py PORT UPSTREAM_URL."""

import sys

import uvicorn
from fastmcp import FastMCP
from fastmcp.server import create_proxy

server = FastMCP("gateway")
server.mount(create_proxy(sys.argv[2]), namespace="up")
app = server.http_app(json_response=True, stateless_http=True)
uvicorn.run(app, port=int(sys.argv[1]), loop="uvloop", http="httptools", access_log=False, log_level="warning")
