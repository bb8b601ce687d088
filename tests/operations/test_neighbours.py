"""No caller, task or tool takes the workers from the others, and no replica works on a store that others cannot see."""

import asyncio
import json
import shutil
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from nonstick import Limits
from nonstick._operations import due
from nonstick._operations.scheduling import Suspects
from tests.harness.processes import eventually, serve
from tests.harness.replicas import hosted, new_server, polled, reason, text
from tests.harness.stores import query
from tests.harness.wire import TASKS, Wire

BACKLOG = 80  # more than a worker's first page


class Site:
    def __init__(self, folder, store):
        self.folder, self.store = folder, store
        (folder / "ledger").touch()

    def replica(self, newer="", **limits):
        env = {"NONSTICK_STORE": self.store, "FOLDER": self.folder, "LIMITS": json.dumps(limits), "NEWER": newer}
        return serve(Path(__file__).with_name("crowd.py"), env=env)

    def names(self, what="began"):
        lines = (self.folder / "ledger").read_text().splitlines()
        return [name for name, each in map(json.loads, lines) if each == what]

    def open(self, gate):
        (self.folder / gate).touch()


@pytest.fixture
def site(tmp_path, store_url, processes):
    return Site(tmp_path, store_url)


def user(replica, name):
    return Wire(replica.url, name, TASKS)


async def start(wire, tool, name, **arguments):
    return (await wire.call(tool, {"name": name} | arguments)).result["taskId"]


async def flood(wire, tool, count, **arguments):
    return await asyncio.gather(*(start(wire, tool, f"{tool} {n}", **arguments) for n in range(count)))


async def test_a_lone_caller_may_fill_the_queue_and_the_workers_and_others_still_get_in(site):
    with site.replica(queued_tasks=BACKLOG, running_tasks=8) as replica:
        alice, bob, carol = (user(replica, name) for name in ("alice", "bob", "carol"))
        await flood(alice, "work", BACKLOG, gate="never")
        await eventually(lambda: len(site.names()) == 8)
        refused = (await alice.call("work", {"name": "one more"})).error
        assert refused["data"]["nonstick/error"] == "queue_full"
        assert text(await polled(bob, await start(bob, "work", "bob's"))) == "bob's"
        assert "80" in refused["message"] and "Limits(queued_tasks=)" in refused["message"]
        assert len(site.names()) == 9

        burst = await asyncio.gather(*(bob.call("work", {"name": "more", "gate": "never"}) for _ in range(30)))
        assert sum("result" in reply.messages[-1] for reply in burst) == 10  # of 20 in reserve
        assert text(await polled(carol, await start(carol, "work", "carol's"))) == "carol's"


async def test_callers_take_turns_at_a_single_worker(site):
    with site.replica(running_tasks=1) as replica:
        alice, bob = user(replica, "alice"), user(replica, "bob")
        await flood(alice, "work", 10, gate="gate")
        ids = await flood(bob, "bystander", 2, how="retry")
        site.open("poison")
        site.open("gate")
        await polled(bob, ids[0]), await polled(bob, ids[1])
        assert sum(name.startswith("bystander") for name in site.names()[:5]) == 2


async def test_calls_without_their_client_share_the_workers_too(site):
    with site.replica(running_tasks=4, wait=0.01) as replica:
        alice, bob = Wire(replica.url, "alice"), Wire(replica.url, "bob")
        await asyncio.gather(*(alice.call("later", {"name": f"a{n}", "gate": "never"}) for n in range(BACKLOG)))
        await eventually(lambda: len(site.names()) == 4)
        assert reason((await bob.call("later", {"name": "bob's"})).result) == "pending"
        await eventually(lambda: "bob's" in site.names())
        assert len(site.names()) == 5


async def test_tasks_of_a_tool_that_a_replica_lacks_block_nothing_and_run_where_it_is(site):
    with site.replica(newer="yes", running_tasks=1) as newer:
        await start(user(newer, "alice"), "work", "takes the only worker", gate="never")
        await eventually(site.names)
        ids = await flood(user(newer, "alice"), "newer", BACKLOG)
    with site.replica() as older:
        alice = user(older, "alice")
        assert text(await polled(alice, await start(alice, "work", "known"))) == "known"
        with site.replica(newer="yes"):
            assert [text(await polled(alice, id)) for id in ids] == [f"newer {n}" for n in range(BACKLOG)]


async def test_a_task_is_failed_for_its_missing_tool_only_when_no_replica_runs_that(store_url, monkeypatch):
    newer, older = (new_server("rolling", store_url, limits=Limits(running_tasks=1)) for _ in range(2))
    began, gate = asyncio.Event(), asyncio.Event()

    @newer.tool(task=True, read_only=True)
    async def slow(name: str) -> str:
        began.set()
        await gate.wait()
        return name

    @older.tool(task=True)
    async def known(name: str) -> str:
        return name

    async with hosted(older) as url:
        alice = Wire(url, "alice", TASKS)
        async with hosted(newer) as other:
            first = await start(Wire(other, "alice", TASKS), "slow", "first")
            await began.wait()
            queued = await start(Wire(other, "alice", TASKS), "slow", "queued")
            monkeypatch.setattr(due, "_LEFT_TO_OTHERS", 0.01)
            for name in "abc":  # by now the older replica has looked at the queued one
                await polled(alice, await start(alice, "known", name))
            assert (await alice.request("tasks/get", taskId=queued)).result["status"] == "working"
        gate.set()
        assert {(await polled(alice, id))["status"] for id in (first, queued)} == {"failed"}


@pytest.mark.slow
async def test_a_task_that_kills_its_worker_fails_alone(site, request):
    death = "exit" if site.store.startswith("sqlite") else "segfault"
    hows = {f"{how} {n}": how for how, count in [("retry", 16), ("check", 4), ("unsafe", 1)] for n in range(count)}
    with ExitStack() as stack:
        replica = stack.enter_context(site.replica(lease=1))
        alice = user(replica, "alice")
        poison = await start(alice, "poison", death)
        ids = {name: await start(alice, "bystander", name, how=how) for name, how in hows.items()}
        await eventually(lambda: len(site.names()) == len(ids) + 1)
        site.open("poison")

        def supervised_to_the_end():
            nonlocal replica
            if replica.popen.poll() is not None:
                replica = stack.enter_context(site.replica(lease=1))
            return not query(site.store, request, "SELECT id FROM nonstick_operations WHERE queued")

        await eventually(supervised_to_the_end, 180)
        alice = user(replica, "alice")
        failed, doubted = await polled(alice, poison), await polled(alice, ids.pop("unsafe 0"))
        assert [name for name, id in ids.items() if (await polled(alice, id))["status"] != "completed"] == []
        assert [text(await polled(alice, id)) for id in ids.values()] == list(ids)
    assert failed["status"] == "failed" and "Limits(task_attempts=)" in failed["error"]["message"]
    assert site.names().count(death) == 5
    assert doubted["result"]["_meta"]["nonstick/error"] == "outcome_unknown" and site.names().count("unsafe 0") == 1
    assert [site.names("charged").count(f"check {n}") for n in range(4)] == [1] * 4


async def bought(wire, name):
    return "result" in (await wire.call("buy", {"name": name})).messages[-1]


def delete(*suffixes):
    def damage(path):
        for suffix in suffixes:
            Path(f"{path}{suffix}").unlink()

    return damage


def replace_all(path):
    shutil.copytree(path.parent, copy := path.parent.with_name("copy"))
    for each in copy.iterdir():
        each.replace(path.parent / each.name)


DAMAGE = {
    "file": delete(""),
    "wal": delete("-wal"),
    "shm": delete("-shm"),
    "wal and shm": delete("-wal", "-shm"),
    "folder": lambda path: shutil.rmtree(path.parent),
    "renamed": lambda path: path.rename(path.with_name("old.db")),
    "folder renamed": lambda path: path.parent.rename(path.parent.with_name("old")),
    "replaced": replace_all,
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_replica_that_has_lost_its_sqlite_file_begins_no_effect(tmp_path, processes, damage):
    path = tmp_path / "store" / "crowd.db"
    site = Site(tmp_path, f"sqlite:///{path}")
    with site.replica(lease=600) as first:
        alice = Wire(first.url, "alice")
        assert (await alice.call("buy", {"name": "earlier"})).text == "earlier"
        under_way = asyncio.ensure_future(alice.call("buy", {"name": "under way", "gate": "gate"}))
        await eventually(lambda: "under way" in site.names())
        DAMAGE[damage](path)
        site.open("gate")
        with site.replica() as second:
            again = Wire(second.url, "alice")
            await eventually(lambda: bought(again, "new"))  # it waits for the first to let go of a lost log
            refused = await alice.call("buy", {"name": "new"})
            cut_short = (await under_way).result["_meta"]
            assert cut_short["nonstick/error"] == "outcome_unknown" and "nonstick/retry" not in cut_short
            assert site.names("charged") == ["earlier", "new"]
            if "wal" in damage or "shm" in damage:  # the first has saved what was only in its log
                assert (await again.call("buy", {"name": "earlier"})).result["_meta"]["nonstick/repeat"]
        assert refused.status == 503 and "deleted, renamed or replaced" in refused.error["message"]
        assert f"{path}" in first.log() and "put the file back" in first.log()
        assert (await alice.call("add", {"a": 1, "b": 2})).text == "3"
        for probe, status in [("/readyz", 503), ("/healthz", 200)]:
            assert (await Wire(first.url.replace("/mcp", probe)).send(None, method="GET")).status == status


async def test_replicas_share_a_postgresql_schema_that_was_dropped_and_made_again(tmp_path, postgres):
    site = Site(tmp_path, postgres.database())
    with site.replica() as first:
        alice = Wire(first.url, "alice")
        under_way = asyncio.ensure_future(alice.call("buy", {"name": "under way", "gate": "gate"}))
        await eventually(site.names)
        for statement in ("DROP SCHEMA public CASCADE", "CREATE SCHEMA public"):
            postgres.execute(statement, site.store)
        assert (await alice.call("buy", {"name": "new"})).status == 503
        with site.replica() as second:
            for name in ("under way", "new"):
                assert (await Wire(second.url, "alice").call("buy", {"name": name})).text == name
            site.open("gate")
            await under_way
            await eventually(lambda: bought(alice, "new"))
    assert site.names("charged") == ["under way", "new"]


def test_a_long_task_holds_up_the_last_try_of_a_step_only_for_a_while():
    long_task = SimpleNamespace(lapses=1, active_task=None, begun={})
    last_try = SimpleNamespace(lapses=1, active_task=None, begun={"charge#1": SimpleNamespace(most_tries=2, tries=1)})
    suspects = Suspects(attempts=5, patience=30)
    assert suspects.admit("long", long_task, now=0)
    assert not suspects.admit("charge", last_try, now=29)
    assert suspects.admit("charge", last_try, now=30)
    assert not suspects.admit("another", long_task, now=31)
