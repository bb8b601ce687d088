"""What an author declares things on."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from .._auth.verifier import Auth
from .._handles.handles import Kind
from .._inbound.exchange import Emit, Receive, Scope
from .._inbound.http import HTTPApp
from .._inbound.lifecycle import Lifecycle
from .._inbound.service import Service
from .._limits import Limits, seconds
from .._operations.operators import Operations
from .._protocol.errors import UNAUTHORIZED, ProtocolError
from .._protocol.messages import ANONYMOUS, Caller, Handler, Middleware
from .._protocol.methods import LIST_KINDS
from .._runtime.runtime import Runtime
from .._values.owners import check_rule
from .completion import CompletingOptions
from .content import wire
from .context import resource_topic
from .dispatch import running
from .prompts import Prompt
from .registry import Registry
from .resources import CacheScope, Resource, ResourceOptions
from .settings import listed, reading_settings, serves_old_clients, setting, state_settings
from .subscriptions import list_topic
from .tools import Tool, ToolOptions

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)
Layer = TypeVar("Layer", bound=Middleware)


class Server:
    """An MCP server, and the ASGI app that serves it at `/mcp`. Servers with one name and one store are replicas."""

    def __init__(
        self,
        name: str,
        *,
        version: str = "0.0.0",
        title: str | None = None,
        description: str | None = None,
        instructions: str | None = None,
        website_url: str | None = None,
        icons: Iterable[Any] = (),
        auth: Auth | None = None,
        store: str | None = None,
        keys: str | Iterable[str] | None = None,
        public_url: str | None = None,
        allowed_hosts: str | Iterable[str] | None = None,
        allowed_origins: str | Iterable[str] | None = None,
        old_clients: bool | None = None,
        changing_lists: bool = False,
        client_logs: bool = False,
        cache_ttl: float | timedelta = 60,
        cache_scope: CacheScope | None = None,
        limits: Limits | None = None,
        history_values: bool = True,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError('A server needs a name, as in Server("shop").')
        if auth is not None and not isinstance(auth, Auth):
            raise TypeError("auth must be a JWTAuth, IntrospectionAuth or StaticTokens, or Auth(your_function).")
        self.name = name
        about = {"title": title, "description": description, "websiteUrl": website_url, "icons": wire(list(icons))}
        info = {"name": name, "version": version} | {key: value for key, value in about.items() if value}
        self._auth = auth
        with reading_settings():
            old = serves_old_clients(old_clients)
            self._settings = state_settings(name, limits, store, keys, history_values=history_values)
            hosts, origins = listed("ALLOWED_HOSTS", allowed_hosts), listed("ALLOWED_ORIGINS", allowed_origins)
            self._http = HTTPApp(self._serving, auth, setting("PUBLIC_URL", public_url), hosts, origins)
        self._registry = Registry(self._settings.limits.page_size, cache_ttl, cache_scope, guarded=auth is not None)
        self._registry.changing_lists = changing_lists
        self._registry.client_logs = client_logs
        self.operations = Operations(self._runtime, name)
        self._lifecycle = Lifecycle(lambda: running(self._registry, self._settings, info, instructions, old))

    @overload
    def tool(self, function: Function, /, **options: Unpack[ToolOptions]) -> Function: ...

    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[Function], Function]: ...

    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Offer a typed function as a tool. Its docstring is the description."""
        if function is None:
            return lambda function: self.tool(function, **options)
        with _registering("tool", function, options, ToolOptions):
            self._registry.add(self._registry.tools, Tool(function, options, self._registry.kinds))
        return function

    @overload
    def prompt(self, function: Function, /, **options: Unpack[CompletingOptions]) -> Function: ...

    @overload
    def prompt(self, /, **options: Unpack[CompletingOptions]) -> Callable[[Function], Function]: ...

    def prompt(self, function: Any = None, /, **options: Unpack[CompletingOptions]) -> Any:
        """Offer a function that returns text or messages as a prompt."""
        if function is None:
            return lambda function: self.prompt(function, **options)
        with _registering("prompt", function, options, CompletingOptions):
            self._registry.add(self._registry.prompts, Prompt(function, options))
        return function

    def resource(self, uri: str, /, **options: Unpack[ResourceOptions]) -> Callable[[Function], Function]:
        """Offer a function as the resource at a URI, or at every URI that fits a template."""
        if not isinstance(uri, str):
            raise TypeError('A resource needs its URI, as in @server.resource("notes://{name}").')

        def register(function: Function) -> Function:
            registry = self._registry
            with _registering("resource", function, options, ResourceOptions):
                resource = Resource(uri, function, options)
                registry.add(registry.templates if resource.template.variables else registry.resources, resource)
            return function

        return register

    def handle(
        self, *, ttl: float | timedelta, owner: str = "caller", sealed: bool = False, name: str | None = None
    ) -> Callable[[Class], Class]:
        """Declare a model as a handle type. Stored values are found by `name`, so keep it if the class is renamed."""
        if not 0 < seconds(ttl) < float("inf"):
            raise ValueError("A handle's ttl must be above zero: seconds, or a timedelta.")

        def register(model: Class) -> Class:
            kind = Kind(model, name or model.__name__, seconds(ttl), check_rule(owner), sealed)
            if any(other.name == kind.name for other in self._registry.kinds.values()):
                raise ValueError(f"There is already a handle type named {kind.name}. Give this one another name=.")
            _ = kind.codec  # a model that cannot be stored fails here
            self._registry.kinds[model] = kind
            return model

        return register

    def lifespan(self, function: Function) -> Function:
        """Run an async generator around the server's life. `ctx.get(function)` gives what it yields."""
        if not inspect.isasyncgenfunction(inspect.unwrap(function)):
            raise TypeError("A lifespan is an `async def` function that yields once.")
        self._registry.lifespans.append(function)
        return function

    def middleware(self, function: Layer) -> Layer:
        """Wrap every call in `async def function(request, call_next)`. The first one added is the outermost."""
        self._registry.middleware.append(function)
        return function

    async def resource_updated(self, uri: str) -> None:
        """Tell a resource's listeners on every replica. Any process with this server's name and store may."""
        await self._publish(resource_topic(uri))

    async def list_changed(self, kind: Literal["tools", "prompts", "resources"]) -> None:
        """Tell listeners on every replica to fetch a list again."""
        if kind not in LIST_KINDS or not self._registry.changing_lists:
            raise ValueError(f"list_changed takes one of {LIST_KINDS}, on a Server(..., changing_lists=True).")
        await self._publish(list_topic(kind))

    async def _publish(self, topic: str) -> None:
        async with self._runtime() as runtime:
            await runtime.notifications.publish(topic)

    @asynccontextmanager
    async def _runtime(self) -> AsyncIterator[Runtime]:
        """Where the server is not running, this needs the store alone: no lifespan opens, and no task is taken."""
        if (service := self._lifecycle.current()) is not None:
            yield service.runtime
            return
        runtime = Runtime(self._settings)
        try:
            yield runtime
        finally:
            await runtime.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Emit) -> None:
        await self._http(scope, receive, send)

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
        caller = await self._auth._authenticate(token) if self._auth and token is not None else ANONYMOUS
        self._settings.local = True
        async with self._serving() as service:
            yield service.call, caller

    def _state_reason(self) -> str | None:
        return self._registry.state_reason()

    def _local_caller(self) -> Caller:
        """Whoever starts the process on stdio can already do all that it can, so they have every scope."""
        registry = self._registry
        shelves: list[Any] = [registry.tools, registry.prompts, registry.resources, registry.templates]
        scopes = frozenset(
            scope for catalogue in shelves for entry in catalogue.entries.values() for scope in entry.scopes
        )
        return replace(ANONYMOUS, scopes=scopes)


@contextmanager
def _registering(noun: str, function: object, options: Mapping[str, object], known: Any) -> Iterator[None]:
    """Say which function a mistake is in."""
    if not callable(function):
        raise TypeError(f"@server.{noun} takes options by keyword, as in @server.{noun}(name={function!r}).")
    try:
        if unknown := options.keys() - known.__optional_keys__:
            raise TypeError(f"there is no option {min(unknown)!r}; use {', '.join(sorted(known.__optional_keys__))}")
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        name = getattr(function, "__name__", function)
        raise kind(f"Cannot register the {noun} {name!r}: {str(error).rstrip('.')}.") from None
