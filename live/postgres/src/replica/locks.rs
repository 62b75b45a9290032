//! Seeing the locks that a step has got where no wait would show them: those that it only tries for,
//! as SKIP LOCKED does, and the predicate locks of SERIALIZABLE.

use std::collections::{BTreeMap, BTreeSet};

use reparent_apps::digest::{Digest, digest};
use reparent_apps::failure::{Failure, Result};

use super::Replica;
use super::contents::unless_locked;
use crate::connect::connection::Row;
use crate::gates::gate::{FIRST_GATE, ROW_GATE};
use crate::graph::Graph;
use crate::graph::step::{Action, Move, Slot};
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;
use crate::sandbox::schema::RelationId;

/// The rows that anyone has ever locked, each as its `xmax`, its table and its columns. Whoever locks a row
/// changes its `xmax`, so the rows that a step has locked are those that are new here afterwards.
pub(super) struct LockedRows {
    rows: BTreeSet<Row>,
    /// How many tables they are of.
    tables: usize,
}

impl Replica {
    /// What a step is to be compared with, if it may try for locks.
    pub(super) fn locks_before(
        &mut self,
        graph: &Graph,
        (slot, action): Move,
    ) -> Result<Option<LockedRows>> {
        let effects = match action {
            Action::Send { statement, .. } => graph.statements[statement].footprint.effects,
            Action::Resume => self.sessions.get(slot).effects,
            _ => Effects::empty(),
        };
        if effects.intersects(Effects::TRIES_LOCKS) { self.locked_rows(graph) } else { Ok(None) }
    }

    /// A digest of the rows that a session has locked since `before`, and of its advisory locks.
    pub(super) fn locks_gained(
        &mut self,
        graph: &mut Graph,
        slot: Slot,
        before: &LockedRows,
    ) -> Result<Option<Digest>> {
        let pid = self.sessions.get(slot).connection.pid;
        let held = self.sessions.controller.texts(&format!(
            "SELECT relation, classid, objid, objsubid, mode FROM pg_locks WHERE pid = {pid} AND granted
             AND (mode = 'RowShareLock' OR locktype = 'advisory' AND classid NOT BETWEEN {FIRST_GATE} AND {ROW_GATE}) ORDER BY 2, 3, 4, 5"
        ))?;
        let (advisory, relations): (Vec<_>, Vec<_>) =
            held.iter().partition(|lock| lock[0].is_empty());
        let tables = relations.into_iter().filter_map(|lock| graph.schema.relation(&lock[0]));

        graph
            .observed
            .tried_tables
            .extend(tables.filter(|id| graph.schema.relations[*id].kind == 'r'));
        if graph.observed.tried_tables.len() > before.tables {
            return Err(Failure::Unprepared);
        }
        let gained = |after: LockedRows| {
            digest((
                BTreeSet::from_iter(after.rows.difference(&before.rows).map(|row| &row[1..])),
                advisory,
            ))
        };
        Ok(self.locked_rows(graph)?.map(gained))
    }

    /// The predicate locks of each session's open transaction that can cover more than it has read, each with
    /// its table. A lock on a row cannot. Nor can one on a table of one page, since a scan looks at a whole page.
    pub(super) fn predicate_locks(
        &mut self,
        graph: &Graph,
    ) -> Result<BTreeSet<(Slot, RelationId, Vec<String>)>> {
        let serializable = self.sessions.backends.iter().filter(|(_, backend)| {
            backend.isolation == Isolation::Serializable && backend.effects.contains(Effects::READS)
        });
        let slots = BTreeMap::from_iter(
            serializable.map(|(slot, backend)| (backend.connection.pid.to_string(), *slot)),
        );
        if slots.is_empty() {
            return Ok(BTreeSet::new());
        }
        let locks =
            self.sessions.controller.texts(include_str!("../queries/predicate_locks.sql"))?;
        let named = |lock: Vec<String>| {
            Some((*slots.get(&lock[0])?, graph.schema.relation(&lock[1])?, lock))
        };
        Ok(locks.into_iter().filter_map(named).collect())
    }

    /// `None` if a table is locked against readers.
    fn locked_rows(&mut self, graph: &Graph) -> Result<Option<LockedRows>> {
        let select = |id: &RelationId| {
            format!(
                "SELECT xmax, {id}, * FROM ONLY {} WHERE NOT xmax = '0';",
                graph.schema.relations[*id].qualified
            )
        };
        let selects = String::from_iter(graph.observed.tried_tables.iter().map(select));
        let rows = unless_locked(&mut self.sessions.controller, &selects)?;
        let tables = graph.observed.tried_tables.len();
        Ok(rows.map(|rows| LockedRows { rows: rows.into_iter().collect(), tables }))
    }
}
