"""Search, and one tool that runs a script of calls."""

import importlib.util
import os
import textwrap
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, NamedTuple
from weakref import WeakKeyDictionary

from pydantic import Field

from .._limits import ConfiguredLimits
from .._protocol.messages import RETRY_SAFE_KEY, Handler, Json, Needs, Request
from .._runtime.runtime import Runtime
from .._runtime.shares import Shares, work_for
from .._search.facade import DEFAULT_MODEL, OwnTool, SearchFacade, search_tool
from .._search.view import View
from .bounds import Bounds
from .functions import Function, identifiers

_DESCRIPTION = """\
Run a Python script that calls this server's tools. Only the value of its last line and what it prints come back, so \
filter and combine large data in the script.
Each tool is an async function, already defined, with the signature that search_tools gives: \
`r = await some_tool(a=1)`. Use keyword arguments and top-level await; asyncio.gather runs calls side by side. A call \
gives the tool's structured content, or else its text, and raises RuntimeError if the tool fails. If a tool asks the \
user something, the script waits. Nothing is kept between scripts.
It is a subset of Python: functions, simple classes, comprehensions, f-strings and try work; yield, del, subclasses of \
built-in types, gather's return_exceptions and methods as values (for key=d.get, write a lambda) do not. \
Modules: asyncio, base64, bisect, collections, copy, csv, \
dataclasses, datetime, decimal, functools, hashlib, itertools, json, math, random, re, statistics, time, typing. No \
files, network or environment. The clock moves only by sleeping.
Limits: {0.calls} calls, {0.run_time:g} s of computing, {0.wall_time:g} s in all, {0.output_bytes} bytes of output."""


def _run_parameters(code: Annotated[str, Field(max_length=100_000)]) -> None: ...


class _Names(NamedTuple):
    tools: dict[str, Json]  # by function name
    functions: dict[str, str]  # by tool name
    offered: list[str]  # the functions that the caller has the scopes for


class CodeMode(SearchFacade):
    """Middleware that lists `search_tools` and `run_code` in place of a server's tools.

    `run_code` runs a model's Python script of tool calls in a sandbox. It needs `pip install 'nonstick[code]'`. Add
    this middleware first, so that other middleware sees each call that a script makes.

    Args:
        pinned: The tools that stay listed: names, or patterns such as "files_*".
        semantic: Also rank by meaning. This needs `pip install 'nonstick[search]'`.
        model: The embedding model for `semantic`: a name on Hugging Face, or a folder, with `tokenizer.json` and
            `onnx/model.onnx`.
        apps: Keep the tools of apps listed, which a host needs to show their views. False leaves them to search.
        memory_bytes: The size of a script's heap. It also bounds the sum of the results that one request reads, and the
            sum of all calls' arguments.
        run_time: Seconds of computing, without waits.
        wall_time: Seconds for one request, with its calls. Waiting for the user does not count.
        calls: How many calls and sleeps a script may make. Keep it below `Limits.steps`.
        output_bytes: The size of the result and the printed text together.
        scripts: How many scripts run at once in one process. Others wait for `Limits.wait` seconds, then get a 503.
            While others fill these, callers who run few get a quarter more.

    Attributes:
        needs: What this middleware needs of a call: see `Needs`.
    """

    needs = SearchFacade.needs | Needs.STORE

    def __init__(
        self,
        *,
        pinned: str | Iterable[str] = (),
        semantic: bool = False,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        apps: bool = True,
        memory_bytes: int = 128 * 1024 * 1024,
        run_time: float = 5,
        wall_time: float = 60,
        calls: int = 100,
        output_bytes: int = 32 * 1024,
        scripts: int = 8,
    ) -> None:
        self._bounds = Bounds(memory_bytes, run_time, wall_time, calls, output_bytes, scripts)
        if importlib.util.find_spec("pydantic_monty") is None:
            raise ImportError("Code mode needs pydantic-monty. Run: pip install 'nonstick[code]'")
        description, hints = _DESCRIPTION.format(self._bounds), {"readOnlyHint": False}
        run = OwnTool("run_code", description, _run_parameters, annotations=hints, _meta={RETRY_SAFE_KEY: True})
        search = search_tool("Then call them from a script, with run_code.")
        super().__init__([search, run], pinned, semantic, model, apps)
        self._names: WeakKeyDictionary[View, _Names] = WeakKeyDictionary()

    def _named(self, view: View) -> _Names:
        if view not in self._names:
            functions = {tool: function for function, tool in identifiers(view.tools).items()}
            tools = {function: view.tools[tool] for tool, function in functions.items()}
            self._names[view] = _Names(tools, functions, [functions[tool] for tool in view.offered])
        return self._names[view]

    def _search_entry(self, view: View, tool: Json, brief: bool) -> Json:
        signature = Function(self._named(view).functions[tool["name"]], tool).signature
        entry = super()._search_entry(view, tool, brief) | {"signature": signature}
        if "outputSchema" in tool and not brief:
            entry["outputSchema"] = tool["outputSchema"]
        return entry

    async def _call_own_tool(
        self, runtime: Runtime, view: View, request: Request, arguments: Json, call_next: Handler
    ) -> Json:
        from .running import Runner, sandbox

        slots = runtime.local((self, "slots"), lambda: Shares(self._bounds.scripts))
        bounds = replace(self._bounds, configured=isinstance(runtime.limits, ConfiguredLimits))
        async with sandbox(runtime, slots, work_for(request.caller), bounds) as opened:
            names = self._named(view)
            runner = Runner(opened, bounds, _unwrapped(arguments["code"]), names.tools, names.offered)
            return await runner.run(runtime, request, call_next)


def _unwrapped(code: str) -> str:
    """Undo how models sometimes send a script: as they would show it, in a Markdown fence or indented."""
    code = code.removeprefix("\ufeff").replace("\r\n", "\n")
    if (fenced := code.strip()).startswith("```") and fenced.endswith("\n```"):
        code = fenced.partition("\n")[2].removesuffix("```")
    indented = code.lstrip("\n")[:1].isspace()
    return textwrap.dedent(code) if indented else code
