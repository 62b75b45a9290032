//! Generated scripts that run on the server in threads, with nothing to order them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Barrier;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use reparent_model::postgres::{
    Conflict, Expr, Isolation, Lock, Query, Statement, column, literal, sql,
};

use crate::model::{Liberties, Model, Stop};
use crate::real::{self, Database};
use crate::{Reply, add, append, id_is, row, schema};

/// How many sets of scripts are tried at each level, unless `$PROPTEST_CASES` says otherwise.
const CASES: u64 = 80;
const RUNS: usize = 24;
const MAX_STATES: usize = 200_000;

/// Half of the runs sleep now and then inside their statements, or races there would be too rare.
const JITTER: &str = "IF random() < 0.3 THEN PERFORM pg_sleep(0.001); END IF";

type Script = Vec<Statement>;

/// Each session's replies, and what the tables then hold.
type Ending = (Vec<Vec<Reply>>, Vec<Vec<Vec<Option<i64>>>>);

fn statement(rng: &mut SmallRng) -> Statement {
    let (id, other, n) = (rng.gen_range(1..=3), rng.gen_range(1..=3), rng.gen_range(9..=11));
    let filter = [id_is(id), id_is(id), column("n").equals(n), column("n").below(11), Expr::TRUE];
    let filter = filter.choose(rng).unwrap().clone();
    let query = Query::new("t", &["id", "n"]).filter(filter.clone());
    let overwrite = Conflict::Update(vec![("n", Expr::Excluded("n"))], Expr::TRUE);
    let conflict = [Conflict::Fail, Conflict::Skip, overwrite].choose(rng).unwrap().clone();
    let locks = [Lock::KeyShare, Lock::Share, Lock::NoKeyUpdate, Lock::Update];
    match rng.gen_range(0..16) {
        0 | 1 => Statement::Select(query),
        2 => Statement::Lock(query, *locks.choose(rng).unwrap()),
        3 => Statement::Lock(query.limit(1), Lock::Update),
        4 | 5 => add(1, filter).returning(&["n"]),
        6 => add(89, filter),
        7 => Statement::delete("t", filter),
        8 => Statement::insert("t", [row(id, n), row(other, 10)], conflict),
        9 => Statement::insert("t", [row(id, n).with("parent", other)], conflict),
        10 => Statement::update("t", [("parent", literal(other))], id_is(id)),
        11 => append(n),
        12 => Statement::insert("log", [row(id, n)], conflict),
        13 => Statement::Select(Query::new("log", &["id", "n"])),
        14 => {
            Statement::update("t", [("n", Query::new("t", &["n"]).array().element(other))], filter)
        }
        _ => Statement::update(
            "secured",
            [("n", literal(n))],
            if id == 1 { id_is(1) } else { Expr::TRUE },
        ),
    }
}

/// Two sessions of up to three statements or three of up to two, most of them in a transaction.
fn scripts(rng: &mut SmallRng, level: Isolation) -> Vec<Script> {
    let sessions = rng.gen_range(2..=3);
    let script = |_| {
        let statements =
            Vec::from_iter((0..rng.gen_range(1..=5 - sessions)).map(|_| statement(rng)));
        let end = if rng.gen_bool(0.9) { Statement::Commit } else { Statement::Rollback };
        match rng.gen_bool(0.7) {
            true => [vec![Statement::Begin(level)], statements, vec![end]].concat(),
            false => statements,
        }
    };
    (0..sessions).map(script).collect()
}

fn endings_of_model(scripts: &[Script], liberties: Liberties) -> BTreeSet<Ending> {
    let start = (Model::new(), vec![Vec::new(); scripts.len()]);
    let (mut open, mut seen, mut endings) = (vec![start], HashSet::new(), BTreeSet::new());
    while let Some((model, replies)) = open.pop() {
        assert!(seen.len() < MAX_STATES, "the model's states have no end: {replies:?}");
        let next = |session: usize| Some((session, scripts[session].get(replies[session].len())?));
        let unfinished = Vec::from_iter((0..scripts.len()).filter_map(next));
        if unfinished.is_empty() {
            endings.insert((replies.clone(), model.contents()));
        }
        for (session, statement) in unfinished {
            for (after, stop) in model.steps(session, statement, liberties) {
                let mut state = (after, replies.clone());
                if let Stop::Replied(reply) = stop {
                    state.1[session].push(reply);
                }
                open.extend(seen.insert(state.clone()).then_some(state));
            }
        }
    }
    endings
}

fn run_freely(
    database: &mut Database,
    sessions: &mut [postgres::Client],
    scripts: &[Script],
    rng: &mut SmallRng,
) -> Ending {
    // The order of the rows on disk, and the plan, decide the order of a scan.
    let rows = ["(1, 9), (2, 10)", "(2, 10), (1, 9)"].choose(rng).unwrap();
    let reset = format!(
        "DELETE FROM t; DELETE FROM log; UPDATE secured SET n = 1; INSERT INTO t VALUES {rows};
         ALTER SEQUENCE {} RESTART",
        sql::sequence("log")
    );
    database.owner.batch_execute(&reset).unwrap();
    let (start, jitters) = (&Barrier::new(scripts.len()), rng.gen_bool(0.5));
    let replies = std::thread::scope(|scope| {
        let threads = Vec::from_iter(sessions.iter_mut().zip(scripts).map(|(session, script)| {
            let mut rng = SmallRng::seed_from_u64(rng.r#gen());
            scope.spawn(move || {
                session
                    .batch_execute(&format!("SET enable_seqscan = {}", rng.gen_bool(0.5)))
                    .unwrap();
                start.wait();
                let run = |statement| {
                    std::thread::sleep(Duration::from_micros(
                        rng.gen_range(0..300) * u64::from(jitters),
                    ));
                    real::run(session, statement, jitters)
                };
                script.iter().map(run).collect()
            })
        }));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    (replies, database.contents())
}

fn compare(name: &str, level: Isolation) {
    let mut database = Database::new(name, JITTER);
    let mut sessions = [(); 3].map(|()| database.session());
    let cases = std::env::var("PROPTEST_CASES").map_or(CASES, |cases| cases.parse().unwrap());
    let (mut distinct, mut inside_statements) = (0, 0);
    for seed in 0..cases {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let scripts = scripts(rng, level);
        let [whole, split] = [false, true]
            .map(|pauses| endings_of_model(&scripts, Liberties { pauses, extra_aborts: true }));
        let seen = BTreeSet::from_iter(
            (0..RUNS).map(|_| run_freely(&mut database, &mut sessions, &scripts, rng)),
        );
        if let Some(ending) = seen.difference(&split).next() {
            let text = |script: &Script| {
                Vec::from_iter(script.iter().map(|each| sql::statement(&schema(), each)))
            };
            let scripts = Vec::from_iter(scripts.iter().map(text));
            panic!("with seed {seed}, the model lacks this ending of {scripts:#?}:\n{ending:?}");
        }
        distinct += seen.len();
        inside_statements += seen.difference(&whole).count();
    }
    println!("{name}: {distinct} endings seen, of which {inside_statements} need a pause");
    assert!(distinct as u64 > cases * 3 / 2, "the sessions have hardly raced");
}

/// A server fails it only if the delete begins within microseconds, so a free run seldom shows that.
#[test]
fn an_upsert_can_fail_on_a_row_that_is_being_deleted() {
    let overwrite = Conflict::Update(vec![("n", Expr::Excluded("n"))], Expr::TRUE);
    let upsert = Statement::insert("t", [row(1, 9)], overwrite);
    for (level, can_fail) in [(Isolation::ReadCommitted, false), (Isolation::RepeatableRead, true)]
    {
        let scripts = [
            vec![Statement::delete("t", id_is(1))],
            vec![Statement::Begin(level), upsert.clone(), Statement::Commit],
        ];
        let endings = endings_of_model(&scripts, Liberties { pauses: true, extra_aborts: false });
        assert_eq!(endings.iter().any(|(replies, _)| replies[1][1].is_err()), can_fail);
    }
}

#[test]
#[ignore = "it needs the servers of live/test.sh"]
fn the_model_has_every_ending_at_read_committed() {
    compare("read_committed", Isolation::ReadCommitted);
}

#[test]
#[ignore = "it needs the servers of live/test.sh"]
fn the_model_has_every_ending_at_repeatable_read() {
    compare("repeatable_read", Isolation::RepeatableRead);
}

#[test]
#[ignore = "it needs the servers of live/test.sh"]
fn the_model_has_every_ending_at_serializable() {
    compare("serializable", Isolation::Serializable);
}
