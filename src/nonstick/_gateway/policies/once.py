"""`once` for a tool that knows nothing of it. Each round trip to the upstream is one step of an operation.

So a duplicate is asked the recorded question, and only one answer to it ever reaches the upstream.
A call under `confirm` or `approve` is such an operation too, which begins by obtaining its `Consent`.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec
from msgspec import structs

from ..._auth.verifier import scope_set
from ..._operations.answers import InputRequest
from ..._operations.engine import execute
from ..._operations.errors import CallAgain, Refusal, UnsettledError
from ..._operations.identity import Basis, Identity, given, identify
from ..._operations.replies import text_of
from ..._operations.round import Round
from ..._operations.run_options import RunOptions, WorkerRun
from ..._outbound.errors import RemoteError, TransportError
from ..._outbound.link import member
from ..._protocol.envelope import encode, mapping
from ..._protocol.errors import ERROR_KEY, INTERNAL_ERROR, INVALID_STATE, ProtocolError, ToolError, quoted
from ..._protocol.messages import CAPABILITIES_KEY, IDEMPOTENCY_KEY, TASKS, Json, Needs, structured_result, text_result
from ..._protocol.methods import ROUND_PARAMS
from ..._protocol.rounds import TooManyRoundsError, run_rounds
from ..._runtime.runtime import Runtime
from ..._store.base import StoreError
from ..._values.digest import digest
from ..config import schema as config
from ..routed import Forward, Routed, UpstreamTool, warn
from ..upstreams.bridge import required_capability
from .consent import Consent
from .once_arguments import checked, identifying, listed_arguments

CONFIG_CHANGED = "The gateway's rules for this tool have changed since the call was made. Call again."

# With these, MCP asks for the same call again: with other headers or capabilities, or after a visit to a page.
_SEND_AGAIN = (-32020, -32021, -32022, -32042)
# These are meant for a request that was not understood. Some SDKs also give them after a handler has run.
_REJECTED = (-32700, -32600, -32601, -32602)
_FINISHED = "nonstick/finished"


class Once:
    """Runs the calls of the tools that the config names as operations."""

    needs = Needs.NAME | Needs.PARAMS | Needs.RESULT | Needs.STORE

    def __init__(self, upstream: str, spec: config.UpstreamConfig, runtime: Runtime) -> None:
        self._upstream = upstream
        self._spec = spec
        self._runtime = runtime
        self._warned: set[str] = set()
        if spec.asks_consent:  # this replica may have to run a call that another has taken
            runtime.store_wanted.set()

    def needs_for(self, tool: UpstreamTool) -> Needs:
        return self.needs if tool.is_operation else Needs.NOTHING

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        if (tool := request.tool) is None:
            return await call_next(request)
        if not tool.needs_consent and request.extensions.get(WorkerRun) is not None:
            raise ToolError(CONFIG_CHANGED)
        if not tool.is_operation:
            return await call_next(request)
        schema = member(tool.listing, "inputSchema")
        if unknown := set(tool.once or ()) - member(schema, "properties").keys():
            problem = (
                f'The gateway\'s "once" names {quoted(min(unknown))}, which is no argument of {quoted(tool.name)}.'
            )
            raise ProtocolError(INTERNAL_ERROR, f"{problem} Nothing was done; its operator must correct the config.")
        name = f"{self._upstream}/{tool.name}"
        sent = mapping(request.params, "arguments")
        if unlisted := sent.keys() - listed_arguments(schema):
            self._warn_of_unlisted(name, unlisted)
        arguments = checked(schema, sent)
        if tool.once is None:
            identity = self._identify_exactly(request, name, arguments)
        else:
            identity = self._identify(request, name, tool.once, identifying(schema, arguments, tool.once))
        options = RunOptions(name, "upstream", identity=identity, arguments=arguments)
        if tool.needs_consent:
            return await self._with_consent(request, tool, options, call_next)
        round = Round(self._runtime, request, options)
        params = {key: value for key, value in request.params.items() if key not in ROUND_PARAMS}
        if arguments:
            params["arguments"] = arguments
        call = replace(request, params=params)
        return await converse(round, call, tool, call_next, retry_errors=self._spec.retry_errors)

    async def _with_consent(self, request: Routed, tool: UpstreamTool, options: RunOptions, call_next: Forward) -> Json:
        options.keeps_call = not self._spec.needs_callers_request
        options.scopes = scope_set(self._spec.scopes) | tool.scopes
        # The upstream is sent what was shown, and no other param.
        call = replace(request, params={"name": tool.name, "arguments": options.arguments})
        # This is what a worker is given. Its name says which upstream's tool was agreed to.
        own = replace(request, params=request.params | {"name": options.name, "arguments": options.arguments})
        if tool.approve or request.extensions.get(WorkerRun) is not None:  # nobody would follow the upstream's task
            call = _without_tasks(call)
        if not options.keeps_call:  # no worker could run a task of ours
            own = _without_tasks(own)
        while True:
            round = Round(self._runtime, own, options)
            consent = Consent(round, self._upstream, tool)
            with suppress(CallAgain):
                return await converse(
                    round, call, tool, call_next, retry_errors=self._spec.retry_errors, consent=consent
                )

    def _warn_of_unlisted(self, tool: str, unlisted: set[str]) -> None:
        """Once for each tool, since the names are the client's to choose."""
        if tool not in self._warned:
            self._warned.add(tool)
            warn(
                f"A call of {tool} has arguments that its schema does not list: {quoted(sorted(unlisted))}. "
                'They count towards "once". If a host adds them to every call, name them in "ignoreArguments".'
            )

    def _identify_exactly(self, request: Routed, name: str, arguments: Json) -> Identity:
        """Without `once`, other arguments are another operation, even under the same key."""
        identity = identify(self._runtime, request, name, "caller", (), arguments)
        if identity.basis is Basis.KEY:
            return structs.replace(identity, id=digest(identity.id, identity.arguments))
        return structs.replace(identity, keep=min(identity.keep, self._runtime.limits.retention))

    def _identify(self, request: Routed, name: str, names: tuple[str, ...], arguments: Json) -> Identity:
        identity = partial(identify, self._runtime, request, name, "caller")
        sent = mapping(request.params, "arguments")
        now = identity(given(names, arguments), arguments)
        formerly = identity(names if any(sent.get(each) is not None for each in names) else (), sent)
        return now if formerly == now else structs.replace(now, formerly=formerly)


async def converse(
    round: Round,
    call: Routed,
    tool: UpstreamTool,
    call_next: Forward,
    *,
    retry_errors: bool = False,
    first: Json | None = None,
    consent: Consent | None = None,
) -> Json:
    """Run a call as an operation. `first` is the upstream's first result, if the call has been sent already."""
    conversation = _Conversation(round, call, tool, call_next, retry_errors, first, consent)
    try:
        result = await execute(round, conversation.run)
    except _NoEffectError as error:
        if isinstance(error.reply, Exception):
            raise error.reply from None
        return error.reply
    if result.get("resultType") == "input_required" and conversation.upstream_steps:  # our one step is the whole call
        return result | {"_meta": member(result, "_meta") | {_FINISHED: conversation.upstream_steps}}
    return result


class _NoEffectError(ToolError):
    """Its text is for the record and for duplicates. The caller gets `reply`."""

    def __init__(self, text: str, reply: Json | Exception) -> None:
        super().__init__(text)
        self.reply = reply


class _QuestionExpiredError(ToolError):
    """The upstream ran steps before it asked, and only a new call, which would repeat them, could go on."""


class _Conversation:
    """The body of the operation: the call, and a further round trip for each round of the upstream's questions."""

    def __init__(
        self,
        round: Round,
        request: Routed,
        tool: UpstreamTool,
        call_next: Forward,
        retry_errors: bool,
        first: Json | None,
        consent: Consent | None,
    ) -> None:
        self.upstream_steps: object = None  # those that its latest reply names as finished
        self._consent = consent
        self._own_answers: set[str] = set()  # the keys of those that were to the gateway's questions
        self._first = first
        self._round = round
        self._request = request
        self._keyed = tool.keyed
        self._call_next = call_next
        self._retry_errors = retry_errors
        self._agreed: dict[str, Json] = {}  # responses that are waiting for their question, by its digest

    async def run(self) -> Json:
        if self._consent is None:
            await self._ask_again()
        else:
            await self._consent.obtain()
            self._own_answers = set(self._round.answers.used)
        try:
            return {"content": []} | await run_rounds(self._send, self._answer)
        except TooManyRoundsError as error:
            if not error.idle:
                raise Refusal(None, f"The upstream {error}, so the call was given up.") from None
            # It may be at work all this time. Only a step can leave an operation in doubt.
            await self._round.steps.step(self._round.options.name, partial(_give_up, str(error)), retry=False)
            raise

    async def _ask_again(self) -> None:
        """After a No, the upstream hears of a repeat only if the user now says yes: it may act before it asks."""
        round = self._round
        if round.declined_result is None or round.held.ended:
            return
        questions = msgspec.json.decode(await round.guard(round.operation.require(round.held.questions)), type=Json)
        responses = await asyncio.gather(*(self._ask(key, each) for key, each in questions.items()))
        self._agreed = dict(zip(map(digest, questions.values()), responses, strict=True))

    async def _answer(self, questions: Json, number: int) -> Json:
        async def answer(key: str, question: Json) -> Json:
            agreed = self._agreed.pop(
                digest({"method": question.get("method"), "params": question.get("params")}), None
            )
            return agreed or await self._ask(f"{key}@{number + 1}", question)

        responses = await asyncio.gather(*(answer(key, member(questions, key)) for key in questions))
        return dict(zip(questions, responses, strict=True))

    async def _ask(self, key: str, question: Json) -> Json:
        method, params = str(question.get("method")), member(question, "params")
        return await self._round.ask(InputRequest(method, params, [required_capability(method, params)], dict, key))

    async def _send(self, continuation: Json) -> Json:
        verdicts = {answer.verdict for key, answer in self._round.answers.used.items() if key not in self._own_answers}
        if continuation:
            continuation = {"inputResponses": {}} | continuation

        if verdicts == {"no"} and (earlier := self._round.held.result) is not None:
            # Only the upstream knows what it does after a No, so it hears one once for each operation.
            said = msgspec.json.decode(await self._round.guard(self._round.operation.require(earlier.value)), type=Json)
            raise ToolError(f"The user said No again, so nothing was done. The earlier result was: {text_of(said)}")

        def had_effect(result: Json) -> bool:
            """Until the user has said yes, a question is no effect, and neither is the result of a No.

            But a Nonstick server may say that steps came before its question. Then a No is final, unless the tool
            is safe to repeat: asking again would mean a new call, which would repeat them.
            """
            if continuation and "yes" in verdicts:
                return True
            if continuation and verdicts == {"no"}:
                return bool(self.upstream_steps) and not self._keyed
            return result["resultType"] != "input_required" or _FINISHED in member(result, "_meta")

        round, step = self._round, partial(self._exchange, continuation)
        try:
            result = _as_result(await round.steps.step(round.options.name, step, retry=self._keyed, effect=had_effect))
        except _QuestionExpiredError as error:
            await round.fail(round.replies(round.held).stuck(str(error)))
        self.upstream_steps = member(result, "_meta").get(_FINISHED)
        return result

    async def _exchange(self, continuation: Json) -> object:
        if self._first is not None and not continuation:
            first, self._first = self._first, None
            return first
        request = replace(self._request, params=self._request.params | continuation)
        if self._keyed:  # one key for the operation, whichever its repeats come with, so that it is safe to send again
            request.meta = request.meta | {IDEMPOTENCY_KEY: digest(self._round.held.opening.nonce)}
        try:
            result = await self._call_next(request)
        except (TransportError, StoreError) as error:
            if isinstance(error, TransportError) and error.sent:
                if "maxResultBytes" in error.cause:  # only the text survives a relay from another replica
                    raise UnsettledError(error.cause) from None
                raise
            raise _NoEffectError("The upstream could not be reached, and nothing was done.", error) from None
        except ProtocolError as error:
            if self._keyed and continuation and _reason(error) == INVALID_STATE:
                return await self._exchange({})
            if self.upstream_steps and _reason(error) == INVALID_STATE:  # its own text advises starting over
                raise _QuestionExpiredError("the upstream no longer takes an answer to its question") from None
            if self._came_before_effect(error):
                raise _NoEffectError(error.message, error) from None
            raise UnsettledError(f"error {error.code} from the upstream, {quoted(error.message)}.") from None
        self._check_final(result)
        return {"resultType": "complete"} | result

    def _came_before_effect(self, error: ProtocolError) -> bool:
        if isinstance(error, RemoteError) and error._in_doubt:
            return False
        if error.status in (403, 429, 503) or error.code in _SEND_AGAIN or _reason(error) == INVALID_STATE:
            return True
        return error.code in _REJECTED and (self._retry_errors or not isinstance(error, RemoteError))

    def _check_final(self, result: Json) -> None:
        """Raise for a tool error that must not be stored as the call's result."""
        meta = member(result, "_meta")
        # An error with a reason is not the tool's own: it may stand for a withheld result, or for doubt.
        reason = meta.get(ERROR_KEY)
        if reason in ("idempotency_key_in_progress", "pending"):
            raise _NoEffectError("The upstream is still at work on the same call. Try again.", result)
        if reason == "outcome_unknown" or (reason == "stalled" and self._keyed):
            raise UnsettledError(text_of(result))
        half_done = _FINISHED in meta and not self._keyed
        if reason == "not_connected" and not half_done:
            raise _NoEffectError("The user has an account to connect first. Try again then.", result)
        if reason == "timeout":  # a Nonstick server says so only when no effect stands
            raise _NoEffectError("The same call has just timed out, with no effect. It is safe to try again.", result)
        if result.get("isError") and self._retry_errors and reason is None and not half_done:
            raise _NoEffectError("The same call has just failed. It is safe to try again.", result)


def _without_tasks(request: Routed) -> Routed:
    extensions = member(request.capabilities, "extensions")
    if TASKS not in extensions:
        return request
    others = {name: value for name, value in extensions.items() if name != TASKS}
    capabilities = request.capabilities | {"extensions": others}
    return replace(request, capabilities=capabilities, meta=request.meta | {CAPABILITIES_KEY: capabilities})


async def _give_up(why: str) -> None:
    raise UnsettledError(f"the upstream {why}.")


def _reason(error: ProtocolError) -> object:
    return error.data.get(ERROR_KEY) if type(error.data) is dict else None


def _as_result(value: object) -> Json:
    """A step holds the upstream's result, or else whatever an operator said that the tool returned."""
    if isinstance(value, dict) and "resultType" in value:
        return value
    return text_result(value) if isinstance(value, str) else structured_result(encode(value))
