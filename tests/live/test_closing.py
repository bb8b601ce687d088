"""An object is closed once, never under a call, and on the thread that made it. The fixture checks the first two."""

import asyncio
import sqlite3
import threading
from functools import partial
from typing import Annotated

import pytest

from nonstick import Context, Depends, Handle, ToolError
from tests.harness.processes import PATIENCE, eventually
from tests.harness.replicas import reason

from .conftest import Kernel


async def test_close_takes_effect_when_its_call_succeeds(lab):
    @lab.tool
    async def stop_and_fail(kernel: Handle[Kernel]) -> None:
        await kernel.close()
        raise ToolError("No.")

    kernel = await lab.kernel()
    await lab.b.call("stop_and_fail", kernel)
    assert lab.made[0].closes == 0
    await lab.b.call("stop", kernel)
    assert lab.made[0].closes == 1
    for wire in (lab.a, lab.b):
        assert "No such Kernel" in (await wire.call("run", kernel)).text


@pytest.mark.parametrize("ttl", [1.5])
async def test_expiry_waits_for_the_running_call(lab):
    @lab.tool
    async def start_and_run(ctx: Context) -> str:
        kernel = await ctx.create(lab.make())
        kernel.value.gate.clear()
        await kernel.value.run(kernel.id)
        return "finished"

    await lab.start()
    call = asyncio.create_task(lab.a.call("start_and_run"))
    (id,) = await eventually(lambda: lab.made and lab.made[0].lines)
    assert "No such Kernel" in await eventually(partial(refusal, lab.b, {"kernel": id}))
    assert lab.made[0].closes == 0
    lab.made[0].gate.set()
    assert (await call).text == "finished"
    await eventually(lambda: lab.made[0].closes)


async def refusal(wire, kernel):
    """What a call is told, if that comes without a wait for the turn."""
    try:
        return (await asyncio.wait_for(wire.call("run", kernel), 0.5)).text
    except TimeoutError:
        return None


async def test_shutdown_lets_a_relayed_call_finish_and_closes_before_the_lifespan_ends(lab):
    at_the_end = []

    @lab.servers[0].lifespan
    async def pool():
        yield
        at_the_end.extend(each.closes for each in lab.made)

    busy, idle = await lab.kernel(), await lab.kernel()
    lab.made[0].gate.clear()
    call = asyncio.create_task(lab.b.call("run", busy))
    await eventually(lambda: lab.made[0].running)
    stopping = asyncio.create_task(lab.shut_down(0))
    await eventually(lambda: lab.made[1].closes)
    lab.made[0].gate.set()
    await stopping
    assert ((await call).text, at_the_end) == ("1", [1, 1])
    for kernel in (busy, idle):
        assert "The Kernel was lost" in (await lab.b.call("run", kernel)).text


@pytest.mark.parametrize("limits", [{"shutdown": 0.1}])
async def test_a_call_that_outlasts_a_shutdown_is_cancelled_first(lab):
    kernel = await lab.kernel()
    lab.made[0].gate.clear()
    call = asyncio.create_task(lab.b.call("run", kernel))
    await eventually(lambda: lab.made[0].running)
    await lab.shut_down(0)
    assert lab.made[0].closes == 1
    assert (await call).result["_meta"]["nonstick/error"] == "outcome_unknown"


@pytest.mark.parametrize("limits", [{"live_objects": 2, "replica_objects": 3}])
async def test_caps_name_their_setting_and_close_what_they_refuse(lab):
    @lab.tool(once=True)
    async def start_lazily(ctx: Context) -> str:
        return (await ctx.create(Kernel, lab.make)).id

    first = await lab.kernel()
    await lab.kernel(lab.b)
    for tool in ("start", "start_lazily"):
        refused = await lab.a.call(tool)
        assert "Limits(live_objects=)" in refused.text and reason(refused.result) is None
    assert [each.closes for each in lab.made] == [0, 0, 1]
    await lab.b.call("stop", first)
    assert (await lab.b.call("start_lazily")).text.startswith("kernel_")
    assert (await lab.user("bob").call("start")).text.startswith("kernel_")
    assert (await lab.user("carol").call("start")).text.startswith("kernel_")  # from the reserve for light callers
    assert "Limits(replica_objects=)" in (await lab.user("dave").call("start")).text
    assert [each.closes for each in lab.made] == [1, 0, 1, 0, 0, 0, 1]


@pytest.mark.parametrize("limits", [{"live_objects": 1}])
async def test_a_call_that_fails_or_is_left_leaks_nothing(lab):
    launching, launched = asyncio.Event(), asyncio.Event()

    async def launch(how):
        if how == "in the factory":
            raise ToolError("It would not launch.")
        if how == "left":
            launching.set()
            await launched.wait()
        return lab.make()

    @lab.tool
    async def fail(how: str, ctx: Context) -> None:
        await ctx.create(Kernel, partial(launch, how))
        raise ToolError("It would not load.")

    await lab.start()
    assert (await lab.a.call("fail", {"how": "in the factory"})).text == "It would not launch."
    assert (await lab.a.call("fail", {"how": "later"})).text == "It would not load."
    assert [each.closes for each in lab.made] == [1]
    call = asyncio.create_task(lab.a.call("fail", {"how": "left"}))
    await launching.wait()
    call.cancel()

    async def has_room():
        return (await lab.b.call("start")).text.startswith("kernel_")

    await eventually(has_room)
    before = len(lab.made)
    launched.set()
    await eventually(lambda: len(lab.made) > before and lab.made[-1].closes)


async def test_an_object_that_is_made_after_its_call_has_ended_is_still_closed(lab):
    launching, launched, left_behind = asyncio.Event(), asyncio.Event(), []

    async def launch():
        launching.set()
        await launched.wait()
        return lab.make()

    @lab.tool
    async def hurry(ctx: Context) -> None:
        left_behind.append(asyncio.create_task(ctx.create(Kernel, launch)))
        await launching.wait()

    await lab.start()
    await lab.a.call("hurry")
    launched.set()
    assert (await lab.b.call("run", {"kernel": (await left_behind[0]).id})).text == "1"


async def test_a_close_that_fails_is_logged_and_the_handle_is_gone(lab, caplog):
    @lab.handle(ttl=600, live=True)
    class Brittle:
        def close(self):
            raise OSError("stuck")

    @lab.tool
    async def brittle(ctx: Context, old: Handle[Brittle] | None = None) -> str:
        if old:
            await old.close()
        return (await ctx.create(Brittle())).id

    await lab.start()
    old = {"old": (await lab.a.call("brittle")).text}
    assert (await lab.b.call("brittle", old)).text.startswith("brittle_")
    assert "Closing a live Brittle failed" in caplog.text
    assert "No such Brittle" in (await lab.b.call("brittle", old)).text


async def test_a_sqlite_connection_stays_on_the_thread_that_made_it(lab, caplog):
    lab.handle(ttl=600, live=True)(sqlite3.Connection)

    def cursor(db: Handle[sqlite3.Connection]) -> sqlite3.Cursor:
        return db.value.cursor()

    def execute(db: Handle[sqlite3.Connection], sql: str) -> list:
        return db.value.execute(sql).fetchall()

    @lab.tool
    async def connect(ctx: Context) -> str:
        db = await ctx.create(sqlite3.Connection, partial(sqlite3.connect, ":memory:"))
        await ctx.step("table", execute, db, "CREATE TABLE t (n)")
        return db.id

    @lab.tool
    def count(db: Handle[sqlite3.Connection], rows: Annotated[sqlite3.Cursor, Depends(cursor)]) -> int:
        return rows.execute("SELECT count(*) FROM t").fetchone()[0]

    @lab.tool
    async def disconnect(db: Handle[sqlite3.Connection]) -> None:
        await db.close()

    lab.tool(execute)
    lab.tool(execute, name="execute_once", once=True, timeout=PATIENCE)
    await lab.start()
    db = {"db": (await lab.a.call("connect")).text}
    tools = ["execute", "execute_once"] * 2
    inserts = [(tool, db | {"sql": f"INSERT INTO t VALUES ({n})"}) for n, tool in enumerate(tools * 2)]
    await asyncio.gather(*(wire.call(*each) for wire, each in zip([lab.a] * 4 + [lab.b] * 4, inserts, strict=True)))
    assert (await lab.b.call("count", db)).text == "8"
    await lab.b.call("disconnect", db)
    assert "ProgrammingError" not in caplog.text


@pytest.mark.parametrize("timeout", [None, 0.1])
async def test_a_thread_keeps_the_turn_after_its_call_has_ended(lab, timeout):
    gate = threading.Event()

    @lab.tool(**{"timeout": timeout} if timeout else {})
    def block(kernel: Handle[Kernel]) -> None:
        kernel.value.running += 1
        gate.wait(PATIENCE)
        kernel.value.running -= 1

    kernel = await lab.kernel()
    call = asyncio.create_task(lab.b.call("block", kernel))
    await eventually(lambda: lab.made[0].running)
    if timeout:
        assert (await call).result["isError"]
    call.cancel()
    stop = asyncio.create_task(lab.b.call("stop", kernel))
    assert not (await asyncio.wait([stop], timeout=0.5))[0]
    gate.set()
    await stop
    assert lab.made[0].closes == 1
