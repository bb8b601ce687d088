"""A server whose replies a test scripts, and a proxy that loses replies."""

import asyncio
import inspect
import json
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

DISCOVERY = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
INITIALIZED = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "old"}}
CUT = object()


def text(words, **more):
    return {"content": [{"type": "text", "text": words}]} | more


def tool(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}} | more


def error(code, message="No.", data=None, status=200, headers=None):
    def reply(seen):
        body = {"jsonrpc": "2.0", "id": seen.id, "error": {"code": code, "message": message, "data": data}}
        return web.json_response(body, status=status, headers=headers)

    return reply


def http(status, body="", content_type="text/html", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda _: web.Response(status=status, text=body, content_type=content_type, headers=headers)


def events(body):
    return http(200, body, "text/event-stream")


@dataclass
class Seen:
    method: str
    id: object
    params: dict
    request: web.Request

    @property
    def headers(self):
        return self.request.headers

    def reply(self, result):
        return json.dumps({"jsonrpc": "2.0", "id": self.id, "result": result})


class Scripted:
    """`script` maps a method to a result, CUT, a function of a `Seen`, or a list of those whose last one repeats."""

    def __init__(self, tls=None):
        self._tls = tls
        self.script = {"server/discover": DISCOVERY}
        self.seen = []

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}/mcp"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def requests(self, method):
        return [seen for seen in self.seen if seen.method == method]

    def be_old(self):
        def initialize(seen):
            session = {"Mcp-Session-Id": f"session-{len(self.requests('initialize'))}"}
            return web.Response(text=seen.reply(INITIALIZED), content_type="application/json", headers=session)

        self.script |= {"server/discover": http(404), "initialize": initialize}

    async def _serve(self, request):
        body = await request.json() if request.method == "POST" else {"method": request.method}
        seen = Seen(body.get("method"), body.get("id"), body.get("params", {}), request)
        self.seen.append(seen)
        usual = http(405) if request.method != "POST" else http(202) if seen.id is None else error(-32601)
        step = self.script.get(seen.method, usual)
        if isinstance(step, list):
            step = step.pop(0) if len(step) > 1 else step[0]
        if callable(step):
            step = await outcome if inspect.isawaitable(outcome := step(seen)) else outcome
        if step is CUT:
            request.transport.abort()
            return web.Response()
        return web.Response(text=seen.reply(step), content_type="application/json") if type(step) is dict else step


class Cutter:
    """Passes every request on, but cuts the connection in place of the first reply that holds `needle`."""

    def __init__(self, port, needle):
        self.cuts = 0
        self.sent = b""
        self._port = port
        self._needle = needle
        self._pumps = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/mcp"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for pump in self._pumps:
            pump.cancel()
        await asyncio.gather(*self._pumps, return_exceptions=True)

    async def _serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        self._pumps.add(asyncio.create_task(self._pump(from_client, to_server, up=True)))
        self._pumps.add(asyncio.create_task(self._pump(from_server, to_client, up=False)))

    async def _pump(self, reader, writer, up):
        try:
            with suppress(OSError):
                while data := await reader.read(2**16):
                    self.sent += data if up else b""
                    if not up and not self.cuts and self._needle(data):
                        self.cuts += 1
                        return
                    writer.write(data)
        finally:
            writer.close()
