"""Operations that wait, and an order that loses its replica."""

import asyncio
import random
import statistics
import time

import uvloop

from nonstick import Server
from tests.harness.processes import eventually

from ._load import BenchError, cpu_seconds, resident_bytes
from ._shop import Shop, buy
from ._stores import PostgreSQL, SQLite

# For each second of the rounds. By default that makes 10,000 operations, and a minute, which holds one sweep.
_OPERATIONS = 1000
_IDLE_SECONDS = 6
_SIGNALS = 50
_LONGEST_PAUSE = 0.5
_SETTLING = 2
_SERVED, _FRESH = "served the calls", "fresh"


def run(bench):
    scale, idle, timed = bench.rounds * bench.seconds, [], []
    operations = _OPERATIONS * scale
    for store in (SQLite(bench), PostgreSQL(bench, counted=True)):
        loads, delays, others = uvloop.run(_wait(bench, store, operations, _IDLE_SECONDS * scale))
        recovery = uvloop.run(_recover(bench, store))
        idle += [[f"{store.name}, {name}", *loads[name, False], *loads[name, True]] for name in (_SERVED, _FRESH)]
        timed.append([store.name, statistics.median(delays), max(delays), others, recovery])
        _targets(bench.report, store, f"{operations:,} waits", loads)
        bench.report.target(f"Signal to the next step, worst, {store.name}", max(delays), " ms", under=1000)
        bench.report.target(f"Other operations that woke, {store.name}", others, "", at_most=0)
        bench.report.target(f"SIGKILL in a charge to shipped, {store.name}", recovery, " s", under=15)
    figures = ("queries/s", "CPU ms/s", "MB")
    columns = [f"{waiting}: {each}" for waiting in ("None waiting", f"{operations:,} waiting") for each in figures]
    bench.report.table(["An idle replica", *columns], idle)
    columns = ["Signal to the next step, p50 ms", f"worst of {_SIGNALS}, ms", "Others woken", "SIGKILL to shipped, s"]
    bench.report.table(["Store", *columns], timed)


def _targets(report, store, waits, loads):
    pairs = [(loads[name, False], loads[name, True]) for name in (_SERVED, _FRESH)]
    queries = max(100 * waiting[0] / none[0] for none, waiting in pairs)
    memory = max(100 * waiting[2] / none[2] for none, waiting in pairs)
    report.target(f"Idle queries with {waits}, against none, {store.name}", queries, "%", at_most=110)
    report.target(f"Resident memory with {waits}, against none, {store.name}", memory, "%", at_most=110)


async def _wait(bench, store, operations, seconds):
    """Two stores get the same calls, which in one of them finish and in the other wait."""
    shops, replicas = {waits: Shop(bench, store) for waits in (False, True)}, {}
    for waits, shop in shops.items():
        for name in (_SERVED, _FRESH):
            url = store.own_user(shop.url)
            replicas[name, waits] = shop.replica(url, BENCH_WAIT=0.01), url
            if name == _SERVED:
                await shop.fill(replicas[name, waits][0], operations, waits=waits)
    await asyncio.sleep(_SETTLING)
    loads = await asyncio.gather(*(_idle(store, *each, seconds) for each in replicas.values()))
    for key, (replica, _) in replicas.items():
        if key != (_SERVED, True):  # a second replica would see some signals sooner
            replica.kill()
    delays, others = await _signal(shops[True], operations)
    replicas[_SERVED, True][0].kill()
    return dict(zip(replicas, loads, strict=True)), delays, others


async def _idle(store, replica, url, seconds):
    """Queries a second, milliseconds of processor time a second, and resident MB."""
    queries, cpu, began = store.queries(replica, url), cpu_seconds(replica), time.monotonic()
    await asyncio.sleep(seconds)
    cpu, elapsed = cpu_seconds(replica) - cpu, time.monotonic() - began
    if not (queries := store.queries(replica, url) - queries):
        raise BenchError(f"no query to {store.name} was counted")
    return queries / elapsed, 1000 * cpu / elapsed, resident_bytes(replica) / 1e6


async def _signal(shop, operations):
    """Milliseconds from each `server.signal` to its order's next step, and how many other handlers have run."""
    server, chance, since = Server("bench", store=shop.url), random.Random(0), shop.position()
    orders, delays = [str(each) for each in chance.sample(range(operations), _SIGNALS)], []
    for order in orders:
        await asyncio.sleep(chance.uniform(0, _LONGEST_PAUSE))  # or signals would keep step with the worker's polling
        began = time.monotonic()
        await server.signal(f"packed:{order}")
        delays.append(1000 * (await _time_of(shop, "shipped", order, since) - began))
    await shop.reach(done=_SIGNALS, waiting=operations - _SIGNALS)
    return delays, len({order for order, _ in shop.noted("entered", since)}.difference(orders))


async def _recover(bench, store):
    """Seconds from a SIGKILL in a charge until a replica that gets no request has shipped the order."""
    shop = Shop(bench, store)
    killed, other = shop.replica(BENCH_HANG="yes"), shop.replica()
    buying = asyncio.create_task(buy(killed, "0", waits=False))
    await _time_of(shop, "charged", "0")
    began = time.monotonic()
    killed.kill()
    await asyncio.gather(buying, return_exceptions=True)
    shipped = await _time_of(shop, "shipped", "0")
    await shop.reach(done=1)
    other.kill()
    if len(shop.noted("charged")) != 1:
        raise BenchError("the order was charged more than once")
    return shipped - began


async def _time_of(shop, what, order, since=0):
    try:
        return await eventually(lambda: dict(shop.noted(what, since)).get(order))
    except AssertionError:
        raise BenchError(f"order {order} was never {what}") from None
