"""An old client's call that is relayed to its object's holder, and stops at a question there."""

import asyncio

import pytest

from nonstick import Client, Context, Handle

from .conftest import Kernel


@pytest.fixture(autouse=True)
def training(lab):
    @lab.tool
    async def train(kernel: Handle[Kernel], ctx: Context) -> bool:
        await ctx.step("fit", kernel.value.run, "fit")
        return await ctx.confirm("Keep it?")


@pytest.mark.parametrize("limits", [{"question_ttl": 1}])
async def test_an_unanswered_question_names_the_steps_that_the_holder_finished(lab):
    async def stay_silent(question):
        await asyncio.Event().wait()

    arguments = await lab.kernel()
    async with Client(lab.urls[1], auth="alice", revision="2025-11-25", on_question=stay_silent, retries=0) as client:
        result = await client.call("train", arguments, check=False)
    assert "'fit'. Do not start over" in result.text and "Call again" not in result.text
    assert lab.made[0].lines == ["fit"]


async def test_a_holder_that_stops_during_the_question_does_not_hide_its_steps(lab):
    async def agree_too_late(question):
        await lab.shut_down(0)
        return True

    arguments = await lab.kernel()
    async with Client(
        lab.urls[1], auth="alice", revision="2025-11-25", on_question=agree_too_late, retries=0
    ) as client:
        result = await client.call("train", arguments, check=False)
    assert result.raw["_meta"]["nonstick/finished"] == ["fit"] and "Do not start over" in result.text
