"""`nonstick prompt`."""

import argparse
from functools import partial

from .._outbound.link import member
from ..client import Client
from .connecting import add_questions, add_target, add_values, connected
from .terminal import block, line, print_json
from .values import pairs, single


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("prompt", metavar="PROMPT")
    add_values(parser)
    add_questions(parser)


def run(arguments: argparse.Namespace) -> int:
    values = {name: single(name, texts) for name, texts in pairs(arguments.values).items()}
    return connected(arguments, partial(_get, arguments, values))


async def _get(arguments: argparse.Namespace, values: dict[str, str], client: Client) -> int:
    prompt = await client.prompt(arguments.prompt, values)
    if arguments.json:
        print_json(prompt.raw)
    else:
        print("\n\n".join(f"{line(each.get('role'))}: {block(member(each, 'content'))}" for each in prompt.messages))
    return 0
