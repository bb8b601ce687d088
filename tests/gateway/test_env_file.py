"""An `envFile` gives the values that it gave in release 0.1.0."""

import subprocess
import sys

import pytest

from nonstick._gateway.config.env_file import read_env_file


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("  plain text  # comment", "plain text"),
        ("${HOME} $FIRST", "${HOME} $FIRST"),
        ('"${FIRST}"', "${FIRST}"),
        (r'"C:\new\table"', r"C:\new\table"),
        (r"'\\host\share\'", "\\\\host\\share\\"),
        (r"C:\new", r"C:\new"),
        ('"{"a": "b"}" # comment', '{"a": "b"}'),
        ("'it's'", "it's"),
        ('"unclosed', '"unclosed'),
        ('"a"b', '"a"b'),
        ("a\t#b", "a\t#b"),
        ("a=b==", "a=b=="),
        ("", ""),
    ],
)
@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_a_value_is_literal_and_ends_with_its_line(tmp_path, written, value, newline, encoding):
    lines = ["FIRST=é", "# OFF='1'", f"export KEY={written}", "KEY", "'stray=", 'LAST = "2"']
    (path := tmp_path / ".env").write_bytes(newline.join(lines).encode(encoding))
    assert read_env_file(path, "envFile") == {"FIRST": "é", "KEY": value, "LAST": "2"}


def test_the_library_is_imported_only_for_an_env_file():
    code = "import sys, nonstick._gateway.app; print('dotenv' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
