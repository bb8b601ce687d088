"""What the author has asked to have checked, and the calls of their callbacks."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._client.arguments import Arguments, json_copy
from .._client.callbacks import OnQuestion, OnSample
from .._client.client import Client
from .._protocol.messages import Json
from .._server.server import Server

Counts = Mapping[str, int]
CountEffects = Callable[[], Counts | Awaitable[Counts]]
MakeArguments = Callable[[Client], Arguments | Awaitable[Arguments]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    server: Server
    tool: str
    arguments: Arguments | MakeArguments
    effects: CountEffects
    expect: Mapping[str, int | Container[int]]
    fails: bool
    allow_unknown: bool
    reset: Callable[[], object] | None
    on_question: OnQuestion | None
    on_sample: OnSample | None
    on_wait: Callable[[Json], object] | None
    auth: str | None
    headers: Mapping[str, str]
    tasks: bool
    context: contextvars.Context = field(default_factory=contextvars.copy_context)

    @property
    def has_once(self) -> bool:
        tool = self.server._registry.tools.entries.get(self.tool)
        return tool is None or tool.once

    def client(self) -> Client:
        return Client(
            self.server, auth=self.auth, headers=self.headers, on_question=self.on_question, on_sample=self.on_sample
        )

    async def prepare(self) -> Json:
        """Set up for one history, and give the call's arguments."""
        if self.reset is not None:
            await invoke(self.reset)
        if not callable(self.arguments):
            return json_copy(self.arguments)
        async with self.client() as client:
            return json_copy(await invoke(self.arguments, client))

    async def count(self) -> Counts:
        """In the test's own context, though it is often called from the middle of a handler."""
        counts = await asyncio.shield(asyncio.create_task(invoke(self.effects), context=self.context.copy()))
        if not isinstance(counts, Mapping) or not all(isinstance(each, int) for each in counts.values()):
            raise TypeError(f'effects gave {counts!r}. Return a count by name, such as {{"charge": len(charges)}}.')
        return dict(counts)


async def invoke(callback: Callable[..., Any], *arguments: object) -> Any:
    """A plain function gets no thread, since a connection to SQLite may be used only where it was made."""
    outcome = callback(*arguments)
    if inspect.isawaitable(outcome):
        return await outcome
    return outcome
