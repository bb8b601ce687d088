"""Live objects in replays, `once` calls, tasks and waits."""

import asyncio

import pytest

from nonstick import Context, Handle, ToolError, step
from nonstick._cluster.mailbox import Mailbox
from nonstick._store.base import StoreError
from tests.harness.processes import eventually
from tests.harness.replicas import agreed, polled, reason, text
from tests.harness.wire import YES

from .conftest import Kernel


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("lazily", [False, True])
async def test_a_replay_goes_to_the_object_that_was_created_before_the_question(lab, lazily, once):
    @lab.tool(once=once)
    async def prepare(ctx: Context) -> str:
        kernel = await (ctx.create(Kernel, lab.make) if lazily else ctx.create(lab.make()))
        await ctx.step("import", kernel.value.run, "import")
        await ctx.confirm(f"Keep {kernel}?")
        await ctx.step("load", kernel.value.run, "load")
        return kernel.id

    await lab.start()
    first = await lab.a.call("prepare")
    id = (await lab.b.call("prepare", **first.answered(YES))).text
    assert (await lab.b.call("run", {"kernel": id, "line": "go"})).text == "3"
    assert [(each.lines, each.closes) for each in lab.made] == [(["import", "load", "go"], 0), ([], 1)][: 2 - lazily]


@pytest.mark.parametrize("once", [False, True])
async def test_a_replay_is_told_that_its_object_was_lost(lab, once):
    @lab.tool(once=once)
    async def prepare(ctx: Context) -> str:
        kernel = await ctx.create(Kernel, lab.make)
        await ctx.confirm("Keep it?")
        return kernel.id

    await lab.start()
    first = await lab.a.call("prepare")
    await lab.shut_down(0)
    told = await lab.b.call("prepare", **first.answered(YES))
    assert "The Kernel was lost" in told.text and reason(told.result) is None and len(lab.made) == 1
    assert (await agreed(lab.b, "prepare")).text.startswith("kernel_")


async def test_a_relayed_call_without_an_outcome_names_the_steps_of_its_earlier_rounds(lab, monkeypatch):
    @lab.tool(once="kernel")
    async def prepare(kernel: Handle[Kernel], ctx: Context) -> bool:
        await ctx.step("import", kernel.value.run, "import")
        return await ctx.confirm("Keep it?")

    async def fail(*_):
        raise StoreError("no reply")

    kernel = await lab.kernel()
    first = await lab.a.call("prepare", kernel)
    monkeypatch.setattr(Mailbox, "post", fail)
    told = await lab.b.call("prepare", kernel, **first.answered(YES))
    assert reason(told.result) == "outcome_unknown"
    assert "Already carried out: 'import'" in told.text and told.result["_meta"]["nonstick/finished"] == ["import"]


async def test_a_retry_finds_the_object_that_its_finished_steps_used(lab):
    declined = [ToolError("Declined.")]

    async def charge() -> None:
        if declined:
            raise declined.pop()

    @lab.tool(once="order")
    async def rent(order: str, ctx: Context) -> str:
        kernel = await ctx.create(Kernel, lab.make)
        await ctx.step("import", kernel.value.run, "import")
        await ctx.step("charge", charge)
        return kernel.id

    await lab.start()
    assert "Declined" in (await lab.a.call("rent", {"order": "1"})).text
    id = (await lab.b.call("rent", {"order": "1"})).text
    assert (await lab.b.call("run", {"kernel": id})).text == "2"
    assert len(lab.made) == 1


async def test_once_runs_once_is_not_cancelled_and_its_result_outlives_the_object(lab):
    @lab.tool(once="kernel")
    async def commit(kernel: Handle[Kernel]) -> int:
        await kernel.close()
        return await kernel.value.run("commit")

    kernel = await lab.kernel()
    lab.made[0].gate.clear()
    left = asyncio.create_task(lab.b.call("commit", kernel))
    await eventually(lambda: lab.made[0].running)
    left.cancel()
    repeats = asyncio.gather(lab.a.call("commit", kernel), lab.b.call("commit", kernel))
    assert not (await asyncio.wait([repeats], timeout=0.5))[0]
    lab.made[0].gate.set()
    assert [each.text for each in await repeats] == ["1", "1"]
    await eventually(lambda: lab.made[0].closes)
    await lab.shut_down(0)
    assert (await lab.b.call("commit", kernel)).text == "1"


async def test_an_undo_still_has_the_turn_and_the_object(lab):
    async def drop(_, kernel):
        await kernel.value.run("drop")

    @step(undo=drop)
    async def load(kernel) -> None:
        await kernel.value.run("load")

    @lab.tool
    async def attempt(kernel: Handle[Kernel], ctx: Context) -> None:
        await ctx.step("load", load, kernel)
        raise ToolError("It does not fit.")

    kernel = await lab.kernel()
    await asyncio.gather(*(wire.call("attempt", kernel) for wire in (lab.a, lab.b)))
    assert lab.made[0].lines == ["load", "drop"] * 2


async def test_tasks_run_on_the_holder_and_queue_behind_each_other(lab):
    @lab.tool(task=True)
    async def train(kernel: Handle[Kernel], ctx: Context) -> int:
        return await kernel.value.run("train")

    kernel = await lab.kernel()
    lab.made[0].gate.clear()
    ids = [(await lab.task_b.call("train", kernel)).result["taskId"]]
    await eventually(lambda: lab.made[0].running)
    ids += [(await lab.task_b.call("train", kernel)).result["taskId"] for _ in range(2)]
    await lab.task_b.request("tasks/cancel", taskId=ids[1])
    cancelled = await polled(lab.task_b, ids[1])
    assert (cancelled["status"], cancelled.get("statusMessage")) == ("cancelled", None)
    lab.made[0].gate.set()
    assert [text(await polled(lab.task_b, id)) for id in (ids[0], ids[2])] == ["1", "2"]


@pytest.mark.parametrize("lost", [False, True])
async def test_a_wait_gives_up_the_turn_and_goes_on_where_its_objects_are(lab, lost):
    @lab.tool(once="kernel", task=True)
    async def later(kernel: Handle[Kernel], ctx: Context) -> str:
        helper = await ctx.create(Kernel, lab.make)
        await ctx.step("before", kernel.value.run, "before")
        await ctx.wait_for("go")
        await ctx.step("after", helper.value.run, "after")
        return helper.id

    kernel = await lab.kernel()
    id = (await lab.task_b.call("later", kernel)).result["taskId"]
    await eventually(lambda: lab.made[0].lines)
    assert (await lab.b.call("run", kernel)).text == "2"
    if lost:
        await lab.shut_down(0)
    await lab.servers[1].signal("go")
    outcome = text(await polled(lab.task_b, id))
    assert ("'before'" in outcome and "is gone" in outcome) if lost else outcome.startswith("kernel_")
    assert [each.lines for each in lab.made] == [["before", ""], [] if lost else ["after"]]


async def test_a_held_request_does_not_keep_the_turn_from_its_own_worker(lab):
    @lab.tool(once="kernel")
    async def nap(kernel: Handle[Kernel], ctx: Context) -> int:
        await ctx.sleep(0.1)
        return await ctx.step("run", kernel.value.run, "awake")

    kernel = await lab.kernel()
    assert (await lab.b.call("nap", kernel)).text == "1"


@pytest.mark.parametrize("limits", [{"live_objects": 1}])
@pytest.mark.parametrize("error", ["limit", "lost"])
@pytest.mark.parametrize("reraises", [False, True])
async def test_an_effect_after_a_caught_refusal_is_not_repeated(lab, error, reraises):
    charges = []

    @lab.tool(once="order")
    async def rent(order: str, ctx: Context) -> None:
        try:
            await ctx.create(Kernel, lab.make)
        except ToolError:
            charges.append(order)
            if reraises:
                raise
            raise ConnectionError from None
        await ctx.confirm("Keep it?")

    order, answer = {"order": "1"}, {}
    if error == "limit":
        await lab.kernel()
    else:
        await lab.start()
        answer = (await lab.a.call("rent", order)).answered(YES)
        await lab.shut_down(0)
    for _ in range(2):
        assert reason((await lab.b.call("rent", order, **answer)).result) == "outcome_unknown"
    assert charges == ["1"]


async def test_a_tool_that_a_limit_would_leave_in_doubt_is_named_once(lab, caplog):
    @lab.tool(once="order")
    async def eager(order: str, ctx: Context) -> str:
        return (await ctx.create(lab.make())).id

    @lab.tool(once="order")
    async def lazy(order: str, ctx: Context) -> str:
        return (await ctx.create(Kernel, lab.make)).id

    await lab.kernel()
    for order in "12":
        for tool in ("eager", "lazy"):
            assert (await lab.a.call(tool, {"order": order})).text.startswith("kernel_")
    (warning,) = [message for message in caplog.messages if "in doubt" in message]
    assert "'eager'" in warning and "ctx.create(Kernel, factory)" in warning
