"""Runs the checks and collects their results. They run one at a time, since they share one count of side effects.

checks/__init__.py shows how to add a check. Only a new group of checks needs a change here, in `_GROUPS`.
"""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from .._protocol.messages import REVISION
from .checks import access, leaks, lists, portability, protocol, refusals, retries, traces
from .checks.conformance import run_suite
from .checks.group import Check
from .context import CheckContext, Deployment, Failed, Finding, NotRun
from .deployment.setup import Setup, open_deployment
from .reports import baseline
from .reports.results import CheckError, Report, Result, Status
from .workflow.schema import suggestion

# The modules that define checks, in the order in which they run. A check may need only those before it.
_GROUPS = (protocol, access, lists, portability, refusals, retries, leaks, traces)
_MAX_FINDINGS = 20
_ONE_URL = "With one URL, nothing shows that two requests reached different replicas."
_ALL_URLS = "Give the URL of each replica, or use --start."

CHECKS = {check.id: check for group in _GROUPS for check in group.checks}


async def run(
    setup: Setup,
    only: Sequence[str],
    baseline_path: Path | None,
    conformance: bool,
    progress: Callable[[Result], None],
) -> Report:
    """Run every check, or those in `only` and what they need. `progress` gets each result as soon as it is known."""
    started = datetime.now(UTC)
    began = time.monotonic()
    chosen = _with_needs(only) if only else CHECKS.keys()
    known = baseline.load(baseline_path, CHECKS) if baseline_path else set()
    results: dict[str, Result] = {}

    def record(result: Result) -> None:
        results[result.id] = replace(result, known=result.status == "failed" and result.id in known)
        progress(results[result.id])

    async with open_deployment(setup) as deployment:
        for check in CHECKS.values():
            if check.id in chosen:
                record(await _run_check(check, deployment, results))
        if conformance:
            for result in await run_suite(deployment):
                record(result)
    if baseline_path:
        record(baseline.check_stale_entries(known, results.values()))
    return Report(
        server=deployment.scrub.line(deployment.name, 80),
        replicas={replica.name: deployment.scrub.line(replica.address) for replica in deployment.replicas},
        results=tuple(results.values()),
        limits=tuple(_limits(deployment, chosen)),
        obstacle=deployment.scrub.line(_obstacle(deployment, results)),
        started=started.isoformat(timespec="seconds"),
        seconds=round(time.monotonic() - began, 1),
    )


def _with_needs(ids: Sequence[str]) -> set[str]:
    """These ids, and those of every check that they need, directly or not."""
    for id in ids:
        if id not in CHECKS:
            raise CheckError(f"There is no check {id!r}.{suggestion(id, CHECKS) or ' Use: ' + ', '.join(CHECKS)}")
    return set(ids).union(*(_with_needs(CHECKS[id].needs) for id in ids))


async def _run_check(check: Check, deployment: Deployment, earlier: dict[str, Result]) -> Result:
    """Run one check, and turn the way in which it ended into a result."""
    ctx = CheckContext(deployment)
    try:
        _require_preconditions(check, ctx, earlier)
        async with ctx.cleanup:
            await check.run(ctx)
    except Failed as failure:
        return _result(check, ctx, "failed", [failure])
    except NotRun as reason:
        return _result(check, ctx, "not run", [reason])
    except CheckError as error:
        return _result(check, ctx, "not run", [NotRun(str(error))])
    if check.cross_replica and len(deployment.replicas) == 1:
        return _result(check, ctx, "not run", [NotRun(f"Nothing went wrong. {_ONE_URL}", _ALL_URLS)])
    return _result(check, ctx, "warned" if ctx.warnings else "passed", ctx.warnings)


def _result(check: Check, ctx: CheckContext, status: Status, findings: list[Finding]) -> Result:
    scrub = ctx.deployment.scrub
    fix = findings[0].fix if findings else ""
    if not fix and status in ("failed", "warned"):
        fix = check.fix
    evidence = tuple(scrub.line(str(each)) for each in (*findings[:_MAX_FINDINGS], *ctx.evidence))
    events = tuple(ctx.events)
    return Result(
        check.id, check.group, check.title, status, evidence, scrub.line(fix), seconds=ctx.seconds, events=events
    )


def _require_preconditions(check: Check, ctx: CheckContext, earlier: dict[str, Result]) -> None:
    """Raise NotRun if the check cannot prove anything about this deployment."""
    deployment = ctx.deployment
    if deployment.auth_failure:
        if check.id != access.AUTH_CHECK:
            raise NotRun(deployment.auth_failure)
        return
    if portability.WORKFLOW_CHECK in (check.id, *check.needs):
        _ = ctx.workflow  # raises NotRun if the user gave none
    if portability.WORKFLOW_CHECK in check.needs and earlier[portability.WORKFLOW_CHECK].status != "passed":
        raise NotRun("The workflow does not run on one replica.")
    if check.era and check.era not in deployment.eras:
        raise NotRun(f"It needs {REVISION if check.era == 'new' else 'a 2025 revision'} on every replica.")
    for id in check.needs:
        if earlier[id].status == "failed":
            raise NotRun(f"It would prove nothing while {id} fails.")


def _obstacle(deployment: Deployment, results: dict[str, Result]) -> str:
    """Why the run could not do what was asked, or "" if it could."""
    if deployment.auth_failure:
        return deployment.auth_failure
    control = results.get(portability.WORKFLOW_CHECK)
    if deployment.workflow and control and control.status != "passed":
        return f"The workflow does not run on one replica. {control.evidence[0]}"
    if all(each.status == "not run" for each in results.values()):
        return "None of the checks could run."
    return ""


def _limits(deployment: Deployment, chosen: Collection[str]) -> list[str]:
    """What this run cannot prove, whatever its results."""
    limits = []
    if len(deployment.replicas) == 1:
        limits.append(f"{_ONE_URL} A failure is real, but a pass proves nothing about affinity.")
    if not deployment.workflow:
        limits.append("Without a workflow, nothing is known about handles, questions, retries or tasks.")
    if len(chosen) < len(CHECKS):
        limits.append(f"This run covers {len(chosen)} of the {len(CHECKS)} checks.")
    return limits
