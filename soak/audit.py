"""What is done in the calm, after the faults."""

import asyncio
import time

from . import judge
from .orders import LEAVES
from .shoppers import PATIENCE

NOT_ENDED = ("running", "waiting", "stalled", "in_doubt", "abandoned")
_LOOKS = 2  # a listing is one query for each status, and an operation may slip between them


async def unfinished(operations):
    """What `ops list` shows once the replicas have done all that they will do by themselves."""
    deadline, calm = time.monotonic() + PATIENCE, 0
    while calm < _LOOKS and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
        listed = [each for status in NOT_ENDED for each in await operations.list(status=status, limit=10_000)]
        calm = 0 if any(each["status"] == "running" or each["waiting_for"] for each in listed) else calm + 1
    return judge.unfinished(listed)


async def settle_by_hand(operations, ledger):
    """Look up each charge that is in doubt in the ledger, as an operator would. Gives their number."""
    settled = 0
    for operation in await unfinished(operations):
        for step in operation["steps"]:
            if step["status"] == "in doubt" and step["step"] == "charge#1":
                receipt = f"charge-{step['key']}"
                happened = receipt in ledger.path.read_text()
                value = receipt if happened else None
                await operations.resolve(operation["id"], happened=happened, value=value, resume=True)
                settled += 1
    return settled


async def ask_again(shoppers, crowd):
    """Read every basket, and ask for every receipt again. A doomed order would start afresh, so it is left alone."""

    async def check(order):
        await shoppers.look(order)
        if order.habit != LEAVES and not order.doomed:
            await shoppers.pay(order)

    async def work(queue):
        for order in queue:
            if not order.stuck:
                await shoppers.bounded(order, check(order))

    queue = iter(shoppers.orders)
    await asyncio.gather(*(work(queue) for _ in range(crowd)))
