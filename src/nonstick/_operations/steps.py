"""A handler's steps: their slots and keys, their recorded outcomes on a replay, and whether a new one may begin."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from .._limits import setting_name
from .._protocol.errors import ToolError
from .._values.codec import codec_for, result_codec
from . import declarations, endings, fingerprints, machine, performing, tool_errors
from .endings import Ending
from .errors import TooManyStepsError
from .performing import Outcome, StepRun, Value
from .record import Record, Step, step_key, step_name
from .replay import KeyReusedError
from .uncommitted import Uncommitted

if TYPE_CHECKING:
    from .round import Round

# How long a new step waits for recorded ones in the handler's own task, which has few other branches to wait for.
_BRIEFLY = 1


class NotAwaitedError(RuntimeError):
    def __init__(self, slot: str) -> None:
        super().__init__(
            f"The handler ended without waiting for its step {step_name(slot)!r}, which was not carried out. "
            "Write `await ctx.step(...)` in an `async def` handler, and await any task that runs one."
        )


class Steps:
    def __init__(self, round: "Round") -> None:
        self.unreported: dict[str, machine.Report] = {}  # what the store may not know of the steps that have begun
        self.values_after_no: list[object] = []  # as JSON data
        self.passed: dict[str, StepRun] = {}  # those that the handler has called as the record has them
        self.uncommitted = Uncommitted(round)
        self._round = round
        self._counts: dict[str, int] = {}  # by name
        self._total = 0
        self._issued: dict[str, tuple[str, int]] = {}  # the slot and the attempt of each key that was asked for
        self._pending: dict[StepRun, Coroutine[Any, Any, Any]] = {}
        self._given_up: list[StepRun] = []

    @property
    def under_way(self) -> bool:
        return any(inspect.getcoroutinestate(work) == inspect.CORO_SUSPENDED for work in self._pending.values())

    def key(self, name: str) -> str:
        round, run = self._round, self._current()
        own = run is not None and (step_name(run.slot) == name or run.undoes is not None)
        slot = run.slot if run is not None and own else f"{name}#{self._counts.get(name, 0) + 1}"
        nonce, attempt = round.operation.id, 0  # without `once`, a handler may ask for a key before it has a record
        if (record := round.record) is not None:
            # Inside a step, the key of a name that no step has lasts as long as that step's own.
            inherited = None if run is None else record.key_attempt(run.slot)
            nonce, attempt = record.opening.nonce, record.key_attempt(slot, inherited)
        key = step_key(nonce, slot, attempt)
        self._issued[key] = slot, attempt
        if run is not None and not own:
            round.replay.use_key(round.record, key, run.slot)
            round.replay.check_unreached_users(key, (slot, attempt), run.slot)
            run.keys.append(key)
        return key

    def close_later(self, key: str) -> None:
        """A replay skips a step, so the record has to remember the handles that it closed."""
        if (run := self._current()) is not None:
            run.closes.append(key)

    def note_edit(self, key: str) -> None:
        if (run := self._current()) is not None and key not in run.edits:
            run.edits.append(key)

    def step(
        self,
        name: str,
        function: partial[Any],
        *,
        retry: bool,
        site: str = "",
        effect: bool | Callable[[Any], bool] = True,
    ) -> Coroutine[Any, Any, Any]:
        """Not a coroutine function: occurrences are numbered in the order of the calls, not of the awaits.

        `effect` is False for a step that only reads, or a function that tells from its value whether it had one.
        """
        round = self._round
        round.outside_steps("run another step")
        if round.masks.text(name) != name:
            raise ValueError("A step's name cannot hold a token of ctx.token, since it is stored and shown.")
        round.withdraw_body = True
        declarations.check_call(name, function)
        if self._total >= (most := round.runtime.limits.steps):
            setting = setting_name(round.runtime.limits, "steps")
            raise TooManyStepsError(f"The call has reached its limit of {most} steps, set by {setting}.")
        self._total += 1
        self._counts[name] = self._counts.get(name, 0) + 1
        slot, call = f"{name}#{self._counts[name]}", fingerprints.describe(function, self._issued, site, round.masks)
        declaration = declarations.declaration_of(function.func)
        given = dict(self._issued[key] for key in call.bare_keys if key in self._issued) if call.keys else {}
        run = StepRun(
            round,
            slot,
            function,
            call,
            result_codec(function),
            declaration,
            retry=retry,
            effect=effect if round.options.effects and not declaration.read_only else False,
            as_called=declarations.snapshot(function) if declaration.undo else None,
            borrowed={} if slot in given else given,
            failures=max(round.failures.values(), default=-1),
            after_no=round.answers.last_no() is not None,
        )
        patience = _BRIEFLY if round.halter.in_handler_task else round.runtime.limits.wait
        self._pending[run] = self._step(run, patience, recheck=bool(round.replay.called(slot, call)))
        return self._pending[run]

    def undo(self, slot: str, function: partial[Any], undoes: str) -> StepRun:
        """An undo as a step. Nothing reads its value, so that need not be one that can be stored."""
        call = fingerprints.describe(function, (), "", self._round.masks)
        declaration = declarations.declaration_of(function.func)
        return StepRun(self._round, slot, function, call, codec_for(None), declaration, undoes=undoes)

    async def report_committed(self, *, round_over: bool) -> endings.Doubted | None:
        """See `Uncommitted`."""
        known = set(self.unreported)
        doubt = self.uncommitted.settle(round_over=round_over)
        for slot in [slot for slot in self.unreported if slot not in known]:
            await performing.report(self._round, slot)
        return doubt

    def unawaited(self) -> list[str]:
        """As the handler ends: the slots of the steps that it called for, and is not waiting for any more."""
        pending = self._pending.items()
        return [run.slot for run, work in pending if inspect.getcoroutinestate(work) != inspect.CORO_CLOSED]

    def unseen(self) -> endings.Diverged | None:
        """Set if the handler gave up waiting for a step, which then had its effect. Await its end first."""
        for run in self._given_up:
            if (record := self._round.record) is not None and run.slot in record.finished:
                return endings.Diverged(f"it gave up waiting for step {step_name(run.slot)!r}, which then happened")
        return None

    def _current(self) -> StepRun | None:
        run = performing.current.get()
        return run if run is not None and run.round is self._round else None

    async def _step(self, run: StepRun, patience: float, *, recheck: bool) -> Any:
        round, slot = self._round, run.slot
        try:
            while True:
                record = await round.join()
                await self._check(run, record, recheck=recheck)
                self.passed[slot] = run
                if (step := record.ended.get(slot)) is not None:
                    return await self._recorded(run, step)
                await self._make_way(run, record, patience)
                round.cancellation.shielded = True
                run.performing = round.halter.start(self._perform(run))
                outcome = await self._outcome(run, run.performing)
                if isinstance(outcome, Value):
                    self._note_value(run, outcome.text)
                    return outcome.value
                if isinstance(outcome, ToolError) and slot in round.held.ended:
                    self._saw_failure(slot)
                    raise outcome
        finally:
            del self._pending[run]

    async def _check(self, run: StepRun, record: Record, *, recheck: bool) -> None:
        round = self._round
        if diverged := round.replay.mismatch(record, run.slot, recheck=recheck):
            await round.halter.halt(diverged)
        step = record.step(run.slot)
        try:
            for key in (*sorted(run.call.keys), *(step.keys if step else ())):
                round.replay.use_key(record, key, run.slot)
                if step is None and key in self._issued:
                    round.replay.check_unreached_users(key, self._issued[key], run.slot)
        except KeyReusedError as error:
            await round.halter.halt(endings.Crashed(error))

    async def _recorded(self, run: StepRun, step: Step) -> Any:
        round, slot = self._round, run.slot
        text = await round.guard(round.operation.require(step.value))
        round.replay.reached(slot)
        if round.held.undoing is not None and self.passed.keys() >= set(round.held.undoable):
            await round.halter.halt(endings.ReplayedForUndo())
        if step.failed:
            self._saw_failure(slot)
            raise tool_errors.load(text, round.tool_errors)
        self._note_value(run, text)
        try:
            return run.codec.load(text)
        except TypeError as error:
            if step.resolved:
                command = f"nonstick ops resolve {round.operation.id} --step {slot!r} --happened VALUE"
                error.add_note(f"Correct it: {command}")
            await round.halter.halt(endings.Crashed(error))

    def _note_value(self, run: StepRun, text: bytes) -> None:
        if run.after_no:
            self.values_after_no.append(msgspec.json.decode(text))

    def _saw_failure(self, slot: str) -> None:
        step = self._round.held.ended[slot]
        assert step.value is not None
        self._round.failures[slot] = step.value.position

    async def _make_way(self, run: StepRun, record: Record, patience: float) -> None:
        """Halt, unless the step is one that may begin now."""
        round, slot = self._round, run.slot
        await round.stop_if_undoing()
        if self.uncommitted and (doubt := await round.guard(self.report_committed(round_over=False))):
            await round.halter.halt(doubt)
        if (begun := record.begun.get(slot)) is None:
            diverged = await round.replay.make_way(slot, patience)
        elif begun.effect and not run.retry and run.declaration.tries is None:
            await round.halter.halt(endings.Doubted(crashed=False, hopeful=False))
        else:
            diverged = None
            round.replay.reached(slot)
        if len(self._pending) > 1:  # a branch that has just been cancelled hears of it on the loop's next turn
            await asyncio.sleep(0)
        if self._given_up:
            await self._wait_for_given_up()
        if diverged := diverged or self.unseen():
            await round.halter.halt(diverged)
        await round.join()

    async def _wait_for_given_up(self) -> None:
        if unfinished := [each.performing for each in self._given_up if each.performing is not None]:
            await asyncio.wait(unfinished)
        if any(each.slot in self._round.held.doubts for each in self._given_up):  # it was stopped before another try
            await self._round.halter.halt(endings.Doubted(crashed=False))

    async def _outcome(self, run: StepRun, work: asyncio.Task[Outcome]) -> Outcome:
        try:
            outcome = await self._round.runtime.shield(work)
        except asyncio.CancelledError:
            run.given_up = True
            self._given_up.append(run)
            raise
        run.performing = None
        return outcome

    async def _perform(self, run: StepRun) -> Outcome:
        outcome = await performing.perform(run)
        if isinstance(outcome, Ending):
            self._round.halter.stop(outcome)
        return outcome
