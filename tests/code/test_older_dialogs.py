"""A No in a script's older dialog counts for the tool that has had the yes."""

import pytest

from nonstick import Context, Limits, ToolError
from tests.harness.processes import eventually
from tests.harness.replicas import hosted
from tests.harness.wire import NO, YES, Wire

from .test_scripts import workshop

SCRIPT = {"code": "await pay()"}


@pytest.mark.parametrize("once", [True, False])
@pytest.mark.parametrize(("then_no", "charges", "status"), [(True, 1, "failed"), (False, 2, "done")])
async def test_a_call_in_doubt_is_resumed_only_if_its_yes_stands(tmp_path, once, then_no, charges, status):
    server = workshop(tmp_path)

    async def charge():
        server.notes.append("charge")
        if len(server.notes) == 1:
            raise TimeoutError

    @server.tool(once=once)
    async def pay(ctx: Context) -> str:
        if not await ctx.confirm("Pay?"):
            raise ToolError("Not confirmed.")
        await ctx.step("charge", charge)
        return "paid"

    async with hosted(server) as url:
        wire = Wire(url, None)
        newer, older = [await wire.call("run_code", SCRIPT) for _ in range(2)]
        assert "unknown" in (await wire.call("run_code", SCRIPT, **newer.answered(YES))).text
        if then_no:
            await wire.call("run_code", SCRIPT, **older.answered(NO))
        [call] = await server.operations.list(status="in_doubt")
        await server.operations.resolve(call["id"], happened=False, resume=True)

        async def has_ended():
            return (await server.operations.show(call["id"]))["status"] == status

        await eventually(has_ended)
    assert len(server.notes) == charges


def shop(tmp_path, questions=1, **options):
    """`pay` confirms, and charges once it has the signal "go"."""
    server = workshop(tmp_path, limits=Limits(wait=0.3))

    @server.tool(**options)
    async def pay(ctx: Context) -> str:
        for _ in range(questions):
            if not await ctx.confirm("Pay?"):
                raise ToolError("Not confirmed.")
        await ctx.wait_for("go", timeout=60)
        await ctx.step("charge", server.notes.append, "charge")
        return "paid"

    return server


async def end_of_pay(server):
    async def ended():
        rows = [row for status in ("done", "failed") for row in await server.operations.list(status=status)]
        return [row["status"] for row in rows if row["tool"] == "pay"]

    return await eventually(ended)


@pytest.mark.parametrize("options", [{"once": True}, {"task": True}, {"task": True, "once": True}], ids=str)
@pytest.mark.parametrize("questions", [1, 2])
@pytest.mark.parametrize(("then_no", "notes", "status"), [(True, [], "failed"), (False, ["charge"], "done")])
async def test_a_waiting_call_goes_on_only_if_its_yes_stands(tmp_path, options, questions, then_no, notes, status):
    server = shop(tmp_path, questions, **options)
    async with hosted(server) as url:
        wire, earlier = Wire(url, None), {}
        for _ in range(questions):
            older, newer = [await wire.call("run_code", SCRIPT, **earlier) for _ in range(2)]
            earlier = newer.answered(YES)
        assert (await wire.call("run_code", SCRIPT, **earlier)).result["_meta"]["nonstick/error"] == "pending"
        if then_no:
            assert "The answer was No" in (await wire.call("run_code", SCRIPT, **older.answered(NO))).text
        await server.signal("go", None)
        assert await end_of_pay(server) == [status]
    assert server.notes == notes


@pytest.mark.parametrize("task", [True, False])
@pytest.mark.parametrize(("then_no", "notes"), [(True, ["charge"]), (False, ["charge", "ship"])])
async def test_a_script_goes_on_from_a_finished_call_only_if_its_yes_stands(tmp_path, task, then_no, notes):
    server = shop(tmp_path, once=True, task=task)
    script = {"code": "await pay()\nawait note(text='ship')"}
    async with hosted(server) as url:
        wire = Wire(url, None)
        older, newer = [await wire.call("run_code", script) for _ in range(2)]
        await wire.call("run_code", script, **newer.answered(YES))
        await server.signal("go", None)
        assert await end_of_pay(server) == ["done"]
        if then_no:
            await wire.call("run_code", script, **older.answered(NO))
        again = await wire.call("run_code", script)
        assert ("inputRequests" in again.result) == then_no
    assert server.notes == notes


async def test_a_script_whose_task_failed_after_a_no_asks_again(tmp_path):
    async with hosted(shop(tmp_path, task=True)) as url:
        wire = Wire(url, None)
        asked = await wire.call("run_code", SCRIPT)
        assert "Not confirmed." in (await wire.call("run_code", SCRIPT, **asked.answered(NO))).text

        async def asks():
            return "inputRequests" in (await wire.call("run_code", SCRIPT)).result

        await eventually(asks)
