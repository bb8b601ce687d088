"""The steps that both editions share, and the checks and undos of their own."""

import os
import secrets

from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session, sessionmaker

from nonstick import Handle, step

from .common import Basket, services

sessions = sessionmaker(create_engine(os.environ["SOAK_DATABASE"], pool_pre_ping=True))


@step(read_only=True)
async def contents(basket: Handle[Basket]) -> list[str]:
    """An edit whose connection was cut may land late, and every replay has to charge for the same items."""
    return basket.value.items


@step(transaction=sessions)
def cancel(session: Session, id: str, basket: str) -> None:
    session.execute(text("UPDATE orders SET cancelled = cancelled + 1 WHERE id = :id"), {"id": id})


@step(transaction=sessions, undo=cancel)
def save(session: Session, basket: str) -> str:
    id = secrets.token_hex(16)  # so that the database itself would not refuse a second row
    session.execute(text("INSERT INTO orders VALUES (:id, :basket, 0)"), {"id": id, "basket": basket})
    return id


async def find_refund(receipt: str, *_) -> str | None:
    return await services.find("refund", receipt)


@step(check=find_refund)
async def refund(receipt: str, key: str, basket: str, *_) -> str:
    return await services.request("refund", receipt, basket=basket, receipt=receipt)


async def find_charge(key: str, *_) -> str | None:
    return await services.find("charge", key)


async def find_shipment(key: str, *_) -> str | None:
    return await services.find("shipment", key)


charging = step(check=find_charge if os.environ["SOAK_CHECK"] else None, undo=refund)
shipping = step(check=find_shipment)
