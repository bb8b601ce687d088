"""Which of the changes that a session has yet to flush were made by a step, and not by its handler before it."""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any
from weakref import WeakSet

from sqlalchemy import inspect
from sqlalchemy.orm import Session, object_session
from sqlalchemy.orm.attributes import instance_state

_FIRST_ITEMS = 20


class Baseline:
    """What one session held when a step first met it. SQLAlchemy announces an add(), but no change or delete()."""

    def __init__(self) -> None:
        self.flushing_for_others = False
        self._added: WeakSet[object] = WeakSet()
        self._deleted: set[object] = set()
        self._changed: dict[object, dict[str, Any]] = {}

    def note_earlier(self, session: Session) -> None:
        self._deleted = {instance_state(each) for each in session.deleted}
        self._changed = {instance_state(each): _changes(each) for each in session.dirty}

    def note_added(self, instance: object) -> None:
        self._added.add(instance_state(instance))

    def differs(self, session: Session) -> bool:
        return (
            any(instance_state(each) in self._added for each in session.new)
            or any(instance_state(each) not in self._deleted for each in session.deleted)
            or any(self._changed_since(each) and session.is_modified(each) for each in session.dirty)
        )

    def _changed_since(self, instance: object) -> bool:
        earlier = self._changed.get(instance_state(instance), {})
        return any(name not in earlier or earlier[name] is not value for name, value in _changes(instance).items())


def sessions_in(inputs: Iterable[object]) -> Iterator[Session]:
    for given in inputs:
        items: Iterable[object] = [given]
        if type(given) in (list, tuple, set):
            assert isinstance(given, Iterable)
            items = islice(given, _FIRST_ITEMS)
        for item in items:
            if (session := _session_of(item)) is not None:
                yield session


def is_flushing(session: Session) -> bool:
    return getattr(session, "_flushing", False)  # no event follows a flush that finds nothing to do


def in_autocommit(session: Session) -> bool:
    """As far as can be told without a connection."""
    if session.bind is None:
        return False
    default = getattr(session.bind.dialect, "_on_connect_isolation_level", None)
    return bool(session.bind.get_execution_options().get("isolation_level", default) == "AUTOCOMMIT")


def _session_of(item: Any) -> Session | None:
    kind = type(item)  # not the object itself, which may be a proxy that runs code for any attribute
    if issubclass(kind, Session):
        session: Session = item
        return session
    asyncio_extension = sys.modules.get("sqlalchemy.ext.asyncio")  # importing it needs greenlet
    if asyncio_extension and issubclass(kind, asyncio_extension.AsyncSession):
        return _session_of(item.sync_session)
    if inspect(kind, raiseerr=False) is not None:
        return object_session(item)
    return None


def _changes(instance: object) -> dict[str, Any]:
    state = instance_state(instance)
    return {name: state.dict.get(name) for name in state.committed_state}
