"""A worker's view of the operations that are due.

While they fit in a page, that page is all that it reads. A backlog would hide what is behind it, so then the worker
also reads the first few of each caller, leaving out those that it cannot run. That passes over the whole backlog, so it
is done only now and then, and its rows are used until the next time.
"""

import time
from collections.abc import Container

from .._runtime.runtime import Runtime
from .._store.rows import OperationRow, Selection
from .machine import Status

_PAGE = 64
_BACKLOG_PAGES = 4
# The pause after a read of the backlog, as a multiple of the time that it took, and at most in seconds.
_BACKLOG_PAUSE = 10
_LONGEST_PAUSE = 2
_SET_ASIDE = 2
# How long the work of a tool that this replica lacks is left to the others, as during a rolling deploy.
_LEFT_TO_OTHERS = 300


class DueOperations:
    def __init__(self, runtime: Runtime, tools: Container[str]) -> None:
        self._runtime = runtime
        self._tools = tools
        self._page = max(runtime.limits.running_tasks, _PAGE)
        self._backlog: dict[str, OperationRow] = {}
        self._backlog_due = 0.0
        self._lacking: set[str] = set()  # tools that the backlog has shown
        self._orphaned: set[str] = set()  # tools that no replica seems to have
        self._set_aside: dict[str, float] = {}  # until when, by id
        self._seen_running: dict[str, float] = {}  # when another replica last was, by a tool that this one lacks

    async def read(self) -> list[OperationRow]:
        """Each caller's are in the order in which they became due. A row may be out of date."""
        runtime, now = self._runtime, time.monotonic()
        self._set_aside = {id: until for id, until in self._set_aside.items() if now < until}
        first = await runtime.store.due(runtime.settings.name, self._page)
        if len(first) < self._page:
            self._backlog, self._lacking = {}, set()
        elif now >= self._backlog_due:
            await self._read_backlog(first)
        rows = {row.id: row for row in first}
        rows |= {id: row for id, row in self._backlog.items() if id not in rows}
        return [row for row in rows.values() if row.id not in self._set_aside]

    async def _read_backlog(self, first: list[OperationRow]) -> None:
        runtime, began = self._runtime, time.monotonic()
        seen = self._lacking.union(row.tool for row in (*first, *self._backlog.values()))
        self._lacking = {tool for tool in seen if tool not in self._tools}
        limit = _BACKLOG_PAGES * self._page
        rows = await runtime.store.backlog(runtime.settings.name, limit, list(self._lacking), list(self._set_aside))
        self._backlog = {row.id: row for row in rows}
        ended = time.monotonic()
        self._backlog_due = ended + min(_BACKLOG_PAUSE * (ended - began), _LONGEST_PAUSE)

    def forget(self, id: str) -> None:
        """It is being seen to, so the row that was read of it is of no more use."""
        self._backlog.pop(id, None)

    def set_aside(self, id: str) -> None:
        """It cannot run here for now, and is not to stand in the way of others."""
        self._set_aside[id] = time.monotonic() + _SET_ASIDE

    def reconsider(self) -> None:
        self._set_aside.clear()

    async def ours(self, rows: list[OperationRow]) -> list[OperationRow]:
        """Those that this replica is to run: of its own tools, or, so that they fail, of tools that nobody runs."""
        overdue = {row.id: row for row in rows if row.tool not in self._tools and _is_overdue(row.updated, row.now)}
        times = {row.tool: row.now for row in overdue.values()}
        # It is not asked again while they are being failed, since that looks like running them.
        self._orphaned = {
            tool for tool, now in times.items() if tool in self._orphaned or not await self._others_run(tool, now)
        }
        return [row for row in rows if row.tool in self._tools or (row.id in overdue and row.tool in self._orphaned)]

    async def _others_run(self, tool: str, now: float) -> bool:
        """A task may have waited for long only because the replicas that have its tool are busy."""
        if not _is_overdue(self._seen_running.get(tool, 0), now):
            return True
        runtime = self._runtime
        oldest = Selection(server=runtime.settings.name, tool=tool, status=Status.RUNNING, limit=self._page)
        if not any(row.lease > 0 for row in await runtime.store.operations(oldest)):
            return False
        self._seen_running[tool] = now
        return True


def _is_overdue(since: float, now: float) -> bool:
    return now > since + _LEFT_TO_OTHERS
