"""Receives spans by OTLP over HTTP. Of each span it keeps the trace id, the parent's id and the name."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from ..._outbound.listing import objects
from ..._protocol.envelope import decode
from ..._protocol.errors import ProtocolError
from .loopback import listening

_BODY_BYTES = 2**24
_MAX_SPANS = 100_000
# Protobuf's wire types.
_FIXED_WIDTHS = {1: 8, 5: 4}
_LENGTH_DELIMITED = 2


class Span(NamedTuple):
    """A received span: its trace id and parent span id in hex, and its name."""

    trace: str
    parent: str
    name: str


class SpanReceiver:
    """Collects the most recent spans that the replicas export."""

    def __init__(self) -> None:
        self.url = ""
        self.spans: list[Span] = []

    @property
    def env(self) -> dict[str, str]:
        """The standard variables that make any OpenTelemetry SDK export here, and soon."""
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.url,
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{self.url}/v1/traces",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_BSP_SCHEDULE_DELAY": "100",
        }

    async def accept(self, request: web.Request) -> web.Response:
        body = await request.read()
        is_json = request.content_type == "application/json"
        if request.path.endswith("/traces"):
            try:
                self.spans += _from_json(body) if is_json else _from_protobuf(body)
            except (ValueError, IndexError, ProtocolError):
                return web.Response(status=400)
            del self.spans[:-_MAX_SPANS]
        return web.json_response({}) if is_json else web.Response(content_type="application/x-protobuf")


@asynccontextmanager
async def receiving(port: int) -> AsyncIterator[SpanReceiver]:
    receiver = SpanReceiver()
    async with listening(receiver.accept, port, _BODY_BYTES) as receiver.url:
        yield receiver


def _from_json(body: bytes) -> list[Span]:
    export = decode(body)
    return [
        Span(str(span.get("traceId")).lower(), str(span.get("parentSpanId")).lower(), str(span.get("name")))
        for resource in objects(export if type(export) is dict else {}, "resourceSpans")
        for scope in objects(resource, "scopeSpans")
        for span in objects(scope, "spans")
    ]


def _from_protobuf(body: bytes) -> list[Span]:
    """The numbers are those of opentelemetry/proto/trace/v1/trace.proto."""
    spans = [
        dict(_fields(span)) for resource in _all(body, 1) for scope in _all(resource, 2) for span in _all(scope, 2)
    ]
    return [Span(s.get(1, b"").hex(), s.get(4, b"").hex(), s.get(5, b"").decode(errors="replace")) for s in spans]


def _all(message: bytes, wanted: int) -> list[bytes]:
    return [value for number, value in _fields(message) if number == wanted]


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The length-delimited fields of a message."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        wire_type = tag & 7
        if wire_type in _FIXED_WIDTHS:
            at += _FIXED_WIDTHS[wire_type]
            continue
        size, at = _varint(message, at)
        if wire_type == _LENGTH_DELIMITED:
            yield tag >> 3, message[at : at + size]
            at += size


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (message[at + index] & 0x7F) << 7 * index
        if message[at + index] < 0x80:
            return value, at + index + 1
    raise ValueError("not a varint")
