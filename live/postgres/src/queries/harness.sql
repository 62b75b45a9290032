-- The server checks a row again once it has locked a newer version, and so does an upsert. The row is
-- known by its primary key, and gets no second pause.
CREATE FUNCTION reparent_harness.pause_at_write(place text, key text, kind text, relation oid) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE this_row text;
BEGIN
  IF pg_catalog.pg_try_advisory_lock_shared(1919250530, pg_catalog.pg_backend_pid()) THEN
    RETURN NOT pg_catalog.pg_advisory_unlock_shared(1919250530, pg_catalog.pg_backend_pid());
  END IF;
  this_row := place || key;
  IF this_row = current_setting('reparent.row', true) THEN RETURN false; END IF;
  this_row := set_config('reparent.row', coalesce(this_row, ''), true);
  RETURN reparent_harness.pause(kind, place, relation);
END $$;

CREATE FUNCTION reparent_harness.at_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF reparent_harness.pause_at_row(TG_ARGV[0], CASE TG_WHEN WHEN 'BEFORE' THEN 'row, then delete a row' ELSE 'row' END, TG_RELID) THEN END IF;
  RETURN OLD;
END $$;

-- A statement's trigger fires after the statement has taken its snapshot, and before it locks a row.
CREATE FUNCTION reparent_harness.before_write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF set_config('reparent.row', '', true) IS NULL OR reparent_harness.pause('write, then ' || lower(TG_OP), TG_OP || ' of ' || TG_TABLE_NAME, TG_RELID) THEN END IF;
  RETURN NULL;
END $$;

-- A deferred trigger runs inside the commit, and others can act before that commit is visible.
CREATE FUNCTION reparent_harness.after_deferred() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  IF reparent_harness.pause('commit', 'what follows the trigger ' || TG_ARGV[0]) THEN END IF;
  RETURN NULL;
END $$;

-- Each function that takes an advisory lock or uses a sequence gets two twins that pause first. The one
-- that is given `true` before its other arguments makes a row pause. A twin has the same name, so that a
-- query's columns keep theirs; and the same cost, so that its conditions keep their order.
DO $$ DECLARE original record; BEGIN
  FOR original IN SELECT * FROM pg_proc, generate_series(0, 1) extra
    WHERE oid < 16384 AND (proname LIKE 'pg\_%advisory\_%' AND proname NOT LIKE '%unlock%' OR proname IN ('nextval', 'setval') AND extra = 1)
  LOOP
    EXECUTE format('CREATE OR REPLACE FUNCTION reparent_harness.%1$I(%2$s) RETURNS %3$s COST %4$s LANGUAGE plpgsql AS
      $body$ BEGIN IF reparent_harness.%8$s%9$L) THEN END IF; %5$s %6$s.%1$I(%7$s); END $body$',
      original.proname, repeat('boolean, ', original.extra) || oidvectortypes(original.proargtypes), original.prorettype::regtype, original.procost,
      CASE original.prorettype WHEN 'void'::regtype THEN 'PERFORM' ELSE 'RETURN' END, original.pronamespace::regnamespace,
      (SELECT string_agg('$' || place + original.extra, ', ') FROM generate_series(1, original.pronargs) place),
      CASE original.extra WHEN 0 THEN 'pause(''lock'', ' ELSE 'pause_at_row(' END,
      CASE WHEN original.proname LIKE '%val' THEN 'a call of ' || original.proname ELSE 'the lock on an advisory key' END);
  END LOOP;
END $$;

-- The tables whose rows get a pause before their unique keys, each with a column for that to name.
CREATE VIEW reparent_harness.several_keys AS SELECT r.oid, r.relname, min(attname::text) AS attname FROM pg_class r
  JOIN pg_index ON indrelid = r.oid AND indisunique LEFT JOIN pg_attribute ON attrelid = r.oid AND attnum = indkey[0]
  WHERE r.oid >= 16384 AND r.relkind = 'r' AND r.relpersistence <> 't'
  GROUP BY 1, 2 HAVING count(*) > 1 AND count(attname) > 0;

-- A pause's kind can say what comes next, for `replica/backend.rs`. This is that of the last before a row's keys.
CREATE FUNCTION reparent_harness.kind_before_keys(relation oid) RETURNS text LANGUAGE sql AS $$
  SELECT 'row, then write a ' || CASE WHEN EXISTS (SELECT FROM pg_index WHERE indrelid = relation AND NOT indimmediate)
    THEN 'deferrable key' ELSE 'row' END
$$;

-- A check is tested before its row is locked or inserted. A BEFORE UPDATE trigger would not do, since
-- it takes a stronger lock than the update may need. A deleted row has no check, so there the pause
-- comes once the row is locked. A BEFORE INSERT trigger, even one that never fires, keeps COPY from
-- checking all its rows before it inserts any.
DO $$ DECLARE relation pg_class; several oid[] := ARRAY(SELECT oid FROM reparent_harness.several_keys); BEGIN
  FOR relation IN SELECT * FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence <> 't' LOOP
    EXECUTE format('CREATE TRIGGER "!pause" BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s
      FOR EACH STATEMENT EXECUTE FUNCTION reparent_harness.before_write()', relation.oid::regclass);
    CONTINUE WHEN relation.relkind = 'p';
    EXECUTE format('ALTER TABLE %1$s ADD CONSTRAINT "!pause" CHECK (NOT reparent_harness.pause_at_write(%2$L, %4$s, %5$L, %1$L::regclass)) NO INHERIT NOT VALID;
      CREATE TRIGGER "!row by row" BEFORE INSERT ON %1$s FOR EACH ROW WHEN (false) EXECUTE FUNCTION reparent_harness.at_row();
      CREATE TRIGGER "!pause at a row" BEFORE DELETE ON %1$s FOR EACH ROW EXECUTE FUNCTION reparent_harness.at_row(%3$L)',
      relation.oid::regclass, 'it writes a row of ' || relation.relname, 'it deletes a row of ' || relation.relname || ' that it has locked',
      coalesce((SELECT 'ROW(' || string_agg(quote_ident(attname), ', ') || ')::text' FROM pg_index
        JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) WHERE indrelid = relation.oid AND indisprimary), 'NULL::text'),
      CASE WHEN relation.oid = ANY (several) THEN 'row, then write a row' ELSE reparent_harness.kind_before_keys(relation.oid) END);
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

-- A row goes into the index of an exclusion constraint before it is checked, so two writers can each find
-- the other's row, and deadlock. No call of ours fits between the two. So a writer pauses after its check,
-- and the server's own function then checks again. ON CONFLICT avoids that deadlock, and is left alone.
CREATE FUNCTION reparent_harness.check_again() RETURNS trigger LANGUAGE internal AS 'unique_key_recheck';
CREATE FUNCTION reparent_harness.pause_at_exclusion(place text, entry text, old_row anyelement, new_row anyelement)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE context text; old_entry text; new_entry text;
BEGIN
  IF pg_catalog.pg_try_advisory_lock_shared(1919250530, pg_catalog.pg_backend_pid()) THEN
    RETURN NOT pg_catalog.pg_advisory_unlock_shared(1919250530, pg_catalog.pg_backend_pid());
  END IF;
  GET DIAGNOSTICS context = PG_CONTEXT;
  EXECUTE entry INTO old_entry USING old_row;
  EXECUTE entry INTO new_entry USING new_row;
  RETURN CASE WHEN new_entry IS NULL OR new_entry = old_entry AND old_row::text IS NOT NULL
    OR context || current_query() ~* 'on\s+conflict' THEN false ELSE NOT reparent_harness.pause_at_row(place) END;
END $$;
DO $$ DECLARE exclusion record; BEGIN
  FOR exclusion IN SELECT indrelid, indexrelid, conname, event, '!pause at ' || indexrelid || ' ' || event AS twin,
      format('SELECT ROW(%s)::text FROM (SELECT $1.*) entry WHERE %s',
        (SELECT string_agg(pg_get_indexdef(indexrelid, place, false), ', ') FROM generate_series(1, indnkeyatts) place),
        coalesce(pg_get_expr(indpred, indrelid), 'true')) AS entry
    FROM pg_index JOIN pg_constraint ON conindid = indexrelid AND conrelid = indrelid AND contype <> 'f'
      JOIN pg_class r ON r.oid = indrelid, unnest('{INSERT,UPDATE}'::text[]) event
    WHERE indisexclusion AND indimmediate AND relkind = 'r'
  LOOP
    EXECUTE format('CREATE TRIGGER %I AFTER %s ON %s FOR EACH ROW WHEN (reparent_harness.pause_at_exclusion(%L, %L, %s, NEW))
      EXECUTE FUNCTION reparent_harness.check_again()', exclusion.twin, exclusion.event, exclusion.indrelid::regclass,
      'the check of ' || exclusion.conname, exclusion.entry, CASE exclusion.event WHEN 'UPDATE' THEN 'OLD' ELSE 'NULL' END);
    UPDATE pg_trigger SET tgconstrindid = exclusion.indexrelid WHERE tgrelid = exclusion.indrelid AND tgname = exclusion.twin;
    UPDATE pg_class SET relhastriggers = true WHERE oid = exclusion.indrelid;
  END LOOP;
END $$;

-- A row's entries go into the indexes of its table in the order of their oids. This index stays empty,
-- and takes the oid of the table's row type so as to come first. It pauses an insert after ON CONFLICT
-- has found no row, which matters only if there is a second unique key.
CREATE FUNCTION reparent_harness.before_indexes(anyelement, place text, kind text, relation oid) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN reparent_harness.pause_at_row(place, kind, relation); END $$;
BEGIN;
DO $$ DECLARE relation record; BEGIN
  FOR relation IN TABLE reparent_harness.several_keys LOOP
    EXECUTE format('CREATE INDEX %I ON %s ((0)) WHERE reparent_harness.before_indexes(%I, %L, %L, %s)',
      '!pause ' || relation.oid, relation.oid::regclass, relation.attname, 'the unique keys of a row of ' || relation.relname,
      reparent_harness.kind_before_keys(relation.oid), relation.oid);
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

-- Locks the parts of a joined row but the last, with a pause after each. See `rewrite/joins.rs`.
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

-- A draw takes a transaction id when it writes to the log, as the first after a reset would. Few draws
-- on a busy server do, and an early id would hide the orders in which it comes late.
UPDATE pg_class SET relpersistence = 'u' WHERE oid >= 16384 AND relkind = 'S' AND relpersistence = 'p';
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA reparent_harness TO PUBLIC;
