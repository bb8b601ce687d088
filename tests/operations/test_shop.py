"""The example shop on two real server processes, counting the rows of its ledger."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass

import pytest

from tests.harness.processes import PATIENCE, Process, eventually, free_port, serve
from tests.harness.programs import ROOT, program
from tests.harness.wire import NO, TASKS, YES, Wire

from ..harness.replicas import agreed, polled, questions, reason

pytestmark = pytest.mark.processes

SHOP = ROOT / "examples" / "shop.py"


def rows(ledger, query):
    with closing(sqlite3.connect(ledger, timeout=PATIENCE)) as db:
        return db.execute(query).fetchall()


@dataclass
class Shop:
    a: Wire
    b: Wire
    ledger: str

    def charges(self):
        return rows(self.ledger, "SELECT 'receipt-' || id, cents FROM charges")


@pytest.fixture(scope="module")
def replicas(module_store_url, tmp_path_factory):
    env = {"NONSTICK_STORE": module_store_url, "SHOP_LEDGER": tmp_path_factory.mktemp("shop") / "ledger.db"}
    with serve(SHOP, env=env | {"SHOP_CHARGE_SECONDS": 0.3}) as a, serve(SHOP, env=env) as b:
        yield Shop(Wire(a.url, "dev-token"), Wire(b.url, "dev-token"), env["SHOP_LEDGER"])


@pytest.fixture
async def shop(replicas):
    await replicas.a.request("tools/list")
    with closing(sqlite3.connect(replicas.ledger, timeout=PATIENCE, isolation_level=None)) as db:
        db.execute("DELETE FROM charges")
    return replicas


async def filled(wire, *prices):
    basket = {"basket": (await wire.call("create_basket")).text}
    for cents in prices:
        await wire.call("add_item", basket | {"cents": cents})
    return basket


async def test_a_handle_made_on_one_replica_works_on_the_other_for_its_owner_alone(shop):
    basket = await filled(shop.a, 10)
    id, bob = basket["basket"], Wire(shop.b.url, "other-token")
    assert (await shop.b.call("add_item", basket | {"cents": 5})).text == "15"
    refusals = [
        await bob.call("add_item", basket | {"cents": 1}),
        await bob.call("checkout", basket),
        await shop.b.call("checkout", {"basket": id[:-1] + "ab"[id[-1] == "a"]}),
        await shop.b.call("checkout", {"basket": "\0'; --"}),
    ]
    assert all(reply.result["isError"] for reply in refusals) and len({reply.text for reply in refusals}) == 1
    assert (await bob.request("resources/read", uri=f"basket://{id}")).error["code"] == -32602
    read = await shop.b.request("resources/read", uri=f"basket://{id}")
    assert read.result["contents"][0]["text"] == '{"cents":[10,5]}'


async def test_200_parallel_edits_all_count(shop):
    basket = await filled(shop.a)
    replies = await asyncio.gather(*(wire.call("add_item", basket | {"cents": 1}) for wire in [shop.a, shop.b] * 100))
    assert sorted(int(reply.text) for reply in replies) == list(range(1, 201))


async def test_a_cut_connection_and_a_restart_from_round_one_charge_once(shop):
    basket = await filled(shop.a, 10)
    answer = (await shop.b.call("checkout", basket)).answered(YES)
    cut = asyncio.create_task(shop.a.call("checkout", basket, **answer))
    await eventually(shop.charges)
    cut.cancel()
    retried, restarted = await asyncio.gather(
        shop.b.call("checkout", basket, **answer), shop.b.call("checkout", basket)
    )
    assert shop.charges() == [(retried.text, 10)] == [(restarted.text, 10)]


async def test_one_confirmation_sent_20_times_in_parallel_charges_once(shop):
    basket = await filled(shop.a, 10)
    answer = (await shop.b.call("checkout", basket)).answered(YES)
    replies = await asyncio.gather(*(wire.call("checkout", basket, **answer) for wire in [shop.a, shop.b] * 10))
    assert shop.charges() == [(receipt, 10) for receipt in {reply.text for reply in replies}]
    assert len(shop.charges()) == 1


async def test_a_changed_total_asks_again(shop):
    basket = await filled(shop.a, 10)
    first = await shop.a.call("checkout", basket)
    await shop.b.call("add_item", basket | {"cents": 990})
    second = await shop.b.call("checkout", basket, **first.answered(YES))
    assert (questions(first.result), questions(second.result), shop.charges()) == (["Pay 10?"], ["Pay 1000?"], [])
    receipt = (await shop.b.call("checkout", basket, **second.answered(YES))).text
    assert shop.charges() == [(receipt, 1000)]


async def test_a_declined_checkout_can_be_tried_again_but_not_with_the_old_question(shop):
    basket = await filled(shop.a, 10)
    first = await shop.a.call("checkout", basket)
    assert (await shop.b.call("checkout", basket, **first.answered(NO))).text == "Not confirmed."
    assert questions((await shop.a.call("checkout", basket, **first.answered(YES))).result) == ["Pay 10?"]
    assert shop.charges() == []
    receipt = (await agreed(shop.b, "checkout", basket)).text
    assert shop.charges() == [(receipt, 10)]


async def test_an_edit_reaches_a_listener_on_the_other_replica_but_not_another_user(shop):
    basket = await filled(shop.a)
    wanted = {"resourceSubscriptions": [f"basket://{basket['basket']}"]}
    async with Wire(shop.b.url, "other-token").listen(**wanted) as refused:
        assert (await anext(refused))["error"]["code"] == -32602
    async with shop.b.listen(**wanted) as heard:
        await anext(heard)
        await shop.a.call("add_item", basket | {"cents": 1})
        assert [(await anext(heard))["params"]["uri"]] == wanted["resourceSubscriptions"]


def test_the_default_store_is_refused_on_a_public_address(tmp_path):
    # An address reserved for documentation, which could not be bound even if the refusal were missing.
    command = [sys.executable, "-m", "nonstick", "serve", SHOP, "--host", "192.0.2.1", "--port", "0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 2 and "NONSTICK_STORE" in done.stderr


async def test_lifetimes_can_be_set_and_an_expired_handle_is_like_an_unknown_one(shop, module_store_url):
    env = {"NONSTICK_STORE": module_store_url, "SHOP_LEDGER": shop.ledger}
    with serve(SHOP, env=env | {"SHOP_BASKET_TTL": 0.5, "SHOP_STATE_TTL": 0.001}) as brief:
        wire, lasting = Wire(brief.url, "dev-token"), await filled(shop.a, 10)
        answer = (await wire.call("checkout", lasting)).answered(YES)
        basket, unknown = await filled(wire), await shop.b.call("checkout", {"basket": "basket_0"})

        async def expired():
            return (await shop.b.call("checkout", basket)).result == unknown.result

        await eventually(expired)
        assert "expired" in (await shop.b.call("checkout", lasting, **answer)).error["message"]
    assert shop.charges() == []


async def test_with_default_limits_a_killed_replica_is_succeeded_within_15_seconds(tmp_path):
    """This waits out a whole lease, so it has one store. test_crashes.py does the same on both, with a short one."""
    ledger = tmp_path / "ledger.db"
    env = {"NONSTICK_STORE": f"sqlite:///{tmp_path}/store.db", "SHOP_LEDGER": ledger}
    with serve(SHOP, env=env | {"SHOP_CHARGE_SECONDS": 600}) as a:
        wire = Wire(a.url, "dev-token", TASKS)
        basket = await filled(wire, 10, 20)
        id = (await wire.call("deliver", basket)).result["taskId"]
        checkout = asyncio.create_task(agreed(wire, "checkout", basket))
        await eventually(lambda: rows(ledger, "SELECT * FROM charges, parcels"))
        with serve(SHOP, env=env) as b:
            wire = Wire(b.url, "dev-token", TASKS)
            await wire.request("tools/list")
            a.kill()
            killed = time.monotonic()
            task = await polled(wire, id)
            assert time.monotonic() - killed < 15
            assert "parcel-1" in str(task["result"]) and len(rows(ledger, "SELECT * FROM parcels")) == 2
            await asyncio.gather(checkout, return_exceptions=True)
            assert reason((await wire.call("checkout", basket)).result) == "outcome_unknown"
    assert rows(ledger, "SELECT cents FROM charges") == [(30,)]


async def test_the_commands_that_make_run_prints_work(tmp_path):
    program("curl")
    port = free_port()
    env = {"PORT": port, "SHOP_LEDGER": tmp_path / "ledger.db", "XDG_DATA_HOME": tmp_path, "PYTHONPATH": ROOT}
    with Process(sys.executable, "-m", "examples.run", port=port, env=env, cwd=tmp_path) as shop:
        script = "\n".join(line for line in shop.log().splitlines() if line.startswith("  "))
        options = {"cwd": tmp_path, "env": os.environ, "capture_output": True, "text": True, "timeout": PATIENCE}
        done = subprocess.run(["sh", "-ec", script], stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split()[:3] == ["1250", "receipt-1", "receipt-1"] and "basket_" in done.stdout
    assert rows(env["SHOP_LEDGER"], "SELECT cents FROM charges") == [(1250,)]
