"""Every release opens the stores that earlier ones wrote, and honours what their clients hold."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import asyncpg
import pytest

from nonstick._store.location import sqlite_path
from tests.harness.wire import TASKS, YES, Wire
from tests.state.replicas import Provider, hosted, operation, ops, polled, text

from .released.archive import INVOICE, archive

RELEASES = sorted(path.parent for path in Path(__file__).with_name("released").glob("*/sqlite.sql"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
async def held(store_url, sql, request):
    """Restore a release's store, and give what its client held."""
    path = sqlite_path(store_url)
    dump = request.param / ("sqlite.sql" if path else "postgresql.sql")
    if path:
        with closing(sqlite3.connect(path)) as db:
            db.executescript(dump.read_text())
    else:
        connection = await asyncpg.connect(store_url)
        try:
            await connection.execute(dump.read_text())
        finally:
            await connection.close()
    sql("UPDATE nonstick_rows SET lease = 0")  # its writer is long gone, whatever this machine's clock says
    return json.loads(dump.with_suffix(".json").read_text())


async def test_all_that_a_released_store_holds_still_works(store_url, held):
    provider, keys = Provider(), []

    def last_step(key: str) -> str:
        keys.append(key)
        return "paid"

    async with hosted(archive(store_url, provider, last_step)) as url:
        wire, tasks = Wire(url, "alice"), Wire(url, "alice", TASKS)
        assert (await wire.call("read", held["handles"])).text == "[10, 1] 7"
        assert "No such" in (await Wire(url, "bob").call("read", held["handles"])).text
        assert (await wire.call("settle", INVOICE)).text == held["receipt"]
        assert (await wire.call("ship", {"order": 1}, **held["answer"])).text == "receipt-3"

        assert sorted(each["name"] for each in await ops("list", "--json", "--store", store_url)) == [
            "checkout",
            "whole",
        ]
        assert operation((await wire.call("whole", idempotencyKey="k")).result) == held["doubt"]
        await ops("resolve", held["doubt"], "--happened", "found", "--store", store_url)
        assert (await wire.call("whole", idempotencyKey="k")).text == "found"
        assert (await wire.call("checkout", {"basket": held["handles"]["basket"]})).text == "900 18 paid"
        assert keys == [held["key"]]
        assert (await wire.call("read", held["handles"])).text == "[10, 1] 7"

        assert text(await polled(tasks, held["finished task"])) == "kept"
        assert (await tasks.call("deliver", {"order": 1})).result["taskId"] == held["waiting task"]
        responses = dict.fromkeys(held["questions"], YES)
        await tasks.request("tasks/update", taskId=held["waiting task"], inputResponses=responses)
        assert text(await polled(tasks, held["waiting task"])) == "receipt-5"
    assert provider.calls == [], "no finished step runs again"
