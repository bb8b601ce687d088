"""`nonstick serve` under a memory cap, and raw clients of it."""

import json
import re
import resource
import socket
import sys
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import pytest

from tests.harness.processes import PATIENCE, eventually, serve
from tests.harness.wire import TASKS, Wire

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux applies RLIMIT_DATA to all allocations")

MIB = 2**20
CAP = 192 * MIB
SMALL = {"body_bytes": 2 * MIB, "buffered_bytes": 16 * MIB}


def message(method, params, token="quick", headers=None, meta=None):
    wire = Wire("", token)
    body, mirrored = wire.build(method, params, meta)
    body = json.dumps(body, separators=(",", ":"))
    fields = {"Host": "localhost", "Content-Length": len(body)} | wire.headers | mirrored | (headers or {})
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value)
    return f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode()


def call(tool, arguments=None, **options):
    return message("tools/call", {"name": tool, "arguments": arguments or {}}, **options)


def listen(**options):
    return message("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, **options)


class Replica(ExitStack):
    """The process, and clients of it that stay connected and read nothing unless asked to."""

    def __init__(self, process):
        super().__init__()
        self.process = process
        self.wire = Wire(process.url, "quick", TASKS)

    def open(self, data=b"", patience=PATIENCE):
        client = self.enter_context(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.settimeout(PATIENCE)
        client.connect(("127.0.0.1", self.process.port))
        client.settimeout(patience)
        with suppress(ConnectionError, TimeoutError):  # the server may stop reading, or cut the connection
            client.sendall(data)
        client.settimeout(PATIENCE)
        return client

    async def count(self, name):
        """The answer of a quick client that obeys a 503."""

        async def served():
            return (reply := await self.wire.call("count", {"name": name})).status != 503 and reply

        return int((await eventually(served)).text)

    async def reaches(self, name, times):
        async def reached():
            return await self.count(name) == times

        await eventually(reached)


@asynccontextmanager
async def replica(files=None, **limits):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))
    caps = {"RLIMIT_DATA": CAP} | ({"RLIMIT_NOFILE": files} if files else {})
    env = {"RLIMITS": json.dumps(caps), "LIMITS": json.dumps(SMALL | limits)}
    with serve(Path(__file__).with_name("app.py"), env=env, fresh=True) as process, Replica(process) as running:
        await running.count("make")
        yield running
        await running.count("make")
        assert not re.search("Traceback|MemoryError", process.log()), process.log()[-3000:]


def head(client):
    with client.makefile("rb") as file:
        return b"".join(iter(lambda: file.readline().removeprefix(b"\r\n"), b"")).lower()


def is_shed(client):
    found = head(client)
    return found.startswith(b"http/1.1 503") and b"retry-after: 1\r\n" in found


def rest(client):
    """All that comes until the server closes or cuts the connection."""
    received = bytearray()
    with suppress(ConnectionError):
        while chunk := client.recv(MIB):
            received += chunk
    return received
