"""Waiting for a signal, an approval or a time. The handler is stopped, and a worker replays it afterwards."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from .._auth.verifier import scope_set
from .._limits import setting_name
from .._protocol.errors import quoted
from .._values.codec import codec_for
from .._values.digest import digest, preview
from . import endings, events, machine, signals, sites
from .errors import OwnError
from .record import Answer, Record, Wait, step_name

if TYPE_CHECKING:
    from .round import Round

# A wait in one branch stops the handler when the others have gone for this long without a step.
_QUIET = 0.5
_LOOK_EVERY = 0.02
_LONGEST = timedelta(days=36_500).total_seconds()

log = logging.getLogger("nonstick")


class Waits:
    def __init__(self, round: "Round") -> None:
        self._round = round
        self._blocked: list[str] = []
        self._cancelled: list[str] = []  # by the handler itself
        self._counts: Counter[str] = Counter()

    @property
    def blocked(self) -> tuple[str, ...]:
        """The slots of those that the handler is stopped at."""
        return tuple(slot for slot in self._blocked if slot not in self._cancelled)

    def dropped(self, record: Record) -> list[events.Event]:
        """The decision to record the waits that the handler has cancelled."""
        return machine.drop_waits(record, self._round.operation.token, self._cancelled)

    async def signal(self, name: str, annotation: Any, timeout: float | timedelta | None) -> Any:
        """A signal whose value does not fit is passed over, so that a corrected one can follow."""
        round = self._round
        async with self._checking():
            signals.check_name(name)
            if isinstance(annotation, int | float | timedelta):
                raise TypeError(f"Give the time by keyword: ctx.wait_for(name, timeout={annotation!r}).")
            codec, seconds = codec_for(annotation), None if timeout is None else _seconds(timeout)
        while True:
            slot = await self._next_slot(f"signal {name}")
            wait = await self._until_over(events.WaitBegun(wait=slot, kind="signal", name=name, seconds=seconds))
            if wait.value is None:
                return None
            try:
                return codec.load(await round.guard(round.operation.require(wait.value)))
            except TypeError as error:
                log.warning("Operation %s passes over a signal %s. %s", round.operation.id, quoted(name), error)
            if wait.until is not None:
                seconds = max(wait.until - round.operation.now, 0)

    async def sleep(self, duration: float | timedelta) -> None:
        async with self._checking():
            seconds = _seconds(duration)
        slot = await self._next_slot("sleep")
        await self._until_over(events.WaitBegun(wait=slot, kind="sleep", seconds=seconds))

    async def approval(self, message: str, scope: str, timeout: float | timedelta | None) -> bool:
        async with self._checking():
            if not isinstance(message, str) or not isinstance(scope, str) or scope_set(scope) != {scope}:
                raise ValueError('An approval needs a text and one scope: ctx.approve("Buy?", scope="orders.approve").')
            seconds = None if timeout is None else _seconds(timeout)
        round, slot = self._round, await self._next_slot(f"approval {digest(message, scope)[:12]}")
        async with self._waiting(slot) as record:
            if self._decision(record, slot) is None:
                value = events.text_value(message)
                await self._open(
                    events.WaitBegun(wait=slot, kind="approval", scope=scope, seconds=seconds, value=value)
                )
            if (decision := self._decision(round.held, slot)) is None:
                await self._block(slot)
        round.answers.used[slot] = decision.given
        await round.heard_answer()
        return decision.given.verdict == "yes"

    @asynccontextmanager
    async def _checking(self) -> AsyncIterator[None]:
        self._round.outside_steps("wait")
        try:
            yield
        except (TypeError, ValueError) as error:
            await self._stop(error)

    async def _stop(self, mistake: Exception) -> NoReturn:
        """It must not pass for a handler that was interrupted. Nor can it be caught, or an effect might follow."""
        self._round.withdraw_body = True
        if (frame := next(sites.authors_frames(), None)) is not None:  # which its traceback never reaches
            mistake.add_note(f"The wait is in {frame.f_code.co_filename}, line {frame.f_lineno}.")
        await self._round.halter.halt(endings.Crashed(mistake))

    def _decision(self, record: Record, slot: str) -> Answer | None:
        if record.undoing is not None:
            return record.followed.get(slot) or record.answers.get(slot)
        answer = record.answers.get(slot)
        return answer if answer and machine.counts_for(answer, record.caller, record.issuer, record.arguments) else None

    async def _next_slot(self, name: str) -> str:
        round = self._round
        if self._counts.total() >= (most := round.runtime.limits.steps):
            setting = setting_name(round.runtime.limits, "steps")
            await self._stop(OwnError(f"The call has reached its limit of {most} waits, set by {setting}."))
        self._counts[name] += 1
        return f"{name}#{self._counts[name]}"

    async def _join(self) -> Record:
        round = self._round
        if round.options.kind not in ("tool", "upstream"):
            await self._refuse("Only a tool can wait.")
        if round.identity is None and not round.in_task and not (round.record and round.record.links):
            await self._refuse(
                f"The tool {round.options.name!r} cannot wait, since no later call could find its result. "
                'Its author must say what makes two calls the same, as in @server.tool(once="order").'
            )
        return await round.join()

    async def _refuse(self, why: str) -> NoReturn:
        log.error("%s", why)
        await self._round.halter.halt(endings.Crashed(OwnError(why)))

    @asynccontextmanager
    async def _waiting(self, slot: str) -> AsyncIterator[Record]:
        """A wait that lost a race must lose it in every replay, whatever has come since."""
        halter = self._round.halter
        try:
            if slot in (await self._join()).dropped:
                await self._let_branches_run()
            yield await self._round.join()
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is not None and task.cancelling() and not halter.stopping:
                self._cancelled.append(slot)
            raise

    async def _until_over(self, begun: events.WaitBegun) -> Wait:
        async with self._waiting(begun.wait) as record:
            wait = record.waits.get(begun.wait)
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
        if (passed_over := self._passed_over(begun.wait)) is not None:
            cause = f"it now waits for a new {begun.kind} without passing step {step_name(passed_over)!r}"
            await round.halter.halt(endings.Diverged(cause))
        await round.detach(required=False)
        round.cancellation.shielded = True
        await round.guard(round.halter.finish(self._record(begun)))
        await round.join()

    def _passed_over(self, slot: str) -> str | None:
        """A finished step that should have come before a wait which is new, as after a deploy has reworded it."""
        record, unreached = self._round.held, self._round.replay.unreached
        known = any(slot in each for each in (record.waits, record.answers, record.followed, record.dropped))
        if known or not unreached or not self._only_branch or sites.in_loop(sites.call_site()):
            return None
        return unreached[0]

    async def _record(self, begun: events.WaitBegun) -> None:
        round, operation = self._round, self._round.operation
        answers = list(round.answers.used.values())
        await operation.commit(self.dropped)
        if begun.wait in self._cancelled:
            return
        if begun.wait not in round.held.waits:
            await operation.commit(
                lambda record: machine.pin_handles(record, operation.token, round.given),
                lambda record: machine.show_arguments(record, operation.token, self._arguments_for(begun)),
                lambda record: machine.begin_wait(record, operation.token, begun, answers, round.since),
            )
        if round.obstructed(begun.wait):
            return
        if begun.kind == "signal":
            await signals.receive(round.runtime, operation, begun.name)
        await operation.commit(lambda record: machine.time_out_waits(record, operation.now))

    def _arguments_for(self, begun: events.WaitBegun) -> bytes | None:
        """The call's arguments, if an approver would otherwise not see them all."""
        arguments, runtime = self._round.options.arguments, self._round.runtime
        if begun.kind != "approval" or arguments is None:
            return None
        whole = preview(arguments, runtime.limits.shown_bytes)
        return None if runtime.settings.history_values and whole == preview(arguments) else whole

    async def _block(self, slot: str) -> NoReturn:
        self._blocked.append(slot)
        await self._let_branches_run()
        self._round.withdraw_body = True
        await self._round.halter.halt(endings.Waiting())

    @property
    def _only_branch(self) -> bool:
        return self._round.halter.in_handler_task and not self._round.options.branches

    async def _let_branches_run(self) -> None:
        """Another branch may be the one that asks for the signal, or may have what the handler needs to go on."""
        round = self._round
        until = time.monotonic() + (0 if self._only_branch else _QUIET)
        while not round.halter.stopping and (round.steps.under_way or time.monotonic() < until):
            if round.steps.under_way:
                until = time.monotonic() + _QUIET
            await asyncio.sleep(_LOOK_EVERY)


def _seconds(given: float | timedelta) -> float:
    """A time that is already over counts as zero, so that `ctx.sleep(deadline - now)` can be replayed."""
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if not isinstance(seconds, int | float) or not seconds <= _LONGEST:
        raise ValueError(f"A time to wait is a number of seconds or a timedelta, up to 100 years, not {given!r}.")
    return max(seconds, 0)
