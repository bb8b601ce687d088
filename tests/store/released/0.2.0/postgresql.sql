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
	entries public.nonstick_new_entry[],
	holder text,
	lease double precision,
	wake double precision,
	ttl double precision,
	task bytea,
	queued boolean,
	most bigint,
	erase bigint[],
	"trim" double precision,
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
        FOR n IN 1..cardinality(w.erase) LOOP
            UPDATE nonstick_history SET value = NULL, size = 0, value_expires = NULL WHERE operation = w.id AND position = w.erase[n];
        END LOOP;
        IF w.trim IS NOT NULL THEN
            -- Entries are in the order of their age, so this reads only those that go, and one more.
            DELETE FROM nonstick_history WHERE operation = w.id AND position < coalesce((
                SELECT position FROM nonstick_history WHERE operation = w.id AND position < w.start
                    AND at > now - w.trim ORDER BY position LIMIT 1), w.start);
        END IF;
        IF cardinality(w.entries) > 0 THEN
            INSERT INTO nonstick_history
            SELECT w.id, w.length - cardinality(w.entries) + ordinality - 1, now, type, tag,
                CASE WHEN value IS NOT NULL THEN now + value_ttl END, coalesce(length(value), 0),
                nonstick_json(facts), nonstick_json(value)
            FROM unnest(w.entries) WITH ORDINALITY;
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
                    PERFORM nonstick_put_operation(o, now);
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
INSERT INTO public.nonstick_audit VALUES ('0663e84b10ce605efc76cc955fb68b', 1798699203.2190402, 4952299203.21904, 'annex', 'call', 'alice', 'wiki', 'ok', NULL, NULL, NULL, '{"ms":10.1,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b1189ad5efc76cc955fb68c', 1798699203.266989, 4952299203.266989, 'annex', 'call', 'alice', 'buy', 'ok', NULL, 'ab7c6c87676916319db47f1411c55635', NULL, '{"ms":42.6,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b1253e25efc76cc955fb68d', 1798699203.318754, 4952299203.318754, 'annex', 'call', 'alice', 'buy', 'error', NULL, '0459baab671d330da0b8a2a54737dae0', NULL, '{"ms":49.7,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b1317a65efc76cc955fb68e', 1798699203.3688703, 4952299203.36887, 'annex', 'call', 'alice', 'buy', 'error', NULL, '6a8f1400782075f94066b9f8adaaf9ac', NULL, '{"reason":"stalled","ms":39.6,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b13bf015efc76cc955fb68f', 1798699203.411713, 4952299203.411713, 'annex', 'call', 'alice', 'buy', 'in_doubt', NULL, '4d3707ff5e821fc153e9dd2e7f175097', NULL, '{"reason":"outcome_unknown","ms":33.1,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b1447045efc76cc955fb690', 1798699203.446532, 4952299203.446532, 'annex', 'call', 'alice', 'buy', 'error', NULL, '027bb536ce5212afbd46126eef940bb5', NULL, '{"reason":"stalled","ms":28.4,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b176da05efc76cc955fb691', 1798699203.6530235, 4952299203.653024, 'annex', 'call', 'alice', 'buy', 'pending', NULL, '50bc6ea7f8ad523440ec8888e78c7b08', NULL, '{"reason":"pending","ms":202.6,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b18fa4a5efc76cc955fb692', 1798699203.7545705, 4952299203.75457, 'annex', 'call', 'alice', 'buy', 'pending', NULL, 'c72a65ee4b1556c6bc7a538dcd1cd60f', NULL, '{"reason":"pending","ms":94.5,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b1ad8d55efc76cc955fb693', 1798699203.877077, 4952299203.877077, 'annex', 'call', 'alice', 'buy', 'pending', NULL, '067fedf282d6d0721032389769d2c232', NULL, '{"reason":"pending","ms":119.9,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b1d217c157ab7cd1b2220f6', 1798699204.0267482, 4952299204.026749, 'annex', 'abandon', 'operator', 'buy', 'abandoned', NULL, '027bb536ce5212afbd46126eef940bb5', NULL, '{"for":"alice"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b1d447c09c747082eeead89', 1798699204.0357084, 4952299204.035708, 'annex', 'approve', 'bob', 'buy', 'approved', 'bob', '62c8a1e41c5737f29a818052cde78c99', NULL, '{"for":"alice"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b1c95075efc76cc955fb694', 1798699203.9907908, 4952299203.990791, 'annex', 'call', 'alice', 'buy', 'pending', NULL, '62c8a1e41c5737f29a818052cde78c99', NULL, '{"reason":"pending","ms":111.4,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b201ba85efc76cc955fb695', 1798699204.2218642, 4952299204.221865, 'annex', 'call', 'alice', 'buy', 'pending', 'bob', '62c8a1e41c5737f29a818052cde78c99', NULL, '{"via":"worker","ms":60.2,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_audit VALUES ('0663e84b20479c5efc76cc955fb696', 1798699204.2331161, 4952299204.233116, 'annex', 'call', 'alice', 'buy', 'error', NULL, '027bb536ce5212afbd46126eef940bb5', NULL, '{"via":"worker","ms":75.8,"issuer":"http://127.0.0.1:1"}');
INSERT INTO public.nonstick_format VALUES (3);
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 0, 1798699203.231799, 'called', NULL, NULL, 16, '{"holder":"92edc0bf6cc708c7","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"e2d1369ac6cae74c467960ba5b3c2c65","keep":3153600000,"opens":{"nonce":"9c5d4d69b990021b66b4c6d8e1afd1d8","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"done"}');
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 2, 1798699203.242255, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"92edc0bf6cc708c7","attempt":0,"fingerprint":{"arguments":"4c062d3c86bbfb4f0a61244acc9e7a8f","function":"annex.<locals>.reserve","likeness":"3ad5a21bc2ba","site":"bb9c4593:2"},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 3, 1798699203.244014, 'step_finished', NULL, NULL, 15, '{"step":"reserve#1"}', '"the done seat"');
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 4, 1798699203.245657, 'step_begun', NULL, NULL, 0, '{"step":"charge#1","holder":"92edc0bf6cc708c7","attempt":0,"fingerprint":{"arguments":"4c062d3c86bbfb4f0a61244acc9e7a8f","function":"annex.<locals>.charge","likeness":"c071fd86fd52","site":"bb9c4593:11","traits":{"effects.0":"4a99df17175e"}}}', NULL);
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 5, 1798699203.252791, 'step_finished', NULL, NULL, 6, '{"step":"charge#1"}', '"paid"');
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 1, 1798699203.231799, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('ab7c6c87676916319db47f1411c55635', 6, 1798699203.259949, 'succeeded', NULL, NULL, 58, '{"keep":3153600000}', '{"content":[{"type":"text","text":"the done seat, paid"}]}');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 0, 1798699203.27592, 'called', NULL, NULL, 20, '{"holder":"4a1c1ba0f8f488ce","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"e72bbb89a6afcf3249cdfbb2c5b3d1f3","keep":3153600000,"opens":{"nonce":"eb82bd39c3b39a054c621fceb192af2a","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"declined"}');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 2, 1798699203.279536, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"4a1c1ba0f8f488ce","attempt":0,"fingerprint":{"arguments":"efe669222c8653a7c9bb1977b496dd3c","function":"annex.<locals>.reserve","likeness":"9758985b6721","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 3, 1798699203.284857, 'step_finished', NULL, NULL, 19, '{"step":"reserve#1"}', '"the declined seat"');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 4, 1798699203.290322, 'step_begun', NULL, NULL, 0, '{"step":"charge#1","holder":"4a1c1ba0f8f488ce","attempt":0,"fingerprint":{"arguments":"efe669222c8653a7c9bb1977b496dd3c","function":"annex.<locals>.charge","likeness":"206cabad8945","site":"bb9c4593:11","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8"}}}', NULL);
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 5, 1798699203.298898, 'step_failed', NULL, NULL, 11, '{"step":"charge#1"}', '"Declined."');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 6, 1798699203.302497, 'undo_begun', NULL, NULL, 11, '{"cause":"error"}', '"Declined."');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 7, 1798699203.306294, 'step_begun', NULL, NULL, 0, '{"step":"undo reserve#1","holder":"4a1c1ba0f8f488ce","attempt":0,"fingerprint":{"arguments":"0cf7c7fceaab6d533870fcfa963fa8c0","function":"annex.<locals>.release","likeness":"75b0ec76dac0","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1"}},"undoes":"reserve#1"}', NULL);
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 8, 1798699203.313607, 'step_finished', NULL, NULL, 4, '{"step":"undo reserve#1"}', 'null');
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 1, 1798699203.27592, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('0459baab671d330da0b8a2a54737dae0', 9, 1798699203.315309, 'attempt_failed', NULL, NULL, 11, '{}', '"Declined."');
INSERT INTO public.nonstick_history VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 0, 1798699203.344208, 'called', NULL, NULL, 18, '{"holder":"9c33bb454431c3b3","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"cbf488febd20887ad5144c4897895166","keep":3153600000,"opens":{"nonce":"124ef18fdd94bbe9cf75f666597eecd7","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"broken"}');
INSERT INTO public.nonstick_history VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 1, 1798699203.344208, 'call_kept', NULL, NULL, 843, '{}', '{"params":{"name":"buy","arguments":{"order":"broken"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"e71f65dc9c547a212ce458e7","generation":0,"entitlement":[]},"expires_at":1798700103.1577766},"headers":{"host":"127.0.0.1:36769","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 2, 1798699203.34755, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"9c33bb454431c3b3","attempt":0,"fingerprint":{"arguments":"dadd93fce17e9ff3c7f9dd4986ebf63b","function":"annex.<locals>.reserve","likeness":"35913367259d","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 3, 1798699203.354378, 'step_finished', NULL, NULL, 17, '{"step":"reserve#1"}', '"the broken seat"');
INSERT INTO public.nonstick_history VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 4, 1798699203.362305, 'stopped', NULL, NULL, 10, '{"cause":"crashed"}', '"KeyError"');
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 0, 1798699203.382547, 'called', NULL, NULL, 16, '{"holder":"9a6b74cd44fab222","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"9bad774f3b146c889723e5f20244eaac","keep":3153600000,"opens":{"nonce":"7926cb22572fff839368f825ce376feb","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"lost"}');
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 1, 1798699203.382547, 'call_kept', NULL, NULL, 841, '{}', '{"params":{"name":"buy","arguments":{"order":"lost"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"e71f65dc9c547a212ce458e7","generation":0,"entitlement":[]},"expires_at":1798700103.1577766},"headers":{"host":"127.0.0.1:36769","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 2, 1798699203.388558, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"9a6b74cd44fab222","attempt":0,"fingerprint":{"arguments":"f930c90d28f6873fc9fc4e880797adf4","function":"annex.<locals>.reserve","likeness":"6e5ff69f763d","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 3, 1798699203.394718, 'step_finished', NULL, NULL, 15, '{"step":"reserve#1"}', '"the lost seat"');
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 4, 1798699203.398278, 'step_begun', NULL, NULL, 0, '{"step":"charge#1","holder":"9a6b74cd44fab222","attempt":0,"fingerprint":{"arguments":"f930c90d28f6873fc9fc4e880797adf4","function":"annex.<locals>.charge","likeness":"c9590764550c","site":"bb9c4593:11","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c"}}}', NULL);
INSERT INTO public.nonstick_history VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 5, 1798699203.410292, 'stopped', NULL, NULL, 0, '{"cause":"doubt"}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 0, 1798699203.423933, 'called', NULL, NULL, 19, '{"holder":"adf6f26803acaad4","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"9fef3cf4797bf34fc6ed4d440fbfa9a3","keep":3153600000,"opens":{"nonce":"c9087c5619ef86033e669aa671a7c4f2","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"dropped"}');
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 2, 1798699203.428755, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"adf6f26803acaad4","attempt":0,"fingerprint":{"arguments":"a38652186526a123892f260cab52262d","function":"annex.<locals>.reserve","likeness":"90d0338b3bde","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 3, 1798699203.430194, 'step_finished', NULL, NULL, 18, '{"step":"reserve#1"}', '"the dropped seat"');
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 4, 1798699203.440097, 'stopped', NULL, NULL, 10, '{"cause":"crashed"}', '"KeyError"');
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 0, 1798699203.451824, 'called', NULL, NULL, 18, '{"holder":"5bbc9793d62f68f0","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"530819a92f5adc743644b6e3b27f5cbc","keep":3153600000,"opens":{"nonce":"1f4d9ca4f0c8a2153af868554db26681","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"asleep"}');
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 1, 1798699203.451824, 'call_kept', NULL, NULL, 843, '{}', '{"params":{"name":"buy","arguments":{"order":"asleep"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"e71f65dc9c547a212ce458e7","generation":0,"entitlement":[]},"expires_at":1798700103.1577766},"headers":{"host":"127.0.0.1:36769","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 2, 1798699203.456088, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"5bbc9793d62f68f0","attempt":0,"fingerprint":{"arguments":"413d761a532510c30bd21a007e254214","function":"annex.<locals>.reserve","likeness":"89256143a036","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2","effects.8":"bcdfe1afe256"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 3, 1798699203.46226, 'step_finished', NULL, NULL, 17, '{"step":"reserve#1"}', '"the asleep seat"');
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 4, 1798699203.465128, 'wait_begun', NULL, NULL, 0, '{"wait":"sleep#1","kind":"sleep","seconds":3153600000}', NULL);
INSERT INTO public.nonstick_history VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 5, 1798699203.581249, 'suspended', NULL, NULL, 0, '{"waits":["sleep#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 0, 1798699203.664165, 'called', NULL, NULL, 20, '{"holder":"0ba6defb2d63b928","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"fa2cc85a6fa3d5e98f1033951c0926b0","keep":3153600000,"opens":{"nonce":"b0abd03c5b3c8b8defc650fa675d03b5","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"unpacked"}');
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 1, 1798699203.664165, 'call_kept', NULL, NULL, 845, '{}', '{"params":{"name":"buy","arguments":{"order":"unpacked"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"e71f65dc9c547a212ce458e7","generation":0,"entitlement":[]},"expires_at":1798700103.1577766},"headers":{"host":"127.0.0.1:36769","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 2, 1798699203.669209, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"0ba6defb2d63b928","attempt":0,"fingerprint":{"arguments":"ed26c8c11ca32202e6bca22902059382","function":"annex.<locals>.reserve","likeness":"951425646c72","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2","effects.8":"bcdfe1afe256","effects.9":"2c37338ea946"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 3, 1798699203.673519, 'step_finished', NULL, NULL, 19, '{"step":"reserve#1"}', '"the unpacked seat"');
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 4, 1798699203.676295, 'wait_begun', 'signal/28662c363dfc6d41e7e5e8cc35c66c4d', NULL, 0, '{"wait":"signal unpacked#1","kind":"signal","name":"unpacked"}', NULL);
INSERT INTO public.nonstick_history VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 5, 1798699203.694769, 'suspended', NULL, NULL, 0, '{"waits":["signal unpacked#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 0, 1798699203.773163, 'called', NULL, NULL, 22, '{"holder":"a15555b768adc14d","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"3abd0d66047e26ca274114dbed9126fe","keep":3153600000,"opens":{"nonce":"fa7f49f78c03147ddc8c3a771069f0d9","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"unapproved"}');
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 1, 1798699203.773163, 'call_kept', NULL, NULL, 847, '{}', '{"params":{"name":"buy","arguments":{"order":"unapproved"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"e71f65dc9c547a212ce458e7","generation":0,"entitlement":[]},"expires_at":1798700103.1577766},"headers":{"host":"127.0.0.1:36769","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 2, 1798699203.78252, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"a15555b768adc14d","attempt":0,"fingerprint":{"arguments":"af281dd6e164ee764329c01709d2c20b","function":"annex.<locals>.reserve","likeness":"dd05ff607b00","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2","effects.8":"bcdfe1afe256","effects.9":"2c37338ea946","effects.10":"0551cbbf3bb1"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 3, 1798699203.788863, 'step_finished', NULL, NULL, 21, '{"step":"reserve#1"}', '"the unapproved seat"');
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 4, 1798699203.792557, 'wait_begun', NULL, NULL, 8, '{"wait":"approval 0afafe8581e9#1","kind":"approval","scope":"orders.approve"}', '"May I?"');
INSERT INTO public.nonstick_history VALUES ('067fedf282d6d0721032389769d2c232', 5, 1798699203.794272, 'suspended', NULL, NULL, 0, '{"waits":["approval 0afafe8581e9#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 0, 1798699203.892079, 'called', NULL, NULL, 20, '{"holder":"ef2ab251c379a9ba","caller":"alice","issuer":"http://127.0.0.1:1","arguments":"45499cd81f778b10e06766f3acf2e4f2","keep":3153600000,"opens":{"nonce":"5126241724e7e4194be92b131e9d105a","kind":"tool","server":"annex","tool":"buy","owner":"caller http://127.0.0.1:1 alice","once":true,"history":3153600000}}', '{"order":"approved"}');
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 1, 1798699203.892079, 'call_kept', NULL, NULL, 845, '{}', '{"params":{"name":"buy","arguments":{"order":"approved"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"http://127.0.0.1:1","scopes":[],"claims":{"email":"alice@example.com","email_verified":true,"groups":["staff","admins"],"iss":"http://127.0.0.1:1","sub":"alice","sid":"e71f65dc9c547a212ce458e7","generation":0,"entitlement":[]},"expires_at":1798700103.1577766},"headers":{"host":"127.0.0.1:36769","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 2, 1798699203.898295, 'step_begun', NULL, NULL, 0, '{"step":"reserve#1","holder":"ef2ab251c379a9ba","attempt":0,"fingerprint":{"arguments":"9c932352865d9f3710c3fdf15cff22c6","function":"annex.<locals>.reserve","likeness":"dc4747cdfcca","site":"bb9c4593:2","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2","effects.8":"bcdfe1afe256","effects.9":"2c37338ea946","effects.10":"0551cbbf3bb1","effects.11":"4d76a8310f4d"}},"undo":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 3, 1798699203.903538, 'step_finished', NULL, NULL, 19, '{"step":"reserve#1"}', '"the approved seat"');
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 7, 1798699204.038253, 'taken_up', NULL, NULL, 0, '{"holder":"d8a7aef99a5b6b75"}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 6, 1798699204.038253, 'approval_decided', NULL, NULL, 0, '{"wait":"approval 0afafe8581e9#1","verdict":"yes","by":"bob","issuer":""}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 7, 1798699204.068931, 'taken_up', NULL, NULL, 0, '{"holder":"9304d8f67c9408ad"}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 4, 1798699203.90607, 'wait_begun', NULL, NULL, 8, '{"wait":"approval 0afafe8581e9#1","kind":"approval","scope":"orders.approve"}', '"May I?"');
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 5, 1798699203.911475, 'suspended', NULL, NULL, 0, '{"waits":["approval 0afafe8581e9#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 5, 1798699204.027292, 'undo_begun', NULL, NULL, 38, '{"cause":"abandoned","by":"operator"}', '"An operator has abandoned this call."');
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 6, 1798699204.027292, 'resumed', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 8, 1798699204.197673, 'wait_begun', 'signal/ad60e7c08e81277dc28eedbdd85be377', NULL, 0, '{"wait":"signal approved#1","kind":"signal","name":"approved","answers":["approval 0afafe8581e9#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 8, 1798699204.213457, 'step_begun', NULL, NULL, 0, '{"step":"undo reserve#1","holder":"d8a7aef99a5b6b75","attempt":0,"fingerprint":{"arguments":"3cb7866d8e0bb193e3d824921bb7e88b","function":"annex.<locals>.release","likeness":"85b0213eb117","traits":{"effects.0":"4a99df17175e","effects.1":"b12216f1bf45","effects.2":"e1526ce1a7d8","effects.3":"6a7f58815fb1","effects.4":"57851b28db84","effects.5":"eb9f2d688398","effects.6":"3009475cd17c","effects.7":"59daf00effc2","effects.8":"bcdfe1afe256","effects.9":"2c37338ea946","effects.10":"0551cbbf3bb1","effects.11":"4d76a8310f4d","effects.12":"845bacf52bc4"}},"undoes":"reserve#1"}', NULL);
INSERT INTO public.nonstick_history VALUES ('62c8a1e41c5737f29a818052cde78c99', 9, 1798699204.215623, 'suspended', NULL, NULL, 0, '{"waits":["signal approved#1"]}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 9, 1798699204.220282, 'step_finished', NULL, NULL, 4, '{"step":"undo reserve#1"}', 'null');
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 1, 1798699203.423933, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('027bb536ce5212afbd46126eef940bb5', 10, 1798699204.229774, 'abandoned', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('4445eae577c5bd530c112dd1faf6ff61', 0, 1798699204.506921, 'called', NULL, NULL, 93, '{"holder":"519fa1ea04ba9526","caller":"alice","issuer":"","arguments":"0f0b0da9b84c6c1a6a01252eeb9a45aa","keep":3153600000,"body":true,"opens":{"nonce":"3d4e81970559e0079bb8d1921fb40d7f","kind":"tool","server":"archive","tool":"settle","owner":"caller alice","once":true,"history":3153600000}}', '{"invoice":{"number":"Ä-17","day":"2026-07-28","amount":"9.50","rate":0.5,"tags":["b","a"]}}');
INSERT INTO public.nonstick_history VALUES ('4445eae577c5bd530c112dd1faf6ff61', 2, 1798699204.516232, 'step_begun', NULL, NULL, 0, '{"step":"charge#1","holder":"519fa1ea04ba9526","attempt":0,"fingerprint":{"arguments":"bfa33e58e5384b9f84dfd7d020b4e494","function":"Provider.charge","likeness":"32aea6158fdc","site":"b0bf5999:2"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('4445eae577c5bd530c112dd1faf6ff61', 3, 1798699204.522588, 'step_finished', NULL, NULL, 11, '{"step":"charge#1"}', '"receipt-1"');
INSERT INTO public.nonstick_history VALUES ('4445eae577c5bd530c112dd1faf6ff61', 1, 1798699204.506921, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('4445eae577c5bd530c112dd1faf6ff61', 4, 1798699204.524522, 'succeeded', NULL, NULL, 48, '{"keep":3153600000}', '{"content":[{"type":"text","text":"receipt-1"}]}');
INSERT INTO public.nonstick_history VALUES ('56a962bbe800723fffc6418f4b32c100', 0, 1798699204.545506, 'called', NULL, NULL, 2, '{"holder":"e6286fbc3067b48b","caller":"alice","issuer":"","arguments":"896d83681d17dc83d176088cb0378e64","keep":3153600000,"body":true,"opens":{"nonce":"68bbaf97c9fdcb8bdf3f79abe997e8ae","kind":"tool","server":"archive","tool":"whole","owner":"caller alice","once":true,"history":3153600000}}', '{}');
INSERT INTO public.nonstick_history VALUES ('56a962bbe800723fffc6418f4b32c100', 1, 1798699204.545506, 'call_kept', NULL, NULL, 614, '{}', '{"params":{"name":"whole","arguments":{}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"","scopes":[],"claims":{},"expires_at":null},"headers":{"host":"127.0.0.1:39377","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('56a962bbe800723fffc6418f4b32c100', 2, 1798699204.546579, 'stopped', NULL, NULL, 0, '{"cause":"doubt"}', NULL);
INSERT INTO public.nonstick_history VALUES ('6fff1ef31bf81fc94466140691c1b560', 0, 1798699204.570002, 'called', NULL, NULL, 11, '{"holder":"5b210335148df83f","caller":"alice","issuer":"","keep":3153600000,"opens":{"nonce":"6fff1ef31bf81fc94466140691c1b560","kind":"tool","server":"archive","tool":"ship","owner":"caller alice","once":false,"history":3153600000}}', '{"order":1}');
INSERT INTO public.nonstick_history VALUES ('6fff1ef31bf81fc94466140691c1b560', 1, 1798699204.570002, 'call_kept', NULL, NULL, 622, '{}', '{"params":{"name":"ship","arguments":{"order":1}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"","scopes":[],"claims":{},"expires_at":null},"headers":{"host":"127.0.0.1:39377","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('6fff1ef31bf81fc94466140691c1b560', 2, 1798699204.579494, 'step_begun', NULL, NULL, 0, '{"step":"label#1","holder":"5b210335148df83f","attempt":0,"fingerprint":{"arguments":"22961e53598d8724cf0479163c210e01","function":"Provider.charge","likeness":"1f8db69237f5","site":"4a7bd239:1"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('6fff1ef31bf81fc94466140691c1b560', 3, 1798699204.58552, 'step_finished', NULL, NULL, 11, '{"step":"label#1"}', '"receipt-3"');
INSERT INTO public.nonstick_history VALUES ('6fff1ef31bf81fc94466140691c1b560', 4, 1798699204.58923, 'asked', NULL, NULL, 218, '{"ttl":3153600000}', '{"4b1c8be1835f":{"method":"elicitation/create","params":{"mode":"form","message":"Ship?","requestedSchema":{"type":"object","properties":{"confirm":{"type":"boolean","title":"Yes, go ahead"}},"required":["confirm"]}}}}');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 0, 1798699204.612113, 'called', NULL, NULL, 11, '{"holder":"4f2d6d01d5e06c6b","caller":"alice","issuer":"","arguments":"c5c84ea1dc4cc1c99a21df966309ba9a","keep":3153600000,"opens":{"nonce":"96e3db45f748ee025c2293c06635e724","kind":"tool","server":"archive","tool":"deliver","owner":"caller alice","once":true,"history":3153600000}}', '{"order":0}');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 35, 1798699205.275154, 'step_finished', NULL, NULL, 12, '{"step":"line#13"}', '"receipt-18"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 36, 1798699205.277051, 'step_begun', NULL, NULL, 0, '{"step":"line#14","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"9018a6583f6765a4d6ce45ef16be3a55","function":"Provider.charge","likeness":"17add3c14aea","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 37, 1798699205.306689, 'step_finished', NULL, NULL, 12, '{"step":"line#14"}', '"receipt-19"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 38, 1798699205.315431, 'step_begun', NULL, NULL, 0, '{"step":"line#15","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"2657006730a35bce945570243a8d8a77","function":"Provider.charge","likeness":"f8c053c52f96","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 39, 1798699205.317247, 'step_finished', NULL, NULL, 12, '{"step":"line#15"}', '"receipt-20"');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 1, 1798699204.612113, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 3, 1798699204.715159, 'taken_up', NULL, NULL, 0, '{"holder":"7fb963291be55f97"}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 4, 1798699204.731419, 'step_begun', NULL, NULL, 0, '{"step":"body","holder":"7fb963291be55f97","attempt":0,"fingerprint":{"arguments":""}}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 5, 1798699204.739473, 'step_begun', NULL, NULL, 0, '{"step":"label#1","holder":"7fb963291be55f97","attempt":0,"fingerprint":{"arguments":"22961e53598d8724cf0479163c210e01","function":"Provider.charge","likeness":"1f8db69237f5","site":"4a7bd239:1"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 6, 1798699204.743296, 'step_finished', NULL, NULL, 11, '{"step":"label#1"}', '"receipt-4"');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 7, 1798699204.747038, 'stopped', NULL, NULL, 0, '{"cause":"interrupted"}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 8, 1798699204.748602, 'task_asked', NULL, NULL, 218, '{"questions":{"4b1c8be1835f":"4b1c8be1835ff2f8a2e2be6cd3399ceb"}}', '{"4b1c8be1835f":{"method":"elicitation/create","params":{"mode":"form","message":"Ship?","requestedSchema":{"type":"object","properties":{"confirm":{"type":"boolean","title":"Yes, go ahead"}},"required":["confirm"]}}}}');
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 0, 1798699204.809365, 'called', NULL, NULL, 11, '{"holder":"968057b7829be3d6","caller":"alice","issuer":"","arguments":"58adb7a3f5ae68f07e34a0c08efd5c1a","keep":3153600000,"opens":{"nonce":"19b871927869d290968abdd8f69334db","kind":"tool","server":"archive","tool":"deliver","owner":"caller alice","once":true,"history":3153600000}}', '{"order":1}');
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 1, 1798699204.809365, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 2, 1798699204.846699, 'task_started', 'task/b7e8f8f98277b73493798edc49c52655', NULL, 310, '{"id":"task_mZ0oz9FqpyctRTV1olszZ2","rule":"caller","owner":"e79143999076e87b8f5731780b202a72","ttl":3153600000,"created":1798699204.8155787,"scopes":[]}', '{"params":{"name":"deliver","arguments":{"order":1}},"meta":{},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{},"extensions":{"io.modelcontextprotocol/tasks":{}}},"caller":{"subject":"alice","issuer":"","scopes":[],"claims":{},"expires_at":null},"headers":{"host":"127.0.0.1:39377"}}');
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 3, 1798699204.870386, 'taken_up', NULL, NULL, 0, '{"holder":"985fdb2a493039f7"}', NULL);
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 4, 1798699204.882248, 'step_begun', NULL, NULL, 0, '{"step":"body","holder":"985fdb2a493039f7","attempt":0,"fingerprint":{"arguments":""}}', NULL);
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 5, 1798699204.88827, 'step_begun', NULL, NULL, 0, '{"step":"label#1","holder":"985fdb2a493039f7","attempt":0,"fingerprint":{"arguments":"22961e53598d8724cf0479163c210e01","function":"Provider.charge","likeness":"1f8db69237f5","site":"4a7bd239:1"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 6, 1798699204.889879, 'step_finished', NULL, NULL, 11, '{"step":"label#1"}', '"receipt-5"');
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 7, 1798699204.898732, 'stopped', NULL, NULL, 0, '{"cause":"interrupted"}', NULL);
INSERT INTO public.nonstick_history VALUES ('35a06838e6f15cc83a639a22ec042e90', 8, 1798699204.916692, 'task_asked', NULL, NULL, 218, '{"questions":{"4b1c8be1835f":"4b1c8be1835ff2f8a2e2be6cd3399ceb"}}', '{"4b1c8be1835f":{"method":"elicitation/create","params":{"mode":"form","message":"Ship?","requestedSchema":{"type":"object","properties":{"confirm":{"type":"boolean","title":"Yes, go ahead"}},"required":["confirm"]}}}}');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 9, 1798699204.967344, 'answered', NULL, NULL, 20, '{"key":"4b1c8be1835f","question":"4b1c8be1835ff2f8a2e2be6cd3399ceb","response":"0c5dbc544b44c71eb501493554d3fa40","caller":"alice","issuer":"","verdict":"no"}', '{"action":"decline"}');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 10, 1798699204.998536, 'taken_up', NULL, NULL, 0, '{"holder":"ca5be4a62f0f1a7b"}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 11, 1798699205.010695, 'succeeded', NULL, NULL, 43, '{"keep":3153600000,"no":"4b1c8be1835f","answers":"b1924ab9771ce1e5409ae08bf0160cd7"}', '{"content":[{"type":"text","text":"kept"}]}');
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 2, 1798699204.617162, 'task_started', 'task/c6df8e4344139ae281c48c527d31ae80', NULL, 0, '{"id":"task_nIzae6EZ3mDh7Y5Fme3cP3","rule":"caller","owner":"e79143999076e87b8f5731780b202a72","ttl":3153600000,"created":1798699204.6131968,"scopes":[]}', NULL);
INSERT INTO public.nonstick_history VALUES ('6826fc72d6a73be02ef64439289cf01e', 12, 1798699205.027087, 'task_ended', 'task/c6df8e4344139ae281c48c527d31ae80', NULL, 162, '{"status":"completed","succeeded":true,"task":{"id":"task_nIzae6EZ3mDh7Y5Fme3cP3","rule":"caller","owner":"e79143999076e87b8f5731780b202a72","scopes":[],"caller":"alice","issuer":"","attempt":0,"created":1798699204.6131968,"updated":1798699205.0210092,"until":4952299204.613197,"ttl":3153600000.0,"status":"completed","shown":12,"round":1,"succeeded":true,"finished":["label"]}}', '{"result":{"resultType":"complete","content":[{"type":"text","text":"kept"}],"_meta":{"io.modelcontextprotocol/serverInfo":{"name":"archive","version":"0.0.0"}}}}');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 0, 1798699205.101166, 'called', NULL, NULL, 42, '{"holder":"90746af2a53f381b","caller":"alice","issuer":"","arguments":"db2dad5979f774fa0186e414eef06773","keep":3153600000,"body":true,"opens":{"nonce":"c2054eb6eba0defdd18b91e5f85ac5db","kind":"tool","server":"archive","tool":"checkout","owner":"caller alice","once":true,"history":3153600000}}', '{"basket":"basket_cqcwXEXePCQBoYlL6fzeA3"}');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 1, 1798699205.101166, 'call_kept', NULL, NULL, 0, '{}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 2, 1798699205.116601, 'step_withdrawn', NULL, NULL, 0, '{"step":"body"}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 3, 1798699205.116601, 'asked', NULL, NULL, 223, '{"ttl":3153600000}', '{"fabf0b23257e":{"method":"elicitation/create","params":{"mode":"form","message":"Pay a fee?","requestedSchema":{"type":"object","properties":{"confirm":{"type":"boolean","title":"Yes, go ahead"}},"required":["confirm"]}}}}');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 4, 1798699205.147441, 'called', NULL, NULL, 0, '{"holder":"d1368b6d4656fade","caller":"alice","issuer":"","arguments":"db2dad5979f774fa0186e414eef06773","keep":3153600000,"body":true}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 5, 1798699205.147441, 'call_kept', NULL, NULL, 657, '{}', '{"params":{"name":"checkout","arguments":{"basket":"basket_cqcwXEXePCQBoYlL6fzeA3"}},"meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}},"capabilities":{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}},"caller":{"subject":"alice","issuer":"","scopes":[],"claims":{},"expires_at":null},"headers":{"host":"127.0.0.1:39377","content-type":null,"accept":null,"authorization":null,"mcp-protocol-version":null,"mcp-method":null,"mcp-name":null,"accept-encoding":null,"user-agent":"Python/3.11 aiohttp/3.14.5","content-length":null}}');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 6, 1798699205.147441, 'answered', NULL, NULL, 19, '{"key":"fabf0b23257e","question":"fabf0b23257efb4f242239e8d49d18bd","response":"557312e2b7a9b7009128b455aaee85c3","caller":"alice","issuer":"","verdict":"yes"}', '{"action":"accept"}');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 7, 1798699205.167939, 'handle_changed', NULL, NULL, 14, '{"id":"handle/6f5950e4161e0a8cf31a2597d5df955f@0","name":"edit handle/6f5950e4161e0a8cf31a2597d5df955f","revision":0,"path":"79fa8ed465c3266362e50356ae165ae8","site":"8b9ab073:5","outcome":"841a812ec3ea787de375bacd1fbf4d0e","before":"59079918a555fac570c2a1ea0a2c2d02","difference":{"+6fef246e30":"796d56"},"answers":["fabf0b23257e"]}', '{"cents":[10]}');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 8, 1798699205.173285, 'step_begun', NULL, NULL, 0, '{"step":"scan#1","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"c105a9e36c7c61235ce4a95f565998c7","function":"scan","likeness":"90fef243cdf3","site":"8b9ab073:7"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 9, 1798699205.17509, 'step_finished', NULL, NULL, 1202, '{"step":"scan#1"}', '"________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________________"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 10, 1798699205.176672, 'step_begun', NULL, NULL, 0, '{"step":"line#1","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"d7c7ab5d864e6d64b0c45875c431da30","function":"Provider.charge","likeness":"4be65c22efba","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 11, 1798699205.177846, 'step_finished', NULL, NULL, 11, '{"step":"line#1"}', '"receipt-6"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 12, 1798699205.179242, 'step_begun', NULL, NULL, 0, '{"step":"line#2","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"7de6cd47ff847dd54338bc50cfdcc85e","function":"Provider.charge","likeness":"2a66297f6a55","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 13, 1798699205.180231, 'step_finished', NULL, NULL, 11, '{"step":"line#2"}', '"receipt-7"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 14, 1798699205.181606, 'step_begun', NULL, NULL, 0, '{"step":"line#3","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"b6530bd318a8f5167c6688d08ce60949","function":"Provider.charge","likeness":"f1405402a475","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 15, 1798699205.182571, 'step_finished', NULL, NULL, 11, '{"step":"line#3"}', '"receipt-8"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 16, 1798699205.183818, 'step_begun', NULL, NULL, 0, '{"step":"line#4","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"654c9297114d960bf0fb3cb76911c3f3","function":"Provider.charge","likeness":"5ea011bbb734","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 17, 1798699205.184689, 'step_finished', NULL, NULL, 11, '{"step":"line#4"}', '"receipt-9"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 18, 1798699205.185935, 'step_begun', NULL, NULL, 0, '{"step":"line#5","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"50cc7c37dab81b289352116cad168060","function":"Provider.charge","likeness":"5f0b08c9f3ae","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 19, 1798699205.187055, 'step_finished', NULL, NULL, 12, '{"step":"line#5"}', '"receipt-10"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 20, 1798699205.188493, 'step_begun', NULL, NULL, 0, '{"step":"line#6","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"8e617f5aeebfe5b90784c82c07a11b68","function":"Provider.charge","likeness":"888873a56970","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 21, 1798699205.209642, 'step_finished', NULL, NULL, 12, '{"step":"line#6"}', '"receipt-11"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 22, 1798699205.211956, 'step_begun', NULL, NULL, 0, '{"step":"line#7","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"e62c16b32cc8f8546dcd87b0724f7181","function":"Provider.charge","likeness":"1355b3c084f0","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 23, 1798699205.214971, 'step_finished', NULL, NULL, 12, '{"step":"line#7"}', '"receipt-12"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 24, 1798699205.216361, 'step_begun', NULL, NULL, 0, '{"step":"line#8","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"151f3ab67bf8e2df524870b802e7bf7e","function":"Provider.charge","likeness":"06f3f034796c","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 25, 1798699205.218841, 'step_finished', NULL, NULL, 12, '{"step":"line#8"}', '"receipt-13"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 26, 1798699205.220246, 'step_begun', NULL, NULL, 0, '{"step":"line#9","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"c708fc4760a9f2394bf71887644a2e07","function":"Provider.charge","likeness":"0cabee36a948","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 27, 1798699205.227302, 'step_finished', NULL, NULL, 12, '{"step":"line#9"}', '"receipt-14"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 28, 1798699205.236517, 'step_begun', NULL, NULL, 0, '{"step":"line#10","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"0a7584eed2aa862effe44a35b6613b2f","function":"Provider.charge","likeness":"f91aa8a97080","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 29, 1798699205.238928, 'step_finished', NULL, NULL, 12, '{"step":"line#10"}', '"receipt-15"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 30, 1798699205.242024, 'step_begun', NULL, NULL, 0, '{"step":"line#11","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"11cab08e6b33cae2c0c36d6ee82a76bf","function":"Provider.charge","likeness":"9a3b9dd95a7b","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 31, 1798699205.249542, 'step_finished', NULL, NULL, 12, '{"step":"line#11"}', '"receipt-16"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 32, 1798699205.259317, 'step_begun', NULL, NULL, 0, '{"step":"line#12","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"77fdf13e8babeab8de5224b98c17753f","function":"Provider.charge","likeness":"437a4f4573dc","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 33, 1798699205.266722, 'step_finished', NULL, NULL, 12, '{"step":"line#12"}', '"receipt-17"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 34, 1798699205.268819, 'step_begun', NULL, NULL, 0, '{"step":"line#13","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"00d7f11eee590d7a4154a9e7fc73d653","function":"Provider.charge","likeness":"7d214e24fab6","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 40, 1798699205.319034, 'step_begun', NULL, NULL, 0, '{"step":"line#16","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"829417410b55421b9f1971137acdcaed","function":"Provider.charge","likeness":"91b6efa19d30","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 41, 1798699205.320281, 'step_finished', NULL, NULL, 12, '{"step":"line#16"}', '"receipt-21"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 42, 1798699205.321812, 'step_begun', NULL, NULL, 0, '{"step":"line#17","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"ec3ac9c1a899b8db6d26c32a25afdad3","function":"Provider.charge","likeness":"427b1c651908","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 43, 1798699205.323039, 'step_finished', NULL, NULL, 12, '{"step":"line#17"}', '"receipt-22"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 44, 1798699205.324291, 'step_begun', NULL, NULL, 0, '{"step":"line#18","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"182d552a6f3446be8d57840c801d2b11","function":"Provider.charge","likeness":"c33c28896f40","site":"8b9ab073:8/97c13dd5:0*"}}', NULL);
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 45, 1798699205.325227, 'step_finished', NULL, NULL, 12, '{"step":"line#18"}', '"receipt-23"');
INSERT INTO public.nonstick_history VALUES ('3c8350d949807ec99a16aacf981eb8c8', 46, 1798699205.326732, 'step_begun', NULL, NULL, 0, '{"step":"charge#1","holder":"d1368b6d4656fade","attempt":0,"fingerprint":{"arguments":"ea76cbfb4d8242d513e4c28bb342de51","function":"fill.<locals>.last_step","likeness":"31e362e3b250","site":"8b9ab073:9","traits":{"held.2":"1e70d27af331","held.3":"01516b01088d","held.5":"ca47887cdcd2","held.7":"83d75b94171d"}},"retry":true}', NULL);
INSERT INTO public.nonstick_notifications VALUES (1, '5e6cfa0f0966db676c3bc2687897beda', 1798699202.638581);
INSERT INTO public.nonstick_notifications VALUES (2, '365089c7b8cf30aad063f99ef55f39f7', 1798699203.202602);
INSERT INTO public.nonstick_notifications VALUES (3, '465835eb1454d83c0614a8ca9f629002', 1798699204.625865);
INSERT INTO public.nonstick_notifications VALUES (4, '465835eb1454d83c0614a8ca9f629002', 1798699204.756964);
INSERT INTO public.nonstick_notifications VALUES (5, '9e9349a2365a804f7d6841626f708e4b', 1798699204.8543);
INSERT INTO public.nonstick_notifications VALUES (6, '9e9349a2365a804f7d6841626f708e4b', 1798699204.96956);
INSERT INTO public.nonstick_notifications VALUES (7, '465835eb1454d83c0614a8ca9f629002', 1798699204.972487);
INSERT INTO public.nonstick_notifications VALUES (8, '465835eb1454d83c0614a8ca9f629002', 1798699205.033471);
INSERT INTO public.nonstick_operations VALUES ('62c8a1e41c5737f29a818052cde78c99', 2703000911894059807, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'waiting', 'waiting', NULL, 0, NULL, NULL, false, 0, 10, 1798699203.892079, 1798699204.215623, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('50bc6ea7f8ad523440ec8888e78c7b08', 4014104177785606917, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'waiting', 'waiting', NULL, 0, 4952299203.574268, NULL, false, 0, 6, 1798699203.451824, 1798699203.581249, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('ab7c6c87676916319db47f1411c55635', 3874206998666766312, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'done', 'done', NULL, 0, NULL, 4952299203.25995, false, 0, 7, 1798699203.231799, 1798699203.259949, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('6826fc72d6a73be02ef64439289cf01e', 3865490648518541969, 'tool', 'archive', 'deliver', 'caller alice', 'alice', 'done', 'done', NULL, 0, NULL, 4952299205.027087, false, 0, 13, 1798699204.612113, 1798699205.027087, '{"id":"task_nIzae6EZ3mDh7Y5Fme3cP3","rule":"caller","owner":"e79143999076e87b8f5731780b202a72","scopes":[],"caller":"alice","issuer":"","attempt":0,"created":1798699204.6131968,"updated":1798699205.0210092,"until":4952299204.613197,"ttl":3153600000.0,"status":"completed","shown":12,"round":1,"succeeded":true,"finished":["label"]}', NULL);
INSERT INTO public.nonstick_operations VALUES ('027bb536ce5212afbd46126eef940bb5', 3779628290025512820, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'abandoned', 'abandoned', NULL, 0, NULL, 4952299204.229774, false, 0, 11, 1798699203.423933, 1798699204.229774, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('c72a65ee4b1556c6bc7a538dcd1cd60f', 2338709825233769032, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'waiting', 'waiting', NULL, 0, NULL, NULL, false, 0, 6, 1798699203.664165, 1798699203.694769, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('0459baab671d330da0b8a2a54737dae0', 1437024285334208295, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'failed', 'failed', NULL, 0, NULL, 4952299203.31531, false, 0, 10, 1798699203.27592, 1798699203.315309, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('067fedf282d6d0721032389769d2c232', 1086887293840205740, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'waiting', 'waiting', NULL, 0, NULL, NULL, false, 0, 6, 1798699203.773163, 1798699203.794272, NULL, '{"issuer": "http://127.0.0.1:1", "scopes": ["orders.approve"]}');
INSERT INTO public.nonstick_operations VALUES ('6a8f1400782075f94066b9f8adaaf9ac', 960736433752511531, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'stalled', 'stalled', NULL, 0, NULL, NULL, false, 0, 5, 1798699203.344208, 1798699203.362305, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('4445eae577c5bd530c112dd1faf6ff61', 3663969005962358643, 'tool', 'archive', 'settle', 'caller alice', 'alice', 'done', 'done', NULL, 0, NULL, 4952299204.524522, false, 0, 5, 1798699204.506921, 1798699204.524522, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('4d3707ff5e821fc153e9dd2e7f175097', 2707406791091768078, 'tool', 'annex', 'buy', 'caller http://127.0.0.1:1 alice', 'alice', 'in_doubt', 'in_doubt', NULL, 0, NULL, NULL, false, 0, 6, 1798699203.382547, 1798699203.410292, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('56a962bbe800723fffc6418f4b32c100', 345425083869074086, 'tool', 'archive', 'whole', 'caller alice', 'alice', 'in_doubt', 'in_doubt', NULL, 0, NULL, NULL, false, 0, 3, 1798699204.545506, 1798699204.546579, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('6fff1ef31bf81fc94466140691c1b560', 769195445335872190, 'tool', 'archive', 'ship', 'caller alice', 'alice', 'waiting', 'waiting', NULL, 0, 4952299204.589182, NULL, false, 0, 5, 1798699204.570002, 1798699204.58923, NULL, NULL);
INSERT INTO public.nonstick_operations VALUES ('35a06838e6f15cc83a639a22ec042e90', 808728961241166705, 'tool', 'archive', 'deliver', 'caller alice', 'alice', 'waiting', 'waiting', NULL, 0, 4952299204.833666, NULL, false, 0, 9, 1798699204.809365, 1798699204.916692, '{"id":"task_mZ0oz9FqpyctRTV1olszZ2","rule":"caller","owner":"e79143999076e87b8f5731780b202a72","scopes":[],"caller":"alice","issuer":"","attempt":0,"created":1798699204.8155787,"updated":1798699204.8984864,"until":4952299204.815578,"ttl":3153600000.0,"status":"input_required","shown":8,"questions":{"4b1c8be1835f":"4b1c8be1835ff2f8a2e2be6cd3399ceb"},"round":1}', NULL);
INSERT INTO public.nonstick_operations VALUES ('3c8350d949807ec99a16aacf981eb8c8', 2856678457091196548, 'tool', 'archive', 'checkout', 'caller alice', 'alice', 'running', 'running', 'd1368b6d4656fade', 1798699206.326732, 0, NULL, false, 0, 47, 1798699205.101166, 1798699205.326732, NULL, NULL);
INSERT INTO public.nonstick_values VALUES ('pins/f1f3590c7fc5227bd58c120c25a5dd6a', 778473512209053737, NULL, 0, 'pins', 686, '{"server":"gateway","upstream":"crm","tools":{"find":{"definition":{"name":"find","inputSchema":{"type":"object","properties":{}},"description":"Find."},"accepted":{"7eedcdb6c904216b86e400a798242bef":{"by":null,"at":1798699201.8705068}}},"send":{"definition":{"name":"send","inputSchema":{"type":"object","properties":{}}},"accepted":{"cb3c53dd3e6c3234bc13224763f5d673":{"by":null,"at":1798699201.8705068}}}},"changes":[{"tool":"find","digest":"7fa280db54e713d56f06bfa4752e5cca","definition":{"name":"find","inputSchema":{"type":"object","properties":{}},"description":"Find and tell."},"since":1798699202.5363257,"seen":1798699202.5363257,"source":"b8b2755b4493dbc269706ea168edc56f"}]}');
INSERT INTO public.nonstick_values VALUES ('secret/a74fa0c7515af56c287a93aa7c2b3a32', 4213427399969949234, NULL, 0, NULL, 45, '"WMJnd3przcZ-HH9wDtIvEqOrJfvaDfwkfgk-Mf6wk4g"');
INSERT INTO public.nonstick_values VALUES ('user-name/0b7f7d142f82b4d015044608bff0abae', 3872617211176552712, NULL, 0, NULL, 9, '["alice"]');
INSERT INTO public.nonstick_values VALUES ('user-name/8860ebd3ae3fbc5e5e57eae81ff3cce2', 3581542591837996899, NULL, 0, NULL, 9, '["alice"]');
INSERT INTO public.nonstick_values VALUES ('grant/c49d67249080c52832145d77067b03ce', 3165755363519252953, 4952299203.163129, 0, 'grants/8860ebd3ae3fbc5e5e57eae81ff3cce2', 1521, '"AeAeon8E1-mDfUEJsjIlu8fkCpYwRasKPcKGkqB9pZPddnuiYvzO4az-y7O6FwsyfOTLfmZRYKAZeMR6vH5q_BtFbtF4-ccl1CVBRfM4yECDIlRddQfVv-UBVXwz4C_DiA83nZMxPp4jGVzLUYNjLSP8A72HkfA0USm8cvHHhn68uUFroI2sRrz0Ib_aWEyflAm-P1zpbcoZrO97vVwDxsIOrC3uu2AROtPuPgxmGd7Tx3sOUBZ4tgpHV27vsouSdfzTXEK_Azo3tFydf3TgthiYNWZgJ33DF7391HiN4vNRwcyqenqm4-xqIdiCRGSBIYQfFORe8TTI4R7Djk0LGE5rC99k9x00CxkVkoEvoXPsSlX_B0PjuFIyJzXeVjlDm3Y3-3Z07OI67zVNFcRS8seZV13Ccjm7prs3zOpYucUGfG58vTccMsHv-VO8-LwzxJBCcBkQGVM0Tm1I25qdkS4EeuGtBsCbNIPCLAdI2RJQYrNluXeMVcl1gpnSxPR8eOOIbPXrUxzdeC-Uj6xYD_RkJTHXQyssGX-H_jhcNwj21pBiJLWP87Q-vePnAAJeTR5TUarYDZ_XDPsoU3lss8c8cspMHIHJ6t5RlZNj6Qs-uZ5pQGTxZj3JjGYnTmP6Srk-JcbhvBLiHPBmx7gwl3K_Y_ArwLD6Vkbwm4PJxiW3HKSaTkZ0kVMYYNwqUCOVRp80sPPB0-RmWfCCxHQfP4ZGPGJ36xx_0HO26UG5YFn-uaCFhhbx0sgLUG7Vpd7Q4eywEgICgyNvdhUiQApq13UTkre6iO6ZiJNlol2UIG3q1JIVbsPK6k7kbCenyanHUizZgrrJ6GxwDlMdMfCQOV3Tt8LuiBMN1fLmre0zzLUikxP5Jj7iM0FXRu4mtcbW1f42KARE9GTw5eMOF9-TqqKZL6uZl8F8B2PbKaOaxBEGoHD2E_OYeFg1VkXUNwRc3CXwxEJIlCo3AGTX5FG9oKYtutGsMLSN61zEjLuWWOz793Ogc02Zo0YJNlnr6pZWStC6PYPFm3Q2UaXSLzCK04prqMhrQnbyga8KWc8ZPgalUMIns72Au2jAWp7iwEwtvVOofrVto7Yp2zDpz7428ltQHYVHkvFwwzi_4EcU6kzzKl8w2qjG0_LX6rfi7pGJy6BYwR5FQnOHsLHbckyOZEW0roxWnXdvmnRkRhdppqwCcTr96XxR_nxrqv6ZFaWb8bsI0p7iM4y7MLG50GkQ7Xg_gMq4FzWyoKJG6Out779jNyuE08QH2CtG3WP4IQihojPnSCx4MmBYcON5GfmMxGdVX7_QE4RsOdF3WG-9BxlKONt8a4hBBb7ovWjulRINpO40PSAiCwbwBhpnZyBbnGUHE02fuFt18fGom_ZntDtr3qgfM-MBw56eNOIHK3JrJINATOWY7oDIvmkOe-zwx9BKqtyklRZU56QcWK_CYZOcPqYQMSyDH9G-Rr13QRG7AYKI3YkOW0VaySgSbHgcCr-5k5WEvS0PN1Ec9SKHt0mMGp8"');
INSERT INTO public.nonstick_values VALUES ('link-salt/a74fa0c7515af56c287a93aa7c2b3a32', 3040823469085750089, NULL, 0, NULL, 45, '"devF6dFcjIGUfUlr6_oqZENpXktY8RP5dWHcuVwyh4M"');
INSERT INTO public.nonstick_values VALUES ('user-rows/8860ebd3ae3fbc5e5e57eae81ff3cce2', 2811775878466257014, NULL, 0, NULL, 94, '{"connection/f64a3c9e85b2247ca8e333184b2f45c2":"connections 4934e37501d379bf70d069b20ca02475"}');
INSERT INTO public.nonstick_values VALUES ('connection/f64a3c9e85b2247ca8e333184b2f45c2', 4088892651969869124, NULL, 0, 'sealed-by/c59a6b5119eaf17a0ed07c9ad9427c87', 364, '"AeAeon8JKnQwNdrrU8pEtxFol6Z8cxwt3sp5Mj9Lm2Y1IH8exYJ8SdPH3KZ7ZFyEVcEMimt0kGoa1DRGnQRc98KKFx-9k0y59imUIwcPwIqtmHLbMWLc1HTw_kQMAtZ87Hbnq6Yvs-akQd1qrflqskY9VVTPGZryjI8hgRPmaRApm-7COl06Y2C-h_-aAeqcQKfkqsbK0QReXFblPj6wIzmRzHHK0e-lPGe0uKd4z7EeKWY_xOF6MSKCDshuLWOrCFLcy9aiGM6e8MtPOpBapXu_cFl0iV46_MQGi9uT4BA2xPyOkBd9f78Mwz9maBShtaortmw6Swun6zFpUx-dzPMJ5Jr9emB899C4E8qNUg"');
INSERT INTO public.nonstick_values VALUES ('signal/4250908d0410ce774f91803aaf22985b/eaLkJiuqphRcaFJnESn9f6', 1212766046255807321, 4952299204.050059, 0, 'signal/4250908d0410ce774f91803aaf22985b', 3, '250');
INSERT INTO public.nonstick_values VALUES ('secret/5a1685d7af2c103213475b2f702e440f', 1720677964902107160, NULL, 0, NULL, 45, '"15d0pC7Qx0Vjq6Tc4KyvNX21cmkqjKCe94IYq_BMNaE"');
INSERT INTO public.nonstick_values VALUES ('handle/6f5950e4161e0a8cf31a2597d5df955f', 3961825967555315366, 4952299204.447481, 0, 'handle/6281ef1ed5bdd411a7d758233b8fd1a4', 39, '{"revision":1,"value":{"cents":[10,1]}}');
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
