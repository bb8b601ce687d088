"""The people in a history: a host that sees its call through, and whoever ends the call's waits."""

import itertools
from collections.abc import Callable
from contextlib import suppress

from .._client.callbacks import Callbacks
from .._client.results import Task, ToolResult
from .._outbound.link import member
from .._outbound.memory import wire_headers
from .._protocol.envelope import decode, encode
from .._protocol.errors import error_result
from .._protocol.messages import CAPABILITIES_KEY, REVISION, VERSION_KEY, Caller, Json, Request
from .._protocol.rounds import run_rounds
from .deployment import StartAgain, TwoReplicas
from .replica import as_tool_error
from .story import Story, describe_reply
from .trial import Trial, invoke

_MOST_MOVES = 200  # waits and repeats in one history
_SAFE_REPEATS = 3


class NoEnd(Exception):
    """The call does not come to an end. The text says what to do about it."""


class Dialogue:
    """Like most hosts, it sends no idempotency key."""

    def __init__(self, trial: Trial, replicas: TwoReplicas, story: Story, caller: Caller, arguments: Json) -> None:
        self._trial = trial
        self._replicas = replicas
        self._story = story
        self._caller = caller
        self._call = {"name": trial.tool, "arguments": arguments}
        self._callbacks = Callbacks(trial.on_question, trial.on_sample, None)
        self._capabilities = self._callbacks.capabilities()
        if not trial.tasks:
            del self._capabilities["extensions"]
        self._ids = itertools.count(1)
        self._moves = 0

    async def run(self) -> ToolResult:
        """Gives what the caller is told in the end, once nothing more will happen by itself."""
        repeats = 0
        while True:
            result = await self._call_once()
            if result.reason in ("pending", "idempotency_key_in_progress"):
                await self._wait_out()
            elif result.reason != "outcome_unknown":
                break
            elif member(result.raw, "_meta").get("nonstick/retry") and repeats < _SAFE_REPEATS:
                repeats += 1
            elif not await self._move_on():
                break
        await self._replicas.replay_late()
        while await self._move_on():
            pass
        await self._replicas.count()
        return result

    async def _rounds(self) -> Json:
        async def send(continuation: Json) -> Json:
            return await self._replicas.call(self._request("tools/call", self._call | continuation))

        while True:
            with suppress(StartAgain):
                return await run_rounds(send, lambda questions, _: self._answer(questions))

    async def _call_once(self) -> ToolResult:
        reply = await self._rounds()
        if reply.get("resultType") == "task":
            reply = await self._follow(reply["taskId"])
            self._story.say("client", f"gets from its task {describe_reply(reply)}")
        return ToolResult(reply)

    async def _follow(self, id: str) -> Json:
        while True:
            await self._replicas.settle()
            task = Task(await self._replicas.send(self._request("tasks/get", {"taskId": id})))
            if task.status == "working":
                await self._wait_out()
            elif task.status == "input_required":
                self._count_move()
                answers = await self._answer(task.raw["inputRequests"])
                await self._replicas.send(self._request("tasks/update", {"taskId": id, "inputResponses": answers}))
            elif task.result is not None:
                return task.result.raw
            elif "error" in task.raw:
                return as_tool_error(task.raw["error"])
            else:
                return error_result(task.message or "The task is gone.")

    async def _answer(self, questions: Json) -> Json:
        return {key: await self._callbacks.answer(each["method"], each["params"]) for key, each in questions.items()}

    async def _wait_out(self) -> None:
        """Go on until the call waits for nothing but its caller."""
        self._count_move()
        while await self._move_on(only_waits=True):
            pass
        if waits := await self._waits():
            wait = waits[0]
            raise NoEnd(f"Pass on_wait=, and end the wait for the {wait['kind']} {wait['name']!r} in it.")

    async def _move_on(self, *, only_waits: bool = False) -> bool:
        """Let one more thing happen: the end of a wait, or else the next time that is due. False if nothing can."""
        isolation = self._replicas.isolation
        writes = isolation.database.writes
        await self._replicas.settle()
        waits = await self._waits()
        for wait in waits:
            if writes == isolation.database.writes and wait["kind"] != "sleep" and self._trial.on_wait is not None:
                self._story.say("test", f"calls on_wait for the {wait['kind']} {wait['name']!r}")
                await invoke(self._trial.on_wait, wait)
        if writes == isolation.database.writes:
            seconds = isolation.next_due()
            if seconds is None or (only_waits and not waits and not await self._is_running()):
                return False
            self._story.say("clock", f"moves on by {seconds:.0f} s")
            await isolation.advance(seconds)
        self._count_move()
        return True

    async def _waits(self) -> list[Json]:
        waiting = await self._trial.server.operations.list(status="waiting")
        return [wait | {"operation": each["id"]} for each in waiting for wait in each.get("waiting_for", ())]

    async def _is_running(self) -> bool:
        return bool(await self._trial.server.operations.list(status="running", limit=1))

    def _count_move(self) -> None:
        self._moves += 1
        if self._moves > _MOST_MOVES:
            raise NoEnd(f"It had waited {_MOST_MOVES} times. Have the test give it what it is waiting for.")

    def _request(self, method: str, params: Json) -> Callable[[], Request]:
        """Each copy of a request is made afresh, as it would be from the wire."""
        headers = wire_headers(self._trial.headers)

        def make() -> Request:
            meta = {VERSION_KEY: REVISION, CAPABILITIES_KEY: self._capabilities}
            sent = decode(encode(params | {"_meta": meta}))
            return Request(method, sent, next(self._ids), meta, self._capabilities, REVISION, self._caller, headers)

        return make
