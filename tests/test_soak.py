"""A short fault run, and proof that its judge can fail."""

import pytest

from soak import judge
from soak.orders import LEAVES, NEW, PACKED, PLAIN, REFUSED, Order
from soak.run import soak
from tests.harness.programs import program
from tests.harness.stores import KINDS, postgres_folder

# With slow services the shoppers are mostly in the middle of a step, where a fault hurts, and use little CPU.
PROVIDER_SECONDS = 0.4


@pytest.mark.parametrize("store", KINDS)
def test_the_promise_holds_under_faults(store):
    program("haproxy")
    if store == "postgresql" and not postgres_folder():
        pytest.skip("PostgreSQL is not installed; .ci/run installs it")
    outcome = soak(store, 200, seed=1, provider_seconds=PROVIDER_SECONDS)
    assert outcome.violations == []
    charges, refunds, shipments = (outcome.counts[f"In the ledger: {of}"] for of in ("charges", "refunds", "shipments"))
    assert refunds and charges - refunds == shipments >= 150


def test_without_once_baskets_are_charged_twice():
    program("haproxy")
    outcome = soak("sqlite", 100, seed=1, once=False, provider_seconds=0.1)
    assert judge.DUPLICATE in {rule for rule, _ in outcome.violations}


CHARGE = {"id": "receipt", "kind": "charge", "basket": "b", "pid": 1, "user": "alice", "items": ["tea"]}
REFUND = {"id": "refund", "kind": "refund", "basket": "b", "pid": 1, "receipt": "receipt"}
SHIPMENT = {"id": "shipment", "kind": "shipment", "basket": "b", "pid": 1, "parcel": None}
EARLIER = CHARGE | {"id": "earlier"}
EARLIER_REFUND = REFUND | {"receipt": "earlier"}
SHIPPED = [CHARGE, SHIPMENT]
PAUSED = 9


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
        (judge.DUPLICATE, {}, [EARLIER, CHARGE, EARLIER_REFUND, SHIPMENT], [0]),
        (judge.REPEAT, {}, [*SHIPPED, CHARGE | {"pid": 2}], [0]),
        (judge.RECEIPT, {"receipts": {"another"}}, SHIPPED, [0]),
        (judge.RECEIPT, {"receipts": {"receipt", "another"}}, SHIPPED, [0]),
        (judge.HALF_DONE, {}, SHIPPED, [0, 0]),
        (judge.HALF_DONE, {}, SHIPPED, []),
        (judge.HALF_DONE, {}, [*SHIPPED, SHIPMENT | {"id": "another"}], [0]),
        (judge.HALF_DONE, {"habit": LEAVES, "receipts": set()}, [CHARGE], [0]),
        (judge.HALF_DONE, {"habit": LEAVES, "receipts": set()}, [CHARGE, REFUND], [1]),
        (judge.HALF_DONE, {"delivery": REFUSED, "receipts": set()}, [CHARGE, REFUND], [0]),
        (judge.HALF_DONE, {"delivery": REFUSED, "receipts": set()}, [CHARGE, REFUND], [2]),
        (judge.PARCEL, {"delivery": PACKED}, [CHARGE, SHIPMENT | {"parcel": "parcel for another"}], [0]),
        (judge.UNKNOWN, {"doubts": ["The outcome is unknown."]}, SHIPPED, [0]),
        (judge.LOST_EDIT, {"items": []}, SHIPPED, [0]),
        (judge.EXTRA_EDIT, {"items": ["tea", "tea"]}, SHIPPED, [0]),
        (judge.EXTRA_EDIT, {"edits": {"tea": "refused"}}, SHIPPED, [0]),
        (judge.CONSENT, {}, [CHARGE | {"items": ["tea", "gold"]}, SHIPMENT], [0]),
        (judge.CONSENT, {}, [CHARGE | {"user": "bob"}, SHIPMENT], [0]),
        (judge.LEAK, {"leaks": ["receipt"]}, SHIPPED, [0]),
        (judge.STUCK, {"stuck": True}, SHIPPED, [0]),
    ],
)
def test_the_judge_sees_each_violation(rule, told, requests, cancelled):
    sound = {"habit": PLAIN, "delivery": PLAIN, "edits": {"tea": "done"}, "receipts": {"receipt"}, "items": ["tea"]}
    order = Order(0, "alice", NEW, False, "checkout", basket="b", **sound | told)
    books = judge.Books(requests, [("b", times) for times in cancelled])
    found = judge.violations([order], books, {"alice": [["alice", "b", ["tea"]]]}, {PAUSED})
    assert [each for each, _ in found] == ([rule] if rule else [])


def test_only_an_unanswered_question_may_be_left_unfinished():
    question = {"status": "waiting", "waiting_for": [], "steps": [{"step": "read#1", "status": "done"}]}
    left = [question | {"status": status} for status in ("running", "stalled", "in_doubt")]
    left.append(question | {"waiting_for": [{"kind": "signal"}]})
    left.append(question | {"steps": [{"step": "save#1", "status": "done"}]})
    assert judge.unfinished([question, question | {"status": "done"}, *left]) == left
