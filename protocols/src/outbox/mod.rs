//! `outbox`: Stackra's ADR 0411, "Scope subtree move".
//!
//! One database holds the scope tree as `ltree` paths. Each service has a database of its own, in
//! which every row carries a copy of its node's path, and row-level security goes by that copy. A
//! move rewrites the tree and records an event in one transaction. A relay publishes the event,
//! and each service's listener re-paths its own rows.

mod benchmark;
mod catalog;
mod client;
mod fence;
mod listener;
mod monitor;
mod narrate;
mod nodes;
mod op;
mod relay;
mod rows;
mod schema;
mod settings;
mod workloads;

use reparent_model::benchmark::Benchmark;
use reparent_model::postgres::{Cluster, Name, Request};
use reparent_model::{
    Call, Cx, Daemon, Exchange, Narration, Precision, Protocol, Term, Workloads, fault, postgres,
};
use reparent_scenarios::{Error, Setting};

use crate::common;
use catalog::{alternative, operation, property, repair, result, rule, setting, situation};
use client::Client;
use fence::sweep;
use listener::listen;
use nodes::{add, move_node};
use op::{Op, Outcome};
use relay::relay;
use rows::{delete, insert, read};
use settings::Settings;

pub use client::Outbox;

impl Protocol for Outbox {
    const NAME: &'static str = "outbox";
    const TITLE: &'static str = "Stackra ADR 0411, \"Scope subtree move\"";
    const OPERATIONS: &'static [Term] = operation::ALL;
    const RESULTS: &'static [Term] = result::ALL;
    const PROPERTIES: &'static [Term] = property::ALL;
    const RULES: &'static [Term] = rule::ALL;
    const REPAIRS: &'static [Term] = repair::ALL;
    const ALTERNATIVES: &'static [Term] = alternative::ALL;
    const SITUATIONS: &'static [Term] = situation::ALL;
    const SETTINGS: &'static [Term] = setting::ALL;
    const FAULTS: &'static [Term] = &[postgres::DUPLICATE, postgres::REORDER, fault::CRASH];
    const SURVIVORS: &'static [(Term, &'static str)] = &[(
        repair::ASSERT_BOTH_PATHS,
        "It acts only where a listener's scope is too narrow, which breaks another rule. There it turns a silent loss into an error.",
    )];
    const STARTER: Option<&'static str> = Some("one-move");
    const WORKLOADS: Option<Workloads> = Some(workloads::WORKLOADS);

    type Store = Cluster;
    type Op = Op;
    type Outcome = Outcome;
    type Memory = ();
    type Monitor = monitor::lineage::OutboxMonitor;

    fn operation(form: Term, arguments: &[&str]) -> Result<Op, Error> {
        Ok(Op::parse(form, arguments))
    }

    fn new(settings: &[(Term, &Setting)], calls: &[Call<Op>]) -> Result<Self, Error> {
        let settings = Settings::read(settings)?;
        common::refuse_unmade(
            calls,
            ("node", "add", "added"),
            result::NOT_FOUND,
            Op::adds,
            Op::nodes,
        )?;
        for call in calls {
            settings.admit(&call.op).map_err(|error| error.at(call.line))?;
        }
        let (setup, acted): (Vec<_>, Vec<_>) = calls.iter().partition(|call| call.in_setup);
        let is_new = |node: &Name| {
            setup.iter().all(|call| call.op.adds() != Some(node) || call.asserts.is_some())
        };
        Ok(Outbox {
            settings,
            spans_services: acted.iter().any(|call| match call.op {
                Op::Read(_) => call.asserts.is_some(),
                Op::Delete { .. } => true,
                _ => false,
            }),
            inserts_at_new_node: acted
                .iter()
                .any(|call| matches!(&call.op, Op::Insert { node, .. } if is_new(node))),
        })
    }

    fn notes(&self) -> Vec<String> {
        let note = "The ADR's re-path statement fails on a row of the moved node itself, which would hide every other flaw. So outbox runs it with a CASE for that row, unless `literal-statement = true`.";
        Vec::from_iter((!self.settings.literal_statement).then(|| note.into()))
    }

    fn daemons(&self, on: &dyn Fn(Term) -> bool) -> Vec<Daemon<Op>> {
        let mut daemons = vec![Daemon::new("relay", Op::Relay)];
        if on(repair::FENCE) && on(repair::SWEEP_FENCES) {
            daemons.push(Daemon::new("sweeper", Op::Sweep));
        }
        // A listener uses only its own service's queue and database, and each property is about one
        // service at a time.
        let coupled = self.spans_services || self.inserts_at_new_node && catalog::mirrors(on);
        let listening =
            self.settings.services.len() - usize::from(!on(rule::EVERY_SERVICE_LISTENS));
        for (index, service) in self.settings.services[..listening].iter().enumerate() {
            let listener = Daemon::new(format!("{service}-listener"), Op::Listen(service.clone()));
            daemons
                .push(listener.copies(self.settings.listeners).part((!coupled).then_some(index)));
        }
        daemons
    }

    fn scenarios() -> Vec<(&'static str, &'static str)> {
        reparent_scenarios::bundled(Self::NAME)
    }

    fn benchmark() -> Option<Benchmark<Self>> {
        Some(benchmark::benchmark())
    }

    fn store(&self, precision: Precision) -> Cluster {
        Cluster::new(schema::databases(&self.settings.services, &self.settings.tables), precision)
    }

    async fn run(&self, cx: &Cx<Self>, op: &Op) -> Outcome {
        let client = &Client { cx, settings: &self.settings, tree: cx.database(schema::TREE) };
        let done = match op {
            Op::Add { node, parent } => add(client, node, parent.as_ref()).await,
            Op::Move(order) => move_node(client, order).await,
            Op::Insert { row, node, service } => insert(client, row, node, service.as_ref()).await,
            Op::Read(grants) => {
                return read(client, grants).await.map_or_else(Outcome::Refused, Outcome::Read);
            }
            Op::Delete { row, grants } => delete(client, row, grants).await,
            Op::Relay => relay(client).await,
            Op::Listen(service) => listen(client, service).await,
            Op::Sweep => sweep(client).await,
        };
        done.map_or_else(Outcome::Refused, |()| Outcome::Done)
    }

    fn name_request(&self, request: &Request) -> String {
        narrate::name(request)
    }

    fn narrate(&self, exchange: &Exchange<Cluster>) -> Narration {
        common::narrate::narrate(exchange, narrate::row, narrate::change)
    }
}
