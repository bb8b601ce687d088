"""Code mode.

One job through the gateway: put the failed orders of a large file (server-filesystem) into a graph (server-memory).
"""

import asyncio
import json
import random
import statistics
import time

import pytest

from nonstick import Client
from tests.harness.programs import PEERS, node

from ._harness import nonstick
from ._load import BenchError

ORDERS = 5000
SCRIPT = """\
import json
text = (await files_read_text_file(path={path!r}))["content"]
failed = [order for order in map(json.loads, text.splitlines()) if order["status"] == "failed"]
entities = [{{"name": order["id"], "entityType": "order", "observations": [order["note"]]}} for order in failed]
len((await memory_create_entities(entities=entities))["entities"])
"""


class Context:
    """Counts what a model reads and writes: the list, each call's arguments, and the text of each result."""

    def __init__(self, client):
        self.client = client
        self.listed = self.exchanged = 0

    async def list(self):
        self.listed = _size(await self.client.list_tools())

    async def call(self, name, **arguments):
        result = await self.client.call(name, arguments)
        self.exchanged += _size(arguments) + len(result.text.encode())
        return result


def run(bench):
    asyncio.run(_run(bench))


async def _run(bench):
    path = bench.folder / "orders.jsonl"
    failed = _write_orders(path)
    rows = []
    for title, expose, job in [("Direct calls", "all", _directly), ("A script", "code", _by_script)]:
        graph = bench.folder / f"{expose}.jsonl"
        async with Client(_gateway(bench, expose, graph).url) as client:
            context = Context(client)
            await context.list()
            await job(context, str(path))
            times = await _times(client) if expose == "code" else []
        if {json.loads(line)["name"] for line in graph.read_text().splitlines()} != failed:
            raise BenchError(f"{title} did not store the {len(failed)} failed orders.")
        rows.append([title, context.listed, context.exchanged, context.listed + context.exchanged])
    report = bench.report
    report.note(f"The file has {ORDERS:,} orders in {path.stat().st_size:,} bytes, of which {len(failed)} failed.")
    report.table(["Bytes in the model's context", "Tool list", "Calls and results", "Total"], rows)
    report.table(["`run_code`", "p50 ms"], times)
    report.target("A script spends less context by", 100 - 100 * rows[1][3] / rows[0][3], "%", at_least=98)


async def _directly(context, path):
    text = (await context.call("files_read_text_file", path=path)).text
    failed = [order for order in map(json.loads, text.splitlines()) if order["status"] == "failed"]
    entities = [{"name": order["id"], "entityType": "order", "observations": [order["note"]]} for order in failed]
    await context.call("memory_create_entities", entities=entities)


async def _by_script(context, path):
    """With the searches that find the two tools, and a look at the file's first lines."""
    for query, needed in [("read a text file", "files_read_text_file"), ("create entities", "memory_create_entities")]:
        if needed not in [tool["name"] for tool in (await context.call("search_tools", query=query)).data["tools"]]:
            raise BenchError(f"the search for {query!r} did not find {needed}.")
    await context.call("run_code", code=f"await files_read_text_file(path={path!r}, head=2)")
    await context.call("run_code", code=SCRIPT.format(path=path))


async def _times(client):
    async def milliseconds(code):
        began = time.perf_counter()
        await client.call("run_code", {"code": code})
        return (time.perf_counter() - began) * 1000

    scripts = {"No calls": "1 + 1", "Ten calls": "for _ in range(10): await files_list_allowed_directories()"}
    return [[name, statistics.median([await milliseconds(code) for _ in range(15)])] for name, code in scripts.items()]


def _gateway(bench, expose, graph):
    try:
        command = node()
    except pytest.skip.Exception as missing:
        raise BenchError(missing) from None
    packages = PEERS / "node_modules" / "@modelcontextprotocol"
    servers = {
        "files": {"args": [str(packages / "server-filesystem/dist/index.js"), str(bench.folder)]},
        "memory": {"args": [str(packages / "server-memory/dist/index.js")], "env": {"MEMORY_FILE_PATH": str(graph)}},
    }
    config = bench.folder / f"{expose}.json"
    servers = {name: server | {"command": command} for name, server in servers.items()}
    config.write_text(json.dumps({"mcpServers": servers, "expose": expose}))
    return bench.start(nonstick("gateway", config), {"NONSTICK_STORE": f"sqlite:///{bench.folder}/{expose}.db"})


def _write_orders(path):
    chance = random.Random(0)
    orders = [
        {
            "id": f"order-{number}",
            "customer": f"customer-{chance.randrange(1000)}",
            "cents": chance.randrange(100, 50_000),
            "status": chance.choices(["shipped", "pending", "failed"], [90, 9, 1])[0],
            "note": f"{chance.randrange(1, 9)} parcels for depot {chance.randrange(40)}, by standard delivery",
        }
        for number in range(ORDERS)
    ]
    path.write_text("\n".join(map(json.dumps, orders)))
    return {order["id"] for order in orders if order["status"] == "failed"}


def _size(value):
    return len(json.dumps(value, separators=(",", ":")))
