"""What servers in the field do: old eras, odd lists, large and broken replies."""

import asyncio
import json
import os
import sys

import pytest
from aiohttp import web

from nonstick import Client, OutcomeUnknown
from nonstick._outbound.stdio import ProcessLink
from nonstick.client import (
    AuthError,
    Change,
    ConnectionLost,
    Credentials,
    InvalidReply,
    RemoteError,
    StatusError,
    TransportError,
)
from tests.harness.doubles import CUT, DISCOVERY, Scripted, error, events, http, text, tool
from tests.harness.processes import PATIENCE, eventually
from tests.harness.servers import SERVERS


def odd(manner):
    return [sys.executable, SERVERS / "odd.py", manner]


def names(tools):
    return [each["name"] for each in tools]


class Changing(Credentials):
    token = "alice"
    challenges = 0

    async def headers(self, url):
        return {"Authorization": f"Bearer {self.token}"}

    async def challenged(self, url, status, www_authenticate, sent):
        self.challenges += 1
        return True


@pytest.mark.parametrize(
    "refusal",
    [
        http(404),
        http(400, "Bad Request"),
        http(405),
        http(500),
        http(202),
        CUT,
        {},
        error(-32601),
        error(-32000, "Bad Request: Server not initialized", status=400),
        error(-32022, data={"supported": ["2025-11-25"]}, status=400),
    ],
)
async def test_falling_back_to_initialize(scripted, refusal):
    scripted.be_old()
    scripted.script |= {"server/discover": refusal, "tools/call": text("old")}
    async with Client(scripted.url) as client:
        assert (client.revision, (await client.call("any")).raw["resultType"]) == ("2025-11-25", "complete")
    assert [each.method for each in scripted.seen[-4:]] == [
        *("initialize", "notifications/initialized", "tools/call", "DELETE")
    ]
    call = scripted.seen[-2]
    assert (call.headers["Mcp-Session-Id"], call.headers["MCP-Protocol-Version"]) == ("session-1", "2025-11-25")
    assert not any(key.startswith("io.modelcontextprotocol") for key in call.params["_meta"])


@pytest.mark.parametrize(
    ("refusal", "failure"),
    [(http(401), AuthError), (http(503), StatusError), (error(-32022, data={"supported": ["2099"]}), InvalidReply)],
)
async def test_what_is_no_reason_to_fall_back(scripted, refusal, failure):
    scripted.script["server/discover"] = refusal
    with pytest.raises(failure, match=scripted.url):
        await Client(scripted.url, retries=0).__aenter__()
    assert not scripted.requests("initialize")


async def test_one_cut_does_not_downgrade_a_new_server(scripted):
    scripted.script["server/discover"] = [CUT, DISCOVERY]
    async with Client(scripted.url) as client:
        assert client.revision == "2026-07-28"


async def test_a_server_that_is_rolled_back_is_asked_again(scripted):
    async with Client(scripted.url) as client:
        scripted.be_old()
        scripted.script["tools/call"] = [http(400, "Missing session ID"), text("old")]
        assert ((await client.call("write")).text, client.revision) == ("old", "2025-11-25")


@pytest.mark.parametrize("refusal", [http(404), error(-32000, "No valid session ID provided", status=400)])
async def test_a_lapsed_session_is_opened_again(scripted, refusal):
    scripted.be_old()
    scripted.script["tools/call"] = [refusal, text("fine")]
    async with Client(scripted.url) as client:
        assert (await client.call("write")).text == "fine"
    assert [each.headers["Mcp-Session-Id"] for each in scripted.requests("tools/call")] == ["session-1", "session-2"]


async def test_an_old_stream_is_resumed_and_a_refused_resumption_is_doubt(scripted):
    def rest(_):
        reply = scripted.requests("tools/call")[0].reply(text("resumed"))
        return events(f"id: 8\ndata: {reply}\n\n")(_)

    scripted.be_old()
    scripted.script |= {"tools/call": events("id: 7\nretry: 10\ndata:\n\n"), "GET": [rest, http(404)]}
    async with Client(scripted.url) as client:
        assert (await client.call("write")).text == "resumed"
        assert scripted.requests("GET")[0].headers["Last-Event-ID"] == "7"
        with pytest.raises(OutcomeUnknown):
            await client.call("write")
    assert len(scripted.requests("tools/call")) == 2


async def test_an_old_server_that_wants_a_page_visited_first(scripted):
    visit = {"mode": "url", "url": "https://example.com/connect", "message": "Connect.", "elicitationId": "1"}
    refusal = error(-32042, data={"elicitations": [visit]})
    scripted.be_old()
    scripted.script["tools/call"] = [refusal, text("connected"), refusal]
    replies = [False, True]
    async with Client(scripted.url, on_question=lambda asked: asked.url == visit["url"] and replies.pop()) as client:
        assert (await client.call("any")).text == "connected"
        with pytest.raises(RemoteError, match="-32042"):
            await client.call("any")
    assert len(scripted.requests("tools/call")) == 3


async def test_a_streams_connection_is_used_again(scripted):
    ports = []

    async def streamed(seen):
        ports.append(seen.request.transport.get_extra_info("peername")[1])
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(seen.request)
        await response.write(f"data: {seen.reply(text('fine'))}\n\n".encode())
        await asyncio.sleep(0.001)
        return response

    scripted.script["tools/call"] = streamed
    async with Client(scripted.url) as client:
        for _ in range(40):
            await client.call("any")
    assert len(set(ports)) < 20


@pytest.mark.parametrize("manner", ["exits", "ignores"])
@pytest.mark.processes
async def test_a_child_with_bad_manners(manner):
    async with Client(odd(manner)) as client:
        assert client.revision == "2024-11-05"
        assert names(await client.list_tools()) == ["environment"]
        assert (await client.call("half")).text == "?"
        pid = int((await client.call("pid")).text)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.processes
async def test_a_childs_unreadable_reply_ends_its_request_at_once():
    results = ["[" * 200 + "]" * 200, "[" * 20_000 + "]" * 20_000, '{"id": 1, "cut": "sho']
    frames = ['{"jsonrpc": "2.0", "id": ID, "result": %s}', '{"result":%s,"jsonrpc":"2.0","id":ID}']
    async with asyncio.timeout(PATIENCE), Client(odd("exits")) as client:
        for reply in [frame % result for frame in frames for result in results]:
            with pytest.raises(InvalidReply, match="nested more than 128"):
                await client.prompt("any", {"reply": reply})
        assert (await client.call("half")).text == "?"


@pytest.mark.processes
async def test_a_child_given_an_environment_gets_little_else(monkeypatch):
    monkeypatch.setenv("CLOUD_SECRET", "hidden")
    async with Client(odd("exits"), env={"MODE": "test"}) as client:
        environment = json.loads((await client.call("environment")).text)
    assert (environment["MODE"], "PATH" in environment, "CLOUD_SECRET" in environment) == ("test", True, False)


@pytest.mark.processes
async def test_a_childs_long_line_is_refused_and_the_client_goes_on():
    async with Client(odd("exits"), max_bytes=10_000) as client:
        with pytest.raises(OutcomeUnknown, match="over 10000 bytes"):
            await client.call("long")
        assert (await client.call("half")).text == "?"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["no-such-program"], "cannot start it"),
        ([sys.executable, "-c", "exit('No key' + ' set.')"], "No key set."),
        ([sys.executable, "-c", "pass"], "serve MCP on stdio"),
    ],
)
@pytest.mark.processes
async def test_a_child_that_cannot_start_says_why(command, words):
    with pytest.raises(TransportError, match=words) as failure:
        await Client(command).__aenter__()
    assert not failure.value.sent


@pytest.mark.parametrize(
    "framing", [lambda body: http(200, body, "application/json"), lambda b: events(f"data: {b}\n\n")]
)
async def test_replies_are_bounded(scripted, framing):
    scripted.script["resources/read"] = lambda seen: framing(
        seen.reply({"contents": [{"text": "x" * int(seen.params["uri"][5:])}]})
    )(seen)
    async with Client(scripted.url, max_bytes=4 * 2**20) as client:
        with pytest.raises(InvalidReply, match="max_bytes"):
            await client.read(f"size:{4 * 2**20}")
        assert len((await client.read(f"size:{3 * 2**20}")).text) == 3 * 2**20


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (http(200, "<html>"), InvalidReply),
        (http(200, '{"jsonrpc": "2.0", "id": "other", "result": {}}', "application/json"), InvalidReply),
        ({"resultType": "novel"}, InvalidReply),
        (events('data: {"jsonrpc": "2.0", "id": 2, "res'), ConnectionLost),
        (http(503, "<h1>Unavailable</h1>"), StatusError),
    ],
)
async def test_a_broken_reply_fails_only_its_own_request(scripted, reply, failure):
    scripted.script["prompts/get"] = [reply, {"messages": []}]
    async with Client(scripted.url, retries=0) as client:
        with pytest.raises(failure, match=scripted.url):
            await client.prompt("any")
        assert (await client.prompt("any")).messages == []


@pytest.mark.parametrize("framing", [("application/json", "%s"), ("text/event-stream", "data: %s\n\n")])
async def test_a_reply_nested_too_deep_is_named_and_not_asked_for_again(scripted, framing):
    deep = {"messages": json.loads("[" * 200 + "]" * 200)}
    scripted.script["prompts/get"] = lambda seen: http(200, framing[1] % seen.reply(deep), framing[0])(seen)
    async with Client(scripted.url) as client:
        with pytest.raises(InvalidReply, match="nested more than 128"):
            await client.prompt("any")
    assert len(scripted.requests("prompts/get")) == 1


async def test_cursors_are_opaque_and_a_repeat_ends_the_list(scripted):
    following = {None: "", "": "0", "0": "null", "null": "0"}

    def page(seen):
        cursor = seen.params.get("cursor")
        return {"tools": [tool(f"after {cursor}")], "nextCursor": following[cursor]}

    scripted.script["tools/list"] = page
    async with Client(scripted.url) as client:
        assert names(await client.list_tools()) == ["after None", "after ", "after 0", "after null"]


async def test_an_endless_list_is_given_up(scripted):
    scripted.script["prompts/list"] = lambda seen: {"prompts": [{"name": "x" * 2**23}], "nextCursor": str(seen.id)}
    async with Client(scripted.url) as client:
        with pytest.raises(InvalidReply, match="goes on"):
            await client.list_prompts()
    assert len(scripted.requests("prompts/list")) == 8


async def test_invalid_tools_are_left_out(scripted, caplog):
    def marked(name, field):
        return {"name": name, "inputSchema": {"type": "object", "properties": {"zone": field}}}

    good = marked("good", {"type": "string", "x-mcp-header": "Zone"})
    unwise = marked("unwise", {"type": "string", "x-mcp-header": "Key", "writeOnly": True})  # yet valid
    bad = [marked("spaced", {"type": "string", "x-mcp-header": "A B"}), {"name": 7}, "junk"]
    scripted.script["tools/list"] = {"tools": [*bad, good, unwise]}
    async with Client(scripted.url) as client:
        assert await client.list_tools() == [good, unwise]
    assert "spaced" in caplog.text


@pytest.mark.parametrize(
    ("hints", "again", "for_bob"),
    [
        ({}, 2, 3),
        ({"ttlMs": -5, "cacheScope": "public"}, 2, 3),
        ({"ttlMs": 600_000}, 1, 2),
        ({"ttlMs": 600_000, "cacheScope": "private"}, 1, 2),
        ({"ttlMs": 600_000, "cacheScope": "public"}, 1, 1),
    ],
)
async def test_the_cache_keeps_to_its_hints_and_identities(scripted, hints, again, for_bob):
    scripted.script["tools/list"] = {"tools": [tool("one")]} | hints
    credentials = Changing()
    async with Client(scripted.url, auth=credentials) as client:
        (await client.list_tools())[0]["name"] = "changed by the caller"
        assert (names(await client.list_tools()), len(scripted.requests("tools/list"))) == (["one"], again)
        credentials.token = "bob"
        await client.list_tools()
        assert len(scripted.requests("tools/list")) == for_bob
        await client.list_tools(fresh=True)
        assert len(scripted.requests("tools/list")) == for_bob + 1


async def test_entries_expire_and_an_answered_read_is_not_kept(scripted):
    kept = {"contents": [{"text": "mine"}], "ttlMs": 600_000}
    scripted.script["resources/read"] = [{"resultType": "input_required", "requestState": "s"}, kept, {"ttlMs": 30}]

    async def fetched_again():
        await client.read("a://b")
        return len(scripted.requests("resources/read")) == 4

    async with Client(scripted.url) as client:
        assert (await client.read("a://b")).text == "mine"
        assert (await client.read("a://b")).text == ""
        await eventually(fetched_again)


async def test_listen_reconnects_and_reports_what_it_may_have_missed(scripted):
    params = {"notifications": {"toolsListChanged": True}}
    notice = {"jsonrpc": "2.0", "method": "notifications/subscriptions/acknowledged", "params": params}
    acknowledged = events(f"data: {json.dumps(notice)}\n\n")
    scripted.script["subscriptions/listen"] = [acknowledged, http(503), acknowledged, http(401)]
    async with asyncio.timeout(PATIENCE), Client(scripted.url) as client, client.listen(tools=True, prompts=True) as it:
        assert it.accepted == [await anext(it)] == [Change("tools")]
        with pytest.raises(AuthError):
            await anext(it)


async def test_listen_waits_for_an_acknowledgement_that_is_not_first(scripted):
    async def stream(seen):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(seen.request)
        for method in ("tools/list_changed", "subscriptions/acknowledged"):
            notice = {"method": f"notifications/{method}", "params": seen.params}
            await response.write(f"data: {json.dumps(notice)}\n\n".encode())
            await asyncio.sleep(0.05)
        await asyncio.Event().wait()

    scripted.script["subscriptions/listen"] = stream
    async with Client(scripted.url) as client, client.listen(tools=True) as changes:
        assert changes.accepted == [await anext(changes)] == [("tools", None)]


async def test_redirects_stay_within_the_origin(scripted):
    async with Scripted() as other, Client(scripted.url, auth="secret", headers={"X-Key": "secret"}) as client:
        scripted.script["tools/call"] = [http(307, Location="/mcp/"), text("moved"), http(307, Location=other.url)]
        assert (await client.call("any")).text == "moved"
        assert (scripted.seen[-1].request.path, scripted.seen[-1].headers["X-Key"]) == ("/mcp/", "secret")
        with pytest.raises(StatusError, match="not followed"):
            await client.call("any")
        assert not other.seen


async def test_an_sse_endpoint_stays_within_the_origin(scripted):
    async with Scripted() as other:
        stream = events(f"event: endpoint\ndata: {other.url}\n\n")
        scripted.script = {"server/discover": http(405), "initialize": http(405), "GET": stream}
        with pytest.raises(InvalidReply, match="another origin"):
            await Client(scripted.url, auth="secret").__aenter__()
        assert not other.seen


async def test_challenges_are_capped(scripted):
    scripted.script["server/discover"] = http(401, WWW_Authenticate="Bearer")
    credentials = Changing()
    with pytest.raises(AuthError, match="refused"):
        await Client(scripted.url, auth=credentials).__aenter__()
    assert credentials.challenges == 3


@pytest.mark.slow
async def test_the_clock_stops_while_the_user_signs_in(scripted):
    class Slow(Changing):
        async def challenged(self, *_):
            return await asyncio.sleep(2.1, True)

    scripted.script["server/discover"] = [http(401), DISCOVERY]
    async with Client(scripted.url, auth=Slow(), timeout=2) as client:
        assert client.revision == "2026-07-28"


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("localhost:8000/mcp", {}, "needs its scheme"),
        ("mcp.example.com/mcp", {}, "Write https://mcp"),
        ("app.py", {}, "nonstick serve app.py --stdio"),
        ("ftp://127.0.0.1/mcp", {}, "not a server's URL"),
        ("http://127.0.0.1:port/mcp", {}, "not a server's URL"),
        ("python 'app.py", {}, "cannot be split"),
        ("", {}, "empty"),
        ("python app.py", {"timeout": "5"}, "seconds above zero"),
        ("python app.py", {"timeout": 0}, "or None"),
        ("python app.py", {"retries": None}, "whole number"),
        ("python app.py", {"max_bytes": 0}, "whole number"),
        ("http://127.0.0.1/mcp", {"auth": ("user", "password")}, "token, or credentials"),
        ("http://127.0.0.1/mcp", {"auth": ""}, "token, or credentials"),
        ("python app.py", {"auth": "token"}, "auth cannot be given"),
        ("http://127.0.0.1/mcp", {"headers": {"X-Key": "a\r\nX-Other: b"}}, "line break"),
    ],
)
def test_mistakes_are_named(target, options, words):
    with pytest.raises(ValueError, match=words):
        Client(target, **options)


@pytest.mark.processes
async def test_a_child_that_has_gone_before_the_first_request_says_why(monkeypatch):
    request = ProcessLink.request

    async def late(link, *arguments, **options):
        await link.ended.wait()
        return await request(link, *arguments, **options)

    monkeypatch.setattr(ProcessLink, "request", late)
    with pytest.raises(TransportError, match="serve MCP on stdio"):
        await Client([sys.executable, "-c", "pass"]).__aenter__()
