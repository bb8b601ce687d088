"""What a handler can do besides return. Declare a parameter of this type to be given one."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, TypeVarTuple, overload

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from .._handles.handle import Handle, Kind
from .._operations.answers import InputRequest
from .._operations.declarations import TransactionStep
from .._operations.sites import call_site
from .._protocol.envelope import log_level
from .._protocol.messages import LOG_LEVEL_KEY, LOG_LEVELS, Caller, Json, Request, declares
from .._protocol.progress import ReportedProgress
from .._store.base import StoreError
from .._values.json_data import map_strings, well_formed
from . import content, questions
from .inspection import has_declared_step

if TYPE_CHECKING:
    from mcp_types import CreateMessageResultWithTools, Root

    from .._credentials.services import ThirdParty
    from .._handles.handles import Handles
    from .._operations.round import Round
    from .tokens import Tokens

T = TypeVar("T")
P = ParamSpec("P")
Args = TypeVarTuple("Args")
Model = TypeVar("Model", bound=BaseModel)

_PYTHON_LEVELS = {"debug": 10, "info": 20, "notice": 20, "warning": 30, "error": 40}


def resource_topic(uri: str) -> str:
    return f"resource {uri}"


class _Consent(Coroutine[Any, Any, bool]):
    """An awaitable yes or no that refuses to be tested as a bool.

    A plain coroutine is true, so `if ctx.confirm(...)` without its `await` would go ahead unasked.
    """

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


class WrongStepArguments:
    """What a type checker infers for a step with `retry` whose arguments do not fit. It cannot be awaited.

    Checkers infer the type of a list or dict literal here without looking at the function, so `[1]` is no
    `list[float]`. Pass such an argument by keyword, or in an annotated variable.
    """


class Context:
    """Lets a handler ask questions, run steps, wait, keep handles and report progress. Declare it as a parameter.

    A handler is replayed from the top after each question, on whichever replica gets the answer. So put side effects in
    `step`, and keep the text of a question the same from one round to the next. Asking a question of a client that did
    not declare the capability for it fails the call.
    """

    def __init__(
        self,
        _round: "Round",
        _kinds: dict[type, Kind],
        _lifespan_values: Mapping[object, Any],
        _client_logs: bool,
        _services: "dict[str, ThirdParty]",
    ) -> None:
        _round.may_miss_token = bool(_services)
        self._services = _services
        self._client_logs = _client_logs
        self._round = _round
        self._kinds = _kinds
        self._lifespan_values = _lifespan_values

    if not TYPE_CHECKING:  # or type checkers would take any name for a member

        def __getattr__(self, name: str) -> Any:
            from .equivalents import CONTEXT_MEMBERS, missing_member

            return missing_member(self, name, CONTEXT_MEMBERS)

    @cached_property
    def _handles(self) -> "Handles":
        from .._handles.handles import Handles

        return Handles(self._round, self._kinds)

    @cached_property
    def _tokens(self) -> "Tokens":
        from .tokens import Tokens

        return Tokens(self._round, self._services)

    def _ask(self, question: InputRequest[T]) -> Coroutine[Any, Any, T]:
        self._refuse_tokens(question.params)
        return self._round.ask(question)

    async def _notify(self, method: str, params: Json) -> None:
        with self._round.own_wait():
            await self.request.notify(method, params)

    def _refuse_tokens(self, question: object) -> None:
        if self._round.masks.data(question) != question:
            raise ValueError("A question cannot hold a token of ctx.token, since it is stored and shown. Leave it out.")

    @property
    def caller(self) -> Caller:
        """Who is calling."""
        return self._round.request.caller

    @property
    def request(self) -> Request:
        """The request that is being served."""
        return self._round.request

    def supports(self, *capability: str) -> bool:
        """Say whether the client declared a capability.

        Args:
            *capability: The path to it in the client's capabilities, as in `supports("elicitation", "url")`.
        """
        return declares(self._round.request.capabilities, *capability)

    def get(self, lifespan: Callable[[], AsyncIterator[T] | AbstractAsyncContextManager[T]]) -> T:
        """Get what a lifespan yielded.

        Args:
            lifespan: A function that was decorated with `@server.lifespan`.

        Raises:
            LookupError: It is not a lifespan of this server.
        """
        if lifespan not in self._lifespan_values:
            raise LookupError(f"{lifespan!r} is not a lifespan of this server. Decorate it with @server.lifespan.")
        value: T = self._lifespan_values[lifespan]
        return value

    def confirm(self, message: str) -> Coroutine[Any, Any, bool]:
        """Ask the user for a yes or no. Await it.

        If their host cannot show a question, a `Server(confirm_by_link=True)` asks them on a page.

        Args:
            message: The question. A yes counts for this exact text and no other.

        Returns:
            True if the user accepts; False if they decline, cancel, or set the form's one field to false.
        """
        return _Consent(self._ask(questions.confirmation(message)))

    async def ask(self, message: str, model: type[Model], key: str | None = None) -> Model | None:
        """Ask the user to fill in a form. An invalid answer is asked for again.

        Args:
            message: The text to show above the form.
            model: A flat pydantic model of strings, numbers, booleans and choices. For a secret, use `open_url`.
            key: A name for the question, under which a client may answer it in advance.

        Returns:
            The filled-in model, or None if the user declines or cancels.
        """
        return await self._ask(questions.form(message, model, key))

    def open_url(self, message: str, url: str, key: str | None = None) -> Coroutine[Any, Any, bool]:
        """Ask the user to visit a page, as for anything secret. Await it.

        Args:
            message: Why they should go there.
            url: The page.
            key: A name for the question, in place of a generated one.

        Returns:
            True if they agreed to go. That does not say that they finished there.
        """
        return _Consent(self._ask(questions.visit(message, url, key)))

    async def token(self, service: str, *, refused: str | None = None) -> str:
        """Get the caller's own token for a third party. One that is about to expire is refreshed first.

        A caller who has not connected the service is sent to do so, and the handler is stopped and replayed. So get
        tokens first: a step, or a `once` tool or a task without steps, is in doubt if it has called anything by then.
        The token is kept out of what is recorded, logged or sent.

        Args:
            service: A name that was declared with `server.service`.
            refused: A token that the service has just answered with 401. It is refreshed, or the caller connects again.

        Returns:
            The access token, or the secret that the caller typed.

        Raises:
            LookupError: No such service was declared.
        """
        if service not in self._services:
            raise LookupError(f"{service!r} is not a service of this server. Declare it with server.service(...).")
        return await self._tokens.get(service, refused)

    async def sample(
        self, messages: Any, *, max_tokens: int = 1024, key: str | None = None, **options: Any
    ) -> "CreateMessageResultWithTools":
        """Ask the client's model for a reply. The protocol deprecates this.

        Args:
            messages: Text, a message or a list of them, as a prompt returns.
            max_tokens: The most tokens that the reply may have.
            key: A name for the question, in place of a generated one.
            **options: Other params of `sampling/createMessage`, in snake case, such as `system_prompt`.

        Returns:
            The model's message.
        """
        options |= {"messages": content.messages(messages), "max_tokens": max_tokens}
        return await self._ask(questions.sampling(options, key))

    async def roots(self, key: str | None = None) -> "list[Root]":
        """Ask for the client's folders. The protocol deprecates this.

        Args:
            key: A name for the question, in place of a generated one.
        """
        return await self._ask(questions.roots(key))

    @overload
    def step(  # type: ignore[overload-overlap]
        self, name: str, function: TransactionStep[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def step(  # type: ignore[overload-overlap]
        self, name: str, function: TransactionStep[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...

    # mypy takes a ParamSpec to cover `retry` when it compares these signatures, though not when it checks a call.
    # Each form comes twice, for an async and for a plain function. Without `retry`, all arguments are checked.
    @overload
    def step(  # type: ignore[overload-overlap]
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def step(
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...

    # A ParamSpec allows no keyword beside it. So with `retry`, arguments are checked only if all are positional.
    @overload
    def step(  # type: ignore[overload-overlap]
        self, name: str, function: Callable[[*Args], Awaitable[T]], /, *args: *Args, retry: bool
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def step(
        self, name: str, function: Callable[[*Args], T], /, *args: *Args, retry: bool
    ) -> Coroutine[Any, Any, T]: ...

    # Positional arguments that did not fit stop here, or the unchecked form below would accept them.
    @overload
    def step(self, name: str, function: Callable[..., object], /, *args: Any, retry: bool) -> WrongStepArguments: ...  # type: ignore[overload-cannot-match]

    @overload
    def step(  # type: ignore[overload-cannot-match]
        self, name: str, function: Callable[..., Awaitable[T]], /, *args: Any, retry: bool, **kwargs: Any
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def step(  # type: ignore[overload-cannot-match]
        self, name: str, function: Callable[..., T], /, *args: Any, retry: bool, **kwargs: Any
    ) -> Coroutine[Any, Any, T]: ...

    def step(self, name: str, function: Callable[..., Any], /, *args: Any, retry: bool = False, **kwargs: Any) -> Any:  # type: ignore[misc]
        """Run a side effect at most once, and give its recorded value on every replay. Await it.

        If the function raises `ToolError`, that states that nothing happened. Any other exception, or a crash, leaves
        the step in doubt: the handler is stopped, and cannot catch that. A `@step` on the function can settle it.

        Args:
            name: The step's name. Steps are told apart by name and occurrence.
            function: What has the effect. It may be async; a plain `def` runs on a thread.
            *args: The function's positional arguments.
            retry: Your word that running it again after an interruption is safe, as it is when the service honours
                `ctx.key(name)`. This is not passed to the function.
            **kwargs: The function's keyword arguments. Type checkers cannot check a call that has both these and
                `retry`.

        Returns:
            The function's value, stored as JSON and read back through its return annotation, on the first run too.

        Raises:
            ToolError: The function raised it.
            TypeError: The function does not take these arguments. The step has not begun.
        """
        if not callable(function):
            raise TypeError(f"Pass step {name!r} the function itself: ctx.step({name!r}, function, *arguments).")
        if getattr(function, "__name__", "") == "<lambda>" and has_declared_step(function):
            self._round.withdraw_body = True
            raise TypeError(
                f"A lambda would hide the @step of step {name!r}. Pass the function, and then its arguments."
            )
        # This flattens a partial, so that its arguments are pinned too.
        return self._round.steps.step(name, partial(function, *args, **kwargs), retry=retry, site=call_site())

    def key(self, name: str) -> str:
        """Get a step's idempotency key, to pass to the service that the step calls.

        Args:
            name: The step's name. The key is that of the next step with this name, or inside one, of the running step.
        """
        return self._round.steps.key(name)

    @overload
    async def wait_for(self, name: str, *, timeout: float | timedelta | None = None) -> Any: ...

    @overload
    async def wait_for(self, name: str, type: type[T], *, timeout: float | timedelta | None = None) -> T | None: ...

    async def wait_for(self, name: str, type: Any = Any, *, timeout: float | timedelta | None = None) -> Any:
        """Wait for `server.signal(name)`, which may have come already. Only a `once` tool or a task can wait.

        The handler is stopped meanwhile, and some replica replays it when the wait is over.

        Args:
            name: The signal's name. Put in it the id of what it is about.
            type: What its value must be, such as a pydantic model. One that does not fit is logged and passed over.
            timeout: How long to wait, in seconds or as a timedelta. By default, for ever.

        Returns:
            The signal's value, or None if the time was up first.
        """
        return await self._round.waits.signal(name, type, timeout)

    async def sleep(self, duration: float | timedelta) -> None:
        """Wait for a time that counts from the first call, whatever becomes of this replica. See `wait_for`.

        Args:
            duration: How long, in seconds or as a timedelta.
        """
        await self._round.waits.sleep(duration)

    def approve(
        self, message: str, *, scope: str, timeout: float | timedelta | None = None
    ) -> Coroutine[Any, Any, bool]:
        """Wait until somebody other than the caller, or an operator, approves or rejects. Await it. See `wait_for`.

        They do so through `server.operations.approve` and `reject`, or `nonstick ops`.

        Args:
            message: What the approver is shown. An approval counts for this exact text, caller and arguments.
            scope: The scope that an approver needs.
            timeout: How long to wait, in seconds or as a timedelta. By default, for ever.

        Returns:
            True if it is approved; False if it is rejected, or the time was up first.
        """
        self._refuse_tokens(message)
        return _Consent(self._round.waits.approval(message, scope, timeout))

    @overload
    async def create(self, value: T) -> Handle[T]: ...

    @overload
    async def create(self, value: type[T], factory: Callable[[], T | Awaitable[T]]) -> Handle[T]: ...

    async def create(self, value: Any, factory: Callable[[], Any] | None = None) -> Handle[Any]:
        """Keep a value, and make a handle for it. A replay gets the same handle, unless its type is sealed.

        A live object is Nonstick's to close from here on, even if this raises. In a replay it is closed at once, and
        the handle is that of the first.

        Args:
            value: An instance of a class that was declared with `@server.handle`. With a `factory`, the class itself.
            factory: For a live type, a function without arguments that makes the object. It is not called in a replay,
                nor past a limit. A plain `def` runs on the object's own thread, as `def` tools and its `close` then do.

        Returns:
            The handle. Give its `id` to the client.

        Raises:
            ToolError: The value is too large, or there are as many handles as `Limits` allows.
        """
        if factory is not None:
            return await self._handles.create_with(value, factory)
        return await self._handles.create(value)

    async def load(self, model: type[T], id: str) -> Handle[T]:
        """Load a handle that did not come as a parameter.

        Args:
            model: Its class, which was declared with `@server.handle`.
            id: The handle's id.

        Raises:
            ToolError: The handle is unknown, has expired or is somebody else's.
            TypeError: Its type is live. Only a parameter brings a call to the replica that holds the object.
        """
        handle = Handle(model, id)
        await self._round.guard(self._handles.load(handle))
        return handle

    async def detach(self, *, required: bool = False) -> None:
        """Go on as a task. A worker replays the handler from the top, so an earlier effect belongs in a step.

        Args:
            required: Refuse a client that does not support tasks. By default, the call goes on and that client waits.
        """
        await self._round.detach(required=required)

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress, if the client asked for it. In a task, this sets the status message.

        Args:
            progress: How much is done. A value that is not above the last one is dropped.
            total: How much there is to do, if that is known.
            message: What is going on.
        """
        token, reported = self.request.meta.get("progressToken"), self.request.extensions[ReportedProgress]
        if type(token) in (str, int) and reported.rises_to(progress):
            message = self._round.masks.data(message)
            params: Json = {"progressToken": token, "progress": progress, "total": total, "message": message}
            await self._notify("notifications/progress", content.present(params))

    async def log(self, level: str, data: Any, *, logger: str | None = None) -> None:
        """Write to the logger `nonstick.handler`; or, on a `Server(client_logs=True)`, to a client that asked.

        Args:
            level: One of debug, info, notice, warning, error, critical, alert and emergency.
            data: The message, or any other value.
            logger: The name of its source. In Python's logging, that is a child of `nonstick.handler`.
        """
        if level not in LOG_LEVELS:
            raise ValueError(f"Unknown log level {level!r}. Use one of: {', '.join(LOG_LEVELS)}.")
        wanted = self.request.meta.get(LOG_LEVEL_KEY)
        if not self._client_logs:
            name = f"nonstick.handler.{logger}" if logger else "nonstick.handler"
            python_level, masks = _PYTHON_LEVELS.get(level, logging.CRITICAL), self._round.masks
            if masks:
                logging.getLogger(name).log(python_level, "%s", masks.text(repr(data)))
            else:
                logging.getLogger(name).log(python_level, "%r", data)
        elif wanted is not None and log_level(level) >= log_level(wanted):
            data = map_strings(to_jsonable_python(data, bytes_mode="base64", fallback=str), well_formed)
            data = self._round.masks.data(data)
            params = {"level": level, "data": data}
            if logger:
                params["logger"] = logger
            await self._notify("notifications/message", params)

    async def resource_updated(self, uri: str) -> None:
        """Tell a resource's listeners on every replica that it has changed.

        A store outage delays that, and never fails the call.

        Args:
            uri: The resource's URI.
        """
        runtime = self._round.runtime
        try:
            await runtime.notifications.publish(resource_topic(uri))
        except StoreError:
            runtime.publish_soon(resource_topic(uri))
