"""Running uvicorn's server in this process, or in several that share a socket."""

import asyncio
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from uvicorn.supervisors import Multiprocess

from .exiting import exit_on_signals, terminal_has_closed
from .logs import announce


class WorkerConfig(uvicorn.Config):
    """Uvicorn's settings, for a process that must end in the ordinary way.

    Once it has shut down, uvicorn raises the signal again for the handler that it found at its start. The default one
    would kill the process before any exit handler has run, such as the one that sends the last spans.
    """

    exits = True

    def get_loop_factory(self) -> Callable[[], asyncio.AbstractEventLoop] | None:
        if self.workers > 1:
            stop_with_parent()
        if not self.loaded:
            self.load()  # before the loop runs, since an author's code may start one of its own as it is loaded
        if self.exits:
            exit_on_signals()  # this is the last call that each worker makes before uvicorn takes the signals
        return super().get_loop_factory()


class _OnlyWorker(uvicorn.Server):
    """It says that it is serving only if the app has agreed to start."""

    def __init__(self, config: WorkerConfig, banner: str) -> None:
        super().__init__(config)
        self._banner = banner

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self.started:
            announce(self._banner)


class _ReloadingSupervisor(Multiprocess):
    """It passes SIGHUP on. Uvicorn's own would replace the workers, and their children with them."""

    def handle_hup(self) -> None:
        if terminal_has_closed():
            self.handle_term()
            return
        for worker in self.processes:
            # One that is still starting has no handler yet.
            if worker.wait_until_ready(self.config.timeout_worker_healthcheck, self.should_exit) and worker.pid:
                with suppress(ProcessLookupError):
                    os.kill(worker.pid, signal.SIGHUP)


def stop_with_parent() -> None:
    """For a process that `multiprocessing` started. If its parent alone were killed, it would go on serving."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait() -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait, daemon=True).start()


def run_workers(config: WorkerConfig, listener: socket.socket, banner: str, *, reloads: bool) -> int:
    """Serve until a signal comes, and give the exit status.

    `banner` is the line that says where. If the app `reloads`, it does so on SIGHUP in every worker.
    """
    if config.workers == 1:
        _OnlyWorker(config, banner).run([listener])
        return 0
    announce(banner)
    supervisor = (_ReloadingSupervisor if reloads else Multiprocess)(config, [listener])
    supervisor.run()
    return int(any(worker.exitcode == uvicorn.config.STARTUP_FAILURE for worker in supervisor.processes))
