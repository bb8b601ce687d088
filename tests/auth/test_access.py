import pytest
from fastapi import FastAPI

from nonstick import Auth, Caller, Client, JWTAuth, Server, StaticTokens
from nonstick.client import ClientCredentials, OAuth, TransportError
from tests.harness.identity import Site, browse
from tests.harness.notes import AUDIENCE, notes, serving
from tests.harness.wire import Wire

WELL_KNOWN = "/.well-known/oauth-protected-resource"
WHERE = f'resource_metadata="https://notes.example{WELL_KNOWN}/mcp"'


@pytest.fixture
def url(serve, provider):
    implies = {"owner": ["editor"], "editor": "read write delete"}
    return serve(JWTAuth(provider.issuer, AUDIENCE, scopes="read", implies=implies), public_url=AUDIENCE)


@pytest.fixture
def wire(url, provider):
    return lambda scope="read", **claims: Wire(url, provider.token(AUDIENCE, scope=scope, **claims))


async def test_metadata_needs_no_token(url, provider):
    for path in (WELL_KNOWN + "/mcp", WELL_KNOWN):
        assert (await Wire(url.removesuffix("/mcp") + path).send(None, method="GET")).messages == [
            {
                "resource": AUDIENCE,
                "authorization_servers": [provider.issuer],
                "bearer_methods_supported": ["header"],
                "scopes_supported": ["read"],
            }
        ]


async def test_every_request_is_challenged(url, provider):
    in_query = Wire(f"{url}?access_token={provider.token(AUDIENCE, scope='read')}")
    replies = [
        await Wire(url).request("server/discover"),
        await Wire(url).send({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}),
        await Wire(url).send(b"not json"),
        await Wire(url).send(None, {"Mcp-Session-Id": "any"}, "GET"),
        await in_query.call("whoami"),
    ]
    assert {(r.status, r.headers["WWW-Authenticate"]) for r in replies} == {(401, f'Bearer scope="read", {WHERE}')}
    bad = await Wire(url, "nonsense").call("whoami")
    assert (bad.status, bad.headers["WWW-Authenticate"]) == (
        401,
        f'Bearer error="invalid_token", scope="read", {WHERE}',
    )


async def test_a_missing_scope_is_a_challenge_for_all_that_the_call_needs(wire):
    for reply, scopes in [
        (await wire("").request("tools/list"), "read"),
        (await wire("read write").call("erase"), "delete read write"),
        (await wire().request("resources/read", uri="notes://diary"), "diary read"),
        (await wire().request("prompts/get", name="reflect"), "diary read"),
    ]:
        expected = f'Bearer error="insufficient_scope", scope="{scopes}", {WHERE}'
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (403, expected)


async def test_an_old_client_is_challenged_too(wire):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "erase"}}
    reply = await wire().send(call, {"MCP-Protocol-Version": "2025-11-25"})
    assert reply.status == 403 and "insufficient_scope" in reply.headers["WWW-Authenticate"]


@pytest.mark.parametrize("scope", ["read write delete", "editor", "owner"])
async def test_a_broad_scope_grants_the_narrow_ones(wire, scope):
    assert (await wire(scope).call("erase")).text == "erased"


async def test_a_hidden_tool_is_unlisted_and_unknown(wire):
    for role, expected in [("admin", {"audit", "erase"}), (None, {"erase"}), ("admin", {"audit", "erase"})]:
        listed = (await wire(role=role).request("tools/list")).result
        assert {tool["name"] for tool in listed["tools"]} & {"audit", "erase"} == expected
        assert listed["cacheScope"] == "private"
    assert (await wire(role="admin").call("audit")).text == "audited"
    hidden, missing = await wire().call("audit"), await wire().call("other")
    assert (hidden.status, str(hidden.error)) == (missing.status, str(missing.error).replace("other", "audit"))


async def test_a_list_that_varies_is_private_whatever_the_setting(serve):
    wire = Wire(serve(StaticTokens({"t": "alice"}), cache_scope="public"), "t")
    assert (await wire.request("tools/list")).result["cacheScope"] == "private"
    assert (await wire.request("prompts/list")).result["cacheScope"] == "public"


async def test_static_tokens_send_nobody_to_an_issuer(serve):
    url = serve(StaticTokens({"a": "alice", "b": Caller("bob", scopes=frozenset({"write", "delete"}))}))
    assert (await Wire(url).call("whoami", headers={"Authorization": "bearer  a"})).text == "alice"
    assert [(await Wire(url, token).call("erase")).status for token in "abc"] == [403, 200, 401]
    assert (await Wire(url).call("whoami")).headers["WWW-Authenticate"] == 'Bearer realm="mcp"'
    assert (await Wire(url + WELL_KNOWN).send(None, method="GET")).status == 404


async def test_a_verifier_of_ones_own(serve, caplog):
    async def verify(token):
        return {"good": Caller("alice"), "bad": None, "sloppy": True}[token]

    url = serve(Auth(verify))
    statuses = [(await Wire(url, token).call("whoami")).status for token in ("good", "bad", "sloppy", "s3cret")]
    assert statuses == [200, 401, 503, 503]
    assert "KeyError" in caplog.text and "s3cret" not in caplog.text


def test_mistakes_fail_at_once():
    with pytest.raises(TypeError, match="async def"):
        Auth(lambda token: None)
    with pytest.raises(ValueError, match="not an OAuth scope"):
        StaticTokens({}, scopes=['a"b'])
    with pytest.raises(ValueError, match="needs auth"):
        Server("open").tool(lambda: 1, name="one", scopes="read")


@pytest.mark.parametrize("prefix", ["", "/api"])
async def test_a_client_signs_in_steps_up_and_comes_back(provider, tmp_path, prefix):
    def build(origin):
        server = notes(JWTAuth(provider.issuer, f"{origin}{prefix}/mcp", scopes="read"))
        (site := FastAPI()).mount(prefix, server)
        return site if prefix else server

    with serving(build) as origin:
        url = f"{origin}{prefix}/mcp"
        async with Client(url, auth=OAuth(browser=browse, save=tmp_path)) as client:
            assert (await client.call("whoami")).text == "alice read"
            assert (await client.call("erase")).text == "erased"
        async with Client(url, auth=OAuth(browser=None, save=tmp_path)) as client:
            assert (await client.call("whoami")).text == "alice delete read write"
        async with Client(url, auth=ClientCredentials("service", "service-secret", issuer=provider.issuer)) as client:
            assert (await client.call("whoami")).text == "service read"
    assert [asked["scope"] for asked in provider.requests("/authorize")] == ["read", "delete read write"]


async def test_a_token_follows_no_redirect_to_another_origin(site):
    credentials = OAuth(browser=browse)
    await site.call(credentials)
    with Site() as elsewhere:
        site.routes["/mcp"] = (307, b"", {"Location": f"{elsewhere.url}/mcp"})
        with pytest.raises(TransportError, match="redirects"):
            async with Client(site.mcp, auth=credentials) as client:
                await client.call("whoami")
        assert "Authorization" in site.seen[-1].headers
        assert not any("Authorization" in request.headers for request in elsewhere.seen)
