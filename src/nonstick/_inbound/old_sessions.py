"""What a client of an earlier revision expects a session to hold: its answers, log level and subscriptions.

Only the requests that need one of these reach the store. Every row is scoped to the caller.
"""

from collections.abc import Awaitable, Callable

import msgspec

from .._cluster.mailbox import Mailbox
from .._protocol.messages import Caller, Json
from .._runtime.runtime import Runtime
from .._store.rows import NewValue, Row
from .._values.digest import random_id

_ANSWER_TTL = 60


class Preferences(msgspec.Struct, omit_defaults=True):
    level: str = "info"
    uris: list[str] = []
    stream: str = ""  # the one GET stream that carries this client's notifications


def preferences_key(runtime: Runtime, caller: Caller, session: str) -> str:
    """The row's key, which is also the topic of its changes."""
    return runtime.key("session", caller.issuer, caller.subject, session)


async def preferences(runtime: Runtime, key: str) -> Preferences:
    return _preferences_in(await runtime.store.get(key))


async def update_preferences(runtime: Runtime, key: str, change: Callable[[Preferences], None]) -> None:
    """Store a change, and tell the replica that has the client's stream."""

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
    mailbox = _answer_mailbox(runtime, caller, id)
    # An answer is accepted for longer than it is awaited: some clients close their whole session when one is refused.
    await mailbox.expect_reply(runtime.limits.question_ttl + runtime.limits.retention)
    await send(id)
    return await mailbox.wait_for_reply(runtime.limits.question_ttl, grace=grace)


async def answer(runtime: Runtime, caller: Caller, id: object, response: Json) -> bool:
    """Pass a client's response to the replica that waits for it. False if this caller has no such question open."""
    return await _answer_mailbox(runtime, caller, id).reply(response)


def _answer_mailbox(runtime: Runtime, caller: Caller, id: object) -> Mailbox[Json]:
    address = runtime.key("question", caller.issuer, caller.subject, id)
    return Mailbox(runtime, address, Json, ttl=_ANSWER_TTL, sealed=False)
