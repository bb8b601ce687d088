"""Catches a silent loss: a plain step writes through a session that outlives it, and that is later rolled back.

A replay would skip the step, and report success with no row. A false alarm would break a program that works, so
whatever is not known to be open counts as committed.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, Self
from weakref import WeakKeyDictionary

import sqlalchemy
from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine
from sqlalchemy.orm.session import Session, SessionTransaction

from . import drivers, outcomes, statements, unflushed
from .outcomes import Followed, State
from .unflushed import Baseline

# Before version 2, a statement may commit by itself.
_SUPPORTED = not sqlalchemy.__version__.startswith(("0.", "1."))

_current: ContextVar["_Watch | None"] = ContextVar("nonstick_writes", default=None)


class Writes:
    """What one run of a step has written through SQLAlchemy, and not committed by the time it returned."""

    def __init__(self, inputs: Iterable[object]) -> None:
        self._inputs = list(inputs)
        self._left_open: list[Followed] = []
        self._callbacks: list[Callable[[], None]] = []

    def __enter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._watch = _Watch(self._rolled_back)
        inputs, self._inputs = self._inputs, []
        if _SUPPORTED:
            _listen()
            for session in unflushed.sessions_in(inputs):
                self._watch.meet(session)
        self._token = _current.set(self._watch)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _current.reset(self._token)
        if kind is None:  # after a cancellation, the step's thread may still be using its sessions
            self._left_open = self._watch.left_open()
        self._watch.stop()
        del self._watch, self._token

    @property
    def state(self) -> State:
        states = {write.state for write in self._left_open}
        if "rolled back" in states:
            return "rolled back"
        if "open" in states:
            return "open"
        return "committed"

    def on_rollback(self, callback: Callable[[], None]) -> None:
        """Call it once, on the event loop, when `state` is "rolled back". It may be so already."""
        self._callbacks.append(callback)
        if self.state == "rolled back":
            self._rolled_back()

    def _rolled_back(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._tell)

    def _tell(self) -> None:
        if self.state == "rolled back":
            callbacks, self._callbacks = self._callbacks, []
            for callback in callbacks:
                callback()


class _Watch:
    """The sessions and connections that a step uses, while it runs."""

    def __init__(self, on_rollback: Callable[[], None]) -> None:
        self.running = True
        self._on_rollback = on_rollback
        self._sessions: WeakKeyDictionary[Session, Baseline] = WeakKeyDictionary()
        self._written: WeakKeyDictionary[Connection, list[Followed]] = WeakKeyDictionary()
        self._tasks: WeakKeyDictionary[Session | Connection, asyncio.Task[Any] | None] = WeakKeyDictionary()

    def meet(self, session: Session) -> Baseline:
        if session not in self._sessions:
            self.meet_clean(session).note_earlier(session)
        return self._sessions[session]

    def meet_clean(self, session: Session) -> Baseline:
        self._tasks.setdefault(session, _current_task())
        self._sessions[session] = Baseline()
        return self._sessions[session]

    def wrote(self, connection: Connection) -> None:
        for session, baseline in list(self._sessions.items()):
            if baseline.flushing_for_others and unflushed.is_flushing(session):
                return  # as when a query in the step flushes what the handler had added
        writes = [write for write in self._written.get(connection, ()) if write.state == "open"]
        if not any(outcomes.covers(connection, write) for write in writes):
            writes.append(self._follow(connection))
        self._written[connection] = writes
        self._tasks[connection] = _current_task()

    def left_open(self) -> list[Followed]:
        self.running = False
        writes = []
        for connection, written in list(self._written.items()):
            if not self._in_background(connection):
                outcomes.notice_unseen_commit(connection)
                writes += [write for write in written if write.state == "open"]
        for session, baseline in list(self._sessions.items()):
            if not self._in_background(session) and baseline.differs(session) and not unflushed.in_autocommit(session):
                writes.append(self._follow(session))
        return writes

    def stop(self) -> None:
        """A task that the step started still has this in its context."""
        self.running = False
        self._sessions, self._written, self._tasks = WeakKeyDictionary(), WeakKeyDictionary(), WeakKeyDictionary()

    def _follow(self, holder: Session | Connection) -> Followed:
        write = Followed(self._on_rollback)
        outcomes.follow(holder, write)
        return write

    def _in_background(self, holder: Session | Connection) -> bool:
        """Whether it belongs to a task that the step started and did not wait for, which will end its own work."""
        task = self._tasks.get(holder)
        return task is not None and task is not asyncio.current_task() and not task.done()


def _current_task() -> asyncio.Task[Any] | None:
    with suppress(RuntimeError):  # on a thread
        return asyncio.current_task()
    return None


def _watching() -> _Watch | None:
    watch = _current.get()
    if watch is not None and watch.running:
        return watch
    return None


@cache
def _listen() -> None:
    outcomes.listen()
    event.listen(Engine, "after_cursor_execute", _executed)
    event.listen(Session, "after_transaction_create", _session_began)
    event.listen(Session, "do_orm_execute", _session_executes)
    event.listen(Session, "transient_to_pending", _added)
    event.listen(Session, "before_flush", _flushing)
    event.listen(Session, "after_flush_postexec", _flushed)


def _executed(connection: Connection, cursor: Any, statement: str, *_: object) -> None:
    outcomes.notice_statement(connection, statement)
    if watch := _watching():
        no_rows = cursor.rowcount == 0 and cursor.description is None  # SQLite counts rows as it returns them
        if statements.is_write(statement, no_rows=no_rows) and drivers.awaits_commit(connection):
            watch.wrote(connection)


def _session_began(session: Session, transaction: SessionTransaction) -> None:
    """Any change begins a transaction, so a session had none before this."""
    if transaction.parent is None and (watch := _watching()):
        watch.meet_clean(session)


def _session_executes(execution: Any) -> None:
    if watch := _watching():
        watch.meet(execution.session)


def _added(session: Session, instance: object) -> None:
    # What a listener adds during a flush, such as an audit row, follows from what is being flushed.
    if (watch := _watching()) and not unflushed.is_flushing(session):
        watch.meet(session).note_added(instance)


def _flushing(session: Session, *_: object) -> None:
    if watch := _watching():
        baseline = watch.meet(session)
        baseline.flushing_for_others = not baseline.differs(session)


def _flushed(session: Session, _: object) -> None:
    if watch := _watching():
        watch.meet_clean(session)
