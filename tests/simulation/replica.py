"""A real server on a loop of its own, called as a transport would call it."""

import asyncio
import json
from functools import lru_cache

from nonstick import Context, Handle, Limits, OperationError, Server, ToolError
from nonstick._protocol.errors import ProtocolError, error_object
from nonstick._protocol.messages import REVISION, Caller, Request
from nonstick._protocol.request_extensions import Cancellation

from . import surroundings
from .loop import Loop, deliver
from .network import RemoteStore
from .programs import CHECKS
from .provider import DeclinedError
from .surroundings import Basket
from .transactions import Session

LIMITS = Limits(lease=1, wait=0.5, shutdown=0.5, task_attempts=100, checks=CHECKS)


async def new_basket(ctx: Context) -> str:
    return (await ctx.create(Basket())).id


async def seats(basket: Handle[Basket]) -> str:
    return json.dumps(basket.value.seats)


@lru_cache(maxsize=16)
def server_for(program):
    """A `Server` keeps its state for each event loop, so one serves as all the replicas of a program."""
    errors = [DeclinedError] * program.own_errors
    server = Server("shop", store="sqlite:///never-opened", keys="k" * 32, limits=LIMITS, tool_errors=errors)
    if program.has_basket:
        server.handle(ttl=3600, owner="server" if program.shared else "caller")(Basket)
        server.tool(new_basket)
        server.tool(seats)
    names = {"server": server, "Context": Context, "Handle": Handle, "ToolError": ToolError, "Session": Session}
    exec(compile(program.source, "<handler>", "exec"), vars(surroundings) | names | {"__name__": "shop"})
    return server


class Replica:
    def __init__(self, world, name, program):
        self.world, self.name, self.program = world, name, program
        self.loop = Loop(world.scheduler, self)
        self.state = "up"  # or "paused", "stopping", "gone"
        self.serving = {}  # the replies that it owes, by request id
        self.writing = 0  # the writes to the store that it has no answer to yet
        self._service = self.loop.create_future()
        self._stop = self.loop.create_future()
        self.loop.create_task(self._live())
        world.note("start", replica=name, deploy=program.deploy)

    def open_store(self):
        return RemoteStore(self)

    async def _live(self):
        async with server_for(self.program)._serving() as service:
            self._service.set_result(service)
            await self._stop
            service.runtime.drain()
            calls = [call for _, call in self.serving.values()]
            if calls:
                await asyncio.wait(calls, timeout=LIMITS.shutdown)
            for call in calls:
                call.cancel()
        self._end("stopped")

    def send(self, id, caller, method, params, meta, capabilities):
        """Gives the request's cancellation, and a future of its reply, which is None if the connection breaks."""
        reply = self.world.loop.create_future()
        request = Request(method, params, id, meta, capabilities, REVISION, Caller(caller))
        self.serving[id] = reply, self.loop.create_task(self._serve(request, reply))
        return request.extensions[Cancellation], reply

    async def _serve(self, request, reply):
        message = None
        try:
            service = await asyncio.shield(self._service)
            if not request.extensions[Cancellation].abandoned:
                result = await request.extensions[Cancellation].serve(service.call(request))
                message = result and {"result": result}
        except ProtocolError as error:
            message = {"error": error_object(error)}
        finally:
            del self.serving[request.id]
            deliver(reply, message)

    def signal(self, name, value):
        """As a webhook's route would. Gives a future of whether it succeeded."""
        reply, id = self.world.loop.create_future(), f"signal {len(self.world.records)}"

        async def route():
            succeeded = False
            try:
                await asyncio.shield(self._service)
                await server_for(self.program).signal(name, value)
                succeeded = True
            except OperationError:
                pass
            finally:
                del self.serving[id]
                deliver(reply, succeeded)

        self.serving[id] = reply, self.loop.create_task(route())
        return reply

    def pause(self, seconds):
        self.world.note("pause", replica=self.name, seconds=seconds)
        self.state = "paused"
        self.loop.suspend()
        self.world.in_transit(seconds, self._wake)

    def _wake(self):
        if self.state == "paused":
            self.world.note("wake", replica=self.name)
            self.state = "up"
            self.loop.resume()

    def shut_down(self):
        self.world.note("shutdown", replica=self.name)
        self.state = "stopping"
        self._stop.set_result(None)

    def crash(self):
        self._end("crash")

    def _end(self, how):
        self.world.note(how, replica=self.name, writing=self.writing > 0)
        self.state = "gone"
        self.loop.suspend()
        for reply, _ in self.serving.values():
            deliver(reply, None)
