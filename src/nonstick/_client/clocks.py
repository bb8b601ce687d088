"""Time limits that do not count the time a person takes to answer a question or to sign in."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from .._oauth.credentials import Credentials
from .._outbound.errors import TimedOut


class Clock:
    def __init__(self, running: set["Clock"], server: str, seconds: float | None) -> None:
        self._running = running
        self._server = server
        self._seconds = seconds
        self._timeout = asyncio.timeout(seconds)
        self._holds = 0

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._running.add(self)

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._running.discard(self)
        try:
            await self._timeout.__aexit__(kind, error, None)
        except TimeoutError:
            raise TimedOut(self._server, f"no reply came in {self._seconds:g} s.") from None

    def hold(self, change: int) -> None:
        self._holds += change
        if self._seconds is not None and self in self._running and not self._timeout.expired():
            self._timeout.reschedule(None if self._holds else asyncio.get_running_loop().time() + self._seconds)


@contextmanager
def stopped(*clocks: Clock) -> Iterator[None]:
    """Afterwards, each clock starts from zero."""
    for clock in clocks:
        clock.hold(1)
    try:
        yield
    finally:
        for clock in clocks:
            clock.hold(-1)


class UntimedCredentials(Credentials):
    def __init__(self, credentials: Credentials, running: set[Clock]) -> None:
        self._credentials = credentials
        self._running = running

    async def headers(self, url: str) -> dict[str, str]:
        return await self._credentials.headers(url)

    async def challenged(self, url: str, status: int, www_authenticate: str, sent: dict[str, str]) -> bool:
        with stopped(*self._running):
            return await self._credentials.challenged(url, status, www_authenticate, sent)
