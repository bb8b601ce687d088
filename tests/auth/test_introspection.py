import asyncio

import pytest

from nonstick import IntrospectionAuth
from tests.auth.test_jwt import becomes, whoami
from tests.harness.notes import AUDIENCE


@pytest.fixture
def start(serve, provider):
    provider.active["opaque"] = {"sub": "alice", "aud": AUDIENCE, "scope": "read"}
    usual = {"client_id": "service", "client_secret": "service-secret"}
    return lambda **options: serve(IntrospectionAuth(provider.issuer, AUDIENCE, **usual | options))


async def test_one_question_serves_many_requests(start, provider):
    url = start()
    assert set(await asyncio.gather(*(whoami(url, "opaque") for _ in range(20)))) == {"alice read"}
    assert len(provider.requests("/introspect")) == 1


async def test_revocation_takes_effect_when_the_cache_lapses(start, provider):
    cached, strict = start(cache=0.1), start(cache=0, url=f"{provider.url}/introspect")
    assert [await whoami(cached, "opaque"), await whoami(strict, "opaque")] == ["alice read"] * 2
    provider.active.clear()
    assert await whoami(strict, "opaque") == 401
    assert await becomes(401, cached, "opaque")


async def test_an_active_token_must_also_be_ours(start, provider):
    url = start()
    for claims in [
        *({"aud": aud} for aud in (None, "other", 7)),
        *({"exp": exp} for exp in (0, 1, "soon")),
        {"iss": "https://other.example"},
        {"active": "false"},
        {"token_use": "refresh_token"},
        {"sub": None},
    ]:
        assert await whoami(url, provider.token(AUDIENCE, **claims)) == 401, claims


async def test_failures_of_the_provider_fail_closed(start, provider, caplog):
    assert await whoami(start(client_secret="wrong"), "opaque") == 503
    assert "invalid_client" in caplog.text
    url = start()
    for answer in [(500, {"error": "cannot parse opaque"}, {}), b"<html>", (302, b"", {"Location": "/keys"})]:
        provider.routes["/introspect"] = answer
        assert await whoami(url, "opaque") == 503
    assert "opaque" not in caplog.text
