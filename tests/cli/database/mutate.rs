//! `mutate` on a team's own SQL.

use super::repair::{LOCK, checked_moves};
use super::{PAGES, race};
use crate::Workdir;

/// Each change that `mutate` has made, in words, with whether a property has caught it.
fn mutate(scenario: &str, code: i32) -> Vec<(String, bool)> {
    let workdir = Workdir::with("race.toml", scenario);
    let json = workdir.on_server("mutate race.toml --format json").exits(code).json();
    let rules = json["rules"].as_array().unwrap().iter();
    rules
        .map(|rule| {
            let catches = rule["caught_by"].as_array().unwrap();
            if let Some(file) = rule["trace_file"].as_str() {
                workdir.on_server(&format!("replay {file}")).exits(0);
            }
            (rule["change"]["kind"].as_str().unwrap().into(), !catches.is_empty())
        })
        .collect()
}

#[test]
fn a_needed_lock_is_caught_and_a_needless_one_survives() {
    needs_postgres!();
    let start = format!("BEGIN; {LOCK}");
    let moves = |clause| checked_moves(&start, clause, "move a under b1", "move b under a1");
    let caught = [("drop-lock".into(), true), ("drop-transaction".into(), true)];
    assert_eq!(mutate(&moves(""), 0), caught);
    let needless = ("drop-locking-clause".into(), false);
    assert!(mutate(&moves("FOR UPDATE"), 1).contains(&needless));
}

#[test]
fn a_table_lock_and_a_level_are_caught() {
    needs_postgres!();
    let moves = |start| checked_moves(start, "", "move a under b1", "move b under a1");
    let locked = mutate(&moves("BEGIN; LOCK page IN SHARE ROW EXCLUSIVE MODE;"), 0);
    assert!(locked.contains(&("drop-lock".into(), true)), "{locked:?}");
    let retried =
        moves("BEGIN ISOLATION LEVEL SERIALIZABLE NOT DEFERRABLE;") + "[settings]\nretries = 2";
    let levels = mutate(&retried, 0);
    assert!(levels.contains(&("repeatable-read".into(), true)), "{levels:?}");
}

#[test]
fn a_lock_inside_a_function_is_caught_and_one_in_a_string_is_no_lock() {
    needs_postgres!();
    let function = "CREATE FUNCTION save() RETURNS void LANGUAGE plpgsql AS $$
        DECLARE seen text;
        BEGIN
          SELECT parent INTO seen FROM page WHERE id = 'a' FOR UPDATE;
          UPDATE page SET parent = seen, title = 'FOR UPDATE' WHERE id = 'a';
        END $$;\n'''\ntree";
    let scenario = race("SELECT save();", "UPDATE page SET parent = 'b' WHERE id = 'a';", "");
    let scenario = scenario.replace(PAGES, &PAGES.replace("'''\ntree", function));
    assert_eq!(mutate(&scenario, 0), [("drop-locking-clause".into(), true)]);
}
