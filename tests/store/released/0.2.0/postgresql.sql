SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE TYPE public.nonstick_entry AS (
	operation text,
	"position" bigint,
	at double precision,
	type text,
	facts bytea,
	value bytea
);
CREATE TYPE public.nonstick_new_entry AS (
	type text,
	facts bytea,
	value bytea,
	tag text,
	value_ttl double precision
);
CREATE TYPE public.nonstick_operation_write AS (
	id text,
	expect bigint,
	version bigint,
	kind text,
	server text,
	tool text,
	owner text,
	caller text,
	status text,
	lapsed_status text,
	start bigint,
	length bigint,
	holder text,
	lease double precision,
	wake double precision,
	ttl double precision,
	task bytea,
	queued boolean,
	most bigint,
	"trim" double precision,
	entries public.nonstick_new_entry[],
	erase bigint[],
	approvals bytea,
	audit bytea
);
CREATE TYPE public.nonstick_value_write AS (
	key text,
	expect bigint,
	version bigint,
	value bytea,
	ttl double precision,
	lease double precision,
	tag text,
	most bigint
);
CREATE TYPE public.nonstick_group AS (
	vals public.nonstick_value_write[],
	operations public.nonstick_operation_write[]
);
CREATE TYPE public.nonstick_operation_row AS (
	id text,
	version bigint,
	kind text,
	server text,
	tool text,
	owner text,
	caller text,
	status text,
	holder text,
	lease double precision,
	start bigint,
	length bigint,
	task bytea,
	created double precision,
	updated double precision,
	now double precision
);
CREATE FUNCTION public.nonstick_add(counts bigint[], scopes text[], scope text, amount integer) RETURNS bigint[]
    LANGUAGE plpgsql IMMUTABLE
    AS $$
    DECLARE
        n int := array_position(scopes, scope);
    BEGIN
        IF n IS NOT NULL THEN
            counts[n] := counts[n] + amount;
        END IF;
        RETURN counts;
    END $$;
CREATE FUNCTION public.nonstick_append_audit(batch bytea) RETURNS void
    LANGUAGE plpgsql
    AS $$
    BEGIN
        INSERT INTO nonstick_audit SELECT (fields ->> 0), (fields ->> 1)::float8, (fields ->> 2)::float8, (fields ->> 3), (fields ->> 4), (fields ->> 5), (fields ->> 6), (fields ->> 7), (fields ->> 8), (fields ->> 9), (fields ->> 10), (fields ->> 11)::json
    FROM jsonb_array_elements(convert_from(batch, 'UTF8')::jsonb) AS fields;
    EXCEPTION WHEN unique_violation THEN  -- it was sent again. To look for that in every batch takes a quarter longer
        INSERT INTO nonstick_audit SELECT (fields ->> 0), (fields ->> 1)::float8, (fields ->> 2)::float8, (fields ->> 3), (fields ->> 4), (fields ->> 5), (fields ->> 6), (fields ->> 7), (fields ->> 8), (fields ->> 9), (fields ->> 10), (fields ->> 11)::json
    FROM jsonb_array_elements(convert_from(batch, 'UTF8')::jsonb) AS fields ON CONFLICT (id) DO NOTHING;
    END $$;
CREATE FUNCTION public.nonstick_audit_approvers(part text, of_operation text, of_trace text, of_approver text, of_caller text, of_tool text, of_outcome text, of_server text, start text, stop text, most bigint) RETURNS TABLE(newest text, found text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY WITH RECURSIVE names (name) AS (
            (SELECT approver FROM nonstick_audit WHERE approver >= '' ORDER BY approver LIMIT 1)
            UNION ALL
            SELECT (SELECT approver FROM nonstick_audit WHERE approver > name ORDER BY approver LIMIT 1)
            FROM names WHERE name IS NOT NULL)
        SELECT latest.id, name FROM names, LATERAL (SELECT id FROM nonstick_audit WHERE true AND approver IS NOT NULL AND (approver, id) >= (name, start) AND (approver, id) < (name, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_caller IS NULL OR caller = of_caller) AND (of_tool IS NULL OR tool = of_tool) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY approver DESC, id DESC LIMIT 1) AS latest
        WHERE strpos(lower(name), lower(part COLLATE "C")) > 0 AND coalesce(name = of_approver, true)
        ORDER BY latest.id DESC LIMIT most;
    END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.nonstick_audit (
    id text NOT NULL COLLATE pg_catalog."C",
    at double precision NOT NULL,
    expires double precision NOT NULL,
    server text NOT NULL COLLATE pg_catalog."C",
    action text NOT NULL,
    caller text NOT NULL COLLATE pg_catalog."C",
    tool text NOT NULL COLLATE pg_catalog."C",
    outcome text NOT NULL COLLATE pg_catalog."C",
    approver text COLLATE pg_catalog."C",
    operation text COLLATE pg_catalog."C",
    trace text COLLATE pg_catalog."C",
    details json NOT NULL
);
CREATE FUNCTION public.nonstick_audit_by_approver(of_operation text, of_trace text, of_approver text, of_caller text, of_tool text, of_outcome text, of_server text, start text, stop text, most bigint) RETURNS SETOF public.nonstick_audit
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY SELECT * FROM nonstick_audit WHERE true AND approver IS NOT NULL AND (approver, id) >= (of_approver, start) AND (approver, id) < (of_approver, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_caller IS NULL OR caller = of_caller) AND (of_tool IS NULL OR tool = of_tool) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY approver DESC, id DESC LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_audit_by_caller(of_operation text, of_trace text, of_approver text, of_caller text, of_tool text, of_outcome text, of_server text, start text, stop text, most bigint) RETURNS SETOF public.nonstick_audit
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY (SELECT * FROM nonstick_audit WHERE of_tool IS NULL AND caller IS NOT NULL AND (caller, id) >= (of_caller, start) AND (caller, id) < (of_caller, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_tool IS NULL OR tool = of_tool) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY caller DESC, id DESC LIMIT most)
        UNION ALL (SELECT * FROM nonstick_audit WHERE of_tool IS NOT NULL AND caller = of_caller AND tool IS NOT NULL AND (tool, id) >= (of_tool, start) AND (tool, id) < (of_tool, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY tool DESC, id DESC LIMIT most);
    END $$;
CREATE FUNCTION public.nonstick_audit_by_id(of_operation text, of_trace text, of_approver text, of_caller text, of_tool text, of_outcome text, of_server text, start text, stop text, most bigint) RETURNS SETOF public.nonstick_audit
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY SELECT * FROM nonstick_audit WHERE id >= start AND id < stop AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_caller IS NULL OR caller = of_caller) AND (of_tool IS NULL OR tool = of_tool) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY id DESC LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_audit_by_operation(of_operation text, of_trace text, of_approver text, of_caller text, of_tool text, of_outcome text, of_server text, start text, stop text, most bigint) RETURNS SETOF public.nonstick_audit
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY SELECT * FROM nonstick_audit WHERE true AND operation IS NOT NULL AND (operation, id) >= (of_operation, start) AND (operation, id) < (of_operation, stop) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_caller IS NULL OR caller = of_caller) AND (of_tool IS NULL OR tool = of_tool) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY operation DESC, id DESC LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_audit_by_outcome(of_operation text, of_trace text, of_approver text, of_caller text, of_tool text, of_outcome text, of_server text, start text, stop text, most bigint) RETURNS SETOF public.nonstick_audit
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY SELECT * FROM nonstick_audit WHERE true AND outcome IS NOT NULL AND (outcome, id) >= (of_outcome, start) AND (outcome, id) < (of_outcome, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_caller IS NULL OR caller = of_caller) AND (of_tool IS NULL OR tool = of_tool) AND (of_server IS NULL OR server = of_server) ORDER BY outcome DESC, id DESC LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_audit_by_server(of_operation text, of_trace text, of_approver text, of_caller text, of_tool text, of_outcome text, of_server text, start text, stop text, most bigint) RETURNS SETOF public.nonstick_audit
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY SELECT * FROM nonstick_audit WHERE true AND server IS NOT NULL AND (server, id) >= (of_server, start) AND (server, id) < (of_server, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_caller IS NULL OR caller = of_caller) AND (of_tool IS NULL OR tool = of_tool) AND (of_outcome IS NULL OR outcome = of_outcome) ORDER BY server DESC, id DESC LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_audit_by_tool(of_operation text, of_trace text, of_approver text, of_caller text, of_tool text, of_outcome text, of_server text, start text, stop text, most bigint) RETURNS SETOF public.nonstick_audit
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY (SELECT * FROM nonstick_audit WHERE of_caller IS NULL AND tool IS NOT NULL AND (tool, id) >= (of_tool, start) AND (tool, id) < (of_tool, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_caller IS NULL OR caller = of_caller) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY tool DESC, id DESC LIMIT most)
        UNION ALL (SELECT * FROM nonstick_audit WHERE of_caller IS NOT NULL AND caller = of_caller AND tool IS NOT NULL AND (tool, id) >= (of_tool, start) AND (tool, id) < (of_tool, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY tool DESC, id DESC LIMIT most);
    END $$;
CREATE FUNCTION public.nonstick_audit_by_trace(of_operation text, of_trace text, of_approver text, of_caller text, of_tool text, of_outcome text, of_server text, start text, stop text, most bigint) RETURNS SETOF public.nonstick_audit
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY SELECT * FROM nonstick_audit WHERE true AND trace IS NOT NULL AND (trace, id) >= (of_trace, start) AND (trace, id) < (of_trace, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_approver IS NULL OR approver = of_approver) AND (of_caller IS NULL OR caller = of_caller) AND (of_tool IS NULL OR tool = of_tool) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY trace DESC, id DESC LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_audit_callers(part text, of_operation text, of_trace text, of_approver text, of_caller text, of_tool text, of_outcome text, of_server text, start text, stop text, most bigint) RETURNS TABLE(newest text, found text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY WITH RECURSIVE names (name) AS (
            (SELECT caller FROM nonstick_audit WHERE caller >= '' ORDER BY caller LIMIT 1)
            UNION ALL
            SELECT (SELECT caller FROM nonstick_audit WHERE caller > name ORDER BY caller LIMIT 1)
            FROM names WHERE name IS NOT NULL)
        SELECT latest.id, name FROM names, LATERAL ((SELECT id FROM nonstick_audit WHERE of_tool IS NULL AND caller IS NOT NULL AND (caller, id) >= (name, start) AND (caller, id) < (name, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_tool IS NULL OR tool = of_tool) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY caller DESC, id DESC LIMIT 1)
        UNION ALL (SELECT id FROM nonstick_audit WHERE of_tool IS NOT NULL AND caller = name AND tool IS NOT NULL AND (tool, id) >= (of_tool, start) AND (tool, id) < (of_tool, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY tool DESC, id DESC LIMIT 1)) AS latest
        WHERE strpos(lower(name), lower(part COLLATE "C")) > 0 AND coalesce(name = of_caller, true)
        ORDER BY latest.id DESC LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_audit_tools(part text, of_operation text, of_trace text, of_approver text, of_caller text, of_tool text, of_outcome text, of_server text, start text, stop text, most bigint) RETURNS TABLE(newest text, found text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY WITH RECURSIVE names (name) AS (
            (SELECT tool FROM nonstick_audit WHERE tool >= '' ORDER BY tool LIMIT 1)
            UNION ALL
            SELECT (SELECT tool FROM nonstick_audit WHERE tool > name ORDER BY tool LIMIT 1)
            FROM names WHERE name IS NOT NULL)
        SELECT latest.id, name FROM names, LATERAL ((SELECT id FROM nonstick_audit WHERE of_caller IS NULL AND tool IS NOT NULL AND (tool, id) >= (name, start) AND (tool, id) < (name, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_caller IS NULL OR caller = of_caller) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY tool DESC, id DESC LIMIT 1)
        UNION ALL (SELECT id FROM nonstick_audit WHERE of_caller IS NOT NULL AND caller = of_caller AND tool IS NOT NULL AND (tool, id) >= (name, start) AND (tool, id) < (name, stop) AND (of_operation IS NULL OR operation = of_operation) AND (of_trace IS NULL OR trace = of_trace) AND (of_approver IS NULL OR approver = of_approver) AND (of_outcome IS NULL OR outcome = of_outcome) AND (of_server IS NULL OR server = of_server) ORDER BY tool DESC, id DESC LIMIT 1)) AS latest
        WHERE strpos(lower(name), lower(part COLLATE "C")) > 0 AND coalesce(name = of_tool, true)
        ORDER BY latest.id DESC LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_bytes(json) RETURNS bytea
    LANGUAGE sql STABLE
    AS $_$ SELECT convert_to($1::text, 'UTF8') $_$;
CREATE FUNCTION public.nonstick_counts(of_server text, subject text, issuer text, scopes text[]) RETURNS TABLE(counted text, total bigint, age double precision)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
    BEGIN
        RETURN QUERY WITH RECURSIVE pairs AS (
    (SELECT server, status FROM nonstick_operations WHERE holder IS NULL ORDER BY server, status LIMIT 1)
    UNION ALL
    SELECT later.* FROM pairs AS p, LATERAL (
        SELECT server, status FROM nonstick_operations
        WHERE holder IS NULL AND (server, status) > (p.server, p.status) ORDER BY server, status LIMIT 1
    ) AS later)
        SELECT name, sum(n)::bigint, now - min(since) FROM (
            SELECT CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END AS name, 1 AS n,
                CASE WHEN lease <= now THEN greatest(lease, updated) ELSE updated END AS since
            FROM nonstick_operations WHERE holder IS NOT NULL AND coalesce(server = of_server, true) AND coalesce(expires > now, true)
            UNION ALL
            SELECT 'approvals', count(*), min(updated)
            FROM nonstick_operations WHERE approvals IS NOT NULL AND (subject IS NULL OR (
    NOT (caller = subject AND coalesce(approvals ->> 'issuer' = issuer, true)) AND approvals -> 'scopes' ?| scopes)) AND coalesce(server = of_server, true) AND coalesce(expires > now, true)
            UNION ALL
            SELECT p.status, free.* FROM (SELECT * FROM pairs WHERE coalesce(server = of_server, true) AND status IN ('running', 'waiting', 'stalled', 'in_doubt')) AS p,
            LATERAL (
                SELECT count(*), min(updated) FROM nonstick_operations
                WHERE holder IS NULL AND server = p.server AND status = p.status AND coalesce(expires > now, true)
            ) AS free
        ) AS parts WHERE n > 0 AND name IN ('running', 'waiting', 'stalled', 'in_doubt', 'approvals') GROUP BY name;
    END $$;
CREATE FUNCTION public.nonstick_due(of_server text, most bigint) RETURNS SETOF public.nonstick_operation_row
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
    BEGIN
        RETURN QUERY SELECT id, version, kind, server, tool, owner, caller, CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END, holder, lease - now, start, length,
    nonstick_bytes(task), created, updated, now FROM nonstick_operations
            WHERE server = of_server AND wake <= now AND lease <= now ORDER BY wake, id LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_entries(id text, start bigint, stop bigint) RETURNS SETOF public.nonstick_entry
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY SELECT operation, position, at, type, nonstick_bytes(facts),
    CASE WHEN size <= 2048 THEN nonstick_bytes(value) END FROM nonstick_history
            WHERE operation = id AND position >= start AND position < stop ORDER BY position;
    END $$;
CREATE FUNCTION public.nonstick_expires(now double precision, ttl double precision, stored double precision) RETURNS double precision
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT CASE WHEN ttl = -1.0 THEN stored ELSE now + ttl END $$;
CREATE FUNCTION public.nonstick_find(wanted text) RETURNS SETOF public.nonstick_entry
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY SELECT operation, position, at, type, nonstick_bytes(facts),
    CASE WHEN size <= 2048 THEN nonstick_bytes(value) END FROM nonstick_history WHERE tag = wanted ORDER BY position DESC LIMIT 1;
    END $$;
CREATE FUNCTION public.nonstick_get(keys text[], rooms bigint[]) RETURNS TABLE(n bigint, bytes integer, content bytea, at_version bigint, ttl double precision, held double precision)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
    BEGIN
        RETURN QUERY SELECT ordinal, size, CASE WHEN size <= room THEN nonstick_bytes(value) END, version,
                expires - now, lease - now
            FROM unnest(keys, rooms) WITH ORDINALITY AS u (wanted, room, ordinal),
                LATERAL (SELECT * FROM nonstick_values WHERE key = wanted LIMIT 1) AS v
            WHERE coalesce(expires > now, true);
    END $$;
CREATE FUNCTION public.nonstick_json(bytea) RETURNS json
    LANGUAGE sql STABLE
    AS $_$ SELECT convert_from($1, 'UTF8')::json $_$;
CREATE FUNCTION public.nonstick_lease(now double precision, lease double precision, stored double precision) RETURNS double precision
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT CASE WHEN lease = -1.0 THEN stored WHEN lease > 0 THEN now + lease ELSE 0 END $$;
CREATE FUNCTION public.nonstick_lock(scopes text[], keys text[], ids text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
    DECLARE
        bucket int;
    BEGIN
        FOR bucket IN SELECT DISTINCT hashtext(scope) & 1023 FROM unnest(scopes) AS scope ORDER BY 1 LOOP
            PERFORM pg_advisory_xact_lock(hashtext('nonstick_limits'), bucket);
        END LOOP;
        INSERT INTO nonstick_values SELECT wanted, 0, 0, 0, NULL, 0, 'null' FROM unnest(keys) AS wanted
            ON CONFLICT (key) DO UPDATE SET version = 0 WHERE false;
        INSERT INTO nonstick_operations
            SELECT wanted, 0, '', '', '', '', '', '', '', NULL, 0, NULL, NULL, false, -1, 0, 0, 0, NULL, NULL
            FROM unnest(ids) AS wanted
            ON CONFLICT (id) DO UPDATE SET version = 0 WHERE false;
    END $$;
CREATE FUNCTION public.nonstick_newest(of_status text, of_kind text, of_server text, of_tool text, of_caller text, after_created double precision, after_id text, most bigint, with_approvals boolean, subject text, issuer text, scopes text[]) RETURNS SETOF public.nonstick_operation_row
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
    BEGIN
        IF with_approvals THEN
            RETURN QUERY SELECT id, version, kind, server, tool, owner, caller, CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END, holder, lease - now, start, length,
    nonstick_bytes(task), created, updated, now FROM nonstick_operations WHERE approvals IS NOT NULL AND (subject IS NULL OR (
    NOT (caller = subject AND coalesce(approvals ->> 'issuer' = issuer, true)) AND approvals -> 'scopes' ?| scopes)) AND coalesce(server = of_server, true) AND coalesce(CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END = of_status, true) AND (created, id) < (after_created, after_id) AND coalesce(expires > now, true) AND coalesce(kind = of_kind, true)
        AND (of_tool IS NULL OR (hashtext(tool) = hashtext(of_tool) AND tool = of_tool))
        AND (of_caller IS NULL OR (hashtext(caller) = hashtext(of_caller) AND caller = of_caller))
        ORDER BY created DESC, id DESC LIMIT most;
            RETURN;
        END IF;
        RETURN QUERY WITH RECURSIVE pairs AS (
    (SELECT server, status FROM nonstick_operations WHERE holder IS NULL ORDER BY server, status LIMIT 1)
    UNION ALL
    SELECT later.* FROM pairs AS p, LATERAL (
        SELECT server, status FROM nonstick_operations
        WHERE holder IS NULL AND (server, status) > (p.server, p.status) ORDER BY server, status LIMIT 1
    ) AS later)
        SELECT id, version, kind, server, tool, owner, caller, CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END, holder, lease - now, start, length,
    nonstick_bytes(task), created, updated, now FROM (
            (SELECT * FROM nonstick_operations WHERE holder IS NOT NULL AND coalesce(server = of_server, true) AND coalesce(CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END = of_status, true) AND (created, id) < (after_created, after_id) AND coalesce(expires > now, true) AND coalesce(kind = of_kind, true)
        AND (of_tool IS NULL OR (hashtext(tool) = hashtext(of_tool) AND tool = of_tool))
        AND (of_caller IS NULL OR (hashtext(caller) = hashtext(of_caller) AND caller = of_caller))
        ORDER BY created DESC, id DESC LIMIT most)
            UNION ALL
            SELECT page.* FROM pairs AS p, LATERAL (
                SELECT * FROM nonstick_operations
                WHERE holder IS NULL AND server = p.server AND status = p.status AND (created, id) < (after_created, after_id) AND coalesce(expires > now, true) AND coalesce(kind = of_kind, true)
        AND (of_tool IS NULL OR (hashtext(tool) = hashtext(of_tool) AND tool = of_tool))
        AND (of_caller IS NULL OR (hashtext(caller) = hashtext(of_caller) AND caller = of_caller))
        ORDER BY created DESC, id DESC LIMIT most
            ) AS page WHERE coalesce(p.server = of_server, true) AND coalesce(p.status = of_status, true)
        ) AS pages ORDER BY created DESC, id DESC LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_notify(topics text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock(hashtextextended('nonstick_notifications', 0));
        INSERT INTO nonstick_notifications
            SELECT (SELECT coalesce(max(position), 0) FROM nonstick_notifications) + n, topic, date_part('epoch', clock_timestamp())
            FROM unnest(topics) WITH ORDINALITY AS u (topic, n);
        PERFORM pg_notify('nonstick_notifications', '');
    END $$;
CREATE FUNCTION public.nonstick_oldest(of_status text, of_kind text, of_server text, of_tool text, of_caller text, after_created double precision, after_id text, most bigint, with_approvals boolean, subject text, issuer text, scopes text[]) RETURNS SETOF public.nonstick_operation_row
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
    BEGIN
        IF with_approvals THEN
            RETURN QUERY SELECT id, version, kind, server, tool, owner, caller, CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END, holder, lease - now, start, length,
    nonstick_bytes(task), created, updated, now FROM nonstick_operations WHERE approvals IS NOT NULL AND (subject IS NULL OR (
    NOT (caller = subject AND coalesce(approvals ->> 'issuer' = issuer, true)) AND approvals -> 'scopes' ?| scopes)) AND coalesce(server = of_server, true) AND coalesce(CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END = of_status, true) AND (created, id) > (after_created, after_id) AND coalesce(expires > now, true) AND coalesce(kind = of_kind, true)
        AND (of_tool IS NULL OR (hashtext(tool) = hashtext(of_tool) AND tool = of_tool))
        AND (of_caller IS NULL OR (hashtext(caller) = hashtext(of_caller) AND caller = of_caller))
        ORDER BY created ASC, id ASC LIMIT most;
            RETURN;
        END IF;
        RETURN QUERY WITH RECURSIVE pairs AS (
    (SELECT server, status FROM nonstick_operations WHERE holder IS NULL ORDER BY server, status LIMIT 1)
    UNION ALL
    SELECT later.* FROM pairs AS p, LATERAL (
        SELECT server, status FROM nonstick_operations
        WHERE holder IS NULL AND (server, status) > (p.server, p.status) ORDER BY server, status LIMIT 1
    ) AS later)
        SELECT id, version, kind, server, tool, owner, caller, CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END, holder, lease - now, start, length,
    nonstick_bytes(task), created, updated, now FROM (
            (SELECT * FROM nonstick_operations WHERE holder IS NOT NULL AND coalesce(server = of_server, true) AND coalesce(CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END = of_status, true) AND (created, id) > (after_created, after_id) AND coalesce(expires > now, true) AND coalesce(kind = of_kind, true)
        AND (of_tool IS NULL OR (hashtext(tool) = hashtext(of_tool) AND tool = of_tool))
        AND (of_caller IS NULL OR (hashtext(caller) = hashtext(of_caller) AND caller = of_caller))
        ORDER BY created ASC, id ASC LIMIT most)
            UNION ALL
            SELECT page.* FROM pairs AS p, LATERAL (
                SELECT * FROM nonstick_operations
                WHERE holder IS NULL AND server = p.server AND status = p.status AND (created, id) > (after_created, after_id) AND coalesce(expires > now, true) AND coalesce(kind = of_kind, true)
        AND (of_tool IS NULL OR (hashtext(tool) = hashtext(of_tool) AND tool = of_tool))
        AND (of_caller IS NULL OR (hashtext(caller) = hashtext(of_caller) AND caller = of_caller))
        ORDER BY created ASC, id ASC LIMIT most
            ) AS page WHERE coalesce(p.server = of_server, true) AND coalesce(p.status = of_status, true)
        ) AS pages ORDER BY created ASC, id ASC LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_operation(ids text[]) RETURNS SETOF public.nonstick_operation_row
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
    BEGIN
        RETURN QUERY SELECT id, version, kind, server, tool, owner, caller, CASE WHEN holder IS NOT NULL AND lease <= now THEN lapsed_status ELSE status END, holder, lease - now, start, length,
    nonstick_bytes(task), created, updated, now FROM unnest(ids) AS wanted,
            LATERAL (SELECT * FROM nonstick_operations WHERE id = wanted LIMIT 1) AS o;
    END $$;
CREATE FUNCTION public.nonstick_put_histories(writes public.nonstick_operation_write[], made boolean[], now double precision) RETURNS void
    LANGUAGE plpgsql
    AS $$
    BEGIN
        INSERT INTO nonstick_history
        SELECT w.id, w.length - cardinality(w.entries) + e.ordinality - 1, now, e.type, e.tag,
            CASE WHEN e.value IS NOT NULL THEN now + e.value_ttl END, coalesce(length(e.value), 0),
            nonstick_json(e.facts), nonstick_json(e.value)
        FROM unnest(writes) WITH ORDINALITY AS w, unnest(w.entries) WITH ORDINALITY AS e WHERE made[w.ordinality];
        -- A join could be planned, while the table is tiny, to read all of it.
        UPDATE nonstick_history SET value = NULL, size = 0, value_expires = NULL WHERE ctid = ANY(ARRAY(
            SELECT (SELECT ctid FROM nonstick_history WHERE operation = w.id AND position = erased)
            FROM unnest(writes) WITH ORDINALITY AS w, unnest(w.erase) AS erased WHERE made[w.ordinality]));
    END $$;
CREATE FUNCTION public.nonstick_put_operation(w public.nonstick_operation_write, now double precision) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
    DECLARE
        wakes float8 := CASE WHEN w.wake = 0 THEN 0 ELSE now + w.wake END;
        hold float8 := CASE WHEN w.holder IS NULL THEN 0 ELSE w.lease END;
    BEGIN
        IF w.expect = 0 THEN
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
CREATE FUNCTION public.nonstick_put_value(w public.nonstick_value_write, now double precision) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
    BEGIN
        IF w.value IS NULL THEN
            DELETE FROM nonstick_values WHERE key = w.key AND version = w.expect AND version <> 0;
        ELSIF w.expect <> 0 THEN
            UPDATE nonstick_values SET version = w.version, expires = nonstick_expires(now, w.ttl, expires),
                lease = nonstick_lease(now, w.lease, lease), tag = w.tag, size = length(w.value),
                value = nonstick_json(w.value)
            WHERE key = w.key AND version = w.expect AND coalesce(expires > now, true);
        ELSE
            INSERT INTO nonstick_values AS old VALUES (w.key, w.version, nonstick_expires(now, w.ttl, NULL),
                nonstick_lease(now, w.lease, 0), w.tag, length(w.value), nonstick_json(w.value))
            ON CONFLICT (key) DO UPDATE SET version = w.version, expires = excluded.expires, lease = excluded.lease,
                tag = w.tag, size = excluded.size, value = excluded.value
            WHERE old.expires <= now;
        END IF;
        RETURN FOUND;
    END $$;
CREATE FUNCTION public.nonstick_renew_operation(wanted text, token text, hold double precision) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        -- With "=", the planner could take the index of held operations for that of ids.
        PERFORM FROM nonstick_operations WHERE id = wanted AND holder IS NOT DISTINCT FROM token FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            UPDATE nonstick_operations SET lease = nonstick_lease(date_part('epoch', clock_timestamp()), hold, lease) WHERE id = wanted;
        ELSE
            PERFORM FROM nonstick_operations WHERE id = wanted AND holder IS NOT DISTINCT FROM token;
        END IF;
        RETURN FOUND;
    END $$;
CREATE FUNCTION public.nonstick_renew_value(wanted text, token bigint, hold double precision, ttl double precision) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
    BEGIN
        PERFORM FROM nonstick_values WHERE key = wanted AND version = token AND coalesce(expires > now, true) FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            UPDATE nonstick_values
            SET lease = nonstick_lease(now, hold, lease), expires = nonstick_expires(now, ttl, expires)
            WHERE key = wanted;
        ELSE
            PERFORM FROM nonstick_values WHERE key = wanted AND version = token AND coalesce(expires > now, true);
        END IF;
        RETURN FOUND;
    END $$;
CREATE FUNCTION public.nonstick_scan(wanted text, most bigint) RETURNS SETOF text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
    BEGIN
        RETURN QUERY SELECT key FROM nonstick_values WHERE tag = wanted AND lease <= now AND coalesce(expires > now, true)
            ORDER BY expires LIMIT most;
    END $$;
CREATE FUNCTION public.nonstick_sweep_audit(most integer) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
        removed int;
    BEGIN
        DELETE FROM nonstick_audit WHERE id = ANY(ARRAY(
            SELECT id FROM nonstick_audit WHERE expires <= now ORDER BY expires LIMIT most FOR UPDATE SKIP LOCKED));
        GET DIAGNOSTICS removed = ROW_COUNT;
        RETURN removed;
    END $$;
CREATE FUNCTION public.nonstick_sweep_history(most integer, bytes bigint, entry_bytes integer) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
        removed int := 0;
        spent bigint := 0;
        r record;
    BEGIN
        FOR r IN SELECT operation, position, size FROM nonstick_history WHERE value_expires <= now ORDER BY value_expires LIMIT most FOR UPDATE SKIP LOCKED LOOP
            UPDATE nonstick_history SET value = NULL, size = 0, value_expires = NULL WHERE operation = r.operation AND position = r.position;
        spent := spent + r.size;
            IF spent >= bytes THEN
                RETURN most;
            END IF;
            removed := removed + 1;
        END LOOP;
        RETURN removed;
    END $$;
CREATE FUNCTION public.nonstick_sweep_operations(most integer, bytes bigint, entry_bytes integer) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
        removed int := 0;
        spent bigint := 0;
        r record;
    BEGIN
        FOR r IN SELECT id FROM nonstick_operations WHERE expires <= now ORDER BY expires LIMIT most FOR UPDATE SKIP LOCKED LOOP
            DELETE FROM nonstick_operations WHERE id = r.id;
        WITH gone AS (DELETE FROM nonstick_history WHERE operation = r.id RETURNING size)
            SELECT spent + coalesce(sum(size + entry_bytes), 0) INTO spent FROM gone;
            IF spent >= bytes THEN
                RETURN most;
            END IF;
            removed := removed + 1;
        END LOOP;
        RETURN removed;
    END $$;
CREATE FUNCTION public.nonstick_sweep_values(most integer, bytes bigint, entry_bytes integer) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
        removed int := 0;
        spent bigint := 0;
        r record;
    BEGIN
        FOR r IN SELECT key, size FROM nonstick_values WHERE expires <= now ORDER BY expires LIMIT most FOR UPDATE SKIP LOCKED LOOP
            DELETE FROM nonstick_values WHERE key = r.key; spent := spent + r.size;
            IF spent >= bytes THEN
                RETURN most;
            END IF;
            removed := removed + 1;
        END LOOP;
        RETURN removed;
    END $$;
CREATE FUNCTION public.nonstick_value(ids text[], positions bigint[], rooms bigint[]) RETURNS TABLE(n bigint, bytes integer, content bytea)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    BEGIN
        RETURN QUERY SELECT ordinal, size, CASE WHEN size <= room THEN nonstick_bytes(value) END
            FROM unnest(ids, positions, rooms) WITH ORDINALITY AS u (id, place, room, ordinal),
                LATERAL (SELECT * FROM nonstick_history WHERE operation = id AND position = place LIMIT 1) AS h
            WHERE value IS NOT NULL;
    END $$;
CREATE FUNCTION public.nonstick_write_each(vals public.nonstick_value_write[], operations public.nonstick_operation_write[]) RETURNS boolean[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        now float8 := date_part('epoch', clock_timestamp());
        made boolean[] := '{}';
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
CREATE FUNCTION public.nonstick_write_groups(groups public.nonstick_group[], keys text[], ids text[], tags text[], servers text[]) RETURNS integer[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
    DECLARE
        scopes text[] := ARRAY(SELECT 'tag ' || unnest(tags)) || ARRAY(SELECT 'queue ' || unnest(servers));
        now float8;
        counts bigint[];
        trial bigint[];
        outcomes int[] := '{}';
        outcome int;
        g nonstick_group;
        v nonstick_value_write;
        o nonstick_operation_write;
        is_current boolean;
        counted_in text;
    BEGIN
        PERFORM nonstick_lock(scopes, keys, ids);
        now := date_part('epoch', clock_timestamp());
        counts := ARRAY(SELECT (SELECT count(*) FROM nonstick_values WHERE tag = t AND coalesce(expires > now, true)) FROM unnest(tags) AS t)
            || ARRAY(SELECT (SELECT count(*) FROM nonstick_operations WHERE server = s AND queued)
                FROM unnest(servers) AS s);
        FOREACH g IN ARRAY groups LOOP
            outcome := 0;
            trial := counts;
            FOREACH v IN ARRAY g.vals LOOP
                SELECT CASE WHEN v.value IS NULL THEN v.expect = nullif(version, 0)
                        WHEN coalesce(expires > now, true) THEN v.expect = version ELSE v.expect = 0 END,
                    CASE WHEN coalesce(expires > now, true) THEN 'tag ' || tag END
                    INTO is_current, counted_in FROM nonstick_values WHERE key = v.key;
                IF NOT FOUND THEN  -- an earlier group deleted it
                    is_current := v.expect = 0 AND v.value IS NOT NULL;
                END IF;
                IF is_current IS NOT TRUE THEN
                    outcome := 1;
                ELSIF outcome = 0 AND trial[array_position(scopes, 'tag ' || v.tag)] >= v.most THEN
                    outcome := 2;
                END IF;
                trial := nonstick_add(trial, scopes, counted_in, -1);
                trial := nonstick_add(trial, scopes, 'tag ' || v.tag, (v.value IS NOT NULL)::int);
            END LOOP;
            FOREACH o IN ARRAY g.operations LOOP
                SELECT version = o.expect, CASE WHEN queued THEN 'queue ' || server END
                    INTO is_current, counted_in FROM nonstick_operations WHERE id = o.id;
                trial := nonstick_add(trial, scopes, counted_in, -1);
                IF NOT is_current THEN
                    outcome := 1;
                ELSIF outcome = 0 AND trial[array_position(scopes, 'queue ' || o.server)] >= o.most THEN
                    outcome := 2;
                END IF;
                trial := nonstick_add(trial, scopes, 'queue ' || o.server, o.queued::int);
            END LOOP;
            IF outcome = 0 THEN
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
        DELETE FROM nonstick_values WHERE key = ANY(keys) AND version = 0;
        DELETE FROM nonstick_operations WHERE id = ANY(ids) AND version = 0;
        RETURN outcomes;
    END $$;
CREATE TABLE public.nonstick_format (
    version integer NOT NULL
);
CREATE TABLE public.nonstick_history (
    operation text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    at double precision NOT NULL,
    type text NOT NULL,
    tag text COLLATE pg_catalog."C",
    value_expires double precision,
    size integer NOT NULL,
    facts json NOT NULL,
    value json
);
CREATE TABLE public.nonstick_notifications (
    "position" bigint NOT NULL,
    topic text NOT NULL,
    at double precision NOT NULL
);
CREATE TABLE public.nonstick_operations (
    id text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    kind text NOT NULL,
    server text NOT NULL COLLATE pg_catalog."C",
    tool text NOT NULL,
    owner text NOT NULL,
    caller text NOT NULL,
    status text NOT NULL COLLATE pg_catalog."C",
    lapsed_status text NOT NULL COLLATE pg_catalog."C",
    holder text,
    lease double precision NOT NULL,
    wake double precision,
    expires double precision,
    queued boolean NOT NULL,
    start bigint NOT NULL,
    length bigint NOT NULL,
    created double precision NOT NULL,
    updated double precision NOT NULL,
    task json,
    approvals jsonb
)
WITH (fillfactor='80');
CREATE TABLE public.nonstick_values (
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    expires double precision,
    lease double precision NOT NULL,
    tag text COLLATE pg_catalog."C",
    size integer NOT NULL,
    value json NOT NULL
);
INSERT INTO public.nonstick_audit VALUES ('0663e8a3ec78a24fd5e16f1dc140ac', 1798700694.0100183, 4952300694.010018, 'annex', 'call', 'alice', 'wiki', 'ok', NULL, NULL, NULL, '{"ms":10.4,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3ed87e24fd5e16f1dc140ad', 1798700694.0794585, 4952300694.079458, 'annex', 'call', 'alice', 'buy', 'ok', NULL, 'ab7c6c87676916319db47f1411c55635', NULL, '{"ms":62.2,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3ee75914fd5e16f1dc140ae', 1798700694.1403048, 4952300694.140305, 'annex', 'call', 'alice', 'buy', 'error', NULL, '0459baab671d330da0b8a2a54737dae0', NULL, '{"ms":48.7,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3eefb884fd5e16f1dc140af', 1798700694.1745994, 4952300694.1746, 'annex', 'call', 'alice', 'buy', 'error', NULL, '6a8f1400782075f94066b9f8adaaf9ac', NULL, '{"reason":"stalled","ms":29.1,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3efa9d24fd5e16f1dc140b0', 1798700694.2192183, 4952300694.219218, 'annex', 'call', 'alice', 'buy', 'in_doubt', NULL, '4d3707ff5e821fc153e9dd2e7f175097', NULL, '{"reason":"outcome_unknown","ms":30.3,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3f02f3d4fd5e16f1dc140b1', 1798700694.2533727, 4952300694.253372, 'annex', 'call', 'alice', 'buy', 'error', NULL, '027bb536ce5212afbd46126eef940bb5', NULL, '{"reason":"stalled","ms":23.8,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3f3811d4fd5e16f1dc140b2', 1798700694.4709408, 4952300694.470941, 'annex', 'call', 'alice', 'buy', 'pending', NULL, '50bc6ea7f8ad523440ec8888e78c7b08', NULL, '{"reason":"pending","ms":200.4,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3f5fefc4fd5e16f1dc140b3', 1798700694.6342366, 4952300694.634236, 'annex', 'call', 'alice', 'buy', 'pending', NULL, 'c72a65ee4b1556c6bc7a538dcd1cd60f', NULL, '{"reason":"pending","ms":160.3,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3fcbf0a337e09c58e363ec8', 1798700695.0766182, 4952300695.076618, 'annex', 'abandon', 'operator', 'buy', 'abandoned', NULL, '027bb536ce5212afbd46126eef940bb5', NULL, '{"for":"alice"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3f9a6c94fd5e16f1dc140b4', 1798700694.873801, 4952300694.873801, 'annex', 'call', 'alice', 'buy', 'pending', NULL, '067fedf282d6d0721032389769d2c232', NULL, '{"reason":"pending","ms":192.2,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3fbcc2d4fd5e16f1dc140b5', 1798700695.014445, 4952300695.014445, 'annex', 'call', 'alice', 'buy', 'pending', NULL, '62c8a1e41c5737f29a818052cde78c99', NULL, '{"reason":"pending","ms":116.0,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3fd676c48601de1616aab85', 1798700695.119724, 4952300695.119724, 'annex', 'approve', 'bob', 'buy', 'approved', 'bob', '62c8a1e41c5737f29a818052cde78c99', NULL, '{"for":"alice"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3fea36c4fd5e16f1dc140b6', 1798700695.2006195, 4952300695.20062, 'annex', 'call', 'alice', 'buy', 'error', NULL, '027bb536ce5212afbd46126eef940bb5', NULL, '{"via":"worker","ms":47.8,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e8a3ff505c4fd5e16f1dc140b7', 1798700695.2448914, 4952300695.244891, 'annex', 'call', 'alice', 'buy', 'pending', 'bob', '62c8a1e41c5737f29a818052cde78c99', NULL, '{"via":"worker","ms":27.4,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_format VALUES (4);
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 0, 1798700694.033598, 'called', NULL, NULL, 16, '{"holder":"71f7dc3d9588dc46","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"e2d1369ac6cae74c467960ba5b3c2c65","keep":3153600000,"opens":{"nonce":"3eec4efeeeab41f628800e58c370d61e","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"done"}');
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 2, 1798700694.052096, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"71f7dc3d9588dc46","attempt":0,"fingerprint":{"arguments":"4c062d3c86bbfb4f0a61244acc9e7a8f","function":"annex.<locals>.reserve","likeness":"3ad5a21bc2ba","site":"bb9c4593:2"},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 3, 1798700694.062337, 'step_finished', NULL, NULL, 15, '{"step":"reserve#1"}', '"the done seat"');
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 4, 1798700694.070767, 'step_begun', NULL, NULL, 0, '{"step":"charge#1","holder":"71f7dc3d9588dc46","attempt":0,"fingerprint":{"arguments":"4c062d3c86bbfb4f0a61244acc9e7a8f","function":"annex.<locals>.charge","likeness":"c071fd86fd52","site":"bb9c4593:11","traits":{"effects.0":"4a99df17175e"}}}', NULL);
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 5, 1798700694.072268, 'step_finished', NULL, NULL, 6, '{"step":"charge#1"}', '"paid"');
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 6, 1798700694.073615, 'succeeded', NULL, NULL, 58, '{"keep":3153600000}', '{"content":[{"type":"text","text":"the done seat, paid"}]}');
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 1, 1798700694.033598, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 0, 1798700694.09266, 'called', NULL, NULL, 20, '{"holder":"3c3e759e01f27024","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"e72bbb89a6afcf3249cdfbb2c5b3d1f3","keep":3153600000,"opens":{"nonce":"76d31908827ebce76b7b25d2cbac61b3","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"declined"}');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 2, 1798700694.101542, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"3c3e759e01f27024","attempt":0,"fingerprint":{"arguments":"efe669222c8653a7c9bb1977b496dd3c","function":"annex.<locals>.reserve","likeness":"9758985b6721","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 3, 1798700694.110126, 'step_finished', NULL, NULL, 19, '{"step":"reserve#1"}', '"the declined seat"');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 4, 1798700694.115894, 'step_begun', NULL, NULL, 0, '{"step":"charge#1","holder":"3c3e759e01f27024","attempt":0,"fingerprint":{"arguments":"efe669222c8653a7c9bb1977b496dd3c","function":"annex.<locals>.charge","likeness":"206cabad8945","site":"bb9c4593:11","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8"}}}', NULL);
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 5, 1798700694.117388, 'step_failed', NULL, NULL, 11, '{"step":"charge#1"}', '"Declined."');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 6, 1798700694.126469, 'undo_begun', NULL, NULL, 11, '{"cause":"error"}', '"Declined."');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 7, 1798700694.128736, 'step_begun', NULL, NULL, 0, '{"step":"undo reserve#1","holder":"3c3e759e01f27024","attempt":0,"fingerprint":{"arguments":"0cf7c7fceaab6d533870fcfa963fa8c0","function":"annex.<locals>.release","likeness":"75b0ec76dac0","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1"}},"undoes":"reserve#1"}', NULL);
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 8, 1798700694.136151, 'step_finished', NULL, NULL, 4, '{"step":"undo reserve#1"}', 'null');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 9, 1798700694.13931, 'attempt_failed', NULL, NULL, 11, '{}', '"Declined."');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 1, 1798700694.09266, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 0, 1798700694.154477, 'called', NULL, NULL, 18, '{"holder":"9a9731fe8525e792","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"cbf488febd20887ad5144c4897895166","keep":3153600000,"opens":{"nonce":"33abf8cc814adf32ef765ef8eec1109c","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"broken"}');
INSERT INTO public.nonstick_history VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 1, 1798700694.154477, 'call_kept', NULL, NULL, 843, '{}', '{"params":{"name":"buy","arguments":{"order":"broken"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"37c6755346e1fb70d1b5fff3","generation":0,"entitlement":[]},"expires_at":1798701593.9508896},"headers":{"host":"127.0.0.1:44239","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 2, 1798700694.156675, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"9a9731fe8525e792","attempt":0,"fingerprint":{"arguments":"dadd93fce17e9ff3c7f9dd4986ebf63b","function":"annex.<locals>.reserve","likeness":"35913367259d","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 3, 1798700694.166815, 'step_finished', NULL, NULL, 17, '{"step":"reserve#1"}', '"the broken seat"');
INSERT INTO public.nonstick_history VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 4, 1798700694.171421, 'stopped', NULL, NULL, 10, '{"cause":"crashed"}', '"KeyError"');
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 0, 1798700694.189918, 'called', NULL, NULL, 16, '{"holder":"0163d8ed106485d0","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"9bad774f3b146c889723e5f20244eaac","keep":3153600000,"opens":{"nonce":"10dc401843d87cc2042fb82d4d02c0bd","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"lost"}');
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 1, 1798700694.189918, 'call_kept', NULL, NULL, 841, '{}', '{"params":{"name":"buy","arguments":{"order":"lost"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"37c6755346e1fb70d1b5fff3","generation":0,"entitlement":[]},"expires_at":1798701593.9508896},"headers":{"host":"127.0.0.1:44239","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 2, 1798700694.192337, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"0163d8ed106485d0","attempt":0,"fingerprint":{"arguments":"f930c90d28f6873fc9fc4e880797adf4","function":"annex.<locals>.reserve","likeness":"6e5ff69f763d","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 3, 1798700694.199605, 'step_finished', NULL, NULL, 15, '{"step":"reserve#1"}', '"the lost seat"');
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 4, 1798700694.201575, 'step_begun', NULL, NULL, 0, '{"step":"charge#1","holder":"0163d8ed106485d0","attempt":0,"fingerprint":{"arguments":"f930c90d28f6873fc9fc4e880797adf4","function":"annex.<locals>.charge","likeness":"c9590764550c","site":"bb9c4593:11","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c"}}}', NULL);
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 5, 1798700694.214333, 'stopped', NULL, NULL, 0, '{"cause":"doubt"}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 0, 1798700694.237641, 'called', NULL, NULL, 19, '{"holder":"69c3bb46d2d57c2d","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"9fef3cf4797bf34fc6ed4d440fbfa9a3","keep":3153600000,"opens":{"nonce":"d73fa4ae0d3b6e45c0453b54cc417f78","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"dropped"}');
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 2, 1798700694.23981, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"69c3bb46d2d57c2d","attempt":0,"fingerprint":{"arguments":"a38652186526a123892f260cab52262d","function":"annex.<locals>.reserve","likeness":"90d0338b3bde","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 3, 1798700694.24117, 'step_finished', NULL, NULL, 18, '{"step":"reserve#1"}', '"the dropped seat"');
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 4, 1798700694.247605, 'stopped', NULL, NULL, 10, '{"cause":"crashed"}', '"KeyError"');
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 0, 1798700694.341033, 'called', NULL, NULL, 18, '{"holder":"148a370ef9a39187","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"530819a92f5adc743644b6e3b27f5cbc","keep":3153600000,"opens":{"nonce":"4d12fd5c9e332213ddaacc75fd2841cc","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"asleep"}');
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 1, 1798700694.341033, 'call_kept', NULL, NULL, 843, '{}', '{"params":{"name":"buy","arguments":{"order":"asleep"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"37c6755346e1fb70d1b5fff3","generation":0,"entitlement":[]},"expires_at":1798701593.9508896},"headers":{"host":"127.0.0.1:44239","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 2, 1798700694.35779, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"148a370ef9a39187","attempt":0,"fingerprint":{"arguments":"413d761a532510c30bd21a007e254214","function":"annex.<locals>.reserve","likeness":"89256143a036","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2","effects.8":"bcdfe1afe256"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 3, 1798700694.362258, 'step_finished', NULL, NULL, 17, '{"step":"reserve#1"}', '"the asleep seat"');
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 4, 1798700694.373916, 'wait_begun', NULL, NULL, 0, '{"wait":"sleep#1","kind":"sleep","seconds":3153600000}', NULL);
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 5, 1798700694.381401, 'suspended', NULL, NULL, 0, '{"waits":["sleep#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 0, 1798700694.492399, 'called', NULL, NULL, 20, '{"holder":"484dd4884be919d6","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"fa2cc85a6fa3d5e98f1033951c0926b0","keep":3153600000,"opens":{"nonce":"ad7f6bc24dd458615f344e98ba432ef3","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"unpacked"}');
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 1, 1798700694.492399, 'call_kept', NULL, NULL, 845, '{}', '{"params":{"name":"buy","arguments":{"order":"unpacked"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"37c6755346e1fb70d1b5fff3","generation":0,"entitlement":[]},"expires_at":1798701593.9508896},"headers":{"host":"127.0.0.1:44239","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 2, 1798700694.504074, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"484dd4884be919d6","attempt":0,"fingerprint":{"arguments":"ed26c8c11ca32202e6bca22902059382","function":"annex.<locals>.reserve","likeness":"951425646c72","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2","effects.8":"bcdfe1afe256","effects.9":"2c37338ea946"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 3, 1798700694.50708, 'step_finished', NULL, NULL, 19, '{"step":"reserve#1"}', '"the unpacked seat"');
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 4, 1798700694.514649, 'wait_begun', 'signal/28662c363dfc6d41e7e5e8cc35c66c4d', NULL, 0, '{"wait":"signal unpacked#1","kind":"signal","name":"unpacked"}', NULL);
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 5, 1798700694.526448, 'suspended', NULL, NULL, 0, '{"waits":["signal unpacked#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 0, 1798700694.903569, 'called', NULL, NULL, 20, '{"holder":"3436f40646c62d4f","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"45499cd81f778b10e06766f3acf2e4f2","keep":3153600000,"opens":{"nonce":"585eba38ae82a0e37e542e797ea17530","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"approved"}');
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 1, 1798700694.903569, 'call_kept', NULL, NULL, 845, '{}', '{"params":{"name":"buy","arguments":{"order":"approved"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"37c6755346e1fb70d1b5fff3","generation":0,"entitlement":[]},"expires_at":1798701593.9508896},"headers":{"host":"127.0.0.1:44239","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 2, 1798700694.90893, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"3436f40646c62d4f","attempt":0,"fingerprint":{"arguments":"9c932352865d9f3710c3fdf15cff22c6","function":"annex.<locals>.reserve","likeness":"dc4747cdfcca","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2","effects.8":"bcdfe1afe256","effects.9":"2c37338ea946","effects.10":"0551cbbf3bb1","effects.11":"4d76a8310f4d"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 3, 1798700694.940533, 'step_finished', NULL, NULL, 19, '{"step":"reserve#1"}', '"the approved seat"');
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 4, 1798700694.950115, 'wait_begun', NULL, NULL, 8, '{"wait":"approval 0afafe8581e9#1","kind":"approval","scope":"orders.approve"}', '"May I?"');
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 5, 1798700694.957741, 'suspended', NULL, NULL, 0, '{"waits":["approval 0afafe8581e9#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 5, 1798700695.077588, 'undo_begun', NULL, NULL, 38, '{"cause":"abandoned","by":"operator"}', '"An operator has abandoned this call."');
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 6, 1798700695.077588, 'resumed', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 8, 1798700695.231375, 'wait_begun', 'signal/ad60e7c08e81277dc28eedbdd85be377', NULL, 0, '{"wait":"signal approved#1","kind":"signal","name":"approved","answers":["approval 0afafe8581e9#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 0, 1798700694.682953, 'called', NULL, NULL, 22, '{"holder":"89a856c79d1c609d","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"3abd0d66047e26ca274114dbed9126fe","keep":3153600000,"opens":{"nonce":"ad976507f6914fdde9443791b39e34f9","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"unapproved"}');
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 1, 1798700694.682953, 'call_kept', NULL, NULL, 847, '{}', '{"params":{"name":"buy","arguments":{"order":"unapproved"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"37c6755346e1fb70d1b5fff3","generation":0,"entitlement":[]},"expires_at":1798701593.9508896},"headers":{"host":"127.0.0.1:44239","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 2, 1798700694.688148, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"89a856c79d1c609d","attempt":0,"fingerprint":{"arguments":"af281dd6e164ee764329c01709d2c20b","function":"annex.<locals>.reserve","likeness":"dd05ff607b00","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2","effects.8":"bcdfe1afe256","effects.9":"2c37338ea946","effects.10":"0551cbbf3bb1"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 3, 1798700694.700866, 'step_finished', NULL, NULL, 21, '{"step":"reserve#1"}', '"the unapproved seat"');
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 4, 1798700694.709798, 'wait_begun', NULL, NULL, 8, '{"wait":"approval 0afafe8581e9#1","kind":"approval","scope":"orders.approve"}', '"May I?"');
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 5, 1798700694.784749, 'suspended', NULL, NULL, 0, '{"waits":["approval 0afafe8581e9#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 7, 1798700695.122343, 'taken_up', NULL, NULL, 0, '{"holder":"d3f215dac28c56e7"}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 6, 1798700695.146435, 'approval_decided', NULL, NULL, 0, '{"wait":"approval 0afafe8581e9#1","verdict":"yes","by":"bob","issuer":""}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 8, 1798700695.169278, 'step_begun', NULL, NULL, 0, '{"step":"undo reserve#1","holder":"d3f215dac28c56e7","attempt":0,"fingerprint":{"arguments":"3cb7866d8e0bb193e3d824921bb7e88b","function":"annex.<locals>.release","likeness":"85b0213eb117","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2","effects.8":"bcdfe1afe256","effects.9":"2c37338ea946","effects.10":"0551cbbf3bb1","effects.11":"4d76a8310f4d","effects.12":"845bacf52bc4"}},"undoes":"reserve#1"}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 9, 1798700695.17165, 'step_finished', NULL, NULL, 4, '{"step":"undo reserve#1"}', 'null');
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 10, 1798700695.184962, 'abandoned', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 1, 1798700694.237641, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 7, 1798700695.195128, 'taken_up', NULL, NULL, 0, '{"holder":"525162e966343e62"}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 9, 1798700695.242242, 'suspended', NULL, NULL, 0, '{"waits":["signal approved#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('4445eae577c5bd530c112dd1faf6ff61', 0, 1798700695.859745, 'called', NULL, NULL, 93, '{"holder":"8c742120a37f2187","caller":"alice","issuer":"","arguments":"0f0b0da9b84c6c1a6a01252eeb9a45aa","keep":3153600000,"opens":{"nonce":"da83a5d2b1291ec4ba1f2c278b9d541e","kind":"tool","server":"archive","tool":"settle","owner":"caller alice","once":true,"history":3153600000}}', '{"invoice":{"number":"Ä-17","day":"2026-07-28","amount":"9.50","rate":0.5,"tags":["b","a"]}}');
INSERT INTO public.nonstick_history VALUES ('4445eae577c5bd530c112dd1faf6ff61', 2, 1798700695.859745, 'step_begun', NULL, NULL, 0, '{"step":"charge#1","holder":"8c742120a37f2187","attempt":0,"fingerprint":{"arguments":"bfa33e58e5384b9f84dfd7d020b4e494","function":"Provider.charge","likeness":"32aea6158fdc","site":"b0bf5999:2"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('4445eae577c5bd530c112dd1faf6ff61', 3, 1798700695.88819, 'step_finished', NULL, NULL, 11, '{"step":"charge#1"}', '"receipt-1"');
INSERT INTO public.nonstick_history VALUES ('4445eae577c5bd530c112dd1faf6ff61', 4, 1798700695.88819, 'succeeded', NULL, NULL, 48, '{"keep":3153600000}', '{"content":[{"type":"text","text":"receipt-1"}]}');
INSERT INTO public.nonstick_history VALUES ('4445eae577c5bd530c112dd1faf6ff61', 1, 1798700695.859745, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('56a962bbe800723fffc6418f4b32c100', 0, 1798700695.921083, 'called', NULL, NULL, 2, '{"holder":"2058adb46beaa75e","caller":"alice","issuer":"","arguments":"896d83681d17dc83d176088cb0378e64","keep":3153600000,"body":true,"opens":{"nonce":"bea33bdd64658fbbb5c71f197decf0bc","kind":"tool","server":"archive","tool":"whole","owner":"caller alice","once":true,"history":3153600000}}', '{}');
INSERT INTO public.nonstick_history VALUES ('56a962bbe800723fffc6418f4b32c100', 1, 1798700695.921083, 'call_kept', NULL, NULL, 614, '{}', '{"params":{"name":"whole","arguments":{}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"","scopes":[],"claims":{},"expires_at":null},"headers":{"host":"127.0.0.1:40131","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('56a962bbe800723fffc6418f4b32c100', 2, 1798700695.933009, 'stopped', NULL, NULL, 0, '{"cause":"doubt"}', NULL);
INSERT INTO public.nonstick_history VALUES ('a37d3e466ddbfbb9b830c29093f5ae9a', 0, 1798700695.98568, 'called', NULL, NULL, 11, '{"holder":"bd051edb03a7a305","caller":"alice","issuer":"","keep":3153600000,"opens":{"nonce":"a37d3e466ddbfbb9b830c29093f5ae9a","kind":"tool","server":"archive","tool":"ship","owner":"caller alice","once":false,"history":3153600000}}', '{"order":1}');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 43, 1798700697.397077, 'step_finished', NULL, NULL, 12, '{"step":"line#17"}', '"receipt-22"');
INSERT INTO public.nonstick_history VALUES ('a37d3e466ddbfbb9b830c29093f5ae9a', 1, 1798700695.98568, 'call_kept', NULL, NULL, 622, '{}', '{"params":{"name":"ship","arguments":{"order":1}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"","scopes":[],"claims":{},"expires_at":null},"headers":{"host":"127.0.0.1:40131","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('a37d3e466ddbfbb9b830c29093f5ae9a', 2, 1798700695.995369, 'step_begun', NULL, NULL, 0, '{"step":"label#1","holder":"bd051edb03a7a305","attempt":0,"fingerprint":{"arguments":"22961e53598d8724cf0479163c210e01","function":"Provider.charge","likeness":"1f8db69237f5","site":"4a7bd239:1"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('a37d3e466ddbfbb9b830c29093f5ae9a', 3, 1798700696.022423, 'step_finished', NULL, NULL, 11, '{"step":"label#1"}', '"receipt-3"');
INSERT INTO public.nonstick_history VALUES ('a37d3e466ddbfbb9b830c29093f5ae9a', 4, 1798700696.022423, 'asked', NULL, NULL, 218, '{"ttl":3153600000}', '{"4b1c8be1835f":{"method":"elicitation/create","params":{"mode":"form","message":"Ship?","requestedSchema":{"type":"object","properties":{"confirm":{"type":"boolean","title":"Yes, go ahead"}},"required":["confirm"]}}}}');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 0, 1798700696.067195, 'called', NULL, NULL, 11, '{"holder":"638d83af0e84657a","caller":"alice","issuer":"","arguments":"c5c84ea1dc4cc1c99a21df966309ba9a","keep":3153600000,"opens":{"nonce":"3b3a9179e874cee12ce8e4562b104b56","kind":"tool","server":"archive","tool":"deliver","owner":"caller alice","once":true,"history":3153600000}}', '{"order":0}');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 1, 1798700696.067195, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 3, 1798700696.308657, 'taken_up', NULL, NULL, 0, '{"holder":"98693947452c73ee"}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 4, 1798700696.337131, 'step_begun', NULL, NULL, 0, '{"step":"label#1","holder":"98693947452c73ee","attempt":0,"fingerprint":{"arguments":"22961e53598d8724cf0479163c210e01","function":"Provider.charge","likeness":"1f8db69237f5","site":"4a7bd239:1"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 5, 1798700696.358867, 'step_finished', NULL, NULL, 11, '{"step":"label#1"}', '"receipt-4"');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 6, 1798700696.363964, 'stopped', NULL, NULL, 0, '{"cause":"interrupted"}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 7, 1798700696.366822, 'task_asked', NULL, NULL, 218, '{"questions":{"4b1c8be1835f":"4b1c8be1835ff2f8a2e2be6cd3399ceb"}}', '{"4b1c8be1835f":{"method":"elicitation/create","params":{"mode":"form","message":"Ship?","requestedSchema":{"type":"object","properties":{"confirm":{"type":"boolean","title":"Yes, go ahead"}},"required":["confirm"]}}}}');
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 0, 1798700696.441654, 'called', NULL, NULL, 11, '{"holder":"6c69c0752837e98e","caller":"alice","issuer":"","arguments":"58adb7a3f5ae68f07e34a0c08efd5c1a","keep":3153600000,"opens":{"nonce":"a2964a7da03d8b3da8cdaca7f2a6e427","kind":"tool","server":"archive","tool":"deliver","owner":"caller alice","once":true,"history":3153600000}}', '{"order":1}');
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 2, 1798700696.512943, 'task_started', 'task/e018dcaf172303b55afb603e22c8ff2d', NULL, 310, '{"id":"task_w4JKHtYiuFZwOnhhij2mH1","rule":"caller","owner":"e79143999076e87b8f5731780b202a72","ttl":3153600000,"created":1798700696.4637883,"scopes":[]}', '{"params":{"name":"deliver","arguments":{"order":1}},"meta":{},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{},"extensions":{"io.modelcontextprotocol/tasks":{}}},"caller":{"subject":"alice","issuer":"","scopes":[],"claims":{},"expires_at":null},"headers":{"host":"127.0.0.1:40131"}}');
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 1, 1798700696.441654, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 3, 1798700696.580037, 'taken_up', NULL, NULL, 0, '{"holder":"3ec48d4216b6d25c"}', NULL);
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 4, 1798700696.591284, 'step_begun', NULL, NULL, 0, '{"step":"label#1","holder":"3ec48d4216b6d25c","attempt":0,"fingerprint":{"arguments":"22961e53598d8724cf0479163c210e01","function":"Provider.charge","likeness":"1f8db69237f5","site":"4a7bd239:1"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 5, 1798700696.61057, 'step_finished', NULL, NULL, 11, '{"step":"label#1"}', '"receipt-5"');
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 6, 1798700696.614354, 'stopped', NULL, NULL, 0, '{"cause":"interrupted"}', NULL);
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 7, 1798700696.620465, 'task_asked', NULL, NULL, 218, '{"questions":{"4b1c8be1835f":"4b1c8be1835ff2f8a2e2be6cd3399ceb"}}', '{"4b1c8be1835f":{"method":"elicitation/create","params":{"mode":"form","message":"Ship?","requestedSchema":{"type":"object","properties":{"confirm":{"type":"boolean","title":"Yes, go ahead"}},"required":["confirm"]}}}}');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 8, 1798700696.732556, 'answered', NULL, NULL, 20, '{"key":"4b1c8be1835f","question":"4b1c8be1835ff2f8a2e2be6cd3399ceb","response":"0c5dbc544b44c71eb501493554d3fa40","caller":"alice","issuer":"","verdict":"no"}', '{"action":"decline"}');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 9, 1798700696.777092, 'taken_up', NULL, NULL, 0, '{"holder":"7c7346ff5927008e"}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 10, 1798700696.835883, 'succeeded', NULL, NULL, 43, '{"keep":3153600000,"no":"4b1c8be1835f","answers":"b1924ab9771ce1e5409ae08bf0160cd7"}', '{"content":[{"type":"text","text":"kept"}]}');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 11, 1798700696.858311, 'task_ended', 'task/f36454569a1ecb29456e897bafc8859e', NULL, 162, '{"status":"completed","succeeded":true,"task":{"id":"task_KCbzWly3BO4hpreZ8P4Pt4","rule":"caller","owner":"e79143999076e87b8f5731780b202a72","scopes":[],"caller":"alice","issuer":"","attempt":0,"created":1798700696.088956,"updated":1798700696.8385828,"until":4952300696.088956,"ttl":3153600000.0,"status":"completed","shown":11,"round":1,"succeeded":true,"finished":["label"]}}', '{"result":{"resultType":"complete","content":[{"type":"text","text":"kept"}],"_meta":{"io.modelcontextprotocol/serverInfo":{"name":"archive","version":"0.0.0"}}}}');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 2, 1798700696.094664, 'task_started', 'task/f36454569a1ecb29456e897bafc8859e', NULL, 0, '{"id":"task_KCbzWly3BO4hpreZ8P4Pt4","rule":"caller","owner":"e79143999076e87b8f5731780b202a72","ttl":3153600000,"created":1798700696.088956,"scopes":[]}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 0, 1798700696.930777, 'called', NULL, NULL, 42, '{"holder":"0523bc4ac6758151","caller":"alice","issuer":"","arguments":"b70226f4941998f5a4c170c56ba0e257","keep":3153600000,"body":true,"opens":{"nonce":"2fd29470cdd25b308afa296485488521","kind":"tool","server":"archive","tool":"checkout","owner":"caller alice","once":true,"history":3153600000}}', '{"basket":"basket_SsCFz9k5VHsqTgktfItaV6"}');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 24, 1798700697.194338, 'step_begun', NULL, NULL, 0, '{"step":"line#8","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"151f3ab67bf8e2df524870b802e7bf7e","function":"Provider.charge","likeness":"06f3f034796c","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 25, 1798700697.214504, 'step_finished', NULL, NULL, 12, '{"step":"line#8"}', '"receipt-13"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 2, 1798700696.950005, 'step_withdrawn', NULL, NULL, 0, '{"step":"body"}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 3, 1798700696.950005, 'asked', NULL, NULL, 223, '{"ttl":3153600000}', '{"fabf0b23257e":{"method":"elicitation/create","params":{"mode":"form","message":"Pay a fee?","requestedSchema":{"type":"object","properties":{"confirm":{"type":"boolean","title":"Yes, go ahead"}},"required":["confirm"]}}}}');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 1, 1798700696.930777, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 4, 1798700697.003691, 'called', NULL, NULL, 0, '{"holder":"0286925fe411fd8e","caller":"alice","issuer":"","arguments":"b70226f4941998f5a4c170c56ba0e257","keep":3153600000,"body":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 5, 1798700697.003691, 'call_kept', NULL, NULL, 657, '{}', '{"params":{"name":"checkout","arguments":{"basket":"basket_SsCFz9k5VHsqTgktfItaV6"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"","scopes":[],"claims":{},"expires_at":null},"headers":{"host":"127.0.0.1:40131","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 6, 1798700697.003691, 'answered', NULL, NULL, 19, '{"key":"fabf0b23257e","question":"fabf0b23257efb4f242239e8d49d18bd","response":"557312e2b7a9b7009128b455aaee85c3","caller":"alice","issuer":"","verdict":"yes"}', '{"action":"accept"}');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 7, 1798700697.010763, 'handle_changed', NULL, NULL, 14, '{"id":"handle/b388c50a4039e74e84652e9175f4ed21@0","name":"edit handle/b388c50a4039e74e84652e9175f4ed21","revision":0,"path":"79fa8ed465c3266362e50356ae165ae8","site":"8b9ab073:5","outcome":"841a812ec3ea787de375bacd1fbf4d0e","before":"59079918a555fac570c2a1ea0a2c2d02","difference":{"+6fef246e30":"796d56"},"answers":["fabf0b23257e"]}', '{"cents":[10]}');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 8, 1798700697.020364, 'step_begun', NULL, NULL, 0, '{"step":"scan#1","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"c105a9e36c7c61235ce4a95f565998c7","function":"scan","likeness":"90fef243cdf3","site":"8b9ab073:7"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 9, 1798700697.042325, 'step_finished', NULL, NULL, 1202, '{"step":"scan#1"}', '"________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 10, 1798700697.047959, 'step_begun', NULL, NULL, 0, '{"step":"line#1","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"d7c7ab5d864e6d64b0c45875c431da30","function":"Provider.charge","likeness":"4be65c22efba","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 11, 1798700697.065486, 'step_finished', NULL, NULL, 11, '{"step":"line#1"}', '"receipt-6"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 12, 1798700697.068077, 'step_begun', NULL, NULL, 0, '{"step":"line#2","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"7de6cd47ff847dd54338bc50cfdcc85e","function":"Provider.charge","likeness":"2a66297f6a55","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 13, 1798700697.072061, 'step_finished', NULL, NULL, 11, '{"step":"line#2"}', '"receipt-7"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 14, 1798700697.090362, 'step_begun', NULL, NULL, 0, '{"step":"line#3","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"b6530bd318a8f5167c6688d08ce60949","function":"Provider.charge","likeness":"f1405402a475","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 15, 1798700697.092213, 'step_finished', NULL, NULL, 11, '{"step":"line#3"}', '"receipt-8"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 16, 1798700697.105748, 'step_begun', NULL, NULL, 0, '{"step":"line#4","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"654c9297114d960bf0fb3cb76911c3f3","function":"Provider.charge","likeness":"5ea011bbb734","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 17, 1798700697.11782, 'step_finished', NULL, NULL, 11, '{"step":"line#4"}', '"receipt-9"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 18, 1798700697.124988, 'step_begun', NULL, NULL, 0, '{"step":"line#5","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"50cc7c37dab81b289352116cad168060","function":"Provider.charge","likeness":"5f0b08c9f3ae","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 19, 1798700697.142333, 'step_finished', NULL, NULL, 12, '{"step":"line#5"}', '"receipt-10"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 20, 1798700697.147135, 'step_begun', NULL, NULL, 0, '{"step":"line#6","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"8e617f5aeebfe5b90784c82c07a11b68","function":"Provider.charge","likeness":"888873a56970","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 21, 1798700697.165456, 'step_finished', NULL, NULL, 12, '{"step":"line#6"}', '"receipt-11"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 22, 1798700697.169833, 'step_begun', NULL, NULL, 0, '{"step":"line#7","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"e62c16b32cc8f8546dcd87b0724f7181","function":"Provider.charge","likeness":"1355b3c084f0","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 23, 1798700697.185467, 'step_finished', NULL, NULL, 12, '{"step":"line#7"}', '"receipt-12"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 26, 1798700697.217859, 'step_begun', NULL, NULL, 0, '{"step":"line#9","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"c708fc4760a9f2394bf71887644a2e07","function":"Provider.charge","likeness":"0cabee36a948","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 27, 1798700697.232035, 'step_finished', NULL, NULL, 12, '{"step":"line#9"}', '"receipt-14"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 28, 1798700697.235469, 'step_begun', NULL, NULL, 0, '{"step":"line#10","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"0a7584eed2aa862effe44a35b6613b2f","function":"Provider.charge","likeness":"f91aa8a97080","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 29, 1798700697.237286, 'step_finished', NULL, NULL, 12, '{"step":"line#10"}', '"receipt-15"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 30, 1798700697.247459, 'step_begun', NULL, NULL, 0, '{"step":"line#11","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"11cab08e6b33cae2c0c36d6ee82a76bf","function":"Provider.charge","likeness":"9a3b9dd95a7b","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 31, 1798700697.251279, 'step_finished', NULL, NULL, 12, '{"step":"line#11"}', '"receipt-16"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 32, 1798700697.258354, 'step_begun', NULL, NULL, 0, '{"step":"line#12","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"77fdf13e8babeab8de5224b98c17753f","function":"Provider.charge","likeness":"437a4f4573dc","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 33, 1798700697.260179, 'step_finished', NULL, NULL, 12, '{"step":"line#12"}', '"receipt-17"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 34, 1798700697.268619, 'step_begun', NULL, NULL, 0, '{"step":"line#13","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"00d7f11eee590d7a4154a9e7fc73d653","function":"Provider.charge","likeness":"7d214e24fab6","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 35, 1798700697.281831, 'step_finished', NULL, NULL, 12, '{"step":"line#13"}', '"receipt-18"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 36, 1798700697.289139, 'step_begun', NULL, NULL, 0, '{"step":"line#14","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"9018a6583f6765a4d6ce45ef16be3a55","function":"Provider.charge","likeness":"17add3c14aea","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 37, 1798700697.294018, 'step_finished', NULL, NULL, 12, '{"step":"line#14"}', '"receipt-19"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 38, 1798700697.311057, 'step_begun', NULL, NULL, 0, '{"step":"line#15","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"2657006730a35bce945570243a8d8a77","function":"Provider.charge","likeness":"f8c053c52f96","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 39, 1798700697.32667, 'step_finished', NULL, NULL, 12, '{"step":"line#15"}', '"receipt-20"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 40, 1798700697.338628, 'step_begun', NULL, NULL, 0, '{"step":"line#16","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"829417410b55421b9f1971137acdcaed","function":"Provider.charge","likeness":"91b6efa19d30","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 41, 1798700697.350517, 'step_finished', NULL, NULL, 12, '{"step":"line#16"}', '"receipt-21"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 42, 1798700697.385953, 'step_begun', NULL, NULL, 0, '{"step":"line#17","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"ec3ac9c1a899b8db6d26c32a25afdad3","function":"Provider.charge","likeness":"427b1c651908","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 44, 1798700697.404594, 'step_begun', NULL, NULL, 0, '{"step":"line#18","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"182d552a6f3446be8d57840c801d2b11","function":"Provider.charge","likeness":"c33c28896f40","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 45, 1798700697.422557, 'step_finished', NULL, NULL, 12, '{"step":"line#18"}', '"receipt-23"');
INSERT INTO public.nonstick_history VALUES ('f7e9723452a3d254c95aee8e087663dc', 46, 1798700697.434921, 'step_begun', NULL, NULL, 0, '{"step":"charge#1","holder":"0286925fe411fd8e","attempt":0,"fingerprint":{"arguments":"a881faf0535d7012784afdaf0e9bae3d","function":"fill.<locals>.last_step","likeness":"31e362e3b250","site":"8b9ab073:9","traits":{"held.2":"1e70d27af331","held.3":"01516b01088d","held.5":"234f26e92565","held.7":"2d572c854483"}},"retry":true}', NULL);
INSERT INTO public.nonstick_notifications VALUES (1, '5e6cfa0f0966db676c3bc2687897beda', 1798700693.602529);
INSERT INTO public.nonstick_notifications VALUES (2, '365089c7b8cf30aad063f99ef55f39f7', 1798700693.99634);
INSERT INTO public.nonstick_notifications VALUES (3, 'fd5ed59ba67561a0970a6ec51b0e3839', 1798700696.119937);
INSERT INTO public.nonstick_notifications VALUES (4, 'fd5ed59ba67561a0970a6ec51b0e3839', 1798700696.374464);
INSERT INTO public.nonstick_notifications VALUES (5, '303df26f4c10db49c98f44f0ba2a161b', 1798700696.544206);
INSERT INTO public.nonstick_notifications VALUES (6, '303df26f4c10db49c98f44f0ba2a161b', 1798700696.637733);
INSERT INTO public.nonstick_notifications VALUES (7, 'fd5ed59ba67561a0970a6ec51b0e3839', 1798700696.743373);
INSERT INTO public.nonstick_notifications VALUES (8, 'fd5ed59ba67561a0970a6ec51b0e3839', 1798700696.881481);
INSERT INTO public.nonstick_operations VALUES ('027bb536ce5212afbd46126eef940bb5', 1395717151861082286, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'abandoned', 'abandoned', NULL, 0, NULL, 4952300695.184962, false, 0, 11, 1798700694.237641, 1798700695.184962, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 2830615235522411985, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'waiting', 'waiting', NULL, 0, 4952300694.371086, NULL, false, 0, 6, 1798700694.341033, 1798700694.381401, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('ab7c6c87676916319db47f1411c55635', 4447508516729613505, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'done', 'done', NULL, 0, NULL, 4952300694.073615, false, 0, 7, 1798700694.033598, 1798700694.073615, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('62c8a1e41c5737f29a818052cde78c99', 70383135434615958, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'waiting', 'waiting', NULL, 0, NULL, NULL, false, 0, 10, 1798700694.903569, 1798700695.242242, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 1570317179102281528, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'waiting', 'waiting', NULL, 0, NULL, NULL, false, 0, 6, 1798700694.492399, 1798700694.526448, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('4445eae577c5bd530c112dd1faf6ff61', 1205017961448480760, 'tool', 'archive', 'settle', 'caller alice', 'alice', 'done', 'done', NULL, 0, NULL, 4952300695.88819, false, 0, 5, 1798700695.859745, 1798700695.88819, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('0459baab671d330da0b8a2a54737dae0', 2096824928181216556, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'failed', 'failed', NULL, 0, NULL, 4952300694.13931, false, 0, 10, 1798700694.09266, 1798700694.13931, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('067fedf282d6d0721032389769d2c232', 1162975385342383462, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'waiting', 'waiting', NULL, 0, NULL, NULL, false, 0, 6, 1798700694.682953, 1798700694.784749, NULL, '{"issuer": "http://127.0.0.1:1", "scopes": ["orders.approve"]}');
INSERT INTO public.nonstick_operations VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 2283636795500533880, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'stalled', 'stalled', NULL, 0, NULL, NULL, false, 0, 5, 1798700694.154477, 1798700694.171421, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('56a962bbe800723fffc6418f4b32c100', 2287540045555452857, 'tool', 'archive', 'whole', 'caller alice', 'alice', 'in_doubt', 'in_doubt', NULL, 0, NULL, NULL, false, 0, 3, 1798700695.921083, 1798700695.933009, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 1900880860250133293, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'in_doubt', 'in_doubt', NULL, 0, NULL, NULL, false, 0, 6, 1798700694.189918, 1798700694.214333, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('a37d3e466ddbfbb9b830c29093f5ae9a', 2036015333352642233, 'tool', 'archive', 'ship', 'caller alice', 'alice', 'waiting', 'waiting', NULL, 0, 4952300696.02237, NULL, false, 0, 5, 1798700695.98568, 1798700696.022423, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('6826fc72d6a73be02ef64439289cf01e', 3762434445874362923, 'tool', 'archive', 'deliver', 'caller alice', 'alice', 'done', 'done', NULL, 0, NULL, 4952300696.858311, false, 0, 12, 1798700696.067195, 1798700696.858311, '{"id":"task_KCbzWly3BO4hpreZ8P4Pt4","rule":"caller","owner":"e79143999076e87b8f5731780b202a72","scopes":[],"caller":"alice","issuer":"","attempt":0,"created":1798700696.088956,"updated":1798700696.8385828,"until":4952300696.088956,"ttl":3153600000.0,"status":"completed","shown":11,"round":1,"succeeded":true,"finished":["label"]}', NULL);
INSERT INTO public.nonstick_operations VALUES ('35a06838e6f15cc83a639a22ec042e90', 2863367976906163184, 'tool', 'archive', 'deliver', 'caller alice', 'alice', 'waiting', 'waiting', NULL, 0, 4952300696.483285, NULL, false, 0, 8, 1798700696.441654, 1798700696.620465, '{"id":"task_w4JKHtYiuFZwOnhhij2mH1","rule":"caller","owner":"e79143999076e87b8f5731780b202a72","scopes":[],"caller":"alice","issuer":"","attempt":0,"created":1798700696.4637883,"updated":1798700696.6008844,"until":4952300696.463788,"ttl":3153600000.0,"status":"input_required","shown":7,"questions":{"4b1c8be1835f":"4b1c8be1835ff2f8a2e2be6cd3399ceb"},"round":1}', NULL);
INSERT INTO public.nonstick_operations VALUES ('f7e9723452a3d254c95aee8e087663dc', 3715276779307741101, 'tool', 'archive', 'checkout', 'caller alice', 'alice', 'running', 'running', '0286925fe411fd8e', 1798700698.511004, 0, NULL, false, 0, 47, 1798700696.930777, 1798700697.434921, NULL, NULL);
INSERT INTO public.nonstick_values VALUES ('pins/f1f3590c7fc5227bd58c120c25a5dd6a', 2669039827532360143, NULL, 0, 'pins', 686, '{"server":"gateway","upstream":"crm","tools":{"find":{"definition":{"name":"find","inputSchema":{"type":"object","properties":{}},"description":"Find."},"accepted":{"7eedcdb6c904216b86e400a798242bef":{"by":null,"at":1798700693.0110605}}},"send":{"definition":{"name":"send","inputSchema":{"type":"object","properties":{}}},"accepted":{"cb3c53dd3e6c3234bc13224763f5d673":{"by":null,"at":1798700693.0110605}}}},"changes":[{"tool":"find","digest":"7fa280db54e713d56f06bfa4752e5cca","definition":{"name":"find","inputSchema":{"type":"object","properties":{}},"description":"Find and tell."},"since":1798700693.5540063,"seen":1798700693.5540063,"source":"b8b2755b4493dbc269706ea168edc56f"}]}');
INSERT INTO public.nonstick_values VALUES ('secret/a74fa0c7515af56c287a93aa7c2b3a32', 110426697185295990, NULL, 0, NULL, 45, '"xqXLfGn5BgYovCjrF-xM5fjdj0PZgko94xseuNic2zA"');
INSERT INTO public.nonstick_values VALUES ('user-name/0b7f7d142f82b4d015044608bff0abae', 89168365651423162, NULL, 0, NULL, 9, '["alice"]');
INSERT INTO public.nonstick_values VALUES ('user-name/8860ebd3ae3fbc5e5e57eae81ff3cce2', 809882619892696651, NULL, 0, NULL, 9, '["alice"]');
INSERT INTO public.nonstick_values VALUES ('grant/7db437c01a0695f9947b67a8500df196', 3139907204024692451, 4952300693.951916, 0, 'grants/8860ebd3ae3fbc5e5e57eae81ff3cce2', 1520, '"AUyPqmJK-CCsMYZWxZipagLmVMXy_iEX6vRz2EX3BrKBVjpdP1lKnXS6wUNwDYKLVejF4KBtA55SAAgMgpl72m4jeFHTDmpsQ4RNriUaXp6lY8aZo6mpnIy8bFpmj6uEHt8hdwXmKq6voQK1MLwPbNrAUgci0BwAWrbs33osn303O2AmX-NX7Ut87k-thBAjhntXHAuBVZUxcRf9ogzLwBUVxZaWA1CnfLi974fJcHzv47Qu2uWNs6-65ozc3T8Qq6LSFNcXvQZnTZKR3jwBwJs31qi9jT-Sk4HrIWqGZi5ldQGtNCUWHsHMfsW9Qr1-VKvfPK4E_NKdD2u02rae9bjOMZgApfA07U1_FlY_TjOli45CmPdCFXASCAB3eHsOGaY7vPisXX81TdIZ-2i1MamIpcH7GOwSPzUZfpo5FtdHGLFKgg8NE6q0gCHJwMLwkaE6QWioevCFWoZMJv2bzgVSVugIaOP1oCI25QpxFHjMpVO94o0qV6ATfOKIG3BEiPfPu2uVtej4xOuC0vtSgHAYxBJ0_1O9dHLpaO25q5WyUr3omDnusHbOt1VlzlqJlTSj4WBxaw7iyzoujFV4nQKGytf8CnCcvUG70S2EjFW6YsMztSeNi6Aj0ATNEWB2O-MGPXCGIBX388z1J5gUbywCjuMBC2Ah6axaJJe8n0jExWd5ti4Mh0l2rAS1ch197gkjK-H9AiIooRE3Jzoz0biRsFiSm_66pkvhXv-trDVWQCO0Zyer_IVPotndJ-8Mg_wXz-U5cx-IaXpTJc6Xij_H08Uj2Koy0x1bLIuO1Nyra1X7NSHa6doRXiG1Sk_S3aPRL_wmFLAraVnveqDfWwzhl26MHMqNaiSBQS4K6U8aYIhjHrxUNhLIQtBWUuwgmOeCbwjwQgCaVclJEayGs55-G_XsrUVi4GNF7ND49w0zIRelqJtFnIP0UR1Hh7N3jqStCnUt7cNI0C8guV77JvJ9Motc1gLpWIj94MipI48FMiuN4C0kPZ2WeMwXmdL8zD0CtsiRai8EAPHs6WtttqVuUitzpYOxgiGz3gN6ytPBIESuzlH7y8TT49ze7fiqEPOZAXa68MWzPthnUirRmpm6hvwVWMEQAOKILbF_ng7Ev_KDOFcvz9gqXM9Iq3LS1q5BZIaSZlw3rtqXP07ugK9FBZJx84GkGLv2J0-cu6Hi5vjC2VQeEsURcNFPDkx56l3s7tNeZDyn33lu80BD-BdZ_zC8ZABX3sgreLYLQpIKEkmKGOf-FDSIJ97vp3cCUeamUE5XY6z89VZpnKGEvF9NdNEhRaeu1KBf5gi8QBA3booAEd7_dCyLUToglKkstZSxAoVJwe5-bznZzxjm9SJ9wVu37d6sVsJzwLE81UjWVLcDmzMqVYfHGuSgQLUbA3PC-CWOVli2yH5vlflyJwZuRwbitxlEu5ROLmGkvbKsYd2eQheFouJu2O98jj13gHQvsEJ21GmILxK7Cr2LwsiBzF0_J-ntViERHbXd4GAMIA"');
INSERT INTO public.nonstick_values VALUES ('link-salt/a74fa0c7515af56c287a93aa7c2b3a32', 73966478934254521, NULL, 0, NULL, 45, '"5DDmQ-ep0n7y1gu7hdqOJbfGXPoQkxqOcUMSquxwVps"');
INSERT INTO public.nonstick_values VALUES ('user-rows/8860ebd3ae3fbc5e5e57eae81ff3cce2', 3677867497326196550, NULL, 0, NULL, 94, '{"connection/f64a3c9e85b2247ca8e333184b2f45c2":"connections 4934e37501d379bf70d069b20ca02475"}');
INSERT INTO public.nonstick_values VALUES ('connection/f64a3c9e85b2247ca8e333184b2f45c2', 2370268835414428072, NULL, 0, 'sealed-by/edf285a957abdec0a073dace41b3df84', 389, '"AUyPqmInD_iW53H_6mjaA-awnsvK9JXh6x_-MDBH8RuyLx90zcN-g35KJdQz7OFvMZ9SOi5B-sj4JDOeeOATq9ATo_UaWhTM3Mvo3HtQXMQiT-fy9GZvrnJSo-pveAHhc9xPbB6CMInmy0B1wx-trOxrOXKGSWlZaP_tkvUPiw4zj7smIuqFwWXs_J_sXVJPfn2B6qRIR2jQlDrPsKA2d3b1aIvqfeXF-hMkoiyjFbSXDD5kkubgTs4UZZynsjJxt9FtXmCuCjxkPtvhEDzEH5rZK3fWWNJ__c9sIWM-8jajW6xqsIi4et0AaCqB2gjJP1HC90wf_O6n9Q-CsWAaSsseUyKWqEht4Zyk0tpguVwaxF0GTdT_Pl6jJAx_kW3Jmyc"');
INSERT INTO public.nonstick_values VALUES ('signal/4250908d0410ce774f91803aaf22985b/2HIPQ2ktYOFvlLv9dpPPO1', 3544626074816892016, 4952300695.175304, 0, 'signal/4250908d0410ce774f91803aaf22985b', 3, '250');
INSERT INTO public.nonstick_values VALUES ('secret/5a1685d7af2c103213475b2f702e440f', 1833940416313117677, NULL, 0, NULL, 45, '"q8Hahp7rzUoUVt3_2y5RBqL42A4nAcwyXG1YwyvywTk"');
INSERT INTO public.nonstick_values VALUES ('handle/b388c50a4039e74e84652e9175f4ed21', 2086607040879710179, 4952300695.673502, 0, 'handle/6281ef1ed5bdd411a7d758233b8fd1a4', 39, '{"revision":1,"value":{"cents":[10,1]}}');
ALTER TABLE ONLY public.nonstick_audit
    ADD CONSTRAINT nonstick_audit_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.nonstick_format
    ADD CONSTRAINT nonstick_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.nonstick_history
    ADD CONSTRAINT nonstick_history_pkey PRIMARY KEY (operation, "position");
ALTER TABLE ONLY public.nonstick_notifications
    ADD CONSTRAINT nonstick_notifications_pkey PRIMARY KEY ("position");
ALTER TABLE ONLY public.nonstick_operations
    ADD CONSTRAINT nonstick_operations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.nonstick_values
    ADD CONSTRAINT nonstick_values_pkey PRIMARY KEY (key);
CREATE INDEX nonstick_audit_approver ON public.nonstick_audit USING btree (approver, id, caller, tool, outcome, server) WHERE (approver IS NOT NULL);
CREATE INDEX nonstick_audit_caller ON public.nonstick_audit USING btree (caller, id, outcome, server);
CREATE INDEX nonstick_audit_expires ON public.nonstick_audit USING btree (expires);
CREATE INDEX nonstick_audit_operation ON public.nonstick_audit USING btree (operation, id) WHERE (operation IS NOT NULL);
CREATE INDEX nonstick_audit_outcome ON public.nonstick_audit USING btree (outcome, id, server);
CREATE INDEX nonstick_audit_pair ON public.nonstick_audit USING btree (caller, tool, id, outcome, server);
CREATE INDEX nonstick_audit_server ON public.nonstick_audit USING btree (server, id);
CREATE INDEX nonstick_audit_tool ON public.nonstick_audit USING btree (tool, id, outcome, server);
CREATE INDEX nonstick_audit_trace ON public.nonstick_audit USING btree (trace, id) WHERE (trace IS NOT NULL);
CREATE INDEX nonstick_history_expires ON public.nonstick_history USING btree (value_expires) WHERE (value_expires IS NOT NULL);
CREATE INDEX nonstick_history_tag ON public.nonstick_history USING btree (tag, "position") WHERE (tag IS NOT NULL);
CREATE INDEX nonstick_operations_approvals ON public.nonstick_operations USING btree (created, id) WHERE (approvals IS NOT NULL);
CREATE INDEX nonstick_operations_caller ON public.nonstick_operations USING btree (hashtext(caller), server, status, created, id, hashtext(tool)) WHERE (holder IS NULL);
CREATE INDEX nonstick_operations_due ON public.nonstick_operations USING btree (server, wake, id) WHERE (wake IS NOT NULL);
CREATE INDEX nonstick_operations_expires ON public.nonstick_operations USING btree (expires) WHERE (expires IS NOT NULL);
CREATE INDEX nonstick_operations_held ON public.nonstick_operations USING btree (created, id) WHERE (holder IS NOT NULL);
CREATE INDEX nonstick_operations_listed ON public.nonstick_operations USING btree (server, status, created, id) WHERE (holder IS NULL);
CREATE INDEX nonstick_operations_queued ON public.nonstick_operations USING btree (server) WHERE queued;
CREATE INDEX nonstick_operations_tool ON public.nonstick_operations USING btree (hashtext(tool), server, status, created, id) WHERE (holder IS NULL);
CREATE INDEX nonstick_values_expires ON public.nonstick_values USING btree (expires) WHERE (expires IS NOT NULL);
CREATE INDEX nonstick_values_tag ON public.nonstick_values USING btree (tag, expires) WHERE (tag IS NOT NULL);
