"""One request to run a script: its sandbox, its operation and its reply."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Hashable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NoReturn

import pydantic_monty as monty
from msgspec.structs import replace

from .._limits import setting_name
from .._operations.engine import execute
from .._operations.identity import Basis, identify
from .._operations.round import Round
from .._operations.run_options import RunOptions
from .._protocol.envelope import encode
from .._protocol.errors import ToolError, error_result, unavailable
from .._protocol.messages import Handler, Json, Request, structured_result, text_result
from .._runtime.runtime import Runtime
from .._runtime.shares import Shares
from .._search.view import read_only
from .._server.tools import failure
from . import declines
from .bounds import Bounds, ScriptError
from .calls import Calls
from .functions import Function, stubs
from .sandbox import Sandbox
from .script import Script
from .values import Exporter, text_of

_EXPIRE_AT_ONCE = 0.001
_UNAWAITED = "<coroutine external_future("


@asynccontextmanager
async def sandbox(runtime: Runtime, slots: Shares, holder: Hashable, bounds: Bounds) -> AsyncIterator[Sandbox]:
    """A sandbox, once one of the `slots` is free. The slot is released only when its process has exited."""
    try:
        async with asyncio.timeout(runtime.limits.wait):
            await slots.acquire(holder)
    except TimeoutError:
        limit = f"{bounds.scripts} scripts, set by {bounds.setting('scripts')}"
        waited = f"{runtime.limits.wait:g} s, set by {setting_name(runtime.limits, 'wait')}"
        message = f"This replica is at its limit of {limit}, and none ended in {waited}. Try again shortly."
        raise unavailable("overloaded", message) from None
    opened = Sandbox(bounds)
    try:
        yield opened
    finally:
        runtime.spawn(_release(opened.close(), slots, holder))


async def _release(closed: asyncio.Future[None], slots: Shares, holder: Hashable) -> None:
    try:
        await closed
    finally:
        slots.release(holder)


class Runner:
    """Runs one script as an operation. `tools` are by function name, and `known` are those the caller may see."""

    def __init__(
        self, sandbox: Sandbox, bounds: Bounds, code: str, tools: Mapping[str, Json], known: Sequence[str]
    ) -> None:
        self._sandbox = sandbox
        self._bounds = bounds
        self._code = code
        self._known = known
        mentioned = sorted(tools.keys() & set(re.findall(r"\w+", code)))
        self._functions = {name: Function(name, tools[name]) for name in mentioned}
        self._deadline = asyncio.get_running_loop().time() + bounds.wall_time

    async def run(self, runtime: Runtime, request: Request, call_next: Handler) -> Json:
        """Run the script. Nothing is stored until it has passed the type check and needs something from outside."""
        stop: monty.SyncSnapshot | ScriptError
        try:
            async with self._wall_time_limit():
                stop = await self._sandbox.start(self._code, stubs(self._functions.values(), self._known), self._known)
                if isinstance(stop, monty.MontyComplete):
                    return await self._sandbox.run(self._result, stop, "")
        except ScriptError as error:
            stop = error
        # A tool that is missing now may have been a write when an earlier request ran this script.
        complete = not isinstance(stop, ScriptError) and not self._sandbox.lacks_a_tool
        reads = complete and all(read_only(each.tool) for each in self._functions.values())
        round = Round(runtime, request, self._run_options(runtime, request, reads=reads))
        round.on_arrival = declines.pass_on
        calls = Calls(round, call_next, self._bounds, self._deadline)
        try:
            if isinstance(stop, ScriptError):
                return await self._report_not_started(round, calls, stop)
            return await execute(round, lambda: self._body(round, calls, stop))
        except ToolError as error:
            if (refusal := calls.refusal) is not None and refusal.message == str(error.__cause__ or error):
                if calls.wrote:
                    refusal.message += f" {calls.report()} The very same script goes on from where it stopped."
                raise refusal from None
            result = failure(request, error)
            notes = [str(self._bounds.out_of_wall_time()) if calls.late else "", calls.report()]
            return result | text_result("\n".join(filter(None, [str(error), *notes])))

    async def _report_not_started(self, round: Round, calls: Calls, error: ScriptError) -> Json:
        """Report a script that could not start.

        If a tool has been removed, an earlier request may have run part of the same script, so the record is checked.
        """

        async def refuse() -> NoReturn:
            raise error

        try:
            return await execute(round, refuse, [refuse])  # this reads the record, and stops short of claiming it
        except ScriptError:
            calls.check_replayed(str(error))
            return self._failed(error, "")

    def _run_options(self, runtime: Runtime, request: Request, *, reads: bool) -> RunOptions:
        """A script that may write is a `once=True` tool. One that only reads is never taken for a repeat."""
        name = request.params["name"]
        identity = identify(runtime, request, name, "caller", (), {"code": self._code})
        if reads:
            identity = replace(identity, id=secrets.token_hex(16), basis=Basis.KEY, keep=runtime.limits.question_ttl)
        return RunOptions(name, "script", identity=identity, arguments={"code": self._code})

    async def _body(self, round: Round, calls: Calls, stop: monty.SyncSnapshot) -> Json:
        script = Script(self._sandbox, calls, self._functions, self._known, self._bounds)
        try:
            async with self._wall_time_limit():
                result = await self._sandbox.run(self._result, await script.finish(stop), calls.report())
        except ScriptError as error:
            await round.halter.wait_for_work()
            result = self._failed(error, calls.report())
        calls.check_replayed(text_of(result))
        if round.inferred and not calls.wrote:
            round.keep = _EXPIRE_AT_ONCE  # there is nothing to protect, and the same script may now fare better
        return result

    @asynccontextmanager
    async def _wall_time_limit(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout_at(self._deadline):
                yield
        except TimeoutError:
            raise self._bounds.out_of_wall_time() from None

    def _result(self, end: monty.MontyComplete, report: str) -> Json:
        bounds, printed = self._bounds, self._sandbox.printed
        try:
            value = Exporter(bounds.output_bytes, 1, bounds.out_of_output).plain(end.output)
        except TypeError as error:
            raise ScriptError(f"The script ran to its end, but its result cannot be returned: {error}.") from None
        encoded = value.encode() if isinstance(value, str) else encode(value)
        if len(encoded) + len(printed.encode()) > bounds.output_bytes:
            raise bounds.out_of_output()
        if _UNAWAITED in printed or _UNAWAITED.encode() in encoded:
            raise ScriptError(
                "The script ran to its end, but gave a call in place of its result. Put `await` before it."
            )
        if value is None:
            return text_result(printed or f"The script ran to its end. Its last line gave no value. {report}".rstrip())
        if printed:  # some hosts show a model only the structured content, if there is any
            return {"content": [{"type": "text", "text": text} for text in (encoded.decode(), f"Printed:\n{printed}")]}
        return text_result(value) if isinstance(value, str) else structured_result(encoded)

    def _failed(self, error: ScriptError, report: str) -> Json:
        printed = self._sandbox.printed
        text = "\n".join(filter(None, [str(error), report, printed and f"Printed:\n{printed}"]))
        return error_result(text) | ({"_meta": error.meta} if error.meta else {})
