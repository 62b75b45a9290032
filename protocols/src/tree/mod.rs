//! `tree`: IU Core 05, "Parent-Child Multi-Level Model".
//!
//! A unit's parent is one pointer. A recursive view derives paths from the pointers, and a cache
//! keeps a copy of the view. A reparent checks for a cycle, changes the pointer, refreshes the
//! cache and writes its history, in one transaction. The document names no lock.

mod benchmark;
mod cache;
mod catalog;
mod client;
mod history;
mod lifecycle;
mod monitor;
mod narrate;
mod op;
mod propagation;
mod reparent;
mod schema;
mod undo;
mod workloads;

use reparent_model::benchmark::Benchmark;
use reparent_model::postgres::{Cluster, Request};
use reparent_model::{Call, Cx, Exchange, Narration, Precision, Protocol, Term, Workloads, fault};
use reparent_scenarios::{Error, Setting};

use crate::common;
use cache::{drop_cache, list, order, rebuild};
use catalog::{alternative, operation, property, repair, result, rule, setting, situation};
use client::Client;
use lifecycle::{delete, enact, end};
use op::{Op, Outcome};
use propagation::{edit, link, notify};
use reparent::{add, move_unit};
use undo::undo;

pub use client::Tree;

impl Protocol for Tree {
    const NAME: &'static str = "tree";
    const TITLE: &'static str = "IU Core 05, \"Parent-Child Multi-Level Model\"";
    const OPERATIONS: &'static [Term] = operation::ALL;
    const RESULTS: &'static [Term] = result::ALL;
    const PROPERTIES: &'static [Term] = property::ALL;
    const RULES: &'static [Term] = rule::ALL;
    const REPAIRS: &'static [Term] = repair::ALL;
    const ALTERNATIVES: &'static [Term] = alternative::ALL;
    const SITUATIONS: &'static [Term] = situation::ALL;
    const SETTINGS: &'static [Term] = setting::ALL;
    const FAULTS: &'static [Term] = &[fault::CRASH];
    const SURVIVORS: &'static [(Term, &'static str)] = &[(
        rule::VIEW_CYCLE_GUARD,
        "The view walks down from the roots, and a unit has one parent, so the walk cannot enter a cycle.",
    )];
    const STARTER: Option<&'static str> = Some("opposite-moves-serializable");
    const WORKLOADS: Option<Workloads> = Some(workloads::WORKLOADS);

    type Store = Cluster;
    type Op = Op;
    type Outcome = Outcome;
    type Memory = ();
    type Monitor = monitor::state::TreeMonitor;

    fn operation(form: Term, arguments: &[&str]) -> Result<Op, Error> {
        Op::parse(form, arguments)
    }

    fn new(settings: &[(Term, &Setting)], calls: &[Call<Op>]) -> Result<Self, Error> {
        common::refuse_unmade(
            calls,
            ("unit", "add", "added"),
            result::NOT_FOUND,
            Op::adds,
            Op::units,
        )?;
        op::refuse_baseless_undo(calls)?;
        let mut tree = Tree::default();
        for (term, value) in settings {
            match *term {
                setting::ISOLATION => tree.isolation = common::isolation(value)?,
                setting::MAX_DEPTH => tree.max_depth = Some(value.number(0..=1000)? as usize),
                _ => unreachable!("every setting in the catalog is read"),
            }
        }
        Ok(tree)
    }

    fn scenarios() -> Vec<(&'static str, &'static str)> {
        reparent_scenarios::bundled(Self::NAME)
    }

    fn benchmark() -> Option<Benchmark<Self>> {
        Some(benchmark::benchmark())
    }

    fn store(&self, precision: Precision) -> Cluster {
        Cluster::new(vec![schema::database()], precision)
    }

    async fn run(&self, cx: &Cx<Self>, op: &Op) -> Outcome {
        let client = &Client { cx, tree: self, db: cx.database(schema::DATABASE) };
        let done = match op {
            Op::Add { unit, parent } => add(client, unit, parent.as_ref()).await,
            Op::Move { unit, parent } => move_unit(client, unit, parent.as_ref()).await,
            Op::Undo(unit) => undo(client, unit).await,
            Op::Enact(unit) => enact(client, unit).await,
            Op::End { unit, status, action } => end(client, unit, status, *action).await,
            Op::Delete(unit) => delete(client, unit).await,
            Op::Order(unit, place) => order(client, unit, *place).await,
            Op::Rebuild => rebuild(client).await,
            Op::DropCache => drop_cache(client).await,
            Op::Edit(unit) => edit(client, unit).await,
            Op::Link(unit, policy) => link(client, unit, policy).await,
            Op::Notify(unit) => notify(client, unit).await,
            Op::List => return list(client).await.map_or_else(Outcome::Refused, Outcome::Listed),
        };
        done.map_or_else(Outcome::Refused, |()| Outcome::Done)
    }

    fn name_request(&self, request: &Request) -> String {
        request.label().into()
    }

    fn narrate(&self, exchange: &Exchange<Cluster>) -> Narration {
        common::narrate::narrate(exchange, narrate::row, narrate::change)
    }
}
