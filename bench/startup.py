"""Start and memory, with 100 tools."""

import time
from functools import partial

from tests.harness.processes import PATIENCE

from ._contestants import COMMANDS, NONSTICK, SDK, plain_call, settings, tool_list
from ._harness import medians
from ._load import BenchError, resident_bytes


def run(bench):
    trials = {name: partial(_start, bench, command) for name, command in COMMANDS.items()}
    for trial in trials.values():
        trial()  # compiles the bytecode and fills the file cache
    figures = {name: medians(rows) for name, rows in bench.interleave(trials).items()}
    bench.report.table(
        ["From a new process", "First call answered, ms", "Then a list too, ms", "Resident MB"],
        [[name, *row] for name, row in figures.items()],
    )
    called, _, memory = (100 * ours / theirs for ours, theirs in zip(figures[NONSTICK], figures[SDK], strict=True))
    bench.report.target("Start to first reply, against the official SDK", called, "%", at_most=27.5)
    bench.report.target("Memory at start, against the official SDK", memory, "%", at_most=59.4)


def _start(bench, command):
    began = time.perf_counter()
    server = bench.launch(command, settings())
    while not _answers(server):
        if server.popen.poll() is not None or time.perf_counter() > began + PATIENCE:
            raise BenchError(f"{command} did not start:\n{server.log()}")
        time.sleep(0.002)
    called = time.perf_counter()
    tool_list(server)
    figures = (called - began) * 1000, (time.perf_counter() - began) * 1000, resident_bytes(server) / 1e6
    server.kill()
    return figures


def _answers(server):
    try:
        return plain_call(server).send()
    except ConnectionRefusedError:
        return None
