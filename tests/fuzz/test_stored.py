"""What replicas leave for each other: events, relayed requests, audit names, and the rows of an earlier format."""

import json
import math
import sqlite3
from contextlib import closing, suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nonstick._audit.records import NAME_BYTES, storable
from nonstick._cluster.relay import _RelayedRequest
from nonstick._operations import events
from nonstick._operations.events import Fingerprint
from nonstick._protocol.messages import REVISION, Caller, Request
from nonstick._store.base import StoreError
from nonstick._store.rows import HistoryEntry
from nonstick._store.upgrade.rows import typed_value
from tests.harness.stores import closing_store
from tests.store.released.archive import FOLDER

from .inputs import altered, fuzz, values

OBJECTS = st.dictionaries(st.text(max_size=4), values(), max_size=3)
FACTS = {str: st.text(), int: st.integers(0, 2**53), float: st.floats(0, 1e12), bool: st.booleans()}
FACTS[Fingerprint] = st.builds(lambda text: Fingerprint(arguments=text, site=text), st.text())


@fuzz
@given(kind=st.sampled_from(list(events.TYPES)), value=st.none() | values().map(msgspec.json.encode), data=st.data())
def test_an_event_is_read_as_it_was_written(kind, value, data):
    fields = [each for each in msgspec.structs.fields(kind) if each.type in FACTS or each.required]
    facts = {each.name: data.draw(FACTS.get(each.type, st.from_type(each.type))) for each in fields}
    event = kind(**facts, value=value)
    assert events.event_of(HistoryEntry("id", 0, 0, events.TYPES[kind], events.facts_of(event), value)) == event


@fuzz
@given(params=OBJECTS, meta=OBJECTS, id=st.text() | st.integers(-(2**63), 2**63 - 1), subject=st.text(min_size=1))
def test_a_relayed_request_arrives_as_it_was_sent(params, meta, id, subject):
    sent = Request("tools/call", params, id, meta, {}, REVISION, Caller(subject, issuer="https://id.example.test"))
    arrived = msgspec.json.decode(msgspec.json.encode(_RelayedRequest.of(sent)), type=_RelayedRequest).restore(None)
    assert (arrived.params, arrived.meta, arrived.id, arrived.caller) == (params, meta, id, sent.caller)


@fuzz
@given(name=st.text(st.sampled_from("a\0é\ud800😀")), times=st.sampled_from([1, 100]))
def test_any_name_fits_the_audit_log_and_finds_itself_there(name, times):
    kept = storable(name * times)
    assert len(kept.encode()) <= NAME_BYTES and "\0" not in kept and storable(kept) == kept


@fuzz
@given(value=values(["NaN", "Infinity"]), odd=st.sampled_from([[], [math.nan], [-math.inf]]))
def test_an_upgraded_value_is_json_and_loses_nothing(value, odd):
    text = json.dumps([value, *odd])
    assert msgspec.json.decode(typed_value(text.encode())) == ({"nonstick/text": text} if odd else [value])


@pytest.fixture(scope="module")
def released():
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript((FOLDER / "0.1.0" / "sqlite.sql").read_text())
        yield db


@fuzz
@given(data=st.data())
async def test_a_spoiled_row_of_format_1_is_upgraded_or_stops_the_upgrade_with_nothing_lost(released, tmp_path, data):
    rows = "SELECT key, value FROM nonstick_rows WHERE CAST(value AS TEXT) LIKE '{%' ORDER BY key"
    key, value = data.draw(st.sampled_from(released.execute(rows).fetchall()))
    words = st.sampled_from(["row", "page", "task", "result", "status", "begun", "value", "error", "working", "\0"])
    spoiled = json.dumps(data.draw(altered(json.loads(value), words | values(), words))).encode()
    for file in tmp_path.iterdir():
        file.unlink()
    with closing(sqlite3.connect(path := tmp_path / "store.db", isolation_level=None)) as db:
        released.backup(db)
        db.execute("UPDATE nonstick_rows SET value = ? WHERE key = ?", (spoiled, key))
        before = db.execute(rows).fetchall()
    async with closing_store(f"sqlite:///{path}") as store:
        with suppress(StoreError):
            assert await store.get("absent") is None
            return
    with closing(sqlite3.connect(path)) as db:
        assert db.execute(rows).fetchall() == before
