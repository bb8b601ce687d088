"""Clients: what they send, and what they do with each reply."""

import asyncio
from dataclasses import dataclass, field, replace

from nonstick._protocol.messages import IDEMPOTENCY_KEY, TASKS

from .desks import Desks
from .judge import Told
from .loop import deliver

CENTS = 10
OTHER_CENTS = 99999

_POLL = 0.3
_ASKABLE = {"elicitation": {"form": {}}}
_WITH_TASKS = {"extensions": {TASKS: {}}}
_RESPONSES = {True: {"action": "accept", "content": {}}, False: {"action": "decline"}}


@dataclass(frozen=True)
class Message:
    """A request, which can be sent any number of times."""

    caller: str
    order: str
    cents: int
    tasks: bool  # whether the client declares that extension
    asks: bool = True  # whether it can show a question. If not, its user is given a link
    method: str = "tools/call"  # or "page", for a visit to such a link
    params: dict = field(default_factory=dict)
    call: int | None = None  # for a request about a task: the call that was given the task
    visitor: str | None = None  # who opens the link, if not the caller
    answer: dict | None = None  # the question, whether the answer is yes, and the number of the dialog


@dataclass(frozen=True)
class Dialog:
    """A question on a user's screen."""

    number: int
    message: Message  # what carries the answer
    key: str
    question: str

    def answered(self, yes):
        if self.message.method == "page":
            params = self.message.params | {"answer": "yes" if yes else "no"}
        else:
            params = self.message.params | {"inputResponses": {self.key: _RESPONSES[yes]}}
        answer = {"question": self.question, "yes": yes, "dialog": self.number}
        return replace(self.message, params=params, answer=answer)


async def use_the_store(world, replica):
    """As other customers would. A replica looks for lapsed leases only once it has opened the store."""
    id = f"helper {next(world.scheduler.numbers)}"
    _, reply = replica.send(id, "eve", "tasks/get", {"taskId": "none"}, {}, _WITH_TASKS)
    await reply


class Callers:
    """Those of one order."""

    def __init__(self, order):
        self._order, self._world = order, order.world
        self._baskets = {}
        self._shown = {}
        self.desks = Desks(order)
        self.sent = []
        self.dialogs = []
        self.polls = []
        self.connections = {}

    def operation(self, message):
        return self._world.program.operation(message.caller, message.order, message.cents)

    async def helper(self, caller, tool, **arguments):
        """Call one of the tools that are not under test, at a time when nothing fails."""
        world = self._world
        params = {"name": world.program.prefix + tool, "arguments": arguments}
        _, reply = world.replica().send(f"helper {next(world.scheduler.numbers)}", caller, "tools/call", params, {}, {})
        return (await reply)["result"]["content"][0]["text"]

    async def ask_for_balance(self, caller, replica):
        order, world = self._order, self._world
        number = order.note("balance", replica=replica.name, **order.account(caller))
        params = {"name": f"{world.program.prefix}balance", "arguments": {"order": order.name}}
        reply = await replica.send(f"balance {number}", caller, "tools/call", params, {}, {})[1]
        if reply is not None and (told := Told(reply, has_report=False)).is_error:
            order.note("no token", request=number, reason=told.reason)

    async def make_basket(self, caller):
        owner = None if self._world.program.shared else caller
        if owner not in self._baskets:
            self._baskets[owner] = await self.helper(caller, "new_basket")

    def basket(self, message):
        return self._baskets[None if self._world.program.shared else message.caller]

    async def send(self, message):
        """Gives the reply, or None if there was none. Questions and tasks in it are kept for later."""
        order, replica, sender = self._order, self._world.replica(), message.visitor or message.caller
        params, meta = self._wire(message)
        id = order.note(
            "request",
            replica=replica.name,
            operation=self.operation(message),
            caller=sender,
            cents=message.cents,
            method=message.method,
            tasks=message.tasks,
            continues="requestState" in params,
            call=message.call,
            answer=message.answer,
            desk=self.desks.of(message.caller)[1] if "desk" in params.get("arguments", ()) else None,
        )
        self.sent.append(message)
        capabilities = (_WITH_TASKS if message.tasks else {}) | (_ASKABLE if message.asks else {})
        cancellation, pending = replica.send(id, sender, message.method, params, meta, capabilities)
        self.connections[id] = replica, cancellation, pending
        reply = await pending
        del self.connections[id]
        if reply is None:
            order.note("no reply", request=id)
            return None
        number = order.note("reply", request=id, **reply)
        self._keep(message, id, number, reply.get("result", {}))
        return reply

    def _wire(self, message):
        program = self._world.program
        if message.method != "tools/call":
            return dict(message.params), {}
        arguments = {"order": message.order, "cents": message.cents}
        if program.has_basket:
            arguments["basket"] = self.basket(message)
        if program.live:
            arguments["desk"] = self.desks.of(message.caller)[0]
        meta = {IDEMPOTENCY_KEY: f"key of {message.order}"} if program.once == "key" else {}
        return {"name": f"{program.prefix}buy", "arguments": arguments, **message.params}, meta

    def _keep(self, message, id, number, result):
        if result.get("resultType") == "task":
            about = {"taskId": result["taskId"]}
            self.polls.append(replace(message, method="tasks/get", params=about, call=id, answer=None))
        if result.get("question"):
            number = self._shown.setdefault(message.params["link"], number)
            self.dialogs.append(Dialog(number, message, "", result["question"]))
        for key, request in result.get("inputRequests", {}).items():
            if "requestState" in result:
                carrier = replace(message, params={"requestState": result["requestState"]})
            else:
                carrier = replace(message, method="tasks/update")
                number = self._shown.setdefault((message.params["taskId"], key), number)  # every poll shows it
            self.dialogs.append(Dialog(number, carrier, key, request["params"]["message"]))

    def disconnect(self, id):
        replica, cancellation, pending = self.connections[id]
        self._order.note("disconnect", request=id)
        replica.loop.call_soon(cancellation.abandon)
        deliver(pending, None)

    async def converse(self, message, rounds, decide):
        """Follow a call through its questions and its task. Gives the last reply.

        `decide` gives each answer, or None to leave the dialog open.
        """
        call = replace(message, method="tools/call", params={}, call=None, visitor=None, answer=None)
        for _ in range(rounds):
            reply = await self.send(message)
            result = (reply or {}).get("result", {})
            if result.get("resultType") == "task":
                message = self.polls[-1]
            elif link := result.get("result", result).get("_meta", {}).get("nonstick/link"):
                if "/confirm/" not in link:
                    break
                message = replace(call, method="page", params={"link": link})
            elif "inputRequests" in result or result.get("question"):
                if (yes := decide()) is None:
                    break
                message = self.dialogs.pop().answered(yes)
            elif message.method == "page":
                message = call
            elif message.method == "tasks/update":
                message = replace(message, method="tasks/get", params={"taskId": message.params["taskId"]}, answer=None)
            elif result.get("status") != "working":
                break
            if message.method == "tasks/get":
                await asyncio.sleep(_POLL)
        return reply
