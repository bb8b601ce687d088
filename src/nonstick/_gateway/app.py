"""A config as an ASGI app: the merged endpoint, one for each upstream, and the two pages for operators.

What is made here lives as long as the process. What a reload makes again is in `setup` and `generation`.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .._cluster.health import report_health
from .._cluster.relay import Relay
from .._confirming.section import ConfirmationSection
from .._hosting.app import HostingError
from .._inbound.exchange import Emit, Receive, Scope
from .._inbound.http import HTTPApp
from .._inbound.paths import ENDPOINT
from .._inbound.service import Service
from .._operations.worker import Worker
from .._protocol.messages import Caller, Json, Middleware, Needs, needs_of
from .._runtime.runtime import Runtime
from .._server.settings import listed, serves_old_clients, set_audit, setting, state_settings, switch, webhook_setting
from .config import loading, schema
from .config.document import ConfigError
from .endpoints import Endpoints
from .policies.cache import cached_results
from .policies.metrics import start_monitor, with_pages
from .policies.rates import RateLimits
from .reloading import ConfigFile, Inheritance, SignOutRemoved
from .setup import GatewaySetup
from .shared import Shared
from .unattended import KeptCalls
from .upstreams.pool import MARK
from .upstreams.upstream import STUCK_AFTER, Upstream

if TYPE_CHECKING:
    from .._credentials.connections import Connections
    from .apps.door import Door
    from .apps.hosted import HostedApp

Layer = TypeVar("Layer", bound=Middleware)

_LOOP = b"This URL leads back to the gateway itself. Correct it, or give the gateway another --port."


class Gateway:
    """Existing servers behind one stateless endpoint, as an ASGI app. `nonstick serve` runs one too.

    Args:
        config: The path of a JSON or TOML file, or the same keys in a dict. In a dict, a server's `app` may be the
            object itself: a server of the official SDK or FastMCP, or an ASGI app. A file is read again when it
            changes.

    Raises:
        ValueError: The config is wrong. The message names the key.
    """

    def __init__(self, config: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        self._file: ConfigFile | None = None
        self._lacks_store = False  # our command serves other machines, and has only the default store
        self._alone = False
        self._middleware: list[Middleware] = []
        if isinstance(config, Mapping):
            first = loading.load(config)
        else:
            self._file = ConfigFile(Path(config))
            first = self._file.inheritance.config() if self._file.inheritance else self._file.load()
        self._apps = _apps(first)
        if self._file and self._file.inheritance:
            self._lacks_store = self._file.inheritance.lacks_store
            self._setup = self._file.catch_up(first, self._prepare)
        else:
            self._setup = GatewaySetup(first, self._apps)
        found = self._config
        self._own_marks = _marks(self._setup)
        self._old_clients = serves_old_clients(None)
        self._settings = state_settings(
            found.top_level.name, found.limits, None, None, history_values=found.top_level.history_values
        )
        self._settings.metrics = switch("METRICS", found.top_level.metrics, default=True)
        with loading.blaming("auditValues"):
            set_audit(self._settings, found.top_level.audit, found.top_level.audit_values)
        with loading.blaming("webhook"):
            self._settings.webhook = webhook_setting(found.top_level.webhook, found.top_level.webhook_secret)
        hosts, origins = listed("ALLOWED_HOSTS", None), listed("ALLOWED_ORIGINS", None)
        self._http = HTTPApp(self._serving, found.auth, setting("PUBLIC_URL", None), hosts, origins)
        self._connections = _connections(found)
        if self._connections is not None:
            self._http.sections.append(self._connections)
        if found.top_level.confirm_by_link:
            self._http.sections.append(ConfirmationSection())
        if found.top_level.console is not None:
            from .._console.section import ConsoleSection

            with loading.blaming("console"):
                self._http.sections.append(ConsoleSection(found.top_level.console, found.auth))
        if self._file and found.top_level.auth and found.top_level.auth.sign_in is None:
            self._http.sections.append(SignOutRemoved(lambda: self._config))
        self._endpoints: Endpoints | None = None
        self._door = self._door_for_apps()
        self._asgi: Callable[[Scope, Receive, Emit], Awaitable[None]] = self._door or self._http
        if self._settings.metrics:
            self._asgi = with_pages(self._asgi, self._http, self._app_has_route)

    @property
    def _config(self) -> loading.Config:
        """The one that is in force."""
        return self._setup.config

    @property
    def _upstreams(self) -> dict[str, Upstream]:
        return self._endpoints.current.upstreams if self._endpoints else {}

    def middleware(self, function: Layer) -> Layer:
        """Wrap every MCP request in a middleware. The first one added is the outermost.

        It runs after authentication and before the config's policies. It sees names as the client sent them: with
        their prefixes at `/mcp`, and without at `/mcp/<server>`.

        Args:
            function: An `async def function(request, call_next)`, or an object that is called so. It returns the result
                as a dict, usually that of `await call_next(request)`.

        Returns:
            The function, unchanged.
        """
        self._middleware.append(function)
        return function

    async def __call__(self, scope: Scope, receive: Receive, emit: Emit) -> None:
        if self._own_marks.isdisjoint(scope.get("headers", ())):
            return await self._asgi(scope, receive, emit)
        await emit({"type": "http.response.start", "status": 508, "headers": [(b"content-type", b"text/plain")]})
        return await emit({"type": "http.response.body", "body": _LOOP})

    def _use_stdio(self) -> None:
        """Prepare to be served on stdio, where the children belong to this one process."""
        self._alone = True
        _check_for_stdio(self._config)

    def _reloader(self) -> Callable[[], None] | None:
        self._lacks_store = not self._settings.local and not self._settings.store
        return self._file.want_reload if self._file else None

    def _for_workers(self) -> Callable[[], None] | None:
        if self._file is None:
            return None
        return Inheritance(self._file.path, replace(self._config, auth=None), self._lacks_store)

    def _prepare(self, config: loading.Config) -> GatewaySetup:
        """Check a new config as the first one was checked."""
        if self._alone:
            _check_for_stdio(config)
        if self._lacks_store and (reason := _state_reason(config)):
            problem = f"{reason} keeps state, and the default store is a file that other machines cannot see."
            raise ConfigError("", f"{problem} Restart with NONSTICK_STORE set.")
        return GatewaySetup(config, self._apps)

    async def _apply(self, endpoints: Endpoints, setup: GatewaySetup) -> None:
        endpoints.reload(setup)
        self._setup, self._own_marks = setup, _marks(setup)
        if self._door is not None:
            self._door.keep_for_gateway(endpoints.service.beside)
        await self._http.renew(endpoints.service, setup.config.auth)

    def _door_for_apps(self) -> "Door | None":
        if not self._apps:
            return None
        from .apps.door import Door

        paths = [f"{ENDPOINT}/{name}" for name in self._config.upstreams]
        return Door(list(self._apps.values()), self._http, paths, has_auth=self._config.auth is not None)

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[Service]:
        apps = self._door.running(alone=self._alone) if self._door else nullcontext()
        async with apps, self._routing() as service:
            yield service

    @asynccontextmanager
    async def _routing(self) -> AsyncIterator[Service]:
        runtime, top_level = Runtime(self._settings), self._config.top_level
        if self._settings.metrics:
            start_monitor(runtime, self._health_and_pins, self._state_reason)
        runtime.spawn(report_health(runtime, self._health_and_pins), daemon=True)
        if self._settings.webhook is not None:
            from .._monitoring.webhook import start_delivering

            start_delivering(runtime, self._settings.webhook)
        relay = Relay(runtime, "gateway replica")
        shared = Shared(
            top_level,
            runtime,
            relay,
            self._setup.scanner,
            RateLimits(runtime),
            cached_results(),
            self._alone,
            self._connections,
            self._apps,
        )
        if self._connections is not None:
            self._connections.start(runtime)
        shared.reloads = self._file is not None
        admit = self._door.admit if self._door else None
        endpoints = self._endpoints = Endpoints(self._setup, shared, self._middleware, self._old_clients, admit)
        service = endpoints.service
        kept_calls = KeptCalls(service, lambda: endpoints.current.setup.config.upstreams)
        Worker(runtime, kept_calls.call, kept_calls)
        if self._file is not None:
            following = self._file.follow(runtime, lambda: self._config, self._prepare, partial(self._apply, endpoints))
            runtime.spawn(following, daemon=True)
        try:
            yield service
        finally:
            try:
                await runtime.close()
            finally:
                await endpoints.close()

    def _local_caller(self) -> Caller:
        return self._setup.local_caller

    def _state_reason(self) -> str | None:
        """What needs the replicas to share a store, if anything does."""
        if reason := _state_reason(self._config):
            return reason
        if any(Needs.STORE in needs_of(layer) for layer in self._middleware):
            return "A middleware"
        return None

    def _app_has_route(self, path: str) -> bool:
        return any(app.has_route(path) for app in self._apps.values())

    def _health(self) -> Json:
        health = {}
        for name, upstream in self._upstreams.items():
            states = [replica.up for group in upstream.pool.groups.values() for replica in group]
            up, down = states.count(True), states.count(False)
            sessions = len(upstream.pool.sessions.held)
            lists_fail = bool(upstream.offerings.failing) or upstream.offerings.silent_for() > STUCK_AFTER
            lists_fail |= upstream.pool.has_silent_child
            health[name] = {"status": _status(up, down, lists_fail), "up": up, "down": down, "sessions": sessions}
        return health

    def _health_and_pins(self) -> Json:
        return {name: each | {"pinned": self._upstreams[name].spec.pin} for name, each in self._health().items()}


def _state_reason(config: loading.Config) -> str | None:
    for name, spec in config.upstreams.items():
        if spec.once or spec.pin or spec.asks_consent or spec.always_per_caller or spec.needs_connection:
            return f"The upstream {name}"
    if config.top_level.expose == "code":
        return "Code mode"
    if config.top_level.confirm_by_link:
        return "Confirming by link"
    if config.top_level.rate_limits:
        return "A rate limit"
    if config.top_level.audit:
        return "The audit log"
    return None


def _check_for_stdio(config: loading.Config) -> None:
    if any(spec.exchanges_tokens for spec in config.upstreams.values()):
        raise ConfigError(config.holder, "token exchange needs a caller's token, and stdio has none. Serve HTTP.")
    if asking := [name for name, spec in config.upstreams.items() if spec.needs_connection]:
        problem = "users give their own credentials on a page, and stdio has none. Serve HTTP, or use ${NAME}."
        raise ConfigError(f"{config.holder}.{asking[0]}", problem)


def _marks(setup: GatewaySetup) -> set[tuple[bytes, bytes]]:
    return {(MARK.encode(), targets.mark.encode()) for targets in setup.targets.values()}


def _apps(config: loading.Config) -> "dict[str, HostedApp]":
    apps = {}
    for name, spec in config.upstreams.items():
        if isinstance(spec, schema.AppConfig):
            from .apps.hosted import HostedApp

            try:
                apps[name] = HostedApp(name, spec)
            except HostingError as error:
                raise ConfigError(f"{config.holder}.{name}", str(error)) from error
    return apps


def _connections(config: loading.Config) -> "Connections | None":
    if not any(spec.needs_connection for spec in config.upstreams.values()):
        return None
    from .upstreams.accounts import connections_for

    return connections_for(config)


def _status(up: int, down: int, lists_fail: bool) -> str:
    if up and (down or lists_fail):
        return "degraded"
    if up:
        return "up"
    return "down" if down or lists_fail else "untried"
