"""Faults that are put into the engine on purpose, to show that the simulation can find one."""

from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from nonstick._audit.buffer import AuditBuffer
from nonstick._cluster.relay import OutcomeLostError, Relay
from nonstick._code import calls
from nonstick._credentials import accounts
from nonstick._gateway.policies.consent import Consent
from nonstick._handles.live_call import LiveCall
from nonstick._operations import events, machine, operator_rules, performing, waits
from nonstick._operations.machine import Status
from nonstick._operations.record import Record
from nonstick._operations.replay import Replay
from nonstick._operations.replies import Replies
from nonstick._operations.timeouts import Timeout


class Fault(NamedTuple):
    promise: str  # that it breaks
    planted: object  # a function that gives a context manager
    needs: str = ""  # in a handler's source or among its features, for the fault to show
    is_shared: bool = False  # it shows only where two users share an operation

    def may_show_in(self, program):
        has_it = self.needs in program.source or self.needs in program.features
        return has_it and (program.shared or not self.is_shared)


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


def undos_go_first_to_last():
    last_first = Record.undoable.fget
    return patch.object(Record, "undoable", property(lambda record: last_first(record)[::-1]))


def a_checks_answer_is_ignored():
    return patch.object(performing._Performer, "_found", lambda *_: None)


def a_signal_is_delivered_twice():
    ended = machine._TRANSITIONS[events.WaitEnded]

    def forgetful(record, event, value):
        ended(record, event, value)
        record.signals = frozenset()

    return patch.dict(machine._TRANSITIONS, {events.WaitEnded: forgetful})


def an_early_signal_is_missed():
    async def receive(*_):
        pass

    return patch.object(waits, "signals", SimpleNamespace(receive=receive))


def a_caller_may_approve_their_own_call():
    to_decide = operator_rules.approval_to_decide
    return patch.object(
        operator_rules, "approval_to_decide", lambda id, record, _, name: to_decide(id, record, None, name)
    )


def errors_hide_undone_steps():
    took_effect = machine._took_effect

    def silent(record, slot):
        took_effect(record, slot)
        record.undone = ()

    return patch.object(machine, "_took_effect", silent)


def a_lost_call_is_not_recovered():
    return patch.object(machine, "_outlives_its_holder", lambda _: False)


def a_gateway_asks_nobody():
    async def obtain(_):
        pass

    return patch.object(Consent, "obtain", obtain)


def a_link_is_for_anybody():
    return patch.object(machine, "same_caller", lambda *_: True)


def the_audit_log_drops_calls():
    return patch.object(AuditBuffer, "add", lambda *_: None)


def a_timeout_stops_nothing():
    return patch.object(Timeout, "_expire", lambda _: None)


def a_refresh_takes_no_lease():
    class Unheld(accounts.Lease):
        async def write(self, *arguments, hold):
            return hold or await super().write(*arguments, hold=False)

    return patch.object(accounts, "Lease", Unheld)


def a_relayed_call_is_sent_again():
    call = Relay.call

    async def twice(*arguments):
        try:
            return await call(*arguments)
        except OutcomeLostError:
            return await call(*arguments)

    return patch.object(Relay, "call", twice)


def calls_on_a_live_object_take_no_turns():
    async def take_turns(_):
        pass

    return patch.object(LiveCall, "_take_turns", take_turns)


def a_script_may_retry_a_half_done_call():
    begin = calls.Calls.call

    def forgetful(self, *arguments):
        self._half_done.clear()
        return begin(self, *arguments)

    return patch.object(calls.Calls, "call", forgetful)


def a_scripts_error_hides_its_calls():
    return patch.object(calls.Calls, "report", lambda _: "")


FAULTS = [
    Fault("once", a_lapse_forgets_begun_steps),
    Fault("once", a_new_step_may_pass_a_recorded_one),
    Fault("once", a_checks_answer_is_ignored, "check="),
    Fault("once", a_signal_is_delivered_twice, "for turn in (1, 2)"),
    Fault("once", a_refresh_takes_no_lease, "refreshing"),
    Fault("once", a_relayed_call_is_sent_again, "live"),
    Fault("once", calls_on_a_live_object_take_no_turns, "live"),
    Fault("once", a_script_may_retry_a_half_done_call, "for turn in range(3)"),
    Fault("consent", a_yes_counts_for_everyone, "ctx.confirm", is_shared=True),
    Fault("consent", a_caller_may_approve_their_own_call, "ctx.approve"),
    Fault("consent", a_gateway_asks_nobody, "gateway approve"),
    Fault("consent", a_link_is_for_anybody, "links"),
    Fault("truth", the_audit_log_drops_calls, "audit"),
    Fault("truth", a_timeout_stops_nothing, "timeout"),
    Fault("truth", errors_hide_undone_steps, "undo="),
    Fault("truth", errors_hide_finished_steps),
    Fault("truth", a_scripts_error_hides_its_calls, "script"),
    Fault("a way out", stalled_is_listed_as_failed),
    Fault("a way out", undos_go_first_to_last, "undo="),
    Fault("a way out", an_early_signal_is_missed, "receipts.wait_for"),
    Fault("a way out", a_lost_call_is_not_recovered),
]
