"""The official suite, through round-robin over two gateways before two replicas of a server."""

from pathlib import Path

import pytest

from tests.conformance.suite import assert_passes
from tests.conformance.test_server import UNSCORED
from tests.gateway.cluster import cluster
from tests.harness.processes import serve


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")
    app, env = Path(__file__).with_name("server.py"), {"NONSTICK_STORE": f"sqlite:///{folder}/store.db"}
    with serve(app, env=env) as one, serve(app, env=env) as two:
        servers = {"fixture": {"url": [one.url, two.url], "prefix": ""}}
        with cluster(folder, {"mcpServers": servers}) as balancer:
            yield balancer.url


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_required_scenarios(url, revision):
    assert_passes(url, "--requirements", revision)


@pytest.mark.parametrize("scenario", UNSCORED)
def test_scenario(url, scenario):
    assert_passes(url, "--scenario", scenario)
