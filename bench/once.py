"""A `once` call with one step, beside the official SDK with DBOS, and on several replicas."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ._contestants import SDK, plain_call, settings, start, uvicorn
from ._harness import medians
from ._stores import PostgreSQL, SQLite, check_steps_ran, once_call, replica

_REPLICAS = (1, 2, 4)
_PLAIN, _DBOS = f"{SDK}, plain call", f"{SDK} with DBOS, PostgreSQL"
_POSTGRES, _SQLITE = "Nonstick, PostgreSQL", "Nonstick, SQLite"
_OTHER_CODE = "Nonstick, PostgreSQL, a handler that also calls other code"


def run(bench):
    postgres = PostgreSQL(bench)
    _against_peers(bench, postgres)
    _on_replicas(bench, postgres)


def _against_peers(bench, postgres):
    report = bench.report
    dbos = bench.start(uvicorn("official_dbos"), settings() | {"DATABASE_URL": postgres.new()})
    durable = {
        _DBOS: once_call(dbos),
        _POSTGRES: once_call(replica(bench, postgres.new())),
        _OTHER_CODE: once_call(replica(bench, postgres.new()), "log_and_pay"),
        _SQLITE: once_call(replica(bench, SQLite(bench).new())),
    }
    samples = bench.race({_PLAIN: plain_call(start(bench, SDK))} | durable)
    for load in durable.values():
        check_steps_ran(load)
        load.server.kill()
    report.rates("`tools/call`", samples)
    for peer, what, times in ((_DBOS, "the official SDK with DBOS", 10), (_PLAIN, "the SDK's plain call", 1.2)):
        measured = samples[_POSTGRES].rate / samples[peer].rate
        report.target(f"A `once` call, against {what}", measured, "x", at_least=times)


def _on_replicas(bench, postgres):
    url = postgres.new()
    loads = [once_call(replica(bench, url)) for _ in range(max(_REPLICAS))]
    _together(postgres, loads, 1)
    trials = {count: partial(_together, postgres, loads[:count], bench.seconds) for count in _REPLICAS}
    figures = {count: medians(rows) for count, rows in bench.interleave(trials).items()}
    for load in loads:
        check_steps_ran(load)
    bench.report.table(
        ["Replicas on one core", "Calls/s", "Replica's µs", "PostgreSQL's µs", "WAL bytes", "Calls/s for its core"],
        [[str(count), rate, own, spent, wal, 1e6 / spent] for count, (rate, own, spent, wal) in figures.items()],
    )


def _together(postgres, loads, seconds):
    """Their rate, and for each call: a replica's and the database's processor time, and the bytes of its log."""
    replies, spent, wal = sum(load.replies for load in loads), postgres.cpu_seconds(), postgres.wal_bytes()
    with ThreadPoolExecutor(len(loads)) as threads:
        samples = list(threads.map(lambda load: load.drive(seconds), loads))
    calls = sum(load.replies for load in loads) - replies
    return (
        sum(sample.rate for sample in samples),
        sum(sample.cpu for sample in samples) / len(samples),
        (postgres.cpu_seconds() - spent) / calls * 1e6,
        (postgres.wal_bytes() - wal) / calls,
    )
