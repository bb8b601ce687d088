"""Who keeps a child, and how many there are, when the store is away or one caller wants them all."""

import asyncio
import json
from contextlib import ExitStack, asynccontextmanager, suppress

import pytest

from tests.harness.processes import eventually
from tests.harness.wire import Wire

from .children import UnrulyChild, reason
from .cluster import AUTH, gateway
from .test_apps_served import BANK, environment

LEASE = 3


@pytest.fixture
def child(tmp_path):
    with UnrulyChild(tmp_path / "child", maxSessions=2) as child:
        yield child


@pytest.fixture
def replica(tmp_path, child):
    """Starts a gateway on a store, and gives a function that calls it as somebody."""
    config = {"mcpServers": {"own": child.entry}, "auth": AUTH, "limits": {"lease": LEASE}}
    (path := tmp_path / "gateway.json").write_text(json.dumps(config))
    with ExitStack() as stack:

        async def start(store):
            process = await asyncio.to_thread(stack.enter_context, gateway(path, env={"NONSTICK_STORE": store}))

            def call(caller):
                return Wire(f"{process.url}/own", caller).call("pid")

            call.process = process
            return call

        yield start


async def past_outage(call, caller):
    """The first reply that does not say that the store is away."""

    async def reply():
        told = await call(caller)
        return "store_unavailable" not in str(told.messages) and told

    return await eventually(reply)


@asynccontextmanager
async def cable(port):
    """A way to a port that can be cut."""
    writers = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def connect(reader, writer):
        if not server.whole:
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writers.extend([writer, far_writer])
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    def cut():
        server.whole = False
        for writer in writers:
            writer.close()

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    server.whole, server.cut, server.port = True, cut, server.sockets[0].getsockname()[1]
    try:
        yield server
    finally:
        cut()
        server.close()


async def test_callers_keep_their_children_through_an_outage_and_the_cap_holds(replica, child, postgres):
    store = postgres.database()
    a, b = await replica(store), await replica(store)
    pids = {caller: (await a(caller)).text for caller in ("alice", "bob")}
    with postgres.stopped():
        await asyncio.sleep(LEASE + 1)  # the outage itself
        assert (await a("alice")).text == pids["alice"]
    assert "maxSessions" in (await past_outage(b, "carol")).error["message"]
    for caller, pid in pids.items():
        assert [(await past_outage(call, caller)).text for call in (b, a)] == [pid, pid]
    assert len(child.running) == 2


async def test_a_replica_that_is_cut_off_alone_does_not_serve_a_child_that_has_been_replaced(replica, child, postgres):
    store = postgres.database()
    async with cable(postgres.port) as way:
        a, b = await replica(store.replace(f":{postgres.port}/", f":{way.port}/")), await replica(store)
        first = (await a("alice")).text
        assert (await b("alice")).text == first
        way.cut()
        assert reason(await b("alice")) == "session_lost"
        second = (await b("alice")).text
        assert (await a("alice")).status == 503
        way.whole = True
        await eventually(lambda: child.running == [int(second)])
        assert (await past_outage(a, "alice")).text == second != first


async def test_the_children_of_a_killed_replica_do_not_use_up_the_cap(replica, tmp_path):
    a, b = [await replica(f"sqlite:///{tmp_path}/store.db") for _ in range(2)]
    assert [(await call).status for call in (a("alice"), a("bob"), b("carol"))] == [200, 200, 503]
    a.process.kill()

    async def has_room():
        return (await b("carol")).status == 200

    await eventually(has_room)


async def test_a_caller_who_has_every_session_gives_one_up_to_a_caller_who_has_none(tmp_path):
    config = {"mcpServers": {"bank": {"app": str(BANK), "prefix": "", "maxSessions": 3}}}
    (path := tmp_path / "gateway.json").write_text(json.dumps(config))
    with gateway(path, env=environment(tmp_path, "1.x")) as site:

        async def statuses(*tokens):
            return [(await Wire(site.url, token).call("look")).status for token in tokens]

        assert await statuses("ada.1", "ada.2", "ada.3", "ada.4") == [200, 200, 200, 503]
        assert await statuses("bob.1", "bob.2", "ada.5") == [200, 503, 503]
