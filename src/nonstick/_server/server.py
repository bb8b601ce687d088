"""The `Server`, on which an author registers tools, resources, prompts, handle types and middleware."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, cast, overload

from .._auth.verifier import Auth, scope_set
from .._confirming.section import ConfirmationSection
from .._handles.handle import Kind
from .._inbound.exchange import Emit, Receive, Scope
from .._inbound.http import HTTPApp
from .._inbound.lifecycle import Lifecycle
from .._inbound.service import Service
from .._limits import Limits, RateLimit, seconds
from .._operations import tool_errors as authors_errors
from .._protocol.errors import UNAUTHORIZED, ProtocolError
from .._protocol.messages import ANONYMOUS, Caller, Handler, Middleware
from .._protocol.methods import LIST_KINDS
from .._runtime.runtime import Runtime
from .._store.base import StoreError
from .._values.owners import check_rule
from .catalogue import check_visibility_rule
from .completion import CompletingOptions
from .content import wire
from .context import resource_topic
from .dispatch import running
from .prompts import Prompt
from .registering import naming, registering
from .registry import DEFAULT_TTL, Registry
from .resources import CacheScope, Resource, ResourceOptions
from .served import served
from .settings import (
    listed,
    reading_settings,
    serves_old_clients,
    set_audit,
    setting,
    state_settings,
    switch,
    webhook_setting,
)
from .subscriptions import list_topic
from .tools import Tool, ToolOptions

if TYPE_CHECKING:
    from .._operations.operators import Operations

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)
Layer = TypeVar("Layer", bound=Middleware)


class Server:
    """An MCP server, and the ASGI app that serves it at `/mcp`. Servers with one name and one store are replicas.

    Args:
        name: The name that clients see, and that its state is stored under.
        version: The version that clients see.
        title: A name to show to people.
        description: What the server is for.
        instructions: Advice to a model on how to use it.
        website_url: A page about it.
        icons: The protocol's icons, as dicts or `mcp_types` models.
        auth: Checks the bearer token of every HTTP request. Without it, all callers are one anonymous caller.
        store: The `sqlite:///` or `postgresql://` URL of the store that replicas share. By default it is
            `NONSTICK_STORE`, or else a SQLite file on this machine.
        keys: Secrets that seal state: the first seals, and all open. By default they are `NONSTICK_KEYS`, or else one
            that is made and kept in the store.
        public_url: The endpoint as clients know it, whose host and origin are then allowed. By default it is
            `NONSTICK_PUBLIC_URL`.
        allowed_hosts: The `Host` values to accept besides `localhost` and IP addresses, such as `notes-svc:9100`,
            `*.example.com` or `*`. By default they are `NONSTICK_ALLOWED_HOSTS`.
        allowed_origins: The exact web origins that may call, or `*`. By default they are `NONSTICK_ALLOWED_ORIGINS`, or
            else those on loopback.
        old_clients: Whether to serve clients of revisions before 2026-07-28. By default it is `NONSTICK_OLD_CLIENTS`,
            or else True.
        changing_lists: Tell clients that the lists may change, which `list_changed` needs. Clients then hold a stream
            open.
        client_logs: Send what `ctx.log` writes to clients that ask for it, and not to Python's logging.
        cache_ttl: How long clients may cache lists and discovery, in seconds or as a timedelta.
        cache_scope: Whether a shared cache may hold those: "public" or "private". By default they are private if the
            server has auth or middleware.
        limits: Bounds on sizes, counts and times.
        rate_limits: Bounds on how often tools are called. They hold across replicas, and so need the store.
        history_values: Keep arguments, answers, steps' values and results in operations' history.
        audit: Record each tool call in the store's audit log, which `nonstick audit` reads.
        audit_values: Also keep the first 2 KiB of each call's arguments there.
        tool_errors: Exception classes of your own that count as `ToolError`: their text is shown to the model, and they
            state that the failed work had no effect.
        ignore_arguments: Names that a host adds to every call, such as n8n's `toolCallId`. They are dropped, except for
            a tool or prompt that has such a parameter. By default they are `NONSTICK_IGNORE_ARGUMENTS`. Any other
            unknown argument is refused.
        confirm_by_link: For a host that cannot show a question, have `ctx.confirm` give a link to a page that asks the
            signed-in caller. Without `auth`, whoever has the link can answer, and the model has it.
        visible: A plain function of the `Caller` and the tags of a tool, prompt or resource. If it returns False, that
            caller neither sees that entry nor can use it. An entry's own `visible` must agree too.
        metrics: Serve `/metrics` for Prometheus, with no token. By default it is `NONSTICK_METRICS`, or else False.
        webhook: A URL to which each new approval, doubt and stalled operation is posted. By default it is
            `NONSTICK_WEBHOOK`.
        webhook_secret: Signs those posts, as Standard Webhooks does. By default it is `NONSTICK_WEBHOOK_SECRET`.
        console: Serve the operators' console at `/console`, to those with this scope. Others see there only the
            approvals that they may decide. It needs `auth=SignIn(...)`.

    Attributes:
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = "0.0.0",
        title: str | None = None,
        description: str | None = None,
        instructions: str | None = None,
        website_url: str | None = None,
        icons: Iterable[Any] | None = (),
        auth: Auth | None = None,
        store: str | None = None,
        keys: str | Iterable[str] | None = None,
        public_url: str | None = None,
        allowed_hosts: str | Iterable[str] | None = None,
        allowed_origins: str | Iterable[str] | None = None,
        old_clients: bool | None = None,
        changing_lists: bool = False,
        client_logs: bool = False,
        cache_ttl: float | timedelta = DEFAULT_TTL,
        cache_scope: CacheScope | None = None,
        limits: Limits | None = None,
        rate_limits: RateLimit | Iterable[RateLimit] = (),
        history_values: bool = True,
        audit: bool = False,
        audit_values: bool = False,
        tool_errors: type[Exception] | Iterable[type[Exception]] = (),
        ignore_arguments: str | Iterable[str] | None = None,
        confirm_by_link: bool = False,
        visible: Callable[[Caller, frozenset[str]], bool] | None = None,
        metrics: bool | None = None,
        webhook: str | None = None,
        webhook_secret: str | None = None,
        console: str | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError('A server needs a name, as in Server("shop").')
        if auth is not None and not isinstance(auth, Auth):
            raise TypeError(
                "auth must be a SignIn, JWTAuth, IntrospectionAuth or StaticTokens, or Auth(your_function)."
            )
        if visible is not None:
            check_visibility_rule(visible)
        self.name = name
        icons = wire(list(icons or ()))
        about = {"title": title, "description": description, "websiteUrl": website_url, "icons": icons}
        info = {"name": name, "version": version} | {key: value for key, value in about.items() if value}
        self._auth = auth
        with reading_settings():
            old = serves_old_clients(old_clients)
            self._settings = state_settings(name, limits, store, keys, history_values=history_values)
            set_audit(self._settings, audit, audit_values)
            self._settings.metrics = switch("METRICS", metrics, default=False)
            self._settings.webhook = webhook_setting(webhook, webhook_secret)
            hosts, origins = listed("ALLOWED_HOSTS", allowed_hosts), listed("ALLOWED_ORIGINS", allowed_origins)
            self._http = HTTPApp(self._serving, auth, setting("PUBLIC_URL", public_url), hosts, origins)
        self._asgi: Callable[[Scope, Receive, Emit], Awaitable[None]] = self._http
        if self._settings.metrics:
            from .._monitoring.requests import with_metrics_page

            self._asgi = with_metrics_page(self._http)
        self._settings.tool_errors = authors_errors.checked(tool_errors)
        self._registry = Registry(self._settings, auth, cache_ttl, cache_scope)
        self._registry.sections, self._registry.routes = self._http.sections, self._http.routes
        self._registry.visible = visible
        if rate_limits:
            from .rates import checked_rates

            self._registry.rate_limits = checked_rates(rate_limits)
        self._registry.instructions = instructions
        self._registry.changing_lists = changing_lists
        self._registry.client_logs = client_logs
        self._registry.confirm_by_link = confirm_by_link
        if confirm_by_link:
            self._http.sections.append(ConfirmationSection())
        self._console = console
        if console is not None:
            from .._console.section import ConsoleSection

            self._http.sections.append(ConsoleSection(console, auth))
        self._registry.ignored_arguments = listed("IGNORE_ARGUMENTS", ignore_arguments)
        self._outers: list[Server] = []  # that include it
        self._lifecycle = Lifecycle(
            lambda: running(self._registry, self._settings, info, self._registry.all_instructions(), old)
        )

    @property
    def dependency_overrides(self) -> dict[Callable[..., Any], Callable[..., Any]]:
        """For tests: maps a dependency to the function to call in its place, in included servers too."""
        return cast(dict[Any, Any], self._registry.dependency_overrides.maps[0])

    @dependency_overrides.setter
    def dependency_overrides(self, overrides: dict[Callable[..., Any], Callable[..., Any]]) -> None:
        self._registry.dependency_overrides.maps[0] = overrides

    @overload
    def tool(self, function: Function, /, **options: Unpack[ToolOptions]) -> Function: ...

    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[Function], Function]: ...

    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Offer a typed function as a tool: `@server.tool`, or `@server.tool(once="order")`.

        Args:
            function: The handler. Its annotations are the schemas, and a parameter of the type `Context` is given one.
                A plain `def` runs on a thread.
            name: The name that clients see. By default it is the function's.
            title: A name to show to people.
            description: What it is for. By default it is the function's docstring, less the parameters in it.
            icons: The protocol's icons, as dicts or `mcp_types` models.
            meta: The `_meta` of its entry in the list.
            tags: Words to group it by. A gateway's filters and toolsets can name a tool's.
            scopes: The scopes that a caller needs. One who lacks them still sees it, and gets a 403 that names them.
            visible: A plain function of the `Caller`. If it returns False, that caller neither sees it nor can use it.
            once: What makes two calls one operation, so that a repeat gets the first one's result: the name of a
                parameter, or a tuple of them. With True it is the client's idempotency key, or without a key, equal
                arguments within five minutes.
            owner: Whose calls count as one operation, and who may see its task: "caller", "claim:NAME" for all whose
                tokens share that claim, or "server". By default it is the caller, or the owner of a handle that `once`
                names.
            task: With True, a client that supports tasks gets one, and any other waits for the result. With "required",
                any other is refused.
            timeout: How long one run of the handler may take, in seconds or as a timedelta. A step that has begun is
                never interrupted.
            read_only: It changes nothing. Clients are told so, and an interrupted call is never in doubt.
            destructive: A hint to clients that it may delete or overwrite something.
            idempotent: A hint to clients that repeating a call has no further effect.
            open_world: A hint to clients that it deals with an open set of things outside, as a web search does.
            annotations: The protocol's tool annotations, as a dict or an `mcp_types` model. The four hints above take
                precedence.
            input_schema: A JSON Schema to list and enforce in place of the one from the annotations. Arguments then
                arrive as plain JSON data.
            output_schema: A JSON Schema to list and enforce in place of the one from the return annotation.
            structured_output: With False, no output schema is listed, and data is sent as JSON text alone.

        Returns:
            The function, unchanged; or without one, a decorator.
        """
        if function is None:
            return lambda function: self.tool(function, **options)
        with registering("tool", function, options, ToolOptions):
            self._registry.add(Tool(function, options, self._registry.kinds))
        return function

    @overload
    def prompt(self, function: Function, /, **options: Unpack[CompletingOptions]) -> Function: ...

    @overload
    def prompt(self, /, **options: Unpack[CompletingOptions]) -> Callable[[Function], Function]: ...

    def prompt(self, function: Any = None, /, **options: Unpack[CompletingOptions]) -> Any:
        """Offer a function as a prompt: `@server.prompt`, or `@server.prompt(name="review")`.

        Args:
            function: The handler. Its parameters are the prompt's arguments, and it returns text, a message or a list
                of them.
            name: The name that clients see. By default it is the function's.
            title: A name to show to people.
            description: What it is for. By default it is the function's docstring, less the parameters in it.
            icons: The protocol's icons, as dicts or `mcp_types` models.
            meta: The `_meta` of its entry in the list.
            tags: Words to group it by. A gateway's filters and toolsets can name a tool's.
            scopes: The scopes that a caller needs. One who lacks them still sees it, and gets a 403 that names them.
            visible: A plain function of the `Caller`. If it returns False, that caller neither sees it nor can use it.
            complete: Suggestions, by the name of a parameter. Each is a list, which is filtered by prefix, or a
                function of the typed text, which may also take `arguments` and `ctx`.

        Returns:
            The function, unchanged; or without one, a decorator.
        """
        if function is None:
            return lambda function: self.prompt(function, **options)
        with registering("prompt", function, options, CompletingOptions):
            self._registry.add(Prompt(function, options))
        return function

    def resource(self, uri: str, /, **options: Unpack[ResourceOptions]) -> Callable[[Function], Function]:
        """Offer a function as a resource: `@server.resource("notes://{name}")`.

        The function returns text, bytes, JSON data or `mcp_types` resource contents. None means not found.

        Args:
            uri: The resource's URI, or a template whose variables are the function's parameters. A template may have
                `{name}`, one `{+path}` that spans slashes, and a closing `{?a,b}`.
            name: The name that clients see. By default it is the function's.
            title: A name to show to people.
            description: What it is for. By default it is the function's docstring.
            icons: The protocol's icons, as dicts or `mcp_types` models.
            meta: The `_meta` of its entry in the list.
            tags: Words to group it by. A gateway's filters and toolsets can name a tool's.
            scopes: The scopes that a caller needs. One who lacks them still sees it, and gets a 403 that names them.
            visible: A plain function of the `Caller`. If it returns False, that caller neither sees it nor can use it.
            complete: Suggestions, by the name of a parameter. Each is a list, which is filtered by prefix, or a
                function of the typed text, which may also take `arguments` and `ctx`.
            mime_type: The type of its content.
            size: The size of its content in bytes, for the list.
            annotations: The protocol's annotations, as a dict or an `mcp_types` model.
            cache_ttl: How long a client may cache it, in seconds or as a timedelta. By default, not at all.
            cache_scope: "public" lets a shared cache hold it. By default it is "private".

        Returns:
            A decorator, which leaves the function unchanged.
        """
        if not isinstance(uri, str):
            raise TypeError('A resource needs its URI, as in @server.resource("notes://{name}").')

        def register(function: Function) -> Function:
            with registering("resource", function, options, ResourceOptions):
                self._registry.add(Resource(uri, function, options))
            return function

        return register

    def handle(
        self,
        *,
        ttl: float | timedelta,
        owner: str = "caller",
        sealed: bool = False,
        live: bool = False,
        name: str | None = None,
    ) -> Callable[[Class], Class]:
        """Declare a model as a handle type, for `ctx.create` and for parameters of the type `Handle[Model]`.

        Args:
            ttl: How long a handle lives, in seconds or as a timedelta. It counts from creation; use does not extend it.
            owner: Who may use a handle: "caller", "claim:NAME" for all whose tokens share that claim, or "server".
            sealed: Encrypt the value into the handle itself, and store nothing. Such a value holds up to 2 KiB, and
                cannot be edited or closed.
            live: Keep the object itself, of any class, in the replica that made it, and run there each call that names
                it. Its `aclose` or `close` is called when it expires or is closed, or when that replica stops.
            name: What values are stored under. By default it is the class's name, so give the old one after a rename.

        Returns:
            A decorator, which leaves the class unchanged.
        """
        if not 0 < seconds(ttl) < float("inf"):
            raise ValueError("A handle's ttl must be above zero: seconds, or a timedelta.")

        def register(model: Class) -> Class:
            kind = Kind(model, name or model.__name__, seconds(ttl), check_rule(owner), sealed, live)
            kind.check()
            self._registry.add_kind(kind)
            return model

        return register

    def service(
        self,
        name: str,
        *,
        title: str = "",
        issuer: str | None = None,
        authorize_url: str | None = None,
        token_url: str | None = None,
        revoke_url: str | None = None,
        client_id: str | None = None,
        client_secret: str | None = None,
        scopes: str | Iterable[str] = (),
        resource: str | None = None,
        authorize_params: Mapping[str, str] | None = None,
        ask: str | None = None,
    ) -> None:
        """Declare a third party at which each user has an account of their own, for `ctx.token(name)`.

        Give its `issuer`, or its `authorize_url` and `token_url`, or `ask`. Register the redirect URI
        `/account/connect/NAME/callback` there.

        Args:
            name: What `ctx.token` takes, and connections are stored under.
            title: A name to show to people.
            issuer: Its OAuth or OpenID issuer, whose metadata gives the endpoints.
            authorize_url: Its authorization endpoint, if it publishes no metadata.
            token_url: Its token endpoint, likewise.
            revoke_url: Its revocation endpoint (RFC 7009), for when a user removes their connection.
            client_id: The client that you registered there. Without one, the server registers itself at the issuer.
            client_secret: That client's secret, if it has one.
            scopes: The scopes to ask for. If you add one, each user connects again.
            resource: The API that tokens are for (RFC 8707), if the issuer wants to be told.
            authorize_params: More parameters for the authorization request, such as Google's `access_type`.
            ask: Use no OAuth, and have each user type a secret on a page, which shows this text on where to get it.
        """
        from .services import declare_service

        oauth: dict[str, Any] = {
            "issuer": issuer,
            "authorize_url": authorize_url,
            "token_url": token_url,
            "revoke_url": revoke_url,
            "client_id": client_id,
            "client_secret": client_secret,
            "scopes": scope_set(scopes),
            "resource": resource,
            "authorize_params": dict(authorize_params or {}),
        }
        declare_service(self._registry, name, title, ask, oauth)

    def lifespan(self, function: Function) -> Function:
        """Run set-up and clean-up code around the server's life, once in each process.

        Args:
            function: An `async def` function that yields once. `ctx.get(function)` gives what it yields.

        Returns:
            The function, unchanged.
        """
        if not inspect.isasyncgenfunction(inspect.unwrap(function)):
            raise TypeError("A lifespan is an `async def` function that yields once.")
        self._registry.lifespans.append(function)
        return function

    def middleware(self, function: Layer) -> Layer:
        """Wrap every request in a middleware. The first one added is the outermost.

        Args:
            function: An `async def function(request, call_next)`, or an object that is called so. It returns the result
                as a dict, usually that of `await call_next(request)`.

        Returns:
            The function, unchanged.
        """
        self._registry.add_middleware(function)
        return function

    def thread_cleanup(self, function: Function) -> Function:
        """Call a function on the thread, before and after each plain `def` of yours: a handler, step or dependency.

        Args:
            function: A plain function without parameters, such as Django's `close_old_connections`. What it raises is
                logged.

        Returns:
            The function, unchanged.
        """
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise TypeError("thread_cleanup takes a plain function, since it runs on a thread.")
        self._registry.add_thread_cleanup(function)
        return function

    def route(
        self,
        path: str,
        methods: str | Iterable[str] = ("GET",),
        name: str | None = None,
        include_in_schema: bool = True,
        *,
        auth: bool | None = None,
        scopes: str | Iterable[str] = (),
    ) -> Callable[[Function], Function]:
        """Serve an HTTP path beside `/mcp`, as for a webhook: `@server.route("/hooks/{id}", methods=["POST"])`.

        The function takes a Starlette `Request`, and returns a `Response`. A plain `def` runs on a thread.

        Args:
            path: The path, with parameters as Starlette writes them. They arrive in `request.path_params`.
            methods: The HTTP methods that it takes. GET brings HEAD with it.
            name: Its name for `request.url_for`. By default it is the function's.
            include_in_schema: Has no effect. It is taken so that another framework's route needs no change.
            auth: Require a token, as `/mcp` does. `request.user` is then the `Caller`. Without this or `scopes`, the
                route is open to anyone. A server with auth warns of that as it starts, unless this is False.
            scopes: The scopes that a caller needs. They imply `auth=True`.

        Returns:
            A decorator, which leaves the function unchanged.
        """
        from .._inbound.routes import AuthorRoute

        if not isinstance(path, str) or not isinstance(auth, bool | None):
            raise TypeError('A route takes its path, and True or False for auth: @server.route("/report", auth=True).')

        def register(function: Function) -> Function:
            with naming("route", path):
                needed = scope_set(scopes)
                route = AuthorRoute(path, function, methods, name, guarded=True if needed else auth, scopes=needed)
                self._registry.add_route(route)
            return function

        return register

    def include(self, other: "Server", prefix: str = "") -> None:
        """Serve all that another server declares, now or later, as a part of this one.

        This server's name, auth, store, keys and limits hold for both. The other's middleware and `tool_errors` apply
        to its own entries alone.

        Args:
            other: The server to include. If it has auth, that must be the same object as this one's.
            prefix: Put before the names of its tools, prompts and handle types, such as "crm_". URIs and paths stay as
                they are. Operations and handles are stored under these names, so keep it the same between releases.

        Raises:
            ValueError: Names, URIs or paths clash, or a setting of the other would be dropped. Nothing has changed.
        """
        from .including import include

        if not isinstance(other, Server):
            raise TypeError("include takes a Nonstick Server. To serve any other beside it, use the gateway.")
        include(self, other, prefix)

    def run(
        self,
        transport: Literal["stdio", "http", "streamable-http"] | None = None,
        *,
        host: str | None = None,
        port: int | None = None,
    ) -> None:
        """Serve in this process until it is told to stop. `nonstick serve` does the same, with more options.

        Args:
            transport: "stdio", which is the default, or "http" for Streamable HTTP at `/mcp`, which "streamable-http"
                also means. With a host or a port, it must be given.
            host: The address to bind, for HTTP. By default it is 127.0.0.1.
            port: The port to bind, for HTTP, or 0 for any. By default it is 8000.
        """
        from .._hosting.running import run

        run(self, transport, host, port)

    @cached_property
    def operations(self) -> "Operations":
        """Lists, resolves, resumes and approves this server's operations."""
        from .served_operations import ServedOperations

        return ServedOperations(self)

    async def signal(self, name: str, value: Any = True) -> None:
        """Wake the operations that wait in `ctx.wait_for(name)`. The signal is also kept for those that come later.

        This works from any process whose `Server` has the same name and store, even if that one is not running.

        Args:
            name: What is being waited for, such as `f"packed:{order}"`.
            value: What `wait_for` is to return: JSON data or a pydantic model.

        Raises:
            ValueError: The name or the value is too long, or too many signals of this name are kept.
            TypeError: The value has no JSON form.
            OperationError: The store is unavailable. Send the signal again.
        """
        from .._operations import signals
        from .._operations.operators import OperationError

        signals.check_name(name)
        text = signals.encode(value, served(self)._settings.limits.signal_bytes)
        try:
            async with self._runtime() as runtime:
                awaited = await signals.send(runtime, name, text)
                if not awaited and not served(self)._lifecycle.running:
                    await signals.warn_if_unused(runtime)
        except StoreError as error:
            raise OperationError(f"The store is unavailable: {error}") from None

    async def resource_updated(self, uri: str) -> None:
        """Tell a resource's listeners on every replica that it has changed.

        This works from any process whose `Server` has the same name and store, even if that one is not running.

        Args:
            uri: The resource's URI.
        """
        await self._publish(resource_topic(uri))

    async def list_changed(self, kind: Literal["tools", "prompts", "resources"]) -> None:
        """Tell listeners on every replica to fetch a list again.

        Args:
            kind: The list that has changed.

        Raises:
            ValueError: The server was not made with `changing_lists=True`.
        """
        if kind not in LIST_KINDS or not served(self)._registry.changing_lists:
            raise ValueError(f"list_changed takes one of {LIST_KINDS}, on a Server(..., changing_lists=True).")
        await self._publish(list_topic(kind))

    async def _publish(self, topic: str) -> None:
        async with self._runtime() as runtime:
            await runtime.notifications.publish(topic)

    @asynccontextmanager
    async def _runtime(self) -> AsyncIterator[Runtime]:
        """The running server's runtime, or else one that opens only the store: no lifespan, and no task worker."""
        server = served(self)
        if (service := server._lifecycle.current()) is not None:
            yield service.runtime
            return
        runtime = Runtime(server._settings)
        try:
            yield runtime
        finally:
            await runtime.close()

    if not TYPE_CHECKING:  # or type checkers would take any name for a member

        def __getattr__(self, name: str) -> Any:
            from .equivalents import SERVER_MEMBERS, missing_member

            return missing_member(self, name, SERVER_MEMBERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Emit) -> None:
        await self._asgi(scope, receive, send)

    async def __aenter__(self) -> Self:
        """Start the lifespans and the task worker, and stop them gracefully on exit."""
        await self._http.lifecycle.acquire()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.lifecycle.release()

    def _serving(self) -> AbstractAsyncContextManager[Service]:
        return self._lifecycle.use()

    @asynccontextmanager
    async def _connect(self, token: str | None) -> AsyncIterator[tuple[Handler, Caller]]:
        """Serve a client in this process."""
        if self._auth and token is None:
            raise ProtocolError(UNAUTHORIZED, "This server needs an access token: Client(server, auth=token).")
        self._settings.local = True
        async with self._serving() as service:
            caller = ANONYMOUS
            if (verifier := self._http.verifier(service)) and token is not None:
                caller = await verifier._authenticate(token)
            yield service.call, caller

    def _state_reason(self) -> str | None:
        return "The audit log" if self._settings.audit else self._registry.state_reason()

    def _local_caller(self) -> Caller:
        """The caller on stdio. Whoever starts the process can already do all that it can, so they have every scope."""
        return replace(ANONYMOUS, scopes=self._registry.scopes())
