"""`check_effects` fails each kind of wrong program, in the history that shows it and with the fix that mends it."""

import asyncio
import itertools

import pytest

from nonstick import Context, Server
from nonstick.testing import EffectError, check_effects

from .shop import UNREACHABLE, Provider, yes

ORDER = {"order": "17"}


@pytest.fixture
def server():
    return Server("shop", store=UNREACHABLE)


async def failure(server, provider, **options):
    with pytest.raises(EffectError) as caught:
        await check_effects(server, "buy", ORDER, on_question=yes, **provider.counting, **options)
    print(caught.value)
    return caught.value


def fix(error):
    return str(error).rpartition("Likely fix: ")[2]


async def test_an_effect_before_a_question(server):
    provider = Provider("reserve")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> bool:
        await provider.do("reserve")
        return await ctx.confirm("Pay?")

    error = await failure(server, provider)
    assert isinstance(error, AssertionError)
    assert (error.history, error.counts) == ("nothing goes wrong", {"reserve": 2})
    assert fix(error).startswith("Put the effect in a step")


@pytest.mark.parametrize("asks", [False, True])
async def test_a_missing_once(server, asks):
    provider = Provider("charge")

    @server.tool
    async def buy(order: str, ctx: Context) -> str:
        if asks:
            await ctx.confirm("Pay?")
        return await ctx.step("charge", provider.do, "charge")

    error = await failure(server, provider)
    assert "is lost" in error.history
    assert error.counts == {"charge": 2}
    assert "once=" in fix(error)


async def test_a_guard_of_its_own_that_has_a_race(server):
    provider = Provider("charge")

    @server.tool
    async def buy(order: str) -> str:
        if not provider.counts["charge"]:
            await asyncio.sleep(0.001)
            await provider.do("charge")
        return "Bought."

    assert (await failure(server, provider)).history == "request 1 reaches both replicas at once"


async def test_an_effect_between_steps(server):
    provider = Provider("charge", "mail", "ship")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await ctx.step("charge", provider.do, "charge")
        await provider.do("mail")
        return await ctx.step("ship", provider.do, "ship")

    error = await failure(server, provider)
    assert error.history == "the replica dies just before it records the start of step 'ship'"
    assert error.counts == {"charge": 1, "mail": 2, "ship": 1}
    assert fix(error).startswith("Put the effect in a step")


async def test_a_retry_without_a_key(server):
    provider = Provider("charge")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        return await ctx.step("charge", provider.do, "charge", retry=True)

    error = await failure(server, provider)
    assert error.history == "the replica dies just before it records the end of step 'charge' and the result"
    assert str(error).count("charge +1, in step 'charge'") == 2
    assert "The caller was told: success: charge" in str(error)
    assert "ctx.key" in fix(error)


async def test_a_step_whose_effect_is_committed_after_it(server):
    provider = Provider("row")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        session = []

        async def insert() -> None:
            session.append("row")

        await ctx.step("insert", insert, retry=True)
        for effect in session:
            await provider.do(effect)
        return "Bought."

    error = await failure(server, provider)
    assert error.history == "the replica dies just after it records the end of step 'insert'"
    assert error.counts == {"row": 0}
    assert "Commit inside the step" in fix(error)


async def test_a_replay_that_goes_another_way(server):
    provider, numbers = Provider("charge"), itertools.count()

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        return await ctx.step("charge", provider.do, "charge", f"receipt {next(numbers)}")

    error = await failure(server, provider)
    assert "ended another way" in str(error)
    assert "in a step of its own" in fix(error)


async def test_an_effect_that_only_cleanup_would_have_had(server):
    provider = Provider("unlock")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        locked = []

        async def lock() -> None:
            locked.append(True)

        try:
            await ctx.step("lock", lock, retry=True)
            await ctx.step("work", asyncio.sleep, 0, retry=True)
        finally:
            if locked and not provider.counts["unlock"]:
                await provider.do("unlock")
        return "Done."

    assert (await failure(server, provider)).counts == {"unlock": 0}


async def test_a_call_that_does_not_work_at_all(server):
    @server.tool(once="order")
    async def buy(order: str) -> str:
        raise KeyError("no such shelf")

    error = await failure(server, Provider("charge"))
    assert "KeyError('no such shelf')" in str(error)
    assert "fails=True" in fix(error)


async def test_a_call_that_was_to_fail(server):
    @server.tool(once="order")
    async def buy(order: str) -> str:
        return "Bought."

    assert "succeeded, though it was to fail" in str(await failure(server, Provider("charge"), fails=True))


@pytest.mark.parametrize(
    ("effects", "advice"),
    [({"charge": 0}, "must be a function"), (lambda: 3, "a count by name"), (dict, "nothing to check")],
)
async def test_effects_that_are_no_counts(server, effects, advice):
    @server.tool(once="order")
    async def buy(order: str) -> str:
        return "Bought."

    with pytest.raises((TypeError, ValueError), match=advice):
        await check_effects(server, "buy", ORDER, effects=effects)


async def test_an_error_in_counting_is_not_blamed_on_the_tool(server):
    provider = Provider("charge")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        return await ctx.step("charge", provider.do, "charge")

    with pytest.raises(ZeroDivisionError):
        await check_effects(server, "buy", ORDER, effects=lambda: {"charge": 1 // (1 - provider.counts["charge"])})
