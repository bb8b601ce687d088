"""Real processes on loopback."""

import asyncio
import inspect
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from .forking import Forked

PATIENCE = 60


def free_port():
    """A port that the kernel gives to nobody else for a minute, since a closed connection holds it in TIME_WAIT.

    Servers can still bind it, with SO_REUSEADDR. A port that was merely free could go to a test in another process.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


async def eventually(check, seconds=PATIENCE):
    """The first true value of `check()`, which may be async. The longer that takes, the less often it is tried."""
    began = time.monotonic()
    while not (found := await value if inspect.isawaitable(value := check()) else value):
        waited = time.monotonic() - began
        assert waited < seconds, "the condition never held"
        await asyncio.sleep(min(0.02 + waited / 10, 0.25))
    return found


class Process:
    """A program that listens on `port`, which replaces "{port}" in its command. Leaving the block kills it."""

    def __init__(self, *command, port=None, env=None, cwd=None):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self._output = tempfile.NamedTemporaryFile("a+b")  # noqa: SIM115
        self.popen = self._start(
            [str(part).replace("{port}", str(self.port)) for part in command],
            os.environ | {name: str(value) for name, value in (env or {}).items()},
            cwd,
        )

    def _start(self, command, env, cwd):
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._output, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True, **streams)

    def __enter__(self):
        deadline = time.monotonic() + PATIENCE
        while self.popen.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
                return self
            time.sleep(0.02)
        log = self.log()
        self.__exit__()
        raise AssertionError(f"{self.popen.args} did not start:\n{log}")

    def __exit__(self, *_):
        self.kill()
        self._output.close()

    def log(self):
        self._output.seek(0)
        return self._output.read().decode(errors="replace")

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()


class _ForkedProcess(Process):
    def _start(self, command, env, cwd):
        return Forked(command, env=env, cwd=cwd, log=self._output.name)

    def kill(self):
        self.signal(signal.SIGKILL)  # it may not lead its group yet
        super().kill()


def nonstick(*arguments, fresh=False, **options):
    """The command. `fresh` gives it a new interpreter, which is slower: for tests of its start, exit or memory."""
    if fresh or "PYTHONPATH" in (options.get("env") or {}):
        return Process(sys.executable, "-m", "nonstick", *arguments, **options)
    return _ForkedProcess(*arguments, **options)


def serve(app, *flags, **options):
    """`nonstick serve` on a file."""
    return nonstick("serve", app, "--port", "{port}", *flags, **options)
