"""A replica that holds counters. As a program, it makes one call and stays until it is killed."""

import asyncio
import sys

from nonstick import Limits
from nonstick._cluster.held import HeldObjects
from nonstick._cluster.relay import Relay
from nonstick._protocol.messages import REVISION, Caller, Request, ignore
from nonstick._runtime.runtime import Runtime, Settings

SHORT_LEASE = 2


class Counter:
    def __init__(self):
        self.calls = self.closes = self.idle = 0
        self.cancelled = False

    async def aclose(self):
        self.closes += 1


class KeyErrors:
    def encode(self, error):
        return {"key": error.args[0]} if isinstance(error, KeyError) else None

    def decode(self, encoded):
        return KeyError(encoded["key"])


async def serve(key, counter, argument, request):
    counter.calls += 1
    await request.notify("notifications/progress", {"progress": counter.calls})
    if request.method == "hang":
        try:
            await asyncio.Event().wait()
        finally:
            counter.cancelled = True
    if request.method == "fail":
        raise KeyError("expected")
    if request.method == "crash":
        raise RuntimeError
    return {"calls": counter.calls, "argument": argument, "caller": [request.caller.issuer, request.caller.subject]}


class Replica:
    def __init__(self, runtime, idle_timeout=600, limit=None):
        self.runtime, self.made = runtime, []
        options = {"idle_timeout": idle_timeout, "limit": limit}
        self.held = HeldObjects(runtime, Relay(runtime), runtime.key("counters"), serve, KeyErrors(), **options)

    def make(self):
        self.made.append(Counter())
        return self.made[-1]

    def call(self, method="count", key="counter/1", *, create=False, send=ignore, **argument):
        request = Request(method, {}, 1, {}, {}, REVISION, Caller("alice", issuer="home"), send=send)
        return self.held.call(key, argument, request, make=self.make if create else None)


async def main(store_url, method):
    async def report(message):
        print("called", flush=True)

    replica = Replica(Runtime(Settings("cluster", Limits(lease=SHORT_LEASE), store_url)))
    await replica.call(method, create=True, send=report)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
