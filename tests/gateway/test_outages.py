"""Upstreams that start late, hang or keep failing, and what that costs the callers of the others."""

import asyncio
import sys
import threading

import pytest

from tests.gateway.cluster import Recorder, cluster, names, tool
from tests.harness.old_wire import initialized
from tests.harness.wire import Wire, messages

# It notes that it was started, and exits as soon as a file lets it.
FAILING = """
import pathlib, sys, time
ledger = pathlib.Path(sys.argv[1])
with ledger.open("a") as file:
    print("started", file=file)
time.sleep(1.5)
while not ledger.with_suffix(".go").exists():
    time.sleep(0.05)
"""


async def test_a_child_that_failed_slowly_holds_up_no_later_list_or_call(tmp_path):
    ledger, go = tmp_path / "ledger", tmp_path / "ledger.go"
    failing = {"command": sys.executable, "args": ["-c", FAILING, str(ledger)], "prefix": "", "listTimeout": 600}
    with Recorder(tool("echo")) as healthy:
        servers = {"failing": failing, "up": {"url": healthy.url}}
        with cluster(tmp_path, {"mcpServers": servers}) as site:
            wire = Wire(site.replicas[0].url)
            go.touch()
            assert names(await wire.request("tools/list")) == ["up_echo"]
            go.unlink()  # from now on it hangs
            async with asyncio.timeout(30):
                assert names(await wire.request("tools/list")) == ["up_echo"]
                assert (await wire.call("up_echo")).text == "done"
            go.touch()


@pytest.mark.parametrize("era", ["new", "old"])
async def test_a_listener_hears_of_an_upstream_that_comes_late(tmp_path, era):
    with Recorder(tool("echo")) as early, Recorder(tool("echo")) as late:
        started, offers = threading.Event(), late.results["server/discover"]
        late.results["server/discover"] = lambda _: started.wait(90) and offers
        servers = {"early": {"url": early.url}, "late": {"url": late.url, "listTimeout": 1}}
        with cluster(tmp_path, {"mcpServers": servers}) as site:
            if era == "old":
                wire = await initialized(site.url)
                assert wire.greeting.result["capabilities"]["tools"] == {"listChanged": True}
                opening = wire.open(None, method="GET")
            else:
                wire = Wire(site.url)
                opening = wire.open(*wire.build("subscriptions/listen", {"notifications": {"toolsListChanged": True}}))
            async with opening as response:
                stream = messages(response)
                if era == "new":
                    assert (await anext(stream))["params"]["notifications"] == {"toolsListChanged": True}
                for _ in site.replicas:
                    assert names(await wire.request("tools/list")) == ["early_echo"]
                started.set()
                assert (await anext(stream))["method"] == "notifications/tools/list_changed"
                assert names(await wire.request("tools/list")) == ["early_echo", "late_echo"]
