"""Every release opens the stores that earlier ones wrote, and honours what their clients hold."""

import asyncio
import json
import subprocess
import sys
import tomllib

import asyncpg
import pytest

from nonstick import Server
from nonstick._store import postgres_connections
from nonstick._store.base import StoreError
from nonstick._store.location import sqlite_path
from nonstick._store.postgres_hosts import Hosts
from nonstick._store.postgres_url import parse_url
from tests.harness.processes import eventually
from tests.harness.programs import ROOT
from tests.harness.replicas import Provider, hosted, operation, ops, polled, text
from tests.harness.wire import TASKS, YES, Wire

from .released import annex
from .released.archive import FOLDER, INVOICE, archive, restore

RELEASES = sorted(path.parent.name for path in FOLDER.glob("*/sqlite.sql"))
format_1 = pytest.mark.parametrize("held", ["0.1.0"], indirect=True)
with_annex = pytest.mark.parametrize("held", RELEASES[1:], indirect=True)


@pytest.fixture(params=RELEASES)
async def held(store_url, sql, request):
    """Restore a release's store, and give what its client held."""
    dump = await restore(FOLDER / request.param, store_url)
    # Its writer is long gone, whatever this machine's clock says.
    if request.param == "0.1.0":
        sql("UPDATE nonstick_rows SET lease = 0")
    else:
        sql("UPDATE nonstick_operations SET lease = 1, wake = 1 WHERE holder IS NOT NULL")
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

        # Since 0.2.0 an interrupted call is kept, and a replica takes it up by itself.
        doubts = ["whole"] if "annex" in held else ["checkout", "whole"]
        listed = await ops("list", "--json", "--server", "archive", "--store", store_url)
        assert sorted(each["name"] for each in listed) == doubts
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


def test_this_release_has_its_stores():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] in RELEASES


@with_annex
async def test_operations_of_each_status_go_on_for_a_user_who_is_still_signed_in(store_url, held):
    held, ids = held["annex"], held["annex"]["operations"]
    async with annex.running(store_url, mended=True) as site:
        operations = site.server.operations
        assert await annex.statuses(operations) == annex.STATUSES
        [approval] = await operations.audit(outcome="approved")
        assert (approval["approver"], approval["operation"]) == ("bob", ids["approved"])
        assert [each["caller"] for each in await operations.audit(tool="wiki")] == ["alice"]

        site.provider.access_tokens, site.host.client_id = held["provider's tokens"], held["client"]
        wire = Wire(site.url, (await site.host.refresh(held["refresh token"])).json["access_token"])
        assert (await wire.call("wiki")).text == "true"

        assert [each["id"] for each in await operations.list(approver=annex.APPROVER)] == [ids["unapproved"]]
        await operations.approve(ids["unapproved"], by=annex.APPROVER)
        await operations.resolve(ids["lost"], happened=True, value="found")
        await operations.resume(ids["broken"])
        assert await operations.abandon(ids["asleep"]) == ["reserve#1"]
        await site.server.signal("unpacked", 900)
        await site.server.signal("approved", 500)
        endings = dict.fromkeys(("done", "declined", "broken", "dropped", "unapproved"), "paid") | {"lost": "found"}
        endings |= {"unpacked": "900 g, paid", "approved": "500 g, paid", "packed early": "250 g, paid"}
        for order, ending in endings.items():
            assert (await annex.bought(wire, order)).text == f"the {order} seat, {ending}"
        await eventually(lambda: "release the asleep seat" in site.effects)
    charges = [f"charge {order}" for order in endings.keys() - {"done", "lost"}]
    afresh = ["reserve declined", "reserve dropped", "reserve packed early"]
    assert sorted(site.effects) == sorted([*charges, *afresh, "release the asleep seat"])


@with_annex
async def test_pins_still_withhold_a_change_until_it_is_accepted(store_url, held, monkeypatch):
    operations = Server("gateway", store=store_url).operations
    [change] = [change for upstream in await operations.upstreams() for change in upstream["changes"]]
    assert await annex.offered(store_url, "Find and tell.", monkeypatch) == ["crm_send"]
    await operations.accept("crm", "find", digest=change["digest"])
    for description in ("Find.", "Find and tell."):
        assert await annex.offered(store_url, description, monkeypatch) == ["crm_find", "crm_send"]


@format_1
@pytest.mark.usefixtures("held")
async def test_replicas_that_start_together_upgrade_once(connect, sql, caplog):
    [(key,)] = sql("SELECT key FROM nonstick_rows WHERE key LIKE 'secret/%'")
    assert all(await asyncio.gather(*(connect().get(key) for _ in range(4))))
    assert (caplog.text.count("Upgrading the store"), caplog.text.count("The store has format 4")) == (1, 1)


@format_1
async def test_a_damaged_row_stops_the_upgrade_and_nothing_is_changed(held, store, store_url, sql, caplog):
    key = f"operation/{held['doubt']}"
    value = "CAST('{' AS BLOB)" if sqlite_path(store_url) else "'{'"
    sql(f"UPDATE nonstick_rows SET value = {value} WHERE key = '{key}'")
    before = sql("SELECT * FROM nonstick_rows ORDER BY key")
    with pytest.raises(StoreError, match=key):
        await store.get("a")
    assert key in caplog.text
    assert sql("SELECT * FROM nonstick_rows ORDER BY key") == before
    assert sql("SELECT version FROM nonstick_format") == [(1,)]

    sql(f"DELETE FROM nonstick_rows WHERE key = '{key}'")
    assert await store.get("a") is None
    assert sql("SELECT max(version) FROM nonstick_format") == [(4,)]


async def test_an_upgrade_of_postgresql_outlasts_the_timeouts_and_the_request_that_began_it(postgres, monkeypatch):
    monkeypatch.setattr(postgres_connections, "TIMEOUT", 1)
    await restore(FOLDER / "0.1.0", url := postgres.database())
    pool, blocker = postgres_connections.ConnectionPool(Hosts(parse_url(url)), 1), await asyncpg.connect(url)
    try:
        async with blocker.transaction():
            await blocker.execute("LOCK TABLE nonstick_rows")
            first = asyncio.create_task(pool.fetch("SELECT 1"))
            await eventually(lambda: blocker.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"))
            with pytest.raises(StoreError, match="did not answer"):
                await pool.fetch("SELECT 1")
            assert not first.done()
            first.cancel()
        await eventually(lambda: blocker.fetchval("SELECT count(*) FROM nonstick_format WHERE version = 4"))
        assert await pool.fetch("SELECT 1 FROM nonstick_operations")
    finally:
        pool.close()
        await blocker.close()


@pytest.mark.processes
def test_a_store_that_needs_no_upgrade_does_not_import_it(store_url):
    program = (
        "import asyncio, sys; from nonstick import Server;"
        "assert asyncio.run(Server('new', store=sys.argv[1]).operations.list()) == [];"
        "assert 'nonstick._store.upgrade' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program, store_url], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
