"""The gateway's own kinds of error, and how an upstream's errors travel between gateway replicas."""

from typing import Self

from ..._outbound.errors import ConnectError, ConnectionLost, RemoteError, TransportError, Unauthorized
from ..._protocol.errors import ERROR_KEY, INTERNAL_ERROR, INVALID_PARAMS, ProtocolError, error_object, quoted
from ..._protocol.messages import Json


class CredentialsRefused(ConnectError):
    """The upstream did not accept the credentials. `status` is that of its HTTP response, if there was one."""

    def __init__(self, server: str, cause: str, status: int | None = None, challenge: str = "") -> None:
        super().__init__(server, cause)
        self.status = status
        self.challenge = challenge

    @classmethod
    def of(cls, name: str, error: Exception) -> Self:
        cause = str(error).removeprefix(f"{name}: ")
        if isinstance(error, Unauthorized):
            return cls(name, cause, error.status, error.challenge)
        return cls(name, cause)


class HandshakeRefused(ConnectError):
    """The upstream is there, and answered the handshake with an error."""


class ChildBusy(ConnectError):
    """The child does not answer, and may be at work on an earlier request. This one was not sent."""


class SessionLost(TransportError):
    """The caller's child or session is a new one. The call was not sent, so that they can be told."""

    sent = False


class SessionLostNotice(ProtocolError):
    """`SessionLost`, as the policies see it. An operation keeps its message for a caller who has left."""

    def __init__(self, upstream: str) -> None:
        message = (
            f"Your session with {upstream} has ended since your last call: it was idle for too long, or was restarted. "
            "What earlier calls had set up in it, such as open pages or sign-ins, is gone. This call was not run. "
            "A new session is ready: set up what you need again, or if you need nothing, repeat the call."
        )
        super().__init__(INTERNAL_ERROR, message, status=503)


class WithheldError(ProtocolError):
    """The tool is pinned, and nobody has accepted this version of it."""

    def __init__(self, tool: str) -> None:
        problem = f"The tool {quoted(tool)} is new or has changed, and is withheld until an operator accepts it."
        super().__init__(INVALID_PARAMS, f"{problem} Nothing was done.", {ERROR_KEY: "withheld"})


class NotConnectedError(ProtocolError):
    """The caller has given no credentials that the upstream accepts, and nothing was done.

    A tool call gets `result` in place of this error.
    """

    def __init__(self, upstream: str, message: str, result: Json) -> None:
        super().__init__(INVALID_PARAMS, message, result["_meta"])
        self.upstream = upstream
        self.result = result


class UpstreamErrorCodec:
    """An `ErrorCodec` that keeps what decides a retry: whether the upstream may have acted."""

    def __init__(self, upstream: str) -> None:
        self._upstream = upstream

    def encode(self, error: Exception) -> Json | None:
        if isinstance(error, RemoteError):
            return {
                "error": error_object(error),
                "in_doubt": error._in_doubt,
                "retryable": error.retryable,
                "retry_after": error.retry_after,
            }
        if isinstance(error, ProtocolError):
            return {"error": error_object(error), "in_doubt": False, "retryable": False, "retry_after": None}
        if isinstance(error, CredentialsRefused):
            refusal = {"refused": True, "status": error.status, "challenge": error.challenge}
            return {"cause": error.cause, "sent": error.sent, **refusal}
        if isinstance(error, SessionLost):
            return {"cause": error.cause, "lost": True}
        if isinstance(error, TransportError):
            return {"cause": error.cause, "sent": error.sent, "refused": False, "busy": isinstance(error, ChildBusy)}
        return None

    def decode(self, encoded: Json) -> Exception:
        if "error" in encoded:
            error = RemoteError(
                self._upstream, encoded["error"], throttled=encoded["retryable"], retry_after=encoded["retry_after"]
            )
            error._in_doubt |= encoded["in_doubt"]
            return error
        if "lost" in encoded:
            return SessionLost(self._upstream, encoded["cause"])
        if encoded["refused"]:
            status, challenge = encoded.get("status"), encoded.get("challenge", "")
            return CredentialsRefused(self._upstream, encoded["cause"], status, challenge)
        if encoded.get("busy"):
            return ChildBusy(self._upstream, encoded["cause"])
        if encoded["sent"]:
            return ConnectionLost(self._upstream, encoded["cause"])
        return ConnectError(self._upstream, encoded["cause"])
