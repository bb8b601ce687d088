"""What only the driver knows: SQLAlchemy speaks of a transaction even where the database is in none."""

from sqlalchemy.engine import Connection

_LIBPQ_IDLE = 0


def awaits_commit(connection: Connection) -> bool:
    """Whether a write that was just made on this connection is known to be lost unless it is committed."""
    if connection.dialect.name == "sqlite":
        return getattr(connection.connection.driver_connection, "in_transaction", False)
    if connection.dialect.name == "postgresql":
        return not getattr(connection.connection.dbapi_connection, "autocommit", False)
    return False


def is_idle(connection: Connection) -> bool:
    """Whether the database is known to be in no transaction, as after a commit that went around SQLAlchemy."""
    if connection.closed or connection.invalidated:
        return False
    driver = connection.connection.driver_connection
    if driver is None:
        return False
    match connection.dialect.driver:
        case "pysqlite" | "aiosqlite" | "pysqlcipher":
            try:
                return not driver.in_transaction
            except (ValueError, connection.dialect.loaded_dbapi.Error):  # it has been closed
                return False
        case "psycopg" | "psycopg2":
            return bool(driver.info.transaction_status == _LIBPQ_IDLE)
        case "asyncpg":
            return not driver.is_closed() and not driver.is_in_transaction()
    return False
