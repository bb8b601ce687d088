"""What a client of an earlier revision expects a session to hold: its answers, log level and subscriptions.

Only the requests that need one of these reach the store. Every row is scoped to the caller.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from .._protocol.messages import Caller, Json
from .._runtime.backoff import Backoff
from .._runtime.runtime import Runtime
from .._store.base import StoreError
from .._store.rows import ABSENT, NewValue, Row, Write
from .._values.digest import random_id

_RECHECK = 2
_COLLECT = 60
_UNANSWERED = b"null"


class Preferences(msgspec.Struct, omit_defaults=True):
    level: str = "info"
    uris: list[str] = []
    stream: str = ""  # the one GET stream that carries this client's notifications


def preferences_key(runtime: Runtime, caller: Caller, session: str) -> str:
    """The row's key, which is also the topic of its changes."""
    return runtime.key("session", caller.issuer, caller.subject, session)


async def preferences(runtime: Runtime, key: str) -> Preferences:
    return _preferences_in(await runtime.store.get(key))


async def prefer(runtime: Runtime, key: str, change: Callable[[Preferences], None]) -> None:
    def changed(row: Row | None) -> NewValue:
        chosen = _preferences_in(row)
        change(chosen)
        return NewValue(msgspec.json.encode(chosen), runtime.limits.retention)

    await runtime.store.update(key, changed)
    await runtime.notifications.publish(key)


def _preferences_in(row: Row | None) -> Preferences:
    return Preferences() if row is None else msgspec.json.decode(row.value, type=Preferences)


async def ask(runtime: Runtime, caller: Caller, send: Callable[[str], Awaitable[None]], *, grace: float) -> Json | None:
    """Have `send` put a request with a fresh id to the client, and wait for its response to reach any replica.

    None if the time runs out, or once this replica has been shutting down for `grace` seconds of the wait.
    """
    id = random_id()
    key = runtime.key("question", caller.issuer, caller.subject, id)
    # The row outlives the wait: some clients close their whole session when a late answer is refused.
    await runtime.store.write(Write(key, ABSENT, _UNANSWERED, runtime.limits.question_ttl + runtime.limits.retention))
    await send(id)
    with suppress(TimeoutError):
        async with asyncio.timeout(runtime.limits.question_ttl):
            while not runtime.draining.is_set():
                try:
                    with await runtime.notifications.subscribe([key]) as feed:
                        while not feed.ended:
                            if (response := await _collect(runtime, key)) is not None:
                                return response
                            with suppress(TimeoutError):
                                await asyncio.wait_for(feed.next(), _RECHECK)
                except StoreError:
                    await asyncio.sleep(0.2)
            backoff = Backoff(grace)  # events have ended, so poll
            while await backoff.pause():
                with suppress(StoreError):
                    if (response := await _collect(runtime, key)) is not None:
                        return response
    return None


async def _collect(runtime: Runtime, key: str) -> Json | None:
    row = await runtime.store.get(key)
    if row is None or row.value == _UNANSWERED:
        return None
    runtime.spawn(runtime.store.write(Write(key, row.version, None)))
    return msgspec.json.decode(row.value, type=Json)


async def answer(runtime: Runtime, caller: Caller, id: object, response: Json) -> bool:
    """Pass a client's response to the replica that waits for it. False if this caller has no such question open."""
    key = runtime.key("question", caller.issuer, caller.subject, id)
    row = await runtime.store.get(key)
    if row is None or row.value != _UNANSWERED:
        return False
    if not await runtime.store.write(Write(key, row.version, msgspec.json.encode(response), _COLLECT)):
        return False
    await runtime.notifications.publish(key)
    return True
