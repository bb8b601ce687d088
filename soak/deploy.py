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
        await self._follow()
        for order in self._orders:
            if order.delivery == GIFT:
                reply = await self._shoppers.wire(order).call(order.tool, order.arguments)
                order.stalled &= bool(reply.result.get("isError"))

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
            return (await eventually(lambda: self._requests(order)))[0]["id"]
        finally:
            calling.cancel()

    async def _follow(self):
        """Until each has been shipped, or is listed as stalled."""
        going, deadline = self._orders, time.monotonic() + PATIENCE
        while going and time.monotonic() < deadline:
            await asyncio.sleep(0.25)
            stalled = str([each["arguments"] for each in await self._server.operations.list(status="stalled")])
            shipped = {each["basket"] for each in self._site.ledgers.requests.read() if each["kind"] == "shipment"}
            for order in going:
                order.stalled = order.basket in stalled
            going = [order for order in going if not order.stalled and order.basket not in shipped]

    def _requests(self, order):
        return [each for each in self._site.ledgers.requests.read() if each["basket"] == order.basket]
