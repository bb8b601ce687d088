"""An author's database. A test writes its SQL once, for a sync session, and it runs on both kinds of engine."""

import asyncio
import threading

from sqlalchemy import create_engine, event, make_url, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker
from sqlalchemy.util import await_only

from nonstick._database.transactions import Transactions
from tests.harness.processes import PATIENCE, eventually

KEEP = 3600

_SYNC_DRIVERS = {"sqlite": "sqlite", "postgresql": "postgresql+psycopg"}
_ASYNC_DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+asyncpg"}


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    sku: Mapped[str] = mapped_column(primary_key=True)
    count: Mapped[int] = mapped_column(default=1)


class Orders:
    def __init__(self, url, is_async, runtime):
        self.url, self.is_async, self.runtime = make_url(url), is_async, runtime
        self.kind = self.url.get_backend_name()
        self._witness = create_engine(self.url.set(drivername=_SYNC_DRIVERS[self.kind]), isolation_level="AUTOCOMMIT")
        self._engines = []
        Base.metadata.create_all(self._witness)
        self.engine = self.new_engine()
        self.sessions = self.maker(self.engine)
        self.transactions = Transactions(self.sessions, is_async=is_async)

    def new_engine(self, url=None, **options):
        url = url or self.url
        if self.is_async:
            self._engines.append(create_async_engine(url.set(drivername=_ASYNC_DRIVERS[self.kind]), **options))
        else:
            self._engines.append(create_engine(url.set(drivername=_SYNC_DRIVERS[self.kind]), **options))
        return self._engines[-1]

    def maker(self, engine, **options):
        return (async_sessionmaker if self.is_async else sessionmaker)(engine, **options)

    def use(self, **options):
        """Go on with another engine."""
        self.engine = self.new_engine(**options)
        self.sessions.configure(bind=self.engine)

    def listen(self, name, listener):
        event.listen(getattr(self.engine, "sync_engine", self.engine), name, listener)

    def send_begin(self):
        """SQLAlchemy's recipe for real transactions on SQLite."""
        self.use(connect_args={"isolation_level": None})
        self.listen("begin", lambda connection: connection.exec_driver_sql("BEGIN"))

    async def prepare(self, keep=KEEP):
        await self.transactions.prepare(self.runtime, keep)

    async def run(self, function, key="key", keep=KEEP):
        """Run `function(session)` as a step whose value is what it returns, or 1."""

        def work(session):
            return function(session) or b"1"

        await self.prepare()
        if self.is_async:
            return await self.transactions.run(self.runtime, key, lambda session: session.run_sync(work), keep, None)
        return await self.transactions.run(self.runtime, key, work, keep, await self.runtime.threads.reserve())

    async def find(self, key="key"):
        return await self.transactions.find(self.runtime, key)

    async def close(self, error="closed", key="key", keep=KEEP):
        return await self.transactions.close(self.runtime, key, error, keep)

    def sql(self, statement):
        """The first column of one statement, as another client of the database sees it."""
        with self._witness.connect() as connection:
            result = connection.execute(text(statement))
            return sorted(result.scalars()) if result.returns_rows else None

    @property
    def skus(self):
        return self.sql("SELECT sku FROM orders")

    async def dispose(self):
        self._witness.dispose()
        for engine in self._engines:
            if self.is_async:
                await engine.dispose()
            else:
                engine.dispose()


class Gate:
    """Holds a step where it calls `stop`, on a thread or in `run_sync`."""

    def __init__(self):
        self._arrivals = []
        self._opened = threading.Event()

    def stop(self):
        self._arrivals.append(None)
        if threading.current_thread() is threading.main_thread():
            await_only(eventually(self._opened.is_set))
        else:
            assert self._opened.wait(PATIENCE)

    async def reached(self, times=1):
        await eventually(lambda: len(self._arrivals) >= times)

    def open(self):
        self._opened.set()


def adds(sku, value=None, gate=None):
    def add(session):
        session.add(Order(sku=sku))
        session.flush()
        if gate:
            gate.stop()
        return value

    return add


async def held(orders, gate, function):
    """Start a step, and give its task once it has come to the gate."""
    task = asyncio.create_task(orders.run(function))
    await gate.reached()
    return task
