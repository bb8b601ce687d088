"""Durable steps for middleware, which has no `Context` of its own."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

import msgspec

from .._operations.engine import execute
from .._operations.identity import identify
from .._operations.round import Round
from .._operations.run_options import RunOptions
from .._protocol.errors import ToolError
from .._protocol.messages import Json, Request
from .._protocol.request_extensions import Cancellation
from .._values.codec import result_codec
from .context import Context
from .entries import HandlerEnvironment

T = TypeVar("T")


async def run_operation(request: Request, name: str, handler: Callable[[Context], Awaitable[T]], *, once: object) -> T:
    """Run a middleware's own work as an operation, with the guarantees of a `once` tool that has its effects in steps.

    The operation is separate from that of the tool which the request calls. It cannot ask, wait or become a task.

    Args:
        request: The request that the middleware was given.
        name: What operators see as its tool in `nonstick ops list`.
        handler: An `async def` that takes a `Context`, and puts each effect in `ctx.step`.
        once: A JSON value, such as an order's id. Runs with the same name, caller and value are one operation.

    Returns:
        What the handler returned, read back through its return annotation. A repeat gets the recorded value.

    Raises:
        ToolError: The handler raised it, or the operation is in doubt or stalled. Let it propagate to the caller.
    """
    if (environment := request.extensions.get(HandlerEnvironment)) is None:
        raise TypeError("run_operation works only in a server's middleware: server.middleware(...).")
    if once in (None, "") or isinstance(once, bool):
        raise ValueError(f"The operation {name!r} needs a value that identifies it, such as once=order_id.")
    name = environment.prefix + name  # so that two included servers' middleware share no operation
    runtime, codec = environment.runtime, result_codec(handler)
    # The request's state, answers and task belong to the tool that it calls.
    own = replace(
        request,
        method="tools/call",
        params={"name": name},
        capabilities={},
        extensions=request.extensions.inherited(request.extensions[Cancellation]),
    )
    identity = identify(runtime, own, f"middleware {name}", "caller", ["once"], {"once": once})
    round = Round(runtime, own, RunOptions(name, "middleware", identity=identity, arguments={"once": once}))

    async def body() -> Json:
        try:
            returned = await handler(environment.context(round))
        except Exception as error:
            environment.raise_if_tool_error(error)
            raise
        text, value = codec.dump(returned)
        if isinstance(value, dict) and value.get("resultType") in ("input_required", "task"):
            raise RuntimeError("An unfinished result cannot be recorded. Await call_next outside run_operation.")
        return {"content": [], "value": msgspec.Raw(text)}

    result = await execute(round, body)
    if result.get("resultType") in ("cancelled", "paused"):  # its client has left, so nobody reads this
        raise ToolError("The call was cancelled.")
    value: T = codec.load(msgspec.json.encode(result["value"]))
    return value
