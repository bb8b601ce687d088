"""The transaction around a step. The step's session only makes savepoints in it, so nothing commits on its own."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, event
from sqlalchemy.orm import Session

from .drivers import awaits_commit
from .receipts import reporting_failures

_ENDED = (
    "A step with transaction= may not commit or roll back its connection, since its SQL has to commit with its "
    "receipt. Call commit() or rollback() on the session instead."
)


def begin(connection: Connection) -> None:
    with reporting_failures():
        connection.begin()
        if connection.dialect.name == "sqlite":
            # The driver sends BEGIN only before a write, and without one the release of a savepoint would commit.
            # This also waits for the write lock, which SQLite does not do for a transaction that has already read.
            connection.exec_driver_sql("DELETE FROM nonstick_receipts WHERE 0")
    if not awaits_commit(connection):
        raise TypeError(
            "The engine of transaction= is in AUTOCOMMIT mode, so a step's SQL cannot commit with its receipt. "
            "Give it a sessionmaker whose engine has transactions."
        )


@contextmanager
def confined(session: Session, connection: Connection) -> Iterator[None]:
    """Refuse the ways by which a session's user could commit without the receipt."""

    def refuse_commit(_: Connection) -> None:
        connection.invalidate()  # SQLAlchemy does not roll back a transaction that it has tried to commit
        raise RuntimeError(_ENDED)

    def refuse_others(_session: Session, _transaction: object, used: Connection) -> None:
        if used is not connection:
            used.invalidate()  # the session keeps it, and would not ask again
            raise RuntimeError(
                "The session of a step with transaction= turned to another connection, which cannot commit with the "
                "step's receipt. Its get_bind() must give the session's own bind."
            )

    transaction = connection.get_transaction()
    event.listen(session, "after_begin", refuse_others)
    event.listen(connection, "commit", refuse_commit)
    try:
        yield
    finally:
        event.remove(connection, "commit", refuse_commit)
    if transaction is None or not transaction.is_active:
        raise RuntimeError(_ENDED)


def flush(session: Session) -> None:
    """Leave all of the session's changes in the outer transaction."""
    if session.in_transaction():  # with autobegin=False, commit() raises if there is none
        session.commit()
