"""Finding out that a child has hung, and giving it a request only when it is reading.

A child that is silent during a request may be hung, or may be single-threaded and at work, and nothing tells which. So
it is ended only when it owes no request. But a request that has not been sent can still be refused, or go to a new
child, so each waits for the answer to a ping. An answer lets in one request of each caller who waits: the queue of a
single-threaded child is then here, where callers take turns, and not in its pipe.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..._outbound.errors import TransportError
from ..._outbound.link import FAILURES
from ..._outbound.session import ServerSession
from ..._outbound.stdio import ProcessLink
from ..._protocol.errors import ProtocolError
from ..._protocol.messages import REVISION
from ..config import schema
from ..routed import DISCOVER
from .errors import ChildBusy

_FIRST_ANSWER = 5  # the seconds for which a new child's first requests wait for its first ping
_IDLE_CHECK = 10
# Silence is counted in so many waits, since this process may itself have been frozen during one.
_TICKS = 10

log = logging.getLogger("nonstick")


class Watchdog:
    """Watches the children of one connection, one after another. One that has never answered a ping is left alone."""

    def __init__(self, name: str, spec: schema.UpstreamConfig) -> None:
        self.spec = spec
        self.silent = False  # the child has owed the answer to a ping for `hangTimeout`
        self._name = name
        self._session: ServerSession | None = None
        self._watching: asyncio.Task[None] | None = None
        self._answers = asyncio.Event()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}  # by caller
        self._wanted = asyncio.Event()
        self._working = 0
        self._last_work = -math.inf
        self._abandoned = 0  # requests that were given up, which a single-threaded child goes on with
        self._has_tasks = False  # it has answered a request with a task, and so works when it owes nothing
        self._silent_ticks = 0

    async def watch(self, session: ServerSession) -> None:
        """Begin to watch a new child, and wait a little for its first answer."""
        if session is not self._session:
            self._let_all_go()
            self._session, self._answers, self._abandoned = session, asyncio.Event(), 0
            self._has_tasks = False
            self._watching = session.link.spawn(self._watch(session, self._answers))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._answers.wait(), _FIRST_ANSWER)

    async def wait_for_turn(self, caller: str) -> None:
        """Return when the child is reading, or has ended. Raises `ChildBusy`."""
        if self._session is None or self._session.link.ended.is_set() or not self._answers.is_set():
            return
        if self.silent:
            raise self._busy()
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, deque()).append(turn)
        self._wanted.set()
        await turn

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around a request. If it is given up, the child still has until its `timeout`."""
        self._working += 1
        self.note_work()
        try:
            yield
        except (asyncio.CancelledError, TransportError):
            self._abandoned += 1
            raise
        except ProtocolError:  # which is a reply too
            self._note_reply()
            raise
        else:
            self._note_reply()
        finally:
            self._working -= 1

    def _note_reply(self) -> None:
        self._silent_ticks = 0
        if self._watching is not None and not self._answers.is_set():
            # It has passed over the first ping. While that is open, an error without an id cannot be given to a call.
            self._session = None
            self._watching.cancel()

    def note_task(self) -> None:
        self._has_tasks = True

    def note_work(self) -> None:
        """The child is given something to do: a request, or the answer to a question."""
        self._last_work = time.monotonic()

    async def _watch(self, session: ServerSession, answers: asyncio.Event) -> None:
        try:
            await _ping(session)
            answers.set()
            while not session.link.ended.is_set():
                await self._until_due()
                await self._check(session)
                self._let_one_of_each_go()
        finally:
            answers.set()
            if session is self._session:
                self._let_all_go()

    async def _until_due(self) -> None:
        """A child at work gets no ping unless a request waits: a simple one could take it for a question's answer."""
        while not self._waiting:
            self._wanted.clear()
            try:
                async with asyncio.timeout(min(_IDLE_CHECK, self.spec.hang_timeout)):
                    await self._wanted.wait()
            except TimeoutError:
                if not self._working or self._is_stopped():
                    return

    async def _check(self, session: ServerSession) -> None:
        """Return when the child has answered a ping, or has ended."""
        abandoned, self._silent_ticks = self._abandoned, 0
        ping = session.link.spawn(_ping(session))
        while not (await asyncio.wait([ping], timeout=self.spec.hang_timeout / _TICKS))[0]:
            self._silent_ticks += 1
            if self._silent_ticks < _TICKS:
                continue
            if self._is_stopped() or not self._may_be_at_work():
                log.warning(
                    "A child of %s has not answered for %g s, and is ended.", self._name, self.spec.hang_timeout
                )
                self.silent = False
                await session.link.close()
                return
            self._refuse_all()
        if session is self._session:
            self.silent = False
            self._abandoned -= abandoned  # it has read that they are cancelled

    def _may_be_at_work(self) -> bool:
        in_time = time.monotonic() < self._last_work + self.spec.timeout
        return bool(self._working or ((self._abandoned or self._has_tasks) and in_time))

    def _is_stopped(self) -> bool:
        link = self._session and self._session.link
        return isinstance(link, ProcessLink) and link.is_stopped

    def _let_one_of_each_go(self) -> None:
        for caller, turns in list(self._waiting.items()):
            while turns:
                if not (turn := turns.popleft()).done():
                    turn.set_result(None)
                    break
            if not turns:
                del self._waiting[caller]

    def _let_all_go(self) -> None:
        self.silent = False
        while self._waiting:
            self._let_one_of_each_go()

    def _refuse_all(self) -> None:
        if not self.silent:
            log.warning("A child of %s is busy or has hung. Until it answers, requests for it are refused.", self._name)
        self.silent = True
        while self._waiting:
            for turn in self._waiting.popitem()[1]:
                if not turn.done():
                    turn.set_exception(self._busy())

    def _busy(self) -> ChildBusy:
        cause = f"it is busy with an earlier call, and has not answered for {self.spec.hang_timeout:g} s (hangTimeout)."
        return ChildBusy(self._name, f"{cause} This request was not sent. Try again later.")


async def _ping(session: ServerSession) -> None:
    """An error is an answer too. Revision 2026-07-28 has no `ping`."""
    with suppress(*FAILURES):
        await session.ask(DISCOVER if session.revision == REVISION else "ping", {}, {})
