"""One pass through the workflow, with values of its own."""

import asyncio
import itertools
import secrets
from collections import ChainMap
from typing import Any

from ..._outbound.link import member
from ..._protocol.messages import Json
from ..clients.eras import ROUNDS, CheckClient, Message, NewClient, endless, owner
from ..clients.exchange import CheckExchange
from ..deployment.replicas import Replica
from ..reports.results import plural
from ..scene import Failed, NotRun, Scene
from .counting import count
from .picking import pick
from .schema import WorkflowCall, fill, placeholders

# An effect may trail its reply, so the last count waits this long.
_SETTLE = 0.25
# How long after its time something must have expired. A server may count in whole seconds.
GRACE = 1.2


class Journey:
    def __init__(self, scene: Scene, client: CheckClient | None = None) -> None:
        self.scene = scene
        self.workflow = scene.workflow
        self.client = client or owner(scene)
        self.questions = 0
        own: Json = {"unique": secrets.token_hex(12), "marker": f"marker{secrets.token_hex(8)}"}
        self.values: ChainMap[str, Any] = ChainMap(own, scene.deployment.env)
        self._before = 0

    def message(self, call: WorkflowCall) -> Message:
        params = {"name": call.tool, "arguments": fill(call.arguments, self.values)}
        headers = {name: str(value) for name, value in fill(call.headers, self.values).items()}
        return Message("tools/call", params | ({"_meta": fill(call.meta, self.values)} if call.meta else {}), headers)

    @property
    def effect(self) -> Message:
        return self.message(self.workflow.effect)

    @property
    def reading(self) -> Message | None:
        uri = self.workflow.resource
        return Message("resources/read", {"uri": fill(uri, self.values)}) if uri else None

    @property
    def handle(self) -> str:
        """The name of the saved value that is the handle."""
        name = self.workflow.handle_name
        if name is None or not any(name in call.names for call in (*self.workflow.calls, self.workflow.effect)):
            raise NotRun("The workflow passes no handle between calls.", "If the server has handles, `save` one.")
        return name

    def uses(self) -> list[Message]:
        """Every request of the workflow that presents the handle."""
        calls = [self.message(call) for call in self.workflow.calls if self.handle in call.names]
        reads = [self.reading] if self.reading and self.handle in placeholders(self.workflow.resource) else []
        return calls + reads + ([self.effect] if self.handle in self.workflow.effect.names else [])

    async def prepare(self, *replicas: Replica) -> None:
        """Make the calls that lead up to the effect, on these replicas in turn, and start counting."""
        for call, replica in zip(self.workflow.calls, itertools.cycle(replicas)):
            done = await self.run(call, replica)
            self.values.update({name: pick(done, how) for name, how in call.save.items()})
        self.questions = 0
        await self.count_from_here()

    async def count_from_here(self) -> None:
        self._before = await count(self.scene)

    async def arrange(self, replica: Replica | None = None) -> None:
        """The same, where it is not what is being tested."""
        try:
            await self.prepare(replica or self.scene.a)
        except Failed as failure:
            raise NotRun(f"The scene could not be set. {failure}") from None

    async def run(self, call: WorkflowCall, here: Replica, there: Replica | None = None) -> CheckExchange:
        done = await self.client.complete(self.message(call), here, there or here, self.answer)
        if not done.ok:
            raise Failed(f"{call.tool} failed on {done.replica.name}: {done.said}.")
        self.expect(call, done, done.text)
        return done

    def expect(self, call: WorkflowCall, done: CheckExchange, text: str) -> None:
        if call.expect is not None and (expected := str(fill(call.expect, self.values))) not in text:
            raise Failed(f"{call.tool} gave {done.said} on {done.replica.name}, which lacks {expected!r}.")

    async def question(self, client: NewClient, replica: Replica, number: int = 1) -> tuple[CheckExchange, Message]:
        """The round that holds the effect's question of this number, and the request that answers it."""
        tool, message = self.workflow.effect.tool, self.effect
        if not self.scene.deployment.questions:
            raise unasked(self)
        for _ in range(ROUNDS):
            if not (asked := await client.send(replica, message)).asks:
                raise NotRun(f"{tool} gave {asked.said} instead of its question.")
            message = await message.continuing(asked, self.answer)
            if self.questions >= number:
                return asked, message
        raise endless(asked)

    def answer(self, question: Json) -> Json:
        """Accept. A field takes the workflow's answer, or true if it is a boolean, or its default."""
        if question.get("method") != "elicitation/create":
            raise NotRun(f"The server asked for {question.get('method')}, which this client did not declare.")
        self.questions += 1
        if member(question, "params").get("mode") == "url":
            return {"action": "accept"}
        schema = member(member(question, "params"), "requestedSchema")
        content, fields, required = {}, member(schema, "properties"), schema.get("required")
        for name in fields:
            field = member(fields, name)
            if name in self.workflow.answers:
                if missing := min(placeholders(self.workflow.answers[name]) - self.values.keys(), default=None):
                    raise NotRun(f"The answer {name!r} uses ${{{missing}}} too soon.", "Save it in an earlier call.")
                content[name] = fill(self.workflow.answers[name], self.values)
            elif field.get("type") == "boolean" or "default" in field:
                content[name] = field.get("type") == "boolean" or field["default"]
            elif isinstance(required, list) and name in required:
                raise NotRun(f"The server asks for {name!r}.", "Give it a value under [answers] in the workflow.")
        return {"action": "accept", "content": content}

    async def so_far(self) -> int:
        return await count(self.scene) - self._before

    async def effects(self) -> int:
        await asyncio.sleep(_SETTLE)
        seen = await self.so_far()
        self.scene.note(f"counted {plural(seen, 'effect')}")
        return seen

    async def exactly_one(self) -> None:
        if (seen := await self.effects()) != 1:
            raise Failed(f"{self.workflow.effect.tool} succeeded, but the count rose by {seen} instead of 1.")


def unasked(journey: Journey) -> NotRun:
    return NotRun(f"{journey.workflow.effect.tool} asks no question.")


async def stranger(scene: Scene) -> NewClient:
    """The second identity. A refusal of its token would look like a refusal of what it presents."""
    if scene.deployment.stranger is None:
        raise NotRun("The workflow names no second identity.", "Set `stranger` under [identities].")
    client = NewClient(scene, scene.deployment.stranger, "stranger:")
    if not (listed := await client.send(scene.b, Message("tools/list", {}))).ok:
        raise NotRun(f"The stranger's own token does not work: {listed.said}.", "Give it a valid token.")
    return client
