"""What befalls an order that is sent as a script: its callers, its operator, and how it is brought to its end."""

import asyncio
import json
import re

from nonstick import OperationError
from nonstick._protocol.messages import IDEMPOTENCY_KEY

from .callers import CENTS, Callers
from .hosts import LEASE
from .judge.scripts import has_ended
from .operators import OPEN, Operator
from .outsiders import Outsiders
from .story import Story

_TRIES = 12
_GIVEN_UP = 0.15  # the share of scripts that nobody sends again in the calm


class ScriptCallers(Callers):
    def _wire(self, message):
        program = self._world.program
        if message.method != "tools/call":
            return dict(message.params), {}
        meta = {IDEMPOTENCY_KEY: f"key of {message.order}"} if program.once == "key" else {}
        return {"name": "run_code", "arguments": {"code": program.script(message.order)}, **message.params}, meta


class ScriptOperator(Operator):
    """It sees a script's own operation, and those of the tools that the script has called."""

    def _row(self, row):
        shown = {name: row[name] for name in ("id", "status", "caller", "steps", "waiting_for", "kind", "tool")}
        who = None if row["kind"] == "script" else json.loads(row["arguments"])["who"]
        operation = self._world.program.operation(row["caller"], self._order.name, CENTS)
        return shown | {"operation": operation, "cents": CENTS, "who": who}

    def is_quiet(self):
        """A script's lease may lapse while its replica is still at work on one of its calls."""
        return self._order.is_quiet() and all(each.state == "gone" for each in self._order.at_work.values())

    async def resolve(self, row, even_repeatable=False):
        for step in row["steps"] if row["status"] == "in_doubt" and self.is_quiet() else ():
            if step["status"] == "in doubt" and (outcome := await self._outcome(row, step["step"], even_repeatable)):
                facts = {"operation": row["operation"], "step": step["step"], **outcome}
                try:
                    await self._operations.resolve(row["id"], step=step["step"], **outcome)
                    self._order.note("resolved", **facts, resume=False)
                except OperationError as error:
                    self._order.note("not resolved", **facts, why=str(error))

    async def resolve_in_haste(self, row):
        pass

    async def _outcome(self, row, step, even_repeatable):
        """From the ledger. A script's call that may be repeated is as a rule left for the next request to settle."""
        standing = {entry["effect"]: entry["receipt"] for entry in self._order.standing(row["operation"])}
        if row["kind"] == "script":
            tool = next(each for each in self._world.program.tools if step.startswith(f"{each.name} "))
            if tool.safety and not even_repeatable:
                return None
            effects = [effect for effect, _ in tool.meanings(await self._subject(row, step))]
        else:
            name = row["tool"] if step == "body" else step.partition("#")[0]
            effects = [f"{name} {row['who']}"]
        receipts = {effect: standing[effect] for effect in effects if effect in standing}
        if len(receipts) < len(effects):
            return {"happened": False}
        is_result = row["kind"] == "script" or step == "body"
        return {"happened": True, "value": receipts if is_result else receipts[effects[0]]}

    async def _subject(self, row, step):
        """Whom a script's call is about. In a loop, the operation's history tells what the script had read."""
        tool = step.partition(" ")[0]
        if not any("loop" in block.kind and f"{tool}(" in block.source for block in self._world.program.blocks):
            return "ann"
        history = (await self._operations.show(row["id"]))["history"]
        reads = {each["step"]: each.get("value") for each in history if each.get("step", "").startswith("people ")}
        read = max((each for each in reads if _number(each) < _number(step)), key=_number)
        return reads[read]["structuredContent"][_number(step) - _number(read) - 1]


def _number(step):
    return int(re.search(r"call (\d+)", step)[1])


class ScriptStory(Story):
    def __init__(self, order, operations, runtime, is_restless):
        super().__init__(order, operations, runtime, is_restless)
        order.at_work = {}  # the replica of each run of its script, and of each call that one is making
        self.callers = ScriptCallers(order)
        self.operator = ScriptOperator(order, operations)
        self.outsiders = Outsiders(order, self.operator, operations)
        self.other_arguments = 0

    def actions(self):
        return super().actions() | {self.outsiders.decide: 8 * self.program.has("approval")}

    def changeable(self):
        return ["people"] * any("loop" in kind for kind in self.program.kinds)

    async def operate(self):
        if rows := [row for row in await self.operator.look() if row["status"] in OPEN]:
            row = self.random.choice(rows)
            if row["status"] == "stalled":
                await self.operator.resume(row)
            else:
                await self.operator.resolve(row)

    async def come_to_rest(self):
        await super().come_to_rest()
        while not self.operator.is_quiet():
            await asyncio.sleep(LEASE / 2)
            await super().come_to_rest()

    async def finish_one(self, operation, message):
        """What is then left open is a tool's call that the script has given up, or a script that nobody wants."""
        if self.random.random() >= _GIVEN_UP:
            self.order.note("pursued", operation=operation, finished=await self.pursue(operation, message))
            await self.come_to_rest()
            for row in await self.rows(operation):
                await self.operator.resolve(row)
            for row in await self.rows(operation):
                if row["status"] == "stalled" and row["kind"] == "tool":
                    await self.operator.resume(row)
        await self.abandon(operation)

    async def abandon(self, operation):
        """One that an approver has just woken is running, and is left for the next look."""
        while True:
            await self.come_to_rest()
            rows = [row for row in await self.rows(operation) if row["status"] in OPEN]
            for row in rows:
                await self.operator.abandon(row)
            if all(row["status"] != "running" for row in await self.rows(operation)):
                return

    async def pursue(self, operation, message):
        """Send the same script until it has an end of its own: its result, or an error that is not about a retry."""
        has_resolved = False
        for _ in range(_TRIES):
            if has_ended(told := await self.outcome(message)):
                return True
            await self.come_to_rest()
            if told.reason == "outcome_unknown" and not told.retry:
                for row in await self.rows(operation):
                    if row["kind"] == "script":
                        await self.operator.resolve(row, even_repeatable=has_resolved)
                has_resolved = True
        return False
