"""The official suite's skills scenarios. It skips a check that it cannot exercise, so each one must say SUCCESS."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conformance.suite import SUITE
from tests.harness.balancer import balanced
from tests.harness.programs import ROOT, node


def assert_all_succeed(side, scenario, folder, *options):
    command = [node(), SUITE, side, "--scenario", scenario, "--output-dir", folder, *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    (report,) = folder.rglob("checks.json")
    checks = [check for check in json.loads(report.read_text()) if check["status"] != "INFO"]
    assert any(check["id"].startswith("sep-2640") for check in checks)
    assert [check for check in checks if check["status"] != "SUCCESS"] == []
    return report.parent


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills")
    env = {"NONSTICK_STORE": f"sqlite:///{folder}/store.db"}
    with balanced(Path(__file__).with_name("server.py"), folder, env=env) as balancer:
        yield balancer.url


@pytest.mark.parametrize("scenario", ["directory", "enumeration", "manifest"])
def test_server(url, scenario, tmp_path):
    assert_all_succeed("server", f"sep-2640-skills-{scenario}", tmp_path, "--url", url)


@pytest.mark.parametrize("scenario", ["no-prefetch", "verify-digest", "verify-size", "verify-frontmatter"])
def test_client(scenario, tmp_path):
    options = ["--command", f"{sys.executable} -m tests.conformance.skills_client", "--timeout", "60000"]
    output = assert_all_succeed("client", f"sep-2640-client-{scenario}", tmp_path, *options)
    assert ("SkillError: Cannot use 'SKILL.md'" in (output / "stderr.txt").read_text()) == scenario.startswith("verify")
