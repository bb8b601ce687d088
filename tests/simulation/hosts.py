"""What a replica serves: a real server around a generated handler, or a gateway's policy before an upstream."""

import asyncio
import json
from functools import lru_cache
from types import SimpleNamespace
from unittest.mock import patch

from nonstick import Context, Handle, Limits, Server, ToolError
from nonstick._server import entries
from nonstick.extensions import run_operation

from . import surroundings
from .code_mode import script_host
from .desks import Desk, leave, new_desk, stamp
from .gateway import PolicyHost
from .issuer import CLIENT
from .programs import BRIEF, CHECKS, SERVICE
from .provider import DeclinedError
from .surroundings import Basket, ask_for_token
from .transactions import Session

NAME = "shop"
LEASE = 1
SHUTDOWN = 0.5
_STATE = {"store": "sqlite:///never-opened", "keys": "k" * 32}


async def new_basket(ctx: Context) -> str:
    return (await ctx.create(Basket())).id


async def seats(basket: Handle[Basket]) -> str:
    return json.dumps(basket.value.seats)


async def balance(order: str, ctx: Context) -> str:
    """It needs only a token, so that a user's calls can want one at the same time."""
    await ask_for_token(ctx, asyncio.get_running_loop().process.world.order(order))
    return "Enough"


async def dawdle(request, call_next):
    """A middleware that waits on the way in and on the way out, so that a fault can fall on either side of a call."""
    if request.method != "tools/call" or not request.params["name"].endswith("buy"):
        return await call_next(request)
    world = asyncio.get_running_loop().process.world
    world.order(request.params["arguments"]["order"]).note("middleware", request=request.id)
    await asyncio.sleep(world.latency())
    result = await call_next(request)
    await asyncio.sleep(world.latency())
    return result


def overlooking_probes():
    """A handler that only runs steps gets fewer commits. One that is being observed would never count as such."""
    inspect = entries.only_runs_steps
    return patch.object(
        entries, "only_runs_steps", lambda each, ctx: inspect(getattr(each, "without_probes", each), ctx)
    )


def _define(source, names, server):
    names = names | {"server": server}
    exec(compile(source, "<handler>", "exec"), names)
    return names.get("buy")


def _limits(program):
    options = {"lease": LEASE, "wait": 0.5, "shutdown": SHUTDOWN, "task_attempts": 100, "checks": CHECKS}
    if program.brief:
        options |= BRIEF
    if program.few_workers:
        options["running_tasks"] = 3
    if program.live:
        options |= {"live_objects": 1000, "replica_objects": 1000}
    return Limits(**options)


@lru_cache(maxsize=4)
def host_for(program):
    """A `Server` keeps its state for each event loop, so one serves as all the replicas of a program."""
    if program.host == "gateway":
        return PolicyHost(NAME, _limits(program), program, **_STATE)
    if program.host == "script":
        return script_host(NAME, _limits(program), program, **_STATE)
    errors = [DeclinedError] * program.own_errors
    options = {"limits": _limits(program), "audit": program.audit, "confirm_by_link": program.links, **_STATE}
    if program.host == "included":
        outer, server = Server(NAME, **options), Server("till", tool_errors=errors)
        outer.include(server, prefix=program.prefix)
    else:
        outer = server = Server(NAME, tool_errors=errors, **options)
    if program.middleware:
        server.middleware(dawdle)
    if program.live:
        server.handle(ttl=program.live, owner="server" if program.shared else "caller", live=True)(Desk)
        for tool in (new_desk, stamp, leave):
            server.tool(tool)
    if program.refreshing:
        server.service(SERVICE, **CLIENT)
        server.tool(balance)
    elif "token" in program.kinds:
        server.service(SERVICE, ask="Type your key.")
    if program.has_basket:
        server.handle(ttl=3600, owner="server" if program.shared else "caller")(Basket)
        server.tool(new_basket)
        server.tool(seats)
    names = {each.__name__: each for each in (Context, Desk, Handle, ToolError, Session, run_operation)}
    names |= vars(surroundings) | {"__name__": NAME}
    handler = _define(program.source, names, server)
    if program.unseen_probes:
        unregistered = SimpleNamespace(tool=lambda **_: lambda function: function)
        handler.without_probes = _define(program.source_without_probes, names, unregistered)
    return outer
