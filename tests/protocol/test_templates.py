from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nonstick._protocol.templates import Template


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("a://{x}/b/{y}.txt", "a://1/b/2.txt", {"x": "1", "y": "2"}),
        ("a://{x}", "a://1/2", None),
        ("a://{x}", "a://", None),
        ("a://{x}", "a://%ff", None),
        ("a://{owner}/{+path}/v{n}", "a://me/x/v1/y/v2", {"owner": "me", "path": "x/v1/y", "n": "2"}),
        ("a://docs/{+path}", "a://docs/x/%2e%2e/secret", None),
        ("a://docs/{+path}", "a://docs//etc/passwd", None),
        ("file://{+path}", "file:///tmp/x", {"path": "/tmp/x"}),
        ("a://find{?q,n}", "a://find?n=1&other=2", {"n": "1"}),
    ],
)
def test_match(template, uri, values):
    assert Template(template).match(uri) == values


@pytest.mark.parametrize("template", ["a://{x}{y}", "a://{x}/{x}", "a://{+x}/{+y}", "a://{x", "a://{/x}"])
def test_what_cannot_be_matched_is_refused(template):
    with pytest.raises(ValueError, match=r"ambiguous|can be matched"):
        Template(template)


WORDS = st.text(st.characters(codec="utf-8", exclude_characters="\0/\\."), min_size=1)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(WORDS, WORDS)
def test_expansion_round_trips(x, y):
    assert Template("a://{x}/b/{y}").match(f"a://{quote(x)}/b/{quote(y)}") == {"x": x, "y": y}
