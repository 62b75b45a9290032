//! Once all is quiet: `settled` and `heals`.

use reparent_model::dynamo::Table;
use reparent_model::{Report, Scene};

use super::changes::cycle_through;
use super::lineage::{StampMonitor, meta, true_stamp};
use crate::Stamp;
use crate::stamp::catalog::{property, situation};
use crate::stamp::items::{BucketId, Entity, Image, MARKER, Record, TOKEN};
use crate::stamp::narrate::parent;
use crate::stamp::op::{Op, Target};

pub(super) fn buckets<'a>(
    table: &'a Table,
    prefix: &'a str,
) -> impl Iterator<Item = (BucketId, Image)> {
    table.items(prefix).filter_map(|(key, item)| Some((Record::bucket(key)?, Image::of(item))))
}

/// What is wrong with the stamp of each of a live entity's buckets.
fn unsettled(table: &Table, entity: &Entity) -> Vec<(BucketId, String)> {
    unsettled_under(table, &entity.bucket_prefix())
}

/// The same for the buckets whose partition key begins with `prefix`.
fn unsettled_under(table: &Table, prefix: &str) -> Vec<(BucketId, String)> {
    let complaint = |(bucket, image): (BucketId, Image)| {
        let (has, truth) = (image.stamp, true_stamp(table, &bucket.entity, &bucket.resource)?);
        let complaint = if has.link.parent != truth.link.parent {
            format!("{bucket} names {}, but META names {}", parent(&has.link), parent(&truth.link))
        } else if has.cascade != truth.cascade {
            format!(
                "{bucket} {}",
                if has.cascade {
                    "cascades, but should not"
                } else {
                    "does not cascade, but should"
                }
            )
        } else {
            return None;
        };
        Some((bucket, complaint))
    };
    buckets(table, prefix).filter_map(complaint).collect()
}

fn report_unsettled<'a>(
    table: &Table,
    entities: impl Iterator<Item = &'a Entity>,
    when: &str,
    report: &mut Report,
) {
    for entity in entities {
        for (_, complaint) in unsettled(table, entity) {
            report.violate(property::SETTLED, format!("{when}, and {complaint}")).about(entity);
        }
    }
}

fn is_marked(table: &Table, entity: &Entity) -> bool {
    table.item(&entity.meta_key()).is_some_and(|meta| meta.get(MARKER).is_some())
}

/// One run of the recovery process, if any of `entities` is marked.
pub(super) fn recovery_probe<'a>(
    table: &Table,
    mut entities: impl Iterator<Item = &'a Entity>,
) -> Vec<Vec<Op>> {
    Vec::from_iter(entities.any(|entity| is_marked(table, entity)).then(|| vec![Op::Recover]))
}

pub(super) fn judge_healed(scene: &Scene<'_, Stamp>, report: &mut Report) {
    let (entity, only) = match scene.op {
        Op::Move { entity, .. } => (entity, None),
        Op::SlowAcquire(target) => (&target.entity, target.shard.map(|shard| target.bucket(shard))),
        _ => unreachable!("a probe ends in a move or a slow pass"),
    };
    let found = match &only {
        Some(bucket) => unsettled_under(scene.store, &bucket.key().partition),
        None => unsettled(scene.store, entity),
    };
    for (bucket, complaint) in found {
        if only.as_ref().is_none_or(|only| *only == bucket) {
            report
                .violate(property::HEALS, format!("even after `{}`, {complaint}", scene.op))
                .about(entity);
        }
    }
}

/// An entity whose fan-out is marked as owed is judged after the recovery probe instead.
pub(super) fn judge_settled(monitor: &StampMonitor, table: &Table, report: &mut Report) {
    let is_stranded = |entity: &Entity| {
        let parent = meta(table, entity).and_then(|meta| meta.link.parent);
        parent.is_some_and(|parent| {
            meta(table, &parent).is_none() || cycle_through(table, &parent).is_some()
        })
    };
    if monitor
        .lineages
        .keys()
        .any(|entity| is_stranded(entity) && !unsettled(table, entity).is_empty())
    {
        report.meet(situation::MOVE_CANNOT_REPEAT);
    }
    let entities = monitor.lineages.keys().filter(|entity| !is_marked(table, entity));
    report_unsettled(table, entities, "all is quiet", report);
}

pub(super) fn judge_recovered(monitor: &StampMonitor, table: &Table, report: &mut Report) {
    report_unsettled(table, monitor.lineages.keys(), "the recovery process has run", report);
}

/// For each live entity that has ever had a parent: its move again, and a slow pass on each
/// of its buckets, with tokens to spare.
pub(super) fn healing_probes(monitor: &StampMonitor, table: &Table) -> Vec<Vec<Op>> {
    let mut probes = Vec::new();
    for (entity, lineage) in &monitor.lineages {
        let had_parent = lineage.held.iter().any(|held| held.link.parent.is_some());
        let Some(meta) = meta(table, entity).filter(|_| had_parent) else { continue };
        let parent = meta.link.parent;
        let parents = parent.iter().map(Entity::bucket_prefix);
        let mut empty = Vec::new();
        for prefix in parents.chain([entity.bucket_prefix()]) {
            empty.extend(
                buckets(table, &prefix)
                    .filter(|(_, image)| image.balance.tokens < TOKEN)
                    .map(|(bucket, _)| bucket),
            );
        }
        probes.push(vec![Op::Move { entity: entity.clone(), parent }]);
        for (BucketId { entity, resource, shard }, _) in buckets(table, &entity.bucket_prefix()) {
            let top_ups =
                empty.iter().filter(|bucket| bucket.resource == resource).cloned().map(Op::TopUp);
            let pass =
                Op::SlowAcquire(Target { entity, resource: resource.clone(), shard: Some(shard) });
            probes.push(top_ups.chain([pass]).collect());
        }
    }
    probes
}
