"""A call between a new client and a new upstream, whose body and reply cross the gateway as bytes.

Routing and policy go by the headers, which a 2026-07-28 server must prove to agree with the body. Wherever the
body is at hand, its envelope is also checked here, stepping over the arguments.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from ..._oauth.credentials import AuthError
from ..._outbound.errors import ConnectError, ConnectionLost, InvalidReply
from ..._outbound.http import HttpLink
from ..._outbound.http_client import JSON_OR_EVENTS
from ..._outbound.http_response import HttpResponse
from ..._outbound.link import is_error, parse, reply_id
from ..._outbound.session import ServerSession
from ..._protocol.errors import INVALID_REQUEST, ProtocolError
from ..._protocol.messages import CAPABILITIES_KEY, REVISION, VERSION_KEY, Json, RequestId
from ..._protocol.request_extensions import Cancellation
from ..._protocol.sse import Parser
from ..routed import Routed, Verbatim
from .errors import CredentialsRefused

_FIXED = JSON_OR_EVENTS | {"MCP-Protocol-Version": REVISION, "Mcp-Method": "tools/call"}
_PASSED = (b"mcp-name", b"mcp-param-", b"traceparent", b"tracestate", b"idempotency-key")
_SKIPPED = msgspec.Raw()


class _Params(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    name: str
    meta: Json = msgspec.field(name="_meta")
    arguments: msgspec.Raw = _SKIPPED
    input_responses: msgspec.Raw = _SKIPPED
    request_state: msgspec.Raw = _SKIPPED


class _RawCall(msgspec.Struct, forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    id: int | str
    method: Literal["tools/call"]
    params: _Params


class _Skipped(msgspec.Struct, gc=False):
    """Any object."""


class _Block(msgspec.Struct, rename="camel", gc=False):
    """The optional members of content, for which some servers write null."""

    meta: _Skipped | UnsetType = msgspec.field(name="_meta", default=UNSET)
    annotations: "_Block | UnsetType" = UNSET
    resource: "_Block | UnsetType" = UNSET
    mime_type: str = ""
    title: str = ""
    description: str = ""
    size: float = 0
    icons: list[_Skipped] | UnsetType = UNSET
    audience: list[str] | UnsetType = UNSET
    priority: float = 0
    last_modified: str = ""


class _Result(msgspec.Struct, rename="camel"):
    """A result that does not fit this is decoded after all, and repaired."""

    content: list[_Block] | UnsetType = UNSET
    meta: _Skipped | UnsetType = msgspec.field(name="_meta", default=UNSET)
    is_error: bool = False
    result_type: Any = None
    task_id: Any = None
    ttl_ms: Any = None


class _RawReply(msgspec.Struct):
    id: Any = None
    method: Any = None
    result: _Result | None = None


_skim_call = msgspec.json.Decoder(_RawCall).decode
_skim_reply = msgspec.json.Decoder(_RawReply).decode


def envelope(body: bytes, name: str) -> tuple[RequestId, Json] | None:
    """The id and `_meta` of a body that is plainly the 2026-07-28 call which its headers announce."""
    try:
        call = _skim_call(body)
    except (ValueError, RecursionError):
        return None
    meta = call.params.meta
    if call.params.name != name or meta.get(VERSION_KEY) != REVISION or type(meta.get(CAPABILITIES_KEY)) is not dict:
        return None
    return call.id, meta


async def upload(call: Verbatim) -> AsyncIterator[bytes]:
    """The client's body, piece by piece as it arrives."""
    call.spent = True
    exchange = call.exchange
    while exchange.reading:
        event = await exchange.receive()
        if event["type"] != "http.request":
            raise ProtocolError(INVALID_REQUEST, "The request was cut short.")
        exchange.reading = event.get("more_body", False)
        yield event.get("body", b"")


async def forward(session: ServerSession, request: Routed, credentials: dict[str, str]) -> Json:
    """Leaves the reply in `request.verbatim`, and gives the few members of its result that the gateway acts on."""
    call, link = request.verbatim, session.link
    assert call is not None
    if session.revision != REVISION or not isinstance(link, HttpLink):
        raise ConnectError(link.name, f"it no longer speaks revision {REVISION}.")
    sent = call.exchange.headers
    headers = {name.decode(): value.decode("latin-1") for name, value in sent.items() if name.startswith(_PASSED)}
    if not isinstance(call.body, bytes):
        headers["Content-Length"] = sent[b"content-length"].decode()
    try:
        response = await link.http_client.open("POST", link.address.url, headers | _FIXED | credentials, call.body)
    except AuthError as error:
        raise CredentialsRefused.of(link.name, error) from None
    if response.headers.get("Content-Type", "").startswith("text/event-stream"):
        if response.status == 200:
            request.extensions[Cancellation].acting = True
        return await _follow(link, response, request, call)
    body = await link.http_client.read(response)
    return _conclude(link, response, request, call, body, _skimmed(body))


async def _follow(link: HttpLink, response: HttpResponse, request: Routed, call: Verbatim) -> Json:
    orphan = None
    try:
        async with aclosing(link.http_client.events(response, Parser(link.limit))) as events:
            async for name, data in events:
                if name != "message":
                    continue
                message = _skimmed(data)
                if message.method is None and (message.result is not None or _is_reply(data)):
                    parsed = None if _is_own(message.id, request, call) else parse(data)
                    if parsed is None or _is_own(parsed.get("id"), request, call):
                        result = _conclude(link, response, request, call, data, message)
                        break
                    if is_error(parsed):
                        orphan = parsed
                        link.release_soon(response)  # the call's own reply may still follow, but is not waited for long
                is_notification = message.method is not None and message.id is None
                if is_notification and call.exchange.can_stream:
                    await call.exchange.write(data.replace(b"\n", b" "))
            else:
                if orphan:
                    raise link.unattributed(orphan)
                raise ConnectionLost(link.name, "the stream ended before the reply.")
    except BaseException:
        response.release()
        raise
    link.release_soon(response)
    return result


def _is_own(echoed: object, request: Routed, call: Verbatim) -> bool:
    """Whether a reply's id is the call's. Some servers turn 1 into "1" or 1.0. A streamed body's id is not known."""
    if type(echoed) not in (int, str, float):
        return False
    return call.spent or echoed == request.id or str(echoed) == str(request.id)


def _skimmed(data: bytes) -> _RawReply:
    try:
        return _skim_reply(data)
    except (ValueError, RecursionError):
        return _RawReply()


def _is_reply(data: bytes) -> bool:
    message = parse(data)
    if message:
        return "method" not in message
    return reply_id(data) is not None


def _lacks_content(result: _Result) -> bool:
    return result.content is UNSET and result.result_type in (None, "complete")


def _conclude(
    link: HttpLink, response: HttpResponse, request: Routed, call: Verbatim, body: bytes, reply: _RawReply
) -> Json:
    if call.spent and type(reply.id) in (int, str):
        request.id = reply.id
    has_same_id = type(reply.id) is type(request.id) and reply.id == request.id
    if (result := reply.result) is not None and response.status == 200 and has_same_id and not _lacks_content(result):
        call.reply = body
        return {
            "isError": result.is_error,
            "resultType": result.result_type,
            "taskId": result.task_id,
            "ttlMs": result.ttl_ms,
        }
    message = parse(body) or {}
    if call.spent and type(message.get("id")) in (int, str):
        request.id = message["id"]
    if is_error(message):
        raise link.http_client.remote_error(response, message)
    if response.status >= 400:
        raise link.http_client.refusal(response, body)
    if type(message.get("result")) is not dict or not _is_own(message.get("id"), request, call):
        raise InvalidReply(link.name, "the reply is not a JSON-RPC response to this call.")
    return dict(message["result"])  # it was not quite JSON or not quite a result, or its id had changed type
