"""A replay notices that a loop has come to another item, though no round has seen two of them take a step."""

import itertools
import sqlite3
from collections import namedtuple
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import django
import pytest
from asyncpg.protocol.protocol import _create_record
from django.conf import settings
from django.db import models
from sqlalchemy import Row, create_engine, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from nonstick import Context
from tests.harness.replicas import reason
from tests.harness.wire import YES

from .outcomes import ORDER, assert_stalled, converse, words


class Base(DeclarativeBase):
    pass


class Invoice(Base):
    __tablename__ = "invoices"
    number: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str]
    status: Mapped[str]
    reminders: Mapped[int]


@cache
def django_model():
    """Its primary key is not called `id`."""
    settings.configure(LOGGING_CONFIG=None)
    django.setup()

    class DjangoInvoice(models.Model):
        number = models.IntegerField(primary_key=True)
        reminders = models.IntegerField()

        class Meta:
            app_label = "books"

    return DjangoInvoice


class OwnInvoice:
    def __init__(self, row):
        self.id = self.number = row["number"]
        self.reminders = row["reminders"]


class Books:
    """Two invoices of one customer. Each way to read them takes a condition."""

    def __init__(self, path):
        self.payments = []
        self.engine = create_engine(f"sqlite:///{path}")
        Base.metadata.create_all(self.engine)
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.row_factory = sqlite3.Row
        self._db.execute("INSERT INTO invoices VALUES (1, 'acme', 'open', 3), (2, 'acme', 'open', 3)")

    def close(self):
        self._db.close()
        self.engine.dispose()

    async def pay(self, invoice) -> None:
        if isinstance(invoice, Row) and len(invoice) == 1:
            (invoice,) = invoice
        number = invoice.number if hasattr(invoice, "number") else invoice["number"]
        self.payments.append(number)
        self._db.execute("UPDATE invoices SET status = 'paid', reminders = 0 WHERE number = ?", [number])

    def rows(self, columns, where):
        return self._db.execute(f"SELECT {columns} FROM invoices WHERE {where}").fetchall()

    def with_id(self, where):
        return self.rows("*, number AS id", where)

    def customer_first(self, where):
        return self.rows("customer, number", where)

    def status_first(self, where):
        return self.rows("status, number", where)

    def own_objects(self, where):
        return [OwnInvoice(row) for row in self.with_id(where)]

    def asyncpg_records(self, where):
        return [_create_record({"status": 0, "number": 1}, tuple(row)) for row in self.status_first(where)]

    def sqlalchemy_rows(self, where):
        with Session(self.engine) as session:
            return session.execute(select(Invoice.status, Invoice.number).where(text(where))).all()

    def sqlalchemy_objects(self, where):
        with Session(self.engine) as session:
            return list(session.scalars(select(Invoice).where(text(where))))

    def sqlalchemy_rows_of_objects(self, where):
        with Session(self.engine) as session:
            return session.execute(select(Invoice).where(text(where))).all()

    def sqlalchemy_mappings(self, where):
        with Session(self.engine) as session:
            return (
                session.execute(select(Invoice.number.label("id"), Invoice.number).where(text(where))).mappings().all()
            )

    def joined(self, where):
        return self.rows("number, number AS id, 7 AS id", where)

    def with_a_late_id(self, where):
        return self.rows("customer, " * 20 + "number, number AS id", where)

    def own_objects_with_a_late_id(self, where):
        fields = {f"field{n}": "" for n in range(20)}
        return [SimpleNamespace(**fields, **vars(each)) for each in self.own_objects(where)]

    def django_objects(self, where):
        return [django_model().from_db("default", None, tuple(row)) for row in self.rows("number, reminders", where)]


@pytest.fixture
def books(tmp_path):
    with closing(Books(tmp_path / "books.db")) as books:
        yield books


async def plain_for(ctx, rows, pay):
    for row in rows:
        await ctx.confirm("Pay?")
        await ctx.step("pay", pay, row)


async def async_for(ctx, rows, pay):
    async def stream():
        for row in rows:
            yield row

    async for row in stream():
        await ctx.confirm("Pay?")
        await ctx.step("pay", pay, row)


async def while_pop(ctx, rows, pay):
    while rows:
        row = rows.pop(0)
        await ctx.confirm("Pay?")
        await ctx.step("pay", pay, row)


async def by_index(ctx, rows, pay):
    for index in range(len(rows)):
        await ctx.confirm("Pay?")
        await ctx.step("pay", pay, rows[index])


async def in_a_closure(ctx, rows, pay):
    for _, row in enumerate(rows):
        await ctx.confirm("Pay?")
        await ctx.step("pay", lambda: pay(row))  # noqa: B023


async def by_index_in_a_closure(ctx, rows, pay):
    for index in range(len(rows)):
        await ctx.confirm("Pay?")
        await ctx.step("pay", lambda: pay(rows[index]))  # noqa: B023


async def by_index_as_a_default(ctx, rows, pay):
    for index in range(len(rows)):
        await ctx.confirm("Pay?")
        await ctx.step("pay", lambda n=index: pay(rows[n]))


async def by_index_as_an_argument(ctx, rows, pay):
    for index in range(len(rows)):
        await ctx.confirm("Pay?")
        await ctx.step("pay", lambda n: pay(rows[n]), index)


async def in_batches(ctx, rows, pay):
    async def pay_batch(batch):
        await pay(*batch)

    for start in range(len(rows)):
        await ctx.confirm("Pay?")
        await ctx.step("pay", pay_batch, rows[start : start + 1])


@dataclass(slots=True)
class Job:
    invoice: object


async def wrapped(ctx, rows, pay):
    async def carry_out(job):
        await pay(job.invoice)

    for row in rows:
        await ctx.confirm("Pay?")
        await ctx.step("pay", carry_out, Job(row))


async def in_a_named_tuple(ctx, rows, pay):
    for row in rows:
        await ctx.confirm("Pay?")
        await ctx.step("pay", lambda job: pay(job.invoice), namedtuple("Job", "invoice")(row))


async def around_another_loop(ctx, rows, pay):
    async def pay_or_file(row, action):
        if action == "pay":
            await pay(row)

    for row in rows:
        await ctx.confirm("Pay?")
        for action in ("pay", "file"):
            await ctx.step("pay", lambda: pay_or_file(row, action))  # noqa: B023


ROWS = [
    Books.with_id,
    Books.customer_first,
    Books.status_first,
    Books.asyncpg_records,
    Books.sqlalchemy_rows,
    Books.sqlalchemy_objects,
    Books.sqlalchemy_rows_of_objects,
    Books.django_objects,
    Books.with_a_late_id,
]
LOOPS = [plain_for, async_for, while_pop, in_a_closure, around_another_loop]
LOOPS += [by_index_in_a_closure, by_index_as_a_default, by_index_as_an_argument]
CASES = [
    *((loop, read) for loop in LOOPS for read in (Books.with_id, Books.own_objects)),
    *((by_index, read) for read in ROWS),
    (plain_for, Books.customer_first),
    (plain_for, Books.status_first),
    (async_for, Books.django_objects),
    (plain_for, Books.own_objects_with_a_late_id),
    (by_index_in_a_closure, Books.status_first),
    (in_batches, Books.with_id),
    (in_a_named_tuple, Books.with_id),
    (in_a_closure, Books.sqlalchemy_mappings),
    (plain_for, Books.joined),
    (in_batches, Books.sqlalchemy_rows_of_objects),
    *((loop, read) for loop in (in_batches, wrapped) for read in (Books.sqlalchemy_objects, Books.django_objects)),
]


async def pay_all(pair, handler):
    pair.tool(handler, name="pay_all", once="order")
    return await converse([pair.a, pair.b], "pay_all", ORDER, YES)


@pytest.mark.parametrize(("loop", "read"), CASES)
async def test_the_second_row_is_not_taken_for_the_first(pair, books, loop, read):
    async def handler(order: int, ctx: Context) -> str:
        await loop(ctx, read(books, "status = 'open'"), books.pay)
        return "Paid all."

    result = await pay_all(pair, handler)
    assert reason(result) == "idempotency_key_conflict" and books.payments == [1]
    assert "in a step" in words(result)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(("loop", "read"), CASES)
async def test_a_row_that_its_step_has_updated_is_the_same_row(pair, books, loop, read, count):
    async def handler(order: int, ctx: Context) -> str:
        await loop(ctx, read(books, f"number <= {count}"), books.pay)
        await ctx.confirm("Mail a receipt?")
        return "Paid all."

    assert words(await pay_all(pair, handler)) == "Paid all."
    assert books.payments == [1, 2][:count]


async def test_a_row_with_no_id_that_has_changed_may_be_another_row(pair, books):
    async def handler(order: int, ctx: Context) -> str:
        await plain_for(ctx, books.rows("number, reminders", "number = 1"), books.pay)
        await ctx.confirm("Mail a receipt?")
        return "Paid all."

    result = await pay_all(pair, handler)
    assert "an id" in words(result)
    await assert_stalled(pair.servers[0], "pay_all", result, "pay")


@pytest.mark.parametrize("item", [int, lambda number: {"customer": "acme", "number": number}], ids=["number", "dict"])
async def test_what_a_closure_captures_from_its_loop_is_an_item(pair, books, item):
    async def handler(order: int, ctx: Context) -> str:
        numbers = [row["number"] for row in books.with_id("status = 'open'")]
        while numbers:
            each = item(numbers.pop(0))
            await ctx.confirm("Pay?")
            await ctx.step("pay", lambda: books.pay(each if isinstance(each, dict) else {"number": each}))  # noqa: B023
        return "Paid all."

    await assert_stalled(pair.servers[0], "pay_all", await pay_all(pair, handler), "pay")


async def test_a_plain_value_that_a_closure_finds_by_its_index_is_an_item(pair, books):
    async def handler(order: int, ctx: Context) -> str:
        numbers, fee = [row["number"] for row in books.with_id("status = 'open'")], 0
        for index in range(len(numbers)):
            await ctx.confirm("Pay?")
            await ctx.step("pay", lambda: books.pay({"number": numbers[index], "fee": fee}))  # noqa: B023
        return "Paid all."

    await assert_stalled(pair.servers[0], "pay_all", await pay_all(pair, handler), "pay")


async def test_a_list_that_a_closure_indexes_may_grow(pair, books):
    async def handler(order: int, ctx: Context) -> str:
        rows = books.own_objects("TRUE" if books.payments else "number = 1")
        await by_index_in_a_closure(ctx, rows, books.pay)
        await ctx.confirm("Mail a receipt?")
        return "Paid all."

    assert words(await pay_all(pair, handler)) == "Paid all."


async def test_what_a_closure_looks_up_by_its_item_may_change(pair, books):
    async def pay(number, reminders) -> None:
        await books.pay({"number": number})

    async def handler(order: int, ctx: Context) -> str:
        reminders = dict(map(tuple, books.rows("number, reminders", "TRUE")))
        for number in reminders:
            await ctx.step("pay", lambda: pay(number, reminders[number]))  # noqa: B023
        await ctx.confirm("Mail a receipt?")
        return "Paid all."

    assert words(await pay_all(pair, handler)) == "Paid all."
    assert books.payments == [1, 2]


class Lazy(Sequence):
    def __len__(self):
        raise AssertionError("This would be a query.")

    __getitem__ = __len__


async def unsaved_rows(ctx, books, number):
    await ctx.step("pay", lambda _: books.pay({"number": number}), [django_model()(next(Counting.numbers), 0)])


async def objects_with_new_ids(ctx, books, number):
    await ctx.step("pay", lambda _: books.pay({"number": number}), [SimpleNamespace(id=next(Counting.numbers))])


async def totals_beside_the_item(ctx, books, number):
    (totals,) = books.rows("sum(reminders)", "TRUE")
    await ctx.step("pay", lambda _: books.pay({"number": number}), {"totals": totals})


async def a_lazy_sequence(ctx, books, number):
    await ctx.step("pay", lambda _: books.pay({"number": number}), {"page": Lazy()})


async def a_parallel_list(ctx, books, number):
    numbers, reminders = [number], [books.with_id(f"number = {number}")[0]["reminders"]]
    for index in range(1):
        await ctx.step("pay", lambda: books.pay({"number": numbers[index], "reminders": reminders[index]}))  # noqa: B023


async def an_index_beside_the_item(ctx, books, number):
    reminders = [books.with_id(f"number = {number}")[0]["reminders"]]
    for index in range(1):
        await ctx.step("pay", lambda n, id: books.pay({"number": id, "reminders": reminders[n]}), index, number)


async def an_object_that_a_step_has_saved(ctx, books, number):
    new = django_model()(9, 0)
    new._state.adding = bool(books.payments[number - 1 :])  # only a replay leaves it unsaved
    await ctx.step("pay", lambda _: books.pay({"number": number}), [new, *books.django_objects("TRUE")])


async def rows_that_a_commit_has_emptied(ctx, books, number):
    with Session(books.engine) as session:
        batch = session.execute(select(Invoice).where(Invoice.number == number)).all()
        if not books.payments:
            session.commit()
        await ctx.step("pay", lambda _: books.pay({"number": number}), batch)


@pytest.mark.parametrize(
    "turn",
    [
        unsaved_rows,
        objects_with_new_ids,
        totals_beside_the_item,
        a_lazy_sequence,
        a_parallel_list,
        an_index_beside_the_item,
        an_object_that_a_step_has_saved,
        rows_that_a_commit_has_emptied,
    ],
)
async def test_what_is_inside_an_argument_may_differ_unless_it_is_another_saved_row(pair, books, turn):
    async def handler(order: int, ctx: Context) -> str:
        for number in (1, 2):
            await turn(ctx, books, number)
        await ctx.confirm("Mail a receipt?")
        return "Paid all."

    assert words(await pay_all(pair, handler)) == "Paid all."
    assert books.payments == [1, 2]


class Counting:
    """A client that `with` does not take."""

    numbers = itertools.count()

    def __init__(self, engine):
        self.requests = next(self.numbers)


class Numbered(nullcontext):
    """A client that `with` takes, with a new id each time."""

    ids = itertools.count()

    def __init__(self, engine):
        self.id = next(self.ids)


@pytest.mark.parametrize(("connect", "count"), [(Session, 1), (Session, 2), (Numbered, 1), (Counting, 1)])
async def test_each_turn_may_have_a_new_session(pair, books, connect, count):
    async def pay_in(db, number: int) -> None:
        await books.pay({"number": number})

    async def handler(order: int, ctx: Context) -> str:
        for number, db in enumerate((connect(books.engine) for _ in range(count)), 1):
            await ctx.step("pay", pay_in, db, number)
        await ctx.confirm("Mail a receipt?")
        return "Paid all."

    assert words(await pay_all(pair, handler)) == "Paid all."
    assert books.payments == [1, 2][:count]


async def test_a_loop_over_clients_goes_by_their_ids(pair, books):
    async def pay_as(client) -> None:
        await books.pay({"number": client.id})

    async def handler(order: int, ctx: Context) -> str:
        for row in books.with_id("TRUE ORDER BY number DESC" if books.payments else "TRUE"):
            client = Numbered(books.engine)
            client.id = row["id"]
            await ctx.step("pay", pay_as, client)
        await ctx.confirm("Mail a receipt?")
        return "Paid all."

    await assert_stalled(pair.servers[0], "pay_all", await pay_all(pair, handler), "pay")
