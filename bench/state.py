"""Handles and `once` calls, on new stores and on stores with a million rows."""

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
    for store in stores:
        for size in ("", _FULL):
            read, once = _loads(bench, store, filled=bool(size))
            loads |= {f"{_READ}, {store.name}{size}": read, f"{_ONCE}, {store.name}{size}": once}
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


def _loads(bench, store, *, filled):
    url = store.new()
    server = replica(bench, url)
    once = call(server, "pay", {"cents": 1250}, '"text":"charged 1250"', meta={"nonstick/idempotencyKey": VARIES})
    once.send()
    if filled and store.fill(url, _ROWS) < _ROWS:
        raise BenchError(f"{store.name} could not be filled: it holds no finished operation to copy")
    baskets = [_text(call(server, "create_basket", {"cents": [250] * 5}, "basket_")) for _ in range(_BASKETS)]
    return call(server, "basket_total", {"basket": VARIES}, '"text":"total 1250"', values=baskets), once


def _text(load):
    return load.send()[1]["content"][0]["text"]
