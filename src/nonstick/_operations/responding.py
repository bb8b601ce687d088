"""From the ending of a round to its reply. The wording is in `replies`."""

import logging

import msgspec

from .._protocol.errors import ProtocolError, ToolError, unavailable
from .._protocol.messages import Json
from .._store.errors import StoreError, StoreLostError
from . import endings, machine, replies, tasks
from .endings import Ending
from .errors import HandleGoneError, OwnError, Refusal, TimedOutError
from .record import BODY, Record
from .round import Round
from .timeouts import LeftRunning

_STORE_FAILED = "The server's store failed."

log = logging.getLogger("nonstick")


async def reply_to(round: Round, ending: Ending) -> Json | Exception:
    record = round.after or round.record
    if isinstance(ending, endings.Outage):
        return outage_reply(round, ending.error)
    if isinstance(ending, endings.Superseded):
        return _superseded(round, record)
    if isinstance(ending, endings.Crashed) and isinstance(ending.error, TimedOutError):
        return _timed_out(round, record, ending.error)
    if record is not None and _leaves_doubt(round, record, ending):
        return round.replies(record).unknown(_doubt(round, ending))
    match ending:
        case endings.Returned(result) | endings.Repeated(result):
            return _success(round, record, ending, result)
        case endings.NeedsInput() if record is not None and round.page_question and round.link_prefix:
            return round.replies(record).pending_at_link(round.link_prefix.url)
        case endings.NeedsInput():
            return await _input_required(round)
        case endings.Detached():
            return tasks.created(round.held, repeat=False)
        case endings.Diverged(cause):
            return round.replies(round.held).diverged(cause)
        case endings.Raised(error) | endings.Crashed(error):
            return _failure(round, record, error)
        case endings.OutOfTime():
            return _failure(round, record, unavailable("overloaded", "This replica is stopping. Try again."))
        case endings.Undone(text, cancelled=False):
            return _failure(round, record, ToolError(text))
        case endings.UndoFailed(cause):
            return round.replies(round.held).undo_failed(cause)
        case endings.Cancelled() | endings.Undone():
            return {"resultType": "cancelled"}
    return {"resultType": "paused"}


def _success(round: Round, record: Record | None, ending: Ending, result: Json) -> Json:
    if isinstance(ending, endings.Returned) and record is not None and _repeats_an_upstream(round, record):
        return replies.repeated(result, record, round.request.caller, replies.REPLAYED if round.inferred else None)
    return result


def _repeats_an_upstream(round: Round, record: Record) -> bool:
    """Whether its result is that of an earlier round, which may have given it and failed to record that it was done."""
    return round.options.kind == "upstream" and record.has_effect and not (round.acted or round.in_worker)


def _leaves_doubt(round: Round, record: Record, ending: Ending) -> bool:
    if isinstance(ending, endings.Doubted):
        return True
    if isinstance(ending, endings.Interrupted | endings.Detached) or not record.doubts:
        return False
    if isinstance(ending, endings.Deferred) and machine.goes_on(record):
        return False
    if isinstance(ending, endings.OutOfTime) and machine.goes_on(record):
        # "Try again" is true only if a repeat is recognised, and the steps that it names are not being undone.
        return not round.in_worker and (round.identity is None or record.undoing is not None)
    # A task whose body was cancelled is reported as cancelled, with a message that tells of the doubt.
    return not (record.doubts == [BODY] and isinstance(ending, endings.Cancelled | endings.Returned))


def _doubt(round: Round, ending: Ending) -> endings.Doubted:
    if isinstance(ending, endings.Doubted):
        return ending
    if not isinstance(ending, endings.Crashed):
        # It went another way before it reached the step in doubt, and would go that way again.
        return endings.Doubted(crashed=False, hopeful=False)
    if isinstance(ending.error, OwnError):
        return endings.Doubted(f"It ended with: {ending.error.cause}", crashed=False, hopeful=False)
    log.error("Operation %s of %r is in doubt.", round.operation.id, round.options.name, exc_info=ending.error)
    return endings.Doubted(hopeful=False)


def _failure(round: Round, record: Record | None, error: Exception) -> Exception:
    if record is None or not (record.has_effect or record.undone):
        return error
    if isinstance(error, HandleGoneError):
        return round.replies(record).stuck("a handle that it needs is gone")
    if _invites_a_second_run(round, record, error):
        told = round.replies(record)
        cause = str(error).partition(". ")[0].rstrip(".")  # without the advice after it
        return Refusal("stalled", f"{cause}.", note=told.partial_work(), **told.details())
    if not isinstance(error, ToolError | ProtocolError):
        log.error("Tool %r failed.", round.options.name, exc_info=error)
        round.tags["error.type"] = type(error).__name__
    return round.replies(record).failure(error)


def _invites_a_second_run(round: Round, record: Record, error: Exception) -> bool:
    """Clients repeat a `retryable` error by themselves. Unless that is known as a repeat, its steps happen again."""
    if not isinstance(error, ProtocolError) or round.in_worker or not record.has_effect:
        return False
    is_retryable = isinstance(error.data, dict) and error.data.get("retryable") is True
    return is_retryable and round.replies(record).repeat is replies.Repeat.NONE


def _timed_out(round: Round, record: Record | None, error: TimedOutError) -> Refusal:
    round.tags["error.type"] = "timeout"
    running = round.request.extensions.get(LeftRunning) is not None
    if not round.options.effects:
        refusal = Refusal("timeout", f"{error.cause} It only reads, so nothing was changed.")
    elif record is not None and (record.doubts or record.has_effect or round.identity is not None):
        refusal = round.replies(record).timed_out(error.cause, running=running)
    else:
        refusal = replies.timed_out_unrecorded(error.cause, running=running)
    refusal.crashed = True
    refusal.details["timeout"] = error.seconds
    return refusal


def _superseded(round: Round, record: Record | None) -> Refusal:
    if record is None or round.identity is None:  # a call made afresh would not be known as a repeat
        return replies.unsettled(round.operation.id, round.options.name, record, "Its replica lost hold of it.")
    return round.replies(record).in_progress()


def outage_reply(round: Round, error: StoreError) -> Exception:
    refusal, record = round.runtime.outage(error), round.after or round.record
    if round.in_worker:  # it will be taken up again
        return refusal
    has_effects = round.acted or (record is not None and record.has_effect)
    if has_effects and isinstance(error, StoreLostError):  # the record by which a repeat would be known may be gone
        return replies.unsettled(round.operation.id, round.options.name, record, _STORE_FAILED)
    if record is not None and record.settles_itself and machine.goes_on(record):
        return round.replies(record).pending()
    if round.identity is None and (has_effects or _may_look_begun(round)):  # a call made afresh would repeat them
        return replies.unsettled(round.operation.id, round.options.name, record, _STORE_FAILED)
    if record is not None and record.doubts:
        return round.replies(record).unknown(endings.Doubted(_STORE_FAILED, crashed=False))
    return refusal if record is None else round.replies(record).failure(refusal)


def _may_look_begun(round: Round) -> bool:
    """Whether the store may have a step as begun that never ran. An operator could then have it carried out."""
    runs = round.steps.passed
    return any(slot in runs and runs[slot].effect is not False for slot in round.steps.unreported)


async def _input_required(round: Round) -> Json:
    result: Json = {"resultType": "input_required", "inputRequests": round.answers.requests}
    if round.in_worker:
        return result
    if (latest := round.after or round.record) is not None and latest.has_effect:
        # Whoever puts the question must know of these if it gets no answer, and may be in another process.
        result["_meta"] = replies.as_meta(round.replies(latest).details(retry=True))
    operation = round.operation
    ticket = round.answers.ticket(operation.id)
    if (record := round.record) is not None:
        nonce = record.opening.nonce
        ticket = msgspec.structs.replace(ticket, nonce=nonce, attempt=record.attempt, recorded=True, seen=round.since)
    elif operation.record is not None:  # it has to start again, from a record that it had not read
        ticket.recorded = True
    sealer = await round.runtime.sealer()
    return result | {"requestState": sealer.seal(ticket, round.binding(), round.runtime.limits.question_ttl)}
