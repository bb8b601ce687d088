"""`check_effects` on checks, tries, undos, transactions and waits: right uses pass, and wrong ones fail."""

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from nonstick import Context, Server, ToolError, step
from nonstick.testing import EffectError, check_effects

from .shop import UNREACHABLE, Provider, yes

ORDER = {"order": "17"}
INSERT = text("INSERT INTO orders VALUES ('17')")


@pytest.fixture
def server():
    return Server("shop", store=UNREACHABLE)


def sell(server, function, *, keyed=False):
    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        return await ctx.step("charge", function, ctx.key("charge") if keyed else None)


def charging(provider, **options):
    @step(**options)
    async def charge(key: str | None) -> str:
        return await provider.do("charge", key)

    return charge


async def failure(server, **options):
    with pytest.raises(EffectError) as caught:
        await check_effects(server, "buy", ORDER, **options)
    print(caught.value)
    return caught.value


async def test_a_right_check_leaves_nothing_to_an_operator(server):
    provider = Provider("charge")

    async def find(key):
        return "charge" if provider.counts["charge"] else None

    sell(server, charging(provider, check=find))
    await check_effects(server, "buy", ORDER, allow_unknown=False, **provider.counting)


async def test_a_check_that_fails_at_first_is_asked_again(server):
    provider = Provider("charge", "asked")

    async def find(key):
        await provider.do("asked")
        if provider.counts["asked"] < 3:
            raise ConnectionError
        return "charge" if provider.counts["charge"] else None

    sell(server, charging(provider, check=find))
    await check_effects(server, "buy", ORDER, allow_unknown=False, expect={"asked": {0, 3}}, **provider.counting)


@pytest.mark.parametrize(
    ("answer", "count", "fix"),
    [(None, 2, "had not happened, when it had"), ("charge", 0, "had happened, when it had not")],
)
async def test_a_wrong_check(server, answer, count, fix):
    provider = Provider("charge")
    sell(server, charging(provider, check=lambda key: answer))
    error = await failure(server, **provider.counting)
    assert error.counts == {"charge": count}
    assert f"The check= of step 'charge' said that it {fix}" in str(error)


async def test_tries_under_a_key(server):
    provider = Provider("charge")
    sell(server, charging(provider, tries=3), keyed=True)
    await check_effects(server, "buy", ORDER, allow_unknown=False, **provider.counting)


async def test_tries_without_a_key(server):
    provider = Provider("charge")
    sell(server, charging(provider, tries=3))
    error = await failure(server, **provider.counting)
    assert error.counts == {"charge": 2}
    assert "ctx.key" in str(error)


def reserve_and_fail(server, provider, *, undo):
    @step(tries=3)
    async def release(value: str, key: str) -> None:
        await provider.do("release", f"release {key}" if undo == "keyed" else None)

    @step(tries=3, undo=release if undo else None)
    async def reserve(key: str) -> str:
        return await provider.do("reserve", key)

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await ctx.step("reserve", reserve, ctx.key("reserve"))
        raise ToolError("The carrier has refused.")

    return {"effects": lambda: {"reserved": provider.counts["reserve"] - provider.counts["release"]}, "fails": True}


async def test_a_failure_that_is_undone(server):
    options = reserve_and_fail(server, Provider(), undo="keyed")
    histories = await check_effects(server, "buy", ORDER, allow_unknown=False, **options)
    assert any("undo" in each and "reserve" in each for each in histories)


@pytest.mark.parametrize(("undo", "count", "fix"), [(None, 1, "an undo="), ("without a key", -1, "ctx.key")])
async def test_a_failure_that_is_not_undone_just_once(server, undo, count, fix):
    error = await failure(server, **reserve_and_fail(server, Provider(), undo=undo))
    assert error.counts == {"reserved": count}
    assert fix in str(error)


@pytest.fixture
def database(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/orders.db")
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE orders (id TEXT)"))
    yield engine
    engine.dispose()


def rows(engine):
    with engine.connect() as connection:
        return {"row": connection.scalar(text("SELECT count(*) FROM orders"))}


async def test_a_transaction(server, database):
    @step(transaction=sessionmaker(database))
    def record(session) -> None:
        session.execute(INSERT)

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        await ctx.step("record", record)

    await check_effects(server, "buy", ORDER, effects=lambda: rows(database), allow_unknown=False)


@pytest.fixture
async def sessions(database):
    engine = create_async_engine(database.url.set(drivername="sqlite+aiosqlite"))
    yield async_sessionmaker(engine)
    await engine.dispose()


def record_in_the_handlers_session(server, sessions, *, retry=False, asks=False):
    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        async with sessions() as session:

            async def record() -> None:
                await session.execute(INSERT)

            await ctx.step("record", record, retry=retry)
            if asks:
                await ctx.confirm("Buy?")
            await session.commit()


async def test_a_write_that_the_handler_commits_is_counted_by_an_async_callback(server, database, sessions):
    record_in_the_handlers_session(server, sessions)

    async def count():
        async with sessions() as session:
            return {"row": await session.scalar(text("SELECT count(*) FROM orders"))}

    await check_effects(server, "buy", ORDER, effects=count)


async def test_a_write_that_is_retried_outside_a_transaction_step(server, database, sessions):
    record_in_the_handlers_session(server, sessions, retry=True)
    assert (await failure(server, effects=lambda: rows(database))).counts == {"row": 2}


async def test_a_write_that_a_question_rolls_back(server, database, sessions):
    record_in_the_handlers_session(server, sessions, asks=True)
    error = await failure(server, effects=lambda: rows(database), on_question=yes)
    assert error.counts == {"row": 0}
    assert "transaction=" in str(error)


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [False, True])
async def test_an_approval_a_signal_and_a_sleep(server, tasks):
    provider = Provider("charge", "ship")
    charge = charging(provider, tries=3)

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        if not (await ctx.confirm("Buy?") and await ctx.approve("Buy?", scope="orders.approve")):
            raise ToolError("Not approved.")
        await ctx.step("charge", charge, ctx.key("charge"))
        box = await ctx.wait_for(f"packed:{order}", str, timeout=86400)
        assert box == "Box 4"
        await ctx.sleep(7 * 86400)
        return await ctx.step("ship", provider.do, "ship", ctx.key("ship"), retry=True)

    async def on_wait(wait):
        if wait["kind"] == "approval":
            await server.operations.approve(wait["operation"])
        else:
            await server.signal(wait["name"], "Box 4")

    options = {"on_question": yes, "on_wait": on_wait, "tasks": tasks, "allow_unknown": False}
    histories = await check_effects(server, "buy", ORDER, **options, **provider.counting)
    assert "the replica dies just before it records the end of step 'ship'" in histories


async def test_an_effect_before_a_wait(server):
    provider = Provider("mail")

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await provider.do("mail")
        return await ctx.wait_for("reply", str, timeout=60) or "No reply."

    assert (await failure(server, **provider.counting)).counts == {"mail": 2}


async def test_a_wait_that_nobody_ends(server):
    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        await ctx.wait_for("packed")

    assert "Pass on_wait=" in str(await failure(server, **Provider("ship").counting))
