"""One logical call, through every retry, round of questions and poll of a task."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from .._protocol.errors import quoted
from .._protocol.messages import Json, text_result
from .._upstream.errors import InvalidReply, RemoteError
from .._upstream.link import FAILURES, is_error, member
from .callbacks import CallbackFailed, OnProgress, tell
from .exchange import Exchange, progress_to
from .results import OutcomeUnknown, Progress, Task
from .retries import Care, backoff, harmless

_ROUNDS = 50
_IDLE_ROUNDS = 10
_POLL_MS = 1000


@dataclass(slots=True)
class Call:
    exchange: Exchange
    retries: int
    timeout: float | None
    meta: Json = field(default_factory=dict)
    on_progress: OnProgress | None = None
    # Set for a request that may have an effect.
    care: Care | None = None
    asked: bool = False

    @property
    def _server(self) -> str:
        return self.exchange.connection.name

    async def rounds(self, method: str, params: Json) -> Json:
        """The first result that is not a request for input."""
        try:
            return await self._rounds(method, params)
        except CallbackFailed as failed:
            raise failed.error from failed.error.__cause__
        except FAILURES as error:
            if self.care:
                await self.care.raise_doubt(self._server, error, begun=self.asked)
            raise

    async def _rounds(self, method: str, params: Json) -> Json:
        idle = 0
        continuation: Json = {}
        for _ in range(_ROUNDS):
            result = await self._send(method, params | continuation)
            kind = result["resultType"]
            if kind == "complete" or (kind == "task" and method == "tools/call" and type(result.get("taskId")) is str):
                return result
            if kind != "input_required":
                raise InvalidReply(self._server, f"a result of type {quoted(kind)} makes no sense for {method}.")
            self.asked = True
            continuation = {} if result.get("requestState") is None else {"requestState": result["requestState"]}
            if questions := member(result, "inputRequests"):
                try:
                    continuation["inputResponses"], idle = await self._answers(questions), 0
                except FAILURES as error:
                    raise CallbackFailed(error) from None
            elif (idle := idle + 1) > _IDLE_ROUNDS:
                raise InvalidReply(self._server, f"it put the request off {_IDLE_ROUNDS} times, asking nothing.")
            else:
                await asyncio.sleep(backoff(idle - 3))
        raise InvalidReply(self._server, f"it was still asking questions after {_ROUNDS} rounds.")

    async def finish(self, created: Json) -> Json:
        """Follow a task that belongs to this call, so that cancelling the call cancels it."""
        try:
            await asyncio.sleep(_interval(created) if created.get("status") == "working" else 0)
            return await self.follow(created["taskId"])
        except asyncio.CancelledError:
            with suppress(*FAILURES):
                await self.exchange.send("tasks/cancel", {"taskId": created["taskId"]}, {}, 2, None)
            raise

    async def follow(self, id: str, *, known: bool = True) -> Json:
        """A task's result. Until the task is `known` to exist, a failure to find it is only that."""
        answered: set[str] = set()
        message = None
        while True:
            task = Task(await self._about(id, "tasks/get", {}, known))
            known = True
            if task.status not in ("working", "input_required"):
                return self._outcome(task)
            if self.on_progress and task.message != message:
                await tell(self.on_progress, Progress(None, None, message := task.message))
            questions = {key: each for key, each in member(task.raw, "inputRequests").items() if key not in answered}
            if questions:
                await self._about(id, "tasks/update", {"inputResponses": await self._answers(questions)}, known)
                answered.update(questions)
            await asyncio.sleep(_interval(task.raw))

    async def _about(self, id: str, method: str, params: Json, known: bool) -> Json:
        send = partial(self.exchange.send, method, params | {"taskId": id}, {}, self.timeout, None)
        try:
            return await harmless(send, self.retries)
        except FAILURES as error:
            if not known:
                raise
            cause = f"the task {quoted(id)} was started, but its outcome is unknown: {getattr(error, 'cause', error)}"
            raise OutcomeUnknown(self._server, cause, task=id) from error

    def _outcome(self, task: Task) -> Json:
        if task.status == "completed" and type(task.raw.get("result")) is dict:
            return {"resultType": "complete"} | member(task.raw, "result")
        if task.status == "cancelled":
            return text_result(task.message or "The task was cancelled.") | {"isError": True, "resultType": "complete"}
        if task.status == "failed" and is_error(task.raw):
            error = RemoteError(self._server, task.raw["error"])
            raise OutcomeUnknown(self._server, error.message, task=task.id) if error._in_doubt else error
        cause = f"the task {quoted(task.id)} ended as {quoted(task.status)}, with no result or error."
        raise OutcomeUnknown(self._server, cause, task=task.id)

    async def _answers(self, questions: Json) -> Json:
        asked = {key: member(questions, key) for key in questions}
        answer = self.exchange.callbacks.answer
        return {key: await answer(each.get("method"), member(each, "params")) for key, each in asked.items()}

    def _send(self, method: str, params: Json) -> Awaitable[Json]:
        meta = self.meta | {"progressToken": 0} if self.on_progress else self.meta
        heard = progress_to(self.on_progress) if self.on_progress else None
        send = partial(self.exchange.send, method, params, meta, self.timeout, heard)
        return self.care.send(send, self.retries) if self.care else harmless(send, self.retries)


def _interval(task: Json) -> float:
    asked = task.get("pollIntervalMs")
    return min(max(asked if isinstance(asked, int | float) else _POLL_MS, 10), 3_600_000) / 1000
