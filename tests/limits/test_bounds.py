"""Bounds on what one client may send or make, tried at and past their values under the memory cap."""

from tests.harness.wire import Wire

from .capped import MIB, call, head, needs_linux, replica

pytestmark = needs_linux


def nested(levels):
    return [nested(levels - 1)] if levels else 0


async def test_bounds_on_a_message():
    async with replica() as server:
        wire = server.wire
        assert head(server.open(call("make", headers={"Content-Length": 2**40}))).startswith(b"http/1.1 413")
        endless = call("make", headers={"Content-Length": None, "Transfer-Encoding": "chunked"}).partition(b"{")[0]
        assert head(server.open(endless + b"ffffffffff\r\n" + b" " * 3 * MIB)).startswith(b"http/1.1 413")

        assert (await wire.call("make", meta={"deep": nested(125)})).status == 200
        assert "nested" in (await wire.call("make", meta={"deep": nested(126)})).error["message"]
        assert "nested" in (await wire.send(b"[" * 900_000)).error["message"]

        many = {"resourceSubscriptions": [f"a://{n}" for n in range(1001)]}
        assert "at most 1000" in (await wire.request("subscriptions/listen", notifications=many)).error["message"]

        old, ping = Wire(wire.url, "quick"), {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        assert len((await old.send([ping] * 100)).messages[0]) == 100
        assert "1 to 100" in (await old.send([ping] * 101)).error["message"]


async def test_bounds_on_state_and_threads():
    limits = {"handles": 2, "handle_bytes": 100, "running_tasks": 1, "queued_tasks": 2, "threads": 2}
    async with replica(**limits) as server:
        wire = server.wire
        assert "limit of 100 bytes" in (await wire.call("create", {"size": 100})).text
        made = [await wire.call("create", {"size": 1}) for _ in range(3)]
        assert [bool(each.result.get("isError")) for each in made] == [False, False, True]

        assert [(await wire.call("later")).status for _ in range(3)] == [200, 200, 503]
        await server.reaches("later", 1)

        for _ in range(200):  # a thread each would pass the cap with their stacks alone
            server.open(call("block"))
        await server.reaches("block", 2)
