"""`python -m tests.store.released.measure` times the upgrade of 100,000 rows of format 1 in each kind of store."""

import asyncio
import resource
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.harness.stores import Cluster

from .archive import restore
from .handover import upgrade

RELEASE = Path(__file__).with_name("0.1.0")

# How many copies are made of a row of the dump: the start of its key, and a text in its value.
COPIES = [(40_000, "handle/", "cents"), (50_000, "operation/", '"settle"'), (10_000, "operation/", '"ship"')]


def copy_rows(execute, value_as_text):
    for count, prefix, text in COPIES:
        wanted = f"key LIKE '{prefix}%' AND {value_as_text} LIKE '%{text}%'"
        [(key,)] = execute(f"SELECT key FROM nonstick_rows WHERE {wanted}")
        # The new keys are scattered, as digests are.
        execute(f"""
            WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
            INSERT INTO nonstick_rows (key, version, value, expires, lease, tag)
            SELECT '{prefix}' || (n * 2654435761 % 4294967291) || substr(key, 20),
                version, value, expires, 0, tag FROM numbers, nonstick_rows WHERE key = '{key}'
        """)


def measure(name, url, execute, value_as_text, size):
    asyncio.run(restore(RELEASE, url))
    copy_rows(execute, value_as_text)
    rows, before = execute("SELECT count(*) FROM nonstick_rows")[0][0], execute(size)[0][0]
    started = time.monotonic()
    asyncio.run(upgrade(url))
    seconds, after = time.monotonic() - started, execute(size)[0][0]
    operations = execute("SELECT count(*) FROM nonstick_operations")[0][0]
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"{name}: {rows} rows with {operations} operations in {seconds:.1f} s;", end=" ")
    print(f"{before / 2**20:.0f} MiB became {after / 2**20:.0f} MiB; this process has used {memory:.0f} MiB")


def main():
    with tempfile.TemporaryDirectory() as folder:

        def in_sqlite(statement):
            with closing(sqlite3.connect(f"{folder}/store.db", isolation_level=None)) as db:
                return db.execute(statement).fetchall()

        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        measure("SQLite", f"sqlite:///{folder}/store.db", in_sqlite, "CAST(value AS TEXT)", size)

    with Cluster() as cluster:
        url, size = cluster.database(), "SELECT pg_database_size(current_database())"
        measure("PostgreSQL", url, lambda statement: cluster.execute(statement, url), "encode(value, 'escape')", size)


if __name__ == "__main__":
    main()
