"""One catalogue's indexes, built in the background when they are first wanted."""

import asyncio
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._protocol.messages import Json
from .._runtime.pacing import paced
from .._runtime.runtime import Runtime
from .text import Profile, profile
from .words import Words

if TYPE_CHECKING:
    from .meaning import Meanings, Model

# How many of the best matches by words add to the ranking by meaning.
_FUSED = 100


class Index:
    def __init__(self, tools: Sequence[Json], model: "Model | None", runtime: Runtime) -> None:
        self._runtime = runtime
        self._words = runtime.spawn(self._by_words(tools), daemon=True)
        self._meanings = runtime.spawn(self._by_meaning(model), daemon=True) if model and tools else None
        self._embedding_deadline = time.monotonic() + runtime.limits.wait

    async def best(self, query: str, limit: int) -> list[int]:
        """The rows that match best. Embedding a large catalogue takes minutes; until then, words alone decide."""
        _, words = await asyncio.shield(self._words)
        if self._meanings is not None:
            await asyncio.wait([self._meanings], timeout=self._embedding_deadline - time.monotonic())
            if self._meanings.done():
                meanings = self._meanings.result()
                return list(
                    await self._runtime.invoke(lambda: meanings.best(query, words.scores(query, _FUSED), limit))
                )
        return list(await self._runtime.invoke(words.scores, query, limit))

    async def _by_words(self, tools: Sequence[Json]) -> tuple[list[Profile], Words]:
        """Python's part is paced on the loop. SQLite's runs on a thread, where it lets go of the GIL."""
        profiles = [profile(tool) async for tool in paced(tools)]
        return profiles, await self._runtime.invoke(Words, profiles)

    async def _by_meaning(self, model: "Model") -> "Meanings":
        from .meaning import Meanings

        profiles, _ = await asyncio.shield(self._words)
        meanings: Meanings = await self._runtime.invoke(Meanings, model, profiles)
        while await self._runtime.invoke(meanings.learn):
            pass
        return meanings
