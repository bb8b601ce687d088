"""What the two peers share: the payment provider of examples/shop.py, their tokens, and a span exporter."""

import os
import sqlite3
import time
from contextlib import closing

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

PATH = os.environ.get("SHOP_LEDGER", "shop-ledger.db")
USERS = {"dev-token": "alice", "other-token": "bob"}
STATE_KEY = os.environ.get("SHOP_STATE_KEY", "an example key that all the replicas share")
STATE_TTL = float(os.environ.get("SHOP_STATE_TTL", 900))
BASKET_TTL = float(os.environ.get("SHOP_BASKET_TTL", 3600))


def sql(statement: str, *values: object) -> list[tuple]:
    with closing(sqlite3.connect(PATH, timeout=30, isolation_level=None)) as database:
        return database.execute(statement, values).fetchall()


def charge_card(cents: int) -> str:
    [(row,)] = sql("INSERT INTO charges (cents) VALUES (?) RETURNING id", cents)
    time.sleep(float(os.environ.get("SHOP_CHARGE_SECONDS", 0)))
    return f"receipt-{row}"


sql("CREATE TABLE IF NOT EXISTS charges (id INTEGER PRIMARY KEY, cents INTEGER NOT NULL)")

if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
