"""A replica's way to the store, on which requests and replies are delayed and lost."""

from nonstick._store.base import StoreError
from nonstick._store.groups import WRITTEN
from nonstick._store.rows import OperationWrite

from .loop import deliver
from .memory import MemoryStore

_TIMEOUT = 0.05
_READ_MISHAPS = ["lose the read", "delay the read"]
_WRITE_MISHAPS = [
    *["lose the write", "lose the reply"] * 3,
    *["land late", "upset the replica"] * 2,
    "delay the reply",
    "cut the replica off",
]


def _at_once(coroutine):
    """The value of a `MemoryStore` method, none of which waits for anything."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("The store in memory waited.")


def _reading(method):
    async def read(self, *arguments):
        world = self.world
        mishap = "lose the read" if self.is_cut_off else world.mishap(world.rates["read"], _READ_MISHAPS)
        if mishap:
            ids = list(arguments[0]) if method is MemoryStore._operation else []
            world.note("read", replica=self.replica.name, ids=ids, mishap=mishap)
        if mishap == "lose the read":
            return await self.reply(_TIMEOUT, StoreError("no reply"))
        return await self.reply(world.delay() if mishap else world.latency(), _at_once(method(self, *arguments)))

    return read


def _writing(method, ids_of):
    """`ids_of` gives the operations that a batch is about, with None for a write that may be about any."""

    async def write(self, batch):
        world, replica, ids = self.world, self.replica, ids_of(batch)
        reply = replica.loop.create_future()
        mishap = "lose the write" if self.is_cut_off else world.mishap(world.rates["write"], _WRITE_MISHAPS)
        if mishap:
            world.note("write", replica=replica.name, ids=[id for id in ids if id], mishap=mishap)

        def arrive():
            outcomes = _at_once(method(self, batch))
            if method is MemoryStore._write:
                self.note_writes(batch, outcomes)
            if mishap == "upset the replica":
                world.upset(replica)
            if mishap == "delay the reply":
                world.in_transit(world.delay(), deliver, reply, outcomes)
            elif mishap not in ("lose the reply", "land late"):
                world.loop.call_later(world.latency(), deliver, reply, outcomes)

        if mishap == "cut the replica off":
            self.cut_off()
        elif mishap == "land late":
            world.in_transit(_TIMEOUT + world.delay(), arrive, ids=ids)
        elif mishap != "lose the write":
            world.loop.call_later(world.latency(), arrive)
        if mishap in ("lose the write", "cut the replica off", "lose the reply", "land late"):
            world.loop.call_later(_TIMEOUT, deliver, reply, StoreError("no reply"))
        replica.writing.append(ids)
        try:
            return await reply
        finally:
            replica.writing.remove(ids)

    return write


def _written(groups):
    return [getattr(write, "id", None) for group in groups for write in group]


def _renewed(renewals):
    return [renewal.key if isinstance(renewal.token, str) else None for renewal in renewals]


class RemoteStore(MemoryStore):
    def __init__(self, replica):
        super().__init__(replica.world.database)
        self.replica, self.world = replica, replica.world
        self.is_cut_off = False

    def cut_off(self):
        seconds = self.world.delay()
        self.replica.note("cut off", seconds=seconds)
        self.is_cut_off = True
        self.world.in_transit(seconds, setattr, self, "is_cut_off", False)

    def note_writes(self, groups, outcomes):
        """For whoever reads a history, and for the tally. The judge does not look into the store."""
        for group, outcome in zip(groups, outcomes, strict=True):
            for write in group:
                if isinstance(write, OperationWrite):
                    facts = {"status": write.status, "events": [entry.type for entry in write.entries]}
                    self.world.note("store", replica=self.replica.name, ids=[write.id], outcome=outcome, **facts)
                    if outcome == WRITTEN:
                        self.replica.holders[write.id] = write.holder
        if len(groups) > 1:
            self.world.note("group commit", writes=len(groups))
        self.world.note_closings()

    def reply(self, delay, outcome):
        future = self.replica.loop.create_future()
        self.replica.loop.call_later(delay, deliver, future, outcome)
        return future

    _get = _reading(MemoryStore._get)
    _value = _reading(MemoryStore._value)
    _operation = _reading(MemoryStore._operation)
    _history = _reading(MemoryStore._history)
    _find = _reading(MemoryStore._find)
    due = _reading(MemoryStore.due)
    scan = _reading(MemoryStore.scan)
    _write = _writing(MemoryStore._write, _written)
    _renew = _writing(MemoryStore._renew, _renewed)
    append_audit = _writing(MemoryStore.append_audit, lambda _: [])
