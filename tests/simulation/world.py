"""Everything in one history: the clock, the replicas, their surroundings, and the record of what happened."""

import random
from collections import Counter

from .issuer import Issuer
from .loop import Loop, Scheduler
from .memory import Database, MemoryStore
from .programs import PEOPLE
from .provider import Provider
from .replica import Replica

_REPLICAS = 2
# How often a message meets a mishap. One rate of each kind is drawn, so that some are quiet and some wild.
_STORE_RATES = {"write": (0, 0.03, 0.03, 0.08, 0.15), "read": (0, 0, 0, 0.03)}  # for a history
_ORDER_RATES = {
    "provider": (0, 0.15, 0.3, 0.5),
    "declared": (0, 0.3, 0.5, 0.7),  # a request to the provider for an undo, or for a step that has `tries`
    "check": (0, 0.3, 0.7),
}
# The mean time between two orders, and how many of their upsets of a replica are carried out: each hits all in a crowd.
_CROWDS = ((0.003, 0.15), (0.05, 0.3), (0.3, 0.7), (0.8, 1))


class World:
    def __init__(self, seed, program):
        self.random = random.Random(seed)
        self.program = program
        self.scheduler = Scheduler()
        self.loop = Loop(self.scheduler, self)
        self.database = Database()
        self.provider = Provider(self)
        self.issuer = Issuer(self)
        self.receipts = {}  # in the author's own database
        self.abandoning = {}  # by id, the order and name of each operation that is being undone before it is closed
        self.records = []
        self.replicas = []
        self.orders = {}
        self.release = program  # what a new replica runs
        self.calm = True
        self.delayed = Counter()  # what is on its way, by the id of its operation. Under None, it may concern any
        self.gap, self._upsets = self.random.choice(_CROWDS)
        self.rates = self.draw(_STORE_RATES)
        self.note("program", **program.facts)

    def draw(self, rates):
        return {kind: self.random.choice(each) for kind, each in rates.items()}

    def note(self, type, **facts):
        """Add a record, and give its number."""
        facts["n"] = number = len(self.records)
        facts["at"], facts["type"] = self.scheduler.now, type
        self.records.append(facts)
        return number

    def note_closings(self):
        """As an operator would who kept watching the list: from here on, the same call is a new operation."""
        for id in [id for id in self.abandoning if self.database.operations[id].status == "abandoned"]:
            order, operation = self.abandoning.pop(id)
            order.note("abandoned", operation=operation)

    def order(self, name):
        return self.orders[name.partition(".")[0]]

    def open_store(self):
        return MemoryStore(self.database)

    def latency(self):
        return 0.001 + self.random.random() * 0.004

    def delay(self):
        """Shorter or longer than a lease."""
        return self.random.choice([0.05, 0.3, 1.2, 1.6])

    def mishap(self, rate, choices):
        if self.calm or self.random.random() >= rate:
            return None
        mishap = self.random.choice(choices)
        if mishap in ("upset the replica", "cut the replica off") and not self.may_upset():
            return None
        return mishap

    def may_upset(self):
        return self.random.random() < self._upsets

    def in_transit(self, seconds, function, *arguments, ids=(None,)):
        """Do something later that an operator would wait for."""

        def arrive():
            self.delayed -= Counter(ids)
            function(*arguments)

        self.delayed.update(ids)
        self.loop.call_later(seconds, arrive)

    def replica(self):
        """The one that a load balancer picks. It does not know which are paused."""
        return self.random.choice(self.serving())

    def serving(self):
        while len(found := [each for each in self.replicas if each.state in ("up", "paused")]) < _REPLICAS:
            self.replicas.append(Replica(self, f"replica {len(self.replicas) + 1}", self.release))
        return found

    def upset(self, replica):
        how = self.random.choice(["crash", "crash", "pause", "pause", "shut down"])
        if self.calm or replica.state == "gone":
            return
        if how == "crash":
            replica.crash()
        elif replica.state == "up" and how == "pause":
            replica.pause(self.delay())
        elif replica.state == "up":
            replica.shut_down()


class Order:
    """One thing that is wanted, with its own users, outside state and luck. It becomes one operation or a few."""

    def __init__(self, world):
        self.world, self.number = world, len(world.orders) + 1
        self.name = f"order {self.number}"
        is_shared = world.random.random() < (0.7 if world.program.shared else 0.1)
        self.people = [f"{who} {self.number}" for who in ("alice", "bob")[: 1 + is_shared]]
        self.outside = {"price": 7, "people": PEOPLE, "express": False, "funds": True, "broken": False}
        self.connected = set()  # the people who have connected their account at the bank
        self.grants = {}  # by person, the record of the last time that the issuer let them do that
        self.ledger = []  # its part of the provider's
        self.unanswered = 0  # requests to the provider
        self.ids = set()  # of the operations that the operator has seen
        self.born = {}  # by operation, the record at which it last became a new one
        self.rates = world.draw(_ORDER_RATES)
        world.orders[self.name] = self

    def note(self, type, **facts):
        number = self.world.note(type, order=self.number, **facts)
        if type in ("abandoned", "expired"):
            self.born[facts["operation"]] = number
        return number

    def mishap(self, operation, kind, choices):
        mishap = self.world.mishap(self.rates[kind], choices)
        if mishap not in (None, "decline"):
            self.note("mishap", operation=operation, what=mishap)
        return mishap

    def account(self, caller):
        return {"caller": caller, "connected": caller in self.connected, "grant": self.grants.get(caller, 0)}

    def is_quiet(self):
        """Whether no replica can still be at work on a step that is listed as in doubt."""
        delayed = self.world.delayed
        return not self.unanswered and None not in delayed and self.ids.isdisjoint(delayed)

    def standing(self, operation):
        """The ledger's entries of the effects that have not been undone."""
        done = [entry for entry in self.ledger if entry["operation"] == operation and entry["outcome"] == "carried out"]
        undone = {entry["undoes"] for entry in done}
        return [entry for entry in done if not entry["undoes"] and entry["receipt"] not in undone]

    def change_outside(self, name, value):
        if self.outside[name] != value:
            self.outside[name] = value
            self.note("outside", name=name, value=value)
