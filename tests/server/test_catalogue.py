import base64
import tracemalloc
from typing import Literal

import pytest
from mcp_types import PromptMessage, TextContent

from nonstick import Context, Limits, Server, ToolError
from tests.harness.hosted import hosted


def with_tools(names, **options):
    server = Server("test", **options)
    for name in names:
        server.tool(lambda: None, name=name)
    return server


async def test_a_cursor_works_on_a_replica_that_registered_in_another_order():
    limits = Limits(page_size=2)
    async with hosted(with_tools("edcba", limits=limits)) as a, hosted(with_tools("bdace", limits=limits)) as b:
        pages, cursor = [], None
        for wire in (a, b, a):
            page = (await wire.request("tools/list", cursor=cursor)).result
            pages.append("".join(tool["name"] for tool in page["tools"]))
            cursor = page.get("nextCursor")
        assert (pages, cursor) == (["ab", "cd", "e"], None)
        assert (await a.request("tools/list", cursor="nonsense")).error["code"] == -32602


async def test_discovery_offers_only_what_exists():
    async with hosted(with_tools("a", instructions="Be brief.", cache_ttl=5)) as wire:
        found = (await wire.request("server/discover")).result
        assert found["capabilities"] == {"tools": {}}
        assert (found["instructions"], found["ttlMs"], found["cacheScope"]) == ("Be brief.", 5000, "public")
        assert found["supportedVersions"][0] == "2026-07-28"
        for method in ("prompts/list", "resources/list", "completion/complete", "initialize", "ping"):
            reply = await wire.request(method)
            assert (reply.status, reply.error["code"]) == (404, -32601)


async def test_a_tool_added_later_is_listed():
    async with hosted(server := with_tools("a")) as wire:
        await wire.request("tools/list")
        server.tool(lambda: None, name="b")
        assert len((await wire.request("tools/list")).result["tools"]) == 2


async def test_resources(server):
    server.resource("news://today", cache_ttl=30, cache_scope="public", name="news")(lambda: "Rain.")
    server.resource("logo://png", mime_type="image/png", name="logo")(lambda: b"\x89PNG")

    @server.resource("notes://{year}/{+path}{?lines}")
    def note(year: int, path: str, lines: int = 10):
        if path == "locked":
            raise ToolError("That note is locked.")
        return None if path == "gone" else [year, path, lines]

    async with hosted(server) as wire:

        async def read(uri):
            return await wire.request("resources/read", uri=uri)

        news = (await read("news://today")).result
        assert news["contents"] == [{"uri": "news://today", "mimeType": "text/plain", "text": "Rain."}]
        assert (news["ttlMs"], news["cacheScope"]) == (30_000, "public")
        assert (await read("logo://png")).result["contents"][0]["blob"] == "iVBORw=="
        found = (await read("notes://2026/a/b%20c?lines=3")).result
        assert (found["contents"][0]["text"], found["ttlMs"], found["cacheScope"]) == ('[2026,"a/b c",3]', 0, "private")
        for uri in ("notes://2026/gone", "notes://2026/locked", "notes://soon/a", "notes://2026/../a", "other://x"):
            error = (await read(uri)).error
            assert (error["code"], error["data"]) == (-32602, {"uri": uri})
        listed = (await wire.request("resources/list")).result["resources"]
        assert [each["uri"] for each in listed] == ["logo://png", "news://today"]
        templates = (await wire.request("resources/templates/list")).result["resourceTemplates"]
        assert templates == [{"name": "note", "uriTemplate": "notes://{year}/{+path}{?lines}"}]


@pytest.mark.parametrize(
    ("uri", "advice"),
    [("notes://{other}", "add them as parameters"), ("notes://x", "gives no value"), ("x", "no scheme")],
)
def test_a_template_must_fit_its_function(server, uri, advice):
    with pytest.raises(ValueError, match=advice):
        server.resource(uri)(lambda name: name)


async def test_prompts_and_completion(server):
    async def streets(typed, arguments, ctx: Context):
        return [f"{typed}{number} {arguments['city']}" for number in range(150)]

    @server.prompt(complete={"city": ["Paris", "Parma", "Oslo"], "street": streets})
    def plan(city: str, days: int = 1, street: str = "", pace: Literal["slow", "fast"] = "slow"):
        """Plan a trip."""
        if city == "Atlantis":
            raise ToolError("No such city.")
        reply = PromptMessage(role="assistant", content=TextContent(text="Gladly."))
        return [f"Plan {days + 1} days in {city}.", reply, {"role": "user", "content": "Thanks."}]

    async with hosted(server) as wire:

        async def complete(name, value):
            reference, context = {"type": "ref/prompt", "name": "plan"}, {"arguments": {"city": "Oslo"}}
            argument = {"name": name, "value": value}
            reply = await wire.request("completion/complete", ref=reference, argument=argument, context=context)
            return reply.result["completion"]

        (listed,) = (await wire.request("prompts/list")).result["prompts"]
        assert [each["required"] for each in listed["arguments"]] == [True, False, False, False]
        got = (await wire.request("prompts/get", name="plan", arguments={"city": "Oslo", "days": "2"})).result
        said = [(each["role"], each["content"]["text"]) for each in got["messages"]]
        assert said == [("user", "Plan 3 days in Oslo."), ("assistant", "Gladly."), ("user", "Thanks.")]
        assert "city: Field required" in (await wire.request("prompts/get", name="plan")).error["message"]
        refused = await wire.request("prompts/get", name="plan", arguments={"city": "Atlantis"})
        assert refused.error == {"code": -32602, "message": "No such city."}
        assert (await complete("city", "par"))["values"] == ["Paris", "Parma"]
        assert (await complete("pace", "f"))["values"] == ["fast"]
        assert (await complete("days", ""))["values"] == []
        many = await complete("street", "A")
        assert (len(many["values"]), many["values"][0], many["total"], many["hasMore"]) == (100, "A0 Oslo", 150, True)


async def test_a_made_up_cursor_is_not_kept(server):
    server.tool(lambda: None, name="only")
    async with hosted(server) as wire:
        tracemalloc.start()
        for letter in b"abcdefghij":
            cursor = base64.urlsafe_b64encode(b"after " + bytes([letter]) * 1_000_000).decode()
            assert len((await wire.request("tools/list", cursor=cursor)).result["tools"]) == 1
        kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/catalogue.py")])
        tracemalloc.stop()
    assert sum(trace.size for trace in kept.traces) < 1_000_000
