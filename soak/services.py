"""The payment provider and the carrier. They append each request to a file that Nonstick never reads: the ledger.

Requests with one key count as one. A service acts first and answers later, which is when faults hurt.
"""

import asyncio
import json
import os
from pathlib import Path


class Services:
    def __init__(self, ledger, seconds):
        self._path = Path(ledger)
        self._file = os.open(ledger, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._seconds = seconds

    async def request(self, kind, key, **facts):
        id = f"{kind}-{key}"
        os.write(self._file, json.dumps({"id": id, "kind": kind, "pid": os.getpid()} | facts).encode() + b"\n")
        await asyncio.sleep(self._seconds)
        return id

    async def find(self, kind, key):
        id = f"{kind}-{key}"
        found = f'"id": "{id}"'.encode() in await asyncio.to_thread(self._path.read_bytes)
        with self._path.with_suffix(".checks").open("a") as checks:
            print("found" if found else "missing", file=checks)
        await asyncio.sleep(self._seconds)
        return id if found else None


def checks(ledger):
    """How many of the shop's checks found their request, and how many did not."""
    path = ledger.with_suffix(".checks")
    answers = path.read_text().split() if path.exists() else []
    return answers.count("found"), answers.count("missing")
