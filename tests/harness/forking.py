"""The `nonstick` command in a process of its own, forked from one that has already imported its libraries.

Importing takes most of a short-lived server's processor time, and the tests start hundreds of them.
"""

import multiprocessing
import os
import subprocess
import sys

_OURS = ["nonstick._cli.serve", "nonstick._cli.gateway", "nonstick._server.server", "nonstick._gateway.app"]
_LIBRARIES = ["aiohttp", "asyncpg", "cryptography.hazmat.primitives.ciphers.aead", "pydantic.type_adapter", "uvloop"]

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, *_OURS, *_LIBRARIES])


class Forked:
    """As much of `subprocess.Popen` as the tests use. The process leads a new session, and appends to `log`."""

    def __init__(self, arguments, *, env, cwd, log):
        sys.audit("os.fork")  # the quick tier listens for this
        self.args = ["nonstick", *arguments]
        self._process = _context.Process(target=_run, args=(arguments, dict(env), cwd or os.getcwd(), log))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(arguments, env, cwd, log):
    from nonstick._cli.main import main

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    sys.exit(main(arguments))
