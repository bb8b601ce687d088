"""Opening a store, and losing it."""

import asyncio
import sqlite3
import stat
from contextlib import closing

import pytest

from nonstick._store.base import FORMAT, StoreError
from nonstick._store.location import check_url, default_folder, default_url, sqlite_path
from nonstick._store.rows import ABSENT, Write
from nonstick._store.sqlite_connection import SQLiteConnection
from nonstick._store.sqlite_files import SQLiteFiles
from tests.harness.processes import free_port
from tests.harness.stores import closing_store


async def test_replicas_may_start_and_migrate_together(connect, sql):
    assert all(await asyncio.gather(*(connect().write(Write(f"k{n}", ABSENT, b"0")) for n in range(8))))
    assert sql("SELECT version FROM nonstick_format") == [(FORMAT,)]


async def test_a_newer_format_is_refused(connect, sql):
    await connect().get("a")
    sql(f"INSERT INTO nonstick_format VALUES ({FORMAT + 1})")
    with pytest.raises(StoreError, match="upgrade Nonstick"):
        await connect().get("a")


async def test_nothing_has_a_name_that_a_replica_of_format_1_would_use(store, store_url, sql):
    await store.get("a")
    query = "SELECT name FROM sqlite_master"
    if not sqlite_path(store_url):
        query = "SELECT relname FROM pg_class UNION SELECT proname FROM pg_proc"
    names = {name for (name,) in sql(query)}
    assert {"nonstick_values", "nonstick_operations", "nonstick_history", "nonstick_notifications"} <= names
    assert not names & {"nonstick_rows", "nonstick_events", "nonstick_write", "nonstick_publish"}


@pytest.mark.parametrize("url", ["redis://user:hunter2@127.0.0.1", "store.db", "sqlite://", "sqlite:///:memory:"])
def test_an_unusable_url_is_refused_without_being_quoted(url):
    with pytest.raises(ValueError, match="NONSTICK_STORE") as refusal:
        check_url(url)
    assert "hunter2" not in str(refusal.value)


def test_a_relative_path_is_fixed_when_it_is_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert sqlite_path(check_url("sqlite:///a b/c.db")) == tmp_path / "a b" / "c.db"


def test_a_server_name_cannot_leave_the_default_folder():
    assert sqlite_path(default_url("../a/b")).parent == default_folder()


async def test_a_new_sqlite_file_is_private(tmp_path):
    async with closing_store(f"sqlite:///{tmp_path}/new/store.db") as store:
        await store.write(Write("a", ABSENT, b"0"))
        assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "new").iterdir()} == {0o600}


async def test_sqlite_commits_reach_the_disk_even_on_macos(tmp_path):
    connection = SQLiteConnection(SQLiteFiles(tmp_path / "store.db"))
    assert await connection.fetch("SELECT * FROM pragma_synchronous, pragma_fullfsync") == [(2, 1)]
    await connection.close()


def test_a_sqlite_url_may_name_sqlalchemys_driver():
    assert check_url("sqlite+aiosqlite:////data/store.db") == check_url("sqlite:////data/store.db")


async def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "notes.db").write_text("shopping list " * 100)
    async with closing_store(f"sqlite:///{path}") as store:
        with pytest.raises(StoreError, match=r"notes\.db"):
            await store.get("a")
    assert path.read_text() == "shopping list " * 100


@pytest.mark.slow
async def test_a_locked_sqlite_file_blocks_neither_the_loop_nor_reads(tmp_path):
    async with closing_store(f"sqlite:///{tmp_path}/store.db") as store:
        await store.write(Write("a", ABSENT, b"1"))
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            waiting = asyncio.create_task(store.write(Write("b", ABSENT, b"0")))
            assert (await store.get("a")).value == b"1"
            assert not waiting.done()
            with pytest.raises(StoreError, match="locked"):
                await waiting
        assert await store.write(Write("b", ABSENT, b"0"))


async def test_postgresql_is_used_again_after_a_crash(postgres):
    async with closing_store(postgres.database()) as store:
        await store.write(Write("a", ABSENT, b"1"))
        with postgres.stopped(), pytest.raises(StoreError):
            await store.get("a")
        assert (await store.get("a")).value == b"1"


async def test_a_silent_postgresql_times_out():
    accepted = []
    async with await asyncio.start_server(lambda _, writer: accepted.append(writer), "127.0.0.1", 0) as silent:
        async with closing_store(f"postgresql://u@127.0.0.1:{silent.sockets[0].getsockname()[1]}/db") as store:
            with pytest.raises(StoreError, match="did not answer"):
                await store.get("a")
        for writer in accepted:
            writer.close()


@pytest.mark.parametrize("rest", ["@127.0.0.1:{port}/d", "@127.0.0.1:port/d", "@127.0.0.1:99999/d", "#@[::1]:{port}"])
async def test_a_wrong_postgresql_address_is_an_error_without_the_password(rest):
    with pytest.raises((ValueError, StoreError)) as failure:
        async with closing_store(f"postgresql://user:hunter2{rest.format(port=free_port())}") as store:
            await store.get("a")
    assert "hunter2" not in str(failure.value)
