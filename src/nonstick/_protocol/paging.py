"""Lists that go out in pages. A cursor holds the key of the last item that was sent.

So it is good on any replica, and no item is skipped or repeated when others come or go between two pages.
"""

import base64
import bisect
from collections.abc import Callable, Sequence
from typing import TypeVar

from .errors import unknown_cursor
from .messages import Json

Item = TypeVar("Item")

_PREFIX = b"after "


def read_cursor(cursor: object) -> str:
    """The key after which a page starts, which is empty for the first."""
    if cursor is None or cursor == "":
        return ""
    try:
        if isinstance(cursor, str) and (raw := base64.urlsafe_b64decode(cursor)).startswith(_PREFIX):
            return raw.removeprefix(_PREFIX).decode()
    except ValueError:
        pass
    raise unknown_cursor()


def page_after(after: str, items: Sequence[Item], key: Callable[[Item], str], size: int) -> tuple[Sequence[Item], Json]:
    """A page of items that are sorted by `key`, and the `nextCursor` member of its result, if more follow."""
    start = bisect.bisect_right(items, after, key=key)
    page = items[start : start + size]
    if start + size >= len(items):
        return page, {}
    return page, {"nextCursor": base64.urlsafe_b64encode(_PREFIX + key(page[-1]).encode()).decode()}
