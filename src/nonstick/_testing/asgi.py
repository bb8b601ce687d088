"""The part of an ASGI host: an app's lifespan, and its HTTP requests."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from multidict import CIMultiDict
from yarl import URL

from .._inbound.exchange import Emit, Event, Receive, Scope
from .._inbound.lifecycle import Lifecycle
from .._outbound.link import log
from .._outbound.memory import wire_headers

App = Callable[[Scope, Receive, Emit], Awaitable[None]]
State = dict[str, Any]  # what a lifespan leaves for requests

_ASGI = {"version": "3.0", "spec_version": "2.3"}

# By the app's id, as an app need not be hashable.
_lifespans: dict[int, Lifecycle[State]] = {}


@asynccontextmanager
async def started(app: App) -> AsyncIterator[State]:
    """Keep an app running. Clients that are open together share one run of its lifespan."""
    lifespan = _lifespans.setdefault(id(app), Lifecycle(lambda: _lifespan(app)))
    try:
        async with lifespan.use() as state:
            yield state
    finally:
        if lifespan.current() is None:
            _lifespans.pop(id(app), None)


@asynccontextmanager
async def _lifespan(app: App) -> AsyncIterator[State]:
    state: State = {}
    inbox: asyncio.Queue[Event] = asyncio.Queue()
    outbox: asyncio.Queue[Event] = asyncio.Queue()

    async def run() -> None:
        with suppress(Exception):  # which is how an app says that it has no lifespan
            await app({"type": "lifespan", "asgi": _ASGI, "state": state}, inbox.get, outbox.put)
        outbox.put_nowait({"type": "ended"})

    async def announce(phase: str) -> None:
        inbox.put_nowait({"type": f"lifespan.{phase}"})
        if (reply := await outbox.get())["type"].endswith(".failed"):
            raise RuntimeError(f"The app's {phase} failed: {reply.get('message', '')}")

    running = asyncio.create_task(run())
    try:
        await announce("startup")
        yield state
        if not running.done():
            await announce("shutdown")
    finally:
        running.cancel()


class AsgiResponse:
    """One request to an app. It has as much of aiohttp's `ClientResponse`, and of its `content`, as a link uses."""

    content_length = None

    def __init__(self, method: str, url: URL, headers: Mapping[str, str], body: bytes) -> None:
        self.url = url
        self.status = 500
        self.headers = CIMultiDict[str]()
        self.content = self
        self.begun = asyncio.Event()
        self._method = method
        self._sent = wire_headers({"Host": str(url.host), "Content-Length": str(len(body)), **headers})
        self._body: bytes | None = body
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue()
        self._ended = False
        self._closed = asyncio.Event()

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    async def serve(self, app: App, state: State) -> None:
        scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": "1.1",
            "method": self._method,
            "scheme": self.url.scheme,
            "path": self.url.path,
            "raw_path": self.url.raw_path.encode(),
            "query_string": self.url.raw_query_string.encode(),
            "root_path": "",
            "headers": list(self._sent.items()),
            "client": ("127.0.0.1", 50000),
            "server": (self.url.host, self.url.port),
            "state": dict(state),
        }
        try:
            await app(scope, self._receive, self._emit)
        except Exception:
            log.exception("The app raised an exception for %s %s", self._method, self.url.path)
        finally:
            self._end()

    async def readany(self) -> bytes:
        if self._ended and self._chunks.empty():
            return b""
        return await self._chunks.get()

    def is_eof(self) -> bool:
        """Always: there is no connection to keep for another request, so the rest need not be read."""
        return True

    def release(self) -> None:
        self._closed.set()

    async def _receive(self) -> Event:
        if self._body is not None:
            body, self._body = self._body, None
            return {"type": "http.request", "body": body, "more_body": False}
        await self._closed.wait()
        return {"type": "http.disconnect"}

    async def _emit(self, event: Event) -> None:
        if event["type"] == "http.response.start":
            self.status = event["status"]
            for name, value in event.get("headers", ()):
                self.headers.add(name.decode("latin-1"), value.decode("latin-1"))
            self.begun.set()
        elif event["type"] == "http.response.body":
            if chunk := event.get("body"):
                self._chunks.put_nowait(chunk)
            if not event.get("more_body"):
                self._end()

    def _end(self) -> None:
        self._ended = True
        self._chunks.put_nowait(b"")
        self.begun.set()
        self._closed.set()
