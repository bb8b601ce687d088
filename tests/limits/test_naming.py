"""A refusal names its limit, and the setting as its reader would write it."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel

from nonstick import Context, Gateway, Limits, RateLimit, Server
from nonstick.extensions import CodeMode
from tests.harness.hosted import hosted
from tests.harness.old_wire import initialized
from tests.harness.wire import TASKS, Wire


class Note(BaseModel):
    text: str


class Kernel:
    pass


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("NONSTICK_STORE", f"sqlite:///{tmp_path}/store.db")


def shop(code=None, **options):
    server = Server("shop", changing_lists=True, **options)
    server.handle(ttl=600)(Note)
    server.handle(ttl=600, live=True)(Kernel)
    if code is not None:
        server.middleware(CodeMode(**code))

    @server.tool
    async def echo(text: str = "", size: int = 1) -> str:
        return text * size

    @server.tool
    async def hang(text: str = "") -> str:
        await asyncio.Event().wait()

    @server.tool(task=True)
    async def later() -> str:
        await asyncio.Event().wait()

    @server.tool(once=True)
    async def steps(ctx: Context, size: int = 1) -> None:
        for _ in range(4):
            await ctx.step("make", lambda: "x" * size)

    @server.tool(once=True)
    async def waits(ctx: Context, seconds: float) -> None:
        for _ in range(4):
            await ctx.sleep(seconds)

    @server.tool
    async def note(ctx: Context, text: str = "") -> str:
        return (await ctx.create(Note(text=text))).id

    @server.tool
    async def kernel(ctx: Context) -> str:
        return (await ctx.create(Kernel())).id

    @server.tool
    async def ask(ctx: Context) -> bool:
        return await ctx.confirm("Sure?")

    return server


def call(tool, times=1, **arguments):
    async def provoke(wire):
        return [await wire.call(tool, arguments) for _ in range(times)][-1].messages[-1]

    return provoke


async def first_to_end(requests):
    tasks = [asyncio.create_task(each) for each in requests]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    return done.pop().result().messages[-1]


def crowd(tool, **arguments):
    return lambda wire: first_to_end(wire.call(tool, arguments) for _ in range(3))


def listen(wire):
    return first_to_end(wire.request("subscriptions/listen", notifications={"toolsListChanged": True}) for _ in "abc")


async def upload_slowly(wire):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(wire.url.split(":")[2].removesuffix("/mcp")))
    writer.write(b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
    reply = await reader.read()
    writer.close()
    return reply.decode()


async def leave_unanswered(wire):
    return (await (await initialized(wire.url)).call("ask")).messages[-1]


def queue(wire):
    return call("later", 3)(Wire(wire.url, capabilities=TASKS))


def script(code):
    return call("run_code", code=code)


def camel(field):
    first, *rest = field.split("_")
    return first + "".join(map(str.title, rest))


@asynccontextmanager
async def gateway(entry=None, **top_level):
    async with hosted(shop(limits=Limits(shutdown=0.1))) as upstream:
        servers = {"shop": {"url": upstream.url, "prefix": ""} | (entry or {})}
        async with hosted(Gateway({"mcpServers": servers} | top_level)) as wire:
            yield wire


async def check(provoke, wire, value, setting):
    said = json.dumps(await provoke(wire))
    assert re.search(rf"[ (]{value}\b", said), said
    assert setting in said, said


AT_THE_EDGE = [
    ("body_bytes", 2000, call("echo", text="x" * 2000)),
    ("buffered_bytes", 20_000, crowd("hang", text="x" * 9000)),
    ("upload", 0.1, upload_slowly),
    ("calls", 2, crowd("hang")),
    ("streams", 2, listen),
    ("question_ttl", 0.1, leave_unanswered),
]
IN_A_HANDLER = [
    ("steps", 3, call("steps")),
    ("steps", 3, call("waits", seconds=0)),
    ("steps", 3, call("waits", seconds=0.05)),  # a worker comes to the limit
    ("step_bytes", 50, call("steps", size=100)),
    ("handle_bytes", 50, call("note", text="x" * 100)),
    ("handles", 2, call("note", 3)),
    ("live_objects", 2, call("kernel", 3)),
    ("replica_objects", 2, call("kernel", 3)),
    ("queued_tasks", 2, queue),
]
OF_A_SCRIPT = [
    ("memory_bytes", 10_000_000, script("len('x' * 20_000_000)")),
    ("run_time", 0.1, script("while True:\n  pass")),
    ("wall_time", 0.5, script("await hang()")),
    ("calls", 2, script("for _ in range(3):\n  await echo()")),
    ("output_bytes", 50, script("'x' * 100")),
]


@pytest.mark.parametrize(("field", "value", "provoke"), AT_THE_EDGE + IN_A_HANDLER)
async def test_a_servers_limit(field, value, provoke):
    async with hosted(shop(limits=Limits(shutdown=0.1, **{field: value}))) as wire:
        await check(provoke, wire, value, f"Limits({field}=)")


@pytest.mark.parametrize(("field", "value", "provoke"), AT_THE_EDGE)
async def test_a_gateways_limit(field, value, provoke):
    async with gateway(limits={camel(field): value, "shutdown": 0.1}) as wire:
        await check(provoke, wire, value, f"limits.{camel(field)}")


@pytest.mark.parametrize(("field", "value", "provoke"), OF_A_SCRIPT)
async def test_a_scripts_limit(field, value, provoke):
    async with hosted(shop({field: value}, limits=Limits(shutdown=0.1))) as wire:
        await check(provoke, wire, value, f"CodeMode({field}=)")


async def test_the_number_of_scripts():
    async with hosted(shop({"scripts": 1}, limits=Limits(shutdown=0.1, wait=0.1))) as wire:
        await check(crowd("run_code", code="await hang()"), wire, 1, "CodeMode(scripts=)")
        await check(crowd("run_code", code="await hang()"), wire, 0.1, "Limits(wait=)")


async def test_a_servers_rate_limit():
    async with hosted(shop(rate_limits=[RateLimit(calls=2, seconds=600)])) as wire:
        await check(call("echo", 3), wire, 2, "Server(rate_limits=)")


@pytest.mark.parametrize(
    ("entry", "top_level", "provoke", "value", "setting"),
    [
        ({"maxResultBytes": 9000}, {}, call("echo", text="x", size=10_000), 9000, "maxResultBytes"),
        (
            {"maxResultBytes": 9000, "once": {"echo": "text"}},
            {},
            call("echo", text="x", size=9000),
            9000,
            "maxResultBytes",
        ),
        ({"timeout": 3}, {}, call("hang"), 3, "timeout"),
        ({}, {"rateLimits": [{"calls": 2, "seconds": 600}]}, call("echo", 3), 2, "rateLimits"),
        ({"confirm": "echo"}, {"limits": {"shownBytes": 50}}, call("echo", text="x" * 99), 50, "limits.shownBytes"),
        ({}, {"expose": "code", "code": {"outputBytes": 50}}, script("'x' * 100"), 50, "code.outputBytes"),
    ],
)
async def test_a_gateways_other_keys(entry, top_level, provoke, value, setting):
    async with gateway(entry, **top_level) as wire:
        await check(provoke, wire, value, setting)
