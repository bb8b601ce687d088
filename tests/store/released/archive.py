"""A server that leaves one of everything in its store, to last a century.

`python -m tests.store.released.archive VERSION` writes the folder VERSION: a dump of each kind of store, and what
a client held at that moment. Do that for each release, and never change the folder of one that is out.
"""

import asyncio
import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

import asyncpg
import pytest
from pydantic import BaseModel

from nonstick import Context, Handle, Limits, Server, StaticTokens, ToolError
from nonstick._store.location import sqlite_path
from tests.harness.replicas import Provider, agreed, hosted, polled
from tests.harness.stores import Cluster, postgres_folder
from tests.harness.wire import NO, TASKS, YES, Wire

from . import annex
from .annex import CENTURY, LASTING

FOLDER = Path(__file__).parent
LIMITS = Limits(**LASTING, lease=1)
INVOICE = {"invoice": {"number": "Ä-17", "day": "2026-07-28", "amount": "9.50", "rate": 0.5, "tags": ["b", "a"]}}


class Basket(BaseModel):
    cents: list[int] = []


class Cursor(BaseModel):
    offset: int


class Invoice(BaseModel):
    number: str
    day: date
    amount: Decimal
    rate: float
    tags: set[str]


def scan() -> bytes:
    return b"\xff" * 900  # long enough for a row of its own


def archive(store, provider, last_step):
    """`last_step` is the function of the step in which a checkout was interrupted."""
    server = Server("archive", store=store, auth=StaticTokens({"alice": "alice", "bob": "bob"}), limits=LIMITS)
    server.handle(ttl=CENTURY)(Basket)
    server.handle(ttl=CENTURY, sealed=True)(Cursor)

    @server.tool
    async def create(ctx: Context) -> dict:
        return {"basket": (await ctx.create(Basket(cents=[10]))).id, "cursor": (await ctx.create(Cursor(offset=7))).id}

    @server.tool
    async def read(basket: Handle[Basket], cursor: Handle[Cursor]) -> str:
        return f"{basket.value.cents} {cursor.value.offset}"

    @server.tool(once="invoice")
    async def settle(invoice: Invoice, ctx: Context) -> str:
        return await ctx.step("charge", provider.charge, invoice)

    @server.tool(once=True)
    async def whole() -> str:
        return await provider.charge("whole")

    @server.tool(once="basket")
    async def checkout(basket: Handle[Basket], ctx: Context) -> str:
        total = sum(basket.value.cents)
        if not await ctx.confirm("Pay a fee?"):
            raise ToolError("Not confirmed.")
        async with basket.edit() as value:
            value.cents.append(1)
        scanned = await ctx.step("scan", scan)
        lines = [await ctx.step("line", provider.charge, total + n) for n in range(18)]  # enough for a page
        receipt = await ctx.step("charge", last_step, ctx.key("charge"), retry=True)
        return f"{len(scanned)} {len(set(lines))} {receipt}"

    async def ship(order: int, ctx: Context) -> str:
        label = await ctx.step("label", provider.charge, "label")
        return label if await ctx.confirm("Ship?") else "kept"

    server.tool(ship)
    server.tool(ship, name="deliver", once="order", task=True)
    return server


async def fill(store, dump):
    """The dump, taken in the middle of a step as a crash would leave it, and what the client held."""
    provider, dumps = Provider(), []
    with pytest.MonkeyPatch.context() as monkeypatch:
        held = {"annex": await annex.fill(store, monkeypatch)}

    def last_step(key: str) -> str:
        held["key"] = key
        dumps.append(dump())
        return "paid"

    async with hosted(archive(store, provider, last_step)) as url:
        wire, tasks = Wire(url, "alice"), Wire(url, "alice", TASKS)
        held["handles"] = (await wire.call("create")).result["structuredContent"]
        held["receipt"] = (await wire.call("settle", INVOICE)).text
        provider.errors.append(TimeoutError())
        held["doubt"] = (await wire.call("whole", idempotencyKey="k")).result["_meta"]["nonstick/operation"]
        held["answer"] = (await wire.call("ship", {"order": 1})).answered(YES)
        for order, name in enumerate(("finished task", "waiting task")):
            held[name] = (await tasks.call("deliver", {"order": order})).result["taskId"]
            held["questions"] = list((await polled(tasks, held[name], "input_required"))["inputRequests"])
        responses = dict.fromkeys(held["questions"], NO)
        await tasks.request("tasks/update", taskId=held["finished task"], inputResponses=responses)
        await polled(tasks, held["finished task"])
        await agreed(wire, "checkout", {"basket": held["handles"]["basket"]})
    return dumps[0], held


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as db:
        return "\n".join(db.iterdump())


def dump_postgresql(url):
    command = [postgres_folder() / "pg_dump", "--inserts", "--no-owner", url]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return "\n".join(line for line in lines if line and not line.startswith(("--", "\\")))


async def restore(folder, url):
    """Fill an empty store from a release's folder, and give the path of the dump that was used."""
    path = sqlite_path(url)
    dump = folder / ("sqlite.sql" if path else "postgresql.sql")
    if path:
        with closing(sqlite3.connect(path)) as db:
            db.executescript(dump.read_text())
    else:
        connection = await asyncpg.connect(url.partition("?")[0])
        try:
            await connection.execute(dump.read_text())
        finally:
            await connection.close()
    return dump


def write(folder):
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, Cluster(durable=False) as cluster:
        path, url = f"{scratch}/store.db", cluster.database()
        for kind, store, dump in (
            ("sqlite", f"sqlite:///{path}", lambda: dump_sqlite(path)),
            ("postgresql", url, lambda: dump_postgresql(url)),
        ):
            text, held = asyncio.run(fill(store, dump))
            (folder / f"{kind}.sql").write_text(text + "\n")
            (folder / f"{kind}.json").write_text(json.dumps(held, indent=2) + "\n")


if __name__ == "__main__":
    write(FOLDER / sys.argv[1])
