"""A server whose tools report the trace that they run in."""

from opentelemetry import baggage, trace

from nonstick import Server

server = Server("observed")


@server.tool
def where(secret: str = ""):
    with trace.get_tracer("app").start_as_current_span("query") as span:
        return [format(span.get_span_context().trace_id, "032x"), baggage.get_baggage("team")]


@server.tool
async def crash():
    raise KeyError


@server.resource("notes://{name}")
def note(name: str):
    return name
