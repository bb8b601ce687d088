"""`@step(transaction=)` in a replica that is killed or frozen. To save processes, each test has several databases."""

import asyncio
import json
import signal

import pytest

from tests.harness.processes import eventually
from tests.harness.stores import query
from tests.recovery.deployment import call, kill

DRIVERS = {
    "sqlite": {"sync": "sqlite", "async": "sqlite+aiosqlite"},
    "postgresql": {"sync": "postgresql+psycopg", "async": "postgresql+asyncpg"},
}


@pytest.fixture
def databases(site, request, tmp_path, postgres):
    """Gives the site a database for each driver of some kinds. By its name, a function reads who wrote its rows."""

    def make(*kinds):
        readers, urls = {}, {}
        for kind in kinds:
            for session, driver in DRIVERS[kind].items():
                url = postgres.database() if kind == "postgresql" else f"sqlite:///{tmp_path / session}.db"
                query(url, request, "CREATE TABLE orders (name TEXT, writer INTEGER)")
                name, options = f"{kind}_{session}", "?timeout=0.2" if kind == "sqlite" else ""
                urls[name] = url.replace(kind, driver, 1) + options
                readers[name] = lambda url=url: [pid for (pid,) in query(url, request, "SELECT writer FROM orders")]
        site.app, site.env["DATABASES"] = "orders.py", json.dumps(urls)
        return readers

    return make


async def assert_one_row_by(writer, databases, asked, order):
    for name, writers in databases.items():
        assert writers() == [writer.popen.pid], name
        assert (await call(asked, name, order)).text == f"written by {writer.popen.pid}", name


@pytest.mark.parametrize("point", ["before commit", "after commit"])
async def test_a_kill_at_the_commit_leaves_one_row_and_its_result(site, databases, point):
    databases, committed = databases("sqlite", "postgresql"), point == "after commit"
    with site.replica(holds=True) as a:
        await kill(a, [await site.hold(point, call(a, name, point)) for name in databases])
    assert [len(writers()) for writers in databases.values()] == [committed] * 4
    with site.replica() as b:
        assert await site.statuses() == ["done"] * 4
        await assert_one_row_by(a if committed else b, databases, b, point)


async def test_on_postgresql_a_frozen_transaction_loses_to_a_successor_that_finished_or_gave_up(site, databases):
    databases, order = databases("postgresql"), "in transaction"
    tools = [*databases, *(f"{name}_one_try" for name in databases)]
    with site.replica(holds=True) as a:
        calls = [await site.hold(order, call(a, tool, order)) for tool in tools]
        site.freeze(a)
        with site.replica() as b:
            assert await site.statuses() == ["done", "done", "failed", "failed"]
            site.open_gate()
            a.signal(signal.SIGCONT)
            replies = await asyncio.gather(*calls)
            await eventually(lambda: site.notes(order).count("connection returned") == len(tools) + len(databases))

            assert not any(f"written by {a.popen.pid}" in reply.text for reply in replies)
            assert await site.statuses() == ["done", "done", "failed", "failed"]
            await assert_one_row_by(b, databases, a, order)


async def test_on_sqlite_a_frozen_transaction_keeps_its_successor_out_and_then_counts(site, databases):
    databases, order = databases("sqlite"), "in transaction"
    with site.replica(holds=True) as a:
        calls = [await site.hold(order, call(a, name, order)) for name in databases]
        site.freeze(a)
        with site.replica() as b:
            for each in await site.operations():
                await eventually(lambda id=each["id"]: f"step 'save#1' of operation {id} failed" in b.log())
            site.open_gate()
            a.signal(signal.SIGCONT)
            await asyncio.gather(*calls)

            assert await site.statuses() == ["done", "done"]
            await assert_one_row_by(a, databases, b, order)
