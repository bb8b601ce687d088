"""The client for scripts. It runs a `Client` on a thread of its own, so it also works where a loop is running."""

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .._protocol.messages import Json
from .client import Client
from .results import Change
from .targets import Where

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingClient", P], T]:
    def run(self: "BlockingClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        return self._run(lambda: method(self._client, *arguments, **options))

    return functools.update_wrapper(run, method)


class BlockingClient:
    """`Client` without `async` and `await`. Use it in `with`."""

    def __init__(self, target: Where, **options: Any) -> None:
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
            stack.enter_context(self._running())
            stack.enter_context(self._inside(self._client))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def revision(self) -> str:
        return self._client.revision

    @property
    def server_info(self) -> Json:
        return self._client.server_info

    @property
    def server_capabilities(self) -> Json:
        return self._client.server_capabilities

    @property
    def instructions(self) -> str | None:
        return self._client.instructions

    @contextmanager
    def listen(
        self, *uris: str, tools: bool = False, prompts: bool = False, resources: bool = False
    ) -> Iterator[Iterator[Change]]:
        with self._inside(self._client.listen(*uris, tools=tools, prompts=prompts, resources=resources)) as changes:
            yield iter(lambda: self._run(lambda: anext(changes, None)), None)

    @contextmanager
    def _running(self) -> Iterator[None]:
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
    def _inside(self, manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
        """Enter and leave in one task, which a server's lifespan may depend on."""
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
