"""Which of an issuer's tokens are access tokens for this server, in the shapes that providers give them."""

import json

import jwt
import pytest

from nonstick import IntrospectionAuth, JWTAuth
from nonstick._gateway.config.loading import load
from tests.auth.test_jwt import whoami
from tests.harness.notes import AUDIENCE
from tests.harness.wire import Wire

ENTRA = {"tid": "tenant", "uti": "x"}
ID_TOKENS = [{"token_use": "id"}, {"typ": "ID"}, {"at_hash": "x"}, {"c_hash": "x"}, {"nonce": "x"}, ENTRA]
OTHER_KINDS = [{"cnf": {"x5t#S256": "x"}}, {"cnf": {"jwk": {}}}, {"token_type": "DPoP"}, {"typ": "Refresh"}]
ACCESS_TOKENS = [{"token_use": "access"}, {"typ": "Bearer", "nonce": "x"}, {"nonce": "x", "scp": ""}]


@pytest.fixture(params=["jwt", "introspection", "jwt in a config", "introspection in a config"])
def start(request, serve, provider, tmp_path):
    client = {"client_id": "service", "client_secret": "service-secret"} if "introspection" in request.param else {}

    def start(audience=AUDIENCE, **options):
        options |= client | {"issuer": provider.issuer, "audience": audience}
        if "config" not in request.param:
            return serve((IntrospectionAuth if client else JWTAuth)(**options))
        auth = {name[0] + name.title().replace("_", "")[1:]: value for name, value in options.items()}
        (path := tmp_path / "gateway.json").write_text(json.dumps({"a": {"command": "x"}, "auth": auth}))
        return serve(load(path).auth)

    return start


async def test_only_access_tokens_pass(start, provider, caplog):
    url = start()
    for claims in ID_TOKENS + OTHER_KINDS:
        assert await whoami(url, provider.token(AUDIENCE, **claims)) == 401, claims
    assert "accept_id_tokens" in caplog.text
    for claims in [*ACCESS_TOKENS, ENTRA | {"azp": "app"}, ENTRA | {"appid": "app"}]:
        assert await whoami(url, provider.token(AUDIENCE, **claims)) == "alice", claims


@pytest.mark.parametrize("subject", ["al\0ice", "al\ud800ice"], ids=["NUL", "surrogate"])
async def test_a_subject_that_no_store_holds_is_refused(serve, provider, caplog, subject):
    url = serve(JWTAuth(provider.issuer, AUDIENCE))
    assert await whoami(url, provider.token(AUDIENCE, sub=subject)) == 401
    assert "a NUL or a lone surrogate" in caplog.text
    assert await whoami(url, provider.token(AUDIENCE, sub="zoë 😀")) == "zoë 😀"


async def test_id_tokens_by_an_option_that_admits_nothing_else(start, provider):
    url = start(accept_id_tokens=True)
    for claims in ID_TOKENS:
        assert await whoami(url, provider.token(AUDIENCE, **claims)) == "alice", claims
    for claims in OTHER_KINDS:
        assert await whoami(url, provider.token(AUDIENCE, nonce="x", **claims)) == 401, claims


async def test_the_type_in_a_header(serve, provider):
    url = serve(JWTAuth(provider.issuer, AUDIENCE))
    for media_type, more, expected in [
        ("application/at+jwt", {"nonce": "x"}, "alice"),
        ("id_token+jwt", {}, 401),
        ("oauth-id-jag+jwt", {"scope": "read"}, 401),
        ("logout+jwt", {}, 401),
    ]:
        claims = provider.active[provider.token(AUDIENCE, **more)]
        token = jwt.encode(claims, provider.key, provider.algorithm, {"kid": provider.kid, "typ": media_type})
        assert await whoami(url, token) == expected, media_type


async def test_cognito(start, provider, caplog):
    access = {"token_use": "access", "client_id": "app"}
    assert await whoami(start([AUDIENCE, "app"]), provider.token(None, **access)) == 401
    assert "audience_claim" in caplog.text
    url = start([AUDIENCE, "app"], audience_claim="client_id")
    assert await whoami(url, provider.token(None, **access)) == "alice"
    assert await whoami(url, provider.token(AUDIENCE, **access)) == "alice"
    assert await whoami(url, provider.token("https://other.example/mcp", **access)) == 401
    assert await whoami(url, provider.token(None, token_use="access", client_id="other")) == 401
    assert await whoami(url, provider.token("app", token_use="id")) == 401


async def test_roles_are_scopes_only_by_an_option(start, provider, caplog):
    token = provider.token(AUDIENCE, roles=["Notes.Read"], azp="app", **ENTRA)
    assert await whoami(start(scopes="Notes.Read"), token) == 403
    assert "grants" in caplog.text
    assert await whoami(start(scopes="Notes.Read", scope_claims=["scp", "roles"]), token) == "alice Notes.Read"


async def test_groups_and_roles_give_the_scopes_that_grants_names(start, provider):
    grants = {"group:DB Admins": "db.admin", "role:writer": ["read", "write"]}
    url = start(grants=grants, roles_claim="resource_access.notes.example.roles", implies={"db.admin": "db.read"})
    for claims, expected in [
        ({"groups": ["DB Admins"], "scope": "other"}, "alice db.admin db.read other"),
        ({"groups": "DB Admins"}, "alice db.admin db.read"),
        ({"resource_access": {"notes.example": {"roles": ["writer", 7]}}}, "alice read write"),
        ({"groups": ["DB", "Admins", "db admins", "writer"], "roles": ["writer"], "resource_access": 1}, "alice"),
        ({"scope": "db.admin write"}, "alice"),
    ]:
        assert await whoami(url, provider.token(AUDIENCE, **claims)) == expected, claims


async def test_a_client_is_not_sent_to_ask_for_a_scope_that_goes_by_role(start, provider):
    url = start(scopes=["read", "staff"], grants={"role:staff": "staff"}, roles_claim="realm_access.roles")
    token = provider.token(AUDIENCE, scope="read", realm_access={"roles": ["staff"]})
    assert await whoami(url, token) == "alice read staff"
    assert 'scope="read"' in (await Wire(url).request("tools/list")).headers["WWW-Authenticate"]
    refused = await Wire(url, provider.token(AUDIENCE, scope="read")).request("tools/list")
    assert (refused.status, refused.headers.get("WWW-Authenticate")) == (403, None)


async def test_a_word_in_a_groups_name_is_no_scope(start, provider):
    url = start(scopes="admin", scope_claims=["scope", "groups"])
    assert await whoami(url, provider.token(AUDIENCE, groups=["not admin"])) == 403


@pytest.mark.parametrize("rule", ["admins", "group:", "team:a/b", "role: dba"])
def test_a_grant_that_could_match_nobody_is_refused(start, rule):
    with pytest.raises(ValueError, match="group:NAME"):
        start(grants={rule: "admin"})


@pytest.mark.parametrize("audience", [AUDIENCE, "https://notes.example/"])
async def test_a_token_for_a_resource_below_works_there_alone(serve, provider, audience):
    auth = JWTAuth(provider.issuer, audience)
    whole, crm, files = serve(auth), serve(auth._below("/crm")), serve(auth._below("/files"))
    narrow, wide = provider.token(f"{AUDIENCE}/crm"), provider.token(audience)
    assert [await whoami(url, narrow) for url in (crm, whole, files)] == ["alice", 401, 401]
    assert [await whoami(url, wide) for url in (crm, whole, files)] == ["alice"] * 3
    assert len(provider.requests("/keys")) == 1


async def test_a_resource_below_is_named_by_its_url_and_by_no_other(serve, provider):
    url = serve(JWTAuth(provider.issuer, "https://notes.example")._below("/my crm"))
    assert await whoami(url, provider.token("https://notes.example/mcp/my%20crm")) == "alice"
    for other_service in ("https://notes.example/my crm", "https://notes.example/my%20crm"):
        assert await whoami(url, provider.token(other_service)) == 401
