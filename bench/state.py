"""Handles and `once` calls, on new stores and on stores with a million rows."""

import os
from concurrent.futures import ThreadPoolExecutor

from ._contestants import SDK, plain_call, start
from ._load import VARIES, BenchError, call
from ._stores import PostgreSQL, SQLite, check_steps_ran, once_call, replica, text_of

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
        if name.startswith(_ONCE):
            check_steps_ran(load)
    report.rates("`tools/call`", samples)

    read = f"{_READ}, {sqlite.name}"
    times = samples[read].rate / samples[f"{SDK}, plain call"].rate
    report.target(f"{read}, against the official SDK's plain call", times, "x", at_least=2)
    for name in (f"{kind}, {store.name}" for store in stores for kind in (_READ, _ONCE)):
        share = 100 * samples[name + _FULL].rate / samples[name].rate
        report.target(f"{name}{_FULL}, against a new store", share, "%", at_least=80)


def _loads(bench, store):
    loads = {}
    for size in ("", _FULL):
        url = store.new()
        server = replica(bench, url)
        once = once_call(server)
        once.send()
        if size and store.fill(url, _ROWS) < _ROWS:
            raise BenchError(f"{store.name} could not be filled: it holds no finished operation to copy")
        baskets = [text_of(call(server, "create_basket", {"cents": [250] * 5}, "basket_")) for _ in range(_BASKETS)]
        read = call(server, "basket_total", {"basket": VARIES}, '"text":"total 1250"', values=baskets)
        loads |= {f"{_READ}, {store.name}{size}": read, f"{_ONCE}, {store.name}{size}": once}
    return loads
