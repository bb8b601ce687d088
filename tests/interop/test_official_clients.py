"""The official Python and TypeScript clients of both eras, against our server."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.harness.balancer import balanced
from tests.harness.processes import serve
from tests.harness.programs import PEERS, ROOT, node, old_python
from tests.harness.servers import PLAIN


def drive(language, era, job, *target):
    if language == "python":
        command = [old_python() if era == "old" else sys.executable, PEERS / "official_client.py"]
    else:
        command = [node(), PEERS / "official_client.mjs"]
    done = subprocess.run([*command, era, job, *target], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def url():
    with serve(PLAIN) as process:
        yield process.url


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize("era", ["new", "old"])
@pytest.mark.parametrize("language", ["python", "typescript"])
def test_list_call_and_answer(url, language, era, transport):
    target = [url] if transport == "http" else [sys.executable, "-m", "nonstick", "serve", PLAIN, "--stdio"]
    tools, added, greeting = drive(language, era, "greet", *target)
    assert (tools[:2], added, greeting) == (["add", "greet"], "3", "Hello, Ada!")


def test_old_clients_check_out_once_through_round_robin(store_url, tmp_path):
    env = {"NONSTICK_STORE": store_url, "SHOP_LEDGER": tmp_path / "ledger.db"}
    with balanced(ROOT / "examples" / "shop.py", tmp_path, "--access-log", env=env) as balancer:
        for charges, language in enumerate(["python", "typescript"], 1):
            _, receipt, repeat = drive(language, "old", "shop", balancer.url)
            assert receipt == repeat
            with closing(sqlite3.connect(env["SHOP_LEDGER"])) as ledger:
                assert ledger.execute("SELECT count(*) FROM charges").fetchone() == (charges,)
        assert all("tools/call" in replica.log() for replica in balancer.replicas)
