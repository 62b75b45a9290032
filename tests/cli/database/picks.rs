//! Code that picks a row by where it is stored, among rows that the actors have written.

use super::check;

/// Two actors `put` a row each, and then a third picks. In a serial run of the first two, it picks row 1.
fn after_both(rows: &str, put: &str, pick: &str) -> String {
    format!(
        "protocol = 'sql'
        schema = '''CREATE TABLE job (id serial PRIMARY KEY, state text DEFAULT 'new');
            CREATE TABLE taken (id int); {rows}'''
        operations = {{ 'put ID' = '''{put}''', pick = '''{pick}''' }}
        actors = {{ alice = 'put 1', bob = 'put 2', carol = ['after alice', 'after bob', 'pick'] }}
        finally.first = 'SELECT FROM taken WHERE id <> 1'"
    )
}

const TAKE: &str = "INSERT INTO taken SELECT id FROM job WHERE state = 'ready' LIMIT 1;";
const INSERT: &str = "INSERT INTO job VALUES (:id, 'ready');";

#[test]
fn rows_lie_in_the_order_of_their_writes() {
    needs_postgres!();
    let update = "UPDATE job SET state = 'ready' WHERE id = :id;";
    // Here the row with the later id can be written first.
    let draw = "INSERT INTO job (state) VALUES ('ready');";
    for (rows, put) in [("", INSERT), ("INSERT INTO job VALUES (1), (2);", update), ("", draw)] {
        check(&after_both(rows, put, TAKE)).violates(&["first"]);
        check(&after_both(rows, put, &TAKE.replace("LIMIT", "ORDER BY id LIMIT"))).violates(&[]);
    }
}

#[test]
fn a_pick_is_seen_in_a_function_in_a_client_and_under_a_setting() {
    needs_postgres!();
    for pick in [
        "DO $$ DECLARE own int; BEGIN SELECT id INTO own FROM job; INSERT INTO taken VALUES (own); END $$;",
        "DO $$ BEGIN COMMIT; INSERT INTO taken SELECT id FROM job LIMIT 1; END $$;",
        "SELECT (array_agg(id))[1] AS own FROM job \\gset\nINSERT INTO taken VALUES (:own);",
        "SET app.state = 'ready';
         INSERT INTO taken SELECT id FROM job WHERE state = current_setting('app.state', true) LIMIT 1;",
    ] {
        check(&after_both("", INSERT, pick)).violates(&["first"]);
    }
}

#[test]
fn a_pick_is_seen_among_rows_that_its_own_transaction_has_added_to() {
    needs_postgres!();
    let scenario = format!(
        "protocol = 'sql'
        schema = 'CREATE TABLE job (id int, state text); CREATE TABLE taken (id int);'
        operations.'put ID' = '''{INSERT}'''
        operations.'put ID and pick' = '''BEGIN; {INSERT} {TAKE} COMMIT;'''
        actors = {{ alice = 'put 1', bob = 'put 2 and pick' }}
        finally.own = 'SELECT FROM taken WHERE id = 1'"
    );
    check(&scenario).violates(&["own"]);
}

#[test]
fn an_update_that_changes_nothing_moves_a_row_between_two_pages() {
    needs_postgres!();
    let scenario = "protocol = 'sql'
        schema = 'CREATE TABLE t AS SELECT generate_series(1, 2) AS id; CREATE TABLE seen (id int);'
        operations.touch = 'UPDATE t SET id = id WHERE id = 1;'
        operations.list = '''SELECT id AS one FROM t LIMIT 1 \\gset
            SELECT id AS other FROM t OFFSET 1 \\gset
            INSERT INTO seen VALUES (:one), (:other);'''
        actors = { alice = 'touch', bob = 'list' }
        finally.once = 'SELECT FROM seen GROUP BY id HAVING count(*) > 1'";
    check(scenario).violates(&["once"]);
}

#[test]
fn a_property_can_pick_too() {
    needs_postgres!();
    let both = String::from_iter([1, 2].map(|id| {
        format!("\nfinally.job-{id} = 'SELECT FROM (TABLE job LIMIT 1) own WHERE id = {id}'")
    }));
    check(&(after_both("", INSERT, "SELECT 1;") + &both)).violates(&["job-1", "job-2"]);
}

#[test]
fn a_pick_can_follow_an_index() {
    needs_postgres!();
    let rows = "CREATE INDEX ON job (state, id); INSERT INTO job VALUES (2, 'ready'), (0, 'ready'), (3, 'ready');
        ANALYZE job;";
    let scenario = after_both(rows, "UPDATE job SET id = id WHERE id = -:id;", TAKE);
    check(&scenario.replace("id <> 1", "id = 0")).violates(&["first"]).says("index scans");
}
