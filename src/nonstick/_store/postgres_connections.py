"""Connections to PostgreSQL, the time that a request may take, and what its failures mean."""

import asyncio
import contextvars
from typing import Any

import asyncpg

from .base import FORMAT, TIMEOUT
from .errors import RejectedError, StoreError
from .postgres_schema import migrate, read_format

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

# SQLSTATEs by their start: bad data, a constraint, a serialization failure, a deadlock, and a program limit.
_REJECTIONS = ("22", "23", "40001", "40P01", "54")

# An upgrade takes as long as it must, but a server that has gone silent still ends it.
_UPGRADE_STATEMENT_TIMEOUT = 60


class ConnectionPool:
    """Up to `size` connections, opened as they are needed."""

    def __init__(self, url: str, size: int) -> None:
        self._url = url
        self._size = size
        self._pool: Any = None
        self._opening: asyncio.Task[None] | None = None

    async def fetch(self, query: str, *values: object, extra: float = 0) -> list[Any]:
        """The rows of one statement. Once it has a connection, it may take `extra` seconds more than others."""
        allowed: float = TIMEOUT
        try:
            pool = self._pool or await self._opened()
            started = asyncio.get_running_loop().time()
            async with asyncio.timeout_at(started + allowed) as timeout:
                connection = await pool.acquire()
                try:
                    if extra and not timeout.expired():
                        allowed += extra
                        timeout.reschedule(started + allowed)
                    return await _fetch(connection, query, values)
                finally:
                    await pool.release(connection)
        except TimeoutError:
            raise StoreError(f"PostgreSQL did not answer within {allowed:.0f} s") from None
        except (ValueError, OverflowError):
            # The driver's own message may quote a piece of the password.
            raise StoreError("the PostgreSQL URL is malformed; check its port, and escape its password") from None
        except FAILURES as error:
            # The first line only: the details that follow may quote a row.
            raise StoreError(f"PostgreSQL: {str(error).partition(chr(10))[0]}") from None

    def close(self) -> None:
        if self._opening is not None:
            self._opening.cancel()
        if self._pool is not None:
            self._pool.terminate()

    async def _opened(self) -> Any:
        """The request that starts the opening waits for all of it, and others for the usual time. None cancels it."""
        patience: float | None = TIMEOUT
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(self._open(), context=contextvars.Context())
            # Its failure is no news if all who waited for it have left.
            self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
            patience = None
        opening = self._opening
        await asyncio.wait([opening], timeout=patience)
        if not opening.done():
            raise TimeoutError
        if opening.cancelled():
            raise StoreError("the store was closed")
        opening.result()
        return self._pool

    async def _open(self) -> None:
        async with asyncio.timeout(TIMEOUT) as timeout:
            connection = await asyncpg.connect(self._url, command_timeout=_UPGRADE_STATEMENT_TIMEOUT)
            try:
                found = await read_format(connection)
                if 0 < found < FORMAT and not timeout.expired():
                    timeout.reschedule(None)
                if found < FORMAT:
                    await migrate(connection)
            finally:
                connection.terminate()
        self._pool = await asyncpg.create_pool(self._url, min_size=0, max_size=self._size, reset=_keep)


async def _fetch(connection: Any, query: str, values: tuple[object, ...]) -> list[Any]:
    try:
        return list(await connection.fetch(query, *values))
    except asyncio.CancelledError:
        # The pool would otherwise wait for a silent server to confirm the cancellation.
        connection.terminate()
        raise
    except asyncpg.PostgresError as error:
        if (error.sqlstate or "").startswith(_REJECTIONS):
            # Its name only: even the first line of these may quote a value.
            raise RejectedError(f"PostgreSQL rejected a request: {type(error).__name__}") from None
        raise


async def _keep(connection: Any) -> None:
    """No statement here leaves anything on its connection, so the pool's reset would be a wasted round trip."""
