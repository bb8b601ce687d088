"""Slow and greedy clients. The floods are larger than the server's memory cap, unless it sheds them."""

import asyncio
import re
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from tests.harness.old_wire import initialized
from tests.harness.processes import eventually

from .capped import CAP, MIB, call, head, is_shed, listen, needs_linux, replica, rest

pytestmark = needs_linux

MANY_HEADERS = {f"h{n}": "x" * 240 for n in range(240)}


async def test_bodies_that_never_end_are_shed():
    async with replica() as server:
        unfinished = call("keep", {"value": "x" * (2 * MIB - 1000)})[:-1]
        clients = [server.open(unfinished) for _ in range(200)]
        assert await server.count("keep") == 0
        for client in clients:
            client.shutdown(socket.SHUT_WR)
        assert sum(map(is_shed, clients)) > 180


@pytest.mark.parametrize("ending", ["cut short", "unknown tool", "old client"])
async def test_a_body_is_freed_without_waiting_for_a_collection(ending):
    async with replica(body_bytes=8 * MIB) as server:
        await server.wire.call("stop_collecting")
        old = await initialized(server.process.url, token="quick")
        arguments = {"value": "x" * (8 * MIB - 1000)}
        for _ in range(60 if ending == "cut short" else 30):
            if ending == "cut short":
                with server.open(call("keep", arguments)[:-1]) as client:
                    client.shutdown(socket.SHUT_WR)
                    rest(client)
            elif ending == "unknown tool":
                assert (await server.wire.call("missing", arguments)).status == 400
            else:
                assert (await old.call("stop_collecting", arguments)).text == "done"


async def test_large_arguments_that_are_left_in_cycles_do_not_pile_up():
    async with replica(body_bytes=8 * MIB) as server:
        for _ in range(30):
            assert (await server.wire.call("litter", {"value": "x" * (8 * MIB - 1000)})).text == "done"


async def test_without_the_limit_the_same_flood_passes_the_cap():
    """Which allocation fails, and so what becomes of the server, differs from run to run."""

    def is_full(process):
        status = Path(f"/proc/{process.popen.pid}/status").read_text()
        data = re.search(r"VmData:\s*(\d+) kB", status)  # a process that has died has none
        return data is None or int(data[1]) * 1024 > CAP - 8 * MIB or "MemoryError" in process.log()

    full = False
    with suppress(AssertionError, OSError):  # leaving the block checks that the server is well
        async with replica(buffered_bytes=2**40) as server:
            unfinished = call("keep", {"value": "x" * (2 * MIB - 1000)})[:-1]
            with suppress(OSError):
                for _ in range(200):
                    server.open(unfinished)
            # On a busy machine, much of the flood may still be in the kernel's buffers.
            full = await eventually(lambda: is_full(server.process))
            server.process.popen.kill()
    assert full


@pytest.mark.parametrize("value", [[{}] * 30_000, "x" * 500_000 + "😀"], ids=["objects", "wide text"])
async def test_bodies_that_swell_when_decoded_are_shed(value):
    async with replica() as server:
        swelling = call("keep", {"value": value})
        clients = [server.open(swelling) for _ in range(150)]
        assert is_shed(clients[-1])
        assert 0 < await server.count("keep") < 10


async def test_a_million_arrays_are_refused_undecoded_but_brackets_in_text_are_not():
    async with replica(body_bytes=16 * MIB) as server:
        assert head(server.open(call("keep", {"value": [[[[]]]] * 1_000_000}))).startswith(b"http/1.1 413")
        assert (await server.wire.call("count", {"name": '["' * 1_100_000})).text == "0"


async def test_slow_senders_give_way_to_a_quick_client():
    async with replica(calls=20, upload=600) as server:
        clients = [server.open(call("make")[:-1]) for _ in range(20)]
        assert await server.count("make") == 0
        assert is_shed(clients[0])


async def test_past_its_calls_it_sheds_and_still_answers_probes():
    async with replica(calls=20) as server:
        clients = [server.open(call("keep")) for _ in range(19)]
        await server.reaches("keep", 19)
        assert head(server.open(call("keep"))).startswith(b"http/1.1 200")
        assert all(is_shed(server.open(call("make"))) for _ in range(100))
        assert head(server.open(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n")).startswith(b"http/1.1 200")
        clients[0].close()
        assert await server.count("make") == 0


@pytest.mark.parametrize(
    ("sent", "clients"),
    [
        (call("make", headers=MANY_HEADERS).partition(b"\r\n\r\n")[0], 3000),
        (call("keep") + (b"GET / HTTP/1.1\r\nHost: a\r\n" + b"ab:cd\r\n" * 250 + b"\r\n") * 100, 150),
        (call("keep", {"value": "x" * 300_000}, token="slow"), 1500),
    ],
    ids=["heads that never end", "pipelined behind a slow call", "bodies behind slow authentication"],
)
async def test_what_waits_outside_a_call_is_bounded(sent, clients):
    async with replica() as server:
        first, *_ = [server.open(sent, patience=0.01) for _ in range(clients)]
        assert b'"result"' not in rest(first)
        assert server.process.log().count("Slow clients were cut off") == 1


async def test_replies_that_are_not_read_are_bounded():
    async with replica() as server:
        clients = [server.open(call("make", {"size": 12 * MIB}, headers={"Connection": "close"})) for _ in range(40)]
        await server.reaches("make", 40)
        assert sum(len(rest(client)) > 12 * MIB for client in clients) == 1


async def test_a_call_does_not_start_until_the_reply_before_it_is_read():
    async with replica() as server:
        client = server.open(call("make", {"size": 20 * MIB}) + call("make", headers={"Connection": "close"}))
        await server.reaches("make", 1)
        await asyncio.sleep(0.2)
        assert await server.count("make") == 1
        assert rest(client).count(b"HTTP/1.1 200") == 2


async def test_a_stream_that_is_not_read_holds_its_call_back_and_then_ends_it():
    async with replica(wait=0.5) as server:
        for _ in range(10):
            server.open(call("chatter", meta={"progressToken": 1}))
        await server.reaches("silence", 10)


async def test_streams_are_bounded_in_number_and_leave_room_for_calls():
    async with replica(streams=30, calls=5) as server:
        assert all(head(server.open(listen())).startswith(b"http/1.1 200") for _ in range(30))
        assert is_shed(server.open(listen()))


@pytest.mark.parametrize("large", [{"headers": MANY_HEADERS}, {"meta": {"padding": "x" * 100_000}}])
async def test_streams_with_large_requests_leave_room_for_the_largest_body(large):
    async with replica() as server:
        sent = listen(**large)
        assert 30 < sum(not is_shed(server.open(sent)) for _ in range(100)) < 60
        assert (await server.wire.call("count", {"name": "," * (2 * MIB - 1000)})).text == "0"
        server.close()
        await eventually(lambda: not is_shed(server.open(sent)))


@pytest.mark.parametrize(("calls", "warns"), [(48, False), (60, True)])
async def test_too_few_files_for_the_calls_are_named_at_start(calls, warns):
    async with replica(files=128, calls=calls) as server:
        assert ("Raise it to 160 (ulimit -n), or lower Limits(calls=) to 48." in server.process.log()) == warns
        assert ("open files" in server.process.log()) == warns


async def test_idle_connections_give_way_and_busy_ones_do_not():
    async with replica(files=128) as server:
        idle = [server.open() for _ in range(96)]
        busy = []
        while len(busy) < 96:
            client = server.open(listen())
            await asyncio.sleep(0.1) if is_shed(client) else busy.append(client)
        assert rest(idle[0]) == b""
        assert all(is_shed(server.open(call("make"))) for _ in range(200))
        busy[0].close()
