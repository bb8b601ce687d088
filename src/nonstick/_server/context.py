"""What a handler can do besides return. Declare a parameter of this type to be given one."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Mapping
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from .._handles.handles import Handle, Handles, Kind
from .._operations.round import Round
from .._operations.sites import call_site
from .._protocol.envelope import log_level
from .._protocol.messages import LOG_LEVEL_KEY, LOG_LEVELS, Caller, Json, Request, declares
from .._protocol.request_extensions import NotInherited
from .._store.base import StoreError
from . import content, questions

if TYPE_CHECKING:
    from mcp_types import CreateMessageResultWithTools, Root

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)

_PYTHON_LEVELS = {"debug": 10, "info": 20, "notice": 20, "warning": 30, "error": 40}


def resource_topic(uri: str) -> str:
    return f"resource {uri}"


class _Consent(Coroutine[Any, Any, bool]):
    """A plain coroutine is true, so `if ctx.confirm(...)` without its `await` would go ahead unasked."""

    def __init__(self, asking: Coroutine[Any, Any, bool]) -> None:
        self._asking = asking

    def __bool__(self) -> bool:
        self._asking.close()
        raise TypeError("Nobody has been asked yet. Put `await` before the question, in an `async def` handler.")

    def __await__(self) -> Generator[Any, None, bool]:
        return self._asking.__await__()

    def send(self, value: Any) -> Any:
        return self._asking.send(value)

    def throw(self, *error: Any) -> Any:
        return self._asking.throw(*error)

    def close(self) -> None:
        self._asking.close()


class _ReportedProgress(NotInherited):
    """Progress must rise, also when an old client's request replays its handler."""

    highest = float("-inf")


class Context:
    """One round of one call. A handler is replayed from the top after each question, so effects go in steps."""

    def __init__(
        self, _round: Round, _kinds: dict[type, Kind], _provided: Mapping[object, Any], _client_logs: bool
    ) -> None:
        self._client_logs = _client_logs
        self._round = _round
        self._kinds = _kinds
        self._provided = _provided

    @cached_property
    def _handles(self) -> Handles:
        return Handles(self._round, self._kinds)

    @property
    def caller(self) -> Caller:
        return self._round.request.caller

    @property
    def request(self) -> Request:
        return self._round.request

    def supports(self, *capability: str) -> bool:
        """Whether the client declared a capability, such as `supports("elicitation", "url")`."""
        return declares(self._round.request.capabilities, *capability)

    def get(self, lifespan: Callable[[], AsyncIterator[T] | AbstractAsyncContextManager[T]]) -> T:
        """What a `@server.lifespan` function yielded."""
        if lifespan not in self._provided:
            raise LookupError(f"{lifespan!r} is not a lifespan of this server. Decorate it with @server.lifespan.")
        value: T = self._provided[lifespan]
        return value

    def confirm(self, message: str) -> Coroutine[Any, Any, bool]:
        """Ask the user for a yes, which counts for this exact message and no other."""
        return _Consent(self._round.ask(questions.confirmation(message)))

    async def ask(self, message: str, model: type[Model], key: str | None = None) -> Model | None:
        """Ask the user to fill in a flat model; None if they decline. With a `key`, a client may answer in advance."""
        return await self._round.ask(questions.form(message, model, key))

    def open_url(self, message: str, url: str, key: str | None = None) -> Coroutine[Any, Any, bool]:
        """Ask the user to visit a page. True says that they agreed to, not that they finished there."""
        return _Consent(self._round.ask(questions.visit(message, url, key)))

    async def sample(
        self, messages: Any, *, max_tokens: int = 1024, key: str | None = None, **options: Any
    ) -> "CreateMessageResultWithTools":
        """Ask the client's model. Options are the protocol's, such as `system_prompt`. The protocol deprecates this."""
        options |= {"messages": content.messages(messages), "max_tokens": max_tokens}
        return await self._round.ask(questions.sampling(options, key))

    async def roots(self, key: str | None = None) -> "list[Root]":
        """Ask for the client's folders. The protocol deprecates this."""
        return await self._round.ask(questions.roots(key))

    @overload
    def step(
        self, name: str, function: Callable[..., Awaitable[T]], /, *args: Any, retry: bool = False, **kwargs: Any
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def step(
        self, name: str, function: Callable[..., T], /, *args: Any, retry: bool = False, **kwargs: Any
    ) -> Coroutine[Any, Any, T]: ...

    def step(
        self, name: str, function: Callable[..., Any], /, *args: Any, retry: bool = False, **kwargs: Any
    ) -> Coroutine[Any, Any, Any]:
        """Run a side effect at most once, and give its recorded value on every replay.

        `retry=True` is your word that running it again after an interruption is safe.
        """
        if not callable(function):
            raise TypeError(f"Pass step {name!r} the function itself: ctx.step({name!r}, function, *arguments).")
        # This flattens a partial, so that its arguments are pinned too.
        return self._round.steps.step(name, partial(function, *args, **kwargs), retry=retry, site=call_site())

    def key(self, name: str) -> str:
        """The idempotency key of the step with this name, for the downstream service."""
        return self._round.steps.key(name)

    async def create(self, value: T) -> Handle[T]:
        """Store a value of a `@server.handle` type."""
        return await self._handles.create(value)

    async def load(self, model: type[T], id: str) -> Handle[T]:
        """Load a handle that did not come as a parameter."""
        handle = Handle(model, id)
        await self._round.guard(self._handles.load(handle))
        return handle

    async def detach(self, *, required: bool = False) -> None:
        """Go on as a task. For a client without that extension, go on inline, or fail if it is `required`."""
        await self._round.detach(required=required)

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress, if the client asked for it. A value that is not above the last one is dropped."""
        token, reported = self.request.meta.get("progressToken"), self.request.extensions[_ReportedProgress]
        if type(token) in (str, int) and progress > reported.highest:
            reported.highest = progress
            params: Json = {"progressToken": token, "progress": progress, "total": total, "message": message}
            await self.request.notify("notifications/progress", {k: v for k, v in params.items() if v is not None})

    async def log(self, level: str, data: Any, *, logger: str | None = None) -> None:
        """Write to the server's log; or, on a `Server(client_logs=True)`, to a client that asked for that level."""
        if level not in LOG_LEVELS:
            raise ValueError(f"Unknown log level {level!r}. Use one of: {', '.join(LOG_LEVELS)}.")
        wanted = self.request.meta.get(LOG_LEVEL_KEY)
        if not self._client_logs:
            own = logging.getLogger("nonstick.handler")
            (own.getChild(logger) if logger else own).log(_PYTHON_LEVELS.get(level, logging.CRITICAL), "%r", data)
        elif wanted is not None and log_level(level) >= log_level(wanted):
            data = to_jsonable_python(data, bytes_mode="base64", fallback=str)
            params = {"level": level, "data": data} | ({"logger": logger} if logger else {})
            await self.request.notify("notifications/message", params)

    async def resource_updated(self, uri: str) -> None:
        """Tell the resource's listeners on every replica. A store outage delays that, and never fails the call."""
        runtime = self._round.runtime
        try:
            await runtime.notifications.publish(resource_topic(uri))
        except StoreError:
            runtime.publish_soon(resource_topic(uri))
