//! What a trace of `sql` shows, and how soon it is found.

use super::race;
use crate::Workdir;

/// A script that reads a title and writes it back, among many statements that do not matter.
fn save() -> String {
    let idle = String::from_iter(
        (0..12).map(|n| format!("SELECT title FROM page WHERE id = 'r' AND {n} >= 0;\n")),
    );
    format!(
        "SELECT id, parent, title, 1 AS one, 2 AS two FROM page WHERE id = 'a' /* app/page.rb:12 */ \\gset\n{idle}\
         UPDATE page SET parent = :'parent', title = 'saved' WHERE id = 'a';\n{idle}"
    )
}

#[test]
fn a_long_trace_shows_the_stale_read_and_the_write_that_undoes_another() {
    needs_postgres!();
    let lost = "[finally]\nmoved = \"SELECT id FROM page WHERE id = 'a' AND parent <> 'b'\"\n\
                still-moved = \"SELECT id FROM page WHERE id = 'a' AND parent = 'r'\"\n\
                [expect]\nas-if-serial = 'ignored'";
    let workdir = Workdir::with(
        "race.toml",
        race(&save(), "UPDATE page SET parent = 'b' WHERE id = 'a';", lost),
    );
    let output = workdir.on_server("check race.toml").exits(1);
    let output = output.says("SELECT parent, … FROM page WHERE id = 'a'").says("at app/page.rb:12");
    let output =
        output.says("page a: parent b → r").says("← undoes step").says("The query is `SELECT id");
    assert_eq!(output.stdout.matches("3 of 27 steps shown").count(), 1, "{}", output.stdout);
    assert!(output.stdout.contains("✗ moved: ") && output.stdout.contains("✗ still-moved: "));
    workdir.on_server("replay traces/race.toml").exits(0).says("AND 11 >= 0");
}

#[test]
fn a_long_trace_keeps_a_stale_read_that_shows_no_key_and_a_write_that_changes_nothing() {
    needs_postgres!();
    let idle = String::from_iter(
        (0..10).map(|n| format!("SELECT title FROM page WHERE id = 'r' AND {n} >= 0;\n")),
    );
    let script = format!(
        "{idle}SELECT length(title) AS n FROM page WHERE id = 'a' \\gset\nUPDATE page SET title = repeat('x', :n + 1) WHERE id = 'a';"
    );
    let output = Workdir::with("race.toml", race(&script, &script, ""))
        .on_server("check race.toml")
        .exits(1);
    let shown = ["SELECT length(title)", "UPDATE page", "SELECT title"]
        .map(|sql| output.stdout.matches(sql).count());
    assert_eq!(shown, [1, 2, 0], "{}", output.stdout);
}

#[test]
fn a_wait_names_its_row_its_key_or_its_table() {
    needs_postgres!();
    for (lock, named) in [
        ("SELECT FROM page WHERE id = chr(96 + N) FOR UPDATE", "needs page "),
        ("SELECT pg_advisory_xact_lock(-N)", "needs the advisory lock -"),
        ("LOCK tN", "needs the table t"),
    ] {
        let [one, other] = [["1", "2"], ["2", "1"]].map(|order| {
            format!("BEGIN; {}; COMMIT;", order.map(|n| lock.replace('N', n)).join("; "))
        });
        let scenario = race(&one, &other, "").replacen(
            "CREATE",
            "CREATE TABLE t1 (); CREATE TABLE t2 (); CREATE",
            1,
        );
        Workdir::with("race.toml", scenario).on_server("check race.toml").exits(1).says(named);
    }
}

/// Four actors that each read a title many times, and then add to it.
fn large(write: &str) -> String {
    let reads = String::from_iter(
        (0..10).map(|n| format!("SELECT title || {n} AS title FROM page WHERE id = 'a' \\gset\n")),
    );
    let script = format!("{reads}{write}");
    race(&script, &script, "[copies]\nalice = 2\nbob = 2")
}

#[test]
fn a_race_with_one_preemption_is_found_in_a_search_that_is_far_too_large() {
    needs_postgres!();
    let workdir = Workdir::with(
        "race.toml",
        large("UPDATE page SET title = :'title' WHERE id = 'a';")
            + "\n[finally]\nall-count = \"SELECT FROM page WHERE id = 'a' AND length(title) = 3\"",
    );
    let json = workdir.on_server("check race.toml --max-states 400 --format json").exits(1).json();
    assert_eq!(json["results"][0]["states"], 400);
    workdir.on_server("replay traces/race.toml").exits(0);
}

#[test]
fn a_search_that_is_cut_short_says_what_it_has_covered_and_is_inconclusive() {
    needs_postgres!();
    let workdir =
        Workdir::with("race.toml", large("UPDATE page SET title = title || 'x' WHERE id = 'a';"));
    workdir.on_server("check race.toml --max-states 20000").exits(3).says("at most 1 preemption");
}

#[test]
fn a_time_limit_includes_the_schema() {
    needs_postgres!();
    let slow = race("SELECT 1", "SELECT 1", "").replacen(
        "CREATE",
        "DO 'BEGIN LOOP END LOOP; END'; CREATE",
        1,
    );
    let workdir = Workdir::with("race.toml", slow);
    for command in [
        "check race.toml --timeout",
        "mutate race.toml --timeout",
        "hunt race.toml --duration",
        "repair race.toml --duration",
    ] {
        workdir.on_server(&format!("{command} 300ms")).exits(3).says("out of time");
    }
}

#[test]
fn a_race_inside_a_function_shows_its_statements_and_what_they_read() {
    needs_postgres!();
    let function = "CREATE FUNCTION append(mark text) RETURNS void LANGUAGE plpgsql AS $$ DECLARE seen text; BEGIN
        SELECT title INTO seen FROM page WHERE id = 'a';
        UPDATE page SET title = seen || mark WHERE id = 'a'; END $$;\nINSERT INTO page";
    let scenario = race("SELECT append('1')", "SELECT append('2')", "").replacen(
        "INSERT INTO page",
        function,
        1,
    );
    let output = Workdir::with("race.toml", scenario).on_server("check race.toml").exits(1);
    output
        .says("in append: SELECT title INTO seen FROM page WHERE id = 'a' → seen = ''")
        .says("(goes on) SELECT append(");
}
