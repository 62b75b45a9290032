-- A reset restores rows and sequences only, so any other lasting change must be noticed.
CREATE FUNCTION reparent_harness.after_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
  IF TG_TAG = 'REFRESH MATERIALIZED VIEW' THEN
    PERFORM reparent_harness.pause('commit', 'what follows the refresh', objid) FROM pg_event_trigger_ddl_commands();
    RETURN;
  ELSIF TG_EVENT = 'sql_drop' THEN
    PERFORM FROM pg_event_trigger_dropped_objects() WHERE original AND NOT is_temporary;
  ELSE
    PERFORM FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp';
  END IF;
  IF FOUND THEN RAISE INFO USING ERRCODE = 'RP002', MESSAGE = TG_TAG; END IF;
END $$;
CREATE EVENT TRIGGER reparent_after_ddl ON ddl_command_end EXECUTE FUNCTION reparent_harness.after_ddl();
CREATE EVENT TRIGGER reparent_after_drop ON sql_drop EXECUTE FUNCTION reparent_harness.after_ddl();

-- A reset runs as a replica so that nothing fires. To an actor, which is none, these are the same as before.
UPDATE pg_trigger SET tgenabled = translate(tgenabled::text, 'AR', 'OD')::"char" WHERE tgenabled IN ('A', 'R');
UPDATE pg_rewrite SET ev_enabled = translate(ev_enabled::text, 'AR', 'OD')::"char" WHERE ev_enabled IN ('A', 'R');

-- A reset leaves a table with no statistics, unless the schema has analyzed it. Doing so to all keeps
-- each query's plan the same, and autovacuum would change them.
UPDATE pg_class SET reltuples = 0, relpages = 0 WHERE oid >= 16384 AND relkind = 'r' AND oid NOT IN (SELECT starelid FROM pg_statistic);
UPDATE pg_class SET relallvisible = 0, reloptions = '{autovacuum_enabled=false}'
  || ARRAY(SELECT option FROM unnest(reloptions) option WHERE option NOT LIKE 'autovacuum\_enabled=%')
WHERE oid >= 16384 AND relkind = 'r';

-- What `mutate` calls in place of an advisory lock.
CREATE FUNCTION reparent_harness.no_lock(bigint) RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
CREATE FUNCTION reparent_harness.no_lock(int, int) RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
CREATE FUNCTION reparent_harness.try_no_lock(bigint) RETURNS boolean LANGUAGE sql AS 'SELECT true';
CREATE FUNCTION reparent_harness.try_no_lock(int, int) RETURNS boolean LANGUAGE sql AS 'SELECT true';

-- A function's own timeouts must not start the server's timers either. See `rewrite/simulation.rs`.
UPDATE pg_proc SET proconfig = ARRAY(
  SELECT reparent_harness.kept(split_part(setting, '=', 1)) || substring(setting FROM '=.*') FROM unnest(proconfig) setting)
WHERE proconfig::text LIKE '%\_timeout=%' AND pronamespace <> 'reparent_harness'::regnamespace;

-- What the session has touched so far, for `replica/probes.rs`: how many scans it has begun, if that
-- is asked for, and then its locks.
CREATE FUNCTION reparent_harness.footprint(counts_scans boolean) RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE scans numeric;
BEGIN
  IF counts_scans THEN
    SELECT sum(pg_stat_get_xact_numscans(oid)) INTO scans FROM pg_class WHERE oid >= 16384;
  END IF;
  RETURN (SELECT concat(scans, ',', string_agg(CASE locktype WHEN 'relation' THEN mode || ' ' || relation ELSE locktype END, ','))
    FROM pg_lock_status() WHERE pid = pg_backend_pid() AND (relation >= 16384 OR locktype IN ('advisory', 'transactionid')));
END $$;

CREATE OR REPLACE FUNCTION reparent_harness.report(statement text, variables text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
  RAISE INFO USING ERRCODE = 'RP003', MESSAGE = statement, DETAIL = pg_catalog.left(variables, 200);
  RETURN false;
END $$;

-- How often it has looked at each table that it has locked, and at each index of that.
CREATE FUNCTION reparent_harness.accesses() RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog AS $$ BEGIN
  RETURN (SELECT string_agg(concat_ws(' ', coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = relation), relation),
      relation, pg_stat_get_xact_numscans(relation), pg_stat_get_xact_blocks_fetched(relation)), ',')
    FROM pg_lock_status() WHERE pid = pg_backend_pid() AND relation >= 16384);
END $$;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA reparent_harness TO PUBLIC;
