"""A No in a script's older dialog counts for the tool that has had the yes."""

import pytest

from nonstick import Context, ToolError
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
