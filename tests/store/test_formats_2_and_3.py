"""A store of format 2 or 3, as a commit with that format wrote it, is upgraded in place."""

import os
import subprocess
import sys

import pytest

from nonstick import Caller, Client, Context, Server
from nonstick._store.base import FORMAT
from tests.harness.stores import query

from .released.source import extract

pytestmark = pytest.mark.processes

COMMITS = {2: "84a51e0537f260f29517e4c9a56a7b5203f600ca", 3: "fdddcdcbc8b175e5a319a70f3a16804b6e37fee7"}
BOB = Caller("bob", scopes=frozenset({"admin"}))
EARLIER = """
import asyncio, sys
from nonstick import Client, Context, Limits, Server

server = Server("shop", store=sys.argv[1], limits=Limits(wait=0.05))

@server.tool(once="order")
async def buy(order: str, ctx: Context) -> str:
    if order == "asleep":
        await ctx.sleep(3600)
    if order == "waiting":
        await ctx.approve("May I?", scope="admin")
    return f"{order}, before"

async def main():
    async with Client(server) as client:
        await client.call("buy", {"order": "done"})
        calls = [asyncio.create_task(client.call("buy", {"order": order})) for order in ("asleep", "waiting")]
        while len(await server.operations.list(status="waiting")) < 2:
            await asyncio.sleep(0.05)
        for call in calls:
            call.cancel()

asyncio.run(main())
"""


@pytest.mark.parametrize("earlier", COMMITS)
async def test_results_and_approvals_carry_over(store_url, tmp_path, request, earlier):
    extract(tmp_path, "src", commit=COMMITS[earlier])
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
    subprocess.run([sys.executable, "-c", EARLIER, store_url], env=environment, check=True, timeout=120)
    assert query(store_url, request, "SELECT version FROM nonstick_format") == [(earlier,)]
    server = Server("shop", store=store_url, audit=True)

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        if order == "waiting":
            await ctx.approve("May I?", scope="admin")
        return f"{order}, after"

    assert (await server.operations.counts())["approvals"] == 1
    assert await server.operations.list(approver=Caller("anonymous", scopes=BOB.scopes)) == []
    [waiting] = await server.operations.list(approver=BOB)
    await server.operations.approve(waiting["id"], by=BOB)
    async with Client(server) as client:
        results = [(await client.call("buy", {"order": order})).text for order in ("done", "waiting", "new")]
    assert results == ["done, before", "waiting, after", "new, after"]
    assert [each["caller"] for each in await server.operations.audit(outcome="approved")] == ["bob"]
    assert query(store_url, request, "SELECT max(version) FROM nonstick_format") == [(FORMAT,)]
