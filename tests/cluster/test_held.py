"""Objects that one replica holds, called from another over the relay."""

import asyncio
import gc
import math
import sys
import weakref
from contextlib import asynccontextmanager

import pytest

from nonstick._cluster.held import HeldObjects, NotHeldError, TooManyHeldError
from nonstick._cluster.relay import OutcomeLostError, Relay
from tests.harness.processes import PATIENCE, eventually

from . import counters
from .counters import SHORT_LEASE, KeyErrors, Replica, serve


@asynccontextmanager
async def doomed_replica(store_url, method):
    """Another process, whose call has reached the counter. Leaving the block kills it."""
    command = [sys.executable, counters.__file__, store_url, method]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        assert await asyncio.wait_for(process.stdout.readline(), PATIENCE)
        yield
    finally:
        process.kill()
        await process.wait()


async def test_first_calls_that_race_make_one_object(start):
    a, b = Replica(start()), Replica(start())
    results = await asyncio.gather(*(each.call(create=True) for each in (a, b, a, b)))
    assert len(a.made + b.made) == len(a.held) + len(b.held) == 1
    assert max(each["calls"] for each in results) == (a.made + b.made)[0].calls == 4


async def test_a_relayed_call_has_its_caller_notifications_and_errors(start):
    holder, other, heard = Replica(start()), Replica(start()), []

    async def send(message):
        heard.append(message["params"])

    assert await holder.held.claim("counter/1", holder.make)
    assert not await other.held.claim("counter/1", other.make)
    assert await other.call(send=send, n=7) == {"calls": 1, "argument": {"n": 7}, "caller": ["home", "alice"]}
    assert heard == [{"progress": 1}]
    with pytest.raises(KeyError, match="expected"):
        await other.call("fail")
    with pytest.raises(OutcomeLostError):
        await other.call("crash")
    assert (holder.made[0].calls, other.made) == (3, [])


async def test_cancelling_a_relayed_call_cancels_it_on_the_holder(start):
    holder, other = Replica(start()), Replica(start())
    await holder.held.claim("counter/1", holder.make)
    call = asyncio.create_task(other.call("hang"))
    await eventually(lambda: holder.made[0].calls)
    call.cancel()
    await eventually(lambda: holder.made[0].cancelled)


async def test_a_call_whose_sender_has_died_is_cancelled(start, store_url):
    holder = Replica(start(lease=SHORT_LEASE))
    await holder.held.claim("counter/1", holder.make)
    async with doomed_replica(store_url, "hang"):
        assert not holder.made[0].cancelled
    await eventually(lambda: holder.made[0].cancelled)


async def test_when_the_holder_dies_a_begun_call_is_not_repeated_and_the_object_is_lost(start, store_url):
    other, heard = Replica(start(lease=SHORT_LEASE)), asyncio.Queue()
    async with doomed_replica(store_url, "count"):
        begun = asyncio.create_task(other.call("hang", create=True, send=heard.put))
        await asyncio.wait_for(heard.get(), PATIENCE)
    with pytest.raises(NotHeldError):
        await other.call()
    with pytest.raises(OutcomeLostError):
        await begun
    assert not other.made
    assert (await other.call(create=True))["calls"] == 1


async def test_a_holder_that_shuts_down_frees_its_keys_and_closes_each_object_once(start):
    holder, other = Replica(start(lease=600)), Replica(start(lease=600))
    for key in ("counter/1", "counter/2"):
        await holder.call(key=key, create=True)
    await holder.held.release("counter/2")
    await holder.runtime.close()
    await holder.held.aclose()
    assert [each.closes for each in holder.made] == [1, 1]
    assert await other.held.claim("counter/1", other.make)


async def test_the_limit_holds_across_replicas_until_an_idle_object_is_released(start):
    a, b = (Replica(start(), idle_timeout=0.05, limit=1) for _ in range(2))
    await a.call(create=True)
    with pytest.raises(TooManyHeldError):
        await b.call(key="counter/2", create=True)
    a.made[0].idle = math.inf
    await eventually(lambda: a.made[0].closes)

    async def freed():
        return await a.runtime.store.get("counter/1") is None

    await eventually(freed)
    assert (await b.call(key="counter/2", create=True))["calls"] == 1
    assert (a.made[0].closes, len(a.held)) == (1, 0)


async def test_a_holder_whose_key_was_taken_closes_its_object_and_relays(start):
    a, b = Replica(start()), Replica(start())
    await a.call(create=True)
    await b.runtime.store.delete("counter/1")  # as when its lease lapses
    await b.call(create=True)
    assert (await a.call(create=True))["calls"] == 2
    await eventually(lambda: a.made[0].closes)
    assert (len(a.made), a.made[0].calls, b.made[0].calls) == (1, 1, 2)


async def test_closed_objects_are_not_kept_by_the_relay(start):
    runtime = start()
    relay = Relay(runtime)
    former, current = (HeldObjects(runtime, relay, kind, serve, KeyErrors(), idle_timeout=1) for kind in ("a", "b"))
    await former.aclose()
    kept = [weakref.ref(former), weakref.ref(current)]
    del former, current
    gc.collect()
    assert [each() is not None for each in kept] == [False, True]
