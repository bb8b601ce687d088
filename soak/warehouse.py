"""The warehouse. It reads the charges in the ledger, and sends one signal for each that waits to be packed."""

import asyncio
import json
import random

from nonstick import OperationError

from .orders import PACKED

_LONGEST_PACKING = 0.5  # so a signal may come before its wait, or after


async def pack(ledger, server, seed):
    """Until it is cancelled."""
    chance, packed, unread = random.Random(f"warehouse {seed}"), set(), ""
    async with asyncio.TaskGroup() as sending:
        with ledger.path.open() as file:
            while True:
                *lines, unread = (unread + file.read()).split("\n")
                for entry in map(json.loads, lines):
                    if entry.get("delivery") == PACKED and entry["id"] not in packed:
                        packed.add(entry["id"])
                        sending.create_task(signal(server, entry["id"], chance.uniform(0, _LONGEST_PACKING)))
                await asyncio.sleep(0.02)


async def signal(server, receipt, after=0):
    await asyncio.sleep(after)
    while True:
        try:
            return await server.signal(f"packed:{receipt}", f"parcel for {receipt}")
        except OperationError:  # the store is away
            await asyncio.sleep(0.5)
