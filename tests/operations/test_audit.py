"""The audit log of a server, and what two operators are told when they act at once."""

import asyncio
import base64
import io
import json
from contextlib import asynccontextmanager, redirect_stderr, redirect_stdout
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from nonstick import Caller, Client, Context, Limits, OperationError, ProtocolError, Server, ToolError
from nonstick._cli import audit as audit_command
from nonstick._cli.main import main
from nonstick._signin.revocation import enrol
from nonstick._store.errors import StoreError
from nonstick._store.sqlite import SQLiteStore
from nonstick.extensions import CodeMode, ToolSearch
from tests.harness.processes import eventually
from tests.harness.replicas import hosted, new_server, operation, ops
from tests.harness.wire import Wire

BOB = Caller("bob", issuer="idp", scopes=frozenset({"approve"}))
TRACE = "0af7651916cd43dd8448eb211c80319c"


def shop(url, **options):
    server = new_server("shop", url, **{"limits": Limits(wait=0.05)} | options)

    @server.tool
    async def echo(text: str = "") -> str:
        if text == "fail":
            raise ToolError("No.")
        return text

    @server.tool(scopes=["admin"])
    async def wipe() -> None: ...

    @server.tool
    async def ask(ctx: Context) -> bool:
        return await ctx.confirm("Sure?")

    @server.tool(once="order")
    async def charge(order: str) -> str:
        raise TimeoutError

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        if not await ctx.approve("Buy it?", scope="approve"):
            raise ToolError("Not approved.")
        return "bought"

    return server


@asynccontextmanager
async def serving(server):
    async with hosted(server) as url:
        yield Wire(url, "alice")


@pytest.fixture
def file_url(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


async def records(server, *fields, **filters):
    """Oldest first."""
    found = reversed(await server.operations.audit(**filters))
    return [tuple((each | each["details"]).get(field) for field in fields) for each in found]


async def call_by_name(wire, name):
    """For a name that a header cannot hold as it is."""
    await wire.call(name, headers={"Mcp-Name": f"=?base64?{base64.b64encode(name.encode()).decode()}?="})


async def command(*arguments, status=0):
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
        assert await asyncio.to_thread(main, ["audit", *arguments]) == status, output.getvalue()
    return output.getvalue()


async def test_each_call_is_recorded_by_shutdown_without_its_values(store_url):
    async with serving(server := shop(store_url, audit=True)) as wire:
        await wire.request("tools/list")
        await wire.call("echo", {"text": "private"}, headers={"traceparent": f"00-{TRACE}-b7ad6b7169203331-01"})
        await wire.call("echo", {"text": "fail"})
        await wire.call("wipe")
        await wire.call("ask")
        id = operation((await wire.call("charge", {"order": "1"})).result)
        await call_by_name(wire, "n\0ne" + "é" * 1000)
    *known, (unknown, outcome, *_) = await records(server, "tool", "outcome", "caller", "operation", "trace")
    assert known == [
        ("echo", "ok", "alice", None, TRACE),
        ("echo", "error", "alice", None, None),
        ("wipe", "denied", "alice", None, None),
        ("ask", "asked", "alice", None, None),
        ("charge", "in_doubt", "alice", id, None),
    ]
    assert unknown.startswith("n\\x00neéé") and len(unknown.encode()) <= 400 and outcome == "error"
    assert await records(server, "tool", tool="n\0ne" + "é" * 1000) == [(unknown,)]
    assert "private" not in json.dumps(await server.operations.audit())


async def test_values_are_kept_by_opt_in_and_cut_short(store_url):
    async with serving(server := shop(store_url, audit=True, audit_values=True)) as wire:
        await wire.call("echo", {"text": "a\0b"})
        await wire.call("echo", {"text": "x" * 100_000})
    [(short,), (long,)] = await records(server, "arguments")
    assert json.loads(short) == {"text": "a\0b"}
    assert long.startswith('{"text":"xxx') and len(long) == 2048


@pytest.mark.parametrize("options", [{"audit": "yes"}, {"audit_values": True}])
def test_a_wrong_option_is_refused(options):
    with pytest.raises(ValueError, match="audit"):
        Server("shop", **options)


async def test_an_approved_call_its_worker_and_its_repeat_name_the_approver(store_url):
    async with serving(server := shop(store_url, audit=True)) as wire:
        for order, decide in [("1", server.operations.approve), ("2", server.operations.reject)]:
            id = operation((await wire.call("buy", {"order": order})).result)
            await decide(id, by=BOB)

            async def ran(id=id):
                return ("worker",) in await records(server, "via", operation=id)

            await eventually(ran)
            await wire.call("buy", {"order": order})
    assert await records(server, "caller", "outcome", "approver", "via", "repeat") == [
        ("alice", "pending", None, None, None),
        ("bob", "approved", "bob", None, None),
        ("alice", "ok", "bob", "worker", None),
        ("alice", "ok", "bob", None, True),
        ("alice", "pending", None, None, None),
        ("bob", "rejected", None, None, None),
        ("alice", "denied", None, "worker", None),
        ("alice", "denied", None, None, None),
    ]


@pytest.mark.parametrize(
    ("facade", "name", "arguments"),
    [
        (ToolSearch, "call_write_tool", {"name": "echo", "arguments": {"text": "hi"}}),
        (CodeMode, "run_code", {"code": "await echo(text='hi')"}),
    ],
)
async def test_tools_called_through_search_and_code_are_recorded(file_url, facade, name, arguments):
    server = shop(file_url, audit=True, limits=Limits())
    server.middleware(facade())
    async with serving(server) as wire:
        assert "hi" in (await wire.call(name, arguments)).text
    assert await records(server, "tool", "outcome", "via") == [("echo", "ok", name), (name, "ok", None)]


async def test_a_middlewares_refusal_is_recorded(file_url):
    server = shop(file_url, audit=True)

    @server.middleware
    async def refuse(request, call_next):
        raise ProtocolError(1, "Not you.", status=403)

    async with serving(server) as wire:
        await wire.call("echo")
    assert await records(server, "tool", "outcome") == [("echo", "denied")]


async def test_without_audit_only_operators_are_recorded_and_the_slower_is_told(store_url, monkeypatch):
    monkeypatch.setenv("LOGNAME", "dana")
    async with serving(server := shop(store_url)) as wire:
        first, second = [operation((await wire.call("charge", {"order": order})).result) for order in "12"]
    operations = server.operations
    seen = (await operations.show(first))["revision"]
    acting = [operations.resolve(first, happened=False, by=Caller(name), seen=seen) for name in ("bob", "carol")]
    outcomes = dict(zip(("bob", "carol"), await asyncio.gather(*acting, return_exceptions=True), strict=True))
    [winner] = [name for name, outcome in outcomes.items() if outcome == "body"]
    [refusal] = [outcome for outcome in outcomes.values() if isinstance(outcome, OperationError)]
    assert f"{winner} resolved it at" in str(refusal)
    with pytest.raises(OperationError, match=f"{winner} resolved it"):
        await operations.abandon(first, seen=seen)
    await ops("abandon", second, "--store", store_url)
    assert await records(server, "caller", "action", "operation", "for") == [
        (winner, "resolve", first, "alice"),
        ("operator dana", "abandon", second, "alice"),
    ]
    assert (await operations.show(second))["history"][-1]["by"] == "operator dana"


async def test_an_approver_sees_only_what_they_may_decide(store_url):
    async with serving(server := shop(store_url)) as wire:
        waiting = [operation((await wire.call("buy", {"order": order})).result) for order in "12"]
        doubt = operation((await wire.call("charge", {"order": "1"})).result)
        operations = server.operations
        assert [each["id"] for each in await operations.list(approver=BOB, newest_first=True)] == waiting[::-1]
        for other in (Caller("alice", scopes=BOB.scopes), Caller("carol")):
            assert await operations.list(approver=other) == []
            assert (await operations.counts(approver=other))["approvals"] == 0
            with pytest.raises(OperationError, match="no operation"):
                await operations.show(waiting[0], approver=other)
        with pytest.raises(OperationError, match="no operation"):
            await operations.show(doubt, approver=BOB)
        counts = await operations.counts()
        assert (counts["approvals"], counts["in_doubt"], counts["oldest"]["stalled"]) == (2, 1, None)
        assert (await operations.counts(approver=BOB))["in_doubt"] == 0
        await operations.abandon(waiting[0])
        await operations.approve(waiting[1], by=BOB, seen=(await operations.show(waiting[1]))["revision"])
        assert await operations.list(approvals=True) == []


async def test_an_outage_loses_nothing_until_the_buffer_is_full(postgres, caplog):
    server = shop(postgres.database(), audit=True, limits=Limits(audit_buffer=3))
    async with serving(server) as wire:
        assert await records(server) == []
        with postgres.stopped():
            for _ in range(5):
                assert (await wire.call("echo", {"text": "hi"})).text == "hi"
            await eventually(lambda: "The store is unavailable" in caplog.text)
    assert await records(server, "outcome") == [("ok",)] * 3
    assert sum(each.args[0] for each in caplog.records if each.msg.startswith("Dropped")) == 2


async def test_a_batch_whose_reply_was_lost_is_not_doubled(file_url, monkeypatch):
    append, batches = SQLiteStore.append_audit, []

    async def lose_first_reply(store, rows):
        await append(store, rows)
        batches.append(rows)
        if len(batches) == 1:
            raise StoreError("the reply was lost")

    monkeypatch.setattr(SQLiteStore, "append_audit", lose_first_reply)
    async with serving(server := shop(file_url, audit=True)) as wire:
        await wire.call("echo")
        await eventually(lambda: len(batches) == 2)
    assert await records(server, "tool") == [("echo",)]


async def test_records_are_swept_after_their_time(file_url):
    server = shop(file_url, audit=True, limits=Limits(audit_ttl=0.001))
    async with serving(server) as wire:
        await wire.call("echo")
    assert await records(server, "tool") == [("echo",)]

    async def swept():
        return not await records(server)

    async with serving(server):
        await eventually(swept)


async def test_the_command_filters_exports_in_pages_and_prints_text_as_text(file_url, monkeypatch):
    monkeypatch.setattr(audit_command, "_PAGE", 2)
    async with serving(server := shop(file_url, audit=True)) as wire:
        for tool in ("echo", "echo", "wipe", "echo", "\x1b[2J\nfake"):
            await call_by_name(wire, tool)

    async def exported(*flags):
        return [json.loads(line) for line in (await command("--store", file_url, "--json", *flags)).splitlines()]

    everything = await exported()
    assert everything == await server.operations.audit() and len(everything) == 5
    assert await exported("--limit", "3", "--since", "1h", "--caller", "alice", "--server", "shop") == everything[:3]
    assert await exported("--outcome", "denied") == await exported("--search", "WIP") == [everything[2]]
    assert await exported("--since", everything[2]["at"], "--until", everything[0]["at"]) == everything[1:3]
    assert await exported("--server", "mail") == await exported("--tool", "none") == []
    table = await command("--store", file_url)
    assert "\\x1b[2J\\nfake" in table and "\x1b" not in table
    assert "an age" in await command("--store", file_url, "--since", "yesterday", status=2)
    with pytest.raises(OperationError, match="time zone"):
        await server.operations.audit(since=datetime(2026, 1, 1))
    assert await server.operations.audit(since=datetime.now(UTC) + timedelta(hours=1)) == []


def test_an_included_servers_audit_is_not_dropped_silently():
    with pytest.raises(ValueError, match="audit=True"):
        Server("outer").include(Server("inner", audit=True), prefix="inner_")


async def test_an_included_server_finds_its_records_by_its_own_names(file_url):
    outer, inner = Server("outer", store=file_url, audit=True), Server("inner")
    inner.tool(lambda: "pong", name="ping")
    outer.include(inner, prefix="inner_")
    async with Client(outer) as client:
        await client.call("inner_ping")
    [record] = await eventually(lambda: inner.operations.audit(tool="ping"))
    assert record["tool"] == "inner_ping"


async def test_a_revocation_is_recorded(file_url, monkeypatch):
    monkeypatch.setenv("LOGNAME", "dana")
    server = shop(file_url)
    async with server._runtime() as runtime:
        await enrol(runtime, SimpleNamespace(subject="alice", names=["alice@example.com"]))
    assert await asyncio.to_thread(main, ["revoke", "alice@example.com", "--server", "shop", "--store", file_url]) == 0
    assert await records(server, "caller", "outcome", "for") == [("operator dana", "revoked", "alice")]
