"""An order with a crash, a duplicate and a replay at every point."""

import sqlite3
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import closing
from typing import Any

import pytest
from sqlalchemy import delete, update

from nonstick.testing import check_effects

from .. import settings
from ..database import CATALOGUE, Order, Product, Session, connect
from ..tools import server
from .helpers import KETTLE, OVEN, agree, entries, send_packed


@pytest.fixture(autouse=True)
async def database(files: None) -> AsyncIterator[None]:
    """`check_effects` runs the server without the app's lifespan."""
    async with connect(settings.DATABASE_URL):
        yield


async def restock() -> None:
    async with Session.begin() as session:
        await session.execute(delete(Order))
        await session.execute(update(Product), CATALOGUE)


def effects() -> dict[str, int]:
    """What stands, in the app's database and at the providers. It is asked at every point, so it is kept cheap."""
    with closing(sqlite3.connect(settings.DATABASE_URL.removeprefix("sqlite:///"))) as connection:
        orders = Counter(status for (status,) in connection.execute("SELECT status FROM orders"))
        [(stock,)] = connection.execute("SELECT sum(stock) FROM products")
    booked = Counter(entries())
    return {
        "stock taken": -stock,  # only the change in a count matters
        "orders": orders["placed"] + orders["shipped"],
        "shipped": orders["shipped"],
        "charges": booked["charge"] - booked["refund"],
        "parcels": booked["parcel"] - booked["recall"],
    }


async def approve_or_pack(wait: dict[str, Any]) -> None:
    if wait["kind"] == "approval":
        await server.operations.approve(wait["operation"])
    else:
        assert await send_packed(1, at_dock_in=60) == 204


async def test_an_order_is_charged_and_shipped_once() -> None:
    await check_effects(
        server,
        "place_order",
        OVEN,
        auth="alice-token",
        on_question=agree,
        on_wait=approve_or_pack,
        reset=restock,
        effects=effects,
        allow_unknown=False,
    )


async def test_an_order_that_is_never_packed_is_wholly_undone() -> None:
    await check_effects(
        server,
        "place_order",
        KETTLE,
        auth="alice-token",
        on_question=agree,
        reset=restock,
        effects=effects,
        fails=True,
        allow_unknown=False,
    )
