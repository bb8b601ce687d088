"""Retries connect in a trace."""

import subprocess
import sys

import pytest

from tests.harness.processes import PATIENCE

pytestmark = pytest.mark.processes

# A tracer provider can be set only once in a process.
PROGRAM = """
import asyncio
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from nonstick import Client, Context, Server

provider, spans = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
server = Server("traced")

@server.tool(once="order", task=True)
async def buy(order: int, ctx: Context) -> bool:
    return await ctx.confirm("Pay?")

async def main():
    async with Client(server, on_question=lambda question: True) as client:
        for order in (1, 1, 2):
            await client.call("buy", {"order": order})

asyncio.run(main())
for span in spans.get_finished_spans():
    if span.kind is trace.SpanKind.SERVER and span.name == "tools/call buy":
        print(span.attributes["nonstick.operation.id"])
"""


def test_every_round_and_repeat_carries_the_operations_id(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    ids = done.stdout.split()
    # The call that makes the task, its two rounds, and for the first order a repeat.
    assert ids == [ids[0]] * 4 + [ids[-1]] * 3 and ids[0] != ids[-1]
