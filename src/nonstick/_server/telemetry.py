"""Spans, metrics and the access log, by the MCP semantic conventions. None of them holds an argument or a token."""

import asyncio
import logging
import time

from .._protocol.envelope import encode
from .._protocol.errors import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, ProtocolError
from .._protocol.messages import Handler, Json, Middleware, Request
from .._protocol.request_extensions import SpanTags
from .._runtime.providers import providers

_CALLERS_FAULT = (PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS)
_TRACE_FIELDS = ("traceparent", "tracestate", "baggage")
_SECONDS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300]
_TARGETS = ("gen_ai.tool.name", "gen_ai.prompt.name")
_UNBOUNDED = ("nonstick.operation.id", "mcp.resource.uri")

access = logging.getLogger("nonstick.access")


def observers() -> list[Middleware]:
    """What is switched on as the server starts. With nothing on, a request pays nothing."""
    found: list[Middleware] = [_Instruments().observe] if providers() else []
    return [*found, _log] if access.level and access.isEnabledFor(logging.INFO) else found


async def _measure(request: Request, call: Handler, facts: dict[str, str]) -> Json:
    """Fill `facts` with what is known when the call ends. A name counts only once the server has recognised it."""
    facts |= {
        "mcp.method.name": request.method,
        "mcp.protocol.version": request.revision,
        "network.transport": "pipe" if request._headers is None else "tcp",
    }
    tags = request.extensions[SpanTags]
    try:
        result = await call(request)
        if result.get("isError"):
            facts["error.type"] = "tool_error"
        return result
    except ProtocolError as error:
        facts["rpc.response.status_code"] = str(error.code)
        if error.code == METHOD_NOT_FOUND:
            facts["mcp.method.name"] = "_OTHER"
        elif error.code not in _CALLERS_FAULT:
            facts["error.type"] = str(error.code)
        raise
    except asyncio.CancelledError:
        if request.method != "subscriptions/listen":
            facts["error.type"] = "cancelled"
        raise
    finally:
        facts |= tags
        if request.method == "tools/call":
            facts["gen_ai.operation.name"] = "execute_tool"


async def _log(request: Request, call: Handler) -> Json:
    facts: dict[str, str] = {}
    began = time.perf_counter()
    try:
        return await _measure(request, call, facts)
    finally:
        line = facts | {"caller": request.caller.subject, "ms": round((time.perf_counter() - began) * 1000, 2)}
        access.info("%s", encode(line).decode())


class _Instruments:
    def __init__(self) -> None:
        from opentelemetry import context, metrics, propagate, trace

        self._context, self._propagate, self._trace = context, propagate, trace
        self._tracer = trace.get_tracer("nonstick")
        self._duration = metrics.get_meter("nonstick").create_histogram(
            "mcp.server.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )

    async def observe(self, request: Request, call: Handler) -> Json:
        trace = self._trace
        in_meta = isinstance(request.meta.get("traceparent"), str)
        found = {name: request.meta.get(name) or (None if in_meta else request.header(name)) for name in _TRACE_FIELDS}
        carrier = {name: value for name, value in found.items() if isinstance(value, str)}
        parent = self._propagate.extract(carrier, self._context.get_current())
        span = self._tracer.start_span(request.method[:100], parent, trace.SpanKind.SERVER)
        attached = self._context.attach(trace.set_span_in_context(span, parent))
        facts: dict[str, str] = {}
        began = time.perf_counter()
        try:
            return await _measure(request, call, facts)
        finally:
            self._duration.record(time.perf_counter() - began, {k: v for k, v in facts.items() if k not in _UNBOUNDED})
            span.update_name(" ".join([facts["mcp.method.name"], *(facts[k] for k in _TARGETS if k in facts)]))
            span.set_attributes(facts | {"jsonrpc.request.id": str(request.id)[:100]})
            if "error.type" in facts:
                span.set_status(trace.StatusCode.ERROR)
            span.end()
            self._context.detach(attached)
