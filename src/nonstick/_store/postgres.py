"""The store for many machines.

Each write is a single statement, so a replica that freezes holds no lock. `LISTEN` only wakes the
reader of the event log, which also polls.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import asyncpg

from .base import EVENT_TTL, FORMAT, SWEEP_ROWS, TIMEOUT, Row, Store, StoreError, Write, check_format

_POLL = 0.5
_CONNECTIONS = 4
_NOW = "date_part('epoch', statement_timestamp())"
_LIVE = f"(expires IS NULL OR expires > {_NOW})"
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)

# Entry n takes a store from format n to format n + 1.
_MIGRATIONS = [
    """
    CREATE TABLE nonstick_rows (
        key text COLLATE "C" PRIMARY KEY, version bigint NOT NULL, value bytea NOT NULL, expires float8,
        lease float8 NOT NULL, tag text COLLATE "C",
        parent text COLLATE "C" REFERENCES nonstick_rows ON DELETE CASCADE);
    CREATE INDEX ON nonstick_rows (expires) WHERE expires IS NOT NULL;
    CREATE INDEX ON nonstick_rows (tag, expires) WHERE tag IS NOT NULL;
    CREATE INDEX ON nonstick_rows (parent) WHERE parent IS NOT NULL;
    CREATE TABLE nonstick_events (position bigint PRIMARY KEY, topic text NOT NULL, at float8 NOT NULL);

    -- One outcome for each write: 0 written, 1 stale, 2 full. With `together`, any but 0 undoes them all.
    CREATE FUNCTION nonstick_write(
        together boolean, keys text[], expects bigint[], versions bigint[], vals bytea[], ttls float8[],
        leases float8[], tags text[], parents text[], limits bigint[]
    ) RETURNS int[] LANGUAGE plpgsql SET enable_seqscan = off AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
        outcomes int[] := '{}';
        outcome int;
        w record;
    BEGIN
        FOR w IN SELECT *, now + ttl AS ends, CASE WHEN hold > 0 THEN now + hold ELSE 0 END AS held
            FROM unnest(keys, expects, versions, vals, ttls, leases, tags, parents, limits)
                AS u (key, expect, version, value, ttl, hold, tag, parent, most)
        LOOP
            outcome := 0;
            IF w.most IS NOT NULL THEN
                PERFORM pg_advisory_xact_lock(hashtextextended(w.tag, 0));
                SELECT CASE WHEN count(*) >= w.most THEN 2 ELSE 0 END INTO outcome FROM nonstick_rows
                    WHERE tag = w.tag AND (expires IS NULL OR expires > now);
            END IF;
            IF outcome = 0 THEN
                IF w.value IS NULL THEN
                    DELETE FROM nonstick_rows WHERE key = w.key AND version = w.expect;
                ELSIF w.expect <> 0 THEN
                    UPDATE nonstick_rows
                        SET version = w.version, value = w.value, lease = w.held, tag = w.tag,
                            expires = CASE WHEN w.ttl = -1 THEN expires ELSE w.ends END
                        WHERE key = w.key AND version = w.expect AND coalesce(expires > now, true);
                ELSE
                    INSERT INTO nonstick_rows AS r SELECT w.key, w.version, w.value, w.ends, w.held, w.tag, w.parent
                        WHERE w.parent IS NULL OR EXISTS (SELECT FROM nonstick_rows WHERE key = w.parent)
                        ON CONFLICT (key) DO UPDATE
                        SET version = w.version, value = w.value, expires = w.ends, lease = w.held, tag = w.tag
                        WHERE r.expires <= now;
                END IF;
                outcome := CASE WHEN FOUND THEN 0 ELSE 1 END;
            END IF;
            IF together AND outcome <> 0 THEN
                RAISE SQLSTATE 'NS001';
            END IF;
            outcomes := outcomes || outcome;
        END LOOP;
        RETURN outcomes;
    EXCEPTION WHEN SQLSTATE 'NS001' THEN
        RETURN ARRAY[outcome];
    END $$;

    -- The lock makes positions commit in order and without gaps, which a sequence does not.
    CREATE FUNCTION nonstick_publish(topics text[]) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock(hashtextextended('nonstick_events', 0));
        INSERT INTO nonstick_events
            SELECT (SELECT coalesce(max(position), 0) FROM nonstick_events) + n, topic,
                date_part('epoch', clock_timestamp())
            FROM unnest(topics) WITH ORDINALITY AS u (topic, n);
        PERFORM pg_notify('nonstick_events', '');
    END $$;
    """,
]


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._pool: Any = None
        self._opening = asyncio.Lock()
        self._listener: Any = None
        self._woken = asyncio.Event()

    async def _get(self, keys: Sequence[str]) -> Sequence[Row | None]:
        # LATERAL with LIMIT keeps the plan on the index, even one cached while the table was tiny.
        rows = await self._fetch(
            f"SELECT key, value, version, expires - {_NOW}, lease - {_NOW} FROM unnest($1::text[]) AS wanted, "
            f"LATERAL (SELECT * FROM nonstick_rows WHERE key = wanted LIMIT 1) AS found WHERE {_LIVE}",
            keys,
        )
        found = {row[0]: Row(*row[1:]) for row in rows}
        return [found.get(key) for key in keys]

    async def _write(self, groups: Sequence[Sequence[Write]]) -> Sequence[int]:
        outcomes = [0] * len(groups)
        # Every statement takes its row locks in key order, and a limit's lock only in a statement of
        # its own, so that replicas cannot deadlock.
        shared = {n: group[0] for n, group in enumerate(groups) if len(group) == 1 and group[0].limit is None}
        order = sorted(shared, key=lambda n: shared[n].key)
        if order:
            for n, outcome in zip(order, await self._apply([shared[n] for n in order], False), strict=True):
                outcomes[n] = outcome
        for n, group in enumerate(groups):
            if n not in shared:
                outcomes[n] = max(await self._apply(sorted(group, key=lambda w: (w.limit is None, w.key)), True))
        return outcomes

    async def _apply(self, writes: Sequence[Write], together: bool) -> list[int]:
        rows = [(w.key, w.expect, w.version, w.value, w.ttl, w.lease, w.tag, w.parent, w.limit) for w in writes]
        query = "SELECT nonstick_write($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)"
        return list((await self._fetch(query, together, *zip(*rows, strict=True)))[0][0])

    async def _publish(self, topics: Sequence[str]) -> Sequence[None]:
        await self._fetch("SELECT nonstick_publish($1)", topics)
        return [None] * len(topics)

    async def scan(self, tag: str, limit: int) -> list[str]:
        query = (
            f"SELECT key FROM nonstick_rows WHERE tag = $1 AND lease <= {_NOW} AND {_LIVE} ORDER BY expires LIMIT $2"
        )
        return [key for (key,) in await self._fetch(query, tag, limit)]

    async def head(self) -> int:
        return int((await self._fetch("SELECT coalesce(max(position), 0) FROM nonstick_events"))[0][0])

    async def events(self, after: int, limit: int) -> list[tuple[int, str]]:
        query = "SELECT position, topic FROM nonstick_events WHERE position > $1 ORDER BY position LIMIT $2"
        return [(position, topic) for position, topic in await self._fetch(query, after, limit)]

    async def pause(self) -> None:
        if self._listener is None or self._listener.is_closed():
            with suppress(*_FAILURES):
                self._listener = await asyncpg.connect(self._url, timeout=TIMEOUT, command_timeout=TIMEOUT)
                await self._listener.add_listener("nonstick_events", lambda *_: self._woken.set())
                return
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL):
                await self._woken.wait()
        self._woken.clear()

    async def sweep(self) -> int:
        await self._fetch(
            "DELETE FROM nonstick_events WHERE position < "
            f"(SELECT max(position) FROM nonstick_events WHERE at < {_NOW} - {EVENT_TTL})"
        )
        deleted = await self._fetch(
            f"DELETE FROM nonstick_rows WHERE key = ANY(ARRAY(SELECT key FROM nonstick_rows WHERE expires <= {_NOW} "
            f"ORDER BY expires LIMIT {SWEEP_ROWS} FOR UPDATE SKIP LOCKED)) RETURNING 1"
        )
        return len(deleted)

    async def close(self) -> None:
        for connected in (self._listener, self._pool):
            if connected is not None:
                connected.terminate()

    async def _fetch(self, query: str, *values: object) -> list[Any]:
        try:
            async with asyncio.timeout(TIMEOUT):
                pool = self._pool or await self._open()
                connection = await pool.acquire()
                try:
                    return list(await connection.fetch(query, *values))
                except asyncio.CancelledError:
                    # The pool would otherwise wait for a silent server to confirm the cancellation.
                    connection.terminate()
                    raise
                finally:
                    await pool.release(connection)
        except TimeoutError:
            raise StoreError(f"PostgreSQL did not answer within {TIMEOUT} s") from None
        except (ValueError, OverflowError):
            # The driver's own message may quote a piece of the password.
            raise StoreError("the PostgreSQL URL is malformed; check its port, and escape its password") from None
        except _FAILURES as error:
            # The first line only: the details that follow may quote a row.
            raise StoreError(f"PostgreSQL: {str(error).partition(chr(10))[0]}") from None

    async def _open(self) -> Any:
        async with self._opening:
            if self._pool is None:
                connection = await asyncpg.connect(self._url)
                try:
                    await _migrate(connection)
                finally:
                    connection.terminate()
                self._pool = await asyncpg.create_pool(self._url, min_size=0, max_size=_CONNECTIONS, reset=_keep)
        return self._pool


async def _keep(connection: Any) -> None:
    """No statement here leaves anything on its connection, so the pool's reset would be a wasted round trip."""


async def _migrate(connection: Any) -> None:
    if await _format(connection) < FORMAT:
        async with connection.transaction():
            await connection.execute(
                "SELECT pg_advisory_xact_lock(hashtextextended('nonstick_format', 0));"
                "CREATE TABLE IF NOT EXISTS nonstick_format (version int PRIMARY KEY)"
            )
            for version in range(await _format(connection), FORMAT):
                await connection.execute(_MIGRATIONS[version])
                await connection.execute("INSERT INTO nonstick_format VALUES ($1)", version + 1)


async def _format(connection: Any) -> int:
    if await connection.fetchval("SELECT to_regclass('nonstick_format')") is None:
        return 0
    found: int = await connection.fetchval("SELECT coalesce(max(version), 0) FROM nonstick_format")
    check_format(found)
    return found
