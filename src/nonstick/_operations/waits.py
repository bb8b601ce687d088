"""Whether a handler has waited for anything outside Nonstick, as it would for an effect of its own."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Waits:
    """A callback is kept ready on the event loop. If the loop gets to it, the handler must have been suspended."""

    def __init__(self) -> None:
        self.ever = False
        self.lately = False  # since the last `watch`
        self._probe: asyncio.Handle | None = None
        self._watching = False

    def watch(self) -> None:
        self._watching, self.lately = True, False
        self._arm()

    def stop(self) -> None:
        self._watching = False
        self._disarm()

    @contextmanager
    def excused(self) -> Iterator[None]:
        """For a wait of Nonstick's own."""
        self._disarm()
        try:
            yield
        finally:
            self._arm()

    def _arm(self) -> None:
        if self._watching and self._probe is None:
            self._probe = asyncio.get_running_loop().call_soon(self._waited)

    def _disarm(self) -> None:
        if self._probe is not None:
            self._probe.cancel()
            self._probe = None

    def _waited(self) -> None:
        self.ever = self.lately = True
        self._probe = None
