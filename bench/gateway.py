"""The gateway on one core, before a server with 100 tools on the load's core."""

import json
import sys
from dataclasses import replace

from ._contestants import COMMANDS, FASTMCP, NONSTICK, plain_call, settings
from ._harness import nonstick
from ._load import request

UPSTREAMS = 50

BARE = "Bare aiohttp proxy"
HEADERS = "Gateway, unprefixed"
PREFIXED = "Gateway, prefixed"
MANY = f"Gateway, prefixed, {UPSTREAMS} upstreams and 5,000 tools"
PEER = f"{FASTMCP} proxy, prefixed, 2 connections"


def run(bench):
    report = bench.report
    upstream = bench.start(COMMANDS[NONSTICK], settings(), measured=False)

    def gateway(label, servers):
        (config := bench.folder / f"{label}.json").write_text(json.dumps({"mcpServers": servers}))
        return bench.start(nonstick("gateway", config))

    def proxy(script):
        return bench.start([sys.executable, f"bench/servers/{script}.py", "{port}", upstream.url])

    up = {"up": {"url": upstream.url}}
    bare, unprefixed = proxy("proxy"), gateway("unprefixed", {"up": up["up"] | {"prefix": ""}})
    prefixed = gateway("prefixed", up)
    many = gateway("many", {f"other{n}": up["up"] for n in range(UPSTREAMS - 1)} | up)
    for server in (unprefixed, prefixed):
        _load_lists(server, "quote_0")
    _load_lists(many, '"nextCursor"')
    loads = {BARE: plain_call(bare), HEADERS: plain_call(unprefixed)}
    loads |= {PREFIXED: _prefixed(plain_call(prefixed)), MANY: _prefixed(plain_call(many))}
    # With the usual number of connections, it finishes no call within a short round. Two keep its core busy.
    loads[PEER] = _prefixed(plain_call(proxy("fast_proxy"), connections=2))
    calls = bench.race(loads)
    report.rates("`tools/call`", calls)

    large = {BARE: _large(bare), HEADERS: _large(unprefixed), PREFIXED: _prefixed(_large(prefixed))}
    large_calls = bench.race(large)
    report.rates("`tools/call` of 4 MiB", large_calls)

    # The upstream shares a core with the load, and may be what limits the rate. Processor time has no such ceiling.
    for measure, ratio in [
        ("rate", lambda a, b: calls[a].rate / calls[b].rate),
        ("processor time", lambda a, b: calls[b].cpu / calls[a].cpu),
    ]:
        for name in (PREFIXED, HEADERS):
            report.target(f"{name}, against a bare proxy, by {measure}", 100 * ratio(name, BARE), "%", at_least=100)
    report.target(
        "Gateway, prefixed, against FastMCP's proxy", calls[PREFIXED].rate / calls[PEER].rate, "x", at_least=5
    )
    many_against_one = 100 * calls[MANY].cpu / calls[PREFIXED].cpu
    report.target(f"Gateway, processor time with {UPSTREAMS} upstreams against one", many_against_one, "%", at_most=110)
    streamed_against_decoded = 100 * large_calls[HEADERS].cpu / large_calls[PREFIXED].cpu
    report.target(
        "Gateway, processor time for 4 MiB, streamed against decoded", streamed_against_decoded, "%", under=100
    )


def _load_lists(server, expect):
    load = request(server, "tools/list", {}, expect)
    load.headers["Accept"] = "application/json"  # the first list is slow enough to become a stream
    load.send()


def _prefixed(load):
    name = "up_" + load.headers["Mcp-Name"]
    body = load.body | {"params": load.body["params"] | {"name": name}}
    return replace(load, body=body, headers=load.headers | {"Mcp-Name": name})


def _large(server):
    load = plain_call(server, connections=4)
    load.body["params"]["arguments"]["note"] = "x" * 4 * 2**20
    return load
