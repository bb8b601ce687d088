"""What one replica's /metrics says."""

import asyncio
import json
import signal
import subprocess
import sys

import pytest
from starlette.responses import PlainTextResponse

from nonstick import Context, Gateway, Limits, RateLimit, Server, ToolError
from nonstick._monitoring import backlog
from nonstick._runtime.runtime import Runtime
from tests.gateway.cluster import Recorder, gateway, tool
from tests.harness.processes import eventually, free_port, serve
from tests.harness.replicas import hosted, new_server, operation
from tests.harness.wire import Wire

from .scraping import get, scrape

SDK_APP = """
from mcp.server import MCPServer

server = MCPServer("theirs")

@server.tool()
def hello() -> str:
    return "hello"
"""


def calls(series):
    prefix = "nonstick_requests_total"
    return {name.removeprefix(prefix): value for name, value in series.items() if name.startswith(prefix)}


async def test_requests_are_counted_under_names_that_the_server_has(monkeypatch):
    monkeypatch.setattr(Runtime, "open_store", lambda _: pytest.fail("a scrape opened a store"))
    server = new_server("shop", None, metrics=True)

    @server.tool
    def check(good: bool) -> str:
        if not good:
            raise ToolError("No.")
        return "Yes."

    @server.tool(scopes="admin")
    def wipe() -> None: ...

    async with hosted(server) as url:
        wire = Wire(url, "alice")
        for good in (True, True, False):
            await wire.call("check", {"good": good})
        await wire.call("wipe")
        await wire.call("made-up")
        await wire.request("made/up")
        await wire.request("resources/read", uri="made://up")
        series = await scrape(url)
        assert (await get(url, "/metrics", Host="elsewhere.example"))[0] == 403
    assert calls(series) == {
        '{method="tools/call",tool="check",outcome="ok"}': 2,
        '{method="tools/call",tool="check",outcome="tool_error"}': 1,
        '{method="tools/call",tool="",outcome="forbidden"}': 1,
        '{method="tools/call",tool="",outcome="invalid"}': 1,
        '{method="other",tool="",outcome="invalid"}': 1,
        '{method="resources/read",tool="",outcome="invalid"}': 1,
    }
    assert series['nonstick_request_seconds_bucket{method="tools/call",tool="check",le="+Inf"}'] == 3
    assert series['nonstick_request_seconds_sum{method="tools/call",tool="check"}'] > 0
    assert series["nonstick_audit_dropped_total"] == 0
    assert not any("made" in name for name in series)


async def test_a_call_over_a_rate_limit_is_counted_under_its_tool(tmp_path):
    server = new_server("shop", f"sqlite:///{tmp_path}/store.db", metrics=True, rate_limits=RateLimit(calls=1))
    server.tool(lambda: "Sent.", name="send")
    async with hosted(server) as url:
        for _ in range(2):
            await Wire(url, "alice").call("send")
        series = await scrape(url)
    assert calls(series) == {
        '{method="tools/call",tool="send",outcome="ok"}': 1,
        '{method="tools/call",tool="send",outcome="rate_limited"}': 1,
    }


async def test_it_is_an_option_and_an_authors_route_wins(monkeypatch):
    async with hosted(Server("shop")) as url:
        assert (await get(url, "/metrics"))[0] == 404
    monkeypatch.setenv("NONSTICK_METRICS", "true")
    async with hosted(Server("shop", metrics=False)) as url:
        assert (await get(url, "/metrics"))[0] == 404
    server = Server("shop")
    server.route("/metrics")(lambda request: PlainTextResponse("mine"))
    async with hosted(server) as url:
        assert await get(url, "/metrics") == (200, "mine")
    monkeypatch.setenv("NONSTICK_METRICS", "perhaps")
    with pytest.raises(ValueError, match="NONSTICK_METRICS is 'perhaps'"):
        Server("shop")


@pytest.mark.parametrize("option", [{"metrics": True}, {"webhook": "http://127.0.0.1:1/"}])
def test_an_included_server_does_not_lose_the_option_unnoticed(option):
    with pytest.raises(ValueError, match="only the outer server can set"):
        Server("outer").include(Server("inner", **option))


async def test_a_served_app_of_another_framework(tmp_path):
    (app := tmp_path / "theirs.py").write_text(SDK_APP)
    with serve(app, env={"NONSTICK_METRICS": "true"}) as process:
        await Wire(process.url).call("hello")
        series = await scrape(process.url)
    assert series['nonstick_gateway_requests_total{upstream="theirs",method="tools/call",tool="hello",outcome="ok"}']


async def test_what_stands_in_the_store(tmp_path, monkeypatch):
    store = f"sqlite:///{tmp_path}/store.db"
    server = new_server("shop", store, metrics=True, limits=Limits(wait=0.05))

    async def crash():
        raise ConnectionResetError

    @server.tool(once="how")
    async def buy(how: str, ctx: Context) -> None:
        if how == "approval":
            await ctx.approve("Buy?", scope="boss")
        await ctx.step("pay", crash if how == "doubt" else lambda: None)
        raise KeyError

    async with hosted(server) as url, hosted(new_server("other", store, metrics=True)) as other:
        assert (await scrape(url))['nonstick_oldest_doubt_seconds{server="shop"}'] == 0
        monkeypatch.setattr(backlog, "_CACHED_SECONDS", 3600)
        replies = [await Wire(url, "alice").call("buy", {"how": how}) for how in ("doubt", "stall", "approval")]
        assert (await scrape(url))['nonstick_operations{server="shop",status="in_doubt"}'] == 0  # it is cached

        monkeypatch.setattr(backlog, "_CACHED_SECONDS", 0)
        series = await scrape(url)
        for status in ("in_doubt", "stalled", "waiting"):
            assert series[f'nonstick_operations{{server="shop",status="{status}"}}'] == 1
        for what in ("doubt", "stall", "approval"):
            assert 0 < series[f'nonstick_oldest_{what}_seconds{{server="shop"}}'] < 600
        assert series['nonstick_pending_approvals{server="shop"}'] == series['nonstick_store_up{server="shop"}'] == 1
        assert series['nonstick_operation_incidents_total{incident="in_doubt",tool="buy"}'] == 1
        assert (await scrape(other))['nonstick_operations{server="other",status="in_doubt"}'] == 0

        await server.operations.resolve(operation(replies[0].result), happened=False)
        assert (await scrape(url))['nonstick_oldest_doubt_seconds{server="shop"}'] == 0


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
async def test_a_store_outage_is_a_gauge_and_fails_no_scrape(fault):
    held = []
    async with await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1") as silent:
        port = silent.sockets[0].getsockname()[1] if fault == "hangs" else free_port()
        async with hosted(Server("shop", store=f"postgresql://nobody@127.0.0.1:{port}/none", metrics=True)) as url:
            await Wire(url).request("tools/list")
            series = await scrape(url)
            for writer in held:
                writer.close()
            silent.close()
    assert series['nonstick_store_up{server="shop"}'] == 0
    assert sum(calls(series).values()) == 1
    assert not any(name.startswith("nonstick_oldest") for name in series)


async def test_the_gateway_keeps_the_series_of_its_first_release(tmp_path, monkeypatch):
    monkeypatch.setenv("NONSTICK_STORE", f"sqlite:///{tmp_path}/store.db")
    upstream = Server("bank")

    @upstream.tool
    async def pay() -> None:
        await asyncio.sleep(3600)

    async with hosted(upstream) as bank:
        servers = {"bank": {"url": bank, "once": {"pay": True}, "timeout": 2}}
        async with hosted(Gateway({"mcpServers": servers})) as url:
            await Wire(url).call("bank_pay")

            async def with_the_incident():
                series = await scrape(url)
                return any("incidents_total{" in name for name in series) and series

            series = await eventually(with_the_incident)
    incident = '{incident="in_doubt",tool="bank/pay"}'
    assert series[f"nonstick_gateway_operation_incidents_total{incident}"] == 1
    assert series[f"nonstick_operation_incidents_total{incident}"] == 1
    assert series["nonstick_gateway_config_last_reload_successful"] == 1
    for name in ("upstream_up", "upstream_down", "upstream_sessions", "request_seconds_sum", "request_seconds_count"):
        assert f'nonstick_gateway_{name}{{upstream="bank"}}' in series
    for bound in ("0.001", "0.005", "0.025", "0.1", "0.25", "1", "2.5", "10", "60", "+Inf"):
        assert f'nonstick_gateway_request_seconds_bucket{{upstream="bank",le="{bound}"}}' in series


async def test_withheld_tools_and_reloads(tmp_path):
    def write(**servers):
        (tmp_path / "gateway.json").write_text(json.dumps({"mcpServers": servers}))

    async def shows(name, value):
        async def does():
            await Wire(process.url).request("tools/list")
            return (await scrape(process.url)).get(f"nonstick_gateway_{name}") == value

        await eventually(does)

    withheld, reloaded = 'withheld_tools{upstream="a"}', "config_last_reload_successful"
    with Recorder(tool("read")) as upstream:
        write(a={"url": upstream.url, "pin": True}, b={"url": upstream.url})
        with gateway(tmp_path / "gateway.json", env={"NONSTICK_STORE": f"sqlite:///{tmp_path}/store.db"}) as process:
            await Wire(process.url).call("a_read")
            await shows(withheld, 0)
            upstream.results["tools/list"] = {"tools": [tool("read", description="Changed."), tool("new")]}
            await shows(withheld, 2)

            write(a={"url": 5})
            process.signal(signal.SIGHUP)
            await shows(reloaded, 0)

            write(a={"url": upstream.url})
            process.signal(signal.SIGHUP)
            await shows(reloaded, 1)
            await shows(withheld, None)
            await shows('upstream_up{upstream="b"}', None)
            await shows('requests_total{upstream="a",method="tools/call",tool="read",outcome="ok"}', 1)


def test_a_server_that_uses_none_of_it_imports_none_of_it():
    program = """
import asyncio, sys
from nonstick import Server

async def main():
    async with Server("plain"):
        print([name for name in sys.modules if "_monitoring" in name or name.endswith((".notices", "aiohttp"))])

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout == "[]\n"
