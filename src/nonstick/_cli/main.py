"""The `nonstick` command. Only the module of the chosen subcommand is imported, so that each starts fast."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from .._hosting.collecting import collect_less_often

# Each module has `configure(parser)` and `run(arguments) -> int`.
_COMMANDS = {
    "serve": "serve a Python file over HTTP or stdio",
    "list": "show the tools, resources and prompts of a server",
    "call": "call a tool",
    "read": "read a resource",
    "prompt": "get a prompt",
    "login": "sign in to a server, or forget its tokens",
    "gateway": "put existing servers behind one stateless endpoint",
    "check": "test whether a deployment survives without affinity",
    "ops": "show and settle operations whose outcome is unknown",
    "upstreams": "show a gateway's upstreams, and accept changes to their tools",
    "console": "open the operators' console for a store, on this machine",
    "audit": "filter and export the record of calls, and of what operators did",
    "revoke": "sign a user out of a server, on all its replicas",
}


class CommandError(Exception):
    """An ordinary mistake, which is printed without a traceback."""

    def __init__(self, message: str, status: int = 2) -> None:
        super().__init__(message)
        self.status = status


def report(error: CommandError) -> int:
    """Print the error, and give the exit status."""
    print(f"nonstick: {error}", file=sys.stderr)
    return error.status


class _Version(argparse.Action):
    """The --version flag. It looks the version up only when asked, since that import is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(version("nonstick"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    collect_less_often()
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="nonstick", description="Stateless MCP for Python.", allow_abbrev=False)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in argv[:1]:
            module = importlib.import_module(f".{name}", __package__)
            module.configure(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except CommandError as error:
        return report(error)
    except KeyboardInterrupt:
        return 130
