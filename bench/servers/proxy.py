"""The least that a proxy on aiohttp can do: proxy.py PORT UPSTREAM_URL."""

import sys

import aiohttp
import uvloop
from aiohttp import web


async def make():
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())

    async def forward(request):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        async with session.post(sys.argv[2], data=await request.read(), headers=headers) as reply:
            return web.Response(body=await reply.read(), status=reply.status, content_type=reply.content_type)

    app = web.Application(client_max_size=2**24)
    app.router.add_post("/mcp", forward)
    return app


web.run_app(make(), host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())
