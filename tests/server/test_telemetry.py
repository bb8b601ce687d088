import asyncio
import json
import signal
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.harness.old_wire import initialized
from tests.harness.processes import serve
from tests.harness.wire import Wire

pytestmark = pytest.mark.processes

APP = Path(__file__).with_name("observed.py")
IN_META, IN_HEADER, PARENT = "a" * 32, "b" * 32, "c" * 16


def attributes(holder):
    return {each.key: each.value.string_value for each in holder.attributes}


async def test_spans_metrics_and_the_access_log():
    bodies = {"/v1/traces": b"", "/v1/metrics": b""}

    async def collect(request):
        bodies[request.path] += await request.read()  # joined protobuf messages parse as one
        return web.Response()

    async with RawTestServer(collect, host="127.0.0.1") as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.port}"}
        with serve(APP, "--access-log", env=env, fresh=True) as process:
            wire, header = Wire(process.url), {"traceparent": f"00-{IN_HEADER}-{PARENT}-01"}
            meta = {"traceparent": f"00-{IN_META}-{PARENT}-01", "baggage": "team=blue"}
            both = await wire.call("where", {"secret": "hunter2"}, meta=meta, headers=header)
            assert both.result["structuredContent"] == [IN_META, "blue"]
            assert (await wire.call("where", headers=header)).result["structuredContent"] == [IN_HEADER, None]
            await wire.request("resources/read", uri="notes://hunter2")
            await wire.call("hunter2")
            await wire.request("hunter2")
            await (await initialized(process.url, "2025-06-18")).call("crash")
            process.signal(signal.SIGTERM)
            assert await asyncio.to_thread(process.popen.wait, 30) == 0
            log = process.log()

    batches = ExportTraceServiceRequest.FromString(bodies["/v1/traces"]).resource_spans
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    joined = {span.name: span for span in spans if span.trace_id.hex() == IN_META}
    assert joined["tools/call where"].parent_span_id.hex() == PARENT
    assert joined["query"].parent_span_id == joined["tools/call where"].span_id
    assert attributes(joined["tools/call where"]).items() >= {
        ("mcp.method.name", "tools/call"),
        ("mcp.protocol.version", "2026-07-28"),
        ("gen_ai.tool.name", "where"),
        ("gen_ai.operation.name", "execute_tool"),
    }
    (crashed,) = [span for span in spans if span.name == "tools/call crash"]
    assert (attributes(crashed)["error.type"], crashed.status.code) == ("KeyError", crashed.status.STATUS_CODE_ERROR)

    batches = ExportMetricsServiceRequest.FromString(bodies["/v1/metrics"]).resource_metrics
    metrics = {metric.name: metric for batch in batches for scope in batch.scope_metrics for metric in scope.metrics}
    points = metrics["mcp.server.operation.duration"].histogram.data_points
    assert {attributes(point)["mcp.protocol.version"] for point in points} == {"2026-07-28", "2025-06-18"}

    lines = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert (lines[-1]["gen_ai.tool.name"], lines[-1]["mcp.protocol.version"]) == ("crash", "2025-06-18")
    assert b"hunter2" not in b"".join(bodies.values()) + log.encode()
