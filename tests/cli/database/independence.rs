//! Statements that seem to commute until some run shows that they do not, and the threads that share a search.

use super::{Workdir, check, race};

const TABLES: &str = "CREATE TABLE flag (is_set bool); INSERT INTO flag VALUES (false);
    CREATE TABLE tally (id int PRIMARY KEY, count int); INSERT INTO tally VALUES (1, 0), (2, 0), (3, 0);
    CREATE VIEW hidden AS TABLE flag;";

fn with_tables(one: &str, other: &str, more: &str) -> String {
    race(one, other, more).replacen("CREATE TABLE page", &format!("{TABLES}\nCREATE TABLE page"), 1)
}

fn add(id: u8) -> String {
    format!("UPDATE tally SET count = count + 1 WHERE id = {id};")
}

#[test]
fn a_commit_can_come_between_two_writes_that_only_read_its_table() {
    needs_postgres!();
    let copy =
        |id| format!("UPDATE tally SET count = (SELECT is_set::int FROM hidden) WHERE id = {id};");
    // The first read locks the table, so that the locks of the writes show nothing new.
    let one = format!("BEGIN; SELECT FROM flag; {} {} COMMIT;", copy(1), copy(2));
    let agree =
        "[finally]\nagree = 'SELECT FROM tally WHERE id < 3 HAVING min(count) <> max(count)'";
    check(&with_tables(&one, "UPDATE flag SET is_set = true;", agree)).violates(&["agree"]);
}

#[test]
fn a_commit_can_come_between_two_reads_that_follow_a_write() {
    needs_postgres!();
    let one = r"BEGIN; INSERT INTO flag VALUES (true);
        SELECT count AS first FROM tally WHERE id = 1 \gset
        SELECT count AS second FROM tally WHERE id = 2 \gset
        UPDATE page SET title = :first - :second; COMMIT;";
    let agree = "[finally]\nagree = \"SELECT FROM page WHERE title <> '0'\"";
    check(&with_tables(one, "UPDATE tally SET count = 1;", agree))
        .violates(&["agree", "as-if-serial"]);
}

#[test]
fn a_deadlock_is_found_among_writes_that_no_commit_affects() {
    needs_postgres!();
    let in_order = |ids: [u8; 3], end| format!("BEGIN; {} {end};", ids.map(add).join(" "));
    for end in ["COMMIT", "ROLLBACK"] {
        check(&with_tables(&in_order([1, 2, 3], end), &in_order([2, 1, 3], end), ""))
            .violates(&["no-race-error"]);
    }
    check(&with_tables(&in_order([1, 2, 3], "COMMIT"), &in_order([1, 3, 2], "COMMIT"), ""))
        .violates(&[]);
}

#[test]
fn a_read_of_a_value_that_is_set_and_cleared_again_is_not_put_off() {
    needs_postgres!();
    let one = r"SELECT is_set::int AS first FROM flag \gset
        SELECT is_set::int AS second FROM hidden \gset
        UPDATE tally SET count = :first - :second WHERE id = 1;";
    let other = "UPDATE flag SET is_set = true; UPDATE flag SET is_set = false;";
    let seen = "[finally]\nrose = 'SELECT FROM tally WHERE count < 0'\nfell = 'SELECT FROM tally WHERE count > 0'";
    check(&with_tables(one, other, seen)).violates(&["fell", "rose"]);
}

#[test]
fn statements_that_commute_add_no_states() {
    needs_postgres!();
    let states = |count: usize| {
        let one = format!(
            "BEGIN; {} {} COMMIT;",
            "SELECT FROM flag; ".repeat(count),
            add(1).repeat(count)
        );
        let other = "SELECT FROM hidden; ".repeat(count) + "UPDATE page SET title = 'x';";
        check(&with_tables(&one, &other, "")).violates(&[]).json()["results"][0]["states"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(states(2), states(12));
}

#[test]
fn a_second_server_changes_no_verdict_and_no_trace() {
    needs_postgres!();
    let append = r"BEGIN; SELECT title FROM page WHERE id = 'a' \gset
        INSERT INTO note (title) VALUES (:'title');
        UPDATE page SET title = :'title' || '+' WHERE id = 'a'; COMMIT;";
    let scenario = race(append, append, "").replacen(
        "CREATE TABLE page",
        "CREATE TABLE note (id serial, title text); CREATE TABLE page",
        1,
    );
    let workdir = Workdir::with("race.toml", scenario);
    let [one, two] = [1, 2].map(|threads| {
        let output = workdir.run(&format!("check race.toml --threads {threads} --format json"));
        output.violates(&["as-if-serial"]).json()["results"][0]["properties"].clone()
    });
    assert_eq!(one, two);
}
