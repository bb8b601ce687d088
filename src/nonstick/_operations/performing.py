"""Getting a step an outcome. "Begun" is durable before its function runs, and what became of it after.

A run that is interrupted leaves the step in doubt, unless its author has declared a way out: then it is checked, or
run again under the same key, or both.
"""

import asyncio
import inspect
import logging
import sys
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from .._limits import setting_name
from .._protocol.errors import ToolError
from .._runtime.backoff import retry_store
from .._runtime.threads import Thread, call_async
from .._store.base import StoreError
from .._values.codec import Codec
from . import declarations, endings, events, machine, tool_errors
from .activity import Activity
from .declarations import Declaration
from .endings import Ending
from .errors import OwnError, UnsettledError
from .fingerprints import StepCall
from .kept_calls import HeaderNotKeptError
from .record import BODY, Record, step_key, step_name
from .replay import KeyReusedError

if TYPE_CHECKING:
    from .._database.connections import OpenTransaction
    from .._database.uncommitted import Writes
    from .round import Round

_STOPS_NEW_STEPS = (endings.Diverged, endings.Cancelled, endings.Interrupted)
_FIRST_PAUSE = 0.25  # before a check or another try. It doubles, and the lease is held meanwhile
_LONGEST_PAUSE = 4
_LONGEST_DEFERRAL = 600  # after a check that failed. That starts at a second and doubles, and holds nothing

log = logging.getLogger("nonstick")

current: ContextVar["StepRun | None"] = ContextVar("nonstick_step", default=None)


class StepTooLargeError(OwnError):
    pass


class Value(Struct, frozen=True):
    value: Any
    text: bytes


# An ending stops the handler. With None, either the record has the outcome, or the handler is already being stopped.
Outcome = Value | ToolError | Ending | None


class StepRun(Struct, eq=False):
    """One call of `ctx.step`, or one undo."""

    round: "Round"
    slot: str
    function: partial[Any]
    call: StepCall
    codec: Codec
    declaration: Declaration
    retry: bool = False
    effect: bool | Callable[[Any], bool] = True
    as_called: partial[Any] | None = None  # for its undo
    undoes: str | None = None
    borrowed: dict[str, int] = {}  # see `events.StepBegun`
    failures: int = -1
    after_no: bool = False
    performing: "asyncio.Task[Outcome] | None" = None
    given_up: bool = False  # the branch that awaited it was cancelled
    closes: list[str] = []
    edits: list[str] = []
    keys: list[str] = []
    activity: Activity = field(default_factory=Activity)
    no_token: Exception | None = None  # what `ctx.token` has raised into it


class _Interruption(Struct, frozen=True):
    """A run raised something that does not tell whether the step happened."""

    error: Exception
    refused: bool  # it is the author's word that this run had no effect, but there was an earlier one


async def perform(run: StepRun) -> Outcome:
    current.set(run)
    try:
        outcome = await _Performer(run).perform()
    except StoreError as error:
        return endings.Outage(error)
    if run.round.operation.mine or isinstance(outcome, Ending):
        return outcome
    return endings.Superseded()


async def report(round: "Round", slot: str) -> None:
    """Tell the store what `unreported` has on a step."""
    operation, news = round.operation, round.steps.unreported[slot]
    recorded = await operation.commit(lambda record: machine.report(record, operation.token, [news]))
    if not recorded and not operation.mine and isinstance(news, events.StepFinished):
        run = round.steps.passed.get(slot)
        if run is None or run.declaration.transactions is None:  # a receipt is the same for whoever finds it
            log.error("Step %r of operation %s finished after others had moved on. It did happen.", slot, operation.id)
    round.steps.unreported.pop(slot, None)


async def put_off_check(round: "Round", slot: str, remark: str) -> Ending | None:
    """Count a check as failed. A worker tries again after a pause, until `Limits(checks=)` of them have."""
    if not await _report_check(round, events.CheckFailed(step=slot)):
        return None
    record = round.held
    failed = record.begun[slot].failed_checks
    if failed < round.runtime.limits.checks and record.call:
        return endings.Deferred(min(2 ** min(failed - 1, 10), _LONGEST_DEFERRAL))
    return endings.Doubted(remark, crashed=False, hopeful=not record.call)


async def _report_check(round: "Round", found: events.StepFinished | events.StepFailed | events.CheckFailed) -> bool:
    operation = round.operation
    return await operation.commit(lambda record: machine.report_check(record, operation.token, found))


def _may_defer_report(run: StepRun) -> bool:
    """A finished step can share the commit of whatever comes next, if none of the author's code can come between."""
    round = run.round
    if not round.options.only_steps or round.in_worker or run.undoes is not None or round.replay.unreached:
        return False
    return isinstance(round.steps.unreported[run.slot], events.StepFinished) and round.operation.may_defer


class _Performer:
    def __init__(self, run: StepRun) -> None:
        self._run = run
        self._round = run.round
        self._slot = run.slot
        self._declared = run.declaration
        self._limits = run.round.runtime.limits
        self._unreported = run.round.steps.unreported
        self._interruption: _Interruption | None = None

    @property
    def _settles(self) -> bool:
        """Whether its author has said what to do when it is interrupted."""
        return self._declared.tries is not None and self._run.effect is not False

    @property
    def _tries(self) -> int:
        """How often it has been run without an outcome."""
        step = self._round.held.begun.get(self._slot)
        return step.tries if step is not None and step.effect else 0

    async def perform(self) -> Outcome:
        while True:
            if self._tries and self._settles:
                outcome = await self._settle()
            else:
                outcome = await self._try()
            if not isinstance(outcome, _Interruption):
                return outcome
            self._interruption = outcome
            hopeless = isinstance(outcome.error, HeaderNotKeptError)  # until its client calls again
            if hopeless or not self._settles or not (self._declared.checkable or self._may_try_again):
                return self._in_doubt(outcome)
            operation, tries = self._round.operation, self._tries
            log.warning(
                "Try %d of step %r of operation %s failed.",
                tries,
                self._slot,
                operation.id,
                exc_info=None if outcome.refused else outcome.error,
            )
            # A request that timed out may be about to land.
            await asyncio.sleep(min(_FIRST_PAUSE * 2 ** min(tries - 1, 10), _LONGEST_PAUSE))
            if not operation.mine or not self._tries:
                return None

    @property
    def _may_try_again(self) -> bool:
        refused = self._interruption is not None and self._interruption.refused
        return self._tries < (self._declared.tries or 1) and not refused

    async def _settle(self) -> Outcome | _Interruption:
        """Go on with a step that was interrupted, in this round or an earlier one."""
        if not self._declared.checkable:
            return await self._try() if self._may_try_again else endings.Doubted(crashed=False, hopeful=False)
        try:
            found = await self._check()
        except Exception as error:
            return await self._check_failed(error)
        if found is None and self._may_try_again:
            tries = self._tries
            outcome = await self._try()
            handed_on = isinstance(self._round.halter.verdict, endings.Interrupted)
            if outcome is not None or self._tries != tries or handed_on or not self._round.operation.mine:
                return outcome
        try:
            found = found or await self._give_up()
        except Exception as error:
            return await self._check_failed(error)
        await _report_check(self._round, found)
        return None

    # Running it.

    async def _try(self) -> Outcome | _Interruption:
        round, thread = self._round, None
        # It might not finish in time. Another replica can do it, since a repeat is recognised or a worker goes on.
        hands_on = round.identity is not None or round.held.unattended
        blocks = not inspect.iscoroutinefunction(self._run.function)
        if round.operation.has_deferred and (self._declared.transactions or (blocks and round.threads.all_busy)):
            await round.operation.commit()  # since what follows may take long
            if not round.operation.mine:
                return None
        try:
            if blocks:
                thread = await self._reserve_thread()
            if hands_on and round.runtime.closing_soon:
                return endings.OutOfTime()
            if (mistake := await self._misconfiguration()) is not None:
                return endings.Crashed(mistake)
            outcome: Outcome | _Interruption = None
            if self._wanted() and await self._begin() and await round.operation.still_mine() and self._wanted():
                self._unreported.pop(self._slot, None)
                outcome = await self._call(thread)
            if self._slot in self._unreported and _may_defer_report(self._run):
                news = self._unreported.pop(self._slot)
                round.operation.defer(partial(machine.report, token=round.operation.token, reports=[news]))
            elif self._slot in self._unreported:
                await retry_store(partial(report, round, self._slot), self._limits.lease)
            return outcome
        finally:
            if thread is not None:
                thread.release()

    async def _reserve_thread(self) -> Thread:
        threads = self._round.threads
        if threads.all_busy and BODY in self._round.held.begun:  # until then, a crash would leave the handler in doubt
            self._unreported[BODY] = events.StepWithdrawn(step=BODY)
            await report(self._round, BODY)
        return await threads.reserve()

    async def _misconfiguration(self) -> Exception | None:
        """Trying again cannot mend that. A database that is merely away fails a try, like any other error."""
        if self._declared.transactions is None:
            return None
        try:
            await self._declared.transactions.prepare(self._round.runtime, self._limits.receipt_ttl)
        except Exception as error:
            return error if isinstance(error, TypeError | RuntimeError) else None
        return None

    def _wanted(self) -> bool:
        stopped = isinstance(self._round.halter.verdict, _STOPS_NEW_STEPS)
        too_late = self._round.timed_out and self._slot not in self._round.held.begun
        return self._run.undoes is not None or not (self._run.given_up or stopped or too_late)

    async def _begin(self) -> bool:
        round, run, slot = self._round, self._run, self._slot
        operation, answers = round.operation, list(round.answers.used.values())

        def begin(record: Record) -> list[events.Event]:
            begun = events.StepBegun(
                step=slot,
                holder=operation.token,
                attempt=record.key_attempt(slot),
                fingerprint=run.call.fingerprint,
                borrowed=run.borrowed,
                retry=run.retry,
                effect=run.effect is not False,
                tries=self._declared.tries,
                check=self._declared.checkable,
                undo=self._declared.undo is not None and run.undoes is None,
                undoes=run.undoes,
                failures=run.failures,
                varying=() if run.undoes else round.replay.varying(record, slot),
            )
            return machine.begin(record, begun, answers, round.since)

        if "waits" in vars(round):  # which of them won a race may have led to this step
            await operation.commit(round.waits.dropped)
        if not self._tries:
            self._unreported[slot] = events.StepWithdrawn(step=slot)  # true until its function is called
        if await operation.commit(begin):
            return True
        round.obstructed(slot)
        return False

    async def _call(self, thread: Thread | None) -> Outcome | _Interruption:
        """Call the function, and note what is to be reported of it. With nothing to report, it stays in doubt."""
        round, run, slot = self._round, self._run, self._slot
        round.acted = round.acted or run.effect is not False
        round.begin_acting()
        writes = self._watch_writes()
        if round.may_miss_token:
            run.activity.watch_calls()
        try:
            with writes or nullcontext():
                result = await (self._transact(thread) if self._declared.transactions else self._invoke(thread))
        except Exception as error:
            return self._raised(error)
        finally:
            run.activity.stop()
        effect = run.effect(result.value) if callable(run.effect) else run.effect
        closes, edits, keys = tuple(run.closes), tuple(run.edits), tuple(run.keys)
        finished = events.StepFinished(
            step=slot, value=result.text, effect=effect, closes=closes, edits=edits, keys=keys
        )
        if (pending := self._still_open(writes, effect=effect)) is None:
            self._unreported[slot] = finished
        else:
            round.steps.uncommitted.add(finished, pending)
        return result

    def _still_open(self, writes: "Writes | None", *, effect: bool) -> "Writes | OpenTransaction | None":
        """The transaction of somebody else's in which the step has left what it wrote."""
        if writes is not None and writes.state != "committed":
            return writes
        if effect and self._round.left_open is not None and not self._declared.transactions:
            return self._round.left_open(self._run.call.inputs.values())
        return None

    def _watch_writes(self) -> "Writes | None":
        if "sqlalchemy" not in sys.modules or self._declared.transactions or self._run.effect is False:
            return None
        from .._database.uncommitted import Writes

        return Writes(self._run.call.inputs.values())

    async def _invoke(self, thread: Thread | None) -> Value:
        function = self._run.function
        returned = await (thread.run(function) if thread else call_async(function))
        return self._dump(returned)

    async def _transact(self, thread: Thread | None) -> Value:
        runtime, function, transactions = self._round.runtime, self._run.function, self._declared.transactions
        assert transactions is not None

        def work(session: object) -> bytes:
            with self._round.masks.scrubbing():
                return self._dump(function.func(session, *function.args, **function.keywords)).text

        async def async_work(session: object) -> bytes:
            with self._round.masks.scrubbing():
                call = partial(function.func, session, *function.args, **function.keywords)
                return self._dump(await call_async(call)).text

        await transactions.prepare(runtime, self._limits.receipt_ttl)
        receipt = await transactions.run(
            runtime, self._receipt_key(), work if thread else async_work, self._limits.receipt_ttl, thread
        )
        if receipt.value is None:
            raise ToolError(receipt.error)
        return Value(self._run.codec.load(receipt.value), receipt.value)

    def _receipt_key(self) -> str:
        record = self._round.held
        return step_key(record.opening.nonce, self._slot, record.key_attempt(self._slot))

    def _dump(self, returned: object) -> Value:
        try:
            text, value = self._run.codec.dump(None if self._run.undoes else returned)
        except Exception as error:
            unstorable = _UnstorableError("The step's value cannot be stored.")
            if self._run.codec.annotation is Any:
                unstorable.add_note("Annotate the step's function with what it returns, as in `-> Image`.")
            raise unstorable from error
        if self._round.masks.found_in(text):
            raise OwnError("its value holds a token of ctx.token, which is never stored. Leave that out of it.")
        if len(text) > (most := self._limits.step_bytes):
            setting = setting_name(self._limits, "step_bytes")
            raise StepTooLargeError(f"its value has {len(text)} bytes of JSON, and {setting} allows {most}.")
        return Value(value, text)

    def _raised(self, error: Exception) -> Outcome | _Interruption:
        run = self._run
        if error is run.no_token and (run.effect is False or (self._tries == 1 and not run.activity.busy)):
            self._unreported[self._slot] = events.StepWithdrawn(step=self._slot)  # it had come no further than that
            return endings.Crashed(error)
        classes = self._round.tool_errors
        declared = tool_errors.counts(error, classes)
        authors = declared or (isinstance(error, ToolError) and not isinstance(error, OwnError))
        # On a later try, the author's error speaks only for that try. The first may still have gone through.
        nothing_happened = (authors and self._tries == 1) or self._run.effect is False
        if not (nothing_happened and (declared or isinstance(error, ToolError))):
            return _Interruption(error, refused=authors)
        stored, masks = tool_errors.dump(error), self._round.masks
        if masks.found_in(stored):  # a replay could not raise it as it is, so the handler may not catch it now
            self._unreported[self._slot] = events.StepWithdrawn(step=self._slot)
            return endings.Raised(ToolError(masks.text(str(tool_errors.as_tool_error(error)))))
        self._unreported[self._slot] = events.StepFailed(step=self._slot, value=stored)
        return error if isinstance(error, ToolError) else tool_errors.load(stored, classes)

    def _in_doubt(self, interruption: _Interruption) -> Ending:
        error = interruption.error
        if self._run.effect is False:
            self._unreported[self._slot] = events.StepWithdrawn(step=self._slot)
            return endings.Crashed(error)
        if not isinstance(error, UnsettledError):
            log.error("Step %r of operation %s is in doubt.", self._slot, self._round.operation.id, exc_info=error)
        if interruption.refused:
            said = self._round.masks.text(str(error))
            return endings.Doubted(f"A later try was refused, which says nothing of the first: {said}", hopeful=False)
        if isinstance(error, OwnError):
            return endings.Doubted(f"It ended with: {error.cause}", hopeful=False)
        if isinstance(error, UnsettledError):
            return endings.Doubted(f"It ended with: {error}", hopeful=False)
        return endings.Doubted(hopeful=not isinstance(error, KeyReusedError))

    # Asking whether it happened.

    async def _check(self) -> events.StepFinished | events.StepFailed | None:
        """None if it has not happened so far."""
        runtime, transactions = self._round.runtime, self._declared.transactions
        if transactions is None:
            check = declarations.check_of(self._run.function)
            if inspect.iscoroutinefunction(check):
                return self._found(await call_async(check))
            return self._found(await (await self._round.threads.reserve()).run(check))
        began = self._round.held.begun[self._slot].at  # an earlier holder may report it finished at any time
        await transactions.prepare(runtime, self._limits.receipt_ttl)
        if (receipt := await transactions.find(runtime, self._receipt_key())) is not None:
            return self._by_receipt(*receipt)
        if self._round.operation.now > began + self._limits.receipt_ttl:
            raise RuntimeError("The step began more than Limits(receipt_ttl=) ago, so its receipt may have been swept.")
        return None

    def _found(self, value: object) -> events.StepFinished | None:
        returns = self._run.codec.annotation
        if value is None or (value is False and returns is None):
            return None
        if value is False and returns is not bool:
            raise TypeError(
                "A check returns the step's value, or None if the step did not happen. This one gave False."
            )
        text = self._dump(None if returns is None else value).text
        return events.StepFinished(step=self._slot, value=text, checked=True)

    def _by_receipt(self, value: bytes | None, error: str | None) -> events.StepFinished | events.StepFailed:
        if value is not None:
            return events.StepFinished(step=self._slot, value=value, checked=True)
        return events.StepFailed(step=self._slot, value=self._failure(error or ""), checked=True)

    async def _give_up(self) -> events.StepFinished | events.StepFailed:
        """It has not happened, and is not to run again. A transaction is shut out, and any other step keeps its key."""
        text = f"The step {step_name(self._slot)!r} could not be carried out, and did not happen."
        if (transactions := self._declared.transactions) is None:
            return events.StepFailed(step=self._slot, value=self._failure(text), checked=True, keeps_key=True)
        receipt = await transactions.close(self._round.runtime, self._receipt_key(), text, self._limits.receipt_ttl)
        return self._by_receipt(*receipt)

    def _failure(self, text: str) -> bytes:
        if self._interruption is not None and self._interruption.refused:
            stored = tool_errors.dump(self._interruption.error)
            if not self._round.masks.found_in(stored):
                return stored
        return events.text_value(text)

    async def _check_failed(self, error: Exception) -> Outcome:
        operation = self._round.operation
        log.warning("The check of step %r of operation %s failed.", self._slot, operation.id, exc_info=error)
        return await put_off_check(self._round, self._slot, "Asking whether it happened has failed too.")


class _UnstorableError(Exception):
    """It comes after the step's effect, so it must never be one of the server's `tool_errors`."""
