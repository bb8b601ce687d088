"""Connections to PostgreSQL, the time that a request may take, and what its failures mean."""

import asyncio
from typing import Any

import asyncpg

from .base import TIMEOUT
from .errors import RejectedError, StoreError
from .postgres_schema import migrate

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

# SQLSTATEs by their start: bad data, a constraint, a serialization failure, a deadlock, and a program limit.
_REJECTIONS = ("22", "23", "40001", "40P01", "54")


class Pool:
    """Up to `size` connections, opened as they are needed."""

    def __init__(self, url: str, size: int) -> None:
        self._url = url
        self._size = size
        self._pool: Any = None
        self._opening = asyncio.Lock()

    async def fetch(self, query: str, *values: object, extra: float = 0) -> list[Any]:
        """The rows of one statement. Once it has a connection, it may take `extra` seconds more than others."""
        allowed: float = TIMEOUT
        started = asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout_at(started + allowed) as timeout:
                pool = self._pool or await self._open()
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
        if self._pool is not None:
            self._pool.terminate()

    async def _open(self) -> Any:
        async with self._opening:
            if self._pool is None:
                connection = await asyncpg.connect(self._url)
                try:
                    await migrate(connection)
                finally:
                    connection.terminate()
                self._pool = await asyncpg.create_pool(self._url, min_size=0, max_size=self._size, reset=_keep)
        return self._pool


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
