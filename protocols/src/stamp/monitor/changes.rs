//! Admin operations: `moved-once`, `acyclic` and `parent-exists`, and the history of META that the
//! other properties are judged against.

use reparent_model::dynamo::{self, Action, Request, Table, Write};
use reparent_model::{Exchange, Outcome as _, Report, Scene};

use super::lineage::{Held, StampMonitor, meta, true_stamp};
use crate::Stamp;
use crate::stamp::catalog::{property, situation};
use crate::stamp::items::{Entity, GENERATION, MARKER, Meta, Record};
use crate::stamp::narrate::clears_marker;
use crate::stamp::op::{Op, Outcome};

/// What an admin operation has done so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Change {
    /// For each entity that it has written to, the numbers of its first and last writes.
    wrote: Vec<(Entity, u32, u32)>,
    /// The ancestors that a move has read, and how many writes each had had.
    walked: Vec<(Entity, u32)>,
    /// The place in the entity's history of a move's write.
    moved: Option<usize>,
    /// Whether it succeeded, once it has ended.
    succeeded: Option<bool>,
}

/// The entities that `op` changes, if it is an admin operation.
fn changed_by<'a>(stamp: &'a Stamp, op: &'a Op) -> Vec<&'a Entity> {
    match op.policy() {
        Some(policy) => {
            policy.entity().map_or_else(|| stamp.entities.iter().collect(), |entity| vec![entity])
        }
        None => op.writes_meta_of().into_iter().collect(),
    }
}

/// Whether a write changes what stamps should say, or deletes a bucket.
fn is_a_change(write: &Write) -> bool {
    match Record::at(&write.key) {
        Record::Meta(_) => write.action != Action::Check && !clears_marker(write),
        Record::Policy(_) => true,
        Record::Bucket(_) => write.action == Action::Delete,
        Record::Entry(_)
        | Record::Directory(_)
        | Record::Version
        | Record::Audit
        | Record::Other(_) => false,
    }
}

pub(super) fn watch_change(
    monitor: &mut StampMonitor,
    scene: &Scene<'_, Stamp>,
    change: &mut Change,
    exchange: &Exchange<Table>,
    report: &mut Report,
) {
    match (&exchange.request, &exchange.reply) {
        (Request::Get { key, .. }, _)
            if matches!(scene.op, Op::Move { .. }) && change.wrote.is_empty() =>
        {
            if let Record::Meta(ancestor) = Record::at(key) {
                let writes = monitor.lineage(&ancestor).writes;
                change.walked.push((ancestor, writes));
            }
        }
        (query @ Request::QueryIndex { index, .. }, Ok(page))
            if index != MARKER && scene.store.omits(query, page) =>
        {
            report.meet(situation::INDEX_MISSED_BUCKET)
        }
        (request, Ok(_)) => {
            if matches!(scene.op, Op::Delete(_)) && deletes_policy_in_use(scene.store, exchange) {
                report.meet(situation::POLICY_DELETED_LATE);
            }
            for write in request.writes().iter().filter(|write| is_a_change(write)) {
                let made = exchange.changes.iter().find(|made| made.key == write.key);
                if let (Record::Meta(entity), Some(made)) = (Record::at(&write.key), made) {
                    meta_changed(monitor, scene, change, &entity, made, report);
                }
                for entity in changed_by(scene.protocol, scene.op) {
                    count_write(monitor, scene, change, entity, report);
                }
            }
        }
        _ => {}
    }
}

fn count_write(
    monitor: &mut StampMonitor,
    scene: &Scene<'_, Stamp>,
    change: &mut Change,
    entity: &Entity,
    report: &mut Report,
) {
    let lineage = monitor.lineage_mut(entity);
    lineage.writes += 1;
    match (change.succeeded, change.wrote.iter_mut().find(|(written, ..)| written == entity)) {
        (None, Some((_, _, last))) => *last = lineage.writes,
        (None, None) => {
            lineage.open += 1;
            change.wrote.push((entity.clone(), lineage.writes, lineage.writes));
        }
        // A late write. If its caller was told that all went well, acquires are still owed that.
        (Some(true), _) => {}
        (Some(false), _) => {
            lineage.abandoned = Some(lineage.writes);
            report.meet(situation::CHANGE_ABANDONED);
        }
    }
    change.walked.clear();
    for resource in &scene.protocol.resources {
        let is_on = true_stamp(scene.store, entity, resource).is_some_and(|stamp| stamp.cascade);
        let cascade = lineage.cascades.entry(resource.clone()).or_default();
        cascade.lapses += u32::from(cascade.is_on && !is_on);
        cascade.is_on = is_on;
    }
}

fn meta_changed(
    monitor: &mut StampMonitor,
    scene: &Scene<'_, Stamp>,
    change: &mut Change,
    entity: &Entity,
    made: &dynamo::Change,
    report: &mut Report,
) {
    let Some(item) = made.after.as_ref().filter(|item| Meta::live(item).is_some()) else {
        if has_bucket(scene.store, entity) {
            report.meet(situation::BUCKET_OUTLIVED_ENTITY);
        }
        return;
    };
    let link = Meta::of(item).link;
    let held = &mut monitor.lineage_mut(entity).held;
    if held.is_empty() && has_bucket(scene.store, entity) {
        report.meet(situation::BUCKET_PRECEDED_ENTITY);
    }
    held.push(Held { link: link.clone(), is_legacy: item.get(GENERATION).is_none() });
    let place = held.len() - 1;

    if matches!(scene.op, Op::Move { .. }) {
        if change
            .walked
            .iter()
            .any(|(ancestor, writes)| monitor.lineage(ancestor).writes != *writes)
        {
            report.meet(situation::WALK_OUTDATED);
        }
        if let Some(first) = change.moved.replace(place) {
            if first + 1 < place {
                report.meet(situation::LATER_MOVE_REPLACED);
            }
            report
                .violate(property::MOVED_ONCE, format!("`{}` changed META a second time", scene.op))
                .about(entity);
        }
    }
    judge_parent(scene, entity, link.parent.as_ref(), report);
    if let Some(cycle) = cycle_through(scene.store, entity) {
        if matches!(scene.op, Op::Create { .. }) {
            report.meet(situation::CREATE_CLOSED_CYCLE);
        }
        let names: Vec<_> = cycle.iter().chain([entity]).map(Entity::to_string).collect();
        let violation = report.violate(
            property::ACYCLIC,
            format!("{entity} is its own ancestor: {}", names.join(" → ")),
        );
        cycle.iter().fold(violation, |violation, member| violation.about(member));
    }
}

pub(super) fn change_ended(
    monitor: &mut StampMonitor,
    scene: &Scene<'_, Stamp>,
    change: &mut Change,
    outcome: Option<&Outcome>,
    report: &mut Report,
) {
    if changed_by(scene.protocol, scene.op).is_empty() {
        return;
    }
    let succeeded = outcome.is_some_and(Outcome::succeeded);
    change.succeeded = Some(succeeded);
    change.walked.clear();
    for (entity, first, last) in std::mem::take(&mut change.wrote) {
        let lineage = monitor.lineage_mut(&entity);
        lineage.open -= 1;
        if succeeded {
            lineage.abandoned.take_if(|abandoned| *abandoned < first);
            lineage.moved = lineage.moved.max(change.moved);
        } else {
            lineage.abandoned = lineage.abandoned.max(Some(last));
            report.meet(situation::CHANGE_ABANDONED);
        }
    }
}

/// An operation has written this `parent` on META.
fn judge_parent(
    scene: &Scene<'_, Stamp>,
    entity: &Entity,
    parent: Option<&Entity>,
    report: &mut Report,
) {
    let Some(parent) = parent.filter(|parent| meta(scene.store, parent).is_none()) else { return };
    let verb = match scene.op {
        Op::Move { .. } => "moved",
        Op::Create { .. } => {
            report.meet(situation::CREATED_UNDER_MISSING);
            "created"
        }
        _ => return,
    };
    let message = format!("{entity} was {verb} under {parent}, which does not exist");
    report.violate(property::PARENT_EXISTS, message).about(entity).about(parent);
}

/// The entity and its ancestors, if they lead back to it.
pub(super) fn cycle_through(table: &Table, entity: &Entity) -> Option<Vec<Entity>> {
    let mut path = vec![entity.clone()];
    loop {
        let parent = meta(table, &path[path.len() - 1])?.link.parent?;
        if path.contains(&parent) {
            return (parent == *entity).then_some(path);
        }
        path.push(parent);
    }
}

fn has_bucket(table: &Table, entity: &Entity) -> bool {
    table.items(&entity.bucket_prefix()).next().is_some()
}

fn deletes_policy_in_use(table: &Table, exchange: &Exchange<Table>) -> bool {
    exchange.changes.iter().any(|made| match Record::at(&made.key) {
        Record::Policy(policy) => policy
            .entity()
            .is_some_and(|entity| meta(table, entity).is_some() && has_bucket(table, entity)),
        _ => false,
    })
}
