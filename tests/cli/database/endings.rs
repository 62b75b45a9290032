//! On generated scripts, the search must find exactly the endings of a plain enumeration, which
//! predicts no step and takes no two runs for one; and every ending that the scripts have when they run freely.

use std::collections::BTreeSet;
use std::sync::Barrier;
use std::time::Duration;

use postgres::{Client, NoTls, SimpleQueryMessage};
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use reparent_checker::{Ending, Options, survey};
use reparent_scenarios::parse_scenario;
use reparent_sql::{Host, Loaded, Plan};

use super::server;

const SCHEMA: &str = "CREATE TABLE t (k int PRIMARY KEY, v int); CREATE SEQUENCE s;
CREATE FUNCTION count_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  UPDATE t SET v = v + (SELECT count(*) FROM t) WHERE k = 2; RETURN NULL; END $$;
CREATE TRIGGER count_up AFTER INSERT ON t FOR EACH ROW WHEN (NEW.k = 3) EXECUTE FUNCTION count_up();";
const ROWS: &str = "INSERT INTO t VALUES (1, 0), (2, 0);";

/// `K` stands for a key, and `N` for a number of the actor's own.
const PARTS: [&[&str]; 11] = [
    &["UPDATE t SET v = v * 2 + N WHERE k = K"],
    &["UPDATE t SET v = v + N WHERE k = K", "UPDATE t SET v = v + N WHERE k = 3 - K"],
    &["SELECT sum(v) AS seen FROM t \\gset", "UPDATE t SET v = :seen + N WHERE k = K"],
    &[
        "SELECT v AS seen FROM t WHERE k = K FOR UPDATE \\gset",
        "UPDATE t SET v = :seen + N WHERE k = 3 - K",
    ],
    &[
        "UPDATE t SET v = v + N WHERE k = (SELECT k FROM t ORDER BY k LIMIT 1 FOR UPDATE SKIP LOCKED)",
    ],
    &["UPDATE t SET v = nextval('s') WHERE k = K"],
    &["INSERT INTO t VALUES (10 + nextval('s'), N)"],
    &["INSERT INTO t VALUES (3, N)"],
    &["SELECT pg_advisory_xact_lock(K)", "UPDATE t SET v = N WHERE k = 1"],
    &["UPDATE t SET v = N WHERE k = K AND pg_try_advisory_xact_lock(1)"],
    &[
        "SAVEPOINT p",
        "UPDATE t SET v = N WHERE k = K",
        "ROLLBACK TO p",
        "INSERT INTO t VALUES (N, 0)",
    ],
];
const LEVELS: [&str; 3] = ["read committed", "repeatable read", "serializable"];
const FREE_RUNS: usize = 25;

fn script(rng: &mut Pcg64, actor: usize, parts: &[&[&str]]) -> Vec<String> {
    let (part, key) = (parts.choose(rng).unwrap(), rng.gen_range(1..=2).to_string());
    let word = |word: &str| match word {
        _ if word.ends_with("(K)") || word == "K" => word.replace('K', &key),
        "N" | "N)" | "(N," => word.replace('N', &(100 * (actor + 1)).to_string()),
        _ => word.into(),
    };
    let statements = part.iter().map(|sql| Vec::from_iter(sql.split(' ').map(word)).join(" "));
    let is_block = part.len() > 1 && (part.len() > 2 || rng.gen_bool(0.75));
    let (begin, commit) = is_block.then(|| ("BEGIN".to_owned(), "COMMIT".to_owned())).unzip();
    begin.into_iter().chain(statements).chain(commit).collect()
}

fn run_freely(client: &mut Client, script: &[String], pauses: Vec<u64>) -> String {
    let mut seen = String::new();
    for (sql, pause) in script.iter().zip(pauses) {
        std::thread::sleep(Duration::from_micros(pause));
        match client.simple_query(&sql.replace(":seen", &seen).replace("\\gset", "")) {
            Ok(reply) => seen = rows(&reply).pop().map_or(seen, |mut row| row.remove(0)),
            Err(error) => {
                client.batch_execute("ROLLBACK").unwrap();
                return error.code().unwrap().code().into();
            }
        }
    }
    "ok".into()
}

fn rows(reply: &[SimpleQueryMessage]) -> Vec<Vec<String>> {
    let row = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|index| row.get(index).unwrap().into()).collect())
        }
        _ => None,
    };
    reply.iter().filter_map(row).collect()
}

fn free_endings(scripts: &[Vec<String>], level: &str, rng: &mut Pcg64) -> BTreeSet<Ending> {
    let connect = || {
        let mut client = Client::connect(&server(), NoTls).unwrap();
        let settings = format!(
            "SET search_path = free; SET deadlock_timeout = 5; SET default_transaction_isolation = '{level}'"
        );
        client.batch_execute(&settings).unwrap();
        client
    };
    let (mut admin, mut clients) = (connect(), Vec::from_iter(scripts.iter().map(|_| connect())));
    admin
        .batch_execute(&format!("DROP SCHEMA IF EXISTS free CASCADE; CREATE SCHEMA free; {SCHEMA}"))
        .unwrap();
    // An ANALYZE would change the plans, and so which serializable transactions fail.
    admin.batch_execute("ALTER TABLE t SET (autovacuum_enabled = false)").unwrap();
    let mut run = |_| {
        // As in a check, the table is vacuumed while it is empty, which decides the queries' plans.
        ["DELETE FROM t; ALTER SEQUENCE s RESTART", "VACUUM t", ROWS]
            .iter()
            .for_each(|sql| admin.batch_execute(sql).unwrap());
        let (start, longest) = (&Barrier::new(scripts.len()), *[1, 300, 2000].choose(rng).unwrap());
        let results = std::thread::scope(|scope| {
            let threads =
                Vec::from_iter(clients.iter_mut().zip(scripts).map(|(client, script)| {
                    let pauses = script.iter().map(|_| rng.gen_range(0..longest)).collect();
                    scope.spawn(move || (start.wait(), run_freely(client, script, pauses)).1)
                }));
            threads.into_iter().map(|thread| vec![thread.join().unwrap()]).enumerate().collect()
        });
        let all = rows(
            &admin
                .simple_query("SELECT format('t %s: v = %s', k, v) FROM t ORDER BY k::text")
                .unwrap(),
        );
        let mut store = all.concat();
        store.extend(store.is_empty().then(|| "no row in t".into()));
        if store == ["t 1: v = 0", "t 2: v = 0"] {
            store = vec!["the rows that the setup has left".into()];
        }
        Ending { store, results }
    };
    (0..FREE_RUNS).map(&mut run).collect()
}

/// `SQL_CASES=500` runs more of them.
#[test]
fn the_search_has_every_ending_and_no_other() {
    needs_postgres!();
    let host = Host::new(Some(&server()), Default::default()).unwrap();
    let mut results = BTreeSet::new();
    for seed in 0..std::env::var("SQL_CASES").map_or(24, |count| count.parse().unwrap()) {
        let (rng, level) = (&mut Pcg64::seed_from_u64(seed), LEVELS[seed as usize % 3]);
        let singles = Vec::from_iter(PARTS.into_iter().filter(|part| part.len() == 1));
        let scripts = match seed % 24 {
            0 => Vec::from_iter((0..3).map(|actor| script(rng, actor, &singles[..4]))),
            1..4 => [1, 2]
                .map(|key| {
                    [
                        "BEGIN".into(),
                        format!("DELETE FROM t WHERE k = {key}"),
                        format!("UPDATE t SET v = 1 WHERE k <> {key}"),
                        "COMMIT".into(),
                    ]
                    .to_vec()
                })
                .to_vec(),
            _ => Vec::from_iter((0..2).map(|actor| script(rng, actor, &PARTS))),
        };
        let mut text = format!(
            "protocol = 'sql'\nschema = '''{SCHEMA}{ROWS}'''\nsettings.isolation = '{level}'\nexpect.no-race-error = 'ignored'\n"
        );
        for (actor, script) in scripts.iter().enumerate() {
            let sql = script.join(";\n").replace("\\gset;", "\\gset");
            text += &format!(
                "operations.run-{actor} = '''\n{sql};'''\nactors.actor-{actor} = 'run-{actor}'\n"
            );
        }
        let plan =
            Plan::new(&parse_scenario("generated", &text).unwrap(), &Default::default()).unwrap();
        let loaded = Loaded::new(plan, &host).unwrap();
        let [searched, enumerated] = [true, false].map(|reduce| {
            let mut options = Options::default();
            options.reduce = reduce;
            survey(loaded.model(&options), &options)
                .unwrap_or_else(|why| panic!("{why}\n{text}"))
                .endings
        });
        assert_eq!(searched, enumerated, "{text}");
        let free = free_endings(&scripts, level, rng);
        assert!(
            free.is_subset(&searched),
            "{:?} are not among {searched:?} in\n{text}",
            free.difference(&searched)
        );
        results.extend(
            searched.into_iter().flat_map(|ending| ending.results).flat_map(|(_, results)| results),
        );
    }
    assert!(["ok", "40001", "40P01"].iter().all(|result| results.contains(*result)), "{results:?}");
}
