//! On generated scenarios, a check must have every ending that the actors have when they run freely.
//! It must also have exactly the endings of a plain enumeration, which takes no two runs for one.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use reparent_checker::{Ending, Options, survey};
use reparent_postgres::{Host, Loaded, Plan, Shaking, conform};
use reparent_scenarios::parse_scenario;

/// Each scenario chooses what stands for `ON_DELETE` and for each `WHEN_CHECKED`.
const SCHEMA: &str = "
CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node ON_DELETE, v int, stamp timestamptz(3));
CREATE TABLE item (id int PRIMARY KEY, node int REFERENCES node ON_DELETE WHEN_CHECKED, pos int, UNIQUE (pos) WHEN_CHECKED);
CREATE TABLE tag (name text PRIMARY KEY, code int UNIQUE, uses int);
CREATE TABLE log (who int, seen bigint, at timestamptz, token uuid);
CREATE SEQUENCE ticket;
CREATE VIEW total AS SELECT sum(v) AS v FROM node;
CREATE FUNCTION value_plus(int, int) RETURNS int LANGUAGE sql STABLE AS 'SELECT v + $2 FROM node WHERE id = $1';
CREATE OPERATOR ### (LEFTARG = int, RIGHTARG = int, FUNCTION = value_plus);
CREATE FUNCTION give(source int, amount int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  UPDATE node SET v = v - amount WHERE id = source;
  BEGIN UPDATE node SET v = v + amount WHERE id = 3 - source; EXCEPTION WHEN deadlock_detected THEN END;
END $$;
CREATE FUNCTION count_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  UPDATE node SET v = v + (SELECT count(*) FROM item) WHERE id = 2; RETURN NULL;
END $$;
CREATE TRIGGER count_up AFTER INSERT ON item FOR EACH ROW WHEN (NEW.id = 3) EXECUTE FUNCTION count_up();
INSERT INTO node VALUES (1, NULL, 0, '2020-01-01'), (2, 1, 0, '2020-01-01');
INSERT INTO item VALUES (1, 1, 1), (2, 2, 2);
INSERT INTO tag VALUES ('t1', 1, 0), ('t2', 2, 0);";

/// Pieces of a script, in groups that use the same tables. `:k` is 1 or 2, and `:n` is the actor's own number.
const GROUPS: [&[&[&str]]; 5] = [
    &[
        &["UPDATE node SET v = v * 2 + :n WHERE id = :k"],
        &[
            "UPDATE node SET v = v + :n WHERE id = :k",
            "UPDATE node SET v = v + :n WHERE id = 3 - :k",
        ],
        &["SELECT v AS seen FROM total \\gset", "UPDATE node SET v = :seen + :n WHERE id = :k"],
        &["UPDATE node SET v = :k ### :n WHERE id = 3 - :k"],
        &["SELECT give(:k, :n)"],
        &[
            "SELECT v AS seen FROM node WHERE id = :k FOR UPDATE \\gset",
            "UPDATE node SET v = :seen + :n WHERE id = 3 - :k",
        ],
        &[
            "SELECT FROM node a, node b WHERE a.id = :k AND b.id = 3 - :k FOR UPDATE",
            "UPDATE node SET v = :n WHERE id = 1",
        ],
        &[
            "WITH first AS (UPDATE node SET v = v + 1 WHERE id = :k RETURNING v) UPDATE node SET v = first.v + :n FROM first WHERE id = 3 - :k",
        ],
        &[
            "SAVEPOINT p",
            "UPDATE node SET v = :n WHERE id = :k",
            "ROLLBACK TO p",
            "INSERT INTO log SELECT :n, v FROM total",
        ],
    ],
    &[
        &["DELETE FROM node WHERE id = :k"],
        &["UPDATE node SET parent = nullif(3 - :k, 2) WHERE id = :k"],
        &["UPDATE item SET node = 3 - :k WHERE id = :k"],
        &["INSERT INTO item VALUES (3, :k, :n)"],
        &["INSERT INTO node VALUES (:n, :k, 0)"],
        &["INSERT INTO item SELECT :n, 100, :n + count(*) FROM node"],
        &["UPDATE item SET pos = 5 WHERE id = :k"],
        &["UPDATE item SET pos = 2 + :k WHERE id = :k", "INSERT INTO item VALUES (:n, 1, 5 - :k)"],
        &[
            "WITH gone AS (DELETE FROM item WHERE id = :k RETURNING pos) INSERT INTO log SELECT :n, pos FROM gone",
        ],
    ],
    &[
        &[
            "INSERT INTO tag VALUES ('t' || :k, :k, 1), ('t' || 3 - :k, 3 - :k, 1) ON CONFLICT (name) DO UPDATE SET uses = tag.uses + :n",
        ],
        &["INSERT INTO tag VALUES ('new', 3, :n) ON CONFLICT (name) DO NOTHING"],
        &[
            "INSERT INTO tag VALUES ('u' || :k, NULL, :n), ('u' || 3 - :k, NULL, :n) ON CONFLICT DO NOTHING",
        ],
        &["DELETE FROM tag WHERE code = :k"],
        &["UPDATE node SET v = :n", "DELETE FROM tag WHERE code = :k"],
        &["INSERT INTO tag SELECT 't' || id, id, :n FROM node WHERE v = 0 ON CONFLICT DO NOTHING"],
        &["UPDATE tag SET uses = uses * 2 + :n"],
        &["INSERT INTO log SELECT :n, sum(uses) FROM tag"],
    ],
    &[
        &["UPDATE node SET stamp = now(), v = :n WHERE id = :k AND stamp < now()"],
        &[
            "SELECT stamp FROM node WHERE id = :k \\gset",
            "UPDATE node SET stamp = CURRENT_TIMESTAMP, v = v + :n WHERE id = :k AND stamp = :'stamp'",
        ],
        &["INSERT INTO log VALUES (:n, NULL, clock_timestamp(), gen_random_uuid())"],
        &["INSERT INTO log SELECT :n, count(*), now() FROM log WHERE at < now()"],
        &[
            "SELECT xmin AS version FROM node WHERE id = :k \\gset",
            "UPDATE node SET v = v + :n WHERE id = :k AND xmin = :'version'",
        ],
        &[
            "INSERT INTO log VALUES (:n, (random() * 1e15)::bigint)",
            "UPDATE node SET v = :n WHERE id = :k",
        ],
    ],
    &[
        &[
            "UPDATE node SET v = v + :n WHERE id = (SELECT id FROM node ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)",
        ],
        &[
            "UPDATE node SET v = v + :n WHERE id IN (SELECT id FROM node WHERE id >= :k FOR UPDATE NOWAIT)",
        ],
        &["SELECT pg_advisory_xact_lock(key) FROM unnest(ARRAY[:k, 3 - :k]) key"],
        &["UPDATE node SET v = nextval('ticket') WHERE id = :k"],
        &["INSERT INTO log VALUES (:n, nextval('ticket'))"],
        &["SELECT pg_advisory_xact_lock(:k)", "UPDATE node SET v = :n WHERE id = 1"],
        &["UPDATE node SET v = :n WHERE id = :k AND pg_try_advisory_xact_lock(1)"],
    ],
];
const LEVELS: [&str; 3] = ["read committed", "repeatable read", "serializable"];
const FREE_RUNS_FOR: Duration = Duration::from_millis(600);
/// A plain enumeration of more states than this takes too long. It is not begun if the search needs over a thirtieth as many.
const MAX_ENUMERATED: u64 = 3_000;

/// Three actors have far more orders, so each of them gets one statement.
fn script(rng: &mut Pcg64, actor: usize, parts: &[&[&str]], is_short: bool) -> String {
    let parts = Vec::from_iter(parts.iter().filter(|part| part.len() == 1 || !is_short));
    let part = parts.choose(rng).unwrap();
    let is_block =
        part.len() > 2 || !is_short && rng.gen_bool(if part.len() > 1 { 0.75 } else { 0.2 });
    let (begin, commit) = is_block.then_some(("BEGIN", "COMMIT")).unzip();
    let statements = begin.into_iter().chain(part.iter().copied()).chain(commit);
    let text = String::from_iter(
        statements.flat_map(|sql| [sql, if sql.ends_with("\\gset") { "\n" } else { ";\n" }]),
    );
    text.replace(":k", &rng.gen_range(1..=2).to_string())
        .replace(":n", &(100 * (actor + 1)).to_string())
}

fn scenario(seed: u64) -> String {
    let rng = &mut Pcg64::seed_from_u64(seed);
    let mut schema = SCHEMA
        .replace("ON_DELETE", ["ON DELETE CASCADE", "ON DELETE SET NULL"].choose(rng).unwrap());
    for _ in 0..2 {
        schema = schema.replacen(
            "WHEN_CHECKED",
            ["", "DEFERRABLE INITIALLY DEFERRED"].choose(rng).unwrap(),
            1,
        );
    }
    let mut text = format!(
        "protocol = 'sql'\nschema = '''{schema}'''\ntree = 'SELECT id, parent, v FROM node'\nsettings.isolation = '{}'\n",
        LEVELS[seed as usize % LEVELS.len()]
    );
    let actors = if seed % 7 == 3 { 3 } else { 2 };
    for actor in 0..actors {
        // Most actors use the same group, so that they meet.
        let group = if rng.gen_bool(0.8) {
            GROUPS[seed as usize % GROUPS.len()]
        } else {
            GROUPS.choose(rng).unwrap()
        };
        let sql = script(rng, actor, group, actors > 2);
        text += &format!(
            "operations.run-{actor} = '''\n{sql}'''\nactors.actor-{actor} = 'run-{actor}'\n"
        );
    }
    text
}

/// `SQL_CASES=0..500` runs those seeds. The usual few are a range that meets each kind of failure.
fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SQL_CASES") else { return 6..22 };
    let (first, end) = text.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// `None` if there are too many states.
fn endings(loaded: &Loaded, options: &Options) -> Result<Option<BTreeSet<Ending>>, String> {
    match survey(loaded.model(options), options) {
        Err(why) if why.contains("at its limit") => Ok(None),
        result => result.map(|survey| Some(survey.endings)),
    }
}

/// The results of a scenario that is small, and whether it could be enumerated; or else what is wrong.
fn compare(seed: u64, host: &Host) -> Result<(BTreeSet<String>, bool), String> {
    let scenario = parse_scenario("generated", &scenario(seed)).unwrap();
    let (plan, mut options) =
        (Plan::new(&scenario, &Default::default()).unwrap(), Options::default());
    options.timeout = Some(Duration::from_secs(120));
    let shaking = Shaking { duration: FREE_RUNS_FOR, seed, progress: &|| () };
    let free = conform(&plan, host, &options, &shaking).unwrap();
    if let Some(why) = free.cut_short {
        return Err(why);
    } else if let Some(ending) = free.differences.first() {
        return Err(format!(
            "a free run has {:?} {:?} {:?}",
            ending.results, ending.changes, ending.violates
        ));
    }
    let loaded = Loaded::new(plan, host).unwrap();
    options.max_states = MAX_ENUMERATED / 30;
    let Some(searched) = endings(&loaded, &options)? else { return Ok(Default::default()) };
    (options.reduce, options.max_states) = (false, MAX_ENUMERATED);
    let enumerated = endings(&loaded, &options)?;
    if let Some(enumerated) = enumerated.as_ref().filter(|all| **all != searched) {
        let [lacks, adds] = [enumerated - &searched, &searched - enumerated];
        return Err(format!("the search lacks {lacks:?} and adds {adds:?}"));
    }
    let results = searched.into_iter().flat_map(|ending| ending.results);
    Ok((results.flat_map(|(_, results)| results).collect(), enumerated.is_some()))
}

#[test]
fn a_check_has_every_ending_and_no_other() {
    needs_postgres!();
    let host = Host::new(None, Default::default()).unwrap();
    let (mut results, mut enumerated, mut wrong) = (BTreeSet::new(), 0, Vec::new());
    for seed in seeds() {
        println!("# Seed {seed}\n{}", scenario(seed));
        match compare(seed, &host) {
            Ok((seen, is_enumerated)) => {
                println!("seed {seed}: {seen:?}, enumerated: {is_enumerated}");
                results.extend(seen);
                enumerated += usize::from(is_enumerated);
            }
            Err(why) => {
                println!("seed {seed}: {why}");
                wrong.push(seed);
            }
        }
    }
    assert_eq!(wrong, [0; 0]);
    assert!(4 * enumerated >= seeds().count(), "only {enumerated} were enumerated");
    assert!(["ok", "40001", "40P01"].iter().all(|result| results.contains(*result)), "{results:?}");
}
