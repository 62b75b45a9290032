//! An insert is fused with the next step only while no other process could wait for it.

use proptest::prelude::*;
use reparent_checker::{Options, check, survey};
use reparent_model::postgres::{
    Cluster, Conflict, Failure, Isolation, Row, Schema, Statement, Table, Type,
};
use reparent_model::{Call, Cx, Monitor, Outcome, Precision, Protocol, Store, Term};
use reparent_scenarios::{Error, Setting};

use crate::generate::for_all;
use crate::plan;

/// Its operation inserts a row for each letter, and then rolls back at a `-` or commits.
pub(crate) struct Inserter;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ended(Option<Failure>);

const OK: Term = Term { name: "ok", about: "" };

impl std::fmt::Display for Ended {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

impl Outcome for Ended {
    fn result(&self) -> Term {
        OK
    }

    fn succeeded(&self) -> bool {
        true
    }
}

impl Monitor<Inserter> for Ended {
    type Watch = ();

    fn awaits_commit(_: &Inserter, _: &<Cluster as Store>::Request) -> bool {
        true
    }
}

impl Protocol for Inserter {
    const NAME: &'static str = "inserter";
    const TITLE: &'static str = "";
    const OPERATIONS: &'static [Term] = &[Term { name: "insert LETTERS", about: "" }];
    const RESULTS: &'static [Term] = &[OK];
    const PROPERTIES: &'static [Term] = &[Term { name: "anything", about: "" }];
    const RULES: &'static [Term] = &[];
    const FAULTS: &'static [Term] = &[];

    type Store = Cluster;
    type Op = String;
    type Outcome = Ended;
    type Memory = ();
    type Monitor = Ended;

    fn operation(_: Term, arguments: &[&str]) -> Result<String, Error> {
        Ok(arguments[0].into())
    }

    fn new(_: &[(Term, &Setting)], _: &[Call<String>]) -> Result<Self, Error> {
        Ok(Inserter)
    }

    fn store(&self, precision: Precision) -> Cluster {
        Cluster::new(vec![Schema::new("db", [Table::new("t", "id", Type::Text)])], precision)
    }

    async fn run(&self, cx: &Cx<Self>, letters: &String) -> Ended {
        let db = cx.database("db");
        let attempt = async {
            db.execute("begin", Statement::Begin(Isolation::ReadCommitted)).await?;
            for key in letters.matches(char::is_alphabetic) {
                let row = Row::default().with("id", key);
                db.execute(key, Statement::insert("t", [row], Conflict::Fail)).await?;
            }
            let end = if letters.ends_with('-') { Statement::Rollback } else { Statement::Commit };
            db.execute("end", end).await
        };
        Ended(attempt.await.err())
    }
}

fn race(one: &str, other: &str, copies: usize) -> String {
    format!(
        "protocol = 'inserter'\nactors = {{ a = 'insert {one}', b = 'insert {other}' }}\ncopies.a = {copies}"
    )
}

fn endings(text: &str, reduce: bool) -> String {
    let options = Options { reduce, ..Default::default() };
    format!("{:?}", survey(plan(text), &options).unwrap().endings)
}

#[test]
fn fusing_loses_no_ending() {
    let races = ("[a-e]{1,3}-?", "[c-h]{1,3}-?", 1..=2usize);
    for_all(150, races.prop_map(|(one, other, copies)| race(&one, &other, copies)), |text| {
        prop_assert_eq!(endings(text, true), endings(text, false));
        Ok(())
    });
}

#[test]
fn a_deadlock_between_inserts_that_are_all_rolled_back_is_kept() {
    assert!(endings(&race("ab-", "ba-", 1), true).contains("Deadlock"));
}

#[test]
fn inserts_of_different_keys_add_no_states() {
    let effort =
        |one, other| check(plan(&race(one, other, 1)), &Options::default()).coverage.effort;
    assert_eq!(effort("abc", "def"), effort("a", "d"));
    assert_ne!(effort("abc", "cde"), effort("a", "a"));
}
