"""What an old client is told when a call stops at a question that came after a step. It can only start over."""

import asyncio

import pytest

from nonstick import Client, Context, Limits, RateLimit
from tests.harness.replicas import new_server

OLD = "2025-11-25"


def shop(name, store, *, once=False, **options):
    server = new_server(name, store, **options)

    async def reserve(order: str) -> str:
        return order

    @server.tool(once=once)
    async def buy(order: str, ctx: Context) -> bool:
        await ctx.step("reserve", reserve, order)
        return await ctx.confirm("Go on?")

    return server


async def agree(question):
    return True


async def stay_silent(question):
    await asyncio.Event().wait()


async def buy(server, on_question):
    async with Client(server, auth="alice", revision=OLD, on_question=on_question, retries=0) as client:
        return await client.call("buy", {"order": "17"}, check=False)


@pytest.mark.parametrize(("once", "advice"), [(False, "a new call would do that again"), ("order", "is safe")])
async def test_an_unanswered_question_names_the_finished_steps(request, module_store_url, once, advice):
    result = await buy(shop(request.node.name, module_store_url, once=once, limits=Limits(question_ttl=1)), stay_silent)
    assert "was not answered" in result.text and "Already carried out, and not undone: 'reserve'" in result.text
    assert advice in result.text and "Call again" not in result.text
    assert result.raw["_meta"]["nonstick/finished"] == ["reserve"]


async def test_a_refused_answer_does_not_advise_starting_over(request, module_store_url):
    result = await buy(shop(request.node.name, module_store_url, rate_limits=[RateLimit(calls=1, seconds=600)]), agree)
    assert "rate_limited" in result.text and "'reserve'. Do not start over" in result.text
    assert "Try again" not in result.text
