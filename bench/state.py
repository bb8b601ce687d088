"""Handles and `once` calls, on new stores and on stores with a million rows."""

import os
from concurrent.futures import ThreadPoolExecutor

from ._contestants import SDK, plain_call, start
from ._load import VARIES, BenchError, call
from ._stores import PostgreSQL, SQLite, replica

_ROWS = 1_000_000
_BASKETS = 200
_READ, _ONCE, _FULL = "Handle read", "`once` call", ", a million rows"


def run(bench):
    report = bench.report
    sqlite, postgres = stores = SQLite(bench), PostgreSQL(bench)
    loads = {f"{SDK}, plain call": plain_call(start(bench, SDK))}
    # Filling is slow, so SQLite's is done on the servers' core while PostgreSQL fills on the other.
    with ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {bench.server_core})) as thread:
        on_sqlite, on_postgres = thread.submit(_loads, bench, sqlite), _loads(bench, postgres)
    loads |= on_sqlite.result() | on_postgres
    samples = bench.race(loads)
    for name, load in loads.items():
        if name.startswith(_ONCE) and int(_text(call(load.server, "count_charges", {}, "text"))) < load.replies:
            raise BenchError(f"{name}: some replies were repeats, with no step run")
    report.rates("`tools/call`", samples)

    sdk = samples[f"{SDK}, plain call"].rate
    for kind, store, times in ((_READ, sqlite, 2), (_ONCE, sqlite, 0.5), (_ONCE, postgres, 0.5)):
        name = f"{kind}, {store.name}"
        report.target(f"{name}, against the official SDK's plain call", samples[name].rate / sdk, "x", at_least=times)
    for name in (f"{kind}, {store.name}" for store in stores for kind in (_READ, _ONCE)):
        share = 100 * samples[name + _FULL].rate / samples[name].rate
        report.target(f"{name}{_FULL}, against a new store", share, "%", at_least=80)


def _loads(bench, store):
    loads = {}
    for size in ("", _FULL):
        url = store.new()
        server = replica(bench, url)
        once = call(server, "pay", {"cents": 1250}, '"text":"charged 1250"', meta={"nonstick/idempotencyKey": VARIES})
        once.send()
        if size and store.fill(url, _ROWS) < _ROWS:
            raise BenchError(f"{store.name} could not be filled: it holds no finished operation to copy")
        baskets = [_text(call(server, "create_basket", {"cents": [250] * 5}, "basket_")) for _ in range(_BASKETS)]
        read = call(server, "basket_total", {"basket": VARIES}, '"text":"total 1250"', values=baskets)
        loads |= {f"{_READ}, {store.name}{size}": read, f"{_ONCE}, {store.name}{size}": once}
    return loads


def _text(load):
    return load.send()[1]["content"][0]["text"]
