"""The two sides of a transport: the service that answers, and the peer that asked."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from .._auth.verifier import Auth
from .._limits import Limits, setting_name
from .._protocol.envelope import encode
from .._protocol.errors import INVALID_PARAMS, UNAUTHORIZED, ProtocolError, unavailable
from .._protocol.headers import Mirror
from .._protocol.messages import OLD_REVISIONS, REVISION, Caller, Handler, Headers, Json, Request, ignore
from .._protocol.request_extensions import Cancellation
from .._runtime.runtime import Runtime, Settings
from .._runtime.shares import Shares, work_for

# Those of the server for which an author's code is running. It is set where that code may belong to several.
answering: ContextVar[Settings] = ContextVar("nonstick.answering")


def revisions(old_clients: bool) -> tuple[str, ...]:
    return (REVISION, *OLD_REVISIONS) if old_clients else (REVISION,)


def overloaded(limits: Limits, field: str, unit: str) -> ProtocolError:
    limit = f"{getattr(limits, field)} {unit}, set by {setting_name(limits, field)}"
    return unavailable("overloaded", f"This replica is at its limit of {limit}, and did nothing. Try again shortly.")


async def check_followable(call: Handler, request: Request, uri: str) -> None:
    """Raise unless the caller can read the resource, which subscribing to it requires."""
    read = await call(
        replace(
            request,
            method="resources/read",
            params={"uri": uri},
            send=ignore,
            extensions=request.extensions.inherited(),
        )
    )
    if read.get("resultType") == "input_required":
        raise ProtocolError(INVALID_PARAMS, "A resource that asks a question when read cannot be followed.")


@dataclass(eq=False)
class Service:
    """One endpoint, running on one event loop."""

    call: Handler
    mirrors: Callable[[str, Caller], Sequence[Mirror]]  # of the named tool
    runtime: Runtime
    old_clients: bool
    reloads: bool = False  # it follows a config file, and offers to announce changes of its lists for that reason
    verifier: Auth | None = None  # of its tokens, once `HTTPApp.verifier` has made it
    # What `notifications/cancelled` can reach, by session, issuer, subject and request id.
    cancellable: dict[tuple[object, ...], Cancellation] = field(default_factory=dict)
    # Over HTTP: further endpoints by path, and what may answer a POST before its body is read and decoded.
    beside: dict[str, "Service"] = field(default_factory=dict)
    shortcut: Callable[[Any], Awaitable[tuple[bytes, ProtocolError | None] | None]] | None = None
    # Over HTTP: sees each request's scope and exchange after its token. It may set the caller, or refuse with a reply.
    admit: Callable[[Any, Any], Awaitable[tuple[bytes, ProtocolError | None] | None]] | None = None

    @contextmanager
    def stream(self, peer: "Peer") -> Iterator[None]:
        """Count a stream that stays open until its client leaves."""
        runtime, holder = self.runtime, work_for(peer.caller)
        if runtime.draining.is_set():
            raise unavailable("overloaded", "This replica takes no more streams. Try again shortly.")
        if peer.revoked:
            raise ProtocolError(UNAUTHORIZED, "The access token is no longer accepted.")
        streams = runtime.local("streams", lambda: Shares(runtime.limits.streams))
        if not streams.take(holder):
            raise overloaded(runtime.limits, "streams", "streams")
        try:
            peer.subscribe()
            runtime.open_streams[peer.cancellation] = peer.caller
            yield
        finally:
            streams.release(holder)
            runtime.open_streams.pop(peer.cancellation, None)


class Peer:
    """The client of one incoming message."""

    caller: Caller
    headers: Headers | None = None
    session: str = ""  # an old client's id, which `initialize` sets
    can_stream = True
    subscribed = False
    revoked = False  # its token has stopped being what it was when the request began
    admit: Callable[[Json], Awaitable[bool]] | None = None
    resumable: Request | None = None  # the call, if its client comes back for a stream that was cut

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.cancellation = Cancellation()

    async def send(self, message: Json) -> None:
        if self.can_stream and not self.cancellation.abandoned and (self.admit is None or await self.admit(message)):
            await self.write(encode(message))

    async def write(self, message: bytes) -> None:
        raise NotImplementedError

    def subscribe(self) -> None:
        """Become a stream that stays open, or refuse to."""
        self.can_stream = self.subscribed = True

    async def open(self) -> None:
        """Tell the client that its stream has begun."""
