"""`once` for a tool that knows nothing of it. Each round trip to the upstream is one step of an operation.

So a duplicate is asked the recorded question, and only one answer to it ever reaches the upstream.
"""

import asyncio
from dataclasses import replace

from .._protocol.envelope import encode, mapping
from .._protocol.errors import ERROR_KEY, INTERNAL_ERROR, ProtocolError, ToolError, quoted
from .._protocol.messages import Json, structured_result, text_result
from .._protocol.methods import ROUND_PARAMS
from .._server.once import identify
from .._state.answers import Question
from .._state.rounds import execute
from .._state.run import Run, Terms
from .._state.state import State
from .._state.steps import Steps
from .._store.base import StoreError
from .._upstream.errors import RemoteError, TransportError
from .._upstream.link import member
from .bridge import needs
from .routed import Forward, Routed

# JSON-RPC and MCP give these meanings that rule out an effect. Any other error may come after one.
_BEFORE_ANY_EFFECT = (-32700, -32600, -32601, -32602, -32020, -32021, -32022, -32042)


class Once:
    def __init__(self, upstream: str, state: State, retry_errors: bool) -> None:
        self._upstream = upstream
        self._state = state
        self._retry_errors = retry_errors

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        if (tool := request.tool) is None or tool.once is None:
            return await call_next(request)
        if unknown := set(tool.once) - member(tool.listing["inputSchema"], "properties").keys():
            problem = (
                f'The gateway\'s "once" names {quoted(min(unknown))}, which is no argument of {quoted(tool.name)}.'
            )
            raise ProtocolError(INTERNAL_ERROR, f"{problem} Nothing was done; its operator must correct the config.")
        arguments, name = mapping(request.params, "arguments"), f"{self._upstream}/{tool.name}"
        # Calls that leave out all of the named arguments are not thereby the same call.
        names = tool.once if any(arguments.get(each) is not None for each in tool.once) else ()
        terms = Terms(name, identity=identify(self._state, request, name, "caller", names, arguments), keyed=not names)
        attempt = _Attempt(Run(self._state, request, terms), request, call_next, self._retry_errors)
        try:
            return await execute(attempt.run, attempt.body, [])
        except ToolError as error:
            if error is not attempt.ended_by:
                raise
            if isinstance(attempt.reply, Exception):
                raise attempt.reply from None
            return attempt.reply


class _Attempt:
    def __init__(self, run: Run, request: Routed, call_next: Forward, retry_errors: bool) -> None:
        self.run = run
        # A failure that had no effect: as the operation records it, and as the caller is told it.
        self.ended_by: ToolError | None = None
        self.reply: Json | Exception = {}
        self._request = request
        self._call_next = call_next
        self._retry_errors = retry_errors
        self._start_over = False

    async def body(self) -> Json:
        steps, rounds = Steps(self.run), 0
        going_on: Json = {}
        try:
            while True:
                result = _as_result(await steps.step(self.run.terms.name, self._round, (going_on,), {}, False))
                if result.get("resultType") != "input_required":
                    return {"content": []} | result
                questions, rounds = member(result, "inputRequests"), rounds + 1
                answers = await asyncio.gather(*(self._ask(rounds, *each) for each in questions.items()))
                going_on = {name: result[name] for name in ("requestState",) if name in result}
                going_on["inputResponses"] = dict(zip(questions, answers, strict=True))
                if not questions:
                    await asyncio.sleep(min(0.05 * rounds, 1))
        except ToolError:
            if self._start_over:  # the upstream has given up on the questions that earlier rounds recorded
                self.run.operation.record.steps.clear()
            raise

    async def _ask(self, round: int, key: str, question: Json) -> Json:
        method, params = str(question.get("method")), member(question, "params")
        return await self.run.ask(Question(method, params, [needs(method, params)], dict, f"{key}@{round}"))

    async def _round(self, going_on: Json) -> object:
        params = {name: value for name, value in self._request.params.items() if name not in ROUND_PARAMS}
        try:
            result = await self._call_next(replace(self._request, params=params | going_on))
        except (TransportError, StoreError) as error:
            if isinstance(error, TransportError) and error.sent:
                raise
            raise self._without_effect(error, "The upstream could not be reached, and nothing was done.") from None
        except ProtocolError as error:
            in_doubt = isinstance(error, RemoteError) and error._in_doubt
            if error.status in (403, 429, 503) and not in_doubt:
                raise self._without_effect(error, error.message) from None
            if error.code not in _BEFORE_ANY_EFFECT or in_doubt:
                raise RuntimeError(f"The upstream failed with error {error.code}.") from None
            self._start_over = True
            raise self._without_effect(error, error.message) from None
        # An error with a reason is not the tool's own: it may stand for a withheld result, or for doubt.
        reason = member(result, "_meta").get(ERROR_KEY)
        if reason == "idempotency_key_in_progress":
            raise self._without_effect(result, "The upstream is still at work on the same call. Try again.")
        if result.get("isError") and self._retry_errors and reason is None:
            self._start_over = True
            raise self._without_effect(result, "The same call has just failed. It is safe to try again.")
        return {"resultType": "complete"} | result

    def _without_effect(self, reply: Json | Exception, text: str) -> ToolError:
        self.reply, self.ended_by = reply, ToolError(text)
        return self.ended_by


def _as_result(value: object) -> Json:
    """A step holds the upstream's result, or else whatever an operator said that the tool returned."""
    if isinstance(value, dict) and "resultType" in value:
        return value
    return text_result(value) if isinstance(value, str) else structured_result(encode(value))
