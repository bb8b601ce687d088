"""The course of one history: a storm of calls and faults, a pause for things to settle, and a calm to finish in."""

import asyncio
import json
from dataclasses import replace

from .callers import CENTS, OTHER_CENTS, Callers, Message
from .judge import Told
from .operators import OPEN, Operator
from .outsiders import Outsiders
from .replica import LIMITS
from .surroundings import topic

_GAPS = (0, 0.002, 0.01, 0.03, 0.03, 0.1, 0.1, 0.4, 1.2)
_LAST_GAPS = (0, 0.03, 0.4, 1.2, 2.5, 5)  # faults go on meanwhile, and meet what runs without a client
_TRIES = 8
_POLLS = 60
_PATIENCE = 30  # how often to look again at what goes on by itself
# Which outside state each kind of block reads.
_READS = {
    "branch": "express",
    "check": "funds",
    "early return": "funds",
    "bug": "broken",
    "loop": "people",
    "closure loop": "people",
    "named loop": "people",
}


class Story:
    def __init__(self, world):
        self.world, self.random, self.program = world, world.random, world.program
        self.callers = Callers(world)
        self.operator = Operator(world)
        self.outsiders = Outsiders(world, self.operator)
        self.comes_back = self.random.random() < 0.85  # if not, there is no second call until the very end
        self.people = ["alice", "bob"] if self.random.random() < (0.7 if self.program.shared else 0.1) else ["alice"]
        self.tasks = self.program.task or "detach" in self.program.kinds
        self.willingness = self.random.choice([1, 0.8, 0.6])
        self.other_arguments = self.random.choice([0, 0, 0.3])
        self.first_calls = {}  # by operation
        self.conversations = []

    async def tell(self):
        world = self.world
        if self.program.has_basket:
            for caller in self.people:
                await self.callers.make_basket(caller)
        world.calm = False
        if "bug" in self.program.kinds:
            world.change_outside("broken", self.random.random() < 0.6)
        if self.awaits_word and self.random.random() < 0.2:
            await self.outsiders.signal(topic("order" if self.program.once else "order 1"))
        await self.call()
        for _ in range(self.random.randint(2, self.random.choice([10, 10, 16]))):
            await asyncio.sleep(self.random.choice(_GAPS))
            actions = self.actions()
            await self.random.choices(list(actions), list(actions.values()))[0]()
        await asyncio.sleep(self.random.choice(_LAST_GAPS))
        await self.settle()
        obliging = asyncio.create_task(self.keep_obliging())
        for operation, message in self.first_calls.items():
            await self.finish(operation, message)
        obliging.cancel()
        await self.operator.look("at the end")

    @property
    def awaits_word(self):
        return any(kind.startswith("signal") for kind in self.program.kinds)

    def actions(self):
        """What can happen now, and how likely each is."""
        callers, world = self.callers, self.world
        return {
            self.call: 6 * self.comes_back,
            self.answer: 8 * bool(callers.dialogs),
            self.repeat: 4 * self.comes_back * any(map(self.may_repeat, callers.sent)),
            self.disconnect: 3 * bool(callers.connections),
            self.poll: 2 * bool(callers.polls),
            self.cancel: 2 * bool(callers.polls),
            self.upset: 1.5,
            self.change_outside: 3 * bool(self.changeable()),
            self.deploy: 5 * (world.release.successor is not None),
            self.operate: 3,
            self.signal: 5 * self.awaits_word,
            self.outsiders.decide: 8 * ("approval" in self.program.kinds),
        }

    def decide(self):
        if self.random.random() < 0.3:
            return None
        return self.random.random() < self.willingness

    def begin(self, message):
        work = self.callers.converse(message, self.random.choice([1, 3, 6, 6]), self.decide)
        self.conversations.append(asyncio.create_task(work))

    async def call(self):
        caller = self.random.choice(self.people)
        order = "order" if self.program.once else f"order {len(self.first_calls) + 1}"
        cents = OTHER_CENTS if self.random.random() < self.other_arguments else CENTS
        message = Message(caller, order, cents, tasks=self.tasks and self.random.random() < 0.8)
        self.first_calls.setdefault(self.callers.operation(message), message)
        self.begin(message)

    async def answer(self):
        dialog = self.callers.dialogs.pop(self.random.randrange(len(self.callers.dialogs)))
        self.begin(dialog.answered(self.random.random() < 0.55))

    def may_repeat(self, message):
        """Without `once`, a call that starts afresh is another operation."""
        return bool(self.program.once or message.params) and message.method != "tasks/get"

    async def repeat(self):
        self.begin(self.random.choice([each for each in self.callers.sent if self.may_repeat(each)]))

    async def disconnect(self):
        self.callers.disconnect(self.random.choice(list(self.callers.connections)))

    async def poll(self):
        self.begin(self.random.choice(self.callers.polls))

    async def cancel(self):
        self.begin(replace(self.random.choice(self.callers.polls), method="tasks/cancel"))

    async def signal(self):
        order = self.random.choice(list(self.first_calls.values())).order
        self.conversations.append(asyncio.create_task(self.outsiders.signal(topic(order))))

    async def upset(self):
        self.world.upset(self.world.replica())

    def changeable(self):
        names = [_READS[kind] for kind in self.program.kinds if kind in _READS]
        return names + ["price"] * ("=price" in self.program.source or "{price}" in self.program.source)

    async def change_outside(self):
        name = self.random.choice(self.changeable())
        value = self.world.outside[name]
        if name == "people":
            value = (*value[1:], value[0])
        elif name == "price":
            value += 1
        else:
            value = not value
        self.world.change_outside(name, value)

    async def deploy(self):
        """One replica or all of them, so that both versions may run side by side."""
        world = self.world
        old = world.serving()[: self.random.randint(1, 2)]
        world.release = world.release.successor
        world.note("deploy", change=world.release.deploy)
        for replica in old:
            if replica.state == "up":
                replica.shut_down()

    async def operate(self):
        rows = [row for row in await self.operator.look() if row["status"] in OPEN]
        if not rows:
            return
        row = self.random.choice(rows)
        if self.random.random() < (0.5 if row["status"] == "stalled" else 0.1):
            await self.operator.resume(row)
        elif not self.world.is_quiet():
            await self.operator.resolve_in_haste(row)
        elif self.random.random() < 0.3:
            await self.operator.abandon(row, undo=self.random.random() < 0.85)
        else:
            await self.operator.resolve(row, resume=self.random.random() < 0.5)

    async def settle(self):
        """No more faults. Wait for what is on its way, for leases to lapse and for tasks to be taken over."""
        world = self.world
        world.calm = True
        world.note("calm")
        await asyncio.gather(*self.conversations)
        for replica in world.serving():
            if replica.program is not world.release:
                await self.until(lambda replica=replica: replica.state == "up")
                replica.shut_down()
        await self.until(lambda: world.is_quiet() and all(each.state != "stopping" for each in world.replicas))
        for replica in world.serving():
            await self.callers.use_the_store(replica)
        await asyncio.sleep(LIMITS.lease * 2)
        await self.come_to_rest()
        await self.operator.look("settled")
        if self.program.waits:
            for _ in range(_PATIENCE):
                if not await self.outsiders.oblige():
                    break
                await asyncio.sleep(LIMITS.lease / 2)
                await self.come_to_rest()
            await self.come_to_rest()
            await self.operator.look("settled")
        world.change_outside("broken", False)
        world.change_outside("funds", True)

    async def come_to_rest(self):
        for _ in range(_PATIENCE):
            rows = await self.operator.look()
            if all(row["status"] != "running" for row in rows) and self.world.is_quiet():
                break
            await asyncio.sleep(LIMITS.lease)

    async def keep_obliging(self):
        while self.program.waits:
            await asyncio.sleep(0.3)
            await self.outsiders.oblige()

    async def until(self, condition):
        while not condition():
            await asyncio.sleep(0.1)

    async def finish(self, operation, message):
        """Get an operation to its end, or else abandon it and start again."""
        if self.program.once:
            message = replace(message, tasks=self.tasks)
            finished = await self.pursue(operation, message)
            self.world.note("pursued", operation=operation, finished=finished)
            if not finished:
                await self.abandon(operation)
                self.world.note("restarted", operation=operation, finished=await self.pursue(operation, message))
        else:
            await self.abandon(operation)
        if self.program.edits:
            seats = await self.callers.helper(message.caller, "seats", basket=self.callers.basket(message))
            self.world.note("basket", operation=operation, seats=json.loads(seats))

    async def rows(self, operation):
        return [row for row in await self.operator.look() if row["operation"] == operation]

    async def abandon(self, operation):
        """The second time closes one that could not be undone."""
        for _ in range(2):
            await self.come_to_rest()
            rows = [row for row in await self.rows(operation) if row["status"] in OPEN]
            for row in rows:
                await self.operator.abandon(row)
            if not self.world.abandoning:
                break

    async def pursue(self, operation, message):
        """Say yes to everything and follow the server's advice. Call the operator only when told to."""
        refusals, resumed = 0, False
        for _ in range(_TRIES):
            told = await self.outcome(message)
            if told.says in ("Done", "Nothing to do"):
                return True
            if told.reason == "outcome_unknown" and not told.retry:
                await self.until(self.world.is_quiet)
                for row in await self.rows(operation):
                    await self.operator.resolve(row)
            elif "undoing it has failed" in told.text and not resumed:  # only its own caller's repeat would retry that
                resumed = True
                for row in await self.rows(operation):
                    await self.operator.resume(row)
                await self.come_to_rest()
            elif told.reason == "idempotency_key_in_progress":
                await asyncio.sleep(LIMITS.lease)
            elif told.reason != "outcome_unknown" and (refusals := refusals + 1) == 4:
                break
        return False

    async def outcome(self, message):
        for _ in range(_PATIENCE):
            told = Told(await self.callers.converse(message, _POLLS, lambda: True))
            if told.reason != "pending":
                break
        return told
