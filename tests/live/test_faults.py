"""Holders that die or freeze, a store that goes away, and several workers."""

import asyncio
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from nonstick._store.base import StoreError
from tests.harness.processes import PATIENCE, eventually, serve
from tests.harness.replicas import reason
from tests.harness.wire import Wire

from .counters import LEASE

LOST = "The Counter was lost"


class Counters:
    def __init__(self, stack, log):
        self._stack, self._log = stack, log
        log.touch()

    def replica(self, store, *flags):
        env = {"NONSTICK_STORE": store, "COUNTERS_LOG": self._log}
        app = Path(__file__).with_name("counters.py")
        process = self._stack.enter_context(serve(app, *flags, env=env, fresh=bool(flags)))
        return process, Wire(process.url)

    def noted(self):
        return self._log.read_text().split()


@pytest.fixture
def counters(tmp_path):
    with ExitStack() as stack:
        yield Counters(stack, tmp_path / "log")


async def start(wire):
    return {"counter": (await wire.call("start")).text}


async def test_when_the_holder_is_killed_callers_are_told_the_truth(counters, store_url):
    (holder, a), (other, b) = counters.replica(store_url), counters.replica(store_url)
    first, second = await start(a), await start(a)
    begun = asyncio.gather(b.call("hang", first), b.call("hang_once", second))
    await eventually(lambda: counters.noted() == ["began"] * 2)
    holder.kill()
    late = await b.call("add", first)
    assert LOST in late.text and reason(late.result) is None
    plain, once = await begun
    assert reason(plain.result) == reason(once.result) == "outcome_unknown"
    assert LOST in plain.text and "nonstick/operation" in once.result["_meta"]
    assert LOST in (await b.call("add", second)).text
    assert counters.noted() == ["began"] * 2
    assert "Traceback" not in other.log() and "context variables" not in other.log()


async def test_the_objects_of_a_dead_replica_do_not_use_up_their_owners_limit(counters, tmp_path):
    store = f"sqlite:///{tmp_path / 'store.db'}"
    (holder, a), (_, b) = counters.replica(store), counters.replica(store)
    first, _ = await start(a), await start(a)
    assert "live_objects" in (await b.call("start")).text
    holder.kill()

    async def has_room():
        return (await b.call("start")).text.startswith("counter_")

    await eventually(has_room)
    assert LOST in (await b.call("add", first)).text


async def test_what_was_reported_as_lost_stays_lost_when_a_frozen_holder_wakes(counters, postgres):
    store = postgres.database()
    (holder, a), (_, b) = counters.replica(store), counters.replica(store)
    asked, unasked = await start(a), await start(a)
    holder.signal(signal.SIGSTOP)
    assert LOST in (await b.call("add", asked)).text
    early = asyncio.ensure_future(a.call("add", asked))
    await asyncio.wait([early], timeout=0.2)  # so that it is the first thing that the holder finds
    holder.signal(signal.SIGCONT)
    assert LOST in (await early).text
    await eventually(lambda: counters.noted() == ["closed"])
    assert LOST in (await a.call("add", asked)).text
    assert (await b.call("add", unasked)).text == "1"


async def test_an_object_outlasts_an_outage_that_is_longer_than_a_lease(counters, postgres):
    store = postgres.database()
    (_, a), (_, b) = counters.replica(store), counters.replica(store)
    counter = await start(a)
    assert (await b.call("add", counter)).text == "1"
    with postgres.stopped():
        assert (await b.call("add", counter)).status == 503
        await asyncio.sleep(LEASE)  # the outage itself
        assert (await a.call("add", counter)).text == "2"

    async def reply():
        return (told := await b.call("add", counter)).status != 503 and told

    assert (await eventually(reply)).text == "3"
    assert counters.noted() == []


@pytest.mark.parametrize("module_store_url", ["postgresql"], indirect=True)
@pytest.mark.parametrize("limits", [{"lease": PATIENCE}])
async def test_a_relayed_call_outlasts_a_restart_of_the_store(lab, postgres, limits):
    kernel = await lab.kernel()
    lab.made[0].gate.clear()
    call = asyncio.create_task(lab.b.call("run", kernel))
    await eventually(lambda: lab.made[0].running)
    with postgres.stopped():
        lab.made[0].gate.set()
        await eventually(lambda: not lab.made[0].running)
        assert not (await asyncio.wait([call], timeout=0.5))[0]
    assert (await call).text == "1"


async def test_a_call_whose_handover_was_cut_is_refused_and_does_not_hang(lab):
    kernel = await lab.kernel()
    store = lab.servers[0]._lifecycle.current().runtime.store

    async def reply_is_lost(*writes, write=store.write):
        made = await write(*writes)
        if writes[0].key.startswith("inbox/"):
            store.write = write
            raise StoreError("the connection was cut")
        return made

    store.write = reply_is_lost
    assert (await lab.b.call("run", kernel)).error["data"]["retryable"]
    assert (await lab.b.call("run", kernel)).text == "1"


async def test_each_worker_is_a_replica(counters, tmp_path):
    process, wire = counters.replica(f"sqlite:///{tmp_path / 'store.db'}", "--workers", "2")
    counter, pids = await start(wire), set()

    async def both_have_served():
        pids.update(each.text for each in await asyncio.gather(*(wire.call("pid") for _ in range(10))))
        return len(pids) == 2

    await eventually(both_have_served)
    replies = await asyncio.gather(*(wire.call("add", counter) for _ in range(30)))
    assert sorted(int(each.text) for each in replies) == list(range(1, 31))
    process.signal(signal.SIGTERM)
    await asyncio.to_thread(process.popen.wait, PATIENCE)
    assert counters.noted() == ["closed"]


def test_a_server_without_live_handles_imports_none_of_this(tmp_path):
    program = """
import asyncio, sys
from pydantic import BaseModel
from nonstick import Client, Context, Server
server = Server("plain")
@server.handle(ttl=1)
class Draft(BaseModel): ...
@server.tool
async def start(ctx: Context) -> str:
    return (await ctx.create(Draft())).id
async def main():
    async with Client(server) as client:
        await client.call("start")
asyncio.run(main())
print([name for name in sys.modules if name.startswith(("nonstick._handles.live", "nonstick._cluster.relay"))])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, cwd=tmp_path) == "[]\n"
