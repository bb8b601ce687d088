"""Nothing here connects beyond loopback: one loopback address is declared public, and the rest is pure functions."""

import pytest

from nonstick._auth import reach
from nonstick._auth.provider import ProviderError, check_secure, fetch
from nonstick._auth.reach import Reach, reach_of
from nonstick.client import AuthError, ClientCredentials, OAuth
from tests.harness.guarded import METADATA, Guarded
from tests.harness.identity import Provider, Site, browse

OUTSIDE = "127.0.0.2"


@pytest.fixture
def outside(monkeypatch):
    """A server and its provider, both on the address that counts as public."""
    for module in (reach.__name__, "nonstick._oauth.discovery"):
        monkeypatch.setattr(f"{module}.reach_of", lambda host: Reach.PUBLIC if host == OUTSIDE else reach_of(host))
    with Provider(host=OUTSIDE) as provider, Guarded(provider, OUTSIDE) as site:
        yield site


@pytest.mark.parametrize(
    ("expected", "addresses"),
    [
        (Reach.PUBLIC, "8.8.8.8 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808 name.example"),
        (Reach.PRIVATE, "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd00::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1"),
        (Reach.PRIVATE, "2002:a00:1:: 64:ff9b:1::1 ::10.0.0.1"),
        (Reach.LOOPBACK, "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 localhost"),
        (Reach.ANYWHERE, "169.254.0.1 fe80::1%eth0 0.0.0.0 :: 224.0.0.1 ::ffff:169.254.0.1"),
    ],
)
def test_where_an_address_lies(expected, addresses):
    assert {address: reach_of(address) for address in addresses.split()} == dict.fromkeys(addresses.split(), expected)


@pytest.mark.parametrize(
    "url",
    ["http://idp.example", "http://10.0.0.1", "https://a.example\\@b.example", "https://u@a.example", "https://a:b"],
)
def test_an_endpoint_must_be_plain_https(url):
    with pytest.raises(ValueError, match="https"):
        check_secure(url)


@pytest.mark.parametrize("limit", [Reach.PUBLIC, Reach.PRIVATE])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_the_resolved_address_is_checked(host, limit):
    with Site() as inner:
        with pytest.raises(ProviderError, match="inner address"):
            await fetch(inner.url.replace("127.0.0.1", host), reach=limit)
        assert not inner.seen


async def test_a_public_server_may_lead_to_a_public_issuer(outside):
    assert (await outside.call(OAuth(browser=browse)))["sub"] == "alice"


async def test_a_challenge_cannot_lead_inward(outside):
    with Site() as inner:
        outside.hint = inner.url + METADATA
        with pytest.raises(AuthError, match="inner address"):
            await outside.call(OAuth(browser=browse))
        assert not inner.seen


async def test_only_the_user_can_name_an_inner_issuer(outside, provider):
    outside.provider, outside.metadata["authorization_servers"] = provider, [provider.issuer]
    with pytest.raises(AuthError, match=r"inner address.*issuer="):
        await outside.call(OAuth(browser=browse))
    assert not provider.seen
    assert (await outside.call(OAuth(issuer=provider.issuer, browser=browse)))["sub"] == "alice"


@pytest.mark.parametrize("endpoint", ["authorization_endpoint", "registration_endpoint", "token_endpoint"])
async def test_a_public_issuer_cannot_lead_inward_even_for_a_local_server(outside, endpoint):
    with Site() as inner, Guarded(outside.provider) as local:
        outside.provider.metadata[endpoint] = inner.url
        with pytest.raises(AuthError, match="inner address"):
            await local.call(OAuth(browser=browse))
        assert not inner.seen


async def test_metadata_cannot_redirect_inward(outside):
    with Site() as inner:
        outside.routes[METADATA] = (302, b"", {"Location": inner.url})
        with pytest.raises(AuthError, match="302"):
            await outside.call(OAuth(browser=browse))
        assert not inner.seen


async def test_netrc_passwords_stay_at_home(site, provider, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password mine\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert (await site.call(ClientCredentials("service", "service-secret")))["sub"] == "service"
    assert [each.path for each in provider.seen if "Authorization" in each.headers] == ["/token"]


async def test_a_proxy_may_be_local_but_leads_nowhere_inward(site, monkeypatch):
    monkeypatch.setattr("nonstick._auth.provider.reach_of", lambda host: Reach.PUBLIC)
    monkeypatch.setattr(reach, "reach_of", lambda host: Reach.PUBLIC if host == OUTSIDE else reach_of(host))
    with Site() as proxy, Site(OUTSIDE) as target:
        proxy.routes["/document"] = {"through": "proxy"}
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        document = await fetch(f"{target.url}/document", reach=Reach.PUBLIC)
        assert (document.body, document.source) == ({"through": "proxy"}, Reach.PUBLIC)
        with pytest.raises(ProviderError, match="inner address"):
            await fetch(site.url, reach=Reach.PUBLIC)
        assert len(proxy.seen) == 1
