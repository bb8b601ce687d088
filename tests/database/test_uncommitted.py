"""What a plain step leaves uncommitted in a session that outlives it, and what must not raise the alarm."""

import asyncio
import gc
import subprocess
import sys
import threading
import weakref
from contextlib import suppress

import pytest
from sqlalchemy import delete, event, insert, select, text, update
from sqlalchemy.exc import IntegrityError

from nonstick._database.uncommitted import Writes
from tests.database.orders import Order, adds
from tests.harness.processes import eventually

on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


class Request:
    """A request with one session. Its functions take the sync session, on a thread or in `run_sync`."""

    def __init__(self, orders, **options):
        self._is_async = orders.is_async
        self.session = orders.sessions(**options)

    async def do(self, function):
        if self._is_async:
            return await self.session.run_sync(function)
        return await asyncio.to_thread(function, self.session)

    async def step(self, function, inputs=None):
        with Writes([self.session] if inputs is None else inputs) as writes:
            await self.do(function)
        return writes

    async def end(self, how):
        await self.do(lambda session: getattr(session, how)())


@pytest.fixture
async def handlers(orders):
    made = []

    def handler(**options):
        made.append(Request(orders, **options))
        return made[-1]

    orders.sql("INSERT INTO orders VALUES ('old', 1)")
    yield handler
    for each in made:
        await each.end("close")


@pytest.fixture
def handler(handlers):
    return handlers()


def executes(statement):
    return lambda session: session.execute(text(statement) if isinstance(statement, str) else statement)


def does(*functions):
    return lambda session: [function(session) for function in functions]


def adds_unflushed(session):
    session.add(Order(sku="a"))


def changes_unflushed(session):
    session.get(Order, "old").count += 1


def deletes_unflushed(session):
    session.delete(session.get(Order, "old"))


def reads(session):
    return session.scalars(select(Order).with_for_update()).all()


def commits(session):
    session.commit()


WRITES = [
    adds("a"),
    adds_unflushed,
    changes_unflushed,
    deletes_unflushed,
    does(changes_unflushed, reads),
    does(adds("b"), commits, adds("a")),
    lambda session: session.execute(insert(Order), [{"sku": "a"}, {"sku": "b"}]),
    lambda session: session.scalars(insert(Order).values(sku="a").returning(Order.sku)).all(),
    lambda session: session.connection().execute(update(Order.__table__).values(count=5)),
    executes(delete(Order)),
    executes("/* new */ insert into orders values ('a', 1)"),
]


@pytest.mark.parametrize(
    ("end", "state"), [("commit", "committed"), ("rollback", "rolled back"), ("close", "rolled back")]
)
@pytest.mark.parametrize("passed", [True, False], ids=["passed", "global"])
async def test_a_write_is_open_until_its_transaction_ends(orders, handlers, passed, end, state):
    for number, write in enumerate(WRITES):
        handler = handlers()
        await handler.do(executes("SELECT 1"))
        writes = await handler.step(write, [handler.session] * passed)
        assert writes.state == "open", number
        await handler.end(end)
        assert writes.state == state, number
        await handler.do(does(adds("later"), lambda session: session.rollback()))
        assert writes.state == state, number
        orders.sql("DELETE FROM orders")
        orders.sql("INSERT INTO orders VALUES ('old', 1)")


async def test_a_write_behind_with_counts_if_it_is_in_a_transaction(orders, handler):
    if orders.kind == "sqlite":
        statement = "WITH s AS (SELECT 'a', 1) INSERT INTO orders SELECT * FROM s"
        assert (await handler.step(executes(statement))).state == "committed"  # the driver sends no BEGIN for it
        assert "a" in orders.skus
        await handler.do(executes("DELETE FROM orders"))
    else:
        statement = "WITH s AS (INSERT INTO orders VALUES ('a', 1) RETURNING sku) SELECT * FROM s WHERE false"
    assert (await handler.step(executes(statement))).state == "open"


async def test_a_step_that_leaves_nothing_open_is_committed(handlers):
    def sets_the_same(session):
        session.get(Order, "old").count = 1

    def takes_back(session):
        session.add(order := Order(sku="z"))
        session.expunge(order)

    harmless = [
        reads,
        sets_the_same,
        takes_back,
        executes("UPDATE orders SET count = 2 WHERE sku = 'none'"),
        does(adds("a"), commits, reads),
        does(adds("b"), lambda session: session.rollback()),
        does(adds("c"), lambda session: session.close()),
        does(adds("d"), executes("COMMIT"), reads),
        does(adds("e"), lambda session: session.connection().connection.commit()),
    ]
    for number, function in enumerate(harmless):
        handler = handlers()
        writes = await handler.step(function)
        assert writes.state == "committed", number
        await handler.end("close")
        assert writes.state == "committed", number


async def test_a_later_commit_through_the_driver_is_a_commit(handler):
    writes = await handler.step(adds("a"))
    await handler.do(lambda session: session.connection().connection.commit())
    await handler.end("close")
    assert writes.state == "committed"


@pytest.mark.parametrize("passed", [True, False], ids=["passed", "global"])
async def test_the_handlers_own_writes_do_not_count_even_if_the_step_flushes_them(handlers, passed):
    def changes_after_commit(session):
        order = session.get(Order, "old")
        session.commit()
        order.count = 2

    for earlier in (adds("a"), adds_unflushed, changes_unflushed, deletes_unflushed, changes_after_commit):
        for function in (does(), reads):
            handler = handlers()
            await handler.do(earlier)
            writes = await handler.step(function, [handler.session] * passed)
            await handler.end("rollback")
            assert writes.state == "committed"


@on_sqlite
async def test_nor_does_what_a_listener_adds_to_that_flush(handler):
    def audits(session):
        event.listen(session, "before_flush", lambda *_: session.add(Order(sku="audit")), insert=True)

    await handler.do(does(audits, adds_unflushed))
    assert (await handler.step(reads)).state == "committed"


@on_sqlite
async def test_but_the_steps_writes_count_beside_them(handlers):
    for function in (changes_unflushed, does(reads, adds("b")), does(reads, executes(delete(Order)))):
        handler = handlers()
        await handler.do(changes_unflushed)
        assert (await handler.step(function)).state == "open"
        await handler.end("close")


@on_sqlite
@pytest.mark.parametrize("wrap", [lambda order: order, lambda order: [order]], ids=["alone", "listed"])
async def test_an_instance_leads_to_its_session(handler, wrap):
    class Proxy:
        def __getattribute__(self, name):
            raise RuntimeError("Working outside of a request.")

    order = await handler.do(lambda session: session.get(Order, "old"))
    writes = await handler.step(lambda _: setattr(order, "count", 2), [Proxy(), Order, Order(), None, wrap(order)])
    assert writes.state == "open"


@on_sqlite
async def test_other_requests_do_not_count(handlers):
    ours, theirs, go = handlers(), handlers(), asyncio.Event()

    async def other_request():
        await go.wait()
        await theirs.do(does(adds("b"), adds_unflushed))

    other = asyncio.create_task(other_request())
    with Writes([ours.session]) as writes:
        go.set()
        await other
    assert writes.state == "committed"


@pytest.mark.parametrize("store_url", ["postgresql"], indirect=True)
@pytest.mark.parametrize("orders", ["async"], indirect=True)
async def test_a_task_of_the_step_counts_only_if_the_step_waits_for_it(handlers):
    written, go = asyncio.Event(), asyncio.Event()

    async def background(handler):
        await handler.do(does(adds("b"), adds_unflushed))
        written.set()
        await go.wait()
        await handler.do(adds("c"))

    with Writes([]) as detached:
        task = asyncio.create_task(background(handlers()))
        await written.wait()
    go.set()
    await task
    with Writes([]) as awaited:
        await asyncio.gather(handlers().do(adds("d")))
    assert (detached.state, awaited.state) == ("committed", "open")


@pytest.mark.parametrize("write", [adds("a"), adds_unflushed], ids=["flushed", "unflushed"])
async def test_only_a_savepoint_around_the_step_takes_its_write(orders, handlers, write):
    def fails_in_savepoint(session):
        with suppress(IntegrityError), session.begin_nested():
            session.execute(text("INSERT INTO orders VALUES ('old', 1)"))

    if orders.kind == "sqlite":
        orders.send_begin()
    handler = handlers()
    for end, state in [("rollback", "rolled back"), ("commit", "open")]:
        outer = await handler.do(lambda session: session.begin_nested())
        inner = await handler.do(lambda session: session.begin_nested())
        writes = await handler.step(write)
        await handler.do(fails_in_savepoint)
        assert writes.state == "open"
        await handler.do(lambda _, inner=inner, end=end: getattr(inner, end)())
        assert writes.state == state
        await handler.do(lambda _, outer=outer: outer.rollback())
        await handler.end("commit")
        assert (writes.state, orders.skus) == ("rolled back", ["old"])


async def test_a_commit_that_fails_is_a_rollback(orders, handlers):
    orders.sql("CREATE TABLE lines (sku TEXT REFERENCES orders DEFERRABLE INITIALLY DEFERRED)")
    if orders.kind == "sqlite":
        orders.listen("connect", lambda driver, _: driver.cursor().execute("PRAGMA foreign_keys = ON"))
    for write in (lambda session: session.add(Order(sku="old")), executes("INSERT INTO lines VALUES ('a')")):
        handler = handlers()
        writes = await handler.step(write)
        with pytest.raises(IntegrityError):
            await handler.end("commit")
        assert writes.state == "rolled back"


async def test_a_connection_that_is_lost_is_a_rollback(handler):
    writes = await handler.step(adds("a"))
    await handler.end("invalidate")
    assert writes.state == "rolled back"


@pytest.mark.parametrize("write", [adds("a"), adds_unflushed], ids=["flushed", "unflushed"])
async def test_autocommit_raises_no_alarm(orders, handlers, write):
    for engine in (
        orders.new_engine(isolation_level="AUTOCOMMIT"),
        orders.new_engine().execution_options(isolation_level="AUTOCOMMIT"),
    ):
        handler = handlers(bind=engine)
        writes = await handler.step(write)
        assert writes.state == "committed"
        await handler.end("close")
        assert writes.state == "committed"
        orders.sql("DELETE FROM orders")


@pytest.mark.parametrize("mode", ["create_savepoint", "conditional_savepoint"])
async def test_a_tests_outer_transaction_raises_no_alarm(orders, handlers, mode):
    if orders.kind == "sqlite":
        orders.send_begin()
    fixture = handlers()
    connection = await fixture.session.connection() if orders.is_async else fixture.session.connection()
    handler = handlers(bind=connection, join_transaction_mode=mode)
    inside = await handler.step(does(adds("a"), commits))
    after = await handler.step(adds("b"))
    assert (inside.state, after.state) == ("committed", "open")
    await handler.end("commit")
    await handler.end("close")
    await fixture.end("rollback")
    assert (inside.state, after.state, orders.skus) == ("committed", "committed", ["old"])


@on_sqlite
async def test_a_rollback_is_told_once_and_on_the_loop(handler):
    told = []
    committed = await handler.step(does(adds("b"), lambda session: session.rollback(), adds("b")))
    committed.on_rollback(lambda: told.append("wrongly"))
    await handler.end("commit")
    writes = await handler.step(does(adds("c"), adds_unflushed))
    writes.on_rollback(lambda: told.append(threading.current_thread()))
    await handler.end("rollback")
    writes.on_rollback(lambda: told.append("late"))
    await eventually(lambda: "late" in told)
    assert told == [threading.current_thread(), "late"]


@on_sqlite
@pytest.mark.parametrize("orders", ["sync"], indirect=True)
@pytest.mark.parametrize("write", [adds("a"), adds_unflushed], ids=["flushed", "unflushed"])
async def test_nothing_is_kept_alive(orders, write):
    session = orders.sessions()
    with Writes([session]) as dropped:
        write(session)
    del session
    gc.collect()
    assert dropped.state == "rolled back"

    session = orders.sessions()
    with Writes([session]) as writes:
        write(session)
    writes.on_rollback(session.connection().close)
    session.commit()
    references = [weakref.ref(session), weakref.ref(writes)]
    del session, writes
    gc.collect()
    assert [each() for each in references] == [None, None]


@pytest.mark.processes
def test_it_needs_no_greenlet():
    program = """
import asyncio, sys
sys.modules["greenlet"] = None
from nonstick._database.uncommitted import Writes
async def main():
    with Writes([1]) as writes:
        pass
    assert writes.state == "committed"
asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", program], check=True)
