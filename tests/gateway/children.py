"""The controls of `stateful_child.py` and `unruly_child.py`."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from .cluster import HERE


class StatefulChild:
    def __init__(self, folder, **keys):
        folder.mkdir()
        self.description, self._starts = folder / "description", folder / "starts"
        self.description.write_text("Take a note.")
        self._starts.touch()
        arguments = [str(HERE / "stateful_child.py"), str(folder)]
        self.entry = {"command": sys.executable, "args": arguments, "listTimeout": 60, **keys}

    @property
    def pids(self):
        return [int(line) for line in self._starts.read_text().split()]


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def reason(reply):
    return reply.result.get("_meta", {}).get("nonstick/error")


class UnrulyChild:
    """The controls of `unruly_child.py`. Leaving the block kills what is left of it."""

    def __init__(self, folder, *flags, **keys):
        folder.mkdir()
        self.go, self._starts, self._work = folder / "go", folder / "starts", folder / "work"
        self._starts.touch()
        self._work.touch()
        self.command = [sys.executable, "-S", str(HERE / "unruly_child.py"), str(folder), *flags]
        self.entry = {"command": self.command[0], "args": self.command[1:], "listTimeout": 60, **keys}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.running:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    @property
    def running(self):
        return [pid for pid in map(int, self._starts.read_text().split()) if is_running(pid)]

    @property
    def work(self):
        return self._work.read_text().split()


def is_running(pid):
    """An orphan that has ended stays a zombie if nothing reaps it, as in some containers."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return not has_ended(pid)
