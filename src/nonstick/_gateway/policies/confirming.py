"""`confirmByLink`: an upstream's yes-or-no questions go to a page, for a host that cannot show them."""

from collections.abc import Awaitable
from dataclasses import replace

from ..._confirming.section import offer_link
from ..._operations import links
from ..._operations.answers import InputRequest
from ..._operations.engine import execute
from ..._operations.errors import CallAgain, Refusal
from ..._operations.identity import identify
from ..._operations.round import Round
from ..._operations.run_options import RunOptions, WorkerRun
from ..._operations.tasks import WAITING
from ..._outbound.link import member
from ..._protocol.confirmation import is_yes_or_no
from ..._protocol.envelope import mapping
from ..._protocol.errors import missing_capability
from ..._protocol.messages import CAPABILITIES_KEY, LINK_KEY, Json, Needs, declares
from ..._protocol.methods import ROUND_PARAMS
from ..._protocol.request_extensions import LinkPrefix
from ..._runtime.runtime import Runtime
from ..routed import Forward, Routed, UpstreamTool
from ..upstreams.bridge import required_capability
from .once import converse


class ConfirmByLink:
    """It stands before `once`, which gives the link for its own tools. Any other call is an operation once it asks."""

    needs = Needs.PARAMS | Needs.RESULT | Needs.STORE

    def __init__(self, upstream: str, runtime: Runtime) -> None:
        self._upstream = upstream
        self._runtime = runtime

    async def __call__(self, request: Routed, call_next: Forward) -> Json:
        if request.method == "tasks/get":
            return await self._poll(request, call_next)
        if request.tool is None or request.extensions.get(WorkerRun) is not None:  # a kept call has its link
            return await call_next(request)
        if not offer_link(self._runtime, request) or request.tool.is_operation:
            return await call_next(request)
        try:
            return await self._call(request, request.tool, call_next)
        except CallAgain:
            return await self(request, call_next)

    async def _call(self, request: Routed, tool: UpstreamTool, call_next: Forward) -> Json:
        options = RunOptions(
            f"{self._upstream}/{tool.name}", "upstream", arguments=mapping(request.params, "arguments")
        )
        # Two upstreams may have tools of one name, and their calls must not be taken for each other.
        own = replace(request, params=request.params | {"name": options.name})
        round, first = Round(self._runtime, own, options), None
        round.identity = await links.earlier_call(round)
        if round.identity is None:
            first = await call_next(request)
            if first.get("resultType") != "input_required" or not _needs_page(first, request):
                return first
            round = Round(self._runtime, _first_round(own), options)
        return await converse(round, _first_round(request), replace(tool, keyed=False), call_next, first=first)

    async def _poll(self, request: Routed, call_next: Forward) -> Json:
        """A task that asks is shown as working, with the link. The poll after the user's answer passes that on."""
        task = await call_next(request)
        questions = {key: each for key, each in member(task, "inputRequests").items() if _is_for_page(each)}
        if task.get("status") != "input_required" or not questions or not offer_link(self._runtime, request):
            return task
        working = {name: value for name, value in task.items() if name != "inputRequests"} | {"status": "working"}
        if (link := await self._answer_task(request, questions, call_next)) is None:
            return working
        message = f"{WAITING}the user's confirmation. Show them this link, where only they can answer: {link}"
        return working | {"statusMessage": message, "_meta": member(task, "_meta") | {LINK_KEY: link}}

    async def _answer_task(self, request: Routed, questions: Json, call_next: Forward) -> str | None:
        """Gives the link, until all the questions have answers. A task takes each once, so sending them is no step."""
        asking = {"taskId": request.params["taskId"], "questions": questions}
        call = replace(request, method="tools/call", params={"name": self._upstream, "arguments": asking})
        identity = identify(self._runtime, call, f"task of {self._upstream}", "caller", list(asking), asking)
        round = Round(self._runtime, call, RunOptions(self._upstream, "upstream", identity=identity))
        if (link := await links.open_link(round)) is not None:
            return link

        async def answer() -> Json:
            responses = {}
            for key, each in questions.items():
                question = InputRequest(each["method"], each["params"], [("elicitation", "form")], dict, key)
                responses[key] = await round.ask(question)
            params = {"taskId": asking["taskId"], "inputResponses": responses}
            await call_next(replace(request, method="tasks/update", params=params))
            return {"content": []}

        try:
            await execute(round, answer)
        except Refusal as refusal:
            return refusal.details.get("link")
        return None


class DeclareForms:
    """An upstream asks only a client that can answer. This stands after `once`, which must know what the host can."""

    needs = Needs.PARAMS

    def __call__(self, request: Routed, call_next: Forward) -> Awaitable[Json]:
        if request.method != "tools/call" or request.extensions.get(LinkPrefix) is None:
            return call_next(request)
        elicitation: Json = member(request.capabilities, "elicitation") | {"form": {}}
        capabilities = request.capabilities | {"elicitation": elicitation}
        return call_next(
            replace(request, capabilities=capabilities, meta=request.meta | {CAPABILITIES_KEY: capabilities})
        )


def _first_round(request: Routed) -> Routed:
    return replace(request, params={name: value for name, value in request.params.items() if name not in ROUND_PARAMS})


def _is_for_page(question: object) -> bool:
    return isinstance(question, dict) and is_yes_or_no(question.get("method"), member(question, "params"))


def _needs_page(result: Json, request: Routed) -> bool:
    """Raises if a question can be answered neither there nor by the host."""
    questions = member(result, "inputRequests")
    for key in questions:
        question = member(questions, key)
        needed = required_capability(str(question.get("method")), member(question, "params"))
        if not _is_for_page(question) and not declares(request.capabilities, *needed):
            raise missing_capability(*needed)
    return any(map(_is_for_page, questions.values()))
