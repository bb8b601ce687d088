"""A correct shop that shares no code with Nonstick, and a switch for each way to break it.

As a program: `python faulty.py PORT FOLDER [FAULT ...]`.
"""

import asyncio
import base64
import hmac
import json
import os
import secrets
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import aiohttp
from aiohttp import web

NEW, OLD = "2026-07-28", ["2025-11-25", "2025-06-18", "2025-03-26"]
USERS = {"Bearer alice-s3cret": "alice", "Bearer bob-s3cret": "bob"}
METADATA = "/.well-known/oauth-protected-resource/mcp"
FORM = {"type": "object", "properties": {"pay": {"type": "boolean"}, "name": {"type": "string"}}, "required": ["name"]}
QUESTION = {"method": "elicitation/create", "params": {"message": "Pay?", "requestedSchema": FORM}}
LOCK_SECONDS = 5
HOSTILE = "<script>alert(1)</script><img src=x>]]>\x1b[2J\x00\u202e"


class Refusal(Exception):
    def __init__(self, code, message, status=400, data=None):
        self.error, self.status = {"code": code, "message": message, "data": data}, status


def text(value, error=False):
    return {"content": [{"type": "text", "text": str(value)}], "isError": error}


class Shop:
    def __init__(self, name, folder, faults=(), ttl=3600, collector=None):
        self.name, self.folder, self.faults, self.ttl, self.collector = name, Path(folder), set(faults), ttl, collector
        self.sql("CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, value TEXT)")
        for file in ("charges", "access.log"):
            (self.folder / file).touch()
        self.app = web.Application()
        self.app.add_routes([web.route("*", "/mcp", self.serve), web.get(METADATA, self.metadata)])
        self.app.router.add_get("/sse", self.sse)

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.folder / "shop.db", timeout=30, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = OFF")
            return database.execute(statement, values).fetchall()

    def key(self, kind, id):
        """The fault "local-KIND" keeps that kind of row from the other replica."""
        return f"{self.name if f'local-{kind}' in self.faults else ''}/{kind}/{id}"

    def get(self, kind, id):
        rows = self.sql("SELECT value FROM rows WHERE key = ?", self.key(kind, id))
        return json.loads(rows[0][0]) if rows else None

    def put(self, kind, id, value, verb="REPLACE"):
        return self.sql(f"{verb} INTO rows VALUES (?, ?) RETURNING key", self.key(kind, id), json.dumps(value))

    def append(self, file, line):
        with (self.folder / file).open("a") as out:
            print(line, file=out)

    def on_b(self, fault):
        return fault in self.faults and self.name == "B"

    async def metadata(self, _):
        found = {"resource": "https://shop.example/mcp", "authorization_servers": ["https://login.example"]}
        return web.json_response(found, status=404 if "no-metadata" in self.faults else 200)

    async def sse(self, _):
        status = 200 if self.faults & {"http-sse", "http-sse-beside"} else 404
        return web.Response(text="event: endpoint\ndata: /post\n\n", content_type="text/event-stream", status=status)

    async def serve(self, request):
        logged = {k: v for k, v in request.headers.items() if "logs-headers" in self.faults and "Param" in k}
        self.append("access.log", f"{self.name} {request.method} {logged}")
        if "Origin" in request.headers and "any-origin" not in self.faults:
            return web.Response(status=403)
        token = request.headers.get("Authorization")
        if not (user := USERS.get(token, token and "any-token" in self.faults and "alice")) or self.on_b("no-users"):
            bearer = f'Bearer resource_metadata="http://{request.host}{METADATA}"'
            challenge = [("WWW-Authenticate", "Negotiate"), ("WWW-Authenticate", bearer)]
            if self.faults & {"basic-auth", "fixed-tokens"}:
                challenge = {"WWW-Authenticate": "Basic" if "basic-auth" in self.faults else "Bearer"}
            return web.Response(status=401, headers={} if "no-challenge" in self.faults else challenge)
        if request.method == "GET" and "http-sse" in self.faults:
            return await self.sse(request)
        if request.method != "POST":
            return web.Response(status=405)
        body = await request.json()
        self.append("methods", body.get("method"))
        if self.on_b("rate-limit") and body.get("method") == "tools/call":
            return web.Response(status=429)
        try:
            new = "io.modelcontextprotocol/protocolVersion" in body.get("params", {}).get("_meta", {})
            result = await (self.new if new else self.old)(request, body, user)
        except Refusal as refusal:
            return web.json_response(
                {"jsonrpc": "2.0", "id": body.get("id"), "error": refusal.error}, status=refusal.status
            )
        if isinstance(result, web.StreamResponse):
            return result
        return web.json_response({"jsonrpc": "2.0", "id": body["id"], "result": {"resultType": "complete"} | result})

    async def old(self, request, body, user):
        method, params = body.get("method"), body.get("params", {})
        if "new-only" in self.faults:
            raise Refusal(-32022, "Unsupported version")
        if method == "initialize":
            self.put("session", session := secrets.token_hex(8), True)
            revision = NEW if "tells-old-clients-new" in self.faults else params["protocolVersion"]
            result = {"protocolVersion": revision, "capabilities": {"tools": {}}, "serverInfo": {"name": "faulty"}}
            return web.json_response(
                {"jsonrpc": "2.0", "id": body["id"], "result": result}, headers={"Mcp-Session-Id": session}
            )
        if not self.get("session", request.headers.get("Mcp-Session-Id")):
            raise Refusal(-32001, "Session not found", 404)
        if method is None:
            if not self.get("question", body["id"]):
                raise Refusal(-32600, "Nobody waits for that answer")
            self.put("answer", body["id"], body["result"])
        if method is None or "id" not in body:
            return web.Response(status=202)
        if "old-baskets-in-session" in self.faults:
            user += self.name
        if params.get("name") != "checkout":
            return await self.dispatch(request, method, params, user)
        if "skips-old-question" in self.faults:
            return await self.charge(params["arguments"]["basket"])
        send, stream = await self.stream(request)
        self.put("question", id := secrets.token_hex(8), True)
        await send({"id": id} | QUESTION)
        if await self.wait(lambda: self.get("answer", id) or not request.transport) and request.transport:
            await send({"id": body["id"], "result": await self.charge(params["arguments"]["basket"])})
        return stream

    async def new(self, request, body, user):
        method, params = body["method"], body["params"]
        if "old-only" in self.faults:
            raise Refusal(-32000, "No valid session id")
        version = params["_meta"]["io.modelcontextprotocol/protocolVersion"]
        name = params.get("name") or params.get("uri") or params.get("taskId")
        if "no-tools" in self.faults and method.startswith("tools/"):
            raise Refusal(-32601, "Method not found", 404)
        if "new-only" in self.faults and version != NEW:
            raise Refusal(-32022, "Unsupported version", data={"supported": [NEW], "requested": version})
        mirrored = {"MCP-Protocol-Version": version, "Mcp-Method": method, "Mcp-Name": name}
        if "trusts-tool-names" in self.faults and method == "tools/call":
            del mirrored["Mcp-Name"]
        for header, value in (mirrored | {"Mcp-Param-Zone": params.get("arguments", {}).get("region")}).items():
            if request.headers.get(header) != value and f"trusts-{header}" not in self.faults:
                raise Refusal(-32020, f"{header} disagrees with the body")
        if version not in (NEW, *OLD) and "any-version" not in self.faults:
            raise Refusal(-32022, "Unsupported version", data={"supported": [NEW, *OLD], "requested": version})
        await self.export(method, params["_meta"].get("traceparent"))
        if method == "subscriptions/listen":
            return await self.listen(request, params["notifications"])
        return await self.dispatch(request, method, params, user)

    async def dispatch(self, request, method, params, user):
        hints = {} if "no-hints" in self.faults else {"ttlMs": 1000, "cacheScope": "public"}
        if method == "server/discover" and "no-discover" not in self.faults:
            extra = {"logging": {}} if "logging" in self.faults or self.on_b("other-build") else {}
            info = {"io.modelcontextprotocol/serverInfo": {"name": HOSTILE if "hostile" in self.faults else "faulty"}}
            return hints | {
                "supportedVersions": [NEW],
                "capabilities": ({} if "no-tools" in self.faults else {"tools": {}}) | {"resources": {}} | extra,
                "_meta": info,
            }
        if method == "tools/list":
            return hints | self.tools(params.get("cursor"), user)
        if method == "resources/list":
            news = [{"uri": f"news://{time.time()}", "name": "news"}] * ("busy-catalogue" in self.faults)
            return hints | {"resources": [{"uri": "clock://now", "name": "clock"}, *news]}
        if method == "resources/read":
            if params["uri"] == "clock://now":
                now = {"contents": [{"uri": "clock://now", "text": str(time.time() * ("ticking" in self.faults))}]}
                return now if "no-read-hints" in self.faults else hints | now
            scope = {} if "public-baskets" in self.faults else {"cacheScope": "private"}
            basket = self.basket(params["uri"].removeprefix("basket://"), user)
            return hints | scope | {"contents": [{"uri": params["uri"], "text": str(basket["total"])}]}
        if method == "tasks/get":
            if not self.get("task", params["taskId"]):
                raise Refusal(-32602, "No such task")
            status = "failed" if "task-fails" in self.faults else "completed"
            done = text("lost" if self.on_b("other-task-result") else "delivered")
            return {"taskId": params["taskId"], "status": status, "result": done}
        if method == "tools/call" and user == "bob" and "bob-may-only-look" in self.faults:
            return text("You may not shop here.", error=True)
        if method == "tools/call" and params["name"] in ("create_basket", "add_item", "checkout", "deliver", "charges"):
            result = await getattr(self, params["name"])(params, user, **params["arguments"])
            if "hostile" in self.faults and params["name"] == "checkout" and "content" in result:
                return text(f"{HOSTILE} {request.headers['Authorization']} {secrets.token_hex(4)}")
            return result
        raise Refusal(-32601, "Method not found", 404)

    def tools(self, cursor, user):
        field = "apiKey" if "mirrors-secret" in self.faults else "region"
        marked = {field: {"type": "object" if "mirrors-object" in self.faults else "string", "x-mcp-header": "Zone"}}
        if "mirrors-password" in self.faults:
            marked[field]["format"] = "password"
        tools = [{"name": "create_basket", "inputSchema": {"type": "object", "properties": marked}}]
        for name in ("add_item", "checkout", "deliver"):
            tools.append(
                {"name": name, "inputSchema": {"type": "object", "properties": {"basket": {"type": "string"}}}}
            )
        if "wordy" in self.faults:
            tools[0]["description"] = "word " * 10_000
        if self.on_b("other-order"):
            tools.reverse()
        if self.on_b("other-tools") or ("personal-tools" in self.faults and user == "bob"):
            del tools[1]
        if "personal-last-page" in self.faults:
            tools[-1]["description"] = f"For {user}."
        if cursor is None:
            self.put("cursor", cursor := secrets.token_hex(4), True)
            return {"tools": tools[:2], "nextCursor": cursor}
        if not self.get("cursor", cursor):
            raise Refusal(-32602, "Unknown cursor")
        return {"tools": tools[2:]}

    def basket(self, id, user):
        basket = self.get("basket", id)
        if not basket and "invents-baskets" in self.faults:
            return {"owner": user, "total": 0, "expires": time.time() + 60}
        mine = basket and (basket["owner"] == user or "anyones-basket" in self.faults)
        if not mine or (basket["expires"] < time.time() and "baskets-last" not in self.faults):
            raise Refusal(-32602, "No such basket")
        return basket

    async def create_basket(self, params, user, region=None):
        lives = self.ttl if "short-baskets" in self.faults else 3600
        id = "0" * 24 if "one-basket" in self.faults else secrets.token_hex(12)
        self.put("basket", id, {"owner": user, "total": 0, "expires": time.time() + lives})
        return text(f"Made basket {id}.") | {"structuredContent": {"basket": {"id": id}, "price": 1250}}

    async def add_item(self, params, user, basket, cents):
        found = self.basket(basket, user)
        self.put("basket", basket, found | {"total": found["total"] + cents})
        self.put("change", f"basket://{basket}", secrets.token_hex(4))
        return text(found["total"] + cents)

    async def deliver(self, params, user, basket):
        self.put("task", id := secrets.token_hex(8), True)
        return {"resultType": "task", "taskId": id, "status": "working"}

    async def charges(self, params, user):
        return text(json.dumps({"charges": len((self.folder / "charges").read_text().splitlines())}))

    def sign(self, payload):
        return hmac.digest(self.key("secret", "").encode(), payload.encode(), "sha256").hex()

    async def checkout(self, params, user, basket):
        self.basket(basket, user)
        if params.get("requestState") == "working":
            return await self.charge(basket)
        if "inputResponses" not in params:
            return self.ask(user, 2 if "asks-twice" in self.faults else 1)
        if params["inputResponses"]["pay"] != {"action": "accept", "content": {"pay": True, "name": "Alice"}}:
            return text("Not confirmed.", error=True)
        payload, _, signature = params["requestState"].partition(".")
        if signature != self.sign(payload) and not self.faults & {"unsigned-state", "unchecked-signature"}:
            if "asks-afresh" in self.faults:
                return self.ask(user, 1, "That went wrong. Pay?")
            if "charges-then-checks" in self.faults:
                await self.charge(basket)
            raise Refusal(-32602, "Bad state")
        try:
            state = json.loads(base64.urlsafe_b64decode(payload + "=="))
        except ValueError:
            raise Refusal(-32602, "Bad state") from None
        if state["user"] != user and "anyones-state" not in self.faults:
            raise Refusal(-32602, "Bad state")
        if state["until"] < time.time() and "state-lasts" not in self.faults:
            raise Refusal(-32602, "Bad state")
        if state["left"] > 1:
            return self.ask(user, state["left"] - 1, "Really pay?")
        return await asyncio.shield(self.charge(basket))

    def ask(self, user, left, message="Pay?"):
        filler = [[]] * 100 if "unchecked-signature" in self.faults else []
        facts = {"filler": filler, "user": user, "until": time.time() + self.ttl, "left": left, "more": filler}
        payload = base64.urlsafe_b64encode(json.dumps(facts).encode()).decode()
        state = payload if "unsigned-state" in self.faults else f"{payload}.{self.sign(payload)}"
        question = QUESTION | {"params": QUESTION["params"] | {"message": message}}
        return {"resultType": "input_required", "inputRequests": {"pay": question}, "requestState": state}

    async def charge(self, basket):
        claimed = self.put("claim", basket, time.time(), "INSERT OR IGNORE")
        if not claimed and "repeats" not in self.faults:
            if "says-already-paid" in self.faults or ("says-busy" in self.faults and not self.get("receipt", basket)):
                return text("Not now.", error=True)
            if "says-come-back" in self.faults and not self.get("receipt", basket):
                return {"resultType": "input_required", "requestState": "working"}
            if "lock-lapses" in self.faults and time.time() < self.get("claim", basket) + LOCK_SECONDS:
                return text("Not now.", error=True)
            if "claims-late" not in self.faults:
                await self.wait(
                    lambda: self.get("receipt", basket) or not self.get("holder", basket) or self.orphaned(basket)
                )
            if receipt := self.get("receipt", basket):
                return text("a-new-receipt" if "new-receipt" in self.faults else receipt)
            if not self.faults & {"claims-late", "repeats-after-crash", "lock-lapses"}:
                return text("The outcome is unknown.", error=True)
        self.put("holder", basket, os.getpid())
        self.append("charges", basket)
        await asyncio.sleep(0 if "instant" in self.faults else float(os.environ.get("CHARGE_SECONDS", 0.1)))
        self.put("receipt", basket, receipt := f"receipt-{secrets.token_hex(4)}")
        return text(receipt)

    def orphaned(self, basket):
        try:
            status = Path(f"/proc/{self.get('holder', basket)}/stat").read_text()
        except OSError:
            return True
        return status.rpartition(")")[2].split()[0] == "Z"

    async def listen(self, request, wanted):
        [uri] = wanted["resourceSubscriptions"]
        send, stream = await self.stream(request)
        seen = self.get("change", uri)
        await send(
            {
                "method": "notifications/subscriptions/acknowledged",
                "params": {"notifications": {"resourceSubscriptions": [uri]}},
            }
        )
        updated = {"method": "notifications/resources/updated", "params": {"uri": uri}}
        if "reports-an-earlier-change" in self.faults:
            await send(updated)
        await self.wait(lambda: self.get("change", uri) != seen or not request.transport)
        if request.transport and "never-notifies" not in self.faults:
            await send(updated)
        return stream

    async def stream(self, request):
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        return lambda message: stream.write(
            f"data: {json.dumps({'jsonrpc': '2.0'} | message)}\r\n\r\n".encode()
        ), stream

    async def wait(self, condition):
        for _ in range(3000):
            if found := condition():
                return found
            await asyncio.sleep(0.02)
        return None

    async def export(self, name, traceparent):
        if self.collector and traceparent and "no-spans" not in self.faults:
            _, trace, parent, _ = traceparent.split("-")
            span = {
                "traceId": secrets.token_hex(16) if self.on_b("new-trace") else trace,
                "parentSpanId": parent,
                "name": name,
            }
            async with aiohttp.ClientSession() as session:
                export = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
                await session.post(f"{self.collector}/v1/traces", json=export, compress="gzip")


if __name__ == "__main__":
    port, folder, *faults = sys.argv[1:]
    shop = Shop(port, folder, faults, float(os.environ.get("TTL", 3600)))
    shop.append("pids", os.getpid())
    web.run_app(shop.app, host="127.0.0.1", port=int(port), shutdown_timeout=0.1)
