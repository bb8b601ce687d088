"""Sixteen times the input takes about sixteen times the work. A parser that is quadratic would take 256 times."""

import time
import tracemalloc
from contextlib import suppress

import pytest

from nonstick._cli.main import CommandError
from nonstick._cli.values import arguments_for
from nonstick._console.differences import difference
from nonstick._gateway.config.dialects import Dialect
from nonstick._gateway.config.document import ConfigError, explained, read_document
from nonstick._gateway.config.env_file import read_env_file
from nonstick._gateway.config.variables import Variables
from nonstick._inbound.target import BadTarget, check_hosts
from nonstick._protocol.urls import without_secrets_but_for_sign_in
from nonstick._server import mime_types
from nonstick._server.docstrings import split
from nonstick._server.signature import _PARAMETER_SECTION
from nonstick._signin import addresses, clients, parameters, redirects
from nonstick._signin.errors import OAuthRefusal
from nonstick._store.postgres_url import parse_url
from nonstick._values.comparing import runs

SMALL, LARGE = 2000, 32_000


def written(path, text):
    path.write_text(text)
    return path


def config(path):
    with suppress(ConfigError):
        read_document(path)
    explained(path, ConfigError("a.b", "is wrong."))


# Each parser, and the starts and the repeated pieces that are hard for it.
PARSERS = {
    "store URL": (lambda text, _: parse_url(f"postgresql://{text}"), ["", "?"], ["a,", "@", "[", "host=a&", "%"]),
    "env file": (lambda text, at: read_env_file(written(at / "e", f"{text}b"), ""), ["A=a", "A='"], [" ", "' ", "\n"]),
    "JSON config": (lambda text, at: config(written(at / "c.json", text)), ["{"], ['"a":{', '"\\', "/*", ", ", " "]),
    "TOML config": (lambda text, at: config(written(at / "c.toml", text)), ["", "a"], [" ", "'", "\n"]),
    "variables": (lambda text, at: Variables(at, Dialect.GEMINI).expand(text, ""), [""], ["${", "{env:", "$a", "$"]),
    "docstring": (
        lambda text, _: split(text, {"a"}, _PARAMETER_SECTION),
        ["Args:\n", "Args:\n  a", "Parameters\n---\na"],
        ["\n", " ", " (", "):", ", a"],
    ),
    "parameters": (lambda text, _: parameters.parse(text.encode()), [""], ["&", "%41", "="]),
    "registration": (lambda text, _: clients.register(text.encode()), ['{"a":'], ["[", " "]),
    "redirect URI": (lambda text, _: redirects.is_acceptable(text), [""], ["a", "a:/"]),
    "resource": (lambda text, _: addresses.normalized(text), [""], ["a", "a/"]),
    "host": (lambda text, _: check_hosts([f"{text} ".encode()], "1.1"), ["", "["], ["a", ":"]),
    "URL in a log": (lambda text, _: without_secrets_but_for_sign_in(text), ["", "://"], ["://", "a", "?", "@"]),
    "media": (lambda text, _: mime_types.confirmed("image", None, text.encode()), [""], [" ", "<?"]),
    "argument": (lambda text, _: arguments_for({"properties": {"aa": {}}}, {text: [text]}), [""], ["a", "["]),
    "changed listing": (lambda text, _: difference({"a": text}, {"a": f"b{text[::-1]}c"}), [""], ["a b\n", "a "]),
}


def work(parser, text, folder):
    """Seconds of this thread's own, which other processes do not add to."""
    began = time.thread_time()
    with suppress(ValueError, OAuthRefusal, BadTarget, CommandError):
        parser(text, folder)
    return time.thread_time() - began


def memory(parser, text, folder):
    tracemalloc.start()
    try:
        work(parser, text, folder)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def outgrown(parser, starts, pieces, folder):
    for start in starts:
        for piece in pieces:
            small, large = (start + piece * (size // len(piece)) for size in (SMALL, LARGE))
            slow = work(parser, large, folder) > 64 * work(parser, small, folder) + 0.5
            if slow or memory(parser, large, folder) > 64 * memory(parser, small, folder) + 2**20:
                yield start, piece


@pytest.mark.parametrize("name", PARSERS)
def test_time_and_memory_follow_the_size_of_the_input(name, tmp_path):
    assert list(outgrown(*PARSERS[name], tmp_path)) == []


def test_quadratic_growth_is_found(tmp_path):
    def suffixes(text, _):
        return [text[start:] for start in range(0, len(text), 40)]

    assert list(outgrown(suffixes, [""], ["a"], tmp_path)) == [("", "a")]


def test_a_small_change_in_a_long_listing_is_shown_alone():
    old = [str(number) for number in range(5000)]
    changed = [(gone, new) for same, gone, new in runs(old, [*old[:2500], "new", *old[2501:]]) if not same]
    assert changed == [(["2500"], ["new"])]
