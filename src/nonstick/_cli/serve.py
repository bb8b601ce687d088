"""`nonstick serve`."""

import argparse
import importlib
import importlib.util
import os
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

from .._server.server import Server
from .._server.settings import SettingError
from . import hosting
from .main import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("app", metavar="FILE[:NAME]", help="a Python file or module, and the Server in it to run")
    hosting.configure(parser)


def run(arguments: argparse.Namespace) -> int:
    return hosting.host(partial(_load, arguments.app), arguments)


def _load(target: str) -> Server:
    source, _, name = target.rpartition(":")
    if not source or not name.isidentifier():
        source, name = target, ""
    try:
        servers = {key: value for key, value in vars(_import(source)).items() if isinstance(value, Server)}
        for server in servers.values():
            server._registry.check_views()
    except SettingError as error:
        raise CommandError(str(error)) from None
    if name in servers:
        return servers[name]
    if not name and len(set(servers.values())) == 1:
        return next(iter(servers.values()))
    if not servers:
        raise CommandError(f'{source} has no Server. Add one at module level: server = Server("name").')
    raise CommandError(f"Say which Server to run: {', '.join(f'{source}:{key}' for key in servers)}.")


def _import(source: str) -> ModuleType:
    path = Path(source)
    if path.is_file():
        return _import_file(source)
    sys.path.insert(0, os.getcwd())
    try:
        if path.suffix != ".py" and all(part.isidentifier() for part in source.split(".")):
            return importlib.import_module(source)
    except ModuleNotFoundError as error:
        source_is_missing = f"{source}.".startswith(f"{error.name}.")  # rather than something that it imports
        if not source_is_missing:
            raise
    raise CommandError(f"There is no file or module {source}. Give the path of the Python file that has your Server.")


def _import_file(source: str) -> ModuleType:
    path = Path(source)
    sys.path.insert(0, str(path.resolve().parent))
    root = next((each for each in path.resolve().parents if not (each / "__init__.py").is_file()), Path())
    name = ".".join(path.resolve().relative_to(root).with_suffix("").parts)
    if "." in name:  # it is in a package, which its imports may name
        sys.path.append(str(root))
    if name in sys.modules:  # a file may be named like a module that is already in use
        name = f"_served_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if spec is None or spec.loader is None:
        raise CommandError(f"{source} is not a Python file. Its name must end in .py.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
