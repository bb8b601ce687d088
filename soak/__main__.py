"""python -m soak: Markdown on stdout, progress and evidence on stderr. The exit status is 1 after a violation."""

import argparse
import logging
import signal
import sys
from collections import Counter

import pytest

from tests.harness.programs import program
from tests.harness.stores import KINDS, postgres_folder
from tests.store.released.source import MISSING, released_files

from .judge.rules import RULES
from .run import soak

_EXAMPLES = 3
_LONGEST_EXAMPLE = 4000


def main():
    parser = argparse.ArgumentParser(prog="python -m soak", description="Check out baskets while things break.")
    parser.add_argument("--checkouts", type=int, default=3000, metavar="N", help="at least this many on each store")
    parser.add_argument("--seed", type=int, default=1, metavar="S", help="fixes the orders and the faults")
    parser.add_argument("--store", choices=KINDS, help="default: each in turn")
    parser.add_argument("--without-once", action="store_true", help="take `once` off, to see the judge fail")
    parser.add_argument("--without-check", action="store_true", help="a provider that cannot be asked about a charge")
    options = parser.parse_args()
    stores = [options.store] if options.store else KINDS
    if options.checkouts < 1:
        parser.error("--checkouts must be 1 or more")
    if "postgresql" in stores and not postgres_folder():
        parser.error("PostgreSQL is not installed: apt-get install postgresql, or pass --store sqlite")
    if not options.without_once and not released_files("src"):
        parser.error(MISSING)
    try:
        program("haproxy")
    except pytest.skip.Exception:
        parser.error("HAProxy is not installed: apt-get install haproxy")

    logging.getLogger("nonstick").setLevel(logging.ERROR)  # the clients would warn of every cut
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    shop = {"once": not options.without_once, "check": not options.without_check}
    outcomes = [soak(store, options.checkouts, options.seed, **shop) for store in stores]
    columns = []
    for outcome in outcomes:
        broken = Counter(rule for rule, _ in outcome.violations)
        columns.append(outcome.counts | {f"**Violations:** {rule}": broken[rule] for rule in RULES})
        for rule in broken:
            for evidence in [evidence for each, evidence in outcome.violations if each == rule][:_EXAMPLES]:
                print(f"{rule}: {evidence[:_LONGEST_EXAMPLE]}", file=sys.stderr)
    print(f"| Seed {options.seed} | {' | '.join(stores)} |\n|---|{'--:|' * len(stores)}")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(f'{column.get(row, 0):,}' for column in columns)} |")
    return int(any(outcome.violations for outcome in outcomes))


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
