"""Serving an app over HTTP, on uvicorn."""

import gc
import logging
import math
import sys
from collections.abc import Callable
from functools import partial

from .._inbound.capacity import ConnectionLimiter
from .._inbound.connection import HttpConnection
from .._limits import Limits, setting_name
from .app import App, HostingError, Reloadable, prepared, reloader
from .collecting import collect_less_often
from .listening import is_loopback, listen, raise_file_limit
from .options import HttpOptions
from .workers import WorkerConfig, run_workers


def serve_http(load: Callable[[], App], options: HttpOptions) -> int:
    """Serve until a signal comes, and give the exit status. Every worker calls `load`, so it must be picklable."""
    local = is_loopback(options.host)
    prepare = partial(prepared, load, access_log=options.access_log, local=local)
    app = prepare()
    if not local:
        _check_for_other_machines(app, options.host)
    listener = options.listener or listen(options.host, options.port)
    workers = _worker_count(options.workers)
    limits = app._settings.limits
    connections = raise_file_limit(2 * (limits.calls + limits.streams))
    _warn_of_few_files(connections, limits)
    limiter = ConnectionLimiter(connections, limits.buffered_bytes, setting_name(limits, "buffered_bytes"))
    inherit = app._for_workers() if workers > 1 and isinstance(app, Reloadable) else None
    config = WorkerConfig(
        partial(_worker, prepare if workers > 1 else lambda: app, inherit),
        factory=True,
        http=partial(HttpConnection, limiter),  # type: ignore[arg-type]
        interface="asgi3",
        workers=workers,
        lifespan="on",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=limits.idle_connection,  # type: ignore[arg-type]
        timeout_lame_duck=options.drain,
        timeout_graceful_shutdown=math.ceil(limits.shutdown),
        timeout_worker_healthcheck=30,
    )
    config.exits = options.exits
    shown = f"[{options.host}]" if ":" in options.host else options.host
    banner = f"Serving {app._settings.name} at http://{shown}:{listener.getsockname()[1]}/mcp"
    run = partial(run_workers, config, listener, banner, reloads=reloader(app) is not None)
    if workers == 1 or not app._settings.metrics:
        return run()
    from .._monitoring.workers import common_folder

    with common_folder():
        return run()


def _check_for_other_machines(app: App, host: str) -> None:
    if not app._settings.store and (reason := app._state_reason()):
        raise HostingError(
            f"{reason} keeps state, and the default store is a file that other machines cannot see. To bind "
            f"{host}, set NONSTICK_STORE=postgresql://... or, for one machine, sqlite:////path/to/state.db."
        )
    try:
        app._http.check_for_other_machines(has_store=bool(app._settings.store))
    except ValueError as error:
        raise HostingError(str(error)) from None


def _warn_of_few_files(connections: int, limits: Limits) -> None:
    """Calls are shared out among callers, and files are not. A call may also hold a connection to an upstream."""
    if connections < 2 * limits.calls:
        logging.getLogger("nonstick").warning(
            "The limit on open files is too low for %d calls, so one caller can keep the others out. "
            "Raise it to %d (ulimit -n), or lower %s to %d.",
            limits.calls,
            math.ceil(limits.calls * 8 / 3),
            setting_name(limits, "calls"),
            connections // 2,
        )


def _worker_count(wanted: int) -> int:
    """On Windows, only the selector event loop can share a listening socket, and that loop can start no process."""
    if wanted > 1 and sys.platform == "win32":
        logging.getLogger("nonstick").warning(
            "--workers is ignored on Windows, where workers could start no child process. Run more replicas."
        )
        return 1
    return wanted


def _worker(load: Callable[[], App], inherit: Callable[[], None] | None) -> App:
    try:
        if inherit is not None:
            inherit()
        app = load()
    except Exception:  # multiprocessing would print it past the log
        logging.getLogger("nonstick").exception("A worker could not start.")
        sys.exit(1)
    gc.freeze()  # what has been imported lives as long as the process, so collections need not visit it
    collect_less_often()
    return app
