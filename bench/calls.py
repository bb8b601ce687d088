"""Calls and lists, with 100 tools."""

from ._contestants import COMMANDS, FLOOR, NONSTICK, SDK, plain_call, start, tool_list
from ._load import resident_bytes


def run(bench):
    report = bench.report
    servers = {name: start(bench, name) for name in COMMANDS}
    calls = bench.race({name: plain_call(server) for name, server in servers.items()})
    report.rates("`tools/call`", calls)
    lists = bench.race({name: tool_list(server) for name, server in servers.items()})
    report.rates("`tools/list`", lists)
    memory = {name: resident_bytes(server) / 1e6 for name, server in servers.items()}
    report.table(["After both loads", "Resident MB"], memory.items())

    times, share = calls[NONSTICK].rate / calls[SDK].rate, 100 * calls[NONSTICK].rate / calls[FLOOR].rate
    report.target("`tools/call`, against the official SDK", times, "x", at_least=6.8)
    report.target("`tools/call`, against the floor", share, "%", at_least=81)
    report.target("`tools/list`, against the official SDK", lists[NONSTICK].rate / lists[SDK].rate, "x", at_least=40)
    report.target(
        "Memory after load, against the official SDK", 100 * memory[NONSTICK] / memory[SDK], "%", at_most=200 / 3
    )
