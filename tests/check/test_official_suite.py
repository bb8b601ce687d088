"""`--conformance`, with the copy of the suite that `make peers` installs."""

import os
import sys
from pathlib import Path

import pytest

from examples.peers.compare import check
from tests.harness.programs import PEERS, node


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(node()).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("npm_config_offline", "true")
    monkeypatch.chdir(PEERS)


def test_a_correct_server_without_its_fixtures_is_not_blamed(suite):
    report = check("Nonstick", only=["discover"], conformance=True)
    report.assert_ok()
    assert report["conformance/tasks-lifecycle"].status == "not run"
    assert report["conformance/http-header-validation"].status == "passed"


async def test_its_results_are_folded_in(pair, suite):
    await pair.start("any-origin", "any-version")
    report = await pair.check("discover", conformance=True)
    assert report["conformance/resources-list"].status == "passed"
    assert report["conformance/dns-rebinding-protection"].status == "failed"
    assert report["conformance/server-stateless"].status == "failed"
    assert report["conformance/tools-call-image"].status == "not run"
    assert report["conformance/prompts-list"].status == "not run"
    replicas = [line[0] for line in (pair.folder / "access.log").read_text().splitlines()]
    assert min(map(replicas.count, "AB")) > 40


HURRIED_SUITE = """
import json, pathlib, sys, urllib.error, urllib.request

url, results = (sys.argv[sys.argv.index(flag) + 1] for flag in ("--url", "-o"))
for scenario, tool in [("skipped", None), ("with-fixture", "failing_job"), ("plain", "other")]:
    folder = pathlib.Path(results, f"server-{scenario}-2026-07-28T00-00-00-000Z")
    folder.mkdir()
    if tool:
        try:
            urllib.request.urlopen(url, json.dumps({"method": "tools/call", "params": {"name": tool}}).encode())
        except urllib.error.HTTPError:
            (folder / "checks.json").write_text('[{"id": "call", "description": "refused", "status": "FAILURE"}]')
"""


async def test_a_missing_fixture_excuses_its_own_scenario_though_several_start_in_one_millisecond(pair, monkeypatch):
    await pair.start()
    npx = pair.folder / "npx"
    npx.write_text(f"#!{sys.executable}{HURRIED_SUITE}")
    npx.chmod(0o755)
    monkeypatch.setenv("PATH", f"{pair.folder}{os.pathsep}{os.environ['PATH']}")
    report = await pair.check("discover", conformance=True)
    assert report["conformance/with-fixture"].evidence == ("It needs the suite's own fixtures: failing_job.",)
    assert report["conformance/plain"].status == "failed"
    assert report["conformance/skipped"].evidence == ("The suite skipped it, or did not finish it.",)


async def test_without_node_it_is_not_run(pair, monkeypatch):
    monkeypatch.setenv("PATH", str(pair.folder))
    await pair.start()
    report = await pair.check("discover", conformance=True)
    assert (report["conformance/suite"].status, report.exit_code) == ("not run", 0)
