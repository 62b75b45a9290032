-- A third lock says whether the session splits rows. This runs for every row, so it does little else.
CREATE FUNCTION reparent_harness.pause_at_row(place text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
  IF pg_catalog.pg_try_advisory_lock_shared(1919250530, pg_catalog.pg_backend_pid()) THEN
    RETURN NOT pg_catalog.pg_advisory_unlock_shared(1919250530, pg_catalog.pg_backend_pid());
  END IF;
  RETURN reparent_harness.pause('row', place);
END $$;

-- The server checks a row again once it has locked a newer version, and so does an upsert. The row is
-- known by its primary key, and gets no second pause.
CREATE FUNCTION reparent_harness.pause_at_write(place text, key text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE this_row text;
BEGIN
  IF pg_catalog.pg_try_advisory_lock_shared(1919250530, pg_catalog.pg_backend_pid()) THEN
    RETURN NOT pg_catalog.pg_advisory_unlock_shared(1919250530, pg_catalog.pg_backend_pid());
  END IF;
  this_row := place || key;
  IF this_row = current_setting('reparent.row', true) THEN RETURN false; END IF;
  this_row := set_config('reparent.row', coalesce(this_row, ''), true);
  RETURN reparent_harness.pause('row', place);
END $$;

CREATE FUNCTION reparent_harness.at_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF reparent_harness.pause_at_row(TG_ARGV[0]) THEN END IF;
  RETURN OLD;
END $$;

-- A statement's trigger fires after the statement has taken its snapshot, and before it locks a row.
CREATE FUNCTION reparent_harness.before_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF set_config('reparent.row', '', true) IS NULL OR reparent_harness.pause('write', TG_OP || ' of ' || TG_TABLE_NAME, TG_RELID) THEN END IF;
  RETURN NULL;
END $$;

-- A deferred trigger runs inside the commit, and others can act before that commit is visible.
CREATE FUNCTION reparent_harness.after_deferred() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF reparent_harness.pause('commit', 'what follows the trigger ' || TG_ARGV[0]) THEN END IF;
  RETURN NULL;
END $$;

-- Each function that takes an advisory lock gets a twin that pauses first. The twin has the same
-- name, so that a query's columns keep theirs; and the same cost, so that its conditions keep their order.
DO $$ DECLARE original pg_proc; BEGIN
  FOR original IN SELECT * FROM pg_proc WHERE proname LIKE 'pg\_%advisory\_%' AND proname NOT LIKE '%unlock%' LOOP
    EXECUTE format('CREATE OR REPLACE FUNCTION reparent_harness.%1$I(%2$s) RETURNS %3$s COST %4$s LANGUAGE plpgsql AS
      $body$ BEGIN IF reparent_harness.pause(''lock'', ''the lock on an advisory key'') THEN END IF; %5$s %6$s.%1$I(%7$s); END $body$',
      original.proname, oidvectortypes(original.proargtypes), original.prorettype::regtype, original.procost,
      CASE original.prorettype WHEN 'void'::regtype THEN 'PERFORM' ELSE 'RETURN' END, original.pronamespace::regnamespace,
      (SELECT string_agg('$' || place, ', ') FROM generate_series(1, original.pronargs) place));
  END LOOP;
END $$;

-- A check is tested before its row is locked or inserted. A BEFORE UPDATE trigger would not do, since
-- it takes a stronger lock than the update may need. A deleted row has no check, so there the pause
-- comes once the row is locked.
DO $$ DECLARE relation pg_class; BEGIN
  FOR relation IN SELECT * FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence <> 't' LOOP
    EXECUTE format('CREATE TRIGGER "!pause" BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s
      FOR EACH STATEMENT EXECUTE FUNCTION reparent_harness.before_write()', relation.oid::regclass);
    CONTINUE WHEN relation.relkind = 'p';
    EXECUTE format('ALTER TABLE %1$s ADD CONSTRAINT "!pause" CHECK (NOT reparent_harness.pause_at_write(%2$L, %4$s)) NO INHERIT NOT VALID;
      CREATE TRIGGER "!pause at a row" BEFORE DELETE ON %1$s FOR EACH ROW EXECUTE FUNCTION reparent_harness.at_row(%3$L)',
      relation.oid::regclass, 'it writes a row of ' || relation.relname, 'it deletes a row of ' || relation.relname || ' that it has locked',
      coalesce((SELECT 'ROW(' || string_agg(quote_ident(attname), ', ') || ')::text' FROM pg_index
        JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) WHERE indrelid = relation.oid AND indisprimary), 'NULL::text'));
  END LOOP;
END $$;

-- A twin of a trigger shares its events and its constraint, so that SET CONSTRAINTS moves both.
-- Triggers fire in the order of their names. A deferrable trigger of the schema gets a twin that sorts
-- last, and the check of a key gets one that sorts just before it. The server checks no foreign key
-- that is NULL or unchanged, so there its twin does not fire either.
DO $$ DECLARE original record; twin name; new_key text; event text; condition text; BEGIN
  FOR original IN SELECT t.*, c.conname, c.contype, t.tgfoid::regproc::text LIKE '%RI\_FKey\_check%' AS is_referrer, c.conkey, c.confkey
    FROM pg_trigger t JOIN pg_constraint c ON c.oid = t.tgconstraint JOIN pg_class r ON r.oid = t.tgrelid
    WHERE r.relkind = 'r' AND (t.tgdeferrable AND c.contype = 't' OR t.tgisinternal AND c.contype <> 't')
  LOOP
    twin := CASE WHEN original.tgisinternal
      THEN left(original.tgname, -1) || chr(ascii(right(original.tgname, 1)) - 1) || '~' ELSE chr(1114109) || original.oid END;
    SELECT 'ROW(' || string_agg('NEW.' || quote_ident(attname), ', ') || ')', 'ROW(' || string_agg('OLD.' || quote_ident(attname), ', ') || ')'
    INTO new_key, condition FROM pg_attribute WHERE original.contype = 'f' AND attrelid = original.tgrelid
      AND attnum = ANY (CASE WHEN original.is_referrer THEN original.conkey ELSE original.confkey END);
    event := CASE WHEN original.tgtype & 16 > 0 THEN 'UPDATE' ELSE 'INSERT' END;
    condition := CASE WHEN event = 'UPDATE' THEN condition || '::text <> ' || new_key || '::text'
      WHEN original.is_referrer THEN new_key || ' IS NOT NULL' END;
    EXECUTE format('CREATE CONSTRAINT TRIGGER %I AFTER %s ON %s FOR EACH ROW %s EXECUTE FUNCTION reparent_harness.%s(%L)',
      twin, event, original.tgrelid::regclass, 'WHEN (' || condition || ')',
      CASE WHEN original.tgisinternal THEN 'at_row' ELSE 'after_deferred' END,
      CASE WHEN original.tgisinternal THEN 'the check of ' || original.conname ELSE original.tgname END);
    UPDATE pg_trigger SET (tgconstraint, tgtype, tgdeferrable, tginitdeferred, tgattr, tgqual, tgenabled) = (original.tgconstraint,
      original.tgtype, original.tgdeferrable, original.tginitdeferred, original.tgattr, coalesce(original.tgqual, tgqual), original.tgenabled)
    WHERE tgrelid = original.tgrelid AND tgname = twin;
    -- No session hears of a change to pg_trigger alone.
    UPDATE pg_class SET relhastriggers = true WHERE oid = original.tgrelid;
  END LOOP;
END $$;

-- A row's entries go into the indexes of its table in the order of their oids. This index stays empty,
-- and takes the oid of the table's row type so as to come first. It pauses an insert after ON CONFLICT
-- has found no row, which matters only if there is a second unique key.
CREATE FUNCTION reparent_harness.before_indexes(anyelement, place text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN reparent_harness.pause_at_row(place); END $$;
BEGIN;
DO $$ DECLARE relation record; BEGIN
  FOR relation IN SELECT r.oid, r.relname, min(attname::text) AS attname FROM pg_class r
    JOIN pg_index ON indrelid = r.oid AND indisunique LEFT JOIN pg_attribute ON attrelid = r.oid AND attnum = indkey[0]
    WHERE r.oid >= 16384 AND r.relkind = 'r' AND r.relpersistence <> 't'
    GROUP BY 1, 2 HAVING count(*) > 1 AND count(attname) > 0
  LOOP
    EXECUTE format('CREATE INDEX %I ON %s ((0)) WHERE reparent_harness.before_indexes(%I, %L)',
      '!pause ' || relation.oid, relation.oid::regclass, relation.attname, 'the unique keys of a row of ' || relation.relname);
  END LOOP;
END $$;
COMMIT;
-- The last update makes each session read the table's indexes again.
WITH moved AS (SELECT i.oid AS made, r.oid AS relation, r.reltype FROM pg_class r JOIN pg_class i ON i.relname = '!pause ' || r.oid),
  attributes AS (UPDATE pg_attribute SET attrelid = reltype FROM moved WHERE attrelid = made),
  dependencies AS (UPDATE pg_depend SET objid = reltype FROM moved WHERE classid = 'pg_class'::regclass AND objid = made),
  definitions AS (UPDATE pg_index SET indexrelid = reltype FROM moved WHERE indexrelid = made),
  indexes AS (UPDATE pg_class SET oid = moved.reltype FROM moved WHERE oid = made)
UPDATE pg_class SET relhasindex = true FROM moved WHERE oid = relation;

-- Locks the parts of a joined row but the last, with a pause after each. See `text/joins.rs`.
CREATE FUNCTION reparent_harness.lock_parts(clauses text[], tables text[], oids oid[], tids tid[])
RETURNS boolean LANGUAGE plpgsql COST 1000 AS $$ BEGIN
  IF pg_catalog.pg_try_advisory_lock_shared(1919250530, pg_catalog.pg_backend_pid()) THEN
    RETURN pg_catalog.pg_advisory_unlock_shared(1919250530, pg_catalog.pg_backend_pid());
  END IF;
  FOR part IN 1 .. cardinality(tables) - 1 LOOP
    EXECUTE format('SELECT FROM %s WHERE tableoid = $1 AND ctid = $2 %s', tables[part], clauses[part]) USING oids[part], tids[part];
    IF reparent_harness.pause_at_row('it locks the part of a joined row that is in ' || tables[part + 1]) THEN END IF;
  END LOOP;
  RETURN true;
END $$;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA reparent_harness TO PUBLIC;
