"""What a check is, and what it has to work with."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

import aiohttp

from .._protocol.messages import Json
from .deployment.otlp import Receiver
from .deployment.replicas import Launched, Replica
from .reports.results import CLIENT, Arrow, Kind
from .reports.scrubbing import Scrubber
from .workflow.schema import Workflow

Era = Literal["new", "old"]


class Finding(Exception):
    """Ends a check. `fix` replaces the check's usual advice."""

    def __init__(self, evidence: str, fix: str = "") -> None:
        super().__init__(evidence)
        self.fix = fix


class Failed(Finding):
    pass


class NotRun(Finding):
    """The check could not tell. That is never a pass."""


@dataclass
class Deployment:
    """What all the checks of a run share."""

    replicas: list[Replica]
    http: aiohttp.ClientSession
    scrub: Scrubber
    workflow: Workflow | None
    env: dict[str, str]
    headers: dict[str, str]
    owner: str | None
    stranger: str | None
    timeout: float
    wait: float
    launch: Callable[[str, dict[str, str]], Launched] | None
    receiver: Receiver | None
    name: str = ""
    locked: str = ""
    eras: set[Era] = field(default_factory=set)
    capabilities: Json = field(default_factory=dict)
    tools: list[Json] = field(default_factory=list)
    # How many the workflow's effect asked, when it ran on one replica.
    questions: int = 0


class Scene:
    """One check's run: what it sent and saw, in order."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.replicas = deployment.replicas
        self.others = self.replicas[1:] or self.replicas
        self.a, self.b = self.replicas[0], self.others[0]
        self.events: list[Arrow] = []
        self.evidence: list[str] = []
        self.warnings: list[Finding] = []
        self.cleanup = AsyncExitStack()
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._began, 3)

    @property
    def workflow(self) -> Workflow:
        if self.deployment.workflow is None:
            raise NotRun("No workflow was given, so no tool is called.", "Write one with --init, then use --workflow.")
        return self.deployment.workflow

    def saw(self, evidence: str) -> None:
        if evidence not in self.evidence:
            self.evidence.append(evidence)

    def warn(self, evidence: str, fix: str = "") -> None:
        self.warnings.append(Finding(evidence, fix))

    def draw(self, kind: Kind, source: str, target: str, label: str, detail: Any = None) -> None:
        scrub = self.deployment.scrub
        shown = "" if detail is None else scrub.json(detail)
        self.events.append(Arrow(self.seconds, kind, source, target, scrub.line(label, 160), shown))

    def note(self, label: str, lane: str = CLIENT) -> None:
        self.draw("note", lane, lane, label)

    async def until(self, condition: Callable[[], object]) -> bool:
        """Wait for something that should arrive by itself."""
        deadline = time.monotonic() + self.deployment.wait
        while not condition() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return bool(condition())


Run = Callable[[Scene], Awaitable[None]]


@dataclass(frozen=True)
class Check:
    """`across`: a pass means nothing with one URL. `needs`: checks whose failure would make this one's moot."""

    id: str
    group: str
    title: str
    fix: str
    run: Run
    era: Era | None
    across: bool
    needs: tuple[str, ...]


class Group(list[Check]):
    def __init__(self, title: str, needs: tuple[str, ...] = ()) -> None:
        self._title = title
        self._needs = needs

    def add(
        self, id: str, title: str, fix: str, *, era: Era | None = "new", across: bool = False, needs: str = ""
    ) -> Callable[[Run], None]:
        required = tuple(each for each in (*self._needs, *needs.split()) if each != id)
        return lambda run: self.append(Check(id, self._title, title, fix, run, era, across, required))
