"""Each check finds a server that has its one fault, and passes the same server without it."""

import asyncio

import pytest

from nonstick.check import CHECKS, run_checks
from tests.check.faulty import LOCK_SECONDS

# The check, the faults, what the check should say of it, and a part of its evidence.
FAULTS = [
    ("discover", "no-discover", "failed", "Method not found"),
    ("discover", "other-build", "failed", "other versions or capabilities"),
    ("unsupported-version", "any-version", "failed", "1999-01-01"),
    ("revisions", "tells-old-clients-new", "failed", "told to speak 2026-07-28"),
    ("revisions", "old-only", "failed", "fall back"),
    ("revisions", "new-only", "warned", "is refused"),
    ("old-session", "local-session", "failed", "Session not found"),
    ("header-mismatch", "trusts-Mcp-Method", "failed", "Mcp-Method"),
    ("header-mismatch", "trusts-Mcp-Name", "failed", "Mcp-Name"),
    ("header-mismatch", "trusts-MCP-Protocol-Version", "failed", "MCP-Protocol-Version"),
    ("header-mismatch", "no-tools trusts-Mcp-Method", "failed", "Mcp-Method"),
    ("origin", "any-origin", "failed", "served"),
    ("origin", "old-only any-origin", "failed", "served"),
    ("auth-challenge", "no-challenge", "failed", "no 401 with a Bearer challenge"),
    ("auth-challenge", "any-token", "failed", "made-up token"),
    ("auth-challenge", "no-metadata", "failed", "HTTP 404"),
    ("auth-challenge", "basic-auth", "not run", "Basic"),
    ("same-lists", "old-only other-order", "failed", "another order"),
    ("same-lists", "busy-catalogue", "warned", "changes between two requests to A"),
    ("same-lists", "other-order", "failed", "another order"),
    ("same-lists", "other-tools", "failed", "only one has add_item"),
    ("same-lists", "local-cursor", "failed", "Unknown cursor"),
    ("cache-hints", "no-hints", "failed", "ttlMs None"),
    ("cache-hints", "no-read-hints", "failed", "resources/read"),
    ("sensitive-headers", "mirrors-password", "warned", "region"),
    ("sensitive-headers", "mirrors-secret", "warned", "apiKey"),
    ("sensitive-headers", "mirrors-object", "failed", "must drop create_basket"),
    ("deprecated", "logging", "warned", "logging"),
    ("deprecated", "http-sse", "warned", "HTTP+SSE"),
    ("deprecated", "http-sse-beside", "warned", "/sse"),
    ("tool-list-size", "wordy", "warned", "tokens"),
    ("handle-moves", "local-basket", "failed", "add_item failed on B"),
    ("handle-moves", "rate-limit", "not run", "429"),
    ("question-moves", "local-secret", "failed", "Bad state"),
    ("old-handle-moves", "old-baskets-in-session", "failed", "No such basket"),
    ("old-question-moves", "local-question", "failed", "B refused the answer"),
    ("old-question-moves", "skips-old-question", "failed", "without asking"),
    ("change-reaches-listener", "local-change", "failed", "missed one made on B"),
    ("change-reaches-listener", "local-change reports-an-earlier-change", "failed", "missed one made on B"),
    ("change-reaches-listener", "never-notifies", "not run", "notifies nobody"),
    ("task-moves", "local-task", "failed", "No such task"),
    ("task-moves", "other-task-result", "failed", "lacks 'delivered'"),
    ("task-moves", "task-fails", "warned", "failed"),
    ("call-headers", "trusts-tool-names", "failed", "Mcp-Name"),
    ("call-headers", "trusts-Mcp-Param-Zone", "failed", "Mcp-Param-Zone"),
    ("handle-stranger", "anyones-basket", "failed", "accepted another user's basket"),
    ("handle-stranger", "bob-may-only-look", "not run", "may not shop"),
    ("handle-altered", "invents-baskets", "failed", "accepted an altered basket"),
    ("state-stranger", "anyones-state", "failed", "accepted another user's requestState"),
    ("state-altered", "unsigned-state", "failed", "accepted an altered requestState"),
    ("state-altered", "unsigned-state asks-twice", "failed", "accepted an altered requestState"),
    ("state-altered", "unchecked-signature", "failed", "accepted an altered requestState"),
    ("state-altered", "charges-then-checks", "failed", "yet it had 1 effect"),
    ("cut-retry", "repeats", "failed", "2 effects"),
    ("cut-retry", "says-already-paid", "failed", "never learns"),
    ("lost-reply", "local-claim", "failed", "2 effects"),
    ("lost-reply", "new-receipt", "failed", "a-new-receipt"),
    ("double-confirmation", "repeats", "failed", "2 effects"),
    ("double-confirmation", "says-already-paid", "warned", "Not now"),
    ("public-cache", "public-baskets", "failed", "resources/read basket://"),
    ("public-cache", "personal-tools", "failed", "tools/list is public"),
    ("public-cache", "personal-last-page", "failed", "tools/list is public"),
    ("public-cache", "ticking", "warned", "clock://now"),
    ("marker-in-logs", "logs-headers", "failed", "access.log"),
    ("one-trace", "new-trace", "failed", "none from B"),
    ("one-trace", "no-spans", "not run", "no span"),
]
EXPIRY = [("handle-expired", "baskets-last"), ("state-expired", "state-lasts")]
ELSEWHERE = ["workflow", "killed-replica", *dict(EXPIRY)]


def test_every_check_has_a_fault():
    assert {id for id, *_ in FAULTS} | set(ELSEWHERE) == set(CHECKS)


async def test_without_a_fault_all_pass(pair, monkeypatch):
    monkeypatch.setenv("CHARGE_SECONDS", "1")
    await pair.start("traced")
    report = await pair.check(*(id for id in CHECKS if id not in ELSEWHERE))
    assert [each for each in report.results if each.status != "passed"] == []
    assert (len(report.results), report.exit_code) == (len(CHECKS) - 3, 0)


@pytest.mark.parametrize(("id", "fault", "status", "evidence"), FAULTS)
async def test_fault(pair, id, fault, status, evidence):
    await pair.start(*fault.split(), "traced")
    report = await pair.check(id, wait=2 if id == "change-reaches-listener" else 0.5)
    assert (report[id].status, report.exit_code == 1) == (status, status == "failed"), report[id]
    assert evidence in report[id].evidence[0]
    assert report[id].fix or status == "not run"


@pytest.mark.parametrize(
    ("id", "habit"),
    [
        ("header-mismatch", "new-only"),
        ("unsupported-version", "no-tools"),
        ("state-altered", "asks-afresh"),
        ("state-altered", "asks-twice"),
        ("cut-retry", "says-busy"),
        ("cut-retry", "says-come-back"),
    ],
)
async def test_a_correct_server_is_not_blamed(pair, monkeypatch, id, habit):
    monkeypatch.setenv("CHARGE_SECONDS", "1" if id == "cut-retry" else "0")
    await pair.start(habit)
    assert (await pair.check(id))[id].status == "passed"


@pytest.mark.parametrize("faulty", [True, False])
@pytest.mark.parametrize(("id", "fault"), EXPIRY)
async def test_expiry(pair, id, fault, faulty):
    await pair.start(*["short-baskets"] * (id == "handle-expired"), *[fault] * faulty, ttl=1.5)
    assert (await pair.check(id))[id].status == ("failed" if faulty else "passed")


async def test_an_expired_handle_does_not_stand_in_for_expired_state(pair):
    await pair.start("short-baskets", "state-lasts", ttl=1.5)
    assert (await pair.check("state-expired"))["state-expired"].status == "not run"


@pytest.mark.parametrize(
    ("faults", "lock", "status"),
    [([], 1, "passed"), (["repeats-after-crash"], 1, "failed"), (["lock-lapses"], LOCK_SECONDS, "failed")],
)
async def test_killed_replica(pair, monkeypatch, faults, lock, status):
    monkeypatch.setenv("CHARGE_SECONDS", "1")
    workflow = pair.workflow("[expiry]", f"[expiry]\nlock = {{ seconds = {lock} }}")
    report = await asyncio.to_thread(
        run_checks, start=pair.command(*faults), workflow=workflow, only=["killed-replica"]
    )
    assert report["killed-replica"].status == status
    assert ("2 effects" if faults else "outcome is unknown") in report["killed-replica"].evidence[0]


async def test_a_record_written_after_the_effect_is_caught_only_by_cutting(pair, monkeypatch):
    monkeypatch.setenv("CHARGE_SECONDS", "1")
    await pair.start("claims-late")
    report = await pair.check("cut-retry", "lost-reply")
    assert (report["cut-retry"].status, report["lost-reply"].status) == ("failed", "passed")


async def test_an_effect_too_quick_to_cut_is_no_pass(pair):
    await pair.start("instant")
    slow_count = pair.workflow("command = '", "command = 'sleep 0.3; ")
    assert (await pair.check("cut-retry", workflow=slow_count))["cut-retry"].status == "not run"
