//! What has been committed between two states of the data, row by row.

use itertools::Itertools;

use crate::connect::connection::Row;
use crate::graph::Graph;
use crate::graph::state::StateId;
use crate::graph::step::DataId;
use crate::graph::tables::difference;
use crate::sandbox::schema::RelationId;

/// One row before and after. An added row has nothing before, and a removed one nothing after.
pub(crate) struct RowChange {
    pub(crate) table: RelationId,
    pub(crate) old: Option<Row>,
    pub(crate) new: Option<Row>,
}

impl RowChange {
    pub(crate) fn row(&self) -> &Row {
        self.new.as_ref().or(self.old.as_ref()).expect("a change has a row")
    }

    /// The positions of the columns that an update has changed.
    pub(crate) fn columns(&self) -> Vec<usize> {
        let both = self.old.iter().flatten().zip(self.new.iter().flatten());
        both.positions(|(old, new)| old != new).collect()
    }

    pub(crate) fn is_update(&self) -> bool {
        self.old.is_some() && self.new.is_some()
    }
}

/// In a table with no key, an update is a removal and an addition.
pub(crate) fn changes(graph: &Graph, states: [StateId; 2]) -> Vec<RowChange> {
    between(graph, states.map(|state| graph.states[state].data))
}

pub(crate) fn between(graph: &Graph, [before, after]: [DataId; 2]) -> Vec<RowChange> {
    let mut changes = Vec::new();
    for (&table, saved) in graph.tables.saved.iter().filter(|_| before != after) {
        let [before, after] =
            [before, after].map(|data| graph.tables.rows(table, &graph.data[data]));
        let (added, mut removed) = difference(&before, &after);
        for new in added {
            let is_same = |old: &Row| {
                !saved.key.is_empty() && saved.key.iter().all(|at| old[*at] == new[*at])
            };
            let old = removed.iter().position(is_same).map(|index| removed.remove(index));
            changes.push(RowChange { table, old, new: Some(new) });
        }
        changes.extend(removed.into_iter().map(|old| RowChange {
            table,
            old: Some(old),
            new: None,
        }));
    }
    changes
}
