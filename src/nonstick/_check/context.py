"""What a check works with: the deployment under test, its own context, and the exceptions that end it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

import aiohttp

from .._protocol.messages import Json
from .deployment.otlp import SpanReceiver
from .deployment.replicas import LaunchedReplica, Replica
from .reports.results import CLIENT, DiagramEvent, Kind
from .reports.scrubbing import Scrubber
from .workflow.schema import Workflow

Era = Literal["new", "old"]


class Finding(Exception):
    """Something that a check found: raised to end it, or kept as a warning. `fix` replaces its usual advice."""

    def __init__(self, evidence: str, fix: str = "") -> None:
        super().__init__(evidence)
        self.fix = fix


class Failed(Finding):
    """The server did something wrong."""


class NotRun(Finding):
    """The check could not tell whether the server is right. This never counts as a pass."""


@dataclass
class Deployment:
    """The replicas under test and the user's settings, which all the checks of a run share."""

    replicas: list[Replica]
    http: aiohttp.ClientSession
    scrub: Scrubber
    workflow: Workflow | None
    env: dict[str, str]
    headers: dict[str, str]
    owner: str | None  # the token of the user who runs the workflow
    stranger: str | None  # the token of a second user
    timeout: float  # seconds to wait for a reply
    wait: float  # seconds to wait for a notification or a span
    launch: Callable[[str, dict[str, str]], LaunchedReplica] | None  # makes a replica from a name and extra variables
    receiver: SpanReceiver | None
    # Filled in by `discover_deployment`, before any check runs.
    name: str = ""
    auth_failure: str = ""  # how the server refused our credentials, if it did
    eras: set[Era] = field(default_factory=set)  # those that every replica speaks
    capabilities: Json = field(default_factory=dict)
    tools: list[Json] = field(default_factory=list)
    # How many questions the workflow's effect asked when it ran on one replica. Set by the `workflow` check.
    questions: int = 0


class CheckContext:
    """What one check is given: the replicas, and the place for its evidence, warnings and sequence diagram.

    `a` is the first replica, `b` the second, and `others` all but the first. With one URL, all are that one replica.
    Whatever is pushed on `cleanup` is closed when the check ends.
    """

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.replicas = deployment.replicas
        self.others = self.replicas[1:] or self.replicas
        self.a = self.replicas[0]
        self.b = self.others[0]
        self.events: list[DiagramEvent] = []
        self.evidence: list[str] = []
        self.warnings: list[Finding] = []
        self.cleanup = AsyncExitStack()
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        """The time since the check began."""
        return round(time.monotonic() - self._began, 3)

    @property
    def workflow(self) -> Workflow:
        if self.deployment.workflow is None:
            raise NotRun("No workflow was given, so no tool is called.", "Write one with --init, then use --workflow.")
        return self.deployment.workflow

    def add_evidence(self, evidence: str) -> None:
        if evidence not in self.evidence:
            self.evidence.append(evidence)

    def warn(self, evidence: str, fix: str = "") -> None:
        self.warnings.append(Finding(evidence, fix))

    def add_event(self, kind: Kind, source: str, target: str, label: str, detail: Any = None) -> None:
        """Add an event to the check's sequence diagram, without its secrets."""
        scrub = self.deployment.scrub
        shown = "" if detail is None else scrub.json(detail)
        self.events.append(DiagramEvent(self.seconds, kind, source, target, scrub.line(label, 160), shown))

    def note(self, label: str, lane: str = CLIENT) -> None:
        """Add a remark to the sequence diagram, on the client's lane or a replica's."""
        self.add_event("note", lane, lane, label)

    async def wait_until(self, condition: Callable[[], object]) -> bool:
        """Poll `condition` for up to `--wait` seconds. Returns whether it came true."""
        deadline = time.monotonic() + self.deployment.wait
        while not condition() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return bool(condition())
