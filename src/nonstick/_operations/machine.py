"""The state machine of an operation. Every state and every transition is here, and none of it does I/O.

An operation is a history of events, and its record is what they add up to (`advance`). All that may happen to it is a
*decision*: a function from the record to the events that are to be appended. `Operation.commit` appends them by
compare-and-swap, and if somebody else wrote first, it reads the record again and decides again. So a decision never
acts on a record that is out of date, and must be right for whatever record it is given.

    from       to                       by
    running    any other                its holder, or a worker
    waiting    running                  an answer, a signal, an approval or a time
    waiting    stalled or failed        no answer in time
    failed     running                  the next call
    stalled    running                  the next call, or an operator
    in_doubt   running                  the same, if every step in doubt can be checked or repeated
    in_doubt   stalled, failed or done  an operator's verdict, or a late report from the step's replica
    done       running or stalled       the next call, if the result followed a No

An operator may abandon an operation that nobody holds and that has not ended. The next call then opens a new one.

The status is never set: `status` reads it off the record. The four promises rest on these rules:

Once.     A step runs only after `begin` has recorded it. While it has no outcome, `admit` lets nobody run it again
          unless its author gave a way (`Step.may_rerun`). Only the holder's token can begin a step.
Consent.  `counts_for` ties a yes to a caller and to arguments, and `begin` refuses a yes that a No has followed.
          `answer_link` takes a page's yes only while the operation stands at that link's question.
Truth.    `conclude` records success only when no step is in doubt, and ends an attempt only on its author's word.
Way out.  An unfinished operation with a finished or doubtful step never expires (`lifetime`), so an operator can
          always find it. `wake` makes some replica notice when it gets stuck.

An *attempt* ends when the handler raises `ToolError`, is cancelled, or returns after a No. Finished steps then stand,
with the answers and failures that led to them, and the rest is forgotten (`_end_attempt`). If steps can be undone, that
comes first: from `begin_undo` until the attempt has ended, only undos may begin.

A tool's call is kept in its history while it is unfinished, so that a worker can go on without the client (`goes_on`):
when its holder is lost, a wait is over, a link is answered, a check is due again, or an operator says so.
So is an upstream's call that needs consent, unless it needs its caller's token too (`awaits_repeat`).
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any

from msgspec.structs import replace

from .._values.digest import digest
from . import endings, events
from .endings import Ending
from .events import Event, Fingerprint, text_value
from .record import (
    APPROVAL,
    BODY,
    Answer,
    HandleChange,
    PageLink,
    Record,
    RecordedResult,
    Step,
    Stored,
    TaskRecord,
    Undoing,
    Wait,
    series,
    step_name,
    step_names,
)

CANCELLED_TEXT = "The task was cancelled."
ABANDONED_TEXT = "An operator has abandoned this call."

_NOT_HAPPENED = "The interrupted work did not happen. It is safe to call again."
_TIMEOUT = "timeout"  # who decides an approval when nobody has
_PAUSE_AFTER_OUTAGE = 1
_LINK_DIGITS = 20
_REPLAYS_FOR_A_LINK = 5  # after so many, its caller is taken to be polling
_IN_TURN = 1e-6  # as a wake-up time, zero would come before all others
_NO_FINGERPRINT = Fingerprint(arguments="")
# After these a worker can settle a step in doubt, and go on undoing.
_HANDING_ON = (endings.Detached, endings.Deferred, endings.Interrupted, endings.OutOfTime, endings.Outage)


class Status(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    DONE = "done"
    FAILED = "failed"
    STALLED = "stalled"
    IN_DOUBT = "in_doubt"
    ABANDONED = "abandoned"


# ---- What a record is ----


def status(record: Record) -> Status:
    return Status.RUNNING if record.held and record.final is None else status_unheld(record)


def status_unheld(record: Record) -> Status:
    """The operation's status without its holder, which is what it becomes if that holder dies."""
    if record.abandoned:
        return Status.ABANDONED
    if (final := record.final) is not None:
        return Status.STALLED if final.wanted_again else Status.DONE
    if record.suspended:
        return Status.WAITING
    if goes_on(record):
        return Status.RUNNING
    if record.doubts:
        return Status.IN_DOUBT
    if awaits_repeat(record) and _rejected(record):
        return Status.FAILED
    if record.active_task is not None or record.waits_until is not None:
        return Status.WAITING
    if record.undoing is not None:
        return Status.STALLED
    if record.result is not None:
        return Status.DONE
    return Status.STALLED if record.has_effect else Status.FAILED


def goes_on(record: Record) -> bool:
    """Whether a worker will run it, once nobody holds it and any pause is over."""
    if record.suspended or not record.safe_to_rerun:
        return False
    if (task := record.active_task) is not None:
        return task.status == "working"
    if record.due is not None:
        return _can_resume(record)
    return record.holder is not None and _outlives_its_holder(record)


def _can_resume(record: Record) -> bool:
    return bool(record.call) and record.final is None and record.safe_to_rerun


def _outlives_its_holder(record: Record) -> bool:
    """A call that no repeat could find is not finished unasked: its client may have started over."""
    has_begun = record.has_effect or bool(record.doubts) or _has_checked_step(record)
    return _can_resume(record) and (record.unattended or (record.opening.once and has_begun))


def _has_checked_step(record: Record) -> bool:
    """An outage at such a step is answered with `pending`, though a write whose reply was lost may have settled it."""
    return any(step.check for step in (*record.begun.values(), *record.ended.values()))


def comes_back(record: Record) -> bool:
    """Whether it has been left to workers, so that its caller has only to come back for the outcome."""
    return record.suspended or (record.unattended and goes_on(record))


def awaits_repeat(record: Record) -> bool:
    """Whether its approval has been decided, and only its caller's repeat can go on, since its call is not kept."""
    return record.due is not None and record.waits_until is not None and not record.call


def _rejected(record: Record) -> bool:
    return any(each.given.question == APPROVAL and each.given.verdict == "no" for each in record.answers.values())


def link_is_open(record: Record, id: str, now: float) -> bool:
    """Whether the operation stands at this link's question, and waits for its answer."""
    return record.link == id and _waits_at_link(record) and now < record.links[id].until


def _waits_at_link(record: Record) -> bool:
    return record.link is not None and record.waits_until is not None and record.active_task is None


def expects_repeat(record: Record) -> bool:
    """For a tool without `once` that has given a link: whether the same call belongs to it, or else is a new one."""
    current = status(record)
    if current in (Status.DONE, Status.FAILED, Status.ABANDONED):
        return record.uncollected or (current is Status.FAILED and bool(record.carried))
    return True


def wake(record: Record, now: float) -> float | None:
    """Seconds until some replica must look at the operation, though no request comes. A live lease puts that off."""
    if record.held:
        return 0
    task = record.active_task
    if record.suspended:
        ends = [wait.until for wait in record.open_waits.values() if wait.until is not None]
        return max(min(ends) - now, _IN_TURN) if ends else None
    if task is not None and task.status != "working":
        return max(task.until - now, _IN_TURN)
    if task is not None or goes_on(record):
        return max((record.due or now) - now, task.pause if task else 0, _IN_TURN)
    return None if record.waits_until is None else max(record.waits_until - now, 0)


def lifetime(record: Record, now: float) -> float | None:
    """For how many more seconds the store must keep the operation. None is for ever."""
    if record.held or record.active_task:
        return None
    if (current := status_unheld(record)) in (Status.RUNNING, Status.STALLED, Status.IN_DOUBT):
        return None
    if current is Status.WAITING and (record.has_effect or record.suspended):
        return None
    # Values that are not wanted in the history, but that are still needed, take the history with them.
    history = record.opening.history if record.opening.values or values_spent(record) else 0
    ends = (_remembered_until(record), now + history, record.task.until if record.task else 0)
    return max(ends) - now


def values_spent(record: Record) -> bool:
    """Whether no replay can need the values in its history any more."""
    if record.held or record.active_task or record.call:
        return False
    if record.abandoned or record.final is not None:
        return True
    replays_something = record.ended or record.changes or record.answers or record.waits
    return status(record) is Status.FAILED and not replays_something


def _remembered_until(record: Record) -> float:
    if record.abandoned:
        return record.at + outcome_kept(record, 0)
    if record.result is not None:
        return max(record.result.until, record.waits_until or 0)
    return max(record.at, record.waits_until or 0) + outcome_kept(record, record.keep)


def outcome_kept(record: Record, keep: float) -> float:
    """For how long an outcome is given to repeats. A caller who has not heard it yet may stay away for longer."""
    return max(keep, record.opening.history) if record.uncollected else keep


def is_forgotten(record: Record, now: float) -> bool:
    """Whether only its history is left, so that a call with its id is a new operation."""
    ended = status(record) in (Status.DONE, Status.FAILED, Status.ABANDONED) and not (record.held or record.active_task)
    return record.opening.once and ended and now >= _remembered_until(record)


def came_to_nothing(record: Record) -> bool:
    """Whether it has failed, and has left no effect, key or outcome that a repeat would need."""
    return status(record) is Status.FAILED and not (record.uncollected or record.cleared)


def counts_for(answer: Answer, caller: str, issuer: str | None, arguments: str) -> bool:
    """Whether a recorded answer holds for a call. A yes is for one caller and one set of arguments; a No is for all."""
    if answer.given.verdict != "yes":
        return True
    return same_caller(answer.given, caller, issuer) and answer.arguments == arguments


def same_caller(
    one: events.Answered | PageLink | Record | RecordedResult | TaskRecord, caller: str, issuer: str | None
) -> bool:
    return one.caller == caller and (one.issuer == issuer or None in (one.issuer, issuer))


def overruled(record: Record, answer: events.Answered, since: int) -> bool:
    """Whether this is a yes, and somebody has said No to its question at the position `since` or later."""
    return answer.verdict == "yes" and record.declines.get((answer.key, answer.question), -1) >= since


# ---- What an incoming call may do ----


@dataclass(frozen=True, slots=True)
class Arrival:
    """What matters about a request."""

    arguments: str
    caller: str = ""
    wants_task: bool = False
    watched: int | None = None  # the attempt that it has been waiting for
    answering: int | None = None  # the attempt that asked the question which it answers
    declines: Sequence[events.Answered] = ()  # each No that it brings
    takes_link: bool = False  # it is from the operation's caller, whose host cannot show a question


class Admission(Enum):
    OPEN = auto()  # run it as a new operation
    TAKE = auto()  # run it from its record
    WAIT = auto()  # for its holder, its task or a worker
    GIVE_RESULT = auto()  # without running the handler
    SHARE_ERROR = auto()  # give the error that ended the attempt which the call was waiting for
    JOIN_TASK = auto()
    GIVE_LINK = auto()  # without running the handler
    DOUBT = auto()
    CONFLICT = auto()  # it was started with other arguments
    CLOSED = auto()  # it was abandoned, and the call continues it


def admit(record: Record | None, call: Arrival, now: float) -> Admission:
    if record is not None and record.abandoned and (call.watched is not None or not is_forgotten(record, now)):
        return Admission.CLOSED
    if record is None or is_forgotten(record, now):
        return Admission.OPEN
    if call.wants_task and call.arguments == record.arguments and _task_speaks_for(record, now):
        return Admission.JOIN_TASK
    if record.final is not None:
        return Admission.GIVE_RESULT if call.arguments == record.final.arguments else Admission.CONFLICT
    if record.suspended and call.arguments != record.arguments:
        return Admission.CONFLICT
    if record.held or record.active_task or comes_back(record):
        return Admission.WAIT
    return Admission.GIVE_LINK if _polls_link(record, call, now) else _admit_unheld(record, call)


def _polls_link(record: Record, call: Arrival, now: float) -> bool:
    """Each replay adds to the history, so a caller who keeps repeating gets one only in time to renew the link."""
    if not call.takes_link or call.arguments != record.arguments or record.link is None:
        return False
    link = record.links[record.link]
    often = link.given >= _REPLAYS_FOR_A_LINK and now < link.at + link.ttl / 2
    return often and link_is_open(record, record.link, now)


def _admit_unheld(record: Record, call: Arrival) -> Admission:
    if not record.safe_to_rerun:
        return Admission.DOUBT
    if record.undoing is not None:  # only the same call can be replayed to the steps that are to be undone
        same_call = (call.arguments, call.caller) == (record.arguments, record.caller)
        if same_call:
            return Admission.TAKE
        return Admission.DOUBT if record.doubts else Admission.CONFLICT
    if _repeats_the_no(record, call):
        return Admission.GIVE_RESULT
    if call.arguments != record.arguments:
        return _admit_other_arguments(record)
    if record.uncollected:
        return Admission.SHARE_ERROR if record.error else Admission.GIVE_RESULT
    waited_for_it = call.watched == record.attempt - 1 and not call.declines
    return Admission.SHARE_ERROR if waited_for_it and record.error else Admission.TAKE


def admit_worker(record: Record) -> Admission:
    """What a worker may do. An earlier one may have ended a task's attempt, and died before it ended the task."""
    task = record.active_task
    if task is not None and record.result is not None and record.result.attempt >= task.attempt:
        return Admission.GIVE_RESULT
    if not record.safe_to_rerun:
        return Admission.DOUBT
    return Admission.SHARE_ERROR if task is not None and record.attempt > task.attempt else Admission.TAKE


def _task_speaks_for(record: Record, now: float) -> bool:
    """Whether its task has, or will have, all that there is to say. If not, a repeat is a new task."""
    task = record.task
    if task is None or task.outdated or task.expired(now):
        return False
    if task.active:
        return True
    if record.final is not None:
        return task.succeeded
    reported_doubt = task.in_doubt and task.status != "cancelled"
    return reported_doubt and not record.safe_to_rerun


def _repeats_the_no(record: Record, call: Arrival) -> bool:
    result = record.result
    if result is None or result.arguments != call.arguments:
        return False
    return call.watched == result.attempt or (call.answering == result.attempt and bool(call.declines))


def _admit_other_arguments(record: Record) -> Admission:
    """Other arguments may correct a call that has failed, or has done nothing yet. Each step still checks its own.

    An upstream's steps were given all of the arguments, so none that stands can serve for others.
    """
    if record.doubts:
        return Admission.DOUBT
    may_be_corrected = record.attempt > 0 and record.opening.kind != "upstream"
    return Admission.TAKE if may_be_corrected or not record.has_effect else Admission.CONFLICT


# ---- Decisions ----


def expire(record: Record, lease: float, now: float) -> list[Event]:
    """End a lease, wait, task or question whose time is up. `lease` is how many seconds the holder has left."""
    if record.held:
        return [events.Lapsed()] if lease <= 0 else []
    if record.suspended:
        return time_out_waits(record, now)
    if (task := record.active_task) is not None:
        return stop_task(record, "The task expired.") if task.expired(now) else []
    return [events.QuestionExpired()] if record.waits_until is not None and now >= record.waits_until else []


def record_declines(record: Record, call: Arrival) -> list[Event]:
    """Record each No that a request brings, admitted or not, and any new call for a result that a No made final."""
    if record.abandoned:
        return []
    if _repeats_the_no(record, call):  # it is news only if the user has been asked again, and has said yes
        agreed = {key for key, answer in record.answers.items() if answer.given.verdict == "yes"}
        return [no for no in call.declines if no.key in agreed and record.final is None]
    if (result := record.final) is None:
        return decline(record, call.declines)
    starts_afresh = call.watched is None and call.answering is None
    if result.declined and starts_afresh and not result.wanted_again:
        return [events.WantedAgain()]
    return []


def decline(record: Record, declines: Iterable[events.Answered]) -> list[Event]:
    return [] if record.abandoned or record.final is not None else [*unrecorded(record, declines)]


def unrecorded(record: Record, answers: Iterable[events.Answered]) -> list[events.Answered]:
    return [answer for answer in answers if not _is_recorded(record, answer)]


def _is_recorded(record: Record, answer: events.Answered) -> bool:
    recorded = record.answers.get(answer.key)
    if recorded is None or recorded.given.question != answer.question:
        return False
    if recorded.given.verdict == answer.verdict == "no":
        return True
    same_response = recorded.given.response == answer.response
    return same_response and counts_for(recorded, answer.caller, answer.issuer, record.arguments)


def answer_link(record: Record, id: str, answer: events.Answered, now: float) -> list[Event]:
    """A link takes one answer, from its caller. After a yes it still takes a No, as an older dialog would."""
    link = record.links.get(id)
    if link is None or answer.verdict is None or not same_caller(link, answer.caller, answer.issuer):
        return []
    if link_is_open(record, id, now) or (answer.verdict == "no" and _may_withdraw(record, link)):
        return [events.LinkAnswered(link=id, verdict=answer.verdict), answer]
    return []


def _may_withdraw(record: Record, link: PageLink) -> bool:
    recorded = record.answers.get(link.key)
    if link.verdict != "yes" or recorded is None or record.final is not None or record.abandoned:
        return False
    return recorded.given.verdict == "yes" and recorded.given.question == link.question


def regain(record: Record, token: str) -> list[Event]:
    return [events.Regained()] if record.holder == token and record.lapsed else []


class Obstacle(Enum):
    """Why a step may not begin, or a handle not be changed."""

    SUPERSEDED = auto()
    ENDED = auto()  # a late report has given it an outcome
    DECLINED = auto()  # a yes that led to it has been followed by a No
    UNDOING = auto()
    CANCELLED = auto()


def obstacle(
    record: Record, token: str, slot: str | None, answers: Iterable[events.Answered], since: int
) -> Obstacle | None:
    """`answers` are those that the handler has used, all of which held at the position `since`."""
    if record.holder != token:
        return Obstacle.SUPERSEDED
    if slot in record.ended:
        return Obstacle.ENDED
    if record.undoing is not None:
        return Obstacle.UNDOING
    if slot is not None and is_cancelled(record):
        return Obstacle.CANCELLED
    if record.declines and any(overruled(record, answer, since) for answer in answers):
        return Obstacle.DECLINED
    return None


def is_cancelled(record: Record) -> bool:
    return record.active_task is not None and record.active_task.cancel and record.undoing is None


def may_cancel_at_once(record: Record) -> bool:
    """If not, the round goes on to a step that it can check, or to those that it must undo. No new one begins."""
    return record.undoing is None and not any(record.begun[slot].check for slot in record.doubts)


def begin(record: Record, begun: events.StepBegun, answers: Collection[events.Answered], since: int) -> list[Event]:
    if begun.undoes is not None:
        is_next = record.undoing is not None and record.undoable[:1] == [begun.undoes]
        return [*regain(record, begun.holder), begun] if is_next and record.holder == begun.holder else []
    if obstacle(record, begun.holder, begun.step, answers, since):
        return []
    return _after_answers(record, begun.holder, begun, answers)


def begin_body(record: Record, token: str) -> list[Event]:
    return [*regain(record, token), _body_begun(record, token)] if record.holder == token else []


def _body_begun(record: Record, token: str) -> events.StepBegun:
    return events.StepBegun(step=BODY, holder=token, attempt=record.attempt, fingerprint=_NO_FINGERPRINT)


def change(
    record: Record, token: str, changed: events.HandleChanged, answers: Collection[events.Answered], since: int
) -> list[Event]:
    if obstacle(record, token, None, answers, since):
        return []
    return _after_answers(record, token, changed, answers)


def _after_answers(
    record: Record,
    token: str,
    event: events.StepBegun | events.HandleChanged | events.WaitBegun,
    answers: Collection[events.Answered],
) -> list[Event]:
    """Answers that lead to a step, a change or a wait are not asked again."""
    if not answers:
        return [*regain(record, token), event]
    missing = unrecorded(record, answers)
    loose = [each.key for each in answers if each in missing or record.answers[each.key].relied_at is None]
    return [*regain(record, token), *missing, replace(event, answers=tuple(loose))]


Report = events.StepFinished | events.StepFailed | events.StepWithdrawn


def report(record: Record, token: str, reports: Iterable[Report]) -> list[Event]:
    """Whoever began a step knows best how it ended, even if they have since lost the operation."""
    if record.abandoned:
        return []
    news = [each for each in reports if _awaits_report(record, token, each)]
    return [*regain(record, token), *news] if news else []


def _awaits_report(record: Record, token: str, report: Report) -> bool:
    finished = isinstance(report, events.StepFinished)
    step = record.begun.get(report.step) or (record.cleared.get(report.step) if finished else None)
    if step is None:
        return False
    if step.holder != token:  # a check may be about to say that it did not happen
        return finished and step.check and token in step.earlier_holders
    # That a later try had no effect says nothing about the first.
    return finished or step.tries == 1 or not step.effect


def report_check(
    record: Record, token: str, found: events.StepFinished | events.StepFailed | events.CheckFailed
) -> list[Event]:
    return [*regain(record, token), found] if record.holder == token and found.step in record.begun else []


def roll_back(record: Record, slot: str) -> list[Event]:
    unfinished = record.final is None and not record.abandoned
    return [events.StepRolledBack(step=slot)] if unfinished and slot in record.finished else []


def begin_undo(record: Record, token: str, begun: events.UndoBegun) -> list[Event]:
    if record.holder != token or record.undoing is not None or not record.undoable:
        return []
    return [*regain(record, token), begun]


def begin_wait(
    record: Record, token: str, begun: events.WaitBegun, answers: Collection[events.Answered], since: int
) -> list[Event]:
    if obstacle(record, token, begun.wait, answers, since):
        return []
    return _after_answers(record, token, begun, answers)


def show_arguments(record: Record, token: str, value: bytes | None) -> list[Event]:
    if record.holder != token or value is None or record.whole_arguments is not None:
        return []
    return [events.ArgumentsShown(value=value)]


def pin_handles(record: Record, token: str, values: dict[str, bytes]) -> list[Event]:
    if record.holder != token:
        return []
    return [events.HandlePinned(handle=key, value=value) for key, value in values.items() if key not in record.pinned]


def drop_waits(record: Record, token: str, slots: Iterable[str]) -> list[Event]:
    if record.holder != token or record.undoing is not None:
        return []
    return [events.WaitDropped(wait=slot) for slot in slots if slot not in record.dropped]


def time_out_waits(record: Record, now: float) -> list[Event]:
    over: list[Event] = []
    for slot, wait in record.open_waits.items():
        if wait.until is None or now < wait.until:
            continue
        if wait.kind == "approval":
            over.append(events.ApprovalDecided(wait=slot, verdict="no", by=_TIMEOUT))
        else:
            over.append(events.WaitEnded(wait=slot))
    return over


def deliver(record: Record, name: str, signal: str, value: bytes) -> list[Event]:
    """A signal ends the first wait for its name. No operation receives one twice."""
    slots = record.awaits(name)
    if not slots or signal in record.signals:
        return []
    return [events.WaitEnded(wait=slots[0], signal=signal, value=value)]


def collect(record: Record) -> list[Event]:
    return [events.Collected()] if record.uncollected else []


def conclude(record: Record, token: str, ending: Ending, pause: Event | None) -> list[Event]:
    """The end of a round. `pause` is the question, the waits or the task with which it is to go on, if it has any."""
    if record.abandoned or record.final is not None:
        return []
    if record.holder != token and not _is_late_result(record, token, ending):
        return []
    return [*regain(record, token), _outcome(record, ending, pause)]


def _is_late_result(record: Record, token: str, ending: Ending) -> bool:
    """Whether a handler that counts as one step has returned after it lost its lease, and nobody is running it now."""
    body = record.begun.get(BODY) or record.cleared.get(BODY)
    if body is None or body.holder != token:
        return False
    return isinstance(ending, endings.Returned) and not (record.held or record.active_task)


def _outcome(record: Record, ending: Ending, pause: Event | None) -> Event:
    body_returned = record.doubts == [BODY] and isinstance(ending, endings.Returned)
    hands_on = isinstance(ending, _HANDING_ON) and record.safe_to_rerun
    if record.doubts and not (body_returned or hands_on):
        return events.Stopped(cause="doubt")
    if record.undoing is not None and not hands_on:
        return _outcome_of_undoing(record.undoing, ending)
    match ending:
        case endings.Returned(no=None):
            return events.Succeeded(value=ending.encoded, keep=ending.keep, revisions=ending.revisions)
        case endings.Returned(no=endings.No(key, answers)):
            value, keep, revisions = ending.encoded, ending.keep, ending.revisions
            return events.Succeeded(value=value, keep=keep, revisions=revisions, no=key, answers=answers)
        case endings.Raised(error, no):
            return events.AttemptFailed(value=text_value(str(error)), no=no.key if no else None)
        case endings.Cancelled():
            return events.AttemptFailed(value=text_value(CANCELLED_TEXT))
        case endings.Crashed(error) if pause is None:
            return events.Stopped(cause="crashed", value=text_value(type(error).__name__))
        case endings.Diverged(cause) if not record.has_effect:  # with no effect to protect, the next call starts clean
            return events.AttemptFailed(value=text_value(f"The call could not go on: {cause}. Call again."))
        case endings.Diverged(cause):
            return events.Stopped(cause="diverged", value=text_value(cause))
        case endings.Repeated():
            return events.Stopped(cause="repeated")
        case endings.Outage():
            return events.Stopped(cause="outage")
        case endings.Deferred(seconds):
            return events.Postponed(seconds=seconds)
    return pause or events.Stopped(cause="interrupted")


def _outcome_of_undoing(undoing: Undoing, ending: Ending) -> Event:
    if isinstance(ending, endings.UndoFailed):
        return events.Stopped(cause="undo_failed", value=text_value(ending.cause))
    if not isinstance(ending, endings.Undone):
        return events.Stopped(cause="undo_failed")
    if undoing.cause == "abandoned":
        return events.Abandoned()
    return events.AttemptFailed(value=text_value(ending.text), no=undoing.no)


def take_up(
    record: Record, token: str, attempts: int, setting: str, given_up: Callable[[Record], bytes], now: float
) -> list[Event]:
    """A worker's claim. What has lost too many workers stops instead: a task with the value that `given_up` makes.

    `setting` is what its operator knows the limit of `attempts` by.
    """
    task = record.active_task
    if record.held or record.suspended or (record.due or 0) > now:
        return []
    if task is None:
        if not goes_on(record):
            return []
        if record.lapses >= attempts:
            return [refused(record, f"It was interrupted {record.lapses} times, the most that {setting} allows.")]
    elif task.status != "working":
        return []
    elif task.lapses >= attempts and record.final is None:
        return [events.TaskEnded(status="failed", in_doubt=True, value=given_up(record))]
    return [events.TakenUp(holder=token)]


def announce_stopping(record: Record, token: str) -> list[Event]:
    return [events.HolderStopping()] if record.holder == token and not record.holder_stopping else []


def refused(record: Record, why: str) -> Event:
    """What stops a kept call before its handler. If an upstream's has not been sent, that uses up its consent."""
    if record.opening.kind == "upstream" and not (record.has_effect or record.doubts):
        return events.AttemptFailed(value=text_value(f"The gateway did not run this call, so nothing was done. {why}"))
    return events.Stopped(cause="crashed", value=text_value(why))


def let_go(record: Record, token: str, stopped: Event) -> list[Event]:
    """A worker lets go of a kept call that was refused before its handler."""
    return [stopped] if record.holder == token else []


def end_task_round(record: Record, token: str, event: Event) -> list[Event]:
    """A worker lets go, by ending the task, by putting its questions, or by leaving it to another."""
    task = record.active_task
    if task is None or record.holder != token:
        return []
    if task.cancel and isinstance(event, events.TaskAsked):
        return stop_task(record, CANCELLED_TEXT)
    if isinstance(event, events.TaskEnded):
        succeeded = record.result is not None and record.result.attempt >= task.attempt
        return [replace(event, succeeded=succeeded)]
    return [event]


def answer_task(
    record: Record, task_id: str, answers: Sequence[events.Answered], passed: events.TaskPassed
) -> list[Event]:
    """Only open questions can be answered. Whoever says yes becomes the task's caller, since it is their consent."""
    task = record.active_task
    if task is None or task.id != task_id:
        return []
    wanted = [answer for answer in answers if task.questions.get(answer.key) == answer.question]
    if any(answer.verdict == "yes" for answer in wanted) and not same_caller(task, passed.caller, passed.issuer):
        return [passed, *wanted]
    return [*wanted]


def cancel_task(record: Record, task_id: str, caller: str) -> list[Event]:
    task = record.active_task
    if task is None or task.id != task_id or task.cancel:
        return []
    requested = events.CancelRequested(caller=caller)
    # Only a worker can tell a client what became of a round that has begun.
    if record.holder is not None or admit_worker(record) is not Admission.TAKE or record.doubts or record.undoing:
        return [requested]
    return [requested, *stop_task(record, CANCELLED_TEXT)]


def repeat_task(record: Record) -> list[Event]:
    return [events.TaskRepeated()] if record.task and not record.task.repeated else []


def stop_task(record: Record, why: str) -> list[Event]:
    """End a task that no handler is running. Its attempt ends too, unless that has a result or is in doubt.

    If it has steps to undo, a worker does that first.
    """
    ended = events.TaskEnded(status="cancelled", in_doubt=bool(record.doubts))
    if record.undoing is not None and record.active_task is not None and record.active_task.cancel:
        return []
    if record.final is not None or record.doubts or record.undoing is not None:
        return [ended]
    if record.undoable:
        return [events.UndoBegun(cause="cancelled", value=text_value(why))]
    return [events.AttemptFailed(value=text_value(why)), ended]


def resolvable(record: Record) -> list[str]:
    """The steps that an operator may give a verdict on. One can be corrected until the operation has finished."""
    if record.abandoned or record.final is not None:
        return []
    return [*record.doubts, *record.cleared, *(slot for slot, step in record.ended.items() if step.resolved)]


def resolve(record: Record, slot: str, value: bytes | None, *, resume: bool) -> list[Event]:
    """`value` is what the step returned, or for a body its tool's result. None says that it did not happen."""
    if record.held or slot not in resolvable(record):
        return []
    if value is None and (resume or record.undoing is not None):  # the attempt goes on, with its answers
        return [events.Resolved(step=slot, happened=False, resume=resume)]
    if value is None:
        return [events.Resolved(step=slot, happened=False), events.AttemptFailed(value=text_value(_NOT_HAPPENED))]
    if slot == BODY:
        return [events.Resolved(step=slot, happened=True), events.Succeeded(value=value, keep=record.keep)]
    return [events.Resolved(step=slot, happened=True, value=value, resume=resume)]


def resume(record: Record) -> list[Event]:
    """Have a worker take it now. That also cuts short the pause before a check."""
    if record.held or not _can_resume(record):
        return []
    stopped = status(record) in (Status.STALLED, Status.IN_DOUBT)
    return [events.Resumed()] if stopped or record.due is not None else []


def abandon(record: Record, *, undo: bool) -> list[Event]:
    """If it has steps to undo, a worker does that first, unless that has been tried."""
    ongoing = status(record) in (Status.WAITING, Status.STALLED, Status.IN_DOUBT)
    if not ongoing and (record.held or record.active_task or not goes_on(record)):
        return []
    if undo and is_being_abandoned(record):
        return []
    ended = [events.TaskEnded(status="cancelled", in_doubt=bool(record.doubts))] if record.active_task else []
    if undo and record.undoable and not _has_tried_undoing(record) and _can_resume(record):
        return [events.UndoBegun(cause="abandoned", value=text_value(ABANDONED_TEXT)), *ended, events.Resumed()]
    return [*ended, events.Abandoned()]


def is_being_abandoned(record: Record) -> bool:
    """Whether a worker is yet to undo its steps, and then to close it."""
    return record.undoing is not None and record.undoing.cause == "abandoned" and goes_on(record)


def _has_tried_undoing(record: Record) -> bool:
    """Whether it has come to an undo, or was abandoned before and could not be replayed that far."""
    if record.undoing is None:
        return False
    undos = any(step.undoes is not None for step in (record.ended | record.begun).values())
    return undos or bool(record.undone) or record.undoing.cause == "abandoned"


# ---- What each event makes of the record ----


def advance(before: Record | None, history: Iterable[tuple[Event, float]], position: int) -> Record:
    """The record after some events and their times, of which the first has this position. `before` is not changed."""
    record = None if before is None else _copy(before)
    for event, at in history:
        if type(event) is events.Called and event.opens is not None:
            record = Record(event.opens, position, position, event.opens.attempt)
        assert record is not None
        record.at, record.length = at, position + 1
        _TRANSITIONS[type(event)](record, event, Stored(position, event.value))
        if record.call and record.holder is None and not _needs_call(record):
            record.call = ()
        position += 1
    assert record is not None
    return record


def _needs_call(record: Record) -> bool:
    if record.active_task is not None or _waits_at_link(record):
        return True
    if record.abandoned or record.final is not None:
        return False
    stands = record.has_effect and (record.result is None or record.waits_until is not None)
    return bool(stands or record.doubts or record.suspended or record.due is not None or record.undoing)


def _copy(record: Record) -> Record:
    return replace(
        record,
        begun=record.begun.copy(),
        ended=record.ended.copy(),
        cleared=record.cleared.copy(),
        answers=record.answers.copy(),
        changes=record.changes.copy(),
    )


def _called(record: Record, event: events.Called, value: Stored) -> None:
    if event.arguments != record.arguments or event.opens is not None:
        if record.ended and not record.has_effect:  # what it has read or been asked was for the other arguments
            _end_attempt(record, None)
        record.preview, record.whole_arguments = value, None
    if (event.arguments, event.caller) != (record.arguments, record.caller):
        _drop_open_waits(record)  # an approver may be looking at the other call
    same_call = event.arguments == record.arguments and same_caller(record, event.caller, event.issuer)
    if not same_call or record.at >= record.carried_until:
        _close_link(record)
    record.caller, record.issuer, record.arguments = event.caller, event.issuer, event.arguments
    record.sent = event.sent or event.arguments
    if event.alias is not None:
        record.aliases |= {event.alias}
    _forget_spent_decision(record)
    record.keep = max(record.keep, event.keep)
    _hold(record, event.holder, by_worker=False)
    record.call, record.waits_until, record.lapses = (), None, 0
    record.pending = record.uncollected = False
    if record.undoing is None:
        record.undone = ()
    _outdate_task(record)
    if event.body:
        _step_begun(record, _body_begun(record, event.holder), value)


def _hold(record: Record, holder: str, *, by_worker: bool) -> None:
    record.holder, record.lapsed, record.holder_stopping, record.due = holder, False, False, None
    record.by_worker = record.unattended = by_worker


def _taken_up(record: Record, event: events.TakenUp, _: Stored) -> None:
    """A request that could not reach the store may have answered `pending`, with nothing recorded of that."""
    from_request = record.holder is not None and not record.by_worker
    record.pending |= from_request and (record.unattended or _has_checked_step(record))
    _hold(record, event.holder, by_worker=True)


def _call_kept(record: Record, event: events.CallKept, value: Stored) -> None:
    record.call = (value.position,)


def _holder_stopping(record: Record, event: events.HolderStopping, _: Stored) -> None:
    record.holder_stopping = True


def _lapsed(record: Record, event: events.Lapsed, _: Stored) -> None:
    record.lapsed, blamed = True, not record.holder_stopping
    if (task := record.active_task) is not None:
        record.task = replace(task, lapses=task.lapses + blamed, pause=0)
    else:
        record.lapses += blamed
        _return_to_link(record)


def _return_to_link(record: Record) -> None:
    """A repeat that is cut short before it has done anything must not close the page that its user is looking at."""
    if record.link is None or record.active_task is not None or record.final is not None:
        return
    if status_unheld(record) in (Status.FAILED, Status.DONE):
        record.waits_until, record.pending = record.links[record.link].until, bool(record.call)
        _let_go(record)


def _regained(record: Record, event: events.Regained, _: Stored) -> None:
    record.lapsed = False


def _let_go(record: Record) -> None:
    """A worker keeps it until it has passed the round's reply on to the task."""
    if record.active_task is None:
        record.holder, record.lapsed = None, False


def _stopped(record: Record, event: events.Stopped, _: Stored) -> None:
    if event.cause in ("crashed", "diverged") and record.final is None:
        record.result = None  # it is wanted after all, and cannot go on
    if event.cause == "repeated" and (not record.by_worker or record.active_task is not None):
        _close_link(record)  # its caller has now heard what came of the No
    record.due = None
    if event.cause in ("interrupted", "outage") and record.active_task is None and _outlives_its_holder(record):
        outage = event.cause == "outage"
        record.due, record.lapses = record.at + _PAUSE_AFTER_OUTAGE * outage, record.lapses + outage
        record.pending |= outage and not record.by_worker and _has_checked_step(record)
    elif event.cause in ("interrupted", "outage"):
        _return_to_link(record)
    _let_go(record)


def _postponed(record: Record, event: events.Postponed, _: Stored) -> None:
    record.due, record.unattended, record.pending = record.at + event.seconds, True, True
    _let_go(record)


def _resumed(record: Record, event: Event, _: Stored) -> None:
    record.holder, record.lapsed, record.lapses = None, False, 0
    record.due, record.unattended, record.uncollected, record.error = record.at, True, False, None
    _outdate_task(record)


def _step_begun(record: Record, event: events.StepBegun, value: Stored) -> None:
    slot = event.step
    record.begun.pop(BODY, None)  # a handler that has steps does not count as one
    record.cleared.pop(slot, None)
    record.ended.pop(slot, None)  # an undo that failed, and has kept its key
    _rely_on(record, event.answers, value.position, for_step=True)
    if event.varying:
        record.varying = record.varying | {series(slot): frozenset(event.varying)}
    if (earlier := record.begun.get(slot)) is not None:
        holders = tuple({*earlier.earlier_holders, earlier.holder})
        record.begun[slot] = replace(earlier, holder=event.holder, earlier_holders=holders, tries=earlier.tries + 1)
        return
    record.begun[slot] = Step(
        position=value.position,
        at=record.at,
        holder=event.holder,
        attempt=event.attempt,
        fingerprint=event.fingerprint,
        arguments=record.arguments,
        borrowed=event.borrowed,
        retry=event.retry,
        effect=event.effect,
        most_tries=event.tries,
        check=event.check,
        undo=event.undo,
        undoes=event.undoes,
        last_failure=event.failures,
    )


def _step_finished(record: Record, event: events.StepFinished, value: Stored) -> None:
    step = record.begun.pop(event.step, None) or record.cleared.pop(event.step)
    effect = step.effect and event.effect
    record.ended[event.step] = replace(step, value=value, effect=effect, keys=event.keys)
    record.closing += event.closes
    if event.edits:
        record.pinned = record.pinned | dict.fromkeys(event.edits)
    if effect:
        _took_effect(record, event.step)


def _took_effect(record: Record, slot: str) -> None:
    record.result = None  # if it had one after a No, that is out of date
    record.uncollected = False
    if (undone := record.ended[slot].undoes) is not None:
        record.ended[slot] = replace(record.ended[slot], effect=False, resolved=False)
        record.ended[undone] = replace(record.ended[undone], effect=False, resolved=False, undone=True)
        record.undone += (undone,)


def _step_failed(record: Record, event: events.StepFailed, value: Stored) -> None:
    step = record.begun.pop(event.step)
    record.ended[event.step] = replace(step, value=value, failed=True)
    if event.keeps_key:
        record.cleared[event.step] = step


def _check_failed(record: Record, event: events.CheckFailed, _: Stored) -> None:
    step = record.begun[event.step]
    record.begun[event.step] = replace(step, failed_checks=step.failed_checks + 1)


def _step_rolled_back(record: Record, event: events.StepRolledBack, _: Stored) -> None:
    record.begun[event.step] = replace(record.ended.pop(event.step), value=None)
    record.result = None
    record.uncollected = False
    _wake(record)


def _undo_begun(record: Record, event: events.UndoBegun, value: Stored) -> None:
    record.undoing, record.unattended = Undoing(event.cause, event.no, value), True
    record.waits_until, record.undone = None, ()
    _drop_open_waits(record)
    _wake(record)
    if (task := record.active_task) is not None:
        until = max(task.until, record.at + task.ttl)
        record.task = replace(task, status="working", questions={}, until=until)


def _wait_begun(record: Record, event: events.WaitBegun, value: Stored) -> None:
    _rely_on(record, event.answers, value.position)
    until = None if event.seconds is None else record.at + event.seconds
    wait = Wait(
        position=value.position, kind=event.kind, name=event.name, scope=event.scope, until=until, message=value
    )
    record.waits, record.unattended = record.waits | {event.wait: wait}, True
    record.dropped = {slot: position for slot, position in record.dropped.items() if slot != event.wait}


def _arguments_shown(record: Record, event: events.ArgumentsShown, value: Stored) -> None:
    record.whole_arguments = value


def _handle_pinned(record: Record, event: events.HandlePinned, value: Stored) -> None:
    record.pinned = record.pinned | {event.handle: value}


def _wait_dropped(record: Record, event: events.WaitDropped, value: Stored) -> None:
    record.dropped = record.dropped | {event.wait: value.position}
    _forget_waits(record, [event.wait] if event.wait in record.waits else [])


def _forget_waits(record: Record, slots: Collection[str]) -> None:
    """Their signals will not be sent again, so those can be received again."""
    record.signals = record.signals.difference(record.waits[slot].signal for slot in slots)
    record.waits = {slot: wait for slot, wait in record.waits.items() if slot not in slots}


def _suspended(record: Record, event: events.Suspended, _: Stored) -> None:
    """Waits that the handler no longer comes to are dropped. One that ended during the round wakes it at once."""
    record.waits = {slot: wait for slot, wait in record.waits.items() if slot in event.waits or not wait.open}
    record.suspended = record.unattended = record.pending = True
    record.lapses = 0
    if record.active_task is not None:
        _update_task(record, lapses=0, waiting_for=tuple(sorted({wait.kind for wait in record.open_waits.values()})))
    if not event.waits or len(record.open_waits) < len(event.waits) or is_cancelled(record):
        _wake(record)
    _let_go(record)


def _wake(record: Record) -> None:
    if record.suspended:
        record.suspended, record.due = False, record.at
        if (task := record.active_task) is not None:
            record.task = replace(task, waiting_for=(), updated=record.at, until=max(task.until, record.at + task.ttl))


def _drop_open_waits(record: Record) -> None:
    if record.waits:
        record.waits = {slot: wait for slot, wait in record.waits.items() if not wait.open}


def _wait_ended(record: Record, event: events.WaitEnded, value: Stored) -> None:
    wait = replace(record.waits[event.wait], open=False)
    if event.signal is not None:
        wait, record.signals = replace(wait, signal=event.signal, value=value), record.signals | {event.signal}
    record.waits = record.waits | {event.wait: wait}
    _wake(record)


def _forget_spent_decision(record: Record) -> None:
    """The audit log must not lay an earlier attempt's approval or rejection to a new call."""
    answer = record.answers.get(record.decision.wait) if record.decision else None
    if answer is None or not counts_for(answer, record.caller, record.issuer, record.arguments):
        record.decision = None


def _approval_decided(record: Record, event: events.ApprovalDecided, value: Stored) -> None:
    """It becomes an answer of the caller's, so that it holds for that caller and these arguments alone."""
    if not record.call:
        record.waits_until = max(record.waits[event.wait].until or 0, record.at + record.keep)
    record.waits = {slot: wait for slot, wait in record.waits.items() if slot != event.wait}
    record.decision = event
    answer = events.Answered(
        key=event.wait,
        question=APPROVAL,
        response=event.verdict,
        verdict=event.verdict,
        caller=record.caller,
        issuer=record.issuer,
    )
    _answered(record, answer, value)
    if (event.by, event.issuer) == (_TIMEOUT, None):
        record.answers[event.wait] = replace(record.answers[event.wait], timed_out=True)
    _wake(record)


def _step_withdrawn(record: Record, event: events.StepWithdrawn, _: Stored) -> None:
    step = record.begun.pop(event.step)
    if step.attempt != record.attempt:  # it was to run under the key of an earlier one, which it must keep
        record.cleared[event.step] = step


def _handle_changed(record: Record, event: events.HandleChanged, value: Stored) -> None:
    _rely_on(record, event.answers, value.position)
    change = HandleChange(made=replace(event, value=None), arguments=record.arguments, value=value, aside=event.aside)
    if event.replaces in record.changes:
        in_order = (change if id == event.replaces else each for id, each in record.changes.items())
        record.changes = {each.made.id: each for each in in_order}
    else:
        record.changes[event.id] = change


def _rely_on(record: Record, keys: Iterable[str], position: int, *, for_step: bool = False) -> None:
    for key in keys:
        record.answers[key] = replace(record.answers[key], relied_at=position)
        if for_step or not _led_to_effect(record, record.followed.get(key)):
            record.followed = record.followed | {key: record.answers[key]}


def _led_to_effect(record: Record, answer: Answer | None) -> bool:
    return answer is not None and any(
        record.ended[slot].position >= (answer.relied_at or 0) for slot in record.finished
    )


def _asked(record: Record, event: events.Asked, value: Stored) -> None:
    record.questions, record.waits_until, record.link = value, record.at + event.ttl, None
    _let_go(record)


def _parked(record: Record, event: events.Parked, _: Stored) -> None:
    record.waits_until = record.at + event.ttl
    _let_go(record)


def _link_given(record: Record, event: events.LinkGiven, value: Stored) -> None:
    """An answer that did not lead here was to a question that has since changed, and must not count later."""
    id, until = record.link, record.at + event.ttl
    if id is None or (record.links[id].key, record.links[id].question) != (event.key, event.question):
        id = digest(record.opening.nonce, "link", value.position)[:_LINK_DIGITS]
    elif not record.call:  # an upstream was not asked again, so its question gets no younger
        until = record.links[id].until
    link = PageLink(
        key=event.key,
        question=event.question,
        value=value,
        caller=record.caller,
        issuer=record.issuer,
        attempt=record.attempt,
        ttl=event.ttl,
        until=until,
        given=record.links[id].given + 1 if id in record.links else 1,
        at=record.at,
    )
    _keep_answers(record, event.answers)
    record.links, record.link = record.links | {id: link}, id
    record.carried, record.carried_until = frozenset(event.answers), link.until
    record.questions, record.waits_until, record.pending = value, link.until, bool(record.call)
    _let_go(record)


def _link_answered(record: Record, event: events.LinkAnswered, value: Stored) -> None:
    """A worker goes on with a kept call. Any other waits for its caller to repeat it."""
    link = record.links[event.link]
    if link.verdict is not None:
        record.links = record.links | {event.link: replace(link, verdict="withdrawn")}
        return
    record.links, record.link = record.links | {event.link: replace(link, verdict=event.verdict)}, None
    record.carried, record.carried_until = record.carried | {link.key}, record.at + link.ttl
    if record.call:
        record.waits_until, record.pending = None, True
        _resumed(record, event, value)
    else:
        record.waits_until = record.carried_until


def _close_link(record: Record) -> None:
    record.link, record.carried = None, frozenset()


def _keep_answers(record: Record, keys: Collection[str]) -> None:
    """Forget the caller's other answers, unless they have led to something."""
    for key, answer in list(record.answers.items()):
        if answer.relied_at is None and key not in keys and answer.given.question != APPROVAL:
            del record.answers[key]


def _answered(record: Record, event: events.Answered, value: Stored) -> None:
    earlier = record.answers.get(event.key)
    if earlier is not None and earlier.relied_at is not None and earlier.given.response != event.response:
        _set_aside(record, earlier.relied_at, None)
    record.answers[event.key] = Answer(given=replace(event, value=None), arguments=record.arguments, value=value)
    if record.link is not None and record.links[record.link].key == event.key:
        record.link = None
    if event.verdict == "no":
        record.declines = record.declines | {(event.key, event.question): value.position}
    if (task := record.active_task) is not None and task.questions.get(event.key) == event.question:
        left = {key: question for key, question in task.questions.items() if key != event.key}
        record.task = replace(task, questions=left, status="input_required" if left else "working", updated=record.at)


def _question_expired(record: Record, event: events.QuestionExpired, _: Stored) -> None:
    record.waits_until = None
    _close_link(record)
    if not record.has_effect and not record.changes and not record.by_worker:  # a worker had nobody to ask
        _end_attempt(record, None)


def _succeeded(record: Record, event: events.Succeeded, value: Stored) -> None:
    record.begun.pop(BODY, None)
    record.cleared.pop(BODY, None)
    no = event.no if event.no is not None and _ended_by(record, event.no) else None
    provisional = no is not None and not _decline_is_final(record, no)
    record.uncollected = record.by_worker and record.active_task is None and (record.pending or not provisional)
    record.result = RecordedResult(
        value=value,
        caller=record.caller,
        issuer=record.issuer,
        arguments=record.arguments,
        attempt=record.attempt,
        until=record.at + outcome_kept(record, event.keep),
        revisions=event.revisions,
        declined=None if no is None else event.answers,
        provisional=provisional,
    )
    record.error = record.waits_until = record.due = None
    _drop_open_waits(record)
    if provisional:
        _end_attempt(record, no)
    _let_go(record)


def _attempt_failed(record: Record, event: events.AttemptFailed, value: Stored) -> None:
    _forget_undone(record)
    ended_by_no = event.no is not None and _ended_by(record, event.no) and not _decline_is_final(record, event.no)
    _end_attempt(record, event.no if ended_by_no else None)
    record.error, record.waits_until, record.due = value, None, None
    record.uncollected = record.pending and record.by_worker and record.active_task is None
    _let_go(record)


def _forget_undone(record: Record) -> None:
    """The next attempt runs those steps again, and reads and waits anew for all that followed them."""
    if record.undoing is None:
        return
    first = min((step.position for step in record.ended.values() if step.undone), default=record.length)
    standing = record.finished
    record.ended = {slot: step for slot, step in record.ended.items() if step.position < first or slot in standing}
    record.cleared = {slot: step for slot, step in record.cleared.items() if step.undoes is None}
    record.waits = {slot: wait for slot, wait in record.waits.items() if wait.position < first}
    record.undoing = None


def _collected(record: Record, event: events.Collected, _: Stored) -> None:
    record.uncollected = record.pending = False
    if record.result is not None:
        record.result = replace(record.result, until=record.at + record.keep)


def _after(record: Record, key: str) -> dict[str, Step]:
    """The steps that followed an answer."""
    answer = record.answers.get(key)
    if answer is None or answer.relied_at is None:
        return {}
    return {slot: step for slot, step in record.ended.items() if step.position >= answer.relied_at}


def _ended_by(record: Record, no: str) -> bool:
    """If a step has failed since a No, the handler went on in spite of that No, and something else ended it."""
    return not any(step.failed for step in _after(record, no).values())


def _decline_is_final(record: Record, no: str) -> bool:
    """Whether steps finished both before and after a No. The later may have undone the earlier, so no yes can help."""
    after = _after(record, no)
    sides = {slot in after for slot in record.finished if not record.ended[slot].optional}
    return len(sides) == 2


def _end_attempt(record: Record, no: str | None) -> None:
    """Effects stand, with the answers and failures that led to them, and the rest is forgotten.

    A failure that led to an effect has to stand, or a fallback's first choice would be carried out as well. The `no`
    that ended the attempt does not, so that the user is asked again.
    """
    for slot, step in (_after(record, no) if no else {}).items():
        record.ended[slot] = replace(step, optional=True)
    _forget_declined_calls(record, no)
    last_step = max((step.position for step in record.ended.values()), default=-1)
    if not record.has_effect and not record.doubts:
        record.begun, record.ended = {}, {}
    horizon, failures = _last_effect(record)
    _end_waits(record, horizon, last_step)
    record.pinned = {key: None for key, value in record.pinned.items() if value is None and record.ended}
    record.followed = {key: each for key, each in record.followed.items() if (each.relied_at or 0) <= horizon}
    record.ended = {slot: step for slot, step in record.ended.items() if _failed_at(step) <= failures}
    relied = {key: answer.relied_at for key, answer in record.answers.items() if answer.relied_at is not None}
    record.answers = {key: record.answers[key] for key, at in relied.items() if at <= horizon}
    _forget_reversed(record, horizon)
    _set_aside(record, min((at for at in relied.values() if at > horizon), default=None), failures)
    _close_link(record)
    record.attempt += 1
    record.error = None


def _forget_declined_calls(record: Record, no: str | None) -> None:
    """Calls of other tools that ended without an effect after a No are made anew, since their questions are used up."""
    if no is None or record.opening.kind not in ("script", "upstream"):
        return
    after = _after(record, no)
    # A call's first step, which only brought its question, does not count as its work.
    worked = {step_name(slot) for slot in record.finished if slot in after or not slot.endswith("#1")}
    declined = {step_name(slot) for slot in after} - worked
    record.ended = {slot: step for slot, step in record.ended.items() if step_name(slot) not in declined}


def _end_waits(record: Record, horizon: int, last_step: int) -> None:
    """Those that led to no effect are waited for again. A signal may be what ended the attempt, so a newer one wins."""
    last = max(record.waits.values(), key=lambda wait: wait.position, default=None)
    if last is not None and last.signal is not None and last.position > last_step:
        record.last_resorts = (last.signal, *(key for key in record.last_resorts if key != last.signal))
    _forget_waits(record, [slot for slot, wait in record.waits.items() if wait.open or wait.position > horizon])
    record.dropped = {slot: position for slot, position in record.dropped.items() if position < horizon}


def _last_effect(record: Record) -> tuple[int, int]:
    """The position of the last effect that a replay must pass, and of the last failure that led to any. -1 for none."""
    steps = [step for step in (*record.ended.values(), *record.begun.values()) if not (step.failed or step.optional)]
    edits_in_steps = [change for change in record.changes.values() if change.made.path is None]
    positions = [step.position for step in steps] + [change.value.position for change in edits_in_steps]
    failures = [step.last_failure for step in steps] + [change.made.failures for change in edits_in_steps]
    return max(positions, default=-1), max(failures, default=-1)


def _failed_at(step: Step) -> int:
    return step.value.position if step.failed and step.value else -1


def _forget_reversed(record: Record, horizon: int) -> None:
    """An edit that the attempt took back has to be made again, on the value as it is by then."""
    for change in list(record.changes.values()):
        if change.made.reverses and change.value.position > horizon:
            for id in (change.made.id, *change.made.reverses):
                record.changes.pop(id, None)


def _set_aside(record: Record, since: int | None, failures: int | None) -> None:
    """The changes that followed a forgotten answer, from the position `since` on, or a failure beyond `failures`."""
    for id, change in record.changes.items():
        after_answer = since is not None and change.value.position >= since
        after_failure = failures is not None and change.made.failures > failures
        if (after_answer or after_failure) and change.made.path is not None:
            record.changes[id] = replace(change, aside=True)


def _wanted_again(record: Record, event: events.WantedAgain, _: Stored) -> None:
    assert record.result is not None
    record.result = replace(record.result, wanted_again=True)


def _task_started(record: Record, event: events.TaskStarted, value: Stored) -> None:
    _keep_answers(record, event.answers)
    record.holder, record.lapsed, record.waits_until, record.call = None, False, None, (value.position,)
    record.task = TaskRecord(
        id=event.id,
        rule=event.rule,
        owner=event.owner,
        scopes=event.scopes,
        caller=record.caller,
        issuer=record.issuer,
        attempt=record.attempt,
        created=event.created,
        updated=event.created,
        until=event.created + event.ttl,
        ttl=event.ttl,
        round=event.round,
        lapses=event.lapses,
    )


def _update_task(record: Record, **fields: Any) -> None:
    assert record.task is not None
    record.task = replace(record.task, **fields)


def _outdate_task(record: Record) -> None:
    if record.task is not None and not record.task.active:
        _update_task(record, outdated=True)


def _release_task(record: Record, **fields: Any) -> None:
    _update_task(record, updated=record.at, **fields)
    record.holder, record.lapsed = None, False


def _task_asked(record: Record, event: events.TaskAsked, value: Stored) -> None:
    assert record.task is not None
    round, shown = record.task.round + 1, value.position
    _release_task(record, status="input_required", questions=event.questions, round=round, shown=shown, pause=0)
    record.questions = value


def _task_passed(record: Record, event: events.TaskPassed, value: Stored) -> None:
    record.caller, record.issuer = event.caller, event.issuer
    record.call += (value.position,)
    _update_task(record, caller=event.caller, issuer=event.issuer)


def _cancel_requested(record: Record, event: events.CancelRequested, _: Stored) -> None:
    _update_task(record, cancel=True)
    _wake(record)
    record.due = None


def _task_released(record: Record, event: events.TaskReleased, _: Stored) -> None:
    assert record.task is not None
    _release_task(record, lapses=record.task.lapses + event.outage, pause=_PAUSE_AFTER_OUTAGE * event.outage)


def _task_ended(record: Record, event: events.TaskEnded, value: Stored) -> None:
    outcome = {"succeeded": event.succeeded, "in_doubt": event.in_doubt, "finished": step_names(record.finished)}
    outcome["undone"] = step_names(record.undone)
    _wake(record)  # so that it is kept for its client to see, however long it has waited
    _release_task(record, status=event.status, shown=value.position, questions={}, **outcome)
    record.pending, record.due = False, None
    _drop_open_waits(record)
    record.outcomes += (value.position,)


def _resolved(record: Record, event: events.Resolved, value: Stored) -> None:
    step = record.begun.pop(event.step, None) or record.cleared.pop(event.step, None) or record.ended.pop(event.step)
    record.holder, record.lapsed, record.due, record.pending = None, False, None, False
    _outdate_task(record)
    if event.resume:
        _resumed(record, event, value)
    if not event.happened:
        record.cleared[event.step] = replace(step, value=None, resolved=False)
    elif event.step != BODY:
        record.ended[event.step] = replace(step, value=value, resolved=True)
        _took_effect(record, event.step)


def _abandoned(record: Record, event: events.Abandoned, _: Stored) -> None:
    record.abandoned, record.holder, record.lapsed, record.waits_until = True, None, False, None
    record.suspended, record.due, record.waits = False, None, {}
    # Its caller was told to call again for the outcome, and that call must not repeat what stands.
    record.uncollected = record.pending and (record.has_effect or bool(record.doubts))


_TRANSITIONS: dict[type[Event], Callable[[Record, Any, Stored], None]] = {
    events.Called: _called,
    events.CallKept: _call_kept,
    events.TakenUp: _taken_up,
    events.HolderStopping: _holder_stopping,
    events.Lapsed: _lapsed,
    events.Regained: _regained,
    events.Stopped: _stopped,
    events.Postponed: _postponed,
    events.StepBegun: _step_begun,
    events.StepFinished: _step_finished,
    events.StepFailed: _step_failed,
    events.StepWithdrawn: _step_withdrawn,
    events.CheckFailed: _check_failed,
    events.StepRolledBack: _step_rolled_back,
    events.UndoBegun: _undo_begun,
    events.WaitBegun: _wait_begun,
    events.Suspended: _suspended,
    events.Parked: _parked,
    events.ArgumentsShown: _arguments_shown,
    events.HandlePinned: _handle_pinned,
    events.WaitDropped: _wait_dropped,
    events.WaitEnded: _wait_ended,
    events.ApprovalDecided: _approval_decided,
    events.HandleChanged: _handle_changed,
    events.Asked: _asked,
    events.Answered: _answered,
    events.LinkGiven: _link_given,
    events.LinkAnswered: _link_answered,
    events.QuestionExpired: _question_expired,
    events.Succeeded: _succeeded,
    events.AttemptFailed: _attempt_failed,
    events.Collected: _collected,
    events.WantedAgain: _wanted_again,
    events.TaskStarted: _task_started,
    events.TaskAsked: _task_asked,
    events.TaskPassed: _task_passed,
    events.TaskRepeated: lambda record, *_: _update_task(record, repeated=True),
    events.CancelRequested: _cancel_requested,
    events.TaskReleased: _task_released,
    events.TaskEnded: _task_ended,
    events.Resolved: _resolved,
    events.Resumed: _resumed,
    events.Abandoned: _abandoned,
}
