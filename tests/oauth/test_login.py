import asyncio
import socket
from urllib.parse import parse_qsl, urlsplit

import aiohttp
import pytest

from nonstick.client import AuthError, OAuth
from tests.harness.guarded import METADATA, Guarded
from tests.harness.identity import Provider, browse
from tests.harness.processes import eventually, free_port

DOCUMENT = "https://app.example/client.json"


async def test_a_first_call_registers_and_signs_in(site, provider):
    claims = await site.call(OAuth(browser=browse, name="Notes app"), "read")
    assert (claims["sub"], claims["aud"], claims["scope"]) == ("alice", site.mcp, "read")
    (registered,) = provider.requests("/register")
    assert registered["client_name"] == "Notes app"
    assert registered["application_type"] == "native"
    assert "refresh_token" in registered["grant_types"]
    assert registered["redirect_uris"][0].startswith("http://127.0.0.1:")


async def test_concurrent_calls_share_one_login(site, provider):
    oauth = OAuth(browser=browse)
    results = await asyncio.gather(*(site.call(oauth) for _ in range(20)))
    assert len({claims["jti"] for claims in results}) == 1
    assert len(provider.requests("/authorize")) == 1


async def test_threads_share_one_login(site, provider):
    oauth = OAuth(browser=browse)
    results = await asyncio.gather(*(asyncio.to_thread(asyncio.run, site.call(oauth)) for _ in range(4)))
    assert {claims["sub"] for claims in results} == {"alice"}
    assert len(provider.requests("/authorize")) == 1


async def test_logins_to_two_servers_take_turns_at_one_port(site, provider):
    oauth = OAuth(browser=browse, port=free_port())
    with Guarded(provider) as other:
        results = await asyncio.gather(site.call(oauth), other.call(oauth))
    assert [claims["aud"] for claims in results] == [site.mcp, other.mcp]


async def test_concurrent_calls_share_one_refusal(site, provider):
    provider.callback = {"code": None, "error": "access_denied", "error_description": "No.\x1b[2J"}
    oauth = OAuth(browser=browse)
    calls = [oauth.challenged(site.mcp, 401, "Bearer", {}) for _ in range(5)]
    for error in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(error, AuthError)
        assert site.mcp in str(error) and "access_denied" in str(error) and "\x1b" not in str(error)
    assert len(provider.requests("/authorize")) == 1


async def test_a_login_outlives_the_call_that_began_it(site, provider):
    opened = []
    oauth = OAuth(browser=opened.append)
    first = asyncio.create_task(site.call(oauth))
    await eventually(lambda: opened)
    first.cancel()
    await browse(opened[0])
    assert (await site.call(oauth))["sub"] == "alice"
    assert len(opened) == 1


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
async def test_a_registered_client_comes_first(site, provider, method):
    port = free_port()
    provider.clients["my app"] = {"secret": "a:b+c%", "redirect_uris": [f"http://127.0.0.1:{port}/callback"]}
    provider.metadata |= {"token_endpoint_auth_methods_supported": [method]}
    provider.metadata |= {"client_id_metadata_document_supported": True}
    oauth = OAuth("my app", client_secret="a:b+c%", metadata_url=DOCUMENT, port=port, browser=browse)
    assert (await site.call(oauth))["sub"] == "alice"
    assert not provider.requests("/register")
    assert ("client_secret" in provider.requests("/token")[0]) == (method == "client_secret_post")


@pytest.mark.parametrize("supported", [True, None])
async def test_a_metadata_document_is_used_where_it_is_read(site, provider, supported):
    provider.clients[DOCUMENT] = {}
    provider.metadata["client_id_metadata_document_supported"] = supported
    await site.call(OAuth(metadata_url=DOCUMENT, browser=browse))
    assert (provider.requests("/authorize")[0]["client_id"] == DOCUMENT) == bool(supported)
    assert bool(provider.requests("/register")) != bool(supported)


@pytest.mark.parametrize(
    ("path", "well_known"),
    [
        ("", "/.well-known/openid-configuration"),
        ("/", "/.well-known/oauth-authorization-server"),
        ("/tenant", "/.well-known/openid-configuration/tenant"),
        ("/tenant/", "/tenant/.well-known/openid-configuration"),
    ],
)
async def test_metadata_is_found_without_a_hint(path, well_known):
    with Provider(path, well_known=well_known) as provider, Guarded(provider) as site:
        site.hint = None
        site.routes["/.well-known/oauth-protected-resource"] = site.routes.pop(METADATA)
        assert (await site.call(OAuth(browser=browse)))["iss"] == provider.issuer


async def test_a_server_of_2025_03_26_is_its_own_issuer(site, provider):
    site.hint = None
    del site.routes[METADATA]
    site.routes["/.well-known/oauth-authorization-server"] = provider.metadata | {"issuer": site.url}
    provider.callback = {"iss": site.url}
    assert (await site.call(OAuth(browser=browse)))["aud"] == site.mcp


@pytest.mark.parametrize(
    ("challenged", "supported", "offline", "asked"),
    [
        ("read", ["all"], False, "read"),
        ("", ["b", "a"], False, "a b"),
        ("", None, True, None),
        ("read", None, True, "offline_access read"),
    ],
)
async def test_the_least_scopes_are_asked_for(site, provider, challenged, supported, offline, asked):
    site.metadata["scopes_supported"] = supported
    provider.metadata["scopes_supported"] = ["offline_access"] if offline else []
    await site.call(OAuth(browser=browse), challenged)
    assert provider.requests("/authorize")[0].get("scope") == asked


async def test_a_step_up_keeps_the_earlier_scopes_and_client(site, provider):
    oauth = OAuth(browser=browse)
    await site.call(oauth, "read")
    assert (await site.call(oauth, "write"))["scope"] == "read write"
    assert len(provider.requests("/register")) == 1


async def test_a_step_up_registers_anew_when_its_port_is_taken(site, provider):
    oauth = OAuth(browser=browse)
    await site.call(oauth, "read")
    with socket.create_server(("127.0.0.1", urlsplit(provider.requests("/authorize")[0]["redirect_uri"]).port)):
        assert (await site.call(oauth, "write"))["scope"] == "read write"
    assert len(provider.requests("/register")) == 2


async def test_a_withheld_scope_is_asked_for_once(site, provider):
    provider.withheld = {"admin"}
    oauth = OAuth(browser=browse)
    await site.call(oauth, "read")
    assert [await site.call(oauth, "admin") for _ in range(3)] == [403] * 3
    assert len(provider.requests("/authorize")) == 2


async def test_a_plain_403_starts_nothing(site):
    assert not await OAuth(browser=browse).challenged(site.mcp, 403, "", {})
    assert not site.seen


async def test_a_token_is_refreshed_before_it_expires(site, provider):
    provider.lifetime = 0.01
    oauth = OAuth(browser=browse)
    first = await site.call(oauth)
    provider.lifetime = 3600

    async def renewed():
        return (await site.call(oauth))["exp"] > first["exp"] + 1000

    await eventually(renewed)
    assert len(provider.requests("/authorize")) == len(site.requests(METADATA)) == 1


async def test_a_revoked_token_is_refreshed_once_for_all_calls(site, provider):
    oauth = OAuth(browser=browse)
    await site.call(oauth)
    for _ in range(2):
        provider.active.clear()
        assert {claims["sub"] for claims in await asyncio.gather(*(site.call(oauth) for _ in range(10)))} == {"alice"}
    assert provider.grants() == ["authorization_code", "refresh_token", "refresh_token"]


async def test_an_outage_does_not_cost_the_login(site, provider):
    oauth = OAuth(browser=browse)
    await site.call(oauth)
    provider.active.clear()
    working, provider.routes["/token"] = provider.routes["/token"], (503, b"<h1>Down</h1>", {})
    with pytest.raises(AuthError, match="503"):
        await site.call(oauth)
    provider.routes["/token"] = working
    assert (await site.call(oauth))["sub"] == "alice"
    assert len(provider.requests("/authorize")) == 1


async def test_a_server_that_refuses_every_token_opens_one_browser(site, provider):
    provider.issues_refresh_tokens = False
    site.routes["/mcp"] = (401, {}, {"WWW-Authenticate": "Bearer"})
    with pytest.raises(AuthError, match="has just issued"):
        await site.call(OAuth(browser=browse))
    assert len(provider.requests("/authorize")) == 1


async def test_a_new_issuer_sees_nothing_of_the_old_one(site, provider):
    oauth = OAuth(browser=browse)
    await site.call(oauth)
    secrets = [*provider.refresh_tokens, provider.requests("/authorize")[0]["client_id"]]
    with Provider() as successor:
        site.provider, site.metadata["authorization_servers"] = successor, [successor.issuer]
        assert (await site.call(oauth))["iss"] == successor.issuer
        assert not any(secret in str([each.fields for each in successor.seen]) for secret in secrets)


async def test_a_token_goes_only_to_its_own_server(site, provider):
    oauth = OAuth(browser=browse)
    await site.call(oauth)
    with Guarded(provider) as other:
        assert await oauth.headers(other.mcp) == {}
        assert (await other.call(oauth))["aud"] == other.mcp


@pytest.mark.parametrize(("promised", "suffix"), [(True, None), (True, "/"), (None, "/other")])
async def test_a_code_from_another_issuer_is_not_redeemed(site, provider, promised, suffix):
    provider.metadata["authorization_response_iss_parameter_supported"] = promised
    provider.callback = {"iss": suffix and provider.issuer + suffix, "error_description": "Call this number"}
    with pytest.raises(AuthError, match="came back from") as caught:
        await site.call(OAuth(browser=browse))
    assert "number" not in str(caught.value)
    assert not provider.requests("/token")


async def test_stray_visitors_do_not_end_a_login(site):
    async def browser(url):
        redirect = dict(parse_qsl(urlsplit(url).query))["redirect_uri"]
        async with aiohttp.ClientSession() as session:
            for stray in ("?code=x&state=wrong", "?code=x", "?state=%ff%00", "/../favicon.ico"):
                assert (await session.get(redirect + stray)).status == 400
        await browse(url)

    assert (await site.call(OAuth(browser=browser)))["sub"] == "alice"


async def test_a_login_times_out_and_frees_its_port(site):
    port = free_port()
    with pytest.raises(AuthError, match=r"within 0\.05 seconds"):
        await site.call(OAuth(browser=lambda url: None, timeout=0.05, port=port))
    with socket.create_server(("127.0.0.1", port)), pytest.raises(AuthError, match=f"port {port}"):
        await site.call(OAuth(browser=browse, port=port))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"code_challenge_methods_supported": None}, "PKCE"),
        ({"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({"issuer": "https://honest.example"}, "names the issuer 'https://honest.example'"),
        ({"registration_endpoint": None}, "give its client id"),
        ({"authorization_endpoint": "javascript:alert(1)"}, "bad authorization_endpoint"),
        ({"authorization_endpoint": "file:///tmp/page.html"}, "bad authorization_endpoint"),
        ({"authorization_endpoint": 7}, "no authorization_endpoint"),
        ({"token_endpoint": "ftp://127.0.0.1/token"}, "bad token_endpoint"),
    ],
)
async def test_unsafe_issuer_metadata_opens_no_browser(site, provider, change, message):
    provider.metadata |= change
    with pytest.raises(AuthError, match=message):
        await site.call(OAuth(browser=browse))
    assert not provider.requests("/authorize")


@pytest.mark.parametrize(
    "resource", ["{provider}/mcp", "{site}/other", "{site}/mc", "{site}/mcp/deeper", "", "http://["]
)
async def test_metadata_of_another_resource_is_refused(site, provider, resource):
    site.metadata["resource"] = resource.format(provider=provider.url, site=site.url)
    with pytest.raises(AuthError, match="not this server"):
        await site.call(OAuth(browser=browse))
    assert not provider.seen


async def test_a_server_without_oauth_is_explained(site):
    site.hint = None
    del site.routes[METADATA]
    with pytest.raises(AuthError, match="fixed token"):
        await site.call(OAuth(browser=browse))


@pytest.mark.parametrize(
    "header",
    [
        'Basic realm="a, scope=\\"x\\"", Bearer scope="read"',
        'DPoP scope="x", bearer realm="b" , SCOPE = read, Basic scope="y"',
        'Negotiate YWJj==, Bearer error_description="no scope=x", scope="r\\ead \udcff"',
        'Bearer scope=read, error_description="' + '\\"' * 100_000,
    ],
    ids=["quoted", "several", "escapes", "unclosed"],
)
async def test_the_bearer_challenge_is_found_among_others(site, provider, header):
    assert await OAuth(browser=browse).challenged(site.mcp, 401, header, {})
    assert provider.requests("/authorize")[0]["scope"] == "read"


@pytest.mark.parametrize(
    "options", [{"client_secret": "s"}, {"metadata_url": "https://app.example"}, {"port": 70000}, {"issuer": "idp"}]
)
def test_bad_options_fail_at_once(options):
    with pytest.raises(ValueError):
        OAuth(**options)
