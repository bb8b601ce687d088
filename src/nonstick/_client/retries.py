"""When a request may be sent again.

Invariant: once a call may have reached the server, it is sent again only if the tool says that this is safe; and
until a result comes, no later failure is reported as if nothing had happened.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from enum import Enum, auto

from .._protocol.errors import quoted
from .._protocol.messages import Json
from .._upstream.catalogue import RETRY_SAFE_KEY
from .._upstream.errors import RemoteError, TransportError
from .._upstream.link import FAILURES, log, member
from .results import OutcomeUnknown, ToolResult

KEY = "nonstick/idempotencyKey"

_LONGEST_PAUSE = 30


class Safety(Enum):
    HARMLESS = auto()
    KEYED = auto()
    UNSAFE = auto()


def safety_of(tool: Json) -> Safety:
    if member(tool, "_meta").get(RETRY_SAFE_KEY) is True:
        return Safety.KEYED
    hints = member(tool, "annotations")
    return (
        Safety.HARMLESS if hints.get("readOnlyHint") is True or hints.get("idempotentHint") is True else Safety.UNSAFE
    )


def backoff(failures: int) -> float:
    return min(0.2 * 2.0 ** min(failures, 10), 5) * random.uniform(0.5, 1)


async def pause(error: Exception, failures: int, retries: int) -> bool:
    """Wait for the next try. False if there should be none."""
    if not isinstance(error, TransportError | RemoteError) or failures >= retries:
        return False
    asked = error.retry_after or 0
    if not (error.retryable if isinstance(error, RemoteError) else error.transient) or asked > _LONGEST_PAUSE:
        return False
    log.info("Trying again after %s from %s", type(error).__name__, error.server)
    await asyncio.sleep(max(asked, backoff(failures)))
    return True


async def harmless(send: Callable[[], Awaitable[Json]], retries: int) -> Json:
    """Send a request that changes nothing, or nothing more the second time."""
    failures = 0
    while True:
        try:
            return await send()
        except FAILURES as error:
            if not await pause(error, failures, retries):
                raise
        failures += 1


async def careful(
    send: Callable[[], Awaitable[Json]],
    retries: int,
    look_up: Callable[[Exception], Awaitable[Safety]],
    server: str,
    name: str,
    key: str | None,
) -> Json:
    """Send a request that may have an effect. Its safety is looked up only when a reply has been lost."""
    failures = 0
    lost: TransportError | None = None
    safety = Safety.HARMLESS
    while True:
        try:
            result = await send()
        except FAILURES as error:
            if lost is None and isinstance(error, TransportError) and error.sent:
                lost, safety = error, await look_up(error)
            if safety is Safety.UNSAFE or not await pause(error, failures, retries):
                if lost is None or safety is Safety.HARMLESS:
                    raise
                raise _unknown(server, name, lost, key if safety is Safety.KEYED else None) from error
        else:
            if failures >= retries or ToolResult(result).reason != "idempotency_key_in_progress":
                return result
            await asyncio.sleep(backoff(failures))
        failures += 1


def _unknown(server: str, name: str, lost: TransportError, key: str | None) -> OutcomeUnknown:
    advice = (
        "Calling again with the same key is safe, and will settle it."
        if key
        else "It was not sent again, as nothing says that a repeat is safe. Find out whether it took effect."
    )
    return OutcomeUnknown(server, f"the outcome of {quoted(name)} is unknown: {lost.cause} {advice}", key=key)
