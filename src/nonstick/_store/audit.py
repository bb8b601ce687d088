"""The audit log's rows, and how a page of them is found among millions.

An id begins with its time, so it gives the order, and a span of time is a span of ids. Each column that can be asked
for leads an index that goes on with the id, and a page is read from one of those.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

# The rarest first. A row that has None in one is not in that index.
FILTERS = ("operation", "trace", "approver", "caller", "tool", "outcome", "server")
NAMES = ("caller", "tool", "approver")  # a search finds any part of these
IDS = ("operation", "trace")  # and the whole of these
PAIR = ("caller", "tool")  # both may be common and yet never meet, so they have an index together
_NEWEST = 1000

# Each index holds the commoner columns too, so that filters which exclude each other read no row.
AUDIT_INDEXES = [
    "CREATE INDEX nonstick_audit_operation ON nonstick_audit (operation, id) WHERE operation IS NOT NULL",
    "CREATE INDEX nonstick_audit_trace ON nonstick_audit (trace, id) WHERE trace IS NOT NULL",
    """CREATE INDEX nonstick_audit_approver ON nonstick_audit (approver, id, caller, tool, outcome, server)
        WHERE approver IS NOT NULL""",
    "CREATE INDEX nonstick_audit_caller ON nonstick_audit (caller, id, outcome, server)",
    "CREATE INDEX nonstick_audit_tool ON nonstick_audit (tool, id, outcome, server)",
    "CREATE INDEX nonstick_audit_pair ON nonstick_audit (caller, tool, id, outcome, server)",
    "CREATE INDEX nonstick_audit_outcome ON nonstick_audit (outcome, id, server)",
    "CREATE INDEX nonstick_audit_server ON nonstick_audit (server, id)",
    "CREATE INDEX nonstick_audit_expires ON nonstick_audit (expires)",
]


class AuditRow(NamedTuple):
    """No text in it may hold a NUL or half a surrogate pair, and all but `details` must be short."""

    id: str
    at: float
    expires: float  # when a sweep may delete it
    server: str
    action: str
    caller: str
    tool: str
    outcome: str
    approver: str | None
    operation: str | None
    trace: str | None
    details: str  # JSON


class AuditSelection(Struct, frozen=True, kw_only=True):
    """Which rows to list. A field that is None does not narrow it."""

    operation: str | None = None
    trace: str | None = None
    approver: str | None = None
    caller: str | None = None
    tool: str | None = None
    outcome: str | None = None
    server: str | None = None
    start: str = ""  # the least id
    stop: str = "~"  # the id before which it ends
    limit: int = 100

    @property
    def filters(self) -> dict[str, str]:
        return {column: value for column in FILTERS if (value := getattr(self, column)) is not None}

    @property
    def index(self) -> str:
        """The column whose index is best read for it."""
        return next(iter(self.filters), "id")


ReadPage = Callable[[str, AuditSelection], Awaitable[list[AuditRow]]]
ReadNames = Callable[[str, str, AuditSelection], Awaitable[Sequence[tuple[str, str]]]]


async def search(text: str, selection: AuditSelection, read_page: ReadPage, read_names: ReadNames) -> list[AuditRow]:
    """The newest rows settle it if the text is common or the filters are narrow. Otherwise the names do."""
    newest = await read_page(selection.index, replace(selection, limit=_NEWEST))
    found = [row for row in newest if _has(row, text)]
    if len(found) >= selection.limit or len(newest) < _NEWEST:
        return found[: selection.limit]
    return await _search_names(text, selection, read_page, read_names)


def _has(row: AuditRow, text: str) -> bool:
    """As the databases compare: only ASCII has case."""
    part = text.encode().lower()
    in_a_name = any(part in (getattr(row, column) or "").encode().lower() for column in NAMES)
    return in_a_name or any(getattr(row, column) == text for column in IDS)


async def _search_names(
    text: str, selection: AuditSelection, read_page: ReadPage, read_names: ReadNames
) -> list[AuditRow]:
    """Merge the pages of the names that match. So the cost follows the number of names, and not that of rows."""
    matches = [(selection.stop, column, text) for column in IDS if getattr(selection, column) in (None, text)]
    for column in NAMES:
        matches += [(newest, column, name) for newest, name in await read_names(column, text, selection)]
    found: list[AuditRow] = []
    for newest, column, name in sorted(matches, reverse=True):
        if len(found) == selection.limit:
            if newest < found[-1].id:
                break
            selection = replace(selection, start=found[-1].id)
        page = await read_page(column, replace(selection, **{column: name}))
        found = sorted({row.id: row for row in found + page}.values(), reverse=True)[: selection.limit]
    return found
