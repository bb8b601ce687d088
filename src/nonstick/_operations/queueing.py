"""Getting a task into the queue, which callers share by the rule of `Shares`, with the store doing the counting."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from .._limits import setting_name
from .._protocol.errors import ProtocolError, unavailable
from .._runtime.runtime import Runtime
from .._runtime.shares import Shares
from .._store.base import StoreFullError
from .operation import Decision, Operation

# The rest of a burst shares a refusal for this long, so that the store need not count for each of its calls.
_REFUSAL_HOLDS = 0.5


@dataclass
class _Applicants:
    """One caller's calls that want a place in the reserve. They go one by one, so that each counts those before it."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    refused_until: float = 0


async def enqueue(runtime: Runtime, operation: Operation, caller: str, decisions: Sequence[Decision]) -> None:
    """Commit the decisions that start a task, or raise `StoreFullError`."""
    try:
        await operation.commit(*decisions, limit=runtime.limits.queued_tasks)
    except StoreFullError:
        await _enqueue_in_reserve(runtime, operation, caller, decisions)


async def _enqueue_in_reserve(
    runtime: Runtime, operation: Operation, caller: str, decisions: Sequence[Decision]
) -> None:
    shares = Shares(runtime.limits.queued_tasks)
    reserve = shares.ceiling - shares.limit
    by_caller: WeakValueDictionary[str, _Applicants] = runtime.local(_Applicants, WeakValueDictionary)
    applicants = by_caller.setdefault(caller, _Applicants())
    async with applicants.turn:
        if time.monotonic() < applicants.refused_until:
            raise StoreFullError
        held = await runtime.store.queued(runtime.settings.name, caller, reserve)
        try:
            await operation.commit(*decisions, limit=shares.ceiling - held)
        except StoreFullError:
            applicants.refused_until = time.monotonic() + _REFUSAL_HOLDS
            raise


def queue_full(runtime: Runtime) -> ProtocolError:
    limits = runtime.limits
    limit = f"the limit is {limits.queued_tasks:,}, set by {setting_name(limits, 'queued_tasks')}"
    return unavailable("queue_full", f"Too many tasks are waiting ({limit}). Try again shortly.")
