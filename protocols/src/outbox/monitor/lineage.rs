//! What the monitor remembers, and who owns each node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reparent_model::postgres::{Change, Cluster, Name, Path, Value};

use crate::common::{ID, Overlap};
use crate::outbox::schema;
use crate::outbox::schema::{NODES, PARENT, TREE};

/// The checker copies it at each event, and few of those change what is behind an `Arc`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OutboxMonitor {
    /// The lineages that each node has had and lost.
    pub(super) former_paths: Arc<BTreeMap<Name, BTreeSet<Path>>>,
    /// The scopes that have owned each row and lost it.
    pub(super) former_owners: Arc<BTreeMap<RowId, BTreeSet<Name>>>,
    /// Each service, with the id of each committed event that it has not applied.
    pub(super) pending: BTreeSet<(Name, i64)>,
    pub(super) overlap: Overlap,
}

/// The path of a node that a row or a path names. Nothing deletes a node.
pub(super) fn path_of<'a>(cluster: &'a Cluster, node: &Name) -> &'a Path {
    schema::path(cluster.row(TREE, NODES, node).expect("a node is named only once it exists"))
}

/// The node's owners: itself and all that the parent pointers put above it, outermost first. A race
/// can leave its stored path saying otherwise. The pointers are taken as they were before `undone`.
pub(super) fn lineage(cluster: &Cluster, node: &Name, undone: &[&Change]) -> Path {
    let parent = |node: &Name| {
        let earlier = undone
            .iter()
            .filter_map(|change| change.before.as_ref())
            .find(|row| row.text(ID) == Some(node));
        earlier.or_else(|| cluster.row(TREE, NODES, node))?.text(PARENT)
    };
    let mut owners = vec![node];
    while let Some(above) = parent(owners[owners.len() - 1]).filter(|above| !owners.contains(above))
    {
        owners.push(above);
    }
    owners.into_iter().rev().cloned().collect()
}

/// A row's service, table and key.
pub(super) type RowId = (Name, Name, Value);
