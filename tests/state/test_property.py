"""Random histories of calls, duplicates, cuts, crashes, lost writes and lapsed leases keep the promise.

Throughout, no effect happens twice and every success carries the one receipt. At the end, once an
operator has told the truth about each doubt, every order can be finished. SEEDS=n tries more histories.
"""

import asyncio
import os
import random
import sqlite3
from collections import defaultdict
from contextlib import AsyncExitStack, closing, suppress

import aiohttp
import pytest

from nonstick import Context, Handle, Limits, ToolError
from nonstick._state import doubts, journal, state
from nonstick._store.base import StoreError
from nonstick._store.location import open_store, sqlite_path
from tests.harness.wire import ASKABLE, NO, TASKS, YES, Wire

from .replicas import Basket, agreed, hosted, new_server, polled

LIMITS = Limits(lease=600, wait=0.3, shutdown=0.1, task_attempts=1000)
TOOLS = ["stepped"] * 5 + ["whole"]
FAULTS = ["die before", "die after", *["lose the write", "lose the reply", "freeze", "freeze"] * 4]
ROUNDS = 4
ACTIONS = 80


class Replica:
    """A server that can die at any moment: from then on it reaches neither the store nor the provider."""

    def __init__(self, world):
        self.world = world
        self.dead = False
        self.server = new_server(world.name, world.url, limits=LIMITS, keys="k" * 32)
        self.server.handle(ttl=3600)(Basket)
        self.server.tool(self.create)
        self.server.tool(self.items)
        self.server.tool(self.stepped, once="basket", task=True)
        self.server.tool(self.whole, once="basket", task=True)

    def connect(self, url):
        store = open_store(url)
        write = store.write

        async def faulty(*writes):
            world = self.world
            fault = "" if world.calm or world.random.random() > 0.15 else world.random.choice(FAULTS)
            if fault == "freeze":
                await asyncio.to_thread(world.lapse)
                await asyncio.sleep(0.08)
            self.dead |= fault == "die before"
            if self.dead or fault == "lose the write":
                raise StoreError("unreachable")
            world.writing.add(landing := asyncio.ensure_future(write(*writes)))
            landing.add_done_callback(world.writing.discard)
            made = await asyncio.shield(landing)
            self.dead |= fault == "die after"
            if self.dead or fault == "lose the reply":
                raise StoreError("unreachable")
            return made

        store.write = faulty
        return store

    async def create(self, ctx: Context) -> str:
        return (await ctx.create(Basket())).id

    async def items(self, basket: Handle[Basket]) -> int:
        return len(basket.value.cents)

    async def stepped(self, basket: Handle[Basket], ctx: Context) -> str:
        async with basket.edit() as value:
            value.cents.append(1)
        await ctx.step("reserve", self.effect, basket.id, "reserve", ctx.key("reserve"))
        if not await ctx.confirm("Pay?"):
            raise ToolError("Not confirmed.")
        charge = ctx.step("charge", self.effect, basket.id, "charge", ctx.key("charge"))
        ship = ctx.step("ship", self.effect, basket.id, "ship", ctx.key("ship"), retry=True)
        return (await asyncio.gather(charge, ship))[0]

    async def whole(self, basket: Handle[Basket]) -> str:
        return await self.effect(basket.id, "charge", "")

    async def effect(self, basket: str, step: str, key: str) -> str:
        """Only the shipper honours keys."""
        world, done = self.world, self.world.effects[basket, step]
        fate = "fine" if world.calm else world.random.choice(["fine"] * 8 + ["declined", "lost", "unanswered"])
        if step == "ship" and not world.calm:
            fate = world.random.choice(["fine", "declined", "unanswered"])
        await asyncio.sleep(world.random.random() * 0.02)
        if self.dead or fate == "lost":
            raise ConnectionError
        if fate == "declined":
            raise ToolError("Declined.")
        if step != "ship" or key not in done:
            done.append(key)
        await asyncio.sleep(world.random.random() * 0.02)
        if fate == "unanswered":
            raise TimeoutError
        return receipt(basket, step)


def receipt(basket, step="charge"):
    return f"{step} of {basket}"


class World:
    def __init__(self, seed, url, lapse, patch):
        self.random, self.name, self.url, self.lapse, self.patch = (
            random.Random(seed),
            f"seed {seed}",
            url,
            lapse,
            patch,
        )
        self.calm = True
        self.writing = set()
        self.effects = defaultdict(list)
        self.replicas, self.calls, self.questions, self.tasks, self.funerals = [], [], [], [], []

    async def start(self):
        replica = Replica(self)
        self.patch.setattr(state, "open_store", replica.connect)
        replica.stack = AsyncExitStack()
        replica.url = await replica.stack.enter_async_context(hosted(replica.server))
        await Wire(replica.url, "alice").call("items", {"basket": "opens the store"})
        self.replicas.append(replica)

    async def replace_the_dead(self, count=2):
        for replica in [each for each in self.replicas if each.dead]:
            self.replicas.remove(replica)
            self.funerals.append(asyncio.create_task(replica.stack.aclose()))
        while len(self.replicas) < count:
            await self.start()

    def wire(self, tasks=False):
        return Wire(self.random.choice(self.replicas).url, "alice", TASKS if tasks else ASKABLE)

    async def send(self, order, **continuation):
        tool, basket = order
        with suppress(aiohttp.ClientError, IndexError):
            reply = await self.wire(self.random.random() < 0.3).call(tool, {"basket": basket}, **continuation)
            result = reply.messages[-1].get("result", {})
            if "requestState" in result:
                self.questions.append((order, reply))
            elif "taskId" in result:
                self.tasks.append((order, result["taskId"]))
            else:
                self.check_result(basket, result)

    async def tend(self, order, id):
        with suppress(aiohttp.ClientError, IndexError):  # there may be no replica just now, or no reply
            wire = self.wire(tasks=True)
            task = (await wire.request("tasks/get", taskId=id)).messages[-1].get("result", {})
            self.check_result(order[1], task.get("result"))
            # Cancelling is the one way to interrupt a body, and is the client's word that it may run again.
            if order[0] == "stepped" and self.random.random() < 0.3:
                await wire.request("tasks/cancel", taskId=id)
            elif "inputRequests" in task:
                responses = dict.fromkeys(task["inputRequests"], self.random.choice([YES, YES, NO]))
                await wire.request("tasks/update", taskId=id, inputResponses=responses)

    def check_result(self, basket, result):
        if result and not result.get("isError"):
            assert result["content"][0]["text"] == receipt(basket) and self.effects[basket, "charge"]

    async def settle_doubts(self):
        """As the manual says: make sure that the replicas are gone, then look at the provider's books."""
        for replica in self.replicas:
            replica.dead = True
        await self.replace_the_dead(0)
        await asyncio.gather(*self.writing, return_exceptions=True)
        async with AsyncExitStack() as stack:
            store = open_store(self.url)
            stack.push_async_callback(store.close)
            await asyncio.to_thread(self.lapse)
            for operation in await doubts.in_doubt(store):
                basket = operation["arguments"].split('"')[3]
                for step in [each["step"] for each in operation["steps"] if each["status"] == "in doubt"]:
                    name = "charge" if step == "body" else step.partition("#")[0]
                    value = (receipt(basket, name),) if self.effects[basket, name] else None
                    await doubts.resolve(store, operation["id"], step, value)
        await self.replace_the_dead()

    async def act(self, orders):
        choose, draw = self.random.choice, self.random.random()
        if draw < 0.35:
            self.calls.append(asyncio.create_task(self.send(choose(orders))))
        elif draw < 0.6 and self.questions:
            order, reply = choose(self.questions[-6:])
            answer = reply.answered(choose([YES, YES, YES, NO]))
            self.calls += [asyncio.create_task(self.send(order, **answer)) for _ in range(choose([1, 3]))]
        elif draw < 0.75 and self.tasks:
            self.calls.append(asyncio.create_task(self.tend(*choose(self.tasks[-4:]))))
        elif draw < 0.8 and self.calls:
            choose(self.calls[-4:]).cancel()
        await self.replace_the_dead()
        await asyncio.sleep(0.004)

    async def finish(self, tool, basket):
        """The result of an order, as a patient client gets it. An earlier task may have to be seen to its end."""
        wire = self.wire(tasks=True)
        for _ in range(20):
            result = (await agreed(wire, tool, {"basket": basket})).result
            while "taskId" in result and (task := await polled(wire, result["taskId"], "input_required")):
                if task["status"] != "input_required":
                    break
                responses = dict.fromkeys(task["inputRequests"], YES)
                await wire.request("tasks/update", taskId=result["taskId"], inputResponses=responses)
            result = (await agreed(self.wire(), tool, {"basket": basket})).result
            if not result.get("isError"):
                return result
            await self.settle_doubts()
            wire = self.wire(tasks=True)
        raise AssertionError(result)


@pytest.fixture
def lapse(store_url, request):
    """End every lease now, as if all holders had been paused for too long."""
    path = sqlite_path(store_url)
    held = "SELECT key FROM nonstick_rows WHERE lease > 0"
    if path is None:
        cluster = request.getfixturevalue("postgres")
        statement = f"UPDATE nonstick_rows SET lease = 0 WHERE key IN ({held} FOR UPDATE SKIP LOCKED)"
        return lambda: cluster.execute(statement, store_url)

    def lapse():
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
            db.execute("UPDATE nonstick_rows SET lease = 0")

    return lapse


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 1))))
async def test_no_history_repeats_an_effect_or_loses_a_result(store_url, lapse, monkeypatch, seed):
    monkeypatch.setattr(journal, "_CHANGES_PER_PAGE", 2)  # so that short operations have pages too
    world = World(seed, store_url, lapse, monkeypatch)
    try:
        await world.replace_the_dead()
        orders = [(tool, (await world.wire().call("create")).text) for tool in TOOLS * ROUNDS]
        world.calm = False
        for first in range(0, len(orders), len(TOOLS)):
            for _ in range(ACTIONS):
                await world.act(orders[first : first + len(TOOLS)])
                assert all(len(done) <= 1 for done in world.effects.values()), dict(world.effects)
            await world.settle_doubts()
        world.calm = True
        await world.settle_doubts()
        outcomes = await asyncio.gather(*world.calls, return_exceptions=True)
        assert [outcome for outcome in outcomes if isinstance(outcome, Exception)] == []
        for tool, basket in orders:
            world.check_result(basket, await world.finish(tool, basket))
            steps = ["reserve", "charge", "ship"] if tool == "stepped" else ["charge"]
            assert [len(world.effects[basket, step]) for step in steps] == [1] * len(steps)
            assert (await world.wire().call("items", {"basket": basket})).text == str(int(tool == "stepped"))
    finally:
        await asyncio.gather(*world.funerals, *(replica.stack.aclose() for replica in world.replicas))
