"""What goes wrong, and when. The seed fixes the order; the machine decides which call each fault hits."""

import itertools
import random
import threading
import time
from collections import Counter

from .site import GATEWAYS, LEASE, REPLICAS

_CHECKOUTS_A_CYCLE = 2000
_CUT_EVERY = 0.5


class Faults:
    """Its methods block, so they run on a thread. `begun()` counts the checkouts so far."""

    def __init__(self, site, seed, begun):
        self.counts = Counter()
        self.stop = threading.Event()
        self._site = site
        self._seed = seed
        self._begun = begun
        self._random = random.Random(f"faults {seed}")
        self._replicas = itertools.cycle(REPLICAS)
        self._gateways = itertools.cycle(GATEWAYS)

    def roll(self):
        """A deployment of every process, which also makes the replicas seal with another key."""
        self._site.rotate()
        for name in (*REPLICAS, *GATEWAYS):
            self._site.restart(name)
            self.counts["graceful restarts"] += 1

    def storm(self, checkouts):
        """Whole cycles of every fault, spread over the checkouts that remain."""
        cycle = [self._kill, self._kill, self._restart, self._pause, self._break_store, self._kill_gateway]
        cycles = range(max(1, checkouts // _CHECKOUTS_A_CYCLE))
        plan = [fault for _ in cycles for fault in self._random.sample(cycle, len(cycle))]
        first = self._begun()
        for number, fault in enumerate(plan, 1):
            self._reach(max(first + (checkouts - first) * number // (len(plan) + 1), self._begun() + 10))
            if not self.stop.is_set():
                self._site.rotate()
                fault()
        self._reach(checkouts)

    def cut(self):
        chance = random.Random(f"cuts {self._seed}")
        while not self.stop.wait(chance.uniform(0, 2 * _CUT_EVERY)):
            self._site.cut(chance.choice([*REPLICAS, *GATEWAYS]))
            self.counts["cuts of all connections to one process"] += 1

    def _reach(self, checkouts):
        while self._begun() < checkouts and not self.stop.wait(0.02):
            pass

    def _kill(self):
        self._site.kill(next(self._replicas))
        self.counts["replicas killed"] += 1

    def _kill_gateway(self):
        self._site.kill(next(self._gateways))
        self.counts["gateways killed"] += 1

    def _restart(self):
        self._site.restart(next(self._replicas))
        self.counts["graceful restarts"] += 1

    def _pause(self):
        with self._site.paused(self._random.choice(REPLICAS)):
            time.sleep(LEASE + self._random.uniform(0.5, 1.5))
        self.counts["replicas paused for longer than a lease"] += 1

    def _break_store(self):
        with self._site.store_down():
            time.sleep(self._random.uniform(0.5, 4))
        self.counts["database crashes (SQLite: held locks)"] += 1
