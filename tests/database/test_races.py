"""Transactions under one key: one wins, and the others give its receipt."""

import asyncio

import pytest
from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from nonstick._database import receipts
from nonstick._database.transactions import Receipt
from tests.database.orders import Order, adds, held
from tests.harness.processes import eventually

on_postgresql = pytest.mark.parametrize("store_url", ["postgresql"], indirect=True)
at_each_level = pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])


async def test_of_many_at_once_one_commits(orders):
    given = await asyncio.gather(*(orders.run(adds(sku, sku.encode())) for sku in "1234"))
    (winner,) = orders.skus
    assert set(given) == {Receipt(winner.encode(), None)}


@on_postgresql
@at_each_level
async def test_a_stalled_transaction_blocks_nobody_and_loses(orders, gate, level):
    orders.use(isolation_level=level)
    stalled = await held(orders, gate, adds("a", b"1", gate))
    assert await orders.run(adds("b", b"2")) == Receipt(b"2", None)
    gate.open()
    assert (await stalled, orders.skus) == (Receipt(b"2", None), ["b"])


@on_postgresql
@at_each_level
async def test_a_stalled_transaction_cannot_pass_the_fence(orders, gate, level):
    orders.use(isolation_level=level)
    stalled = await held(orders, gate, adds("a", gate=gate))
    assert await orders.close() == Receipt(None, "closed")
    gate.open()
    assert (await stalled, orders.skus) == (Receipt(None, "closed"), [])


async def held_before_commit(orders, gate):
    def add(session):
        adds("a")(session)
        ours = session.connection()
        orders.listen("commit", lambda connection: connection is ours and gate.stop())

    return await held(orders, gate, add)


@on_postgresql
@at_each_level
async def test_the_fence_waits_for_a_commit_under_way(orders, gate, level):
    orders.use(isolation_level=level)
    committing = await held_before_commit(orders, gate)
    closing = asyncio.create_task(orders.close())
    await eventually(lambda: orders.sql("SELECT pid FROM pg_locks WHERE NOT granted"))
    gate.open()
    assert await closing == await committing == Receipt(b"1", None)
    assert orders.skus == ["a"]


@on_postgresql
async def test_but_not_for_ever(orders, gate, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(receipts, "_COMMIT_WITHIN", "1s")
        frozen = await held_before_commit(orders, gate)
    assert await orders.close() == Receipt(None, "closed")
    gate.open()
    with pytest.raises(DBAPIError):
        await frozen
    assert orders.skus == []


@on_postgresql
async def test_receipts_do_not_make_serializable_steps_conflict(orders, gate):
    orders.use(isolation_level="SERIALIZABLE")
    steps = [asyncio.create_task(orders.run(adds(sku, gate=gate), key=sku)) for sku in "ab"]
    await gate.reached(2)
    gate.open()
    await asyncio.gather(*steps)
    assert orders.skus == ["a", "b"]


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("recipe", [False, True])
async def test_on_sqlite_steps_that_read_before_they_write_take_turns(orders, recipe):
    def counts(session):
        session.add(Order(sku=str(len(session.scalars(select(Order)).all()))))

    if recipe:
        orders.send_begin()
    await asyncio.gather(*(orders.run(counts, key=key) for key in "abcd"))
    assert orders.skus == ["0", "1", "2", "3"]


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_on_sqlite_the_fence_fails_while_a_step_is_stalled(orders, gate):
    orders.use(connect_args={"timeout": 0.05})
    stalled = await held(orders, gate, adds("a", gate=gate))
    with pytest.raises(receipts.ReceiptError, match="locked"):
        await orders.close()
    orders.use()
    gate.open()
    assert await stalled == await orders.close() == Receipt(b"1", None)
