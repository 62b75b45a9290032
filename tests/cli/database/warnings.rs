//! Passes that test nothing.

use super::{PAGES, SCENARIOS, check, race};
use crate::{Output, Workdir};

const TOUCH: &str = "UPDATE page SET title = 'x';";

impl Output {
    fn warnings(&self) -> Vec<String> {
        let all = self.json()["results"][0]["warnings"].take();
        all.as_array()
            .unwrap()
            .iter()
            .map(|warning| warning["kind"].as_str().unwrap().into())
            .collect()
    }
}

#[test]
fn a_key_below_the_wrong_heading_is_refused() {
    let output =
        Workdir::new().run(&format!("check {SCENARIOS}/hollow/tree-under-operations.toml"));
    output.exits(2).says("`tree` is an operation here");
}

#[test]
fn a_missing_commit_gets_a_warning() {
    needs_postgres!();
    let output = Workdir::new()
        .on_server(&format!("check {SCENARIOS}/hollow/missing-commit.toml --deny-warnings"));
    output.exits(1).says("Does it lack a COMMIT?");
    let half = race(&format!("{TOUCH} BEGIN; {TOUCH}"), TOUCH, "").replace("'one'", "'one => ok'");
    assert_eq!(check(&half).warnings(), ["uncommitted"]);
}

#[test]
fn a_lock_that_only_the_disconnect_frees_gets_a_warning() {
    needs_postgres!();
    let locked =
        |end| check(&race(&format!("SELECT pg_advisory_lock(1); {TOUCH} {end}"), TOUCH, ""));
    assert_eq!(locked("").warnings(), ["leaked-lock"]);
    assert_eq!(locked("BEGIN; SELECT 1 / 0;").warnings(), ["leaked-lock", "always-refused"]);
    assert!(
        locked("SELECT pg_advisory_unlock(1); BEGIN; SELECT pg_advisory_xact_lock(2);")
            .warnings()
            .is_empty()
    );
}

#[test]
fn actors_that_never_overlap_get_a_warning() {
    needs_postgres!();
    let warnings =
        |actors| check(&format!("{PAGES}operations.x = \"{TOUCH}\"\n{actors}")).warnings();
    assert_eq!(warnings("actors.a = ['x', 'x']"), ["no-race"]);
    assert_eq!(warnings("actors = { a = 'x', b = ['after a', 'x'] }"), ["no-race"]);
    assert!(warnings("actors.a = 'x'\ncopies.a = 2").is_empty());
}

#[test]
fn a_policy_that_the_owner_bypasses_gets_a_warning() {
    needs_postgres!();
    let scenario =
        std::fs::read_to_string(format!("{SCENARIOS}/verdicts/application-role.toml")).unwrap();
    let as_owner = scenario.replace("settings.role", "# ").replace("expect", "# ");
    assert_eq!(check(&as_owner).violates(&[]).warnings(), ["other-role"; 2]);
    assert!(check(&as_owner.replace("BEGIN;", "BEGIN; SET LOCAL ROLE app;")).warnings().is_empty());
}
