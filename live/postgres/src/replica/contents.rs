//! The rows of one real database: reading what a run has changed in them, and putting them back.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use reparent_apps::digest::{Digest, digest};
use reparent_apps::failure::{Failure, Result};
use reparent_apps::locked::Locked;

use crate::connect::connection::{Connection, GIVE_UP_AT_LOCKS, Row, has_met_lock, rows_of, text};
use crate::graph::Graph;
use crate::graph::state::Config;
use crate::graph::step::DataId;
use crate::graph::tables::{Data, Difference, Sequences, Tables, difference};
use crate::sandbox::saved;
use crate::sandbox::saved::{SavedSequence, SavedTable};
use crate::sandbox::schema::RelationId;
use crate::sandbox::schema::Schema;
use crate::wire::message::Value;

#[derive(Default)]
pub(super) struct Contents {
    /// The transactions whose rows have been seen in each table since it was restored.
    writers: BTreeMap<RelationId, HashSet<Value>>,
    /// The tables whose rows are now stored in reverse.
    reversed: BTreeSet<RelationId>,
    to_save: BTreeSet<RelationId>,
    /// The tables that may now differ from what the setup has left.
    dirty: BTreeSet<RelationId>,
    /// The sequences that the last restore has set, each with where it has left that.
    sequences: BTreeMap<RelationId, Row>,
}

impl Contents {
    pub(super) fn new(tables: &Tables) -> Contents {
        Contents { dirty: tables.saved.keys().copied().collect(), ..Contents::default() }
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
            let is_saved = self.writers.contains_key(id) || self.sequences.contains_key(id);
            match schema.relations[*id].kind {
                'r' | 'm' if written.contains(id) && is_saved => drop(self.dirty.insert(*id)),
                'r' | 'm' if written.contains(id) => drop(self.to_save.insert(*id)),
                'S' if !is_saved => drop(self.to_save.insert(*id)),
                _ => {}
            }
        }
        if self.to_save.is_empty() { Ok(()) } else { Err(Failure::Unprepared) }
    }

    /// Puts back what the setup has left, or else other `data`. No other session may have a transaction.
    pub(super) fn restore(
        &mut self,
        (controller, admin): (&mut Connection, &mut Connection),
        graph: &mut Locked<'_, Graph>,
        config: &Config,
        data: Option<DataId>,
    ) -> Result<()> {
        let Graph { schema, tables, data: all, .. } = &mut **graph;
        for id in &std::mem::take(&mut self.to_save) | &config.reversed {
            let relation = &schema.relations[id];
            if relation.kind == 'S' && !tables.sequences.contains_key(&id) {
                let saved = SavedSequence::read(controller, relation, tables.sequences.len())?;
                tables.sequences.insert(id, saved);
            } else if relation.kind != 'S' && !tables.saved.contains_key(&id) {
                tables.saved.insert(id, SavedTable::read(controller, relation)?.into());
            }
            self.dirty
                .extend((relation.kind != 'S' && !self.writers.contains_key(&id)).then_some(id));
        }
        let with_data = |(id, saved): (&RelationId, &Arc<SavedTable>)| {
            Some((*id, Arc::new(saved.with_rows(tables.rows(*id, &all[data?])))))
        };
        let mirrored = tables.mirrored(config).map(|(id, table)| (*id, Arc::clone(table)));
        let others = BTreeMap::from_iter(mirrored.chain(tables.saved.iter().filter_map(with_data)));
        let mut stale = &self.dirty | &(&self.reversed ^ &config.reversed);
        stale.extend(others.keys());
        let fill = |id: &RelationId| {
            (Arc::clone(others.get(id).unwrap_or(&tables.saved[id])), config.reversed.contains(id))
        };
        let (fills, sequences) = (Vec::from_iter(stale.iter().map(fill)), tables.sequences.clone());
        let id = graph.unlocked(|| {
            let fills =
                Vec::from_iter(fills.iter().map(|(table, is_reversed)| (&**table, *is_reversed)));
            saved::restore((controller, admin), &fills, sequences.values(), config.sequences)
        })?;
        let writer = Some((id as u32).to_string().into_bytes());
        self.sequences =
            sequences.iter().map(|(id, saved)| (*id, saved.row(config.sequences))).collect();
        self.dirty = others.into_keys().collect();
        self.writers.extend(stale.into_iter().map(|id| (id, HashSet::from([writer.clone()]))));
        self.reversed.clone_from(&config.reversed);
        Ok(())
    }

    /// The data, and a digest of the rows that have been written since it was last read, if any have.
    /// `None` if a table is locked against readers.
    pub(super) fn read(
        &mut self,
        controller: &mut Connection,
        graph: &mut Locked<'_, Graph>,
    ) -> Result<Option<(Data, Option<Digest>)>> {
        let schema = &graph.schema;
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
        let selects = String::from_iter(selects);
        let Some(rows) = graph.unlocked(|| unless_locked(controller, &selects))? else {
            return Ok(None);
        };
        let mut by_table = rows.into_iter().into_group_map_by(|row| text(&row[0]));
        let (mut data, mut written) = (Data::new(), Vec::new());
        for (table, saved) in graph.tables.saved.iter().filter(|(id, _)| self.dirty.contains(id)) {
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
        graph: &mut Locked<'_, Graph>,
    ) -> Result<Option<Sequences>> {
        if self.sequences.is_empty() {
            return Ok(Some(Sequences::new()));
        }
        let select = |id: &RelationId| {
            format!("SELECT last_value, is_called FROM {};", graph.schema.relations[*id].qualified)
        };
        let selects = String::from_iter(self.sequences.keys().map(select));
        let rows = graph.unlocked(|| unless_locked(controller, &selects))?;
        let changed =
            |((id, first), row): ((&RelationId, &Row), Row)| (*first != row).then_some((*id, row));
        Ok(rows.map(|rows| self.sequences.iter().zip(rows).filter_map(changed).collect()))
    }
}

/// `None` if a query has met an actor's lock. Nothing else runs, so it would wait for ever.
pub(super) fn unless_locked(controller: &mut Connection, sql: &str) -> Result<Option<Vec<Row>>> {
    let reply = controller.ask(&format!("{GIVE_UP_AT_LOCKS} {sql}"))?;
    (!has_met_lock(&reply)).then(|| rows_of(&reply)).transpose()
}
