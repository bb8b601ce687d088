"""Faults that are put into the engine on purpose, to show that the simulation can find one."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from nonstick._operations import events, machine
from nonstick._operations.machine import Status
from nonstick._operations.replay import Replay
from nonstick._operations.replies import Replies


class Fault(NamedTuple):
    promise: str  # that it breaks
    planted: object  # a function that gives a context manager


def a_lapse_forgets_begun_steps():
    lapsed = machine._TRANSITIONS[events.Lapsed]

    def forgetful(record, event, value):
        lapsed(record, event, value)
        record.begun.clear()

    return patch.dict(machine._TRANSITIONS, {events.Lapsed: forgetful})


def a_yes_counts_for_everyone():
    return patch.object(machine, "counts_for", lambda *_: True)


def a_new_step_may_pass_a_recorded_one():
    return patch.object(Replay, "_rivals", lambda *_: [])


def errors_hide_finished_steps():
    return patch.object(Replies, "failure", lambda _, error: error)


@contextmanager
def stalled_is_listed_as_failed():
    true_status = machine.status_unheld

    def status(record):
        return Status.FAILED if true_status(record) is Status.STALLED else true_status(record)

    with patch.object(machine, "status_unheld", status):
        yield


FAULTS = [
    Fault("once", a_lapse_forgets_begun_steps),
    Fault("once", a_new_step_may_pass_a_recorded_one),
    Fault("consent", a_yes_counts_for_everyone),
    Fault("truth", errors_hide_finished_steps),
    Fault("a way out", stalled_is_listed_as_failed),
]
