"""A real server with `CodeMode` before the generated tools of a script."""

import asyncio

from nonstick import Context, Server, ToolError
from nonstick.extensions import CodeMode

from . import surroundings
from .callers import CENTS
from .scripts import WALL_TIME
from .transactions import Session


def _order(name):
    return asyncio.get_running_loop().process.world.order(name)


async def note_calls(request, call_next):
    """It comes after `CodeMode`, and so sees each call that a script makes."""
    if request.method != "tools/call":
        return await call_next(request)
    order, mark = _order(request.params["arguments"]["order"]), object()
    facts = {"request": request.id, "tool": request.params["name"], "who": request.params["arguments"].get("who")}
    order.at_work[mark] = asyncio.get_running_loop().process
    order.note("tool call", **facts)
    try:
        result = await call_next(request)
    finally:
        del order.at_work[mark]
    says = result.get("resultType", "complete")
    if result.get("isError"):
        says = result.get("_meta", {}).get("nonstick/error", "other error")
    order.note("tool result", **facts, says=says)
    return result


def script_host(name, limits, program, **state):
    server = Server(name, limits=limits, confirm_by_link=program.links, **state)
    server.middleware(CodeMode(wall_time=WALL_TIME) if program.hurried else CodeMode())
    server.middleware(note_calls)
    names = vars(surroundings) | {each.__name__: each for each in (Context, ToolError, Session)}
    names |= {"__name__": name, "server": server, "CENTS": CENTS, "outside_of": lambda order: _order(order).outside}
    exec(compile(program.source, "<tools>", "exec"), names)
    return server
