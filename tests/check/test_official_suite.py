"""`--conformance`, with the copy of the suite that `make peers` installs."""

import os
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


async def test_without_node_it_is_not_run(pair, monkeypatch):
    monkeypatch.setenv("PATH", str(pair.folder))
    await pair.start()
    report = await pair.check("discover", conformance=True)
    assert (report["conformance/suite"].status, report.exit_code) == ("not run", 0)
