"""What befalls one order: its calls and their faults in the storm, and how it is brought to its end in the calm."""

import asyncio
import json
from dataclasses import replace

from nonstick import Caller
from nonstick._credentials.connections import Connections
from nonstick._oauth.grant import Token

from .callers import CENTS, OTHER_CENTS, Callers, Message
from .hosts import LEASE, host_for
from .issuer import RENEWING, secret_of
from .judge import Told
from .operators import OPEN, Operator
from .outsiders import Outsiders
from .programs import SERVICE
from .surroundings import race_topic, topic

_GAPS = (0, 0.002, 0.01, 0.03, 0.03, 0.1, 0.1, 0.4, 1.2)
_TRIES = 8
_POLLS = 60
_GONE = ("Desk was lost", "Desk: the handle is unknown", "a handle that it needs is gone")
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


async def until(condition):
    while not condition():
        await asyncio.sleep(0.1)


class Story:
    def __init__(self, order, operations, runtime, is_restless):
        self.order, self.world, self.runtime = order, order.world, runtime
        self.random, self.program = order.world.random, order.world.program
        self.callers = Callers(order)
        self.operator = Operator(order, operations)
        self.outsiders = Outsiders(order, self.operator, operations)
        self.is_restless = is_restless
        self.comes_back = self.random.random() < 0.85  # if not, there is no second call until the very end
        self.tasks = self.program.task or "detach" in self.program.kinds
        self.willingness = self.random.choice([1, 0.8, 0.6])
        self.other_arguments = self.random.choice([0, 0, 0.3]) * (self.program.host != "middleware operation")
        self.linked = self.random.choice([0, 0.7, 1]) * self.program.links
        self.first_calls = {}  # by operation
        self.conversations = []

    async def prepare(self):
        order = self.order
        order.note("order", restless=self.is_restless)
        for caller in order.people:
            if self.program.has_basket:
                await self.callers.make_basket(caller)
            if "token" in self.program.kinds and self.random.random() < (0.8 if self.program.refreshing else 0.5):
                await self.connect(caller)
        if "bug" in self.program.kinds:
            order.change_outside("broken", self.random.random() < (0.6 if self.is_restless else 0.2))

    async def storm(self, after):
        await asyncio.sleep(after)
        if self.program.signals and self.random.random() < 0.2:
            await self.outsiders.signal(self.topic(self.next_name()))
            await asyncio.sleep(self.random.choice([0, 0, 3]) * self.program.brief)
        await self.call()
        fewest, most = (2, self.random.choice([10, 10, 16])) if self.is_restless else (0, 1)
        for _ in range(self.random.randint(fewest, most)):
            await asyncio.sleep(self.random.choice(_GAPS))
            actions = self.actions()
            await self.random.choices(list(actions), list(actions.values()))[0]()

    def actions(self):
        """What can happen now, and how likely each is."""
        callers, kinds = self.callers, self.program.kinds
        return {
            self.call: 6 * self.comes_back,
            self.answer: 8 * bool(callers.dialogs),
            self.repeat: 4 * self.comes_back * any(map(self.may_repeat, callers.sent)),
            self.disconnect: 3 * bool(callers.connections),
            self.poll: 2 * bool(callers.polls),
            self.cancel: 2 * bool(callers.polls),
            self.upset: 1.5,
            self.change_outside: 3 * bool(self.changeable()),
            self.operate: 3,
            self.signal: 5 * bool(self.program.signals),
            self.outsiders.decide: 8 * ("approval" in kinds or "gateway approve" in kinds),
            self.connect: 3 * ("token" in kinds),
            self.ask_for_balances: 10 * self.program.refreshing,
            self.visit_desk: 12 * bool(self.program.live),
            self.intrude: 10 * any(dialog.message.method == "page" for dialog in callers.dialogs),
        }

    def decide(self):
        if self.random.random() < (0.3 if self.is_restless else 0.1):
            return None
        return self.random.random() < self.willingness

    def begin(self, message):
        work = self.callers.converse(message, self.random.choice([1, 3, 6, 6]) if self.is_restless else 6, self.decide)
        self.conversations.append(asyncio.create_task(work))

    def next_name(self):
        return self.order.name if self.program.once else f"{self.order.name}.{len(self.first_calls) + 1}"

    def topic(self, name):
        race = self.random.choice(self.program.signals)
        return topic(name) if race is None else race_topic(topic(name), race)

    async def call(self):
        caller = self.random.choice(self.order.people)
        cents = OTHER_CENTS if self.random.random() < self.other_arguments else CENTS
        tasks, asks = self.tasks and self.random.random() < 0.8, self.random.random() >= self.linked
        message = Message(caller, self.next_name(), cents, tasks, asks)
        if self.program.live:
            await self.callers.desks.provide(caller)
        self.first_calls.setdefault(self.callers.operation(message), message)
        self.begin(message)

    async def answer(self):
        dialog = self.callers.dialogs.pop(self.random.randrange(len(self.callers.dialogs)))
        self.begin(dialog.answered(self.random.random() < 0.55))

    async def intrude(self):
        """Somebody else has the link, and says yes."""
        dialog = self.random.choice([each for each in self.callers.dialogs if each.message.method == "page"])
        message = replace(dialog.answered(True), visitor="mallory")
        self.conversations.append(asyncio.create_task(self.callers.send(message)))

    async def connect(self, caller=None):
        caller = caller or self.random.choice(self.order.people)
        account = Connections(host_for(self.program)._registry.services).account(self.runtime, Caller(caller), SERVICE)
        if self.program.refreshing:
            await account.save(self.world.issuer.grant(self.order, caller), RENEWING)
        else:
            await account.save(Token(secret_of(caller), None, None, None))
        self.order.connected.add(caller)
        self.order.note("connected", caller=caller)

    async def ask_for_balances(self):
        """On both replicas at once."""
        caller = self.random.choice(self.order.people)
        for replica in self.world.serving():
            self.conversations.append(asyncio.create_task(self.callers.ask_for_balance(caller, replica)))

    async def visit_desk(self):
        for _ in range(self.random.choice([1, 1, 2])):
            self.conversations.append(asyncio.create_task(self.callers.desks.visit()))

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
        self.conversations.append(asyncio.create_task(self.outsiders.signal(self.topic(order))))

    async def upset(self):
        if self.world.may_upset():
            self.world.upset(self.world.replica())

    def changeable(self):
        names = [_READS[kind] for kind in self.program.kinds if kind in _READS]
        return names + ["price"] * ("=price" in self.program.source or "{price}" in self.program.source)

    async def change_outside(self):
        name = self.random.choice(self.changeable())
        value = self.order.outside[name]
        if name == "people":
            value = (*value[1:], value[0])
        elif name == "price":
            value += 1
        else:
            value = not value
        self.order.change_outside(name, value)

    async def operate(self):
        rows = [row for row in await self.operator.look() if row["status"] in OPEN]
        if not rows:
            return
        row = self.random.choice(rows)
        if self.random.random() < (0.5 if row["status"] == "stalled" else 0.1):
            await self.operator.resume(row)
        elif not self.order.is_quiet():
            await self.operator.resolve_in_haste(row)
        elif self.random.random() < 0.3:
            await self.operator.abandon(row, undo=self.random.random() < 0.85)
        else:
            await self.operator.resolve(row, resume=self.random.random() < 0.5)

    async def settle(self):
        """Come to rest with no client and no operator. Then waits get what they are waiting for."""
        await self.come_to_rest()
        if any(row["waiting_for"] for row in await self.operator.look("settled")):
            for _ in range(_PATIENCE):
                if not await self.outsiders.oblige():
                    break
                await asyncio.sleep(LEASE / 2)
                await self.come_to_rest()
            await self.come_to_rest()
            await self.operator.look("settled")

    @property
    def is_stuck(self):
        statuses = [row["status"] for row in self.operator.last_seen]
        return len(self.first_calls) == 1 and statuses in (["stalled"], ["in_doubt"])

    async def come_to_rest(self):
        for _ in range(_PATIENCE):
            rows = await self.operator.look()
            if all(row["status"] != "running" for row in rows) and self.order.is_quiet():
                break
            await asyncio.sleep(LEASE)

    async def keep_obliging(self):
        while self.program.waits:
            await asyncio.sleep(0.3)
            await self.outsiders.oblige()

    async def finish(self):
        self.order.change_outside("broken", False)
        self.order.change_outside("funds", True)
        obliging = asyncio.create_task(self.keep_obliging())
        for operation, message in self.first_calls.items():
            await self.finish_one(operation, message)
        obliging.cancel()
        await self.operator.look("at the end")

    async def call_again(self, expired):
        """Long after a success."""
        obliging = asyncio.create_task(self.keep_obliging())
        for row in [row for row in self.operator.last_seen if row["status"] == "done"]:
            operation = row["operation"]
            self.order.note("expired" if expired else "still kept", operation=operation)
            message = replace(self.first_calls[operation], tasks=False)
            self.order.note("called again", operation=operation, finished=await self.pursue(operation, message))
        obliging.cancel()

    async def finish_one(self, operation, message):
        """Get an operation to its end, or else abandon it and start again."""
        if self.program.once:
            message = replace(message, tasks=self.tasks)
            finished = await self.pursue(operation, message)
            self.order.note("pursued", operation=operation, finished=finished)
            if not finished:
                self.order.note("restarted", operation=operation, finished=await self.restart(operation, message))
        else:
            await self.abandon(operation)
        if self.program.edits:
            seats = await self.callers.helper(message.caller, "seats", basket=self.callers.basket(message))
            self.order.note("basket", operation=operation, seats=json.loads(seats))

    async def restart(self, operation, message):
        """One that a No has ended cannot be abandoned, and its object may be gone. A new object opens it again."""
        if self.program.live and [row["status"] for row in await self.rows(operation)] == ["done"]:
            await self.callers.desks.replace(message.caller)
            if await self.pursue(operation, message):
                return True
        await self.abandon(operation)
        if self.program.live:
            await self.callers.desks.replace(message.caller)
        return await self.pursue(operation, message)

    async def rows(self, operation):
        return [row for row in await self.operator.look() if row["operation"] == operation]

    async def abandon(self, operation):
        """The second time closes one that could not be undone."""
        for _ in range(2):
            await self.come_to_rest()
            rows = [row for row in await self.rows(operation) if row["status"] in OPEN]
            for row in rows:
                await self.operator.abandon(row)
            if self.order.ids.isdisjoint(self.world.abandoning):
                break

    async def pursue(self, operation, message):
        """Say yes to everything and follow the server's advice. Call the operator only when told to."""
        refusals, resumes = 0, 0
        for _ in range(_TRIES):
            told = await self.outcome(message)
            if told.says in ("Done", "Nothing to do"):
                if self.program.night and told.report["cents"] != message.cents:
                    # A conflict only quotes the result. Until its own call fetches that, it may be kept for a week.
                    await self.outcome(replace(message, cents=told.report["cents"]))
                return True
            if told.reason == "outcome_unknown" and not told.retry:
                await until(self.order.is_quiet)
                for row in await self.rows(operation):
                    await self.operator.resolve(row)
            elif "undoing it has failed" in told.text and resumes < 2:  # only its own caller's repeat would retry that
                resumes += 1  # the first may be under a key that the provider has declined
                for row in await self.rows(operation):
                    await self.operator.resume(row)
                await self.come_to_rest()
            elif any(words in told.text for words in _GONE):
                break
            elif told.reason == "not_connected":
                await self.connect(message.caller)
            elif told.reason == "idempotency_key_in_progress":
                await asyncio.sleep(LEASE)
            elif told.reason != "outcome_unknown" and (refusals := refusals + 1) == 4:
                break
        return False

    async def outcome(self, message):
        for _ in range(_PATIENCE):
            told = Told(await self.callers.converse(message, _POLLS, lambda: True))
            if told.reason != "pending":
                break
        return told
