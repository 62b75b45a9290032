//! `repair`, with its advice written into the SQL by hand.

use itertools::Itertools;
use serde_json::Value;

use super::applications::rename_against_move;
use super::{PAGES, check, race};
use crate::{Output, Workdir};

pub(super) const LOCK: &str = "SELECT pg_advisory_xact_lock(1);";

/// Two moves that each look for a cycle first. `start` and `clause` go where a fix would.
pub(super) fn checked_moves(start: &str, clause: &str, one: &str, other: &str) -> String {
    format!(
        r#"{PAGES}setup = ["grow"]
[operations]
grow = "INSERT INTO page VALUES ('a1', 'a', ''), ('b1', 'b', '');"
"move NODE under PARENT" = '''
{start}
SELECT id FROM page WHERE id IN (:'node', :'parent') ORDER BY id {clause};
WITH RECURSIVE up AS (SELECT id, parent FROM page WHERE id = :'parent'
  UNION SELECT page.id, page.parent FROM page JOIN up ON page.id = up.parent)
SELECT count(*) = 0 AS is_safe FROM up WHERE id = :'node' \gset
UPDATE page SET parent = :'parent' WHERE id = :'node' AND :'is_safe';
COMMIT;
'''
[actors]
alice = "{one}"
bob = "{other}"
"#
    )
}

/// The default duration would make the result depend on how busy the machine is.
fn repair(scenario: &str) -> Output {
    Workdir::with("race.toml", scenario).on_server("repair race.toml --duration 1h --format json")
}

/// The kinds of change in each repair, the cheapest repair first.
fn kinds(json: &Value) -> Vec<String> {
    let of = |repair: &Value| {
        let changes = repair["changes"].as_array().unwrap().iter();
        changes.map(|change| change["kind"].as_str().unwrap()).join(" ")
    };
    json["repairs"].as_array().unwrap().iter().map(of).collect()
}

/// The property that is still violated under the obvious fix whose name has these words.
fn failure<'a>(json: &'a Value, words: &str) -> Option<&'a str> {
    let mut failed = json["failed"].as_array().unwrap().iter();
    failed.find(|fix| fix["name"].as_str().unwrap().contains(words))?["property"].as_str()
}

/// A stale save against a move, with the changes of these kinds written out.
fn stale_save(changes: &[(&str, &str)]) -> String {
    let script = |operation: &str, read: &str, write: &str| {
        let has = |kind| changes.contains(&(operation, kind));
        let text = |kind, text| if has(kind) { text } else { "" };
        let levels = [("repeatable-read", "REPEATABLE READ"), ("serializable", "SERIALIZABLE")];
        let level = levels.iter().find(|(kind, _)| has(kind));
        let level = level.map_or("READ COMMITTED", |(_, level)| level);
        let is_block = has("add-transaction") || read.is_empty();
        format!(
            "SET default_transaction_isolation = '{level}';\n{} {}\n{}\n{write}\n{}",
            if is_block { "BEGIN;" } else { "" },
            text("add-lock", LOCK),
            read.replace("CLAUSE", text("for-update", "FOR UPDATE")),
            if is_block { "COMMIT;" } else { "" },
        )
    };
    let stale = if changes.contains(&("one", "write-only")) { "" } else { "parent = :'parent'," };
    let save = script(
        "one",
        r"SELECT parent FROM page WHERE id = 'a' CLAUSE \gset",
        &format!("UPDATE page SET {stale} title = 'final' WHERE id = 'a';"),
    );
    let moves = script("other", "", "UPDATE page SET parent = 'b' WHERE id = 'a';");
    race(&save, &moves, "[settings]\nretries = 1")
}

#[test]
fn each_repair_passes_by_hand_and_fails_with_any_change_left_out() {
    needs_postgres!();
    let json = repair(&stale_save(&[]).replace("retries = 1", "")).exits(0).json();
    assert_eq!(
        kinds(&json),
        [
            "write-only",
            "add-transaction for-update",
            "add-transaction add-lock add-lock",
            "add-transaction repeatable-read",
            "add-transaction serializable"
        ]
    );
    assert_eq!(failure(&json, "a transaction"), Some("as-if-serial"));
    for repair in json["repairs"].as_array().unwrap() {
        let changes = repair["changes"].as_array().unwrap().iter();
        let changes = changes
            .map(|it| (it["operation"].as_str().unwrap(), it["kind"].as_str().unwrap()))
            .collect_vec();
        check(&stale_save(&changes)).violates(&[]);
        for fewer in changes.iter().copied().combinations(changes.len() - 1) {
            check(&stale_save(&fewer)).violates(&["as-if-serial"]);
        }
    }
}

#[test]
fn an_advisory_lock_fails_at_repeatable_read() {
    needs_postgres!();
    let moves = |begin| checked_moves(begin, "", "move a under b1", "move b under a1");
    assert_eq!(kinds(&repair(&moves("BEGIN;")).json()), ["add-lock", "serializable"]);
    let json = repair(&moves("BEGIN ISOLATION LEVEL REPEATABLE READ;")).exits(0).json();
    assert_eq!(failure(&json, "advisory lock"), Some("acyclic"));
    assert_eq!(kinds(&json), ["serializable"]);
}

#[test]
fn locking_a_node_and_its_new_parent_does_not_stop_a_cycle_through_children() {
    needs_postgres!();
    let moves = |one, other| checked_moves("BEGIN;", "", one, other);
    let workdir = Workdir::with("direct.toml", moves("move a under b", "move b under a"));
    workdir.write("children.toml", moves("move a under b1", "move b under a1"));
    let direct = workdir.on_server("repair direct.toml --format json").exits(0).json();
    assert_eq!(kinds(&direct)[0], "for-update");
    let both = workdir.on_server("repair direct.toml children.toml --format json").exits(0).json();
    assert_eq!(kinds(&both), ["add-lock", "serializable"]);
    assert_eq!(failure(&both, "FOR UPDATE"), Some("acyclic"));
    let trace = both["failed"][0]["file"].as_str().unwrap();
    workdir.on_server(&format!("replay {trace}")).exits(0).says("acyclic");
}

#[test]
fn the_exit_code_says_whether_there_is_a_repair() {
    needs_postgres!();
    let run = |scenario: &str, flags| {
        Workdir::with("race.toml", scenario).on_server(&format!("repair race.toml {flags}"))
    };
    run(&stale_save(&[("one", "add-transaction"), ("one", "for-update")]), "")
        .exits(0)
        .says("No repair is needed");
    let unchecked =
        |node, parent| format!("UPDATE page SET parent = '{parent}' WHERE id = '{node}';");
    run(&race(&unchecked("a", "b"), &unchecked("b", "a"), ""), "").exits(1).says("no race at all");
    run(&stale_save(&[]), "--max-states 3").exits(3).says("Inconclusive");
    // A crash between two commits needs a transaction, and the second of these cannot be in one.
    let halves =
        "DELETE FROM page WHERE id = 'a'; VACUUM page; INSERT INTO page VALUES ('a', 'b', '');";
    let whole = "[finally]\nwhole = 'SELECT 1 FROM page HAVING count(*) < 3'\n[faults]\ncrash = 1";
    run(&race(halves, "SELECT 1 FROM page;", whole), "").exits(1).says("No repair of");
}

#[test]
fn a_lock_goes_where_it_would_work_by_hand() {
    needs_postgres!();
    let edits = |read: &str, before: &str| {
        let script = format!(
            "BEGIN; {before} {read} \\gset\nUPDATE page SET title = :'title' || '+' WHERE id = 'a'; COMMIT;"
        );
        let json = repair(&race(&script, &script, "")).exits(0).json();
        assert!(kinds(&json).iter().any(|it| it.ends_with("add-lock add-lock")), "{json}");
        json["repairs"][0]["edits"][0].as_str().unwrap().to_owned()
    };
    let read = "SELECT title FROM page WHERE id = 'a'";
    for (read, before) in [
        (read, "SAVEPOINT s; SELECT 1 FROM page; ROLLBACK TO s;"),
        (read, "SELECT 1; COMMIT AND CHAIN;"),
        (&format!("WITH found AS ({read}) SELECT title FROM found"), ""),
        (&format!("SELECT ({read}) AS title"), ""),
    ] {
        assert!(
            edits(read, before).ends_with("FOR UPDATE to `SELECT title FROM page WHERE id = ?`")
        );
    }
}

#[test]
fn a_lock_before_a_single_statement_needs_a_transaction() {
    needs_postgres!();
    let append =
        "UPDATE page SET title = (SELECT title FROM page WHERE id = 'a') || '+' WHERE id = 'a';";
    let all = kinds(&repair(&race(append, append, "")).json());
    let locked = Vec::from_iter(all.iter().filter(|it| it.contains("add-lock")));
    assert_eq!(locked, ["add-transaction add-transaction add-lock add-lock"]);
}

#[test]
fn every_report_has_the_repairs() {
    needs_postgres!();
    let workdir = Workdir::new();
    workdir
        .on_server("repair sql/stale-writer --html r.html --markdown r.md --junit r.xml")
        .exits(0);
    let csv = workdir.on_server("repair sql/stale-writer --format csv").stdout;
    for text in ["r.html", "r.md", "r.xml"].map(|file| workdir.read(file)).iter().chain([&csv]) {
        assert!(text.contains("add FOR UPDATE to"), "{text}");
    }
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn an_application_is_repaired_as_a_script_is() {
    let scenario = rename_against_move("{ run = 'python rename.py psycopg' }");
    let json = repair(&scenario).exits(0).json();
    assert!(kinds(&json).iter().any(|kinds| kinds.ends_with("add-lock add-lock")), "{json}");
}

#[test]
fn a_row_that_the_code_does_not_read_is_locked() {
    needs_postgres!();
    let scenario = |lock: &str| {
        format!(
            r#"{PAGES}operations.'add NODE under PARENT' = """BEGIN; {lock}
            INSERT INTO page SELECT :'node', :'parent', count(*) FROM page WHERE parent = :'parent'; COMMIT;"""
            actors = {{ alice = 'add x under a', bob = 'add y under a' }}"#
        )
    };
    let json = repair(&scenario("")).exits(0).json();
    assert_eq!(kinds(&json)[0], "lock-row");
    let lock = json["repairs"][0]["changes"][0]["statement"].as_str().unwrap();
    assert_eq!(lock, "SELECT FROM public.page WHERE id = :'parent' FOR NO KEY UPDATE");
    check(&scenario(&format!("{lock};"))).violates(&[]);
}

#[test]
fn a_column_is_left_out_only_if_it_is_written_back_and_no_trigger_needs_it() {
    needs_postgres!();
    let scenario = |trigger: &str, read: &str| {
        format!(
            r#"protocol = "sql"
            schema = """CREATE TABLE page (title text, body text, copy text); INSERT INTO page VALUES ('t', 'b', 't');
            CREATE TABLE draft AS SELECT 'b' AS text;
            CREATE FUNCTION copy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.copy := NEW.title; RETURN NEW; END $$;
            CREATE TRIGGER copy BEFORE UPDATE OF {trigger} ON page FOR EACH ROW EXECUTE FUNCTION copy();"""
            operations.retitle = '''SELECT {read} \gset
            UPDATE page SET title = 'T', body = :'body';'''
            operations.edit = "BEGIN; UPDATE page SET body = 'B'; UPDATE draft SET text = 'B'; COMMIT;"
            actors = {{ alice = "retitle", bob = "edit" }}
            finally.kept = "SELECT FROM page WHERE body <> 'B' OR copy <> title""#
        )
    };
    let leaves_out = |trigger, read| {
        kinds(&repair(&scenario(trigger, read)).exits(0).json()).contains(&"write-only".into())
    };
    assert!(leaves_out("title", "body FROM page"));
    assert!(!leaves_out("body", "body FROM page"));
    assert!(!leaves_out("title", "text AS body FROM draft"));
}

#[test]
fn a_column_that_is_changed_only_in_a_race_is_not_left_out() {
    needs_postgres!();
    let scenario = r#"protocol = "sql"
        schema = "CREATE TABLE job (id int PRIMARY KEY, state text, note text); INSERT INTO job VALUES (1, 'new', '')"
        operations.work = "UPDATE job SET state = 'running'; UPDATE job SET state = 'done' WHERE state = 'running';"
        operations.cancel = '''SELECT replace(state, 'running', 'cancelled') AS next FROM job \gset
        UPDATE job SET state = :'next', note = 'asked';'''
        actors = { alice = "work", bob = "cancel" }
        finally.begun = "SELECT FROM job WHERE state = 'new'""#;
    assert!(!kinds(&repair(scenario).exits(0).json()).contains(&"write-only".into()));
}

#[test]
fn a_query_for_the_children_does_not_count_as_a_read_of_their_parent() {
    needs_postgres!();
    let scenario = r#"protocol = "sql"
        schema = "CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node, place int); INSERT INTO node VALUES (2)"
        tree = "SELECT * FROM node"
        operations."add ID" = '''SELECT count(*) FROM node WHERE parent = 2 \gset
        INSERT INTO node VALUES (:id, 2, :count);'''
        actors = { alice = "add 7", bob = "add 8" }"#;
    assert!(kinds(&repair(scenario).exits(0).json()).contains(&"add-transaction lock-row".into()));
}
