"""A call as the store keeps it, for a worker to run without its client."""

from contextvars import Context
from copy import deepcopy
from dataclasses import replace
from typing import Any

import msgspec

from .._protocol.errors import quoted
from .._protocol.messages import AWAITING_KEY, IDEMPOTENCY_KEY, REVISION, Caller, Json, Request, RequestId, Send
from .._protocol.request_extensions import Extensions, LinkPrefix
from .._runtime.shares import current_holder
from .operation import Operation
from .record import Stored

_TRACE = ("traceparent", "tracestate")
_HARMLESS_HEADERS = (b"traceparent", b"tracestate", b"baggage", b"user-agent", b"x-request-id", b"host")
_OF_ONE_REQUEST = ("progressToken", IDEMPOTENCY_KEY, AWAITING_KEY)
# A context variable that holds one of their objects says nothing about what a call is to do.
_INSTRUMENTS = ("nonstick", "opentelemetry", "sentry_sdk", "ddtrace", "decimal", "warnings", "asyncio", "anyio")

encode = msgspec.json.Encoder(enc_hook=str).encode


class KeptCall(msgspec.Struct, omit_defaults=True):
    """The caller is an identity and its claims, never a token."""

    params: Json
    meta: Json
    capabilities: Json
    caller: Caller
    headers: dict[str, str | None] = {}  # None where the value may be a secret
    variables: list[str] = []  # the names of the context variables that were set for its handler
    link_prefix: str | None = None


class HeaderNotKeptError(RuntimeError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"The header {quoted(name)} is not kept, so this call cannot go on without its request. "
            "Take that from an argument or from ctx.caller, or return it from a @step(read_only=True)."
        )


class _KeptHeaders(dict[bytes, Any]):
    """Code that was written for a request would take a missing header for one that was not sent, and act on that."""

    def get(self, name: bytes, default: Any = None) -> Any:
        if name in self and self[name] is None:
            raise HeaderNotKeptError(name.decode("latin-1"))
        return super().get(name, default)


def without_headers(request: Request, prefixes: tuple[bytes, ...]) -> Request:
    """A worker's request, as if its call had come without the headers whose names begin so."""
    kept = {name: value for name, value in (request._headers or {}).items() if not name.startswith(prefixes)}
    return replace(request, _headers=_KeptHeaders(kept))


def for_task(request: Request) -> bytes:
    trace = {name: request.meta.get(name) or request.header(name) for name in _TRACE}
    meta = {name: value for name, value in trace.items() if value}
    host = dict(request._headers or {}).get(b"host")  # for the links that it may give
    headers: dict[str, str | None] = {"host": host.decode("latin-1")} if host else {}
    return _encoded(request, meta, headers, [])


def for_recovery(request: Request, context: Context) -> bytes:
    meta = {name: value for name, value in request.meta.items() if name not in _OF_ONE_REQUEST}
    headers = {
        name.decode("latin-1"): value.decode("latin-1") if name in _HARMLESS_HEADERS else None
        for name, value in (request._headers or {}).items()
    }
    headers.pop("idempotency-key", None)
    return _encoded(request, meta, headers, variables(context))


def variables(context: Context) -> list[str]:
    """An app around the server may set these, say to a tenant. A worker does not come through that app."""
    return [
        each.name
        for each, value in context.items()
        if each is not current_holder and type(value).__module__.partition(".")[0] not in _INSTRUMENTS
    ]


def _encoded(request: Request, meta: Json, headers: dict[str, str | None], variables: list[str]) -> bytes:
    params = {"name": request.params.get("name"), "arguments": request.params.get("arguments")}
    prefix = request.extensions.get(LinkPrefix)
    link_prefix = prefix.url if prefix else None
    return encode(KeptCall(params, meta, request.capabilities, request.caller, headers, variables, link_prefix))


async def load(operation: Operation) -> KeptCall:
    """With the caller that it has last passed to."""
    assert operation.record is not None
    first, *passed = operation.record.call
    call = msgspec.json.decode(await operation.require(Stored(first, None)), type=KeptCall)
    if passed:
        call.caller = msgspec.json.decode(await operation.require(Stored(passed[-1], None)), type=Caller)
    return call


def request_of(call: KeptCall, id: RequestId, send: Send, extensions: Extensions) -> Request:
    headers = _KeptHeaders(
        {name.encode("latin-1"): value and value.encode("latin-1") for name, value in call.headers.items()}
    )
    meta = call.meta | {"progressToken": id}
    if call.link_prefix is not None:
        extensions.add(LinkPrefix(call.link_prefix))
    return Request(
        "tools/call",
        deepcopy(call.params),
        id,
        meta,
        call.capabilities,
        REVISION,
        call.caller,
        headers,
        send=send,
        extensions=extensions,
    )
