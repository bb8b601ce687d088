"""Driving a script from stop to stop.

Invariant: a script's course depends only on its text and on recorded steps, so that a replay on any replica reaches
the same calls with the same arguments. The clock and the random seed are steps, and although calls run side by side,
their results are handed over in the order in which the calls were made. No call starts until the script waits for one.
"""

import asyncio
import builtins
import hashlib
import secrets
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pydantic_monty as monty

from .._limits import setting_name
from .._protocol.envelope import encode
from .._protocol.errors import quoted
from .._protocol.messages import Json
from .._search.view import suggestion
from .bounds import Bounds, ScriptError
from .calls import Calls
from .functions import Function
from .sandbox import Sandbox
from .values import Exporter, text_of, value_of

_CLOCKS = ("time.time", "datetime.now", "date.today")
_RANDOM_BYTES = 4096
_VALUE_BYTES = 64  # about what the server needs to hold one small value
_NO_ACCESS = "A script has no files, network or environment. Use a tool for that."

_Work = Callable[[], Coroutine[Any, Any, monty.ExternalSettledResult]]


class Script:
    """Serves what a running script stops for: tool calls, sleeps, the clock and random bytes."""

    def __init__(
        self, sandbox: Sandbox, calls: Calls, functions: Mapping[str, Function], known: Sequence[str], bounds: Bounds
    ) -> None:
        self._sandbox = sandbox
        self._calls = calls
        self._functions = functions
        self._known = known
        self._bounds = bounds
        self._exporter = Exporter(bounds.memory_bytes, _VALUE_BYTES, bounds.out_of_memory)
        self._pending: dict[int, asyncio.Task[monty.ExternalSettledResult]] = {}
        self._unstarted: dict[int, tuple[str, _Work]] = {}
        self._origin: tuple[float, str] | None = None
        self._slept = 0.0
        self._draws = 0
        self._sent_bytes = 0

    async def finish(self, stop: monty.SyncSnapshot) -> monty.MontyComplete:
        try:
            while not isinstance(stop, monty.MontyComplete):
                stop = await self._advance(stop)
            for unawaited in self._pending.values():
                await unawaited
            if names := ", ".join(dict.fromkeys(name for name, _ in self._unstarted.values())):
                raise ScriptError(
                    f"The script ended without waiting for its last calls, so they were not made: {names}."
                )
            return stop
        except ScriptError as error:
            self._calls.stop(error)
            await asyncio.gather(*self._pending.values(), return_exceptions=True)
            raise
        finally:
            for task in self._pending.values():
                if not task.cancel() and not task.cancelled():
                    task.exception()  # only the first failure is reported

    async def _advance(
        self, stop: monty.FunctionSnapshot | monty.NameLookupSnapshot | monty.FutureSnapshot
    ) -> monty.SyncSnapshot:
        run = self._sandbox.run
        if isinstance(stop, monty.NameLookupSnapshot):
            if stop.variable_name in self._functions:
                return await run(stop.resume, value=_named(stop.variable_name))
            return await run(stop.resume)
        if isinstance(stop, monty.FutureSnapshot):
            self._pending |= {id: asyncio.create_task(work()) for id, (_, work) in self._unstarted.items()}
            self._unstarted.clear()
            first = min(stop.pending_call_ids)
            settled = await self._pending[first]
            del self._pending[first]
            if self._calls.late:
                raise self._bounds.out_of_wall_time()
            return await run(stop.resume, {first: settled})
        if stop.is_os_function and str(stop.function_name) == "import":
            return await run(stop.resume_not_handled)
        answer = await (self._os_call(stop) if stop.is_os_function else self._call(stop))
        return await run(stop.resume, answer)

    async def _call(self, stop: monty.FunctionSnapshot) -> monty.ExternalResult:
        name = str(stop.function_name)
        if hasattr(builtins, name):
            return {"exception": NameError(f"{name} is not in this subset of Python.")}
        if name not in self._functions:
            return {"exception": NameError(f"There is no tool {quoted(name)}. {suggestion(name, self._known)}")}
        function = self._functions[name]
        try:
            arguments = function.arguments(await self._sandbox.run(self._keywords, stop))
        except TypeError as error:
            return {"exception": TypeError(f"{name}: {error}")}
        return self._defer(stop, partial(self._result, self._calls.count(function.tool["name"]), function, arguments))

    def _keywords(self, stop: monty.FunctionSnapshot) -> Json:
        if stop.args:
            raise TypeError("tools take keyword arguments")
        # A tool gets no more from a script than from a client.
        before, limit = self._exporter.least_bytes, self._calls.limits.body_bytes
        keywords = dict(self._exporter.plain(stop.kwargs))
        if self._exporter.least_bytes - before > limit or (size := len(encode(keywords))) > limit:
            size_limit = f"{limit} bytes, the limit set by {setting_name(self._calls.limits, 'body_bytes')}"
            raise ScriptError(f"The script gave {stop.function_name} more than {size_limit}. Send less in one call.")
        self._sent_bytes += size
        if self._sent_bytes > self._bounds.memory_bytes:
            raise self._bounds.out_of_memory()
        return keywords

    async def _result(self, number: int, function: Function, arguments: Json) -> monty.ExternalSettledResult:
        result = await self._calls.call(number, function.tool, arguments)
        if result.get("isError"):
            return {"exception": RuntimeError(f"{function.name}: {text_of(result)}")}
        return {"return_value": value_of(result)}

    def _defer(self, stop: monty.FunctionSnapshot, work: _Work) -> monty.ExternalFuture:
        self._unstarted[stop.call_id] = str(stop.function_name), work
        return {"future": ...}

    async def _os_call(self, stop: monty.FunctionSnapshot) -> monty.ExternalResult:
        name = str(stop.function_name)
        if name in ("time.sleep", "asyncio.sleep"):
            seconds = stop.args[0]
            self._slept += seconds
            if seconds >= self._bounds.wall_time:
                raise self._bounds.out_of_wall_time()
            sleep = partial(self._sleep, self._calls.count("sleep"), seconds)
            return await sleep() if name == "time.sleep" else self._defer(stop, sleep)
        allowed = name in _CLOCKS or (name == "os.urandom" and stop.args[0] <= _RANDOM_BYTES)
        if not allowed:
            return {"exception": PermissionError(_NO_ACCESS)}
        self._origin = self._origin or await self._calls.steps.step("clock", partial(_origin), retry=True, effect=False)
        began, seed = self._origin
        if name == "os.urandom":
            self._draws += 1
            return {"return_value": hashlib.shake_256(f"{seed} {self._draws}".encode()).digest(stop.args[0])}
        now = datetime.fromtimestamp(began + self._slept, UTC)
        if name == "datetime.now":
            return {"return_value": now.astimezone(stop.args[0]) if stop.args[0] else now.replace(tzinfo=None)}
        return {"return_value": now.timestamp() if name == "time.time" else now.date()}

    async def _sleep(self, number: int, seconds: float) -> monty.ExternalSettledResult:
        await self._calls.sleep(number, seconds)
        return {"return_value": None}


async def _origin() -> tuple[float, str]:
    """The script's start time and random seed."""
    return time.time(), secrets.token_hex(16)


def _named(name: str) -> object:
    """A placeholder for a tool that a script passes around as a value. Monty stops, by its name, when it is called."""

    def function() -> None: ...

    function.__name__ = function.__qualname__ = name
    return function
