"""PostgreSQL's tables, and how a database gets them and its functions."""

from contextlib import ExitStack

from .audit import AUDIT_INDEXES
from .base import FORMAT, check_format, log_new_store
from .postgres_audit import AUDIT_FUNCTIONS
from .postgres_driver import PostgresConnection, fetch_value
from .postgres_functions import FUNCTIONS

# Values are `json`, since `jsonb` keeps neither their bytes nor \u0000. A value's `size` is in bytes.
# An operation is in one of the indexes `held` and `listed`. While it is held, its status depends on the time.
# Its steps and renewals change no indexed column, so with the room left in each page they touch no index.
# `tool` and `caller` have hashes, because an index refuses a long text.
_TABLES = """
    CREATE TABLE nonstick_values (
        key text COLLATE "C" PRIMARY KEY, version bigint NOT NULL, expires float8, lease float8 NOT NULL,
        tag text COLLATE "C", size int NOT NULL, value json NOT NULL);
    CREATE INDEX nonstick_values_expires ON nonstick_values (expires) WHERE expires IS NOT NULL;
    CREATE INDEX nonstick_values_tag ON nonstick_values (tag, expires) WHERE tag IS NOT NULL;

    CREATE TABLE nonstick_operations (
        id text COLLATE "C" PRIMARY KEY, version bigint NOT NULL, kind text NOT NULL, server text COLLATE "C" NOT NULL,
        tool text NOT NULL, owner text NOT NULL, caller text NOT NULL, status text COLLATE "C" NOT NULL,
        lapsed_status text COLLATE "C" NOT NULL, holder text, lease float8 NOT NULL, wake float8, expires float8,
        queued boolean NOT NULL, start bigint NOT NULL, length bigint NOT NULL, created float8 NOT NULL,
        updated float8 NOT NULL, task json, approvals jsonb
    ) WITH (fillfactor = 80);
    CREATE INDEX nonstick_operations_held ON nonstick_operations (created, id) WHERE holder IS NOT NULL;
    CREATE INDEX nonstick_operations_listed ON nonstick_operations (server, status, created, id) WHERE holder IS NULL;
    CREATE INDEX nonstick_operations_due ON nonstick_operations (server, wake, id) WHERE wake IS NOT NULL;
    CREATE INDEX nonstick_operations_queued ON nonstick_operations (server) WHERE queued;
    CREATE INDEX nonstick_operations_expires ON nonstick_operations (expires) WHERE expires IS NOT NULL;

    CREATE TABLE nonstick_history (
        operation text COLLATE "C", position bigint, at float8 NOT NULL, type text NOT NULL, tag text COLLATE "C",
        value_expires float8, size int NOT NULL, facts json NOT NULL, value json, PRIMARY KEY (operation, position));
    CREATE INDEX nonstick_history_tag ON nonstick_history (tag, position) WHERE tag IS NOT NULL;
    CREATE INDEX nonstick_history_expires ON nonstick_history (value_expires) WHERE value_expires IS NOT NULL;

    CREATE TABLE nonstick_notifications (position bigint PRIMARY KEY, topic text NOT NULL, at float8 NOT NULL);
"""
_NEW_IN_FORMAT_3 = """
    CREATE INDEX nonstick_operations_tool ON nonstick_operations (hashtext(tool), server, status, created, id)
        WHERE holder IS NULL;
    CREATE INDEX nonstick_operations_caller ON nonstick_operations
        (hashtext(caller), server, status, created, id, hashtext(tool)) WHERE holder IS NULL;
    CREATE INDEX nonstick_operations_approvals ON nonstick_operations (created, id) WHERE approvals IS NOT NULL;

    CREATE TABLE nonstick_audit (
        id text COLLATE "C" PRIMARY KEY, at float8 NOT NULL, expires float8 NOT NULL, server text COLLATE "C" NOT NULL,
        action text NOT NULL, caller text COLLATE "C" NOT NULL, tool text COLLATE "C" NOT NULL,
        outcome text COLLATE "C" NOT NULL, approver text COLLATE "C", operation text COLLATE "C",
        trace text COLLATE "C", details json NOT NULL);
"""


async def migrate(connection: PostgresConnection) -> None:
    """Bring the store to this release's format, in one transaction. If this fails, close the connection."""
    await connection.execute(
        "BEGIN ISOLATION LEVEL READ COMMITTED;"
        "SELECT pg_advisory_xact_lock(hashtextextended('nonstick_format', 0));"
        "CREATE TABLE IF NOT EXISTS nonstick_format (version int PRIMARY KEY)"
    )
    found = await read_format(connection)
    with ExitStack() as until_committed:
        if found < FORMAT:
            if found:
                from .upgrade.log import logged

                until_committed.enter_context(logged(found))
            if found == 3:
                from .upgrade import format_3

                await format_3.convert_postgres(connection)
            elif found == 2:
                from .upgrade import format_2

                await format_2.convert_postgres(connection)
            else:
                await connection.execute(_TABLES)
            if found < 3:
                await connection.execute(";".join([_NEW_IN_FORMAT_3, *AUDIT_INDEXES]))
            await connection.execute(";".join([AUDIT_FUNCTIONS, FUNCTIONS]))
            if found == 1:
                from .upgrade.postgres import convert_format_1

                await convert_format_1(connection)
            await connection.execute(f"INSERT INTO nonstick_format VALUES ({FORMAT})")
        await connection.execute("COMMIT")
    if not found:
        log_new_store("the PostgreSQL database")


async def read_format(connection: PostgresConnection) -> int:
    """Zero for an empty store."""
    if await fetch_value(connection, "SELECT to_regclass('nonstick_format') IS NULL"):
        return 0
    found: int = await fetch_value(connection, "SELECT coalesce(max(version), 0) FROM nonstick_format")
    check_format(found)
    return found
