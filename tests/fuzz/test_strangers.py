"""What anybody can send: OAuth parameters and registrations, event ids, targets, cookies, cursors and media."""

import base64
import json
from contextlib import suppress
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import httptools
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from multidict import CIMultiDict

from nonstick._inbound import old_resumption
from nonstick._inbound.target import BadTarget, split_target
from nonstick._outbound.cookies import SessionCookies
from nonstick._protocol.errors import ProtocolError
from nonstick._protocol.paging import page_after, read_cursor
from nonstick._protocol.unreadable import request_id
from nonstick._protocol.urls import without_secrets
from nonstick._server import mime_types
from nonstick._signin import clients, parameters, redirects
from nonstick._signin.errors import OAuthRefusal

from .inputs import altered, damaged, fuzz, made_of, values

URIS = st.tuples(
    st.sampled_from(["https://", "http://", "http://localhost", "http://127.0.0.1", "app:/", "javascript:/", ""]),
    made_of(*":/?#@[]\\%.*\n\t", "a.test", "localhost", "[::1]", "80", "99999", most=6),
).map("".join)
DOCUMENT = "https://app.example.test/client.json"
METADATA = {
    "client_id": DOCUMENT,
    "client_name": "App",
    "redirect_uris": ["https://app.example.test/back"],
    "token_endpoint_auth_method": "none",
    "grant_types": ["authorization_code"],
}
WORDS = [*METADATA, "client_secret_post", "private_key_jwt", "jwks", "\u202e", "a\nb"]
SPOILED = altered(METADATA, values(WORDS) | URIS, st.sampled_from(WORDS))
JSON_PIECES = [b"[" * 5000, b"," + b"[" * 5000, b'"\\ud800"', b"\xff", b"9" * 5000, b"1e999", b"null", b","]


@fuzz
@given(data=damaged(st.just(b"a=1&resource=b&c=%C3%A9"), [b"&", b"=", b"%ff", b"&a=2", b"&resource=c", b"&" * 99]))
def test_any_parameters_are_read_or_refused(data):
    with suppress(OAuthRefusal):
        assert all(value.encode() for value in parameters.parse(data).values())


@fuzz
@given(fields=st.dictionaries(st.text(), st.text(min_size=1), max_size=5), uri=st.sampled_from(["a:/b", "a:/b?"]))
def test_parameters_come_back_as_they_were_sent(fields, uri):
    assert parameters.parse(urlencode(fields).encode()) == fields
    assert dict(parse_qsl(urlsplit(redirects.with_query(uri, fields)).query)) == fields


@fuzz
@given(uri=URIS, other=URIS)
def test_a_code_goes_only_where_the_user_is_told(uri, other):
    if not redirects.is_acceptable(uri):
        assert not redirects.matches(uri, uri)
        return
    parts = urlsplit(uri)
    assert parts.scheme != "javascript" and not set(uri) & set("#\\*\n\t")
    assert parts.scheme != "http" or parts.hostname in ("localhost", "127.0.0.1", "::1")
    if parts.scheme in ("http", "https"):
        assert parts.hostname and "@" not in redirects.destination(uri)
    if redirects.matches(other, uri):
        assert urlsplit(other)._replace(netloc="") == parts._replace(netloc="")
        assert other == uri or urlsplit(other).hostname == parts.hostname


@fuzz
@given(
    body=SPOILED.map(lambda each: json.dumps(each).encode())
    | damaged(st.just(json.dumps(METADATA).encode()), JSON_PIECES)
)
def test_a_registration_is_refused_or_its_id_gives_it_back(body):
    try:
        answer = clients.register(body)
    except OAuthRefusal:
        return
    client = clients.registered_client(answer["client_id"])
    assert client.redirect_uris == answer["redirect_uris"]
    assert client.name.split() == answer.get("client_name", "").split() and client.name.isprintable()


@fuzz
@given(data=damaged(st.just(b'["salt","App",["https://app.example.test/back"],null]'), [*JSON_PIECES, b"http:"]))
def test_a_forged_client_id_is_no_better_than_a_registered_one(data):
    with suppress(OAuthRefusal):
        client = clients.registered_client("nsc_" + base64.urlsafe_b64encode(data).decode())
        assert all(map(redirects.is_acceptable, client.redirect_uris)) and client.name.isprintable()


@fuzz
@given(document=SPOILED.filter(lambda each: isinstance(each, dict)), caching=made_of("max-age=", "9" * 30, "1", "-"))
def test_any_metadata_document_describes_its_own_url_or_is_refused(document, caching):
    assert 0 <= clients._fresh_seconds(caching) <= 3600
    with suppress(OAuthRefusal):
        client = clients._described_client(DOCUMENT, document)
        assert client.publisher == "app.example.test" and client.name.isprintable() and not client.proof.secret_digest


@fuzz
@given(data=damaged(st.just(b'["id",true,false,false]'), JSON_PIECES), encoded=st.booleans())
@example(data=b"[1,true,false,false," + b"[" * 20_000, encoded=True)
def test_any_event_id_is_answered_or_passed_over(data, encoded):
    with suppress(ProtocolError):
        event = old_resumption.last_event(base64.urlsafe_b64encode(data) if encoded else data)
        assert event is None or event.count(b"\n\n") == 1


@fuzz
@given(id=st.text(max_size=20) | st.integers(-(2**63), 2**63 - 1), tool=st.booleans())
def test_an_event_id_leads_to_one_reply_for_its_request(id, tool):
    line = old_resumption._id_field(old_resumption._Cursor(id, tool, repeat_is_safe=False, ended=False))
    next_id, data = old_resumption.last_event(line[4:-1]).split(b"\n", 1)
    assert json.loads(data.partition(b"data:")[2])["id"] == id
    with pytest.raises(ProtocolError, match="has ended"):
        old_resumption.last_event(next_id[4:])


@fuzz
@given(target=made_of("/", "*", "http://", *"?#@:[]%", "a", "%ff", "%2F", most=8))
def test_any_target_gives_a_path_or_a_400(target):
    with suppress(BadTarget, httptools.HttpParserError):
        host, path, _ = split_target(target.encode())
        assert path.startswith(("/", "*")) and b"@" not in (host or b"")


@fuzz
@given(path=st.text(), host=st.sampled_from([None, b"a.test", b"[::1]:80"]))
def test_an_escaped_path_comes_back(path, host):
    target = (b"http://" + host if host else b"") + f"/{quote(path)}?a=b".encode()
    assert split_target(target) == (host, f"/{path}", b"a=b")


@fuzz
@given(written=st.lists(made_of(*'=; ,"\r\n\0é', "a", "Max-Age=0"), max_size=3))
def test_an_upstreams_cookies_make_one_sound_header(written):
    cookies, headers = SessionCookies(), CIMultiDict()
    cookies.begin()
    cookies.learn(CIMultiDict(("Set-Cookie", line) for line in written))
    cookies.add_to(headers)
    sent = headers.get("Cookie", "")
    assert sent.isascii() and sent.isprintable() and sent.count(";") < max(len(written), 1)


@fuzz
@given(keys=st.sets(st.text(min_size=1)), size=st.integers(1, 3), cursor=values(["YWZ0ZXIg", "YWZ0ZXIg_w=="]))
def test_pages_give_each_item_once_and_any_cursor_is_read_or_refused(keys, size, cursor):
    seen, more = [], {"nextCursor": None}
    while more:
        page, more = page_after(read_cursor(more["nextCursor"]), sorted(keys), str, size)
        seen += page
    assert seen == sorted(keys)
    with suppress(ProtocolError):
        assert isinstance(read_cursor(cursor), str)


@fuzz
@given(data=damaged(st.just(b'{"jsonrpc":"2.0","method":"a","params":{"b":1},"id":7}'), JSON_PIECES))
def test_the_id_of_a_damaged_request_is_an_id_or_unknown(data):
    assert type(request_id(data)) in (int, str, type(None))


@fuzz
@given(before=st.text(), user=made_of(*":@!%'").filter(lambda text: not any(c.isspace() or c == "/" for c in text)))
def test_no_text_keeps_the_password_or_query_of_a_url(before, user):
    assert "SECRET" not in without_secrets(f"{before} https://{user}SECRET@a.test/b?key=SECRET")


@fuzz
@given(
    kind=st.sampled_from(["image", "audio"]),
    format=st.none() | made_of("image/", "audio/", "png", "svg", ".mp3", "\n", ";", most=3),
    data=damaged(st.sampled_from([b"\x89PNG\r\n\x1a\n", b"<?xml?><svg ", b"RIFF1234WAVE", b"ID3"])),
)
def test_any_media_gets_a_type_of_its_kind_or_is_refused(kind, format, data):
    with suppress(ValueError):
        found = mime_types.confirmed(kind, None if format is None else mime_types.of_format(kind, format), data)
        assert found.startswith(f"{kind}/") and found.isprintable()
