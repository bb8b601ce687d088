"""The tools that one caller is shown. They are listed again on every call, so no view outlives a permission."""

import asyncio
import difflib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from .._outbound.link import member
from .._outbound.listing import pages
from .._protocol.errors import quoted
from .._protocol.messages import Handler, Json, Request
from .._protocol.request_extensions import LockedTools
from .._protocol.tags import selects, tags_of
from .._runtime.runtime import Runtime
from .index import Index

if TYPE_CHECKING:
    from .meaning import Model

_VIEWS = 32


def read_only(tool: Json) -> bool:
    return member(tool, "annotations").get("readOnlyHint") is True


def suggestion(name: str, names: Sequence[str]) -> str:
    # Comparing with thousands of names is slow, and a slip seldom changes both ends of one.
    alike = [each for each in names if each[:3] == name[:3] or each[-3:] == name[-3:]][:500]
    close = difflib.get_close_matches(name[:128], alike, 1, 0.75)
    return f"Did you mean {quoted(close[0])}?" if close else "Use search_tools to find one."


class View:
    """The tools that one caller is shown, and their search index."""

    def __init__(
        self,
        listed: list[list[Json]],
        locked: set[str],
        pinned: Sequence[str],
        apps: bool,
        model: "Model | None",
        runtime: Runtime,
    ) -> None:
        self.listed = listed  # page by page
        self.locked = locked  # the caller lacks a scope for these
        self._pinned = pinned
        self._apps = apps
        self._model = model
        self._runtime = runtime

    @cached_property
    def tools(self) -> dict[str, Json]:
        """The tools that a model may call, by name. That leaves out those that are only for an app's view."""
        return {tool["name"]: tool for tool in chain(*self.listed) if _for_model(tool)}

    @cached_property
    def offered(self) -> dict[str, Json]:
        """The tools that search may find. Calling a locked one by name gives the challenge that asks for its scope."""
        return {name: tool for name, tool in self.tools.items() if name not in self.locked}

    @cached_property
    def kept(self) -> list[Json]:
        """The tools that stay listed: pinned ones, and those of apps, which a host can use only if they are listed."""
        return [
            tool
            for tool in chain(*self.listed)
            if (self._apps and _in_app(tool)) or selects(self._pinned, tool["name"], tags_of(tool))
        ]

    @cached_property
    def _rows(self) -> list[Json]:
        return list(self.offered.values())

    @cached_property
    def index(self) -> Index:
        return Index(self._rows, self._model, self._runtime)

    async def search(self, query: str, limit: int) -> list[Json]:
        names = dict.fromkeys(query.replace(",", " ").split())
        query_is_tool_names = all(name in self.offered for name in names)
        exact = [self.offered[name] for name in names] if query_is_tool_names else []
        ranked = [self._rows[row] for row in await self.index.best(query, limit)]
        return [*exact, *(tool for tool in ranked if tool not in exact)][:limit]


class Views:
    """Callers who are shown the same tools share one view, and with it one index."""

    def __init__(self, pinned: Sequence[str], apps: bool, model: "Model | None", runtime: Runtime) -> None:
        self._settings = pinned, apps, model, runtime
        self._recent: list[View] = []

    async def of(self, request: Request, call_next: Handler) -> tuple[View, Json]:
        """The caller's view, and the cache hints that hold for it."""
        locked = LockedTools()
        extensions = request.extensions.inherited(locked)

        async def fetch(params: Json) -> Json:
            if params:  # a cached page comes without any wait, after `visible` has been asked about every tool
                await asyncio.sleep(0)
            return await call_next(replace(request, method="tools/list", params=params, extensions=extensions))

        found = [page async for page in pages("The server", fetch, own=True)]
        listed = [page["tools"] for page in found]
        # Equal lists nearly always hold the very same objects, which makes comparing them quick.
        same = (each for each in self._recent if each.locked == locked and each.listed == listed)
        view = next(same, None) or View(listed, locked, *self._settings)
        self._recent = [view, *(each for each in self._recent if each is not view)][:_VIEWS]
        public = all(page.get("cacheScope") == "public" for page in found)
        ttl = min(page.get("ttlMs", 0) for page in found)
        return view, {"ttlMs": ttl, "cacheScope": "public" if public else "private"}


def _in_app(tool: Json) -> bool:
    return not member(tool, "_meta").keys().isdisjoint(("ui", "ui/resourceUri"))


def _for_model(tool: Json) -> bool:
    visibility = member(member(tool, "_meta"), "ui").get("visibility")
    return not isinstance(visibility, list) or "model" in visibility
