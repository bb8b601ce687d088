"""How a request to another server fails. Every error names the server, and none holds a token or an argument."""

from typing import Any

from .._oauth.credentials import AuthError
from .._protocol.errors import ERROR_KEY, ProtocolError


class TransportError(Exception):
    """A request got no usable reply.

    Attributes:
        server: The server's name in messages.
        cause: What went wrong.
        sent: Whether the request may have arrived. False only if the server certainly did not act on it.
        transient: Whether a later try may succeed.
        retry_after: The seconds that the server asked the client to wait, or None.
        stderr: The last output of a child process that exited. It is for the child's operator, so it is no part of
            `cause`.
    """

    sent = True
    transient = False
    retry_after: float | None = None
    _child_exited = False

    def __init__(self, server: str, cause: str) -> None:
        super().__init__(server, cause)
        self.server = server
        self.cause = cause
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


class ReplyTooLarge(InvalidReply):
    """The server answered, with more than the limit allows."""


class TimedOut(TransportError):
    """No reply came in time."""


class StatusError(TransportError):
    """An HTTP error with no JSON-RPC error in it.

    Attributes:
        server: The server's name in messages.
        cause: What went wrong.
        status: The HTTP status.
        retry_after: The seconds in its `Retry-After` header, or None.
    """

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
    """A JSON-RPC error from a server. Its `code`, `message` and `data` are those that the server sent.

    Args:
        server: The server's name in messages.
        error: The JSON-RPC error object.
        throttled: Whether it is known to have been refused before any effect, as with HTTP status 429.
        retry_after: The seconds in the reply's `Retry-After` header, or None.

    Attributes:
        retryable: Whether the request was refused before any effect, so that sending it again is safe.
    """

    def __init__(self, server: str, error: Any, *, throttled: bool = False, retry_after: float | None = None) -> None:
        data = error.get("data")
        reason = data.get(ERROR_KEY) if type(data) is dict else None
        # Other servers also say `retryable`, and mean only that the failure may pass, perhaps after an effect.
        self.retryable = throttled or (reason is not None and data.get("retryable") is True)
        # Whoever sent this error lost sight of the request, which may have taken effect.
        self._in_doubt = reason == "outcome_unknown"
        super().__init__(error["code"], str(error.get("message", "")), data, status=503 if self.retryable else None)
        self.server = server
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.server}: {self.message} (error {self.code})"
