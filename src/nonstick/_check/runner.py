"""Running the checks, one at a time: they all read the same count of effects."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from .._protocol.messages import REVISION
from .checks import access, leaks, lists, moves, protocol, refusals, repeats, traces
from .checks.conformance import run_suite
from .deployment.setup import Setup, deployed
from .reports import baseline
from .reports.results import CheckError, Report, Result, Status
from .scene import Check, Deployment, Failed, Finding, NotRun, Scene
from .workflow.schema import suggestion

_GROUPS = (protocol, access, lists, moves, refusals, repeats, leaks, traces)
_ONE_URL = "With one URL, nothing shows that two requests reached different replicas."
_ALL_URLS = "Give the URL of each replica, or use --start."

CHECKS = {check.id: check for group in _GROUPS for check in group.checks}


async def run(
    setting: Setup,
    only: Sequence[str],
    known_failures: Path | None,
    conformance: bool,
    progress: Callable[[Result], None],
) -> Report:
    started, began = datetime.now(UTC), time.monotonic()
    chosen = _with_needs(only) if only else CHECKS.keys()
    known = baseline.load(known_failures, CHECKS) if known_failures else set()
    results: dict[str, Result] = {}

    def record(result: Result) -> None:
        results[result.id] = replace(result, known=result.status == "failed" and result.id in known)
        progress(results[result.id])

    async with deployed(setting) as deployment:
        for check in CHECKS.values():
            if check.id in chosen:
                record(await _attempt(check, deployment, results))
        for result in await run_suite(deployment) if conformance else ():
            record(result)
    if known_failures:
        record(baseline.judge(known, results.values()))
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
    for id in ids:
        if id not in CHECKS:
            raise CheckError(f"There is no check {id!r}.{suggestion(id, CHECKS) or ' Use: ' + ', '.join(CHECKS)}")
    return set(ids).union(*(_with_needs(CHECKS[id].needs) for id in ids))


async def _attempt(check: Check, deployment: Deployment, earlier: dict[str, Result]) -> Result:
    scene = Scene(deployment)
    status: Status
    findings: list[Finding]
    try:
        _admit(check, scene, earlier)
        async with scene.cleanup:
            await check.run(scene)
        if check.across and len(deployment.replicas) == 1:
            raise NotRun(f"Nothing went wrong. {_ONE_URL}", _ALL_URLS)
        status, findings = "warned" if scene.warnings else "passed", scene.warnings
    except Failed as failure:
        status, findings = "failed", [failure]
    except (NotRun, CheckError) as reason:
        status, findings = "not run", [reason if isinstance(reason, NotRun) else NotRun(str(reason))]
    fix = (findings[0].fix or ("" if status == "not run" else check.fix)) if findings else ""
    evidence = tuple(deployment.scrub.line(str(each)) for each in (*findings[:20], *scene.evidence))
    fix, events = deployment.scrub.line(fix), tuple(scene.events)
    return Result(check.id, check.group, check.title, status, evidence, fix, seconds=scene.seconds, events=events)


def _admit(check: Check, scene: Scene, earlier: dict[str, Result]) -> None:
    deployment = scene.deployment
    if deployment.locked:
        if check.id != access.AUTH:
            raise NotRun(deployment.locked)
        return
    if moves.CONTROL in (check.id, *check.needs):
        _ = scene.workflow
    if moves.CONTROL in check.needs and earlier[moves.CONTROL].status != "passed":
        raise NotRun("The workflow does not run on one replica.")
    if check.era and check.era not in deployment.eras:
        raise NotRun(f"It needs {REVISION if check.era == 'new' else 'a 2025 revision'} on every replica.")
    for id in check.needs:
        if earlier[id].status == "failed":
            raise NotRun(f"It would prove nothing while {id} fails.")


def _obstacle(deployment: Deployment, results: dict[str, Result]) -> str:
    if deployment.locked:
        return deployment.locked
    control = results.get(moves.CONTROL)
    if deployment.workflow and control and control.status != "passed":
        return f"The workflow does not run on one replica. {control.evidence[0]}"
    return "" if any(each.status != "not run" for each in results.values()) else "None of the checks could run."


def _limits(deployment: Deployment, chosen: Collection[str]) -> list[str]:
    limits = {
        f"{_ONE_URL} A failure is real, but a pass proves nothing about affinity.": len(deployment.replicas) == 1,
        "Without a workflow, nothing is known about handles, questions, retries or tasks.": not deployment.workflow,
        f"This run covers {len(chosen)} of the {len(CHECKS)} checks.": len(chosen) < len(CHECKS),
    }
    return [limit for limit, applies in limits.items() if applies]
