"""One replica refreshes at a time, and only the issuer's own word ends a connection."""

import asyncio
import threading

import pytest

from nonstick import Context, Limits
from nonstick._store.rows import Write
from tests.credentials.world import BASE, CLIENT, SECRET, expire_soon, link_of, running
from tests.harness.processes import PATIENCE, eventually, free_port
from tests.store.address import Address

NOTES = {"service": "notes"}


@pytest.fixture
async def expired(world, third_party):
    expire_soon(third_party)
    await world.connect()
    third_party.lifetime = 3600


@pytest.fixture
def gate(third_party):
    """While it is clear, the third party carries out token requests and holds back its answers."""
    gate, grant = threading.Event(), third_party.routes["/token"]

    def held(request):
        answer = grant(request)
        gate.wait(PATIENCE)
        return answer

    third_party.routes["/token"] = held
    gate.set()
    yield gate
    gate.set()


def refreshes(third_party):
    return third_party.grants().count("refresh_token")


async def test_many_calls_on_two_replicas_refresh_once(store_url, third_party):
    async with running("desk", store_url, third_party) as world:
        expire_soon(third_party)
        await world.connect()
        third_party.lifetime = 3600
        await asyncio.gather(*(world.token(wire=wire) for wire in (world.plain, world.plain_b) * 25))
    assert (refreshes(third_party), len(world.seen), len(set(world.seen))) == (1, 50, 1)


@pytest.mark.usefixtures("expired")
@pytest.mark.parametrize("limits", [{"lease": 1}])
async def test_a_slow_refresh_outlasts_its_caller_and_its_lease(world, third_party, gate):
    gate.clear()
    leaving = asyncio.ensure_future(world.token())
    await eventually(lambda: refreshes(third_party))
    leaving.cancel()
    other = asyncio.ensure_future(world.token(wire=world.plain_b))
    await asyncio.sleep(1.3)
    gate.set()
    assert await other == list(third_party.active)[-1]
    assert refreshes(third_party) == 1


async def test_a_refresh_outlasts_an_outage_that_another_replica_is_the_first_to_recover_from(
    postgres, third_party, gate
):
    direct, limits = postgres.database(), Limits(lease=4)
    async with (
        Address(postgres.port) as address,
        running("desk", direct.replace(f":{postgres.port}/", f":{address.port}/"), third_party, limits=limits) as slow,
        running("desk", direct, third_party, limits=limits) as quick,
    ):
        expire_soon(third_party)
        await slow.connect()
        third_party.lifetime = 3600
        gate.clear()
        refreshing = asyncio.ensure_future(slow.plain.call("use", NOTES))
        await eventually(lambda: refreshes(third_party))
        address.target = free_port()
        address.cut()
        gate.set()
        await asyncio.sleep(limits.lease)  # the outage itself
        asking = asyncio.ensure_future(quick.token())
        await asyncio.wait([asking], timeout=0.5)
        address.target = postgres.port
        assert await asking == list(third_party.active)[-1]
        await refreshing
    assert refreshes(third_party) == 1


@pytest.mark.usefixtures("expired")
@pytest.mark.parametrize(
    "answer",
    [(503, b"", {}), (404, b"<h1>No</h1>", {}), (429, {"error": "slow"}, {}), (401, {"error": "invalid_client"}, {})],
)
async def test_a_failing_issuer_is_a_retryable_error(world, third_party, answer):
    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> bool:
        return bool(await ctx.token("notes"))

    grant, third_party.routes["/token"] = third_party.routes["/token"], answer
    reply = await world.plain.call("pay", {"order": "1"})
    assert reply.error["data"] == {"nonstick/error": "provider_unavailable", "retryable": True}
    third_party.routes["/token"] = grant
    assert (await world.plain_b.call("pay", {"order": "1"})).text == "true"


@pytest.mark.usefixtures("expired")
@pytest.mark.parametrize("once", [False, True])
async def test_after_a_step_a_failing_issuer_invites_only_a_repeat_that_is_safe(world, third_party, once):
    async def charge() -> None:
        pass

    @world.tool(once=once)
    async def pay(ctx: Context) -> bool:
        await ctx.step("charge", charge)
        return bool(await ctx.token("notes"))

    third_party.routes["/token"] = 503, b"", {}
    reply = await world.plain.call("pay")
    if once:
        assert reply.error["data"]["retryable"] and "'charge'" in reply.error["message"]
    else:
        assert reply.result["isError"] and reply.result["_meta"]["nonstick/finished"] == ["charge"]
        assert "cannot be renewed" in reply.text and "Try again" not in reply.text


async def test_a_token_that_has_expired_by_the_time_it_is_stored_is_not_given(world, third_party, gate):
    expire_soon(third_party)
    await world.connect()
    gate.clear()
    asking = asyncio.ensure_future(world.token())
    await eventually(lambda: refreshes(third_party))
    await asyncio.sleep(0.05)  # for which the token does not last
    third_party.lifetime = 3600
    gate.set()
    assert await asking == list(third_party.active)[-1]
    assert refreshes(third_party) == 2


@pytest.mark.usefixtures("expired")
async def test_a_refresh_whose_reply_was_lost_leads_to_connecting_again(world, third_party):
    grant = third_party.routes["/token"]
    third_party.routes["/token"] = lambda request: grant(request) and (502, b"", {})
    assert (await world.plain.call("use", NOTES)).status == 503
    third_party.routes["/token"] = grant
    link = await world.missing(wire=world.plain_b)
    await world.missing()
    assert refreshes(third_party) == 2
    assert "no longer works" in (await world.alice.open(f"{BASE}/account/connections")).text
    await world.alice.connect(link)
    await world.token()


@pytest.mark.usefixtures("expired")
async def test_a_connection_that_is_removed_during_a_refresh_stays_removed(world, third_party, gate):
    gate.clear()
    call = asyncio.ensure_future(world.missing())
    await eventually(lambda: refreshes(third_party))
    await world.alice.submit(await world.alice.open(f"{BASE}/account/connections"), remove="notes")
    gate.set()
    await call


async def test_an_expired_token_that_cannot_be_refreshed(world, third_party):
    await world.connect()
    third_party.issues_refresh_tokens = False
    expire_soon(third_party)
    await world.alice.follow(await world.alice.submit(await world.alice.open(f"{BASE}/account/connect/notes")))
    await world.missing()


@pytest.mark.usefixtures("expired")
async def test_a_changed_client_secret_signs_nobody_out(sqlite_url, third_party):
    third_party.clients["service"]["secret"] = "next"
    notes = CLIENT | {"issuer": third_party.issuer, "scopes": "read", "client_secret": "next"}
    async with running("desk", sqlite_url, third_party, notes=notes) as changed:
        await changed.token()


async def test_a_refused_token_is_refreshed_once(world, third_party):
    await world.connect()
    refused = NOTES | {"refused": await world.token()}
    await asyncio.gather(*(wire.call("use", refused) for wire in (world.plain, world.plain_b) * 3))
    assert set(world.seen[1:]) == {list(third_party.active)[-1]}
    assert refreshes(third_party) == 1


async def test_a_refused_secret_is_asked_for_again(world):
    await world.connect("wiki", secret=SECRET)
    link_of((await world.plain.call("use", {"service": "wiki", "refused": SECRET})).result)
    await world.alice.connect(await world.missing("wiki"), secret="another-one")
    assert await world.token("wiki") == "another-one"


@pytest.mark.usefixtures("expired")
async def test_a_refresh_is_taken_over_from_a_replica_that_died(world, third_party):
    async with world.servers[0]._runtime() as runtime:
        key = runtime.key("connection", "", "alice", "notes")
        row = await runtime.store.get(key)
        assert await runtime.store.write(Write(key, row.version, row.value, lease=0.5))
    assert await world.token(wire=world.plain_b) == list(third_party.active)[-1]
    assert refreshes(third_party) == 1
