"""Orders whose replica is killed, and whose client never returns. The next replica gets no request until the end."""

import asyncio

from tests.harness.processes import eventually
from tests.harness.replicas import ops
from tests.harness.wire import Wire
from tests.recovery.deployment import call, kill


async def test_an_order_killed_in_its_charge_is_charged_once_and_shipped(site):
    orders = ("before charge", "after charge")
    with site.replica(holds=True) as a:
        await kill(a, [await site.hold(order, call(a, "buy", order)) for order in orders])
    with site.replica() as b:
        assert await site.statuses() == ["done", "done"]
        assert await ops("list", "--json", "--store", site.store) == []
        for order in orders:
            assert (await call(b, "buy", order)).text == f"charge of {order}, to home"
    assert site.story("before charge") == "reserve held charge ship"
    assert site.story("after charge") == "reserve charge held ship"


async def test_a_kill_in_an_undo_or_between_two_goes_on_undoing(site):
    async def refunded():
        return any(step["status"] == "undone" for each in await site.operations() for step in each["steps"])

    # The second undo cannot begin without a thread. It has no check, so it would be in doubt if it had.
    with site.replica(holds=True, threads=1) as a:
        calls = [await site.hold("thread", Wire(a.url).call("occupy_a_thread"))]
        for order in ("before refund", "after refund"):
            calls.append(await site.hold(order, call(a, "buy", order, address="nowhere")))
        calls.append(asyncio.ensure_future(call(a, "buy", "between", address="nowhere")))
        await eventually(refunded)
        await kill(a, calls)
    assert site.story("between") == "reserve charge refund"

    with site.replica() as b:
        assert await site.statuses() == ["failed"] * 3
        assert site.story("before refund") == "reserve charge held refund release"
        assert site.story("after refund") == "reserve charge refund held release"
        assert site.story("between") == "reserve charge refund release"

        assert (await call(b, "buy", "between")).text == "charge of between, to home"
        assert site.story("between") == "reserve charge refund release reserve charge ship"
