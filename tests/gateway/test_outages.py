"""Upstreams that start late, hang, fail or write loosely, and what that costs the callers of the others."""

import asyncio
import itertools
import json
import sys
import threading

import pytest

from tests.gateway.cluster import READ_ONLY, Raw, Recorder, cluster, gateway, names, old_child, single, tool
from tests.harness.old_wire import initialized
from tests.harness.processes import eventually, free_port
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


async def test_an_upstream_that_is_the_gateway_itself_is_down(tmp_path):
    port, config = free_port(), tmp_path / "gateway.json"
    with Recorder(tool("echo")) as healthy:
        servers = {"itself": {"url": f"http://127.0.0.1:{port}/mcp", "listTimeout": 600}, "up": {"url": healthy.url}}
        config.write_text(json.dumps({"mcpServers": servers}))
        with gateway(config, port=port) as looped:
            assert names(await Wire(looped.url).request("tools/list")) == ["up_echo"]
            assert "leads back to the gateway itself" in (await Wire(looped.url).call("itself_echo")).error["message"]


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
                listed = []
                while listed != ["early_echo", "late_echo"]:  # each replica tells of it when it has it
                    assert (await anext(stream))["method"] == "notifications/tools/list_changed"
                    listed = names(await wire.request("tools/list"))


DOUBT = {"nonstick/error": "outcome_unknown", "retryable": True}
BUSY = {"nonstick/error": "overloaded", "retryable": True}
IDEMPOTENT = {"annotations": {"idempotentHint": True}}


@pytest.fixture(scope="module")
def lossy(tmp_path_factory):
    tools = [tool("put", **IDEMPOTENT), tool("get", **READ_ONLY), tool("add")]
    with Recorder(*tools) as cutting, Recorder(*tools) as doubting, Recorder(*tools) as busy:
        cutting.results |= {"put": None, "get": None}
        doubting.results["add"] = {"error": {"code": -32603, "message": "Lost.", "data": DOUBT}}
        busy.results["put"] = {"error": {"code": -32603, "message": "Busy.", "data": BUSY}}
        dead = f"http://127.0.0.1:{free_port()}/mcp"
        servers = {
            "alone": {"url": cutting.url},
            "dead": {"url": [cutting.url, dead]},
            "busy": {"url": [cutting.url, busy.url]},
            "once": {"url": [cutting.url, dead], "once": True},
            "twice": {"url": [cutting.url, cutting.url]},
            "doubting": {"url": [doubting.url, doubting.url]},
            "guarded": {"url": doubting.url, "once": True},
        }
        with cluster(tmp_path_factory.mktemp("lossy"), {"mcpServers": servers}) as site:
            site.cutting, site.doubting = cutting, doubting
            yield site


@pytest.mark.parametrize("upstream", ["alone", "dead", "busy"])
async def test_a_lost_write_that_may_be_repeated_is_not_called_a_refusal(lossy, upstream):
    new, old, unprefixed = Wire(lossy.url), await initialized(lossy.url), Wire(f"{lossy.url}/{upstream}")
    for wire, name in [(new, f"{upstream}_put"), (old, f"{upstream}_put"), (unprefixed, "put")] * 2:
        assert (await wire.call(name)).error["data"] == DOUBT
    assert (await new.call("alone_get")).error["data"]["nonstick/error"] == "upstream_unavailable"


async def test_doubt_is_not_forgotten_in_a_failover_or_an_operation(lossy):
    wire, before = Wire(lossy.url), len(lossy.cutting.calls("put"))
    assert (await wire.call("doubting_add")).error["data"] == DOUBT
    for name in ("once_put", "guarded_add") * 2:
        assert (await wire.call(name)).result["_meta"]["nonstick/error"] == "outcome_unknown"
    assert (len(lossy.cutting.calls("put")) - before, len(lossy.doubting.calls("add"))) == (1, 2)


async def test_one_callers_large_result_is_fetched_once_and_takes_no_upstream_down(tmp_path):
    with Recorder(tool("get", **READ_ONLY)) as upstream:
        entry = {"url": [upstream.url] * 2, "maxResultBytes": 9000, "listTimeout": 60}
        with single(tmp_path, {"mcpServers": {"up": entry}}) as site:
            for path, name in [("", "up_get"), ("/up", "get")]:
                reply = await Wire(site.url + path).call(name, {"text": "x" * 10_000})
                assert "raise maxResultBytes" in reply.error["message"]
            assert len(upstream.calls("get")) == 2
            assert "An upstream is down" not in site.log()


async def test_an_error_after_a_failover_does_not_hide_the_lost_write(lossy, monkeypatch):
    refusal = {"error": {"code": -32602, "message": "It is there already."}}
    for name, data in [("put", DOUBT), ("get", None)]:
        replies = iter([None, refusal])
        monkeypatch.setitem(lossy.cutting.results, name, lambda _, replies=replies: next(replies))
        assert (await Wire(lossy.url).call(f"twice_{name}")).error.get("data") == data


def failure(status, code, id):
    return Raw(status, f'{{"jsonrpc": "2.0", "id": {id}, "error": {{"code": {code}, "message": "No."}}}}')


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    """`held` and `once` are reached through whichever replica was asked first."""
    with Recorder(tool("add"), tool("get", **READ_ONLY)) as upstream:
        url = {"url": upstream.url}
        servers = {"up": url, "held": url | {"shared": False}, "once": url | {"shared": False, "once": True}}
        with cluster(tmp_path_factory.mktemp("proxied"), {"mcpServers": servers}) as site:
            site.upstream = upstream
            yield site


@pytest.mark.parametrize("reply", [failure(504, -32000, "$id"), failure(500, -32600, "null")], ids=["504", "500"])
@pytest.mark.parametrize(("path", "prefix"), [("", "up_"), ("/up", ""), ("", "held_"), ("", "once_")])
async def test_an_error_that_is_no_verdict_on_the_call_is_doubt(proxied, reply, path, prefix):
    proxied.upstream.results |= {"add": reply, "get": reply}
    for replica in proxied.replicas:
        wire = Wire(replica.url + path)
        assert (await wire.call(f"{prefix}get")).error["message"] == "No."
        lost = await wire.call(f"{prefix}add", {"text": f"{replica.port} {reply.status}"})
        assert lost.result["_meta"]["nonstick/error"] == "outcome_unknown"


async def test_a_throttled_call_leaves_no_doubt_on_either_replica(proxied):
    for replica in proxied.replicas:
        wire, arguments = Wire(replica.url), {"text": replica.url}
        proxied.upstream.results["add"] = failure(429, -32000, "$id")
        refused = await wire.call("once_add", arguments)
        streamed = refused.headers["Content-Type"] == "text/event-stream"  # if the upstream took its time
        assert refused.status == (200 if streamed else 503) and refused.error["data"]["retryable"]
        del proxied.upstream.results["add"]
        assert (await wire.call("once_add", arguments)).text == replica.url


@pytest.mark.parametrize(("path", "name"), [("", "up_add"), ("/up", "add")])
async def test_an_event_that_is_not_json_rpc_does_not_cost_the_reply(proxied, path, name):
    reply = '{"jsonrpc": "2.0", "id": $id, "result": {"content": [{"type": "text", "text": "done"}]}}'
    proxied.upstream.results["add"] = Raw(200, f"data: ping\n\ndata: {{}}\n\ndata: {reply}\n\n", "text/event-stream")
    assert (await Wire(proxied.url + path).call(name)).text == "done"


async def test_an_upstream_that_writes_null_for_what_it_leaves_out(tmp_path):
    offers = {"tools": {"listChanged": None}, "resources": None, "prompts": None, "experimental": None}
    with Recorder(tool("echo", outputSchema=None, annotations=None, _meta=None), capabilities=offers) as loose:
        loose.results["echo"] = {"content": [{"type": "text", "text": "done"}], "_meta": None, "isError": None}
        with cluster(tmp_path, {"mcpServers": {"loose": {"url": loose.url}}}) as site:

            async def greeted():  # connecting does not wait for an upstream
                old = await initialized(site.url)
                return old.greeting.result["capabilities"] == {"tools": {"listChanged": True}} and old

            old = await eventually(greeted)
            for wire in (Wire(site.url), old):
                assert (await wire.request("tools/list")).result["tools"] == [tool("loose_echo")]
                called = await wire.call("loose_echo")
                assert (called.text, "isError" in called.result) == ("done", False)
            assert not loose.calls("resources/list")


async def test_an_endless_list_or_a_store_that_is_down_costs_only_the_upstreams_concerned(tmp_path):
    with Recorder(tool("echo")) as healthy, Recorder() as endless:
        cursors, padding = itertools.count(), "x" * 2**23
        endless.results["tools/list"] = lambda _: {"tools": [], "nextCursor": str(next(cursors)), "padding": padding}
        servers = {"endless": {"url": endless.url}, "child": old_child(), "up": {"url": healthy.url}}
        (config := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        with gateway(config, env={"NONSTICK_STORE": f"postgresql://127.0.0.1:{free_port()}/none"}) as site:
            assert names(await Wire(site.url).request("tools/list")) == ["up_echo"]
            assert "The store is unavailable" in site.log()
