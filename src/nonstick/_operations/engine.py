"""Running a handler as a round of an operation. Tools, the gateway's `once` and scripts all come through here."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import msgspec

from .._protocol.envelope import encode
from .._protocol.errors import ProtocolError, ToolError, foreign_state, unavailable
from .._protocol.messages import Json
from .._runtime.backoff import OUTAGE_SECONDS, retry_store
from .._store.base import StoreError, StoreFullError
from . import admission, declines, endings, events, machine, replies, tasks
from .admission import Need
from .answers import Ticket
from .endings import Ending
from .errors import HandleGoneError, OwnError, Refusal
from .operation import Decision
from .record import BODY, Record, step_name
from .round import Round
from .steps import NotAwaitedError

Body = Callable[[], Awaitable[Json]]

_STORE_FAILED = "The server's store failed."

log = logging.getLogger("nonstick")


async def execute(round: Round, body: Body, needs: Sequence[Need] = ()) -> Json:
    """Run `body` after `needs`, which load the handles among its arguments. Gives or raises the round's reply."""
    try:
        if (settled := await _prepare(round, needs)) is not None:
            round.tags["nonstick.operation.repeat"] = "true"
            return settled
        outcome = _ungrouped(await round.halter.run(partial(_start, round, body)))
    finally:
        round.activity.stop()
        if round.thread is not None:
            round.thread.release()
    halter = round.halter
    unawaited = round.steps.unawaited() if "steps" in vars(round) else []
    if round.joined or halter.verdict or halter.busy or round.closing or unawaited:
        finishing = round.runtime.spawn(_finish(round, outcome, unawaited))
        if halter.interrupted or not isinstance(outcome, asyncio.CancelledError):
            outcome = await asyncio.shield(finishing)
    round.cancellation.shielded = False
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


async def _prepare(round: Round, needs: Sequence[Need]) -> Json | None:
    """Give the reply if it is already settled."""
    try:
        if round.task_run is not None:
            round.task_run.round = round
            return await admission.enter_task(round, needs)
        valid, ticket = await _read_ticket(round), round.ticket
        if round.identity is not None or (ticket is not None and (ticket.recorded or round.options.stepped)):
            return await admission.enter(round, needs, valid=valid)
        if not valid:
            raise foreign_state()
        try:
            await admission.load(needs)
        except ToolError:
            if ticket is None:
                raise
            # An earlier copy of this round may have succeeded, and closed the handle.
            return await admission.enter(round, needs, valid=valid)
        return None
    except (StoreError, asyncio.CancelledError) as error:
        if round.joined:  # the claim may have been made, and nothing has run under it
            round.replayable = True
            _record_later(round, _decisions(round, endings.Interrupted(), None))
        if isinstance(error, StoreError):
            raise round.runtime.outage(error) from None
        raise


async def _read_ticket(round: Round) -> bool:
    """False if the request has a `requestState` that is not good for it."""
    token = round.request.params.get("requestState")
    if isinstance(token, str):
        round.ticket = (await round.runtime.sealer()).open(token, round.binding(), Ticket)
    return token is None or round.ticket is not None


async def _start(round: Round, body: Body) -> Json:
    if round.in_task:
        task = round.held.task
        if task is not None and task.cancel and not round.body_is_step:
            round.halter.stop(endings.Cancelled())
    elif round.options.detach:
        await round.detach(required=False)
    if round.halter.verdict is not None:
        round.replayable = True
        raise _NotStartedError
    if round.body_is_step:
        round.activity.watch()
    return await body()


class _NotStartedError(Exception):
    """The round had its ending before its handler was called."""


def _ungrouped(outcome: Json | BaseException) -> Json | BaseException:
    """A task group wraps what its tasks raise. If all that is `ToolError`, it means what the first one does."""
    if isinstance(outcome, ExceptionGroup):
        errors = [_ungrouped(each) for each in outcome.exceptions]
        if all(isinstance(each, ToolError) for each in errors):
            return next((each for each in errors if isinstance(each, OwnError)), errors[0])
    return outcome


async def _finish(round: Round, outcome: Json | BaseException, unawaited: list[str]) -> Json | BaseException:
    """Record how the round ended, and give the reply, or the exception to raise."""
    try:
        await round.halter.settle()
        ending = await _record(round, _ending(round, outcome, _skipped(round, unawaited)))
        if round.task_run is not None:
            round.task_run.ending = ending
        reply = await _reply(round, ending)
    except StoreError as error:
        return _outage(round, error)
    finally:
        if round.joined and not round.in_task:
            round.operation.stop_renewing()
    if isinstance(ending, endings.Returned) and isinstance(reply, dict):
        await _close_handles(round)
    return reply


# ---- What the handler's outcome means ----


def _skipped(round: Round, unawaited: list[str]) -> NotAwaitedError | None:
    """A step that the handler did not wait for is no mistake if it has been carried out all the same."""
    for slot in unawaited:
        step = round.record.settled.get(slot) if round.record else None
        if step is None or step.failed:
            return NotAwaitedError(slot)
        round.replay.reached(slot)
    return None


def _ending(round: Round, outcome: Json | BaseException, skipped: NotAwaitedError | None) -> Ending:
    verdict = round.halter.verdict
    stopped = round.halter.interrupted or isinstance(outcome, _NotStartedError)
    if isinstance(verdict, endings.Outage) or isinstance(outcome, OwnError):
        # A handler that has steps, and has not yet waited for anything else, was only on its way to the first.
        round.replayable = round.replayable or (round.options.stepped and not round.activity.waited)
    if verdict is not None and (stopped or endings.gravity(verdict) > 1):
        return verdict
    if isinstance(outcome, dict):
        return endings.Crashed(skipped) if skipped else _returned(round, outcome)
    if not isinstance(outcome, Exception):
        return endings.Interrupted()
    if not isinstance(outcome, ToolError) or isinstance(outcome, OwnError):
        if skipped:  # its absence may be what the handler tripped over
            outcome.add_note(str(skipped))
        return endings.Crashed(outcome)
    no = round.answers.last_no()
    # An error explains itself if it comes of a No or of a failed step. Any other may deny what has happened.
    return (None if no or round.failures else _astray(round)) or endings.Raised(outcome, no)


def _returned(round: Round, result: Json) -> Ending:
    no = round.answers.last_no()
    if astray := _astray(round):
        return endings.Raised(ToolError(replies.text_of(result)), no) if no and round.replay.unreached else astray
    if no is not None and declines.went_on(round, no, result):
        no = None
    if result.get("isError") and round.options.kind == "tool" and round.record is not None and round.record.acted:
        result = round.replies(round.held).with_finished_steps(result)
    try:
        encoded = encode(result)
    except (TypeError, ValueError) as error:
        return endings.Crashed(error)
    return endings.Returned(result, encoded, round.keep, round.revisions if round.identity else {}, no)


def _astray(round: Round) -> endings.Diverged | None:
    if unreached := round.replay.unreached:
        return endings.Diverged(f"it now ends without passing step {step_name(unreached[0])!r}")
    return round.steps.unseen()


# ---- Recording it ----


async def _record(round: Round, ending: Ending) -> Ending:
    """Gives the ending as it stands once the store has had its say."""
    operation = round.operation
    if isinstance(ending, endings.NeedsInput) and round.unsaved and round.answers.requests:
        ending = await admission.join(round) or ending
    if not round.joined:
        return ending
    if isinstance(ending, endings.Detached):
        return await _queue(round)
    asked = None
    if isinstance(ending, endings.NeedsInput) and not round.in_task:
        asked = events.Asked(ttl=round.runtime.limits.question_ttl, value=encode(round.answers.requests))
    decisions = _decisions(round, ending, asked)
    if round.in_task:
        await retry_store(partial(operation.commit, *decisions), OUTAGE_SECONDS)
        return ending if operation.mine or isinstance(ending, endings.Returned) else endings.Superseded()
    if isinstance(ending, endings.Outage):
        _record_later(round, decisions)
        return ending
    recorded = False

    def concluded(record: Record) -> list[events.Event]:
        nonlocal recorded
        recorded = bool(decided := decisions[-1](record))
        return [*decided]

    try:
        await operation.commit(*decisions[:-1], concluded)
    except StoreError:
        _record_later(round, decisions)
        if isinstance(ending, endings.NeedsInput):
            raise
        return ending
    return ending if recorded or isinstance(ending, endings.Returned) else endings.Superseded()


def _decisions(round: Round, ending: Ending, pause: events.Event | None) -> list[Decision]:
    token, reports = round.operation.token, list(round.steps.unreported.values())
    if round.replayable or isinstance(ending, endings.Raised):
        reports.append(events.StepWithdrawn(step=BODY))
    return [
        lambda record: machine.report(record, token, reports),
        lambda record: machine.conclude(record, token, ending, pause),
    ]


def _record_later(round: Round, decisions: Sequence[Decision]) -> None:
    """Keep trying while the store is away. The lease is left to lapse, which does not stop a late report."""
    round.operation.stop_renewing()
    round.after = round.operation.preview(*decisions)
    round.runtime.spawn(retry_store(partial(round.operation.commit, *decisions), OUTAGE_SECONDS))


async def _queue(round: Round) -> Ending:
    operation, ending = round.operation, endings.Detached()
    started = tasks.started(
        round.runtime, round.request, round.options.owner, round.options.scopes, round.answers.known
    )
    round.acted = True  # if the store's reply is lost, the task may exist
    try:
        await operation.commit(*_decisions(round, ending, started), limit=round.runtime.limits.queued_tasks)
    except StoreError:
        _record_later(round, _decisions(round, endings.Interrupted(), None))
        raise
    except StoreFullError:
        if round.identity is None and round.held.acted:  # a client that tried again would repeat those steps
            return await _record(round, endings.Diverged("too many tasks are waiting"))
        full = unavailable("queue_full", "Too many tasks are waiting. Try again shortly.")
        return await _record(round, endings.Crashed(full))
    task = operation.record.task if operation.record else None
    return ending if task is not None and task.id == started.id else endings.Superseded()


async def _close_handles(round: Round) -> None:
    for key in sorted(round.closing.union(round.record.closing if round.record else ())):
        try:
            await round.runtime.store.delete(key)
        except StoreError:
            round.runtime.spawn(retry_store(partial(round.runtime.store.delete, key), OUTAGE_SECONDS))


# ---- The reply ----


async def _reply(round: Round, ending: Ending) -> Json | Exception:
    record = round.after or round.record
    if isinstance(ending, endings.Outage):
        return _outage(round, ending.error)
    if isinstance(ending, endings.Superseded):
        return _superseded(round, record)
    if record is not None and _leaves_doubt(round, record, ending):
        return round.replies(record).unknown(_doubt(round, ending))
    match ending:
        case endings.Returned(result) | endings.Repeated(result):
            return result
        case endings.NeedsInput():
            return await _input_required(round)
        case endings.Detached():
            return tasks.created(round.held, repeat=False)
        case endings.Diverged(cause):
            return round.replies(round.held).stuck(cause)
        case endings.Raised(error) | endings.Crashed(error):
            return _failure(round, record, error)
    return {"resultType": "cancelled" if isinstance(ending, endings.Cancelled) else "paused"}


def _leaves_doubt(round: Round, record: Record, ending: Ending) -> bool:
    if isinstance(ending, endings.Doubted):
        return True
    if isinstance(ending, endings.Interrupted | endings.Detached) or not record.doubts:
        return False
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
    if record is None or not record.acted:
        return error
    if isinstance(error, HandleGoneError):
        return round.replies(record).stuck("a handle that it needs is gone")
    if not isinstance(error, ToolError | ProtocolError):
        log.error("Tool %r failed.", round.options.name, exc_info=error)
        round.tags["error.type"] = type(error).__name__
    return round.replies(record).failure(error)


def _superseded(round: Round, record: Record | None) -> Refusal:
    if record is None or round.identity is None:  # a call made afresh would not be known as a repeat
        return replies.unsettled(round.operation.id, round.options.name, record, "Its replica lost hold of it.")
    return round.replies(record).in_progress()


def _outage(round: Round, error: StoreError) -> Exception:
    refusal, record = round.runtime.outage(error), round.after or round.record
    if round.in_task:  # a worker will take it up again
        return refusal
    if round.identity is None and (round.acted or (record is not None and record.acted)):
        return replies.unsettled(round.operation.id, round.options.name, record, _STORE_FAILED)
    if record is not None and record.doubts:
        return round.replies(record).unknown(endings.Doubted(_STORE_FAILED, crashed=False))
    return refusal if record is None else round.replies(record).failure(refusal)


async def _input_required(round: Round) -> Json:
    result: Json = {"resultType": "input_required", "inputRequests": round.answers.requests}
    if round.in_task:
        return result
    operation, answers = round.operation, round.answers
    ticket = Ticket(operation.id, operation.id, answers=answers.carried(), asked=answers.asked)
    if (record := round.record) is not None:
        nonce = record.opening.nonce
        ticket = msgspec.structs.replace(ticket, nonce=nonce, attempt=record.attempt, recorded=True, seen=round.since)
    elif operation.record is not None:  # it has to start again, from a record that it had not read
        ticket.recorded = True
    sealer = await round.runtime.sealer()
    return result | {"requestState": sealer.seal(ticket, round.binding(), round.runtime.limits.question_ttl)}
