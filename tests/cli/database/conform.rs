//! `conform`: free runs against a check.

use super::{SCENARIOS, race};
use crate::{Output, Workdir};

const TOUCH: &str = "UPDATE page SET title = 'x';";

fn conform(scenario: &str, flags: &str) -> Output {
    Workdir::with("race.toml", scenario).on_server(&format!("conform race.toml {flags}"))
}

/// A title that is `checked` under the check, which has added pauses, and `free` otherwise.
const BY_RUNNER: &str = "UPDATE page SET title = CASE WHEN to_regproc('reparent_harness.before_write') IS NULL THEN 'free' ELSE 'checked' END;";

#[test]
fn an_ending_that_the_check_lacks_is_reported_with_its_count() {
    needs_postgres!();
    conform(&race(BY_RUNNER, BY_RUNNER, ""), "")
        .exits(1)
        .says("3 of them had this ending, which the check does not have")
        .says("page has (id = a, parent = r, title = free)");
}

#[test]
fn a_property_that_only_a_free_run_violates_is_reported() {
    needs_postgres!();
    let restored = format!("{BY_RUNNER} {TOUCH}");
    let scenario =
        race(&restored, &restored, "[always]\nchecked = \"SELECT FROM page WHERE title = 'free'\"");
    let json = conform(&scenario, "--format json").exits(1).json();
    let difference = &json["scenarios"][0]["differences"][0];
    assert!(
        difference["violates"]["checked"].is_string() && difference["is_unknown"] == false,
        "{json}"
    );
}

#[test]
fn free_runs_reach_each_ending_of_a_race_that_the_check_has_found() {
    needs_postgres!();
    let both = |first, second| {
        format!(
            "BEGIN; UPDATE page SET title = '{first}' WHERE id = '{first}'; UPDATE page SET title = '{first}' WHERE id = '{second}'; COMMIT;"
        )
    };
    let json = conform(&race(&both('a', 'b'), &both('b', 'a'), ""), "--duration 5s --format json")
        .exits(0)
        .json();
    assert_eq!(
        [&json["scenarios"][0]["endings"], &json["scenarios"][0]["checked_endings"]],
        [4, 4]
    );
}

#[test]
fn times_random_ids_roles_and_retries_make_no_difference() {
    needs_postgres!();
    let scenario = r#"protocol = "sql"
        schema = '''CREATE TABLE node (id uuid DEFAULT gen_random_uuid(), parent uuid, at timestamptz DEFAULT now(), n serial, db name DEFAULT current_database());
            INSERT INTO node DEFAULT VALUES;'''
        tree = "SELECT id, parent, at FROM node"
        operations.add = "INSERT INTO node (parent) SELECT id FROM node ORDER BY n DESC LIMIT 1;"
        actors = { alice = "add", bob = "add" }
        settings = { isolation = "serializable", retries = 5 }"#;
    conform(scenario, "--duration 3s").exits(0);
    Workdir::new().run(&format!("conform {SCENARIOS}/verdicts --duration 1s")).exits(0);
}

#[test]
fn what_cannot_be_compared_is_no_pass() {
    needs_postgres!();
    conform(&race(TOUCH, TOUCH, ""), "--duration 0 --max-states 2")
        .exits(3)
        .says("the check has no verdict");
    let changed = format!(
        "changes = [{{ kind = 'add-transaction', operation = 'one' }}]\n{}",
        race(TOUCH, TOUCH, "")
    );
    conform(&changed, "").exits(2).says("runs the code as it is");
    Workdir::new().run("conform tree").exits(2).says("give its server with --on");
}
