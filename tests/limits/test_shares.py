"""One caller may use all of a limit, and still keeps nobody else out."""

import asyncio
import threading
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

import pytest

from nonstick import Context, Depends, Limits, Server
from nonstick._inbound.addresses import client_address
from nonstick._runtime.shares import Shares
from nonstick.extensions import CodeMode
from tests.harness.old_wire import initialized
from tests.harness.processes import PATIENCE, eventually
from tests.harness.replicas import hosted, new_server
from tests.harness.wire import YES, Wire, messages

from .capped import call, head, needs_linux, replica


class Crowded:
    """A server whose calls can be held, and the calls that wait on it."""

    def __init__(self, server):
        self.server, self.url = server, ""
        self.started, self.calls = [], []
        self.gate = threading.Event()

        @server.tool
        async def slow(padding: str = "") -> str:
            self.started.append(padding)
            await eventually(self.gate.is_set)
            return "done"

        @server.tool
        async def quick(padding: str = "") -> str:
            return "done"

        def block(hold: bool = True) -> str:
            if hold:
                self.started.append("")
                self.gate.wait(PATIENCE)
            return "done"

        def connection():
            yield "done"

        server.tool(block)

        @server.tool
        async def block_in_step(ctx: Context, hold: bool = True) -> str:
            return await ctx.step("block", block, hold)

        @server.tool
        def block_with_dependency(_: Annotated[str, Depends(connection)], hold: bool = True) -> str:
            return block(hold)

        @server.tool
        async def ask(ctx: Context) -> str:
            return str(await ctx.confirm("Sure?"))

    async def hold(self, wire, count, tool="slow", arguments=None, *, waiting=0):
        running = len(self.started) + count
        self.calls += [asyncio.create_task(wire.call(tool, arguments)) for _ in range(count + waiting)]
        await eventually(lambda: len(self.started) == running)


@pytest.fixture
def crowded(tmp_path):
    @asynccontextmanager
    async def start(*, auth=True, middleware=None, **limits):
        options = {"store": f"sqlite:///{tmp_path}/store.db", "limits": Limits(**limits), "changing_lists": True}
        site = Crowded((new_server if auth else Server)("crowded", **options))
        if middleware:
            site.server.middleware(middleware)
        async with hosted(site.server) as site.url:
            try:
                yield site
            finally:
                site.gate.set()
            assert {reply.text for reply in await asyncio.gather(*site.calls)} <= {"done"}  # none was cancelled

    return start


async def test_slow_calls_keep_nobody_else_out(crowded):
    async with crowded(calls=16) as site:
        alice, bob, carol = (Wire(site.url, name) for name in ("alice", "bob", "carol"))
        await site.hold(alice, 16)
        assert (await alice.call("quick")).status == 503
        assert (await bob.call("quick")).text == "done"
        await site.hold(bob, 2)
        assert (await bob.call("quick")).status == 503
        assert (await carol.call("quick")).text == "done"


async def test_anonymous_callers_behind_a_proxy_are_told_apart_by_address(crowded):
    async with crowded(auth=False, calls=8) as site:
        heavy, light = Wire(site.url), Wire(site.url)
        heavy.headers["X-Forwarded-For"], light.headers["X-Forwarded-For"] = "192.0.2.1", "192.0.2.2"
        await site.hold(heavy, 8)
        assert (await heavy.call("quick")).status == 503
        assert (await light.call("quick")).text == "done"


@pytest.mark.parametrize(
    ("peer", "forwarded", "address"),
    [
        ("8.8.8.8", b"1.1.1.1", "8.8.8.8"),
        ("10.0.0.1", None, "10.0.0.1"),
        ("10.0.0.1", b"9.9.9.9, 1.1.1.1:4711, 10.0.0.2", "1.1.1.1"),
        ("10.0.0.1", b"10.0.0.7, 10.0.0.2", "10.0.0.7"),
        ("10.0.0.1", b"unknown, \xff", "10.0.0.1"),
        ("::ffff:8.8.8.8", None, "8.8.8.8"),
        ("::1", b"[2606:4700::1111]:443", "2606:4700::/64"),
        (None, b"1.1.1.1", "1.1.1.1"),
    ],
)
def test_only_a_private_address_is_believed_about_the_hop_before_it(peer, forwarded, address):
    headers = {b"x-forwarded-for": forwarded} if forwarded else {}
    assert client_address({"client": peer and (peer, 1)}, headers) == address


async def test_unanswered_questions_keep_nobody_out_and_can_still_be_answered(crowded):
    async with crowded(calls=4) as site, AsyncExitStack() as stack:
        alice = await initialized(site.url, token="alice")
        asked = []
        for _ in range(4):
            response = await stack.enter_async_context(alice.open(*alice.build("tools/call", {"name": "ask"})))
            asked.append((await anext(stream := messages(response)), stream))
        assert (await alice.call("quick")).status == 503
        assert (await Wire(site.url, "bob").call("quick")).text == "done"
        for question, stream in asked:
            assert (await alice.respond(question, YES)).status == 202
            assert (await anext(stream))["result"]["content"][0]["text"] == "True"


@pytest.mark.parametrize("tool", ["block", "block_in_step", "block_with_dependency"])
async def test_busy_threads_keep_nobody_else_waiting(crowded, tool):
    async with crowded(threads=4) as site:
        await site.hold(Wire(site.url, "alice"), 4, tool, waiting=4)
        assert (await Wire(site.url, "bob").call(tool, {"hold": False})).text == "done"
        assert len(site.started) == 4
        assert not any(each.done() for each in site.calls)


async def test_running_scripts_keep_nobody_else_waiting(crowded):
    async with crowded(middleware=CodeMode(scripts=2)) as site:
        for number in range(2):
            await site.hold(Wire(site.url, "alice"), 1, "run_code", {"code": f"await slow(padding='{number}')"})
        assert (await Wire(site.url, "bob").call("run_code", {"code": "await quick()"})).text == "done"
        assert not any(each.done() for each in site.calls)


async def test_large_requests_keep_nobody_else_out(crowded):
    async with crowded(buffered_bytes=1_000_000) as site:
        alice, large = Wire(site.url, "alice"), {"padding": "x" * 95_000}
        await site.hold(alice, 10, "slow", large)
        assert (await alice.call("quick", large)).status == 503
        assert (await Wire(site.url, "bob").call("quick", large)).text == "done"


@pytest.mark.parametrize("limits", [{"streams": 8}, {"buffered_bytes": 100_000}])
async def test_open_streams_keep_nobody_else_out(crowded, limits):
    async with crowded(**limits) as site, AsyncExitStack() as stack:

        async def listen(token):
            wire = Wire(site.url, token)
            request = wire.build("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
            return (await stack.enter_async_context(wire.open(*request))).status

        statuses = [await listen("alice") for _ in range(20)]
        assert (statuses[7], statuses[-1]) == (200, 503)
        assert await listen("bob") == 200


async def test_live_objects_keep_nobody_else_out(tmp_path):
    server = new_server("lab", f"sqlite:///{tmp_path}/store.db", limits=Limits(replica_objects=4))

    @server.handle(ttl=600, live=True)
    class Kernel:
        pass

    @server.tool
    async def start(ctx: Context) -> str:
        return (await ctx.create(Kernel())).id

    async with hosted(server) as url:
        made = [(await Wire(url, name).call("start")).text for name in ["alice"] * 5 + ["bob"]]
    assert [text.startswith("kernel_") for text in made] == [True, True, True, True, False, True]


@needs_linux
async def test_a_light_callers_slow_upload_does_not_give_way_to_a_heavy_caller():
    async with replica(calls=8, upload=600) as server:
        for _ in range(7):
            server.open(call("keep", token="heavy"))
        await server.reaches("keep", 7)
        upload = call("make", token="light")
        light = server.open(upload[:-1])
        old_enough = asyncio.get_running_loop().time() + 1.5
        while asyncio.get_running_loop().time() < old_enough:
            await Wire(server.wire.url, "heavy").call("count", {"name": "keep"})
        light.sendall(upload[-1:])
        assert head(light).startswith(b"http/1.1 200")


def test_the_reserve_is_bounded_and_a_limit_of_one_has_none():
    shares, lock = Shares(100), Shares(1)
    assert sum(shares.take(holder) for holder in range(1000)) == 125
    assert [lock.take("alice"), lock.take("bob")] == [True, False]


async def test_a_free_place_goes_to_the_lightest_waiter_and_equals_take_turns():
    shares, order = Shares(1), []

    async def use(holder):
        await shares.acquire(holder)
        order.append(holder)
        await asyncio.sleep(0)
        shares.release(holder)

    await asyncio.gather(*map(use, "aaaabbc"))
    assert "".join(order) == "aabcaba"

    shares = Shares(8)
    assert all(map(shares.take, "aaaaaaaabc"))
    heavy, light = (asyncio.create_task(shares.acquire(holder)) for holder in "ad")
    await asyncio.sleep(0)
    shares.release("a")
    await light
    assert not heavy.done()
    heavy.cancel()


@pytest.mark.parametrize("steps", [("cancel", "release"), ("release", "cancel"), ("cancel", "turn", "release")])
async def test_a_cancelled_waiter_loses_no_place(steps):
    shares = Shares(1)
    shares.take("a")
    cancelled, behind = (asyncio.create_task(shares.acquire("b")) for _ in range(2))
    await asyncio.sleep(0)
    for step in steps:
        if step == "cancel":
            cancelled.cancel()
        elif step == "release":
            shares.release("a")
        else:
            await asyncio.sleep(0)
    await behind
    assert (cancelled.cancelled(), shares.total, shares.held_by("b")) == (True, 1, 1)
