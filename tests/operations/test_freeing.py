"""A call that has ended leaves no work to the garbage collector, whose pauses grow with the calls in progress."""

import asyncio
import gc
import weakref

from nonstick import Context
from tests.harness.processes import eventually


async def test_what_a_step_has_captured_is_freed_without_a_collection(pair, provider):
    class Checkout:
        def __init__(self, ctx):
            self.ctx = ctx

        async def charge(self) -> str:
            return await provider.charge()

    checkouts = weakref.WeakSet()

    @pair.servers[0].tool(once="order")
    async def pay(order: int, ctx: Context) -> str:
        checkouts.add(checkout := Checkout(ctx))
        return await ctx.step("charge", checkout.charge)

    gc.disable()
    try:
        assert (await pair.a.call("pay", {"order": 7})).text == "receipt-1"
        # A cancelled timer keeps its context, and asyncio drops such timers only once there are many.
        for _ in range(1000):
            asyncio.get_running_loop().call_later(3600, print).cancel()
        await eventually(lambda: not checkouts)
    finally:
        gc.enable()
