"""Sending spans and metrics to the collector that the standard `OTEL_EXPORTER_OTLP_*` variables name."""

import os

from .main import CommandError


def export(service: str) -> None:
    """Set up the OTLP exporters, with `service` as the default name. Providers that the app has set are kept."""
    try:
        from opentelemetry import metrics, trace
        from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise CommandError("An OTLP endpoint is set, but its exporter is missing. Install nonstick[otel].") from None

    resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME") or service})
    if _wanted("TRACES") and not isinstance(trace.get_tracer_provider(), TracerProvider):
        provider = TracerProvider(resource=resource)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
    if _wanted("METRICS") and not isinstance(metrics.get_meter_provider(), MeterProvider):
        metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())], resource))


def _wanted(kind: str) -> bool:
    named = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}_ENDPOINT")
    return bool(named) and os.environ.get(f"OTEL_{kind}_EXPORTER") != "none"
