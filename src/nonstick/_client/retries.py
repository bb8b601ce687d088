"""When a request may be sent again.

Invariant: once a call may have reached the server, it is sent again only if the tool says that this is safe; and
until its last result comes, no failure in any round is reported as if nothing had happened.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto

from .._oauth.credentials import AuthError
from .._outbound.errors import RemoteError, TransportError
from .._outbound.link import FAILURES, LONGEST_PAUSE, log, member
from .._protocol.errors import quoted
from .._protocol.messages import RETRY_SAFE_KEY, Json
from .results import OutcomeUnknown, ToolResult


class Safety(Enum):
    """Why a tool may be called again, going by its listing. `KEYED` means that it honours idempotency keys."""

    READ_ONLY = auto()
    IDEMPOTENT = auto()
    KEYED = auto()
    UNSAFE = auto()


def safety_of(tool: Json) -> Safety:
    if member(tool, "_meta").get(RETRY_SAFE_KEY) is True:
        return Safety.KEYED
    hints = member(tool, "annotations")
    if hints.get("readOnlyHint") is True:
        return Safety.READ_ONLY
    return Safety.IDEMPOTENT if hints.get("idempotentHint") is True else Safety.UNSAFE


def backoff(failures: int) -> float:
    return min(0.2 * 2.0 ** min(failures, 10), 5) * random.uniform(0.5, 1)


async def wait_to_retry(error: Exception, failures: int, retries: int) -> bool:
    """Wait for the next try. False if there should be none."""
    if not isinstance(error, TransportError | RemoteError) or failures >= retries:
        return False
    may_pass = error.retryable if isinstance(error, RemoteError) else error.transient
    retry_after = error.retry_after or 0
    if not may_pass or retry_after > LONGEST_PAUSE:
        return False
    log.info("Trying again after %s from %s", type(error).__name__, error.server)
    await asyncio.sleep(max(retry_after, backoff(failures)))
    return True


async def send_with_retries(send: Callable[[], Awaitable[Json]], retries: int) -> Json:
    """Send a request that changes nothing, or nothing more the second time."""
    failures = 0
    while True:
        try:
            return await send()
        except FAILURES as error:
            if not await wait_to_retry(error, failures, retries):
                raise
        failures += 1


_ADVICE = {
    Safety.IDEMPOTENT: "The tool is marked idempotent, so calling it again is safe.",
    Safety.KEYED: "Calling again with the same key is safe, and may settle it.",
    Safety.UNSAFE: "It was not sent again, as nothing says that a repeat is safe. Find out whether it took effect.",
}


@dataclass(slots=True)
class RetryPolicy:
    """Decides about retries of a call that may have an effect. The tool's safety is looked up only after a failure."""

    name: str
    key: str | None
    look_up_safety: Callable[[Exception], Awaitable[Safety]]
    _safety: Safety | None = None
    # Why an attempt may have had an effect that no reply has told of.
    _doubt: str | None = None

    async def send(self, send: Callable[[], Awaitable[Json]], retries: int) -> Json:
        failures = 0
        while True:
            try:
                result = await send()
            except FAILURES as error:
                if cause := _cause_of_doubt(error):
                    self.note_doubt(cause)
                    if await self._known_safety(error) is Safety.UNSAFE:
                        raise
                if not await wait_to_retry(error, failures, retries):
                    raise
            else:
                if failures >= retries or ToolResult(result).reason != "idempotency_key_in_progress":
                    return result
                self.note_doubt("an earlier attempt was still running.")
                await asyncio.sleep(backoff(failures))
            failures += 1

    def note_doubt(self, cause: str) -> None:
        self._doubt = self._doubt or cause

    async def raise_doubt(self, server: str, error: Exception, *, begun: bool) -> None:
        """Raise `OutcomeUnknown` if the call that `error` ends may have had an effect.

        `begun` means that the server has run an earlier round.
        """
        doubt = self._doubt or _cause_of_doubt(error, begun)
        if doubt and (safety := await self._known_safety(error)) is not Safety.READ_ONLY:
            cause = f"the outcome of {quoted(self.name)} is unknown: {doubt} {_ADVICE[safety]}"
            raise OutcomeUnknown(server, cause, key=self.key if safety is Safety.KEYED else None) from error

    async def _known_safety(self, error: Exception) -> Safety:
        self._safety = self._safety or await self.look_up_safety(error)
        return self._safety


def _cause_of_doubt(error: Exception, begun: bool = False) -> str | None:
    """Why this failure leaves the outcome unknown. None if it is the server's verdict, or nothing was done."""
    if isinstance(error, RemoteError):
        refused_halfway = begun and error.retryable
        if error._in_doubt or refused_halfway:
            return error.message or "it gave up."
        return None
    if isinstance(error, AuthError) and begun:
        return str(error)
    if isinstance(error, TransportError) and (error.sent or begun):
        return error.cause
    return None
