"""What is checked before a step, and how the table of receipts is made and swept."""

import asyncio
import subprocess
import sys
import threading
from uuid import uuid4

import pytest
from sqlalchemy import StaticPool, create_engine
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from nonstick import Limits
from nonstick._database import receipts, upkeep
from nonstick._database.transactions import DDL, Receipt, ReceiptError, Transactions
from nonstick._runtime.runtime import Runtime, Settings
from tests.database.orders import KEEP, Order, adds
from tests.harness.processes import eventually

on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
on_postgresql = pytest.mark.parametrize("store_url", ["postgresql"], indirect=True)


@pytest.mark.parametrize(
    ("sessions", "is_async", "fix"),
    [
        (Session(), False, "takes a SQLAlchemy sessionmaker"),
        (Session, False, "takes a SQLAlchemy sessionmaker"),
        (scoped_session(sessionmaker()), False, "takes a SQLAlchemy sessionmaker"),
        (sessionmaker(), True, "Give transaction= an async_sessionmaker"),
        (async_sessionmaker(), False, "make the step an `async def`"),
        (sessionmaker(class_=AsyncSession), False, "make the step an `async def`"),
        (sessionmaker(binds={Order: create_engine("sqlite://")}), False, "one engine"),
    ],
)
def test_a_wrong_maker_is_refused_at_once(sessions, is_async, fix):
    with pytest.raises(TypeError, match=fix):
        Transactions(sessions, is_async=is_async)


@on_sqlite
@pytest.mark.parametrize("orders", ["async"], indirect=True)
async def test_a_sessionmaker_of_async_sessions_is_async(orders):
    orders.transactions = Transactions(sessionmaker(orders.engine, class_=AsyncSession), is_async=True)
    await orders.run(adds("a"))
    assert orders.skus == ["a"]


@on_sqlite
async def test_a_maker_may_get_its_engine_late(orders):
    orders.sessions.configure(bind=None)
    with pytest.raises(TypeError, match="not bound"):
        await orders.prepare()
    orders.use()
    assert await orders.run(adds("a")) == Receipt(b"1", None)


@on_sqlite
async def test_an_engine_that_cannot_keep_the_promise_is_refused(orders):
    orders.use(poolclass=StaticPool)
    with pytest.raises(TypeError, match="database file"):
        await orders.prepare()
    orders.use()
    orders.engine.dialect.name = "mysql"
    with pytest.raises(TypeError, match="not on mysql"):
        await orders.prepare()
    other_kind = create_engine("sqlite://") if orders.is_async else create_async_engine("sqlite+aiosqlite://")
    orders.sessions.configure(bind=other_kind)
    with pytest.raises(TypeError, match="wrong kind"):
        await orders.prepare()


async def test_autocommit_is_refused_however_it_is_set(orders):
    engines = [
        orders.new_engine(isolation_level="AUTOCOMMIT"),
        orders.new_engine().execution_options(isolation_level="AUTOCOMMIT"),
    ]
    if orders.kind == "sqlite":
        engines.append(orders.new_engine(connect_args={"isolation_level": None}))
    for engine in engines:
        orders.sessions.configure(bind=engine)
        with pytest.raises(TypeError, match="AUTOCOMMIT"):
            await orders.prepare()


async def test_replicas_make_the_table_together(orders, runtime):
    replicas = [Transactions(orders.maker(orders.new_engine()), is_async=orders.is_async) for _ in range(5)]
    await asyncio.gather(*(each.prepare(runtime, KEEP) for each in replicas))
    assert orders.sql("SELECT key FROM nonstick_receipts") == []


@on_sqlite
async def test_an_engine_is_prepared_once_for_all_of_its_steps(orders, runtime, monkeypatch):
    monkeypatch.setattr(upkeep, "_FIRST_SWEEP", KEEP)
    await asyncio.gather(orders.prepare(), orders.prepare())
    used = []
    orders.listen("checkout", lambda *_: used.append(None))
    await Transactions(orders.maker(orders.engine), is_async=orders.is_async).prepare(runtime, KEEP)
    assert (used, len(runtime._daemons)) == ([], 1)


@on_sqlite
@pytest.mark.parametrize("orders", ["sync"], indirect=True)
async def test_upkeep_needs_none_of_the_handlers_threads(orders):
    orders.runtime = Runtime(Settings("orders", Limits(threads=1, shutdown=0.1)))
    await orders.runtime.threads.reserve()
    await orders.prepare()
    assert await orders.close() == await orders.find()
    await orders.runtime.close()


@on_postgresql
async def test_a_role_that_may_not_create_is_given_the_ddl(orders, monkeypatch):
    monkeypatch.setattr(upkeep, "_FIRST_SWEEP", 0.01)
    role = f"app_{uuid4().hex}"
    orders.sql(f"CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT ALL ON orders TO {role}")
    orders.use(url=orders.url.set(username=role))
    with pytest.raises(ReceiptError, match="permission denied") as raised:
        await orders.prepare()
    assert DDL in str(raised.value)

    orders.sql(f"{DDL} GRANT SELECT, INSERT, DELETE ON nonstick_receipts TO {role}")
    await orders.close(key="expired", keep=-1)
    assert await orders.run(adds("a")) == await orders.close() == Receipt(b"1", None)
    await eventually(lambda: orders.sql("SELECT key FROM nonstick_receipts") == ["key"])


async def test_expired_receipts_are_swept_in_batches_soon_after_the_start(orders, monkeypatch):
    monkeypatch.setattr(upkeep, "_FIRST_SWEEP", 0.01)
    monkeypatch.setattr(receipts, "SWEEP_ROWS", 2)
    for statement in DDL.split(";")[:-1]:
        orders.sql(statement)
    for key in "abcde":
        await orders.close(key=key, keep=-1)
    await orders.close(key="fresh")
    deletions = []
    orders.listen("after_cursor_execute", lambda _, cursor, sql, *rest: "LIMIT" in sql and deletions.append(None))
    await orders.prepare()
    await eventually(lambda: orders.sql("SELECT key FROM nonstick_receipts") == ["fresh"])
    assert len(deletions) == 3


async def test_the_sweep_outlasts_a_failure(orders, monkeypatch, caplog):
    monkeypatch.setattr(upkeep, "_FIRST_SWEEP", 0.01)
    await orders.prepare(keep=0.02)
    orders.sql("ALTER TABLE nonstick_receipts RENAME TO away")
    await eventually(lambda: "Expired receipts were not deleted" in caplog.text)
    orders.sql("INSERT INTO away VALUES ('old', NULL, NULL, 0)")
    orders.sql("ALTER TABLE away RENAME TO nonstick_receipts")
    await eventually(lambda: not orders.sql("SELECT key FROM nonstick_receipts"))


async def test_a_database_that_cannot_be_opened_is_a_receipt_error(orders, tmp_path):
    orders.use(url=orders.url.set(database=str(tmp_path / "missing" / "orders")))
    before = set(threading.enumerate())
    for method in (orders.prepare, orders.find, orders.close):
        with pytest.raises(ReceiptError):
            await method()
    # After a failure to connect, aiosqlite's thread ends by itself, and needs the loop until then.
    await eventually(lambda: not any("_connection_worker" in each.name for each in set(threading.enumerate()) - before))


@pytest.mark.processes
def test_a_server_does_not_import_sqlalchemy():
    program = "import sys, nonstick, nonstick._database; nonstick.Server('s'); assert 'sqlalchemy' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
