"""Whether a history kept the promise, and if not, what its author probably has to change."""

from collections.abc import Container
from typing import NamedTuple

from .history import ExploredHistory
from .story import Story, describe_reply
from .trial import Trial

_INTO_A_STEP = (
    "Put the effect in a step: `await ctx.step(name, function, ...)`. "
    "All other code of a handler runs again after each question, wait and takeover."
)
_ONCE = (
    'Say what makes two calls the same, as in `@server.tool(once="order")`. '
    "Without that, a call that is repeated is a new operation."
)
_WRONG_NO = (
    "The check= of {step} said that it had not happened, when it had. "
    "Have it look for what the step does, and return the step's value if that is there."
)
_WRONG_YES = "The check= of {step} said that it had happened, when it had not. Have it return None in that case."
_NO_KEY = (
    "After an interruption, {step} ran again, as its retry= or tries= allows. "
    "Pass `ctx.key(name)` to a service that honours it, or give the step a check=, or take that option off."
)
_LOST_WRITE = (
    "A replay skips a step that has finished, so its effect must be complete when it returns. "
    "Commit inside the step, or use `@step(transaction=)`."
)
_NOT_UNDONE = "Give {step} an undo= that takes back just what it did, or say with expect= what is meant to stand."
_EXPECT = "If that count is right, say so: `expect={{{effect!r}: {count}}}`."
_SAME_PATH = (
    "A replay must take the path of the first run. "
    "Read whatever may change, such as the time, a random number or a row, in a step of its own."
)
_SETTLE = "Give each step a way to be settled, with check=, tries= or transaction=, and give the tool `once`."


class EffectError(AssertionError):
    """`check_effects` has found a history that breaks the promise. The text tells that history, and the likely fix.

    Attributes:
        history: What went wrong in it, such as "the replica dies just before it records the end of step 'charge'".
        counts: How often each effect happened in it.
    """

    def __init__(self, _text: str, _history: str, _counts: dict[str, int]) -> None:
        super().__init__(_text)
        self.history = _history
        self.counts = _counts


class _Violation(NamedTuple):
    problem: str
    fix: str


def judge(trial: Trial, history: ExploredHistory, clean: ExploredHistory) -> None:
    __tracebackhide__ = True
    violation = _wrong_ending(trial, history) or _wrong_count(trial, history, clean) or _wrong_reply(trial, history)
    if violation is None:
        return
    story = history.story
    counts = [f"{name} {story.counts.get(name, 0)}" for name in _names(trial, history, clean)]
    lines = [f"{trial.tool!r} {violation.problem} when {history}.", "", *(f"  {line}" for line in story.lines), ""]
    if history.told is not None:
        lines.append(f"The caller was told: {describe_reply(history.told.raw)}")
    lines += [f"Counts: {', '.join(counts) or 'none'}", f"Likely fix: {violation.fix}"]
    raise EffectError("\n".join(lines), str(history), dict(story.counts))


def _wrong_ending(trial: Trial, history: ExploredHistory) -> _Violation | None:
    """The counts of a call that does not even work say nothing."""
    if history.told is None:
        return _Violation("did not end", history.unended)
    if history.injection is not None or history.told.is_error == trial.fails:
        return None
    if trial.fails:
        return _Violation("succeeded, though it was to fail,", "Make it fail in every history, or leave out fails=.")
    return _Violation("failed", "Mend what the reply and the log say. If the call is meant to fail, pass fails=True.")


def _wrong_count(trial: Trial, history: ExploredHistory, clean: ExploredHistory) -> _Violation | None:
    for name in _names(trial, history, clean):
        count, expected = history.story.counts.get(name, 0), _expected(trial, name)
        if count in _as_container(expected):
            continue
        # The call may have stopped anywhere on its way.
        if history is not clean and _is_unknown(history) and count in clean.story.ranges.get(name, [0]):
            continue
        problem = f"left the count of {name!r} at {count}, not {expected},"
        if history is clean:
            return _Violation(problem, _fix_when_clean(trial, history.story, name))
        return _Violation(problem, _fix_after_fault(trial, history.story, clean.story, name))
    return None


def _wrong_reply(trial: Trial, history: ExploredHistory) -> _Violation | None:
    assert history.told is not None
    if not trial.allow_unknown and history.left:
        return _Violation(f"left an operation {history.left[0]['status']}, for an operator,", _SETTLE)
    if _is_unknown(history) or history.told.is_error == trial.fails:
        return None
    if not trial.has_once:
        return _Violation("ended another way", _ONCE)
    return _Violation("ended another way", _SAME_PATH)


def _fix_when_clean(trial: Trial, story: Story, name: str) -> str:
    occurrences = [each for each in story.occurrences if each.effect == name]
    otherwise = _EXPECT.format(effect=name, count=story.counts.get(name, 0))
    if not occurrences:
        return f"{_LOST_WRITE} {otherwise}"
    if len(occurrences) > 1 and any(not each.steps for each in occurrences):
        return f"{_INTO_A_STEP} {otherwise}"
    if step := _rerun(story, name):
        return _fix_rerun(story, step)
    if trial.fails and occurrences[0].steps:
        return _NOT_UNDONE.format(step=occurrences[0].steps[0])
    return otherwise


def _fix_after_fault(trial: Trial, story: Story, clean: Story, name: str) -> str:
    now, before = _amount(story, name), _amount(clean, name)
    if story.checked and now < before:
        return _WRONG_YES.format(step=story.checked[0])
    if step := _rerun(story, name):
        return _fix_rerun(story, step)
    outside = any(each.effect == name and not each.steps for each in clean.occurrences)
    if now > before and not trial.has_once:
        return _ONCE
    if now > before and outside:
        return _INTO_A_STEP
    if now > before and trial.fails:
        return "A failed call runs again when it is repeated. Count what stands, not what was done, or widen expect=."
    if outside and not story.counts.get(name):
        return _LOST_WRITE
    return _SAME_PATH


def _rerun(story: Story, name: str) -> str | None:
    """A step that was interrupted, and that had the effect again in its next run."""
    for step in story.reruns:
        if sum(each.effect == name and step in each.steps for each in story.occurrences) > 1:
            return step
    return None


def _fix_rerun(story: Story, step: str) -> str:
    if story.steps[step].get("check"):
        return _WRONG_NO.format(step=step)
    return _NO_KEY.format(step=step)


def _amount(story: Story, name: str) -> int:
    return sum(abs(each.change) for each in story.occurrences if each.effect == name)


def _is_unknown(history: ExploredHistory) -> bool:
    return history.told is not None and history.told.reason == "outcome_unknown"


def _names(trial: Trial, history: ExploredHistory, clean: ExploredHistory) -> list[str]:
    return list({**clean.story.counts, **history.story.counts, **trial.expect})


def _expected(trial: Trial, name: str) -> int | Container[int]:
    return trial.expect.get(name, int(not trial.fails))


def _as_container(expected: int | Container[int]) -> Container[int]:
    if isinstance(expected, int):
        return [expected]
    return expected
