"""An ASGI app in this process as a server. The client's own HTTP code runs, with calls in place of a socket."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, MutableMapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from multidict import CIMultiDict
from yarl import URL

from .errors import ConnectError, StatusError
from .http import HttpLink
from .http_client import Address, HttpClient
from .http_connection import Body
from .http_response import HttpResponse
from .link import Extra, Link, Receive, log

Scope = MutableMapping[str, Any]
Event = MutableMapping[str, Any]
App = Callable[[Scope, Callable[[], Awaitable[Event]], Callable[[Event], Awaitable[None]]], Awaitable[None]]
State = dict[str, Any]  # what a lifespan leaves for requests

# Pseudo-headers, which no HTTP client can send. They carry the rest of a request that is passed on to an app.
CLIENT = ":client"  # an address, a space and a port; empty if there is none
SCHEME = ":scheme"
QUERY = ":query"

_ASGI = {"version": "3.0", "spec_version": "2.3"}


@asynccontextmanager
async def lifespan(app: App) -> AsyncIterator[State]:
    """Run an app's lifespan, as an ASGI host does."""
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


class AsgiResponse(HttpResponse):
    """One request to an app."""

    def __init__(self, method: str, url: URL, headers: Mapping[str, str], body: bytes) -> None:
        super().__init__(url)
        self.scope = _scope(method, url, headers, len(body))  # the app's middleware may add to it
        self.status = 500
        self.begun = asyncio.Event()
        self._body: bytes | None = body
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue()
        self._closed = asyncio.Event()

    async def serve(self, app: App, state: State) -> None:
        self.scope["state"] = dict(state)
        try:
            await app(self.scope, self._receive, self._emit)
        except Exception:
            log.exception("The app raised an exception for %s %s", self.scope["method"], self.url.path)
        finally:
            self.release()

    async def read_some(self) -> bytes:
        if self._closed.is_set() and self._chunks.empty():
            return b""
        return await self._chunks.get()

    def is_eof(self) -> bool:
        """Always: there is no connection to keep for another request, so the rest need not be read."""
        return True

    def on_eof(self, callback: Callable[[], None]) -> None:
        callback()

    def release(self) -> None:
        """End the response for its reader, and tell the app that its client has gone."""
        self._chunks.put_nowait(b"")
        self.begun.set()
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
        elif event["type"] == "http.response.body" and not self._closed.is_set():
            if chunk := event.get("body"):
                self._chunks.put_nowait(chunk)
            if not event.get("more_body"):
                self.release()


def _scope(method: str, url: URL, headers: Mapping[str, str], length: int) -> Scope:
    sent = {"host": url.raw_authority, "content-length": str(length)}
    sent |= {name.lower(): value for name, value in headers.items()}
    address, _, port = sent.pop(CLIENT, "127.0.0.1 50000").partition(" ")
    scheme, query = sent.pop(SCHEME, url.scheme), sent.pop(QUERY, url.raw_query_string)
    return {
        "type": "http",
        "asgi": _ASGI,
        "http_version": "1.1",
        "method": method,
        "scheme": scheme,
        "path": url.path,
        "raw_path": url.raw_path.encode(),
        "query_string": _encoded(query),
        "root_path": "",
        "headers": [(name.encode(), _encoded(value)) for name, value in sent.items()],
        "client": (address, int(port)) if address else None,
        "server": (url.host, url.port),
    }


def _encoded(text: str) -> bytes:
    """What came as bytes was read as Latin-1. Other text goes as UTF-8, as it would over a socket."""
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        return text.encode()


class AsgiRequests:
    """The requests that one client has made of a running app, each in a task of its own."""

    def __init__(self, app: App, state: State) -> None:
        self._app = app
        self._state = state
        self._serving: dict[asyncio.Task[None], AsgiResponse] = {}

    async def send(self, method: str, url: URL, headers: Mapping[str, str], body: bytes) -> AsgiResponse:
        """A response that has begun, which the caller must release."""
        response = AsgiResponse(method, url, headers, body)
        task = asyncio.create_task(response.serve(self._app, self._state))
        self._serving[task] = response
        task.add_done_callback(self._serving.pop)
        try:
            await response.begun.wait()
        except asyncio.CancelledError:
            response.release()
            raise
        return response

    async def close(self, patience: float) -> None:
        """Disconnect. A call that goes on all the same has `patience` seconds to end."""
        for response in self._serving.values():
            response.release()
        if self._serving:
            await asyncio.wait(self._serving, timeout=patience)
        for task in self._serving:
            task.cancel()


class AppLink(HttpLink):
    """Streamable HTTP to a running app. `patience` is for the calls that are still running when it is closed."""

    def __init__(
        self, address: Address, unrelated: Receive, limit: int, requests: AsgiRequests, patience: float
    ) -> None:
        super().__init__(address, unrelated, limit, partial(_AppClient, requests=requests, patience=patience))

    async def fallback(self, headers: Extra) -> Link:
        """The older transport would open a socket."""
        raise StatusError(self.name, "it is not served by Streamable HTTP.", 404)


class _AppClient(HttpClient):
    def __init__(self, address: Address, link: Link, requests: AsgiRequests, patience: float) -> None:
        super().__init__(address, link)
        self._requests = requests
        self._patience = patience
        self._is_closed = False

    def _prepare_sockets(self) -> None:
        pass

    async def close(self) -> None:
        self._is_closed = True
        await self._requests.close(self._patience)

    async def _send(self, method: str, url: URL, headers: CIMultiDict[str], body: Body) -> HttpResponse:
        assert isinstance(body, bytes | None)
        if self._is_closed:
            raise ConnectError(self._name, "the connection has been closed.")
        return await self._requests.send(method, url, headers, body or b"")
