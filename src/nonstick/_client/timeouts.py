"""Time limits that do not count the time a person takes to answer a question or to sign in."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from .._oauth.credentials import Credentials
from .._outbound.errors import TimedOut


class PausableTimeout:
    """Like `asyncio.timeout`, but it raises `TimedOut` and can be paused. While entered, it is in the set `running`."""

    def __init__(self, running: set["PausableTimeout"], server: str, seconds: float | None) -> None:
        self._running = running
        self._server = server
        self._seconds = seconds
        self._timeout = asyncio.timeout(seconds)
        self._pauses = 0

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._running.add(self)

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._running.discard(self)
        try:
            await self._timeout.__aexit__(kind, error, None)
        except TimeoutError:
            raise TimedOut(self._server, f"no reply came in {self._seconds:g} s.") from None

    def pause(self) -> None:
        self._pauses += 1
        self._reschedule()

    def resume(self) -> None:
        self._pauses -= 1
        self._reschedule()

    def _reschedule(self) -> None:
        if self._seconds is None or self not in self._running or self._timeout.expired():
            return
        deadline = None if self._pauses else asyncio.get_running_loop().time() + self._seconds
        self._timeout.reschedule(deadline)


@contextmanager
def paused(*timeouts: PausableTimeout) -> Iterator[None]:
    """Pause these timeouts during the block. Afterwards, each starts from zero."""
    for timeout in timeouts:
        timeout.pause()
    try:
        yield
    finally:
        for timeout in timeouts:
            timeout.resume()


class UntimedCredentials(Credentials):
    """Wraps credentials, so that every running timeout is paused while a person signs in."""

    def __init__(self, credentials: Credentials, running: set[PausableTimeout]) -> None:
        self._credentials = credentials
        self._running = running

    async def headers(self, url: str) -> dict[str, str]:
        return await self._credentials.headers(url)

    async def challenged(self, url: str, status: int, www_authenticate: str, sent: dict[str, str]) -> bool:
        with paused(*self._running):
            return await self._credentials.challenged(url, status, www_authenticate, sent)
