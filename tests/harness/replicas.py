"""Replicas on real sockets inside the test's own process, so that a test can see and hold up their handlers."""

import asyncio
import io
import json
import socket
from collections import Counter
from contextlib import asynccontextmanager, redirect_stderr, redirect_stdout

import uvicorn
from pydantic import BaseModel

from nonstick import Auth, Caller, Server
from nonstick._cli.main import main
from tests.harness.processes import PATIENCE, eventually
from tests.harness.wire import TASKS, YES, Wire

TEAMS = {"alice": "red", "alice-again": "red", "bob": "red", "carol": "blue"}


class Basket(BaseModel):
    cents: list[int] = []


async def _verify(token):
    return Caller(token.removesuffix("-again"), claims={"team": TEAMS[token]} if token in TEAMS else {})


def new_server(name, store, **options):
    return Server(name, store=store, auth=Auth(_verify), **options)


@asynccontextmanager
async def hosted(server):
    """The URL of a server, for as long as the block lasts."""
    config = uvicorn.Config(server, interface="asgi3", lifespan="on", ws="none", log_config=None, access_log=False)
    config.load()
    host = uvicorn.Server(config)
    host.lifespan = config.lifespan_class(config)
    listener = socket.create_server(("127.0.0.1", 0))
    await host.startup([listener])
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    finally:
        host.servers[0].close()
        for connection in list(host.server_state.connections):
            connection.transport.abort()
        for task in host.server_state.tasks:
            task.cancel()
        await host.lifespan.shutdown()


class Pair:
    """Two replicas. What is declared on the pair is declared on both; `a` and `b` are Alice's ways to them."""

    def __init__(self, servers, urls, store):
        self.servers, self.urls, self.store = servers, urls, store
        self.a, self.b = (Wire(url, "alice") for url in urls)
        self.task_a, self.task_b = (Wire(url, "alice", TASKS) for url in urls)

    def user(self, token, **options):
        return Wire(self.urls[1], token, **options)

    def tool(self, function=None, **options):
        if function is None:
            return lambda function: self.tool(function, **options)
        return [server.tool(function, **options) for server in self.servers][-1]

    def handle(self, **options):
        return lambda model: [server.handle(**options)(model) for server in self.servers][-1]


class Provider:
    """An outside service. It takes note of each call, and answers once its gate is open."""

    def __init__(self):
        self.calls = []
        self.errors = []  # what the next calls raise
        self.gate = asyncio.Event()
        self.gate.set()

    async def charge(self, what=None) -> str:
        self.calls.append(what)
        receipt = f"receipt-{len(self.calls)}"
        await asyncio.wait_for(self.gate.wait(), PATIENCE)
        if self.errors:
            raise self.errors.pop(0)
        return receipt

    async def held(self, call):
        """Start a call, and give its future once it is waiting here."""
        self.gate.clear()
        before, future = len(self.calls), asyncio.ensure_future(call)
        await eventually(lambda: len(self.calls) > before)
        return future

    def counts(self):
        return Counter(self.calls)


def reason(result):
    return result.get("_meta", {}).get("nonstick/error")


def operation(result):
    return result["_meta"]["nonstick/operation"]


def questions(result):
    return [question["params"]["message"] for question in result["inputRequests"].values()]


async def agreed(wire, tool, arguments=None, response=YES, **options):
    """Call a tool, and give one response to whatever it asks."""
    reply = await wire.call(tool, arguments, **options)
    for _ in range(10):
        if reply.result["resultType"] != "input_required":
            return reply
        reply = await wire.call(tool, arguments, **options, **reply.answered(response))
    raise AssertionError("the questions do not end")


async def polled(wire, id, *statuses):
    """A task, once it has one of these statuses, or else once it has ended."""

    async def reached():
        task = (await wire.request("tasks/get", taskId=id)).result
        return task["status"] in (*statuses, "completed", "failed", "cancelled") and task

    return await eventually(reached)


def text(task):
    return task["result"]["content"][0]["text"]


async def ops(*arguments, status=0):
    """What `nonstick ops` prints, decoded if it is asked for JSON."""
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
        assert await asyncio.to_thread(main, ["ops", *arguments]) == status, output.getvalue()
    return json.loads(output.getvalue()) if "--json" in arguments else output.getvalue()
