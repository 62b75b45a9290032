//! What the runner learns of a statement from its pauses and its probes.

use super::Runner;
use crate::failure::{Failure, Result};
use crate::runs::footprint;
use crate::runs::statements::{Class, StatementId};
use crate::runs::step::Slot;
use crate::schema::{Reach, RelationId};
use crate::text::effects::Effects;
use crate::wire::message::Message;
use std::collections::BTreeSet;

impl Runner {
    /// Notes what a statement is about to do, and refuses what would go unseen.
    pub(super) fn note(&mut self, reach: &Reach, written: &BTreeSet<RelationId>) -> Result<()> {
        let foreign =
            reach.relations.iter().map(|id| &self.schema.relations[*id]).find(|it| it.kind == 'f');
        if let Some(foreign) = foreign {
            return Err(Failure::unsupported(format!("the foreign table {}", foreign.name)));
        } else if reach.effects.contains(Effects::LISTENS) {
            return Err(Failure::unsupported("LISTEN"));
        } else if reach.effects.contains(Effects::LARGE_OBJECTS) {
            return Err(Failure::unsupported("large objects"));
        }
        self.reached.add(reach);
        self.tables.prepare_for(&self.schema, &reach.relations, written)
    }

    /// Notes that a session has paused before it writes the relation of this `oid`, if that is one.
    pub(super) fn note_write(&mut self, slot: Slot, oid: &str) -> Result<()> {
        let Some(table) = self.schema.relation(oid) else { return Ok(()) };
        let reach = self.schema.reach_of_write(table).clone();
        self.note(&reach, &self.schema.with_dependents(table))?;
        self.written_by.entry(self.sent[&slot]).or_default().insert(table);
        let backend = self.sessions.get(slot);
        backend.add_effects(reach.effects);
        backend.written.insert(table);
        Ok(())
    }

    /// Notes that a statement has locked several rows. Only an insert of given rows has an order of its own.
    pub(super) fn note_several_rows(&mut self, statement: StatementId) {
        let analysis = &self.statements[statement];
        if analysis.verb != "insert" || analysis.reach.relations.len() > 1 {
            let written = &self.written_by[&statement];
            let locked = if written.is_empty() { &analysis.reach.relations } else { written };
            let all = locked.iter().flat_map(|table| self.schema.with_dependents(*table));
            let tables = all.filter(|table| self.schema.relations[*table].kind == 'r');
            self.locked_in_stored_order.entry(statement).or_default().extend(tables);
        }
    }

    /// Takes the probes out of a statement's reply, and compares what they show with what was foreseen.
    pub(super) fn note_footprint(&mut self, slot: Slot, said: &mut Vec<Message>) {
        let (probes, statement) = (footprint::take_probes(said), self.sent[&slot]);
        let (analysis, backend) = (&self.statements[statement], self.sessions.get(slot));
        let mut observed = footprint::observed(analysis.class, &probes, &self.schema);
        // Any other statement is shown the locks that its session had before.
        let foreseen = match analysis.class {
            Class::Read => analysis.reach.effects,
            _ => backend.effects | backend.lifetime_effects & Effects::ADVISORY,
        };
        observed.effects = footprint::unforeseen(observed.effects, foreseen);
        self.statements.add_unforeseen(statement, observed);
    }

    /// A statement notices other transactions only while it runs. So the later steps of its transaction
    /// need no order among theirs, unless it has left something that may run later, such as a trigger.
    pub(super) fn end_observing(&mut self, slot: Slot) {
        let backend = self.sessions.get(slot);
        let observes = |table: &RelationId| {
            self.schema.reach_of_write(*table).effects.intersects(Effects::NOTICES_OTHERS)
        };
        if !backend.effects.contains(Effects::LASTS) && !backend.written.iter().any(observes) {
            backend.effects -= Effects::NOTICES_OTHERS;
        }
    }
}
