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
    """Check the replicas at `urls`, or two launched by the shell command `start`, which must contain `{port}`.

    The options are those of the command. It blocks: from async code, use `asyncio.to_thread`.
    Raises CheckError if the checks cannot start.
    """
    setup = Setup(
        urls, start, token, headers or {}, Path(workflow) if workflow else None, otlp_port, path, timeout, wait
    )
    return asyncio.run(runner.run(setup, only, Path(baseline) if baseline else None, conformance, progress))
