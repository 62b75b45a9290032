//! The tree itself: `tree-sound`.

use reparent_model::postgres::{Change, Cluster, Name, Row};
use reparent_model::{Report, Scene};

use super::{Referee, path_of};
use crate::common::ID;
use crate::outbox::Outbox;
use crate::outbox::catalog::{property, situation};
use crate::outbox::schema::{self, NODES, PARENT, TREE};

impl Referee {
    /// Judges the tree after a commit, and returns whether that changed a path.
    pub(super) fn follow_nodes(
        &mut self,
        scene: &Scene<'_, Outbox>,
        committed: &[&Change],
        report: &mut Report,
    ) -> bool {
        let mut moved = false;
        for change in committed.iter().filter(|change| change.table == NODES) {
            let Some(before) = &change.before else { continue };
            let (node, path) = (schema::name(before, ID), schema::path(before));
            if path != path_of(scene.store, node) {
                self.former_paths.entry(node.clone()).or_default().insert(path.clone());
                moved = true;
            }
        }
        if moved {
            report.meet(situation::MOVE_COMMITTED);
        }
        let nodes = || scene.store.rows(TREE, NODES);
        let flaw = nodes().find_map(|node| cycle(scene.store, schema::name(node, ID)));
        if let Some(flaw) = flaw.or_else(|| nodes().find_map(|node| misplacement(scene, node))) {
            report.violate(property::TREE_SOUND, flaw).about(TREE);
        }
        moved
    }
}

fn cycle(cluster: &Cluster, node: &Name) -> Option<String> {
    let parent = |node: &&Name| cluster.row(TREE, NODES, *node)?.text(PARENT);
    let mut ancestors =
        std::iter::successors(parent(&node), parent).take(cluster.rows(TREE, NODES).count());
    ancestors.any(|ancestor| ancestor == node).then(|| format!("{node} is its own ancestor"))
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
