import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nonstick._protocol.sse import EventTooLarge, Parser

LINES = [
    "\ufeffdata: é",
    ": comment",
    "data:two",
    "id: 7",
    "",
    "event: endpoint",
    "retry: 250",
    "data:  x",
    "",
    "data:",
    "",
]


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["\n", "\r", "\r\n"]), st.sets(st.integers(0, 130)))
def test_events_do_not_depend_on_line_endings_or_chunks(ending, cuts):
    stream = "".join(line + ending for line in [*LINES, "id: 8", "data: unfinished"]).encode()
    bounds = sorted({0, 200, *cuts})
    parser = Parser(100)
    found = [event for start, end in zip(bounds, bounds[1:], strict=False) for event in parser.feed(stream[start:end])]  # noqa: RUF007
    assert found == [("message", "é\ntwo".encode()), ("endpoint", b" x")]
    assert (parser.last_id, parser.retry) == ("7", 0.25)


@pytest.mark.parametrize("chunk", [b"x" * 10, b"data: 1234\n"])
def test_an_event_is_bounded_but_a_stream_is_not(chunk):
    parser = Parser(100)
    assert len(parser.feed(b": keep-alive\ndata: 1\n\n" * 100)) == 100
    with pytest.raises(EventTooLarge):
        parser.feed(chunk * 30)
