"""Replicas of `servers/waiting.py` on a new store, and what they have done."""

import asyncio
import secrets

from tests.harness.processes import eventually
from tests.harness.wire import ASKABLE, TASKS, Wire

from ._harness import nonstick
from ._load import CONNECTIONS, BenchError

_SLOWEST_QUEUE = 600


class Shop:
    def __init__(self, bench, store):
        self.url = store.new()
        self._bench = bench
        self._store = store
        self._ledger = bench.folder / f"ledger-{secrets.token_hex(4)}"
        self._ledger.touch()

    def replica(self, url=None, **env):
        env |= {"NONSTICK_STORE": url or self.url, "BENCH_LEDGER": self._ledger}
        return self._bench.start(nonstick("serve", "bench/servers/waiting.py"), env)

    def position(self):
        return self._ledger.stat().st_size

    def noted(self, what, since=0):
        """Pairs of an order and a time."""
        with self._ledger.open() as ledger:
            ledger.seek(since)
            return [(order, float(at)) for each, order, at in map(str.split, ledger) if each == what]

    def statuses(self):
        return dict(self._store.query(self.url, "SELECT status, count(*) FROM nonstick_operations GROUP BY status"))

    async def reach(self, **statuses):
        try:
            await eventually(lambda: self.statuses() == statuses, _SLOWEST_QUEUE)
        except AssertionError:
            raise BenchError(f"expected the operations {statuses}, but there are {self.statuses()}") from None

    async def fill(self, replica, orders, *, waits):
        """Orders with numbers from 0, of which the odd ones are tasks."""

        async def buyer(numbers):
            for number in numbers:
                await buy(replica, str(number), waits=waits, task=number % 2)

        numbers = iter(range(orders))
        await asyncio.gather(*(buyer(numbers) for _ in range(CONNECTIONS)))
        await self.reach(**{"waiting" if waits else "done": orders})


async def buy(replica, order, *, waits, task=False):
    reply = await Wire(replica.url, capabilities=TASKS if task else ASKABLE).call(
        "buy", {"order": order, "waits": waits}
    )
    result = reply.messages[-1].get("result")
    if result is None or (result.get("isError") and result["_meta"].get("nonstick/error") != "pending"):
        raise BenchError(f"the reply to an order was {reply.messages[-1]}")
