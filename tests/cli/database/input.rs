//! Scenarios that are wrong, and operations that misbehave. None is ever a pass.

use super::{PAGES, check, race};
use crate::Workdir;

const FINE: &str = "UPDATE page SET title = 'x';";

#[test]
fn what_needs_no_server_is_refused_without_one() {
    let refused = |scenario: String, words| {
        Workdir::with("race.toml", scenario)
            .run("check race.toml --on postgres://nobody@127.0.0.1:1/")
            .exits(2)
            .says(words)
    };
    refused(
        race(FINE, FINE, "").replace("bob = 'other'", "bob = 'othr'"),
        "race.toml:14: unknown operation `othr`; the nearest is `other`",
    );
    refused(race(FINE, FINE, "tree = 'SELECT 1, 2'"), "race.toml:15: `tree` is not an actor");
    refused(race(FINE, FINE, "[copies]\nbob = 'any'"), "must be a number");
    refused(
        race(FINE, FINE, "[always]\nacyclic = 'SELECT 1'"),
        "another property is named `acyclic`",
    );
    refused(race(FINE, FINE, "").replace("\"sql\"", "\"tree\""), "`schema` is only for");
    refused(
        format!("{PAGES}operations.x = {{ file = 'x.sql' }}\nactors.a = 'x'"),
        "race.toml:7: cannot read",
    );
    refused(
        format!("{PAGES}operations.x = {{ flie = 'x.sql' }}\nactors.a = 'x'"),
        "the nearest is `file`",
    );
}

#[test]
fn an_error_in_the_sql_has_its_file_its_line_and_its_message() {
    needs_postgres!();
    check(&race(FINE, FINE, "").replace("INSERT INTO page", "INSERT INTO pgae"))
        .exits(2)
        .says("race.toml:4: the schema: relation \"pgae\" does not exist");
    check(&race(FINE, "SELECT 1;\nSELECT id,\n nope\nFROM page;", ""))
        .exits(2)
        .says("race.toml:13: other: column \"nope\" does not exist");
    check(&race(FINE, "SELEC 1;", "")).exits(2).says("syntax error");
    check(&race(FINE, "SELECT :'nope';", "")).exits(2).says("A variable is not set");
    let conditional = |value: &str, variable: &str| {
        let script = format!("SELECT {value} AS fits \\gset\n\\if :{variable}\n{FINE}\n\\endif\n");
        check(&race(FINE, &script, ""))
    };
    conditional("true", "fist").exits(2).says("race.toml:12: other: unrecognized value \":fist\"");
    conditional("'maybe'", "fits").exits(2).says("Boolean expected");
    conditional("NULL", "fits").violates(&[]);
    check(&race(FINE, "SELECT 1 \\gsett", "")).exits(2).says("invalid command");
    check(&race(FINE, &format!("\\if true\n{FINE}"), "")).exits(2).says("endif");
    check(&race(FINE, FINE, "[finally]\nx = '''\nSELECT 1\nFROM nope'''"))
        .exits(2)
        .says("race.toml:18: `x`: relation \"nope\"");
    check(&race(FINE, FINE, "[finally]\nx = 'DELETE FROM page'")).exits(2).says("read-only");
    check(&format!("setup = ['other']\n{}", race(FINE, "SELECT 1 / 0;", "")))
        .exits(2)
        .says("division by zero");
    let workdir = Workdir::with(
        "db/race.toml",
        format!("{PAGES}operations.x = {{ file = 'x.sql' }}\nactors.a = 'x'"),
    );
    workdir.write("db/x.sql", "\u{feff}-- A comment.\r\nSELECT nope FROM page;\r\n");
    workdir.on_server("check db/race.toml").exits(2).says("db/x.sql:2: x: column \"nope\"");
}

#[test]
fn what_cannot_be_scheduled_is_refused_by_name() {
    needs_postgres!();
    check(&race(FINE, "ALTER TABLE page ADD x int;", "")).exits(2).says("runs ALTER TABLE");
    check(&race(FINE, "LISTEN x;", "")).exits(2).says("uses LISTEN");
    check(&race(FINE, "CREATE TEMP TABLE x AS SELECT * FROM page; DROP TABLE x;", ""))
        .violates(&[]);
}

#[test]
fn a_hang_and_a_run_that_cannot_be_repeated_are_inconclusive() {
    needs_postgres!();
    check(&race(
        FINE,
        "SELECT count(*) FROM (SELECT generate_series(1, 1e12)) all_rows;",
        "[settings]\ntimeout = '1s'",
    ))
    .exits(3)
    .says("a statement was still running");
    check(&race(FINE, "UPDATE page SET title = pg_current_wal_insert_lsn();", ""))
        .exits(3)
        .says("could not be repeated");
}

#[test]
fn a_process_that_misbehaves_is_reported() {
    needs_postgres!();
    let run = |command: &str| {
        let workdir = Workdir::with(
            "race.toml",
            format!(
                "{PAGES}operations.x = {{ run = 'sh x.sh' }}\nactors.a = 'x'\nsettings.timeout = '2s'"
            ),
        );
        workdir.write("x.sh", command);
        (workdir.on_server("check race.toml --format json"), workdir)
    };
    run("echo no settings >&2; exit 1")
        .0
        .exits(2)
        .says("`x` has ended without a statement")
        .says("no settings");
    run("psql -c 'SELECT * FROM page'; kill -KILL $$").0.exits(3).says("has died");
    let grows = r#"all=true; until mkdir "$all"; do all="$all AND true"; done; psql -c "DELETE FROM page WHERE $all""#;
    run(grows).0.exits(3).says("is not deterministic");
    run("PGUSER=guest PGPASSWORD=guess psql -c 'SELECT 1'")
        .0
        .exits(2)
        .says("only for the process that reparent has started");
    let (output, workdir) = run("sleep 600 & echo $! >pid; wait");
    output.exits(3).says("had not connected");
    let status = std::fs::read_to_string(format!("/proc/{}/status", workdir.read("pid").trim()));
    assert!(status.is_err() || status.unwrap().contains("zombie"));
}

#[test]
fn a_dump_loads_with_its_owners_its_roles_and_its_data() {
    needs_postgres!();
    let dump = "SET transaction_timeout = 0;\nSELECT pg_catalog.set_config('search_path', '', false);
CREATE EXTENSION IF NOT EXISTS ltree WITH SCHEMA public;\nCOMMENT ON EXTENSION ltree IS 'paths';
CREATE TABLE public.page (id text PRIMARY KEY, path public.ltree);\nALTER TABLE public.page OWNER TO dump_migrator;
COPY public.page (id, path) FROM stdin;\nopen\ta\nsecret\tb\n\\.
ALTER TABLE public.page ENABLE ROW LEVEL SECURITY;\nCREATE POLICY open ON public.page TO dump_app USING (id = 'open');
GRANT ALL ON TABLE public.page TO dump_app;\nDROP DATABASE postgres;\n";
    let workdir = Workdir::with("structure.sql", dump);
    workdir.write(
        "race.toml",
        "protocol = 'sql'\nschema = { file = 'structure.sql' }\noperations.wipe = 'SET ROLE dump_app; DELETE FROM page;'
        actors.a = 'wipe'\nfinally.left = 'SELECT id FROM page'",
    );
    workdir.on_server("check race.toml").exits(1).says("its query finds (id = secret)");
    workdir.on_server("replay traces/race.toml").exits(0);
    let mut admin = super::admin();
    assert!(
        admin.query("SELECT FROM pg_roles WHERE rolname LIKE 'dump%'", &[]).unwrap().is_empty()
    );
}
