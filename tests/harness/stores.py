"""Throwaway stores. `Cluster` is a plain context manager; the fixtures below it are for tests."""

import asyncio
import itertools
import os
import pwd
import shutil
import signal
import sqlite3
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

import asyncpg
import pytest

from nonstick._store.location import open_store

from .processes import PATIENCE, free_port

KINDS = ["sqlite", "postgresql"]

# A parameter of a URL that selects each driver, and that every cluster here satisfies.
DRIVERS = {"asyncpg": "channel_binding=prefer", "libpq": "require_auth=none"}

_names = itertools.count(1)


def postgres_folder():
    """Where PostgreSQL's server programs are, or None. Debian keeps them off the PATH."""
    path = os.pathsep.join([os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin")))])
    found = shutil.which("initdb", path=path)
    return Path(found).resolve().parent if found else None


class Cluster:
    """A PostgreSQL server of its own on loopback. Commits wait for the disk only if it is `durable`.

    With a `primary`, it is a standby of that. `files` go into its data folder, and `settings` on its command line.
    """

    def __init__(self, durable=True, *, primary=None, files=None, port=None, **settings):
        self._primary = primary
        self._files = files or {}
        self.port = port or free_port()
        self._settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "on" if durable else "off",
        } | settings
        self._server = None

    def __enter__(self):
        self._programs = postgres_folder()
        assert self._programs, "PostgreSQL is not installed"
        self._folder = Path(tempfile.mkdtemp(prefix="nonstick-postgres-"))
        self._options = {"cwd": self._folder, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            user = pwd.getpwnam("nobody")
            os.chown(self._folder, user.pw_uid, user.pw_gid)
            self._options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        try:
            if self._primary is None:
                self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
            else:
                self._run("pg_basebackup", "-d", self._primary.url(), "-R", "--checkpoint=fast", "--no-sync")
            for name, content in self._files.items():
                (path := self._folder / "data" / name).write_bytes(content)
                path.chmod(0o600)
                os.chown(path, self._folder.stat().st_uid, -1)
            self._version = float((self._folder / "data" / "PG_VERSION").read_text())
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *flags):
        command = [self._programs / program, "-D", "data", *flags]
        done = subprocess.run(command, capture_output=True, text=True, **self._options)
        assert done.returncode == 0, done.stderr

    def start(self):
        log = self._folder / "log"
        command = [self._programs / "postgres", "-D", "data", *(f"--{k}={v}" for k, v in self._settings.items())]
        with log.open("ab") as output:
            self._server = subprocess.Popen(command, stdout=output, stderr=output, **self._options)
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return self.execute("SELECT 1")
            except (OSError, asyncpg.PostgresError):
                assert self._server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)

    @property
    def pid(self):
        return self._server.pid

    def stop(self):
        """End it as a crash would: connections break, and the next start recovers from the log."""
        if self._server is not None:
            self._server.send_signal(signal.SIGQUIT)
            self._server.wait(PATIENCE)
            self._server = None

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def wait_for_standby(self):
        """From here on, a commit returns only once the standby has it."""
        self.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.execute("SELECT pg_reload_conf()")
        deadline = time.monotonic() + PATIENCE
        while not self.execute("SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"):
            assert time.monotonic() < deadline, "no standby became synchronous"
            time.sleep(0.05)

    def promote(self):
        assert self.execute("SELECT pg_promote()")[0][0]

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def database(self):
        """The URL of a new, empty database."""
        name = f"store{next(_names)}"
        # Since version 15 the default is to copy through the log, which is slower and which a recovery must replay.
        strategy = "STRATEGY FILE_COPY" if self._version >= 15 else ""
        self.execute(f"CREATE DATABASE {name} {strategy}")
        return self.url(name)

    def execute(self, statement, url=None):
        """The rows of one statement. It runs on a thread, so that async tests can call it too."""

        async def fetch():
            connection = await asyncpg.connect((url or self.url()).partition("?")[0])
            try:
                return await connection.fetch(statement)
            finally:
                await connection.close()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, fetch()).result()


@pytest.fixture(scope="session")
def postgres(processes):
    """One cluster for each pytest process. A test may stop it, inside `with postgres.stopped():`."""
    if postgres_folder() is None:
        pytest.skip("PostgreSQL is not installed (no initdb was found); .ci/run installs it")
    with Cluster(durable=False) as cluster:
        yield cluster


@pytest.fixture(params=DRIVERS)
def driver(request):
    """The query of a URL, for each driver."""
    return DRIVERS[request.param]


@asynccontextmanager
async def closing_store(url):
    store = open_store(url)
    try:
        yield store
    finally:
        await store.close()


def query(url, request, statement):
    """The rows of one statement, in either kind of store."""
    if url.startswith("sqlite:///"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=PATIENCE, isolation_level=None)) as db:
            return db.execute(statement).fetchall()
    return [tuple(row) for row in request.getfixturevalue("postgres").execute(statement, url)]


def everything_in(url, request):
    """All that a store holds, as text."""
    return str([query(url, request, f"SELECT * FROM nonstick_{each}") for each in ("values", "operations", "history")])


def _fresh_url(request, tmp_path_factory):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path_factory.mktemp('store') / 'store.db'}"
    return request.getfixturevalue("postgres").database()


@pytest.fixture(params=KINDS)
def store_url(request, tmp_path_factory):
    """An empty store of each kind."""
    return _fresh_url(request, tmp_path_factory)


@pytest.fixture(params=KINDS, scope="module")
def module_store_url(request, tmp_path_factory):
    """The same, shared by the tests of a module, for server processes that they share."""
    return _fresh_url(request, tmp_path_factory)
