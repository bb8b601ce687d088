"""`nonstick read`."""

import argparse
import sys
from functools import partial

from ..client import Client
from .connecting import UNREACHABLE, add_questions, add_target, connected
from .main import CommandError
from .terminal import block, print_json


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("uri", metavar="URI")
    add_questions(parser)


def run(arguments: argparse.Namespace) -> int:
    return connected(arguments, partial(_read, arguments))


async def _read(arguments: argparse.Namespace, client: Client) -> int:
    resource = await client.read(arguments.uri)
    if arguments.json:
        print_json(resource.raw)
    elif sys.stdout.isatty():
        print("\n".join(map(block, resource.contents)))
    else:
        try:
            sys.stdout.buffer.write(resource.text.encode() + resource.blob)
        except ValueError:
            raise CommandError("The server sent a blob that is not Base64. See it with --json.", UNREACHABLE) from None
    return 0
