"""python -m bench [SECTION ...] [--rounds N] [--seconds S]: Markdown on stdout, progress on stderr."""

import argparse
import importlib
import os
import pkgutil
import shutil
import signal
import sys
from pathlib import Path

from ._harness import Bench, progress
from ._load import BenchError
from ._report import Report


def positive(text):
    if int(text) < 1:
        raise ValueError
    return int(text)


def main():
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    known = [module.name for module in modules if not module.ispkg and not module.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m bench", description="Measure Nonstick and its peers.")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--rounds", type=positive, default=5, metavar="N", help="turns for each server (default: 5)")
    parser.add_argument("--seconds", type=positive, default=2, metavar="S", help="length of a turn (default: 2)")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in known]:
        parser.error(f"no section {unknown[0]!r}; choose from {', '.join(known)}")
    if not (shutil.which("wrk") and shutil.which("taskset")) or len(os.sched_getaffinity(0)) < 2:
        parser.error("the benchmark needs Linux, two cores, wrk and taskset (apt-get install wrk util-linux)")

    *_, load_core, server_core = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {load_core})
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    report = Report()
    report.setting(options.rounds, options.seconds)
    for name in options.sections or known:
        section = importlib.import_module(f".{name}", __package__)
        progress(f"{name}...")
        report.heading(f"{section.__doc__.splitlines()[0].rstrip('.')} (`{name}`)")
        try:
            with Bench(report, options.rounds, options.seconds, server_core) as bench:
                section.run(bench)
        except BenchError as error:
            report.failure(name, error)
    report.summary()
    return 1 if report.failed else 0


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
