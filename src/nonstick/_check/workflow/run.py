"""Carries out the workflow's calls, answers their questions and counts their effects."""

import asyncio
import itertools
import secrets
from collections import ChainMap
from typing import Any

from ..._outbound.link import member
from ..._protocol.messages import Json
from ..clients.eras import ROUNDS, CheckClient, Message, NewClient, owner_client, too_many_rounds
from ..clients.exchange import CheckExchange
from ..context import CheckContext, Failed, NotRun
from ..deployment.replicas import Replica
from ..reports.results import plural
from .counting import count
from .extraction import extract
from .schema import WorkflowCall, fill, placeholders

# An effect may trail its reply, so the last count waits this long.
_SETTLE = 0.25
# How long after its time something must have expired. A server may count in whole seconds.
GRACE = 1.2


class WorkflowRun:
    """One pass through the workflow, with its own `${unique}`, `${marker}` and saved values."""

    def __init__(self, ctx: CheckContext, client: CheckClient | None = None) -> None:
        self.ctx = ctx
        self.workflow = ctx.workflow
        self.client = client or owner_client(ctx)
        self.questions = 0
        own: Json = {"unique": secrets.token_hex(12), "marker": f"marker{secrets.token_hex(8)}"}
        self.values: ChainMap[str, Any] = ChainMap(own, ctx.deployment.env)
        self._starting_count = 0

    def message(self, call: WorkflowCall) -> Message:
        params = {"name": call.tool, "arguments": fill(call.arguments, self.values)}
        headers = {name: str(value) for name, value in fill(call.headers, self.values).items()}
        if call.meta:
            params["_meta"] = fill(call.meta, self.values)
        return Message("tools/call", params, headers)

    @property
    def effect(self) -> Message:
        return self.message(self.workflow.effect)

    @property
    def read_request(self) -> Message | None:
        uri = self.workflow.resource
        return Message("resources/read", {"uri": fill(uri, self.values)}) if uri else None

    @property
    def handle(self) -> str:
        """The name of the saved value that is the handle."""
        name = self.workflow.handle_name
        if name is None or not any(name in call.names for call in (*self.workflow.calls, self.workflow.effect)):
            raise NotRun("The workflow passes no handle between calls.", "If the server has handles, `save` one.")
        return name

    def requests_with_handle(self) -> list[Message]:
        """Every request of the workflow that presents the handle."""
        requests = [self.message(call) for call in self.workflow.calls if self.handle in call.names]
        if self.read_request and self.handle in placeholders(self.workflow.resource):
            requests.append(self.read_request)
        if self.handle in self.workflow.effect.names:
            requests.append(self.effect)
        return requests

    async def prepare(self, *replicas: Replica) -> None:
        """Make the calls that lead up to the effect, on these replicas in turn, and start counting."""
        for call, replica in zip(self.workflow.calls, itertools.cycle(replicas)):
            done = await self.call(call, replica)
            self.values.update({name: extract(done, how) for name, how in call.save.items()})
        self.questions = 0
        await self.count_from_here()

    async def count_from_here(self) -> None:
        self._starting_count = await count(self.ctx)

    async def arrange(self, replica: Replica | None = None) -> None:
        """`prepare` on one replica, for a check that is about something else: a failure here is NotRun."""
        try:
            await self.prepare(replica or self.ctx.a)
        except Failed as failure:
            raise NotRun(f"The scene could not be set. {failure}") from None

    async def call(self, call: WorkflowCall, here: Replica, there: Replica | None = None) -> CheckExchange:
        """Make a call on `here`, and answer its questions on `there`. Raises Failed unless it succeeds."""
        done = await self.client.complete(self.message(call), here, there or here, self.answer)
        if not done.ok:
            raise Failed(f"{call.tool} failed on {done.replica.name}: {done.quoted}.")
        self.expect(call, done, done.text)
        return done

    def expect(self, call: WorkflowCall, done: CheckExchange, text: str) -> None:
        if call.expect is not None and (expected := str(fill(call.expect, self.values))) not in text:
            raise Failed(f"{call.tool} gave {done.quoted} on {done.replica.name}, which lacks {expected!r}.")

    async def reach_question(
        self, client: NewClient, replica: Replica, number: int = 1
    ) -> tuple[CheckExchange, Message]:
        """Call the effect until it asks question `number`. Returns that exchange, and the unsent answer."""
        tool = self.workflow.effect.tool
        message = self.effect
        if not self.ctx.deployment.questions:
            raise no_question(self)
        for _ in range(ROUNDS):
            if not (asked := await client.send(replica, message)).needs_input:
                raise NotRun(f"{tool} gave {asked.quoted} instead of its question.")
            message = await message.continuing(asked, self.answer)
            if self.questions >= number:
                return asked, message
        raise too_many_rounds(asked)

    def answer(self, question: Json) -> Json:
        """Accept. A field takes the workflow's answer, or true if it is a boolean, or its default."""
        if question.get("method") != "elicitation/create":
            raise NotRun(f"The server asked for {question.get('method')}, which this client did not declare.")
        self.questions += 1
        if member(question, "params").get("mode") == "url":
            return {"action": "accept"}
        schema = member(member(question, "params"), "requestedSchema")
        fields = member(schema, "properties")
        required = schema.get("required")
        content = {}
        for name in fields:
            field = member(fields, name)
            if name in self.workflow.answers:
                if missing := min(placeholders(self.workflow.answers[name]) - self.values.keys(), default=None):
                    raise NotRun(f"The answer {name!r} uses ${{{missing}}} too soon.", "Save it in an earlier call.")
                content[name] = fill(self.workflow.answers[name], self.values)
            elif field.get("type") == "boolean":
                content[name] = True
            elif "default" in field:
                content[name] = field["default"]
            elif isinstance(required, list) and name in required:
                raise NotRun(f"The server asks for {name!r}.", "Give it a value under [answers] in the workflow.")
        return {"action": "accept", "content": content}

    async def effects_so_far(self) -> int:
        """The number of effects since counting began, right now."""
        return await count(self.ctx) - self._starting_count

    async def count_effects(self) -> int:
        """The final number of effects, after a pause for any that trails its reply."""
        await asyncio.sleep(_SETTLE)
        seen = await self.effects_so_far()
        self.ctx.note(f"counted {plural(seen, 'effect')}")
        return seen

    async def expect_one_effect(self) -> None:
        if (seen := await self.count_effects()) != 1:
            raise Failed(f"{self.workflow.effect.tool} succeeded, but the count rose by {seen} instead of 1.")


def no_question(run: WorkflowRun) -> NotRun:
    return NotRun(f"{run.workflow.effect.tool} asks no question.")


async def stranger_client(ctx: CheckContext) -> NewClient:
    """A client with the second user's token. The token is tried first, since a bad one makes everything refused."""
    if ctx.deployment.stranger is None:
        raise NotRun("The workflow names no second identity.", "Set `stranger` under [identities].")
    client = NewClient(ctx, ctx.deployment.stranger, "stranger:")
    if not (listed := await client.send(ctx.b, Message("tools/list", {}))).ok:
        raise NotRun(f"The stranger's own token does not work: {listed.quoted}.", "Give it a valid token.")
    return client
