"""Figures as Markdown, which also reads well in a terminal."""

import operator
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from ._load import CONNECTIONS

_PACKAGES = ("nonstick", "uvicorn", "uvloop", "httptools", "pydantic", "msgspec")
_BOUNDS = {"at_least": operator.ge, "at_most": operator.le, "under": operator.lt}


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Report:
    def __init__(self):
        self.failed = []
        self._targets = []

    def setting(self, rounds, seconds):
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
        self.note(
            f"Hardware: {model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GB, Linux.\n"
            f"Software: Python {platform.python_version()}, {', '.join(f'{n} {version(n)}' for n in _PACKAGES)}.\n"
            f"Medians of {rounds} interleaved rounds of {seconds} s, with {CONNECTIONS} connections."
        )

    def heading(self, title):
        self.note(f"### {title}")

    def note(self, text):
        print(text, end="\n\n", flush=True)

    def table(self, header, rows):
        rows = [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in [header, *rows]]
        first, *widths = [max(4, *map(len, column)) for column in zip(*rows, strict=True)]
        lines = [[row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in rows]
        lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
        self.note("\n".join(f"| {' | '.join(line)} |" for line in lines))

    def rates(self, title, samples):
        """A table of what `Bench.race` gave."""
        self.table(
            [title, "Replies/s", "Slowest to fastest round", "p50 ms", "p99 ms", "Server CPU µs/reply", "Reply bytes"],
            [
                [name, s.rate, f"{number(s.slowest)} to {number(s.fastest)}", s.p50, s.p99, s.cpu, s.size]
                for name, s in samples.items()
            ],
        )

    def target(self, what, measured, unit, **bound):
        """Enter a figure in the closing table, with one bound: `at_least=`, `at_most=` or `under=`."""
        ((kind, limit),) = bound.items()
        verdict = "met" if _BOUNDS[kind](measured, limit) else "**missed**"
        self._targets.append(
            [what, f"{kind.replace('_', ' ')} {number(limit)}{unit}", number(measured) + unit, verdict]
        )

    def failure(self, section, error):
        self.failed.append(section)
        self.note(f"**Not measured:** {error}")

    def summary(self):
        if self._targets:
            self.heading("Targets")
            self.table(["Figure", "Target", "Measured", "Verdict"], self._targets)
        if self.failed:
            self.note(f"**Not measured:** {', '.join(self.failed)}.")
