//! Races inside one statement, and through what no snapshot hides: clocks, sequences and cursors.

use super::check;

/// Checks two scripts in both orders of the actors, which must not matter.
#[track_caller]
pub(super) fn violate(schema: &str, [one, other]: [&str; 2], more: &str, properties: &[&str]) {
    for actors in ["alice = 'one', bob = 'other'", "alice = 'other', bob = 'one'"] {
        let scenario = format!(
            "protocol = 'sql'
            schema = '''{schema}'''
            operations.one = '''{one}'''
            operations.other = '''{other}'''
            actors = {{ {actors} }}
            {more}"
        );
        check(&scenario).violates(properties);
    }
}

#[test]
fn a_lock_that_does_not_wait_comes_after_its_snapshot() {
    needs_postgres!();
    let schema =
        "CREATE TABLE job (id int); CREATE TABLE done (id int); INSERT INTO job VALUES (1);";
    let open = "SELECT id FROM job WHERE id NOT IN (TABLE done)";
    let once = "always.once = 'SELECT FROM done HAVING count(*) > 1'";
    let work = |query: &str| {
        format!(
            "BEGIN; SELECT count(*) > 0 AS found FROM ({query}) jobs \\gset
            \\if :found\nINSERT INTO done VALUES (1);\n\\endif\nCOMMIT;"
        )
    };
    for query in [
        format!("{open} FOR UPDATE SKIP LOCKED"),
        format!("{open} FOR UPDATE SKIP LOCKED LIMIT 1"),
        format!("{open} AND pg_try_advisory_xact_lock(id)"),
    ] {
        violate(schema, [&*work(&query); 2], once, &["once"]);
    }
    let function = format!(
        "{schema} CREATE FUNCTION work() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
          PERFORM id FROM job WHERE id NOT IN (TABLE done) LIMIT 1 FOR UPDATE SKIP LOCKED;
          IF FOUND THEN INSERT INTO done VALUES (1); END IF;
        END $$;"
    );
    violate(&function, ["SELECT work();"; 2], once, &["once"]);
    // The server looks again at a row that has changed since the snapshot.
    let deleting =
        work(&format!("{open} FOR UPDATE SKIP LOCKED")).replace("(1);", "(1); DELETE FROM job;");
    violate(schema, [&*deleting; 2], once, &[]);
}

#[test]
fn two_locks_are_taken_apart() {
    needs_postgres!();
    let both = |one, other| {
        format!("SELECT pg_advisory_xact_lock({one}), pg_advisory_xact_lock({other});")
    };
    violate("CREATE TABLE t ()", [&both(1, 2), &both(2, 1)], "", &["no-race-error"]);
    violate("CREATE TABLE t ()", [&both(1, 2), &both(1, 2)], "", &[]);
    for lock in ["EXECUTE query USING #", "PERFORM FROM locking WHERE id = #"] {
        let schema = format!(
            "CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2); CREATE VIEW locking AS TABLE t FOR UPDATE;
            CREATE FUNCTION link(a int, b int) RETURNS void LANGUAGE plpgsql AS $$
              DECLARE query text := 'SELECT FROM t WHERE id = $1 FOR UPDATE'; BEGIN {}; {}; END $$;",
            lock.replace('#', "a"),
            lock.replace('#', "b")
        );
        let level = "settings.isolation = 'repeatable-read'";
        violate(&schema, ["SELECT link(1, 2);", "SELECT link(2, 1);"], level, &["no-race-error"]);
    }
}

#[test]
fn a_watermark_passes_a_row_that_is_not_committed() {
    needs_postgres!();
    for (column, mark) in [
        ("timestamptz DEFAULT now()", "now()"),
        ("timestamptz DEFAULT clock_timestamp()", "clock_timestamp()"),
        ("serial", "(SELECT last_value FROM event_place_seq WHERE is_called)"),
    ] {
        let schema = format!(
            "CREATE TABLE event (place {column}); INSERT INTO event DEFAULT VALUES;
            CREATE TABLE mark AS SELECT place, 0 AS seen FROM event LIMIT 0;"
        );
        let sync = format!(
            "SELECT {mark} AS place, count(*) AS seen FROM event \\gset
            INSERT INTO mark VALUES (:'place', :seen);"
        );
        let whole = "finally.whole = '''SELECT FROM mark
            WHERE seen < (SELECT count(*) FROM event WHERE event.place <= mark.place)'''";
        violate(&schema, ["INSERT INTO event DEFAULT VALUES;", &sync], whole, &["whole"]);
    }
}

#[test]
fn times_that_one_statement_works_out_are_kept_apart() {
    needs_postgres!();
    let schema = "CREATE TABLE t (days int, due timestamptz); INSERT INTO t VALUES (30, NULL);";
    let plan = "UPDATE t SET due = now() + make_interval(days => days);";
    let blink = "UPDATE t SET days = 60; UPDATE t SET days = 30;";
    let soon = "finally.soon = \"SELECT FROM t WHERE due > now() + '45 days'\"";
    violate(schema, [plan, blink], soon, &["soon"]);
}

#[test]
fn a_held_cursor_keeps_its_position() {
    needs_postgres!();
    let add = "DECLARE c CURSOR WITH HOLD FOR TABLE t; FETCH c \\gset\nUPDATE t SET n = :n + 1;";
    let both = "finally.both = 'SELECT FROM t WHERE n <> 2'";
    violate("CREATE TABLE t AS SELECT 0 AS n", [add; 2], both, &["both"]);
}

#[test]
fn a_count_that_equals_a_new_id_is_not_renamed_but_a_path_is() {
    needs_postgres!();
    let schema = "CREATE TABLE node (id serial, parent int, size int DEFAULT 1, path text);
        INSERT INTO node (path) VALUES ('1');";
    let add = |size| {
        format!(
            "BEGIN; SELECT nextval('node_id_seq') AS id, size AS seen FROM node WHERE id = 1 \\gset
            UPDATE node SET size = {size} + 1 WHERE id = 1 RETURNING size \\gset
            INSERT INTO node VALUES (:id, 1, :size * 10, '1/' || :id); COMMIT;"
        )
    };
    let tree = |columns| format!("tree = 'SELECT id, parent, {columns} FROM node'");
    violate(schema, [&*add(":seen"); 2], &tree("size % 10"), &["as-if-serial"]);
    violate(schema, [&*add("size"); 2], &tree("size, path"), &[]);
}

#[test]
fn a_lock_that_waits_comes_after_its_snapshot_too() {
    needs_postgres!();
    let schema = "CREATE TABLE book (id int, \"limit\" int); INSERT INTO book VALUES (1, 0);
        CREATE TABLE closed (); CREATE TABLE entry (); CREATE TABLE total (n bigint);
        CREATE FUNCTION is_open() RETURNS bool STABLE LANGUAGE sql AS 'SELECT NOT EXISTS (TABLE closed)';";
    for lock in [", book.limit FROM book FOR UPDATE", ", pg_advisory_xact_lock(1)"] {
        let write = format!(
            "BEGIN; SELECT is_open() {lock} \\gset
            \\if :is_open\nINSERT INTO entry DEFAULT VALUES;\n\\endif\nCOMMIT;"
        );
        let close = format!(
            "INSERT INTO closed DEFAULT VALUES;
            BEGIN; SELECT 1 {lock}; INSERT INTO total SELECT count(*) FROM entry; COMMIT;"
        );
        let whole = "finally.whole = 'SELECT FROM total, entry WHERE n = 0'";
        violate(schema, [&write, &close], whole, &["whole"]);
    }
}

#[test]
fn a_pause_leaves_the_order_of_a_querys_conditions() {
    needs_postgres!();
    let schema = "CREATE TABLE job (id bigint, queue int); INSERT INTO job VALUES (1, 1), (2, 2);";
    let take = |queue| {
        format!(
            "BEGIN; SELECT 1 / count(*) FROM job WHERE pg_try_advisory_xact_lock(id) AND queue = {queue}; COMMIT;"
        )
    };
    violate(schema, [&take(1), &take(2)], "", &["no-race-error"]);
}

#[test]
fn an_update_is_lost_through_a_temporary_table_or_a_new_connection() {
    needs_postgres!();
    let both = "finally.both = 'SELECT FROM t WHERE n <> 11'";
    let locked = "SELECT pg_advisory_lock(1); UPDATE t SET n = n + 10;";
    for script in [
        "CREATE TEMP TABLE seen (n int); INSERT INTO seen TABLE t; UPDATE t SET n = (TABLE seen) + 1;",
        "SELECT pg_advisory_lock(1); TABLE t \\gset\n\\connect\nUPDATE t SET n = :n + 1;",
    ] {
        violate("CREATE TABLE t AS SELECT 0 AS n", [script, locked], both, &["both"]);
    }
}

#[test]
fn a_text_that_a_function_runs_holds_its_locks_until_the_commit() {
    needs_postgres!();
    let schema = "CREATE TABLE t AS SELECT 0 AS n;
        CREATE FUNCTION run(query text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE query; END';";
    let scripts = ["SELECT run('UPDATE t SET n = 1');", "TABLE t FOR UPDATE NOWAIT;"];
    violate(schema, scripts, "", &["no-race-error"]);
}

#[test]
fn a_lost_update_of_a_time_is_not_as_if_serial() {
    needs_postgres!();
    let schema = "CREATE TABLE t AS SELECT 'a' AS id, now() AS due, now() AS changed;";
    let renew = |due| {
        format!(
            "SELECT due FROM t \\gset\nUPDATE t SET due = {due}::timestamptz + '30 days', changed = now();"
        )
    };
    let tree = "tree = 'SELECT id, NULL, due, changed FROM t'";
    violate(schema, [&*renew(":'due'"); 2], tree, &["as-if-serial"]);
    violate(schema, [&*renew("due"); 2], tree, &[]);
}

#[test]
fn a_process_can_die_between_two_operations() {
    needs_postgres!();
    let scenario = "protocol = 'sql'
        schema = 'CREATE TABLE t AS SELECT 0 AS n'
        operations.'add N' = 'UPDATE t SET n = n + :n;'
        actors.alice = ['add 1', 'add -1']
        faults.crash = 1
        finally.balanced = 'SELECT FROM t WHERE n <> 0'";
    check(scenario).violates(&["balanced"]);
}

#[test]
fn a_key_can_be_deleted_between_a_snapshot_and_the_write_that_it_would_have_stopped() {
    needs_postgres!();
    let schema = "CREATE TABLE task (id int, is_open bool); CREATE TABLE job (id int PRIMARY KEY);
        INSERT INTO task VALUES (1, true); INSERT INTO job VALUES (1);";
    let close = "UPDATE task SET is_open = false; DELETE FROM job;";
    let more = "finally.no-stray-job = 'SELECT FROM job JOIN task USING (id) WHERE NOT is_open'";
    for ending in ["ON CONFLICT DO NOTHING", ""] {
        let enqueue = format!("INSERT INTO job SELECT id FROM task WHERE is_open {ending};");
        violate(schema, [&enqueue, close], more, &["no-stray-job"]);
    }
}

#[test]
fn a_transaction_gets_its_snapshot_only_from_a_statement_that_takes_one() {
    needs_postgres!();
    let schema =
        "CREATE TABLE t (n int); CREATE TABLE log (n int, seen bigint); INSERT INTO t VALUES (0);";
    let bump = "UPDATE t SET n = 1; INSERT INTO log SELECT 5, count(*) FROM log;";
    let more =
        "finally.late = 'SELECT FROM log HAVING sum(n) = 5 AND sum(seen) = 0 AND count(*) = 2'";
    for first in ["SET CONSTRAINTS ALL DEFERRED;", "NOTIFY x;", "SELECT 1; COMMIT AND CHAIN;"] {
        let copy = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; {first} TABLE t; INSERT INTO log SELECT n, 0 FROM t; COMMIT;"
        );
        violate(schema, [&copy, bump], more, &["late"]);
    }
}

#[test]
fn a_lock_has_its_pause_in_a_view_in_any_body_and_in_a_text_that_is_put_together() {
    needs_postgres!();
    let open = "SELECT id FROM job WHERE id NOT IN (TABLE done)";
    let once = "always.once = 'SELECT FROM done HAVING count(*) > 1'";
    let work = "BEGIN; SELECT count(*) > 0 AS found FROM SOURCE \\gset
        \\if :found\nINSERT INTO done VALUES (1);\n\\endif\nCOMMIT;";
    let (function, tail) =
        ("CREATE FUNCTION next() RETURNS SETOF int", "WHERE id NOT IN (TABLE done) LOCK");
    for definition in [
        format!("CREATE VIEW next WITH (security_barrier) AS {open} LIMIT 1 LOCK"),
        format!("{function} BEGIN ATOMIC {open} LOCK; END"),
        format!(
            "{function} LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY EXECUTE 'SELECT id FROM ' || quote_ident('job') || ' {tail}'; END $$"
        ),
        format!(
            "{function} LANGUAGE plpgsql AS $$ DECLARE query text; BEGIN query := format('SELECT id FROM %I {tail}', 'job'); RETURN QUERY EXECUTE query; END $$"
        ),
    ] {
        println!("{definition}");
        let schema = format!(
            "CREATE TABLE job (id int); CREATE TABLE done (id int); INSERT INTO job VALUES (1); {};",
            definition.replace("LOCK", "FOR UPDATE SKIP LOCKED")
        );
        let work =
            work.replace("SOURCE", if definition.contains("VIEW") { "next" } else { "next()" });
        violate(&schema, [&work; 2], once, &["once"]);
        let deleting = work.replace("INSERT", "DELETE FROM job; INSERT");
        violate(&schema, [&deleting; 2], once, &[]);
    }
    for volatility in ["STABLE", "VOLATILE"] {
        let schema = format!(
            "CREATE TABLE job (id int); CREATE TABLE done (id int); INSERT INTO job VALUES (1);
            CREATE FUNCTION claim(id int) RETURNS bool {volatility} LANGUAGE plpgsql AS 'BEGIN RETURN pg_try_advisory_xact_lock(id); END';"
        );
        violate(
            &schema,
            [&*work.replace("SOURCE", &format!("({open} AND claim(id)) jobs")); 2],
            once,
            &["once"],
        );
    }
}

#[test]
fn the_defaults_of_one_row_are_not_one_step() {
    needs_postgres!();
    let agree =
        "finally.agree = 'SELECT FROM event a, event b WHERE a.id < b.id AND a.stamp > b.stamp'";
    let insert = "INSERT INTO event DEFAULT VALUES;";
    for columns in [
        "id serial, stamp timestamptz DEFAULT clock_timestamp()",
        "stamp timestamptz DEFAULT clock_timestamp(), id int GENERATED ALWAYS AS IDENTITY",
        "id serial, stamp xid8 DEFAULT pg_current_xact_id()",
    ] {
        let schema = format!("CREATE TABLE event ({columns});");
        violate(&schema, [insert; 2], agree, &["agree"]);
        violate(
            &schema,
            [&*format!("BEGIN; SELECT pg_advisory_xact_lock(1); {insert} COMMIT;"); 2],
            agree,
            &[],
        );
    }
    let drawn =
        "BEGIN; SELECT nextval('ids') AS id \\gset\nINSERT INTO event VALUES (:id); COMMIT;";
    let schema = "CREATE SEQUENCE ids; CREATE TABLE event (id int, stamp xid8 DEFAULT pg_current_xact_id());";
    violate(schema, [drawn; 2], agree, &["agree"]);
}
