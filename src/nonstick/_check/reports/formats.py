"""A report for programs: JSON and JUnit XML."""

import json
from dataclasses import asdict
from xml.etree import ElementTree

from .results import Report


def as_json(report: Report) -> str:
    """Render a report as JSON.

    Args:
        report: What `run_checks` returned.

    Returns:
        The text of one object, with the report's fields and its `verdict`, `exit_code` and `counts`.
    """
    summary = {"verdict": report.verdict, "exit_code": report.exit_code, "counts": report.counts}
    return json.dumps(summary | asdict(report), indent=2) + "\n"


def as_junit(report: Report) -> str:
    """Render a report as JUnit XML, for a CI system.

    JUnit has no warnings, so a warning passes with its text as output. A known failure and a check that did not run
    are skipped. A run that met an obstacle gets one more test case, with an error.

    Args:
        report: What `run_checks` returned.

    Returns:
        The text of one test suite, with a test case for each check.
    """
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="nonstick check", timestamp=report.started)
    for result in report.results:
        case = ElementTree.SubElement(
            suite, "testcase", classname=result.group, name=result.id, time=str(result.seconds)
        )
        text = "\n".join([f"{result.status}: {result.title}", *result.evidence, result.fix and f"Fix: {result.fix}"])
        if result.known or result.status == "not run":
            prefix = "Known failure. " if result.known else ""
            ElementTree.SubElement(case, "skipped", message=prefix + result.evidence[0])
        elif result.status == "failed":
            ElementTree.SubElement(case, "failure", message=result.evidence[0]).text = text
        ElementTree.SubElement(case, "system-out").text = text
    if report.obstacle:
        case = ElementTree.SubElement(suite, "testcase", classname="Run", name="could-run")
        ElementTree.SubElement(case, "error", message=report.obstacle)
    for name, path in {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(name, str(len(suite.findall(f"testcase/{path}"))))
    suite.set("time", str(report.seconds))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
