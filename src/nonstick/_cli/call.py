"""`nonstick call`."""

import argparse
from functools import partial

from ..client import Client, OutcomeUnknown, RemoteError, ToolFailed, ToolResult
from .connecting import REFUSED, add_questions, add_target, add_values, connected
from .main import CommandError
from .terminal import block, note, print_json, show_progress
from .values import arguments_for, pairs, suggestion


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("tool", metavar="TOOL")
    add_values(parser)
    add_questions(parser)
    parser.add_argument("--key", help="the idempotency key, so that running the command again is the same call")


def run(arguments: argparse.Namespace) -> int:
    if arguments.key == "":
        raise CommandError("The key is empty. Give --key a value that names this call, or leave it out.")
    return connected(arguments, partial(_call, arguments, pairs(arguments.values)))


async def _call(arguments: argparse.Namespace, given: dict[str, list[str]], client: Client) -> int:
    schemas = {tool["name"]: tool["inputSchema"] for tool in await client.list_tools()}
    name = arguments.tool
    values = arguments_for(schemas.get(name, {}), given)
    # A server may serve tools that it does not list.
    unlisted = "" if name in schemas else f"The server lists no tool {name!r}.{suggestion(name, schemas)}\n"
    try:
        result = await client.call(name, values, key=arguments.key, on_progress=show_progress)
    except ToolFailed as failed:
        result = failed.result
    except RemoteError:
        note(unlisted, end="")
        raise
    except BaseException as error:
        note("", end="")  # clears the progress bar
        if arguments.json and isinstance(error, OutcomeUnknown) and error.result:
            print_json(error.result.raw)
        raise
    note(unlisted if result.is_error else "", end="")
    _show(result, arguments.json)
    return REFUSED if result.is_error else 0


def _show(result: ToolResult, json: bool) -> None:
    if json:
        print_json(result.raw)
    elif result.is_error:
        note("\n".join(map(block, result.content)) or "The tool failed without saying why.")
    elif result.content:
        print("\n".join(map(block, result.content)))
    elif result.data is not None:
        print_json(result.data)
