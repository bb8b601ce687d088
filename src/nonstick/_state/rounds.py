"""Running a round: what is settled before the handler starts, and what its ending means."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from .._protocol.envelope import mapping
from .._protocol.errors import ProtocolError, ToolError, foreign_state, unavailable
from .._protocol.messages import Json
from .._store.base import ABSENT, Store, StoreError, StoreFullError, Write
from . import tasks
from .answers import Answers, Ticket
from .record import HandleGoneError, Refusal, in_progress, outcome_unknown, stranded
from .run import Run, Signal, TaskChannel
from .waiting import OUTAGE, patiently

Need = Callable[[], Awaitable[None]]

log = logging.getLogger("nonstick")


async def execute(run: Run, body: Callable[[], Awaitable[Json]], needs: Sequence[Need]) -> Json:
    """Run `body` after `needs`, which load the handles among its arguments."""
    try:
        settled = await _prepare(run, needs)
    except (StoreError, asyncio.CancelledError) as error:
        if run.held:  # the claim may have been made, and nothing has run under it
            run.operation.record.body = False
            _release_later(run)
        if isinstance(error, StoreError):
            raise run.state.outage(error) from None
        raise
    if settled is not None:
        run.channel.tags["nonstick.operation.repeat"] = "true"
        return settled
    if isinstance(run.channel, TaskChannel):
        run.channel.run = run

    async def with_task() -> Json:
        if run.task is None:
            await run.detach(required=False)
        elif run.task.cancel:
            await run.halter.halt(Signal.CANCEL)
        return await body()

    halter = run.halter
    outcome: object = _ungrouped(await halter.run(with_task if run.terms.detach or run.task else body))
    if run.held or halter.interrupted or halter.verdict or halter.busy or run.closing:
        ending = run.state.spawn(_conclude(run, outcome))
        if halter.interrupted or not isinstance(outcome, asyncio.CancelledError):
            outcome = await asyncio.shield(ending)
    run.channel.shielded = False
    if isinstance(outcome, BaseException):
        raise outcome
    assert isinstance(outcome, dict)
    return outcome


def _ungrouped(outcome: object) -> object:
    """A task group wraps what its tasks raise. If all that is `ToolError`, it means what the first one does."""
    if isinstance(outcome, ExceptionGroup):
        errors = [_ungrouped(each) for each in outcome.exceptions]
        if all(isinstance(each, ToolError) for each in errors):
            return errors[0]
    return outcome


async def _prepare(run: Run, needs: Sequence[Need]) -> Json | None:
    """Give the reply if it is already settled. The record comes first, so that a receipt outlives its inputs."""
    responses = mapping(run.request.params, "inputResponses")
    valid = await _read_ticket(run)
    once, ticket = run.terms.identity is not None, run.ticket
    recorded = ticket is not None and ticket.recorded
    if not once and not recorded:
        try:
            await _load(valid, needs)
            return None
        except ToolError:
            if ticket is None:  # with one, an earlier copy of this round may have succeeded and closed the handle
                raise
    operation = run.operation
    body = run.task is not None or (once and not (run.terms.detach and run.wants_task))
    while True:
        settled = await operation.look(wants_task=run.wants_task, as_task=run.task.id if run.task else None)
        if settled is not None:
            return settled
        try:
            await _load(valid and (once or not recorded or operation.version != ABSENT), needs)
        except (ToolError, ProtocolError) as error:
            if await operation.changed():
                continue
            if operation.record.begun():
                raise outcome_unknown(operation.id, operation.record, repeatable=False) from None
            if operation.record.finished() and isinstance(error, ToolError):
                raise stranded(operation.id, operation.record) from None
            raise
        run.channel.shielded = body and not operation.record.steps
        if await operation.claim(body=body):
            break
        run.channel.shielded = False
        if run.channel.abandoned:
            raise in_progress(operation.id)
    record = operation.record
    current = ticket is None or (ticket.nonce, ticket.attempt) == (record.nonce, record.attempt)
    run.answers = Answers(ticket, responses) if current else Answers(None, {})
    run.answers.recall(record.answers)
    return None


async def _read_ticket(run: Run) -> bool:
    if isinstance(run.channel, TaskChannel):
        run.ticket = run.channel.ticket
    elif (token := run.request.params.get("requestState")) is not None:
        if isinstance(token, str):
            run.ticket = (await run.state.sealer()).open(token, run.binding(), Ticket)
        return run.ticket is not None
    return True


async def _load(valid: bool, needs: Sequence[Need]) -> None:
    if not valid:
        raise foreign_state()
    for need in needs:
        await need()


async def _conclude(run: Run, outcome: object) -> object:
    """Record how the round ended, and give the reply, or the exception to raise."""
    halter = run.halter
    await halter.settle()
    if halter.interrupted or isinstance(halter.verdict, Exception):
        outcome = halter.verdict or Signal.ASK
    closing = run.closing.union(run.operation.record.closing if run.held else ())
    try:
        if outcome is Signal.ASK and not run.held and run.operation.record.changes:
            await run.operation.claim()
        if run.held:
            outcome = await (_queue(run) if outcome is Signal.DETACH else _record(run, outcome))
        if outcome is Signal.ASK:
            return await _input_required(run)
    except StoreError as error:
        _release_later(run)
        outcome = error
    finally:
        if run.held:
            run.operation.stop_renewing()
    if isinstance(outcome, StoreError):
        outcome = run.state.outage(outcome)
        if run.acted and not (run.terms.identity or run.task):  # a call made afresh would not be known as a repeat
            return outcome_unknown(run.operation.id, run.operation.record, repeatable=False)
    if isinstance(outcome, dict) and not halter.interrupted:
        for key in closing:
            try:
                await _delete(run.state.store, key)
            except StoreError:
                run.state.spawn(patiently(partial(_delete, run.state.store, key), OUTAGE))
    return {"resultType": outcome.value} if isinstance(outcome, Signal) else outcome


async def _delete(store: Store, key: str) -> None:
    while row := await store.get(key):
        if await store.write(Write(key, row.version, None)):
            return


async def _record(run: Run, outcome: object) -> object:
    operation, record = run.operation, run.operation.record
    if isinstance(outcome, HandleGoneError) and record.finished():
        outcome = stranded(operation.id, record)
    failed = outcome is Signal.CANCEL or (isinstance(outcome, ToolError) and not isinstance(outcome, Refusal))
    if failed or isinstance(outcome, dict):
        record.body = False
    unreachable = isinstance(outcome, StoreError)
    silent = outcome is Signal.PAUSE or isinstance(outcome, asyncio.CancelledError)
    if record.begun() and not silent:
        outcome = _doubt(run, outcome)
    elif isinstance(outcome, dict):
        record.succeed(outcome, run.revisions if run.terms.identity else {})
    elif failed and (run.terms.identity or run.task):
        record.next_attempt(tasks.CANCELLED_TEXT if outcome is Signal.CANCEL else str(outcome))
    if not unreachable:
        try:
            await operation.save(hold=False)
            return outcome
        except StoreError:
            if outcome is Signal.ASK:
                raise
    _release_later(run)
    return outcome


def _doubt(run: Run, outcome: object) -> Refusal:
    operation = run.operation
    crashed = isinstance(outcome, Refusal) and outcome.crashed
    if isinstance(outcome, Exception) and not isinstance(outcome, ToolError | StoreError):
        log.error("Operation %s of %r is in doubt.", operation.id, run.terms.name, exc_info=outcome)
        crashed = True
    # A replay that went another way before it reached the step in doubt would go that way again.
    astray = outcome is Signal.ASK or (isinstance(outcome, Refusal) and outcome.reason == "idempotency_key_conflict")
    return outcome_unknown(operation.id, operation.record, repeatable=not (run.private or astray), crashed=crashed)


def _release_later(run: Run) -> None:
    run.state.spawn(patiently(lambda: run.operation.save(hold=False), OUTAGE))


async def _queue(run: Run) -> object:
    operation = run.operation
    task, write = tasks.new(run.state, run.request, run.terms.owner, run.terms.scopes, _next_ticket(run))
    operation.record.task = task.id
    run.acted = True  # if the store's reply is lost, the task may exist
    try:
        return task.created() if await operation.save(write, hold=False) else in_progress(operation.id)
    except StoreFullError:
        operation.record.task = None
        await operation.save(hold=False)
        if run.private and operation.record.finished():  # a client that tried again would repeat those steps
            return stranded(operation.id, operation.record, "too many tasks are waiting")
        return unavailable("queue_full", "Too many tasks are waiting. Try again shortly.")


def _next_ticket(run: Run) -> Ticket:
    record = run.operation.record
    return Ticket(run.operation.id, record.nonce, record.attempt, run.held, run.answers.known, run.answers.asked)


async def _input_required(run: Run) -> Json:
    result: Json = {"resultType": "input_required", "inputRequests": run.answers.requests}
    if isinstance(run.channel, TaskChannel):
        run.channel.ticket = _next_ticket(run)
    else:
        sealer = await run.state.sealer()
        result["requestState"] = sealer.seal(_next_ticket(run), run.binding(), run.state.limits.question_ttl)
    return result
