//! Who is charged: `effective-at-once`, `conserved`, `parent-charged` and `fair-rejection`.
//!
//! Debits are counted from the requests that the table applied.

use std::collections::BTreeMap;

use reparent_model::dynamo::{Action, Edit, Failure, Reason, Table, Write};
use reparent_model::{Exchange, Report, Scene, Term};

use super::lineage::{StampMonitor, meta, true_stamp};
use crate::Stamp;
use crate::stamp::catalog::{property, situation};
use crate::stamp::items::{BucketId, Entity, REFILLED, Record, TOKEN, TOKENS};
use crate::stamp::narrate::{consumption, edits};
use crate::stamp::op::{Op, Outcome, Refusal, Target};

/// What an acquire is owed, and what it has taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Acquire {
    /// The entity's count of writes, if no change was open or abandoned at the start.
    calm_since: Option<u32>,
    /// The cascade's count of lapses, if it was on at the start.
    cascading_since: Option<u32>,
    /// The latest move that had succeeded at the start.
    after_move: Option<usize>,
    /// The net amount taken from each bucket, where it is not 0.
    debits: BTreeMap<BucketId, i64>,
    /// Whether it was admitted, once the caller has been told yes or no.
    admitted: Option<bool>,
}

impl Acquire {
    fn parents(&self, target: &Target) -> Vec<&Entity> {
        let others = self
            .debits
            .iter()
            .filter(|(bucket, amount)| bucket.entity != target.entity && **amount > 0);
        others.map(|(bucket, _)| &bucket.entity).collect()
    }

    fn violate(&self, target: &Target, property: Term, complaint: &str, report: &mut Report) {
        let violation = report
            .violate(property, format!("an acquire for {target} {complaint}"))
            .about(&target.entity);
        self.debits.keys().fold(violation, |violation, bucket| violation.about(&bucket.entity));
    }

    fn judge_conserved(&self, target: &Target, report: &mut Report) {
        let Some(admitted) = self.admitted else { return };
        let on_child = self.debits.keys().filter(|bucket| bucket.entity == target.entity).count();
        let one_each = (self.debits.iter())
            .all(|(bucket, amount)| *amount == TOKEN && bucket.resource == target.resource)
            && on_child == 1
            && self.debits.len() <= 2;
        if if admitted { !one_each } else { !self.debits.is_empty() } {
            let taken: Vec<_> = self
                .debits
                .iter()
                .map(|(bucket, amount)| format!("{} from {bucket}", amount / TOKEN))
                .collect();
            let taken = if taken.is_empty() { "nothing".into() } else { taken.join(", ") };
            let complaint =
                format!("was {} and took {taken}", if admitted { "admitted" } else { "rejected" });
            self.violate(target, property::CONSERVED, &complaint, report);
        }
    }
}

/// What an update takes from the balance, unless it also refills it or sets it.
fn tokens_taken(write: &Write) -> Option<i64> {
    let Action::Update(all) = &write.action else { return None };
    match all.iter().find(|edit| edit.attribute() == TOKENS) {
        _ if edits(write, REFILLED) => None,
        Some(Edit::Add(_, amount)) => Some(-amount),
        Some(_) => None,
        None => Some(0),
    }
}

pub(super) fn count_tokens(
    scene: &Scene<'_, Stamp>,
    watch: &mut Watch,
    exchange: &Exchange<Table>,
    report: &mut Report,
) {
    let bucket_is_gone = exchange.reply == Err(Failure::Refused(vec![Reason::Failed(None)]));
    for write in exchange.request.writes() {
        let (Some(bucket), amount) = (Record::bucket(&write.key), consumption(write)) else {
            continue;
        };
        let debits = &mut watch.acquire.debits;
        // A debit that was deleted with its bucket needs no refund.
        let is_moot_refund = bucket_is_gone && amount < 0 && debits.contains_key(&bucket);
        if exchange.reply.is_err() && !is_moot_refund || amount == 0 && !edits(write, TOKENS) {
            continue;
        }
        if let Some(taken) = tokens_taken(write).filter(|taken| *taken != amount) {
            let complaint = format!(
                "`{}` took {taken} thousandths from {bucket}, and counted {amount}",
                scene.op
            );
            report.violate(property::CONSERVED, complaint).about(&bucket.entity);
        }
        match scene.op {
            Op::Acquire(_) | Op::SlowAcquire(_) | Op::Lease(_) => {
                *debits.entry(bucket).or_default() += amount;
                debits.retain(|_, net| *net != 0);
            }
            Op::Adjust(_) | Op::Rollback => judge_settlement(scene, &watch.lease, &bucket, report),
            Op::Exhaust(_) | Op::TopUp(_) => {}
            op => {
                _ = report
                    .violate(property::CONSERVED, format!("`{op}` changed the tokens of {bucket}"))
            }
        }
    }
    // A late write can upset the books after the caller has had its answer.
    if let Some(target) = scene.op.acquires().filter(|_| exchange.reply.is_ok()) {
        watch.acquire.judge_conserved(target, report);
    }
}

/// A write has landed again. An acquire may yet refund it, but nothing undoes a settlement.
pub(super) fn judge_repeat(
    scene: &Scene<'_, Stamp>,
    exchange: &Exchange<Table>,
    report: &mut Report,
) {
    if matches!(scene.op, Op::Adjust(_) | Op::Rollback) {
        for bucket in
            exchange.request.writes().iter().filter_map(|write| Record::bucket(&write.key))
        {
            report
                .violate(property::CONSERVED, format!("`{}` settled twice on {bucket}", scene.op))
                .about(&bucket.entity);
        }
    }
}

fn judge_settlement(
    scene: &Scene<'_, Stamp>,
    lease: &[BucketId],
    bucket: &BucketId,
    report: &mut Report,
) {
    if !lease.contains(bucket) {
        report.violate(
            property::CONSERVED,
            format!("`{}` settled on {bucket}, which its lease never debited", scene.op),
        );
    }
    let parent_now = lease.first().and_then(|child| meta(scene.store, &child.entity)?.link.parent);
    if lease.get(1) == Some(bucket) && parent_now.as_ref() != Some(&bucket.entity) {
        report.meet(situation::LEASE_SPANNED_MOVE);
    }
}

pub(super) fn acquire_started(monitor: &StampMonitor, target: &Target) -> Acquire {
    let lineage = monitor.lineage(&target.entity);
    let cascade = lineage.cascades.get(&target.resource).filter(|cascade| cascade.is_on);
    Acquire {
        calm_since: (lineage.open == 0 && lineage.abandoned.is_none()).then_some(lineage.writes),
        cascading_since: cascade.map(|cascade| cascade.lapses),
        after_move: lineage.moved,
        ..Acquire::default()
    }
}

pub(super) fn acquire_returned(
    monitor: &StampMonitor,
    scene: &Scene<'_, Stamp>,
    target: &Target,
    watch: &mut Watch,
    outcome: &Outcome,
    report: &mut Report,
) {
    let acquire = &mut watch.acquire;
    acquire.admitted = match outcome {
        Outcome::Admitted(_) => Some(true),
        Outcome::Refused(Refusal::Short(_) | Refusal::Contended) => Some(false),
        _ => None,
    };
    acquire.judge_conserved(target, report);
    match outcome {
        Outcome::Admitted(_) => judge_admission(monitor, scene.store, target, acquire, report),
        Outcome::Refused(Refusal::Short(empty)) => {
            judge_rejection(monitor, target, acquire, empty, report)
        }
        _ => {}
    }
    if let (Op::Lease(_), Outcome::Admitted(_)) = (scene.op, outcome) {
        watch.lease = acquire.debits.keys().cloned().collect();
        watch.lease.sort_by_key(|bucket| bucket.entity != target.entity);
    }
    (acquire.calm_since, acquire.cascading_since, acquire.after_move) = (None, None, None);
}

fn judge_admission(
    monitor: &StampMonitor,
    table: &Table,
    target: &Target,
    acquire: &Acquire,
    report: &mut Report,
) {
    let lineage = monitor.lineage(&target.entity);
    let charged = acquire.parents(target);
    let stamp = true_stamp(table, &target.entity, &target.resource).unwrap_or_default();
    if acquire.calm_since == Some(lineage.writes) && charged != Vec::from_iter(stamp.charges()) {
        let names: Vec<_> = charged.iter().map(|parent| parent.to_string()).collect();
        let charged = if names.is_empty() { "no parent".into() } else { names.join(" and ") };
        let owed = stamp.charges().map_or("none".into(), Entity::to_string);
        let complaint = format!("charged {charged}, and should have charged {owed}");
        acquire.violate(target, property::EFFECTIVE_AT_ONCE, &complaint, report);
    }
    let lapses = lineage.cascades.get(&target.resource).map(|cascade| cascade.lapses);
    if acquire.cascading_since.is_some() && acquire.cascading_since == lapses && charged.is_empty()
    {
        acquire.violate(
            target,
            property::PARENT_CHARGED,
            "charged no parent, though it cascades",
            report,
        );
    }
}

fn judge_rejection(
    monitor: &StampMonitor,
    target: &Target,
    acquire: &Acquire,
    empty: &Entity,
    report: &mut Report,
) {
    let Some(place) = acquire.after_move.filter(|_| *empty != target.entity) else { return };
    let since_move = &monitor.lineage(&target.entity).held[place..];
    if since_move.iter().all(|held| held.link.parent.as_ref() != Some(empty)) {
        let message = format!(
            "an acquire for {target} was rejected because its old parent {empty} has no tokens"
        );
        report.violate(property::FAIR_REJECTION, message).about(&target.entity).about(empty);
    }
}

/// What the monitor remembers of one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Watch {
    pub(super) acquire: Acquire,
    pub(super) change: super::changes::Change,
    /// The buckets that its open lease debited.
    pub(super) lease: Vec<BucketId>,
    /// The writes of this operation that have landed and are not safe to repeat.
    pub(super) landed: Vec<Write>,
    /// Its debits and refunds that have been refused.
    pub(super) refused: Vec<Write>,
}
