"""The store and the shop's own database, of either kind, and the ways to break them."""

import sqlite3
from contextlib import ExitStack, closing, contextmanager

from sqlalchemy import NullPool, create_engine

from tests.harness.processes import PATIENCE, free_port
from tests.harness.stores import Cluster

# A standby must soon find a primary that has crashed and come back, and a new one the log since its copy.
_REPLICATION = {"wal_retrieve_retry_interval": "200ms", "wal_keep_size": "256MB"}


class Databases(ExitStack):
    """`store` and `shop` are their URLs."""

    def make_table(self):
        self._engine = create_engine(self.shop, poolclass=NullPool)
        with self._engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE orders (id TEXT PRIMARY KEY, basket TEXT, cancelled INTEGER)")

    def rows(self):
        with self._engine.connect() as connection:
            return connection.exec_driver_sql("SELECT basket, cancelled FROM orders").all()


class SQLite(Databases):
    def open(self, folder):
        self._path = folder / "store.db"
        self.store, self.shop = f"sqlite:///{self._path}", f"sqlite:///{folder / 'orders.db'}?timeout={PATIENCE}"
        with closing(sqlite3.connect(folder / "orders.db")) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
        self.make_table()

    @contextmanager
    def down(self):
        """There is no server to crash, so the store's write lock is held instead."""
        with closing(sqlite3.connect(self._path, timeout=PATIENCE)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield


class PostgreSQL(Databases):
    """A primary and its synchronous standby hold both databases. Each URL names both servers."""

    def open(self, _):
        self._primary = self._start(free_port())
        store, shop = (self._primary.database().rpartition("/")[2] for _ in range(2))
        self._add_standby(free_port())
        first, second = (f"127.0.0.1:{each.port}" for each in (self._primary, self._standby))
        self.store = f"postgresql://postgres@{first},{second}/{store}"
        self.shop = f"postgresql+psycopg://postgres@/{shop}?host={first}&host={second}&target_session_attrs=primary"
        self.make_table()

    def down(self):
        """The primary crashes, and recovers."""
        return self._primary.stopped()

    @contextmanager
    def failing_over(self):
        """The primary crashes for good. Afterwards the standby is promoted, and gets a standby in the other's place."""
        self._primary.stop()
        yield
        lost, self._primary = self._primary, self._standby
        self._primary.promote()
        self._add_standby(lost.port)

    def _add_standby(self, port):
        self._standby = self._start(port, self._primary)
        # It has copied its primary's setting, and once promoted would commit nothing until it had a standby itself.
        self._standby.execute("ALTER SYSTEM RESET synchronous_standby_names")
        self._standby.execute("SELECT pg_reload_conf()")
        self._primary.wait_for_standby()

    def _start(self, port, primary=None):
        return self.enter_context(Cluster(port=port, primary=primary, **_REPLICATION))


DATABASES = {"sqlite": SQLite, "postgresql": PostgreSQL}
