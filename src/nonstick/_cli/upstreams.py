"""`nonstick upstreams`: see the health of gateways' upstreams, and accept changes to pinned tools."""

import argparse
import json
import shlex

from .._operations.operators import Operations
from .._protocol.errors import quoted
from .._protocol.messages import Json
from .._values.invisible import printable
from . import ops
from .main import CommandError
from .ops import print_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_show, store=None, server=None)
    parser.add_argument("--json", action="store_true", help="print JSON")
    summary = "accept one version of a pinned tool, on every replica"
    accept = parser.add_subparsers(metavar="ACTION").add_parser(
        "accept", help=summary, description=summary, allow_abbrev=False
    )
    accept.set_defaults(action=_accept)
    accept.add_argument("upstream", metavar="UPSTREAM", help="its name in the gateway's config")
    accept.add_argument("tool", metavar="TOOL", help="the tool's name, without the prefix")
    accept.add_argument("--digest", required=True, help="the version, as `nonstick upstreams` shows it")
    for each in (parser, accept):  # with a default, the action's would replace what was given before the action
        stores = "default: NONSTICK_STORE, else this machine's default stores"
        each.add_argument("--store", metavar="URL", default=argparse.SUPPRESS, help=stores)
        each.add_argument("--server", metavar="NAME", default=argparse.SUPPRESS, help="only this gateway's")


def run(arguments: argparse.Namespace) -> int:
    return ops.run(arguments)


async def _show(stores: list[Operations], arguments: argparse.Namespace) -> None:
    upstreams = [upstream for store in stores for upstream in await store.upstreams()]
    if arguments.json:
        print(json.dumps(upstreams, indent=2))
    elif not upstreams:
        print("No gateway reports to this store. One does while it runs, if it uses the store for anything else.")
    else:
        print_table([["SERVER", "UPSTREAM", "STATUS", "REPLICAS", "SESSIONS", "CHANGES"], *map(_row, upstreams)])
        for upstream in upstreams:
            for change in upstream["changes"]:
                _print_change(upstream, change)


def _row(upstream: Json) -> list[str]:
    changes = len(upstream["changes"]) if upstream["pinned"] else "not pinned"
    figures = len(upstream["replicas"]), upstream["sessions"], changes
    return [upstream["server"], upstream["upstream"], upstream["status"], *map(str, figures)]


def _print_change(upstream: Json, change: Json) -> None:
    names = [upstream["upstream"], change["tool"]]
    if any(name.startswith("-") for name in names):
        names.insert(0, "--")
    command = ["nonstick", "upstreams", "accept", "--server", upstream["server"], "--digest", change["digest"], *names]
    print()
    print(printable(f"{change['tool']} of {upstream['upstream']} is {change['kind']}, since {change['since']}:"))
    print("\n".join(change["diff"]))
    print(printable(f"To accept it: {shlex.join(command)}"))


async def _accept(stores: list[Operations], arguments: argparse.Namespace) -> None:
    name = arguments.upstream
    having = [store for store in stores if any(each["upstream"] == name for each in await store.upstreams())]
    if len(having) > 1:
        raise CommandError(f"Several stores have an upstream {quoted(name)}. Say which with --server or --store.")
    await (having or stores)[0].accept(name, arguments.tool, digest=arguments.digest)
    print(printable(f"Accepted this version of {arguments.tool} of {name}. Every replica now offers it."))
