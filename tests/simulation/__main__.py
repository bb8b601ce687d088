"""Run many histories, and count what happened in them: python -m tests.simulation --operations 1000000"""

import argparse
import sys

from .history import MOST_ORDERS, histories
from .survey import survey


def show(seed, order, most_orders):
    (history,) = histories([seed], most_orders)
    print(history if order is None else history.text(order))
    return bool(history.violations)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__.partition(":")[0])
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--operations", type=int, default=5000, metavar="N", help="run histories until they have so many")
    size.add_argument("--histories", type=int, metavar="N")
    parser.add_argument("--from", type=int, default=0, dest="first", metavar="SEED")
    parser.add_argument("--most-orders", type=int, default=MOST_ORDERS, metavar="N", help="in one history")
    parser.add_argument("--processes", type=int, default=1, metavar="P")
    parser.add_argument("--progress", type=float, default=60, metavar="SECONDS", help="between two lines of progress")
    parser.add_argument(
        "--show", type=int, metavar="SEED", help="print one history, or its first order with a violation"
    )
    parser.add_argument("--order", type=int, metavar="N", help="with --show, print what concerns this order")
    options = parser.parse_args()
    if options.show is not None:
        return show(options.show, options.order, options.most_orders)
    return survey(options)


if __name__ == "__main__":
    sys.exit(main())
