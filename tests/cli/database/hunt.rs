//! `hunt` on a team's own operations.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::Value;

use super::applications::treebeard;
use super::repair::{LOCK, checked_moves};
use super::{PAGES, SCENARIOS};
use crate::Workdir;

/// The first words of the operations of each flaw that needs a race and violates `property`.
fn races(json: &Value, property: &str) -> BTreeSet<String> {
    let flaws = json["flaws"].as_array().unwrap().iter();
    let verbs = |flaw: &Value| {
        let operations = flaw["operations"].as_array().unwrap().iter();
        operations.map(|form| form.as_str().unwrap().split(' ').next().unwrap()).sorted().join(" ")
    };
    flaws
        .filter(|flaw| flaw["needs_race"] == true && flaw["property"] == property)
        .map(verbs)
        .collect()
}

fn moves(start: &str, clause: &str) -> String {
    let scenario = checked_moves(start, clause, "", "");
    scenario[..scenario.find("[actors]").unwrap()].into()
}

#[test]
fn a_cycle_through_children_is_found_with_no_actors() {
    needs_postgres!();
    let workdir = Workdir::with("tree.toml", moves("BEGIN;", "FOR UPDATE"));
    let json = workdir.on_server("hunt tree.toml --cases 40 --format json").exits(1).json();
    assert_eq!(races(&json, "acyclic"), ["move move".into()].into());
    for flaw in json["flaws"].as_array().unwrap() {
        let file = flaw["file"].as_str().unwrap();
        workdir.on_server(&format!("replay {file}")).exits(0);
        workdir.on_server(&format!("check {file}")).exits(0);
    }
}

#[test]
fn a_locked_move_has_no_race() {
    needs_postgres!();
    let workdir = Workdir::with("tree.toml", moves(&format!("BEGIN; {LOCK}"), ""));
    let json = workdir.on_server("hunt tree.toml --pairs --format json").json();
    assert!(json["pairs_tried"].as_u64() > Some(10), "{json}");
    assert!(
        json["flaws"].as_array().unwrap().iter().all(|flaw| flaw["needs_race"] == false),
        "{json}"
    );
}

#[test]
fn a_node_or_a_word_that_the_file_names_is_tried() {
    needs_postgres!();
    let hunt = |operations: &str| {
        let workdir = Workdir::with("tree.toml", format!("{PAGES}[operations]\n{operations}"));
        workdir.on_server("hunt tree.toml --pairs")
    };
    let append = |node, condition| {
        format!(
            "'''SELECT title FROM page WHERE id = {node} \\gset
            UPDATE page SET title = :'title' || '+' WHERE id = {node} AND {condition};'''\n"
        )
    };
    let atomic = r#"'inc NODE' = "UPDATE page SET title = title || '-' WHERE id = :'node';""#;
    hunt(&format!("bonus = {}{atomic}", append("'b'", "true"))).exits(1).says("`inc b`");
    let by_keyword = format!("'mark NODE MODE' = {}", append(":'node'", ":'mode' = 'up'"));
    hunt(&by_keyword).exits(0).says("No call of `mark NODE MODE` changes a row");
    hunt(&format!("{by_keyword}[actors]\nalice = 'mark a up'")).exits(1);
}

#[test]
fn every_pair_is_tried_whatever_tree_shows() {
    needs_postgres!();
    let hunt = |column: &str| {
        let scenario = format!(
            r#"protocol = "sql"
            schema = "CREATE TABLE t (id text, quota int); INSERT INTO t VALUES ('a', 5), ('b', 1);"
            tree = "SELECT id, NULL, {column} FROM t"
            operations.'take NODE' = "UPDATE t SET quota = quota - 1 WHERE id = :'node';"
            always.enough = "SELECT FROM t WHERE quota < 0""#
        );
        Workdir::with("tree.toml", scenario)
            .on_server("hunt tree.toml --pairs --format json")
            .json()
    };
    for column in ["quota", "'top/' || id"] {
        let json = hunt(column);
        assert_eq!(json["flaws"][0]["calls"], serde_json::json!(["take b", "take b"]));
        assert_eq!([&json["pairs"], &json["pairs_tried"]], [7, 7]);
    }
}

#[test]
fn a_pair_is_not_dropped_for_being_like_another_or_idle() {
    needs_postgres!();
    for (file, property, verbs) in [
        ("sibling-order", "no-race-error", "give top-up"),
        ("idle-in-between", "as-if-serial", "prune replace-file"),
    ] {
        let hunt = format!("hunt {SCENARIOS}/hunt/{file}.toml --pairs --format json");
        let json = Workdir::new().on_server(&hunt).exits(1).json();
        assert_eq!(races(&json, property), [verbs.into()].into());
    }
}

#[test]
fn a_parent_is_given_nodes_and_a_malformed_write_is_no_pass() {
    needs_postgres!();
    let hunt = |operations: &str| {
        let workdir = Workdir::with("tree.toml", format!("{PAGES}[operations]\n{operations}"));
        workdir.on_server("hunt tree.toml --pairs")
    };
    let operations = r#"
        'add NAME PARENT' = "INSERT INTO page VALUES (:'name', (SELECT id FROM page WHERE id = :'parent'));"
        'drop NODE' = "DELETE FROM page WHERE id = :'node' AND id NOT IN (SELECT coalesce(parent, '') FROM page);""#;
    hunt(operations).exits(1).says("no-orphan");
    let misspelt = r#"'clear NODE' = '''SELECT :'node' = 'a' AS is_due \gset
        \if :is_due
        UPDATE page SET titel = '';
        \endif'''"#;
    hunt(misspelt).exits(3).says("titel");
}

/// Two moves corrupt it too. That pair comes minutes later, so `benches/sql.sh` looks for it.
#[test]
#[ignore = "it needs PostgreSQL and Django"]
fn the_first_pairs_show_two_corruptions_of_treebeard() {
    let mut scenario: toml::Table = treebeard("category", "", "", "").parse().unwrap();
    scenario.remove("actors");
    scenario["operations"].as_table_mut().unwrap().remove("verify");
    let workdir = Workdir::with("tree.toml", scenario.to_string());
    let json = workdir.on_server("hunt tree.toml --cases 10 --format json").exits(1).json();
    let corrupting = ["add move", "move rename"].map(String::from).into();
    assert_eq!(json["pairs_tried"], 10);
    assert!(races(&json, "as-if-serial").is_superset(&corrupting), "{json}");
}

#[test]
fn the_flags_of_a_protocols_hunt_work_in_a_file() {
    needs_postgres!();
    let operations = "[operations]
        'move NODE under PARENT' = \"UPDATE page SET parent = :'parent' WHERE id = :'node'\"
        'copy NODE to PARENT' = \"INSERT INTO page SELECT id || 2, :'parent' FROM page WHERE id = :'node'\"";
    let workdir = Workdir::with("tree.toml", format!("{PAGES}{operations}"));
    let hunt = |flags: &str| workdir.on_server(&format!("hunt tree.toml --cases 1 {flags}"));
    hunt("--property no-orphn").exits(2).says("the nearest is `no-orphan`");
    hunt("--avoid fly").exits(2).says("no generated operation begins with `fly`");
    hunt("--without pin-fan-out").exits(2).says("unknown rule");
    let flaws = |json: Value| json["flaws"].as_array().unwrap().clone();
    let flags = "--property acyclic --avoid copy --seed 3 --no-bundled --format json";
    let found = flaws(hunt(flags).exits(1).json());
    assert!(
        found
            .iter()
            .all(|it| it["property"] == "acyclic" && !it["calls"].to_string().contains("copy"))
    );
    let again = flaws(hunt(&format!("{flags} --known found")).exits(1).json());
    assert!(
        again
            .iter()
            .any(|it| it["calls"].as_array().unwrap().len() == 1 && it["covered_by"].is_null())
    );
    hunt("--property acyclic --avoid copy").says("only at `acyclic`");
}

#[test]
fn a_known_flaw_covers_only_the_same_calls_of_the_same_code_checked_to_the_end() {
    needs_postgres!();
    let file = |guard: &str| {
        format!("protocol = 'sql'
        schema = \"CREATE TABLE page (id text PRIMARY KEY, parent text); INSERT INTO page VALUES ('a', NULL), ('b', NULL)\"
        tree = 'SELECT id, parent FROM page'
        expect.acyclic = 'ignored'
        operations.ab = \"UPDATE page SET parent = 'b' WHERE id = 'a' {guard}\"
        operations.ba = \"UPDATE page SET parent = 'a' WHERE id = 'b' {guard}\"")
    };
    let workdir = Workdir::with("bare.toml", file(""));
    workdir
        .write("guarded.toml", file("AND NOT EXISTS (SELECT FROM page WHERE parent IS NOT NULL)"));
    let hunt = |rest: &str| workdir.on_server(&format!("hunt --pairs --property acyclic {rest}"));
    hunt("bare.toml").exits(1).says("with no race");
    hunt("bare.toml --known found").exits(0);
    hunt("guarded.toml --known found").exits(1);
    hunt("guarded.toml --known found").exits(0);
    hunt("guarded.toml --known found --max-states 12").exits(3);
}

#[test]
fn the_shards_of_a_hunt_have_each_pair_once() {
    needs_postgres!();
    let rename =
        "[operations]\n'touch NODE' = \"UPDATE page SET title = title || 'x' WHERE id = :'node'\"";
    let workdir = Workdir::with("tree.toml", format!("{PAGES}{rename}"));
    let pairs = |shard: &str| {
        let json = workdir
            .on_server(&format!("hunt tree.toml --pairs --shard {shard} --format json"))
            .json();
        assert_eq!(json["pairs"], json["pairs_tried"]);
        json["pairs"].as_u64().unwrap()
    };
    let [whole, first, second] = ["1/1", "1/2", "2/2"].map(pairs);
    assert!(first > 0 && second > 0 && first + second == whole);
}
