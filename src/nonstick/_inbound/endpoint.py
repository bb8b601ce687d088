"""From one decoded message to its reply, on any transport and in either era."""

import logging
from typing import Any

from .._protocol import envelope, unreadable
from .._protocol.eras import BATCHES, old_error
from .._protocol.errors import INVALID_REQUEST, ProtocolError, for_the_model, internal_error
from .._protocol.headers import check_mirrors, check_route, check_version
from .._protocol.messages import OLD_REVISIONS, REVISION, VERSION_KEY, Json, Request, RequestId
from .._protocol.request_extensions import Extensions
from .._store.base import StoreError
from . import old_calls, refusals
from .service import Peer, Service, revisions

_MAX_BATCH = 100

# The encoded response, which is empty when none is due, and the error that it carries.
Reply = tuple[bytes, ProtocolError | None]

log = logging.getLogger("nonstick")


async def answer(service: Service, peer: Peer, message: Any) -> Reply:
    """Handle one decoded message or batch. A failure is returned as an error response, not raised."""
    id = request = None
    try:
        if type(message) is list:
            return await _batch(service, peer, message)
        id = envelope.message_id(message)
        if "method" not in message and envelope.is_response(message) and service.old_clients:
            await old_calls.take_response(service, peer, message)
            return b"", None
        method, params, meta = envelope.parts(message)
        if id is None:
            if method == "notifications/cancelled":
                _cancel(service, peer, params.get("requestId"))
            return b"", None
        request = _request(service, peer, id, method, params, meta)
        if request.revision != REVISION:
            result = await old_calls.call(service, peer, request)
        elif method == "subscriptions/listen":
            with service.stream(peer):
                result = await service.call(request)
        else:
            result = await service.call(request)
        return envelope.encode_result(id, result), None
    except Exception as error:
        failure = public_error(service, error)
        refusals.note_error(failure, peer.caller, refusals.tool_of(request) if request else None)
        if request and _shows_no_questions(request) and (explained := for_the_model(failure)):
            return envelope.encode_result(request.id, explained | {"resultType": "complete"}), None
        try:
            body = envelope.encode_error(id, failure)
        except (TypeError, ValueError) as unencodable:
            body = envelope.encode_error(id, failure := public_error(service, unencodable))
        if request and request.revision != REVISION:
            return body, old_error(failure)
        return body, failure


def refuse_unreadable(peer: Peer, data: bytes, error: ProtocolError) -> Reply:
    """The reply to a message that could not be decoded."""
    id = unreadable.request_id(data)
    is_old_call = id is not None and peer.session
    return envelope.encode_error(id, error), old_error(error) if is_old_call else error


def _shows_no_questions(request: Request) -> bool:
    return request.method == "tools/call" and "elicitation" not in request.capabilities


def public_error(service: Service, error: Exception) -> ProtocolError:
    """The error that a client may see. An unexpected exception is logged, and its text is withheld."""
    if isinstance(error, ProtocolError):
        # Its traceback holds the frames that hold the request, and the one that will hold the error. That cycle would
        # keep the body in memory, uncounted, until a collection.
        return error.with_traceback(None)
    if isinstance(error, StoreError):
        return service.runtime.outage(error)
    log.error("A request failed.", exc_info=error)
    return internal_error()


def _request(service: Service, peer: Peer, id: RequestId, method: str, params: Json, meta: Json) -> Request:
    headers = peer.headers
    revision = REVISION if meta.get(VERSION_KEY) == REVISION else _other_revision(service, peer, method, params, meta)
    new = revision == REVISION
    capabilities = envelope.declared_capabilities(meta) if new else old_calls.session(peer).capabilities
    if headers is not None:
        if new:
            check_version(headers, REVISION)
        check_route(headers, method, params, required=new)
        name = params.get("name")
        if method == "tools/call" and type(name) is str and (mirrors := service.mirrors(name, peer.caller)):
            check_mirrors(headers, mirrors, params.get("arguments"), required=new)
    extensions = Extensions(peer.cancellation)
    return Request(
        method, params, id, meta, capabilities, revision, peer.caller, headers, send=peer.send, extensions=extensions
    )


def _other_revision(service: Service, peer: Peer, method: str, params: Json, meta: Json) -> str:
    """The old revision of a request that does not declare the current one. Raises if it is not served."""
    sent = (peer.headers or {}).get(b"mcp-protocol-version", b"").decode("latin-1")
    must_declare_version = method == "server/discover" or (method != "initialize" and sent == REVISION)
    if VERSION_KEY in meta or must_declare_version:
        revision = envelope.declared_version(meta)
        if peer.headers is not None:
            check_version(peer.headers, revision)
    elif method == "initialize":
        revision = OLD_REVISIONS[0] if service.old_clients else str(params.get("protocolVersion"))[:100]
    else:
        revision = sent or old_calls.session(peer).revision
    if revision not in OLD_REVISIONS or not service.old_clients:
        raise envelope.unsupported_version(revision, revisions(service.old_clients))
    return revision


def _cancel(service: Service, peer: Peer, id: object) -> None:
    if type(id) in (int, str) and (cancellation := service.cancellable.get(old_calls.cancel_key(peer, id))):
        cancellation.abandon()


async def _batch(service: Service, peer: Peer, messages: list[Any]) -> Reply:
    sent = (peer.headers or {}).get(b"mcp-protocol-version", b"").decode("latin-1")
    if not service.old_clients or (sent or old_calls.session(peer).revision) != BATCHES:
        raise ProtocolError(INVALID_REQUEST, f"Send one message at a time: only revision {BATCHES} has batches.")
    if not 0 < len(messages) <= _MAX_BATCH or not all(type(each) is dict for each in messages):
        raise ProtocolError(INVALID_REQUEST, f"A batch holds 1 to {_MAX_BATCH} JSON-RPC messages.")
    if any(each.get("method") == "initialize" for each in messages):
        raise ProtocolError(INVALID_REQUEST, "Send initialize on its own, not in a batch.")
    replies = []
    for message in messages:
        if not peer.cancellation.abandoned:
            reply, _ = await answer(service, peer, message)
            if not envelope.is_notification(message):
                replies.append(reply)
    joined = b",".join(filter(None, replies))
    return b"[%b]" % joined if joined else b"", None
