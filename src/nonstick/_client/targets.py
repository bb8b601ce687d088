"""Turns what a user gives as a server, a URL, a command or a `Server`, into a target to connect to."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence

from .._oauth.credentials import Credentials
from .._outbound.link import Target
from .._outbound.memory import InMemory, Reachable, Servable
from .._outbound.stdio import Command
from .._protocol.messages import OLD_REVISIONS

ClientTarget = str | Sequence[str | os.PathLike[str]] | Servable | Reachable

# Single quotes count only around a whole word or a flag's value: elsewhere they are apostrophes.
_WINDOWS_QUOTED = re.compile(r"""["]([^"]*)"|(?<![^\s=])'([^']*)'(?!\S)""")
_WINDOWS_WORD = re.compile(rf"(?:{_WINDOWS_QUOTED.pattern}|\S)+")


def resolve(
    target: ClientTarget,
    auth: str | Credentials | None,
    headers: Mapping[str, str] | None,
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
    revision: str | None,
) -> Target:
    if isinstance(target, str) and is_url(target):
        # A child or a server in memory has no use for HTTP, and should not wait for its imports.
        from .._outbound.http import Endpoint

        _refuse_options("a URL", env=env, cwd=cwd)
        return Endpoint(target.strip(), auth=auth, headers=headers)
    if isinstance(target, Sequence):
        _refuse_options("a command", auth=auth, headers=headers)
        argv = _split(target) if isinstance(target, str) else [os.fspath(part) for part in target]
        if len(argv) == 1 and argv[0].endswith(".py") and cwd is None and not shutil.which(argv[0]):
            raise ValueError(f'Give the command that serves that file, such as "nonstick serve {argv[0]} --stdio".')
        return Command(argv, env=os.environ if env is None else env, cwd=cwd)
    if not isinstance(target, Reachable) and not hasattr(target, "_connect"):
        advice = "Give a URL, a command or a nonstick.Server, or for an ASGI app, nonstick.testing.InProcess(app)."
        raise TypeError(f"Cannot connect to a {type(target).__name__}. {advice}")
    if isinstance(auth, Credentials):
        raise ValueError("A server in memory takes its token as a string: auth='...'.")
    _refuse_options("a server in memory", env=env, cwd=cwd)
    if isinstance(target, Reachable):
        return target._target(auth, headers or {})
    if revision in OLD_REVISIONS:
        from .old_in_memory import OldInMemory

        return OldInMemory(target, auth, headers)
    return InMemory(target, auth, headers)


def is_url(text: str) -> bool:
    return bool(re.match(r"\s*[A-Za-z][A-Za-z0-9+.-]*://", text))


def _split(command: str) -> list[str]:
    if re.fullmatch(r"[\w.-]+:\d+(/\S*)?", command):
        raise ValueError(f"A URL needs its scheme. Write http://{command}.")
    if re.fullmatch(r"([\w-]+\.)+[a-z]{2,}/\S*", command) and not os.path.exists(command.partition("/")[0]):
        raise ValueError(f"A URL needs its scheme. Write https://{command}.")
    try:
        return _split_on_windows(command) if sys.platform == "win32" else shlex.split(command)
    except ValueError as error:
        raise ValueError(f"The command cannot be split into words: {error}.") from None


def _split_on_windows(command: str) -> list[str]:
    """There a backslash is part of a path, in quotes or not, and so is an apostrophe inside a word."""
    if '"' in _WINDOWS_QUOTED.sub("", command):
        raise ValueError("No closing quotation")
    return [_WINDOWS_QUOTED.sub(r"\1\2", word[0]) for word in _WINDOWS_WORD.finditer(command)]


def _refuse_options(kind: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise ValueError(f"The target is {kind}, to which {name} cannot be given.")
