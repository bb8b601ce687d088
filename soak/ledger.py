"""A ledger is a file that any process may append to, and that Nonstick never reads."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace


class Ledger:
    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def write(self, **facts):
        """One write, so that lines do not mix and a kill leaves none half-written."""
        line = json.dumps(facts | {"pid": os.getpid(), "at": time.monotonic()}) + "\n"
        with self.path.open("ab", buffering=0) as file:
            file.write(line.encode())

    def read(self):
        *lines, _ = self.path.read_text().split("\n")
        return [json.loads(line) for line in lines]


def ledgers(folder):
    """Those of one run."""
    names = ("requests", "checks", "decisions", "tills", "tokens")
    return SimpleNamespace(**{name: Ledger(Path(folder) / f"{name}.jsonl") for name in names})
