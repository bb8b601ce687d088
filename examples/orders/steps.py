"""Each step of an order, with how to settle it after a crash and how to take it back.

A check gets its step's arguments. An undo gets the step's value, and then its arguments.
"""

from sqlalchemy.ext.asyncio import AsyncSession

from nonstick import step

from . import providers, service
from .database import Session
from .service import Quote


@step(read_only=True)
async def get_quote(customer: str, reference: str, sku: str, quantity: int) -> Quote:
    async with Session() as session:
        return await service.quote(session, customer, reference, sku, quantity)


@step(transaction=Session)
async def release(session: AsyncSession, order_id: int, quote: Quote) -> None:
    await service.cancel(session, order_id)


@step(transaction=Session, undo=release)
async def reserve(session: AsyncSession, quote: Quote) -> int:
    return (await service.place(session, quote)).id


def find_charge(quote: Quote, key: str) -> str | None:
    return providers.find("charge", key)


@step(tries=3)
def refund(charge_id: str, quote: Quote, key: str) -> None:
    providers.refund(charge_id)


@step(check=find_charge, tries=3, undo=refund)
def charge(quote: Quote, key: str) -> str:
    return providers.charge(quote.customer, quote.cents, key)


def find_parcel(order_id: int, grams: int, key: str) -> str | None:
    return providers.find("parcel", key)


@step(tries=3)
def recall(tracking: str, order_id: int, grams: int, key: str) -> None:
    providers.recall(tracking)


@step(check=find_parcel, tries=3, undo=recall)
def ship(order_id: int, grams: int, key: str) -> str:
    return providers.ship(order_id, grams, key)


@step(transaction=Session)
async def record(session: AsyncSession, order_id: int, tracking: str) -> None:
    await service.mark_shipped(session, order_id, tracking)
