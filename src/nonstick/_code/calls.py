"""A script's tool calls. Each request to a tool is a step, so a replay of the script sends none of them again."""

import asyncio
import re
from collections import Counter
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NoReturn

import msgspec

from .._client.retries import Safety, safety_of
from .._inbound import refusals
from .._limits import setting_name
from .._operations import endings
from .._operations.answers import InputRequest
from .._operations.errors import Refusal
from .._operations.round import Round
from .._operations.tasks import WAITING
from .._outbound.link import member
from .._protocol.confirmation import plain_response
from .._protocol.envelope import encode
from .._protocol.errors import ERROR_KEY, INVALID_PARAMS, ProtocolError, ToolError, error_result, for_the_model
from .._protocol.messages import (
    AWAITING_KEY,
    CAPABILITIES_KEY,
    IDEMPOTENCY_KEY,
    LINK_KEY,
    TASKS,
    Handler,
    Json,
    Request,
    text_result,
)
from .._protocol.request_extensions import Cancellation, SpanTags
from .._protocol.rounds import TooManyRoundsError, run_rounds
from .._search.view import read_only
from .._values.digest import digest
from .bounds import Bounds, ScriptError
from .declines import with_asker
from .values import text_of

_IN_DOUBT = ("outcome_unknown", "idempotency_key_in_progress", "pending")
# Refusals that a client answers by sending the request again. Only a 503 may follow an effect.
_TRY_AGAIN = (401, 403, 429, 503)
# What the model is told of each call that writes.
_DONE = "succeeded"
_FAILED = "failed"
_FAILED_MIDWAY = "failed, perhaps midway"
_UNFINISHED = "did not finish"
_MAX_LISTED = 20
_LAST_POLL = 2  # seconds before the wall time is up
# Marks a tool's refusal of its own requestState, as when a script is resumed long after it paused.
_LAPSED = "nonstick/lapsed"
# Marks a failure that, unlike a ToolError of this server, does not say that nothing happened.
_UNSURE = "nonstick/unsure"
_STEP_NAME = re.compile(r"(.*) \(call (\d+)\)#\d+", re.DOTALL)


class Calls:
    """Makes one script's tool calls and sleeps as numbered steps, and tracks which may have changed something."""

    def __init__(self, round: Round, call_next: Handler, bounds: Bounds, deadline: float) -> None:
        self.steps = round.steps
        self.refusal: ProtocolError | None = None
        self.late = False  # a call outlasted the script's wall time
        self.limits = round.runtime.limits
        self._round = round
        self._call_next = call_next
        self._bounds = bounds
        self._deadline = deadline
        self._writes: dict[int, tuple[str, str]] = {}
        self._doubt: ScriptError | None = None
        self._failure: ScriptError | None = None  # what has ended the script, while other calls are under way
        self._turns: Counter[str] = Counter()  # how many steps each call has come to
        self._made = 0
        self._sent: set[int] = set()  # the numbers of the calls for which this round has sent a request
        self._awaited: set[int] = set()  # and of those that an earlier one found pending
        self._linked: set[int] = set()  # and of those that have given a link
        self._read_bytes = 0
        self._half_done: dict[str, ScriptError] = {}  # by the digest of a call that a repeat would not continue

    @cached_property
    def _earlier(self) -> dict[int, str]:
        """The calls of earlier requests, by number."""
        return {int(found[2]): found[1] for found in map(_STEP_NAME.fullmatch, self._recorded) if found}

    @property
    def _recorded(self) -> list[str]:
        record = self._round.operation.record
        if record is None or not (record.has_effect or record.doubts):
            return []
        return [*record.ended, *record.begun]

    def count(self, name: str) -> int:
        """Number the next call. A replay must give it the same number, or it would be made again."""
        self._made += 1
        if self._made > self._bounds.calls:
            raise self._bounds.out_of_calls()
        if self._earlier.get(self._made, name) != name:
            raise self._divergence(f"Call {self._made} is now of {name}.")
        return self._made

    def stop(self, failure: ScriptError) -> None:
        """Send nothing new. Each call still passes the steps that it has begun or recorded, so that none is hidden."""
        self._failure = failure

    def _check_stopped(self, number: int, name: str) -> None:
        """Raise what has stopped the script, unless this call's next step is one of an earlier request."""
        if (cause := self._doubt or self._failure) is not None:
            step, record = f"{name} (call {number})", self._round.operation.record
            if record is None or record.step(f"{step}#{self._turns[step] + 1}") is None:
                raise cause

    def check_replayed(self, ending: str) -> None:
        """Refuse a replay that ended before it reached every recorded call: its result would hide them."""
        if max(self._earlier, default=0) > self._made:
            raise self._divergence(ending)

    def _divergence(self, cause: str) -> Refusal:
        names = ", ".join(list(dict.fromkeys(self._earlier.values()))[:_MAX_LISTED])
        message = (
            f"An earlier request ran part of this script, and its calls are not undone: {names}. It cannot go on now, "
            "perhaps because the tools have changed. Send the very same script later, or write one for the rest alone."
        )
        return Refusal("idempotency_key_conflict", f"{message}\n{cause}", operation=self._round.operation.id)

    @property
    def wrote(self) -> bool:
        return any(status != _FAILED for _, status in self._writes.values())

    def report(self) -> str:
        """What a model must know before it runs a corrected script."""
        counts = list(Counter(entry for _, entry in sorted(self._writes.items())).items())
        listed = [f"{name} {status}" + (f" {n} times" if n > 1 else "") for (name, status), n in counts[:_MAX_LISTED]]
        if len(counts) > _MAX_LISTED:
            listed.append("and more")
        advice = "They are not undone, and a changed script would make them again."
        return f"Calls that may have changed something: {', '.join(listed)}. {advice}" if self.wrote else ""

    async def call(self, number: int, tool: Json, arguments: Json) -> Json:
        """The tool's last result, after its questions and its task."""
        first = {"name": tool["name"], "arguments": arguments}
        if (repeated := self._half_done.get(digest(first))) is not None:
            raise repeated
        result = await self._call_to_end(number, tool, first)
        while _is_pending(result):
            self._check_stopped(number, tool["name"])
            if number in self._sent:
                await self._stop_while_pending(tool["name"], result)
            self._awaited.add(number)
            if LINK_KEY in _nonstick_meta(result):
                self._linked.add(number)
            result = await self._call_to_end(number, tool, first)
        if self._doubt is not None:
            raise self._doubt
        if "nonstick/finished" in (meta := _nonstick_meta(result)) and meta.get("nonstick/retry") != "same_call":
            # Each call of a script has a key of its own, so another try would do that work again.
            message = f"The script was stopped before it called {tool['name']} again. {text_of(result)}"
            self._half_done[digest(first)] = ScriptError(message, dict(meta))
        return result

    async def _stop_while_pending(self, name: str, result: Json) -> NoReturn:
        if isinstance(link := _nonstick_meta(result).get(LINK_KEY), str):
            await self._stop_at_link(name, link)
        status = f"Tell the user that operation {_nonstick_meta(result).get('nonstick/operation')} is pending."
        await self._round.halter.halt(
            endings.Crashed(self._round.replies(self._round.held).script_pending(name, status))
        )

    async def _stop_at_link(self, name: str, link: str) -> NoReturn:
        pending = self._round.replies(self._round.held).script_at_link(name, link)
        await self._round.halter.halt(endings.Crashed(pending))

    async def _call_to_end(self, number: int, tool: Json, first: Json) -> Json:
        async def send(continuation: Json) -> Json:
            result = await self._step(number, tool, first | continuation)
            if result.get(_LAPSED) and safety_of(tool) is not Safety.UNSAFE:
                return await self._step(number, tool, first)
            return result

        async def ask(questions: Json, round: int) -> Json:
            self._check_stopped(number, tool["name"])
            return await self._ask(f"{number}.{round}", questions)

        try:
            result = await run_rounds(send, ask)
        except TooManyRoundsError as error:
            raise ScriptError(f"{tool['name']} {error}.") from None
        if result.get("resultType") == "task":
            result = await self._follow_task(number, tool["name"], result["taskId"])
            self._track(number, tool, result)
        return result

    async def sleep(self, number: int, seconds: float) -> None:
        """A step, so that a replay does not wait again."""

        async def wait() -> None:
            await asyncio.sleep(min(seconds, self._deadline - asyncio.get_running_loop().time()))

        await self.steps.step(f"sleep (call {number})", partial(wait), retry=True, effect=False)

    async def _step(self, number: int, tool: Json, params: Json) -> Json:
        async def send(params: Json) -> Any:
            self._sent.add(number)
            self._track(number, tool, None)
            result = await self._send(number, tool, params)
            if self._hides_an_earlier_try(tool, params, result):
                raise ToolError(text_of(result))  # on a later try, that leaves the step in doubt
            self._track(number, tool, result)  # here too, as the script may have failed and stopped waiting
            return result

        self._check_stopped(number, tool["name"])
        name = f"{tool['name']} (call {number})"
        self._turns[name] += 1
        retry = safety_of(tool) is not Safety.UNSAFE
        effect = False if read_only(tool) else partial(_had_effect, params, retry)
        try:
            result = _as_result(await self.steps.step(name, partial(send, params), retry=retry, effect=effect))
        except ToolError as error:  # ends the attempt, so the same request goes on from this call
            await self._round.fail(error)
        self._track(number, tool, result)
        return result

    def _hides_an_earlier_try(self, tool: Json, params: Json, result: Json) -> bool:
        """A tool that keeps no record refuses only this try. One that was interrupted may have gone through."""
        if safety_of(tool) is not Safety.IDEMPOTENT or not result.get("isError") or _is_declined(params):
            return False
        step = self._round.held.begun.get(self._round.in_step or "")
        return step is not None and step.tries > 1 and not (result.get(_LAPSED) or _had_effect(params, True, result))

    async def _send(self, number: int, tool: Json, params: Json) -> Json:
        meta: Json = {IDEMPOTENCY_KEY: digest(self._round.operation.id, self._round.held.opening.nonce, number)}
        if number in self._awaited:
            meta[AWAITING_KEY] = True
        request = self._request("tools/call", params, meta, linked=number in self._linked)
        work = self._round.runtime.spawn(request.extensions[Cancellation].serve(self._exchange(request)))
        await asyncio.wait([work], timeout=self._deadline - asyncio.get_running_loop().time())
        if not work.done():
            self.late = True
            if not read_only(tool):  # it is left to finish, and the step is in doubt
                raise TimeoutError(f"{tool['name']} outlasted its script's wall time.")
            request.extensions[Cancellation].abandon()
            return error_result(str(self._bounds.out_of_wall_time()))
        result = work.result()
        # A crash or an upstream's error may follow an effect, unless it is the answer to a No.
        tags = request.extensions[SpanTags]
        crashed_or_foreign = tags.keys() & {"error.type", "nonstick.upstream"}
        unsure = {_UNSURE: bool(crashed_or_foreign) and not _is_declined(params)}
        if isinstance(result, ProtocolError):
            if _may_follow_an_effect(tool, result, linked=number in self._linked):
                raise result  # which leaves the step in doubt
            if result.status in _TRY_AGAIN:
                self.refusal = result
                self._writes.pop(number, None)
                raise ToolError(result.message)
            lapsed = result.code == INVALID_PARAMS and "requestState" in params
            message = text_of(explained) if (explained := for_the_model(result)) else result.message
            return _failure(message, result.data) | ({_LAPSED: True} if lapsed else unsure)
        assert result is not None
        result = with_asker(result, tags)
        if _lacks_connection(tool, result):  # it is not recorded, so the same script goes on from here
            self._writes.pop(number, None)
            raise ToolError(text_of(result))
        if "structuredContent" in result and not result.get("isError"):
            result = result | {"content": []}  # it says the same again, and would be stored for nothing
        if read_only(tool) and (too_large := self._count_read(result)) is not None:
            return too_large
        return result | unsure if result.get("isError") else result

    def _count_read(self, result: Json) -> Json | None:
        """The server holds and stores each result, even one that the script drops. Gives the error, if it cannot."""
        if (size := len(encode(result))) > self.limits.step_bytes:
            limit = f"{self.limits.step_bytes} bytes, set by {setting_name(self.limits, 'step_bytes')}"
            return error_result(f"This result is larger than the limit of {limit}. Ask for less.")
        if (total := self._read_bytes + size) > self._bounds.memory_bytes:
            return error_result("With this result, the script's reads pass its memory limit. Ask for less.")
        self._read_bytes = total
        return None

    async def _exchange(self, request: Request) -> Json | ProtocolError:
        try:
            return await self._call_next(request)
        except Refusal as refusal:  # a gateway's policies raise what a server's tool returns
            return refusal.result()
        except ToolError as error:
            return error_result(str(error))
        except ProtocolError as error:
            refusals.note_error(error, request.caller, refusals.tool_of(request))
            return error

    def _request(self, method: str, params: Json, extra: Json, *, linked: bool = False) -> Request:
        """A request made for the script. It declares tasks, which the script follows itself.

        It has no progress token, since one call's progress is not the script's. A `linked` call stays with its
        link, even if this client can show questions: asked anew, it would be a second call.
        """
        outer = self._round.request
        extensions: Json = member(outer.capabilities, "extensions") | {TASKS: {}}
        capabilities = outer.capabilities | {"extensions": extensions}
        if linked:
            capabilities.pop("elicitation", None)
        meta = {name: value for name, value in outer.meta.items() if name not in ("progressToken", IDEMPOTENCY_KEY)}
        meta |= extra | {CAPABILITIES_KEY: capabilities}
        params = params | {"_meta": meta}
        return replace(
            outer,
            method=method,
            params=params,
            meta=meta,
            capabilities=capabilities,
            extensions=outer.extensions.inherited(),
        )

    async def _ask(self, prefix: str, questions: Json) -> Json:
        """Put a tool's questions to the client. The tool has checked that it can answer, and checks the answers."""
        asked = [
            self._round.ask(InputRequest(each["method"], member(each, "params"), [], dict, f"{prefix}.{key}"))
            for key, each in questions.items()
        ]
        return dict(zip(questions, await asyncio.gather(*asked), strict=True))

    async def _follow_task(self, number: int, name: str, id: str) -> Json:
        """Poll a task to its end, and answer its questions. Polls are not steps: the task stores its outcome."""
        pause, clock = 0.01, asyncio.get_running_loop().time
        held_until = min(clock() + self._round.runtime.limits.wait, self._deadline - _LAST_POLL)
        answered: set[str] = set()
        step = f"answer to task {digest(id)[:8]} of call {number}"
        responses = await self._replay_answers(number, step)
        while (task := await self._task_request("tasks/get", {"taskId": id}))["status"] in (
            "working",
            "input_required",
        ):
            self._check_stopped(number, name)
            if questions := {key: each for key, each in member(task, "inputRequests").items() if key not in answered}:
                if new := {key: each for key, each in questions.items() if key not in responses}:
                    responses |= await self._ask_for_task(number, step, new)
                passed = {key: responses[key] for key in questions}
                await self._task_request("tasks/update", {"taskId": id, "inputResponses": passed})
                answered.update(questions)
            if isinstance(link := member(task, "_meta").get(LINK_KEY), str):
                await self._stop_at_link(name, link)
            status = str(task.get("statusMessage"))
            if status.startswith(WAITING) and clock() > held_until:
                pending = self._round.replies(self._round.held).script_pending(name, f"{status} It goes on by itself.")
                await self._round.halter.halt(endings.Crashed(pending))
            await asyncio.sleep(pause := min(pause * 1.5, 1))
        if task["status"] == "completed":
            return member(task, "result")
        message = task.get("statusMessage") or f"The task {task['status']}."
        return _failure(message, member(task, "error").get("data")) | {_UNSURE: True}

    async def _ask_for_task(self, number: int, step: str, questions: Json) -> Json:
        """Answers are a step before the task gets them, so that a later No finds the yes. A No alone needs none."""
        responses = await self._ask(f"{number}.task", questions)
        if not _is_declined({"inputResponses": responses}):
            await self._record_answers(step, questions, responses)
        return responses

    async def _replay_answers(self, number: int, step: str) -> Json:
        """Pass the questions that the task no longer shows. If an answer has changed since, that stops the script."""
        round = self._round
        responses: Json = {}
        while (recorded := round.held.ended.get(f"{step}#{self._turns[step] + 1}")) is not None:
            questions = msgspec.json.decode(await round.guard(round.operation.require(recorded.value)))
            given = await self._ask(f"{number}.task", questions)
            if _is_declined({"inputResponses": given}):
                await round.fail(ToolError("The answer was No, so the call was stopped."))
            await self._record_answers(step, questions, given)
            responses |= given
        return responses

    async def _record_answers(self, step: str, questions: Json, responses: Json) -> None:
        """The step's value is the questions. The responses are its argument, to which a replay is held."""

        async def record(responses: Json) -> Any:
            return questions

        self._turns[step] += 1
        await self.steps.step(step, partial(record, responses), retry=True, effect=False)

    async def _task_request(self, method: str, params: Json) -> Json:
        try:
            return await self._call_next(self._request(method, params, {}))
        except ProtocolError as error:
            message = f"The task {params['taskId']} was started, but its outcome is unknown. {error.message}"
            raise ScriptError(message, {ERROR_KEY: "outcome_unknown"}) from None

    def _track(self, number: int, tool: Json, result: Json | None) -> None:
        """Track a call's status for `report`. A `result` of None means that the call has only begun."""
        meta = _nonstick_meta(result or {})
        if result is None or result.get("resultType", "complete") != "complete" or _is_pending(result):
            status = _UNFINISHED
        elif meta.get(ERROR_KEY) in _IN_DOUBT:  # a script that could catch this might try again
            status = _UNFINISHED
            message = f"The script was stopped at {tool['name']}. {text_of(result)}"
            self._doubt = ScriptError(message, meta | {ERROR_KEY: "outcome_unknown"})
        elif result.get(_UNSURE) or "nonstick/finished" in meta:
            status = _FAILED_MIDWAY
        elif result.get("isError"):
            status = _FAILED
        else:
            status = _DONE
        if not read_only(tool):
            self._writes[number] = tool["name"], status


def _as_result(value: Any) -> Json:
    """A step's value as a tool's result. An operator who settles a doubt gives what the tool would have returned."""
    if isinstance(value, dict) and ("resultType" in value or isinstance(value.get("content"), list)):
        return value
    if isinstance(value, str):
        return text_result(value)
    return {"content": [], "structuredContent": value}


def _may_follow_an_effect(tool: Json, error: ProtocolError, *, linked: bool) -> bool:
    """A call that a repeat can find answers an outage or a shutdown with "try again", whatever it has done by then."""
    is_found_again = linked or safety_of(tool) is not Safety.UNSAFE
    never_sent = isinstance(error.data, dict) and error.data.get(ERROR_KEY) == "upstream_unavailable"
    return error.status == 503 and not never_sent and not read_only(tool) and is_found_again


def _is_pending(result: Json) -> bool:
    """Whether a call waits, as for its user's answer at a link, and a repeat of it will get its result."""
    meta = _nonstick_meta(result)
    return meta.get(ERROR_KEY) == "pending" and "nonstick/retry" in meta


def _lacks_connection(tool: Json, result: Json) -> bool:
    """Whether the user has a service to connect, after which the call may be sent again."""
    meta = _nonstick_meta(result)
    repeatable = "nonstick/finished" not in meta or safety_of(tool) is not Safety.UNSAFE
    return meta.get(ERROR_KEY) == "not_connected" and repeatable


def _had_effect(params: Json, repeatable: bool, result: Json) -> bool:
    """False for a tool's own error, which says that nothing happened.

    A tool that is safe to repeat keeps track itself of what it does before a question, or after a No.
    """
    asks = result.get("resultType") == "input_required"
    if repeatable and not _nonstick_meta(result) and (asks or _is_declined(params)):
        return False
    return not result.get("isError") or bool(result.get(_UNSURE) or _nonstick_meta(result))


def _is_declined(params: Json) -> bool:
    """Whether a request carries answers, and each is a No."""
    responses = member(params, "inputResponses")
    actions = {plain_response(member(responses, key)).get("action") for key in responses}
    return bool(actions) and actions <= {"decline", "cancel"}


def _nonstick_meta(result: Json) -> Json:
    return {name: value for name, value in member(result, "_meta").items() if name.startswith("nonstick/")}


def _failure(message: str, data: object) -> Json:
    details = data if isinstance(data, dict) else {}
    kept = {name: details[name] for name in ("operation", "finished", "retry") if name in details}
    return error_result(message, details.get(ERROR_KEY), **kept)
