//! Races with known verdicts, and what is shown of them.

use super::{PAGES, check, race, server};
use crate::Workdir;

const MOVE: &str = "UPDATE page SET parent = 'b' WHERE id = 'a';";
const SAVE: &str = "SELECT parent FROM page WHERE id = 'a' \\gset\nUPDATE page SET parent = :'parent', title = 'x' WHERE id = 'a';";

#[test]
fn the_bundled_scenarios_are_as_expected_and_their_traces_replay() {
    needs_postgres!();
    let workdir = Workdir::new();
    workdir.on_server("check sql --deny-warnings --traces traces --html report.html").exits(0);
    assert!(workdir.read("report.html").contains("a cycle"));
    for trace in std::fs::read_dir(workdir.path("traces")).unwrap() {
        workdir
            .on_server(&format!("replay {}", trace.unwrap().path().display()))
            .exits(0)
            .says("as recorded");
    }
    workdir.write("typed", "end\nshow notes\n");
    let stepped =
        workdir.shell(&format!("reparent replay sql/stale-writer --step --on {} <typed", server()));
    crate::Output::of(stepped).exits(0).says("parent = home, colour = red");
}

#[test]
fn a_function_is_split_between_two_reads() {
    needs_postgres!();
    let function = "CREATE FUNCTION differs() RETURNS boolean LANGUAGE plpgsql AS $$ DECLARE one text; BEGIN
        SELECT parent INTO one FROM page WHERE id = 'a';
        IF one = 'never' THEN RETURN false; ELSIF one <> (SELECT parent FROM page WHERE id = 'a') THEN RETURN true; END IF;
        RETURN false; END $$;\nINSERT INTO page";
    let scenario = race(MOVE, "SELECT 1 / (NOT differs())::int;", "").replacen(
        "INSERT INTO page",
        function,
        1,
    );
    check(&scenario).violates(&["no-race-error"]).says("stops before line 3 of differs");
    check(&scenario.replace("boolean LANGUAGE", "boolean STABLE LANGUAGE")).violates(&[]);
}

#[test]
fn a_write_is_split_after_its_snapshot() {
    needs_postgres!();
    // The subquery keeps the old snapshot, while the row is taken as the other has left it.
    let copy =
        "UPDATE page SET title = title || (SELECT parent FROM page WHERE id = 'a') WHERE id = 'a';";
    check(&race(MOVE, copy, "")).violates(&[]);
    let marked = "UPDATE page SET parent = 'b', title = 'moved' WHERE id = 'a';";
    check(&race(marked, copy, "")).violates(&["as-if-serial"]).says("title = movedr");
}

#[test]
fn either_member_of_a_deadlock_is_its_victim_and_a_retry_gets_through() {
    needs_postgres!();
    let both = |first, second| {
        format!(
            "BEGIN; UPDATE page SET title = 'x' WHERE id = '{first}'; UPDATE page SET title = 'x' WHERE id = '{second}'; COMMIT;"
        )
    };
    let scenario = race(&both('a', 'b'), &both('b', 'a'), "");
    for actor in ["'one'", "'other'"] {
        let asserted = scenario.replace(actor, &format!("{} => ok'", actor.trim_end_matches('\'')));
        check(&asserted).violates(&["no-race-error", "results"]).says("40P01");
    }
    check(&format!("{scenario}[settings]\nretries = 2")).violates(&[]);
}

#[test]
fn faults_strike_between_statements_and_after_a_commit() {
    needs_postgres!();
    let two = "UPDATE page SET parent = 'b' WHERE id = 'a'; UPDATE page SET title = 'moved' WHERE id = 'a';";
    let other = "UPDATE page SET title = 'x' WHERE id = 'b';";
    check(&race(two, other, "")).violates(&[]);
    check(&race(two, other, "[faults]\ncrash = 1")).violates(&["as-if-serial"]).says("crash");
    check(&race(two, other, "[faults]\nlost-reply = 1"))
        .violates(&["as-if-serial"])
        .says("lost-reply");
    check(&race(&format!("BEGIN; {two} COMMIT;"), other, "[faults]\ncrash = 1\nlost-reply = 1"))
        .violates(&[]);
}

#[test]
fn a_table_lock_that_is_granted_at_a_commit_hides_no_state() {
    needs_postgres!();
    let locked = "BEGIN; LOCK TABLE page; UPDATE page SET parent = 'r' WHERE id = 'a'; COMMIT;";
    check(&race(MOVE, locked, "[always]\nunmoved = \"SELECT FROM page WHERE parent = 'b'\""))
        .violates(&["unmoved"]);
    check(&race(locked, &format!("BEGIN; LOCK TABLE page; {SAVE} COMMIT;"), "")).violates(&[]);
}

#[test]
fn values_that_the_server_makes_keep_their_order() {
    needs_postgres!();
    let scenario = |late: &str| {
        format!(
            r#"protocol = "sql"
            schema = """CREATE TABLE event (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), at timestamptz DEFAULT now(), place int)
                PARTITION BY HASH (id); CREATE TABLE only_part PARTITION OF event FOR VALUES WITH (MODULUS 1, REMAINDER 0);"""
            tree = "SELECT id, id, at FROM event"
            operations.add = '''BEGIN; SELECT pg_advisory_xact_lock(1);
                INSERT INTO event (at) VALUES ({late}) RETURNING id \gset
                UPDATE event SET place = (SELECT count(*) FROM event) WHERE id = :'id'; COMMIT;'''
            actors.writer = "add"
            copies.writer = 2
            finally.in-order = "SELECT FROM event a, event b WHERE a.at < b.at AND a.place > b.place"
            expect.acyclic = "ignored""#
        )
    };
    check(&scenario("now()")).violates(&["in-order"]);
    check(&scenario("clock_timestamp()")).violates(&[]);
}

#[test]
fn a_hollow_pass_gets_warnings() {
    needs_postgres!();
    let workdir = Workdir::with(
        "race.toml",
        race(
            "UPDATE page SET parent = 'b' WHERE id = 'z';",
            "SELECT 1 / 0;",
            "[faults]\ncrash = 1",
        ),
    );
    let output = workdir.on_server("check race.toml --deny-warnings").exits(1);
    output
        .says("changes no row in any run")
        .says("is refused in every run, as 22012")
        .says("has nothing to strike");
}

#[test]
fn a_simulation_finds_the_race_and_its_trace_replays() {
    needs_postgres!();
    let workdir = Workdir::with("race.toml", race(MOVE, SAVE, ""));
    assert_eq!(
        workdir
            .on_server("simulate race.toml --seeds 40 --format json")
            .exits(1)
            .property("acyclic")["verdict"],
        "unrefuted"
    );
    workdir.on_server("replay traces/race.toml").exits(0).says("as-if-serial");
}

#[test]
fn an_argument_stays_text() {
    needs_postgres!();
    let scenario = format!(
        "{PAGES}operations.'name TITLE' = \"UPDATE page SET title = :'title' WHERE id = 'a';\"
        actors.alice = \"name x';DROP/**/TABLE/**/page;--\\\\$(true)\"
        finally.named = \"SELECT title FROM page WHERE title <> ''\""
    );
    check(&scenario).violates(&["named"]).says(r"x';DROP/**/TABLE/**/page;--\\$(true)");
}

#[test]
fn an_exported_trace_has_its_effect_in_plain_sessions() {
    needs_postgres!();
    let marked = "UPDATE page SET parent = 'b', title = 'moved' WHERE id = 'a';";
    let function = "DO $$ DECLARE seen text; BEGIN SELECT parent INTO seen FROM page WHERE id = 'a'; UPDATE page SET parent = seen, title = 'x' WHERE id = 'a'; END $$;";
    let query = "SELECT parent || title FROM page WHERE id = 'a'";
    assert_eq!(after_pasting(&race(marked, function, ""), query), "rx");
}

#[test]
fn an_exported_trace_has_the_stored_order_and_the_plans_of_its_variant() {
    needs_postgres!();
    for (rows, wanted) in [("'a', 'b', 'r'", "rba"), ("'b', 'r', 'a'", "abr")] {
        let scenario = format!(
            "protocol = 'sql'
            schema = \"CREATE TABLE t (id text UNIQUE, n serial); INSERT INTO t SELECT unnest(ARRAY[{rows}]);\"
            operations.number = \"BEGIN; UPDATE t SET n = DEFAULT WHERE id > ''; COMMIT;\"
            actors.alice = 'number'
            finally.order = \"SELECT FROM t HAVING string_agg(id, '' ORDER BY n) = '{wanted}'\""
        );
        assert_eq!(after_pasting(&scenario, "SELECT string_agg(id, '' ORDER BY n) FROM t"), wanted);
    }
}

/// Pastes each part of a scenario's exported trace into its own connection, as a person would, and then asks `query`.
fn after_pasting(scenario: &str, query: &str) -> String {
    let workdir = Workdir::with("race.toml", scenario);
    workdir.on_server("replay race.toml --sql race.sql").exits(1);
    let mut admin = super::admin();
    admin.batch_execute("CREATE DATABASE exported").unwrap();
    let mut windows = std::collections::BTreeMap::new();
    let mut config: postgres::Config = server().parse().unwrap();
    for part in workdir.read("race.sql").split("\n-- [").skip(1) {
        let (window, sql) = (
            part.split_once(']').unwrap().0.to_owned(),
            part.split_once('\n').unwrap().1.to_owned(),
        );
        let open = || {
            let (mut client, (sender, parts)) = (
                config.dbname("exported").connect(postgres::NoTls).unwrap(),
                std::sync::mpsc::channel::<String>(),
            );
            (
                sender,
                std::thread::spawn(move || {
                    parts.iter().for_each(|sql| client.batch_execute(&sql).unwrap())
                }),
            )
        };
        windows.entry(window).or_insert_with(open).0.send(sql).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    windows.into_values().for_each(|(sender, thread)| (drop(sender), thread.join().unwrap()).1);
    let row = config.connect(postgres::NoTls).unwrap().query_one(query, &[]).unwrap();
    admin.batch_execute("DROP DATABASE exported WITH (FORCE)").unwrap();
    row.get(0)
}
