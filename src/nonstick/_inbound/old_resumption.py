"""The event ids of an old client's call, and the answer to its reconnect.

Clients of 2025-11-25 wait for minutes when a call's stream is cut, unless it had an event id. With one, they come back
by GET. The id spells out the call, so that any replica can tell them at once that its reply is lost.
"""

import base64

import msgspec

from .._protocol.envelope import encode_error, encode_result
from .._protocol.eras import old_result
from .._protocol.errors import CONNECTION_LOST, ERROR_KEY, INTERNAL_ERROR, INVALID_REQUEST, ProtocolError, error_result
from .._protocol.messages import Request, RequestId
from .._protocol.request_extensions import Cancellation
from .._protocol.sse import data_event

# Clients of earlier revisions fail on the event without data that carries the id.
RESUMING_REVISION = "2025-11-25"

_MAX_ID_BYTES = 512  # it comes back in a header
_LOST = "The connection was cut before this call's reply arrived, so it may or may not have taken effect."
_REPEAT = "Repeating this same call is safe: it gives the outcome, and does nothing twice."
_FIND_OUT = "If it changes something, find out whether it did before calling again."


class _Cursor(msgspec.Struct, array_like=True):
    request: RequestId
    is_tool_call: bool
    repeat_is_safe: bool
    ended: bool


def id_field(request: Request, *, ended: bool) -> bytes:
    """The line that gives an event its id: the first of the request's stream, or the last. Empty if none fits."""
    repeatable = request.extensions[Cancellation].repeatable
    return _id_field(_Cursor(request.id, request.method == "tools/call", repeatable, ended))


def _id_field(cursor: _Cursor) -> bytes:
    id = base64.urlsafe_b64encode(msgspec.json.encode(cursor))
    return b"id: %b\n" % id if len(id) <= _MAX_ID_BYTES else b""


def last_event(last_event_id: bytes) -> bytes | None:
    """The event that ends the stream which a client wants to resume. None if that id is not one of ours."""
    if len(last_event_id) > _MAX_ID_BYTES:
        return None
    try:
        cursor = msgspec.json.decode(base64.urlsafe_b64decode(last_event_id), type=_Cursor)
    except (ValueError, msgspec.DecodeError):
        return None
    if cursor.ended:  # some clients come back after any stream that ended without a result, until they get 405
        raise ProtocolError(INVALID_REQUEST, "That stream has ended.", status=405)
    text = f"{_LOST} {_REPEAT if cursor.repeat_is_safe else _FIND_OUT}"
    if cursor.is_tool_call:
        reply = encode_result(cursor.request, old_result(error_result(text, CONNECTION_LOST), RESUMING_REVISION))
    else:
        reply = encode_error(cursor.request, ProtocolError(INTERNAL_ERROR, text, {ERROR_KEY: CONNECTION_LOST}))
    return _id_field(msgspec.structs.replace(cursor, ended=True)) + data_event(reply)
