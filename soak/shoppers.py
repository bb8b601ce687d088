"""The customers. They write down what they were told, and judge nothing."""

import asyncio
import json
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress
from functools import partial

import aiohttp

from nonstick import Client, OutcomeUnknown
from nonstick.client import RemoteError, ToolFailed, TransportError
from tests.harness.wire import YES, Wire

from .orders import (
    APPROVED,
    EXPRESS,
    HANGS_UP,
    LEAVES,
    NEW,
    PACKED,
    PLAIN,
    REFUSAL,
    REFUSED,
    REJECTED,
    REJECTION,
    SPIED_ON,
    TWICE,
    USERS,
    Order,
)
from .wallets import Wallet

REVISIONS = (NEW, NEW, "2025-11-25", "2025-06-18")
PATIENCE = 120
FAILURES = (ToolFailed, RemoteError, TransportError, OutcomeUnknown)

_CHOICES = {
    "user": USERS,
    "revision": REVISIONS,
    "gateway": (False, False, True),
    "tool": ("checkout",) * 8 + ("checkout_task",) * 2,
    "habit": (PLAIN,) * 5 + (TWICE, TWICE, HANGS_UP, LEAVES, SPIED_ON),
    "delivery": (PLAIN,) * 8 + (REFUSED, PACKED),
    "verdict": (None,) * 17 + (APPROVED, APPROVED, REJECTED),
    "wallet": (False, False, False, True),
}
_EXPRESS_SHARE = 0.15
_EXPRESS_CHOICES = _CHOICES | {
    "tool": (EXPRESS,),
    "habit": (PLAIN, PLAIN, TWICE, HANGS_UP, LEAVES),
    "delivery": (PLAIN,) * 9 + (REFUSED,),
    "verdict": (None,),
    "wallet": (False,),
}
# Only a call of its own can ask a customer to connect again, so one who never returns pays without a wallet.
_LEAVING = {"revision": NEW, "wallet": False}


def other_user(user):
    return USERS[1 - USERS.index(user)]


class Shoppers(AsyncExitStack):
    def __init__(self, site, seed, *, plain_edits):
        super().__init__()
        self.orders = []
        self.questions = {user: [] for user in USERS}
        self.calls = Counter()
        self.stuck = False
        self._site = site
        self._seed = seed
        self._plain_edits = plain_edits  # a tool without `once` has to report an unknown outcome at times
        self._clients = {}
        self._wallets = {user: Wallet(site, user) for user in USERS}

    async def open(self):
        for user in USERS:
            for revision in set(REVISIONS):
                for gateway in (False, True):
                    url, answer = self._site.url(gateway and user), partial(self._answer, user)
                    client = Client(url, auth=user, revision=revision, on_question=answer, timeout=PATIENCE)
                    self._clients[user, revision, gateway] = await self.enter_async_context(client)
                    await client.list_tools()

    async def connect_wallets(self):
        async with asyncio.timeout(PATIENCE):
            await asyncio.gather(*(wallet.connect() for wallet in self._wallets.values()))

    def client(self, user, revision=NEW, gateway=False):
        return self._clients[user, revision, gateway]

    def wire(self, order):
        """A bare client, which repeats nothing and cancels nothing."""
        return Wire(self._site.url(order.gateway and order.user), order.user)

    def agree(self, user, result):
        """Note the yes that a bare client is going to give."""
        for question in result["inputRequests"].values():
            self.questions[user].append(json.loads(question["params"]["message"]))

    async def _answer(self, user, question):
        if question.url:
            await self._wallets[user].connect()
        else:
            self.questions[user].append(json.loads(question.message))
        return True

    def new_order(self, user, **choices):
        self.orders.append(order := Order(len(self.orders), user, **choices))
        return order

    async def shop(self, done):
        while not done():
            chance = random.Random(f"order {self._seed} {len(self.orders)}")
            options = _EXPRESS_CHOICES if chance.random() < _EXPRESS_SHARE else _CHOICES
            choices = {name: chance.choice(each) for name, each in options.items()}
            if choices["habit"] == LEAVES:
                choices |= _LEAVING | {"tool": options["tool"][0]}  # a bare client has no tasks
            order = self.new_order(**choices)
            await self.bounded(order, self._buy(order, chance))

    async def bounded(self, order, work):
        try:
            async with asyncio.timeout(PATIENCE):
                await work
        except TimeoutError:
            order.stuck = self.stuck = True

    async def fill(self, order):
        """Make its basket, and add two items at once."""
        client = self.client(order.user, order.revision, order.gateway)
        order.basket = (await self._insist(order, client, "create_basket", {})).text
        first = self._add(order, client) if self._plain_edits else self._add_once(order, client, "first")
        await asyncio.gather(first, self._add_once(order, client, "second"))

    async def _buy(self, order, chance):
        client = self.client(order.user, order.revision, order.gateway)
        other = self.client(order.user, chance.choice(REVISIONS), not order.gateway)
        await self.fill(order)
        if order.habit == LEAVES:
            await self._pay_and_leave(order, chance.uniform(0, 0.5))
            return
        if order.habit == HANGS_UP:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.pay(order, client), chance.uniform(0, 1))
        payers = [client, other] if order.habit == TWICE else [client]
        await asyncio.gather(*(self.pay(order, each) for each in payers))
        if order.habit == SPIED_ON:
            await self._spy(order)

    async def _add(self, order, client):
        item = f"add_item-{order.number}"
        order.edits[item] = "unknown"
        reply = await self._call(order, client, "add_item", {"basket": order.basket, "item": item})
        if not isinstance(reply, OutcomeUnknown):
            order.edits[item] = "refused" if isinstance(reply, Exception) else "done"

    async def _add_once(self, order, client, which):
        item = f"add_item_once-{order.number}-{which}"
        order.edits[item], arguments = "unknown", {"basket": order.basket, "item": item}
        while not _in_doubt(reply := await self._call(order, client, "add_item_once", arguments, key=item)):
            if _result(reply):
                order.edits[item] = "done"
                return
            await asyncio.sleep(0.2)

    async def pay(self, order, client=None):
        """Call until there is a receipt or a refusal, or the shop says that the outcome is unknown."""
        client = client or self.client(order.user)
        while not _in_doubt(reply := await self._call(order, client, order.tool, order.arguments)):
            if receipt := _result(reply):
                order.receipts.add(receipt)
                return
            if refusals := _refusals(reply):
                order.refusals |= refusals
                return
            if _reason(reply) == "not_connected":
                await self._wallets[order.user].connect()
            await asyncio.sleep(0.2)

    async def _pay_and_leave(self, order, after):
        wire = self.wire(order)
        self.calls["by owners"] += 1
        with suppress(aiohttp.ClientError, TimeoutError, ValueError):
            if order.tool == EXPRESS:
                await asyncio.wait_for(wire.call(order.tool, order.arguments), after)
                return
            asked = await wire.call(order.tool, order.arguments)
            if asked.status != 200 or not asked.messages or "inputRequests" not in asked.messages[-1].get("result", {}):
                return
            self.agree(order.user, asked.result)
            await asyncio.wait_for(wire.call(order.tool, order.arguments, **asked.answered(YES)), after)

    async def look(self, order):
        client = self.client(order.user)
        order.items = (await self._insist(order, client, "show_basket", {"basket": order.basket})).data["items"]

    async def _spy(self, order):
        spy = self.client(other_user(order.user), order.revision, order.gateway)
        for tool, arguments in (("show_basket", {"basket": order.basket}), (order.tool, order.arguments)):
            self.calls["by the wrong user"] += 1
            try:
                order.leaks.append((await spy.call(tool, arguments)).text)
            except FAILURES as error:
                if "charge-" in str(error) or "add_item" in str(error):
                    order.leaks.append(str(error))

    async def _insist(self, order, client, tool, arguments):
        while isinstance(reply := await self._call(order, client, tool, arguments), Exception):
            await asyncio.sleep(0.2)
        return reply

    async def _call(self, order, client, tool, arguments, key=None):
        self.calls["by owners"] += 1
        try:
            return await client.call(tool, arguments, key=key)
        except FAILURES as error:
            if _in_doubt(error):
                order.doubts.append(f"{tool}: {error}")
            if not _is_an_answer(order, error):
                order.failures.append(f"{tool}: {type(error).__name__}: {error}")
            return error


def _refusals(error):
    return {refusal for refusal in (REFUSAL, REJECTION) if refusal in str(error)}


def _reason(error):
    return _meta(error).get("nonstick/error")


def _is_an_answer(order, error):
    """Whether an error is what the shop should say, even with no fault."""
    cancelled = order.habit == HANGS_UP and "The task was cancelled." in str(error)
    return cancelled or _refusals(error) or _reason(error) == "pending"


def _in_doubt(reply):
    """Whether the shop says so. A client or a gateway that has merely lost its connection names no operation."""
    return isinstance(reply, OutcomeUnknown) and "nonstick/operation" in _meta(reply)


def _meta(error):
    result = getattr(error, "result", None)
    return result.raw.get("_meta", {}) if result else {}


def _result(reply):
    """The text of a success, or of the earlier one that a conflict carries."""
    if not isinstance(reply, Exception):
        return reply.text
    result = _meta(reply).get("nonstick/originalResult")
    return result and result["content"][0]["text"]
