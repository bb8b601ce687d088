"""What counts as one step, and has come some way before it misses a token, is not run again."""

import asyncio
import weakref

import pytest
from pydantic import BaseModel

from nonstick import Context
from tests.credentials.world import SECRET, expire_soon, link_of
from tests.harness.replicas import agreed, polled, reason
from tests.harness.wire import NO, YES

ORDER = {"order": "1"}


def charge_blocking(charges):
    charges.append("charge")


async def charge_without_waiting(charges):
    charges.append("charge")


async def charge_and_wait(charges):
    await asyncio.sleep(0)
    charges += ["charge"]


async def charge_through_a_library(charges):
    charge_blocking(charges)


@pytest.mark.parametrize("where", ["step", "handler", "task"])
@pytest.mark.parametrize("charge", [charge_without_waiting, charge_and_wait, charge_through_a_library])
async def test_an_effect_before_a_missing_token_is_not_repeated(world, where, charge):
    charges = []

    async def work(ctx: Context) -> int:
        await charge(charges)
        return len(await ctx.token("wiki"))

    async def whole(order: str, ctx: Context) -> int:
        return await work(ctx)

    async def stepped(order: str, ctx: Context) -> int:
        return await ctx.step("work", work, ctx)

    for server in world.servers:
        server.tool(stepped if where == "step" else whole, name="pay", once="order", task=where == "task")
    if where == "task":
        id = (await world.task_a.call("pay", ORDER)).result["taskId"]
        first = await polled(world.task_a, id, "input_required")
    else:
        first = (await world.a.call("pay", ORDER)).result
    await world.connect("wiki", secret=SECRET)
    again = (await world.b.call("pay", ORDER)).result
    assert (charges, reason(again)) == (["charge"], "outcome_unknown")
    assert "outcome_unknown" in str(first)
    assert "/account/connect/wiki" in str(first)


async def test_an_effect_is_not_repeated_because_an_issuer_was_down(world, third_party, caplog):
    charges = []

    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> int:
        charge_blocking(charges)
        return len(await ctx.token("notes"))

    expire_soon(third_party)
    await world.connect()
    third_party.lifetime, third_party.down = 3600, True
    await world.a.call("pay", ORDER)
    third_party.down = False
    assert reason((await world.b.call("pay", ORDER)).result) == "outcome_unknown"
    assert charges == ["charge"]
    assert "Get tokens first" in caplog.text


@pytest.mark.parametrize("stepped", [False, True])
async def test_calls_that_get_their_tokens_first_are_in_no_doubt_however_many_run(world, stepped):
    async def headers(ctx: Context) -> dict[str, str]:
        return {"Authorization": "Bearer " + await ctx.token("Wiki".lower())}

    async def whole(order: str, ctx: Context) -> int:
        await ctx.progress(1, message=f"Paying {len(order)}")
        await ctx.log("info", "paying")
        await ctx.token("notes")
        return len(await headers(ctx))

    async def in_a_step(order: str, ctx: Context) -> dict[str, str]:
        return await ctx.step("work", headers, ctx)

    for server in world.servers:
        server.tool(in_a_step if stepped else whole, name="pay", once="order")
    await world.connect()
    calls = (world.plain.call("pay", {"order": str(order)}, meta={"progressToken": 1}) for order in range(30))
    assert len({link_of(reply.result) for reply in await asyncio.gather(*calls)}) == 1


class Note(BaseModel):
    pages: int = 0


async def test_handles_and_lookups_are_no_effects(world):
    for server in world.servers:
        server.handle(ttl=60)(Note)

    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> int:
        note = await ctx.create(Note())
        async with note.edit() as value:
            value.pages += 1
        return len(await ctx.token(ctx.caller.claims.get("service", "wiki")))

    link_of((await world.plain.call("pay", ORDER)).result)


async def test_a_finalizer_is_no_call_of_the_handlers(world):
    class Garbage:
        def __del__(self):
            freed.append("itself")

    freed, held = [], [Garbage()]
    weakref.finalize(held[0], freed.append, "callback")

    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> int:
        del held[0]
        return len(await ctx.token("wiki"))

    link_of((await world.plain.call("pay", ORDER)).result)
    assert len(freed) == 2


async def test_what_comes_before_a_question_has_been_replayed_anyway(world):
    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> int:
        await asyncio.sleep(0)
        return len(await ctx.token("wiki")) if await ctx.confirm("Pay?") else 0

    asked = await world.a.call("pay", ORDER, **(await world.a.call("pay", ORDER)).answered(YES))
    await world.connect("wiki", secret=SECRET)
    assert (await world.b.call("pay", ORDER, **asked.answered(YES))).text == str(len(SECRET))


async def test_a_refused_token_is_the_authors_word_that_nothing_happened(world):
    @world.tool(once="order")
    async def pay(order: str, ctx: Context) -> int:
        token = await ctx.token("wiki")
        await asyncio.sleep(0)
        return len(await ctx.token("wiki", refused=token))

    await world.connect("wiki", secret=SECRET)
    link_of((await agreed(world.a, "pay", ORDER, NO)).result)
