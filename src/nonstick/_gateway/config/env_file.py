"""An upstream's `envFile`, read by python-dotenv.

A value is literal and ends with its line: there are no variables and no escapes, so that "C:\\new" and a password
with a quote in it arrive as they were written.
"""

import io
import re
from pathlib import Path

from .document import read_text

_ASSIGNMENT = re.compile(r"(?m)^[ \t]*(?:export +)?([\w.]+)[ \t]*=(.*)")
_QUOTED = re.compile(r"""\s*(["'])(.*?)\1\s*(#.*)?""")
# python-dotenv would read an unclosed quote on into the next lines, and take a tab and a # for a comment.
_MISREAD = re.compile(r"""^\s*["']|[^\S ]#""")


def read_env_file(path: Path, key: str) -> dict[str, str]:
    from dotenv import dotenv_values

    assignments = _ASSIGNMENT.findall(read_text(path, key))
    text = "\n".join(f"{name}={_escaped(value)}" for name, value in assignments)
    values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}


def _escaped(value: str) -> str:
    """The value, escaped where python-dotenv would change it. It has no option for this."""
    if quoted := _QUOTED.fullmatch(value):
        value = quoted[2]
    elif _MISREAD.search(value):
        value = value.partition(" #")[0].strip()
    else:
        return value
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"'{escaped}'"
