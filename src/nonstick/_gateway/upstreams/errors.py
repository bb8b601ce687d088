"""The gateway's own kind of transport error, and how an upstream's errors travel between gateway replicas."""

from typing import Self

from ..._outbound.errors import ConnectError, ConnectionLost, RemoteError, TransportError
from ..._protocol.errors import ProtocolError, error_object
from ..._protocol.messages import Json


class CredentialsRefused(ConnectError):
    """The upstream did not accept the gateway's credentials."""

    @classmethod
    def of(cls, name: str, error: Exception) -> Self:
        return cls(name, str(error).removeprefix(f"{name}: "))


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
        if isinstance(error, TransportError):
            return {"cause": error.cause, "sent": error.sent, "refused": isinstance(error, CredentialsRefused)}
        return None

    def decode(self, encoded: Json) -> Exception:
        if "error" in encoded:
            error = RemoteError(
                self._upstream, encoded["error"], throttled=encoded["retryable"], retry_after=encoded["retry_after"]
            )
            error._in_doubt |= encoded["in_doubt"]
            return error
        if encoded["refused"]:
            return CredentialsRefused(self._upstream, encoded["cause"])
        if encoded["sent"]:
            return ConnectionLost(self._upstream, encoded["cause"])
        return ConnectError(self._upstream, encoded["cause"])
