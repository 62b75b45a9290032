CREATE SCHEMA reparent_harness;
GRANT USAGE ON SCHEMA reparent_harness TO PUBLIC;

-- The server's own function, whatever `simulation.sql` puts in its place.
CREATE FUNCTION reparent_harness.own_id() RETURNS xid8 LANGUAGE internal STABLE AS 'pg_current_xact_id_if_assigned';

-- Each session has two gates, which are advisory locks, and another session keeps one of them
-- closed. To let one pause pass, it closes the open gate and then opens the closed one. This returns
-- whether a gate was closed.
CREATE FUNCTION reparent_harness.wait_at_gate(kind text, place text, detail bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog SET lock_timeout = 0 AS $$
DECLARE
  gate int := 1919250528;
  pid int := pg_backend_pid();
  done boolean;
BEGIN
  IF pg_try_advisory_lock_shared(gate, pid) THEN
    done := pg_advisory_unlock_shared(gate, pid);
    gate := gate + 1;
    IF pg_try_advisory_lock_shared(gate, pid) THEN
      RETURN NOT pg_advisory_unlock_shared(gate, pid);
    END IF;
  END IF;
  RAISE INFO USING ERRCODE = 'RP001', MESSAGE = place, DETAIL = detail, HINT = kind,
    COLUMN = coalesce(current_setting('reparent.lock_timeout', true), ''), TABLE = reparent_harness.own_id() IS NOT NULL;
  done := pg_advisory_lock_shared(gate, pid) IS NULL;
  RETURN pg_advisory_unlock_shared(gate, pid);
END $$;

CREATE FUNCTION reparent_harness.pause(kind text, place text, relation oid DEFAULT 0) RETURNS boolean
LANGUAGE plpgsql AS $$ BEGIN RETURN reparent_harness.wait_at_gate(kind, place, relation::bigint) IS NULL; END $$;

-- A third lock says whether the session splits rows. This runs for every row, so it does little else.
CREATE FUNCTION reparent_harness.pause_at_row(place text, kind text DEFAULT 'row', relation oid DEFAULT 0) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
  IF pg_catalog.pg_try_advisory_lock_shared(1919250530, pg_catalog.pg_backend_pid()) THEN
    RETURN NOT pg_catalog.pg_advisory_unlock_shared(1919250530, pg_catalog.pg_backend_pid());
  END IF;
  RETURN reparent_harness.pause(kind, place, relation);
END $$;

-- A function's body calls this with each statement that it runs, and with what that has read. `guard.sql` has it report those.
CREATE FUNCTION reparent_harness.report(statement text, variables text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RETURN false; END $$;

-- What we have to tell the session that we let go on next. No snapshot hides a sequence's value.
CREATE SEQUENCE reparent_harness.answer MINVALUE -9223372036854775808;
GRANT ALL ON reparent_harness.answer TO PUBLIC;

-- We end a wait by cancelling it. A handler that has caught the cancel calls this, for the error
-- that the server would have raised. The numbers are those of `Interruption`.
CREATE FUNCTION reparent_harness.raise_cause() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog AS $$ BEGIN
  CASE pg_sequence_last_value('reparent_harness.answer')
    WHEN 1 THEN RAISE deadlock_detected USING MESSAGE = 'deadlock detected';
    WHEN 2 THEN RAISE lock_not_available USING MESSAGE = 'canceling statement due to lock timeout';
    ELSE
  END CASE;
END $$;

GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA reparent_harness TO PUBLIC;
