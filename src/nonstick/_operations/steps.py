"""Side effects that happen at most once: "begun" is durable before the function runs, its outcome after."""

import asyncio
import inspect
import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from .._protocol.errors import ToolError, unavailable
from .._runtime.backoff import retry_store
from .._runtime.threads import Thread, call_async
from .._store.base import StoreError
from .._values.codec import Codec, result_codec
from . import endings, events, fingerprints, machine
from .errors import OwnError, UnsettledError
from .record import BODY, Record, Step, step_key, step_name
from .replay import KeyReusedError

if TYPE_CHECKING:
    from .round import Round

# How long a new step waits for recorded ones in the handler's own task, which has few other branches to wait for.
_BRIEFLY = 1

log = logging.getLogger("nonstick")

_current: ContextVar["_Running | None"] = ContextVar("nonstick_step", default=None)


class NotAwaitedError(RuntimeError):
    def __init__(self, slot: str) -> None:
        super().__init__(
            f"The handler ended without waiting for its step {step_name(slot)!r}, which was not carried out. "
            "Write `await ctx.step(...)` in an `async def` handler, and await any task that runs one."
        )


class StepTooLargeError(OwnError):
    pass


@dataclass(slots=True, eq=False)
class _Running:
    """One call of `ctx.step`."""

    steps: "Steps"
    slot: str
    function: Callable[[], Any]
    call: fingerprints.StepCall
    codec: Codec
    retry: bool
    effect: bool | Callable[[Any], bool]
    failures: int
    recheck: bool
    patience: float
    after_no: bool
    performing: "asyncio.Task[_Outcome] | None" = None
    started: bool = False  # its function has been called
    given_up: bool = False  # the branch that awaited it was cancelled
    closes: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Value:
    value: Any


# None: it did not run, or has no outcome. Then either the handler is being stopped, or the record has the outcome.
_Outcome = _Value | ToolError | None


class Steps:
    def __init__(self, round: "Round") -> None:
        self.unreported: dict[str, machine.Report] = {}  # what the store may not know of the steps that have begun
        self.values_after_no: list[object] = []  # as JSON data
        self._round = round
        self._counts: Counter[str] = Counter()
        self._issued: dict[str, tuple[str, int]] = {}  # the slot and the attempt of each key that was asked for
        self._pending: dict[_Running, Coroutine[Any, Any, Any]] = {}
        self._given_up: list[_Running] = []

    @property
    def current(self) -> str | None:
        """The slot of the step whose function is executing."""
        running = self._running()
        return running.slot if running else None

    def key(self, name: str) -> str:
        round, running = self._round, self._running()
        own = running is not None and step_name(running.slot) == name
        slot = running.slot if running is not None and own else f"{name}#{self._counts[name] + 1}"
        nonce, attempt = round.operation.id, 0  # without `once`, a handler may ask for a key before it has a record
        if (record := round.record) is not None:
            # Inside a step, the key of a name that no step has lasts as long as that step's own.
            inherited = None if running is None else record.key_attempt(running.slot)
            nonce, attempt = record.opening.nonce, record.key_attempt(slot, inherited)
        key = step_key(nonce, slot, attempt)
        self._issued[key] = slot, attempt
        if running is not None and not own:
            round.replay.use_key(round.record, key, running.slot)
            round.replay.check_unreached_users(key, (slot, attempt), running.slot)
            running.keys.append(key)
        return key

    def close_later(self, key: str) -> None:
        """A replay skips a step, so the record has to remember the handles that it closed."""
        if (running := self._running()) is not None:
            running.closes.append(key)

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
        round.withdraw_body = True
        _check_arguments(name, function)
        if self._counts.total() >= round.runtime.limits.steps:
            raise RuntimeError(f"A call may run {round.runtime.limits.steps} steps. Raise Limits(steps=...).")
        self._counts[name] += 1
        slot, call = f"{name}#{self._counts[name]}", fingerprints.describe(function, self._issued, site)
        running = _Running(
            self,
            slot,
            function,
            call,
            result_codec(function),
            retry,
            effect if round.options.effects else False,
            failures=max(round.failures.values(), default=-1),
            recheck=bool(round.replay.called(slot, call)),
            after_no=round.answers.last_no() is not None,
            patience=_BRIEFLY if round.halter.in_handler_task else round.runtime.limits.wait,
        )
        self._pending[running] = self._step(running)
        return self._pending[running]

    def unawaited(self) -> list[str]:
        """As the handler ends: the slots of the steps that it called for, and is not waiting for any more."""
        pending = self._pending.items()
        return [running.slot for running, work in pending if inspect.getcoroutinestate(work) != inspect.CORO_CLOSED]

    def unseen(self) -> endings.Diverged | None:
        """Set if the handler gave up waiting for a step, which then had its effect. Await its end first."""
        record = self._round.record
        for running in self._given_up:
            if record is not None and running.started and running.slot in record.finished:
                return endings.Diverged(f"it gave up waiting for step {step_name(running.slot)!r}, which then happened")
        return None

    def _running(self) -> _Running | None:
        running = _current.get()
        return running if running is not None and running.steps is self else None

    async def _step(self, running: _Running) -> Any:
        round, slot = self._round, running.slot
        try:
            while True:
                record = await round.join()
                await self._check(running, record)
                if (step := record.ended.get(slot)) is not None:
                    return await self._recorded(running, step)
                await self._make_way(running, record)
                round.cancellation.shielded = True
                running.performing = round.halter.start(self._perform(running))
                outcome = await self._outcome(running, running.performing)
                if isinstance(outcome, _Value):
                    return outcome.value
                if outcome is not None:
                    self._saw_failure(slot)
                    raise outcome
        finally:
            del self._pending[running]

    async def _check(self, running: _Running, record: Record) -> None:
        round = self._round
        if diverged := round.replay.mismatch(record, running.slot, recheck=running.recheck):
            await round.halter.halt(diverged)
        step = record.step(running.slot)
        try:
            for key in (*sorted(running.call.keys), *(step.keys if step else ())):
                round.replay.use_key(record, key, running.slot)
                if step is None and key in self._issued:
                    round.replay.check_unreached_users(key, self._issued[key], running.slot)
        except KeyReusedError as error:
            await round.halter.halt(endings.Crashed(error))

    async def _recorded(self, running: _Running, step: Step) -> Any:
        round, slot = self._round, running.slot
        text = await round.guard(round.operation.require(step.value))
        round.replay.reached(slot)
        if step.failed:
            self._saw_failure(slot)
            raise ToolError(msgspec.json.decode(text))
        self._note_value(running, text)
        try:
            return running.codec.load(text)
        except TypeError as error:
            if step.resolved:
                command = f"nonstick ops resolve {round.operation.id} --step {slot!r} --happened VALUE"
                error.add_note(f"Correct it: {command}")
            await round.halter.halt(endings.Crashed(error))

    def _note_value(self, running: _Running, text: bytes) -> None:
        if running.after_no:
            self.values_after_no.append(msgspec.json.decode(text))

    def _saw_failure(self, slot: str) -> None:
        step = self._round.held.ended[slot]
        assert step.value is not None
        self._round.failures[slot] = step.value.position

    async def _make_way(self, running: _Running, record: Record) -> None:
        """Halt, unless the step is one that may begin now."""
        round, slot = self._round, running.slot
        if (begun := record.begun.get(slot)) is None:
            diverged = await round.replay.make_way(slot, running.patience)
        elif begun.effect and not running.retry:
            await round.halter.halt(endings.Doubted(crashed=False, hopeful=False))
        else:
            diverged = None
            round.replay.reached(slot)
        if len(self._pending) > 1:  # a branch that has just been cancelled hears of it on the loop's next turn
            await asyncio.sleep(0)
        if performing := [each.performing for each in self._given_up if each.performing is not None]:
            await asyncio.wait(performing)
        if diverged := diverged or self.unseen():
            await round.halter.halt(diverged)
        await round.join()

    async def _outcome(self, running: _Running, performing: asyncio.Task[_Outcome]) -> _Outcome:
        try:
            return await asyncio.shield(performing)
        except asyncio.CancelledError:
            running.given_up = True
            self._given_up.append(running)
            raise

    async def _perform(self, running: _Running) -> _Outcome:
        round = self._round
        thread = None
        try:
            if not inspect.iscoroutinefunction(running.function):
                thread = await self._reserve_thread()
            outcome = None
            if self._may_start(running) and await self._begin(running) and self._may_start(running):
                del self.unreported[running.slot]
                outcome = await self._run(running, thread)
            if running.slot in self.unreported:
                await retry_store(partial(self._report, running.slot), round.runtime.limits.lease)
        except StoreError as error:
            round.halter.stop(endings.Outage(error))
            return None
        finally:
            if thread is not None:
                thread.release()
        if not round.operation.mine:
            round.halter.stop(endings.Superseded())
            return None
        return outcome

    async def _reserve_thread(self) -> Thread:
        threads = self._round.runtime.threads
        if threads.all_busy and BODY in self._round.held.begun:  # until then, a crash would leave the handler in doubt
            self.unreported[BODY] = events.StepWithdrawn(step=BODY)
            await self._report(BODY)
        return await threads.reserve()

    def _may_start(self, running: _Running) -> bool:
        round = self._round
        if round.runtime.closing_soon and round.identity is not None:
            # It might not finish in time. Another replica can do it, since a repeat of this request is recognised.
            round.halter.stop(endings.Crashed(unavailable("overloaded", "This replica is stopping. Try again.")))
            return False
        unwanted = isinstance(round.halter.verdict, endings.Diverged | endings.Cancelled | endings.Interrupted)
        return not (running.given_up or unwanted)

    async def _begin(self, running: _Running) -> bool:
        round, slot = self._round, running.slot
        operation, answers = round.operation, list(round.answers.used.values())

        given = dict(self._issued[key] for key in running.call.bare_keys if key in self._issued)

        def begin(record: Record) -> list[events.Event]:
            begun = events.StepBegun(
                step=slot,
                holder=operation.token,
                attempt=record.key_attempt(slot),
                fingerprint=running.call.fingerprint,
                borrowed={} if slot in given else given,
                retry=running.retry,
                effect=running.effect is not False,
                failures=running.failures,
                varying=round.replay.varying(record, slot),
            )
            return machine.begin(record, begun, answers, round.since)

        self.unreported[slot] = events.StepWithdrawn(step=slot)  # true until its function is called
        if await operation.commit(begin):
            return True
        round.obstructed(slot)
        return False

    async def _run(self, running: _Running, thread: Thread | None) -> _Outcome:
        """Call the function, and note what is to be reported of it. With nothing to report, it stays in doubt."""
        round, slot = self._round, running.slot
        tries = round.held.begun[slot].tries
        running.started = True
        round.acted = round.acted or running.effect is not False
        _current.set(running)
        try:
            returned = await (thread.run(running.function) if thread else call_async(running.function))
            text, value = running.codec.dump(returned)
            _check_size(text, round.runtime.limits.step_bytes)
        except Exception as error:
            authors = isinstance(error, ToolError) and not isinstance(error, OwnError)
            # On a later try, a ToolError speaks only for that try. The first may still have gone through.
            nothing_happened = (authors and tries == 1) or running.effect is False
            if isinstance(error, ToolError) and nothing_happened:
                self.unreported[slot] = events.StepFailed(step=slot, value=events.text_value(str(error)))
                return error
            round.halter.stop(self._unsettled(running, error, refused=authors))
            return None
        effect = running.effect(value) if callable(running.effect) else running.effect
        self._note_value(running, text)
        closes, keys = tuple(running.closes), tuple(running.keys)
        self.unreported[slot] = events.StepFinished(step=slot, value=text, effect=effect, closes=closes, keys=keys)
        return _Value(value)

    def _unsettled(self, running: _Running, error: Exception, *, refused: bool) -> endings.Ending:
        if running.effect is False:
            self.unreported[running.slot] = events.StepWithdrawn(step=running.slot)
            return endings.Crashed(error)
        if not isinstance(error, UnsettledError):
            log.error("Step %r of operation %s is in doubt.", running.slot, self._round.operation.id, exc_info=error)
        if refused:
            return endings.Doubted(f"A later try was refused, which says nothing of the first: {error}", hopeful=False)
        if isinstance(error, OwnError):
            return endings.Doubted(f"It ended with: {error.cause}", hopeful=False)
        if isinstance(error, UnsettledError):
            return endings.Doubted(f"It ended with: {error}", hopeful=False)
        return endings.Doubted(hopeful=not isinstance(error, KeyReusedError))

    async def _report(self, slot: str) -> None:
        operation, report = self._round.operation, self.unreported[slot]
        recorded = await operation.commit(lambda record: machine.report(record, operation.token, [report]))
        if not recorded and not operation.mine and isinstance(report, events.StepFinished):
            log.error("Step %r of operation %s finished after others had moved on. It did happen.", slot, operation.id)
        self.unreported.pop(slot, None)


def _check_arguments(name: str, bound: partial[Any]) -> None:
    """A mistake in the call itself must not pass for a step that was interrupted."""
    # A decorator may supply arguments, so only the outermost signature counts. Some built-in functions have none.
    with suppress(ValueError):
        try:
            inspect.signature(bound.func, follow_wrapped=False).bind(*bound.args, **bound.keywords)
        except TypeError as error:
            raise TypeError(f"The function of step {name!r} cannot be called with these arguments: {error}.") from None


def _check_size(text: bytes, limit: int) -> None:
    if len(text) > limit:
        raise StepTooLargeError(f"its value has {len(text)} bytes of JSON, and Limits(step_bytes=) allows {limit}.")
