"""A gateway's config, however it is spoiled, loads or is refused with a `ConfigError`."""

import json
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nonstick._gateway.config import schema
from nonstick._gateway.config.document import ConfigError, read_document
from nonstick._gateway.config.loading import load

from .inputs import altered, damaged, fuzz, values

CONFIG = {
    "mcpServers": {
        "files": {"command": "serve-files", "args": ["${DOCS:-docs}"], "env": {"A": 1}, "cwd": "~", "envFile": ".env"},
        "notes": {
            "url": "http://127.0.0.1:1/mcp",
            "once": {"charge": ["order"]},
            "toolScopes": {"delete_*": ["admin"]},
            "route": {"param": "Region", "urls": {"eu": "http://127.0.0.1:2/mcp"}},
        },
    },
    "auth": {"tokens": {"secret": {"subject": "alice", "scopes": ["admin"]}}},
    "rateLimits": [{"calls": 5, "per": ["tool"]}],
    "limits": {"bodyBytes": 1000, "wait": 1.5},
}
TOML = b'readOnly = true\n[limits]\nwait = 1\n[mcpServers.files]\ncommand = "serve-files"\nenv = { A = 1 }\n'
KEYS = [name for kind in schema.Section.__subclasses__() for name in kind.__struct_encode_fields__]
WORDS = [*KEYS, "servers", "mcp", "disabled", "${", "${X}", "${:-}", "${input:}", "~nobody", "\0", "'", " ", "nan"]
PIECES = [b'"', b"\\", b"\\ud800", b"//", b"/*", b",", b"\r", b"\0", b"9" * 5000, b"1e999", b"[" * 2000, b"1979-05-27"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("config")).joinpath(".env").write_text("B=2")
    return folder


def attempt(path, data):
    path.write_bytes(data)
    with suppress(ConfigError):
        config = load(path)
        assert config.upstreams and all(bool(each.command) != bool(each.url) for each in config.upstreams.values())


def test_the_unspoiled_configs_load(folder):
    for name, data in (("config.json", json.dumps(CONFIG).encode()), ("config.toml", TOML)):
        (folder / name).write_bytes(data)
        assert "files" in load(folder / name).upstreams


@fuzz
@given(document=altered(CONFIG, st.sampled_from(WORDS) | values(WORDS), st.sampled_from(WORDS)))
def test_any_value_in_any_place(folder, document):
    attempt(folder / "config.json", json.dumps(document).encode())


@fuzz
@given(data=damaged(st.just(json.dumps(CONFIG, indent=1).encode()), PIECES))
@example(data=b"9" * 5000)
@example(data=rb'{"mcpServers": {"files": {"command": "${\ud800}"}}}')
def test_damaged_json(folder, data):
    attempt(folder / "config.json", data)


@fuzz
@given(data=damaged(st.just(TOML), PIECES))
@example(data=b"a = " + b"9" * 5000)
def test_damaged_toml(folder, data):
    attempt(folder / "config.toml", data)


@fuzz
@given(
    document=st.dictionaries(st.text(), values(["//", "/*", "*/", '"', "\\", ",]", ",}"]), min_size=1, max_size=3),
    remark=st.sampled_from(["", ' // a "b', " /* a\n'b */", " /**/ //"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_comments_commas_and_encodings_change_nothing(folder, document, remark, newline, encoding):
    text = json.dumps(document, indent=1, ensure_ascii=False).removesuffix("\n}") + ",\n}"
    (folder / "config.json").write_bytes(text.replace("\n", remark + newline).encode(encoding))
    assert read_document(folder / "config.json") == document
