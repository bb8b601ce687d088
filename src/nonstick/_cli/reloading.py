"""`nonstick serve --reload`: this process holds the port, and starts a new server whenever the code changes."""

import argparse
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from pathlib import Path

import watchfiles
from msgspec.structs import replace

from .._hosting.app import App
from .._hosting.listening import listen
from .._hosting.logs import announce
from .._hosting.options import HttpOptions
from .._hosting.workers import stop_with_parent
from . import hosting
from .main import CommandError

_POLL_MS = 200
_STOP_SECONDS = 60


def host_and_reload(load: Callable[[], App], arguments: argparse.Namespace) -> int:
    """Serve until a signal comes. Requests that arrive between two servers wait in the socket's queue."""
    if arguments.stdio:
        raise CommandError("--reload needs HTTP: on stdio, the host owns the process. Leave out --stdio or --reload.")
    hosting.check(arguments)
    with hosting.as_command_errors():
        listener = listen(arguments.host, arguments.port)
    options = replace(hosting.http_options(arguments), listener=listener)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    changes = _changes(arguments.app)
    next(changes)  # from here on, no change is missed
    try:
        while True:
            child = multiprocessing.get_context("spawn").Process(target=_serve, args=(load, options))
            child.start()
            try:
                changed = _wait_for_change(changes, child)
                announce(f"{changed!r} changed. Reloading.")
            finally:
                _stop(child)
    except KeyboardInterrupt:
        return 0


def _changes(target: str) -> Iterator[set[tuple[watchfiles.Change, str]]]:
    """Changes to Python files under the working folder and the served file's, or an empty set after a quiet moment."""
    folders = {Path.cwd()}
    for source in (target, target.rpartition(":")[0]):
        if os.path.isfile(source):
            folders.add(Path(source).resolve().parent)
    return watchfiles.watch(
        *folders,
        watch_filter=watchfiles.PythonFilter(),
        rust_timeout=_POLL_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )


def _wait_for_change(changes: Iterator[set[tuple[watchfiles.Change, str]]], child: BaseProcess) -> str:
    """The path of the next file that changes."""
    running = True
    while not (changed := next(changes)):
        if running and not child.is_alive():
            running = False
            announce("The server has stopped. It will start again when a Python file changes.")
    return min(path for _, path in changed)


def _stop(child: BaseProcess) -> None:
    try:
        child.terminate()
        child.join(_STOP_SECONDS)
    finally:
        child.kill()


def _serve(load: Callable[[], App], options: HttpOptions) -> None:
    sys.dont_write_bytecode = True  # Python would take it for current after an edit of equal size in the same second
    stop_with_parent()  # an editor's stop button kills the parent alone
    try:
        sys.exit(hosting.host_on_http(load, options))
    except CommandError as error:
        sys.exit(hosting.report_failure(error))
    except KeyboardInterrupt:
        pass
