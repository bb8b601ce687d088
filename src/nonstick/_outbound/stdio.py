"""A server that runs as a child process."""

import asyncio
import logging
import os
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from .._protocol.envelope import encode
from .._protocol.messages import Json
from .errors import ConnectError, ConnectionLost, TransportError
from .link import Extra, Link, Receive, SharedLink, log

_INHERITED = (
    *("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"),
    *("APPDATA", "COMSPEC", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES", "SYSTEMROOT", "TEMP", "USERPROFILE"),
)
_GRACE = 2
_LAST_WORDS = 1500

_stderr = logging.getLogger("nonstick.client.stderr")


class Command:
    """How to start a child. It gets `env`, and of this process's environment only what any program needs."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        name: str | None = None,
    ) -> None:
        if not argv:
            raise ValueError("The command is empty. Give a URL, or a program and its arguments.")
        # Later arguments may be secrets.
        self.name = name or shlex.join([os.path.basename(argv[0]), *(part.split("=")[0] for part in argv[1:2])])
        self._argv = list(argv)
        self._env = {key: os.environ[key] for key in _INHERITED if key in os.environ} | dict(env or {})
        self._cwd = cwd
        self._last: _Child | None = None
        self._stillborn = 0

    async def link(self, unrelated: Receive, limit: int) -> Link:
        if self._last is not None and self._last.ended.is_set():
            self._stillborn = 0 if self._last.spoke else min(self._stillborn + 1, 6)
            await asyncio.sleep(self._last.born + 0.05 * 2**self._stillborn - time.monotonic())
        program, pipe = self._argv[0], asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                # Windows would not find `npx`, which is npx.cmd.
                program if os.path.dirname(program) else shutil.which(program, path=self._env.get("PATH")) or program,
                *self._argv[1:],
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=self._env,
                cwd=self._cwd,
                limit=limit,
                start_new_session=True,
            )
        except OSError as error:
            cause = f"cannot start it: {error.strerror}: {str(error.filename or program)!r}."
            raise ConnectError(self.name, cause) from error
        self._last = _Child(self.name, unrelated, limit, process)
        return self._last


class _Child(SharedLink):
    def __init__(self, name: str, unrelated: Receive, limit: int, process: asyncio.subprocess.Process) -> None:
        super().__init__(name, unrelated, limit)
        assert process.stdin and process.stdout and process.stderr
        self.born = time.monotonic()
        self.spoke = False
        self._process = process
        self._stdin = process.stdin
        self._last_words = b""
        self._stopping: asyncio.Task[None] | None = None
        self._logging = self.spawn(self._log(process.stderr))
        self.spawn(self._read(process.stdout))

    async def send(self, message: Json, headers: Extra) -> None:
        if self._stdin.is_closing():
            await self._stop()
            raise self._exited(ConnectError)
        self._stdin.write(encode(message) + b"\n")
        try:
            await self._stdin.drain()
        except OSError:
            await self._stop()
            raise self._exited(ConnectionLost) from None

    async def close(self) -> None:
        if self._errands:
            await asyncio.wait(self._errands, timeout=1)
        await self._stop()
        await super().close()

    async def _read(self, stdout: asyncio.StreamReader) -> None:
        try:
            while line := await stdout.readline():
                if await self.take(line):
                    self.spoke = True
                elif line.strip():
                    log.info("%s wrote a line that is not JSON-RPC to its standard output", self.name)
        except ValueError:
            self.fail(self.too_large)
            self._signal(signal.SIGTERM)
            self.spawn(_discard(stdout))
        await self._stop()
        self.fail(lambda: self._exited(ConnectionLost))

    async def _log(self, stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(2**16):
            self._last_words = (self._last_words + chunk)[-_LAST_WORDS:]
            if _stderr.isEnabledFor(logging.INFO):
                for line in chunk.decode(errors="replace").splitlines():
                    _stderr.info("%s: %s", self.name, line if line.isprintable() else repr(line))

    def _exited(self, kind: type[TransportError]) -> TransportError:
        status = self._process.returncode
        advice = " Does the command serve MCP on stdio?" if status == 0 and not self.spoke else ""
        error = kind(self.name, f"the process exited with status {status} before it replied.{advice}")
        error.stderr = self._last_words.decode(errors="replace").strip()
        return error

    async def _stop(self) -> None:
        self.ended.set()
        self._stopping = self._stopping or asyncio.create_task(self._escalate())
        await asyncio.shield(self._stopping)

    async def _escalate(self) -> None:
        self._stdin.close()
        try:
            if not await self._exits():
                self._signal(signal.SIGTERM)
                await self._exits()
        finally:
            # Also ends whatever the child left running.
            self._signal(getattr(signal, "SIGKILL", signal.SIGTERM))
        await self._exits()
        await asyncio.wait([self._logging], timeout=0.5)

    async def _exits(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _GRACE)
        return self._process.returncode is not None

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.terminate()
            else:
                os.killpg(self._process.pid, number)


async def _discard(stream: asyncio.StreamReader) -> None:
    while await stream.read(2**16):
        pass
