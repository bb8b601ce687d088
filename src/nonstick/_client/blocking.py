"""The client for scripts. It runs a `Client` on a thread of its own, so it also works where a loop is running."""

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from .._protocol.messages import Json
from .client import Client
from .options import ClientOptions
from .results import Change
from .targets import ClientTarget

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingClient", P], T]:
    """Wrap a method of `Client`, keeping its signature and docstring."""

    def run(self: "BlockingClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        return self._run(lambda: method(self._client, *arguments, **options))

    return functools.update_wrapper(run, method)


class BlockingClient:
    """A `Client` without `async` and `await`, for scripts. Use it in `with`.

    It runs on a thread of its own, so it also works where an event loop is running. `on_progress` and `on_log` are
    called on that thread, and cannot use the client.

    Args:
        target: A URL; a command, as a string or a list of words, which is started without a shell and spoken to on
            stdio; or a `Server`, which is called in memory.
        auth: A bearer token, or for a URL, credentials such as `OAuth()`.
        headers: More HTTP headers for every request. Not for a command.
        env: The command's environment, besides basics such as `PATH` and `HOME`. By default it inherits everything.
        cwd: The command's working directory.
        on_question: Answers the server's questions. It gets a `Question`, and returns a dict of fields or True to
            accept, False to decline, or None to cancel. It may be async; a plain function runs on a thread.
        on_sample: Answers `sampling/createMessage`. It gets the params, and returns the model's text or a whole result.
            It may be async; a plain function runs on a thread.
        roots: The paths or `file://` URIs to give to a server that asks for them.
        on_log: Gets each of the server's log messages, as a dict of `level`, `data` and `logger`.
        log_level: The lowest level of message to ask for, if there is an `on_log`.
        timeout: Seconds to wait for each reply, or None for no limit. It starts afresh after the user has answered or
            signed in.
        retries: How many more times one request may be tried. A call that may have had an effect is sent again only if
            its tool is marked as safe to repeat.
        max_bytes: The size of the largest message that is read.
        revision: The revision of the protocol to ask for. By default the client asks for 2026-07-28, and falls back to
            an older one. With "2026-07-28", an old server is an error.
        capabilities: Capabilities to declare besides those that the callbacks imply.
        info: The `name` and `version` that the client gives itself.
    """

    def __init__(self, target: ClientTarget, **options: Unpack[ClientOptions]) -> None:
        self._client = Client(target, **options)
        self._loop: asyncio.AbstractEventLoop | None = None

    list_tools = _blocking(Client.list_tools)
    list_resources = _blocking(Client.list_resources)
    list_resource_templates = _blocking(Client.list_resource_templates)
    list_prompts = _blocking(Client.list_prompts)
    call = _blocking(Client.call)
    start = _blocking(Client.start)
    wait = _blocking(Client.wait)
    status = _blocking(Client.status)
    cancel = _blocking(Client.cancel)
    read = _blocking(Client.read)
    prompt = _blocking(Client.prompt)
    complete = _blocking(Client.complete)
    request = _blocking(Client.request)

    def __enter__(self) -> Self:
        if self._loop:
            raise RuntimeError("This client is already open. Share it, or make another.")
        with ExitStack() as stack:
            stack.enter_context(self._loop_thread())
            stack.enter_context(self._entered_on_loop(self._client))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def revision(self) -> str:
        """The revision of the protocol that is in use, such as "2026-07-28"."""
        return self._client.revision

    @property
    def server_info(self) -> Json:
        """The `name` and `version` that the server gives itself."""
        return self._client.server_info

    @property
    def server_capabilities(self) -> Json:
        """The capabilities that the server declared on connecting."""
        return self._client.server_capabilities

    @property
    def instructions(self) -> str | None:
        """The server's advice to a model on how to use it, or None."""
        return self._client.instructions

    @contextmanager
    def listen(
        self, *uris: str, tools: bool = False, prompts: bool = False, resources: bool = False
    ) -> Iterator[Iterator[Change]]:
        """Subscribe to changes: `with client.listen(uri) as changes`, then `for change in changes`.

        Args:
            *uris: The resources to hear about.
            tools: Also hear when the list of tools changes.
            prompts: Also hear when the list of prompts changes.
            resources: Also hear when the list of resources changes.

        Raises:
            ValueError: Nothing was named to listen to.
        """
        with self._entered_on_loop(
            self._client.listen(*uris, tools=tools, prompts=prompts, resources=resources)
        ) as changes:
            yield iter(lambda: self._run(lambda: anext(changes, None)), None)

    @contextmanager
    def _loop_thread(self) -> Iterator[None]:
        started: Future[asyncio.AbstractEventLoop] = Future()
        stop = asyncio.Event()

        async def serve() -> None:
            started.set_result(asyncio.get_running_loop())
            await stop.wait()

        thread = threading.Thread(target=lambda: asyncio.run(serve()), name="nonstick client", daemon=True)
        thread.start()
        loop = self._loop = started.result()
        try:
            yield
        finally:
            self._loop = None
            loop.call_soon_threadsafe(stop.set)
            # A callback may be waiting for input that will never come.
            thread.join(5)

    @contextmanager
    def _entered_on_loop(self, manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
        """Enter and leave an async context manager in one task, which a server's lifespan may depend on."""
        entered: Future[T] = Future()
        leave = asyncio.Event()

        async def hold() -> None:
            try:
                async with manager as value:
                    entered.set_result(value)
                    await leave.wait()
            except Exception as error:
                if entered.done():
                    raise
                entered.set_exception(error)

        held = self._submit(hold)
        try:
            value = entered.result()
        except BaseException:
            held.cancel()
            raise
        try:
            yield value
        finally:
            self._open_loop().call_soon_threadsafe(leave.set)
            held.result()

    def _run(self, work: Callable[[], Awaitable[T]]) -> T:
        future = self._submit(work)
        try:
            return future.result()
        finally:
            future.cancel()

    def _submit(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        async def run() -> T:
            return await work()

        loop = self._open_loop()
        return asyncio.run_coroutine_threadsafe(run(), loop)

    def _open_loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            raise RuntimeError("The client is not open. Use it inside `with BlockingClient(...) as client:`.")
        if asyncio._get_running_loop() is self._loop:
            raise RuntimeError("on_progress and on_log run on the client's own thread, and cannot use the client.")
        return self._loop
