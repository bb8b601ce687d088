"""Getting a request to the point where it holds its operation, or has a reply that needs no run."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from .._limits import setting_name
from .._protocol.errors import ProtocolError, ToolError, foreign_state, quoted
from .._protocol.messages import AWAITING_KEY, Json
from .._protocol.request_extensions import NotInherited
from .._runtime.backoff import Backoff
from .._store.errors import StoreError
from .._values.digest import preview
from .._values.owners import owner_of
from .._values.revisions import revision_of
from . import endings, events, kept_calls, layout, machine, replies, tasks
from .errors import CallAgain, HandleGoneError, NeedsClientError
from .identity import Identity
from .machine import Admission, Arrival
from .operation import Operation
from .record import APPROVAL, Answer, Record

if TYPE_CHECKING:
    from .round import Round

Need = Callable[[], Awaitable[None]]

_DOUBT = endings.Doubted(crashed=False, hopeful=False)

log = logging.getLogger("nonstick")


class _Guessed(NotInherited):
    """The extension of a request that has been taken for the first of its operation. It is only guessed once."""


async def enter(round: "Round", needs: Sequence[Need], *, valid: bool) -> Json | None:
    """Claim the operation before the handler starts, or give the reply that it already has.

    `needs` load the handles among the arguments. The record comes first, so that a receipt outlives its inputs. For the
    same reason a `requestState` that is not `valid` is refused only if the handler would have to run.
    """
    if (identity := round.identity) is not None and (identity.alias or identity.formerly):
        round.identity = await _as_first_known(round, identity)
    if valid and not needs and _is_probably_new(round) and await _enter_unread(round):
        return None
    operation = round.operation
    while True:
        admission = await _await_turn(round)
        if admission not in (Admission.OPEN, Admission.TAKE):
            return await _reply_without_running(round, admission)
        record = operation.record if admission is Admission.TAKE else None
        round.recorded_changes, round.pinned = (record.changes, record.pinned) if record else ({}, {})
        try:
            if not valid or (record is None and _continues_a_record(round)):
                raise foreign_state()
            await load(needs)
        except (ToolError, ProtocolError) as error:
            if await operation.load():
                continue
            return await _unable(round, record, error)
        if await _claim_before_handler(round, record):
            return None


async def _enter_unread(round: "Round") -> bool:
    """Claim the operation as a new one. False if it is there after all."""
    round.request.extensions.add(_Guessed())
    if not round.options.only_steps or round.options.detach or round.link_prefix is not None:
        return await _claim_before_handler(round, None)
    round.operation.defer_claim(_claim_events(round, None, body=False))
    round.adopt()
    return True


def _is_probably_new(round: "Round") -> bool:
    """Whether to try without a read.

    A repeat must not wait for a thread, and in an outage a read that fails leaves less to put right than a write.
    """
    request = round.request
    if round.ticket is not None or AWAITING_KEY in request.meta or request.extensions.get(_Guessed) is not None:
        return False
    if round.operation.record is not None:  # it has been read already, and a claim would be made on that version
        return False
    return not (round.options.blocking or round.runtime.store_failed_lately)


def _continues_a_record(round: "Round") -> bool:
    """Whether the request makes sense only with the record of its earlier rounds. A `once` call can start afresh."""
    return round.identity is None and round.ticket is not None and round.ticket.recorded


async def _claim_before_handler(round: "Round", record: Record | None) -> bool:
    """False if somebody else wrote first, and its client is still there to try again.

    A disconnect cannot cancel the claim, nor the handler after it if effects may then be under way or stand.
    """
    body = _body_is_step(round, record)
    if body and round.options.blocking and round.thread is None:
        round.thread = await round.runtime.threads.reserve()
    round.cancellation.shielded = True
    claimed = await _claim(round, record, body=body)
    round.cancellation.shielded = claimed and (body or round.held.has_effect)
    if claimed and body:
        round.begin_acting()
    if round.cancellation.abandoned and not round.cancellation.shielded:
        round.halter.stop(endings.Interrupted())
        return True
    if claimed:
        await _recall_answers(round)
    return claimed


async def enter_as_worker(round: "Round", needs: Sequence[Need]) -> Json | None:
    """The same for a worker, which holds the operation already."""
    assert round.worker_run is not None
    operation, record = round.operation, round.held
    if not operation.mine:  # a middleware has called a second time
        raise round.replies(record).in_progress()
    if not round.in_task:
        _check_client_is_not_needed(round)
    if (admission := machine.admit_worker(record)) is not Admission.TAKE:
        return await _reply_without_running(round, admission)
    round.recorded_changes, round.pinned = record.changes, record.pinned
    try:
        await load(needs)
    except (ToolError, ProtocolError) as error:
        return await _unable(round, record, error)
    round.adopt()
    await _recall_answers(round)
    if _body_is_step(round, record) and not machine.is_cancelled(record):
        if round.options.blocking:
            round.thread = await round.runtime.threads.reserve()
        if round.runtime.draining.is_set():
            round.halter.stop(endings.Interrupted())
        elif not await operation.commit(partial(machine.begin_body, token=operation.token)):
            round.halter.stop(endings.Superseded())
    return None


def _check_client_is_not_needed(round: "Round") -> None:
    """A handler that neither waits nor has a `@step` may have been written for requests alone."""
    assert round.worker_run is not None and round.worker_run.call is not None
    call, record = round.worker_run.call, round.held
    if round.request.params.get("arguments") != call.params["arguments"]:
        raise NeedsClientError("a middleware has changed its arguments a second time")
    missing = ", ".join(map(quoted, sorted(set(call.variables).difference(kept_calls.variables(round.context)))))
    expects_workers = round.options.declared or record.pending or record.undoing is not None
    if missing and expects_workers:
        log.warning("Operation %s goes on without its request's context variables %s.", round.operation.id, missing)
    elif missing:
        raise NeedsClientError(f"its request had the context variables {missing}")
    elif round.options.reads_headers and not expects_workers:
        raise NeedsClientError("its code reads the request's headers")


async def join(round: "Round") -> endings.Ending | None:
    """Claim the operation for a handler that is already running. Gives the ending, if it may not go on."""
    operation = round.operation
    while True:
        admission = Admission.OPEN if round.private else await _await_turn(round)
        if admission not in (Admission.OPEN, Admission.TAKE):
            return endings.Repeated(await _reply_without_running(round, admission))
        if admission is Admission.TAKE and not _has_seen_enough(round, round.held):
            return endings.NeedsInput()
        if await _claim(round, operation.record, body=False):
            await _recall_answers(round)
            return None


async def await_outcome(round: "Round") -> Json:
    """Hold a request whose round has left the operation to workers, in case they finish it soon."""
    round.cancellation.shielded = False
    if round.cancellation.abandoned:
        raise round.replies(round.held).pending()
    attempt = round.held.attempt
    admission = await _await_turn(round, own=attempt)
    if admission is Admission.GIVE_RESULT:
        result = await _result(round, round.held)
        await _collect(round)
        return result
    if admission not in (Admission.OPEN, Admission.TAKE):
        return await _reply_without_running(round, admission)
    if round.identity is None:
        raise round.replies(round.held).stuck("it stopped, and no repeat could find it")
    raise CallAgain


async def load(needs: Sequence[Need]) -> None:
    for need in needs:
        await need()


def _has_seen_enough(round: "Round", record: Record) -> bool:
    """Whether a handler that started without the record, which a copy of its request has made, would start the same."""
    unseen = machine.unrecorded(record, round.answers.used.values())
    return record.attempt == 0 and not record.changes and not any(answer.key in record.answers for answer in unseen)


async def _as_first_known(round: "Round", identity: Identity) -> Identity:
    """The identity under which an earlier release, or the tool before a deploy, has recorded the same call."""
    if (former := identity.formerly) is not None and round.ticket is None:
        record = await _remembered(round, former.id)
        if record is not None and record.arguments == former.arguments:
            return former
    if (alias := identity.alias) is None:
        return identity
    store, tag = round.runtime.store, layout.alias_tag(alias)
    if await store.find(tag) is None:  # which is the cheaper read, and all that a new call needs
        return identity
    # The history may also have the same call from before other deploys. Only the newest can still be remembered.
    if (id := await store.newest(tag)) is None or id == identity.id:
        return identity
    record = await _remembered(round, id)
    if record is None or machine.came_to_nothing(record):
        return identity
    # Another call may have opened that id since. And under the same schema, no deploy has made the difference.
    before_a_deploy = any(each.id == alias.id and each.schema != alias.schema for each in record.aliases)
    return replace(identity, id=id) if before_a_deploy else identity


def _with_recorded_defaults(identity: Identity, record: Record) -> Identity:
    """A call that sends what the recorded one sent has the same arguments, whatever their defaults are now."""
    if identity.sent and identity.sent == record.sent and not machine.came_to_nothing(record):
        return replace(identity, arguments=record.arguments)
    return identity


async def _remembered(round: "Round", id: str) -> Record | None:
    """The record of an operation, unless a call with that id would open a new one."""
    operation = Operation(round.runtime, id)
    await operation.load()
    if operation.record is None or machine.is_forgotten(operation.record, operation.now):
        return None
    return operation.record


async def _await_turn(round: "Round", own: int | None = None) -> Admission:
    """Wait out a running round, a task or a wait. `own` is the attempt, if this very request has begun that."""
    operation, backoff = round.operation, Backoff(round.runtime.limits.wait)
    # A client that only repeats for a pending result must not start the call anew if that has been abandoned.
    watched = -1 if own is None and round.request.meta.get(AWAITING_KEY) is True else own

    def arrival() -> Arrival:
        if own is None:
            return _arrival(round, watched)
        return Arrival(round.identity.arguments if round.identity else "", round.request.caller.subject, watched=own)

    def record_declines(record: Record) -> list[events.Event]:
        return machine.record_declines(record, arrival())

    while True:
        await operation.load()
        if operation.record is None:
            return Admission.OPEN
        if (ticket := round.ticket) is not None and ticket.expired and ticket.nonce != operation.record.opening.nonce:
            round.answers.void(lambda _: True)  # its No was to an earlier operation
        if round.identity is not None:
            round.identity = _with_recorded_defaults(round.identity, operation.record)
        await operation.commit(operation.expire, record_declines)
        if round.on_arrival is not None and operation.record is not None:
            await round.on_arrival(round)
        admission = machine.admit(operation.record, arrival(), operation.now)
        if admission is not Admission.WAIT:
            return admission
        watched = round.held.attempt
        if round.held.suspended and round.runtime.draining.is_set():
            raise round.replies(round.held).pending()
        while await backoff.pause():
            if not await operation.is_held():
                break
        else:
            told, limits = round.replies(round.held), round.runtime.limits
            waited = f"This call has waited {limits.wait:g} s for it, as set by {setting_name(limits, 'wait')}."
            # A call with other arguments has not been taken, so it must not hear that it goes on by itself.
            if arrival().arguments != round.held.arguments:
                raise told.held_by_another(waited)
            raise told.in_progress(waited)


def _arrival(round: "Round", watched: int | None) -> Arrival:
    ticket, record = round.ticket, round.operation.record
    arguments = round.identity.arguments if round.identity else ""
    caller = round.request.caller.subject
    if record is None:
        return Arrival(arguments, caller, round.wants_task, watched)
    if ticket is None:
        takes_link = round.link_prefix is not None and machine.same_caller(record, caller, round.request.caller.issuer)
        return Arrival(arguments, caller, round.wants_task, watched, takes_link=takes_link)
    answering = ticket.attempt if ticket.nonce == record.opening.nonce else None
    return Arrival(arguments, caller, round.wants_task, watched, answering, round.answers.declines)


async def _reply_without_running(round: "Round", admission: Admission) -> Json:
    """Give or raise the reply to a call that is not to run."""
    operation, record = round.operation, round.held
    told = round.replies(record)
    match admission:
        case Admission.GIVE_RESULT:
            return await _repeat(round, record)
        case Admission.JOIN_TASK:
            if round.inferred:
                await operation.commit(machine.repeat_task)
            return tasks.created(round.held, repeat=True)
        case Admission.GIVE_LINK:
            assert round.link_prefix is not None
            raise told.pending_at_link(round.link_prefix.url)
        case Admission.SHARE_ERROR:
            text = await operation.read(record.error)
            await _collect(round)
            raise told.failure(ToolError(msgspec.json.decode(text) if text else "The call failed."))
        case Admission.DOUBT:
            raise told.unknown(_DOUBT)
        case Admission.CONFLICT if record.final is not None:
            raise told.completed("with other arguments", await _result(round, record))
        case Admission.CONFLICT if record.suspended:
            raise told.waits_for_another()
        case Admission.CONFLICT if record.undoing is not None:
            raise told.stuck("an earlier call failed, and undoing it has failed too")
        case Admission.CONFLICT:
            raise told.stuck("it was started with other arguments")
    await _collect(round)
    raise told.abandoned()


async def _repeat(round: "Round", record: Record) -> Json:
    assert record.result is not None
    result = await _result(round, record)
    if round.in_worker:  # its own, which an earlier worker did not live to pass on
        return result
    rows = await asyncio.gather(*map(round.runtime.store.get, record.result.revisions))
    for row, revision in zip(rows, record.result.revisions.values(), strict=True):
        if row is not None and revision_of(row.value) != revision and not record.result.provisional:
            raise round.replies(record).completed("before its handle was last edited", result)
    note = replies.inferred_note(record) if round.inferred and not _is_expected(round, record) else None
    await _collect(round)
    return replies.repeated(result, record.result, round.request.caller, note)


def _is_expected(round: "Round", record: Record) -> bool:
    """Whether this is the repeat that a link's text has asked for, which cannot have been meant as a new call."""
    prompt = round.operation.now < record.carried_until or round.request.meta.get(AWAITING_KEY) is True
    return record.uncollected and bool(record.links) and prompt


async def _collect(round: "Round") -> None:
    """If the store fails, the outcome is given all the same. The write may have landed, and no repeat would get it."""
    try:
        await round.operation.commit(machine.collect)
    except StoreError as error:
        round.runtime.outage(error)


async def _result(round: "Round", record: Record) -> Json:
    assert record.result is not None
    if (text := await round.operation.read(record.result.value)) is None:  # the history keeps no values
        raise round.replies(record).stuck("its result is no longer kept")
    return msgspec.json.decode(text, type=Json)


async def _unable(round: "Round", record: Record | None, error: Exception) -> Json:
    """The reply when the handler cannot start, which must not hide what earlier rounds have done."""
    if record is None:
        raise error
    told = round.replies(record)
    if record.doubts:
        raise told.unknown(_DOUBT) from None
    if record.result is not None and record.result.arguments == _arrival(round, None).arguments:
        return await _repeat(round, record)
    if record.has_effect and isinstance(error, HandleGoneError):
        raise told.stuck("a handle that it needs is gone") from None
    if record.has_effect and round.identity is None and round.ticket is not None and round.ticket.expired:
        raise told.stuck("its question has expired") from None
    raise told.failure(error)


def _body_is_step(round: "Round", record: Record | None) -> bool:
    """A `once` tool, a task or a call with a page's answer counts as one step, until it shows steps of its own."""
    options = round.options
    becomes_task = options.detach and round.wants_task
    if options.kind != "tool" or not options.effects or options.declared or options.only_steps or becomes_task:
        return False
    if options.stepped and record is not None and (record.pending or record.waits):  # it is replayed after each wait
        return False
    has_steps = record is not None and (record.begun or any(not step.optional for step in record.ended.values()))
    guarded = round.in_worker or options.identity is not None or (record is not None and bool(record.carried))
    return guarded and not has_steps


async def _claim(round: "Round", record: Record | None, *, body: bool) -> bool:
    """Take the record as it was read, or open a new one if that is None. False if somebody else wrote first."""

    def with_answers(after: Record) -> list[events.Event]:
        brought = [each for each in round.answers.known.values() if _holds(round, after, each)]
        return [*machine.unrecorded(after, [each for each in brought if not _outranked(round, after, each)])]

    first = _claim_events(round, record, body=body)
    round.joined = True  # if the store's reply is lost, the claim may have been made
    round.joined = await round.operation.claim(first, with_answers, lambda _: round.unsaved)
    if round.joined:
        round.adopt()
        round.answers.void(lambda answer: not _holds(round, round.held, answer))
    return round.joined


def _claim_events(round: "Round", record: Record | None, *, body: bool) -> list[events.Event]:
    operation, caller, settings = round.operation, round.request.caller, round.runtime.settings
    arguments, sent = (round.identity.arguments, round.identity.sent) if round.identity else ("", "")
    shown = round.options.arguments is not None and settings.history_values
    new_arguments = record is None or record.arguments != arguments
    called = events.Called(
        holder=operation.token,
        caller=caller.subject,
        issuer=caller.issuer,
        arguments=arguments,
        sent="" if sent == arguments else sent,
        alias=round.identity.alias if round.identity else None,
        keep=round.keep,
        body=body,
        opens=None if record else _opening(round),
        value=preview(round.options.arguments) if shown and new_arguments else None,
    )
    if round.options.kind == "tool" or round.options.keeps_call:
        return [called, events.CallKept(value=kept_calls.for_recovery(round.request, round.context))]
    return [called]


def _opening(round: "Round") -> events.Opening:
    settings, options = round.runtime.settings, round.options
    return events.Opening(
        nonce=os.urandom(16).hex() if round.identity else round.operation.id,
        kind=options.kind,
        server=settings.name,
        tool=options.name,
        owner=" ".join(map(str, filter(None, owner_of(options.owner, round.request.caller)))),
        once=round.identity is not None,
        history=settings.limits.history,
        values=settings.history_values,
    )


def _holds(round: "Round", record: Record, answer: events.Answered) -> bool:
    """Whether an answer that a request brings still counts. A No outlasts the attempt that asked for it."""
    ticket = round.ticket
    if ticket is None:
        return True
    if ticket.nonce != record.opening.nonce:
        return False
    if answer.verdict == "no":
        return True
    return ticket.attempt == record.attempt and not machine.overruled(record, answer, ticket.seen)


def _outranked(round: "Round", record: Record, answer: events.Answered) -> bool:
    recorded = record.answers.get(answer.key)
    return recorded is not None and recorded.given.question == answer.question and _binds(round, record, recorded)


def _binds(round: "Round", record: Record, answer: Answer) -> bool:
    """Whether a recorded answer is given to the handler. An inline call has to bring those that led to nothing yet."""
    caller = round.request.caller
    kept = round.in_worker or answer.relied_at is not None or answer.given.key in record.carried
    return kept and machine.counts_for(answer, caller.subject, caller.issuer, record.arguments)


async def _recall_answers(round: "Round") -> None:
    record = round.held
    undoing = record.undoing is not None  # then the replay has to go the way that the steps went, whatever came since
    for answer in (record.answers | record.followed if undoing else record.answers.copy()).values():
        if answer.given.question != APPROVAL and (undoing or _binds(round, record, answer)):
            value = await round.operation.require(answer.value)
            round.answers.recall(replace(answer.given, value=value))
