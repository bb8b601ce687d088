"""Steps that write to the author's own database: with `@step(transaction=)`, and without."""

from contextvars import ContextVar

import pytest
from sqlalchemy.ext.asyncio import async_sessionmaker

from nonstick import Client, Context, Server, ToolError, step
from nonstick._database.transactions import DDL, Transactions
from nonstick._operations import events, performing
from tests.database.orders import Order, Orders
from tests.durable.services import ORDER, reaches, reason
from tests.harness.programs import ROOT
from tests.harness.replicas import agreed
from tests.promises.outcomes import meta, words


@pytest.fixture
async def database(request, module_store_url, tmp_path):
    """Of the store's kind, but not the store."""
    url = f"sqlite:///{tmp_path}/orders.db"
    if not module_store_url.startswith("sqlite"):
        url = request.getfixturevalue("postgres").database()
    orders = Orders(url, getattr(request, "param", "async") == "async", None)
    yield orders
    await orders.dispose()


both_kinds = pytest.mark.parametrize("database", ["sync", "async"], indirect=True)


def in_transaction(database, function, **options):
    """`function` takes a sync session."""

    def blocking(session, *arguments) -> str:
        return function(session, *arguments)

    async def asynchronous(session, *arguments) -> str:
        return await session.run_sync(function, *arguments)

    return step(transaction=database.sessions, **options)(asynchronous if database.is_async else blocking)


def offer(pair, shop, database):
    def insert(session, sku):
        session.add(Order(sku=sku))
        session.commit()  # as a service layer would
        return shop.act("insert")

    def delete(session, receipt, sku):
        session.delete(session.get(Order, sku))

    record = in_transaction(database, insert, undo=in_transaction(database, delete))

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        receipt = await ctx.step("record", record, order)
        await ctx.step("ship", shop.step("ship"))
        return receipt


def rows(database):
    return database.sql("SELECT sku FROM orders")


@both_kinds
@pytest.mark.parametrize("faults", [[], [KeyError, TimeoutError]])
async def test_a_transaction_that_raises_is_rolled_back_and_tried_again(database, pair, shop, faults):
    offer(pair, shop, database)
    shop.faults["insert"] = list(faults)
    assert (await pair.a.call("buy", ORDER)).text == "insert-receipt"
    assert rows(database) == ["17"]


@both_kinds
@pytest.mark.parametrize("faults", [[ToolError("No.")], [KeyError] * 3, [KeyError, ToolError("No.")]])
async def test_a_transaction_that_cannot_be_made_fails_and_is_never_in_doubt(database, pair, shop, faults):
    offer(pair, shop, database)
    shop.faults["insert"] = list(faults)
    result = (await pair.a.call("buy", ORDER)).result
    assert result["isError"] and reason(result) is None
    assert (words(result) == "No.") == isinstance(faults[-1], ToolError)
    assert rows(database) == []
    await reaches(pair, "failed")
    assert (await pair.b.call("buy", ORDER)).text == "insert-receipt"
    assert rows(database) == ["17"]


@both_kinds
async def test_a_commit_whose_reply_is_lost_is_found_by_its_receipt(database, pair, shop, monkeypatch):
    offer(pair, shop, database)
    dialect = getattr(database.engine, "sync_engine", database.engine).dialect
    commit, lost = dialect.do_commit, []

    def losing(connection):
        commit(connection)
        if shop.done == ["insert"] and not lost:
            lost.append(True)
            raise ConnectionResetError

    monkeypatch.setattr(dialect, "do_commit", losing)
    assert (await pair.a.call("buy", ORDER)).text == "insert-receipt"
    assert lost and rows(database) == ["17"] and shop.done == ["insert", "ship"]


async def test_a_step_may_be_reported_while_its_receipt_is_looked_for(database, pair, shop, monkeypatch, caplog):
    run = Transactions.run

    async def lose_the_reply(*arguments):
        await run(*arguments)
        raise ConnectionResetError

    async def find_too_early(*_):
        """Meanwhile the report of a replica that was frozen comes in."""
        finished = events.StepFinished(step="record#1", value=b'"insert-receipt"')
        await performing.current.get().round.operation.commit(lambda _: [finished])

    monkeypatch.setattr(Transactions, "run", lose_the_reply)
    monkeypatch.setattr(Transactions, "find", find_too_early)
    offer(pair, shop, database)
    assert (await pair.a.call("buy", ORDER)).text == "insert-receipt"
    assert shop.done == ["insert", "ship"] and "The check of step" not in caplog.text


@both_kinds
async def test_a_transaction_is_undone_by_another_and_made_again(database, pair, shop):
    offer(pair, shop, database)
    shop.faults["ship"] = [ToolError("No carrier.")] * 2
    for _ in range(2):
        assert meta((await pair.a.call("buy", ORDER)).result, "undone") == ["record"]
        assert rows(database) == []
    await pair.a.call("buy", ORDER)
    assert rows(database) == ["17"]


async def test_a_database_that_will_never_do_is_refused_before_the_step_begins(pair, caplog):
    @step(transaction=async_sessionmaker())
    async def record(session) -> None: ...

    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> None:
        await ctx.step("record", record)

    assert (await pair.a.call("buy", ORDER)).result["isError"]
    assert (await reaches(pair, "failed"))["steps"] == []
    assert "engine" in caplog.text


def test_the_docs_give_the_ddl():
    assert DDL.strip() in (ROOT / "docs" / "recovery.md").read_text("utf-8")


async def add(session, sku: str, flush: bool = True) -> str:
    session.add(Order(sku=sku))
    if flush:
        await session.flush()
    return sku


@pytest.mark.parametrize("flush", [True, False])
async def test_a_write_that_a_question_rolls_back_is_not_taken_for_done(database, pair, caplog, flush):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        async with database.sessions.begin() as session:
            await ctx.step("record", add, session, order, flush)
            await ctx.confirm("Sure?")
        return "Ordered."

    for wire in (pair.a, pair.b):
        assert reason((await agreed(wire, "buy", ORDER)).result) == "outcome_unknown"
    assert rows(database) == []
    assert "@step(transaction=Session)" in caplog.text


async def test_a_request_wide_session_that_commits_goes_on_working(database, pair, shop):
    @pair.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        async with database.sessions.begin() as session:
            await ctx.step("record", add, session, order)
            await ctx.step("charge", shop.step("charge"))
        await ctx.confirm("Sure?")
        return "Ordered."

    assert (await agreed(pair.a, "buy", ORDER)).text == "Ordered."
    assert rows(database) == ["17"] and shop.done == ["charge"]


@pytest.mark.parametrize("commits_a_question", [True, False])
async def test_a_middlewares_session_is_followed_past_the_handler(database, module_store_url, commits_a_question):
    server, current = Server(f"wide {commits_a_question}", store=module_store_url), ContextVar("session")

    @server.middleware
    async def with_session(request, call_next):
        async with database.sessions() as session:
            current.set(session)
            result = await call_next(request)
            if commits_a_question or result.get("resultType") != "input_required":
                await session.commit()
        return result

    @server.tool(once="order")
    async def buy(order: str, ctx: Context) -> str:
        await ctx.step("record", add, current.get(), order)
        await ctx.confirm("Sure?")
        return "Ordered."

    async with Client(server, on_question=lambda question: True) as client:
        result = await client.call("buy", ORDER, check=False)
    assert (result.reason, rows(database)) == ((None, ["17"]) if commits_a_question else ("outcome_unknown", []))
