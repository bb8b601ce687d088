"""A server that runs as a child process."""

import asyncio
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from .._protocol.envelope import encode
from .._protocol.messages import Json
from .._protocol.urls import without_secrets
from .environment import child_environment
from .errors import ConnectError, ConnectionLost, TransportError
from .link import Extra, Link, Receive, SharedLink, log, parse
from .reaper import GRACE, reaper
from .redaction import Redactor
from .stderr import CHUNK, StderrLog

if TYPE_CHECKING:
    from .home import PrivateHome

_EXIT_POLL = 0.5
_TURN = 0.001  # the seconds for which one child's output may hold the event loop
# Every message has one of these. To look for it costs far less than to fail at parsing a line.
_MESSAGE_KEY = re.compile(rb'"(?:result|error|method)"')
# How a message begins, if a progress bar or a terminal's escape code stands before it on its line.
_MESSAGE_START = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error|method)"')


class Command:
    """How to start a child. It gets `env`, and of this process's environment only what any program needs.

    With `private_home`, each child that it starts has a new home and temporary folder.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        name: str | None = None,
        redactor: Redactor | None = None,
        private_home: bool = False,
    ) -> None:
        if not argv:
            raise ValueError("The command is empty. Give a URL, or a program and its arguments.")
        # Later arguments may be secrets.
        first = [without_secrets(part).split("=")[0] for part in argv[1:2]]
        self.name = name or shlex.join([os.path.basename(argv[0]), *first])
        self._argv = list(argv)
        self._env = child_environment(env or {})
        self._cwd = cwd
        self._private_home = private_home
        self._redactor = redactor
        self._last: ProcessLink | None = None
        self._failed_starts = 0  # children in a row that exited before they sent a message

    async def link(self, unrelated: Receive, limit: int) -> Link:
        if self._last is not None and self._last.ended.is_set():
            self._failed_starts = 0 if self._last.has_sent_message else min(self._failed_starts + 1, 6)
            await asyncio.sleep(self._last.started_at + 0.05 * 2**self._failed_starts - time.monotonic())
        home = await self._make_home()
        try:
            process = await self._start(home.env if home else self._env)
        except BaseException:
            if home is not None:
                home.remove()
            raise
        self._last = ProcessLink(self.name, unrelated, limit, process, self._redactor, home)
        return self._last

    async def _make_home(self) -> "PrivateHome | None":
        if not self._private_home:
            return None
        from .home import PrivateHome, remove_abandoned

        await asyncio.to_thread(remove_abandoned)
        try:
            return PrivateHome(self._env)
        except OSError as error:
            raise ConnectError(self.name, f"cannot make its private home: {error}.") from error

    async def _start(self, env: Mapping[str, str]) -> asyncio.subprocess.Process:
        program = self._argv[0]
        pipe = asyncio.subprocess.PIPE
        try:
            return await asyncio.create_subprocess_exec(
                self._executable(),
                *self._argv[1:],
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=env,
                cwd=self._cwd,
                start_new_session=True,
            )
        except OSError as error:
            cause = f"cannot start it: {error.strerror}: {str(error.filename or program)!r}."
            raise ConnectError(self.name, cause) from error

    def _executable(self) -> str:
        """The program, looked up on the child's PATH. Windows would not find `npx` by itself, which is npx.cmd."""
        program = self._argv[0]
        if os.path.dirname(program):
            return program
        return shutil.which(program, path=self._env.get("PATH")) or program


class ProcessLink(SharedLink):
    """A link to a child process, over its stdin and stdout."""

    def __init__(
        self,
        name: str,
        unrelated: Receive,
        limit: int,
        process: asyncio.subprocess.Process,
        redactor: Redactor | None,
        home: "PrivateHome | None",
    ) -> None:
        super().__init__(name, unrelated, limit, redactor)
        assert process.stdin and process.stdout and process.stderr
        self.started_at = time.monotonic()
        self.has_sent_message = False
        self._process = process
        self._home = home
        self._stdin = process.stdin
        self._stderr = StderrLog(name, self.redactor)
        self._stopping: asyncio.Task[None] | None = None
        self._logging = self.spawn(self._stderr.follow(process.stderr))
        self.spawn(self._read(process.stdout))
        self.spawn(self._notice_exit())
        if sys.platform != "win32":
            try:
                reaper.add(process.pid)
            except OSError as error:
                log.warning("%s would outlive this process if that were killed: %s", name, error)

    @property
    def is_stopped(self) -> bool:
        """Whether a signal such as SIGSTOP has stopped the child. That is known only on Linux."""
        if sys.platform == "linux" and self._process.returncode is None:
            with suppress(ChildProcessError):
                return os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        return False

    async def _why_ended(self) -> TransportError:
        await self._stop()
        return self._exited(ConnectError)

    async def _write(self, message: Json, headers: Extra) -> None:
        if self._stdin.is_closing() or self._process.returncode is not None:
            raise await self._why_ended()
        self._stdin.write(encode(message) + b"\n")
        try:
            await self._stdin.drain()
        except OSError:
            await self._stop()
            raise self._exited(ConnectionLost) from None

    async def close(self) -> None:
        if self._background:
            await asyncio.wait(self._background, timeout=1)
        await self._stop()
        await super().close()

    async def _read(self, stdout: asyncio.StreamReader) -> None:
        turn_ends = 0.0
        try:
            async for line in _lines(stdout, self.limit):
                if _MESSAGE_KEY.search(line) and (await self.dispatch(line) or await self._dispatch_after_noise(line)):
                    self.has_sent_message = True
                elif line.strip():
                    self.remark(logging.INFO, "wrote a line that is not JSON-RPC to its standard output", len(line))
                if time.monotonic() > turn_ends:  # a read does not suspend while there is more
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + _TURN
        except _LongLineError:
            log.warning("%s wrote a line of over %d bytes, which is dropped, and is ended.", self.name, self.limit)
            self.fail(self.too_large)
            await self._signal(signal.SIGTERM)
            self.spawn(_discard(stdout))
        await self._stop()
        self.fail(lambda: self._exited(ConnectionLost))

    async def _dispatch_after_noise(self, line: bytes) -> bool:
        """Route a reply that ends a line. Not a request, which may be the child's log of one of ours."""
        found = _MESSAGE_START.search(line)
        if found is None or found.start() == 0:
            return False
        message = parse(rest := line[found.start() :]) or {}
        return message.get("jsonrpc") == "2.0" and "method" not in message and await self.dispatch(rest)

    async def _notice_exit(self) -> None:
        """A process that the child started may hold the pipes open. Then there is no EOF, and `wait` may not return."""
        while self._process.returncode is None:
            await asyncio.sleep(_EXIT_POLL)
        await self._stop()
        self.fail(lambda: self._exited(ConnectionLost))

    def _exited(self, kind: type[TransportError]) -> TransportError:
        status = self._process.returncode
        advice = " Does the command serve MCP on stdio?" if status == 0 and not self.has_sent_message else ""
        error = kind(self.name, f"the process exited with status {status} before it replied.{advice}")
        error._child_exited = True
        error.stderr = self._stderr.tail
        return error

    async def _stop(self) -> None:
        self.ended.set()
        self._stopping = self._stopping or asyncio.create_task(self._terminate())
        await asyncio.shield(self._stopping)

    async def _terminate(self) -> None:
        """Close stdin, then send SIGTERM if the child stays, then SIGKILL."""
        self._stdin.close()
        try:
            if not await self._wait_for_exit():
                await self._signal(signal.SIGTERM)
                await self._wait_for_exit()
        finally:
            # Also ends whatever the child left running.
            await self._signal(getattr(signal, "SIGKILL", signal.SIGTERM))
            reaper.discard(self._process.pid)
        await self._wait_for_exit()
        await asyncio.wait([self._logging], timeout=0.5)
        if self._home is not None:
            await asyncio.to_thread(self._home.remove)

    async def _wait_for_exit(self) -> bool:
        """Not by `wait`, which also waits for whatever else holds the pipes."""
        deadline = time.monotonic() + GRACE
        while self._process.returncode is None and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return self._process.returncode is not None

    async def _signal(self, number: int) -> None:
        """Signal the child and all that it started."""
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                await _kill_windows_tree(self._process)
            else:
                os.killpg(self._process.pid, number)


class _LongLineError(Exception):
    pass


async def _lines(stream: asyncio.StreamReader, limit: int) -> AsyncIterator[bytes]:
    """Unlike `readline` with such a limit, this lets the stream read only a little ahead, so a flood has to wait."""
    begun = bytearray()
    while chunk := await stream.read(CHUNK):
        first, *others = chunk.split(b"\n")
        begun += first
        if len(begun) > limit:
            raise _LongLineError
        if others:
            lines, begun = [bytes(begun), *others[:-1]], bytearray(others[-1])
            for line in lines:
                if len(line) > limit:
                    raise _LongLineError
                yield line
    yield bytes(begun)


async def _kill_windows_tree(process: asyncio.subprocess.Process) -> None:
    """Windows has no process groups, and ending the cmd.exe that runs npx.cmd would leave node running."""
    if process.returncode is not None:  # its id may by now be another process's
        return
    taskkill = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "taskkill.exe")
    with suppress(OSError, subprocess.TimeoutExpired):
        command = [taskkill, "/PID", str(process.pid), "/T", "/F"]
        await asyncio.to_thread(subprocess.run, command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    process.terminate()


async def _discard(stream: asyncio.StreamReader) -> None:
    while await stream.read(CHUNK):
        pass
