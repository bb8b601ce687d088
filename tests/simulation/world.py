"""Everything in one history: the clock, the replicas, their surroundings, and the record of what happened."""

import random

from .loop import Loop, Scheduler
from .memory import Database, MemoryStore
from .programs import PEOPLE
from .provider import Provider
from .replica import Replica

_REPLICAS = 2
# How often a message meets a mishap. Each history has one rate for each kind, so that some are quiet and some wild.
_RATES = {
    "provider": (0, 0.15, 0.3, 0.5),
    "declared": (0, 0.3, 0.5, 0.7),  # a request to the provider for an undo, or for a step that has `tries`
    "check": (0, 0.3, 0.7),
    "write": (0, 0, 0.03, 0.08, 0.15),
    "read": (0, 0, 0, 0.03),
}


class World:
    def __init__(self, seed, program):
        self.random = random.Random(seed)
        self.program = program
        self.scheduler = Scheduler()
        self.loop = Loop(self.scheduler, self)
        self.database = Database()
        self.provider = Provider(self)
        self.receipts = {}  # in the author's own database
        self.abandoning = {}  # by id, the operations that are being undone before they are closed
        self.outside = {"price": 7, "people": PEOPLE, "express": False, "funds": True, "broken": False}
        self.records = []
        self.replicas = []
        self.release = program  # what a new replica runs
        self.calm = True
        self.delayed = 0
        self._rates = {kind: self.random.choice(rates) for kind, rates in _RATES.items()}
        self.note("program", **program.facts)

    @property
    def now(self):
        return self.scheduler.now

    def note(self, type, **facts):
        """Add a record, and give its number."""
        number = len(self.records)
        self.records.append({"n": number, "at": self.scheduler.now, "type": type, **facts})
        return number

    def note_writes(self, replica, batch, outcomes, mishap):
        """For whoever reads a history. The judge does not look into the store."""
        for group, outcome in zip(batch, outcomes, strict=True):
            writes = [_describe(write) for write in group] if type(group) in (tuple, list) else ["renewal"]
            if mishap or writes != ["renewal"]:
                self.note("store", replica=replica.name, writes=writes, outcome=outcome, mishap=mishap)

    def note_closings(self):
        """As an operator would who kept watching the list: from here on, the same call is a new operation."""
        for id in [id for id in self.abandoning if self.database.operations[id].status == "abandoned"]:
            self.note("abandoned", operation=self.abandoning.pop(id))

    def open_store(self):
        return MemoryStore(self.database)

    def latency(self):
        return 0.001 + self.random.random() * 0.004

    def delay(self):
        """Shorter or longer than a lease."""
        return self.random.choice([0.05, 0.3, 1.2, 1.6])

    def mishap(self, kind, choices):
        if self.calm or self.random.random() >= self._rates[kind]:
            return None
        return self.random.choice(choices)

    def in_transit(self, seconds, function, *arguments):
        """Do something later that an operator would wait for."""

        def arrive():
            self.delayed -= 1
            function(*arguments)

        self.delayed += 1
        self.loop.call_later(seconds, arrive)

    def is_quiet(self):
        return not self.delayed and not self.provider.unanswered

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

    def change_outside(self, name, value):
        if self.outside[name] != value:
            self.outside[name] = value
            self.note("outside", name=name, value=value)


def _describe(write):
    if not hasattr(write, "entries"):
        return "handle"
    return f"{write.id[:6]} {write.status}: {', '.join(entry.type for entry in write.entries)}"
