"""The results of a run. Secrets have already been removed from every text in them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

Status = Literal["passed", "failed", "warned", "not run"]
Kind = Literal["request", "reply", "refusal", "notice", "break", "note"]

STATUSES: tuple[Status, ...] = ("passed", "failed", "warned", "not run")
CLIENT = "client"


class CheckError(Exception):
    """The checks could not start. The message names the cause: a bad file or setting, or an unreachable server."""


@dataclass(frozen=True, slots=True)
class DiagramEvent:
    """One event in a check's sequence diagram: a message from `source` to `target`, or a note if they are equal."""

    seconds: float
    kind: Kind
    source: str
    target: str
    label: str
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Result:
    """The outcome of one check.

    Attributes:
        id: The check's id, such as `cut-retry`, as `--only` and a baseline file name it.
        group: The heading under which reports show the check.
        title: What the check shows when it passes, as a sentence.
        status: `passed`, `failed`, `warned`, or `not run` if the check could not tell.
        evidence: What the check observed, one sentence each. The first is the main finding.
        fix: Advice on what to change. Empty if there is none.
        known: True for a failure that the baseline lists. It does not fail the run.
        seconds: How long the check took.
        events: The messages and notes of the check's sequence diagram, in order. Each has `seconds`, `kind`,
            `source`, `target`, `label` and `detail`.
    """

    id: str
    group: str
    title: str
    status: Status
    evidence: tuple[str, ...]
    fix: str = ""
    known: bool = False
    seconds: float = 0
    events: tuple[DiagramEvent, ...] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class Report:
    """The outcome of a whole run. `report["cut-retry"]` gives one check's `Result`.

    Attributes:
        server: The server's name and version, as it reports them. Empty if it reports neither.
        replicas: The URL of each replica, without its query, by the replica's letter: `A`, `B` and so on.
        results: The result of each check, in the order in which they ran.
        limits: What this run cannot prove, for instance because it had one URL or no workflow.
        obstacle: Why the run could not do what was asked, such as a refused token. Empty if it could.
        started: When the run began, in UTC, as ISO 8601 text.
        seconds: How long the run took.
    """

    server: str
    replicas: dict[str, str]
    results: tuple[Result, ...]
    limits: tuple[str, ...]
    obstacle: str
    started: str
    seconds: float

    def __getitem__(self, id: str) -> Result:
        """The result of the check with this `id`. Raises KeyError if the check was not part of the run."""
        return {result.id: result for result in self.results}[id]

    @property
    def failures(self) -> list[Result]:
        """The results that failed, except for those that the baseline lists."""
        return [result for result in self.results if result.status == "failed" and not result.known]

    @property
    def counts(self) -> dict[str, int]:
        """The number of results with each status. Known failures count as `failed`."""
        counted = Counter(result.status for result in self.results)
        return {status: counted[status] for status in STATUSES}

    @property
    def exit_code(self) -> int:
        """The command's exit status: 1 if there are `failures`, else 2 if there is an `obstacle`, else 0."""
        if self.failures:
            return 1
        return 2 if self.obstacle else 0

    @property
    def verdict(self) -> str:
        """The conclusion in a sentence or two, as the command prints it last."""
        if self.failures:
            return f"Not ready: {plural(len(self.failures), 'check')} failed. {self.obstacle}".strip()
        if self.obstacle:
            return f"Could not run. {self.obstacle}"
        if known := self.counts["failed"]:
            return f"No new failure, and {plural(known, 'known failure')}."
        if unproven := self.counts["not run"]:
            return f"Nothing failed, but {plural(unproven, 'check')} did not run."
        return "Nothing failed in the checks that ran." if self.limits else "This deployment survives without affinity."

    def assert_ok(self) -> None:
        """Raise AssertionError, with the evidence and the fixes, unless the exit code is 0."""
        __tracebackhide__ = True
        if self.exit_code:
            found = [f"{each.id}: {' '.join(each.evidence)}\n  Fix: {each.fix}" for each in self.failures]
            raise AssertionError("\n".join([self.verdict, *found]))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
