"""Known failures. A failure that is not listed fails the run, and so does an entry that no longer fails."""

import re
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from ..workflow.schema import read_text, suggestion
from .results import CheckError, Result

SUITE = "conformance/"


def load(path: Path, ids: Collection[str]) -> set[str]:
    """The check ids in a baseline file. Each must be one of `ids`, or a scenario of the official suite."""
    known = set()
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if id := line.partition("#")[0].strip():
            if id not in ids and not re.fullmatch(SUITE + r"\S+", id):
                fix = suggestion(id, ids) or " Write one check's id on each line."
                raise CheckError(f"{path}, line {number}: there is no check {id[:60]!r}.{fix}")
            known.add(id)
    return known


def check_stale_entries(known: set[str], results: Iterable[Result]) -> Result:
    """Fail if a listed check no longer fails. One that did not run is not stale, since nothing shows a fix."""
    stale = [each.id for each in results if each.id in known and each.status in ("passed", "warned")]
    result = partial(Result, "baseline", "Baseline", "The baseline lists only checks that still fail")
    if stale:
        return result("failed", (f"No longer failing: {', '.join(stale)}.",), "Remove them from the baseline.")
    return result("passed", ("No entry is stale.",))
