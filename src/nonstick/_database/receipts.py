"""The table of receipts, and all SQL on it. Each function takes a sync connection; `run_sync` makes one of an async.

A key gets one receipt, and the first to commit it wins: a step's transaction with its value, or a fence with an error.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import DBAPIError, StatementError

DDL = """\
CREATE TABLE IF NOT EXISTS nonstick_receipts (
    key TEXT PRIMARY KEY,
    value BYTEA,
    error BYTEA,
    expires DOUBLE PRECISION NOT NULL
);
CREATE INDEX IF NOT EXISTS nonstick_receipts_expires ON nonstick_receipts (expires);
"""

SWEEP_ROWS = 500

# The database's clock, on which all replicas agree, for each dialect that is supported.
NOW = {
    "postgresql": "date_part('epoch', statement_timestamp())",
    "sqlite": "((julianday('now') - 2440587.5) * 86400)",
}

# Whoever has inserted a receipt blocks others with that key until it commits. If it freezes, PostgreSQL ends it.
_COMMIT_WITHIN = "10s"


class Receipt(NamedTuple):
    value: bytes | None  # the step's value as JSON, if its transaction committed
    error: str | None  # else the text with which the key was closed: no transaction can commit under it any more


class ReceiptError(Exception):
    """The author's database could not read or write a receipt. The text never holds a step's value."""


class MissingTableError(ReceiptError, RuntimeError):
    """Unlike an outage, this does not pass by itself."""


class _Unprinted(bytes):
    """SQLAlchemy prints a statement's parameters, in its errors and with `echo=True`."""

    def __repr__(self) -> str:
        return "<hidden>"


@contextmanager
def reporting_failures() -> Iterator[None]:
    try:
        yield
    except (ReceiptError, TypeError):
        raise
    except Exception as error:  # SQLAlchemy does not wrap all of a driver's failures to connect
        raise ReceiptError(f"The table nonstick_receipts could not be used: {_summary(error)}") from None


def make_table(connection: Connection) -> None:
    if _has_table(connection):  # asked first, since even IF NOT EXISTS needs the right to create
        return
    try:
        with connection.begin():
            for statement in DDL.strip().split(";\n"):
                connection.exec_driver_sql(statement)
    except DBAPIError as error:
        if not _has_table(connection):  # else another replica was first
            raise MissingTableError(
                f"The table nonstick_receipts is missing, and could not be made: {_summary(error)}\n"
                f"Make it as follows, and grant SELECT, INSERT and DELETE on it to the server's role.\n\n{DDL}"
            ) from None


def find(connection: Connection, key: str) -> Receipt | None:
    """In a transaction of its own: under SERIALIZABLE, steps that read and wrote this table would abort each other."""
    with reporting_failures(), connection.begin():
        query = text(f"SELECT value, error FROM {_table(connection)} WHERE key = :key")
        row = connection.execute(query, {"key": key}).first()
    if row is None:
        return None
    if row.value is None:
        return Receipt(None, bytes(row.error).decode(errors="surrogatepass"))
    return Receipt(bytes(row.value), None)


def commit(connection: Connection, key: str, receipt: Receipt, keep: float) -> Receipt:
    """End the open transaction: with this receipt, or by rolling back if the key has one. Gives the one that stands."""
    failure = ReceiptError("The table nonstick_receipts had a receipt with this key, which then expired.")
    try:
        inserted = _insert(connection, key, receipt, keep)
    except ReceiptError as error:  # above READ COMMITTED, this is how a race is lost
        inserted, failure = False, error
    if inserted:
        _commit(connection)
        return receipt
    connection.rollback()
    if (standing := find(connection, key)) is None:
        raise failure
    return standing


def sweep(connection: Connection) -> int:
    """Delete one batch of expired receipts, and count them."""
    expired = f"SELECT key FROM nonstick_receipts WHERE expires < {NOW[connection.dialect.name]} LIMIT {SWEEP_ROWS}"
    with connection.begin():
        return connection.execute(text(f"DELETE FROM nonstick_receipts WHERE key IN ({expired})")).rowcount


def _table(connection: Connection) -> str:
    """With its schema, as the connection found that before its first step: a step may set `search_path`."""
    if connection.dialect.name != "postgresql":
        return "nonstick_receipts"
    if "nonstick_schema" not in connection.info:
        query = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = 'nonstick_receipts'::regclass"
        connection.info["nonstick_schema"] = connection.exec_driver_sql(query).scalar_one()
    return f"{connection.info['nonstick_schema']}.nonstick_receipts"


def _has_table(connection: Connection) -> bool:
    with connection.begin():
        return inspect(connection).has_table("nonstick_receipts")


def _insert(connection: Connection, key: str, receipt: Receipt, keep: float) -> bool:
    row: dict[str, object] = {"key": key, "value": None, "error": None, "keep": float(keep)}
    if receipt.value is not None:
        row["value"] = _Unprinted(receipt.value)
    if receipt.error is not None:  # as bytes, since PostgreSQL's text cannot hold every string
        row["error"] = _Unprinted(receipt.error.encode(errors="surrogatepass"))
    statement = text(
        f"INSERT INTO {_table(connection)} (key, value, error, expires) "
        f"VALUES (:key, :value, :error, {NOW[connection.dialect.name]} + :keep) ON CONFLICT (key) DO NOTHING"
    )
    with reporting_failures():
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{_COMMIT_WITHIN}'")
        return connection.execute(statement, row).rowcount == 1


def _commit(connection: Connection) -> None:
    try:
        connection.commit()
    except BaseException:
        # SQLite stays in a transaction whose commit failed, and the pool's next user could commit it.
        connection.invalidate()
        raise


def _summary(error: BaseException) -> str:
    """The driver's first line. Those after it may quote the row."""
    if isinstance(error, StatementError) and error.orig is not None:
        error = error.orig
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
