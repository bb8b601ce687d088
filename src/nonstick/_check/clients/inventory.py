"""Asking a server what it has. Nothing here calls a tool."""

import itertools
from collections.abc import Sequence

from ..._outbound.listing import objects
from ..._protocol.messages import Json
from ..._protocol.methods import LISTS
from ..context import CheckContext
from ..deployment.replicas import Replica
from .eras import Message, NewClient, OldClient
from .exchange import CheckExchange

DISCOVER = Message("server/discover", {})

_PAGES = 1000


def list_methods(ctx: CheckContext) -> list[str]:
    """The list methods that the server's capabilities promise."""
    return [method for method in LISTS if method.partition("/")[0] in ctx.deployment.capabilities]


def supported_method(ctx: CheckContext) -> str:
    """A read-only method that the server has, so that a refusal must have another cause."""
    if ctx.deployment.auth_failure:  # its capabilities are unknown
        return "tools/list"
    return next(iter(list_methods(ctx)), DISCOVER.method)


async def pages(client: NewClient | OldClient, method: str, replicas: Sequence[Replica]) -> list[CheckExchange]:
    """Fetch every page of a list, each from the next replica in turn. The last exchange may be a refusal."""
    found: list[CheckExchange] = []
    cursors: list[str] = []
    for replica in itertools.islice(itertools.cycle(replicas), _PAGES):
        found.append(await client.send(replica, Message(method, {"cursor": cursors[-1]} if cursors else {})))
        cursor = found[-1].result.get("nextCursor")
        if not isinstance(cursor, str) or cursor in cursors:
            break
        cursors.append(cursor)
    return found


def items(method: str, listed: list[CheckExchange]) -> list[Json]:
    return [item for page in listed for item in objects(page.result, LISTS[method])]


async def resource_reads(ctx: CheckContext, client: NewClient, most: int) -> list[Message]:
    """Requests that read the first listed resources."""
    if "resources/list" not in list_methods(ctx):
        return []
    listed = objects((await client.send(ctx.a, Message("resources/list", {}))).result, "resources")
    return [Message("resources/read", {"uri": each.get("uri")}) for each in listed[:most]]
