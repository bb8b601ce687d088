"""`Gateway` with other frameworks' servers as objects: who is calling, what is refused, and middleware."""

import base64
import hashlib
import itertools
import json
from contextlib import asynccontextmanager
from typing import Annotated

import aiohttp
import jwt
import pytest
from fastapi import FastAPI
from fastmcp import FastMCP
from fastmcp.server.auth import require_scopes
from fastmcp.server.auth.providers.in_memory import InMemoryOAuthProvider
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier
from mcp.server import MCPServer
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.server.mcpserver import Elicit, Resolve
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount
from yarl import URL

from nonstick import Gateway, Server, ToolError
from nonstick.client import Client
from nonstick.testing import InProcess
from tests.harness.hosted import hosted
from tests.harness.old_wire import initialized
from tests.harness.wire import Wire, messages

KEY = "a key of at least thirty-two characters"
ORDER = {"order": "1"}


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("NONSTICK_STORE", f"sqlite:///{tmp_path}/store.db")


def shop(server=None, **options):
    server, receipts = server or MCPServer("shop"), itertools.count(1)

    @server.tool(**options)
    def pay(order: str) -> str:
        return f"receipt {next(receipts)}"

    return server


def gateway(app, top_level=None, **entry):
    entry = {"app": app, "prefix": "", "once": {"pay": "order"}} | entry
    return Gateway({"mcpServers": {"shop": entry}} | (top_level or {}))


def guarded(accepts, status=401):
    """The shop behind a middleware that tells nobody who is calling."""
    inner = shop().streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http" and not accepts({k.decode(): v.decode() for k, v in scope["headers"]}):
            return await JSONResponse({"no": 1}, status, {"WWW-Authenticate": "Key"})(scope, receive, send)
        return await inner(scope, receive, send)

    return app


async def refusal(app):
    with pytest.raises(RuntimeError) as raised:
        async with Client(InProcess(app)):
            pass
    return str(raised.value)


async def paid(wire, token=None, **headers):
    reply = await Wire(wire.url, token).call("pay", ORDER, headers=headers)
    return reply.text if reply.status == 200 else reply.status


async def test_auth_that_names_nobody_must_be_explained():
    assert "Set --caller" in await refusal(gateway(guarded(lambda headers: "key" in headers)))
    assert "nothing shows that a token's claims are true" in await refusal(gateway(shop(), caller="claim:sub"))


@pytest.mark.parametrize("status", [401, 400, 404, 200])
async def test_callers_by_a_header_whatever_status_refuses_them(status):
    keys = {"a", "b"}
    app = guarded(lambda headers: headers.get("key") in keys or "key" not in headers, status)
    async with hosted(gateway(app, caller="header:Key")) as wire:
        assert [await paid(wire, key=key) for key in "aba"] == ["receipt 1", "receipt 2", "receipt 1"]
        keys.remove("a")
        assert await paid(wire, key="a") == (403 if status == 200 else status)
        assert await paid(wire) == 500


async def test_callers_by_a_claim_of_a_token_that_the_app_has_verified():
    def verifies(headers):
        try:
            return jwt.decode(headers.get("authorization", "").removeprefix("Bearer "), KEY, ["HS256"])
        except jwt.InvalidTokenError:
            return False

    tokens = [jwt.encode({"email": who, "n": n}, KEY) for n, who in enumerate("aba")]
    async with hosted(gateway(guarded(verifies), caller="claim:email")) as wire:
        assert [await paid(wire, token) for token in tokens] == ["receipt 1", "receipt 2", "receipt 1"]
        assert await paid(wire, jwt.encode({"email": "a"}, KEY + "?")) == 401
        assert await paid(wire, jwt.encode({"email": "a\0"}, KEY)) == 403


async def test_one_shared_token():
    async with hosted(gateway(guarded(lambda headers: "authorization" in headers), caller="anyone")) as wire:
        assert [await paid(wire, token) for token in ("old", "new", None)] == ["receipt 1", "receipt 1", 401]
        assert (await Wire(wire.url, "new").request("tools/list")).result["cacheScope"] == "private"


async def test_an_open_app_may_use_credentials_that_it_is_sent_so_those_callers_are_not_one():
    async with hosted(gateway(shop())) as wire:
        assert [await paid(wire), await paid(wire)] == ["receipt 1"] * 2
        assert [await paid(wire, "a token"), await paid(wire, **{"X-Api-Key": "k"})] == [500, 500]


async def test_a_tool_that_the_app_keeps_from_a_token_gives_it_no_stored_result():
    user = {"client_id": "host", "sub": "ada"}
    auth = StaticTokenVerifier({"wide": user | {"scopes": ["pay"]}, "narrow": user})
    async with hosted(gateway(shop(FastMCP("shop", auth=auth), auth=require_scopes("pay")))) as wire:
        assert await paid(wire, "wide") == "receipt 1"
        assert "receipt" not in json.dumps((await Wire(wire.url, "narrow").call("pay", ORDER)).messages)
        assert (await Wire(wire.url, "narrow").request("tools/list")).result["tools"] == []
        assert await paid(wire, "wide") == "receipt 1"


async def test_a_challenge_for_one_call_reaches_the_client_and_spends_nothing():
    app = guarded(lambda headers: headers.get("mcp-name") != "pay" or "more" in headers, 403)
    async with hosted(gateway(app)) as wire:
        refused = await wire.call("pay", ORDER, headers={"Accept": "application/json"})  # a stream may begin sooner
        assert (refused.status, refused.headers["WWW-Authenticate"]) == (403, "Key")
        assert await paid(wire, more="scope") == "receipt 1"


async def test_a_server_mounted_in_fastapi_keeps_its_path_and_the_apps_state():
    server = shop()
    mounted = server.streamable_http_app()

    @asynccontextmanager
    async def lifespan(app):
        async with server.session_manager.run():
            yield {"pool": "open"}

    app = FastAPI(lifespan=lifespan)
    app.add_route("/healthz", lambda request: JSONResponse(request.state.pool))
    app.mount("/api", mounted)
    async with hosted(gateway(app), path="/api/mcp") as wire:
        urls = [wire.url, wire.url + "/", wire.url + "%0A", wire.url.replace("/api", "")]
        assert [await paid(Wire(url)) for url in urls] == ["receipt 1"] * 4
        assert (await Wire(wire.url.replace("/api/mcp", "/healthz")).send(None, method="GET")).messages == ["open"]


async def test_no_path_below_a_mounted_endpoint_gets_around_the_gateway():
    server = shop()
    server.streamable_http_app()
    manager = server.session_manager

    async def handle(scope, receive, send):
        await manager.handle_request(scope, receive, send)

    app = Starlette(routes=[Mount("/tools", handle)], lifespan=lambda _: manager.run())
    async with hosted(gateway(app), path="/tools/") as wire:
        urls = [wire.url, wire.url + "mcp", wire.url + "other"]
        assert [await paid(Wire(url)) for url in urls] == ["receipt 1", 404, 404]


async def test_a_token_from_the_apps_own_oauth_routes_owns_the_same_operation_after_a_refresh():
    auth = InMemoryOAuthProvider(
        base_url="http://localhost", client_registration_options=ClientRegistrationOptions(enabled=True)
    )
    app = gateway(shop(FastMCP("shop", auth=auth)), caller="claim:client_id")
    async with hosted(app) as wire, aiohttp.ClientSession(wire.url.removesuffix("/mcp")) as http:

        async def post(path, **body):
            async with http.post(path, **body) as response:
                return await response.json()

        back = "http://localhost/back"
        registered = await post("/register", json={"redirect_uris": [back], "token_endpoint_auth_method": "none"})
        client = {"client_id": registered["client_id"], "redirect_uri": back}
        challenge = base64.urlsafe_b64encode(hashlib.sha256(KEY.encode()).digest()).decode().rstrip("=")
        asking = client | {"response_type": "code", "code_challenge": challenge}
        async with http.get("/authorize", params=asking, allow_redirects=False) as response:
            code = URL(response.headers["Location"]).query["code"]
        old = await post(
            "/token", data=client | {"grant_type": "authorization_code", "code": code, "code_verifier": KEY}
        )
        assert await paid(wire, old["access_token"]) == "receipt 1"
        new = await post("/token", data=client | {"grant_type": "refresh_token", "refresh_token": old["refresh_token"]})
        assert [await paid(wire, each["access_token"]) for each in (new, old)] == ["receipt 1", 401]


class Name(BaseModel):
    name: str


def asking(signed):
    """Each of these seals its `requestState` with a key of its own."""
    server = MCPServer("shop")

    def who():
        return Elicit("Who signs?", Name)

    @server.tool()
    def pay(order: str, answer: Annotated[Name, Resolve(who)]) -> str:
        signed.append(answer.name)
        return f"{answer.name} signed"

    return server


@pytest.mark.parametrize("once", [False, {"pay": "order"}])
async def test_a_question_is_answered_at_a_replica_that_cannot_read_its_state(once):
    signed, yes = [], {"action": "accept", "content": {"name": "Ada"}}
    async with (
        hosted(gateway(asking(signed), once=once)) as first,
        hosted(gateway(asking(signed), once=once)) as second,
    ):
        asked = await first.call("pay", ORDER)
        assert (await second.call("pay", ORDER, **asked.answered(yes))).text == "Ada signed"

        old = await initialized(first.url)
        async with old.open(*old.build("tools/call", {"name": "pay", "arguments": {"order": "2"}})) as response:
            stream = messages(response)
            await old.at(second.url).respond(await anext(stream), yes)
            assert (await anext(stream))["result"]["content"][0]["text"] == "Ada signed"
    assert signed == ["Ada", "Ada"]


async def test_if_the_replica_that_asked_has_gone_nothing_is_in_doubt_and_it_is_asked_again():
    signed, yes = [], {"action": "accept", "content": {"name": "Ada"}}
    async with hosted(gateway(asking(signed))) as first:
        asked = await first.call("pay", ORDER)
    async with hosted(gateway(asking(signed))) as second:
        assert "Call again without it" in (await second.call("pay", ORDER, **asked.answered(yes))).error["message"]
        asked = await second.call("pay", ORDER)
        assert (await second.call("pay", ORDER, **asked.answered(yes))).text == "Ada signed"
    assert signed == ["Ada"]


async def test_what_cannot_be_served_is_refused_at_the_start():
    assert "'pai', which is no tool of shop. Did you mean 'pay'?" in await refusal(gateway(shop(), once=["pai"]))
    assert "no argument of pay. It has: order" in await refusal(gateway(shop(), once={"p*": "id"}))
    assert "no Streamable HTTP endpoint at /mcp" in await refusal(gateway(FastAPI()))
    forgetful = Starlette(routes=[Mount("/", shop().streamable_http_app())])
    assert "its lifespan must run" in await refusal(gateway(forgetful))
    auth = StaticTokenVerifier({"t": {"client_id": "c"}})
    two = {name: {"app": FastMCP(name, auth=auth)} for name in "ab"}
    assert "a and b each have their own idea" in await refusal(Gateway({"mcpServers": two}))


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ({"app": 3}, "mcpServers.shop: This is a int, which is neither"),
        ({"app": "missing.py"}, "no file or module missing.py"),
        ({"caller": "sub"}, "claim:NAME"),
        ({"path": "mcp"}, "begin with a slash"),
        ({"env": {"A": "b"}}, "mcpServers.shop.env: an app has this process's environment"),
        ({"once": ["tag:pay"]}, "cannot name a tag"),
    ],
)
def test_mistakes_in_an_entry(entry, advice):
    with pytest.raises(ValueError, match=advice):
        gateway(**{"app": shop()} | entry)


def test_beside_a_command_the_keys_of_an_app_are_some_other_programs():
    config = Gateway({"mcpServers": {"a": {"command": "a", "app": "x", "path": "y", "apps": []}}})._config
    assert config.upstreams["a"].command == ["a"]


async def test_middleware_surrounds_every_endpoint_of_several_servers():
    notes, seen = Server("notes"), []
    notes.tool(lambda: "noted", name="note")
    servers = {"shop": {"app": shop(), "once": {"pay": "order"}}, "notes": {"app": notes}}
    app = Gateway({"auth": {"tokens": {"a": "ada", "b": "bob"}}, "mcpServers": servers})

    @app.middleware
    async def outer(request, call_next):
        seen.append((request.caller.subject, request.params["name"]))
        return await call_next(request)

    @app.middleware
    async def inner(request, call_next):
        if request.caller.subject == "bob":
            raise ToolError("Not Bob.")
        return await call_next(request)

    async with hosted(app) as wire:
        assert (await Wire(wire.url, "a").call("shop_pay", ORDER)).text == "receipt 1"
        assert await paid(Wire(f"{wire.url}/shop"), "a") == "receipt 1"
        assert await paid(Wire(f"{wire.url}/shop"), "b") == "Not Bob."
        assert (await Wire(wire.url, "a").call("notes_note")).text == "noted"
        assert await paid(wire) == 401
    assert seen == [("ada", "shop_pay"), ("ada", "pay"), ("bob", "pay"), ("ada", "notes_note")]


@pytest.mark.parametrize(
    "sent", [{"Cookie": "theme=dark; sessionid=ada"}, {"X-Forwarded-User": "ada"}, {"X-Auth": "ada"}, {"X-Jwt": "ada"}]
)
async def test_users_whom_only_a_tool_tells_apart_do_not_share_a_result(sent):
    async with hosted(gateway(shop())) as wire:
        assert await paid(wire, Cookie="AWSALB=1", **{"X-User-Agent": "host"}) == "receipt 1"
        assert await paid(wire, **sent) == 500


def mounted_in_fastapi(path, **options):
    server = shop()
    app = FastAPI(lifespan=lambda _: server.session_manager.run(), **options)
    app.mount(path, server.streamable_http_app())
    return app


async def test_a_path_with_a_parameter_is_refused_since_calls_would_get_around_the_gateway():
    assert "/{tenant}/mcp, and only one fixed path" in await refusal(gateway(mounted_in_fastapi("/{tenant}")))
    async with hosted(gateway(mounted_in_fastapi("/{tenant}"), path="/acme/mcp"), path="/acme/mcp") as wire:
        assert [await paid(wire), await paid(wire)] == ["receipt 1"] * 2


@pytest.mark.filterwarnings("ignore:The `root_path` parameter")
async def test_fastapis_root_path_is_no_way_around_the_gateway():
    async with hosted(gateway(mounted_in_fastapi("/tools", root_path="/v1")), path="/v1/tools/mcp") as wire:
        urls = [wire.url, wire.url, wire.url.replace("/v1", "")]
        assert [await paid(Wire(url)) for url in urls] == ["receipt 1"] * 3


async def test_a_second_endpoint_that_once_does_not_reach_is_named(caplog):
    app = mounted_in_fastapi("/new")
    app.mount("/old", shop().sse_app())
    async with hosted(gateway(app)) as wire:
        assert await paid(wire) == "receipt 1"
    assert "also serves MCP at /old/sse" in caplog.text
    assert "at /new/mcp" not in caplog.text


async def test_rate_limits_hold_for_an_app():
    async with hosted(gateway(shop(), {"rateLimits": [{"calls": 2, "seconds": 600}]}, once={})) as wire:
        assert [(await wire.call("pay", ORDER)).status for _ in range(3)] == [200, 200, 429]
