"""Outside services for steps to call, and what a test reads off an operation."""

from collections import defaultdict

from nonstick import step
from tests.harness.processes import eventually
from tests.promises.outcomes import meta

ORDER = {"order": "17"}


class LostReply(Exception):
    """As a fault: the request is carried out, and then this is raised."""


class Shop:
    def __init__(self):
        self.done = []  # what was carried out, in order
        self.keys = defaultdict(list)  # of each request, by what it asked for
        self.faults = defaultdict(list)  # what the next requests meet

    def act(self, what, key=None):
        self.keys[what].append(key)
        fault = self.faults[what].pop(0) if self.faults[what] else None
        if fault is not None and fault is not LostReply:
            raise fault
        self.done.append(what)
        if fault is LostReply:
            raise LostReply
        return f"{what}-receipt"

    def find(self, what):
        if self.faults[f"find {what}"]:
            raise self.faults[f"find {what}"].pop(0)
        return f"{what}-receipt" if self.done.count(what) > self.done.count(f"undo {what}") else None

    def step(self, what, *, check=False, undo=False, **options):
        """A step's function, which takes a key. `undo` may be the options of the undo's own `@step`."""

        async def run(key: str | None = None) -> str:
            return self.act(what, key)

        async def find(key=None):
            return self.find(what)

        async def take_back(receipt, key=None):
            assert receipt == f"{what}-receipt"
            return self.act(f"undo {what}", key)

        if isinstance(undo, dict):
            step(**undo)(take_back)
        if check or undo or options:
            step(check=find if check else None, undo=take_back if undo else None, **options)(run)
        return run


def reason(result):
    return meta(result, "error")


async def reaches(pair, status):
    """The pair's only operation, once it has this status."""

    async def found():
        listed = await pair.servers[0].operations.list()
        return len(listed) == 1 and listed[0]["status"] == status and listed[0]

    return await eventually(found)


async def history(pair, id):
    return (await pair.servers[0].operations.show(id))["history"]
