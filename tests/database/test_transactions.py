"""A step's SQL and its receipt commit together, whatever the step does with its session."""

import asyncio
import logging
import traceback
from contextlib import suppress
from contextvars import ContextVar

import pytest
from sqlalchemy import select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from nonstick._database.transactions import Receipt, ReceiptError
from nonstick._store.rows import NewValue
from tests.database.orders import KEEP, Order, adds, held
from tests.harness.processes import eventually

on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


def commits(session):
    session.add(Order(sku="a"))
    session.commit()


def begins(session):
    with session.begin():
        session.add(Order(sku="a"))


def nests(session):
    with session.begin_nested():
        session.add(Order(sku="a"))
    with suppress(IntegrityError), session.begin_nested():
        session.execute(text("INSERT INTO orders VALUES ('a', 2)"))


def rolls_back(session):
    commits(session)
    adds("b")(session)
    session.rollback()


def closes(session):
    commits(session)
    session.close()


def leaves_unflushed(session):
    session.add(Order(sku="a"))


async def check_habit(orders, habit):
    error = LookupError()

    def fails(session):
        habit(session)
        raise error

    with pytest.raises(LookupError) as raised:
        await orders.run(fails)
    assert raised.value is error
    assert (orders.skus, await orders.find()) == ([], None)
    assert await orders.run(habit) == Receipt(b"1", None)
    assert orders.skus == ["a"]


@pytest.mark.parametrize("habit", [commits, begins, nests, rolls_back, closes, leaves_unflushed])
async def test_a_service_layers_habits_work_and_commit_nothing_early(orders, habit):
    await check_habit(orders, habit)


@on_sqlite
async def test_so_they_do_with_the_recipe_that_sends_begin(orders):
    orders.send_begin()
    await check_habit(orders, rolls_back)


async def test_so_they_do_without_autobegin(orders):
    orders.sessions.configure(autobegin=False)
    await check_habit(orders, begins)


@pytest.mark.parametrize("orders", ["async"], indirect=True)
async def test_an_async_step_gets_an_async_session(orders, runtime):
    async def work(session):
        async with session.begin():
            session.add(Order(sku="a"))
        await (await session.connection()).execute(text("INSERT INTO orders VALUES ('b', 1)"))
        await session.commit()
        assert orders.skus == []
        return b"1"

    await orders.prepare()
    assert await orders.transactions.run(runtime, "key", work, KEEP, None) == Receipt(b"1", None)
    assert orders.skus == ["a", "b"]


async def test_a_key_runs_once(orders):
    receipt = Receipt('"é"'.encode(), None)
    assert await orders.run(adds("a", receipt.value)) == receipt
    assert await orders.run(adds("a", b"2")) == receipt
    assert await orders.find() == await orders.close() == receipt
    assert await orders.find("another") is None
    assert orders.skus == ["a"]


@pytest.mark.parametrize("error", ["Out of stock.", "", "\0 \ud800 é"])
async def test_nothing_commits_under_a_closed_key(orders, error):
    await orders.prepare()
    closed = Receipt(None, error)
    assert await orders.close(error) == await orders.close("another") == closed
    assert await orders.run(adds("a")) == await orders.find() == closed
    assert orders.skus == []


async def test_the_authors_integrity_error_is_not_a_lost_race(orders):
    await orders.run(adds("a"), key="earlier")
    with pytest.raises(IntegrityError, match="orders"):
        await orders.run(leaves_unflushed)
    assert await orders.find() is None


async def test_a_commit_that_fails_leaves_nothing_for_the_pools_next_user(orders):
    orders.sql("CREATE TABLE lines (sku TEXT REFERENCES orders DEFERRABLE INITIALLY DEFERRED)")
    if orders.kind == "sqlite":
        orders.listen("connect", lambda driver, _: driver.cursor().execute("PRAGMA foreign_keys = ON"))

    def dangles(session):
        session.execute(text("INSERT INTO lines VALUES ('a')"))

    with pytest.raises(IntegrityError):
        await orders.run(dangles)
    await orders.run(adds("a"), key="next")
    assert (orders.sql("SELECT sku FROM lines"), await orders.find()) == ([], None)


@pytest.mark.parametrize("end", ["commit", "rollback"])
async def test_a_step_may_not_end_the_outer_transaction(orders, end):
    def escapes(session):
        connection = session.connection()
        adds("a")(session)
        session.commit()
        with suppress(RuntimeError):
            getattr(connection, end)()

    with pytest.raises(RuntimeError, match="on the session instead"):
        await orders.run(escapes)
    await orders.run(adds("b"), key="next")
    assert (orders.skus, await orders.find()) == (["b"], None)


@on_sqlite
async def test_a_session_may_not_route_around_the_transaction(orders):
    class Routing(Session):
        def get_bind(self, *args, **kwargs):
            return getattr(orders.engine, "sync_engine", orders.engine)

    if orders.is_async:
        orders.sessions.configure(sync_session_class=Routing)
    else:
        orders.sessions.class_ = Routing
    with pytest.raises(RuntimeError, match="get_bind"):
        await orders.run(commits)
    assert orders.skus == []


@on_sqlite
async def test_context_variables_reach_the_step(orders):
    variable = ContextVar("variable")
    variable.set(b"7")
    assert (await orders.run(lambda _: variable.get())).value == b"7"


async def test_a_cancelled_step_is_whole_or_absent(orders, gate):
    task = await held(orders, gate, adds("a", gate=gate))
    task.cancel()
    await asyncio.wait([task])
    gate.open()
    if orders.is_async:
        assert (await orders.close(), orders.skus) == (Receipt(None, "closed"), [])
    else:  # a thread cannot be stopped
        assert (await eventually(orders.find), orders.skus) == (Receipt(b"1", None), ["a"])


async def test_no_value_reaches_an_error_or_the_log(orders, caplog):
    orders.sql("CREATE TABLE nonstick_receipts (key TEXT UNIQUE, value BYTEA, error BYTEA NOT NULL, expires FLOAT)")
    value = b'"secret"'
    with caplog.at_level(logging.INFO, "sqlalchemy.engine"), pytest.raises(ReceiptError, match=r"(?i)null") as raised:
        await orders.run(adds("a", value))
    assert "nonstick_receipts (key, value" in caplog.text
    told = caplog.text + "".join(traceback.format_exception(raised.value))
    assert "secret" not in told and b"secret".hex() not in told
    assert orders.skus == []


async def test_the_database_may_be_the_store(orders, runtime):
    def counts(session):
        session.add(Order(sku=str(len(session.scalars(select(Order)).all()))))

    for key in "ab":
        await asyncio.gather(runtime.store.update(key, lambda _: NewValue(b"1")), orders.run(counts, key=key))
    assert orders.skus == ["0", "1"]
    assert orders.sql("SELECT key FROM nonstick_values") == orders.sql("SELECT key FROM nonstick_receipts")


@pytest.mark.parametrize("store_url", ["postgresql"], indirect=True)
async def test_a_step_may_set_its_search_path(orders):
    orders.sql("CREATE SCHEMA acme")

    def as_tenant(session):
        session.execute(text("SET LOCAL search_path TO acme"))

    assert await orders.run(as_tenant) == await orders.find() == Receipt(b"1", None)
