"""Waiting for a signal, an approval or a time. The handler is stopped, and a worker replays it afterwards."""

import asyncio
import logging
import time
from collections import Counter
from typing import TYPE_CHECKING, Any, NoReturn

from .._protocol.errors import quoted
from .._values.codec import Codec
from .._values.digest import digest
from . import endings, events, machine, signals
from .errors import OwnError
from .record import Answer, Record, Wait

if TYPE_CHECKING:
    from .round import Round

# A wait in one branch stops the handler when the others have gone for this long without a step.
_QUIET = 0.5
_LOOK_EVERY = 0.02

log = logging.getLogger("nonstick")


class Waits:
    def __init__(self, round: "Round") -> None:
        self.blocked: list[str] = []  # the slots of those that the handler is stopped at
        self._round = round
        self._counts: Counter[str] = Counter()

    async def signal(self, name: str, codec: Codec, seconds: float | None) -> Any:
        """A signal whose value does not fit is passed over, so that a corrected one can follow."""
        round = self._round
        while True:
            slot = self._next_slot(f"signal {name}")
            wait = await self._until_over(events.WaitBegun(wait=slot, kind="signal", name=name, seconds=seconds))
            if wait.value is None:
                return None
            try:
                return codec.load(await round.guard(round.operation.require(wait.value)))
            except TypeError as error:
                log.warning("Operation %s passes over a signal %s. %s", round.operation.id, quoted(name), error)
            if wait.until is not None:
                seconds = max(wait.until - round.operation.now, 0)

    async def sleep(self, seconds: float) -> None:
        await self._until_over(events.WaitBegun(wait=self._next_slot("sleep"), kind="sleep", seconds=seconds))

    async def approval(self, message: str, scope: str, seconds: float | None) -> bool:
        round, slot = self._round, self._next_slot(f"approval {digest(message, scope)[:12]}")
        if self._decision(await self._join(), slot) is None:
            value = events.text_value(message)
            await self._open(events.WaitBegun(wait=slot, kind="approval", scope=scope, seconds=seconds, value=value))
        if (decision := self._decision(round.held, slot)) is None:
            await self._block(slot)
        round.answers.used[slot] = decision.given
        await round.heard_answer()
        return decision.given.verdict == "yes"

    def _decision(self, record: Record, slot: str) -> Answer | None:
        if record.undoing is not None:
            return record.followed.get(slot) or record.answers.get(slot)
        answer = record.answers.get(slot)
        return answer if answer and machine.counts_for(answer, record.caller, record.issuer, record.arguments) else None

    def _next_slot(self, name: str) -> str:
        round = self._round
        round.outside_steps("wait")
        if self._counts.total() >= round.runtime.limits.steps:
            raise RuntimeError(f"A call may wait {round.runtime.limits.steps} times. Raise Limits(steps=...).")
        self._counts[name] += 1
        return f"{name}#{self._counts[name]}"

    async def _join(self) -> Record:
        round = self._round
        if round.options.kind != "tool":
            await self._refuse("Only a tool can wait.")
        if round.identity is None and not round.in_task:
            await self._refuse(
                f"The tool {round.options.name!r} cannot wait, since no later call could find its result. "
                'Its author must say what makes two calls the same, as in @server.tool(once="order").'
            )
        return await round.join()

    async def _refuse(self, why: str) -> NoReturn:
        log.error("%s", why)
        await self._round.halter.halt(endings.Crashed(OwnError(why)))

    async def _until_over(self, begun: events.WaitBegun) -> Wait:
        wait = (await self._join()).waits.get(begun.wait)
        if wait is None or wait.open:
            await self._open(begun)
            wait = self._round.held.waits.get(begun.wait)
        if wait is None or wait.open:
            await self._block(begun.wait)
        return wait

    async def _open(self, begun: events.WaitBegun) -> None:
        """Record a wait, unless it is recorded. It may be over at once."""
        round = self._round
        await round.stop_if_undoing()
        await round.detach(required=False)
        round.cancellation.shielded = True
        await round.guard(round.halter.finish(self._record(begun)))
        await round.join()

    async def _record(self, begun: events.WaitBegun) -> None:
        round, operation = self._round, self._round.operation
        answers = list(round.answers.used.values())
        if begun.wait not in round.held.waits:
            await operation.commit(
                lambda record: machine.begin_wait(record, operation.token, begun, answers, round.since)
            )
        if round.obstructed(begun.wait):
            return
        if begun.kind == "signal":
            await signals.receive(round.runtime, operation, begun.name)
        await operation.commit(lambda record: machine.time_out_waits(record, operation.now))

    async def _block(self, slot: str) -> NoReturn:
        halter = self._round.halter
        self.blocked.append(slot)
        try:
            await self._let_branches_run()
            self._round.withdraw_body = True
            await halter.halt(endings.Waiting())
        except asyncio.CancelledError:
            if not halter.stopping:  # by the handler itself, as when another wait was over first
                self.blocked.remove(slot)
            raise

    async def _let_branches_run(self) -> None:
        """Another branch may be the one that asks for the signal, or may have what the handler needs to go on."""
        round = self._round
        quiet = 0 if round.halter.in_handler_task else _QUIET
        until = time.monotonic() + quiet
        while not round.halter.stopping and (round.steps.under_way or time.monotonic() < until):
            if round.steps.under_way:
                until = time.monotonic() + _QUIET
            await asyncio.sleep(_LOOK_EVERY)
