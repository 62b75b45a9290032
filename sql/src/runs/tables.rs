//! The committed data: saving it, reading what has changed in it, and putting it back.
//!
//! A table is saved only once an operation is about to write it, so tables that none touches cost nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::{EitherOrBoth, Itertools};

use super::state::Config;
use crate::digest::{Digest, digest};
use crate::failure::{Failure, Result};
use crate::schema::{RelationId, Schema};
use crate::server::connection::{Connection, GIVE_UP_AT_LOCKS, Row, has_met_lock, rows_of, text};
use crate::server::contents::{self, SavedSequence, SavedTable};
use crate::wire::message::Value;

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
    pub(crate) saved: BTreeMap<RelationId, SavedTable>,
    /// The transactions whose rows have been seen in each table since it was restored.
    writers: BTreeMap<RelationId, HashSet<Value>>,
    sequences: BTreeMap<RelationId, SavedSequence>,
    /// The tables in which a setup with mirrored random values leaves other rows, with those rows.
    mirrored: BTreeMap<RelationId, SavedTable>,
    /// The tables whose rows are now stored in reverse.
    reversed: BTreeSet<RelationId>,
    to_save: BTreeSet<RelationId>,
    /// The tables that may now differ from what the setup has left.
    dirty: BTreeSet<RelationId>,
}

impl Tables {
    /// `mirrored` is a session on a second database, whose setup has had mirrored random values.
    pub(crate) fn new(
        schema: &Schema,
        controller: &mut Connection,
        mirrored: &mut Connection,
    ) -> Result<Tables> {
        let mut tables = Tables::default();
        for (id, table) in schema.relations.iter().enumerate().filter(|(_, it)| it.kind == 'r') {
            let own = SavedTable::read(controller, table)?;
            let other = own.as_in(mirrored)?;
            if own.rows != other.rows {
                tables.saved.insert(id, own);
                tables.mirrored.insert(id, other);
                tables.dirty.insert(id);
            }
        }
        Ok(tables)
    }

    /// Whether the setup has left random values.
    pub(crate) fn are_random(&self) -> bool {
        !self.mirrored.is_empty()
    }

    fn mirrored(&self, config: &Config) -> impl Iterator<Item = (&RelationId, &SavedTable)> {
        let is_mirrored = config.variant.randomness.is_mirrored;
        self.mirrored.iter().filter(move |_| is_mirrored)
    }

    /// The data with which a run begins.
    pub(super) fn first(&self, config: &Config) -> Data {
        let of = |(table, other): (&RelationId, &SavedTable)| {
            let (added, removed) = difference(&self.saved[table].rows, &other.rows);
            Difference { table: *table, added, removed }
        };
        self.mirrored(config).map(of).collect()
    }

    /// Notes that a statement is about to use these relations, and to write those that are `written`.
    /// If one must be read first, the run has to start again.
    pub(super) fn prepare_for(
        &mut self,
        schema: &Schema,
        used: &BTreeSet<RelationId>,
        written: &BTreeSet<RelationId>,
    ) -> Result<()> {
        for id in used {
            let is_saved = self.saved.contains_key(id) || self.sequences.contains_key(id);
            match schema.relations[*id].kind {
                'r' | 'm' if written.contains(id) && is_saved => drop(self.dirty.insert(*id)),
                'r' | 'm' if written.contains(id) => drop(self.to_save.insert(*id)),
                'S' if !is_saved => drop(self.to_save.insert(*id)),
                _ => {}
            }
        }
        if self.to_save.is_empty() { Ok(()) } else { Err(Failure::Unprepared) }
    }

    /// Puts back what the setup has left. No other session may have a transaction.
    pub(super) fn restore(
        &mut self,
        (controller, admin): (&mut Connection, &mut Connection),
        schema: &Schema,
        config: &Config,
    ) -> Result<()> {
        self.to_save.extend(config.reversed.iter().filter(|id| !self.saved.contains_key(id)));
        for id in std::mem::take(&mut self.to_save) {
            let relation = &schema.relations[id];
            if relation.kind == 'S' {
                self.sequences.insert(id, SavedSequence::read(controller, relation)?);
            } else {
                self.saved.insert(id, SavedTable::read(controller, relation)?);
                self.dirty.insert(id);
            }
        }
        let mirrored = BTreeMap::from_iter(self.mirrored(config));
        let mut stale = &self.dirty | &(&self.reversed ^ &config.reversed);
        stale.extend(mirrored.keys().copied());
        let fill = |id: &RelationId| {
            (mirrored.get(id).copied().unwrap_or(&self.saved[id]), config.reversed.contains(id))
        };
        let (tables, sequences) = (Vec::from_iter(stale.iter().map(fill)), self.sequences.values());
        let id = contents::restore((controller, admin), &tables, sequences, config.sequences)?;
        let writer = Some((id as u32).to_string().into_bytes());
        self.dirty = mirrored.into_keys().copied().collect();
        self.writers.extend(stale.into_iter().map(|id| (id, HashSet::from([writer.clone()]))));
        self.reversed.clone_from(&config.reversed);
        Ok(())
    }

    /// Whether an operation has used a sequence.
    pub(crate) fn has_sequences(&self) -> bool {
        !self.sequences.is_empty()
    }

    /// The data, and a digest of the rows that have been written since it was last read, if any have.
    /// `None` if a table is locked against readers.
    pub(super) fn read(
        &mut self,
        controller: &mut Connection,
        schema: &Schema,
    ) -> Result<Option<(Data, Option<Digest>)>> {
        let mut readable = Vec::<&RelationId>::new();
        for id in &self.dirty {
            let relation = &schema.relations[*id];
            let query =
                || format!("SELECT FROM pg_class WHERE oid = {} AND relispopulated", relation.oid);
            readable.extend(
                (relation.kind != 'm' || !controller.rows(&query())?.is_empty()).then_some(id),
            );
        }
        let selects = readable.into_iter().map(|id| {
            format!("SELECT {id}, xmin, * FROM ONLY {};", schema.relations[*id].qualified)
        });
        let Some(rows) = unless_locked(controller, &String::from_iter(selects))? else {
            return Ok(None);
        };
        let mut by_table = rows.into_iter().into_group_map_by(|row| text(&row[0]));
        let (mut data, mut written) = (Data::new(), Vec::new());
        for (table, saved) in self.saved.iter().filter(|(id, _)| self.dirty.contains(id)) {
            let known = self.writers.entry(*table).or_default();
            let rows = by_table.remove(&table.to_string()).unwrap_or_default().into_iter();
            let mut rows = Vec::from_iter(rows.map(|mut row| (row.split_off(2), row.remove(1))));
            rows.sort();
            let new = rows.iter().filter(|(_, writer)| !known.contains(writer));
            written.extend(new.map(|(row, _)| digest((table, row))));
            let (rows, writers): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
            known.extend(writers);
            let (added, removed) = difference(&saved.rows, &rows);
            if !added.is_empty() || !removed.is_empty() {
                data.push(Difference { table: *table, added, removed });
            }
        }
        Ok(Some((data, (!written.is_empty()).then(|| digest(written)))))
    }

    /// `None` if a sequence is locked against readers.
    pub(super) fn read_sequences(
        &self,
        controller: &mut Connection,
        schema: &Schema,
    ) -> Result<Option<Sequences>> {
        if self.sequences.is_empty() {
            return Ok(Some(Sequences::new()));
        }
        let select = |id: &RelationId| {
            format!("SELECT last_value, is_called FROM {};", schema.relations[*id].qualified)
        };
        let rows =
            unless_locked(controller, &String::from_iter(self.sequences.keys().map(select)))?;
        let changed = |((id, first), row): ((&RelationId, &SavedSequence), Row)| {
            (first.row != row).then_some((*id, row))
        };
        Ok(rows.map(|rows| self.sequences.iter().zip(rows).filter_map(changed).collect()))
    }

    /// The rows of a saved table in this `data`.
    pub(crate) fn rows(&self, table: RelationId, data: &Data) -> Vec<Row> {
        let first = &self.saved[&table].rows;
        let Some(Difference { added, removed, .. }) = data.iter().find(|it| it.table == table)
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

/// `None` if a query has met an actor's lock. Nothing else runs, so it would wait for ever.
fn unless_locked(controller: &mut Connection, sql: &str) -> Result<Option<Vec<Row>>> {
    let reply = controller.ask(&format!("{GIVE_UP_AT_LOCKS} {sql}"))?;
    (!has_met_lock(&reply)).then(|| rows_of(&reply)).transpose()
}
