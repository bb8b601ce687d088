"""An unmodified server stops repeating side effects."""

import asyncio
import subprocess
import sys

import pytest

from tests.gateway.cluster import AUTH, HERE, READ_ONLY, TOKEN, Recorder, cluster, tool
from tests.harness.old_wire import initialized
from tests.harness.processes import Process, eventually, serve
from tests.harness.wire import YES, Wire

FAILED = {"content": [{"type": "text", "text": "Declined."}], "isError": True}


def keyed(key):
    return {"meta": {"nonstick/idempotencyKey": key}}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("once")
    tools = [tool("send"), tool("fail"), tool("cut"), tool("ask"), tool("look", **READ_ONLY)]
    with (
        Process(sys.executable, HERE / "sdk_shop.py", "{port}") as shop,
        serve(HERE / "new_server.py", env={"NONSTICK_STORE": f"sqlite:///{folder}/new.db"}) as new,
        Recorder(*tools) as recorder,
    ):
        recorder.results |= {"fail": FAILED, "cut": None}
        servers = {
            "shop": {"url": shop.url, "once": {"charge": ["order"]}},
            "new": {"url": new.url, "once": {"confirm": "order"}},
            "all": {"url": recorder.url, "once": True},
            "lenient": {"url": recorder.url, "once": ["f*"], "retryErrors": True},
            "wrong": {"url": recorder.url, "once": {"send": "nothing"}},
        }
        with cluster(folder, {"mcpServers": servers, "auth": AUTH, "secrets": {"results": "block"}}) as site:
            site.shop, site.recorder, site.folder = shop, recorder, folder
            yield site


async def cut_and_retry(wire, name, ledger):
    arguments = {"order": ledger.name, "ledger": str(ledger)}
    call = asyncio.create_task(wire.call(name, arguments))
    await eventually(ledger.exists)
    call.cancel()
    await asyncio.wait([call])
    ledger.with_suffix(".go").touch()
    assert (await wire.call(name, arguments)).text == f"Charged {ledger.name}."
    return len(ledger.read_text().split())


async def test_a_cut_connection_charges_twice_directly_and_once_behind_the_gateway(site, tmp_path):
    assert await cut_and_retry(Wire(site.shop.url), "charge", tmp_path / "direct") == 2
    assert await cut_and_retry(Wire(site.url, "alice"), "shop_charge", tmp_path / "merged") == 1
    assert await cut_and_retry(Wire(f"{site.url}/shop", "alice"), "charge", tmp_path / "alone") == 1
    assert await cut_and_retry(await initialized(site.url, token="alice"), "shop_charge", tmp_path / "old") == 1


async def test_an_operation_is_one_callers_on_every_endpoint_and_other_arguments_conflict(site, tmp_path):
    (tmp_path / "ledger.go").touch()
    order = {"order": "o7", "ledger": str(ledger := tmp_path / "ledger")}
    alice = Wire(site.url, "alice")
    await asyncio.gather(*(alice.call("shop_charge", order) for _ in range(4)))
    await Wire(f"{site.url}/shop", "alice").call("charge", order)
    other = await alice.call("shop_charge", order | {"cents": 5})
    assert other.result["_meta"]["nonstick/error"] == "idempotency_key_conflict"
    assert ledger.read_text() == "o7\n"
    await Wire(site.url, "bob").call("shop_charge", order)
    assert ledger.read_text() == "o7\no7\n"


async def test_by_key_and_never_for_a_tool_that_only_reads(site):
    wire = Wire(site.url, "alice")
    for name, key in [("send", "k1"), ("send", "k1"), ("send", "k2"), ("look", "k3"), ("look", "k3")]:
        assert (await wire.call(f"all_{name}", **keyed(key))).text == "done"
    assert [len(site.recorder.calls(name)) for name in ("send", "look")] == [2, 2]
    listed = (await Wire(f"{site.url}/all", "alice").request("tools/list")).result["tools"]
    assert [each["name"] for each in listed if each.get("_meta", {}).get("nonstick/retrySafe")] == [
        "send",
        "fail",
        "cut",
        "ask",
    ]


@pytest.mark.parametrize(("upstream", "runs"), [("all", 1), ("lenient", 2)])
async def test_an_upstreams_error_is_final_unless_the_config_says_otherwise(site, upstream, runs):
    before = len(site.recorder.calls("fail"))
    for _ in range(2):
        reply = await Wire(site.url, "alice").call(f"{upstream}_fail", **keyed("k"))
        assert (reply.text, reply.result["isError"]) == ("Declined.", True)
    assert len(site.recorder.calls("fail")) - before == runs


@pytest.mark.parametrize(
    ("reply", "runs"),
    [
        ({"content": [{"type": "text", "text": f"Made the key {TOKEN}."}]}, 1),  # withheld, which is an error
        (FAILED | {"_meta": {"nonstick/error": "outcome_unknown"}}, 1),
        ({"error": {"code": -32603, "message": "Crashed."}}, 1),
        ({"error": {"code": -32602, "message": "Lost.", "data": {"nonstick/error": "outcome_unknown"}}}, 1),
        ({"error": {"code": -32602, "message": "No such order."}}, 2),
    ],
)
async def test_retry_errors_does_not_repeat_what_may_have_happened(site, monkeypatch, reply, runs):
    monkeypatch.setitem(site.recorder.results, "fail", reply)
    before = len(site.recorder.calls("fail"))
    for _ in range(2):
        await Wire(site.url, "alice").call("lenient_fail", **keyed(f"k{before}"))
    assert len(site.recorder.calls("fail")) - before == runs


async def test_an_upstream_that_is_still_at_work_on_the_key_is_asked_again(site, monkeypatch):
    wire, busy = Wire(site.url, "alice"), FAILED | {"_meta": {"nonstick/error": "idempotency_key_in_progress"}}
    monkeypatch.setitem(site.recorder.results, "fail", busy)
    assert (await wire.call("all_fail", **keyed("busy"))).result["isError"]
    monkeypatch.setitem(site.recorder.results, "fail", {"content": [{"type": "text", "text": "Receipt."}]})
    assert (await wire.call("all_fail", **keyed("busy"))).text == "Receipt."


async def test_a_lost_reply_is_reported_as_doubt_and_not_sent_again(site):
    for _ in range(2):
        reply = await Wire(site.url, "alice").call("all_cut", **keyed("k"))
        assert reply.result["_meta"]["nonstick/error"] == "outcome_unknown"
    store, operation = f"sqlite:///{site.folder}/gateway.db", reply.result["_meta"]["nonstick/operation"]
    command = [sys.executable, "-m", "nonstick", "ops", "resolve", operation, "--store", store, "--happened", "Sent."]
    subprocess.run(command, check=True, timeout=60)
    assert (await Wire(site.url, "alice").call("all_cut", **keyed("k"))).text == "Sent."
    assert len(site.recorder.calls("cut")) == 1


async def test_one_confirmation_submitted_twice_reaches_a_new_upstream_once(site):
    wire, order = Wire(site.url, "alice"), {"order": "o9"}
    answer = (await wire.call("new_confirm", order)).answered(YES)
    first, second = await asyncio.gather(*(wire.call("new_confirm", order, **answer) for _ in range(2)))
    assert first.text == second.text
    assert first.text.startswith("Receipt")


@pytest.mark.parametrize("path", ["", "/new"])
async def test_two_callers_with_one_key_get_a_receipt_each_from_an_upstream_that_honours_keys(site, path):
    name, key = "receipt" if path else "new_receipt", {"Idempotency-Key": f"same{path}"}
    said = [(await Wire(site.url + path, who).call(name, headers=key)).text for who in ("alice", "bob", "alice")]
    assert said[0] == said[2] != said[1]


async def test_naming_an_argument_that_the_tool_lacks_is_refused(site):
    assert "'nothing'" in (await Wire(site.url, "alice").call("wrong_send")).error["message"]


@pytest.mark.parametrize("proof", [{"data": {"nonstick/error": "invalid_state"}}, {}])
async def test_a_question_that_the_upstream_has_given_up_on_is_asked_anew_if_it_says_that_nothing_ran(site, proof):
    key = keyed(f"k{len(proof)}")
    wire, states = Wire(site.url, "alice"), iter(["stale", "good"])
    question = {"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {"type": "object"}}}

    def ask(params):
        if "requestState" not in params:
            return {"resultType": "input_required", "inputRequests": {"q": question}, "requestState": next(states)}
        if params["requestState"] == "stale":
            return {"error": {"code": -32602, "message": "Expired."} | proof}
        return {"content": [{"type": "text", "text": params["inputResponses"]["q"]["action"]}]}

    async def converse():
        return await wire.call("all_ask", **(await wire.call("all_ask", **key)).answered(YES), **key)

    site.recorder.results["ask"] = ask
    first = await converse()
    if proof:
        assert first.error["message"] == "Expired."
        assert (await converse()).text == "accept"
    else:
        assert first.result["_meta"]["nonstick/error"] == "outcome_unknown" and "Expired." in first.text
