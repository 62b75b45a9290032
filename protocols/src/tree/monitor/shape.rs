//! The pointers, and the view and the cache against them.

use std::collections::{BTreeMap, BTreeSet};

use reparent_model::postgres::{Change, Cluster, Name, Row, Value};
use reparent_model::{Node, Report, Scene};

use super::state::{units, violate};
use crate::common::counter::VERSION;
use crate::common::narrate::listed;
use crate::common::{ID, subtrees};
use crate::tree::catalog::property;
use crate::tree::client::Tree;
use crate::tree::op::Outcome;
use crate::tree::schema::{
    self, CACHE, CURRENT, DATABASE, DRAFT, PARENT, PATH, SORT_ORDER, STATUS, UNITS, id,
};

fn parent_of<'a>(cluster: &'a Cluster, unit: &Row) -> Option<&'a Row> {
    cluster.row(DATABASE, UNITS, unit.text(PARENT)?)
}

/// The units from a root down to this one; or, if the pointers never reach a root, a unit that is
/// its own ancestor.
fn path<'a>(cluster: &'a Cluster, unit: &'a Row) -> Result<Vec<Value>, &'a Name> {
    let mut path = Vec::new();
    for ancestor in std::iter::successors(Some(unit), |unit| parent_of(cluster, unit)).map(id) {
        if path.contains(&ancestor.into()) {
            return Err(ancestor);
        }
        path.insert(0, ancestor.into());
    }
    Ok(path)
}

/// A unit for a picture, with its row of the cache as its copy.
pub(super) fn node(cluster: &Cluster, unit: &Row) -> Node {
    let cached =
        cluster.row(DATABASE, CACHE, id(unit)).filter(|row| *row.get(CURRENT) == true.into());
    let copy = cached.map(|row| {
        let agrees = path(cluster, unit).is_ok_and(|path| path == row.list(PATH));
        (format!("cache: {}", listed(row.list(PATH), "/")), !agrees)
    });
    let status = unit.text(STATUS).filter(|status| *status != DRAFT);
    Node::new(id(unit), unit.text(PARENT)).note(status.map_or("", |status| status)).copies(copy)
}

/// A change can put only its unit and those below it out of place, and an edit or a new sort order none.
pub(super) fn judge_commit(scene: &Scene<'_, Tree>, committed: &[&Change], report: &mut Report) {
    let reshaped = committed.iter().filter(|change| change.table == UNITS).filter(|change| {
        let shape = |unit: &Row| [PARENT, STATUS].map(|column| unit.get(column).clone());
        change.before.as_ref().map(shape) != change.after.as_ref().map(shape)
    });
    let keys = reshaped
        .filter_map(|change| Some(change.before.as_ref().or(change.after.as_ref())?.get(ID)));
    judge_units(scene, subtrees(scene.store, (DATABASE, UNITS, PARENT), keys).into_iter(), report);
}

fn judge_units<'a>(
    scene: &Scene<'a, Tree>,
    units: impl Iterator<Item = &'a Row>,
    report: &mut Report,
) {
    let mut lost = Vec::new();
    for unit in units {
        let name = id(unit);
        match path(scene.store, unit).map(|path| path.len() - 1) {
            Ok(depth) => {
                if let Some(limit) = scene.protocol.max_depth.filter(|limit| depth > *limit) {
                    violate(
                        report,
                        property::MAX_DEPTH,
                        format!("{name} is at depth {depth}, and the limit is {limit}"),
                    );
                }
            }
            Err(looped) => {
                lost.push(name);
                if looped == name {
                    violate(report, property::ACYCLIC, format!("{name} is its own ancestor"));
                }
            }
        }
        if let Some(parent) = parent_of(scene.store, unit)
            .filter(|parent| schema::is_live(unit) && !schema::is_live(parent))
        {
            violate(
                report,
                property::LIVE_PARENT,
                format!("{name} is live, and its parent {} is {}", id(parent), parent.get(STATUS)),
            );
        }
    }
    if !lost.is_empty() {
        violate(
            report,
            property::VIEW_COMPLETE,
            format!("no root leads to {}, so the view leaves them out", listed(lost, ", ")),
        );
    }
}

/// What the view really returns.
pub(super) fn judge_listing(cluster: &Cluster, outcome: &Outcome, report: &mut Report) {
    let Outcome::Listed(listing) = outcome else {
        return violate(
            report,
            property::VIEW_COMPLETE,
            format!("the view cannot be read: {outcome}"),
        );
    };
    let mut places = BTreeMap::<_, Vec<_>>::new();
    listing
        .iter()
        .enumerate()
        .for_each(|(place, unit)| places.entry(unit).or_default().push(place));
    let places = |unit: &Row| places.get(id(unit)).map_or(&[][..], Vec::as_slice);
    for unit in units(cluster).filter(|unit| places(unit).len() != 1) {
        violate(
            report,
            property::VIEW_COMPLETE,
            format!("the view lists {} {} times", id(unit), places(unit).len()),
        );
    }
    let mut due: Vec<_> = units(cluster).filter(|unit| places(unit).len() == 1).collect();
    due.sort_by_key(|unit| (unit.get(PARENT), unit.get(SORT_ORDER), id(unit)));
    for (senior, junior) in due.iter().zip(due.iter().skip(1)) {
        if senior.get(PARENT) == junior.get(PARENT) && places(junior) < places(senior) {
            violate(
                report,
                property::VIEW_COMPLETE,
                format!("the view lists {} before {}", id(junior), id(senior)),
            );
        }
    }
}

fn current_rows(cluster: &Cluster) -> impl Iterator<Item = &Row> {
    cluster.rows(DATABASE, CACHE).filter(|row| *row.get(CURRENT) == true.into())
}

pub(super) fn judge_cache(cluster: &Cluster, report: &mut Report) {
    for row in current_rows(cluster) {
        let unit = cluster.row(DATABASE, UNITS, id(row));
        let due = unit.and_then(|unit| Some(schema::cached(unit, &path(cluster, unit).ok()?)));
        let told = |row: &Row| listed(row.list(PATH), "/");
        let view = match due {
            Some(due) if due == row.with(VERSION, Value::Null) => continue,
            Some(due) if due.list(PATH) == row.list(PATH) => {
                format!("gives it the sort order {}", due.get(SORT_ORDER))
            }
            Some(due) => format!("has {}", told(&due)),
            None => format!("has no {}", id(row)),
        };
        violate(
            report,
            property::CACHE_AGREES,
            format!("the cache has {}, and the view {view}", told(row)),
        );
    }
}

pub(super) fn judge_rebuilt(cluster: &Cluster, report: &mut Report) {
    let cached: BTreeSet<_> = current_rows(cluster).map(id).collect();
    for unit in units(cluster).filter(|unit| !cached.contains(id(unit))) {
        violate(
            report,
            property::CACHE_AGREES,
            format!("a rebuild leaves {} out of the cache", id(unit)),
        );
    }
    judge_cache(cluster, report);
}
