"""Tool search.

SEARCH_DATA names a folder with `github-tools.json` ({"tools": [...]}) and `tool-queries.jsonl` ({"query", "tools"}).
"""

import asyncio
import itertools
import json
import os
import random
import statistics
import time
import urllib.request
from pathlib import Path

from nonstick import Client, Server
from nonstick.extensions import CodeMode, ToolSearch

from ._harness import nonstick
from ._load import BenchError

LARGE = 10_000


def run(bench):
    asyncio.run(_run(bench.report))
    with bench.start(nonstick("serve", "bench/servers/large.py")) as process:
        seconds, probes = asyncio.run(_probe_during_first_search(process.url))
    columns = [f"The first search over {LARGE:,} typed tools", "Seconds", "Health checks", "p50 ms", "Slowest ms"]
    bench.report.table(columns, [["Over HTTP", seconds, len(probes), statistics.median(probes), max(probes)]])
    bench.report.target(f"The slowest health check during a first search of {LARGE:,}", max(probes), " ms", under=100)


async def _probe_during_first_search(url):
    async with Client(url) as client:
        searching, probes = asyncio.create_task(_search(client, "weather in a city")), []
        while not searching.done():
            probes.append(await asyncio.to_thread(_probe, url.removesuffix("/mcp") + "/healthz"))
            await asyncio.sleep(0.01)
        return searching.result()[1] / 1000, probes


def _probe(url):
    """On a new connection, as an orchestrator's is."""
    began = time.perf_counter()
    urllib.request.urlopen(url, timeout=60).close()
    return (time.perf_counter() - began) * 1000


async def _run(report):
    catalogues = {"Made-up words, with Zipf's frequencies": _made_up()}
    if folder := os.environ.get("SEARCH_DATA"):
        try:
            tools = json.loads(Path(folder, "github-tools.json").read_bytes())["tools"]
            cases = [json.loads(line) for line in Path(folder, "tool-queries.jsonl").read_bytes().splitlines()]
        except OSError as error:
            raise BenchError(f"SEARCH_DATA: {error}") from None
        await _sizes(report, tools)
        await _hits(report, tools, cases)
        copies = (tool | {"name": f"s{n}_{tool['name']}"} for n in itertools.count() for tool in tools)
        catalogues["Copies of those tools"] = list(itertools.islice(copies, LARGE)), [case["query"] for case in cases]
    else:
        report.note("List size and hits are not measured: set SEARCH_DATA to a folder of tools and queries.")
    rows = [[name, *await _times(*catalogue)] for name, catalogue in catalogues.items()]
    report.table([f"`search_tools` over {LARGE:,} tools, in memory", "First ms", "p50 ms", "p95 ms"], rows)
    report.target(f"A search by words over {LARGE:,} tools, p50", max(row[2] for row in rows), " ms", under=10)


def _client(tools, *middleware):
    server = Server("catalogue")
    for layer in middleware:
        server.middleware(layer)
    for tool in tools:
        listing = {name: tool[name] for name in ("name", "description", "annotations") if name in tool}
        server.tool(lambda **_: "", input_schema=tool["inputSchema"], meta=tool.get("_meta", {}), **listing)
    for view in {tool.get("_meta", {}).get("ui", {}).get("resourceUri") for tool in tools} - {None}:
        server.resource(view, name=view)(lambda: "")
    return Client(server)


async def _sizes(report, tools):
    sizes = {}
    lists = {
        "All tools": [],
        "Tool search": [ToolSearch()],
        "Tool search, apps=False": [ToolSearch(apps=False)],
        "Code mode": [CodeMode()],
    }
    for name, layers in lists.items():
        async with _client(tools, *layers) as client:
            sizes[name] = len(json.dumps(await client.list_tools(), separators=(",", ":")))
    saved = {name: 100 - 100 * size / sizes["All tools"] for name, size in sizes.items()}
    report.table([f"The list of {len(tools)} tools", "Bytes", "% smaller"], [[n, sizes[n], saved[n]] for n in sizes])
    report.target("The tool list under search is smaller by", saved["Tool search"], "%", at_least=97)
    report.target("The same with apps=False", saved["Tool search, apps=False"], "%", at_least=97)


async def _hits(report, tools, cases):
    rows = []
    for name, semantic in {"By words": False, "With meaning": True}.items():
        async with _client(tools, ToolSearch(semantic=semantic)) as client:
            results = [await _search(client, case["query"]) for case in cases]
        hits = [
            sum(bool(set(case["tools"]) & set(names[:top])) for case, (names, _) in zip(cases, results, strict=True))
            for top in (1, 5)
        ]
        rows.append([name, *hits, results[0][1], statistics.median(ms for _, ms in results[1:])])
    report.table([f"{len(cases)} model-labelled queries", "First", "In the top five", "First ms", "p50 ms"], rows)
    report.target("Hits in the top five, by words", rows[0][2], "", at_least=16)
    report.target("Hits in the top five, with meaning", rows[1][2], "", at_least=24)
    report.target("Hits in the top five, with meaning (aim)", rows[1][2], "", at_least=28)


async def _times(tools, queries):
    """The first search also lists the tools and builds the index."""
    async with _client(tools, ToolSearch()) as client:
        first, *rest = [(await _search(client, query))[1] for query in queries * 5]
    return first, statistics.median(rest), statistics.quantiles(rest, n=20)[-1]


async def _search(client, query):
    began = time.perf_counter()
    result = await client.call("search_tools", {"query": query})
    return [tool["name"] for tool in result.data["tools"]], (time.perf_counter() - began) * 1000


def _made_up():
    chance = random.Random(0)
    vocabulary = ["".join(chance.choices("bcdfghklmnprstvaeiou", k=7)) for _ in range(5000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))

    def words(count):
        return chance.choices(vocabulary, cum_weights=weights, k=count)

    def tool(number):
        properties = {name: {"type": "string", "description": " ".join(words(6))} for name in words(4)}
        schema = {"type": "object", "properties": properties}
        return {"name": "_".join([*words(3), str(number)]), "description": " ".join(words(25)), "inputSchema": schema}

    return [tool(number) for number in range(LARGE)], [" ".join(words(4)) for _ in range(30)]
