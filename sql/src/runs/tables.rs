//! The committed data: saving it, reading what has changed in it, and putting it back.
//!
//! A table is saved only once an operation is about to write it, so tables that none touches cost nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::{EitherOrBoth, Itertools};

use super::renaming::Renaming;
use crate::digest::{Digest, digest};
use crate::failure::{Failure, Result};
use crate::judge::serial;
use crate::schema::{RelationId, Schema};
use crate::server::connection::{Connection, GIVE_UP_AT_LOCKS, Row, has_met_lock, rows_of, text};
use crate::server::contents::{self, SavedSequence, SavedTable};
use crate::text::effects::Effects;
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
    /// The tables whose timestamps and UUIDs are known for constants.
    scanned: BTreeSet<RelationId>,
    to_save: BTreeSet<RelationId>,
    to_scan: BTreeSet<RelationId>,
    /// The tables that this run may have written.
    dirty: BTreeSet<RelationId>,
}

impl Tables {
    /// Notes that a statement is about to use these relations, and to write those that are `written`.
    /// If one must be read first, the run has to start again.
    pub(super) fn prepare_for(
        &mut self,
        schema: &Schema,
        used: &BTreeSet<RelationId>,
        written: &BTreeSet<RelationId>,
        scans: bool,
    ) -> Result<()> {
        for id in used {
            let is_saved = self.saved.contains_key(id) || self.sequences.contains_key(id);
            match schema.relations[*id].kind {
                'r' if written.contains(id) && is_saved => drop(self.dirty.insert(*id)),
                'r' if written.contains(id) => drop(self.to_save.insert(*id)),
                'S' if !is_saved => drop(self.to_save.insert(*id)),
                _ => {}
            }
            if scans && "rm".contains(schema.relations[*id].kind) && !self.scanned.contains(id) {
                self.to_scan.insert(*id);
            }
        }
        if self.to_save.is_empty() && self.to_scan.is_empty() {
            Ok(())
        } else {
            Err(Failure::Unprepared)
        }
    }

    /// Puts back what the setup has left. No other session may have a transaction.
    pub(super) fn restore(
        &mut self,
        (controller, admin): (&mut Connection, &mut Connection),
        schema: &Schema,
        position: serial::Sequences,
        renaming: &mut Renaming,
    ) -> Result<()> {
        for id in std::mem::take(&mut self.to_save) {
            let (oid, name) = (&schema.relations[id].oid, &schema.relations[id].qualified);
            if schema.relations[id].kind == 'S' {
                self.sequences.insert(id, SavedSequence::read(controller, oid, name)?);
            } else {
                self.saved.insert(id, SavedTable::read(controller, oid, name)?);
                self.dirty.insert(id);
            }
        }
        if renaming.makes.contains(Effects::TRANSACTION_IDS) {
            self.dirty.extend(self.saved.keys());
        }
        let dirty = std::mem::take(&mut self.dirty);
        let tables = Vec::from_iter(dirty.iter().map(|id| &self.saved[id]));
        let first_id =
            contents::restore((controller, admin), &tables, self.sequences.values(), position)?;
        let writer = Some((first_id as u32).to_string().into_bytes());
        self.writers.extend(dirty.into_iter().map(|id| (id, HashSet::from([writer.clone()]))));
        renaming.begin_run(first_id);
        for id in std::mem::take(&mut self.to_scan) {
            let rows = controller
                .ask(&format!("SELECT * FROM ONLY {}", schema.relations[id].qualified))?;
            // A materialized view that has not been filled cannot be read.
            renaming.add_constants(&rows_of(&rows).unwrap_or_default());
            self.scanned.insert(id);
        }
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
        (renaming, step): (&mut Renaming, Digest),
    ) -> Result<Option<(Data, Option<Digest>)>> {
        let selects = self.dirty.iter().map(|id| {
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
            if renaming.is_needed() {
                renaming.rows(step, &mut rows);
            }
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
