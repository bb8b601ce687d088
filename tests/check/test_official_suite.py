"""`--conformance`, with the copy of the suite that `make peers` installs."""

import os
from pathlib import Path

from tests.harness.programs import PEERS, node


async def test_its_results_are_folded_in(pair, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(node()).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("npm_config_offline", "true")
    monkeypatch.chdir(PEERS)
    await pair.start("any-origin")
    report = await pair.check("discover", conformance=True)
    assert report["conformance/resources-list"].status == "passed"
    assert report["conformance/dns-rebinding-protection"].status == "failed"
    assert report["conformance/tools-call-image"].status == "not run"
    assert report["conformance/prompts-list"].status == "not run"
    replicas = [line[0] for line in (pair.folder / "access.log").read_text().splitlines()]
    assert min(map(replicas.count, "AB")) > 40


async def test_without_node_it_is_not_run(pair, monkeypatch):
    monkeypatch.setenv("PATH", str(pair.folder))
    await pair.start()
    report = await pair.check("discover", conformance=True)
    assert (report["conformance/suite"].status, report.exit_code) == ("not run", 0)
