//! Habits of applications that a proxy could take for something else.

use super::{PAGES, check};
use crate::Workdir;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/database/drivers");

/// An application with this habit against a script, over one row.
fn against(habit: &str, script: &str, violation: &str) -> [String; 2] {
    ["alice = 'app', bob = 'script'", "alice = 'script', bob = 'app'"].map(|actors| {
        format!(
            "protocol = 'sql'
            folder = '{FOLDER}'
            schema = '''CREATE TABLE mark (is_marked bool, label uuid, began timestamptz, due timestamptz);
                INSERT INTO mark VALUES (false, NULL, now(), now());'''
            operations.app = {{ run = 'python habits.py {habit}' }}
            operations.script = '''{script}'''
            actors = {{ {actors} }}
            finally.wanted = '''SELECT 1 FROM mark WHERE {violation}'''"
        )
    })
}

/// Two opposite moves by an application with this habit.
fn moves(habit: &str, more: &str) -> String {
    format!(
        "{PAGES}folder = '{FOLDER}'
        operations.'move NODE PARENT' = {{ run = \"python habits.py {habit} NODE PARENT\" }}
        actors = {{ alice = 'move a b', bob = 'move b a' }}
        {more}"
    )
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_value_that_depends_on_a_reply_is_not_renamed() {
    let blink = "UPDATE mark SET is_marked = true; UPDATE mark SET is_marked = false;";
    let by_constant = against("choose_constant", blink, "label::text LIKE '2%'");
    let by_delay = against("choose_delay", blink, "due - began > '45 days'");
    for scenario in by_constant.iter().chain(&by_delay) {
        check(scenario).violates(&["wanted"]);
    }
    let extend = "UPDATE mark SET due = due + '1 ms';";
    for scenario in against("extend", extend, "due - began <> '2 ms'") {
        check(&scenario).violates(&[]);
    }
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_reset_goes_back_to_the_parameters_of_the_connection() {
    let serializable = "settings = { isolation = 'serializable', retries = 1 }";
    let lowered = moves(r"reset 'RESET ALL' 'read\\ committed'", serializable);
    check(&lowered).violates(&["acyclic", "as-if-serial"]);
    check(&moves("reset 'DISCARD ALL' serializable", "settings.retries = 1")).violates(&[]);

    let change = "changes = [{ kind = 'repeatable-read', operation = 'move NODE PARENT' }]";
    let changed = moves("reset 'RESET ALL' ''", &format!("{serializable}\n{change}"));
    check(&changed).violates(&["acyclic", "as-if-serial"]);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_transaction_that_would_lose_the_work_cannot_be_added() {
    let change = "changes = [{ kind = 'add-transaction', operation = 'move NODE PARENT' }]";
    for (habit, why) in [("audit_apart", "several connections"), ("ignore_error", "after an error")]
    {
        let workdir = Workdir::with("race.toml", moves(habit, change));
        workdir.on_server("check race.toml").exits(2).says(why);
    }
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_lock_that_a_function_takes_ends_with_its_connection() {
    let function =
        "CREATE FUNCTION lock_pages() RETURNS void LANGUAGE sql AS 'SELECT pg_advisory_lock(1)';";
    let scenario = moves("lock_and_leave", "").replace("INSERT", &format!("{function} INSERT"));
    check(&scenario).violates(&["acyclic", "as-if-serial"]);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn an_added_lock_goes_before_the_first_work_and_nowhere_else() {
    let change = "changes = [{ kind = 'add-lock', operation = 'move NODE PARENT' }]";
    check(&moves("look_first pg_type", change)).violates(&[]);
    check(&moves("look_first page", change)).violates(&["acyclic", "as-if-serial"]);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn an_error_that_a_program_has_retried_is_not_its_result() {
    check(&moves("retry_conflict", "settings.isolation = 'serializable'")).violates(&[]);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn an_added_commit_can_lose_its_reply() {
    let more = "changes = [{ kind = 'add-transaction', operation = 'move NODE PARENT' }]
        faults.lost-reply = 1";
    check(&moves("retry_break", more)).violates(&["as-if-serial"]);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn two_actors_can_copy() {
    check(&moves("copy", "")).violates(&[]);
}

#[test]
#[ignore = "it needs PostgreSQL and asyncpg"]
fn a_cursor_is_overtaken_once_it_is_bound() {
    for scenario in against("read_twice", "UPDATE mark SET is_marked = true;", "label IS NOT NULL")
    {
        check(&scenario).violates(&["wanted"]).says("open a cursor for");
    }
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn the_requests_of_two_threads_come_in_either_order() {
    let [scenario, _] = against("mark_on_threads", "SELECT 1;", "is_marked");
    let unmarked = "finally.unmarked = 'SELECT FROM mark WHERE NOT is_marked'";
    check(&format!("{scenario}\n{unmarked}")).violates(&["wanted", "unmarked"]);
}
