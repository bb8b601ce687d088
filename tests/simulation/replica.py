"""A real server on a loop of its own, called as a transport would call it."""

import asyncio

from nonstick import OperationError
from nonstick._protocol.errors import ProtocolError, error_object
from nonstick._protocol.messages import REVISION, Caller, Request
from nonstick._protocol.request_extensions import Cancellation
from nonstick._store.base import StoreError

from .hosts import SHUTDOWN, host_for
from .loop import Loop, deliver
from .network import RemoteStore
from .pages import visit

_HEADERS = {b"host": b"shop.example"}  # from which links are made


class Replica:
    def __init__(self, world, name, program):
        self.world, self.name, self.program = world, name, program
        self.loop = Loop(world.scheduler, self)
        self.state = "up"  # or "paused", "stopping", "gone"
        self.serving = {}  # the replies that it owes, by request id
        self.writing = []  # for each write to the store that it has no answer to yet, the ids of its operations
        self.holders = {}  # by operation id, the holder that it last wrote
        self._service = self.loop.create_future()
        self._stop = self.loop.create_future()
        self.loop.create_task(self._live())
        world.note("start", replica=name, deploy=program.deploy)

    def note(self, type, **facts):
        """Something that befalls it, with the operations and the requests that it has in hand."""
        rows = self.world.database.operations
        ids = [id for id, holder in self.holders.items() if holder and id in rows and rows[id].holder == holder]
        requests = [id for id in self.serving if isinstance(id, int)]
        self.world.note(type, replica=self.name, ids=ids, requests=requests, **facts)

    def open_store(self):
        return RemoteStore(self)

    async def _live(self):
        async with host_for(self.program)._serving() as service:
            self._service.set_result(service)
            await self._stop
            service.runtime.drain()
            calls = [call for _, call in self.serving.values()]
            if calls:
                await asyncio.wait(calls, timeout=SHUTDOWN)
            for call in calls:
                call.cancel()
        self._end("stopped")

    def send(self, id, caller, method, params, meta, capabilities):
        """Gives the request's cancellation, and a future of its reply, which is None if the connection breaks."""
        reply = self.world.loop.create_future()
        request = Request(
            method, params, id, meta, capabilities, REVISION, Caller(caller), _HEADERS if self.program.links else None
        )
        self.serving[id] = reply, self.loop.create_task(self._serve(request, reply))
        return request.extensions[Cancellation], reply

    async def _serve(self, request, reply):
        message = None
        try:
            service = await asyncio.shield(self._service)
            if not request.extensions[Cancellation].abandoned:
                call = visit(service.runtime, request) if request.method == "page" else service.call(request)
                result = await request.extensions[Cancellation].serve(call)
                message = result and {"result": result}
        except ProtocolError as error:
            message = {"error": error_object(error)}
        except StoreError as error:
            assert request.method == "page"
            message = {"error": error_object(service.runtime.outage(error))}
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
                await host_for(self.program).signal(name, value)
                succeeded = True
            except OperationError:
                pass
            finally:
                del self.serving[id]
                deliver(reply, succeeded)

        self.serving[id] = reply, self.loop.create_task(route())
        return reply

    def pause(self, seconds):
        self.note("pause", seconds=seconds)
        self.state = "paused"
        self.loop.suspend()
        self.world.in_transit(seconds, self._wake)

    def _wake(self):
        if self.state == "paused":
            self.world.note("wake", replica=self.name)
            self.state = "up"
            self.loop.resume()

    def shut_down(self):
        self.note("shutdown")
        self.state = "stopping"
        self._stop.set_result(None)

    def crash(self):
        self._end("crash")

    def _end(self, how):
        self.note(how, writing=[id for ids in self.writing for id in ids])
        self.state = "gone"
        self.loop.suspend()
        for reply, _ in self.serving.values():
            deliver(reply, None)
