"""A server that writes rows in its author's own databases. DATABASES has their SQLAlchemy URLs by name, as JSON.

Each has the tools NAME and NAME_one_try. Nothing in the table would refuse a second row for an order.
"""

import asyncio
import json
import os

from sqlalchemy import create_engine, event, make_url, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker
from sqlalchemy.util import await_

from nonstick import Context, Server, step
from tests.recovery.outside import LIMITS, come_to, note

server = Server("orders", limits=LIMITS)


def insert(session, order):
    row = {"name": order, "writer": os.getpid()}
    session.execute(text("INSERT INTO orders (name, writer) VALUES (:name, :writer)"), row)
    session.connection().info["order"] = order
    return f"written by {os.getpid()}"


def watch(engine, wait):
    """Make points of the moments around the commit of a connection that has written an order."""

    @event.listens_for(engine, "commit")
    def before(connection):
        wait(come_to("before commit", connection.info.get("order")))

    @event.listens_for(engine, "checkin")
    def after(_, record):
        if order := record.info.pop("order", None):
            wait(come_to("after commit", order))
            note(order, "connection returned")


def sync_step(url, tries):
    engine = create_engine(url)
    watch(engine, asyncio.run)

    @step(transaction=sessionmaker(engine), tries=tries)
    def save(session, order: str) -> str:
        written = insert(session, order)
        asyncio.run(come_to("in transaction", order))
        return written

    return save


def async_step(url, tries):
    engine = create_async_engine(url)
    watch(engine.sync_engine, await_)

    @step(transaction=async_sessionmaker(engine), tries=tries)
    async def save(session, order: str) -> str:
        written = await session.run_sync(insert, order)
        await come_to("in transaction", order)
        return written

    return save


def add_tool(name, save):
    @server.tool(name=name, once="order")
    async def place(order: str, ctx: Context) -> str:
        return await ctx.step("save", save, order)


for name, url in json.loads(os.environ["DATABASES"]).items():
    make_step = async_step if make_url(url).get_dialect().is_async else sync_step
    add_tool(name, make_step(url, tries=3))
    add_tool(f"{name}_one_try", make_step(url, tries=1))
