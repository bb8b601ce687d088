"""Orders that the first edition has charged, and that wait for their parcels until the second has replaced it."""

import asyncio
import time

from tests.harness.processes import eventually
from tests.harness.wire import YES

from . import warehouse
from .orders import ACROSS_DEPLOY, GIFT, USERS
from .shoppers import PATIENCE


class Backlog:
    def __init__(self, site, shoppers, server, each):
        self._site = site
        self._shoppers = shoppers
        self._server = server
        self._orders = [shoppers.new_order(USERS[n % 2], delivery=kind) for kind in ACROSS_DEPLOY for n in range(each)]
        self._receipts = []

    async def place(self):
        """Before the deploy. Each customer hangs up once they have been charged."""
        self._receipts = await asyncio.gather(*map(self._place, self._orders))

    async def release(self):
        """After the deploy, the replicas go on with each by themselves. Then the customers of the gifts call."""
        await asyncio.gather(*(warehouse.signal(self._server, receipt) for receipt in self._receipts))
        await asyncio.gather(*map(self._follow, self._orders))

    async def collect(self):
        """After the deploy has been rolled back, a stalled order goes on when its customer calls."""
        await asyncio.gather(*(self._shoppers.bounded(order, self._shoppers.pay(order)) for order in self._orders))

    async def _place(self, order):
        await self._shoppers.fill(order)
        wire = self._shoppers.wire(order)
        asked = await wire.call(order.tool, order.arguments)
        self._shoppers.agree(order.user, asked.result)
        calling = asyncio.create_task(wire.call(order.tool, order.arguments, **asked.answered(YES)))
        try:
            return (await eventually(lambda: self._requests(order, "charge")))[0]["id"]
        finally:
            calling.cancel()

    async def _follow(self, order):
        deadline = time.monotonic() + PATIENCE
        while not (self._requests(order, "shipment") or order.stalled) and time.monotonic() < deadline:
            await asyncio.sleep(0.25)
            listed = await self._server.operations.list(status="stalled")
            order.stalled = any(order.basket in str(each["arguments"]) for each in listed)
        if order.delivery == GIFT:
            reply = await self._shoppers.wire(order).call(order.tool, order.arguments)
            order.stalled &= bool(reply.result.get("isError"))

    def _requests(self, order, kind):
        requests = self._site.ledgers.requests.read()
        return [each for each in requests if (each["basket"], each["kind"]) == (order.basket, kind)]
