"""What a run concludes, and what it refuses to conclude."""

import pytest

from nonstick.check import CheckError, run_checks
from tests.check.conftest import WORKFLOW
from tests.harness.processes import free_port


async def test_without_a_workflow_no_tool_is_called(pair):
    await pair.start()
    report = await pair.check(workflow=None, token="alice-s3cret")
    assert "tools/call" not in (pair.folder / "methods").read_text()
    assert report.counts == {"passed": 12, "failed": 0, "warned": 0, "not run": 21}
    assert (report.exit_code, report.verdict) == (0, "Nothing failed, but 21 checks did not run.")


async def test_one_url_proves_nothing_about_replicas(pair):
    await pair.start("local-session", "local-basket")
    report = await pair.check("old-session", "handle-moves", "origin", urls=[pair.urls[0]] * 2)
    assert [report[id].status for id in ("old-session", "handle-moves", "origin")] == ["not run", "not run", "passed"]
    assert "one URL" in report.limits[0]


async def test_without_a_token_only_the_challenge_is_checked(pair):
    await pair.start()
    report = await pair.check(workflow=None)
    assert [each.id for each in report.results if each.status != "not run"] == ["auth-challenge"]
    assert report.exit_code == 2
    assert "--token" in report.verdict


async def test_a_token_that_only_one_replica_knows_is_named_as_that(pair):
    await pair.start("no-users")
    assert "B refuses what A accepts" in (await pair.check("discover")).verdict


@pytest.mark.parametrize(("line", "status"), [("", "warned"), ("oauth = false", "passed")])
async def test_tokens_that_are_handed_out_need_no_metadata(pair, line, status):
    await pair.start("fixed-tokens", "no-metadata")
    workflow = pair.workflow("[identities]", f"[identities]\n{line}")
    assert (await pair.check("auth-challenge", workflow=workflow))["auth-challenge"].status == status


async def test_an_old_clients_handle_is_really_shown_to_b(pair):
    await pair.start("old-baskets-in-session")
    add = '[[calls]]\ntool = "add_item"'
    workflow = pair.workflow(add, f'[[calls]]\ntool = "charges"\n\n{add}')
    workflow.write_text(workflow.read_text().replace('resource = "basket://${basket}"', ""))
    assert (await pair.check("old-handle-moves", workflow=workflow))["old-handle-moves"].status == "failed"


async def test_a_replica_that_logs_nothing_is_no_pass(pair):
    workflow = pair.workflow("logs = ", "# ")
    report = await pair.check("marker-in-logs", urls=[], start=pair.command(), workflow=workflow, wait=0.1)
    assert report["marker-in-logs"].status == "not run"


async def test_a_refusal_is_no_pass_when_the_genuine_thing_is_refused_too(pair):
    await pair.start("local-secret")
    report = await pair.check("state-altered")
    assert (report["question-moves"].status, report["state-altered"].status) == ("failed", "not run")
    with pytest.raises(AssertionError, match=r"(?s)question-moves: .*Bad state.*Fix: Seal"):
        report.assert_ok()


async def test_a_refused_token_is_not_a_refused_handle(pair, monkeypatch):
    monkeypatch.setenv("BOB", "a-revoked-token")
    await pair.start("anyones-basket")
    assert (await pair.check("handle-stranger"))["handle-stranger"].status == "not run"


async def test_a_server_of_the_old_era_gets_the_old_checks(pair):
    await pair.start("old-only", "local-question")
    report = await pair.check("handle-moves", "old-handle-moves", "old-question-moves", "origin", "auth-challenge")
    assert [each.status for each in report.results] == ["passed"] * 4 + ["not run", "passed", "failed"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('tool = "checkout"', 'tool = "chekout"', "Did you mean checkout?"),
        ("structuredContent.price", "structuredContent.cost", "It has: basket, price"),
        ('name = "Alice"', "", "[answers]"),
        ('expect = "1250"', 'expect = "999"', "lacks '999'"),
        ("grep -c . ", "echo 3 #", "rose by 0"),
        ("grep -c . ", "echo many #", "not a number"),
        ("grep -c . ", "cat /nowhere #", "exited with 1"),
    ],
)
async def test_a_workflow_that_does_not_run_concludes_nothing(pair, old, new, said):
    await pair.start()
    report = await pair.check("cut-retry", workflow=pair.workflow(old, new))
    assert (report.exit_code, report.counts["not run"]) == (2, len(report.results))
    assert said in report["workflow"].evidence[0] + report["workflow"].fix


async def test_an_effect_that_is_the_same_each_time_blames_the_workflow(pair):
    await pair.start("one-basket")
    report = await pair.check("cut-retry")
    assert (report.exit_code, report.failures) == (2, [])
    assert "${unique}" in report["workflow"].fix
    assert "basket = '000" in report["workflow"].evidence[1]


async def test_effects_can_be_counted_by_a_tool(pair):
    await pair.start("repeats")
    workflow = pair.workflow("command = ", 'tool = "charges"\npath = "text.charges"\n# ')
    assert "2 effects" in (await pair.check("lost-reply", workflow=workflow))["lost-reply"].evidence[0]


async def test_a_server_of_the_old_era_is_asked_for_the_count_in_its_own_way(pair):
    await pair.start("old-only")
    workflow = pair.workflow("command = ", 'tool = "charges"\npath = "text.charges"\n# ')
    assert (await pair.check("workflow", workflow=workflow))["workflow"].status == "passed"


async def test_a_log_that_nobody_writes_is_no_pass(pair):
    await pair.start()
    (pair.folder / "idle.log").touch()
    report = await pair.check("marker-in-logs", workflow=pair.workflow("access.log", "idle.log"), wait=0.1)
    assert report["marker-in-logs"].status == "not run"


@pytest.mark.parametrize(
    ("entries", "exit_code", "failures"),
    [
        ("\ufeff# known\r\n origin  # until May\r\n\r\ncache-hints\r\n", 0, []),
        ("origin", 1, ["cache-hints"]),
        ("origin\ncache-hints\ndiscover", 1, ["baseline"]),
        ("origin\ncache-hints\ntask-moves", 0, []),
    ],
)
async def test_baseline(pair, entries, exit_code, failures):
    await pair.start("any-origin", "no-hints")
    (baseline := pair.folder / "known.txt").write_bytes(entries.encode())
    report = await pair.check("origin", "cache-hints", "discover", baseline=baseline)
    assert (report.exit_code, [each.id for each in report.failures]) == (exit_code, failures)
    assert (report["origin"].status, report["origin"].known) == ("failed", True)


async def test_a_workflow_saved_on_windows(pair):
    await pair.start()
    (saved := pair.folder / "saved.toml").write_text(WORKFLOW.read_text(), "utf-8-sig", newline="\r\n")
    assert (await pair.check("workflow", workflow=saved))["workflow"].status == "passed"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("[effect]", "[efect]", "Did you mean effect?"),
        ("[effect]", "[effect", r"not valid TOML: .*line 22"),
        pytest.param("cents = 1 ", f"cents = {'9' * 5000} ", "not valid TOML", id="endless-number"),
        ("[change]", 'logs = ["a"]\n[change]', "above the first"),
        ('cents = "${price}"', 'cents = "${prize}"', "Did you mean price?"),
        ("[effect]", '[effect]\nsave = { receipt = "text" }', "unknown field `save`, at `effect`"),
        ("[count]", '[count]\nsqlite = "a.db"', "exactly one of"),
        ("(\\w+)", "(\\w+", "not a regular expression"),
        ('owner = "ALICE"', 'owner = "UNSET_TOKEN"', "Set UNSET_TOKEN"),
        ('owner = "ALICE"', 'owner = "alice-s3cret"', "^Set the variable"),
        ('owner = "ALICE"', 'owner = "BOB"', "same token"),
        ("seconds = 1.5", "seconds = -1", "expiry.handle.seconds"),
    ],
)
def test_a_bad_workflow_is_explained_before_anything_starts(pair, old, new, said):
    with pytest.raises(CheckError, match=said):
        run_checks(start="exit 9 {port}", workflow=pair.workflow(old, new))


@pytest.mark.parametrize(
    ("urls", "options", "said"),
    [
        ([], {}, "Give either"),
        (["localhost:8000"], {}, "not a server's URL"),
        ([], {"start": "server"}, "must contain {port}"),
        (
            [],
            {"start": "echo no module s3cret-token; exit 3 # {port}", "token": "s3cret-token"},
            r"no module \[redacted]$",
        ),
        ([], {"start": "{port}", "only": ["orign"]}, "Did you mean origin?"),
        ([], {"start": "{port}", "baseline": WORKFLOW}, "line 1: there is no check"),
        ([], {"start": "{port}", "workflow": "missing.toml"}, "Cannot read missing.toml"),
    ],
)
def test_bad_options(urls, options, said):
    with pytest.raises(CheckError, match=said):
        run_checks(*urls, **options)


async def test_a_url_with_no_server_or_no_mcp(pair):
    await pair.start()
    with pytest.raises(CheckError, match="Is the server running"):
        await pair.check(urls=[f"http://127.0.0.1:{free_port()}/mcp"])
    with pytest.raises(CheckError, match="Check the path"):
        await pair.check(urls=[pair.urls[0] + "x"])
