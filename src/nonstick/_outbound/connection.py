"""Another server as a handler: a `Request` goes in, and a 2026-07-28 result comes out.

A connection sends a request twice only if the server turned it away unread. Every other retry is its owner's decision.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.metadata import version

from .._protocol.errors import UNSUPPORTED_VERSION
from .._protocol.messages import Json, Request
from .errors import ConnectError, Forgotten, RemoteError, TimedOut, TransportError
from .handshake import Handshake
from .link import MAX_BYTES, Extra, Target
from .session import Answer, Notified, Owner, ServerSession

# Is given the session in which a request is about to be sent, and may raise to stop it.
Check = Callable[[ServerSession], Awaitable[None]]

_NO_HEADERS: Extra = {}


class ServerConnection:
    """Connects on first use, and again whenever the child or the session has ended.

    `target` is an `http.Endpoint`, a `stdio.Command` or a `memory.InMemory`. A new server is told each request's own
    capabilities. An old one is told `capabilities`, once, and its questions go to `answer`. Notifications that belong
    to no request go to `notified`. Neither callback may wait for a request on this connection. If the owner `relays`,
    an old server's error gets a code that the request's revision allows.
    """

    def __init__(
        self,
        target: Target,
        *,
        capabilities: Json | None = None,
        answer: Answer | None = None,
        notified: Notified | None = None,
        info: Json | None = None,
        revision: str | None = None,
        max_bytes: int = MAX_BYTES,
        max_bytes_setting: str = "max_bytes",
        connect_timeout: float | None = None,
        relays: bool = True,
    ) -> None:
        self.name = target.name
        owner = Owner(info or _own_info(), capabilities or {}, answer, notified, relays)
        self._handshake = Handshake(target, owner, max_bytes, max_bytes_setting, revision)
        self._connect_timeout = connect_timeout
        self._session: ServerSession | None = None
        self._opening = asyncio.Lock()
        self._in_flight: dict[ServerSession, int] = {}
        self._failure: TransportError | None = None
        self.closed = False

    @property
    def revision(self) -> str | None:
        """The revision in use. None until the server has been reached."""
        return self._session.revision if self._session else None

    @property
    def discovery(self) -> Json:
        """The server's `server/discover` result as of connecting, or an old server's equivalent."""
        return self._session.discovery if self._session else {}

    async def open(self, headers: Extra = _NO_HEADERS) -> ServerSession:
        """Connect, unless already connected. A `TransportError` from here always has `sent` false."""
        earlier = self._failure
        async with self._opening:
            if self.closed:
                raise ConnectError(self.name, "the connection has been closed.")
            former = self._session
            if former and not former.link.ended.is_set():
                return former
            if former and former not in self._in_flight:
                await former.link.close()
            # Callers that waited for an attempt share its failure. Otherwise each would wait for all those ahead of it.
            failed_while_waiting = self._failure is not None and self._failure is not earlier
            if not failed_while_waiting:
                try:
                    async with asyncio.timeout(self._connect_timeout):
                        self._session = await self._handshake.open(headers)
                    self._failure = None
                    return self._session
                except TimeoutError:
                    self._failure = TimedOut(self.name, f"it did not connect in {self._connect_timeout:g} s.")
                except TransportError as error:
                    self._failure = error
            assert self._failure is not None
            self._failure.sent = False
            raise self._failure

    async def __call__(self, request: Request, headers: Extra = _NO_HEADERS, check: Check | None = None) -> Json:
        """Raises `RemoteError`, `TransportError` or `AuthError`. `headers` are added to this request's HTTP requests.

        `request.meta` is sent as `_meta`, in place of any in `request.params`. The result is the caller's to change.
        """
        try:
            return await self._send(request, headers, check)
        except (Forgotten, RemoteError) as error:
            if not _needs_new_session(error):
                raise
        return await self._send(request, headers, check)

    async def close(self) -> None:
        self.closed = True
        async with self._opening:
            for session in {*self._in_flight, *filter(None, [self._session])}:
                await session.link.close()

    async def _send(self, request: Request, headers: Extra, check: Check | None) -> Json:
        session = self._session
        if session is None or session.link.ended.is_set():
            session = await self.open(headers)
        self._in_flight[session] = self._in_flight.get(session, 0) + 1
        try:
            if check is not None:
                await check(session)
            return await session(request, headers)
        except (Forgotten, RemoteError) as error:
            if _needs_new_session(error):
                session.link.ended.set()
            raise
        finally:
            self._in_flight[session] -= 1
            if not self._in_flight[session]:
                del self._in_flight[session]
                # The calls that a replaced session still carried were left to finish.
                if session.link.ended.is_set():
                    await session.link.close()


def _needs_new_session(error: Forgotten | RemoteError) -> bool:
    """Whether the server refused the session or its revision, so that a new handshake is needed."""
    if isinstance(error, Forgotten):
        return True
    # Before 2026-07-28 a tool was free to use that code for a failure of its own.
    return error.code == UNSUPPORTED_VERSION and type(error.data) is dict and "supported" in error.data


@cache
def _own_info() -> Json:
    return {"name": "nonstick", "version": version("nonstick")}
