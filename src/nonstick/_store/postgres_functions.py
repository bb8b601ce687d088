"""The functions that make each request to PostgreSQL a single statement. They are part of the store's format.

Replicas cannot deadlock, because a statement that waits for locks takes them in one order: those of limits,
then values by key, then operations by id. An operation's row stands for its history. Renewals and sweeps skip
the rows that are locked.
"""

from .base import COUNTED, INLINE_BYTES
from .groups import FULL, STALE, WRITTEN
from .postgres_audit import PLANNED_EACH_TIME
from .rows import ABSENT, KEEP

# A plan that is cached while a table is tiny must still be right when a burst has filled it, so these settings
# leave the planner nothing but the indexes. What they forbid looks costly, which would otherwise start the JIT.
_PLANNED = """LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
    SET plan_cache_mode = force_generic_plan SET jit = off"""
_CLOCK = "date_part('epoch', clock_timestamp())"
_LIVE = "coalesce(expires > now, true)"
_ERASED = "value = NULL, size = 0, value_expires = NULL"

_STATUS = "CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END"
_OPERATION = f"""id, version, kind, server, tool, owner, caller, {_STATUS}, holder, lease - now, start, length,
    nonstick_bytes(task), created, updated, now"""
_ENTRY = f"""operation, position, at, type, nonstick_bytes(facts),
    CASE WHEN size <= {INLINE_BYTES} THEN nonstick_bytes(value) END"""
_OF_SERVER = "coalesce(server = of_server, true)"
_DECIDABLE = """approvals IS NOT NULL AND (subject IS NULL OR (
    NOT (caller = subject AND coalesce(approvals ->> 'issuer' = issuer, true)) AND approvals -> 'scopes' ?| scopes))"""
# Jumps through the index from each pair to the next, where DISTINCT would read all of it.
_PAIRS = """WITH RECURSIVE pairs AS (
    (SELECT server, status FROM nonstick_operations WHERE holder IS NULL ORDER BY server, status LIMIT 1)
    UNION ALL
    SELECT later.* FROM pairs AS p, LATERAL (
        SELECT server, status FROM nonstick_operations
        WHERE holder IS NULL AND (server, status) > (p.server, p.status) ORDER BY server, status LIMIT 1
    ) AS later)"""

_TYPES = f"""
    CREATE TYPE nonstick_value_write AS (
        key text, expect bigint, version bigint, value bytea, ttl float8, lease float8, tag text, most bigint);
    CREATE TYPE nonstick_new_entry AS (type text, facts bytea, value bytea, tag text, value_ttl float8);
    CREATE TYPE nonstick_operation_write AS (
        id text, expect bigint, version bigint, kind text, server text, tool text, owner text, caller text,
        status text, lapsed_status text, start bigint, length bigint, holder text, lease float8, wake float8,
        ttl float8, task bytea, queued boolean, most bigint, trim float8, entries nonstick_new_entry[], erase bigint[],
        approvals bytea, audit bytea);
    CREATE TYPE nonstick_group AS (vals nonstick_value_write[], operations nonstick_operation_write[]);
    CREATE TYPE nonstick_operation_row AS (
        id text, version bigint, kind text, server text, tool text, owner text, caller text, status text, holder text,
        lease float8, start bigint, length bigint, task bytea, created float8, updated float8, now float8);
    CREATE TYPE nonstick_entry AS (operation text, position bigint, at float8, type text, facts bytea, value bytea);

    CREATE FUNCTION nonstick_json(bytea) RETURNS json LANGUAGE sql STABLE
        AS $$ SELECT convert_from($1, 'UTF8')::json $$;
    CREATE FUNCTION nonstick_bytes(json) RETURNS bytea LANGUAGE sql STABLE AS $$ SELECT convert_to($1::text, 'UTF8') $$;
    CREATE FUNCTION nonstick_expires(now float8, ttl float8, stored float8) RETURNS float8 LANGUAGE sql IMMUTABLE
        AS $$ SELECT CASE WHEN ttl = {KEEP} THEN stored ELSE now + ttl END $$;
    CREATE FUNCTION nonstick_lease(now float8, lease float8, stored float8) RETURNS float8 LANGUAGE sql IMMUTABLE
        AS $$ SELECT CASE WHEN lease = {KEEP} THEN stored WHEN lease > 0 THEN now + lease ELSE 0 END $$;
"""

_READS = f"""
    CREATE FUNCTION nonstick_get(keys text[], rooms bigint[])
    RETURNS TABLE (n bigint, bytes int, content bytea, at_version bigint, ttl float8, held float8) {_PLANNED} AS $$
    DECLARE
        now float8 := {_CLOCK};
    BEGIN
        RETURN QUERY SELECT ordinal, size, CASE WHEN size <= room THEN nonstick_bytes(value) END, version,
                expires - now, lease - now
            FROM unnest(keys, rooms) WITH ORDINALITY AS u (wanted, room, ordinal),
                LATERAL (SELECT * FROM nonstick_values WHERE key = wanted LIMIT 1) AS v
            WHERE {_LIVE};
    END $$;

    CREATE FUNCTION nonstick_value(ids text[], positions bigint[], rooms bigint[])
    RETURNS TABLE (n bigint, bytes int, content bytea) {_PLANNED} AS $$
    BEGIN
        RETURN QUERY SELECT ordinal, size, CASE WHEN size <= room THEN nonstick_bytes(value) END
            FROM unnest(ids, positions, rooms) WITH ORDINALITY AS u (id, place, room, ordinal),
                LATERAL (SELECT * FROM nonstick_history WHERE operation = id AND position = place LIMIT 1) AS h
            WHERE value IS NOT NULL;
    END $$;

    CREATE FUNCTION nonstick_operation(ids text[]) RETURNS SETOF nonstick_operation_row {_PLANNED} AS $$
    DECLARE
        now float8 := {_CLOCK};
    BEGIN
        RETURN QUERY SELECT {_OPERATION} FROM unnest(ids) AS wanted,
            LATERAL (SELECT * FROM nonstick_operations WHERE id = wanted LIMIT 1) AS o;
    END $$;

    CREATE FUNCTION nonstick_entries(id text, start bigint, stop bigint) RETURNS SETOF nonstick_entry {_PLANNED} AS $$
    BEGIN
        RETURN QUERY SELECT {_ENTRY} FROM nonstick_history
            WHERE operation = id AND position >= start AND position < stop ORDER BY position;
    END $$;

    CREATE FUNCTION nonstick_find(wanted text) RETURNS SETOF nonstick_entry {_PLANNED} AS $$
    BEGIN
        RETURN QUERY SELECT {_ENTRY} FROM nonstick_history WHERE tag = wanted ORDER BY position DESC LIMIT 1;
    END $$;

    CREATE FUNCTION nonstick_due(of_server text, most bigint) RETURNS SETOF nonstick_operation_row {_PLANNED} AS $$
    DECLARE
        now float8 := {_CLOCK};
    BEGIN
        RETURN QUERY SELECT {_OPERATION} FROM nonstick_operations
            WHERE server = of_server AND wake <= now AND lease <= now ORDER BY wake, id LIMIT most;
    END $$;

    CREATE FUNCTION nonstick_counts(of_server text, subject text, issuer text, scopes text[])
    RETURNS TABLE (counted text, total bigint, age float8) {_PLANNED} AS $$
    DECLARE
        now float8 := {_CLOCK};
    BEGIN
        RETURN QUERY {_PAIRS}
        SELECT name, sum(n)::bigint, now - min(since) FROM (
            SELECT {_STATUS} AS name, 1 AS n,
                CASE WHEN lease <= now THEN greatest(lease, updated) ELSE updated END AS since
            FROM nonstick_operations WHERE holder IS NOT NULL AND {_OF_SERVER} AND {_LIVE}
            UNION ALL
            SELECT 'approvals', count(*), min(updated)
            FROM nonstick_operations WHERE {_DECIDABLE} AND {_OF_SERVER} AND {_LIVE}
            UNION ALL
            SELECT p.status, free.* FROM (SELECT * FROM pairs WHERE {_OF_SERVER} AND status IN {COUNTED}) AS p,
            LATERAL (
                SELECT count(*), min(updated) FROM nonstick_operations
                WHERE holder IS NULL AND server = p.server AND status = p.status AND {_LIVE}
            ) AS free
        ) AS parts WHERE n > 0 AND name IN {(*COUNTED, "approvals")} GROUP BY name;
    END $$;

    CREATE FUNCTION nonstick_scan(wanted text, most bigint) RETURNS SETOF text {_PLANNED} AS $$
    DECLARE
        now float8 := {_CLOCK};
    BEGIN
        RETURN QUERY SELECT key FROM nonstick_values WHERE tag = wanted AND lease <= now AND {_LIVE}
            ORDER BY expires LIMIT most;
    END $$;
"""

_WRITES = f"""
    CREATE FUNCTION nonstick_put_value(w nonstick_value_write, now float8) RETURNS boolean LANGUAGE plpgsql AS $$
    BEGIN
        IF w.value IS NULL THEN
            DELETE FROM nonstick_values WHERE key = w.key AND version = w.expect AND version <> {ABSENT};
        ELSIF w.expect <> {ABSENT} THEN
            UPDATE nonstick_values SET version = w.version, expires = nonstick_expires(now, w.ttl, expires),
                lease = nonstick_lease(now, w.lease, lease), tag = w.tag, size = length(w.value),
                value = nonstick_json(w.value)
            WHERE key = w.key AND version = w.expect AND {_LIVE};
        ELSE
            INSERT INTO nonstick_values AS old VALUES (w.key, w.version, nonstick_expires(now, w.ttl, NULL),
                nonstick_lease(now, w.lease, 0), w.tag, length(w.value), nonstick_json(w.value))
            ON CONFLICT (key) DO UPDATE SET version = w.version, expires = excluded.expires, lease = excluded.lease,
                tag = w.tag, size = excluded.size, value = excluded.value
            WHERE old.expires <= now;
        END IF;
        RETURN FOUND;
    END $$;

    -- Its row, and what is seldom written with it. `nonstick_put_histories` has to follow.
    CREATE FUNCTION nonstick_put_operation(w nonstick_operation_write, now float8) RETURNS boolean
    LANGUAGE plpgsql AS $$
    DECLARE
        wakes float8 := CASE WHEN w.wake = 0 THEN 0 ELSE now + w.wake END;
        hold float8 := CASE WHEN w.holder IS NULL THEN 0 ELSE w.lease END;
    BEGIN
        IF w.expect = {ABSENT} THEN
            INSERT INTO nonstick_operations VALUES (w.id, w.version, w.kind, w.server, w.tool, w.owner, w.caller,
                w.status, w.lapsed_status, w.holder, nonstick_lease(now, hold, 0), wakes,
                nonstick_expires(now, w.ttl, NULL), w.queued, w.start, w.length, now, now, nonstick_json(w.task),
                nonstick_json(w.approvals)::jsonb)
            ON CONFLICT (id) DO NOTHING;
        END IF;
        -- An insert that met a row goes on to here, since that row may be a placeholder.
        IF NOT FOUND THEN
            UPDATE nonstick_operations SET version = w.version, kind = w.kind, server = w.server, tool = w.tool,
                owner = w.owner, caller = w.caller, status = w.status, lapsed_status = w.lapsed_status,
                holder = w.holder, lease = nonstick_lease(now, hold, lease), wake = wakes,
                expires = nonstick_expires(now, w.ttl, expires), queued = w.queued, start = w.start,
                length = w.length, created = CASE WHEN start = w.start THEN created ELSE now END, updated = now,
                task = nonstick_json(w.task), approvals = nonstick_json(w.approvals)::jsonb
            WHERE id = w.id AND version = w.expect;
        END IF;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
        IF w.audit IS NOT NULL THEN
            PERFORM nonstick_append_audit(w.audit);
        END IF;
        IF w.trim IS NOT NULL THEN
            -- Entries are in the order of their age, so this reads only those that go, and one more.
            DELETE FROM nonstick_history WHERE operation = w.id AND position < coalesce((
                SELECT position FROM nonstick_history WHERE operation = w.id AND position < w.start
                    AND at > now - w.trim ORDER BY position LIMIT 1), w.start);
        END IF;
        RETURN true;
    END $$;

    -- What the writes that were `made` do to their histories, all in two statements.
    CREATE FUNCTION nonstick_put_histories(writes nonstick_operation_write[], made boolean[], now float8) RETURNS void
    LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO nonstick_history
        SELECT w.id, w.length - cardinality(w.entries) + e.ordinality - 1, now, e.type, e.tag,
            CASE WHEN e.value IS NOT NULL THEN now + e.value_ttl END, coalesce(length(e.value), 0),
            nonstick_json(e.facts), nonstick_json(e.value)
        FROM unnest(writes) WITH ORDINALITY AS w, unnest(w.entries) WITH ORDINALITY AS e WHERE made[w.ordinality];
        -- A join could be planned, while the table is tiny, to read all of it.
        UPDATE nonstick_history SET {_ERASED} WHERE ctid = ANY(ARRAY(
            SELECT (SELECT ctid FROM nonstick_history WHERE operation = w.id AND position = erased)
            FROM unnest(writes) WITH ORDINALITY AS w, unnest(w.erase) AS erased WHERE made[w.ordinality]));
    END $$;

    -- Writes that have no limit and stand alone. They come in the order of their locks.
    CREATE FUNCTION nonstick_write_each(vals nonstick_value_write[], operations nonstick_operation_write[])
    RETURNS boolean[] {_PLANNED} AS $$
    DECLARE
        now float8 := {_CLOCK};
        made boolean[] := '{{}}';
        v nonstick_value_write;
        o nonstick_operation_write;
    BEGIN
        FOREACH v IN ARRAY vals LOOP
            made := made || nonstick_put_value(v, now);
        END LOOP;
        FOREACH o IN ARRAY operations LOOP
            made := made || nonstick_put_operation(o, now);
        END LOOP;
        IF cardinality(operations) > 0 THEN
            PERFORM nonstick_put_histories(operations, made[cardinality(vals) + 1:], now);
        END IF;
        RETURN made;
    END $$;

    -- A row that does not exist is locked by inserting a placeholder at the version of an absent row, which is
    -- never committed. Limits share 1,024 locks, because the server's table of locks is small.
    CREATE FUNCTION nonstick_lock(scopes text[], keys text[], ids text[]) RETURNS void LANGUAGE plpgsql AS $$
    DECLARE
        bucket int;
    BEGIN
        FOR bucket IN SELECT DISTINCT hashtext(scope) & 1023 FROM unnest(scopes) AS scope ORDER BY 1 LOOP
            PERFORM pg_advisory_xact_lock(hashtext('nonstick_limits'), bucket);
        END LOOP;
        INSERT INTO nonstick_values SELECT wanted, {ABSENT}, 0, 0, NULL, 0, 'null' FROM unnest(keys) AS wanted
            ON CONFLICT (key) DO UPDATE SET version = {ABSENT} WHERE false;
        INSERT INTO nonstick_operations
            SELECT wanted, {ABSENT}, '', '', '', '', '', '', '', NULL, 0, NULL, NULL, false, -1, 0, 0, 0, NULL, NULL
            FROM unnest(ids) AS wanted
            ON CONFLICT (id) DO UPDATE SET version = {ABSENT} WHERE false;
    END $$;

    -- Adds to the count of a scope, if it is one of those that are counted.
    CREATE FUNCTION nonstick_add(counts bigint[], scopes text[], scope text, amount int) RETURNS bigint[]
    LANGUAGE plpgsql IMMUTABLE AS $$
    DECLARE
        n int := array_position(scopes, scope);
    BEGIN
        IF n IS NOT NULL THEN
            counts[n] := counts[n] + amount;
        END IF;
        RETURN counts;
    END $$;

    -- Any groups. With all of their rows locked, each is checked and then written, so nothing is ever undone.
    -- `keys` and `ids` are those of all the writes, each once and in the order of their locks. `tags` and `servers`
    -- are what the limits count. Each such scope is counted once, and `counts` follows the writes from there.
    CREATE FUNCTION nonstick_write_groups(groups nonstick_group[], keys text[], ids text[], tags text[], servers text[])
    RETURNS int[] {_PLANNED} AS $$
    DECLARE
        scopes text[] := ARRAY(SELECT 'tag ' || unnest(tags)) || ARRAY(SELECT 'queue ' || unnest(servers));
        now float8;
        counts bigint[];
        trial bigint[];
        outcomes int[] := '{{}}';
        outcome int;
        g nonstick_group;
        v nonstick_value_write;
        o nonstick_operation_write;
        is_current boolean;
        counted_in text;
    BEGIN
        PERFORM nonstick_lock(scopes, keys, ids);
        now := {_CLOCK};
        counts := ARRAY(SELECT (SELECT count(*) FROM nonstick_values WHERE tag = t AND {_LIVE}) FROM unnest(tags) AS t)
            || ARRAY(SELECT (SELECT count(*) FROM nonstick_operations WHERE server = s AND queued)
                FROM unnest(servers) AS s);
        FOREACH g IN ARRAY groups LOOP
            outcome := {WRITTEN};
            trial := counts;
            FOREACH v IN ARRAY g.vals LOOP
                SELECT CASE WHEN v.value IS NULL THEN v.expect = nullif(version, {ABSENT})
                        WHEN {_LIVE} THEN v.expect = version ELSE v.expect = {ABSENT} END,
                    CASE WHEN {_LIVE} THEN 'tag ' || tag END
                    INTO is_current, counted_in FROM nonstick_values WHERE key = v.key;
                IF NOT FOUND THEN  -- an earlier group deleted it
                    is_current := v.expect = {ABSENT} AND v.value IS NOT NULL;
                END IF;
                IF is_current IS NOT TRUE THEN
                    outcome := {STALE};
                ELSIF outcome = {WRITTEN} AND trial[array_position(scopes, 'tag ' || v.tag)] >= v.most THEN
                    outcome := {FULL};
                END IF;
                trial := nonstick_add(trial, scopes, counted_in, -1);
                trial := nonstick_add(trial, scopes, 'tag ' || v.tag, (v.value IS NOT NULL)::int);
            END LOOP;
            FOREACH o IN ARRAY g.operations LOOP
                SELECT version = o.expect, CASE WHEN queued THEN 'queue ' || server END
                    INTO is_current, counted_in FROM nonstick_operations WHERE id = o.id;
                trial := nonstick_add(trial, scopes, counted_in, -1);
                IF NOT is_current THEN
                    outcome := {STALE};
                ELSIF outcome = {WRITTEN} AND trial[array_position(scopes, 'queue ' || o.server)] >= o.most THEN
                    outcome := {FULL};
                END IF;
                trial := nonstick_add(trial, scopes, 'queue ' || o.server, o.queued::int);
            END LOOP;
            IF outcome = {WRITTEN} THEN
                counts := trial;
                FOREACH v IN ARRAY g.vals LOOP
                    PERFORM nonstick_put_value(v, now);
                END LOOP;
                FOREACH o IN ARRAY g.operations LOOP
                    PERFORM nonstick_put_histories(ARRAY[o], ARRAY[nonstick_put_operation(o, now)], now);
                END LOOP;
            END IF;
            outcomes := outcomes || outcome;
        END LOOP;
        DELETE FROM nonstick_values WHERE key = ANY(keys) AND version = {ABSENT};
        DELETE FROM nonstick_operations WHERE id = ANY(ids) AND version = {ABSENT};
        RETURN outcomes;
    END $$;

    -- These two never wait. A row that is locked is left as it is, and counts as held if its token still matches.
    CREATE FUNCTION nonstick_renew_operation(wanted text, token text, hold float8) RETURNS boolean {_PLANNED} AS $$
    BEGIN
        -- With "=", the planner could take the index of held operations for that of ids.
        PERFORM FROM nonstick_operations WHERE id = wanted AND holder IS NOT DISTINCT FROM token FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            UPDATE nonstick_operations SET lease = nonstick_lease({_CLOCK}, hold, lease) WHERE id = wanted;
        ELSE
            PERFORM FROM nonstick_operations WHERE id = wanted AND holder IS NOT DISTINCT FROM token;
        END IF;
        RETURN FOUND;
    END $$;

    CREATE FUNCTION nonstick_renew_value(wanted text, token bigint, hold float8, ttl float8) RETURNS boolean
    {_PLANNED} AS $$
    DECLARE
        now float8 := {_CLOCK};
    BEGIN
        PERFORM FROM nonstick_values WHERE key = wanted AND version = token AND {_LIVE} FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            UPDATE nonstick_values
            SET lease = nonstick_lease(now, hold, lease), expires = nonstick_expires(now, ttl, expires)
            WHERE key = wanted;
        ELSE
            PERFORM FROM nonstick_values WHERE key = wanted AND version = token AND {_LIVE};
        END IF;
        RETURN FOUND;
    END $$;

    -- The lock makes positions commit in order and without gaps, which a sequence does not.
    CREATE FUNCTION nonstick_notify(topics text[]) RETURNS void {_PLANNED} AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock(hashtextextended('nonstick_notifications', 0));
        INSERT INTO nonstick_notifications
            SELECT (SELECT coalesce(max(position), 0) FROM nonstick_notifications) + n, topic, {_CLOCK}
            FROM unnest(topics) WITH ORDINALITY AS u (topic, n);
        PERFORM pg_notify('nonstick_notifications', '');
    END $$;
"""


def _select(name: str, later: str, order: str) -> str:
    """A function that merges the first page of those that are held with that of each server's each status."""
    page = f"""(created, id) {later} (after_created, after_id) AND {_LIVE} AND coalesce(kind = of_kind, true)
        AND (of_tool IS NULL OR (hashtext(tool) = hashtext(of_tool) AND tool = of_tool))
        AND (of_caller IS NULL OR (hashtext(caller) = hashtext(of_caller) AND caller = of_caller))
        ORDER BY created {order}, id {order} LIMIT most"""
    wanted = f"{_OF_SERVER} AND coalesce({_STATUS} = of_status, true) AND {page}"
    return f"""
    CREATE FUNCTION {name}(
        of_status text, of_kind text, of_server text, of_tool text, of_caller text, after_created float8,
        after_id text, most bigint, with_approvals boolean, subject text, issuer text, scopes text[]
    ) RETURNS SETOF nonstick_operation_row {PLANNED_EACH_TIME} AS $$
    DECLARE
        now float8 := {_CLOCK};
    BEGIN
        IF with_approvals THEN
            RETURN QUERY SELECT {_OPERATION} FROM nonstick_operations WHERE {_DECIDABLE} AND {wanted};
            RETURN;
        END IF;
        RETURN QUERY {_PAIRS}
        SELECT {_OPERATION} FROM (
            (SELECT * FROM nonstick_operations WHERE holder IS NOT NULL AND {wanted})
            UNION ALL
            SELECT page.* FROM pairs AS p, LATERAL (
                SELECT * FROM nonstick_operations
                WHERE holder IS NULL AND server = p.server AND status = p.status AND {page}
            ) AS page WHERE coalesce(p.server = of_server, true) AND coalesce(p.status = of_status, true)
        ) AS pages ORDER BY created {order}, id {order} LIMIT most;
    END $$;
    """


_SELECTS = [_select("nonstick_oldest", ">", "ASC"), _select("nonstick_newest", "<", "DESC")]


def _sweep(name: str, expired: str, remove: str) -> str:
    """A function that runs `remove` for each `r` of the `expired`, until it has `spent` its bytes."""
    return f"""
    CREATE FUNCTION {name}(most int, bytes bigint, entry_bytes int) RETURNS int {_PLANNED} AS $$
    DECLARE
        now float8 := {_CLOCK};
        removed int := 0;
        spent bigint := 0;
        r record;
    BEGIN
        FOR r IN {expired} LIMIT most FOR UPDATE SKIP LOCKED LOOP
            {remove}
            IF spent >= bytes THEN
                RETURN most;
            END IF;
            removed := removed + 1;
        END LOOP;
        RETURN removed;
    END $$;
    """


_SWEEPS = [
    _sweep(
        "nonstick_sweep_values",
        "SELECT key, size FROM nonstick_values WHERE expires <= now ORDER BY expires",
        "DELETE FROM nonstick_values WHERE key = r.key; spent := spent + r.size;",
    ),
    _sweep(
        "nonstick_sweep_operations",
        "SELECT id FROM nonstick_operations WHERE expires <= now ORDER BY expires",
        """DELETE FROM nonstick_operations WHERE id = r.id;
        WITH gone AS (DELETE FROM nonstick_history WHERE operation = r.id RETURNING size)
            SELECT spent + coalesce(sum(size + entry_bytes), 0) INTO spent FROM gone;""",
    ),
    _sweep(
        "nonstick_sweep_history",
        "SELECT operation, position, size FROM nonstick_history WHERE value_expires <= now ORDER BY value_expires",
        f"""UPDATE nonstick_history SET {_ERASED} WHERE operation = r.operation AND position = r.position;
        spent := spent + r.size;""",
    ),
]

FUNCTIONS = "".join([_TYPES, _READS, _WRITES, *_SELECTS, *_SWEEPS])
