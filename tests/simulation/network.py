"""A replica's way to the store, on which requests and replies are delayed and lost."""

from nonstick._store.base import StoreError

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
        mishap = "lose the read" if self.is_cut_off else world.mishap("read", _READ_MISHAPS)
        if mishap == "lose the read":
            return await self.reply(_TIMEOUT, StoreError("no reply"))
        return await self.reply(world.delay() if mishap else world.latency(), _at_once(method(self, *arguments)))

    return read


def _writing(method):
    async def write(self, batch):
        world, replica = self.world, self.replica
        reply = replica.loop.create_future()
        mishap = "lose the write" if self.is_cut_off else world.mishap("write", _WRITE_MISHAPS)

        def arrive():
            outcomes = _at_once(method(self, batch))
            world.note_writes(replica, batch, outcomes, mishap)
            world.note_closings()
            if mishap == "upset the replica":
                world.upset(replica)
            if mishap == "delay the reply":
                world.in_transit(world.delay(), deliver, reply, outcomes)
            elif mishap not in ("lose the reply", "land late"):
                world.loop.call_later(world.latency(), deliver, reply, outcomes)

        if mishap == "cut the replica off":
            self.cut_off()
        if mishap in ("lose the write", "cut the replica off"):
            world.note_writes(replica, batch, ["lost"] * len(batch), mishap)
        elif mishap == "land late":
            world.in_transit(_TIMEOUT + world.delay(), arrive)
        else:
            world.loop.call_later(world.latency(), arrive)
        if mishap in ("lose the write", "cut the replica off", "lose the reply", "land late"):
            world.loop.call_later(_TIMEOUT, deliver, reply, StoreError("no reply"))
        replica.writing += 1
        try:
            return await reply
        finally:
            replica.writing -= 1

    return write


class RemoteStore(MemoryStore):
    def __init__(self, replica):
        super().__init__(replica.world.database)
        self.replica, self.world = replica, replica.world
        self.is_cut_off = False

    def cut_off(self):
        seconds = self.world.delay()
        self.world.note("cut off", replica=self.replica.name, seconds=seconds)
        self.is_cut_off = True
        self.world.in_transit(seconds, setattr, self, "is_cut_off", False)

    def reply(self, delay, outcome):
        future = self.replica.loop.create_future()
        self.world.loop.call_later(delay, deliver, future, outcome)
        return future

    _get = _reading(MemoryStore._get)
    _value = _reading(MemoryStore._value)
    _operation = _reading(MemoryStore._operation)
    _history = _reading(MemoryStore._history)
    _find = _reading(MemoryStore._find)
    due = _reading(MemoryStore.due)
    _write = _writing(MemoryStore._write)
    _renew = _writing(MemoryStore._renew)
