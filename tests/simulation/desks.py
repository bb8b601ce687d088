"""A live object, the tools beside the generated one that make, use and close it, and the clients who call those."""

import asyncio
import zlib
from contextlib import contextmanager
from unittest.mock import patch

from nonstick import Context, Handle
from nonstick._runtime.notifications import Feed

STRANGER = "mallory"


class Desk:
    """It does nothing but tell the history who is at it, and when."""

    def __init__(self, order, owner):
        replica = asyncio.get_running_loop().process
        self.order = replica.world.order(order)
        self.number = self.order.note("desk made", replica=replica.name, owner=owner)

    @contextmanager
    def used(self, request, turn):
        """`turn` is the same for all that one run of a handler does."""
        facts = {"request": request.id, "caller": request.caller.subject}
        number = self.order.note("desk used", desk=self.number, turn=turn, **facts)
        try:
            yield
        finally:
            self.order.note("desk left", use=number)

    async def aclose(self):
        self.order.note("desk closed", desk=self.number)


async def new_desk(order: str, ctx: Context) -> str:
    async def make():
        return Desk(order, ctx.caller.subject)

    desk = await ctx.create(Desk, make)
    return f"{desk.id} {desk.value.number}"


async def stamp(desk: Handle[Desk], ctx: Context) -> str:
    """An effect with neither `once` nor a step. Only the relay keeps it from happening twice."""
    world = desk.value.order.world
    with desk.value.used(ctx.request, desk.value.order.note("stamped", request=ctx.request.id)):
        if world.mishap(0.1, ["upset the replica"]):
            world.loop.call_later(world.latency(), world.upset, asyncio.get_running_loop().process)
        await asyncio.sleep(world.random.choice([0.002, 0.02, 0.02, 0.7]))
    return "Stamped"


async def leave(desk: Handle[Desk]) -> str:
    await desk.close()
    return "Left"


def feeds_in_one_order():
    """As for tasks: a set of them must not go by their addresses."""
    return patch.object(Feed, "__hash__", lambda feed: zlib.crc32("".join(feed.topics).encode()))


class Desks:
    """Those of one order: one for each user, or one for both if they share the operation."""

    def __init__(self, order):
        self._order, self._world = order, order.world
        self._made = {}

    def _owner(self, caller):
        return None if self._world.program.shared else caller

    def of(self, caller):
        """Its handle, and its number in the history."""
        return self._made[self._owner(caller)]

    async def provide(self, caller):
        if self._owner(caller) not in self._made:
            await self.replace(caller)

    async def replace(self, caller):
        while True:
            result = (await self._call(caller, "new_desk", None, order=self._order.name) or {}).get("result")
            if result and not result.get("isError"):
                break
            await asyncio.sleep(0.1)
        handle, number = result["content"][0]["text"].split()
        self._made[self._owner(caller)] = handle, int(number)

    async def visit(self):
        """A user stamps or leaves, or a stranger tries to."""
        chance = self._world.random
        owner = chance.choice(list(self._made))
        handle, number = self._made[owner]
        caller = STRANGER if owner and chance.random() < 0.15 else owner or chance.choice(self._order.people)
        await self._call(caller, "leave" if chance.random() < 0.08 else "stamp", number, desk=handle)

    async def _call(self, caller, tool, number, **arguments):
        world, replica = self._world, self._world.replica()
        id = f"visit {len(world.records)}"
        self._order.note("visit", request=id, replica=replica.name, caller=caller, tool=tool, desk=number)
        params = {"name": world.program.prefix + tool, "arguments": arguments}
        reply = await replica.send(id, caller, "tools/call", params, {}, {})[1]
        if reply is not None:
            self._order.note("visited", request=id, **reply)
        return reply
