"""The store and the clock that each test gets."""

import asyncio
import time
from dataclasses import dataclass
from datetime import timedelta

import pytest

from nonstick import BlockingClient, Client, Context, Handle, Limits, Server
from nonstick.client import RemoteError
from nonstick.testing import InProcess

from .shop import UNREACHABLE, Provider

pytest_plugins = ["nonstick.testing"]

DAY = 24 * 3600

server = Server("shop", store=UNREACHABLE)
provider = Provider("charge", "ship")


@server.handle(ttl=3600)
@dataclass
class Basket:
    item: str = "tea"


@server.handle(ttl=3600, sealed=True)
@dataclass
class Coupon:
    cents: int = 50


@server.tool
async def start(ctx: Context) -> dict[str, str]:
    return {"basket": (await ctx.create(Basket())).id, "coupon": (await ctx.create(Coupon())).id}


@server.tool
async def look(basket: Handle[Basket] | None = None, coupon: Handle[Coupon] | None = None) -> str:
    return "There."


@server.tool(once="order")
async def buy(order: str, ctx: Context) -> str:
    return await ctx.step("charge", provider.do, "charge")


@server.tool(task=True)
def ship() -> str:
    time.sleep(0.05)
    provider.counts["ship"] += 1
    return "Shipped."


@server.tool(once="order")
async def remind(order: str, ctx: Context) -> str:
    for _ in range(2):
        await ctx.sleep(DAY)
        await ctx.step("ship", provider.do, "ship")
    return "Reminded."


@server.tool(once="order")
async def deliver(order: str, ctx: Context) -> str:
    return await ctx.wait_for(f"packed:{order}", str, timeout=DAY) or "Never packed."


@pytest.fixture(autouse=True)
def fresh_provider():
    provider.reset()


@pytest.fixture
async def client():
    """It does not ask for the store, and tests name it first."""
    async with Client(server) as client:
        yield client


@pytest.fixture
async def host():
    async with Client(InProcess(server, tasks=False)) as client:
        yield client


@pytest.mark.parametrize("run", [1, 2])
async def test_each_test_has_an_empty_store(client, nonstick_store, run):
    assert await server.operations.list() == []
    for _ in range(2):
        await client.call("buy", {"order": "17"})
    assert provider.counts["charge"] == 1


async def test_the_store_outlasts_a_run_of_the_server(nonstick_store):
    for _ in range(2):
        async with Client(server) as client:
            await client.call("buy", {"order": "17"})
    assert provider.counts["charge"] == 1
    assert [each["status"] for each in await server.operations.list()] == ["done"]


async def test_without_the_fixture_a_server_has_its_own_store_and_time():
    assert time.time.__name__ == "time"
    async with Client(server, retries=0) as client:
        with pytest.raises(RemoteError, match="store is unavailable"):
            await client.call("start")


@pytest.mark.parametrize("kind", ["basket", "coupon"])
async def test_handles_expire(client, nonstick_clock, kind):
    arguments = {kind: (await client.call("start")).data[kind]}
    await nonstick_clock.advance(timedelta(minutes=50))
    assert not (await client.call("look", arguments, check=False)).is_error
    await nonstick_clock.advance(timedelta(minutes=11))
    assert (await client.call("look", arguments, check=False)).is_error


async def test_results_and_histories_expire(client, nonstick_clock):
    await client.call("buy", {"order": "17"})
    await nonstick_clock.advance(DAY - 600)
    await client.call("buy", {"order": "17"})
    assert provider.counts["charge"] == 1
    await nonstick_clock.advance(601)
    await client.call("buy", {"order": "17"})
    assert provider.counts["charge"] == 2
    await nonstick_clock.advance(8 * DAY)
    assert await server.operations.list() == []


async def test_advancing_by_nothing_waits_for_work_in_the_background(client, nonstick_clock):
    task = await client.start("ship")
    await nonstick_clock.advance(0)
    assert provider.counts["ship"] == 1
    assert (await client.status(task)).status == "completed"
    await nonstick_clock.advance(DAY + 1)
    with pytest.raises(RemoteError, match="Task not found"):
        await client.status(task)


async def test_timers_of_asyncio_do_not_move(nonstick_clock):
    fired = []
    timer = asyncio.get_running_loop().call_later(3600, fired.append, True)
    await nonstick_clock.advance(DAY)
    timer.cancel()
    assert not fired


@pytest.mark.parametrize("task", [False, True])
async def test_a_live_holder_keeps_its_lease(nonstick_clock, task):
    server = Server("slow", store=UNREACHABLE, limits=Limits(lease=60))
    begun, go_on = asyncio.Event(), asyncio.Event()

    async def charge() -> str:
        begun.set()
        await go_on.wait()
        return "Charged."

    @server.tool(once=True, task=task)
    async def buy(ctx: Context) -> str:
        return await ctx.step("charge", charge)

    async with Client(server) as client:
        starting = asyncio.create_task(client.start("buy"))
        await begun.wait()
        await nonstick_clock.advance(3600, wait=not task)
        (operation,) = await server.operations.list()
        assert operation["status"] == "running"
        go_on.set()
        started = await starting
        await nonstick_clock.advance(0)
        assert (await client.wait(started)).text == "Charged."
    assert "lapsed" not in [each["event"] for each in (await server.operations.show(operation["id"]))["history"]]


async def test_sleeps_end_one_after_another(host, nonstick_clock):
    assert (await host.call("remind", {"order": "17"}, check=False)).reason == "pending"
    await nonstick_clock.advance(DAY - 600)
    assert provider.counts["ship"] == 0
    await nonstick_clock.advance(DAY + 600)
    assert provider.counts["ship"] == 2
    assert (await host.call("remind", {"order": "17"})).text == "Reminded."


async def test_a_sleep_ends_when_the_clock_has_moved_by_just_its_length(host, nonstick_clock):
    for order in range(1, 21):
        await host.call("remind", {"order": str(order)}, check=False)
        await nonstick_clock.advance(2 * DAY)
        assert provider.counts["ship"] == 2 * order


async def test_a_wait_ends_by_a_signal_or_by_the_clock(client, nonstick_clock):
    tasks = [await client.start("deliver", {"order": order}) for order in ("17", "18")]
    await server.signal("packed:17", "Box 4")
    await nonstick_clock.advance(0)
    assert [(await client.status(task)).status for task in tasks] == ["completed", "working"]
    assert (await client.wait(tasks[0])).text == "Box 4"
    await nonstick_clock.advance(DAY)
    assert (await client.status(tasks[1])).result.text == "Never packed."


def test_a_test_that_is_not_async(nonstick_clock):
    with BlockingClient(InProcess(server, tasks=False)) as client:
        assert client.call("remind", {"order": "17"}, check=False).reason == "pending"
        asyncio.run(nonstick_clock.advance(2 * DAY))
        assert provider.counts["ship"] == 2


@pytest.mark.parametrize("duration", [-1, float("inf"), float("nan"), timedelta(days=-1)])
async def test_time_only_goes_forward(nonstick_clock, duration):
    with pytest.raises(ValueError, match="cannot advance"):
        await nonstick_clock.advance(duration)


@pytest.mark.asyncio(loop_scope="module")
@pytest.mark.parametrize("run", [1, 2])
async def test_a_server_that_outlives_a_test_gets_the_next_store(nonstick_store, run):
    async def without_a_lifespan(scope, receive, send):
        assert scope["type"] == "http"
        await server(scope, receive, send)

    async with Client(InProcess(without_a_lifespan)) as client:
        await client.call("buy", {"order": "17"})
    assert provider.counts["charge"] == 1
