"""What only the driver knows: SQLAlchemy speaks of a transaction even where the database is in none."""

from sqlalchemy.engine import Connection


def awaits_commit(connection: Connection) -> bool:
    """Whether a write that was just made on this connection is lost unless it is committed."""
    pooled = connection.connection
    if connection.dialect.name == "sqlite":
        return getattr(pooled.driver_connection, "in_transaction", False) is True
    autocommit = getattr(pooled.dbapi_connection, "autocommit", None)
    if callable(autocommit):  # MySQL's drivers set it with a method, and read it with another
        return not getattr(pooled.driver_connection, "get_autocommit", lambda: True)()
    return autocommit is not None and not autocommit
