"""How a request to another server fails. Every error names the server, and none holds a token or an argument."""

from typing import Any

from .._oauth.credentials import AuthError
from .._protocol.errors import ERROR_KEY, ProtocolError


class TransportError(Exception):
    """A request got no usable reply.

    `sent` is False only if the server certainly did not act on it. `transient` means that a later try may succeed.
    """

    sent = True
    transient = False
    retry_after: float | None = None

    def __init__(self, server: str, cause: str) -> None:
        super().__init__(server, cause)
        self.server = server
        self.cause = cause
        # The last words of a child that exited. They are for its operator, so they are no part of `cause`.
        self.stderr = ""

    def __str__(self) -> str:
        return f"{self.server}: {self.cause}" + (f"\n{self.stderr}" if self.stderr else "")


class ConnectError(TransportError):
    """The server could not be reached or started."""

    sent = False
    transient = True


class ConnectionLost(TransportError):
    """The connection ended, or the child exited, before the reply."""

    transient = True


class InvalidReply(TransportError):
    """The reply is not MCP, or is too large."""


class TimedOut(TransportError):
    """No reply came in time."""


class StatusError(TransportError):
    """An HTTP error with no JSON-RPC error in it."""

    def __init__(self, server: str, cause: str, status: int, retry_after: float | None = None) -> None:
        super().__init__(server, cause)
        self.status = status
        self.retry_after = retry_after
        # A proxy also answers 502, 503 or 504 when the server dies halfway through a call, and some say 408 for 504.
        self.sent = status >= 500 or status in (303, 408, 499)
        self.transient = status in (408, 429, 500, 502, 503, 504)


class Forgotten(StatusError):
    """The server turned a request away because it no longer knows the session or the revision."""


class Unauthorized(AuthError):
    """The server refused the credentials, or the lack of them."""

    def __init__(self, server: str, status: int, challenge: str, cause: str) -> None:
        super().__init__(f"{server}: {cause}")
        self.server = server
        self.status = status
        self.challenge = challenge


class RemoteError(ProtocolError):
    """A JSON-RPC error from a server.

    `retryable` means that it was refused before any effect, and `_in_doubt` that its sender lost sight of the request.
    """

    def __init__(self, server: str, error: Any, *, throttled: bool = False, retry_after: float | None = None) -> None:
        data = error.get("data")
        reason = data.get(ERROR_KEY) if type(data) is dict else None
        # Other servers also say `retryable`, and mean only that the failure may pass, perhaps after an effect.
        self.retryable = throttled or (reason is not None and data.get("retryable") is True)
        self._in_doubt = reason == "outcome_unknown"
        super().__init__(error["code"], str(error.get("message", "")), data, status=503 if self.retryable else None)
        self.server = server
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.server}: {self.message} (error {self.code})"
