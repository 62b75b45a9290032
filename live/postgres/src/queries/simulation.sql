-- The functions that give a time, a random value or a transaction id are replaced by twins that ask
-- us for it. The server's own move to the schema reparent_harness.

-- NULL in a session whose gates are open, where a twin then does what the server's own function does.
CREATE FUNCTION reparent_harness.ask(question text, argument bigint DEFAULT 0) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog AS $$ BEGIN
  RETURN CASE WHEN reparent_harness.wait_at_gate('question', question, argument)
    THEN pg_sequence_last_value('reparent_harness.answer') END;
END $$;

CREATE FUNCTION reparent_harness.time_of(micros bigint) RETURNS timestamptz LANGUAGE sql STABLE
AS $$ SELECT timestamptz 'epoch' + micros * interval '1 microsecond' $$;

-- A transaction asks for its time once. If it rolls back to a savepoint it asks again, and gets the same.
CREATE FUNCTION reparent_harness.transaction_start() RETURNS timestamptz LANGUAGE plpgsql AS $$ BEGIN
  RETURN reparent_harness.time_of(nullif(coalesce(nullif(current_setting('reparent.now', true), ''),
    set_config('reparent.now', coalesce(reparent_harness.ask('transaction')::text, 'real'), true)), 'real')::bigint);
END $$;

-- Asks for the process's own seed, once in each statement. Returns whether its values are mirrored.
CREATE FUNCTION reparent_harness.seed() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE seed bigint; done text; statement text := extract(epoch FROM reparent_harness.statement_timestamp());
BEGIN
  IF current_setting('reparent.seeded', true) IS DISTINCT FROM statement THEN
    seed := reparent_harness.ask('seed');
    done := concat(set_config('reparent.seeded', statement, true), set_config('reparent.seed', coalesce(seed, 0)::text, true),
      CASE WHEN current_setting('reparent.shared', true) IS DISTINCT FROM statement THEN setseed(abs(seed) / 2 ^ 53) END);
  END IF;
  RETURN current_setting('reparent.seed')::bigint < 0;
END $$;

-- A random number is often a choice among a few things. So that we decide whether two processes choose
-- alike, all draw from the same stream, and each adds an offset of its own. A negative offset is the
-- complement of one, and asks for a small number first. One with bit 40 asks for that first number at every
-- draw. The first few draws each ask for the offset, so that they are counted.
CREATE FUNCTION reparent_harness.choice() RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
  seed bigint; shift bigint; done text; number float8; divisor int := 1; draws bigint;
  statement text := extract(epoch FROM reparent_harness.statement_timestamp());
BEGIN
  IF current_setting('reparent.shared', true) IS DISTINCT FROM statement THEN
    seed := reparent_harness.ask('shared seed');
    done := concat(setseed(abs(seed) / 2 ^ 53), set_config('reparent.shared', statement, true),
      set_config('reparent.mirrors', coalesce(seed < 0, false)::text, true), set_config('reparent.draws', '0', true));
  END IF;
  draws := set_config('reparent.draws', (current_setting('reparent.draws')::bigint + 1)::text, true);
  shift := CASE WHEN draws > 16 THEN current_setting('reparent.offset')
    ELSE set_config('reparent.offset', coalesce(reparent_harness.ask('offset'), 0)::text, true) END;
  IF shift < 0 THEN shift := ~shift; divisor := CASE draws WHEN 1 THEN 1024 ELSE 1 END; END IF;
  IF draws > 1 AND shift >> 40 = 1 THEN RETURN current_setting('reparent.first')::bigint / 2 ^ 52; END IF;
  number := reparent_harness.random() / divisor + shift % (1::bigint << 40) / 2 ^ 32;
  number := number - floor(number);
  IF current_setting('reparent.mirrors')::boolean THEN number := 1 - 2 ^ (-52) - number; END IF;
  RETURN CASE WHEN shift >> 40 = 1 THEN set_config('reparent.first', floor(number * 2 ^ 52)::bigint::text, true)::bigint / 2 ^ 52 ELSE number END;
END $$;

-- 64 random hexadecimal digits.
CREATE FUNCTION reparent_harness.random_digits() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  mirrors boolean := reparent_harness.seed();
  digits text := encode(sha256(int8send(abs(current_setting('reparent.seed')::bigint))
    || float8send(reparent_harness.random()) || float8send(reparent_harness.random())), 'hex');
BEGIN
  RETURN CASE WHEN mirrors THEN translate(digits, '0123456789abcdef', 'fedcba9876543210') ELSE digits END;
END $$;

CREATE FUNCTION reparent_harness.random_bytes(count int) RETURNS bytea LANGUAGE sql AS $$
  SELECT substr(decode(string_agg(reparent_harness.random_digits(), ''), 'hex'), 1, count) FROM generate_series(1, count, 32)
$$;

-- A UUID that begins with these digits, and is random in the rest.
CREATE FUNCTION reparent_harness.uuid_of(version text, head text) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE digits text := left(head || reparent_harness.random_digits(), 32);
BEGIN
  RETURN overlay(overlay(digits PLACING version FROM 13)
    PLACING translate(substr(digits, 17, 1), '0123456789abcdef', '88889999aaaabbbb') FROM 17)::uuid;
END $$;

-- Version 1 has the time in units of 100 ns since 1582, with its low digits first.
CREATE FUNCTION reparent_harness.uuid_v1() RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE digits text := lpad(to_hex((extract(epoch FROM clock_timestamp())::numeric * 1e7)::bigint + 122192928000000000), 16, '0');
BEGIN
  RETURN reparent_harness.uuid_of('1', right(digits, 8) || substr(digits, 5, 4) || left(digits, 4));
END $$;

-- Version 7 has the milliseconds since 1970, and then twelve bits of their fraction.
CREATE FUNCTION reparent_harness.uuid_v7(at timestamptz) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE micros bigint := extract(epoch FROM at)::numeric * 1e6;
BEGIN
  RETURN reparent_harness.uuid_of('7', lpad(to_hex(micros / 1000), 12, '0') || lpad(to_hex(micros % 1000 * 4096 / 1000), 4, '0'));
END $$;

-- The id that stands for a real one. Those below 3 are no transaction's.
CREATE FUNCTION reparent_harness.simulated_id(id bigint) RETURNS bigint LANGUAGE plpgsql STRICT AS $$ BEGIN
  RETURN CASE WHEN id < 3 THEN id ELSE coalesce(reparent_harness.ask('simulated id', id), id) END;
END $$;

CREATE FUNCTION reparent_harness.real_id(id bigint) RETURNS bigint LANGUAGE plpgsql STRICT AS $$ BEGIN
  RETURN coalesce(reparent_harness.ask('real id', id), id);
END $$;

CREATE FUNCTION reparent_harness.simulated_snapshot(snapshot txid_snapshot) RETURNS text LANGUAGE plpgsql AS $$
DECLARE next_id bigint := reparent_harness.simulated_id(txid_snapshot_xmax(snapshot));
BEGIN
  RETURN format('%s:%s:%s', reparent_harness.simulated_id(txid_snapshot_xmin(snapshot)), next_id, (
    SELECT string_agg(id::text, ',' ORDER BY id) FROM (
      SELECT DISTINCT reparent_harness.simulated_id(open_id) AS id FROM txid_snapshot_xip(snapshot) open_id) ids
    WHERE id < next_id));
END $$;

-- Others can draw or read between two readings of one row, such as its serial number and its time.
CREATE FUNCTION reparent_harness.paused(value anyelement, place text) RETURNS anyelement LANGUAGE plpgsql AS $$ BEGIN
  IF reparent_harness.pause_at_row(place, 'row, then read') THEN END IF;
  RETURN value;
END $$;

DO $do$ DECLARE twin record; original oid; BEGIN
  FOR twin IN SELECT * FROM (VALUES
    ('now()', 'coalesce(reparent_harness.transaction_start(), reparent_harness.now())'),
    ('transaction_timestamp()', 'now()'),
    ('statement_timestamp()', $$coalesce(reparent_harness.time_of(reparent_harness.ask('statement')), reparent_harness.statement_timestamp())$$),
    ('clock_timestamp()', $$coalesce(reparent_harness.time_of(reparent_harness.ask('time')), reparent_harness.clock_timestamp())$$),
    ('timeofday()', $$to_char(clock_timestamp(), 'Dy Mon DD HH24:MI:SS.US YYYY TZ')$$),
    ('age(timestamptz)', 'age(now()::date::timestamptz, $1)'),
    ('age(timestamp)', 'age(now()::date::timestamp, $1)'),
    ('pg_sleep(float8)', $$reparent_harness.pg_sleep(CASE WHEN reparent_harness.ask('sleep', ($1 * 1e6)::bigint) IS NULL THEN $1 ELSE 0 END)$$),
    ('pg_sleep_for(interval)', 'pg_sleep(extract(epoch FROM $1))'),
    ('pg_sleep_until(timestamptz)', 'pg_sleep_for($1 - clock_timestamp())'),
    ('random()', 'reparent_harness.choice()'),
    ('random(int, int)', 'random($1::bigint, $2::bigint)'),
    ('random(bigint, bigint)', 'CASE WHEN $1 <= $2 THEN $1 + floor(random()::numeric * ($2::numeric - $1 + 1)) ELSE reparent_harness.random($1, $2) END'),
    ('random(numeric, numeric)', 'CASE WHEN reparent_harness.seed() THEN $1 + $2 - reparent_harness.random($1, $2) ELSE reparent_harness.random($1, $2) END'),
    ('random_normal(float8, float8)', 'reparent_harness.random_normal($1, CASE WHEN reparent_harness.seed() THEN -$2 ELSE $2 END)'),
    ('array_shuffle(anyarray)', 'CASE WHEN reparent_harness.seed() IS NOT NULL THEN reparent_harness.array_shuffle($1) END'),
    ('array_sample(anyarray, int)', 'CASE WHEN reparent_harness.seed() IS NOT NULL THEN reparent_harness.array_sample($1, $2) END'),
    ('gen_random_uuid()', $$reparent_harness.uuid_of('4', '')$$),
    ('uuidv4()', 'gen_random_uuid()'),
    ('uuidv7()', 'reparent_harness.uuid_v7(clock_timestamp())'),
    ('uuidv7(interval)', 'reparent_harness.uuid_v7(clock_timestamp() + $1)'),
    ('txid_current()', 'reparent_harness.simulated_id(reparent_harness.txid_current())'),
    ('txid_current_if_assigned()', 'reparent_harness.simulated_id(reparent_harness.txid_current_if_assigned())'),
    ('pg_current_xact_id()', 'txid_current()::text::xid8'),
    ('pg_current_xact_id_if_assigned()', 'txid_current_if_assigned()::text::xid8'),
    ('txid_current_snapshot()', 'reparent_harness.simulated_snapshot(reparent_harness.txid_current_snapshot())::txid_snapshot'),
    ('pg_current_snapshot()', 'txid_current_snapshot()::text::pg_snapshot'),
    ('txid_status(bigint)', 'reparent_harness.txid_status(reparent_harness.real_id($1))'),
    ('pg_xact_status(xid8)', 'txid_status($1::text::bigint)'),
    ('age(xid)', 'coalesce(txid_current_if_assigned(), txid_snapshot_xmax(txid_current_snapshot())) % 4294967296 - $1::text::bigint')
  ) twins (signature, body) LOOP
    original := to_regprocedure('pg_catalog.' || twin.signature);
    CONTINUE WHEN original IS NULL;
    IF twin.signature IN ('clock_timestamp()', 'txid_current()') THEN
      twin.body := format('reparent_harness.paused(CASE WHEN reparent_harness.paused(true, %L) THEN %s END, %L)',
        'its call of ' || twin.signature, twin.body, 'what follows its call of ' || twin.signature);
    END IF;
    -- The server calls its own functions by their oids, so a new body for one would have no effect.
    UPDATE pg_proc SET pronamespace = 'reparent_harness'::regnamespace WHERE oid = original;
    EXECUTE (SELECT format('CREATE FUNCTION pg_catalog.%I(%s) RETURNS %s LANGUAGE plpgsql STRICT COST 1 %s AS %L',
      proname, pg_get_function_arguments(oid), pg_get_function_result(oid), CASE provolatile WHEN 's' THEN 'STABLE' END,
      format('BEGIN %s %s; END', CASE prorettype WHEN 'void'::regtype THEN 'PERFORM' ELSE 'RETURN' END, twin.body))
      FROM pg_proc WHERE oid = original);
  END LOOP;
END $do$;

-- What `rewrite/simulation.rs` writes for a keyword or a system column. With the same name, each gives
-- a query's column the same name too.
DO $do$ DECLARE keyword record; BEGIN
  FOR keyword IN SELECT * FROM (VALUES ('current_timestamp', 'timestamptz'), ('localtimestamp', 'timestamp'),
    ('current_time', 'timetz'), ('localtime', 'time'), ('current_date', 'date')) keywords (name, type)
  LOOP
    EXECUTE format('CREATE FUNCTION reparent_harness.%I() RETURNS %s LANGUAGE sql STABLE AS %L',
      keyword.name, keyword.type, 'SELECT now()::' || keyword.type);
    CONTINUE WHEN keyword.type = 'date';
    EXECUTE format('CREATE FUNCTION reparent_harness.%I(int) RETURNS %s LANGUAGE sql STABLE AS %L',
      keyword.name, keyword.type, format('SELECT %I(now()::%s, $1)', keyword.type, keyword.type));
  END LOOP;
  FOR keyword IN SELECT unnest('{xmin,xmax}'::text[]) AS name LOOP
    EXECUTE format($$
      CREATE FUNCTION reparent_harness.%1$I(xid) RETURNS xid LANGUAGE plpgsql STABLE COST 1
        AS 'BEGIN RETURN reparent_harness.simulated_id($1::text::bigint)::text::xid; END';
      CREATE FUNCTION reparent_harness.%1$I(anyelement) RETURNS anyelement LANGUAGE sql IMMUTABLE AS 'SELECT $1'$$, keyword.name);
  END LOOP;
END $do$;

-- These stand in where a parameter's name is worked out, and so may be that of a timeout.
CREATE FUNCTION reparent_harness.kept(name text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT regexp_replace(name, '^(?=(lock|statement|transaction|idle_in_transaction_session|idle_session)_timeout$)', 'reparent.', 'i')
$$;
CREATE FUNCTION reparent_harness.set_config(text, text, boolean) RETURNS text LANGUAGE sql
  AS 'SELECT pg_catalog.set_config(reparent_harness.kept($1), $2, $3)';
CREATE FUNCTION reparent_harness.current_setting(text, boolean DEFAULT false) RETURNS text LANGUAGE sql STABLE
  AS 'SELECT pg_catalog.current_setting(reparent_harness.kept($1), $2)';

-- A salt of pgcrypto, with our digits in place of its random end.
CREATE FUNCTION reparent_harness.resalted(salt text) RETURNS text LANGUAGE sql AS $$
  SELECT head || left(reparent_harness.random_digits(), length(salt) - length(head)) FROM substring(salt FROM '^(\$.*\$|_.{4}|)') head
$$;

-- The functions of uuid-ossp, pgcrypto and moddatetime are loaded by name, so each can simply get another body.
CREATE FUNCTION reparent_loading.simulate_extensions() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog AS $$
DECLARE original pg_proc;
BEGIN
  FOR original IN SELECT * FROM pg_proc
    WHERE prosrc ~ '^pg_gen_salt' AND probin ~ 'pgcrypto$' AND pronamespace <> 'reparent_harness'::regnamespace
  LOOP
    EXECUTE format('CREATE OR REPLACE FUNCTION reparent_harness.gen_salt(%s) RETURNS text LANGUAGE c STRICT AS %L, %L',
      oidvectortypes(original.proargtypes), original.probin, original.prosrc);
  END LOOP;
  UPDATE pg_proc SET prolang = (SELECT oid FROM pg_language WHERE lanname = 'sql'), probin = NULL, proparallel = 'u', prosrc = body
  FROM (VALUES ('uuid_generate_v4', 'SELECT pg_catalog.gen_random_uuid()'), ('pg_random_uuid', 'SELECT pg_catalog.gen_random_uuid()'),
    ('uuid_generate_v1', 'SELECT reparent_harness.uuid_v1()'), ('uuid_generate_v1mc', 'SELECT reparent_harness.uuid_v1()'),
    ('pg_random_bytes', 'SELECT reparent_harness.random_bytes($1)'),
    ('pg_gen_salt', 'SELECT reparent_harness.resalted(reparent_harness.gen_salt($1))'),
    ('pg_gen_salt_rounds', 'SELECT reparent_harness.resalted(reparent_harness.gen_salt($1, $2))')) twins (symbol, body)
  WHERE prosrc = symbol AND probin ~ '(uuid-ossp|pgcrypto)$' AND pronamespace <> 'reparent_harness'::regnamespace;
  UPDATE pg_proc SET prolang = (SELECT oid FROM pg_language WHERE lanname = 'plpgsql'), probin = NULL, provolatile = 's',
    prosrc = 'BEGIN RETURN pg_catalog.jsonb_populate_record(NEW, pg_catalog.jsonb_build_object(TG_ARGV[0], pg_catalog.now())); END'
  WHERE prosrc = 'moddatetime' AND probin ~ 'moddatetime$';
END $$;
CREATE EVENT TRIGGER reparent_simulate_extensions ON ddl_command_end WHEN TAG IN ('CREATE EXTENSION')
  EXECUTE FUNCTION reparent_loading.simulate_extensions();
ALTER EVENT TRIGGER reparent_simulate_extensions ENABLE ALWAYS;
