import asyncio
import base64
import json
import time

import jwt
import pytest

from nonstick import JWTAuth
from tests.harness.identity import Provider, new_key
from tests.harness.notes import AUDIENCE
from tests.harness.processes import eventually
from tests.harness.wire import YES, Wire


async def whoami(url, token):
    reply = await Wire(url, token).call("whoami")
    return reply.text if reply.status == 200 else reply.status


async def becomes(expected, url, token):
    async def holds():
        return await whoami(url, token) == expected

    return await eventually(holds)


@pytest.fixture
def url(serve, provider):
    return serve(JWTAuth(provider.issuer, AUDIENCE))


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "ES256", "EdDSA"])
async def test_a_signed_token_names_its_caller(url, provider, algorithm):
    provider.rotate(algorithm)
    assert await whoami(url, provider.token(AUDIENCE, scope="read write")) == "alice read write"


async def test_claims_as_providers_write_them(url, provider):
    for claims, expected in [
        ({"scp": ["a", "b"]}, "alice a b"),
        ({"scope": 7, "scp": None}, "alice"),
        ({"aud": ["account", AUDIENCE]}, "alice"),
        ({"sub": None, "client_id": "robot"}, "robot"),
        ({"iat": time.time() + 20, "nbf": time.time() + 20}, "alice"),
    ]:
        assert await whoami(url, provider.token(AUDIENCE, **claims)) == expected, claims


async def test_bad_claims_are_refused(url, provider):
    now = time.time()
    for claims in [
        *({"exp": exp} for exp in (None, 0, now - 1, now - 3600, "9999999999", [], float("inf"), float("nan"))),
        *({"aud": aud} for aud in (AUDIENCE + "/", AUDIENCE[:-1], 7, {AUDIENCE: 1}, [[AUDIENCE]])),
        *({"iss": iss} for iss in (None, [provider.issuer], provider.issuer + "/x")),
        *({"sub": sub} for sub in (None, "", ["alice"])),
        {"nbf": now + 3600},
        {"cnf": {"jkt": "thumbprint"}},
    ]:
        assert await whoami(url, provider.token(AUDIENCE, **claims)) == 401, claims


async def test_tokens_that_the_issuer_did_not_sign_are_refused(url, provider, caplog):
    good = provider.token(AUDIENCE)
    claims, (_, payload, signature) = provider.active[good], good.split(".")

    def part(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    tokens = [
        jwt.encode(claims, new_key(), "ES256", {"kid": provider.kid}),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, provider.keys[0]["x"], "HS256", {"kid": provider.kid}),
        good.replace(payload, part(claims | {"sub": "root"})),
        *(f"{part(header)}.{payload}.{signature}" for header in ({}, [], {"alg": []}, {"alg": "ES384"}, {"kid": 1})),
        "an-opaque-token",
        "ünïcode.in.it",
    ]
    assert [await whoami(url, token) for token in tokens] == [401] * len(tokens)
    assert await whoami(url, good) == "alice"
    assert payload not in caplog.text and "an-opaque-token" not in caplog.text


async def test_entra(serve, provider):
    with Provider("/tenant/v2.0", well_known="/tenant/v2.0/.well-known/openid-configuration") as second:
        issuers, audiences = [provider.issuer, second.issuer], ["api://notes", "0b1c"]
        url = serve(JWTAuth(issuers, audiences, scopes="Notes.Read", scope_prefix="api://notes/", subject="oid"))
        assert 'scope="api://notes/Notes.Read"' in (await Wire(url).call("whoami")).headers["WWW-Authenticate"]
        assert await whoami(url, provider.token("api://notes", scp="Notes.Read", oid="u1")) == "u1 Notes.Read"
        assert await whoami(url, second.token("0b1c", scp="Notes.Read", oid="u1")) == "u1 Notes.Read"
        assert await whoami(url, second.token("0b1c", scp="Other", oid="u1")) == 403
        assert await whoami(url, second.token("0b1c", scp="Notes.Read", oid="u1", iss=provider.issuer)) == 401


@pytest.mark.parametrize("audience", [None, ["account"]])
async def test_the_log_gives_both_audiences(url, provider, caplog, audience):
    assert await whoami(url, provider.token(audience)) == 401
    assert f"its audience is {audience}, expected one of ['{AUDIENCE}']" in caplog.text


async def test_an_issuer_is_compared_byte_for_byte(serve, caplog):
    with Provider("/") as provider:
        url = serve(JWTAuth(provider.issuer, AUDIENCE))
        published = await Wire(url + "/.well-known/oauth-protected-resource").send(None, method="GET")
        assert published.messages[0]["authorization_servers"] == [provider.url + "/"]
        assert await whoami(url, provider.token(AUDIENCE)) == "alice"
        misconfigured = serve(JWTAuth(provider.url, AUDIENCE))
        for token, status in [(provider.token(AUDIENCE), 401), (provider.token(AUDIENCE, iss=provider.url), 503)]:
            caplog.clear()
            assert await whoami(misconfigured, token) == status
            assert f"'{provider.url}/'" in caplog.text and f"'{provider.url}'" in caplog.text


async def test_a_token_refreshed_between_rounds_is_the_same_caller(url, provider):
    asked = await Wire(url, provider.token(AUDIENCE)).call("publish")
    assert (await Wire(url, provider.token(AUDIENCE, sub="bob")).call("publish", **asked.answered(YES))).error
    assert (await Wire(url, provider.token(AUDIENCE)).call("publish", **asked.answered(YES))).text == "published"


async def test_keys_are_fetched_once_and_again_for_a_new_one(url, provider):
    assert set(await asyncio.gather(*(whoami(url, provider.token(AUDIENCE)) for _ in range(20)))) == {"alice"}
    assert len(provider.requests("/keys")) == 1
    earlier = provider.token(AUDIENCE)
    provider.rotate()
    assert [await whoami(url, provider.token(AUDIENCE)), await whoami(url, earlier)] == ["alice"] * 2
    assert len(provider.requests("/keys")) == 2


async def test_made_up_key_ids_cause_one_fetch_a_second(url, provider):
    claims = provider.active[provider.token(AUDIENCE)]
    tokens = [jwt.encode(claims, provider.key, "ES256", {"kid": str(number)}) for number in range(40)]
    began = time.monotonic()
    assert set(await asyncio.gather(*(whoami(url, token) for token in tokens))) == {401}
    assert len(provider.requests("/keys")) <= 1 + time.monotonic() - began


async def test_a_withdrawn_key_stops_working(serve, provider):
    url = serve(JWTAuth(provider.issuer, AUDIENCE, keys_ttl=0.1))
    token = provider.token(AUDIENCE)
    assert await whoami(url, token) == "alice"
    provider.keys.clear()
    assert await becomes(401, url, token)


async def test_a_cached_token_still_expires(url, provider):
    assert await whoami(url, provider.token(AUDIENCE)) == "alice"
    expires = time.time() + 1
    assert await becomes(401, url, provider.token(AUDIENCE, exp=expires))
    assert expires <= time.time() < expires + 25


async def test_unusable_keys_do_not_spoil_the_rest(serve, provider):
    provider.keys[:0] = [None, "key", {"kty": "oct", "k": "YQ"}, {"kty": "EC", "kid": provider.kid}, {"kty": []}]
    url = serve(JWTAuth("urn:issuer", AUDIENCE, jwks_url=f"{provider.url}/keys"))
    assert await whoami(url, provider.token(AUDIENCE, iss="urn:issuer")) == "alice"


async def test_an_outage_fails_closed_and_ends_by_itself(serve, provider):
    url = serve(JWTAuth(provider.issuer, AUDIENCE, keys_ttl=0.1))
    token = provider.token(AUDIENCE)
    assert await whoami(url, token) == "alice"
    provider.down = True
    assert await becomes(503, url, token)
    refused = await Wire(url, token).call("whoami")
    assert refused.error["data"]["retryable"] and "WWW-Authenticate" not in refused.headers
    provider.down = False
    assert await becomes("alice", url, token)


async def test_fresh_keys_outlast_an_outage(url, provider):
    assert await whoami(url, provider.token(AUDIENCE)) == "alice"
    provider.down = True
    known = provider.token(AUDIENCE)
    provider.rotate()
    assert [await whoami(url, provider.token(AUDIENCE)), await whoami(url, known)] == [503, "alice"]


async def test_a_provider_that_is_gone_fails_closed(serve):
    with Provider() as provider:
        url = serve(JWTAuth(provider.issuer, AUDIENCE))
    assert await whoami(url, provider.token(AUDIENCE)) == 503


@pytest.mark.parametrize(
    ("issuer", "audience", "message"),
    [
        ("https://idp.example", "", "audience"),
        ("https://idp.example", None, "audience"),
        ("", AUDIENCE, "issuer"),
        ("http://idp.example", AUDIENCE, "https"),
        ("idp.example", AUDIENCE, "https"),
    ],
)
def test_unsafe_settings_fail_at_once(issuer, audience, message):
    with pytest.raises(ValueError, match=message):
        JWTAuth(issuer, audience)
