"""Whether a handler may have had an effect outside any step: it waited for something, or called something."""

import asyncio
import builtins
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from .sites import authors_frames, package_of

_HARMLESS_PACKAGES = ("nonstick", "logging", "json", "pydantic")


class Activity:
    """A callback is kept ready on the event loop. If the loop gets to it, the handler must have been suspended.

    A blocking call suspends nothing. So after a No, a profile function also looks out for the handler's next call.
    """

    def __init__(self) -> None:
        self.waited = False
        self.since_no = False  # it has waited or called since the user said No
        self._probe: asyncio.Handle | None = None
        self._watching = False
        self._frames: set[FrameType] = set()  # whose calls are looked out for

    def watch(self) -> None:
        self._watching = True
        self._arm()

    def watch_after_no(self) -> None:
        self._disarm()
        self.since_no, self._frames = False, set(authors_frames())
        self.watch()

    def stop(self) -> None:
        self._disarm()
        self._watching, self._frames = False, set()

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
            self._probe = asyncio.get_running_loop().call_soon(self._suspended)
            if self._frames and sys.getprofile() is None:
                sys.setprofile(self._profile)
            elif self._frames:  # a profiler is at work, and must not be disturbed
                self.since_no = True

    def _disarm(self) -> None:
        if self._probe is not None:
            self._probe.cancel()
            self._probe = None
        if sys.getprofile() == self._profile:
            sys.setprofile(None)

    def _suspended(self) -> None:
        self.waited = self.since_no = True
        self._disarm()

    def _profile(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call" and frame.f_back in self._frames and frame not in self._frames:
            self.since_no |= package_of(frame) not in _HARMLESS_PACKAGES
        elif event == "c_call" and frame in self._frames:
            owner = getattr(function, "__self__", None)
            self.since_no |= not (owner is builtins or isinstance(owner, str))
