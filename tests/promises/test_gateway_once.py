"""The gateway's `once` keeps the same promises for an upstream that knows nothing of them."""

import asyncio
import itertools
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.gateway.cluster import AUTH, Raw, Recorder, cluster
from tests.harness.processes import eventually
from tests.harness.programs import node
from tests.harness.replicas import ops, questions, reason
from tests.harness.wire import NO, YES, Wire

from .outcomes import converse, is_error, is_question, meta, words

IDLE_ROUNDS = 10
SCHEMA = {
    "type": "object",
    "properties": {"order_id": {"type": "integer"}, "cents": {"type": "integer"}},
    "required": ["order_id"],
}
TOOLS = [
    {"name": "charge", "inputSchema": SCHEMA},
    {"name": "safe_charge", "inputSchema": SCHEMA, "_meta": {"nonstick/retrySafe": True}},
]
TOO_MANY_REQUESTS = Raw(429, '{"jsonrpc": "2.0", "id": $id, "error": {"code": -32000, "message": "Slow down."}}')

_order_ids = itertools.count(42)


def said(text, **members):
    return {"content": [{"type": "text", "text": text}], **members}


UNKNOWN = said("It may have happened.", isError=True, _meta={"nonstick/error": "outcome_unknown"})


@pytest.fixture(scope="module")
def site(processes, tmp_path_factory, module_store_url):
    with Recorder(*TOOLS) as recorder:
        servers = {
            "billing": {"url": recorder.url, "once": {"*charge": ["order_id"]}},
            "sdk": {
                "command": node(),
                "args": [str(Path(__file__).with_name("sdk_shop.mjs"))],
                "shared": True,
                "once": {"charge": ["order"]},
            },
        }
        config = {"mcpServers": servers, "auth": AUTH}
        with cluster(tmp_path_factory.mktemp("gateway"), config, store=module_store_url) as balancer:
            yield SimpleNamespace(recorder=recorder, urls=[each.url for each in balancer.replicas])


@pytest.fixture
def wires(site):
    return [Wire(f"{url}/billing", "alice") for url in site.urls]


@pytest.fixture
def upstream(site):
    """The recorder, with nothing seen yet and no reply scripted."""
    site.recorder.seen.clear()
    for each in TOOLS:
        site.recorder.results.pop(each["name"], None)
    return site.recorder


@pytest.fixture
def order():
    """Arguments that no other test uses."""
    return {"order_id": next(_order_ids)}


class Till:
    """An upstream's tool that asks before it charges the amount in its arguments."""

    def __init__(self):
        self.charges = []
        self.refusals = []  # the replies to the next answers, in place of a charge
        self.after_a_no = said("Not paid.")

    def __call__(self, params):
        cents = params["arguments"]["cents"]
        if "inputResponses" not in params:
            form = {"message": f"Pay {cents}?", "requestedSchema": {"type": "object", "properties": {}}}
            question = {"method": "elicitation/create", "params": form}
            return {"resultType": "input_required", "inputRequests": {"pay": question}, "requestState": "asked"}
        if self.refusals:
            return self.refusals.pop()
        if params["inputResponses"]["pay"]["action"] != "accept":
            return self.after_a_no
        self.charges.append(cents)
        return said(f"Paid {cents}.")


@pytest.fixture
def till(upstream):
    upstream.results["charge"] = Till()
    return upstream.results["charge"]


async def listed(store, status):
    return [each["id"] for each in await ops("list", "--status", status, "--json", "--store", store)]


async def test_the_typescript_sdks_invalid_params_after_a_charge_frees_no_second(site, module_store_url, tmp_path):
    ledger = tmp_path / "ledger"
    arguments = {"order": 7, "ledger": str(ledger)}
    replies = [await Wire(f"{url}/sdk", "alice").call("charge", arguments) for url in site.urls * 2]
    assert ledger.read_text() == "7\n"
    assert {reason(reply.result) for reply in replies} == {"outcome_unknown"}
    assert meta(replies[0].result, "operation") in await listed(module_store_url, "in_doubt")


@pytest.mark.parametrize("code", [-32700, -32600, -32601, -32602, -32603, -32000])
async def test_no_error_code_proves_that_nothing_happened(upstream, wires, order, code):
    upstream.results["charge"] = {"error": {"code": code, "message": "Something is wrong."}}
    replies = [await wire.call("charge", order) for wire in wires]
    assert len(upstream.calls("charge")) == 1
    assert {reason(reply.result) for reply in replies} == {"outcome_unknown"}


async def test_arguments_that_break_the_listed_schema_are_not_sent_and_can_be_corrected(upstream, wires, order):
    a, b = wires
    for wrong in (order | {"cents": "ten"}, {"cents": 10}):
        mistake = (await a.call("charge", wrong)).result
        assert upstream.calls("charge") == []
        assert is_error(mistake) and reason(mistake) is None
    assert (await b.call("charge", order | {"cents": 10})).text == "done"
    assert len(upstream.calls("charge")) == 1


@pytest.mark.parametrize("kinds", [(int, str), (str, int), (float, str)], ids=["int", "str", "float"])
async def test_an_id_is_the_same_as_a_number_and_as_text(upstream, wires, order, kinds):
    for wire, kind in zip(wires, kinds, strict=True):
        assert (await wire.call("charge", {"order_id": kind(order["order_id"])})).text == "done"
    assert [each.params["arguments"] for each in upstream.calls("charge")] == [order]


async def test_after_a_refusal_the_question_fits_the_next_call(till, wires, order):
    a, b = wires
    till.refusals.append(TOO_MANY_REQUESTS)
    small, large = order | {"cents": 10}, order | {"cents": 99999}
    await b.call("charge", small, **(await a.call("charge", small)).answered(YES))
    assert till.refusals == till.charges == []
    asked = await a.call("charge", large)
    assert till.charges == [] and questions(asked.result) == ["Pay 99999?"]
    assert (await b.call("charge", large, **asked.answered(YES))).text == "Paid 99999."
    assert till.charges == [99999]


async def test_a_wrong_amount_can_be_corrected_before_it_is_agreed_to(till, wires, order):
    a, b = wires
    wrong, right = order | {"cents": 1000}, order | {"cents": 10}
    stale = await a.call("charge", wrong)
    asked = await b.call("charge", right)
    assert is_question(asked.result), asked.result
    assert questions(asked.result) == ["Pay 10?"]
    assert (await a.call("charge", right, **asked.answered(YES))).text == "Paid 10."
    assert reason((await b.call("charge", wrong, **stale.answered(YES))).result) == "idempotency_key_conflict"
    assert till.charges == [10]


@pytest.mark.parametrize("as_error", [False, True], ids=["returned", "isError"])
async def test_after_a_no_the_user_is_asked_again(till, wires, order, as_error):
    till.after_a_no = said("Not paid.", isError=as_error)
    arguments = order | {"cents": 10}
    texts = [words(await converse(wires, "charge", arguments, response)) for response in (NO, NO, YES, YES, NO)]
    assert texts == ["Not paid."] * 2 + ["Paid 10."] * 3
    assert till.charges == [10]


async def test_an_upstream_hears_only_one_no_since_it_may_act_on_that(upstream, till, wires, order):
    till.after_a_no = said("Ordered without wrapping.")
    await converse(wires, "charge", order | {"cents": 10}, NO)
    again = await converse(wires, "charge", order | {"cents": 11}, NO)
    assert is_error(again) and "Ordered without wrapping." in words(again)
    assert sum("inputResponses" in each.params for each in upstream.calls("charge")) == 1


async def test_a_question_that_expires_after_the_upstreams_steps_is_not_worth_a_repeat(
    upstream, till, wires, order, module_store_url
):
    def reserve_and_ask(params):
        if "inputResponses" in params:
            return {"error": {"code": -32602, "message": "Start over.", "data": {"nonstick/error": "invalid_state"}}}
        return till(params) | {"_meta": {"nonstick/finished": ["reserve"]}}

    upstream.results["charge"] = reserve_and_ask
    for _ in range(2):
        result = await converse(wires, "charge", order | {"cents": 10}, YES)
        assert "Do not start over." in words(result) and "safe" not in words(result)
        assert "nonstick/retry" not in result["_meta"]
        assert result["_meta"]["nonstick/operation"] in await listed(module_store_url, "stalled")
    assert sum("inputResponses" not in each.params for each in upstream.calls("charge")) == 1


async def test_a_doubt_that_the_upstream_settles_is_settled_here(upstream, wires, order, module_store_url):
    a, b = wires
    upstream.results["safe_charge"] = UNKNOWN
    doubt = (await a.call("safe_charge", order, idempotencyKey="one")).result
    upstream.results["safe_charge"] = said("Receipt.")
    assert reason(doubt) == "outcome_unknown"
    assert meta(doubt, "operation") in [each["id"] for each in await ops("list", "--json", "--store", module_store_url)]
    assert [(await wire.call("safe_charge", order, idempotencyKey="two")).text for wire in (b, a)] == ["Receipt."] * 2
    first, second = [meta(each.params, "idempotencyKey") for each in upstream.calls("safe_charge")]
    assert first and first == second
    assert meta(doubt, "operation") in await listed(module_store_url, "done")


async def test_a_resolved_call_is_not_the_result_of_other_arguments(upstream, wires, order, module_store_url):
    upstream.results["charge"] = TOO_MANY_REQUESTS
    await wires[0].call("charge", order | {"cents": 5})
    upstream.results["charge"] = UNKNOWN
    doubt = (await wires[0].call("charge", order | {"cents": 99999})).result
    await ops("resolve", meta(doubt, "operation"), "--happened", "Paid 99999.", "--store", module_store_url)
    assert reason((await wires[1].call("charge", order | {"cents": 10})).result) == "idempotency_key_conflict"
    assert (await wires[1].call("charge", order | {"cents": 99999})).text == "Paid 99999."


async def test_a_result_that_is_replayed_from_its_step_is_marked_as_a_repeat(upstream, wires, order, module_store_url):
    upstream.results["charge"] = UNKNOWN
    doubt = (await wires[0].call("charge", order)).result
    await ops("resolve", meta(doubt, "operation"), "--happened", "Paid.", "--store", module_store_url)
    result = (await wires[1].call("charge", order)).result
    assert (words(result), meta(result, "repeat")) == ("Paid.", True)
    assert len(upstream.calls("charge")) == 1


async def test_a_pending_reply_is_passed_on_and_not_stored(upstream, wires, order):
    upstream.results["safe_charge"] = said("Not yet.", isError=True, _meta={"nonstick/error": "pending"})
    assert reason((await wires[0].call("safe_charge", order)).result) == "pending"
    upstream.results["safe_charge"] = said("Receipt.")
    assert (await wires[1].call("safe_charge", order)).text == "Receipt."
    first, second = [meta(each.params, "idempotencyKey") for each in upstream.calls("safe_charge")]
    assert first and first == second


async def test_a_doubt_is_listed_and_not_sent_again_to_a_tool_that_may_repeat(upstream, wires, order, module_store_url):
    upstream.results["charge"] = UNKNOWN
    results = [(await wire.call("charge", order)).result for wire in wires]
    assert len(upstream.calls("charge")) == 1
    assert [(reason(each), meta(each, "retry")) for each in results] == [("outcome_unknown", None)] * 2
    in_doubt = [each["id"] for each in await ops("list", "--json", "--store", module_store_url)]
    assert meta(results[0], "operation") in in_doubt


@pytest.mark.parametrize("leaves", [False, True], ids=["waiting", "gone"])
async def test_an_upstream_that_defers_for_ever_is_polled_a_bounded_number_of_times(
    upstream, wires, order, module_store_url, leaves
):
    def polls():
        return len(upstream.calls("charge"))

    upstream.results["charge"] = {"resultType": "input_required", "requestState": "later"}
    call = asyncio.create_task(wires[0].call("charge", order))
    await eventually(lambda: polls() > 1)
    if leaves:
        call.cancel()
        call = asyncio.create_task(no_longer_running(module_store_url))
    await eventually(lambda: call.done() or polls() > IDLE_ROUNDS + 1)
    assert polls() <= IDLE_ROUNDS + 1
    ending = await call
    assert leaves or "error" in ending.messages[-1] or is_error(ending.result)


async def no_longer_running(store):
    while await listed(store, "running"):
        await asyncio.sleep(1)
