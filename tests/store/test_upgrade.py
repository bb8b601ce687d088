"""All that the real release 0.1.0 leaves in a store carries over, and its replicas are shut out from then on."""

import asyncio
import json
import re
import sqlite3
from collections import Counter, defaultdict
from contextlib import ExitStack
from types import SimpleNamespace

import msgspec
import pytest

from nonstick._operations import events, layout, machine
from nonstick._operations.record import TaskRecord
from nonstick._store.rows import HistoryEntry
from tests.gateway.cluster import Recorder
from tests.harness.processes import eventually
from tests.harness.programs import ROOT
from tests.harness.replicas import agreed, operation, ops, polled, reason, text
from tests.harness.stores import everything_in, query
from tests.harness.wire import TASKS, YES, Wire

from .released.handover import UPSTREAM_TOOLS, Site, hand_over, keyed
from .released.source import extract

pytestmark = pytest.mark.processes

ALL_ONCE = {"reserve": 1, "charge": 1, "ship": 1}
COLUMNS = "id, kind, server, tool, owner, caller, status, lapsed_status, holder, start, length, queued"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    extract(folder := tmp_path_factory.mktemp("release"), "src")
    return folder


@pytest.fixture(scope="module")
def site(module_store_url, release, tmp_path_factory, request):
    """The old processes live on beside the new ones. `shut_out` is what they did while they were alone."""

    def sql(statement):
        return query(module_store_url, request, statement)

    with ExitStack() as stack:
        upstream = stack.enter_context(Recorder(*UPSTREAM_TOOLS))
        site = Site(tmp_path_factory.mktemp("site"), module_store_url, release, upstream)
        old = [stack.push(process) for process in (site.server(old=True), site.gateway(old=True))]
        site.held, site.polls, site.replies = asyncio.run(hand_over(site, *(each.__enter__() for each in old)))
        site.sql = sql
        site.formats = sql("SELECT version FROM nonstick_format ORDER BY version")
        site.rows = sql(f"SELECT {COLUMNS}, wake, expires, task FROM nonstick_operations")
        site.entries = sql("SELECT operation, position, at, type, facts, value, tag FROM nonstick_history")

        before = everything_in(module_store_url, request), site.ledger(), len(upstream.calls("tools/call"))
        site.gate.touch()
        fresh = stack.enter_context(site.server(old=True))
        replies = asyncio.run(_try_old_replicas(site, old[0], fresh, old[1]))
        after = everything_in(module_store_url, request), site.ledger(), len(upstream.calls("tools/call"))
        site.shut_out = SimpleNamespace(before=before, after=after, replies=replies, fresh=fresh)

        new = [stack.push(process) for process in (site.server(old=False), site.gateway(old=False))]
        server, gateway = (each.__enter__() for each in new)
        site.alice, site.bob, site.up = Wire(server.url, "alice"), Wire(server.url, "bob"), Wire(gateway.url, "alice")
        site.tasks, site.bobs_tasks = Wire(server.url, "alice", TASKS), Wire(server.url, "bob", TASKS)
        yield site


async def _try_old_replicas(site, connected, fresh, gateway):
    calls = [Wire(gateway.url, "alice").call("up_send", **keyed("too late"))]
    for server in (connected, fresh):
        wire, tasks = Wire(server.url, "alice"), Wire(server.url, "alice", TASKS)
        calls += [
            wire.call("create"),
            wire.call("add", {"basket": site.held["handles"]["basket"], "cents": 99}),
            wire.call("buy", {"order": "too late"}),
            wire.call("buy", {"order": "done"}),
            wire.call("buy", {"order": "asked buy", "ask": True}, **site.held["asked buy"].answered(YES)),
            tasks.call("buy_later", {"order": "too late"}),
            tasks.request("tasks/cancel", taskId=site.polls["waiting task"]["taskId"]),
        ]
    return await asyncio.gather(*calls)


def test_old_replicas_fail_as_in_an_outage_whether_connected_or_started_afresh(site):
    assert site.formats == [(1,), (4,)]
    for reply in site.shut_out.replies:
        assert reply.error["data"] == {"nonstick/error": "store_unavailable", "retryable": True}
    assert "upgrade Nonstick" in site.shut_out.fresh.log()


def test_old_replicas_write_nothing_and_begin_no_effect(site):
    assert site.shut_out.after == site.shut_out.before
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    if site.store.startswith("sqlite"):
        tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
    names = {name.removeprefix("nonstick_") for (name,) in site.sql(tables)}
    assert names == {"audit", "format", "values", "operations", "history", "notifications"}


def _history(site, id):
    """Its events with their times, and its entries' tags."""
    history, tags = [], []
    for _, position, at, type, facts, value, tag in sorted(each for each in site.entries if each[0] == id):
        entry = HistoryEntry(id, position, at, type, facts.encode(), None if value is None else value.encode())
        history.append((events.event_of(entry), at))
        tags.append(tag)
    return history, tags


def test_the_rows_are_those_that_the_engine_would_have_written(site):
    now = max(entry[2] for entry in site.entries)
    assert site.rows
    for *columns, wake, expires, task in site.rows:
        row = dict(zip(COLUMNS.split(", "), columns, strict=True))
        history, tags = _history(site, row["id"])
        record = machine.advance(None, history, 0)
        write = layout.operation_write(row["id"], None, record, [event for event, _ in history], now, version=1)
        assert row == {name: getattr(write, name) for name in row}, history
        assert (task and msgspec.json.decode(task, type=TaskRecord)) == record.task, history
        if row["server"]:  # a tag is made from it, and format 1 did not say whose an ended task was
            assert tags == [entry.tag for entry in write.entries], history
        # The engine counts from `now`, which is earlier than the upgrade's own by as long as a test may wait.
        assert wake == (None if write.wake is None else pytest.approx(now + write.wake, abs=120)), history
        assert expires == (None if write.ttl is None else pytest.approx(now + write.ttl, abs=120)), history


def test_each_operation_has_the_status_that_fits_it(site):
    found = defaultdict(list)
    for _, _, _, tool, _, _, status, *_ in site.rows:
        found[status].append(tool)
    assert Counter(found["running"]) == {"buy_later": 1, "buy_plain_later": 1}
    assert Counter(found["in_doubt"]) == {"buy": 4, "whole": 1, "buy_later": 2, "up/cut": 1}
    assert Counter(found["stalled"]) == {"buy": 2, "buy_later": 3}
    # Format 1 does not tell a call that failed from one that asked, if it had no `once` or had edited a handle.
    asked, failed = ["ask_twice", "buy", "buy_later", "buy_plain", "up/ask"], ["buy_plain", "checkout"]
    assert sorted(found["waiting"]) == sorted(asked + failed)
    assert sorted(found["done"]) == ["buy", "buy_later", "buy_plain", "buy_plain_later", "up/fail", "up/send", "whole"]
    # A task that ended in an error had been let go by its operation, so it becomes one that has no tool.
    assert sorted(found["failed"]) == ["", "", "whole"]


async def test_handles_keep_their_values_and_owners_and_the_stored_key_opens_a_sealed_one(site):
    handles = site.held["handles"]
    assert (await site.alice.call("read", handles)).text == "[10, 20] 7"
    assert "No such" in (await site.bob.call("read", handles)).text
    assert (await site.alice.call("add", {"basket": handles["basket"], "cents": 30})).text == "[10, 20, 30]"


async def test_an_edit_of_a_failed_attempt_counts_once(site):
    reply = await site.alice.call("checkout", site.held["declined basket"] | {"order": "declined basket"})
    assert reply.text == "[10, 1]"


async def test_results_are_given_again(site):
    assert (await site.alice.call("buy", {"order": "done"})).result["content"] == site.held["done"]["content"]
    assert (await site.alice.call("whole", {"order": "whole"}, **keyed("whole"))).text == "charge whole"
    assert reason((await site.alice.call("buy", {"order": "done", "ask": True})).result) == "idempotency_key_conflict"
    assert (site.effects("done"), site.effects("whole")) == (ALL_ONCE, {"charge": 1})


@pytest.mark.parametrize("arguments", [{"order": "declined"}, {"order": "declined after yes", "ask": True}])
async def test_a_refused_step_runs_again_under_a_new_key_and_the_finished_one_stands(site, arguments):
    order = arguments["order"]
    assert (await agreed(site.alice, "buy", arguments)).text == f"charge {order}"
    assert site.effects(order) == ALL_ONCE | {"charge": 2}
    assert len(set(site.keys(order))) == 2


async def test_a_refused_body_runs_again(site):
    reply = await site.alice.call("whole", {"order": "declined whole"}, **keyed("declined whole"))
    assert reply.text == "charge declined whole"


@pytest.mark.parametrize("order", ["lost", "slow"])
async def test_a_doubt_stays_one_until_it_is_resolved(site, order):
    result = (await site.alice.call("buy", {"order": order})).result
    assert reason(result) == "outcome_unknown"
    assert operation(result) in [each["id"] for each in await ops("list", "--json", "--store", site.store)]
    assert site.keys(order)[0] in json.dumps(await ops("show", operation(result), "--json", "--store", site.store))
    await ops("resolve", operation(result), "--happened", "found", "--store", site.store)
    assert (await site.alice.call("buy", {"order": order})).text == "found"
    assert site.effects(order) == ALL_ONCE


async def test_a_body_in_doubt_is_not_run_again(site):
    result = (await site.alice.call("whole", {"order": "lost whole"}, **keyed("lost whole"))).result
    assert (reason(result), operation(result)) == ("outcome_unknown", operation(site.held["lost whole"]))
    assert site.effects("lost whole") == {"charge": 1}


async def test_a_step_in_doubt_keeps_its_key(site):
    await ops("resolve", operation(site.held["lost for good"]), "--did-not-happen", "--store", site.store)
    for order, retry in (("lost for good", {}), ("lost safely", {"retry": True})):
        assert (await site.alice.call("buy", {"order": order} | retry)).text == f"charge {order}"
        assert site.effects(order) == ALL_ONCE | {"charge": 2}
        assert len(set(site.keys(order))) == 1


@pytest.mark.parametrize("name", ["buy", "buy_plain"])
async def test_a_request_state_in_a_clients_hands_goes_on(site, name):
    order = f"asked {name}"
    for _ in range(2):
        reply = await site.alice.call(name, {"order": order, "ask": True}, **site.held[order].answered(YES))
        assert reply.text == f"charge {order}"
    assert site.effects(order) == ALL_ONCE


async def test_a_request_state_keeps_its_earlier_answers_and_its_caller(site):
    answer = site.held["twice"].answered(YES)
    assert (await site.bob.call("ask_twice", {"order": "twice"}, **answer)).error["code"] == -32602
    assert (await site.alice.call("ask_twice", {"order": "twice"}, **answer)).text == "charge twice"


@pytest.mark.parametrize("kind", ["done", "done plain", "declined", "lost", "refused"])
async def test_a_task_that_has_ended_is_shown_as_it_was(site, kind):
    before = site.polls[f"{kind} task"]
    assert (await site.tasks.request("tasks/get", taskId=before["taskId"])).result == before
    assert (await site.bobs_tasks.request("tasks/get", taskId=before["taskId"])).error["code"] == -32602


async def test_a_cancelled_task_also_names_the_steps_that_stand(site):
    before = site.polls["cancelled task"]
    after = (await site.tasks.request("tasks/get", taskId=before["taskId"])).result
    assert "'reserve'" in after.pop("statusMessage")
    assert after == before


async def test_a_repeat_gets_the_finished_task(site):
    assert (await site.tasks.call("buy_later", {"order": "done task"})).result["taskId"] == site.polls["done task"][
        "taskId"
    ]
    assert site.effects("done task") == ALL_ONCE


async def test_a_waiting_task_takes_its_answer(site):
    before = site.polls["waiting task"]
    assert (await site.tasks.request("tasks/get", taskId=before["taskId"])).result == before
    responses = dict.fromkeys(before["inputRequests"], YES)
    await site.tasks.request("tasks/update", taskId=before["taskId"], inputResponses=responses)
    assert text(await polled(site.tasks, before["taskId"])) == "charge waiting task"
    assert site.effects("waiting task") == ALL_ONCE


@pytest.mark.parametrize("order", ["slow safe task", "slow plain task"])
async def test_a_running_task_is_taken_over_unasked_and_its_step_keeps_its_key(site, order):
    await eventually(lambda: site.effects(order)["ship"])
    assert text(await polled(site.tasks, site.polls[order]["taskId"])) == f"charge {order}"
    assert site.effects(order) == ALL_ONCE | {"charge": 2}
    assert len(set(site.keys(order))) == 1


async def test_a_running_task_whose_step_is_not_safe_to_repeat_ends_in_doubt(site):
    assert reason((await polled(site.tasks, site.polls["slow task"]["taskId"]))["result"]) == "outcome_unknown"
    assert site.effects("slow task") == {"reserve": 1, "charge": 1}


@pytest.mark.parametrize("name", ["send", "fail"])
async def test_the_gateway_gives_its_results_again(site, name):
    before, after = site.replies[name].result, (await site.up.call(f"up_{name}", **keyed("k"))).result
    assert (after["content"], after.get("isError")) == (before["content"], before.get("isError"))
    assert len(site.upstream.calls(name)) == 1


async def test_the_gateways_doubt_stays_one_until_it_is_resolved(site):
    result = (await site.up.call("up_cut", **keyed("k"))).result
    assert (reason(result), operation(result)) == ("outcome_unknown", operation(site.replies["cut"].result))
    await ops("resolve", operation(result), "--happened", "Sent.", "--store", site.store)
    assert (await site.up.call("up_cut", **keyed("k"))).text == "Sent."
    assert len(site.upstream.calls("cut")) == 1


async def test_an_upstreams_open_question_is_answered_through_the_new_gateway(site):
    for _ in range(2):
        reply = await site.up.call("up_ask", **site.replies["ask"].answered(YES), **keyed("k"))
        assert reply.text == "upstream's accept"
    assert len(site.upstream.calls("ask")) == 2


def test_the_queries_in_the_docs_find_rows(site):
    [block] = re.findall(r"^```sql\n(.*?)^```", (ROOT / "docs" / "stores.md").read_text("utf-8"), re.M | re.S)
    if site.store.startswith("sqlite") and sqlite3.sqlite_version_info < (3, 38):
        pytest.skip("the queries need SQLite 3.38")
    for statement in block.split("\n\n"):
        assert site.sql(statement), statement
