"""Taking back the steps of an attempt that has failed, last first.

An undo is called with its step's own arguments, which only the handler can make. So a round that has not passed those
steps replays the handler up to them, and no further.
"""

from typing import TYPE_CHECKING

import msgspec

from .._protocol.errors import ToolError
from . import declarations, declines, endings, events, machine, performing, replies, tool_errors
from .endings import Ending
from .performing import StepRun
from .record import Record, step_name

if TYPE_CHECKING:
    from .round import Round


async def finish(round: "Round", ending: Ending) -> Ending:
    """Undo what this ending calls for, or what the record says is being undone. Gives the ending after that."""
    replayed = round.held.undoing is not None
    if replayed and isinstance(ending, endings.Outage | endings.Superseded | endings.Interrupted):
        return ending
    if not replayed and not await _begin(round, _failure(round, ending)):
        return ending
    while slots := round.held.undoable:
        step = round.steps.passed.get(slots[0])
        if step is None and not replayed and round.held.call:
            return endings.Deferred(0)
        if step is None and round.missed_token is not None:  # the ending asks for it, and a repeat goes on from here
            return ending
        if step is None or step.as_called is None:
            return endings.UndoFailed(f"a replay no longer comes to step {step_name(slots[0])!r} and its undo")
        if (stopped := await _undo(round, step)) is not None:
            return stopped
    return await _undone(round)


def is_due(round: "Round", ending: Ending) -> bool:
    """Whether `finish` may call an undo."""
    if round.record is None:
        return False
    steps = (*round.held.ended.values(), *round.held.begun.values())
    return any(step.undo for step in steps) and (round.held.undoing is not None or _failure(round, ending) is not None)


def _failure(round: "Round", ending: Ending) -> endings.Raised | endings.Cancelled | None:
    if isinstance(ending, endings.Raised | endings.Cancelled):
        return ending
    if isinstance(ending, endings.Returned) and ending.no and declines.refused_it_all(round, ending.no, ending.result):
        return endings.Raised(ToolError(replies.text_of(ending.result)), ending.no)
    return None


async def _begin(round: "Round", failure: endings.Raised | endings.Cancelled | None) -> bool:
    if failure is None or not any(step.undo for step in (*round.held.ended.values(), *round.held.begun.values())):
        return False
    operation, reports = round.operation, list(round.steps.unreported.values())
    if isinstance(failure, endings.Cancelled):
        begun = events.UndoBegun(cause="cancelled", value=events.text_value(machine.CANCELLED_TEXT))
    else:
        no = failure.no.key if failure.no else None
        begun = events.UndoBegun(cause="error", no=no, value=events.text_value(str(failure.error)))
    await operation.commit(
        lambda record: machine.report(record, operation.token, reports),
        lambda record: machine.begin_undo(record, operation.token, begun),
    )
    return operation.mine and round.held.undoing is not None


async def _undo(round: "Round", step: StepRun) -> Ending | None:
    """None once the step is undone."""
    assert step.as_called is not None
    name = step_name(step.slot)
    try:
        value = step.codec.load(await round.operation.require(round.held.ended[step.slot].value))
        undo = round.steps.undo(_slot(round.held, step.slot), declarations.undo_of(step.as_called, value), step.slot)
    except TypeError as error:
        return endings.UndoFailed(f"the undo of step {name!r} cannot be called: {error}")
    if undo.slot in round.held.doubts and undo.declaration.tries is None:
        return endings.Doubted(crashed=False, hopeful=False)
    outcome = await round.halter.start(performing.perform(undo))
    if isinstance(outcome, Ending):
        return outcome
    if (doubt := await round.steps.report_committed(round_over=True)) is not None:
        return doubt
    if (ended := round.held.ended.get(undo.slot)) is None:
        return endings.Interrupted()
    if ended.failed:
        refusal = tool_errors.load(await round.operation.require(ended.value), ())
        return endings.UndoFailed(f"the undo of step {name!r} failed: {str(refusal).rstrip('.')}")
    return None


def _slot(record: Record, undone: str) -> str:
    """An undo keeps its slot, and so its key, until its author says that it failed."""
    for slot, step in (record.begun | record.cleared).items():
        if step.undoes == undone:
            return slot
    name, taken = f"undo {step_name(undone)}", {*record.begun, *record.ended, *record.cleared}
    return f"{name}#{sum(step_name(slot) == name for slot in taken) + 1}"


async def _undone(round: "Round") -> endings.Undone:
    undoing = round.held.undoing
    assert undoing is not None
    text = msgspec.json.decode(await round.operation.require(undoing.error), type=str)
    return endings.Undone(text, cancelled=undoing.cause == "cancelled")
