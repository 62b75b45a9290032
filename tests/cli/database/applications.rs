//! Unmodified applications, which `tests/applications.sh` installs.

use super::{PAGES, check};
use crate::Workdir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The example in this folder, to be run from anywhere, with two other actors.
fn example(folder: &str, one: &str, other: &str) -> String {
    let text =
        std::fs::read_to_string(format!("{ROOT}/examples/{folder}/opposite-moves.toml")).unwrap();
    let text = text.replace("move a under b", one).replace("move b under a", other);
    format!("folder = '{ROOT}/examples/{folder}'\n{text}")
}

/// The Django example on a resident process, for this model, with `flags` for its command.
pub(super) fn treebeard(model: &str, flags: &str, one: &str, other: &str) -> String {
    let mut scenario: toml::Table = example("django", one, other).parse().unwrap();
    let serve = toml::Table::from_iter([(
        "resident".into(),
        format!("python manage.py tree {model} serve {flags}").into(),
    )]);
    let operations = scenario["operations"].as_table_mut().unwrap();
    operations.insert("verify".into(), "".into());
    operations.iter_mut().for_each(|(_, code)| *code = serve.clone().into());
    let verifier = toml::Value::from(vec!["after alice", "after bob", "verify => ok"]);
    if model == "section" {
        scenario["tree"] = "SELECT name, (SELECT name FROM catalog_section above WHERE above.tree_id = node.tree_id
            AND above.lft < node.lft AND above.rgt > node.rgt ORDER BY lft DESC, name LIMIT 1), title, rgt - lft, depth
            FROM catalog_section node".into();
    } else {
        scenario["actors"].as_table_mut().unwrap().insert("verifier".into(), verifier);
    }
    scenario.to_string()
}

const RACES: [(&str, &str, bool); 5] = [
    ("add x under a", "add y under a", false),
    ("add x under a", "move a under b", true),
    ("move a under b", "move b under a", true),
    ("move a under c", "move b under c", false),
    ("rename a to final", "move a under b", true),
];

fn reproduces_each_race(model: &str, races: &[(&str, &str, bool)]) {
    for &(one, other, corrupts) in races {
        let violated = check(&treebeard(model, "", one, other)).violated();
        assert_eq!(violated.contains("as-if-serial"), corrupts, "{one} and {other}: {violated:?}");
        // `results` is violated when treebeard's own `find_problems()` finds some.
        assert_eq!(
            violated.contains("results"),
            corrupts && model == "category",
            "{one} and {other}"
        );
        assert_eq!(
            violated.contains("no-race-error") || corrupts,
            other != "add y under a",
            "{one} and {other}"
        );
        if corrupts {
            check(&treebeard(model, "--lock", one, other)).violates(&[]);
        }
    }
}

#[test]
#[ignore = "it needs PostgreSQL and Django"]
fn treebeard_by_paths_is_corrupted_unless_it_is_locked() {
    reproduces_each_race("category", &RACES);
}

#[test]
#[ignore = "it needs PostgreSQL and Django"]
fn treebeard_by_nested_sets_is_corrupted_unless_it_is_locked() {
    reproduces_each_race("section", &RACES[3..]);
}

#[test]
#[ignore = "it needs PostgreSQL and Django"]
fn a_saved_trace_is_a_regression_test() {
    let workdir = Workdir::with(
        "race.toml",
        treebeard("category", "", "rename a to final", "move a under b"),
    );
    let trace = workdir.on_server("check race.toml --format json").exits(1).property("results")["trace_file"].take();
    let trace = trace.as_str().unwrap();
    let output = workdir
        .on_server(&format!("replay {trace}"))
        .exits(0)
        .says("find_problems() gives")
        .says("<time>");
    assert!(!output.stdout.contains("set_config"), "{}", output.stdout);
    workdir.write(trace, workdir.read(trace).replace("serve", "serve --lock"));
    workdir
        .on_server(&format!("replay {trace}"))
        .exits(1)
        .says("The code no longer sends")
        .says("pg_advisory_xact_lock");
}

#[test]
#[ignore = "it needs PostgreSQL and TypeORM"]
fn typeorm_has_its_races() {
    for (one, other, corrupts) in RACES {
        let violated = check(&example("node", one, other)).violated();
        assert_eq!(
            violated.contains("as-if-serial") || violated.contains("closure-agrees"),
            corrupts,
            "{one} and {other}: {violated:?}"
        );
    }
}

/// A rename by this `code`, which saves the parent that it has read, against a move.
pub(super) fn rename_against_move(code: &str) -> String {
    format!(
        r#"protocol = "sql"
        folder = '{ROOT}/tests/cli/database/drivers'
        schema = """CREATE TABLE page (id text PRIMARY KEY, parent text, title text, changed timestamptz);
            CREATE TABLE audit (id uuid DEFAULT gen_random_uuid());
            INSERT INTO page (id, parent) VALUES ('r', NULL), ('a', 'r'), ('b', 'r');"""
        tree = "SELECT id, parent, title, changed FROM page"
        operations.rename = {code}
        operations.move = "UPDATE page SET parent = 'b' WHERE id = 'a';"
        actors = {{ editor = "rename => ok", admin = "move => ok" }}"#
    )
}

#[test]
#[ignore = "it needs PostgreSQL and SQLAlchemy"]
fn a_resident_process_that_remembers_its_catalog_shows_races_and_proves_nothing() {
    let rename = |flag| {
        rename_against_move(&format!("{{ resident = 'python rename_by_sqlalchemy.py {flag}' }}"))
    };
    let run = |flag| Workdir::with("race.toml", rename(flag)).on_server("check race.toml");
    run("").exits(1).says("✗ as-if-serial:");
    run("--lock").exits(3).says("remembers");
}

#[test]
#[ignore = "it needs PostgreSQL and node-postgres"]
fn random_bytes_that_a_resident_process_keeps_are_no_memory() {
    let program = r#"const { Client } = require('pg');
console.log('{"protocol": 1}');
require('readline').createInterface({ input: process.stdin }).on('line', async () => {
  const db = new Client().on('error', () => {});
  const insert = () => db.query("INSERT INTO page VALUES ($1, 'r')", [require('crypto').randomUUID()]);
  const result = await db.connect().then(insert).then(() => 'ok', () => 'failed');
  await db.end();
  console.log(JSON.stringify({ result }));
});"#;
    let workdir = Workdir::with("serve.cjs", program);
    workdir.write("race.toml", format!("{PAGES}operations.add.resident = 'node serve.cjs'\nactors = {{ alice = 'add', bob = 'add' }}"));
    workdir.on_server("check race.toml --format json").violates(&[]);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_counter_in_a_resident_process_is_no_fresh_value() {
    let program = r#"import sys, psycopg
print('{"protocol": 1}', flush=True)
for count, _ in enumerate(sys.stdin, 100001):
    with psycopg.connect(autocommit=True) as db:
        db.execute("INSERT INTO page VALUES (%s, 'r')", [str(count)])
    print('{"result": "ok"}', flush=True)"#;
    let workdir = Workdir::with("serve.py", program);
    workdir.write(
        "race.toml",
        format!("{PAGES}operations.add.resident = 'python serve.py'\nactors.alice = 'add'"),
    );
    workdir.on_server("check race.toml").exits(3).says("remembers");
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn what_one_operation_leaves_in_a_resident_process_hides_no_race_of_another() {
    let program = r#"import json, sys, psycopg
print('{"protocol": 1}', flush=True)
is_warm = False
for line in sys.stdin:
    with psycopg.connect(autocommit=True) as db:
        db.execute("SELECT FROM page")
        if json.loads(line)["operation"] == "warm":
            is_warm = True
        elif not is_warm:
            title = db.execute("SELECT title FROM page WHERE id = 'a'").fetchone()[0]
            db.execute("UPDATE page SET title = %s WHERE id = 'a'", [title + "+"])
    print('{"result": "ok"}', flush=True)"#;
    let scenario = format!(
        "{PAGES}operations.warm.resident = 'python serve.py'\noperations.count.resident = 'python serve.py'
        actors = {{ alice = 'warm', bob = ['after alice', 'count'], carol = ['after alice', 'count'] }}"
    );
    let workdir = Workdir::with("serve.py", program);
    workdir.write("race.toml", scenario);
    workdir.on_server("check race.toml").exits(1).says("✗ as-if-serial:").says("remembers");
}

#[test]
#[ignore = "it needs PostgreSQL, Python's drivers and Node's"]
fn five_drivers_get_the_same_verdicts() {
    let script = r#"'''BEGIN; SELECT parent FROM page WHERE id = 'a' --lock \gset
        UPDATE page SET parent = :'parent', title = 'final', changed = now() WHERE id = 'a'; COMMIT;'''"#;
    let commands = [
        "python rename.py psycopg",
        "python rename.py asyncpg",
        "node rename.cjs pg",
        "node rename.cjs postgres",
    ];
    for code in commands
        .map(|command| format!("{{ run = '{command} --lock' }}"))
        .into_iter()
        .chain([script.into()])
    {
        let scenario = |lock: &str| rename_against_move(&code.replace("--lock", lock));
        println!("{code}");
        check(&scenario("")).violates(&["as-if-serial"]);
        check(&scenario(if code == script { "FOR UPDATE" } else { "--lock" })).violates(&[]);
    }
}

#[test]
#[ignore = "it needs PostgreSQL and Django"]
fn the_page_on_applications_does_what_it_shows() {
    let workdir = Workdir::new();
    let project = shell_words::quote(&format!("{ROOT}/examples/django/.")).into_owned();
    crate::Output::of(workdir.shell(&format!("cp -R {project} ."))).exits(0);
    let page = crate::manual::read("docs/applications.md");
    assert_eq!(crate::manual::follow_in(&workdir, &page, "reparent ", "reparent "), 2);
}

#[test]
#[ignore = "it needs PostgreSQL and Django"]
fn an_application_conforms_to_its_check() {
    let scenario = treebeard("category", "", "rename a to final", "move a under b");
    let json = Workdir::with("race.toml", scenario)
        .run("conform race.toml --duration 5s --format json")
        .exits(0)
        .json();
    // Which of the endings come up is left to the operating system.
    let result = &json["scenarios"][0];
    assert!(result["runs"].as_u64() > Some(0) && result["checked_endings"] == 4, "{json}");
}

/// Two opposite moves by a command that takes `--lock`. Its rows have times and random ids.
fn races_unless_it_is_locked(command: &str) {
    let scenario = |flags: &str| {
        format!(
            r#"protocol = "sql"
            folder = '{ROOT}/tests/cli/database/drivers'
            schema = """CREATE TABLE pages (id text PRIMARY KEY, parent text, updated_at timestamptz);
                CREATE TABLE audits (id uuid PRIMARY KEY, token text UNIQUE, created_at timestamptz);
                INSERT INTO pages VALUES ('r', NULL), ('a', 'r'), ('b', 'r');"""
            tree = "SELECT id, parent FROM pages"
            operations."move NODE PARENT" = {{ run = "{command} NODE PARENT {flags}" }}
            actors = {{ alice = "move a b", bob = "move b a" }}"#
        )
    };
    check(&scenario("")).violates(&["acyclic", "as-if-serial"]);
    check(&scenario("--lock")).violates(&[]);
}

#[test]
#[ignore = "it needs PostgreSQL and ActiveRecord"]
fn a_move_through_active_record_races_unless_it_is_locked() {
    races_unless_it_is_locked("ruby move.rb");
}

#[test]
#[ignore = "it needs PostgreSQL and HikariCP"]
fn a_move_through_hikari_races_unless_it_is_locked() {
    races_unless_it_is_locked(
        "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData Move",
    );
}

#[test]
#[ignore = "it needs PostgreSQL and pgx"]
fn a_move_through_pgx_races_unless_it_is_locked() {
    races_unless_it_is_locked("move-by-pgx");
}

#[test]
#[ignore = "it needs PostgreSQL and Wagtail"]
fn a_race_of_wagtail_is_told_on_one_screen() {
    let read = |name| {
        std::fs::read_to_string(format!(
            "{}/benches/applications/{name}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap()
    };
    let python = format!("{}/python ", std::env::var("LARGE_APPLICATIONS").unwrap());
    let workdir = Workdir::with("pages.py", read("pages.py"));
    workdir.write(
        "race.toml",
        read("wagtail.toml").replace("python ", &python).replace("publish a with", "save a with"),
    );
    let output =
        workdir.run("check race.toml --fail-fast").exits(1).says("wagtail/actions/move_page.py:");
    let trace = output.stdout.lines().skip_while(|line| !line.starts_with("✗ no-orphan:"));
    assert!(
        (5..=40).contains(&trace.take_while(|line| !line.contains("steps shown")).count()),
        "{}",
        output.stdout
    );
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_finalizer_runs_in_a_forked_copy_too() {
    let program = "import psycopg
class Counter:
    def __init__(self):
        self.connection = psycopg.connect()
        self.title = self.connection.execute(\"SELECT title FROM page WHERE id = 'a'\").fetchone()[0]
        self.connection.execute(\"UPDATE page SET title = %s WHERE id = 'a'\", [self.title + '+'])
    def __del__(self):
        self.connection.pgconn.exec_(b'COMMIT')
counter = Counter()";
    let scenario = format!(
        "{PAGES}operations.count.run = 'python count.py'\nactors = {{ alice = 'count', bob = 'count' }}"
    );
    let workdir = Workdir::with("count.py", program);
    workdir.write("race.toml", scenario);
    workdir.on_server("check race.toml --format json").violates(&["as-if-serial"]);
}
