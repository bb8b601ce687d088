"""What a section works with. This process and whatever it starts run on one core, and servers on another."""

import statistics
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.harness.processes import Process
from tests.harness.programs import ROOT

from ._load import BenchError, Sample


def progress(text):
    print(text, file=sys.stderr, flush=True)


def nonstick(*arguments):
    """The command that runs `nonstick serve` or another subcommand that listens."""
    return [sys.executable, "-m", "nonstick", *arguments, "--port", "{port}"]


class Bench(ExitStack):
    """One section's run. Its processes and its `folder` go when it ends."""

    def __init__(self, report, rounds, seconds, server_core):
        super().__init__()
        self.report = report
        self.rounds = rounds
        self.seconds = seconds
        self.server_core = server_core
        # Not in the system's temporary folder, which may be in memory: a commit must reach a disk.
        (ROOT / "build").mkdir(exist_ok=True)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "build")))

    def launch(self, command, env=None, *, measured=True):
        """A process that may not be listening yet. Unless it is `measured`, it shares the load's core."""
        defaults = {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPATH": ROOT,
            "NODE_COMPILE_CACHE": self.folder / "node",
            "XDG_DATA_HOME": self.folder / "data",
        }
        pin = ["taskset", "--cpu-list", self.server_core] if measured else []
        return self.push(Process(*pin, *command, env=defaults | (env or {}), cwd=ROOT))

    def start(self, command, env=None, *, measured=True):
        """A process that is listening on the port that replaces "{port}" in its command."""
        try:
            return self.launch(command, env, measured=measured).__enter__()
        except AssertionError as error:
            raise BenchError(error) from None

    def interleave(self, trials):
        """The results of each named function, called once a round. Each round begins with the next one."""
        names = list(trials)
        results = {name: [] for name in names}
        for round in range(self.rounds):
            first = round % len(names)
            for name in names[first:] + names[:first]:
                results[name].append(trials[name]())
        return results

    def race(self, loads):
        """The median `Sample` of each named `Load`, after a warm-up that does not count."""
        for load in loads.values():
            load.send()
            load.drive(load.warm_up)
        results = self.interleave({name: partial(load.drive, self.seconds) for name, load in loads.items()})
        return {name: _median(samples) for name, samples in results.items()}


def medians(rows):
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def _median(samples):
    rates = [sample.rate for sample in samples]
    return Sample(*medians(samples))._replace(slowest=min(rates), fastest=max(rates))
