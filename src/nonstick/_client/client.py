"""The client that programs use."""

import asyncio
import os
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec

from .._oauth.credentials import AuthError, Credentials
from .._outbound.errors import ConnectError, RemoteError, TimedOut
from .._outbound.link import FAILURES, MAX_BYTES, log, member
from .._outbound.listing import objects, pages
from .._protocol.envelope import encode
from .._protocol.errors import INVALID_PARAMS, METHOD_NOT_FOUND, quoted
from .._protocol.messages import IDEMPOTENCY_KEY, SERVER_INFO_KEY, Json
from .callbacks import Callbacks, OnLog, OnProgress, OnQuestion, OnSample
from .calls import ClientCall
from .clocks import Clock, UntimedCredentials
from .exchange import Requester
from .listening import Subscription
from .outputs import mismatch
from .results import OutcomeUnknown, PromptResult, ResourceResult, Task, ToolFailed, ToolResult
from .retries import RetryPolicy, Safety, pause, safety_of
from .targets import Where, is_url, resolve
from .tracing import span

Arguments = Mapping[str, Any] | None

_LOOK_UP_SECONDS = 2


class _Listed(NamedTuple):
    safety: Safety
    output_schema: bytes | None


class Client:
    """A connection to one MCP server: a URL, a command, or a `Server` in this process. Use it in `async with`."""

    def __init__(
        self,
        target: Where,
        *,
        auth: str | Credentials | None = None,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        on_question: OnQuestion | None = None,
        on_sample: OnSample | None = None,
        roots: Sequence[str | os.PathLike[str]] | None = None,
        on_log: OnLog | None = None,
        log_level: str = "info",
        timeout: float | None = 300,
        retries: int = 5,
        max_bytes: int = MAX_BYTES,
        revision: str | None = None,
        capabilities: Json | None = None,
        info: Json | None = None,
    ) -> None:
        _check_options(auth, timeout, retries, max_bytes)
        clocks: set[Clock] = set()
        capabilities = dict(capabilities or {})
        if isinstance(auth, Credentials):
            capabilities["extensions"] = {name: {} for name in auth._extensions} | member(capabilities, "extensions")
            auth = UntimedCredentials(auth, clocks)
        self._new_exchange = partial(
            Requester,
            resolve(target, auth, headers, env, cwd),
            Callbacks(on_question, on_sample, roots),
            clocks,
            on_log=on_log,
            log_level=log_level,
            capabilities=capabilities,
            info=info,
            revision=revision,
            max_bytes=max_bytes,
        )
        self._signed = partial(auth.headers, str(target).strip()) if isinstance(auth, Credentials) else None
        self._remote = isinstance(target, str) and is_url(target)
        self._timeout = timeout
        self._retries = retries
        self._entered: Requester | None = None
        self._listed: dict[str, _Listed] = {}

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("This client is already open. Share it, or make another.")
        exchange, failures = self._new_exchange(), 0
        while exchange.connection.revision is None:
            try:
                async with exchange.clock(self._timeout):
                    await exchange.connection.open()
            except FAILURES as error:
                # A wrong address or a broken command should fail at once.
                hopeless = isinstance(error, ConnectError) or not self._remote
                if hopeless or not await pause(error, failures, min(self._retries, 2)):
                    raise
                failures += 1
        self._entered = exchange
        return self

    async def __aexit__(self, *_: object) -> None:
        exchange, self._entered = self._exchange, None
        await exchange.connection.close()

    @property
    def revision(self) -> str:
        """The revision of the protocol that is in use."""
        return str(self._exchange.connection.revision)

    @property
    def server_info(self) -> Json:
        """The name and version that the server gives itself."""
        return member(member(self._exchange.connection.discovery, "_meta"), SERVER_INFO_KEY)

    @property
    def server_capabilities(self) -> Json:
        return member(self._exchange.connection.discovery, "capabilities")

    @property
    def instructions(self) -> str | None:
        return self._exchange.connection.discovery.get("instructions")

    async def list_tools(self, *, fresh: bool = False) -> list[Json]:
        tools = await self._list("tools/list", "tools", fresh)
        self._listed = {tool["name"]: _listed(tool) for tool in tools}
        return tools

    async def list_resources(self, *, fresh: bool = False) -> list[Json]:
        return await self._list("resources/list", "resources", fresh)

    async def list_resource_templates(self, *, fresh: bool = False) -> list[Json]:
        return await self._list("resources/templates/list", "resourceTemplates", fresh)

    async def list_prompts(self, *, fresh: bool = False) -> list[Json]:
        return await self._list("prompts/list", "prompts", fresh)

    async def call(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        check: bool = True,
        key: str | None = None,
        on_progress: OnProgress | None = None,
        timeout: float | None = None,
        meta: Json | None = None,
    ) -> ToolResult:
        """Call a tool, answer its questions and wait for its result. With `check`, a tool error is raised."""
        call, params = self._tool_call(name, arguments, key, timeout, meta, on_progress)
        with span("tools/call", params):
            result = await self._forgetting(call.tool(params))
            if not result.get("isError"):
                return self._validated(name, result)
            keyed = check and ToolResult(result).in_doubt and await self._look_up(name, None, None) is Safety.KEYED
            return self._checked(result, call.meta[IDEMPOTENCY_KEY] if keyed else None) if check else ToolResult(result)

    async def start(
        self,
        name: str,
        arguments: Arguments = None,
        *,
        key: str | None = None,
        timeout: float | None = None,
        meta: Json | None = None,
    ) -> Task:
        """Call a tool, but return as soon as it has become a task."""
        call, params = self._tool_call(name, arguments, key, timeout, meta, None)
        with span("tools/call", params):
            result = await self._forgetting(call.rounds("tools/call", params))
        return Task(result if result["resultType"] == "task" else {"status": "completed", "result": result})

    async def wait(self, task: Task | str, *, check: bool = True, on_progress: OnProgress | None = None) -> ToolResult:
        """Follow a task to its end, answering its questions. Cancelling the wait leaves the task running."""
        if isinstance(task, Task) and task.result:
            result = task.result.raw
        else:
            with span("tasks/get", {}):
                call = ClientCall(self._exchange, self._retries, self._timeout, on_progress=on_progress)
                result = await call.follow(_id(task), known=False)
        return self._checked(result, None) if check else ToolResult(result)

    async def status(self, task: Task | str) -> Task:
        if isinstance(task, Task) and task.id is None:
            return task
        return Task(await self._ask("tasks/get", {"taskId": _id(task)}))

    async def cancel(self, task: Task | str) -> None:
        """Ask the server to stop a task. It may finish all the same."""
        if not isinstance(task, Task) or task.id is not None:
            await self._ask("tasks/cancel", {"taskId": _id(task)})

    async def read(self, uri: str, *, fresh: bool = False) -> ResourceResult:
        return ResourceResult(await self._cached("resources/read", fresh, {"uri": uri}))

    async def prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> PromptResult:
        return PromptResult(await self._ask("prompts/get", {"name": name, "arguments": dict(arguments or {})}))

    async def complete(
        self,
        argument: str,
        value: str = "",
        *,
        prompt: str | None = None,
        template: str | None = None,
        context: Mapping[str, str] | None = None,
    ) -> list[str]:
        """Suggestions for an argument of a prompt or a resource template. `context` holds the other arguments."""
        if (prompt is None) == (template is None):
            raise ValueError("Say what the argument belongs to, with either prompt= or template=.")
        ref = {"type": "ref/prompt", "name": prompt} if template is None else {"type": "ref/resource", "uri": template}
        params = {"ref": ref, "argument": {"name": argument, "value": value}}
        result = await self._ask(
            "completion/complete", params | ({"context": {"arguments": context}} if context else {})
        )
        return list(member(result, "completion").get("values") or ())

    def listen(self, *uris: str, tools: bool = False, prompts: bool = False, resources: bool = False) -> Subscription:
        """Changes to the resources at `uris`, and to the lists that are named. Use it in `async with`."""
        wanted = {"toolsListChanged": tools, "promptsListChanged": prompts, "resourcesListChanged": resources}
        chosen = {name: value for name, value in {**wanted, "resourceSubscriptions": list(uris)}.items() if value}
        if not chosen:
            raise ValueError("Say what to listen to: resource URIs, tools=True, prompts=True or resources=True.")
        return Subscription(self._exchange, chosen, self._retries, self._timeout)

    async def request(self, method: str, params: Arguments = None, *, timeout: float | None = None) -> Json:
        """Any other method, such as an extension's. It is never sent again once it may have arrived."""
        plain = _plain(params)
        care = RetryPolicy(method, None, _unsafe)
        call = ClientCall(self._exchange, self._retries, timeout or self._timeout, member(plain, "_meta"), None, care)
        with span(method, plain):
            return await call.rounds(method, plain)

    @property
    def _exchange(self) -> Requester:
        if self._entered is None:
            raise RuntimeError("The client is not open. Use it inside `async with Client(...) as client:`.")
        return self._entered

    def _tool_call(
        self,
        name: str,
        arguments: Arguments,
        key: str | None,
        timeout: float | None,
        meta: Json | None,
        on_progress: OnProgress | None,
    ) -> tuple[ClientCall, Json]:
        if key == "":
            raise ValueError("The idempotency key is empty. Give one that names this call, or leave it out.")
        meta = {IDEMPOTENCY_KEY: os.urandom(16).hex()} | (meta or {}) | ({} if key is None else {IDEMPOTENCY_KEY: key})
        care = RetryPolicy(name, meta[IDEMPOTENCY_KEY], partial(self._look_up, name, self._listed.get(name)))
        call = ClientCall(self._exchange, self._retries, timeout or self._timeout, meta, on_progress, care)
        return call, {"name": name, "arguments": _plain(arguments)}

    async def _forgetting(self, call: Awaitable[Json]) -> Json:
        """A refusal may mean that the list of tools has changed."""
        cache = self._exchange.cache
        try:
            return await call
        except RemoteError as error:
            if error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
                cache.forget("tools")
            raise

    def _checked(self, raw: Json, key: str | None) -> ToolResult:
        result = ToolResult(raw)
        if not result.is_error:
            return result
        server = self._exchange.connection.name
        if result.in_doubt:
            raise OutcomeUnknown(server, result.text, key=key, result=result)
        raise ToolFailed(server, result)

    def _validated(self, name: str, raw: Json) -> ToolResult:
        """A result that breaks its schema is still returned: the call has had its effect."""
        listed = self._listed.get(name)
        problem = mismatch(listed.output_schema, raw) if listed and listed.output_schema else None
        if problem:
            log.warning("The result of %s does not match its output schema: %s.", quoted(name), problem)
        return ToolResult(raw, problem)

    async def _look_up(self, name: str, before: _Listed | None, failure: Exception | None) -> Safety:
        """What the list of tools says now, if it said no other `before` the call: a deployment may have cut it."""
        # After a sign-in has failed, asking for the list would start another.
        needless = type(failure) is AuthError or (before and before.safety is Safety.UNSAFE)
        try:
            # Whoever set a time limit does not want to wait that long again.
            async with asyncio.timeout(_LOOK_UP_SECONDS if isinstance(failure, TimedOut) else None):
                if self._entered and not needless:
                    await self.list_tools(fresh=True)
        except (*FAILURES, TimeoutError):
            pass
        now = self._listed.get(name)
        return now.safety if now and (before or now).safety is now.safety else Safety.UNSAFE

    async def _ask(self, method: str, params: Json) -> Json:
        with span(method, params):
            return await ClientCall(self._exchange, self._retries, self._timeout).rounds(method, params)

    async def _list(self, method: str, name: str, fresh: bool) -> list[Json]:
        items: list[Json] = []
        try:
            async for page in pages(self._exchange.connection.name, partial(self._cached, method, fresh)):
                items += objects(page, name)
        except RemoteError as error:
            if items and not fresh:
                # The cursor of a cached page may have lapsed.
                return await self._list(method, name, fresh=True)
            if items or error.code != METHOD_NOT_FOUND:
                raise
        return _distinct(items)

    async def _cached(self, method: str, fresh: bool, params: Json) -> Json:
        cache, subject = self._exchange.cache, next(iter(params.values()), None)
        identity, generation = await self._identity(), cache.generation
        if not fresh and (kept := cache.get(method, subject, identity)) is not None:
            return kept
        call = ClientCall(self._exchange, self._retries, self._timeout)
        with span(method, params):
            result = await call.rounds(method, params)
        if not call.asked and identity == await self._identity() and generation == cache.generation:
            cache.put(method, subject, identity, result)
        return result

    async def _identity(self) -> object:
        return dict(await self._signed()) if self._signed else {}


def _check_options(auth: object, timeout: object, retries: object, max_bytes: object) -> None:
    if auth == "" or not isinstance(auth, str | Credentials | None):
        raise ValueError("auth must be a token, or credentials such as OAuth(), or None.")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout is {timeout!r}: give a number of seconds above zero, or None for no limit.")
    for name, value, least in (("retries", retries, 0), ("max_bytes", max_bytes, 1)):
        if not isinstance(value, int) or value < least:
            raise ValueError(f"{name} is {value!r}: give a whole number, {least} or more.")


def _plain(arguments: Arguments) -> Json:
    """A copy in JSON's own types, so that every attempt sends the same whatever the caller does with the original."""
    if not isinstance(arguments, Mapping | None):
        raise TypeError(f"Give the arguments as a dict of names and values, not a {type(arguments).__name__}.")
    plain: Json = msgspec.to_builtins(dict(arguments or {}), str_keys=True, enc_hook=_dump)
    return plain


def _dump(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"An argument is a {type(value).__name__}, which cannot be sent as JSON.")


def _listed(tool: Json) -> _Listed:
    schema = member(tool, "outputSchema")
    return _Listed(safety_of(tool), encode(schema) if schema else None)


def _distinct(items: Iterable[Json]) -> list[Json]:
    """Pages may overlap when a list changes between them, or a cursor repeats."""
    return list({repr((item.get("uri"), item.get("uriTemplate"), item.get("name"))): item for item in items}.values())


def _id(task: Task | str) -> str:
    return str(task.id) if isinstance(task, Task) else task


async def _unsafe(failure: Exception) -> Safety:
    return Safety.UNSAFE
