"""What travels with a request besides its message. Each extension is found by its type.

The types here are shared by several layers. A layer defines its own beside its code, as the worker does `WorkerRun`.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


class NotInherited:
    """Marks an extension that belongs to one request, and not to those that are made on its behalf."""

    __slots__ = ()


class Extensions:
    """At most one value of each type. A copy of a request shares them."""

    __slots__ = ("_values",)

    def __init__(self, *values: object) -> None:
        self._values: dict[type, Any] = {}
        for value in values:  # before Python 3.12, a comprehension would cost every request a call
            self._values[type(value)] = value

    def __getitem__(self, kind: type[T]) -> T:
        """The value of this type. If there is none yet, `kind()` makes it."""
        if kind not in self._values:
            self._values[kind] = kind()
        value: T = self._values[kind]
        return value

    def get(self, kind: type[T]) -> T | None:
        """The value of this type, or None."""
        return self._values.get(kind)

    def add(self, value: object) -> None:
        """Attach a value, in place of any other of its type."""
        self._values[type(value)] = value

    def inherited(self, *values: object) -> "Extensions":
        """Those of a request that is made on this one's behalf, with `values` added."""
        return Extensions(*(each for each in self._values.values() if not isinstance(each, NotInherited)), *values)


class SpanTags(dict[str, str], NotInherited):
    """Low-cardinality facts that the request's span and log line should carry."""


class AuditNote(msgspec.Struct):
    """What a policy adds to the audit log's record of a call."""

    outcome: str | None = None  # in place of the one that the reply suggests
    approver: str | None = None
    tool: str | None = None  # its one name, where callers know it by several
    round: Any = None  # the engine's `Round` that served it last


class LockedTools(set[str], NotInherited):
    """On a `tools/list` that is searched: it collects the names for which the caller lacks a scope."""


class ResumeAfter(msgspec.Struct, NotInherited, frozen=True):
    """On a `subscriptions/listen`: also deliver the notifications that came after this position in the store's log."""

    position: int


class LinkPrefix(msgspec.Struct, NotInherited, frozen=True):
    """On a `tools/call` whose confirmations are to be asked on a page: how the links to those pages begin."""

    url: str


class Cancellation(NotInherited):
    """What happens to a request when its client leaves.

    Leaving cancels the request unless it is shielded, which it is from its first side effect on.
    """

    shielded = False
    abandoned = False
    acting = False  # a step, or a handler that counts as one, has begun
    repeatable = False  # the same call, made again, would get this one's outcome
    _task: asyncio.Task[Any] | None = None

    async def serve(self, work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T | None:
        """Await `work` in the current task. None means that the client left and the work was cancelled.

        Giving the running `loop` spares the system call by which Python 3.11 finds it.
        """
        task = self._task = asyncio.current_task(loop)
        try:
            return await work
        except asyncio.CancelledError:
            if task is not None and self._task is None and task.uncancel() == 0:
                return None
            raise
        finally:
            self._task = None

    def abandon(self) -> None:
        self.abandoned = True
        if self._task is not None and not self.shielded:
            self._task.cancel()
            self._task = None
