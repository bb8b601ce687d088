"""What goes wrong, and when. The seed fixes the order; the machine decides which call each fault hits."""

import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from .databases import PostgreSQL
from .orders import FIRST, SECOND
from .site import GATEWAYS, LEASE, REPLICAS

_CUT_EVERY = 0.5
_LEAST_BETWEEN = 3  # checkouts from one fault to the next

KINDS = (
    CUTS := "cuts of all connections to one process",
    KILLS := "replicas killed",
    GATEWAY_KILLS := "gateways killed",
    PAUSES := "replicas paused for longer than a lease",
    RESTARTS := "graceful restarts",
    DEPLOYS := "rolling deploys that change the code",
    OUTAGES := "database crashes (SQLite: held locks)",
    FAILOVERS := "failovers to the standby",
    AIMED := "kills and outages in the midst of a token's refresh",
)


class Faults:
    """Its methods block, so they run on a thread. `begun()` counts the checkouts so far."""

    def __init__(self, site, issuer, seed, begun):
        self.counts = Counter(dict.fromkeys(KINDS, 0))
        self.stop = threading.Event()
        self._site = site
        self._issuer = issuer
        self._seed = seed
        self._begun = begun
        self._random = random.Random(f"faults {seed}")
        self._replicas = itertools.cycle(REPLICAS)
        self._gateways = itertools.cycle(GATEWAYS)

    def roll(self):
        """A deploy of every process, which also makes the replicas seal with another key."""
        self._site.rotate()
        with ThreadPoolExecutor(1) as meanwhile:
            gateways = meanwhile.map(self._site.restart, GATEWAYS)
            self._deploy()
            self.counts[RESTARTS] += len(list(gateways))

    def storm(self, checkouts, cycles):
        """Cycles of every fault, spread over the checkouts that remain. It ends on the first edition."""
        cycle = [self._kill, self._kill_in_refresh, self._kill_gateway, self._pause, self._deploy, self._break_store]
        if isinstance(self._site.databases, PostgreSQL):
            cycle.append(self._fail_over)
        plan = [fault for _ in range(cycles) for fault in self._random.sample(cycle, len(cycle))]
        if cycles % 2 == 0:
            plan.append(self._deploy)
        first = self._begun()
        for number, fault in enumerate(plan, 1):
            self._reach(max(first + (checkouts - first) * number // (len(plan) + 1), self._begun() + _LEAST_BETWEEN))
            if not self.stop.is_set():
                self._site.rotate()
                fault()
        self._reach(checkouts)

    def cut(self):
        chance = random.Random(f"cuts {self._seed}")
        while not self.stop.wait(chance.uniform(0, 2 * _CUT_EVERY)):
            self._site.cut(chance.choice([*REPLICAS, *GATEWAYS]))
            self.counts[CUTS] += 1

    def _reach(self, checkouts):
        while self._begun() < checkouts and not self.stop.wait(0.02):
            pass

    def _aim(self):
        """Wait until the issuer has spent a refresh token and not yet answered. Gives the replica that sent it."""
        name = self._site.name_of(self._issuer.next_refresh())
        self.counts[AIMED] += name is not None
        return name

    def _kill(self, name=None):
        self._site.kill(name or next(self._replicas))
        self.counts[KILLS] += 1

    def _kill_in_refresh(self):
        self._kill(self._aim())

    def _kill_gateway(self):
        self._site.kill(next(self._gateways))
        self.counts[GATEWAY_KILLS] += 1

    def _deploy(self):
        self._site.edition = SECOND if self._site.edition == FIRST else FIRST
        for name in REPLICAS:
            self._site.restart(name)
            self.counts[RESTARTS] += 1
        self.counts[DEPLOYS] += 1

    def _pause(self):
        with self._site.paused(self._random.choice(REPLICAS)):
            time.sleep(LEASE + self._random.uniform(0.5, 1.5))
        self.counts[PAUSES] += 1

    def _break_store(self):
        self._aim()
        with self._site.databases.down():
            time.sleep(self._random.uniform(0.5, LEASE + 2))
        self.counts[OUTAGES] += 1

    def _fail_over(self):
        self._aim()
        with self._site.databases.failing_over():
            time.sleep(self._random.uniform(0.5, LEASE + 2))
        self.counts[FAILOVERS] += 1
