"""The rules of the shop. They know nothing of MCP, and leave it to their caller to commit."""

from collections.abc import Sequence

from pydantic import BaseModel
from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncSession

from .database import Order, Product


class OrderError(Exception):
    """A refusal. Nothing was changed, and the text is fit for the customer."""


class UnknownProduct(OrderError):
    pass


class OutOfStock(OrderError):
    pass


class AlreadyOrdered(OrderError):
    pass


class Quote(BaseModel):
    customer: str
    reference: str
    sku: str
    quantity: int
    cents: int

    def __str__(self) -> str:
        return f"{self.quantity} x {self.sku} for ${self.cents / 100:.2f}"


async def quote(session: AsyncSession, customer: str, reference: str, sku: str, quantity: int) -> Quote:
    same = select(Order).filter_by(customer=customer, reference=reference).where(Order.status != "cancelled")
    if earlier := await session.scalar(same):
        raise AlreadyOrdered(f"{reference!r} is order {earlier.id}, which is already {earlier.status}.")
    product = await session.get(Product, sku)
    if product is None:
        raise UnknownProduct(f"There is no product {sku!r}.")
    return Quote(customer=customer, reference=reference, sku=sku, quantity=quantity, cents=product.cents * quantity)


async def place(session: AsyncSession, quote: Quote) -> Order:
    enough = update(Product).where(Product.sku == quote.sku, Product.stock >= quote.quantity)
    if not await session.scalar(enough.values(stock=Product.stock - quote.quantity).returning(Product.sku)):
        raise OutOfStock(f"There is not enough stock for {quote.quantity} x {quote.sku}.")
    order = Order(**quote.model_dump())
    session.add(order)
    await session.flush()
    return order


async def cancel(session: AsyncSession, order_id: int) -> None:
    order = await session.get_one(Order, order_id)
    order.status = "cancelled"
    await session.execute(update(Product).filter_by(sku=order.sku).values(stock=Product.stock + order.quantity))


async def mark_shipped(session: AsyncSession, order_id: int, tracking: str) -> None:
    order = await session.get_one(Order, order_id)
    order.status, order.tracking = "shipped", tracking


async def orders_of(session: AsyncSession, customer: str) -> Sequence[Order]:
    return (await session.scalars(select(Order).filter_by(customer=customer).order_by(Order.id))).all()
