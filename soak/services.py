"""The payment provider and the carrier. They write each request in a ledger.

Requests with one key count as one. A service acts first and answers later, which is when faults hurt.
"""

import asyncio
import os

from .ledger import ledgers


class Services:
    """As a replica reaches them, which the site has told where they are."""

    def __init__(self):
        self.ledgers = ledgers(os.environ["SOAK_FOLDER"])
        self._seconds = float(os.environ["SOAK_PROVIDER_SECONDS"])

    async def request(self, kind, key, **facts):
        id = f"{kind}-{key}"
        self.ledgers.requests.write(id=id, kind=kind, **facts)
        await asyncio.sleep(self._seconds)
        return id

    async def find(self, kind, key):
        id = f"{kind}-{key}"
        found = f'"id": "{id}"'.encode() in await asyncio.to_thread(self.ledgers.requests.path.read_bytes)
        self.ledgers.checks.write(id=id, found=found)
        await asyncio.sleep(self._seconds)
        return id if found else None
