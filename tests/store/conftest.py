import sqlite3
from contextlib import closing

import pytest

from nonstick._store.location import open_store, sqlite_path
from tests.simulation.memory import Database, MemoryStore


@pytest.fixture
def store_url(module_store_url, tmp_path, request):
    """An empty store. Emptying a PostgreSQL database is much quicker than making and removing another."""
    if module_store_url is None:
        return None
    if sqlite_path(module_store_url):
        return f"sqlite:///{tmp_path}/store.db"
    for statement in ("DROP SCHEMA public CASCADE", "CREATE SCHEMA public"):
        request.getfixturevalue("postgres").execute(statement, module_store_url)
    return module_store_url


@pytest.fixture
async def connect(store_url):
    """Open the store as one more replica would. Without a URL, it is in memory."""
    database, opened = Database(), []

    def one_more():
        opened.append(open_store(store_url) if store_url else MemoryStore(database))
        return opened[-1]

    yield one_more
    for each in opened:
        await each.close()


@pytest.fixture
def store(connect):
    return connect()


@pytest.fixture
def other(connect):
    return connect()


@pytest.fixture
def sql(store_url, request):
    def execute(statement):
        if path := sqlite_path(store_url):
            with closing(sqlite3.connect(path, isolation_level=None)) as db:
                return db.execute(statement).fetchall()
        return [tuple(row) for row in request.getfixturevalue("postgres").execute(statement, store_url)]

    return execute
