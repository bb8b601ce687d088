"""From what a handler returned or raised to the ending of its round."""

from .._protocol.envelope import encode
from .._protocol.errors import ToolError
from .._protocol.messages import Json
from . import declines, endings, events, replies
from .endings import Ending
from .errors import OwnError, TimedOutError
from .kept_calls import HeaderNotKeptError
from .record import step_name
from .round import Round
from .steps import NotAwaitedError


class NotStartedError(Exception):
    """The round had its ending before its handler was called."""


def ungrouped(outcome: Json | BaseException) -> Json | BaseException:
    """A task group wraps what its tasks raise. If all that is `ToolError`, it means what the first one does."""
    if isinstance(outcome, ExceptionGroup):
        errors = [ungrouped(each) for each in outcome.exceptions]
        if all(isinstance(each, ToolError) for each in errors):
            return next((each for each in errors if isinstance(each, OwnError)), errors[0])
    return outcome


def masked(round: Round, outcome: Json | BaseException) -> Json | BaseException:
    """A token for a third party goes neither to the client nor into the history."""
    if not round.masks:
        return outcome
    if not isinstance(outcome, BaseException):
        return {name: round.masks.data(value) for name, value in outcome.items()}
    round.masks.scrub(outcome)
    if isinstance(outcome, ToolError) and (text := round.masks.text(str(outcome))) != str(outcome):
        return ToolError(text)  # its class takes the text from elsewhere
    return outcome


def _skipped(round: Round, unawaited: list[str]) -> NotAwaitedError | None:
    """A step that the handler did not wait for is no mistake if it has been carried out all the same."""
    for slot in unawaited:
        step = round.record.ended.get(slot) if round.record else None
        if (step is None or step.failed) and not isinstance(round.steps.unreported.get(slot), events.StepFinished):
            return NotAwaitedError(slot)
        round.replay.reached(slot)
    return None


def ending_of(round: Round, outcome: Json | BaseException, unawaited: list[str]) -> Ending:
    """`unawaited` are the slots of the steps that the handler called for and did not wait for."""
    return rolled_back(round) or handlers_ending(round, outcome, unawaited)


def rolled_back(round: Round) -> endings.Doubted | None:
    return round.steps.uncommitted.settle(round_over=True) if "steps" in vars(round) else None


def handlers_ending(round: Round, outcome: Json | BaseException, unawaited: list[str]) -> Ending:
    skipped = _skipped(round, unawaited)
    if isinstance(round.halter.verdict, endings.Outage) or isinstance(outcome, OwnError | HeaderNotKeptError):
        # A handler that has steps, and has not yet waited for anything else, was only on its way to the first.
        round.withdraw_body = round.withdraw_body or (round.options.stepped and not round.activity.waited)
    if (imposed := _imposed(round, outcome)) is not None:
        return imposed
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
    explained = no is not None or bool(round.failures)
    if not explained and (diverged := _divergence(round)):
        return diverged
    return endings.Raised(outcome, no)


def _imposed(round: Round, outcome: Json | BaseException) -> Ending | None:
    """The ending of a handler that was stopped, whatever it made of that. A timeout gives way to any other reason."""
    verdict = round.halter.verdict
    stopped = round.halter.interrupted or isinstance(outcome, NotStartedError)
    if isinstance(verdict, endings.Diverged) and (no := _no_before_recorded_steps(round)) is not None:
        return endings.Raised(ToolError("The answer was No, so the call was stopped."), no)
    if verdict is not None and (stopped or endings.severity(verdict) is endings.Severity.FAILURE):
        return verdict
    if stopped and round.timed_out:
        assert round.options.timeout is not None
        return endings.Crashed(TimedOutError(round.options.timeout))
    return None


def _no_before_recorded_steps(round: Round) -> endings.No | None:
    """A new No, where another caller's yes has led to steps. If it stood, no later call could come to those again."""
    no, record = round.answers.last_no(), round.record
    if no is None or record is None or not round.replay.unreached:
        return None
    recorded = record.answers.get(no.key)
    return no if recorded is None or recorded.relied_at is None else None


def _returned(round: Round, result: Json) -> Ending:
    no = round.answers.last_no()
    if no is not None and round.replay.unreached:  # the No came before steps that an earlier attempt has finished
        return endings.Raised(ToolError(replies.text_of(result)), no)
    if diverged := _divergence(round):
        return diverged
    if no is not None and declines.went_on(round, no, result):
        no = None
    if result.get("isError") and round.options.kind == "tool" and round.record and round.record.has_effect:
        result = round.replies(round.held).with_finished_steps(result)
    try:
        encoded = encode(result)
    except (TypeError, ValueError) as error:
        return endings.Crashed(error)
    return endings.Returned(result, encoded, round.keep, round.revisions if round.identity else {}, no)


def _divergence(round: Round) -> endings.Diverged | None:
    if unreached := round.replay.unreached:
        return endings.Diverged(f"it now ends without passing step {step_name(unreached[0])!r}")
    return round.steps.unseen()
