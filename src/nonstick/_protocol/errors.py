"""The two kinds of failure, and the HTTP status of each."""

from collections.abc import Iterable
from typing import Any

from .messages import Json, text_result

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
OLD_NOT_FOUND = -32002  # of a resource, before 2026-07-28
# Ours, outside the range that JSON-RPC and MCP reserve.
UNAUTHORIZED = -31401
FORBIDDEN = -31403

ERROR_KEY = "nonstick/error"
INVALID_STATE = "invalid_state"  # a `requestState` was refused, so no handler ran
CONNECTION_LOST = "connection_lost"  # an old client came back for a reply whose stream was cut
CANNOT_ASK = "missing_capability"  # a tool has a question for the user, and the client cannot show any

_STATUS = {METHOD_NOT_FOUND: 404, INTERNAL_ERROR: 500, UNAUTHORIZED: 401, FORBIDDEN: 403}


class ToolError(Exception):
    """A failure for the model to read. Raising it also states that the failed work had no effect.

    Its text becomes the tool's error result, so say how to repair the call: `ToolError("There is no such city.")`.
    """


class ProtocolError(Exception):
    """A JSON-RPC error. A handler or a middleware raises it to answer with that error in place of a result.

    Attributes:
        code: The JSON-RPC error code.
        message: What went wrong, for the client to read.
        data: Any JSON value with more details, or None.
        status: The HTTP status of the reply. By default it follows from the code, and is 400 for most.
    """

    def __init__(self, code: int, message: str, data: Any = None, *, status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
        self.status = status or _STATUS.get(code, 400)


class ScopeError(ProtocolError):
    def __init__(self, scopes: Iterable[str]) -> None:
        self.scopes = sorted(scopes)
        super().__init__(FORBIDDEN, f"This needs a token with the scopes: {' '.join(self.scopes)}.")


class NotFoundError(ProtocolError):
    def __init__(self, uri: str, message: str = "Resource not found.") -> None:
        super().__init__(INVALID_PARAMS, message, {"uri": uri})


def error_object(error: ProtocolError) -> Json:
    described = {"code": error.code, "message": error.message}
    if error.data is not None:
        described["data"] = error.data
    return described


def unavailable(reason: str, message: str) -> ProtocolError:
    """A refusal made before any effect, which the client may simply try again."""
    return ProtocolError(INTERNAL_ERROR, message, {ERROR_KEY: reason, "retryable": True}, status=503)


def internal_error() -> ProtocolError:
    return ProtocolError(INTERNAL_ERROR, "Internal error. The server's log has the details.")


def unknown_method(method: str) -> ProtocolError:
    return ProtocolError(METHOD_NOT_FOUND, f"This server has no method {quoted(method)}.")


def unknown_name(noun: str, name: str) -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, f"Unknown {noun} {quoted(name)}. List them to see which exist.")


def unknown_cursor() -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, "The cursor is not one that this server gave. List again without it.")


def foreign_state() -> ProtocolError:
    message = (
        "The requestState has expired, was altered, or belongs to another call. Call again without it. "
        "Unless the tool is safe to repeat, that also repeats whatever it did before its question."
    )
    return ProtocolError(INVALID_PARAMS, message, {ERROR_KEY: INVALID_STATE})


def missing_capability(*path: str) -> ProtocolError:
    required: Json = {}
    for name in reversed(path):
        required = {name: required}
    message = f"This call needs a client with the capability {'.'.join(path)!r}, which this one did not declare."
    return ProtocolError(MISSING_CAPABILITY, message, {"requiredCapabilities": required})


def error_result(text: str, reason: str | None = None, **details: Any) -> Json:
    """A tool error. `reason` and `details` tell a program what the text tells a model."""
    result = text_result(text) | {"isError": True}
    meta: Json = {ERROR_KEY: reason} if reason else {}
    meta |= {f"nonstick/{name}": value for name, value in details.items()}
    if meta:
        result["_meta"] = meta
    return result


def for_the_model(error: ProtocolError) -> Json | None:
    """The tool error for a host that cannot show a tool's question. None for any other error.

    Hosts may hide a JSON-RPC error from their model, which then tries again and again, or another way.
    """
    data = error.data if type(error.data) is dict else {}
    required = data.get("requiredCapabilities")
    if error.code != MISSING_CAPABILITY or type(required) is not dict or "elicitation" not in required:
        return None
    advice = (
        "The tool has a question that only the user may answer, and stopped there. Calling again will not help, nor "
        "will the user's answer in the conversation. Tell the user to do this in a host that can show a server's "
        "questions (MCP elicitation)."
    )
    return error_result(f"{error.message} {advice}", CANNOT_ASK, cause=error_object(error))


def quoted(text: object) -> str:
    """A client's text, made short and printable for a message or a log line."""
    shown = repr(text)
    return shown if len(shown) <= 100 else shown[:97] + "..."
