"""Stands in for the process that interprets a script. Python runs it, and it stops wherever Monty would.

A call stops the script and gives it a future. Waiting for one stops it again, until the host gives that result.
"""

import ast
import asyncio
from collections import deque
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from unittest.mock import patch

from nonstick._code import running, script
from nonstick._code.bounds import ScriptError

_START = 0.005  # seconds that a process takes to start
_TURN = 0.0001  # and to come to its next stop


@dataclass
class MontyComplete:
    output: object


@dataclass
class FunctionSnapshot:
    resume: object
    call_id: int
    function_name: str
    args: tuple
    kwargs: dict
    is_os_function: bool


@dataclass
class FutureSnapshot:
    resume: object
    pending_call_ids: list


class NameLookupSnapshot:
    """No generated script passes a tool around as a value."""


@dataclass
class _Future:
    id: int
    settled: dict

    def __await__(self):
        return (yield from _wait_for([self]))[0]


def _wait_for(futures):
    """Their values, or the first error as soon as it comes."""
    while True:
        outcomes = [each.settled[each.id] for each in futures if each.id in each.settled]
        for outcome in outcomes:
            if "exception" in outcome:
                raise outcome["exception"]
        if len(outcomes) == len(futures):
            return [outcome["return_value"] for outcome in outcomes]
        yield


class _Gathering:
    def __init__(self, *futures):
        self._futures = futures

    def __await__(self):
        return _wait_for(self._futures)


@lru_cache(maxsize=256)
def _compiled(code):
    """Without its imports, and with its last line's value in `_result`."""
    *lines, last = [line for line in code.splitlines() if not line.startswith("import ")]
    return compile("\n".join([*lines, f"_result = {last}"]), "<script>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


class Interpreter:
    def __init__(self, code, tools):
        self.names = {name: partial(self._call, name, False) for name in tools}
        self.names["asyncio"] = SimpleNamespace(gather=_Gathering, sleep=partial(self._call, "asyncio.sleep", True))
        self._coroutine = eval(_compiled(code), self.names)
        self._untold = deque()  # calls that the host has yet to hear of
        self._pending, self._settled = [], {}

    def _call(self, name, is_os_function, /, *args, **kwargs):
        id = len(self._pending) + len(self._settled)
        self._pending.append(id)
        self._untold.append(FunctionSnapshot(self._deferred, id, name, args, kwargs, is_os_function))
        return _Future(id, self._settled)

    def _deferred(self, answer):
        assert answer == {"future": ...}, answer
        return self._stop()

    def resume(self, results):
        self._settled.update(results)
        self._pending = [id for id in self._pending if id not in results]
        try:
            self._coroutine.send(None)
        except StopIteration:
            return MontyComplete(self.names["_result"])
        except (RuntimeError, ValueError) as error:
            raise ScriptError(f"The script failed: {type(error).__name__}: {error}") from None
        return self._stop()

    def _stop(self):
        return self._untold.popleft() if self._untold else FutureSnapshot(self.resume, list(self._pending))


class Sandbox:
    """In place of `nonstick._code.sandbox.Sandbox`. It checks no types, and sets no limits."""

    lacks_a_tool = False
    printed = ""

    def __init__(self, bounds):
        self._replica = asyncio.get_running_loop().process
        self._order = None

    async def start(self, code, stubs, tools):
        await asyncio.sleep(_START)
        interpreter = Interpreter(code, tools)
        stop = interpreter.resume({})
        self._order = self._replica.world.order(interpreter.names["order"])
        self._order.at_work[self] = self._replica
        self._order.note("script", replica=self._replica.name)
        return stop

    async def run(self, function, *arguments):
        await asyncio.sleep(_TURN)
        stop = function(*arguments)
        if isinstance(stop, MontyComplete):
            self._order.note("script ended", replica=self._replica.name)
        return stop

    def close(self):
        if self._order is not None:
            del self._order.at_work[self]
        closed = self._replica.loop.create_future()
        closed.set_result(None)
        return closed


@contextmanager
def without_processes():
    stops = (MontyComplete, FunctionSnapshot, FutureSnapshot, NameLookupSnapshot)
    monty = SimpleNamespace(**{each.__name__: each for each in stops})
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(running, Sandbox=Sandbox, monty=monty))
        stack.enter_context(patch.object(script, "monty", monty))
        yield
