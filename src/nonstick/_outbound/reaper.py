"""Ending the children of a process that was killed, and so could not end them itself. Not for Windows.

While there are children, this file also runs as a small program in a session of its own. It is told of their process
groups over a pipe, which closes however this process ends. Linux's PR_SET_PDEATHSIG would reach only the direct child,
and not the server behind `npx` or `sh`.
"""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

GRACE = 2  # the seconds that a child has to exit after EOF, and again after SIGTERM
_POLL = 0.5


class Reaper:
    """The groups of this process's children. Clients on several threads share it."""

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._program: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def add(self, group: int) -> None:
        """Raises `OSError` if the program cannot be started."""
        with self._lock:
            self._groups.add(group)
            self._tell()

    def discard(self, group: int) -> None:
        with self._lock, suppress(OSError):
            self._groups.discard(group)
            if self._groups:
                self._tell()
            else:
                self._stop()

    def leave_to_parent(self) -> None:
        """After a fork. This copy of the pipe would keep it open when the parent has ended."""
        if self._program is not None and self._program.stdin is not None:
            self._program.stdin.close()
            self._program.returncode = 0  # it is not ours to wait for
        self._groups, self._program, self._lock = set(), None, threading.Lock()

    def _tell(self) -> None:
        """Each line has all the groups, so a program that has died can simply be replaced."""
        if self._program is None or self._program.poll() is not None:
            self._stop()
            if getattr(sys, "frozen", False) or not sys.executable:  # it would start the app, which starts children
                raise OSError("this program is frozen or embedded, and has no Python to run.")
            self._program = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        assert self._program.stdin is not None
        self._program.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")

    def _stop(self) -> None:
        if self._program is not None:
            with self._program:
                self._program.kill()
            self._program = None


def _groups_at_end() -> list[int]:
    """Those of the last whole line, less any that has ended since: its number may by now be a stranger's."""
    groups: set[int] = set()
    ended: set[int] = set()
    begun = b""
    while True:
        if select.select([0], [], [], _POLL)[0]:
            if not (chunk := os.read(0, 2**16)):
                return list(groups - ended)
            *lines, begun = (begun + chunk).split(b"\n")
            if lines:
                groups = set(map(int, lines[-1].split()))
        ended = {group for group in groups if group in ended or not _signal(group, 0)}


def _reap() -> None:
    groups = _groups_at_end()
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + GRACE
        while groups and time.monotonic() < deadline:
            time.sleep(0.05)
            groups = [group for group in groups if _signal(group, 0)]
        groups = [group for group in groups if _signal(group, number)]


def _signal(group: int, number: int) -> bool:
    """False if the group has ended."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


reaper = Reaper()

if __name__ == "__main__":
    _reap()
elif sys.platform != "win32":
    os.register_at_fork(after_in_child=reaper.leave_to_parent)
