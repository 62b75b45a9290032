//! `stamp`: zae-limiter's ADR-150, "Move an entity to a new parent", as version 0.17.0 runs it.
//!
//! An entity's parent is on its META record, and a copy, the *stamp*, is on each of its buckets so
//! that an acquire needs no read. A move updates META and then restamps the buckets. Every stamp
//! carries the generation and incarnation that its writer read, and every write of one is pinned,
//! so that a stale writer loses.

mod admin;
mod ancestry;
mod benchmark;
mod catalog;
mod client;
mod commit;
mod debit;
mod fan_out;
mod fast_path;
mod hardened;
mod items;
mod lease;
mod library;
mod memory;
mod monitor;
mod narrate;
mod op;
mod pins;
mod rejection_cache;
mod settings;
mod shards;
mod slow_pass;
mod workloads;

use reparent_model::benchmark::Benchmark;
use reparent_model::dynamo::{Request, Table};
use reparent_model::{
    Call, Cx, Exchange, Narration, Precision, Protocol, Term, Workloads, dynamo, fault,
};
use reparent_scenarios::{Error, Setting};

use admin::{create_entity, delete_entity, open_old_client, set_cascade, set_parent};
use catalog::{alternative, operation, property, repair, result, rule, setting, situation};
use client::Client;
use fast_path::acquire;
use hardened::recovery::recover;
use lease::{adjust, open_lease, rollback};
use op::{Op, Outcome};
use settings::Settings;
use shards::{clone_shards, exhaust, split, top_up};
use slow_pass::slow_acquire;

pub use client::Stamp;

impl Protocol for Stamp {
    const NAME: &'static str = "stamp";
    const TITLE: &'static str = "zae-limiter ADR-150, \"Move an entity to a new parent\"";
    const OPERATIONS: &'static [Term] = operation::ALL;
    const RESULTS: &'static [Term] = result::ALL;
    const PROPERTIES: &'static [Term] = property::ALL;
    const RULES: &'static [Term] = rule::ALL;
    const REPAIRS: &'static [Term] = repair::ALL;
    const ALTERNATIVES: &'static [Term] = alternative::ALL;
    const SITUATIONS: &'static [Term] = situation::ALL;
    const SETTINGS: &'static [Term] = setting::ALL;
    const FAULTS: &'static [Term] = &[
        dynamo::STALE_READ,
        dynamo::INDEX_LAG,
        fault::CRASH,
        fault::LOST_REQUEST,
        fault::LOST_REPLY,
        fault::LATE_WRITE,
        dynamo::CONFLICT,
        fault::CLOCK_SKEW,
    ];
    const STARTER: Option<&'static str> = Some("stale-slow-pass");
    /// Budgets that were set for the design as written must not come to apply to another.
    const TIMES_BOTH_VARIANTS: bool = false;
    const WORKLOADS: Option<Workloads> = Some(workloads::WORKLOADS);

    type Store = Table;
    type Op = Op;
    type Outcome = Outcome;
    type Memory = memory::Memory;
    type Monitor = monitor::lineage::StampMonitor;

    fn operation(form: Term, arguments: &[&str]) -> Result<Op, Error> {
        Op::parse(form, arguments)
    }

    fn new(settings: &[(Term, &Setting)], calls: &[Call<Op>]) -> Result<Self, Error> {
        op::refuse_uncreated(calls)?;
        op::refuse_unused_resources(calls)?;
        let ops = || calls.iter().map(|call| &call.op);
        let by_actors = calls.iter().filter(|call| !call.in_setup);
        let settings = Settings::read(settings)?;
        Ok(Stamp {
            can_run_dry: settings.capacity < items::PLENTY
                || ops().any(|op| matches!(op, Op::Exhaust(_))),
            settings,
            missing_shards: op::missing_shards(calls),
            entities: ops().flat_map(Op::entities).cloned().collect(),
            resources: ops().filter_map(|op| Some(op.target()?.resource.clone())).collect(),
            changing: by_actors.filter_map(|call| call.op.writes_meta_of().cloned()).collect(),
            policies: ops().filter_map(|op| op.policy().cloned()).collect(),
        })
    }

    fn notes(&self) -> Vec<String> {
        let note = "An empty bucket earns a token only where a script waits: operations are taken to be quicker than a refill.";
        Vec::from_iter(self.can_run_dry.then(|| note.into()))
    }

    fn misnamed(&self) -> Vec<(usize, String)> {
        self.missing_shards.clone()
    }

    fn inspect(&self, memory: &memory::Memory) -> Vec<(String, String)> {
        memory.inspect()
    }

    fn scenarios() -> Vec<(&'static str, &'static str)> {
        reparent_scenarios::bundled(Self::NAME)
    }

    fn benchmark() -> Option<Benchmark<Self>> {
        Some(benchmark::benchmark())
    }

    fn store(&self, precision: Precision) -> Table {
        settings::empty_table(&self.settings, precision)
    }

    async fn run(&self, cx: &Cx<Self>, op: &Op) -> Outcome {
        let client = &Client { cx, stamp: self };
        let done = |result: Result<(), op::Refusal>| result.map(|()| Outcome::Done);
        let outcome = match op {
            Op::Create { entity, parent } => {
                done(create_entity(client, entity, parent.as_ref()).await)
            }
            Op::Delete(entity) => done(delete_entity(client, entity).await),
            Op::Move { entity, parent } => done(set_parent(client, entity, parent.as_ref()).await),
            Op::SetCascade(policy, cascade) => done(set_cascade(client, policy, *cascade).await),
            Op::Recover => done(recover(client).await),
            Op::OpenOld => done(open_old_client(client).await),
            Op::Acquire(target) => acquire(client, target).await.map(Outcome::Admitted),
            Op::SlowAcquire(target) => slow_acquire(client, target).await.map(Outcome::Admitted),
            Op::Lease(target) => open_lease(client, target).await.map(Outcome::Admitted),
            Op::Adjust(tokens) => done(adjust(client, *tokens).await),
            Op::Rollback => done(rollback(client).await),
            Op::Exhaust(target) => done(exhaust(client, target).await),
            Op::TopUp(bucket) => done(top_up(client, bucket).await),
            Op::Split(target) => done(split(client, target).await),
            Op::Clone(target) => done(clone_shards(client, target).await),
        };
        outcome.unwrap_or_else(Outcome::Refused)
    }

    fn name_request(&self, request: &Request) -> String {
        narrate::name(request)
    }

    fn narrate(&self, exchange: &Exchange<Table>) -> Narration {
        narrate::narrate(exchange)
    }
}
