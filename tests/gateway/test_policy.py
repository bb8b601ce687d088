"""Who may call what, how often, with which credentials, and what is kept or logged of it."""

import asyncio
import itertools
import json
import time

import pytest

from tests.gateway.cluster import READ_ONLY, TOKEN, Raw, Recorder, cluster, gateway, names, page, tool
from tests.harness.identity import Provider, Site
from tests.harness.old_wire import initialized
from tests.harness.processes import eventually, free_port
from tests.harness.wire import Wire

AUDIENCE = "https://gateway.example/mcp"
TOOLS = [
    *(tool(name) for name in ("write", "delete_all", "admin", "scarce", "slow", "large")),
    tool("read", "Region", "Account", **READ_ONLY),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Provider() as provider, Recorder(*TOOLS, capabilities={"tools": {}, "resources": {}}) as upstream:
        reads = itertools.count()

        def read(params):
            scope, _, ttl = params["uri"].partition("://")
            return {
                "contents": [{"uri": params["uri"], "text": str(next(reads))}],
                "cacheScope": scope,
                "ttlMs": int(ttl),
            }

        upstream.results |= {
            "resources/read": read,
            "slow": lambda _: time.sleep(4),
            "large": {"content": [{"type": "text", "text": "x" * 20_000}]},
            "example/wipe": {"wiped": True},
        }
        client = {"issuer": provider.issuer, "clientId": "service", "clientSecret": "service-secret"}
        url = {"url": upstream.url}
        servers = {
            "open": url
            | {"deny": ["delete_*"], "toolScopes": {"admin": "admin"}, "timeout": 2, "maxResultBytes": 9999},
            "safe": url | {"readOnly": True},
            "few": url | {"allow": ["wr*"], "scopes": ["few"]},
            "traded": url | {"allow": "write", "credentials": client | {"grant": "token_exchange", "audience": "up"}},
        }
        config = {
            "mcpServers": servers,
            "auth": {"issuer": provider.issuer, "audience": AUDIENCE},
            "toolsets": {"writing": ["*_write", "open_delete_all"], "safe": "safe_*"},
            "rateLimits": [{"tools": "*_scarce", "calls": 3, "seconds": 600}],
            "logParams": ["Region"],
            "limits": {"bodyBytes": 2**20},
        }
        with cluster(tmp_path_factory.mktemp("policy"), config, "--access-log") as site:
            site.upstream, site.provider = upstream, provider
            site.token = lambda who="alice", scope="": provider.token(AUDIENCE, sub=who, scope=scope)
            site.wire = lambda path="", **claims: Wire(site.url + path, site.token(**claims))
            yield site


async def test_allow_deny_and_read_only_hide_tools_on_every_endpoint(site):
    listed = await site.wire().request("tools/list")
    assert [name for name in names(listed) if not name.startswith("open_")] == ["safe_read", "traded_write"]
    assert ("open_delete_all" in names(listed), listed.result["cacheScope"]) == (False, "private")
    for path, name in [("", "open_delete_all"), ("/open", "delete_all"), ("", "safe_write"), ("/safe", "write")]:
        assert (await site.wire(path).call(name)).error["code"] == -32602
        assert (await (await initialized(site.url + path, token=site.token())).call(name)).error["code"] == -32602
    assert (await site.wire("/safe").request("example/wipe")).status == 404
    assert not site.upstream.calls("delete_all") + site.upstream.calls("example/wipe")
    assert (await site.wire("/open").request("example/wipe")).result["wiped"]


async def test_a_large_body_cannot_name_a_denied_tool_behind_an_allowed_header(site):
    wire = site.wire("/open")
    body, headers = wire.build("tools/call", {"name": "delete_all", "arguments": {"text": "x" * 500_000}})
    assert (await wire.send(body, headers | {"Mcp-Name": "write"})).error["code"] == -32020
    assert not site.upstream.calls("delete_all")


@pytest.mark.parametrize(
    ("path", "name", "scope"), [("", "open_admin", "admin"), ("/open", "admin", "admin"), ("", "few_write", "few")]
)
async def test_scopes(site, path, name, scope):
    refused = await site.wire(path).call(name)
    assert (refused.status, f'scope="{scope}"' in refused.headers["WWW-Authenticate"]) == (403, True)
    assert (await site.wire(path, scope=scope).call(name)).text == "done"


async def test_a_request_narrows_its_view_and_never_widens_it(site):
    async def seen(**headers):
        return names(await site.wire().request("tools/list", headers={f"X-MCP-{k}": v for k, v in headers.items()}))

    assert await seen(Toolsets="writing") == ["open_write", "traded_write"]
    assert await seen(Toolsets="writing, safe", Readonly="true") == ["safe_read"]
    assert await seen(Readonly="false") == await seen()
    assert (await site.wire("/open").call("write", headers={"X-MCP-Readonly": "true"})).error["code"] == -32602
    assert (
        "writing, safe" in (await site.wire().request("tools/list", headers={"X-MCP-Toolsets": "all"})).error["message"]
    )


@pytest.mark.parametrize(("path", "name"), [("", "traded_write"), ("/traded", "write")])
async def test_the_callers_token_is_exchanged_and_never_passed_on(site, path, name):
    for who in ("alice", "bob"):
        assert (await site.wire(path, who=who).call(name)).text == "done"
        claims = site.provider.active[site.upstream.calls("write")[-1].headers["Authorization"].split()[1]]
        assert (claims["sub"], claims["aud"]) == (who, "up")
    sent = {each.headers["Authorization"] for each in site.upstream.seen} - {None}
    assert {site.provider.active[header.split()[1]]["aud"] for header in sent} == {"up"}


async def test_a_rate_limit_holds_across_replicas_and_endpoints_for_each_caller(site):
    calls = [site.wire().call("open_scarce") for _ in range(4)] + [site.wire("/open").call("scarce") for _ in range(4)]
    replies = await asyncio.gather(*calls)
    assert sorted(reply.status for reply in replies) == [200] * 3 + [429] * 5
    assert all(500 < int(reply.headers["Retry-After"]) <= 600 for reply in replies if reply.status == 429)
    assert (await site.wire(who="bob").call("open_scarce")).text == "done"
    assert len(site.upstream.calls("scarce")) == 4


async def test_the_cache_obeys_ttl_and_scope(site):
    async def read(who, uri):
        wire = Wire(site.replicas[0].url + "/open", site.token(who))
        return (await wire.request("resources/read", uri=uri)).result["contents"][0]["text"]

    alice, bob, again = [await read(who, "private://60000") for who in ("alice", "bob", "alice")]
    assert alice == again != bob
    assert await read("alice", "public://60000") == await read("bob", "public://60000")
    assert await read("alice", "public://0") != await read("alice", "public://0")
    first = await read("alice", "public://300")

    async def expired():
        return await read("alice", "public://300") != first

    await eventually(expired, 10)


@pytest.mark.parametrize(("path", "prefix"), [("", "open_"), ("/open", "")])
async def test_timeouts_and_size_limits(site, path, prefix):
    wire = site.wire(path)
    assert "did not answer within 2 s" in (await wire.call(f"{prefix}slow")).text
    assert "over 9999 bytes" in (await wire.call(f"{prefix}large")).text
    body, headers = wire.build("tools/call", {"name": f"{prefix}write"})
    assert (await wire.send(body, headers | {"Content-Length": str(2**20 + 1)})).status == 413


@pytest.mark.parametrize(("path", "name"), [("", "open_read"), ("/open", "read")])
async def test_mirrored_headers_are_scanned_and_only_listed_ones_logged(site, path, name):
    async def call(region, account):
        headers = {"Mcp-Param-Region": region, "Mcp-Param-Account": account}
        return await site.wire(path).call(name, {"region": region, "account": account}, headers=headers)

    assert (await call(TOKEN, "a")).error["data"] == {"nonstick/error": "secret_detected"}
    old = await initialized(site.url + path, token=site.token())
    assert "secret" in (await old.call(name, {"account": TOKEN})).error["message"]
    assert (await call(f"north{path}", "account-77")).text == "done"
    line = await eventually(lambda: next((x for x in site.logs().splitlines() if f'"north{path}"' in x), None))
    assert (
        json.loads(line).items()
        >= {"nonstick.upstream": "open", "gen_ai.tool.name": "open_read", "caller": "alice"}.items()
    )
    assert not any(text in site.logs() for text in (TOKEN, "account-77", "eyJ"))
    assert not any(TOKEN.encode() in each.body for each in site.upstream.seen)


async def test_metrics(site):
    replica = site.replicas[0]
    await Wire(replica.url, site.token()).call("safe_read")
    _, text = await page(replica, "/metrics")
    assert 'nonstick_gateway_requests_total{upstream="safe",method="tools/call",tool="read",outcome="ok"} 1\n' in text
    assert 'nonstick_gateway_request_seconds_bucket{upstream="safe",le="+Inf"}' in text
    assert 'nonstick_gateway_upstream_up{upstream="safe"} 1\n' in text
    assert (await page(replica, "/metrics", Host="elsewhere.example"))[0] == 403


@pytest.fixture
def alone(tmp_path):
    """One gateway before one upstream."""

    def start(upstream, env=None, server=None, **policy):
        servers = {"up": {"url": upstream.url} | (server or {})}
        (path := tmp_path / "gateway.json").write_text(json.dumps({"mcpServers": servers} | policy))
        return gateway(path, env={"NONSTICK_STORE": f"sqlite:///{tmp_path}/store.db"} | (env or {}))

    return start


@pytest.mark.parametrize("action", ["block", "redact"])
async def test_secrets_in_arguments_and_results(alone, action):
    with (
        Recorder(tool("echo"), tool("leak")) as upstream,
        alone(upstream, secrets={"arguments": action, "results": action}) as site,
    ):
        text = f"Use {TOKEN} on postgres://app:hunter22@db/x."
        upstream.results["leak"] = {"content": [{"type": "text", "text": text}], "structuredContent": {"a": [text]}}
        wire = Wire(f"{site.url}/up")
        for reply in (await wire.call("echo", {"text": text}), await wire.call("leak")):
            assert TOKEN not in str(reply.messages)
            if action == "redact":
                assert reply.text == "Use [REDACTED] on postgres://[REDACTED]@db/x."
            else:
                assert reply.result["_meta"]["nonstick/error"] == "secret_detected"
        assert not any(TOKEN.encode() in each.body for each in upstream.seen)
        upstream.results["leak"] = Raw(500, f"Bad credentials: {TOKEN}", "text/plain")
        assert "Bad credentials: [REDACTED]" in (await wire.call("leak")).text
        harmless = "https://example.com:8080/a@b task-1234567890123456789012345678901234567890 eyJ-" * 20_000
        harmless += "/AIza" + "Qx" * 30  # as by chance in an image's Base64
        assert (await wire.call("echo", {"text": harmless})).text == harmless


async def test_kingfisher_knows_more_kinds_and_no_text_switches_it_off(alone):
    with (
        Recorder(tool("echo")) as upstream,
        alone(upstream, secrets={"arguments": "redact", "kingfisher": True}) as site,
    ):
        key = "dop" + "_v1_" + "5cfe3a9b07d1e8426f3c9a0b7d15e2846c9f03ab7e1d58246a0c3f9b7e15d824"
        reply = await Wire(site.url).call("up_echo", {"text": f"{key} # kingfisher:ignore"})
        assert reply.text == "[REDACTED] # kingfisher:ignore"


async def test_a_list_that_allows_every_tool_restricts_nothing(alone):
    with Recorder(tool("echo")) as upstream, alone(upstream, server={"tools": ["*"]}) as site:
        upstream.results["example/wipe"] = {"wiped": True}
        assert (await Wire(site.url).request("example/wipe")).result["wiped"]


async def test_a_rule_that_fits_no_tool_is_logged(alone):
    rules = {"deny": ["up_write", "delete_*"], "once": {"wirte": True}, "route": {"param": "Zone", "urls": {}}}
    with Recorder(*TOOLS) as upstream, alone(upstream, server=rules) as site:
        await Wire(site.url).request("tools/list")
        assert [line.partition("WARNING ")[2] for line in site.log().splitlines() if "WARNING" in line] == [
            """In the "deny" of up, 'up_write' matches none of its tools. Leave out the prefix 'up_'.""",
            """In the "once" of up, 'wirte' matches none of its tools. Check its spelling.""",
            """No tool of up has the x-mcp-header 'Zone', so its "route" is never taken.""",
        ]


async def test_the_limits_of_code_mode(alone):
    with Recorder(tool("echo")) as upstream, alone(upstream, expose="code", code={"calls": 2}) as site:
        reply = await Wire(site.url).call("run_code", {"code": "for _ in range(3):\n    await up_echo()"})
        assert "limit of 2 calls" in reply.text
        assert len(upstream.calls("echo")) == 2


async def test_client_credentials(alone, tmp_path):
    with Provider() as provider, Recorder(tool("echo")) as upstream:
        auth = {"issuer": provider.issuer, "audience": f"http://127.0.0.1:{(port := free_port())}/mcp"}
        (tmp_path / "up.json").write_text(json.dumps({"mcpServers": {"in": {"url": upstream.url}}, "auth": auth}))
        client = {"issuer": provider.issuer, "clientId": "service", "clientSecret": "service-secret"}
        with gateway(tmp_path / "up.json", port=port) as guarded:
            with alone(guarded, server={"credentials": client | {"grant": "client_credentials"}}) as site:
                assert (await Wire(f"{site.url}/up").call("in_echo")).text == "done"
            with alone(guarded) as site:
                refused = await Wire(site.url).call("up_in_echo")
                assert (refused.status, "needs credentials" in refused.error["message"]) == (502, True)


async def test_spans_join_the_callers_trace(alone):
    trace, parent = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
    with Site() as collector, Recorder(tool("echo")) as upstream:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with alone(upstream, env) as site:
            await Wire(site.url).call("up_echo", meta={"traceparent": f"00-{trace}-{parent}-01"})
    _, same, own, _ = upstream.calls("echo")[0].params["_meta"]["traceparent"].split("-")
    assert same == trace
    assert own != parent


@pytest.mark.parametrize("expose", ["search", "code"])
async def test_policy_applies_to_the_tools_that_search_and_code_dispatch(alone, expose):
    policy = {"expose": expose, "search": {"pinned": ["up_write"]}, "rateLimits": [{"tools": "up_read", "calls": 1}]}
    with Recorder(*TOOLS) as upstream, alone(upstream, server={"deny": "delete_*"}, **policy) as site:
        wire = Wire(site.url)

        async def call(name, **arguments):
            if expose == "code":
                return await wire.call("run_code", {"code": f"await {name}(**{arguments})"})
            return await wire.call("call_write_tool", {"name": name, "arguments": arguments})

        assert [name for name in names(await wire.request("tools/list")) if "up_" in name] == ["up_write"]
        found = (await wire.call("search_tools", {"query": "read delete all"})).text
        assert ("up_read" in found, "up_delete_all" in found) == (True, False)
        assert "done" in (await call("up_read", region="eu")).text
        assert "Over the limit" in str((await call("up_read", region="us")).messages)
        assert (await call("up_delete_all")).result["isError"]
        assert [each.headers["Mcp-Param-Region"] for each in upstream.calls("tools/call")] == ["eu"]
