"""Three replicas and two gateways behind HAProxy, on one store, and the ways to break them."""

import csv
import json
import signal
import socket
import sqlite3
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sqlalchemy import NullPool, create_engine

from tests.harness.processes import PATIENCE, Process, free_port
from tests.harness.programs import program
from tests.harness.stores import Cluster

USERS = ("alice", "bob")
REPLICAS = ("replicas/a", "replicas/b", "replicas/c")
GATEWAYS = ("gateways/a", "gateways/b")
LEASE = 3

_BALANCER = """
global
  maxconn 2000
  nbthread 1
  stats socket ipv4@127.0.0.1:{admin} level admin
defaults
  mode http
  balance roundrobin
  timeout connect 5s
  timeout client 60s
  timeout server 60s
  timeout check 3s
  retry-on conn-failure
  option redispatch 1
  option httpchk GET /readyz
  default-server check inter 200ms fall 2 rise 1
"""


class Site(ExitStack):
    """A member is named as HAProxy names it. `logs` has the output of every process that has been replaced."""

    def __init__(self, folder, store, provider_seconds, *, once, check):
        super().__init__()
        self.ledger = folder / "ledger.jsonl"
        self.logs = []
        self.once_paused = set()  # ids of processes
        self.keys = [_key(0), _key(1)]
        self.rotations = 0
        self._folder = folder
        self._kind = store
        self._env = {
            "SOAK_LEDGER": self.ledger,
            "SOAK_ONCE": "yes" if once else "",
            "SOAK_CHECK": "yes" if check else "",
            "SOAK_LEASE": LEASE,
            "SOAK_PROVIDER_SECONDS": provider_seconds,
        }
        self._ports = {name: free_port() for name in ("admin", "replicas", "gateways", *REPLICAS, *GATEWAYS)}
        self._members = {}
        self._keys_of = {}

    def open(self):
        self._cluster = self.enter_context(Cluster()) if self._kind == "postgresql" else None
        self.store = self._cluster.database() if self._cluster else f"sqlite:///{self._folder / 'store.db'}"
        self._make_database()
        self.callback(lambda: [self._remove(name) for name in list(self._members)])
        self._configure()
        command = [program("haproxy"), "-db", "-f", self._folder / "haproxy.cfg"]
        self.enter_context(Process(*command, port=self._ports["admin"]))
        for group in (REPLICAS, GATEWAYS):
            for name in group:
                self._launch(name)
            for name in group:
                self._await(name)

    def _make_database(self):
        """The shop's own, of the store's kind. On PostgreSQL it is in the same cluster, so both crash together."""
        if self._cluster:
            url = self._cluster.database().replace("postgresql", "postgresql+psycopg", 1)
        else:
            url = f"sqlite:///{self._folder / 'orders.db'}?timeout={PATIENCE}"
        self._env["SOAK_DATABASE"], self._database = url, create_engine(url, poolclass=NullPool)
        with self._database.begin() as connection:
            if not self._cluster:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("CREATE TABLE orders (id TEXT PRIMARY KEY, basket TEXT, cancelled INTEGER)")

    def rows(self):
        with self._database.connect() as connection:
            return connection.exec_driver_sql("SELECT basket, cancelled FROM orders").all()

    def _configure(self):
        text = _BALANCER.format(admin=self._ports["admin"])
        for group, names in (("replicas", REPLICAS), ("gateways", GATEWAYS)):
            text += f"listen {group}\n  bind 127.0.0.1:{self._ports[group]}\n"
            text += "".join(f"  server {name[-1]} 127.0.0.1:{self._ports[name]}\n" for name in names)
        (self._folder / "haproxy.cfg").write_text(text)
        gateway = {
            "auth": {"tokens": {user: {"subject": user, "scopes": user} for user in USERS}},
            "mcpServers": {
                user: {"url": self.url(), "headers": {"Authorization": f"Bearer {user}"}, "scopes": user}
                for user in USERS
            },
        }
        (self._folder / "gateway.json").write_text(json.dumps(gateway))

    def url(self, gateway_for=None):
        """The gateway has an upstream for each user, which holds that user's token."""
        if gateway_for:
            return f"http://127.0.0.1:{self._ports['gateways']}/mcp/{gateway_for}"
        return f"http://127.0.0.1:{self._ports['replicas']}/mcp"

    def cut(self, name):
        self._admin(f"shutdown sessions server {name}")

    def kill(self, name):
        self._remove(name)
        self._launch(name)
        self._await(name)

    def restart(self, name):
        self._members[name].signal(signal.SIGTERM)
        status = self._members[name].popen.wait(PATIENCE)
        assert status == 0, f"{name} ended with {status}:\n{self._members[name].log()}"
        self.kill(name)

    @contextmanager
    def paused(self, name):
        self.once_paused.add(self._members[name].popen.pid)
        self._members[name].signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._members[name].signal(signal.SIGCONT)

    @contextmanager
    def store_down(self):
        """PostgreSQL crashes and recovers. SQLite has no server, so its write lock is held instead."""
        if self._cluster:
            with self._cluster.stopped():
                yield
        else:
            with closing(sqlite3.connect(self._folder / "store.db", timeout=PATIENCE)) as connection:
                connection.execute("BEGIN IMMEDIATE")
                yield

    def rotate(self):
        """Once every replica has the current keys, take the next step: seal with the newer key, or add one."""
        if all(self._keys_of[name] == self.keys for name in REPLICAS):
            self.rotations += 1
            self.keys = self.keys[::-1] if self.rotations % 2 else [self.keys[0], _key(self.rotations)]

    def _launch(self, name):
        shop, config = Path(__file__).with_name("shop.py"), self._folder / "gateway.json"
        command = ["serve", shop] if name in REPLICAS else ["gateway", config]
        keys = self._keys_of[name] = self.keys if name in REPLICAS else [_key("gateway")]
        env = self._env | {"NONSTICK_STORE": self.store, "NONSTICK_KEYS": ",".join(keys)}
        self._members[name] = Process(
            sys.executable,
            "-m",
            "nonstick",
            *command,
            "--port",
            "{port}",
            "--drain",
            1,
            port=self._ports[name],
            env=env,
        )

    def _await(self, name):
        self._members[name].__enter__()
        deadline = time.monotonic() + PATIENCE
        while not any(
            f"{row['# pxname']}/{row['svname']}" == name and (row["status"], row["check_status"]) == ("UP", "L7OK")
            for row in csv.DictReader(self._admin("show stat").splitlines())
        ):
            assert time.monotonic() < deadline, f"{name} did not become ready:\n{self._members[name].log()}"
            time.sleep(0.05)

    def _remove(self, name):
        member = self._members.pop(name)
        member.kill()
        self.logs.append(member.log())
        member.__exit__()

    def _admin(self, command):
        with socket.create_connection(("127.0.0.1", self._ports["admin"]), PATIENCE) as link:
            link.sendall(f"{command}\n".encode())
            return link.makefile().read()


def _key(label):
    return f"soak-key-{label}".ljust(32, ".")
