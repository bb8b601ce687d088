"""Subscriptions across two replicas."""

import asyncio
import random
import resource
import statistics
import time
from contextlib import AsyncExitStack, aclosing

import aiohttp
import uvloop

from tests.harness.processes import PATIENCE
from tests.harness.wire import Wire, messages

from ._load import BenchError, resident_bytes
from ._stores import PostgreSQL, SQLite, replica

_STREAMS = 5000
_AT_ONCE = 100
_CHANGES_A_SECOND = 40
_LONGEST_PAUSE = 0.02
_IDLE, _BUSY = "news://idle", "news://busy"


def run(bench):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    changes = _CHANGES_A_SECOND * bench.rounds * bench.seconds
    rows = []
    for store in (SQLite(bench), PostgreSQL(bench)):
        url = store.new()
        holder, changer = replica(bench, url), replica(bench, url)
        size, delays, everyone = uvloop.run(_measure(holder, changer, changes))
        holder.kill()
        changer.kill()
        p99 = statistics.quantiles(delays, n=100, method="inclusive")[-1]
        rows.append([store.name, size, statistics.median(delays), p99, everyone])
        bench.report.target(f"Memory for each of {_STREAMS:,} idle streams, {store.name}", size, " KB", under=50)
        bench.report.target(f"Change to a listener on another replica, p99, {store.name}", p99, " ms", at_most=100)
    header = ["KB a stream", "To one listener, p50 ms", "p99 ms", f"To all {_STREAMS:,}, ms"]
    bench.report.table([f"{_STREAMS:,} idle streams, {changes} changes", *header], rows)


async def _measure(holder, changer, changes):
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(sock_read=PATIENCE)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session, AsyncExitStack() as streams:

        async def post(server, method, **params):
            wire = Wire(server.url)
            body, mirrored = wire.build(method, params)
            headers = wire.headers | {name: value for name, value in mirrored.items() if value}
            return await session.post(server.url, json=body, headers=headers)

        async def listen(uri):
            reply = await post(holder, "subscriptions/listen", notifications={"resourceSubscriptions": [uri]})
            stream = await streams.enter_async_context(aclosing(messages(await streams.enter_async_context(reply))))
            await _hear(stream, "notifications/subscriptions/acknowledged")
            return stream

        async def change(uri, listeners):
            """Milliseconds from sending the call that makes a change until every listener has heard of it."""
            began = time.perf_counter()
            calling = asyncio.create_task(post(changer, "tools/call", name="announce", arguments={"uri": uri}))
            async with asyncio.timeout(PATIENCE):
                for stream in listeners:
                    await _hear(stream, "notifications/resources/updated")
            delay = (time.perf_counter() - began) * 1000
            await (await calling).read()
            return delay

        active = await listen(_BUSY)
        await change(_BUSY, [active])
        before, idle = resident_bytes(holder), []
        while len(idle) < _STREAMS:
            idle += await asyncio.gather(*(listen(_IDLE) for _ in range(_AT_ONCE)))
        delays, pauses = [], random.Random(0)
        for _ in range(changes):
            await asyncio.sleep(pauses.uniform(0, _LONGEST_PAUSE))  # or changes would keep step with a store's polling
            delays.append(await change(_BUSY, [active]))
        size = (resident_bytes(holder) - before) / _STREAMS / 1000
        return size, delays, await change(_IDLE, idle)


async def _hear(stream, method):
    message = await anext(stream, {})
    if message.get("method") != method:
        raise BenchError(f"expected {method} on a stream, but got {message or 'its end'}")
