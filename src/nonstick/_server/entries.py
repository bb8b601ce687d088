"""What tools, resources and prompts share: a listing, who may use it, and how its function is run."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypedDict

from .._auth.verifier import scope_set
from .._handles.handle import Handle, Kind
from .._operations import tool_errors
from .._operations.errors import CallAgain
from .._operations.events import Kind as OperationKind
from .._operations.run_options import RunOptions, WorkerRun
from .._outbound.errors import RemoteError
from .._protocol.errors import ScopeError
from .._protocol.messages import TAGS_KEY, Caller, Json, Request
from .._protocol.tags import checked_tags
from .._runtime.runtime import Runtime
from .._runtime.shares import work_for
from .content import wire
from .context import Context
from .inspection import has_declared_step, mentions_steps, reads_headers, starts_branches
from .only_steps import only_runs_steps
from .signature import Signature

if TYPE_CHECKING:
    from .._credentials.services import ThirdParty
    from .._handles.live import LiveObjects
    from .._operations.round import Round

_Invoke = Callable[..., Awaitable[Any]]

# What a handler does not mean to raise. Another server's error is not ours to give: it may say that nothing was done.
MISLEADING = (RemoteError, SystemExit)


def unexpected(error: BaseException) -> RuntimeError:
    failure = RuntimeError(f"The handler let a {type(error).__name__} through.")
    failure.__cause__ = error
    return failure


class Options(TypedDict, total=False):
    name: str
    title: str
    description: str
    icons: Iterable[Any]
    meta: Mapping[str, Any]
    tags: str | Iterable[str]
    scopes: str | Iterable[str]
    visible: Callable[[Caller], bool]


@dataclass(slots=True)
class HandlerEnvironment:
    """What a running server lends to its handlers."""

    runtime: Runtime
    kinds: dict[type, Kind]
    client_logs: bool
    confirm_by_link: bool = False
    services: "dict[str, ThirdParty]" = field(default_factory=dict)
    provided: dict[object, Any] = field(default_factory=dict)
    dependency_overrides: Mapping[Callable[..., Any], Callable[..., Any]] = field(default_factory=dict)  # a live view
    tool_errors: tuple[type[Exception], ...] = ()  # of the server that declared the entry
    prefix: str = ""  # before its names, if that server is included in another
    live: "LiveObjects | None" = None  # only if the server has a live handle type

    def raise_if_tool_error(self, error: Exception) -> None:
        """For what an author's own code has raised: raise a `ToolError` if it is one of the server's `tool_errors`."""
        if tool_errors.counts(error, self.tool_errors):
            raise tool_errors.as_tool_error(error) from error

    def reported(self, error: Exception) -> Exception:
        """What an exception of the author's code counts as."""
        if isinstance(error, MISLEADING):
            return unexpected(error)
        if not tool_errors.counts(error, self.tool_errors):
            return error
        converted = tool_errors.as_tool_error(error)
        converted.__cause__ = error
        return converted

    def context(self, round: "Round") -> Context:
        round.tool_errors = self.tool_errors
        return Context(round, self.kinds, self.provided, self.client_logs, self.services)


class CatalogueEntry:
    key: str  # what its list is sorted by
    kind: OperationKind

    def __init__(self, function: Callable[..., Any], options: Options, raw_schema: Json | None = None) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a handler returns one result; report progress with ctx.progress instead of yield")
        self.name = self.key = options.get("name") or getattr(function, "__name__", "")
        if not self.name:
            raise TypeError("it has no name of its own; give one with name=")
        self.signature = Signature(function, raw_schema)
        self.scopes = scope_set(options.get("scopes", ()))
        if (dependencies := self.signature.dependencies) is not None:
            self.scopes |= dependencies.scopes
        if options.get("task") and self.depends_on_headers:
            raise TypeError("a dependency reads a header, and a task has none; use ctx.caller or an argument")
        self.visible = options.get("visible")
        if inspect.iscoroutinefunction(self.visible):
            raise TypeError("visible must be a plain function of the caller, not an async one")
        self._function = function
        self._blocking = not inspect.iscoroutinefunction(function)
        self._stepped = bool(self.signature.context) and mentions_steps(function)
        self._plain = not (self.signature.context or self.signature.handles or dependencies)
        self._listing = {
            "name": self.name,
            "title": options.get("title"),
            "description": options.get("description"),
            "icons": wire(list(options.get("icons", ()))),
            "_meta": wire(dict(options.get("meta", {}))),
        }
        if tags := options.get("tags"):
            self._listing["_meta"][TAGS_KEY] = checked_tags(tags)
        self.tags = frozenset(self._listing["_meta"].get(TAGS_KEY, ()))

    @cached_property
    def _declared(self) -> bool:
        """Not known at registration, since a step's function may be defined below its handler."""
        return self._stepped and has_declared_step(self._function)

    @cached_property
    def _only_steps(self) -> bool:
        context = self.signature.context
        return context is not None and self.signature.dependencies is None and only_runs_steps(self._function, context)

    @cached_property
    def _branches(self) -> bool:
        return starts_branches(self._function)

    @property
    def depends_on_headers(self) -> bool:
        dependencies = self.signature.dependencies
        return dependencies is not None and any(map(reads_headers, dependencies.with_context))

    @cached_property
    def _reads_headers(self) -> bool:
        return reads_headers(self._function) or self.depends_on_headers

    def listing(self) -> Json:
        described = self._listing | {"description": self._listing["description"] or self._description()}
        return {name: value for name, value in described.items() if value}

    def _description(self) -> str:
        return self.signature.description

    def shown_to(self, caller: Caller) -> bool:
        return self.visible is None or bool(self.visible(caller))

    def authorize(self, caller: Caller) -> None:
        if not self.scopes <= caller.scopes:
            raise ScopeError(self.scopes)

    async def _run(
        self,
        environment: HandlerEnvironment,
        request: Request,
        arguments: Json,
        finish: Callable[[Any], Json],
        options: Callable[[RunOptions, Json, Json], RunOptions] | None = None,
        earlier: "Round | None" = None,
    ) -> Json:
        work_for(request.caller)  # a worker's call, and one that another replica has relayed, passed no edge here
        handles: list[Handle[Any]] = []
        values, sent = self.signature.accept(arguments, handles)
        injector = None

        async def body(invoke: _Invoke) -> Json:
            try:
                if injector is not None:
                    return await injector.call(self._function, finish)
                returned = await (invoke(self._function, **values) if self._blocking else self._function(**values))
            except MISLEADING as error:
                raise unexpected(error) from error
            except Exception as error:
                environment.raise_if_tool_error(error)
                raise
            return finish(returned)

        if self._plain and not handles:
            return await body(environment.runtime.invoke)
        from .._operations.engine import Round, execute

        own = RunOptions(self.name, self.kind, arguments=dict(values), blocking=self._blocking)
        own.stepped, own.declared, own.branches = self._stepped, self._declared, self._branches
        own.only_steps = self._stepped and self._only_steps
        own.reads_headers = request.extensions.get(WorkerRun) is not None and self._reads_headers
        round = Round(environment.runtime, request, options(own, values, sent) if options else own)
        if earlier is not None:  # the variables that its handler has set are not the request's
            round.context = earlier.context
        context = environment.context(round)
        if self.signature.context:
            values[self.signature.context] = context
        needs = [partial(context._handles.load, each, argument=True) for each in handles]
        if self.signature.dependencies is not None:
            from .injection import Injector

            plan = self.signature.dependencies.plan(environment.dependency_overrides)
            injector = Injector(round, context, plan, values, environment.reported)
        live = environment.live
        run = execute if live is None else partial(live.execute, context._handles, handles)
        try:
            return await run(round, partial(body, round.invoke), needs)
        except CallAgain:
            pass
        finally:
            if injector is not None:
                injector.restore_variables()
        return await self._run(environment, request, arguments, finish, options, round)
