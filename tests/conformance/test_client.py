"""The official suite's client scenarios, one at a time: some of them measure delays."""

import json
import re
import subprocess
import sys

import pytest

from tests.harness.programs import PEERS, ROOT, node

SUITE = PEERS / "node_modules" / "@modelcontextprotocol" / "conformance"
UNSCORED = [
    "auth/client-credentials-basic",
    "auth/client-credentials-jwt",
    "auth/enterprise-managed-authorization",
    "json-schema-2020-12-preservation",
]


def required(revision):
    listing = SUITE / "requirements" / f"{revision}.yaml"
    if not listing.exists():
        return []
    section = re.search(r"^client:\n((?:  - .*\n)+)", listing.read_text(), re.MULTILINE)[1]
    return [(revision, name) for name in re.findall(r"- (\S+)", section)]


@pytest.mark.parametrize(
    ("revision", "scenario"), [*required("2026-07-28"), *required("2025-11-25"), *((None, name) for name in UNSCORED)]
)
def test_scenario(revision, scenario, tmp_path):
    command = [node(), SUITE / "dist" / "index.js", "client", "--scenario", scenario, "--output-dir", tmp_path]
    command += ["--command", f"{sys.executable} -m tests.conformance.client", "--timeout", "60000"]
    command += ["--spec-version", revision] if revision else []
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stdout + run.stderr
    (report,) = tmp_path.rglob("checks.json")
    statuses = {check["status"] for check in json.loads(report.read_text())}
    assert "SUCCESS" in statuses
    assert "FAILURE" not in statuses
