//! The tree itself: `tree-sound`.

use std::collections::BTreeMap;
use std::sync::Arc;

use reparent_model::postgres::{Change, Cluster, Name, Row};
use reparent_model::{Report, Scene};

use super::access::note_former_owners;
use super::lineage::{OutboxMonitor, lineage, path_of};
use crate::common::{ID, subtrees};
use crate::outbox::catalog::{property, situation};
use crate::outbox::client::Outbox;
use crate::outbox::schema::{self, NODES, PARENT, PATH, TREE};

/// The nodes that a commit has written, and those below them. No other's place can have changed.
pub(super) fn affected<'a>(cluster: &'a Cluster, committed: &[&'a Change]) -> Vec<&'a Row> {
    let changes = committed.iter().filter(|change| change.table == NODES);
    let keys = changes.filter_map(|change| Some(change.after.as_ref()?.get(ID)));
    subtrees(cluster, (TREE, NODES, PARENT), keys)
}

/// Judges the `nodes` that a commit has affected, and returns whether it changed a path.
pub(super) fn follow_nodes(
    monitor: &mut OutboxMonitor,
    scene: &Scene<'_, Outbox>,
    committed: &[&Change],
    nodes: &[&Row],
    report: &mut Report,
) -> bool {
    let changes: Vec<_> =
        committed.iter().copied().filter(|change| change.table == NODES).collect();
    let differs = |change: &Change, column| {
        change
            .before
            .as_ref()
            .zip(change.after.as_ref())
            .is_some_and(|(old, new)| old.get(column) != new.get(column))
    };
    let moved = changes.iter().any(|change| differs(change, PATH));
    if moved {
        report.meet(situation::MOVE_COMMITTED);
    }
    let repointed: Vec<_> =
        changes.iter().copied().filter(|change| differs(change, PARENT)).collect();
    let mut lost = BTreeMap::new();
    for node in nodes.iter().filter(|_| !repointed.is_empty()).map(|row| schema::name(row, ID)) {
        let former = lineage(scene.store, node, &repointed);
        if former != lineage(scene.store, node, &[]) {
            Arc::make_mut(&mut monitor.former_paths)
                .entry(node.clone())
                .or_default()
                .insert(former.clone());
            lost.insert(node, former);
        }
    }
    note_former_owners(monitor, scene, &lost);
    let flaw = nodes.iter().find_map(|node| cycle(scene.store, schema::name(node, ID)));
    if let Some(flaw) = flaw.or_else(|| nodes.iter().find_map(|node| misplacement(scene, node))) {
        report.violate(property::TREE_SOUND, flaw).about(TREE);
    }
    moved
}

fn cycle(cluster: &Cluster, node: &Name) -> Option<String> {
    let owners = lineage(cluster, node, &[]);
    let above_all = cluster.row(TREE, NODES, &owners.labels()[0])?.text(PARENT)?;
    (above_all == node).then(|| format!("{node} is its own ancestor"))
}

fn misplacement(scene: &Scene<'_, Outbox>, row: &Row) -> Option<String> {
    let (node, path, parent) = (schema::name(row, ID), schema::path(row), row.text(PARENT));
    let due =
        parent.map(|parent| path_of(scene.store, parent).clone()).unwrap_or_default().child(node);
    if *path != due {
        return Some(format!("{node} has the path {path}, though its parent's makes it {due}"));
    }
    let parent = parent.filter(|parent| !scene.protocol.settings.takes(parent, node))?;
    Some(format!("{node} is under {parent}, whose level does not take it"))
}
