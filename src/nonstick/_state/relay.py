"""What a client of an earlier revision expects a session to hold: its answers, log level and subscriptions.

Only the requests that need one of these reach the store. Every row is scoped to the caller.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from .._protocol.messages import Caller, Json
from .._store.base import StoreError
from .._store.rows import ABSENT, Write
from .digest import random_id
from .state import State
from .waiting import Backoff

_RECHECK = 2
_COLLECT = 60
_UNANSWERED = b"null"


class Preferences(msgspec.Struct, omit_defaults=True):
    level: str = "info"
    uris: list[str] = []
    stream: str = ""  # the one GET stream that carries this client's notifications


def preferences_key(state: State, caller: Caller, session: str) -> str:
    """The row's key, which is also the topic of its changes."""
    return state.key("session", caller.issuer, caller.subject, session)


async def preferences(state: State, key: str) -> Preferences:
    row = await state.store.get(key)
    return Preferences() if row is None else msgspec.json.decode(row.value, type=Preferences)


async def prefer(state: State, key: str, change: Callable[[Preferences], None]) -> None:
    while True:
        row = await state.store.get(key)
        chosen = Preferences() if row is None else msgspec.json.decode(row.value, type=Preferences)
        change(chosen)
        write = Write(key, row.version if row else ABSENT, msgspec.json.encode(chosen), state.limits.retention)
        if await state.store.write(write):
            return await state.events.publish(key)


async def ask(state: State, caller: Caller, send: Callable[[str], Awaitable[None]], *, grace: float) -> Json | None:
    """Have `send` put a request with a fresh id to the client, and wait for its response to reach any replica.

    None if the time runs out, or once this replica has been shutting down for `grace` seconds of the wait.
    """
    id = random_id()
    key = state.key("question", caller.issuer, caller.subject, id)
    # The row outlives the wait: some clients close their whole session when a late answer is refused.
    await state.store.write(Write(key, ABSENT, _UNANSWERED, state.limits.question_ttl + state.limits.retention))
    await send(id)
    with suppress(TimeoutError):
        async with asyncio.timeout(state.limits.question_ttl):
            while not state.draining.is_set():
                try:
                    with await state.events.subscribe([key]) as feed:
                        while not feed.ended:
                            if (response := await _collect(state, key)) is not None:
                                return response
                            with suppress(TimeoutError):
                                await asyncio.wait_for(feed.next(), _RECHECK)
                except StoreError:
                    await asyncio.sleep(0.2)
            backoff = Backoff(grace)  # events have ended, so poll
            while await backoff.pause():
                with suppress(StoreError):
                    if (response := await _collect(state, key)) is not None:
                        return response
    return None


async def _collect(state: State, key: str) -> Json | None:
    row = await state.store.get(key)
    if row is None or row.value == _UNANSWERED:
        return None
    state.spawn(state.store.write(Write(key, row.version, None)))
    return msgspec.json.decode(row.value, type=Json)


async def answer(state: State, caller: Caller, id: object, response: Json) -> bool:
    """Pass a client's response to the replica that waits for it. False if this caller has no such question open."""
    key = state.key("question", caller.issuer, caller.subject, id)
    row = await state.store.get(key)
    if row is None or row.value != _UNANSWERED:
        return False
    if not await state.store.write(Write(key, row.version, msgspec.json.encode(response), _COLLECT)):
        return False
    await state.events.publish(key)
    return True
