"""Running a handler as a round of an operation. Tools, the gateway's `once` and scripts all come through here.

A round has four parts: `admission` claims the operation, the handler runs, `interpreting` makes an ending of what it
did, which is recorded here after any `undoing`, and `responding` makes the reply.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from .._protocol.envelope import encode, mapping
from .._protocol.errors import ToolError, foreign_state
from .._protocol.messages import Json
from .._runtime.backoff import OUTAGE_SECONDS, retry_store
from .._store.base import StoreError, StoreFullError
from . import admission, endings, events, kept_calls, links, machine, performing, queueing, tasks, undoing
from .admission import Need
from .answers import Answers, Ticket
from .endings import Ending
from .errors import CallAgain, ParkedError
from .interpreting import NotStartedError, ending_of, masked, ungrouped
from .operation import Decision
from .record import BODY, Record
from .responding import outage_reply, reply_to
from .round import Round as Round
from .timeouts import LeftRunning, Timeout

Body = Callable[[], Awaitable[Json]]

_LOOK_EVERY = 0.05

log = logging.getLogger("nonstick")


async def execute(round: Round, body: Body, needs: Sequence[Need] = ()) -> Json:
    """Run `body` after `needs`, which load the handles among its arguments. Gives or raises the round's reply."""
    try:
        if (reply := await _prepare(round, needs)) is not None:
            round.tags["nonstick.operation.repeat"] = "true"
            return reply
        outcome = masked(round, ungrouped(await round.halter.run(partial(_start, round, body))))
    finally:
        round.activity.stop()
        if round.thread is not None:
            round.thread.release()
    halter = round.halter
    unawaited = round.steps.unawaited() if "steps" in vars(round) else []
    was_stopped = halter.verdict is not None or round.timed_out
    left_work = halter.busy or round.closing or unawaited or round.clean_up or round.on_finish
    if round.joined or was_stopped or left_work:
        finishing = _start_finishing(round, outcome, unawaited)
        if halter.interrupted or not isinstance(outcome, asyncio.CancelledError):
            if (finished := await round.runtime.shield(finishing)) is None:
                return await _await_outcome(round)
            outcome = finished
    round.cancellation.shielded = False
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


async def _await_outcome(round: Round) -> Json:
    try:
        return await admission.await_outcome(round)
    except StoreError as error:
        round.runtime.outage(error)
        raise round.replies(round.held).pending() from None


async def _prepare(round: Round, needs: Sequence[Need]) -> Json | None:
    """Give the reply, if the handler need not run for it."""
    try:
        if round.worker_run is not None:
            round.worker_run.round = round
            return await admission.enter_as_worker(round, needs)
        valid = await _read_ticket(round)
        if round.link_prefix is not None and round.private and round.options.kind == "tool":
            round.identity = await links.earlier_call(round)
        if _may_have_record(round):
            return await admission.enter(round, needs, valid=valid)
        if not valid:
            raise foreign_state()
        try:
            await admission.load(needs)
        except ToolError:
            if round.ticket is None:
                raise
            # An earlier copy of this round may have succeeded, and closed the handle.
            return await admission.enter(round, needs, valid=valid)
        return None
    except (StoreError, asyncio.CancelledError) as error:
        if round.joined:  # the claim may have been made, and nothing has run under it
            round.withdraw_body = True
            decisions = _decisions(round, endings.Interrupted(), None)
            if round.in_worker and isinstance(error, StoreError):  # before the worker lets go of it
                await retry_store(partial(round.operation.commit, *decisions), OUTAGE_SECONDS)
            else:
                _record_later(round, decisions)
        if isinstance(error, StoreError):
            raise round.runtime.outage(error) from None
        raise


def _may_have_record(round: Round) -> bool:
    """Whether an earlier request, or a copy of this one, may have written to the operation. If not, none is read."""
    if round.identity is not None:
        return True
    return round.ticket is not None and (round.ticket.recorded or round.options.stepped)


async def _read_ticket(round: Round) -> bool:
    """False if the request has a `requestState` that is not good for it."""
    token = round.request.params.get("requestState")
    if not isinstance(token, str):
        return token is None
    open = partial((await round.runtime.sealer()).open, token, round.binding(), Ticket)
    if (ticket := open()) is not None:
        round.ticket = ticket
        return True
    # A call may wait for longer than a dialog lasts. A No in that dialog is still recorded, though nothing runs for it.
    if (expired := open(even_expired=True)) is not None:
        expired.answers, expired.expired = {}, True
        if Answers(expired, mapping(round.request.params, "inputResponses"), round.request.caller).declines:
            round.ticket = expired
    return False


async def _start(round: Round, body: Body) -> Json:
    if round.record is not None and round.record.undoing is not None:
        if not round.record.undoable:
            round.halter.stop(endings.ReplayedForUndo())
    elif round.in_worker:
        if machine.is_cancelled(round.held) and not round.body_is_step:
            round.interrupt(endings.Cancelled())
    elif round.options.detach:
        await round.detach(required=False)
    if round.halter.verdict is not None:
        round.withdraw_body = True
        raise NotStartedError
    if round.body_is_step:
        round.activity.watch()
        round.expect_tokens()
    if round.options.timeout is not None:
        return await Timeout(round, round.options.timeout).run(body)
    return await body()


async def _finish(round: Round, outcome: Json | BaseException, unawaited: list[str]) -> Json | Exception | None:
    """Record how the round ended, and give the reply, or the exception to raise. None leaves that to workers."""
    try:
        await round.halter.wait_for_work()
        ending = round.ending = await _record(round, await _ending(round, outcome, unawaited))
        if round.joined and round.operation.overtaken:
            if not round.operation.written:
                return CallAgain()  # it is a repeat, and nothing has run
            log.error("A step of operation %s finished after others had moved on. It did happen.", round.operation.id)
        if round.worker_run is not None:
            round.worker_run.ending = ending
        elif _awaits_outcome(round, ending):
            return None
        reply = await reply_to(round, ending)
    except StoreError as error:
        return outage_reply(round, error)
    finally:
        if round.joined and not round.in_worker:
            round.operation.stop_renewing()
    if isinstance(ending, endings.Returned) and isinstance(reply, dict):
        await _close_handles(round)
    return reply


def _awaits_outcome(round: Round, ending: Ending) -> bool:
    if not isinstance(ending, endings.Waiting | endings.Deferred):
        return False
    record = round.after or round.held
    return machine.comes_back(record) or machine.awaits_repeat(record)


async def _ending(round: Round, outcome: Json | BaseException, unawaited: list[str]) -> Ending:
    if round.clean_up is None:
        return await _after_undoing(round, ending_of(round, outcome, unawaited))
    from .cleanup import ending_after_clean_up

    return await ending_after_clean_up(round, outcome, unawaited, _after_undoing)


async def _finish_and_release(
    round: Round, outcome: Json | BaseException, unawaited: list[str]
) -> Json | Exception | None:
    try:
        return await _finish(round, outcome, unawaited)
    finally:
        if round.on_finish is not None:
            await round.on_finish(round.ending)
        round.forget_steps()


def _start_finishing(
    round: Round, outcome: Json | BaseException, unawaited: list[str]
) -> asyncio.Task[Json | Exception | None]:
    left = round.request.extensions.get(LeftRunning) if round.timed_out else None
    if left is None:
        return round.runtime.spawn(_finish_and_release(round, outcome, unawaited))
    # The handler's thread still uses what its dependencies gave, and its live object.
    clean_up, round.clean_up = round.clean_up, None
    finishing = round.runtime.spawn(_finish(round, outcome, unawaited))

    async def finish_late() -> None:
        try:
            await asyncio.wait([finishing, left.task])
            round.clean_up, round.timed_out = clean_up, False
            await _record_late(round, left.task.result())
        finally:
            if round.on_finish is not None:
                await round.on_finish(round.ending)

    round.runtime.spawn(finish_late())
    return finishing


async def _record_late(round: Round, outcome: Json | Exception) -> None:
    """Settle the doubt that a timeout has left, as a replica does that wakes after its lease has lapsed."""
    ending = round.ending = await _ending(round, masked(round, ungrouped(outcome)), [])
    if isinstance(ending, endings.Crashed):
        log.error("Tool %r failed after its timeout.", round.options.name, exc_info=ending.error)
    elif round.joined:
        while round.operation.mine and round.held.active_task:  # its worker is about to end the task
            await asyncio.sleep(_LOOK_EVERY)
        await retry_store(partial(_commit_afresh, round, _decisions(round, ending, None)), OUTAGE_SECONDS)
        if isinstance(ending, endings.Returned):
            await _close_handles(round)


async def _commit_afresh(round: Round, decisions: Sequence[Decision]) -> None:
    await round.operation.load()
    await round.operation.commit(*decisions)


async def _after_undoing(round: Round, ending: Ending) -> Ending:
    if not round.joined or round.operation.record is None:
        return ending
    try:
        if round.missed_token is not None and round.held.settles_itself:  # the replay did not come to the check
            remark = f"It cannot be checked without a token for the user's {round.missed_token} account."
            return await performing.put_off_check(round, round.held.doubts[0], remark) or ending
        return await undoing.finish(round, ending)
    except StoreError as error:
        return endings.Outage(error)


async def _record(round: Round, ending: Ending) -> Ending:
    """Gives the ending as it stands once the store has had its say."""
    operation = round.operation
    if isinstance(ending, endings.NeedsInput) and round.unsaved and round.answers.requests:
        ending = await admission.join(round) or ending
    if isinstance(ending, endings.NeedsInput) and round.page_question is not None:
        ending = await links.prepare(round) or ending
    if not round.joined:
        return ending
    if isinstance(ending, endings.Detached):
        return await _queue(round)
    decisions = _decisions(round, ending, _pause(round, ending))
    if round.in_worker:
        await retry_store(partial(operation.commit, *decisions), OUTAGE_SECONDS)
        lost_its_task = round.in_task and not operation.mine
        return endings.Superseded() if lost_its_task and not isinstance(ending, endings.Returned) else ending
    if isinstance(ending, endings.Outage):
        _record_later(round, decisions)
        return ending
    return await _conclude(round, ending, decisions)


async def _conclude(round: Round, ending: Ending, decisions: Sequence[Decision]) -> Ending:
    """For a request. The last of the `decisions` is the conclusion itself."""
    operation = round.operation
    recorded, had_deferred = False, operation.has_deferred

    def concluded(record: Record) -> list[events.Event]:
        nonlocal recorded
        recorded = bool(decided := decisions[-1](record))
        return [*decided]

    try:
        await operation.commit(*decisions[:-1], concluded)
    except StoreError as error:
        # The ending rests on what the store may not know, or may yet be taken back.
        if had_deferred or _may_be_undone(round, ending):
            return await _record(round, endings.Outage(error))
        _record_later(round, decisions)
        if isinstance(ending, endings.NeedsInput):
            raise
        return ending
    if recorded or (isinstance(ending, endings.Returned) and not (had_deferred or _may_be_undone(round, ending))):
        return ending
    return endings.Superseded()


def _may_be_undone(round: Round, ending: Ending) -> bool:
    """Whether it is a success whose steps a replay or an operator can undo, for as long as it is not recorded."""
    return isinstance(ending, endings.Returned) and any(run.declaration.undo for run in round.steps.passed.values())


def _pause(round: Round, ending: Ending) -> events.Event | None:
    if isinstance(ending, endings.NeedsInput) and round.page_question is not None:
        return links.given(round, round.page_question)
    if isinstance(ending, endings.NeedsInput) and not round.in_task:
        return events.Asked(ttl=round.runtime.limits.question_ttl, value=encode(round.answers.requests))
    if isinstance(ending, endings.Waiting):
        return events.Suspended(waits=round.waits.blocked)
    if isinstance(ending, endings.Crashed) and isinstance(ending.error, ParkedError):
        return events.Parked(ttl=round.runtime.limits.task_ttl)
    return None


def _decisions(round: Round, ending: Ending, pause: events.Event | None) -> list[Decision]:
    token, reports = round.operation.token, list(round.steps.unreported.values())
    if round.withdraw_body or isinstance(ending, endings.Raised):
        reports.append(events.StepWithdrawn(step=BODY))
    decisions: list[Decision] = []
    # A cancellation from outside, as at a shutdown, reaches every wait. None of them has lost a race by that.
    from_outside = isinstance(ending, endings.Interrupted) and round.halter.verdict is None
    if "waits" in vars(round) and not from_outside:
        decisions.append(round.waits.dropped)
    if reports:
        decisions.append(partial(machine.report, token=token, reports=reports))
    return [*decisions, partial(machine.conclude, token=token, ending=ending, pause=pause)]


def _record_later(round: Round, decisions: Sequence[Decision]) -> None:
    """Keep trying while the store is away. The lease is left to lapse, which does not stop a late report."""
    round.operation.stop_renewing()
    round.after = round.operation.preview(*decisions)
    round.runtime.spawn(retry_store(partial(round.operation.commit, *decisions), OUTAGE_SECONDS))


async def _queue(round: Round) -> Ending:
    operation, ending = round.operation, endings.Detached()
    request, options = round.request, round.options
    # An author who only asked to wait has not agreed to do without the request.
    only_to_wait = "waits" in vars(round) and not options.detach
    call = kept_calls.for_recovery(request, round.context) if only_to_wait else kept_calls.for_task(request)
    started = tasks.started(round.runtime, call, request.caller, options.owner, options.scopes, round.answers.known)
    round.acted = True  # if the store's reply is lost, the task may exist
    try:
        await queueing.enqueue(round.runtime, operation, request.caller.subject, _decisions(round, ending, started))
    except StoreError:
        _record_later(round, _decisions(round, endings.Interrupted(), None))
        raise
    except StoreFullError:
        if round.identity is None and round.held.has_effect:  # a client that tried again would repeat those steps
            return await _record(round, endings.Diverged("too many tasks are waiting"))
        return await _record(round, endings.Crashed(queueing.queue_full(round.runtime)))
    task = operation.record.task if operation.record else None
    return ending if task is not None and task.id == started.id else endings.Superseded()


async def _close_handles(round: Round) -> None:
    record = round.record
    for key in sorted(round.closing.union(record.closing if record else ())):
        try:
            await round.runtime.store.delete(key)
        except StoreError:
            round.runtime.spawn(retry_store(partial(round.runtime.store.delete, key), OUTAGE_SECONDS))
