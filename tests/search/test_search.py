"""What is listed, and what is found."""

import subprocess
import sys
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nonstick import Auth, BlockingClient, Caller, Client, Limits, Server, StaticTokens
from nonstick.extensions import ToolSearch

OWN = ["search_tools", "call_read_tool", "call_write_tool"]
TOOLS = {
    "sendInvoiceEmail": "Deliver a bill to a customer.",
    "delete_contact": "Take a person out of the address book. This cannot be undone.",
    "create_contact": "Put a person in the address book.",
    "weather.forecast": "Rain, wind and temperature for the coming days.",
    "get_configuration": "The current settings.",
    "tenki": "明日の天気を調べる",
    "menu": "Le café du jour.",
}


def office(**options):
    server = Server("office", limits=Limits(page_size=3))
    server.middleware(ToolSearch(**options))
    for name, description in TOOLS.items():
        server.tool(lambda: "done", name=name, description=description)

    @server.tool(read_only=True)
    def calendar(action: Literal["list_holidays", "show_birthdays"], postcode: str) -> str:
        """Dates."""

    return server


def catalogue(descriptions, limits=None, **options):
    """Many tools, listed without the time it takes to register them."""
    server = Server("large", limits=limits or Limits())
    server.middleware(ToolSearch(**options))

    @server.middleware
    async def listing(request, call_next):
        if request.method != "tools/list":
            return await call_next(request)
        return {"tools": [{"name": f"t{n}", "inputSchema": {}} | each for n, each in enumerate(descriptions)]}

    return server


async def found(client, query, **more):
    return [tool["name"] for tool in (await client.call("search_tools", {"query": query} | more)).data["tools"]]


async def listed(client):
    return [tool["name"] for tool in await client.list_tools()]


async def test_the_list_is_small_fixed_and_annotated():
    server = office()
    async with Client(server) as client:
        before = await client.request("tools/list", {})
        server.tool(lambda: "done", name="late_arrival")
        assert await client.request("tools/list", {}) == before
        assert await found(client, "late arrival") == ["late_arrival"]
    assert {tool["name"]: tool["annotations"]["readOnlyHint"] for tool in before["tools"]} == dict(
        zip(OWN, [True, True, False], strict=True)
    )
    assert before["ttlMs"] == 60_000 and "nextCursor" not in before


async def test_pinned_tools_stay_listed():
    async with Client(office(pinned=["menu", "*_contact"])) as client:
        assert await listed(client) == [*OWN, "create_contact", "delete_contact", "menu"]
        assert (await client.call("menu")).text == "done"


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("invoice", "sendInvoiceEmail"),
        ("sendInvoiceEmail", "sendInvoiceEmail"),
        ("sending invoices", "sendInvoiceEmail"),
        ("remove a contact", "delete_contact"),
        ("I want to add a contact", "create_contact"),
        ("forecast", "weather.forecast"),
        ("config", "get_configuration"),
        ("birthdays", "calendar"),
        ("postcode", "calendar"),
        ("天気", "tenki"),
        ("CAFE", "menu"),
        ('rain" OR NEAR(* name:', "weather.forecast"),
    ],
)
async def test_the_best_match_comes_first(query, best):
    async with Client(office()) as client:
        assert (await found(client, query))[0] == best


async def test_names_give_exactly_those_tools_first():
    async with Client(office()) as client:
        assert (await found(client, "tenki, delete_contact"))[:2] == ["tenki", "delete_contact"]


async def test_full_and_brief_entries():
    async with Client(office()) as client:
        [full] = (await client.call("search_tools", {"query": "holidays"})).data["tools"]
        brief = await client.call("search_tools", {"query": "delete contact", "limit": 1, "detail": "brief"})
    assert (full["description"], full["readOnly"]) == ("Dates.", True)
    assert full["inputSchema"]["required"] == ["action", "postcode"]
    assert brief.data["tools"] == [
        {"name": "delete_contact", "description": "Take a person out of the address book.", "readOnly": False}
    ]


@pytest.mark.parametrize("query", ["zebra", "", "?!"])
async def test_no_match_says_what_to_do(query):
    async with Client(office()) as client:
        data = (await client.call("search_tools", {"query": query})).data
    assert data["tools"] == [] and "other words" in data["advice"]


@pytest.mark.parametrize("arguments", [{}, {"query": 5}, {"query": "x" * 1001}, {"query": "x", "limit": 0}])
async def test_bad_arguments_are_tool_errors(arguments):
    async with Client(office()) as client:
        result = await client.call("search_tools", arguments, check=False)
    assert result.is_error and "Invalid arguments" in result.text


def test_any_text_is_a_query():
    with BlockingClient(office()) as client:

        @settings(max_examples=60, derandomize=True, deadline=None, database=None)
        @given(st.text(max_size=40) | st.text("\"'*^:(){}+-, ANDORTE\0", max_size=20))
        def search(query):
            assert "menu" in {
                tool["name"] for tool in client.call("search_tools", {"query": f"café {query}"}).data["tools"]
            }

        search()


async def test_common_words_still_order_a_large_catalogue():
    texts = [f"{'Archive' if n % 9 < 4 else 'Copy'} a {'note' if n % 4 else 'ledger'}." for n in range(3600)]
    async with Client(catalogue([{"description": text} for text in texts])) as client:
        tools = (await client.call("search_tools", {"query": "archive ledger", "limit": 50})).data["tools"]
    assert [tool["description"] for tool in tools] == ["Archive a ledger."] * 50


async def test_a_caller_finds_and_calls_only_what_it_is_shown():
    server = Server("office", auth=StaticTokens({"a": "alice", "b": "bob"}))
    server.middleware(ToolSearch(pinned="payroll"))
    allowed = {"alice"}
    server.tool(lambda: "paid", name="payroll", visible=lambda caller: caller.subject in allowed)
    async with Client(server, auth="a") as alice, Client(server, auth="b") as bob:
        assert (await found(alice, "payroll"), await found(bob, "payroll")) == (["payroll"], [])
        assert (await listed(alice), await listed(bob)) == ([*OWN, "payroll"], OWN)
        assert (await alice.request("tools/list", {}))["cacheScope"] == "private"
        for name in ("payroll", "payrol"):
            refused = await bob.call("call_write_tool", {"name": name}, check=False)
            assert refused.text == f"There is no tool '{name}'. Use search_tools to find one."
        allowed.clear()
        assert await found(alice, "payroll") == []


async def test_a_tool_whose_scope_is_lacking_is_not_found_but_challenges_by_name():
    async def verify(token):
        return Caller("alice", scopes=frozenset([token]))

    server = Server("office", auth=Auth(verify), limits=Limits(page_size=1))
    server.middleware(ToolSearch(pinned="audit"))
    for name in ("audit", "payroll"):
        server.tool(lambda: "done", name=name, scopes="admin")
    async with Client(server, auth="admin") as admin, Client(server, auth="staff") as staff:
        assert (await found(admin, "audit payroll"), await found(staff, "audit payroll")) == (["audit", "payroll"], [])
        assert await listed(staff) == [*OWN, "audit"]
        assert "payroll" not in (await staff.call("call_write_tool", {"name": "payrol"}, check=False)).text
        with pytest.raises(Exception, match="scopes: admin"):
            await staff.call("call_write_tool", {"name": "payroll"})


async def test_odd_app_settings_of_other_servers():
    metas = [{"ui": {"visibility": []}}, {"ui": {"visibility": 1}}, {"ui/resourceUri": "ui://old"}, {}]
    async with Client(catalogue([{"description": "Chart", "_meta": meta} for meta in metas])) as client:
        assert await listed(client) == [*OWN, "t0", "t1", "t2"]
        assert await found(client, "chart") == ["t1", "t2", "t3"]


async def test_other_middleware_shapes_the_catalogue_and_sees_the_real_call():
    server, seen = office(), []

    @server.middleware
    async def policy(request, call_next):
        seen.append(request.params.get("name"))
        result = await call_next(request)
        if request.method == "tools/list":
            result["tools"] = [tool for tool in result["tools"] if tool["name"] != "delete_contact"]
        return result

    async with Client(server) as client:
        assert await found(client, "contact") == ["create_contact"]
        await client.call("call_write_tool", {"name": "create_contact"})
    assert list(filter(None, seen)) == ["create_contact"]


async def test_a_tool_for_an_app_alone_is_listed_but_never_offered_to_the_model():
    server = office()
    server.tool(lambda: "fresh", name="refresh_view", meta={"ui": {"visibility": ["app"]}})
    async with Client(server) as client:
        assert await listed(client) == [*OWN, "refresh_view"]
        assert "refresh_view" not in await found(client, "refresh_view")
        assert (await client.call("call_write_tool", {"name": "refresh_view"}, check=False)).is_error
        assert (await client.call("refresh_view")).text == "fresh"


def test_bad_options_name_the_fix():
    with pytest.raises(ValueError, match="names of tools"):
        ToolSearch(pinned=[print])
    with pytest.raises(ValueError, match="only by semantic search"):
        ToolSearch(model="some/model")


@pytest.mark.parametrize(
    ("missing", "use", "extra"),
    [("onnxruntime", "ToolSearch(semantic=True)", "search"), ("pydantic_monty", "CodeMode()", "code")],
)
def test_extras_load_only_when_used_and_a_missing_one_is_named(missing, use, extra):
    code = f"""
import sys
from nonstick.extensions import *
ToolSearch()
assert not {{"numpy", "onnxruntime", "pydantic_monty", "aiohttp"}} & set(sys.modules)
sys.modules[{missing!r}] = None
{use}
"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert ended.stderr.strip().endswith(f"pip install 'nonstick[{extra}]'")
