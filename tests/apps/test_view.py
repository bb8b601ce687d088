"""The shop's basket view in Chromium, with the official client and host bridge in the page around it."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.harness.balancer import balanced
from tests.harness.processes import Process
from tests.harness.programs import PEERS, ROOT, node, program
from tests.skills.gateway import gateway


@pytest.fixture(scope="module")
def host():
    with Process(sys.executable, "-m", "http.server", "{port}", "--bind", "127.0.0.1", cwd=PEERS) as files:
        yield f"http://127.0.0.1:{files.port}"


@pytest.fixture(scope="module")
def shop(host, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    env = {"NONSTICK_STORE": f"sqlite:///{folder}/store.db", "NONSTICK_ALLOWED_ORIGINS": host}
    with balanced(ROOT / "examples" / "shop.py", folder, env=env | {"SHOP_LEDGER": folder / "ledger.db"}) as balancer:
        balancer.ledger = folder / "ledger.db"
        yield balancer


def charges(shop):
    with closing(sqlite3.connect(shop.ledger)) as ledger:
        return ledger.execute("SELECT 'receipt-' || id, cents FROM charges").fetchall()


def assert_view_works(host, shop, url, era, prefix, screenshot):
    earlier = charges(shop)
    command = [node(), PEERS / "app_host.mjs", program("chromium"), f"{host}/app_host.html"]
    done = subprocess.run([*command, url, era, prefix, screenshot], capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    [(receipt, cents)] = charges(shop)[len(earlier) :]
    assert seen["settings"] == {"csp": {}, "prefersBorder": True}
    assert seen["before"] == ["4.50", "12.00", "16.50"]
    assert seen["after"] == ["4.50", "12.00", "19.99", "36.49"]
    assert seen["questions"] == ["Pay 3649?", "Pay 3649?"]
    assert (seen["status"], cents) == (f"Paid: {receipt}", 3649)
    assert seen["told"][-1] == f"The user paid for {seen['basket']}: {receipt}."
    assert seen["errors"] == []


def test_the_view_renders_adds_an_item_and_pays_once_over_two_replicas(host, shop, tmp_path):
    assert_view_works(host, shop, shop.url, "new", "", tmp_path / "basket.png")


def test_the_view_works_in_an_old_host_through_a_gateway_with_search(host, shop, tmp_path):
    upstreams = {"shop": {"url": shop.url, "headers": {"Authorization": "Bearer dev-token"}}}
    env, auth = {"NONSTICK_ALLOWED_ORIGINS": host}, {"tokens": {"dev-token": "alice"}}
    with gateway(tmp_path, upstreams, env, auth=auth, expose="search") as front:
        assert_view_works(host, shop, front.url, "old", "shop_", tmp_path / "basket.png")
