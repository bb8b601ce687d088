"""Three replicas and two gateways behind HAProxy, on one store, and the ways to break them."""

import csv
import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from tests.harness.processes import PATIENCE, Process, free_port
from tests.harness.programs import ROOT, program
from tests.store.released.source import extract

from .databases import DATABASES
from .ledger import ledgers
from .orders import FIRST, RELEASED, SECOND, USERS, Stop

REPLICAS = ("replicas/a", "replicas/b", "replicas/c")
GATEWAYS = ("gateways/a", "gateways/b")
LEASE = 3

_PROGRAMS = {RELEASED: "released.py", FIRST: "first.py", SECOND: "second.py"}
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
  http-send-name-header X-Replica
  default-server check inter 200ms fall 2 rise 1
"""


class Site(ExitStack):
    """A member is named as HAProxy names it. `logs` has the output of every process that has been replaced."""

    def __init__(self, folder, store, provider_seconds, *, once, check):
        super().__init__()
        self.ledgers = ledgers(folder)
        self.databases = self.enter_context(DATABASES[store]())
        self.edition = None  # of the members that start from now on
        self.logs = []
        self.stops = []
        self.keys = [_key(0), _key(1)]
        self.rotations = 0
        self.ports = {name: free_port() for name in ("admin", "issuer", "replicas", "gateways", *REPLICAS, *GATEWAYS)}
        self._folder = folder
        self._env = {
            "SOAK_FOLDER": folder,
            "SOAK_ISSUER": f"http://127.0.0.1:{self.ports['issuer']}",
            "SOAK_ONCE": "yes" if once else "",
            "SOAK_CHECK": "yes" if check else "",
            "SOAK_LEASE": LEASE,
            "SOAK_PROVIDER_SECONDS": provider_seconds,
        }
        self._members = {}
        self._keys_of = {}

    def open(self, edition):
        if edition == RELEASED:
            extract(self._folder / "release", "src")
        self.databases.open(self._folder)
        self._env |= {"NONSTICK_STORE": self.databases.store, "SOAK_DATABASE": self.databases.shop}
        self.callback(lambda: [self._remove(name) for name in list(self._members)])
        self._configure()
        command = [program("haproxy"), "-db", "-f", self._folder / "haproxy.cfg"]
        self.enter_context(Process(*command, port=self.ports["admin"]))
        self.start(edition)

    def _configure(self):
        text = _BALANCER.format(admin=self.ports["admin"])
        for group, names in (("replicas", REPLICAS), ("gateways", GATEWAYS)):
            text += f"listen {group}\n  bind 127.0.0.1:{self.ports[group]}\n"
            text += "".join(f"  server {name[-1]} 127.0.0.1:{self.ports[name]}\n" for name in names)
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
            return f"http://127.0.0.1:{self.ports['gateways']}/mcp/{gateway_for}"
        return f"http://127.0.0.1:{self.ports['replicas']}/mcp"

    def name_of(self, pid):
        return next((name for name, member in self._members.items() if member.popen.pid == pid), None)

    def start(self, edition):
        self.edition = edition
        for group in (REPLICAS, GATEWAYS):
            for name in group:
                self._launch(name)
            for name in group:
                self._await(name)

    def stop(self, killing):
        """End every member: those with these ids by SIGKILL, and the others by SIGTERM."""
        for pid in killing:
            self._signal(self.name_of(pid), signal.SIGKILL, "killed")
        others = [name for name, member in self._members.items() if member.popen.pid not in killing]
        self._shut_down(*others)
        for name in list(self._members):
            self._remove(name)

    def ops(self, *arguments):
        """What `nonstick ops` prints."""
        command = [sys.executable, "-m", "nonstick", "ops", *arguments, "--json", "--store", self.databases.store]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def cut(self, name):
        self._admin(f"shutdown sessions server {name}")

    def kill(self, name):
        self._signal(name, signal.SIGKILL, "killed")
        self._replace(name)

    def restart(self, name):
        self._shut_down(name)
        self._replace(name)

    @contextmanager
    def paused(self, name):
        stop = self._signal(name, signal.SIGSTOP, "paused")
        try:
            yield
        finally:
            self._members[name].signal(signal.SIGCONT)
            stop.ended = time.monotonic()

    def rotate(self):
        """Once every replica has the current keys, take the next step: seal with the newer key, or add one."""
        if all(self._keys_of[name] == self.keys for name in REPLICAS):
            self.rotations += 1
            self.keys = self.keys[::-1] if self.rotations % 2 else [self.keys[0], _key(self.rotations)]

    def _signal(self, name, number, how):
        self.stops.append(stop := Stop(self._members[name].popen.pid, how, time.monotonic()))
        self._members[name].signal(number)
        return stop

    def _shut_down(self, *names):
        for name in names:
            self._signal(name, signal.SIGTERM, "shut down")
        for name in names:
            status = self._members[name].popen.wait(PATIENCE)
            assert status == 0, f"{name} ended with {status}:\n{self._members[name].log()}"

    def _replace(self, name):
        self._remove(name)
        self._launch(name)
        self._await(name)

    def _launch(self, name):
        shop, config = ROOT / "soak" / "shop" / _PROGRAMS[self.edition], self._folder / "gateway.json"
        command = ["serve", shop] if name in REPLICAS else ["gateway", config]
        keys = self._keys_of[name] = self.keys if name in REPLICAS else [_key("gateway")]
        env = self._env | {"NONSTICK_KEYS": ",".join(keys), "SOAK_NAME": name[-1]}
        if self.edition == RELEASED:
            env["PYTHONPATH"] = self._folder / "release" / "src"
        flags = ["--port", "{port}", "--drain", 1]
        self._members[name] = Process(
            sys.executable, "-m", "nonstick", *command, *flags, port=self.ports[name], env=env, cwd=ROOT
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
        with socket.create_connection(("127.0.0.1", self.ports["admin"]), PATIENCE) as link:
            link.sendall(f"{command}\n".encode())
            return link.makefile().read()


def _key(label):
    return f"soak-key-{label}".ljust(32, ".")
