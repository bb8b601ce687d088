"""Side effects that happen at most once: "begun" is durable before the function runs, its outcome after."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from .._protocol.errors import ToolError
from .._store.base import StoreError
from .codec import Codec, result_codec
from .digest import canonical, digest
from .journal import read_text
from .operation import step_key
from .record import Step, conflict, in_progress, outcome_unknown, step_name
from .run import Run, current_step
from .waiting import patiently

log = logging.getLogger("nonstick")


class Steps:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._counts: Counter[str] = Counter()

    def key(self, name: str) -> str:
        slot = self._run.in_step
        if slot is None or step_name(slot) != name:
            slot = f"{name}#{self._counts[name] + 1}"
        return step_key(self._run.operation.record, slot)

    def step(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], retry: bool
    ) -> Coroutine[Any, Any, Any]:
        """Not a coroutine function: occurrences are numbered in the order of the calls, not of the awaits."""
        run = self._run
        run.outside_steps("run another step")
        if not callable(function):
            raise TypeError(f"Pass step {name!r} the function itself: ctx.step({name!r}, function, *arguments).")
        if run.held:
            run.operation.record.body = False
        if self._counts.total() >= run.state.limits.steps:
            raise RuntimeError(f"A call may run {run.state.limits.steps} steps. Raise Limits(steps=...).")
        self._counts[name] += 1
        bound = partial(function, *args, **kwargs)  # this flattens a partial, so its arguments are pinned too
        arguments = digest(canonical(bound.args), canonical(bound.keywords))
        new = Step(status="begun", arguments=arguments, attempt=0, failures=run.last_failure, retry=retry)
        return self._step(f"{name}#{self._counts[name]}", new, bound, result_codec(function))

    async def _step(self, slot: str, new: Step, function: Callable[[], Any], codec: Codec) -> Any:
        run = self._run
        operation = await run.join()
        step = operation.record.steps.get(slot)
        if step is not None and step.arguments != new.arguments:
            difference = f"with other arguments for step {step_name(slot)!r}"
            await run.halter.halt(conflict(operation.id, operation.record, difference))
        if step is not None and step.status != "begun":
            text = await run.guard(read_text(run.state.store, step))
            if step.status == "failed":
                run.failures[slot] = step.failure
                raise ToolError(text)
            try:
                return codec.load(text)
            except TypeError as error:
                if step.resolved:
                    error.add_note(f"Correct it: nonstick ops resolve {operation.id} --step {slot!r} --happened VALUE")
                raise
        if step is not None and not new.retry:
            step.retry = False
            await run.halter.halt(outcome_unknown(operation.id, operation.record, repeatable=False))
        run.channel.shielded = True
        outcome = await run.halter.finish(self._perform(slot, new, function, codec))
        if outcome is None:
            await run.halter.halt()
        if isinstance(outcome, ToolError):
            run.failures[slot] = new.failure
            raise outcome
        return outcome[0]

    async def _perform(
        self, slot: str, new: Step, function: Callable[[], Any], codec: Codec
    ) -> tuple[Any] | ToolError | None:
        """The value, or the step's own error. None when the handler has been told to stop."""
        run, operation, record = self._run, self._run.operation, self._run.operation.record
        repeated = slot in record.steps
        record.answers |= run.answers.used
        record.began = time.time()
        new.attempt, new.answers = record.attempt, len(record.answers)
        step = record.steps.setdefault(slot, new)
        try:
            obstacle: Exception | None = None if await operation.save_step(slot) else in_progress(operation.id)
        except StoreError as error:
            obstacle = error
        if obstacle is not None:
            if not repeated:
                operation.withdraw_step(slot)
            run.halter.stop(obstacle)
            return None

        run.acted = True
        current_step.set((run, slot))
        outcome: tuple[Any] | ToolError
        try:
            step.value, value = codec.dump(await run.state.invoke(function))
            step.status, outcome = "done", (value,)
        except Exception as error:
            # On a repeat, ToolError speaks only for this try. The first may still have gone through.
            if repeated or not isinstance(error, ToolError):
                log.exception("Step %r of operation %s is in doubt.", slot, operation.id)
                run.halter.stop(outcome_unknown(operation.id, record, repeatable=False, crashed=True))
                return None
            record.fail(step, str(error))
            outcome = error
        try:
            if await patiently(partial(operation.save_step, slot), run.state.limits.lease):
                return outcome
            run.halter.stop(in_progress(operation.id))
        except StoreError as error:
            run.halter.stop(error)
        return None
