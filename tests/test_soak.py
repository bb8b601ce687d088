"""A short fault run, and proof that its judge can fail."""

import subprocess
import sys

import pytest

from soak import faults, judge
from soak.judge import rules
from soak.orders import (
    APPROVED,
    BACKORDER,
    FINISHED,
    FIRST,
    GIFT,
    LEAVES,
    PACKED,
    REFUSED,
    REJECTED,
    REJECTION,
    RELEASED,
    REPLY_LOST,
    SECOND,
    Order,
    Shift,
    Stop,
)
from soak.run import soak
from tests.harness.programs import ROOT, program
from tests.harness.stores import KINDS, postgres_folder

# With slow services the shoppers are mostly in the middle of a step, where a fault hurts, and use little CPU.
PROVIDER_SECONDS = 0.4
MUST_HAPPEN = [
    "In the ledger: refunds",
    "Approvals: given",
    "Approvals: rejected",
    "Approvals: refused from the order's own customer",
    "Tokens: refreshes",
    "Tills: reported lost",
    "Tills: of which relayed from another replica",
    "Deploys: orders whose requests came from two editions",
    "Deploys: orders stalled by the incompatible change, until its rollback",
    "Upgrade: listed as in doubt, before their customers returned",
    "Upgrade: listed as stalled, before their customers returned",
]


@pytest.mark.parametrize("store", KINDS)
def test_the_promise_holds_under_faults(store):
    program("haproxy")
    if store == "postgresql" and not postgres_folder():
        pytest.skip("PostgreSQL is not installed; .ci/run installs it")
    outcome = soak(store, 120, seed=1, provider_seconds=PROVIDER_SECONDS)
    assert outcome.violations == []
    charges, refunds, shipments = (outcome.counts[f"In the ledger: {of}"] for of in ("charges", "refunds", "shipments"))
    assert charges - refunds == shipments >= 80
    assert [row for row in MUST_HAPPEN if not outcome.counts[row]] == []
    assert outcome.counts[f"Faults: {faults.FAILOVERS}"] == (store == "postgresql")


def test_without_once_baskets_are_charged_twice():
    program("haproxy")
    outcome = soak("sqlite", 30, seed=1, once=False, provider_seconds=0.1)
    assert rules.DUPLICATE in {rule for rule, _ in outcome.violations}


def test_the_judge_imports_nothing_of_nonstick():
    script = "import sys, soak.judge; sys.exit('nonstick' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


CHARGE = {"id": "receipt", "kind": "charge", "basket": "b", "pid": 1, "user": "alice", "items": ["tea"], "at": 10}
REFUND = {"id": "refund", "kind": "refund", "basket": "b", "pid": 1, "receipt": "receipt"}
SHIPMENT = {"id": "shipment", "kind": "shipment", "basket": "b", "pid": 1, "parcel": None}
EARLIER = CHARGE | {"id": "earlier"}
EARLIER_REFUND = REFUND | {"receipt": "earlier"}
SHIPPED = [CHARGE, SHIPMENT]
PAUSED = 9


def broken(requests=SHIPPED, cancelled=(0,), *, told=None, shifts=(), stops=(), **ledgers):
    """The rules that the judge finds broken, for one order of Alice's."""
    sound = {"edits": {"tea": "done"}, "receipts": {"receipt"}, "items": ["tea"]}
    order = Order(0, "alice", basket="b", **sound | (told or {}))
    books = judge.Books(requests, [("b", times) for times in cancelled], stops, **ledgers)
    return [rule for rule, _ in judge.violations(books, [order], {"alice": [["alice", "b", ["tea"]]]}, shifts)]


def only(rule):
    return [rule] if rule else []


@pytest.mark.parametrize(
    ("rule", "told", "requests", "cancelled"),
    [
        (None, {}, SHIPPED, [0]),
        (None, {}, [EARLIER, EARLIER_REFUND, *SHIPPED], [1, 0]),
        (None, {}, [*SHIPPED, CHARGE | {"pid": PAUSED}], [0]),
        (None, {"delivery": REFUSED, "receipts": set()}, [CHARGE, REFUND], [1]),
        (None, {"habit": LEAVES, "receipts": set()}, SHIPPED, [0]),
        (None, {"habit": LEAVES, "receipts": set()}, [], []),
        (None, {"delivery": PACKED}, [CHARGE, SHIPMENT | {"parcel": "parcel for receipt"}], [0]),
        (rules.DUPLICATE, {}, [EARLIER, CHARGE, EARLIER_REFUND, SHIPMENT], [0]),
        (rules.REPEAT, {}, [*SHIPPED, CHARGE | {"pid": 2}], [0]),
        (rules.RECEIPT, {"receipts": {"another"}}, SHIPPED, [0]),
        (rules.RECEIPT, {"receipts": {"receipt", "another"}}, SHIPPED, [0]),
        (rules.HALF_DONE, {}, SHIPPED, [0, 0]),
        (rules.HALF_DONE, {}, SHIPPED, []),
        (rules.HALF_DONE, {}, [*SHIPPED, SHIPMENT | {"id": "another"}], [0]),
        (rules.HALF_DONE, {"habit": LEAVES, "receipts": set()}, [CHARGE], [0]),
        (rules.HALF_DONE, {"habit": LEAVES, "receipts": set()}, [CHARGE, REFUND], [1]),
        (rules.HALF_DONE, {"delivery": REFUSED, "receipts": set()}, [CHARGE, REFUND], [0]),
        (rules.HALF_DONE, {"delivery": REFUSED, "receipts": set()}, [CHARGE, REFUND], [2]),
        (rules.PARCEL, {"delivery": PACKED}, [CHARGE, SHIPMENT | {"parcel": "parcel for another"}], [0]),
        (rules.UNKNOWN, {"doubts": ["The outcome is unknown."]}, SHIPPED, [0]),
        (rules.LOST_EDIT, {"items": []}, SHIPPED, [0]),
        (rules.EXTRA_EDIT, {"items": ["tea", "tea"]}, SHIPPED, [0]),
        (rules.EXTRA_EDIT, {"edits": {"tea": "refused"}}, SHIPPED, [0]),
        (rules.CONSENT, {}, [CHARGE | {"items": ["tea", "gold"]}, SHIPMENT], [0]),
        (rules.CONSENT, {}, [CHARGE | {"user": "bob"}, SHIPMENT], [0]),
        (rules.LEAK, {"leaks": ["receipt"]}, SHIPPED, [0]),
        (rules.STUCK, {"stuck": True}, SHIPPED, [0]),
    ],
)
def test_the_judge_sees_each_fault_in_a_checkout(rule, told, requests, cancelled):
    assert broken(requests, cancelled, told=told, stops=[Stop(PAUSED, "paused", 0, 5)]) == only(rule)


APPROVAL = {"basket": "b", "items": ["tea"], "by": "bob", "verdict": APPROVED, "stage": "sent", "at": 5}


@pytest.mark.parametrize(
    ("rule", "decisions"),
    [
        (None, [APPROVAL]),
        (None, [APPROVAL | {"by": "alice", "stage": "refused"}, APPROVAL]),
        (rules.UNAPPROVED, []),
        (rules.UNAPPROVED, [APPROVAL | {"at": 11}]),
        (rules.UNAPPROVED, [APPROVAL | {"by": "alice"}]),
        (rules.UNAPPROVED, [APPROVAL | {"by": "carol"}]),
        (rules.UNAPPROVED, [APPROVAL | {"verdict": REJECTED}]),
        (rules.UNAPPROVED, [APPROVAL | {"items": []}]),
        (rules.WRONG_APPROVER, [APPROVAL | {"by": "alice", "stage": "taken"}, APPROVAL]),
        (rules.WRONG_APPROVER, [APPROVAL | {"by": "carol", "stage": "taken"}, APPROVAL]),
    ],
)
def test_the_judge_sees_each_fault_in_an_approval(rule, decisions):
    assert broken(told={"verdict": APPROVED}, decisions=decisions) == only(rule)


def test_the_judge_sees_each_fault_in_a_rejection():
    told = {"verdict": REJECTED, "refusals": {REJECTION}, "receipts": set()}
    rejected = [APPROVAL | {"verdict": REJECTED}]
    assert broken([], [1], told=told, decisions=rejected) == []
    assert broken([], [0], told=told, decisions=rejected) == [rules.HALF_DONE]
    assert broken([CHARGE, REFUND], [1], told=told, decisions=rejected) == [rules.UNAPPROVED]
    assert broken([], [1], told=told) == [rules.FALSE_REJECTION]


@pytest.mark.parametrize(
    ("rule", "told", "charged_by", "shipped_by"),
    [
        (None, {"delivery": FINISHED}, RELEASED, RELEASED),
        (None, {"delivery": REPLY_LOST}, RELEASED, FIRST),
        (None, {"delivery": BACKORDER}, FIRST, SECOND),
        (None, {"delivery": GIFT, "stalled": True}, FIRST, FIRST),
        (rules.UPGRADE, {"delivery": REPLY_LOST}, FIRST, FIRST),
        (rules.COMPATIBLE, {"delivery": BACKORDER}, FIRST, FIRST),
        (rules.COMPATIBLE, {"delivery": BACKORDER, "stalled": True}, FIRST, SECOND),
        (rules.INCOMPATIBLE, {"delivery": GIFT}, FIRST, FIRST),
        (rules.INCOMPATIBLE, {"delivery": GIFT, "stalled": True}, FIRST, SECOND),
    ],
)
def test_the_judge_sees_each_fault_across_editions(rule, told, charged_by, shipped_by):
    requests = [CHARGE | {"edition": charged_by}, SHIPMENT | {"edition": shipped_by, "parcel": "parcel for receipt"}]
    assert broken(requests, told=told) == only(rule)


def test_an_order_of_the_release_is_not_even_undone_and_done_again():
    requests = [each | {"edition": RELEASED} for each in (EARLIER, EARLIER_REFUND, *SHIPPED)]
    assert broken(requests, [1, 0], told={"delivery": FINISHED}) == [rules.UPGRADE]


CONNECTING = {"outcome": "found unconnected", "user": "alice"}
REFRESH = {"outcome": "refreshed", "user": "alice", "spent": "r", "sender": 1, "token": "t", "at": 9, "expires": 11}
REUSE = {"outcome": "revoked", "user": "alice", "spent": "r", "sender": 2, "at": 15}


@pytest.mark.parametrize(
    ("rule", "tokens", "stops"),
    [
        (None, [CONNECTING, REFRESH], []),
        (None, [CONNECTING, REFRESH, REUSE, CONNECTING], [Stop(1, "killed", 9.1)]),
        (None, [REFRESH, REUSE], [Stop(2, "paused", 5, 14)]),
        (rules.REUSE, [REFRESH, REUSE], []),
        (rules.REUSE, [REFRESH, REUSE], [Stop(1, "shut down", 9.1)]),
        (rules.REUSE, [REFRESH, REUSE], [Stop(1, "killed", 16), Stop(3, "killed", 9.1), Stop(1, "paused", 1, 5)]),
        (rules.DISCONNECTED, [CONNECTING, REFRESH, CONNECTING], []),
        (rules.TOKEN, [], []),
        (rules.TOKEN, [REFRESH | {"user": "bob"}], []),
        (rules.TOKEN, [REFRESH | {"expires": -60}], []),
    ],
)
def test_the_judge_sees_each_fault_in_a_wallet(rule, tokens, stops):
    requests = [CHARGE | {"token": "t"}, SHIPMENT]
    assert broken(requests, told={"wallet": True}, tokens=tokens, stops=stops) == only(rule)


OPENED = {"serial": "s", "item": None, "pid": 1}
TEA, JAM = (OPENED | {"item": item, "user": "alice"} for item in ("tea", "jam"))


@pytest.mark.parametrize(
    ("rule", "told", "lines", "more"),
    [
        (None, {"jam": "done"}, [TEA, JAM], {}),
        (None, {"jam": "unknown"}, [TEA, JAM], {}),
        (None, {"jam": "lost"}, [TEA], {"lost_at": 6}),
        (rules.ROLL, {"jam": "done"}, [TEA], {}),
        (rules.ROLL, {"jam": "unknown"}, [TEA, JAM, JAM], {}),
        (rules.ROLL, {"jam": "refused"}, [TEA, JAM], {}),
        (rules.ROLL, {"jam": "done"}, [TEA, JAM], {"rolls": {"tea": ["tea"], "jam": ["jam"]}}),
        (rules.REPLACED, {"jam": "done"}, [TEA, JAM | {"serial": "another"}], {}),
        (rules.REPLACED, {"jam": "no such till"}, [TEA], {}),
        (rules.REPLACED, {"egg": "lost", "jam": "done"}, [TEA, JAM], {"lost_at": 6}),
        (rules.FALSE_LOSS, {"jam": "lost"}, [TEA], {"lost_at": 4}),
        (rules.LEAK, {}, [TEA], {"leaks": ["tea"]}),
        (rules.LEAK, {}, [TEA, JAM | {"user": "bob"}], {}),
    ],
)
def test_the_judge_sees_each_fault_at_a_till(rule, told, lines, more):
    shift = Shift("alice", "s", {"tea": "done"} | told, **{"rolls": {"tea": ["tea"], "jam": ["tea", "jam"]}} | more)
    assert broken(shifts=[shift], tills=[OPENED, *lines], stops=[Stop(1, "killed", 5)]) == only(rule)


def test_only_an_unanswered_question_may_be_left_unfinished():
    question = {"status": "waiting", "waiting_for": [], "steps": [{"step": "read#1", "status": "done"}]}
    left = [question | {"status": status} for status in ("running", "stalled", "in_doubt")]
    left.append(question | {"waiting_for": [{"kind": "signal"}]})
    left.append(question | {"steps": [{"step": "save#1", "status": "done"}]})
    assert judge.unfinished([question, question | {"status": "done"}, *left]) == left
