"""`nonstick check`, for a test suite."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ._check import runner
from ._check.deployment.setup import Setup
from ._check.reports.formats import as_json, as_junit
from ._check.reports.page import as_html
from ._check.reports.results import CheckError, Report, Result

__all__ = ["CHECKS", "CheckError", "Report", "Result", "as_html", "as_json", "as_junit", "run_checks"]

CHECKS = tuple(runner.CHECKS)


def run_checks(
    *urls: str,
    start: str | None = None,
    path: str = Setup.path,
    workflow: str | os.PathLike[str] | None = None,
    token: str | None = None,
    headers: Mapping[str, str] | None = None,
    only: Sequence[str] = (),
    baseline: str | os.PathLike[str] | None = None,
    conformance: bool = False,
    otlp_port: int | None = None,
    timeout: float = Setup.timeout,
    wait: float = Setup.wait,
    progress: Callable[[Result], None] = lambda result: None,
) -> Report:
    """Check that a server's replicas can stand in for each other, as `nonstick check` does.

    It blocks: from async code, use `asyncio.to_thread`.

    Args:
        *urls: The endpoint of each running replica.
        start: In place of URLs, a shell command with which to launch two replicas. It must contain `{port}`.
        path: The endpoint of a launched replica.
        workflow: The file of calls that test state and retries. Without it, no tool is called.
        token: A bearer token for the server.
        headers: HTTP headers to send with every request.
        only: Run only the checks with these ids, out of `CHECKS`, and those that they need.
        baseline: A file with the ids of known failures, one on each line.
        conformance: Also run the official suite, which needs Node.js and calls tools.
        otlp_port: Receive the replicas' spans on this port of 127.0.0.1.
        timeout: Seconds to wait for a reply.
        wait: Seconds to wait for a notification or a span.
        progress: Gets each `Result` as soon as it is known.

    Returns:
        The report. A failed check raises nothing: call `assert_ok` for that.

    Raises:
        CheckError: The checks cannot start.
    """
    setup = Setup(
        urls, start, token, headers or {}, Path(workflow) if workflow else None, otlp_port, path, timeout, wait
    )
    return asyncio.run(runner.run(setup, only, Path(baseline) if baseline else None, conformance, progress))
