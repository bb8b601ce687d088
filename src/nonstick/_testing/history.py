"""One history: a call, from an empty store to its end, with at most one fault."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from unittest import mock

from .._client.results import ToolResult
from .._inbound.lifecycle import Lifecycle
from .._outbound.memory import token_in, wire_headers
from .._protocol.messages import Json
from .deployment import CleanupHadEffects, TwoReplicas
from .dialogue import Dialogue, NoEnd
from .faults import Injection, Point
from .isolation import PATIENCE, Isolation
from .replica import MortalReplica
from .story import Story
from .trial import Trial


@dataclass(slots=True)
class ExploredHistory:
    injection: Injection | None
    story: Story = field(default_factory=Story)
    points: list[Point] = field(default_factory=list)
    injected: bool = False
    told: ToolResult | None = None  # None if the call did not end
    unended: str = ""  # why not
    left: list[Json] = field(default_factory=list)  # the operations that need an operator

    def __str__(self) -> str:
        return str(self.injection or "nothing goes wrong")


async def run_history(trial: Trial, injection: Injection | None) -> ExploredHistory:
    """A killed process frees its locks, and runs no `finally`. A task can do only one of those, so both are tried."""
    try:
        return await _run(trial, injection, freeze=False)
    except CleanupHadEffects:
        return await _run(trial, injection, freeze=True)


async def _run(trial: Trial, injection: Injection | None, *, freeze: bool) -> ExploredHistory:
    history, server = ExploredHistory(injection), trial.server
    start = server._lifecycle._start
    async with AsyncExitStack() as stack:
        isolation = stack.enter_context(Isolation())
        stack.enter_context(history.story.taking_the_log())
        # B is the server as the test's callbacks see it, even if the test has it running on another store.
        stack.enter_context(mock.patch.object(server, "_lifecycle", Lifecycle(start)))
        _, caller = await stack.enter_async_context(
            server._connect(trial.auth or token_in(wire_headers(trial.headers)))
        )
        b = MortalReplica("B", await stack.enter_async_context(server._serving()))
        a = MortalReplica("A", await stack.enter_async_context(Lifecycle(start).use()))
        await b.store.runtime.sealer()  # its key is made only once in a store's life, so that write is no point
        arguments = await trial.prepare()
        await isolation.settle()
        history.story.begin(await trial.count())

        replicas = TwoReplicas(trial, isolation, history.story, (a, b), injection, freeze=freeze)
        stack.push_async_callback(replicas.stop)
        try:
            async with asyncio.timeout(PATIENCE) as timeout:
                history.told = await Dialogue(trial, replicas, history.story, caller, arguments).run()
        except NoEnd as error:
            history.unended = str(error)
        except TimeoutError:
            if not timeout.expired():
                raise
            history.unended = f"It was still running after {PATIENCE} real seconds. Look for what it is blocked on."
        history.points, history.injected = replicas.points, replicas.injected
        for status in ("in_doubt", "stalled"):
            history.left += await server.operations.list(status=status, tool=trial.tool)
        history.story.close()
    return history
