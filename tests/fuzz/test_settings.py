"""What an author or an operator writes: store URLs, service files, variables, docstrings, routes and arguments."""

import base64
import os
import textwrap
from contextlib import suppress
from datetime import UTC
from unittest.mock import patch
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nonstick._cli import values as cli
from nonstick._cli.audit import _moment
from nonstick._cli.main import CommandError
from nonstick._gateway.config import lines
from nonstick._gateway.config.dialects import Dialect
from nonstick._gateway.config.document import ConfigError
from nonstick._gateway.config.env_file import read_env_file
from nonstick._gateway.config.loading import load
from nonstick._gateway.config.variables import Variables
from nonstick._inbound.routes import AuthorRoute, matching
from nonstick._operations.operator_rules import id_at
from nonstick._protocol.overlap import overlap
from nonstick._protocol.proxies import proxy_for
from nonstick._server.docstrings import split
from nonstick._server.signature import _PARAMETER_SECTION
from nonstick._store.postgres_url import Host, parse_url

from .inputs import altered, fuzz, made_of, values

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=8)
WORD = st.text("abcXYZ019_", min_size=1, max_size=6)
URL_PIECES = (*":@/?&=,[]%#+", "%00", "%ff", "::1", "db", "5432", "host=", "port=", "sslmode=", "ssl=true", "service=")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("settings")


def only(**variables):
    return patch.dict(os.environ, {name: str(value) for name, value in variables.items()}, clear=True)


@fuzz
@given(scheme=st.sampled_from(["postgresql", "postgresql+asyncpg"]), rest=made_of(*URL_PIECES))
@example(scheme="postgresql", rest="me%00options%00x@db")
def test_any_store_url_is_read_or_refused(folder, scheme, rest):
    with only(HOME=folder):
        try:
            url = parse_url(f"{scheme}://{rest}")
        except ValueError as error:
            assert "NONSTICK_STORE" in str(error)
            return
    assert url.hosts and all(0 < host.port < 2**16 for host in url.hosts)
    assert "\0" not in "".join([*url.parameters.values(), *url.settings, *url.settings.values()])


@fuzz
@given(user=TEXT, password=TEXT, database=TEXT, port=st.integers(1, 65535))
def test_an_escaped_store_url_gives_its_parts_back(user, password, database, port):
    with only():
        url = parse_url(f"postgresql://{quote(user, '')}:{quote(password, '')}@[::1]:{port}/{quote(database, '')}")
    assert url.parameters == {"user": user, "password": password, "dbname": database}
    assert url.hosts == [Host("::1", "", port)]


@fuzz
@given(text=made_of("[shop]", "[DEFAULT]", "\n", "\n", " ", "=", ":", "#", "host", "port", "dbname", "1", "\0"))
def test_any_service_file_is_read_or_refused(folder, text):
    (path := folder / "services").write_text(f"[shop]\n{text}", "utf-8")
    with only(PGSERVICEFILE=path), suppress(ValueError):
        assert "\n" not in "".join(parse_url("postgresql://?service=shop").parameters.values())


SERVICE_LINES = st.tuples(
    st.sampled_from(["", " ", "\t"]),
    st.sampled_from(["[shop]", "[other]", "[DEFAULT]", "", "# user=x"])
    | st.builds("{}={}".format, st.sampled_from(["user", "dbname", "password"]), st.text("ab#;=:%[]", min_size=1)),
).map("".join)


@fuzz
@given(written=st.lists(SERVICE_LINES, max_size=8))
@example(written=["dbname=first", "dbname=second"])
@example(written=["dbname=first", "  user=indented"])
@example(written=["[DEFAULT]", "dbname=other"])
@example(written=["user=me", "[shop]", "dbname=later"])
def test_a_service_file_means_what_it_means_to_libpq(folder, written):
    pq = pytest.importorskip("psycopg.pq")
    (path := folder / "services").write_text("\n".join(["[shop]", *written, ""]))
    with only(PGSERVICEFILE=path, PGSERVICE="shop"):
        ours = parse_url("postgresql://").parameters
        theirs = {each.keyword.decode(): each.val and each.val.decode() for each in pq.Conninfo.get_defaults()}
    assert (ours.get("dbname"), ours.get("password")) == (theirs["dbname"], theirs["password"])
    assert ours.get("user", theirs["user"]) == theirs["user"]


@fuzz
@given(value=made_of(*"\"'#\\$ \t=", "${A}", " #", "a", "\x0b", "\x85", "\xa0").filter(lambda v: not {*v} & {*"\r\n"}))
def test_a_line_of_an_env_file_spoils_no_other(folder, value):
    (path := folder / ".env").write_text(f"A=1\nB={value}\nC='3'\n", "utf-8")
    found = read_env_file(path, "envFile")
    assert (found.pop("A"), found.pop("C"), list(found)) == ("1", "3", ["B"])
    if not value.lstrip().startswith(("'", '"')):
        assert found["B"] == value.partition(" #")[0].strip()


@fuzz
@given(value=made_of(*"\"'\\$ \t=", "${A}", "\\n").filter(lambda value: not {*value} & {*"\r\n#"}))
def test_a_quoted_value_of_an_env_file_is_literal(folder, value):
    for mark in "'\"":
        (path := folder / ".env").write_text(f"B={mark}{value}{mark}\n", "utf-8")
        assert read_env_file(path, "envFile") == {"B": value}


@fuzz
@given(
    dialect=st.sampled_from(Dialect),
    text=made_of(*"${}", "${", "$$", ":-", "{env:", "env:", "input:", "user:", "SET", "UNSET", "\0"),
    name=made_of("~", "a", "\0", "é" * 200, most=3).filter(lambda name: "/" not in name),
)
@example(dialect=Dialect.OPENCODE, text="", name="\0")
@example(dialect=Dialect.OPENCODE, text="", name="~\0")
def test_any_variable_is_filled_in_or_refused(folder, dialect, text, name):
    variables = Variables(folder / "config.json", dialect)
    with only(HOME=folder, SET="${UNSET}"):
        for each in (text, f"{{file:{name}}}"):
            with suppress(ConfigError):
                assert isinstance(variables.expand_for_users({"A": each}, "env")["A"], str)
        assert variables.expand("a ${SET} $${SET}", "key") == "a ${UNSET} ${SET}", "a value is not expanded again"


DIALECTS = [
    {"context_servers": {"a": {"command": {"path": "a", "args": ["b"], "env": {"A": "b"}}, "settings": {}}}},
    {"model": "m", "mcp_servers": {"a": {"command": "a", "env_vars": ["A"], "startup_timeout_sec": 5, "scopes": []}}},
    {"mcp_servers": {"a": {"url": "http://127.0.0.1:1", "env_http_headers": {"A": "A"}, "bearer_token_env_var": "A"}}},
    {"mcp": {"a": {"type": "local", "command": ["a", "{env:A}"], "environment": {"A": "b"}, "timeout": 5000}}},
    {"$schema": "gemini-cli", "mcpServers": {"a": {"httpUrl": "http://127.0.0.1:1", "includeTools": ["a(b)"]}}},
    {"servers": {"a": {"type": "stdio", "command": "a b", "args": ["${input:a}"]}}, "inputs": [{"id": "a"}]},
]
DIALECT_WORDS = ["type", "timeout", "command", "url", "env", "headers", "enabled", "remote", "oauth", "mcp", "=", "\0"]


@fuzz
@given(data=st.data(), config=st.sampled_from(DIALECTS))
def test_any_value_in_another_programs_config(folder, data, config):
    words = st.sampled_from(DIALECT_WORDS)
    with only(HOME=folder, A="a"):
        (path := folder / "config.json").write_bytes(msgspec.json.encode(config))
        assert list(load(path).upstreams) == ["a"]
        path.write_bytes(msgspec.json.encode(data.draw(altered(config, words | values(DIALECT_WORDS), words))))
        with suppress(ConfigError):
            load(path)


@fuzz
@given(text=made_of(*'{}[],:"\\\n=.', '"a"', '"a":', "a", most=20), key=made_of(*".[]a"))
def test_the_line_of_a_key_is_in_the_file(text, key):
    for places in (lines.json_places(text), lines.toml_places(text)):
        assert lines.nearest(list(places), key) in (None, *range(1, text.count("\n") + 2))


DOCSTRING_LINES = st.tuples(
    st.sampled_from(["", "", "  ", "    ", "\t"]),
    st.sampled_from(["Args:", "Parameters", "----------", "Returns:", "Returns", "```", "", "a", "b : int", "a: Text."])
    | made_of(":param ", ":type ", ":returns", ":", " ", "a", "b", "(", ")", "*", "`", "- ", ", ", "{", "?", most=6),
).map("".join)


@fuzz
@given(written=st.lists(DOCSTRING_LINES, max_size=10))
def test_any_docstring_only_loses_lines(written):
    docstring = "\n".join(written)
    text, described = split(docstring, {"a", "b"}, _PARAMETER_SECTION)
    remaining = iter(docstring.splitlines())
    assert all(line in remaining for line in text.splitlines())
    assert described.keys() <= {"a", "b"} and all(described.values())
    assert described or text == docstring


@fuzz
@given(entries=st.dictionaries(st.sampled_from("abc"), st.lists(WORD, min_size=1).map(" ".join), min_size=1))
def test_each_style_of_docstring_gives_its_entries_back(entries):
    google = "Args:\n" + textwrap.indent("\n".join(f"{name} (int): {text}" for name, text in entries.items()), "    ")
    numpy = "Parameters\n----------\n" + "\n".join(f"{name} : int\n    {text}" for name, text in entries.items())
    sphinx = "\n".join(f":param {name}: {text}" for name, text in entries.items())
    for section in (google, numpy, sphinx):
        assert split(f"Summary.\n\n{section}", entries, _PARAMETER_SECTION) == ("Summary.", entries)


ROUTES = st.lists(st.sampled_from(["/a", "/b", "/", "/{x}", "/{y:int}", "/{z:path}", "/{u:uuid}", ".c"]), unique=True)
PATHS = made_of("/", "/a", "/b", "/1", ".c", "\n", "9" * 5000, most=4)


def route(path):
    return AuthorRoute(path, lambda request: None, "GET", None, guarded=False, scopes=frozenset())


@fuzz
@given(pattern=made_of(*"/{}:(.*\\", "{x}", "{x:int}", "{y:float}", "{y:no}", "{é}"), path=PATHS)
def test_any_route_is_refused_or_can_be_matched(pattern, path):
    try:
        declared = route(f"/{pattern}")
    except ValueError:
        return
    assert all(match.parameters.keys() == declared.param_convertors.keys() for match in matching([declared], path))


@fuzz
@given(first=ROUTES, second=ROUTES, path=PATHS)
def test_routes_that_fit_one_path_are_seen_to_overlap(first, second, path):
    one, other = (route("/r" + "".join(each)) for each in (first, second))
    assert overlap(one.path, other.path) == overlap(other.path, one.path)
    matches = [each.path_regex.fullmatch(f"/r{path}") for each in (one, other)]
    if all(match and all(match.groupdict().values()) for match in matches):
        assert overlap(one.path, other.path)


@fuzz
@given(
    setting=made_of("http://", "socks5://", *":@/[]#%", "proxy", "3128", "99999").filter(lambda text: "\0" not in text),
    exempt=made_of(*",.*/:[] ", "10.0.0.0", "8", "::", "example.test").filter(lambda text: "\0" not in text),
    url=st.sampled_from(["https://example.test", "https://10.0.0.1:8", "https://[fd00::1]/"]),
)
def test_any_proxy_variable_is_read_or_refused(setting, exempt, url):
    with only(https_proxy=setting, no_proxy=exempt):
        try:
            assert "@" not in (proxy_for(url).url or "")
        except ValueError as error:
            assert str(error).startswith("HTTPS_PROXY does not name")


@fuzz
@given(user=WORD, password=TEXT)
def test_a_proxys_password_is_only_in_its_header(user, password):
    with only(https_proxy=f"http://{user}:{quote(password, '@/#:')}@proxy.test:3128"):
        proxy = proxy_for("https://example.test")
    basic = base64.b64encode(f"{user}:{password}".encode()).decode()
    assert (proxy.url, proxy.connect_headers) == (
        "http://proxy.test:3128",
        (("Proxy-Authorization", f"Basic {basic}"),),
    )


SCHEMA = {
    "properties": {"a": {"anyOf": [{"$ref": "#/$defs/n"}, {"type": "array", "items": {"enum": [1, "b"]}}]}},
    "required": ["a"],
    "$defs": {"n": {"type": ["integer", "null"]}},
}
KEYWORDS = ["type", "$ref", "#", "#/$defs/n", "items", "enum", "const", "oneOf", "array", "boolean", "properties"]


@fuzz
@given(
    schema=altered(SCHEMA, values(KEYWORDS), st.sampled_from(KEYWORDS)).filter(lambda each: isinstance(each, dict)),
    words=st.lists(made_of(*'[]{}",=1', "null", "1e999", "9" * 5000, "[" * 5000, "\udc80", most=4), max_size=2),
)
def test_any_arguments_for_any_schema_become_json_or_are_refused(schema, words):
    with suppress(CommandError):
        assert msgspec.json.encode(cli.arguments_for(schema, cli.pairs([f"a={word}" for word in words])))


@fuzz
@given(value=values())
def test_an_argument_of_its_schemas_type_arrives_as_it_is(value):
    kinds = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
    schema = {"properties": {"a": {"type": kinds.get(type(value), "null")}}}
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    assert cli.arguments_for(schema, cli.pairs([f"a={text}"])) == {"a": value}


@fuzz
@given(
    text=made_of("0001-01-01", "9999-12-31", "T23:59", "+23:59", "-23:59", "Z", "9" * 12, "9" * 5000, *"1dh", most=3)
)
def test_any_time_bounds_the_audit_log_or_is_refused(text):
    with suppress(CommandError):
        assert len(id_at("since", _moment("--since", text))) == 14


@fuzz
@given(moments=st.lists(st.datetimes(timezones=st.just(UTC)), min_size=2, max_size=2))
def test_the_audit_logs_bounds_are_in_the_order_of_their_times(moments):
    earlier, later = (id_at("since", _moment("--since", each.isoformat())) for each in sorted(moments))
    assert earlier <= later
