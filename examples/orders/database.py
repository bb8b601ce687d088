"""The app's own tables."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy import ForeignKey, insert, make_url, select, text
from sqlalchemy.ext.asyncio import AsyncConnection, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+asyncpg"}
CATALOGUE = [{"sku": "kettle", "cents": 40_00, "stock": 10}, {"sku": "oven", "cents": 900_00, "stock": 3}]

Session = async_sessionmaker(expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"

    sku: Mapped[str] = mapped_column(primary_key=True)
    cents: Mapped[int]
    stock: Mapped[int]


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    customer: Mapped[str] = mapped_column(index=True)
    reference: Mapped[str]
    sku: Mapped[str] = mapped_column(ForeignKey(Product.sku))
    quantity: Mapped[int]
    cents: Mapped[int]
    status: Mapped[str] = mapped_column(default="placed")  # then "shipped" or "cancelled"
    tracking: Mapped[str | None]


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[None]:
    """Bind `Session` to a database."""
    parsed = make_url(url)
    engine = create_async_engine(parsed.set(drivername=DRIVERS[parsed.get_backend_name()]))
    Session.configure(bind=engine)
    try:
        async with engine.begin() as connection:
            await _migrate(connection)
        yield
    finally:
        await engine.dispose()


async def _migrate(connection: AsyncConnection) -> None:
    """Stands in for your migrations. Replicas that start together take turns."""
    lock = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "SELECT pg_advisory_xact_lock(1)"}
    await connection.execute(text(lock[connection.dialect.name]))
    await connection.run_sync(Base.metadata.create_all)
    if await connection.scalar(select(Product.sku)) is None:
        await connection.execute(insert(Product), CATALOGUE)
