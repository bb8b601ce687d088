"""The cashiers, each at one till after another. A till is a live object. They write down what they were told."""

import asyncio
import itertools
import random
import time
from contextlib import suppress

from nonstick import OutcomeUnknown

from .orders import USERS, Shift
from .shoppers import FAILURES, REVISIONS, other_user

_ITEMS_A_SHIFT = 30
_LONGEST_PAUSE = 1
_AFTER_A_LOSS = 3  # calls, to reach each replica: none may answer for the till
_SPIED_ON_EVERY = 10


class Cashiers:
    def __init__(self, shoppers, seed, count):
        self.shifts = []
        self.spied = 0
        self._shoppers = shoppers
        self._seed = seed
        self._count = count
        self._items = map("rung-up-{}".format, itertools.count())

    async def work(self):
        """Until it is cancelled."""
        async with asyncio.TaskGroup() as cashiers:
            for number in range(self._count):
                cashiers.create_task(self._cashier(USERS[number % 2], random.Random(f"till {self._seed} {number}")))

    async def _cashier(self, user, chance):
        while True:
            route = chance.choice(REVISIONS), chance.choice((False, False, True))
            client, spy = (self._shoppers.client(each, *route) for each in (user, other_user(user)))
            with suppress(*FAILURES):
                opened = (await client.call("open_till")).data
                self.shifts.append(shift := Shift(user, opened["serial"]))
                await self._shift(shift, opened["till"], client, spy, chance)
                await client.call("close_till", {"till": opened["till"]})
            await asyncio.sleep(0.2)

    async def _shift(self, shift, till, client, spy, chance):
        for number in range(_ITEMS_A_SHIFT):
            await self._ring(shift, till, client)
            if number % _SPIED_ON_EVERY == 0:
                await self._spy(shift, till, spy)
            if shift.lost_at:
                for _ in range(_AFTER_A_LOSS):
                    await self._ring(shift, till, client)
                return
            await asyncio.sleep(chance.uniform(0, _LONGEST_PAUSE))

    async def _ring(self, shift, till, client):
        item = next(self._items)
        shift.told[item] = "unknown"
        try:
            shift.rolls[item] = (await client.call("ring", {"till": till, "item": item})).data["roll"]
            shift.told[item] = "done"
        except FAILURES as error:
            shift.told[item] = _told(error)
            if "The Till was lost" in str(error) and not shift.lost_at:
                shift.lost_at = time.monotonic()

    async def _spy(self, shift, till, spy):
        self.spied += 1
        try:
            shift.leaks.append((await spy.call("ring", {"till": till, "item": "the spy's"})).text)
        except FAILURES as error:
            if "rung-up" in str(error) or "The Till" in str(error):  # even that it was lost tells of it
                shift.leaks.append(str(error))


def _told(error):
    if isinstance(error, OutcomeUnknown):
        return "unknown"
    if "The Till was lost" in str(error):
        return "lost"
    return "no such till" if "No such Till" in str(error) else "refused"
