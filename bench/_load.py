"""One kind of request, sent once from here or many times by wrk. Every reply is checked."""

import json
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from tests.harness.processes import PATIENCE, Process
from tests.harness.wire import Wire

CONNECTIONS = 32
VARIES = "<varies>"

_SCRIPT = Path(__file__).with_name("load.lua")


class BenchError(Exception):
    """A figure could not be measured honestly."""


class Sample(NamedTuple):
    rate: float
    slowest: float
    fastest: float
    p50: float  # ms
    p99: float
    cpu: float  # µs of the server's processor time for each reply
    size: float  # bytes in a reply, with its headers


@dataclass
class Load:
    """A request whose reply must hold the text `expect`.

    `VARIES` in the body stands for each of `values` in turn or, without any, for a string never sent before.
    """

    server: Process
    body: dict
    headers: dict
    expect: str
    values: Sequence[str] = ()
    connections: int = CONNECTIONS
    warm_up: int = 1  # seconds
    replies: int = field(default=0, init=False)

    def send(self):
        """The headers and the result of one reply."""
        body = _text(self.body).replace(VARIES, self.values[0] if self.values else secrets.token_hex(8))
        with closing(HTTPConnection("127.0.0.1", self.server.port, timeout=PATIENCE)) as connection:
            connection.request("POST", "/mcp", body.encode(), self.headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        if reply.headers.get_content_type() == "text/event-stream":  # a step was slow
            text = text.rpartition("\ndata:")[2]
        result = json.loads(text).get("result") if reply.status == 200 and self.expect in text else None
        if result is None or result.get("isError"):
            raise self._wrong(f"the reply was {reply.status} {text[:500]}")
        self.replies += 1
        return reply.headers, result

    def drive(self, seconds):
        flags = [f"-c{self.connections}", f"-d{seconds}s", "-t1", f"--timeout={PATIENCE}s", "-s", _SCRIPT]
        headers = [f"-H{name}: {value}" for name, value in self.headers.items()]
        before = cpu_seconds(self.server)
        head, _, tail = _text({k: v for k, v in self.body.items() if k != "id"}).removeprefix("{").partition(VARIES)
        lines = [head, tail, self.expect, secrets.token_hex(8), self.connections, *self.values]
        with tempfile.NamedTemporaryFile("w") as plan:
            print(*lines, sep="\n", file=plan, flush=True)
            ran = subprocess.run(["wrk", *flags, *headers, self.server.url, "--", plan.name], capture_output=True)
        figures, _, first_wrong = ran.stdout.decode(errors="replace").partition("\nfigures ")[2].partition("\n")
        if ran.returncode or not figures:
            raise self._wrong(f"wrk failed: {ran.stderr.decode()}")
        right, wrong, broken, elapsed, p50, p99, size = map(float, figures.split())
        if wrong or broken or not right:
            raise self._wrong(f"{right:.0f} right, {wrong:.0f} wrong, {broken:.0f} socket errors. {first_wrong}")
        cpu = (cpu_seconds(self.server) - before) / right * 1e6
        self.replies += int(right)
        _settle(self.server)
        rate = right / elapsed
        return Sample(rate, rate, rate, p50 * 1000, p99 * 1000, cpu, size / right)

    def _wrong(self, problem):
        command = " ".join(self.server.popen.args)
        return BenchError(f"expected {self.expect} from `{command}`, but {problem}\n{self.server.log()[-2000:]}")


def request(server, method, params, expect, *, meta=None, token=None, **options):
    """What a 2026-07-28 client sends."""
    wire = Wire(server.url, token, capabilities={})
    body, mirrored = wire.build(method, params, meta)
    headers = wire.headers | {name: value for name, value in mirrored.items() if value}
    return Load(server, body | {"id": 1}, headers, expect, **options)


def call(server, tool, arguments, expect, **options):
    return request(server, "tools/call", {"name": tool, "arguments": arguments}, expect, **options)


def cpu_seconds(server):
    fields = Path(f"/proc/{server.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_bytes(server):
    return int(Path(f"/proc/{server.popen.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _text(message):
    return json.dumps(message, separators=(",", ":"))


def _settle(server):
    """Wait for the requests that wrk abandoned, so that they take no time from the next server's turn."""
    used, deadline = None, time.monotonic() + PATIENCE
    while used != (used := cpu_seconds(server)) and time.monotonic() < deadline:
        time.sleep(0.05)
