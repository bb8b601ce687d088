"""Run many histories, and count what happened in them: python -m tests.simulation --histories 100000 --processes 2"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from .history import histories
from .tally import tally

_CHUNK = 250
_LISTED = 40


def run(seeds):
    counts, failures = Counter(), []
    for history in histories(seeds):
        counts.update(tally(history))
        if history.violations:
            failures.append((history.seed, history.violations[0]))
    return counts, failures


def show(seed):
    (history,) = histories([seed])
    print(history)
    return bool(history.violations)


def survey(seeds, processes):
    began = time.perf_counter()
    chunks = [seeds[start : start + _CHUNK] for start in range(0, len(seeds), _CHUNK)]
    counts, failures = Counter(), []
    with ProcessPoolExecutor(processes) as pool:
        for more_counts, more_failures in pool.map(run, chunks):
            counts += more_counts
            failures += more_failures
    seconds = time.perf_counter() - began
    for heading in sorted({heading for heading, _ in counts}):
        print(f"{heading}:", ", ".join(f"{name} {n}" for (each, name), n in counts.most_common() if each == heading))
    print()
    if failures:
        show(failures[0][0])
    for seed, violation in failures[:_LISTED]:
        print(f"Seed {seed}: {violation.promise}: {violation.text}")
    print(f"{len(seeds)} histories in {seconds:.1f} s, of which {len(failures)} broke a promise.")
    return bool(failures)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__.partition(":")[0])
    parser.add_argument("--histories", type=int, default=2000, metavar="N")
    parser.add_argument("--from", type=int, default=0, dest="first", metavar="SEED")
    parser.add_argument("--processes", type=int, default=1, metavar="P")
    parser.add_argument("--show", type=int, metavar="SEED", help="print the whole of one history")
    options = parser.parse_args()
    if options.show is not None:
        return show(options.show)
    return survey(range(options.first, options.first + options.histories), options.processes)


if __name__ == "__main__":
    sys.exit(main())
