"""The official conformance suite, run through round-robin over the replicas."""

import asyncio
import json
import re
import secrets
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from ..._outbound.link import member, parse
from ..._protocol.headers import NAMED_BY
from ..._protocol.messages import REVISION, Json
from ..._protocol.methods import LIST_KINDS
from ..clients.eras import owner_client
from ..clients.inventory import items, list_methods, pages
from ..context import CheckContext, Deployment, NotRun
from ..deployment.commands import command_line, end_command, start_command
from ..deployment.proxy import round_robin
from ..reports.baseline import SUITE
from ..reports.results import Result, Status, plural

_PACKAGE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"
_GROUP = "Official conformance suite"
_FOLDER = re.compile(r"server-(.+)-(\d{4}-\d\d-\d\dT[\d-]+Z)")
_CHECKS = "checks.json"
_FIXTURE = re.compile(r"test_|test://(?!nonexistent)|(greet|slow_compute|\w+_job|confirm_delete|multi_input)$")
_UNTESTABLE = ("Not testable", "not found. Available tools")
_TIMEOUT = 900


async def run_suite(deployment: Deployment) -> list[Result]:
    if deployment.auth_failure or not (npx := shutil.which("npx")):
        return [
            _not_run(deployment.auth_failure or "Node.js is not installed.", "The suite needs Node.js 22 or newer.")
        ]
    try:
        present = await _listed_names(deployment)
    except NotRun as reason:
        return [_not_run(str(reason), reason.fix)]
    missed: defaultdict[Path, set[str]] = defaultdict(set)  # the fixtures asked for in vain, by scenario folder

    def note_missing_fixture(body: bytes) -> None:
        message = parse(body) or {}
        params = message.get("params", {})
        name = params.get(NAMED_BY.get(message.get("method", ""), "")) or member(params, "ref").get("name")
        if isinstance(name, str) and _FIXTURE.match(name) and name not in present:
            # The suite makes a scenario's folder before its first request, and writes its checks after the last.
            for each in Path(folder).iterdir():
                if not (each / _CHECKS).exists():
                    missed[each].add(name)

    path = f"/{secrets.token_hex(16)}/mcp"
    with tempfile.TemporaryDirectory() as folder:
        async with round_robin(deployment, path, note_missing_fixture) as base:
            output = await _run(
                npx, "--yes", _PACKAGE, "server", "--url", base + path, "--requirements", REVISION, "-o", folder
            )
        runs = sorted(
            (found[2], found[1], each) for each in Path(folder).iterdir() if (found := _FOLDER.fullmatch(each.name))
        )
        results = [_scenario_result(deployment, name, each / _CHECKS, missed[each]) for _, name, each in runs]
    return results or [_not_run(deployment.scrub.line(f"The suite did not start: {output[-400:]}"), "Use Node.js 22.")]


async def _listed_names(deployment: Deployment) -> set[str]:
    """The names and URIs of everything that the server lists."""
    ctx = CheckContext(deployment)
    async with ctx.cleanup:
        listed = [
            each
            for method in list_methods(ctx)
            for each in items(method, await pages(owner_client(ctx), method, [ctx.a]))
        ]
    names = {str(each.get("uri") or each.get("name")) for each in listed}
    return names | {str(each["uriTemplate"]).replace("{id}", "123") for each in listed if "uriTemplate" in each}


async def _run(*arguments: str) -> str:
    # By way of the shell, since on Windows npx is a batch file, whose path and arguments may both need quotes.
    process = start_command(command_line(arguments), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    try:
        _, errors = await asyncio.to_thread(process.communicate, timeout=_TIMEOUT)
        return errors.decode(errors="replace")
    except subprocess.TimeoutExpired:
        return f"it took over {_TIMEOUT} s."
    finally:
        end_command(process, force=True)
        process.wait()


def _scenario_result(deployment: Deployment, scenario: str, file: Path, missing: set[str]) -> Result:
    """One result for all the checks of a scenario. `missing` has the fixtures that it asked for in vain."""
    if not file.exists():
        return Result(
            SUITE + scenario, _GROUP, scenario, "not run", ("The suite skipped it, or did not finish it.",), ""
        )
    status, evidence = _verdict(json.loads(file.read_bytes()), deployment.capabilities, missing)
    fix = "" if status in ("passed", "not run") else f"See: npx {_PACKAGE} server --url URL --scenario {scenario}"
    return Result(SUITE + scenario, _GROUP, scenario, status, tuple(map(deployment.scrub.line, evidence)), fix)


def _verdict(checks: list[Json], capabilities: Json, missing: set[str]) -> tuple[Status, list[str]]:
    """The suite is written for a server with its own fixtures and every capability. Lacking those is no fault."""
    passed = sum(each["status"] == "SUCCESS" for each in checks)
    problems = _problems(checks)
    # These fixtures only change a list, for the checks that wait to hear of it.
    triggers = {fixture for fixture in missing if fixture.startswith("test_trigger_")}
    inapplicable = _inapplicable(problems, capabilities, lacks_triggers=bool(triggers))
    # A scenario that noticed each fixture's absence is believed about the rest. Otherwise any failure may be due to it.
    for fixture in missing - triggers:
        if not any(fixture in text for text in inapplicable):
            return "not run", [f"It needs the suite's own fixtures: {', '.join(sorted(missing))}."]
    if real := [text for text in problems if text not in inapplicable]:
        failed = any(problems[text] == "FAILURE" for text in real)
        return ("failed" if failed else "warned"), real
    if inapplicable or not passed:
        return "not run", [f"{plural(passed, 'check')} passed, and the rest do not apply.", *inapplicable]
    return "passed", [f"{plural(passed, 'check')} passed."]


def _problems(checks: list[Json]) -> dict[str, str]:
    """The status of each failure and warning, by its text."""
    return {
        f"{each['id']}: {each.get('errorMessage') or each['description']}": each["status"]
        for each in checks
        if each["status"] in ("FAILURE", "WARNING")
    }


def _inapplicable(problems: dict[str, str], capabilities: Json, lacks_triggers: bool) -> list[str]:
    """The problems that only say that the server lacks a fixture or a capability."""
    signs = [*_UNTESTABLE, *(f"{kind}-list" for kind in LIST_KINDS if kind not in capabilities)]
    if lacks_triggers:
        signs.append("list-changed-on-subscription")
    return [text for text in problems if any(sign in text for sign in signs)]


def _not_run(why: str, fix: str) -> Result:
    return Result(SUITE + "suite", _GROUP, "The official suite", "not run", (why,), fix)
