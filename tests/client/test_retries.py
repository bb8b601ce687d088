"""What is sent again, and what never is."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from nonstick import Client, OutcomeUnknown
from nonstick.client import ConnectError, ConnectionLost, InvalidReply, RemoteError, StatusError, TimedOut
from tests.harness.doubles import CUT, Cutter, Scripted, error, events, http, text, tool
from tests.harness.processes import PATIENCE, free_port, serve
from tests.harness.programs import ROOT

KEY = "nonstick/idempotencyKey"
TOOLS = {
    "tools": [
        tool("write"),
        tool("read", annotations={"readOnlyHint": True}),
        tool("set", annotations={"idempotentHint": True}),
        tool("pay", _meta={"nonstick/retrySafe": True}),
    ]
}
LOSSES = {
    "cut": CUT,
    "short stream": events(": nothing\n\n"),
    "bad gateway": http(502, "<h1>Bad gateway</h1>"),
    "unavailable": http(503, "<h1>Unavailable</h1>"),
    "proxy's idle timeout": http(408, "stream timeout"),
}
QUESTION = {"method": "elicitation/create", "params": {"message": "Pay?", "requestedSchema": {"type": "object"}}}
ASKS = {"resultType": "input_required", "inputRequests": {"q": QUESTION}, "requestState": "sealed"}


@pytest.fixture
async def client(scripted):
    scripted.script["tools/list"] = TOOLS
    async with Client(scripted.url, retries=2, on_question=lambda _: True) as client:
        yield client


@pytest.mark.processes
async def test_a_cut_after_the_charge_gives_the_receipt_and_one_charge(tmp_path):
    ledger = tmp_path / "ledger.db"

    def charges(_=None):
        with closing(sqlite3.connect(ledger)) as database:
            made = database.execute("select 1 from sqlite_master where name = 'charges'").fetchone()
            return database.execute("select count(*) from charges").fetchone()[0] if made else 0

    env = {"SHOP_LEDGER": ledger, "NONSTICK_STORE": f"sqlite:///{tmp_path}/store.db"}
    asked = []
    with serve(ROOT / "examples" / "shop.py", env=env) as shop:
        async with (
            Cutter(shop.port, charges) as proxy,
            Client(proxy.url, auth="dev-token", on_question=lambda question: not asked.append(question)) as client,
        ):
            basket = (await client.call("create_basket")).text
            await client.call("add_item", {"basket": basket, "cents": 450})
            receipt = await client.call("checkout", {"basket": basket})
            assert (proxy.cuts, charges(), len(asked)) == (1, 1, 1)
            assert receipt.text == (await client.call("checkout", {"basket": basket})).text
            assert charges() == 1


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_lost_write_is_not_sent_again(scripted, client, loss):
    scripted.script["tools/call"] = [LOSSES[loss], text("fine")]
    with pytest.raises(OutcomeUnknown, match=scripted.url) as doubt:
        await client.call("write")
    assert (len(scripted.requests("tools/call")), doubt.value.key) == (1, None)
    assert (await client.call("write")).text == "fine"


@pytest.mark.parametrize("name", ["read", "set", "pay"])
@pytest.mark.parametrize("loss", LOSSES)
async def test_a_safe_call_is_sent_again_with_its_key_and_a_new_id(scripted, client, name, loss):
    scripted.script["tools/call"] = [LOSSES[loss], text("fine")]
    assert (await client.call(name)).text == "fine"
    first, second = scripted.requests("tools/call")
    assert first.id != second.id
    assert first.params["_meta"][KEY] == second.params["_meta"][KEY]


async def test_one_key_spans_the_rounds_of_a_call_and_no_other_call(scripted, client):
    scripted.script["tools/call"] = [ASKS, CUT, text("paid")]
    await client.call("pay")
    await client.call("pay")
    await client.call("pay", key="mine")
    seen = scripted.requests("tools/call")
    keys = [each.params["_meta"][KEY] for each in seen]
    assert keys[0] == keys[1] == keys[2] != keys[3] != keys[4] == "mine"
    assert [each.params.get("requestState") for each in seen] == [None, "sealed", "sealed", None, None]


@pytest.mark.parametrize("later", [CUT, http(401), error(-32602, "The state has expired."), http(429)])
async def test_doubt_outlasts_later_failures(scripted, client, later):
    scripted.script["tools/call"] = [CUT, later]
    with pytest.raises(OutcomeUnknown, match="same key is safe") as doubt:
        await client.call("pay")
    assert doubt.value.key == scripted.requests("tools/call")[0].params["_meta"][KEY]


RUNNING = text("Still running.", isError=True, _meta={"nonstick/error": "idempotency_key_in_progress"})
SHED = error(-32603, data={"nonstick/error": "overloaded", "retryable": True}, status=503)
NAMELESS = '{"jsonrpc": "2.0", "id": null, "error": {"code": -32603, "message": "Internal server error"}}'


@pytest.mark.parametrize(
    ("name", "replies"),
    [
        ("pay", [CUT, ASKS, error(-32602)]),
        ("pay", [RUNNING, http(401)]),
        ("pay", [ASKS, http(404)]),
        ("pay", [ASKS, SHED]),
        ("write", [ASKS, http(401)]),
        ("set", [CUT, http(401)]),
        ("write", [{"resultType": "novel"}]),
        ("write", [error(-32603, "The upstream timed out.", status=504)]),
        ("write", [error(-32603, data={"nonstick/error": "outcome_unknown"}, status=502)]),
        ("write", [http(500, NAMELESS, "application/json")]),
    ],
)
async def test_no_lost_outcome_passes_for_a_plain_failure(scripted, client, name, replies):
    scripted.script["tools/call"] = list(replies)
    with pytest.raises(OutcomeUnknown) as doubt:
        await client.call(name)
    assert bool(doubt.value.key) == (name == "pay")
    assert name != "write" or len(scripted.requests("tools/call")) == len(replies)


@pytest.mark.parametrize("ending", [{"status": "completed"}, {"status": "failed"}, {"status": "novel"}])
async def test_a_task_that_ends_without_saying_how_is_doubt(scripted, client, ending):
    task = {"taskId": "t1"} | ending
    scripted.script |= {"tools/call": task | {"resultType": "task"}, "tasks/get": task}
    with pytest.raises(OutcomeUnknown, match="no result or error"):
        await client.call("write")


async def test_the_servers_verdict_on_a_later_round_is_no_doubt(scripted, client):
    scripted.script["tools/call"] = [ASKS, error(-32602)]
    with pytest.raises(RemoteError):
        await client.call("pay")


@pytest.mark.parametrize(("name", "redeployed"), [("pay", {}), ("write", {"_meta": {"nonstick/retrySafe": True}})])
async def test_a_mark_that_changed_with_a_deployment_allows_no_repeat(scripted, client, name, redeployed):
    await client.list_tools()
    scripted.script |= {"tools/call": [CUT, text("twice")], "tools/list": {"tools": [tool(name, **redeployed)]}}
    with pytest.raises(OutcomeUnknown):
        await client.call(name)
    assert len(scripted.requests("tools/call")) == 1


def unreachable(_):
    raise ConnectError("another server", "cannot connect.")


async def test_a_failing_progress_callback_neither_repeats_nor_loses_a_write(scripted, client, caplog):
    notice = '{"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": 1}}'
    scripted.script["tools/call"] = lambda seen: events(f"data: {notice}\n\ndata: {seen.reply(text('ok'))}\n\n")(seen)
    assert (await client.call("write", on_progress=unreachable)).text == "ok"
    assert (len(scripted.requests("tools/call")), "another server" in caplog.text) == (1, True)


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
async def test_another_clients_failure_in_a_callback_is_not_retried(desk, revision):
    asked = []
    async with Client(desk.url, revision=revision, on_question=lambda each: unreachable(asked.append(each))) as client:
        with pytest.raises(ConnectError, match="another server"):
            await client.call("agree")
    assert len(asked) == 1


async def test_a_tool_that_cannot_be_looked_up_counts_as_a_write(scripted, client):
    scripted.script |= {"tools/call": CUT, "tools/list": error(-32603)}
    with pytest.raises(OutcomeUnknown):
        await client.call("read")
    assert len(scripted.requests("tools/call")) == 1


async def test_a_read_that_keeps_failing_raises_its_cause(scripted, client):
    scripted.script["tools/call"] = CUT
    with pytest.raises(ConnectionLost):
        await client.call("read")
    assert len(scripted.requests("tools/call")) == 3


async def test_a_timeout_is_not_retried(scripted, client):
    scripted.script["resources/read"] = lambda _: asyncio.Event().wait()
    with pytest.raises(OutcomeUnknown) as doubt:
        await client.request("resources/read", {"uri": "a://b"}, timeout=0.2)
    assert isinstance(doubt.value.__cause__, TimedOut)
    assert len(scripted.requests("resources/read")) <= 1


@pytest.mark.parametrize("refusal", [http(429, Retry_After="0"), SHED])
async def test_a_write_that_was_refused_unread_is_sent_again(scripted, client, refusal):
    scripted.script["tools/call"] = [refusal, text("fine")]
    assert (await client.call("write")).text == "fine"


async def test_a_long_retry_after_is_left_to_the_caller(scripted, client):
    scripted.script["tools/call"] = http(429, Retry_After="3600")
    with pytest.raises(StatusError) as refused:
        await client.call("write")
    assert (refused.value.status, refused.value.retry_after, len(scripted.requests("tools/call"))) == (429, 3600, 1)


@pytest.mark.parametrize(
    "failure",
    [
        error(-32603, status=500),
        error(-32000, "Your session is over.", status=400),
        error(-32603, "The bank timed out.", {"retryable": True}, status=503),
    ],
)
async def test_a_tools_own_error_is_final(scripted, client, failure):
    scripted.script["tools/call"] = failure
    with pytest.raises(RemoteError, match=scripted.url):
        await client.call("write")
    assert len(scripted.requests("tools/call")) == 1


@pytest.mark.parametrize("code", [-32020, -32022])
async def test_an_old_server_may_have_its_own_use_for_a_new_error_code(scripted, code):
    scripted.be_old()
    scripted.script["tools/call"] = error(code, "Charged, but no receipt was printed.")
    async with Client(scripted.url) as client:
        with pytest.raises(RemoteError, match="no receipt"):
            await client.call("write")
    assert len(scripted.requests("tools/call")) == 1


async def test_an_empty_key_is_refused_and_not_replaced(scripted, client):
    scripted.script["tools/call"] = text("paid")
    with pytest.raises(ValueError, match="key is empty"):
        await client.call("pay", key="")
    assert not scripted.requests("tools/call")


async def test_a_write_that_was_never_sent_is_no_doubt():
    server = await Scripted().__aenter__()
    async with Client(server.url, retries=1) as client:
        server.script["tools/list"] = http(404, Connection="close")
        with pytest.raises(StatusError):
            await client.list_tools()
        await server.__aexit__()
        with pytest.raises(ConnectError, match="refused"):
            await client.call("write")


async def test_a_wrong_address_names_the_server_but_not_its_query():
    url = f"http://127.0.0.1:{free_port()}/mcp"
    with pytest.raises(ConnectError, match=url) as refused:
        await Client(url + "?key=secret").__aenter__()
    assert "secret" not in str(refused.value)


async def test_a_call_waits_for_its_earlier_attempt(scripted, client):
    scripted.script["tools/call"] = [RUNNING, text("paid"), RUNNING]
    assert (await client.call("pay")).text == "paid"
    with pytest.raises(OutcomeUnknown, match="Still running") as doubt:
        await client.call("pay", key="mine")
    assert doubt.value.key == "mine"


async def test_rounds_are_capped(scripted, client):
    idle = {"resultType": "input_required", "requestState": "later"}
    scripted.script["tools/call"] = [idle, idle, text("fine"), ASKS]
    assert (await client.call("write")).text == "fine"
    with pytest.raises(InvalidReply, match="after 50 rounds"):
        await client.call("read")


async def test_a_task_that_is_lost_from_sight_can_be_waited_for_later(scripted, client):
    task = {"taskId": "t1", "status": "working", "pollIntervalMs": 1}
    asking = task | {"status": "input_required", "inputRequests": {"q": QUESTION}}
    scripted.script |= {"tools/call": task | {"resultType": "task"}, "tasks/get": CUT, "tasks/update": {}}
    with pytest.raises(OutcomeUnknown) as doubt:
        await client.call("write")
    scripted.script["tasks/get"] = [CUT, asking, asking, task | {"status": "completed", "result": text("done")}]
    assert (await client.wait(doubt.value.task)).text == "done"
    assert len(scripted.requests("tools/call")) == len(scripted.requests("tasks/update")) == 1
    assert scripted.requests("tasks/get")[0].headers["Mcp-Name"] == "t1"


TRACED = """
import sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from nonstick import BlockingClient

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
with BlockingClient(sys.argv[1], on_question=lambda _: True) as client:
    client.list_tools()
    exporter.clear()
    with trace.get_tracer("test").start_as_current_span("outer"):
        client.call("pay", {"card": "secret"})
*attempts, call, outer = spans = [span for span in exporter.get_finished_spans() if span.name != "tools/list"]
assert call.parent.span_id == outer.context.span_id and call.name == "tools/call pay"
assert all(span.parent.span_id == call.context.span_id for span in attempts)
assert not any("secret" in span.to_json() for span in spans)
print(*(f"{span.context.trace_id:032x}-{span.context.span_id:016x}" for span in attempts))
"""


@pytest.mark.processes
async def test_every_attempt_and_round_is_traced_under_one_span(scripted):
    scripted.script |= {"tools/list": TOOLS, "tools/call": [ASKS, CUT, text("paid")]}
    spans = await asyncio.to_thread(
        subprocess.check_output, [sys.executable, "-c", TRACED, scripted.url], text=True, timeout=PATIENCE
    )
    sent = [each.params["_meta"]["traceparent"][3:-3] for each in scripted.requests("tools/call")]
    assert sent == spans.split()
    assert len(set(sent)) == 3
