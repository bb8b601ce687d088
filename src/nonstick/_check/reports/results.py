"""What a run found. Every text in here has already been scrubbed."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

Status = Literal["passed", "failed", "warned", "not run"]
Kind = Literal["request", "reply", "refusal", "notice", "break", "note"]

STATUSES: tuple[Status, ...] = ("passed", "failed", "warned", "not run")
CLIENT = "client"


class CheckError(Exception):
    """The checks could not start: a bad file or setting, or a server that is not there."""


@dataclass(frozen=True, slots=True)
class Arrow:
    """An arrow from `source` to `target`, or a note on one lane when they are the same."""

    seconds: float
    kind: Kind
    source: str
    target: str
    label: str
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Result:
    """One check. The first line of `evidence` is the finding; `known` marks a failure that the baseline lists."""

    id: str
    group: str
    title: str
    status: Status
    evidence: tuple[str, ...]
    fix: str = ""
    known: bool = False
    seconds: float = 0
    events: tuple[Arrow, ...] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class Report:
    """A whole run. `obstacle` says why it could not do what was asked, and `limits` what it cannot prove."""

    server: str
    replicas: dict[str, str]
    results: tuple[Result, ...]
    limits: tuple[str, ...]
    obstacle: str
    started: str
    seconds: float

    def __getitem__(self, id: str) -> Result:
        return {result.id: result for result in self.results}[id]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status == "failed" and not result.known]

    @property
    def counts(self) -> dict[str, int]:
        counted = Counter(result.status for result in self.results)
        return {status: counted[status] for status in STATUSES}

    @property
    def exit_code(self) -> int:
        return 1 if self.failures else 2 if self.obstacle else 0

    @property
    def verdict(self) -> str:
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
