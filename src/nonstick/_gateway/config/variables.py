"""The variables in a config's strings: `${NAME}` in every file, and a program's own forms in that program's."""

import logging
import os
import re
from pathlib import Path
from typing import Any

from . import user_secrets
from .dialects import Dialect
from .document import ConfigError, read_text

_REFERENCE = re.compile(
    r"(?P<escape>\$\$(?=\{))|\$\{(?P<braced>[^{}]*)\}"
    r"|\$(?P<bare>[A-Za-z_][A-Za-z0-9_]*)"
    r"|\{env:(?P<env>[^{}]+)\}|\{file:(?P<file>[^{}\0]+)\}"
)
_USER = "user:"

log = logging.getLogger("nonstick")


class Variables:
    def __init__(self, path: Path, dialect: Dialect) -> None:
        self._path = path
        self._dialect = dialect

    def expand(self, value: Any, key: str) -> Any:
        """The value with its variables filled in. `key` is where it stands, for errors."""
        if isinstance(value, str):
            return _REFERENCE.sub(lambda found: self._value(found, key), value)
        if isinstance(value, list):
            return [self.expand(item, key) for item in value]
        if isinstance(value, dict):
            return {self.expand(name, key): self.expand(item, _member_key(key, name)) for name, item in value.items()}
        return value

    def expand_for_users(self, values: Any, key: str) -> Any:
        """Like `expand`, for a server's `env` or `headers`, whose values may also have `${user:NAME}`."""
        if not isinstance(values, dict):
            return self.expand(values, key)
        return {
            self.expand(name, key): self._value_for_users(value, _member_key(key, name))
            for name, value in values.items()
        }

    def _value_for_users(self, value: Any, key: str) -> Any:
        def replacement(found: re.Match[str]) -> str:
            if not (found["braced"] or "").startswith(_USER):
                return self._value(found, key)
            if not user_secrets.NAME.fullmatch(name := found["braced"].removeprefix(_USER)):
                problem = "write ${user:NAME}, with no default, and at most 100 letters, digits, '_', '-' or '.'."
                raise ConfigError(key, problem)
            return user_secrets.placeholder(name)

        return _REFERENCE.sub(replacement, value) if isinstance(value, str) else value

    def _value(self, found: re.Match[str], key: str) -> str:
        match found.lastgroup, self._dialect:
            case "escape", _:
                return "$"
            case "braced", _:
                return self._braced(found["braced"], key)
            case "env", Dialect.OPENCODE:
                return _required(found["env"], key)
            case "file", Dialect.OPENCODE:
                return read_text(self._path.parent / os.path.expanduser(found["file"]), key).strip()
            case "bare", Dialect.GEMINI:
                return _bare(found, key)
        # Only the name of a variable that exists is sure not to be part of a password.
        if (name := found["bare"] or found["env"]) and name in os.environ:
            log.warning(
                "The config key %r has %s, which is sent as it stands. For its value, write ${%s}.", key, found[0], name
            )
        return found[0]

    def _braced(self, text: str, key: str) -> str:
        if text.startswith(_USER):
            raise ConfigError(
                key, '${user:NAME} works only in a value of a server\'s "env" or "headers". Move it there.'
            )
        folder = self._path.resolve().parent
        workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
        editors = {"workspaceFolder": workspace, "workspaceFolderBasename": workspace.name, "userHome": Path.home()}
        editors |= {"pathSeparator": os.sep, "/": os.sep}
        if text in editors:
            return str(editors[text])
        if text in ("CLAUDE_PLUGIN_ROOT", "extensionPath") and text not in os.environ:
            return str(folder.parent if folder.name == ".claude-plugin" else folder)
        name, has_default, default = text.removeprefix("env:").partition(":-")
        if name.startswith("input:"):  # an editor would ask its user
            name = re.sub(r"\W", "_", name.removeprefix("input:")).upper()
        if has_default:
            return os.environ.get(name) or default
        return _required(name, key)


def _bare(found: re.Match[str], key: str) -> str:
    """Gemini CLI leaves `$NAME` as it is if there is no such variable, which suits a password or a shell's script."""
    name = found["bare"]
    if name in os.environ:
        return os.environ[name]
    starts_word = found.string[max(found.start() - 1, 0) : found.start()] in ("", " ", "=", ":", "/")
    in_script = key.endswith((".args", ".command")) and " " in found.string
    if name.isupper() and starts_word and not in_script:
        return _required(name, key)
    return found[0]


def _required(name: str, key: str) -> str:
    if name not in os.environ:
        raise ConfigError(key, f"the environment variable {name} is not set. Set it, or write ${{{name}:-default}}.")
    return os.environ[name]


def _member_key(key: str, name: str) -> str:
    if key == "auth.tokens":  # its names are tokens, which no error may show
        return key
    return f"{key}.{name}"
