//! Races between the rows of one statement, and before the checks of its keys.

use super::statements::violate;
use super::{SCENARIOS, check};
use crate::Workdir;

const ROWS: &str =
    "CREATE TABLE t (id int PRIMARY KEY, n int DEFAULT 0); INSERT INTO t VALUES (1), (2);";

#[test]
fn each_scenario_gets_its_verdicts_and_its_trace_replays() {
    needs_postgres!();
    let workdir = Workdir::new();
    workdir
        .on_server(&format!("check {SCENARIOS}/rows --traces traces"))
        .exits(0)
        .says("5 scenarios");
    for trace in std::fs::read_dir(workdir.path("traces")).unwrap() {
        workdir.on_server(&format!("replay {}", trace.unwrap().path().display())).exits(0);
    }
}

#[test]
fn rows_that_are_locked_in_opposite_orders_deadlock() {
    needs_postgres!();
    for script in [
        "SELECT id FROM t ORDER BY id WAY FOR UPDATE;",
        "SELECT id FROM t ORDER BY id WAY FOR NO KEY UPDATE OFFSET 0 LIMIT (2);",
        "UPDATE t SET n = 1 WHERE id IN (SELECT id FROM t ORDER BY id WAY FOR UPDATE);",
        "WITH locked AS (SELECT id FROM t ORDER BY id WAY FOR UPDATE) DELETE FROM t WHERE id = ANY (ARRAY(TABLE locked));",
        "DO $$ BEGIN PERFORM FROM t ORDER BY id WAY FOR UPDATE; END $$;",
        "DO $$ DECLARE r record; BEGIN FOR r IN SELECT id FROM t ORDER BY id WAY FOR UPDATE LOOP END LOOP; END $$;",
        "SELECT id AS policy, id cursor FROM t open WHERE open.id > 0 ORDER BY id WAY FOR UPDATE;",
        "SELECT id FROM t ORDER BY id WAY LIMIT 1 OFFSET 1 FOR UPDATE OF t;",
        "SELECT FROM (SELECT id FROM t ORDER BY id WAY FOR UPDATE) locked WHERE id > 0;",
        "SELECT id FROM t ORDER BY id WAY FOR UPDATE FETCH FIRST 2 ROWS WITH TIES;",
        "BEGIN; CREATE TEMP TABLE locked ON COMMIT DROP AS SELECT id FROM t ORDER BY id WAY FOR UPDATE; COMMIT;",
        "INSERT INTO t SELECT id FROM generate_series(3, 4) id ORDER BY id WAY ON CONFLICT DO NOTHING;",
    ] {
        let [up, down] = ["ASC", "DESC"].map(|order| script.replace("WAY", order));
        violate(ROWS, [&up, &down], "", &["no-race-error"]);
        violate(ROWS, [&up, &up], "", &[]);
    }
}

#[test]
fn the_keys_of_one_row_are_checked_one_after_another() {
    needs_postgres!();
    let delete = "BEGIN; SELECT FROM t WHERE id = 2 FOR UPDATE; SELECT FROM t WHERE id = 1 FOR UPDATE; COMMIT;";
    for timing in ["", "DEFERRABLE INITIALLY DEFERRED"] {
        let schema = format!(
            "{ROWS} CREATE TABLE link (one int REFERENCES t {timing}, other int REFERENCES t {timing});"
        );
        violate(&schema, ["INSERT INTO link VALUES (1, 2);", delete], "", &["no-race-error"]);
        violate(&schema, ["INSERT INTO link VALUES (2, 1);", delete], "", &[]);
    }
}

#[test]
fn a_statement_is_overtaken_between_its_draws_and_by_a_lock_that_skips() {
    needs_postgres!();
    let add = |name| format!("INSERT INTO log (who) VALUES ('{name}'), ('{name}');");
    let adjacent = "finally.adjacent = 'SELECT FROM log GROUP BY who HAVING max(id) - min(id) > 1'";
    violate(
        "CREATE TABLE log (id serial, who text);",
        [&add("a"), &add("b")],
        adjacent,
        &["adjacent"],
    );
    let take = "WITH taken AS (SELECT FROM t FOR UPDATE SKIP LOCKED) INSERT INTO seen SELECT count(*) FROM taken;";
    let whole = "finally.whole = 'SELECT FROM seen WHERE n = 1'";
    violate(
        &format!("{ROWS} CREATE TABLE seen (n int);"),
        ["UPDATE t SET n = 1;", take],
        whole,
        &["whole"],
    );
}

#[test]
fn a_pause_at_a_row_changes_no_lock_and_no_result() {
    needs_postgres!();
    let schema = format!("{ROWS} CREATE TABLE link (one int REFERENCES t);");
    let nowait = "SELECT FROM t FOR KEY SHARE NOWAIT;";
    violate(&schema, ["UPDATE t SET id = id, n = 1;", nowait], "", &[]);
    let into = "DO $$ DECLARE a int; b text; BEGIN SELECT id, 'x' INTO STRICT a, b FROM t WHERE id = 2 FOR UPDATE;
        SELECT id + a FROM t ORDER BY id DESC FOR UPDATE INTO a; UPDATE t SET n = n + a WHERE id = 1; END $$;";
    violate(ROWS, [into, into], "finally.sum = 'SELECT FROM t WHERE id = 1 AND n <> 8'", &[]);
}

#[test]
fn an_outer_condition_still_decides_which_rows_a_subquery_locks() {
    needs_postgres!();
    let bump = |id| {
        format!(
            "BEGIN; UPDATE t SET n = 1 WHERE id = {id};
            UPDATE t SET n = old.n + 1 FROM (SELECT * FROM t FOR UPDATE) old WHERE t.id = old.id AND t.id = {id}; COMMIT;"
        )
    };
    violate(ROWS, [&bump(1), &bump(2)], "", &[]);
    let claim = |id| {
        format!(
            "BEGIN; SELECT FROM (SELECT * FROM t FOR UPDATE) locked WHERE id = {id};
            UPDATE t SET n = 1 WHERE id = {id} AND NOT EXISTS (SELECT FROM t WHERE n = 1); COMMIT;"
        )
    };
    let one = "finally.one = 'SELECT FROM t HAVING sum(n) > 1'";
    violate(ROWS, [&claim(1), &claim(2)], one, &["one"]);
}

#[test]
fn a_locking_query_in_parentheses_keeps_its_types_and_its_columns() {
    needs_postgres!();
    let schema = format!("{ROWS} CREATE TABLE log (id int, day date);");
    let insert = "INSERT INTO log (id, day) (SELECT id, NULL FROM t FOR UPDATE);";
    violate(&schema, [insert, "(SELECT id FROM t FOR UPDATE) ORDER BY n, id LIMIT 1;"], "", &[]);
    let sorted = "WITH one AS (SELECT 1) (SELECT id FROM t FOR UPDATE) ORDER BY t.id;";
    violate(&schema, [sorted, "(SELECT FROM t JOIN log USING (id) OFFSET 1) FOR UPDATE;"], "", &[]);
}

#[test]
fn a_statement_with_many_rows_is_split_at_its_first() {
    needs_postgres!();
    let scenario = "protocol = 'sql'
        schema = 'CREATE TABLE t AS SELECT 0 AS n FROM generate_series(1, 2000)'
        operations.bump = 'UPDATE t SET n = n + 1;'
        actors = { alice = 'bump', bob = 'bump' }";
    check(scenario).violates(&[]).says("not past 256 rows");
}

/// Version 0.1.0 has saved these, for races in which a statement waits.
#[test]
fn a_trace_from_before_the_row_pauses_still_replays() {
    needs_postgres!();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/database/scenarios/released");
    for trace in std::fs::read_dir(folder).unwrap() {
        Workdir::new()
            .on_server(&format!("replay {}", trace.unwrap().path().display()))
            .exits(0)
            .says("as recorded");
    }
}

#[test]
fn the_parts_of_a_joined_row_are_locked_one_after_another() {
    needs_postgres!();
    for query in [
        "SELECT a.n FROM t a, t AS b WHERE a.id = K AND b.id = 3 - K FOR UPDATE;",
        "SELECT FROM t JOIN public.t other ON other.id = 3 - t.id AND t.id = K LIMIT 9 FOR UPDATE OF t, other;",
        "SELECT a.n, b.n FROM t a, t b WHERE a.id = K AND b.id = 3 - K ORDER BY a.n, b.id LIMIT 1 FOR UPDATE;",
        "SELECT a.* FROM t a JOIN t b ON a.id = K AND b.id = 3 - K ORDER BY a.n FOR UPDATE;",
        "SELECT * FROM (t a JOIN t b ON a.id = K AND b.id = 3 - K) ORDER BY 1 FOR UPDATE OF a FOR UPDATE OF b;",
        "DO $$ BEGIN EXECUTE format('SELECT FROM %I ORDER BY id = K FOR UPDATE', 't'); END $$;",
    ] {
        let [one, other] = ["1", "2"].map(|key| query.replace('K', key));
        violate(ROWS, [&one, &other], "", &["no-race-error"]);
        violate(ROWS, [&one, &one], "", &[]);
    }
}

#[test]
fn on_conflict_does_not_cover_a_second_unique_key() {
    needs_postgres!();
    let schema = "CREATE TABLE t (id int PRIMARY KEY, email text UNIQUE);";
    let insert = |target| format!("INSERT INTO t VALUES (1, 'a') ON CONFLICT {target} DO NOTHING;");
    violate(schema, [&insert("(id)"), &insert("(id)")], "", &["no-race-error"]);
    violate(schema, [&insert(""), &insert("")], "", &[]);
}

#[test]
fn rows_are_also_stored_in_reverse() {
    needs_postgres!();
    let in_order =
        "BEGIN; UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET n = 1 WHERE id = 2; COMMIT;";
    violate(ROWS, [in_order, "UPDATE t SET n = 2;"], "", &["no-race-error"]);
    violate(ROWS, [in_order, "SELECT FROM t ORDER BY id FOR UPDATE;"], "", &[]);
    // To turn both the rows and their random keys would change nothing.
    let random = format!("{ROWS} ALTER TABLE t ADD key uuid DEFAULT gen_random_uuid();");
    for order in ["ASC", "DESC"] {
        let by_key = format!("SELECT FROM t ORDER BY key {order} FOR UPDATE;");
        violate(&random, [&by_key, "UPDATE t SET n = 2;"], "", &["no-race-error"]);
    }
}

#[test]
fn a_statement_that_never_waits_is_split_for_one_that_waits_for_it() {
    needs_postgres!();
    let schema =
        format!("{ROWS} CREATE TABLE pointer AS SELECT 1 AS id; CREATE TABLE seen (n int);");
    let follow = "WITH bumped AS (UPDATE t SET n = n + 1 WHERE id IN (SELECT id FROM pointer) RETURNING n) INSERT INTO seen TABLE bumped;";
    let retire = "UPDATE pointer SET id = 3; UPDATE t SET n = 100 WHERE id = 1;";
    violate(
        &schema,
        [follow, retire],
        "finally.retired = 'SELECT FROM seen WHERE n > 100'",
        &["retired"],
    );
}

#[test]
fn sessions_that_wait_for_one_row_go_on_in_every_order() {
    needs_postgres!();
    let scenario = r#"protocol = "sql"
        schema = "CREATE TABLE t (id int PRIMARY KEY, path text); INSERT INTO t VALUES (1, '')"
        operations."add STEP" = "UPDATE t SET path = path || :'step';"
        actors = { a = "add a", b = "add b", c = "add c", d = "add d" }
        finally.whole = "SELECT FROM t WHERE length(path) <> 4"
        finally.other-order = "SELECT FROM t WHERE path = 'dbca'""#;
    check(scenario).violates(&["other-order"]);
}

#[test]
fn a_joined_row_that_a_subquery_filters_out_is_not_locked() {
    needs_postgres!();
    let schema = format!("{ROWS} CREATE TABLE skip AS SELECT 1 AS id;");
    let join = "BEGIN; SELECT a.id FROM t a JOIN t b USING (id) WHERE NOT EXISTS (SELECT FROM skip WHERE skip.id = a.id) FOR UPDATE; COMMIT;";
    violate(&schema, [join, "SELECT FROM t WHERE id = 1 FOR UPDATE NOWAIT;"], "", &[]);
}

#[test]
fn advisory_locks_on_a_list_are_taken_one_after_another() {
    needs_postgres!();
    for script in [
        "SELECT pg_advisory_xact_lock(key) FROM unnest(ARRAY[KEYS]) key;",
        "DO $$ BEGIN PERFORM pg_advisory_xact_lock(unnest(ARRAY[KEYS])); END $$;",
    ] {
        let [up, down] = ["1, 2", "2, 1"].map(|keys| script.replace("KEYS", keys));
        violate(ROWS, [&up, &down], "", &["no-race-error"]);
        violate(ROWS, [&up, &up], "", &[]);
    }
}

#[test]
fn the_tables_of_one_statement_are_locked_one_after_another() {
    needs_postgres!();
    let schema = format!("{ROWS} CREATE TABLE link (one int REFERENCES t);");
    let join = |tables| format!("SELECT FROM {tables};");
    for script in [
        "BEGIN; LOCK TABLE t, link IN ACCESS EXCLUSIVE MODE; COMMIT;",
        "TRUNCATE t CASCADE;",
        "DO $$ BEGIN TRUNCATE ONLY t, link; END $$;",
    ] {
        violate(&schema, [script, &join("link, t")], "", &["no-race-error"]);
        violate(&schema, [script, &join("t, link")], "", &[]);
    }
}

#[test]
fn a_query_is_overtaken_between_two_uses_of_a_sequence() {
    needs_postgres!();
    let schema = "CREATE SEQUENCE s; CREATE TABLE used (id bigint PRIMARY KEY);";
    let reserve = |last| {
        format!("SELECT {last} AS last \\gset\nINSERT INTO used VALUES (:last - 1), (:last);")
    };
    for last in
        ["setval('s', nextval('s') + 1)", "(SELECT max(nextval('s')) FROM generate_series(1, 2))"]
    {
        violate(schema, [&*reserve(last); 2], "", &["no-race-error"]);
    }
    violate(schema, [&*reserve("2 * nextval('s')"); 2], "", &[]);
}

#[test]
fn two_writers_meet_in_the_check_of_an_exclusion_constraint() {
    needs_postgres!();
    let schema = "CREATE TABLE booking (id int, during int4range, is_open bool, EXCLUDE USING gist (during WITH &&) WHERE (is_open));
        INSERT INTO booking VALUES (1, '[7,8)', true);";
    let book = "INSERT INTO booking VALUES (2, '[1,5)', true);";
    for (other, properties) in [
        (book, &["no-race-error"][..]),
        ("UPDATE booking SET during = '[2,3)' WHERE id = 1;", &["no-race-error"]),
        ("INSERT INTO booking VALUES (3, '[1,5)', false);", &[]),
        ("INSERT INTO booking VALUES (3, '[1,5)', true) ON CONFLICT DO NOTHING;", &[]),
        (
            "UPDATE booking SET id = 4 WHERE id = 1; INSERT INTO booking VALUES (3, '[5,6)', true);",
            &[],
        ),
    ] {
        violate(schema, [book, other], "", properties);
    }
}

#[test]
fn a_parent_can_be_committed_between_a_snapshot_and_the_check_of_its_key() {
    needs_postgres!();
    let schema = format!("{ROWS} CREATE TABLE link (one int REFERENCES t, seen bigint);");
    let link = "INSERT INTO link SELECT 3, count(*) FROM t;";
    violate(
        &schema,
        [link, "INSERT INTO t VALUES (3);"],
        "finally.seen = 'SELECT FROM link WHERE seen < 3'",
        &["seen"],
    );
}

#[test]
fn rows_are_also_locked_in_the_order_of_an_index_scan() {
    needs_postgres!();
    let reorder =
        |list| format!("UPDATE t SET n = v.n FROM (VALUES {list}) v (id, n) WHERE t.id = v.id;");
    let [up, down] = ["(1, 1), (2, 2)", "(2, 1), (1, 2)"].map(reorder);
    violate(ROWS, [&up, &down], "", &["no-race-error"]);
    violate(ROWS, [&up, &up], "", &[]);
}

#[test]
fn a_cascade_that_meets_its_rows_in_the_order_of_two_writes_gets_a_verdict() {
    needs_postgres!();
    let scenario = "protocol = 'sql'
        schema = 'CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node ON DELETE CASCADE); \
            INSERT INTO node VALUES (1, NULL), (2, 1);'
        settings.isolation = 'repeatable-read'
        operations.keep = 'UPDATE node SET parent = 1 WHERE id = 2;'
        operations.delete = 'DELETE FROM node WHERE id = 1;'
        operations.add = 'INSERT INTO node VALUES (3, 1);'
        actors = { alice = 'keep', bob = 'delete', carol = 'add' }";
    check(scenario).violates(&["no-race-error"]);
}

#[test]
fn each_way_in_which_a_scan_decides_the_order_of_locks_is_varied() {
    needs_postgres!();
    let reorder = |list| {
        format!("RESET ALL; UPDATE t SET n = v.n FROM (VALUES {list}) v (id, n) WHERE t.id = v.id;")
    };
    let [up, down] = ["(1, 1), (2, 2)", "(2, 1), (1, 2)"].map(reorder);
    let partitioned = "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY LIST (id);
        CREATE TABLE one PARTITION OF t FOR VALUES IN (1); CREATE TABLE two PARTITION OF t DEFAULT; INSERT INTO t VALUES (1), (2);";
    violate(ROWS, [&up, &down], "", &["no-race-error"]);
    violate(partitioned, [&up, &down], "", &["no-race-error"]);
    let upsert = |rows| format!("INSERT INTO t {rows} ON CONFLICT (id) DO UPDATE SET n = 1;");
    let copied = format!("{ROWS} CREATE TABLE source AS SELECT id FROM t;");
    violate(
        &copied,
        [&upsert("SELECT id FROM source"), &upsert("VALUES (1), (2)")],
        "",
        &["no-race-error"],
    );
    let one_by_one = |order| {
        format!("SELECT format('UPDATE t SET n = 1 WHERE id = %s', id) FROM t {order} \\gexec")
    };
    let [stored, sorted] =
        ["", "ORDER BY id"].map(|order| format!("BEGIN; {}\nCOMMIT;", one_by_one(order)));
    violate(ROWS, [&stored, &sorted], "", &["no-race-error"]);
    violate(ROWS, [&sorted, &sorted], "", &[]);
}

#[test]
fn each_statement_has_a_plan_of_its_own_in_either_stored_order() {
    needs_postgres!();
    let (all, some) = ("UPDATE t SET n = 1;", "UPDATE t SET n = 2 WHERE id IN (1, 2);");
    let (other, read) = ("UPDATE t SET n = 3 WHERE id > 0;", "SELECT FROM t WHERE id < 9;");
    for rows in ["(1), (2)", "(2), (1)"] {
        let schema = ROWS.replace("(1), (2)", rows);
        violate(&schema, [some, other], "", &["no-race-error"]);
        let scripts = [all, some].map(|write| format!("{read} {write}"));
        violate(&schema, [&scripts[0], &scripts[1]], "", &["no-race-error"]);
        violate(&schema, [some, some], "", &[]);
    }
    violate(ROWS, [all, &format!("BEGIN; {some} ROLLBACK; {some}")], "", &["no-race-error"]);
}

#[test]
fn a_cascade_follows_an_index_of_its_key_and_another_column() {
    needs_postgres!();
    let schema = format!(
        "{ROWS} CREATE TABLE child (parent int REFERENCES t ON DELETE CASCADE, name text, n int); \
         INSERT INTO child VALUES (1, 'a'), (1, 'b');"
    );
    let scripts = ["DELETE FROM t WHERE n = 0;", "UPDATE child SET n = 1;"];
    violate(&format!("{schema} CREATE INDEX ON child (parent);"), scripts, "", &[]);
    violate(
        &format!("{schema} CREATE INDEX ON child (parent, name);"),
        scripts,
        "",
        &["no-race-error"],
    );
}

#[test]
fn two_tables_are_stored_in_opposite_orders() {
    needs_postgres!();
    let schema = "CREATE TABLE t (id int, n int); CREATE TABLE source (id int); \
        INSERT INTO t VALUES (1), (2); INSERT INTO source VALUES (1), (2);";
    let each =
        "BEGIN; SELECT format('UPDATE t SET n = 1 WHERE id = %s', id) FROM source \\gexec\nCOMMIT;";
    violate(schema, [each, "UPDATE t SET n = 2;"], "", &["no-race-error"]);
}

#[test]
fn a_copy_inserts_one_key_after_another() {
    needs_postgres!();
    let [up, down] = ["3\n4", "4\n3"].map(|rows| format!("COPY t (id) FROM STDIN;\n{rows}\n\\.\n"));
    violate(ROWS, [&up, &down], "", &["no-race-error"]);
    violate(ROWS, [&up, &up], "", &[]);
}

#[test]
fn a_long_statement_stops_before_each_lock_that_it_can_wait_for() {
    needs_postgres!();
    let schema = format!("{ROWS} INSERT INTO t SELECT generate_series(3, 38);");
    let two = |first, second| {
        format!(
            "BEGIN; SELECT FROM t WHERE id = {first} FOR UPDATE; SELECT FROM t WHERE id = {second} FOR UPDATE; COMMIT;"
        )
    };
    let all = "SELECT FROM t ORDER BY id FOR UPDATE;";
    violate(
        &schema,
        [all, "SELECT FROM t WHERE id IN (36, 37) ORDER BY id DESC FOR UPDATE;"],
        "",
        &["no-race-error"],
    );
    violate(&schema, [all, &two(36, 37)], "", &[]);
    let each = "DO $$ DECLARE old int; BEGIN FOR i IN 1..21 LOOP
        SELECT n INTO old FROM t WHERE id = i; UPDATE t SET n = old + 1 WHERE id = i; END LOOP; END $$;";
    let kept = "finally.kept = 'SELECT FROM t WHERE id = 20 AND n < 2'";
    violate(&schema, [each, "UPDATE t SET n = n + 1 WHERE id = 20;"], kept, &["kept"]);
}

#[test]
fn a_limit_with_no_order_takes_either_row() {
    needs_postgres!();
    let any = "BEGIN; SELECT FROM t LIMIT 1 FOR UPDATE; UPDATE t SET n = 1 WHERE id = 1; COMMIT;";
    let sorted = "BEGIN; UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET n = 1 WHERE id = 2; COMMIT;";
    violate(ROWS, [any, sorted], "", &["no-race-error"]);
    violate(ROWS, [&any.replace("LIMIT", "ORDER BY id LIMIT"), sorted], "", &[]);
    let keys = sorted.replace("UPDATE t SET n = 1", "SELECT pg_advisory_xact_lock(id) FROM t");
    let any_key = keys.replace("WHERE id = 1", "LIMIT 1").replace("id = 2", "id = 1");
    violate(
        ROWS,
        [&any_key, &keys.replace("COMMIT", "UPDATE t SET n = 1; COMMIT")],
        "",
        &["no-race-error"],
    );
    let never = "finally.never = 'SELECT FROM t WHERE id = 2 AND n = 1'";
    for pick in
        ["id FROM t ORDER BY n LIMIT 1", "DISTINCT ON (n) id FROM t", "(array_agg(id))[1] FROM t"]
    {
        let update = format!("UPDATE t SET n = 1 WHERE id = (SELECT {pick});");
        violate(ROWS, [&update, "SELECT 1;"], never, &["never"]);
    }
}
