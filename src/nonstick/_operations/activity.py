"""Whether a handler may have had an effect outside any step: it waited for something, or called something."""

import asyncio
import builtins
import inspect
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from .sites import authors_frames, package_of

_HARMLESS_PACKAGES = ("nonstick", "logging", "json", "pydantic")
_AWAITABLE = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_LOOKUPS = ("dict.get", "dict.items", "dict.keys", "dict.values")


class Activity:
    """A callback is kept ready on the event loop. If the loop gets to it, the handler must have been suspended.

    A blocking call suspends nothing. So after a No, and where a token may be missing, a profile function also looks
    out for the handler's next call.
    """

    waited = False
    since_no = False  # it has waited or called since the user said No
    busy = False  # it has waited or called since `watch_calls`
    _counts_calls = False
    _probe: asyncio.Handle | None = None
    _watching = False
    _frames: frozenset[FrameType] = frozenset()  # whose calls are looked out for

    def watch(self) -> None:
        self._watching = True
        self._arm()

    def watch_calls(self) -> None:
        """Awaiting a coroutine is no call, since that may be the way to `ctx.token`. What the coroutine calls is."""
        self._disarm()
        self.busy, self._counts_calls = False, True
        self.watch()

    def watch_after_no(self) -> None:
        self._disarm()
        self.since_no, self._frames = False, frozenset(authors_frames())
        self.watch()

    def stop(self) -> None:
        if self._watching:
            self._disarm()
            self._watching, self._frames = False, frozenset()

    @contextmanager
    def excused(self) -> Iterator[None]:
        """For a wait of Nonstick's own."""
        self._disarm()
        try:
            yield
        finally:
            self._arm()

    @property
    def _needs_profile(self) -> bool:
        return bool(self._frames) or (self._counts_calls and not self.busy)

    def _arm(self) -> None:
        if not self._watching or self._probe is not None:
            return
        self._probe = asyncio.get_running_loop().call_soon(self._suspended)
        if not self._needs_profile:
            return
        profile = sys.getprofile()
        # Another handler's was left as that was suspended, which its own probe is about to note.
        if profile is None or isinstance(getattr(profile, "__self__", None), Activity):
            sys.setprofile(self._profile)
        else:  # a profiler is at work, and must not be disturbed
            self.since_no = self.busy = True

    def _disarm(self) -> None:
        if self._probe is not None:
            self._probe.cancel()
            self._probe = None
        if sys.getprofile() == self._profile:
            sys.setprofile(None)

    def _suspended(self) -> None:
        self.waited = self.since_no = self.busy = True
        self._disarm()

    def _profile(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "call" and (caller := frame.f_back) is not None:
            if package_of(frame) not in _HARMLESS_PACKAGES and not _is_finalizer(frame):
                self.since_no |= caller in self._frames and frame not in self._frames
                self.busy |= _is_authors_coroutine(caller) and not _only_leads_on(frame)
        elif event == "c_call":
            owner = getattr(function, "__self__", None)
            if not (owner is builtins or isinstance(owner, str)):
                self.since_no |= frame in self._frames
                self.busy |= _is_authors_coroutine(frame) and function.__qualname__ not in _LOOKUPS
        if not self._needs_profile:
            sys.setprofile(None)


def _is_finalizer(frame: FrameType) -> bool:
    """Python calls these from whichever frame is running as an object is freed. A callback gets a dead reference."""
    given = frame.f_locals.values()
    dead = any(issubclass(type(each), weakref.ref) and each() is None for each in given)
    return dead or frame.f_code.co_name == "__del__"


def _only_leads_on(frame: FrameType) -> bool:
    """A coroutine, or what makes an `@asynccontextmanager`, such as a handle's edit. Their own calls are seen."""
    code = frame.f_code
    return bool(code.co_flags & _AWAITABLE) or code.co_qualname.startswith("asynccontextmanager.")


def _is_authors_coroutine(frame: FrameType) -> bool:
    awaitable = bool(frame.f_code.co_flags & _AWAITABLE)
    return awaitable and package_of(frame) not in (*_HARMLESS_PACKAGES, "asyncio", "contextlib")
