//! Writes of stamps: `never-undone` and `born-current`.

use reparent_model::dynamo::{Item, Response, Table};
use reparent_model::{Exchange, Report, Scene};

use super::lineage::{Held, StampMonitor, meta, true_stamp};
use crate::Stamp;
use crate::stamp::catalog::{property, situation};
use crate::stamp::items::{BucketId, BucketStamp, CASCADE, Link, Record};
use crate::stamp::narrate::{consumption, edits, link};

impl Held {
    fn is_copied_by(&self, stamp: &Link) -> bool {
        *stamp == self.link || self.is_legacy && *stamp == self.link.parent_only()
    }
}

/// The latest place in the history of `bucket`'s entity at which META held `stamp`.
pub(super) fn place_of(monitor: &StampMonitor, bucket: &BucketId, stamp: &Link) -> Option<usize> {
    monitor.lineage(&bucket.entity).held.iter().rposition(|held| held.is_copied_by(stamp))
}

pub(super) fn judge_stamps(
    monitor: &StampMonitor,
    scene: &Scene<'_, Stamp>,
    exchange: &Exchange<Table>,
    report: &mut Report,
) {
    for change in &exchange.changes {
        let (Some(bucket), Some(after)) = (Record::bucket(&change.key), &change.after) else {
            continue;
        };
        match &change.before {
            None => judge_birth(monitor, scene.store, &bucket, after, report),
            Some(before) => {
                judge_restamp(monitor, &bucket, &Link::of(before), &Link::of(after), report)
            }
        }
    }
    if exchange.reply.is_ok() {
        for write in exchange.request.writes().iter().filter(|write| edits(write, CASCADE)) {
            let Some(bucket) = Record::bucket(&write.key) else { continue };
            mark_stale_stamp(scene.store, &bucket, consumption(write) > 0, report);
        }
    }
}

/// Marks a debit that finds a stamp which an admin operation has yet to put right.
pub(super) fn mark_early_debit(
    monitor: &StampMonitor,
    table: &Table,
    exchange: &Exchange<Table>,
    report: &mut Report,
) {
    let ([write], Ok(Response::Written(Some(item)))) = (exchange.request.writes(), &exchange.reply)
    else {
        return;
    };
    let Some(bucket) = Record::bucket(&write.key).filter(|_| consumption(write) > 0) else {
        return;
    };
    let truth = || true_stamp(table, &bucket.entity, &bucket.resource).unwrap_or_default();
    if monitor.lineage(&bucket.entity).open > 0
        && truth().charges() != BucketStamp::of(item).charges()
    {
        report.meet(situation::DEBIT_AHEAD_OF_CHANGE);
    }
}

fn judge_birth(
    monitor: &StampMonitor,
    table: &Table,
    bucket: &BucketId,
    item: &Item,
    report: &mut Report,
) {
    let born = Link::of(item);
    if true_stamp(table, &bucket.entity, &bucket.resource)
        .is_some_and(|truth| truth.link == born && truth.cascade != BucketStamp::of(item).cascade)
    {
        report.meet(situation::CREATED_WITH_OLD_POLICY);
    }
    let exists = meta(table, &bucket.entity).is_some();
    let current = monitor.lineage(&bucket.entity).held.last().filter(|_| exists);
    if !current.map_or(born == Link::default(), |held| held.is_copied_by(&born)) {
        let truth = current
            .map_or("there was no META".into(), |held| format!("META had {}", link(&held.link)));
        let message = format!("{bucket} was created with {} when {truth}", link(&born));
        report.violate(property::BORN_CURRENT, message).about(&bucket.entity);
    }
}

fn judge_restamp(
    monitor: &StampMonitor,
    bucket: &BucketId,
    old: &Link,
    new: &Link,
    report: &mut Report,
) {
    let message = match (place_of(monitor, bucket, old), place_of(monitor, bucket, new)) {
        _ if old == new => return,
        (_, None) => {
            format!("{bucket} went from {} to {}, which META never had", link(old), link(new))
        }
        (Some(from), Some(to)) if to < from => {
            format!("{bucket} went back from {} to {}", link(old), link(new))
        }
        _ => return,
    };
    report.violate(property::NEVER_UNDONE, message).undoes(bucket).about(&bucket.entity);
}

/// Marks a stamp that has just been written from a predecessor's META or from an old policy.
fn mark_stale_stamp(table: &Table, bucket: &BucketId, by_slow_pass: bool, report: &mut Report) {
    let written = table.item(&bucket.key()).map(BucketStamp::of);
    let Some((written, truth)) = written.zip(true_stamp(table, &bucket.entity, &bucket.resource))
    else {
        return;
    };
    if written.link.incarnation.is_some() && written.link.incarnation != truth.link.incarnation {
        report.meet(if by_slow_pass {
            situation::PREDECESSOR_COMMITTED
        } else {
            situation::FAN_OUT_CROSSED_RECREATE
        });
    } else if written.link == truth.link && written.cascade != truth.cascade {
        report.meet(if by_slow_pass {
            situation::SLOW_PASS_STAMPED_OLD_POLICY
        } else {
            situation::FAN_OUT_STAMPED_OLD_POLICY
        });
    }
}
