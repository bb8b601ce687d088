"""Durable stores for the stateful servers, empty or with a long history."""

import itertools
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.harness.stores import Cluster, postgres_folder

from ._contestants import settings
from ._harness import nonstick
from ._load import VARIES, BenchError, call

# The ids rise evenly through the range of real digests, which loads much faster than random ones.
_COUNTER = "WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < {rows}) "
_ID = "{hex} || '0123456789abcdef01234567'"
_SAME = "version, kind, server, tool, owner, caller, status, lapsed_status, lease, queued, start, length, updated"
_ENTRY = "position, at, type, size, facts, value"
_FILL = (
    f"""{_COUNTER} INSERT INTO nonstick_history (operation, {_ENTRY}) SELECT {_ID}, {_ENTRY} FROM counter CROSS JOIN
    (SELECT * FROM nonstick_history WHERE operation = (SELECT min(id) FROM nonstick_operations)) AS entries""",
    f"""{_COUNTER} INSERT INTO nonstick_operations (id, {_SAME}, created, expires)
    SELECT {_ID}, {_SAME}, created - n / 1000.0, expires + n / 1000.0
    FROM (SELECT * FROM nonstick_operations ORDER BY id LIMIT 1) AS finished CROSS JOIN counter""",
)


class SQLite:
    def __init__(self, bench):
        self.name = f"SQLite {sqlite3.sqlite_version}"
        self._paths = (bench.folder / f"store{n}.db" for n in itertools.count())

    def new(self):
        return f"sqlite:///{next(self._paths)}"

    def query(self, url, statement):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            return db.execute(statement).fetchall()

    def own_user(self, url):
        return url

    def queries(self, replica, url):
        """How many a replica of `servers/waiting.py` has made."""
        return int(text_of(call(replica, "sqlite_queries", {}, "text")))

    def fill(self, url, rows):
        """Copy a finished operation with its history. Returns how many operations there are now."""
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)) as db:
            db.execute("PRAGMA cache_size = -1000000")
            for statement in _FILL:
                db.execute(statement.format(rows=rows, hex=f"printf('%08x', n * {2**32 // rows})"))
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return db.execute("SELECT count(*) FROM nonstick_operations").fetchone()[0]


class PostgreSQL:
    def __init__(self, bench, *, counted=False):
        if postgres_folder() is None:
            raise BenchError("PostgreSQL is not installed (apt-get install postgresql)")
        self._cluster = bench.enter_context(Cluster(durable=True))
        self.name = f"PostgreSQL {self._cluster.execute('SHOW server_version')[0][0].split()[0]}"
        self.new = self._cluster.database
        self._users = (f"replica{n}" for n in itertools.count())
        if counted:
            self._count_queries()

    def _count_queries(self):
        if not self._cluster.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'pg_stat_statements'"):
            raise BenchError("PostgreSQL's pg_stat_statements is not installed")
        self._cluster.execute("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
        self._cluster.stop()
        self._cluster.start()
        self._cluster.execute("CREATE EXTENSION pg_stat_statements")

    def query(self, url, statement):
        return [tuple(row) for row in self._cluster.execute(statement, url)]

    def cpu_seconds(self):
        """Of all its processes, also those that have ended."""
        ticks, postmaster = 0, str(self._cluster.pid)
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = path.read_text().rpartition(")")[2].split()
                if postmaster in (path.parent.name, fields[1]):
                    ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def wal_bytes(self):
        return int(self._cluster.execute("SELECT pg_current_wal_lsn() - '0/0'")[0][0])

    def own_user(self, url):
        """The same store under a new user, so that one replica's queries can be told from another's."""
        self._cluster.execute(f"CREATE USER {(user := next(self._users))} SUPERUSER")
        return url.replace("postgres@", f"{user}@")

    def queries(self, replica, url):
        own = f"userid = '{urlsplit(url).username}'::regrole AND query !~ '^(BEGIN|COMMIT)'"
        return int(self._cluster.execute(f"SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE {own}")[0][0])

    def fill(self, url, rows):
        fill = [each.format(rows=rows, hex=f"lpad(to_hex(n::bigint * {2**32 // rows}), 8, '0')") for each in _FILL]
        for statement in (*fill, "VACUUM ANALYZE", "CHECKPOINT"):
            self._cluster.execute(statement, url)
        return self._cluster.execute("SELECT count(*) FROM nonstick_operations", url)[0][0]


def replica(bench, url):
    return bench.start(nonstick("serve", "bench/servers/stateful.py"), settings() | {"NONSTICK_STORE": url})


def once_call(server, tool="pay"):
    """Each has a key that was never sent before."""
    return call(server, tool, {"cents": 1250}, '"text":"charged 1250"', meta={"nonstick/idempotencyKey": VARIES})


def check_steps_ran(load):
    if int(text_of(call(load.server, "count_charges", {}, "text"))) < load.replies:
        raise BenchError(f"{load.server.popen.args}: some replies were repeats, with no step run")


def text_of(load):
    return load.send()[1]["content"][0]["text"]
