"""One script's interpreter: a process of its own, which stops whenever the script needs anything from outside.

It is driven through Monty's blocking interface, on a thread. The asynchronous one calls back from threads that Python
does not own, which can abort a process that is exiting.
"""

import asyncio
import builtins
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import pydantic_monty as monty

from .bounds import Bounds, ScriptError
from .check import lacks_a_tool, mistakes

T = TypeVar("T")

_ERROR_LENGTH = 2000
# Reading the clock or a tool's name stops the script too, and is not counted as a call.
_OTHER_STOPS = 10_000


class Sandbox:
    """One script's interpreter process, the thread that drives it, and what the script has printed."""

    def __init__(self, bounds: Bounds) -> None:
        self.lacks_a_tool = False  # the script calls a tool that does not exist, inside `try`
        self._bounds = bounds
        self._thread = ThreadPoolExecutor(1, "nonstick-script")
        self._stack = ExitStack()
        self._printed: list[str] = []
        self._output_left = bounds.output_bytes

    @property
    def printed(self) -> str:
        return "".join(self._printed)

    async def start(self, code: str, stubs: str, tools: Sequence[str]) -> monty.SyncSnapshot:
        return await self.run(self._start, code, stubs, tools)

    async def run(self, function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call `function` on the sandbox's thread, as a rule to run the script to its next stop."""
        try:
            value = await asyncio.wrap_future(self._thread.submit(partial(function, *args, **kwargs)))
        except monty.MontyError as error:
            raise self._explained(error) from None
        if self._output_left < 0:
            raise self._bounds.out_of_output()
        return value

    def close(self) -> asyncio.Future[None]:
        """End the process. That waits for any work in progress, which the run time limit bounds."""
        closed = asyncio.wrap_future(self._thread.submit(self._stack.close))
        self._thread.shutdown(wait=False)
        return closed

    def _start(self, code: str, stubs: str, tools: Sequence[str]) -> monty.SyncSnapshot:
        bounds = self._bounds
        pool = monty.Monty(min_processes=0, max_processes=1, request_timeout=bounds.wall_time)
        checkout = self._stack.enter_context(pool).checkout(
            limits={
                "max_memory": bounds.memory_bytes,
                "max_feed_duration_secs": bounds.run_time,
                "max_suspensions": 3 * bounds.calls + _OTHER_STOPS,
            },
            type_check=True,
            type_check_stubs=stubs,
            type_check_format="concise",
            os_policy={"datetime": "call_host", "sleep": "call_host", "random_start": "call_host"},
        )
        session = self._stack.enter_context(checkout)
        for name in _shadowed(code):
            session.feed_run(f"try:\n  {name} = {name}\nexcept NameError:\n  pass", skip_type_check=True)
        feed = partial(session.feed_start, code, print_callback=self._print)
        try:
            stop = feed()
            while isinstance(stop, monty.FunctionSnapshot) and str(stop.function_name) == "import_stubs":
                stop = stop.resume_not_handled()
            return stop
        except monty.MontyTypingError as error:
            if found := mistakes(error.display(), code, tools):
                raise ScriptError("\n".join(["The script has mistakes, so it was not started.", *found])) from None
            self.lacks_a_tool = lacks_a_tool(error.display())
        return feed(skip_type_check=True)

    def _print(self, stream: str, text: str) -> None:
        self._output_left -= len(text.encode())
        if self._output_left < 0:
            raise MemoryError
        self._printed.append(text)

    def _explained(self, error: monty.MontyError) -> ScriptError:
        bounds, text = self._bounds, str(error)
        if self._output_left < 0:
            return bounds.out_of_output()
        if text.startswith("MemoryError"):
            return bounds.out_of_memory()
        if text.startswith("TimeoutError: feed time limit") or getattr(error, "timed_out", False):
            return bounds.out_of_run_time() if bounds.run_time < bounds.wall_time else bounds.out_of_wall_time()
        if text.startswith("RuntimeError: suspension limit"):
            return ScriptError("The script read the clock too often. It moves only by sleeping, so read it once.")
        if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return ScriptError(f"The script's interpreter stopped: {text[:_ERROR_LENGTH]}")
        lines = [f"line {frame.line}: {(frame.source_line or '').strip()[:200]}" for frame in error.traceback()[-3:]]
        return ScriptError("\n".join([f"The script failed: {error.display('type-msg')[:_ERROR_LENGTH]}", *lines]))


def _shadowed(code: str) -> set[str]:
    """Built-ins that name a loop's variable, and must first be made ordinary globals.

    Monty 1.7 otherwise takes `id` for the built-in throughout `[id for id in ids]`, and gives no error.
    """
    targets = " ".join(re.findall(r"\bfor\b(?=([\w\s,()\[\]*]{1,200}?)\bin\b)", code))
    return set(re.findall(r"\b[a-z]+\b", targets)) & vars(builtins).keys()
