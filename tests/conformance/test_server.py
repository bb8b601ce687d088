"""The official suite, through round-robin over two replicas."""

from pathlib import Path

import pytest

from tests.conformance.suite import assert_passes
from tests.harness.balancer import balanced

# `--requirements` runs these too, but does not fail when they do.
UNSCORED = [
    "json-schema-2020-12",
    "http-header-validation",
    "http-custom-header-server-validation",
    "tasks-lifecycle",
    "tasks-capability-negotiation",
    "tasks-wire-fields",
    "tasks-request-state-removal",
    "tasks-mrtr-input",
    "tasks-request-headers",
    "tasks-dispatch-and-envelope",
    "tasks-status-notifications",
    "tasks-required-task-error",
    "tasks-mrtr-composition",
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")
    env = {"NONSTICK_STORE": f"sqlite:///{folder}/store.db"}
    with balanced(Path(__file__).with_name("server.py"), folder, env=env) as balancer:
        yield balancer.url


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_required_scenarios(url, revision):
    assert_passes(url, "--requirements", revision)


@pytest.mark.parametrize("scenario", UNSCORED)
def test_scenario(url, scenario):
    assert_passes(url, "--scenario", scenario)
