"""Follows a step's write to its commit or rollback, whoever ends the transaction, and on whichever thread.

A write waits on its session until it is flushed, and then on its connection. It is kept on those objects, and not in a
table of ours, so that it goes when they do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine
from sqlalchemy.engine.interfaces import ExceptionContext
from sqlalchemy.orm.session import Session, SessionTransaction

from . import drivers, statements

State = Literal["committed", "open", "rolled back"]

_ATTRIBUTE = "_nonstick_waiting"


@dataclass(slots=True, eq=False)
class Followed:
    on_rollback: Callable[[], None]
    state: State = "open"
    savepoints: int = 0  # those that began after it and are still open, whose rollback it survives

    def lose(self) -> None:
        self.state = "rolled back"
        self.on_rollback()


class _OpenWrites:
    """Those of one session or connection."""

    def __init__(self) -> None:
        self.open: list[Followed] = []
        self.committing: list[Followed] = []  # SQLAlchemy announces a commit before it, and only a failure after it

    def take(self) -> list[Followed]:
        taken, self.open = self.open, []
        return taken

    def commit(self) -> None:
        self.committing = self.take()
        for write in self.committing:
            write.state = "committed"

    def roll_back(self) -> None:
        for write in self.take():
            write.lose()

    def __del__(self) -> None:
        self.roll_back()  # as the pool does for a connection that was dropped


def follow(holder: Session | Connection, write: Followed) -> None:
    if _writes_of(holder) is None:
        setattr(holder, _ATTRIBUTE, _OpenWrites())
    getattr(holder, _ATTRIBUTE).open.append(write)


def covers(connection: Connection, write: Followed) -> bool:
    """Whether a write made now would end as this one does."""
    writes = _writes_of(connection)
    return writes is not None and write.savepoints == 0 and write in writes.open


def notice_unseen_commit(connection: Connection) -> None:
    """The author may have called the driver's own commit()."""
    if (writes := _writes_of(connection)) and writes.open and drivers.is_idle(connection):
        writes.commit()


def notice_statement(connection: Connection, statement: str) -> None:
    if (writes := _writes_of(connection)) and writes.open and statements.is_commit(statement):
        writes.commit()


def listen() -> None:
    event.listen(Engine, "begin", _begin)
    event.listen(Engine, "commit", _commit)
    event.listen(Engine, "commit_twophase", _commit)
    event.listen(Engine, "rollback", _rollback)
    event.listen(Engine, "rollback_twophase", _rollback)
    event.listen(Engine, "handle_error", _error)
    event.listen(Engine, "savepoint", _savepoint)
    event.listen(Engine, "release_savepoint", _release_savepoint)
    event.listen(Engine, "rollback_savepoint", _rollback_savepoint)
    event.listen(Session, "after_flush", _session_flushed)
    event.listen(Session, "after_commit", _session_committed)
    event.listen(Session, "after_rollback", _session_rolled_back)
    event.listen(Session, "after_transaction_end", _session_transaction_ended)


def _writes_of(holder: Session | Connection | None) -> _OpenWrites | None:
    return getattr(holder, _ATTRIBUTE, None)


def _begin(connection: Connection) -> None:
    if writes := _writes_of(connection):
        writes.committing = []


def _commit(holder: Session | Connection, *_: object) -> None:
    if writes := _writes_of(holder):
        writes.commit()


def _rollback(connection: Connection, *_: object) -> None:
    notice_unseen_commit(connection)
    if writes := _writes_of(connection):
        writes.roll_back()


def _error(context: ExceptionContext) -> None:
    connection = context.connection
    if connection is None or not (writes := _writes_of(connection)):
        return
    in_commit = context.statement is None and connection.in_transaction()
    if in_commit and isinstance(context.original_exception, Exception):  # a cancelled commit has probably been sent
        failed, writes.committing = writes.committing, []
        for write in failed:
            write.lose()


def _savepoint(connection: Connection, *_: object) -> None:
    if writes := _writes_of(connection):
        for write in writes.open:
            write.savepoints += 1


def _release_savepoint(connection: Connection, *_: object) -> None:
    if writes := _writes_of(connection):
        for write in writes.open:
            write.savepoints = max(write.savepoints - 1, 0)


def _rollback_savepoint(connection: Connection, *_: object) -> None:
    if writes := _writes_of(connection):
        for write in writes.take():
            if write.savepoints == 0:
                write.lose()
            else:
                write.savepoints -= 1
                writes.open.append(write)


def _session_flushed(session: Session, _: object) -> None:
    if not (writes := _writes_of(session)) or not writes.open:
        return
    connections = _connections(session)
    # Of several, nothing tells which one took the write. They end together.
    if connections and all(map(drivers.awaits_commit, connections)):
        for write in writes.take():
            follow(connections[0], write)
    else:
        writes.commit()


def _session_committed(session: Session) -> None:
    _commit(session)
    # A test's set-up may keep the connection in an outer transaction, which the program knows nothing of.
    if not session.in_nested_transaction():
        for connection in _connections(session):
            _commit(connection)


def _session_rolled_back(session: Session) -> None:
    if writes := _writes_of(session):
        writes.roll_back()


def _session_transaction_ended(session: Session, transaction: SessionTransaction) -> None:
    """This is all that close() announces. After a commit, nothing is left to lose."""
    if transaction.parent is None or transaction.nested:
        _session_rolled_back(session)


def _connections(session: Session) -> list[Connection]:
    held: dict[Any, Any] = getattr(session.get_transaction(), "_connections", {})  # public only from SQLAlchemy 2.1
    return [each for each in held if isinstance(each, Connection)]
