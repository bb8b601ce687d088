"""The world as the servers of these tests see it: a ledger of effects, and points at which an order is held up.

FOLDER  has the file `ledger`, and the file `gate` once held orders may go on
HOLDS   if set, an order is held up at the point that has its name
LIMITS  as JSON
"""

import asyncio
import json
import os
from pathlib import Path

from nonstick import Limits

FOLDER = Path(os.environ["FOLDER"])
LIMITS = Limits(**json.loads(os.environ.get("LIMITS", "{}")))


def note(order, what):
    with open(FOLDER / "ledger", "a") as ledger:
        ledger.write(json.dumps([order, what]) + "\n")


def noted(order, what):
    return json.dumps([order, what]) in (FOLDER / "ledger").read_text()


def gate_is_open():
    return (FOLDER / "gate").exists()


async def come_to(point, order):
    if "HOLDS" in os.environ and order == point:
        note(order, "held")
        while not gate_is_open():
            await asyncio.sleep(0.02)
