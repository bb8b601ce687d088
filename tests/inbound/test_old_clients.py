import asyncio

import pytest
from mcp_types import ResourceLink

from nonstick import Context, Limits, Server, StaticTokens
from tests.harness.hosted import hosted
from tests.harness.old_wire import OldWire, initialized
from tests.harness.processes import eventually
from tests.harness.wire import YES, messages


def build(store, **options):
    server = Server("old", store=store, client_logs=True, auth=StaticTokens({"a": "alice", "b": "bob"}), **options)
    server.states = []
    server.resource("news://{day}", name="news")(lambda day: None if day == "never" else "Rain.")

    @server.tool
    def count() -> int:
        return 3

    @server.tool
    def link():
        return ResourceLink(name="news", uri="news://today")

    @server.tool
    async def interview(ctx: Context):
        agreed = [await ctx.confirm(f"Question {number}?") for number in range(3)]
        return [agreed, (await ctx.sample("Hello")).content.text, len(await ctx.roots())]

    @server.tool
    async def chatter(ctx: Context):
        for level in ("debug", "info", "error"):
            await ctx.log(level, level)

    @server.tool(task=True)
    async def background():
        return "inline"

    @server.tool
    async def wait():
        server.states.append("started")
        try:
            await asyncio.sleep(600)
        finally:
            server.states.append("stopped")

    return server


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.mark.parametrize(
    ("revision", "structured", "block"),
    [
        ("2025-11-25", {"result": 3}, "resource_link"),
        ("2025-06-18", {"result": 3}, "resource_link"),
        ("2025-03-26", None, "text"),
    ],
)
async def test_results_and_errors_fit_the_revision(store, revision, structured, block):
    async with hosted(build(store)) as a, hosted(build(store)) as b:
        first = await initialized(a.url, revision, "a")
        assert first.greeting.result["protocolVersion"] == revision
        assert first.greeting.result["capabilities"].keys() == {"tools", "resources", "completions", "logging"}
        wire = first.at(b.url)
        assert (await wire.request("ping")).result == {}
        listed = (await wire.request("tools/list")).result
        assert listed.keys() == {"tools"}
        assert not [tool for tool in listed["tools"] if "outputSchema" in tool]
        counted = (await wire.call("count")).result
        assert (counted.pop("structuredContent", None), counted) == (
            structured,
            {"content": [{"type": "text", "text": "3"}]},
        )
        assert (await wire.call("link")).result["content"][0]["type"] == block
        assert (await wire.call("background")).text == "inline"
        missing = await wire.request("resources/read", uri="news://never")
        assert (missing.status, missing.error["code"]) == (200, -32002)
        assert (await wire.call("count", headers={"Mcp-Name": "link"})).error["code"] == -32020


async def test_an_unknown_version_is_offered_the_newest_and_an_unknown_session_is_served(store):
    async with hosted(build(store)) as new:
        assert (await initialized(new.url, "2020-01-01", "a")).greeting.result["protocolVersion"] == "2025-11-25"
        for session in (None, "3f2504e0-4f89-11d3-9a0c-0305e82c3301", "x" * 5000):
            wire = OldWire(new.url, "a")
            assert (await wire.call("count", headers={"Mcp-Session-Id": session})).text == "3"
            unasked = await wire.call("interview", headers={"Mcp-Session-Id": session})
            assert unasked.result["isError"]
            assert "elicitation" in unasked.text
        huge = await initialized(new.url, token="a", capabilities={"extensions": {"x": {"y": "z" * 9000}}, "roots": {}})
        assert len(huge.headers["Mcp-Session-Id"]) <= 512


ANSWERS = {
    "elicitation/create": YES,
    "sampling/createMessage": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hi"}},
    "roots/list": {"roots": []},
}


async def test_answers_may_land_on_another_replica_but_not_come_from_another_user(store_url):
    async with hosted(build(store_url)) as a, hosted(build(store_url)) as b:
        wire = await initialized(a.url, "2025-06-18", "a")
        async with wire.open(*wire.build("tools/call", {"name": "interview"})) as response:
            async for message in messages(response):
                if "method" in message:
                    assert "mode" not in message["params"]
                    assert (await wire.at(b.url, "b").respond(message, {"action": "decline"})).status == 400
                    assert (await wire.at(b.url).respond(message, ANSWERS[message["method"]])).status == 202
    assert message["result"]["structuredContent"] == {"result": [[True] * 3, "Hi", 0]}


@pytest.mark.parametrize(
    ("response", "said"),
    [(None, "time ran out"), ({"error": {"code": -1, "message": "No."}}, "refused"), ({"result": {}}, "not valid")],
)
async def test_a_question_without_a_usable_answer_ends_the_call(store, response, said):
    async with hosted(build(store, limits=Limits(question_ttl=30 if response else 0.3))) as new:
        wire = await initialized(new.url, token="a")
        async with wire.open(*wire.build("tools/call", {"name": "interview"})) as reply:
            async for message in messages(reply):
                if "method" in message and response:
                    await wire.send({"jsonrpc": "2.0", "id": message["id"]} | response)
    assert message["result"]["isError"]
    assert said in message["result"]["content"][0]["text"]


async def test_a_log_level_set_on_one_replica_holds_on_another(store):
    async with hosted(build(store)) as a, hosted(build(store)) as b:
        wire = await initialized(a.url, token="a")

        async def levels():
            return [each["params"]["level"] for each in (await wire.at(b.url).call("chatter")).messages[:-1]]

        assert await levels() == ["info", "error"]
        assert (await wire.request("logging/setLevel", level="debug")).result == {}
        assert await levels() == ["debug", "info", "error"]
        assert (await wire.request("logging/setLevel", level="loud")).error["code"] == -32602


async def test_the_get_stream_follows_subscriptions_made_elsewhere(store_url):
    async with hosted(build(store_url)) as a, hosted(other := build(store_url)) as b:
        wire = await initialized(a.url, token="a")
        async with wire.open(None, method="GET") as stream:
            heard = messages(stream)
            assert (await wire.request("resources/subscribe", uri="news://never")).error["code"] == -32002
            for day in ("today", "tomorrow"):
                await wire.at(b.url).request("resources/subscribe", uri=f"news://{day}")
                await other.resource_updated(f"news://{day}")
                assert (await anext(heard))["params"] == {"uri": f"news://{day}"}
            await wire.at(b.url).request("resources/unsubscribe", uri="news://today")

            async with wire.at(b.url).open(None, method="GET") as newer:
                assert [message async for message in heard] == []
                assert (await anext(messages(newer)))["params"] == {"uri": "news://tomorrow"}


async def test_batches_belong_to_one_revision(store):
    async with hosted(build(store)) as new:
        wire = await initialized(new.url, "2025-03-26", "a")
        batch = [wire.build("ping", {})[0], {"jsonrpc": "2.0", "method": "notifications/initialized"}]
        batch.append(wire.build("tools/call", {"name": "count"})[0])
        (replies,) = (await wire.send(batch)).messages
        assert [reply["id"] for reply in replies] == [batch[0]["id"], batch[2]["id"]]
        assert (await wire.send(batch[1:2])).status == 202
        assert (await (await initialized(new.url, token="a")).send(batch)).status == 400


async def test_a_cancellation_stops_only_the_senders_own_call(store):
    async with hosted(server := build(store)) as new:
        wire = await initialized(new.url, token="a")
        body, _ = wire.build("tools/call", {"name": "wait"})
        call = asyncio.create_task(wire.send(body))
        await eventually(lambda: server.states)
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": body["id"]}}
        await wire.at(new.url, "b").send(cancel)
        assert server.states == ["started"]
        await wire.send(cancel)
        assert ((await call).messages, server.states) == ([], ["started", "stopped"])


async def test_what_is_not_served_says_so(store):
    async with hosted(build(store)) as new, hosted(build(store, old_clients=False)) as strict:
        for url in (new.url, new.url.replace("/mcp", "/sse")):
            assert "HTTP+SSE" in (await OldWire(url, "a").send(None, method="GET")).error["message"]
        refused = await OldWire(strict.url, "a").request("initialize", protocolVersion="2025-11-25")
        assert (refused.status, refused.error["data"]["supported"]) == (400, ["2026-07-28"])
        assert (await OldWire(strict.url, "a").call("count")).error["code"] == -32022
    bare = Server("bare")
    async with hosted(bare) as new:
        assert (await (await initialized(new.url)).send(None, method="GET")).status == 405


async def test_a_question_that_timed_out_is_withdrawn(store):
    async with hosted(build(store, limits=Limits(question_ttl=0.2))) as new:
        question, withdrawal, _ = (await (await initialized(new.url, token="a")).call("interview")).messages
    assert (withdrawal["method"], withdrawal["params"]) == ("notifications/cancelled", {"requestId": question["id"]})


async def test_a_slow_greeting_still_gives_a_session(store):
    server = build(store, limits=Limits(keep_alive=0.01))

    @server.middleware
    async def slow(request, call_next):
        await asyncio.sleep(0.3)
        return await call_next(request)

    async with hosted(server) as new:
        assert (await initialized(new.url, token="a")).greeting.headers["Mcp-Session-Id"]


async def test_a_subscription_that_could_not_be_kept_is_refused(store):
    server = build(store)

    @server.resource("vault://key")
    async def key(ctx: Context):
        return str(await ctx.confirm("Open it?"))

    async with hosted(server) as new:
        wire = await initialized(new.url, token="a")
        for uri in ("vault://key", "news://" + "x" * 10_000):
            assert (await wire.request("resources/subscribe", uri=uri)).error["code"] == -32602
