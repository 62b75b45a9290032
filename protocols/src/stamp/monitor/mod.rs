//! The properties of `stamp`. They are judged from the table, the requests and the results of
//! operations, and never from what the code meant to do.

mod acquires;
mod changes;
pub(super) mod lineage;
mod picture;
mod quiet;
mod stamps;

use std::borrow::Cow;

use reparent_model::dynamo::{Consistency, Failure, Reply, Request, Table, Write};
use reparent_model::{Exchange, Monitor, Node, Report, Scene, Term};

use super::catalog::situation;
use super::client::Stamp;
use super::debit::consume;
use super::items::Record;
use super::narrate::consumption;
use super::op::{Op, Outcome};
use acquires::{Watch, acquire_returned, acquire_started};
use changes::{change_ended, watch_change};
use lineage::StampMonitor;
use picture::describe_table;
use quiet::{healing_probes, judge_recovered, judge_settled};
use stamps::{judge_stamps, mark_early_debit};

impl Monitor<Stamp> for StampMonitor {
    type Watch = Watch;

    /// An acquire is owed more, not less, the later it starts.
    const LATER_STARTS_ARE_STRICTER: bool = true;

    fn observes(stamp: &Stamp, request: &Request) -> bool {
        match request {
            // For the ancestor walk. Such a read could not be fused in any case.
            Request::Get { key, consistency: Consistency::Strong, .. } => {
                matches!(Record::at(key), Record::Meta(entity) if stamp.changing.contains(&entity))
            }
            Request::Get { .. } => false,
            _ => true,
        }
    }

    fn started(&self, scene: &Scene<'_, Stamp>, watch: &mut Watch) {
        let lease = if matches!(scene.op, Op::Lease(_)) {
            Vec::new()
        } else {
            std::mem::take(&mut watch.lease)
        };
        *watch = Watch { lease, ..Watch::default() };
        if let Some(target) = scene.op.acquires() {
            watch.acquire = acquire_started(self, target);
        }
    }

    fn applied(
        &mut self,
        scene: &Scene<'_, Stamp>,
        watch: &mut Watch,
        exchange: &Exchange<Table>,
        report: &mut Report,
    ) {
        if let Request::Write(write) = &exchange.request {
            let write = normalised(write);
            if exchange.reply.is_ok() && is_repeat(watch, &write) {
                report.meet(situation::WRITE_REPEATED);
                acquires::judge_repeat(scene, exchange, report);
            }
            if copies_disagree(watch, &write, &exchange.reply) {
                report.meet(situation::COPIES_DISAGREE);
            }
        }
        mark_early_debit(self, scene.store, exchange, report);
        watch_change(self, scene, &mut watch.change, exchange, report);
        judge_stamps(self, scene, exchange, report);
        acquires::count_tokens(scene, watch, exchange, report);
    }

    fn ended(
        &mut self,
        scene: &Scene<'_, Stamp>,
        watch: &mut Watch,
        outcome: Option<&Outcome>,
        report: &mut Report,
    ) {
        change_ended(self, scene, &mut watch.change, outcome, report);
        if let (Some(target), Some(outcome)) = (scene.op.acquires(), outcome) {
            acquire_returned(self, scene, target, watch, outcome, report);
        }
    }

    fn quiet(&self, _: &Stamp, table: &Table, report: &mut Report) {
        judge_settled(self, table, report);
    }

    fn nothing_to_judge(&self, _: &Stamp, table: &Table) -> Vec<(Term, &'static str)> {
        use super::catalog::property::{BORN_CURRENT, HEALS, NEVER_UNDONE, SETTLED};
        let lacks_buckets = quiet::buckets(table, "BUCKET").next().is_none();
        let about_buckets = [NEVER_UNDONE, BORN_CURRENT, SETTLED, HEALS].into_iter();
        about_buckets.filter(|_| lacks_buckets).map(|property| (property, "bucket")).collect()
    }

    fn probes(&self, _: &Stamp, table: &Table) -> Vec<Vec<Op>> {
        [quiet::recovery_probe(table, self.lineages.keys()), healing_probes(self, table)].concat()
    }

    fn probed(&self, scene: &Scene<'_, Stamp>, _: &Outcome, report: &mut Report) {
        match scene.op {
            Op::Recover => judge_recovered(self, scene.store, report),
            _ => quiet::judge_healed(scene, report),
        }
    }

    fn describe(&self, stamp: &Stamp, table: &Table) -> Vec<String> {
        describe_table(self, table, stamp.settings.count_debits)
    }

    fn tree(&self, _: &Stamp, table: &Table) -> Vec<Node> {
        picture::tree(table)
    }
}

/// What makes two writes copies of each other. A credit is the same one with a cap or without.
fn normalised(write: &Write) -> Cow<'_, Write> {
    let amount = consumption(write);
    let credited = if amount < 0 { Record::bucket(&write.key) } else { None };
    credited.map_or(Cow::Borrowed(write), |bucket| Cow::Owned(consume(&bucket, amount)))
}

/// Whether a write without an idempotency token has landed again: a change, a debit or a refund.
fn is_repeat(watch: &mut Watch, write: &Write) -> bool {
    let counts = consumption(write) != 0
        || matches!(Record::at(&write.key), Record::Meta(_) | Record::Policy(_));
    let is_repeat = watch.landed.contains(write);
    if counts && !is_repeat {
        watch.landed.push(write.clone());
    }
    is_repeat
}

/// Whether a debit or a refund has now both landed and been refused.
fn copies_disagree(watch: &mut Watch, write: &Write, reply: &Reply) -> bool {
    let is_refused = matches!(reply, Err(Failure::Refused(_)));
    if is_refused && consumption(write) != 0 && !watch.refused.contains(write) {
        watch.refused.push(write.clone());
    }
    watch.refused.contains(write) && watch.landed.contains(write)
}
