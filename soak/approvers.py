"""The approvers. Before the other user decides, the order's own customer tries to, and somebody without the scope."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress

from nonstick import Client

from .orders import APPROVED, UNAUTHORIZED, USERS
from .shoppers import FAILURES, PATIENCE, other_user


class Approvers(AsyncExitStack):
    def __init__(self, site, orders):
        super().__init__()
        self._site = site
        self._orders = orders
        self._clients = {}
        self._deciding = set()

    async def work(self):
        """Until it is cancelled. A decision that a fault has lost is listed again, and made again."""
        async with self, asyncio.TaskGroup() as deciding:
            for user in (*USERS, UNAUTHORIZED):
                client = Client(self._site.url(), auth=user, timeout=PATIENCE)
                self._clients[user] = await self.enter_async_context(client)
            while True:
                with suppress(*FAILURES):
                    for id, name, message in (await self._clients[USERS[0]].call("list_approvals")).data["approvals"]:
                        if (request := (id, name)) not in self._deciding:
                            self._deciding.add(request)
                            deciding.create_task(self._decide(request, json.loads(message)))
                await asyncio.sleep(0.25)

    async def _decide(self, request, message):
        _, basket, items = message
        order = next(each for each in reversed(self._orders) if each.basket == basket)
        attempts = (order.user, APPROVED), (UNAUTHORIZED, APPROVED), (other_user(order.user), order.verdict)
        for user, verdict in attempts:
            facts = {"basket": basket, "items": items, "by": user, "verdict": verdict}
            self._site.ledgers.decisions.write(stage="sent", **facts)
            with suppress(*FAILURES):
                arguments = {"operation": request[0], "approval": request[1], "verdict": verdict}
                reply = await self._clients[user].call("decide", arguments, check=False)
                self._site.ledgers.decisions.write(stage="refused" if reply.is_error else "taken", **facts)
        self._deciding.remove(request)
