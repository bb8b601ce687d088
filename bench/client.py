"""The client, against the official SDK's."""

import asyncio
import sys
import time
from functools import partial

import mcp

import nonstick

from ._contestants import NONSTICK, SDK, start
from ._harness import medians
from ._load import BenchError, cpu_seconds

_ARGUMENTS = {"customer": "c-1042", "cents": [1000, 1001, 1002], "note": "Leave it with the neighbour at number 12."}
_TOTAL = 3053
_WARM_UP = 50


def run(bench):
    ratios, ceilings = {}, {}
    for server_name in (NONSTICK, SDK):
        server = start(bench, server_name)
        for callers in (1, 16):
            trials = {name: partial(_trial, each, server, callers, bench.seconds) for name, each in _CLIENTS.items()}
            results = {name: medians(rows) for name, rows in bench.interleave(trials).items()}
            title = f"Client, {callers} at a time, to a server on {server_name}"
            header = [title, "Calls/s", "Client CPU µs/call", "Server CPU µs/call"]
            bench.report.table(header, [[name, *figures] for name, figures in results.items()])
            (ours, _, server_cpu), (theirs, _, _) = results[NONSTICK], results[SDK]
            ratios[server_name, callers] = ours / theirs
            ceilings[server_name, callers] = 1e6 / server_cpu / theirs
    bench.report.table(
        ["Calls/s against the official client's", "Nonstick's client", "A client that took no time"],
        [[f"{n} at a time, to {name}", ratio, ceilings[name, n]] for (name, n), ratio in ratios.items()],
    )
    tracing = "loaded" if "opentelemetry.trace" in sys.modules else "not loaded"
    bench.report.note(
        f"Both clients run on asyncio's own loop with their defaults, and OpenTelemetry's API is {tracing}. "
        "Both check each result against the tool's output schema. The last column is what the server's one core allows."
    )
    for (server_name, callers), ratio in ratios.items():
        what = f"Client, {callers} at a time, against the official one (server: {server_name})"
        bench.report.target(what, ratio, "x", at_least=3)


async def _ours(url, measure):
    async with nonstick.Client(url) as client:
        await client.list_tools()  # so that it knows the output schema

        async def call():
            return (await client.call("quote_50", _ARGUMENTS)).data

        return await measure(call)


async def _official(url, measure):
    async with mcp.Client(url) as client:

        async def call():
            return (await client.call_tool("quote_50", _ARGUMENTS)).structured_content

        return await measure(call)


_CLIENTS = {NONSTICK: _ours, SDK: _official}


def _trial(client, server, callers, seconds):
    return asyncio.run(client(server.url, partial(_measure, server, callers, seconds)))


async def _measure(server, callers, seconds, call):
    async def repeat(until):
        count = 0
        while time.perf_counter() < until:
            if (quote := await call())["total"] != _TOTAL:
                raise BenchError(f"the tool returned {quote}")
            count += 1
        return count

    for _ in range(_WARM_UP // callers):
        await asyncio.gather(*(call() for _ in range(callers)))
    began, cpu, server_cpu = time.perf_counter(), time.process_time(), cpu_seconds(server)
    calls = sum(await asyncio.gather(*(repeat(began + seconds) for _ in range(callers))))
    spent = time.process_time() - cpu, cpu_seconds(server) - server_cpu
    return calls / (time.perf_counter() - began), *(1e6 * each / calls for each in spent)
