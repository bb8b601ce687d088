"""The customers. They write down what they were told, and judge nothing."""

import asyncio
import json
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from nonstick import Client, OutcomeUnknown
from nonstick.client import RemoteError, ToolFailed, TransportError

from .site import USERS

NEW = "2026-07-28"
REVISIONS = (NEW, NEW, "2025-11-25", "2025-06-18")
TOOLS = ("checkout",) * 6 + ("checkout_keyed",) * 2 + ("checkout_task",) * 2
HABITS = ("plain",) * 6 + ("twice at once",) * 2 + ("hangs up and calls again", "spied on")
PATIENCE = 120

_FAILURES = (ToolFailed, RemoteError, TransportError, OutcomeUnknown)


@dataclass
class Order:
    number: int
    user: str
    revision: str
    gateway: bool
    tool: str
    habit: str
    basket: str = ""
    edits: dict = field(default_factory=dict)  # by item: "done", "refused" or "unknown"
    receipts: set = field(default_factory=set)
    doubt: str = ""  # the operation that the server last reported as unknown
    doubted: bool = False
    failures: list = field(default_factory=list)  # the calls that the client's own retries did not save
    leaks: list = field(default_factory=list)
    stuck: bool = False
    items: list | None = None  # as read once the faults are over


class Shoppers(AsyncExitStack):
    def __init__(self, site, seed):
        super().__init__()
        self.orders = []
        self.questions = {user: [] for user in USERS}
        self.calls = Counter()
        self.stuck = False
        self._site = site
        self._seed = seed
        self._clients = {}

    async def open(self):
        for user in USERS:
            for revision in set(REVISIONS):
                for gateway in (False, True):
                    url, agree = self._site.url(gateway and user), self._agreeing(user)
                    client = Client(url, auth=user, revision=revision, on_question=agree, timeout=PATIENCE)
                    self._clients[user, revision, gateway] = await self.enter_async_context(client)
                    await client.list_tools()

    def _agreeing(self, user):
        async def agree(question):
            self.questions[user].append(json.loads(question.message))
            return True

        return agree

    async def shop(self, done):
        while not done():
            chance = random.Random(f"order {self._seed} {len(self.orders)}")
            choices = (USERS, REVISIONS, (False, False, True), TOOLS, HABITS)
            self.orders.append(order := Order(len(self.orders), *map(chance.choice, choices)))
            await self.bounded(order, self._buy(order, chance))

    async def bounded(self, order, work):
        try:
            async with asyncio.timeout(PATIENCE):
                await work
        except TimeoutError:
            order.stuck = self.stuck = True

    async def _buy(self, order, chance):
        client = self._clients[order.user, order.revision, order.gateway]
        other = self._clients[order.user, chance.choice(REVISIONS), not order.gateway]
        order.basket = (await self._insist(order, client, "create_basket", {})).text
        await asyncio.gather(self._add(order, client, "add_item"), self._add(order, client, "add_item_once"))
        if order.habit == "hangs up and calls again":
            with suppress(TimeoutError):
                await asyncio.wait_for(self.pay(order, client), chance.uniform(0, 0.3))
        payers = [client, other] if order.habit == "twice at once" else [client]
        await asyncio.gather(*(self.pay(order, each) for each in payers))
        if order.habit == "spied on":
            await self._spy(order)

    async def _add(self, order, client, tool):
        item = f"{tool}-{order.number}"
        order.edits[item] = "unknown"
        reply = await self._call(order, client, tool, {"basket": order.basket, "item": item})
        if not isinstance(reply, Exception):
            order.edits[item] = "done"
        elif not isinstance(reply, OutcomeUnknown):
            order.edits[item] = "done" if _original(reply) else "refused"

    async def pay(self, order, client=None):
        """Call until there is a receipt, or the server says that the outcome is unknown."""
        client = client or self._clients[order.user, NEW, False]
        while True:
            reply = await self._call(order, client, order.tool, {"basket": order.basket})
            if receipt := _original(reply) if isinstance(reply, Exception) else reply.text:
                order.doubt = ""
                return order.receipts.add(receipt)
            if operation := isinstance(reply, OutcomeUnknown) and _meta(reply).get("nonstick/operation"):
                order.doubt, order.doubted = operation, True
                return None
            await asyncio.sleep(0.2)

    async def look(self, order):
        client = self._clients[order.user, NEW, False]
        order.items = (await self._insist(order, client, "show_basket", {"basket": order.basket})).data["items"]

    async def _spy(self, order):
        spy = self._clients[USERS[1 - USERS.index(order.user)], order.revision, order.gateway]
        for tool in ("show_basket", order.tool):
            self.calls["by the wrong user"] += 1
            try:
                order.leaks.append((await spy.call(tool, {"basket": order.basket})).text)
            except _FAILURES as error:
                if "receipt-" in str(error) or "add_item" in str(error):
                    order.leaks.append(str(error))

    async def _insist(self, order, client, tool, arguments):
        while isinstance(reply := await self._call(order, client, tool, arguments), Exception):
            await asyncio.sleep(0.2)
        return reply

    async def _call(self, order, client, tool, arguments):
        self.calls["by owners"] += 1
        try:
            return await client.call(tool, arguments)
        except _FAILURES as error:
            order.failures.append(f"{tool}: {type(error).__name__}: {error}")
            return error


def _meta(error):
    result = getattr(error, "result", None)
    return result.raw.get("_meta", {}) if result else {}


def _original(error):
    """The text of the earlier result that a conflict carries."""
    result = _meta(error).get("nonstick/originalResult")
    return result and result["content"][0]["text"]
