"""What each process of a gateway knows of its upstreams, in a row of its own that lapses soon after it dies."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from .._protocol.messages import Json
from .._runtime.runtime import Runtime
from .._store.base import Store, StoreError
from .._store.rows import NewValue
from .._values.digest import random_id

_TAG = "upstream health"
_MOST_ROWS = 10_000
_LOOK_EVERY = 1
_RENEW_EVERY = 20
_KEPT_FOR = 3 * _RENEW_EVERY


class UpstreamHealth(msgspec.Struct):
    status: str  # up, degraded, down or untried
    up: int
    down: int
    sessions: int
    pinned: bool = False


class HealthReport(msgspec.Struct):
    server: str
    replica: str
    at: float
    upstreams: dict[str, UpstreamHealth]


async def report_health(runtime: Runtime, health: Callable[[], dict[str, Json]]) -> None:
    """Write `health` whenever it changes, until cancelled. It begins once something else has opened the store."""
    await runtime.store_wanted.wait()
    store, replica = runtime.store, random_id()
    key, written, renew_at = runtime.key("health", replica), None, 0.0
    try:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            if (current := health()) == written and time.monotonic() < renew_at:
                continue
            upstreams = msgspec.convert(current, dict[str, UpstreamHealth])
            with suppress(StoreError):
                await _write(store, key, HealthReport(runtime.settings.name, replica, time.time(), upstreams))
                written, renew_at = current, time.monotonic() + _RENEW_EVERY
    finally:
        if written is not None:
            with suppress(StoreError):
                await store.delete(key)


async def _write(store: Store, key: str, report: HealthReport) -> None:
    await store.update(key, lambda _: NewValue(msgspec.json.encode(report), _KEPT_FOR, _TAG))


def common_status(statuses: Iterable[str]) -> str:
    """What the processes that have tried an upstream agree on."""
    tried = set(statuses) - {"untried"}
    if len(tried) > 1:
        return "degraded"
    return next(iter(tried), "untried")


async def all_health(store: Store) -> list[HealthReport]:
    rows = await asyncio.gather(*map(store.get, await store.scan(_TAG, _MOST_ROWS)))
    return [msgspec.json.decode(row.value, type=HealthReport) for row in rows if row]
