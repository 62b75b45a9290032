//! An application's own time, timers and random values.

use super::check;
use crate::Workdir;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/database/drivers");
/// A command after this keeps the real clock, as a Go program does.
const UNSIMULATED: &str = "env -u LD_PRELOAD";

/// Two actors that each add a note by this code. No two notes may have the same value.
fn notes(one: &str, other: &str) -> String {
    format!(
        "protocol = 'sql'
        schema = 'CREATE TABLE note (name text, value text);'
        operations = {{ 'one NAME' = {{ {one} }}, 'other NAME' = {{ {other} }} }}
        actors = {{ alice = 'one a => ok', bob = 'other b => ok' }}
        finally.distinct = 'SELECT value FROM note GROUP BY value HAVING count(*) > 1'
        "
    )
}

fn python(habit: &str) -> String {
    format!("run = 'python {FOLDER}/clocks.py {habit} NAME'")
}

fn node(habit: &str) -> String {
    format!("run = 'node {FOLDER}/clocks.cjs {habit} NAME'")
}

fn unsimulated(code: &str) -> String {
    code.replacen('\'', &format!("'{UNSIMULATED} "), 1)
}

#[test]
#[ignore = "it needs PostgreSQL, psycopg and node-postgres"]
fn each_actor_has_random_values_of_its_own() {
    let resident = format!("resident = 'python {FOLDER}/clocks.py serve'");
    for code in [
        python("tag nanoid"),
        python("tag ulid"),
        python("tag_if_other_has"),
        node("tag"),
        resident,
    ] {
        println!("{code}");
        check(&notes(&code, &code)).violates(&[]);
    }
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn each_choice_of_a_generator_is_tried_but_no_code_is_made_twice() {
    let shards = String::from_iter((0..4).map(|shard| {
        format!("finally.shard-{shard} = \"SELECT FROM note WHERE value = '{shard}'\"\n")
    }));
    let scenario = format!(
        "protocol = 'sql'
        schema = 'CREATE TABLE note (name text, value text);'
        operations.'add NAME' = {{ {} }}
        actors.alice = 'add a'
        {shards}",
        python("tag shard")
    );
    let workdir = Workdir::with("race.toml", scenario);
    let output = workdir.on_server("check race.toml").exits(1);
    (0..4).fold(output, |output, shard| output.says(&format!("✗ shard-{shard}:")));
    for trace in std::fs::read_dir(workdir.path("traces")).unwrap() {
        workdir.on_server(&format!("replay {}", trace.unwrap().path().display())).exits(0);
    }
    let code = python("tag code");
    check(&notes(&code, &code)).violates(&[]);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_choice_on_one_path_of_many_is_tried() {
    let add = "\"INSERT INTO note VALUES ('x', 'x'); INSERT INTO note VALUES ('y', 'y');\"";
    let shards = String::from_iter((0..4).map(|shard| {
        format!("finally.shard-{shard} = \"SELECT FROM note WHERE value = '{shard}'\"\n")
    }));
    check(&(notes(&python("shard_if_crowded"), "").replace("{  }", add) + &shards))
        .violates(&["shard-0", "shard-1", "shard-2", "shard-3"]);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_process_is_forked_unless_its_copies_could_tell() {
    let starts = |leftover: &str| {
        let code = python(&format!("count_starts \"{leftover}\""));
        let workdir = Workdir::with("race.toml", notes(&code, &code));
        workdir.on_server("check race.toml --format json").violates(&[]);
        workdir.read("starts").len()
    };
    let forked = starts("nothing");
    for leftover in ["folder", "file", "psql", "env -u LD_PRELOAD psql"] {
        assert!(starts(leftover) > forked, "{leftover}");
    }
}

#[test]
#[ignore = "it needs PostgreSQL, psycopg and node-postgres"]
fn a_check_has_the_same_random_values_every_time() {
    let scenario =
        notes(&python("tag random"), &node("tag")) + "finally.empty = 'SELECT value FROM note'";
    let values = || {
        let output = Workdir::with("race.toml", &scenario)
            .on_server("check race.toml")
            .exits(1)
            .says("slug-");
        Vec::from_iter(
            output.stdout.lines().filter(|line| line.contains("slug-")).map(String::from),
        )
    };
    assert_eq!(values(), values());
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_value_that_we_cannot_supply_is_fresh_where_it_is_seen_to_differ() {
    let outside = ["tag nanoid", "tag now"].map(|habit| unsimulated(&python(habit)));
    for code in outside.into_iter().chain([python("tag pid")]) {
        println!("{code}");
        check(&notes(&code, &code)).violates(&[]).says("not simulated");
    }
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn another_statement_after_the_same_replies_is_inconclusive() {
    let code = python("choose_table");
    for code in [unsimulated(&code), code] {
        let workdir = Workdir::with("race.toml", notes(&code, &python("tag uuid")));
        let json = workdir.on_server("check race.toml --format json").exits(3).json();
        let why = json["results"][0]["cut_short"].as_str().unwrap();
        assert!(why.contains("is not deterministic"), "{why}");
        assert_eq!(why.matches("sends `SELECT FROM").count(), 2, "{why}");
    }
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_sleep_moves_both_clocks_by_its_length() {
    let scenario = notes(&python("wait"), &python("tag uuid"))
        + "finally.exact = \"SELECT value FROM note WHERE name = 'a' AND value <> 'a 0.10 0.10'\"";
    check(&scenario).violates(&[]);
}

#[test]
#[ignore = "it needs PostgreSQL, asyncpg and node-postgres"]
fn no_timeout_runs_out_while_a_process_is_held() {
    for code in [python("hurry"), node("tag"), unsimulated(&python("hurry"))] {
        println!("{code}");
        check(&notes(&code, &python("dawdle"))).violates(&[]);
    }
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_lock_can_be_polled_under_a_random_alias() {
    for code in [python("try_lock 1000000"), unsimulated(&python("try_lock 2"))] {
        println!("{code}");
        check(&notes(&code, &code)).violates(&[]);
    }
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_loop_that_polls_can_give_up() {
    for tries in [4, 9] {
        let code = python(&format!("go_on_unlocked {tries}"));
        check(&notes(&code, &code)).violates(&["distinct"]);
    }
}

#[test]
#[ignore = "it needs PostgreSQL and node-postgres"]
fn requests_on_two_connections_at_once_come_in_either_order() {
    let first = "always.first = \"SELECT FROM note WHERE value = 'second' AND NOT EXISTS (SELECT FROM note WHERE value = 'first')\"";
    check(&(notes(&node("together"), &python("tag uuid")) + first)).violates(&["first"]);
    check(&(notes(&node("in_turn"), &python("tag uuid")) + first)).violates(&[]);
}

#[test]
#[ignore = "it needs PostgreSQL and node-postgres"]
fn requests_of_one_process_overlap_and_wait_for_each_other() {
    let alone = |habit| notes(&node(habit), "").replace("{  }", "'SELECT 1;'");
    let workdir = Workdir::with("race.toml", alone("count_together"));
    workdir.on_server("check race.toml").exits(1).says("✗ distinct");
    workdir.on_server("replay traces/race.toml").exits(0).says("(ahead of");
    check(&alone("count_under_lock")).violates(&[]);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_loop_that_sleeps_between_pieces_of_work_is_no_poll() {
    let late = "\"INSERT INTO note SELECT 'b', '4' FROM note HAVING count(*) = 4;\"";
    check(&notes(&python("throttle"), "").replace("{  }", late)).violates(&["distinct"]);
}

/// Each property is violated if the value of one actor can come before the other's.
const ORDERS: &str = r#"
    finally.a-first = "SELECT a.name FROM note a, note b WHERE a.value < b.value COLLATE \"C\" AND a.name < b.name"
    finally.b-first = "SELECT a.name FROM note a, note b WHERE a.value < b.value COLLATE \"C\" AND a.name > b.name"
"#;

#[test]
#[ignore = "it needs PostgreSQL, psycopg and node-postgres"]
fn two_times_or_random_values_come_in_either_order() {
    let code = python("tag uuid");
    check(&(notes(&code, &code) + ORDERS)).violates(&["a-first", "b-first"]);
    // Two times in milliseconds can also tie.
    let code = node("stamp");
    check(&(notes(&code, &code) + ORDERS)).violates(&["a-first", "b-first", "distinct"]);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_lease_that_a_client_judges_lapses_only_in_a_stall() {
    let code = python("take_lease");
    let scenario = notes(&code, &code) + "finally.one-holder = 'SELECT name FROM note OFFSET 1'\n";
    check(&scenario).violates(&[]);
    check(&(scenario + "faults.stall = 1")).violates(&["one-holder"]);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_real_clock_agrees_with_the_server() {
    let code = unsimulated(&python("tag now"));
    let skewed = "finally.in-step = \"SELECT value FROM note WHERE abs(extract(epoch FROM value::timestamptz - now())) > 60\"";
    check(&(notes(&code, &code) + skewed)).violates(&[]);
}
