import asyncio

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from nonstick._oauth.exchange import ExchangeRefused, TokenExchange
from nonstick.client import AuthError, ClientCredentials, EnterpriseAuth
from tests.harness.guarded import Guarded
from tests.harness.identity import Provider, Site, new_key
from tests.harness.processes import eventually

SERVICE = ("service", "service-secret")


async def test_a_secret_gets_one_token_for_many_calls(site, provider):
    credentials = ClientCredentials(*SERVICE, issuer=provider.issuer, scopes=["base read"])
    results = await asyncio.gather(*(site.call(credentials, "read") for _ in range(10)))
    assert {(claims["sub"], claims["scope"]) for claims in results} == {("service", "base read")}
    assert provider.grants() == ["client_credentials"]
    assert (await site.call(credentials, "write"))["scope"] == "base read write"


@pytest.mark.parametrize("algorithm", ["RS256", "ES256", "EdDSA"])
async def test_a_private_key_signs_the_request(site, provider, algorithm):
    key = new_key(algorithm)
    provider.clients["signer"] = {"key": key.public_key()}
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    saved_on_windows = "\ufeff" + pem.replace("\n", "\r\n")
    assert (await site.call(ClientCredentials("signer", private_key=saved_on_windows)))["sub"] == "signer"


async def test_an_expired_token_is_replaced_without_a_challenge(site, provider):
    provider.lifetime = 0.01
    credentials = ClientCredentials(*SERVICE)
    await site.call(credentials)
    first = await credentials.headers(site.mcp)

    async def replaced():
        return await credentials.headers(site.mcp) != first

    assert await eventually(replaced)


async def test_a_named_issuer_is_picked_and_no_other_is_asked(site, provider):
    with Provider() as other:
        site.metadata["authorization_servers"] = [other.issuer, provider.issuer]
        assert (await site.call(ClientCredentials(*SERVICE, issuer=provider.issuer)))["iss"] == provider.issuer
        site.metadata["authorization_servers"] = [other.issuer]
        with pytest.raises(AuthError, match=f"{provider.issuer}.*{other.issuer}"):
            await site.call(ClientCredentials(*SERVICE, issuer=provider.issuer))
        assert not other.seen


async def test_a_secret_stays_with_its_first_issuer(site, provider):
    credentials = ClientCredentials(*SERVICE)
    await site.call(credentials)
    with Provider() as other, Guarded(other) as second:
        with pytest.raises(AuthError, match=f"{provider.issuer}.*{other.issuer}"):
            await second.call(credentials)
        assert not other.requests("/token")


@pytest.mark.parametrize("status", [302, 307, 308])
async def test_a_token_request_follows_no_redirect(site, provider, status):
    with Site() as elsewhere:
        provider.routes["/token"] = (status, b"", {"Location": f"{elsewhere.url}/token"})
        with pytest.raises(AuthError, match=str(status)):
            await site.call(ClientCredentials(*SERVICE))
        assert not elsewhere.seen


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({}, "no usable token"),
        ({"access_token": "a\r\nX-Injected: 1"}, "malformed"),
        ({"access_token": "a", "token_type": "DPoP"}, "DPoP"),
        ({"error": "bad_verification_code"}, "bad_verification_code"),
        (b"[" * 100_000, "without a JSON object"),
        ({"access_token": "a" * 2**20}, "more than"),
        ((401, {"error": "invalid_client", "error_description": "service-secret?"}, {}), "invalid_client"),
    ],
    ids=["empty", "newline", "type", "error with 200", "deep", "huge", "echo"],
)
async def test_a_bad_token_reply_is_a_clear_error(site, provider, reply, message):
    provider.routes["/token"] = reply
    with pytest.raises(AuthError, match=message) as caught:
        await site.call(ClientCredentials(*SERVICE))
    assert "service-secret" not in str(caught.value)


@pytest.mark.parametrize("extras", [{"expires_in": "3600"}, {"expires_in": None}, {"token_type": "BEARER"}])
async def test_a_loosely_typed_token_reply_is_accepted(site, provider, extras):
    provider.routes["/token"] = {"access_token": provider.token(site.mcp, scope="")} | extras
    assert (await site.call(ClientCredentials(*SERVICE)))["sub"] == "alice"


@pytest.mark.parametrize("options", [{}, {"private_key": "key.pem"}, {"client_secret": "s", "private_key": "k"}])
def test_bad_options_fail_at_once(options):
    with pytest.raises(ValueError, match="private_key"):
        ClientCredentials("service", **options)


async def test_an_employer_vouches_for_its_user(site, provider):
    with Provider() as employer:
        employer.clients["desk"] = {}
        employer.withheld = {"admin"}

        async def id_token():
            return employer.token("desk", sub="carol")

        options = {"idp": employer.issuer, "idp_client_id": "desk", "scopes": "admin"}
        claims = await site.call(EnterpriseAuth(*SERVICE, id_token=id_token, **options), "read")
        assert (claims["iss"], claims["sub"], claims["scope"]) == (provider.issuer, "carol", "read")
        (asked,) = employer.requests("/token")
        assert (asked["audience"], asked["resource"]) == (provider.issuer, site.mcp)
        assert asked["subject_token"] not in str(provider.requests("/token"))
        with pytest.raises(AuthError, match="invalid_grant"):
            await site.call(EnterpriseAuth(*SERVICE, id_token="stale", **options))


async def test_an_exchange_is_made_once_for_each_caller(provider):
    exchange = TokenExchange(provider.issuer, *SERVICE, resource="https://upstream.example/mcp", scopes="read")
    alice, bob = provider.token("gateway"), provider.token("gateway", sub="bob")
    tokens = await asyncio.gather(*(exchange.token(token) for token in [alice, bob] * 5))
    assert [provider.active[token]["sub"] for token in tokens] == ["alice", "bob"] * 5
    assert provider.active[tokens[0]]["aud"] == "https://upstream.example/mcp"
    assert await exchange.token(alice) == tokens[0]
    assert provider.grants() == ["token-exchange"] * 2
    exchange.forget(alice)
    assert await exchange.token(alice) != tokens[0]


async def test_an_exchange_tells_a_refusal_from_an_outage(provider):
    exchange = TokenExchange(provider.issuer, *SERVICE, audience="upstream")
    with pytest.raises(ExchangeRefused, match="invalid_grant"):
        await exchange.token("unknown")
    provider.down = True
    with pytest.raises(AuthError, match="503") as caught:
        await exchange.token(provider.token("gateway"))
    assert not isinstance(caught.value, ExchangeRefused)
