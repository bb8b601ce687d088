"""`nonstick gateway`."""

import argparse
from functools import partial
from pathlib import Path

from .._gateway.app import Gateway
from .._gateway.config.document import explained
from . import hosting
from .main import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help='a JSON or TOML file that has "mcpServers" or "servers"')
    hosting.configure(parser)


def run(arguments: argparse.Namespace) -> int:
    return hosting.host(partial(_load, arguments.config, arguments.stdio), arguments)


def _load(path: str, alone: bool) -> Gateway:
    try:
        gateway = Gateway(path)
        if alone:
            gateway._use_stdio()
        return gateway
    except ValueError as error:
        raise CommandError(explained(Path(path), error)) from None
