//! The committed data, as its difference from what the setup has left.
//!
//! A table is saved only once an operation is about to write it, so tables that none touches cost nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};
use reparent_apps::failure::Result;
use reparent_apps::judge::serial::SequenceStart;

use super::state::Config;
use crate::connect::connection::{Connection, Row};
use crate::sandbox::saved::{SavedSequence, SavedTable};
use crate::sandbox::schema::{RelationId, Schema};

/// How the tables differ from what the setup has left.
pub(crate) type Data = Vec<Difference>;
/// The same for the sequences, each with its `last_value` and `is_called`.
pub(crate) type Sequences = Vec<(RelationId, Row)>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Difference {
    pub(crate) table: RelationId,
    /// Both are sorted.
    pub(crate) added: Vec<Row>,
    pub(crate) removed: Vec<Row>,
}

#[derive(Default)]
pub(crate) struct Tables {
    pub(crate) saved: BTreeMap<RelationId, Arc<SavedTable>>,
    pub(crate) sequences: BTreeMap<RelationId, SavedSequence>,
    /// The tables in which a setup with mirrored random values leaves other rows, with those rows.
    pub(crate) mirrored: BTreeMap<RelationId, Arc<SavedTable>>,
}

impl Tables {
    /// `mirrored` is a session on a second database, whose setup has had mirrored random values.
    pub(crate) fn new(
        schema: &Schema,
        controller: &mut Connection,
        mirrored: &mut Connection,
    ) -> Result<Tables> {
        let mut tables = Tables::default();
        for (id, table) in
            schema.relations.iter().enumerate().filter(|(_, relation)| relation.kind == 'r')
        {
            let own = SavedTable::read(controller, table)?;
            let other = own.as_in(mirrored)?;
            if own.rows != other.rows {
                tables.saved.insert(id, own.into());
                tables.mirrored.insert(id, other.into());
            }
        }
        Ok(tables)
    }

    /// Whether the setup has left random values.
    pub(crate) fn are_random(&self) -> bool {
        !self.mirrored.is_empty()
    }

    pub(crate) fn mirrored(
        &self,
        config: &Config,
    ) -> impl Iterator<Item = (&RelationId, &Arc<SavedTable>)> {
        let is_mirrored = config.variant.randomness.is_mirrored;
        self.mirrored.iter().filter(move |_| is_mirrored)
    }

    /// The data with which a run begins.
    pub(crate) fn first(&self, config: &Config) -> Data {
        let of = |(table, other): (&RelationId, &Arc<SavedTable>)| {
            let (added, removed) = difference(&self.saved[table].rows, &other.rows);
            Difference { table: *table, added, removed }
        };
        self.mirrored(config).map(of).collect()
    }

    /// Whether an operation has used a sequence.
    pub(crate) fn has_sequences(&self) -> bool {
        !self.sequences.is_empty()
    }

    /// How many draws lie between two states of the sequences.
    pub(crate) fn draws(&self, start: SequenceStart, states: [&Sequences; 2]) -> u64 {
        let between = |(id, saved): (&RelationId, &SavedSequence)| {
            let [before, after] = states.map(|state| {
                saved.position(
                    state
                        .iter()
                        .find(|(other, _)| other == id)
                        .map_or(&saved.row(start), |(_, row)| row),
                )
            });
            before.abs_diff(after)
        };
        self.sequences.iter().map(between).fold(0, u64::saturating_add)
    }

    /// How many rows a table has in this `data`, if it is saved.
    pub(crate) fn count(&self, table: RelationId, data: &Data) -> usize {
        let first = self.saved.get(&table).map_or(0, |saved| saved.rows.len());
        let own = data.iter().find(|difference| difference.table == table);
        own.map_or(first, |own| first + own.added.len() - own.removed.len())
    }

    /// The rows of a saved table in this `data`.
    pub(crate) fn rows(&self, table: RelationId, data: &Data) -> Vec<Row> {
        let first = &self.saved[&table].rows;
        let Some(Difference { added, removed, .. }) =
            data.iter().find(|difference| difference.table == table)
        else {
            return first.clone();
        };
        difference(removed, first).0.into_iter().merge(added.iter().cloned()).collect()
    }
}

/// The rows that only `new` has, and those that only `old` has. Both are sorted.
pub(crate) fn difference(old: &[Row], new: &[Row]) -> (Vec<Row>, Vec<Row>) {
    let (mut added, mut removed) = (Vec::new(), Vec::new());
    for pair in old.iter().merge_join_by(new, Ord::cmp) {
        match pair {
            EitherOrBoth::Left(row) => removed.push(row.clone()),
            EitherOrBoth::Right(row) => added.push(row.clone()),
            EitherOrBoth::Both(..) => {}
        }
    }
    (added, removed)
}
