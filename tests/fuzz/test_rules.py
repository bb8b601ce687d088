"""The parsers that have no I/O. Each gives a right value or its own refusal, and nothing else."""

import base64
import json
import re
from contextlib import suppress
from urllib.parse import quote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nonstick._protocol import envelope, eras
from nonstick._protocol.errors import ProtocolError
from nonstick._protocol.headers import MARK, Mirror, check_mirrors, check_route, find_mirrors
from nonstick._protocol.messages import OLD_REVISIONS
from nonstick._protocol.mirroring import mirrored
from nonstick._protocol.sse import EventTooLarge, Parser
from nonstick._protocol.templates import Template
from nonstick._values.sealing import Sealer

from .inputs import CUTS, chunks, damaged, fuzz, values

JSON_PIECES = [b'"', b"\\", b"\\ud800", b"{", b"[", b",", b"1e999", b"NaN", b"9" * 5000, b"\xef\xbb\xbf", b"[" * 2000]


@fuzz
@given(damaged(values().map(lambda value: json.dumps(value).encode()), JSON_PIECES))
def test_what_is_decoded_is_what_json_says_and_can_be_encoded(data):
    with suppress(ProtocolError):
        message = envelope.decode(data)
        assert message == json.loads(data.decode("utf-8-sig")) == json.loads(envelope.encode(message))


@fuzz
@given(st.lists(st.booleans(), min_size=120, max_size=136), st.text("[{"))
def test_nesting_is_refused_exactly_past_its_limit(levels, message):
    for is_list in levels:
        message = [message] if is_list else {"[": message}
    if len(levels) <= 128:
        assert envelope.decode(json.dumps(message).encode()) == message
    else:
        with pytest.raises(ProtocolError, match="nested"):
            envelope.decode(json.dumps(message).encode())


def containers(value):
    children = value.values() if isinstance(value, dict) else value
    return 1 + sum(map(containers, children)) if isinstance(value, dict | list) else 0


@fuzz
@given(st.lists(values(["[", "{{", '"[', "\\", '\\"{'])))
def test_breadth_is_refused_exactly_past_its_limit(message):
    data = json.dumps(message).encode()
    assert envelope.check_breadth(data, containers(message)) >= containers(message)
    with pytest.raises(ProtocolError, match="objects and arrays"):
        envelope.check_breadth(data, containers(message) - 1)


MIRRORS = [Mirror("Mcp-Param-Zone", ("zone",))]
TEXTS = st.text() | st.lists(st.sampled_from(["=?base64?", "?=", "=", " ", "\t", "QQ==", "é"])).map("".join)
MIRRORED = TEXTS | st.booleans() | st.integers(1 - 2**53, 2**53 - 1)


def as_received(params):
    headers = mirrored("tools/call", params, MIRRORS)
    assert all(value.isprintable() for value in headers.values())
    return {name.lower().encode(): value.encode("ascii").strip(b" \t") for name, value in headers.items()}


@fuzz
@given(TEXTS, MIRRORED, MIRRORED)
def test_headers_agree_with_their_own_body_and_no_other(name, zone, other):
    headers = as_received(params := {"name": name, "arguments": {"zone": zone}})
    check_route(headers, "tools/call", params, required=True)
    check_mirrors(headers, MIRRORS, {"zone": zone}, required=True)
    if type(other) is type(zone) and other != zone:
        with pytest.raises(ProtocolError):
            check_mirrors(headers, MIRRORS, {"zone": other}, required=True)


def says(text, value):
    return text == json.dumps(value).encode() if type(value) is bool else float(text) == value


@fuzz
@given(damaged(st.sampled_from([b"eu", b"=?base64?ZXU=?=", b"42", b"true"]), [b"=", b".0", b"e9", b"-"]), values())
def test_a_damaged_header_is_refused_unless_it_still_says_the_same(sent, value):
    for zone in (value, "eu", 42, True):
        with suppress(ProtocolError):
            check_mirrors({b"mcp-param-zone": sent}, MIRRORS, {"zone": zone}, required=True)
            text = base64.b64decode(sent[9:-2]) if re.fullmatch(rb"=\?base64\?.*\?=", sent) else sent
            assert text.decode() == zone if type(zone) is str else says(text, zone)


@fuzz
@given(st.dictionaries(st.text(max_size=2), values([MARK, "type", "string", "properties", "items", "Zone"])))
@example({"a": {MARK: "Zone", "type": "string"}})
def test_the_marks_of_any_schema_give_header_names_or_a_reason(properties):
    with suppress(ValueError):
        assert all(re.fullmatch(r"Mcp-Param-[!-9;-~]+", name) for name, _ in find_mirrors({"properties": properties}))


def events_by_the_standard(stream):
    """The HTML standard's steps, on a whole stream."""
    events, name, data = [], b"", []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(b"\xef\xbb\xbf"))[:-1]:
        field, _, value = line.partition(b":")
        if not line:
            events.append((name.decode(errors="replace") or "message", b"\n".join(data)))
            name, data = b"", []
        elif field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
    return [event for event in events if event[1]]


SSE_PIECES = [b"data:", b"data", b"event: ", b"id: ", b"retry: ", b"7", b":", b" ", b"\r", b"\n", b"\xef\xbb\xbf"]
STREAMS = st.lists(st.sampled_from([*SSE_PIECES, b"\ndata: x\n\n"]) | st.binary(max_size=3)).map(b"".join)


@fuzz
@given(STREAMS, st.lists(st.integers(1, 6)) | CUTS)
def test_events_follow_the_standard_however_they_are_cut(stream, cuts):
    whole, cut = Parser(10**6), Parser(10**6)
    found = [event for chunk in chunks(stream, cuts) for event in cut.feed(chunk)]
    assert found == whole.feed(stream) == events_by_the_standard(stream)
    assert (cut.last_id, cut.retry) == (whole.last_id, whole.retry)
    with suppress(EventTooLarge):
        assert all(len(event.data) <= 8 for event in Parser(8).feed(stream))


TEMPLATE_PIECES = ["{x}", "{y}", "{+path}", "{?q,n}", "/", "/", ".", "-", "v", "?", "{", "}", "%", "{+}", "{?}"]
URI_PIECES = ["a", "v", "/", ".", "..", "%2e", "%2F", "%5c", "\\", "%00", "%ff", "%", "?", "q=", "&", "#", "-", "\n"]


@fuzz
@given(st.lists(st.sampled_from(TEMPLATE_PIECES), max_size=6), st.data())
def test_no_match_of_any_template_climbs_out_of_a_folder(pieces, data):
    try:
        template = Template(text := "a://b/" + "".join(pieces))
    except ValueError as error:
        assert re.search("ambiguous|can be matched", str(error))
        return
    filling = st.lists(st.sampled_from(URI_PIECES), max_size=4).map("".join)
    found = template.match(re.sub(r"\{.*?\}", lambda _: data.draw(filling), text)) or {}
    assert set(found) <= set(template.variables)
    for value in (value for name, value in found.items() if name not in template.optional):
        assert value and not re.search(r"^[/\\]|\x00|(^|[/\\])\.\.([/\\]|\Z)", value)


SEGMENTS = st.text(st.characters(codec="utf-8", exclude_characters="\0/\\"), min_size=1).filter(lambda s: s != "..")


@fuzz
@given(SEGMENTS, st.lists(SEGMENTS, min_size=1).map("/".join), st.text())
def test_an_expanded_template_gives_its_values_back(x, path, q):
    uri = f"a://{quote(x)}/{quote(path)}/end?q={quote(q)}"
    assert Template("a://{x}/{+path}/end{?q}").match(uri) == {"x": x, "path": path, "q": q}


NAMES = ["elicitation", "sampling", "roots", "extensions", "form", "url", "io.modelcontextprotocol/tasks", "x" * 400]
DECLARED = st.dictionaries(st.sampled_from(NAMES), values(NAMES))


@fuzz
@given(st.sampled_from(OLD_REVISIONS), DECLARED)
def test_a_session_id_fits_a_header_and_declares_no_more_than_its_client(revision, declared):
    id = eras.session_id(revision, declared)
    assert re.fullmatch(r"[\w-]{1,512}", id, re.ASCII)
    session = eras.read_session(id)
    assert session.revision == revision
    assert set(session.capabilities) <= set(declared)
    assert ("roots" in session.capabilities) == isinstance(declared.get("roots"), dict)


SPELLED = st.tuples(st.sampled_from(OLD_REVISIONS), DECLARED, st.just("")).map(lambda v: json.dumps(v).encode())


@fuzz
@given(st.text() | (SPELLED | damaged(SPELLED, JSON_PIECES)).map(lambda raw: base64.urlsafe_b64encode(raw).decode()))
def test_any_session_id_is_an_old_client_without_tasks(id):
    revision, capabilities = eras.read_session(id)
    assert revision in OLD_REVISIONS
    assert "io.modelcontextprotocol/tasks" not in capabilities.get("extensions", {})


SEALER = Sealer(["new" * 11, "old" * 11])


@fuzz
@given(values(), st.text(), st.text(), st.data())
def test_sealed_state_opens_only_unchanged_and_where_it_is_bound(value, binding, other, data):
    token = SEALER.seal([value], binding, 600)
    assert SEALER.open(token, binding, list) == [value]
    assert other == binding or SEALER.open(token, other, list) is None
    start, length = data.draw(st.integers(0, 200)) % len(token), data.draw(st.integers(0, 200))
    changed = token[:start] + data.draw(st.text("AB=-_+/\n é", max_size=4)) + token[start + length :]
    assert changed == token or SEALER.open(changed, binding, list) is None
