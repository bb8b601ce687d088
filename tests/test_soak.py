"""A short fault run, and proof that its judge can fail."""

import pytest

from soak import judge
from soak.run import soak
from soak.shoppers import Order
from tests.harness.programs import program
from tests.harness.stores import KINDS, postgres_folder

# With a slow provider the shoppers are mostly in the middle of a charge, where a fault hurts, and use little CPU.
PROVIDER_SECONDS = 1


@pytest.mark.parametrize("store", KINDS)
def test_the_promise_holds_under_faults(store):
    program("haproxy")
    if store == "postgresql" and not postgres_folder():
        pytest.skip("PostgreSQL is not installed; .ci/run installs it")
    outcome = soak(store, 200, seed=1, provider_seconds=PROVIDER_SECONDS)
    assert outcome.violations == []
    assert outcome.counts["Charges in the ledger after the audit"] == outcome.counts["Checkouts"] >= 200


def test_without_once_baskets_are_charged_twice():
    program("haproxy")
    outcome = soak("sqlite", 100, seed=1, once=False, provider_seconds=PROVIDER_SECONDS)
    assert judge.DUPLICATE in {rule for rule, _ in outcome.violations}


@pytest.mark.parametrize(
    ("rule", "told", "charged"),
    [
        (None, {}, {}),
        (judge.RECEIPT, {"receipts": {"another"}}, {}),
        (judge.RECEIPT, {"receipts": {"receipt", "another"}}, {}),
        (judge.LOST_EDIT, {"items": []}, {}),
        (judge.EXTRA_EDIT, {"items": ["tea", "tea"]}, {}),
        (judge.EXTRA_EDIT, {"edits": {"tea": "refused"}}, {}),
        (judge.CONSENT, {}, {"items": ["tea", "gold"]}),
        (judge.CONSENT, {}, {"user": "bob"}),
        (judge.LEAK, {"leaks": ["receipt"]}, {}),
        (judge.STUCK, {"stuck": True}, {}),
    ],
)
def test_the_judge_sees_each_violation(rule, told, charged):
    sound = {"basket": "b", "edits": {"tea": "done"}, "receipts": {"receipt"}, "items": ["tea"]}
    order = Order(0, "alice", "2026-07-28", False, "checkout", "plain", **sound | told)
    charges = {"b": {"receipt": {"basket": "b", "user": "alice", "items": ["tea"]} | charged}}
    found = judge.violations([order], charges, {"alice": [["alice", "b", ["tea"]]]})
    assert [each for each, _ in found] == ([rule] if rule else [])
