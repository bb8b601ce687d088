import os

from bench.servers.catalogue import TOOLS
from nonstick import JWTAuth, Server

issuer = os.environ.get("BENCH_ISSUER")
server = Server("bench", auth=JWTAuth(issuer, "bench") if issuer else None)
for tool in TOOLS:
    server.tool(tool)
