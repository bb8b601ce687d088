"""Those whom an operation waits for: a webhook that sends signals, and people who decide on approvals."""

from nonstick import Caller, OperationError

from .programs import SCOPE

_SENDS = 3


class Outsiders:
    def __init__(self, order, operator, operations):
        self._order, self._world, self._operator, self._operations = order, order.world, operator, operations
        self._values = []
        self._seen = []  # each approval that has been on somebody's screen, with its row

    async def signal(self, name):
        """A new one, one that was sent before, or one that fits no wait. A webhook is repeated until it succeeds."""
        world = self._world
        kind = "new" if world.calm else world.random.choice(["new"] * 4 + ["again", "misfit"])
        if kind == "new" or not self._values:
            self._values.append(f"word-{self._order.number}-{len(self._values) + 1}")
        value = 0 if kind == "misfit" else self._values[-1]
        for _ in range(_SENDS):
            self._order.note("signal", name=name, value=value)
            if await world.replica().signal(name, value):
                self._order.note("signalled", name=name, value=value)
                return

    async def decide(self):
        """Anybody, on anything that was ever shown, even if that is decided or out of date."""
        chance = self._world.random
        shown = _waits(await self._operator.look(), "approval")
        self._seen += shown
        if self._seen:
            row, wait = chance.choice(shown if shown and chance.random() < 0.8 else self._seen)
            by = chance.choice(["carol", "carol", "carol", None, row["caller"], "dave"])
            await self._decide(row, wait, by, yes=chance.random() < 0.7)

    async def oblige(self):
        """Give every operation what it is waiting for. False if none waits."""
        rows = await self._operator.look()
        for row, wait in _waits(rows, "approval"):
            await self._decide(row, wait, "carol", yes=True)
        for name in sorted({wait["name"] for _, wait in _waits(rows, "signal")}):
            await self.signal(name)
        return any(wait["kind"] != "confirmation" for row in rows for wait in row["waiting_for"])

    async def _decide(self, row, wait, by, yes):
        entitled = by != "dave"
        caller = by and Caller(by, scopes=frozenset([SCOPE] * entitled))
        facts = {name: row[name] for name in ("operation", "caller", "cents")}
        facts |= {"approval": wait["name"], "message": wait["message"], "by": by, "entitled": entitled, "yes": yes}
        decide = self._operations.approve if yes else self._operations.reject
        try:
            await decide(row["id"], by=caller, approval=wait["name"])
            self._order.note("decided", **facts)
        except OperationError as error:
            self._order.note("not decided", **facts, why=str(error))


def _waits(rows, kind):
    return [(row, wait) for row in rows for wait in row["waiting_for"] if wait["kind"] == kind]
